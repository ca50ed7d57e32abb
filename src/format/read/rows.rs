//! Gathers decoded records into chunks, and decides what becomes of a bad one.

use arrow::datatypes::{DataType, SchemaRef};

use super::BadRecord;
use super::column::{Column, Misfit, Spelling};
use super::warnings::{FormatWarnings, Topic};
use crate::chunk::{Chunk, RowKind, new_batch};
use crate::format::FormatKind;
use crate::function::types::sql_name;
use crate::{Error, Result};

/// What is wrong with a record.
#[derive(Debug)]
pub struct Fault {
    pub cause: String,
    column: Option<String>,
    /// The option that may settle it, for a CSV file.
    remedy: Option<&'static str>,
    /// Why a value was not taken, if the fault is in a value.
    misfit: Option<Misfit>,
}

impl Fault {
    pub fn new(cause: impl Into<String>) -> Box<Self> {
        Box::new(Self { cause: cause.into(), column: None, remedy: None, misfit: None })
    }

    /// Whether it stops a job that skips bad records, as skipping it would lose values that are sound.
    fn stops(&self) -> bool {
        matches!(self.misfit, Some(Misfit::DayOrMonth | Misfit::Inferred))
    }

    #[cold]
    pub fn misfit(misfit: Misfit, text: &[u8], data_type: &DataType) -> Box<Self> {
        let (value, name) = (excerpt(text), sql_name(data_type));
        let mut fault = Self::new(match misfit {
            Misfit::Value => format!("cannot read {value:?} as {name}"),
            Misfit::DayOrMonth => format!("cannot tell the day from the month in {value:?}"),
            Misfit::Encoding => format!("{value:?} is not UTF-8"),
            Misfit::Transcoding => format!("{value:?} has bytes that do not fit the encoding"),
            Misfit::Inferred => {
                format!("{value:?} would be altered by {name}, the type inferred from a sample")
            }
        });
        fault.misfit = Some(misfit);
        fault.remedy = match data_type {
            DataType::Date32 | DataType::Timestamp(..) => {
                Some("'csv.timestamp-format' to a pattern such as 'dd/MM/yyyy HH:mm'")
            }
            _ if data_type.is_numeric() && text.contains(&b',') && !text.contains(&b'.') => {
                Some("'csv.decimal-separator' = ','")
            }
            _ => None,
        };
        fault
    }

    /// Names the column, or the row that holds the field named so far.
    pub fn within(mut self: Box<Self>, name: &str) -> Box<Self> {
        self.column =
            Some(self.column.take().map_or_else(|| name.to_owned(), |inner| format!("{name}.{inner}")));
        self
    }

    pub fn remedy(mut self: Box<Self>, option: &'static str) -> Box<Self> {
        self.remedy = Some(option);
        self
    }
}

/// Enough of a value to recognise it by.
pub fn excerpt(text: &[u8]) -> String {
    const SHOWN: usize = 100;
    let head = String::from_utf8_lossy(&text[..text.len().min(SHOWN)]);
    if text.len() > SHOWN { format!("{head}…") } else { head.into_owned() }
}

/// Decoded rows, each with the line or message that it came from.
pub struct Gathered {
    pub chunks: Vec<Chunk>,
    pub origins: Vec<u32>,
    pub bad: Vec<BadRecord>,
}

pub struct Rows<'a> {
    pub schema: SchemaRef,
    pub columns: Vec<Column>,
    /// The line within a block, or the message, that is being decoded.
    pub origin: usize,
    format: FormatKind,
    skips: bool,
    inferred: bool,
    warnings: FormatWarnings,
    place: &'a dyn Fn(usize) -> String,
    chunk_rows: usize,
    open_rows: usize,
    changes: Vec<RowKind>,
    gathered: Gathered,
}

impl<'a> Rows<'a> {
    /// `place` names an origin.
    pub fn new(
        format: &super::FileDecoder,
        spellings: &[Spelling],
        chunk_rows: usize,
        place: &'a dyn Fn(usize) -> String,
    ) -> Result<Self> {
        let schema = format.wanted.clone();
        let columns = schema.fields().iter().zip(spellings);
        let columns =
            columns.map(|(field, how)| Column::new(field.data_type(), how)).collect::<Result<_>>()?;
        Ok(Self {
            schema,
            columns,
            origin: 0,
            format: format.format,
            skips: format.skips_bad_records(),
            inferred: format.spelling.inferred,
            warnings: format.warnings.clone(),
            place,
            chunk_rows,
            open_rows: 0,
            changes: Vec::new(),
            gathered: Gathered { chunks: Vec::new(), origins: Vec::new(), bad: Vec::new() },
        })
    }

    /// Ends a row of which every column has been pushed, the faulty ones as null.
    #[inline]
    pub fn end(&mut self, change: Option<RowKind>, fault: Option<Box<Fault>>, record: &[u8]) -> Result<()> {
        if let Some(fault) = fault {
            self.reject(*fault, record, Some(self.gathered.origins.len()))?;
        }
        self.changes.extend(change);
        self.gathered.origins.push(self.origin as u32);
        self.open_rows += 1;
        if self.open_rows == self.chunk_rows { self.flush() } else { Ok(()) }
    }

    /// Passes over a record of which nothing has been pushed.
    pub fn skip(&mut self, fault: Fault, record: &[u8]) -> Result<()> {
        self.reject(fault, record, None)
    }

    /// Warns of something about an inferred column in the record that is being decoded.
    #[cold]
    pub fn warn(&self, topic: Topic, column: &str, message: &str) {
        let message = format!("{}: {message}", (self.place)(self.origin));
        self.warnings.add(topic, column, &message, "declare the table's columns");
    }

    #[cold]
    fn reject(&mut self, fault: Fault, record: &[u8], row: Option<usize>) -> Result<()> {
        let position = (self.place)(self.origin);
        let column = fault.column.as_ref().map(|name| format!(", column {name}")).unwrap_or_default();
        if self.skips && !fault.stops() {
            let text = String::from_utf8_lossy(record).trim_end_matches(['\r', '\n']).to_owned();
            self.gathered.bad.push(BadRecord { position, cause: fault.cause + &column, text, row });
            return Ok(());
        }
        let help = self.help(&fault);
        let error = Error::failed(fault.cause).at(position + &column);
        Err(match help {
            Some(help) => error.help(help),
            None => error,
        })
    }

    /// What the user can do about a fault.
    fn help(&self, fault: &Fault) -> Option<String> {
        let mut options = Vec::new();
        match fault.misfit {
            Some(Misfit::Inferred) => return Some("declare the table's columns".to_owned()),
            Some(Misfit::Encoding | Misfit::Transcoding) => {
                options.push(format!("'{}'", self.format.encoding_option()));
            }
            _ if self.format == FormatKind::Csv => options.extend(fault.remedy.map(str::to_owned)),
            _ => {}
        }
        if !fault.stops() && self.format != FormatKind::Raw {
            options.push(format!("'{}.ignore-parse-errors' = 'true'", self.format.name()));
        }
        if options.is_empty() {
            return fault
                .stops()
                .then(|| "declare the column as STRING, and convert it with TO_TIMESTAMP".to_owned());
        }
        let has_guessed_type = self.inferred && fault.misfit == Some(Misfit::Value);
        let declare = if has_guessed_type { "declare the table's columns, or " } else { "" };
        Some(format!("{declare}set {}", options.join(" or ")))
    }

    fn flush(&mut self) -> Result<()> {
        let columns = self.columns.iter_mut().map(Column::finish).collect::<Result<_>>()?;
        let batch = new_batch(&self.schema, columns, std::mem::take(&mut self.open_rows))?;
        let changes = (self.format == FormatKind::DebeziumJson).then(|| self.changes.drain(..).collect());
        self.gathered.chunks.push(Chunk { row_kinds: changes, ..batch.into() });
        Ok(())
    }

    /// There is at least one chunk, and only a lone one can be empty.
    pub fn finish(mut self) -> Result<Gathered> {
        if self.open_rows > 0 || self.gathered.chunks.is_empty() {
            self.flush()?;
        }
        Ok(self.gathered)
    }
}

/// Keeps the fault that matters most: the first, unless a later one stops the job.
#[inline]
pub fn note(kept: &mut Option<Box<Fault>>, outcome: Result<(), Box<Fault>>, name: &str) {
    if let Err(fault) = outcome
        && kept.as_ref().is_none_or(|kept| fault.stops() && !kept.stops())
    {
        *kept = Some(if name.is_empty() { fault } else { fault.within(name) });
    }
}

/// Adds a scalar to its column.
#[inline]
pub fn push(column: &mut Column, text: &[u8]) -> Result<(), Box<Fault>> {
    column.push(text).map_err(|misfit| Fault::misfit(misfit, text, &column.data_type))
}

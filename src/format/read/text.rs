//! What the text formats share: a table's settings, one file's layout, and the inference of columns.

use std::sync::Arc;

use arrow::datatypes::{Fields, SchemaRef};
use encoding_rs::UTF_8;

use super::blocks::Sample;
use super::column::{Column, Spelling};
use super::datetime::Zone;
use super::rows::{Gathered, Rows};
use super::unpack::{Charset, InputStream};
use super::warnings::{FormatWarnings, Topic};
use super::{INFERRED_OPTION, csv, json, raw};
use crate::chunk::CHUNK_ROWS;
use crate::format::FormatKind;
use crate::options::{self, Options};
use crate::{Error, Result};

/// The whole records at the start of some text. Blank lines may count among them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cut {
    pub bytes: usize,
    pub records: usize,
}

pub fn count_lines(text: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', text).count()
}

/// The first of two bytes at or after `at`, or the length. Values are short, so this beats a vector search.
#[inline]
pub fn find_either(text: &[u8], mut at: usize, a: u8, b: u8) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let zero_bytes = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
    while let Some(word) = text[at..].first_chunk().map(|bytes| u64::from_le_bytes(*bytes)) {
        let found = zero_bytes(word ^ (ONES * u64::from(a))) | zero_bytes(word ^ (ONES * u64::from(b)));
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at + text[at..].iter().take_while(|byte| **byte != a && **byte != b).count()
}

/// Cuts text in which every line is a record.
pub fn cut_lines(text: &[u8], ended: bool, most: usize) -> Cut {
    if most < text.len()
        && let Some(end) = memchr::memchr_iter(b'\n', text).nth(most.saturating_sub(1))
    {
        return Cut { bytes: end + 1, records: most };
    }
    let (whole, records) = (memchr::memrchr(b'\n', text).map_or(0, |end| end + 1), count_lines(text));
    if ended && whole < text.len() {
        Cut { bytes: text.len(), records: records + 1 }
    } else {
        Cut { bytes: whole, records }
    }
}

/// Each line without its line end.
pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', text).chain([text.len()]).map(move |end| {
        let line = &text[std::mem::replace(&mut start, end + 1)..end];
        line.strip_suffix(b"\r").unwrap_or(line)
    })
}

pub(super) enum Settings {
    Csv(Box<csv::Settings>),
    Json(json::Settings),
    Raw(raw::Settings),
}

/// A text format with a table's options and columns.
pub struct FileDecoder {
    pub format: FormatKind,
    pub(super) settings: Settings,
    /// Every column that a record holds, in order.
    pub(super) declared: SchemaRef,
    /// The indices of the columns to decode, and their schema.
    pub(super) columns: Vec<usize>,
    pub(super) wanted: SchemaRef,
    pub(super) spelling: Spelling,
    pub(super) warnings: FormatWarnings,
    skips: bool,
}

impl FileDecoder {
    pub fn new(
        format: FormatKind,
        declared: SchemaRef,
        columns: Vec<usize>,
        options: &Options,
        zone: &str,
    ) -> Result<Self> {
        let inferred = options.get_parsed(INFERRED_OPTION, options::parse_boolean)?.unwrap_or(false);
        let spelling = Spelling { inferred, ..Spelling::standard(Zone::named(zone)?) };
        for field in declared.fields() {
            Column::new(field.data_type(), &spelling).map_err(|error| error.near(field.name()))?;
        }
        let skips =
            options.get_parsed(&format!("{}.ignore-parse-errors", format.name()), options::parse_boolean)?;
        let skips = skips.unwrap_or(false);
        let settings = match format {
            FormatKind::Csv => Settings::Csv(Box::new(csv::Settings::new(options)?)),
            FormatKind::Json | FormatKind::DebeziumJson => {
                Settings::Json(json::Settings::new(format, options, skips)?)
            }
            FormatKind::Raw => Settings::Raw(raw::Settings::new(options, &declared)?),
            FormatKind::Parquet => return Err(Error::unsupported("reading Parquet from anything but files")),
        };
        let wanted = Arc::new(declared.project(&columns)?);
        Ok(Self {
            format,
            settings,
            declared,
            columns,
            wanted,
            spelling,
            warnings: FormatWarnings::default(),
            skips,
        })
    }

    /// Has it add what it guesses about files to `warnings`.
    pub fn reporting_to(self, warnings: &FormatWarnings) -> Self {
        Self { warnings: warnings.clone(), ..self }
    }

    pub fn skips_bad_records(&self) -> bool {
        self.skips
    }

    pub(super) fn rows_in_record(&self) -> usize {
        if self.format == FormatKind::DebeziumJson { 2 } else { 1 }
    }

    pub(super) fn charset(&self) -> Charset {
        match &self.settings {
            Settings::Csv(csv) => csv.charset,
            Settings::Json(json) => json.charset,
            Settings::Raw(raw) => raw.charset,
        }
    }

    /// About how many whole records the opening of a file holds.
    pub(super) fn count_records(&self, text: &[u8]) -> usize {
        match &self.settings {
            Settings::Csv(csv) => csv.dialect.cut(text, false, usize::MAX).records,
            Settings::Json(_) => json::Framing::of(text).cut(text, false, usize::MAX).records,
            Settings::Raw(_) => count_lines(text),
        }
    }

    /// Whether what has arrived of a stream shows how it is written.
    pub(super) fn can_lay_out(&self, sample: &Sample) -> bool {
        match &self.settings {
            Settings::Csv(csv) => csv::can_lay_out(self, csv, sample),
            _ => !sample.text.trim_ascii().is_empty(),
        }
    }

    fn warn_of_encoding(&self, sample: &Sample) {
        let file = &sample.file;
        let name = sample.form.encoding.name();
        let option = self.format.encoding_option();
        if let Some(marked) = sample.form.marked.filter(|marked| *marked != sample.form.encoding) {
            let message =
                format!("{file} is read as {name}, although its byte order mark says {}", marked.name());
            self.warnings.add(
                Topic::Encoding,
                file,
                &message,
                &format!("remove '{option}' to follow the mark"),
            );
        } else if matches!(self.charset(), Charset::Detect) && sample.form.encoding != UTF_8 {
            let help = match sample.form.marked {
                Some(_) => format!("set '{option}' = '{name}' to confirm it"),
                None => format!(
                    "set '{option}' to its encoding, or to 'UTF-8' if only a few of its bytes are damaged"
                ),
            };
            self.warnings.add(
                Topic::Encoding,
                file,
                &format!("{file} is not UTF-8, and is read as {name}"),
                &help,
            );
        }
    }

    /// How a file is written, and where its first record starts.
    pub(super) fn lay_out(self: &Arc<Self>, sample: &Sample) -> Result<(Layout, usize)> {
        self.warn_of_encoding(sample);
        let spelling = Spelling { transcoded: sample.form.encoding != UTF_8, ..self.spelling.clone() };
        let mut spellings = vec![spelling; self.columns.len()];
        let (records, start) = match &self.settings {
            Settings::Csv(csv) => {
                sample.check_length()?;
                let (table, start) = csv::lay_out(self, csv, sample, &mut spellings)?;
                (Records::Csv(table), start)
            }
            Settings::Json(json) => {
                json::spell(*json, sample, self.wanted.fields(), &mut spellings)?;
                (Records::Json(*json, json::Framing::of(&sample.text)), 0)
            }
            Settings::Raw(raw) => (Records::Raw(*raw), 0),
        };
        Ok((Layout { format: self.clone(), records, spellings }, start))
    }
}

enum Records {
    Csv(csv::Table),
    Json(json::Settings, json::Framing),
    Raw(raw::Settings),
}

/// How one file is written.
pub(super) struct Layout {
    pub format: Arc<FileDecoder>,
    records: Records,
    spellings: Vec<Spelling>,
}

impl Layout {
    /// At most `most` records of `text`, which starts between two. `ended` says that nothing follows it.
    pub fn cut(&self, text: &[u8], ended: bool, most: usize) -> Cut {
        match &self.records {
            Records::Csv(table) => table.dialect.cut(text, ended, most),
            Records::Json(_, framing) => framing.cut(text, ended, most),
            Records::Raw(_) => cut_lines(text, ended, most),
        }
    }

    pub fn is_array(&self) -> bool {
        matches!(self.records, Records::Json(_, json::Framing::Array))
    }

    /// Whether every record ends at the end of a line, so that a number of lines tells a place between two.
    pub fn ends_records_with_lines(&self) -> bool {
        !matches!(self.records, Records::Json(_, framing) if framing != json::Framing::Lines)
    }

    /// `place` names a line of `text`, counted from 0.
    pub fn decode(&self, text: &[u8], place: &dyn Fn(usize) -> String) -> Result<Gathered> {
        let mut rows = Rows::new(&self.format, &self.spellings, CHUNK_ROWS, place)?;
        match &self.records {
            Records::Csv(table) => csv::Decoder::new(table).block(text, &mut rows)?,
            Records::Json(settings, framing) => {
                let mut decoder = json::Decoder::for_table(*settings, &self.format);
                framing.each(text, true, |line, record| {
                    rows.origin = line;
                    decoder.record(record, &mut rows)
                })?
            }
            Records::Raw(raw) => {
                for (line, record) in lines(text).enumerate().filter(|(_, record)| !record.is_empty()) {
                    rows.origin = line;
                    raw.value(record, &mut rows)?;
                }
            }
        }
        rows.finish()
    }
}

/// The columns that the samples of some files show.
pub struct SchemaInference {
    format: FileDecoder,
    csv: csv::Columns,
    json: json::Shape,
}

impl SchemaInference {
    pub fn new(format: FormatKind, options: &Options, zone: &str) -> Result<Self> {
        let format =
            FileDecoder::new(format, Arc::new(arrow::datatypes::Schema::empty()), Vec::new(), options, zone)?;
        Ok(Self { format, csv: csv::Columns::default(), json: json::Shape::default() })
    }

    pub fn add_file(&mut self, input: InputStream, file: &str) -> Result<()> {
        let sample = Sample::take(&self.format, input, file.into())?;
        match &self.format.settings {
            Settings::Csv(csv) => sample.check_length().map(|()| self.csv.add(&self.format, csv, &sample)),
            Settings::Json(json) => self.json.add_sample(*json, &sample, &self.format.spelling, file),
            Settings::Raw(_) => Ok(()),
        }
        .map_err(|error| error.at(file))
    }

    /// Also sets the options under which all the files read as these columns.
    pub fn finish(self, zone: &Arc<str>, options: &mut Options) -> Fields {
        options.set(INFERRED_OPTION, "true");
        match self.format.settings {
            Settings::Csv(_) => self.csv.finish(zone, options),
            Settings::Json(_) => self.json.fields(zone),
            Settings::Raw(_) => raw::columns(),
        }
    }
}

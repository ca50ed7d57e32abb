//! Encodes chunks in the formats that have a record for each row, as lines or as messages.

use arrow::buffer::NullBuffer;
use arrow::datatypes::SchemaRef;

use super::csv::Csv;
use super::display::java_fields;
use super::json::Json;
use super::raw::Raw;
use super::{Cell, Row};
use crate::chunk::{Chunk, RowKind};
use crate::format::FormatKind;
use crate::options::{self, Options};
use crate::{Error, Result};

/// Encodes each row as a line.
#[derive(Clone, Debug)]
pub struct LineEncoder {
    schema: SchemaRef,
    syntax: Syntax,
    header: bool,
}

#[derive(Clone, Debug)]
enum Syntax {
    Csv(Csv),
    Json(Json),
    Debezium(Json),
    Raw(Raw),
    Java { prefix: String },
}

pub(super) fn is_utf8(encoding: &str) -> bool {
    encoding_rs::Encoding::for_label(encoding.as_bytes()) == Some(encoding_rs::UTF_8)
}

impl LineEncoder {
    /// For output that a program reads back. The keys of `options` start with the format's name.
    pub fn new(format: FormatKind, schema: SchemaRef, options: &Options) -> Result<Self> {
        let syntax = match format {
            FormatKind::Csv => Syntax::Csv(Csv::new(&schema, options)?),
            FormatKind::Json => Syntax::Json(Json::new(format, options)?),
            FormatKind::DebeziumJson => Syntax::Debezium(Json::new(format, options)?),
            FormatKind::Raw => Syntax::Raw(Raw::new(&schema, options)?),
            FormatKind::Parquet => return Err(Error::unsupported("parquet outside files").near("parquet")),
        };
        Ok(Self {
            schema,
            syntax,
            header: options.get_parsed("csv.header", options::parse_boolean)?.unwrap_or(false),
        })
    }

    /// For the files of a sink, which its table must read back as the same rows.
    pub(super) fn for_file(format: FormatKind, schema: SchemaRef, options: &Options) -> Result<Self> {
        let mut encoder = Self::new(format, schema, options)?;
        if let Syntax::Csv(csv) = &mut encoder.syntax {
            csv.prepare_for_file(&encoder.schema, options);
        }
        Ok(encoder)
    }

    /// As `--format json` prints.
    pub fn shown_json(schema: SchemaRef) -> Self {
        Self { schema, syntax: Syntax::Json(Json::SHOWN), header: false }
    }

    /// As `--format csv` prints.
    pub fn shown_csv(schema: SchemaRef) -> Result<Self> {
        Ok(Self { schema, syntax: Syntax::Csv(Csv::shown()?), header: true })
    }

    /// As Flink's `print` connector prints: `prefix`, then such as `+I[a, 1]`.
    pub fn printed(schema: SchemaRef, prefix: String) -> Self {
        Self { schema, syntax: Syntax::Java { prefix }, header: false }
    }

    /// What comes before the first line. Most formats have nothing there.
    pub fn header(&self) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        if let (Syntax::Csv(csv), true) = (&self.syntax, self.header) {
            csv.header(&self.schema, &mut out)?;
            out.push(b'\n');
        }
        Ok(out)
    }

    /// Appends the chunk's rows to `out`, each with a line feed.
    pub fn encode(&self, chunk: &Chunk, out: &mut Vec<u8>) -> Result<()> {
        let record = self.plan(chunk)?;
        for row in 0..chunk.len() {
            record(row, out)?;
            out.push(b'\n');
        }
        Ok(())
    }

    fn plan<'a>(&'a self, chunk: &'a Chunk) -> Result<Row<'a>> {
        let (fields, columns) = (self.schema.fields(), chunk.batch.columns());
        if fields.len() != columns.len() {
            return Err(Error::internal("a sink got other columns than it declared"));
        }
        let change = |row: usize| chunk.row_kinds.as_ref().map_or(RowKind::Insert, |changes| changes[row]);
        let whole = |cell: Cell| -> Row<'a> {
            Box::new(move |row, out| {
                cell(row, out);
                Ok(())
            })
        };
        Ok(match &self.syntax {
            Syntax::Csv(csv) => csv.record(columns)?,
            Syntax::Json(json) => whole(json.object(fields, columns)?),
            Syntax::Raw(raw) => whole(raw.value(&columns[0])?),
            Syntax::Debezium(json) => {
                let object = json.object(fields, columns)?;
                Box::new(move |row, out| {
                    let (before, after) = match change(row).is_addition() {
                        true => (r#"{"before":null,"after":"#, r#","op":"c"}"#),
                        false => (r#"{"before":"#, r#","after":null,"op":"d"}"#),
                    };
                    out.extend_from_slice(before.as_bytes());
                    object(row, out);
                    out.extend_from_slice(after.as_bytes());
                    Ok(())
                })
            }
            Syntax::Java { prefix } => {
                let values = java_fields(columns)?;
                Box::new(move |row, out| {
                    out.extend_from_slice(prefix.as_bytes());
                    out.extend_from_slice(change(row).symbol().as_bytes());
                    values(row, out);
                    Ok(())
                })
            }
        })
    }
}

/// Encodes each row as a message of its own.
#[derive(Clone, Debug)]
pub struct MessageEncoder(LineEncoder);

/// One message for each row of a chunk, in one buffer.
#[derive(Debug)]
pub struct EncodedMessages {
    bytes: Vec<u8>,
    /// One more than there are messages.
    offsets: Vec<usize>,
    nulls: Option<NullBuffer>,
}

impl MessageEncoder {
    /// The keys of `options` start with the format's name. Instants are written in UTC, with a `Z`.
    pub fn new(format: FormatKind, schema: SchemaRef, options: &Options) -> Result<Self> {
        let encoder = LineEncoder::new(format, schema, options)?;
        if encoder.header {
            return Err(Error::unsupported("'csv.header' in messages").near("csv.header"));
        }
        Ok(Self(encoder))
    }

    pub fn encode(&self, chunk: &Chunk) -> Result<EncodedMessages> {
        let record = self.0.plan(chunk)?;
        let (mut bytes, mut offsets) = (Vec::new(), Vec::with_capacity(chunk.len() + 1));
        offsets.push(0);
        for row in 0..chunk.len() {
            record(row, &mut bytes)?;
            offsets.push(bytes.len());
        }
        let nulls = match self.0.syntax {
            Syntax::Raw(_) => chunk.batch.column(0).logical_nulls(),
            _ => None,
        };
        Ok(EncodedMessages { bytes, offsets, nulls })
    }
}

impl EncodedMessages {
    /// `None` is a null in the `raw` format.
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        let valid = self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        valid.then(|| &self.bytes[self.offsets[row]..self.offsets[row + 1]])
    }
}

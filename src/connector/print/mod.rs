//! Sinks that write to the standard output: the `print` connector, the result of a bare `SELECT`, and a table of files
//! whose path is `-`.

mod table;

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde_json::Value;

use self::table::TableRenderer;
use super::factory::ConnectorFactory;
use super::sink::NoopCommitter;
use super::{
    Barrier, InsertMode, SinkAttempt, SinkCommitter, SinkConnector, SinkWriter, TableSpec, WriterDistribution,
};
use crate::chunk::{Chunk, new_batch};
use crate::format::{FormatRef, LineEncoder};
use crate::options::parse_boolean;
use crate::time::Millis;
use crate::{Error, Result};

pub(super) const FACTORY: ConnectorFactory = ConnectorFactory {
    name: "print",
    option_keys: |_table| {
        Ok(["print-identifier", "standard-error", "sink.parallelism"].map(String::from).into())
    },
    infer_schema: None,
    create_source: None,
    create_sink: Some(create_print_sink),
};

/// How the result of a bare `SELECT` is printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrintStyle {
    /// An aligned table with borders.
    Table,
    /// One JSON object on each line.
    Json,
    /// CSV with a header.
    Csv,
}

/// Creates the sink that prints the result of a bare `SELECT` on the standard output.
pub fn stdout_sink(schema: SchemaRef, style: PrintStyle) -> Result<Arc<dyn SinkConnector>> {
    Ok(Arc::new(PrintSink {
        schema,
        encoding: PrintEncoding::QueryResult(style),
        stream: StandardStream::Stdout,
        accepts_changelog: true,
    }))
}

/// Creates the sink that writes a table's rows on the standard output, as a file of `format` would hold them.
pub(super) fn formatted_stdout_sink(table: &TableSpec, format: FormatRef) -> Result<Arc<dyn SinkConnector>> {
    Ok(Arc::new(PrintSink {
        schema: table.schema.clone(),
        encoding: PrintEncoding::Lines(format.line_encoder(table.schema.clone(), &table.options)?),
        stream: StandardStream::Stdout,
        accepts_changelog: format.is_changelog(),
    }))
}

/// Creates the sink of the `print` connector, which prints rows as Flink does: `+I[a, 1]`.
fn create_print_sink(table: &TableSpec, mode: InsertMode) -> Result<Arc<dyn SinkConnector>> {
    if mode == InsertMode::Overwrite {
        return Err(Error::unsupported("INSERT OVERWRITE on a print table").near("OVERWRITE"));
    }
    let prefix = table.options.get("print-identifier").map(|name| format!("{name}> ")).unwrap_or_default();
    let uses_stderr = table.options.get_parsed("standard-error", parse_boolean)?.unwrap_or(false);
    Ok(Arc::new(PrintSink {
        schema: table.schema.clone(),
        encoding: PrintEncoding::Lines(LineEncoder::for_print_connector(table.schema.clone(), prefix)),
        stream: if uses_stderr { StandardStream::Stderr } else { StandardStream::Stdout },
        accepts_changelog: true,
    }))
}

/// A sink that prints its rows from a single writer in the driver's process.
#[derive(Debug)]
struct PrintSink {
    schema: SchemaRef,
    encoding: PrintEncoding,
    stream: StandardStream,
    accepts_changelog: bool,
}

/// How a [`PrintSink`] turns rows into text.
#[derive(Debug)]
enum PrintEncoding {
    /// The result of a bare `SELECT`. If it is a changelog, it gets a first column `_op` with each row's kind.
    QueryResult(PrintStyle),
    /// One line for each row, from an encoder that shows the row's kind itself if it needs to.
    Lines(LineEncoder),
}

/// The stream of this process that a [`PrintSink`] writes to.
#[derive(Clone, Copy, Debug)]
enum StandardStream {
    Stdout,
    Stderr,
}

impl StandardStream {
    /// Writes whole lines under the stream's lock, so that the lines of two sinks never mix.
    fn write_lines(self, lines: &[u8]) -> Result<()> {
        let write = |stream: &mut dyn Write| {
            stream.write_all(lines)?;
            stream.flush()
        };
        let outcome = match self {
            Self::Stdout => write(&mut io::stdout().lock()),
            Self::Stderr => write(&mut io::stderr().lock()),
        };
        outcome.map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => Error::closed_pipe(),
            _ => Error::failed(format!("cannot print: {error}")).with_source(error),
        })
    }
}

impl SinkConnector for PrintSink {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        match self.stream {
            StandardStream::Stdout => "stdout".into(),
            StandardStream::Stderr => "stderr".into(),
        }
    }

    fn identity(&self) -> String {
        "print".into()
    }

    fn accepts_changelog(&self) -> bool {
        self.accepts_changelog
    }

    fn is_driver_only(&self) -> bool {
        true
    }

    fn distribution(&self) -> WriterDistribution {
        WriterDistribution::Single
    }

    fn open(&self, _attempt: &SinkAttempt, _restored: Option<Value>) -> Result<Box<dyn SinkCommitter>> {
        Ok(Box::new(NoopCommitter))
    }

    fn writer(&self, attempt: &SinkAttempt, partition: usize) -> Result<Box<dyn SinkWriter>> {
        let mut schema_with_op = None;
        if attempt.is_changelog && matches!(self.encoding, PrintEncoding::QueryResult(_)) {
            let op_field = Arc::new(Field::new("_op", DataType::Utf8View, true));
            schema_with_op = Some(Arc::new(Schema::new([&[op_field], &self.schema.fields()[..]].concat())));
        }
        let schema = schema_with_op.as_ref().unwrap_or(&self.schema).clone();
        let renderer = match &self.encoding {
            PrintEncoding::QueryResult(PrintStyle::Table) => {
                RowRenderer::Table(TableRenderer::new(&schema, attempt.is_bounded))
            }
            PrintEncoding::QueryResult(PrintStyle::Json) => {
                RowRenderer::Lines(LineEncoder::for_json_results(schema))
            }
            PrintEncoding::QueryResult(PrintStyle::Csv) => {
                RowRenderer::Lines(LineEncoder::for_csv_results(schema)?)
            }
            PrintEncoding::Lines(encoder) => RowRenderer::Lines(encoder.clone()),
        };
        let buffer = match &renderer {
            RowRenderer::Lines(encoder) if partition == 0 => encoder.header()?,
            _ => Vec::new(),
        };
        Ok(Box::new(PrintWriter { renderer, schema_with_op, stream: self.stream, buffer }))
    }
}

/// The part of a [`PrintWriter`] that turns rows into text.
enum RowRenderer {
    Lines(LineEncoder),
    Table(TableRenderer),
}

/// The writer of a [`PrintSink`].
struct PrintWriter {
    renderer: RowRenderer,
    /// The sink's columns with `_op` before them, if the rows are printed with that column.
    schema_with_op: Option<SchemaRef>,
    stream: StandardStream,
    /// The text that has not been written to the stream yet.
    buffer: Vec<u8>,
}

impl PrintWriter {
    fn write_buffer(&mut self) -> Result<()> {
        if !self.buffer.is_empty() {
            self.stream.write_lines(&self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }
}

impl SinkWriter for PrintWriter {
    fn write(&mut self, chunk: &Chunk, _now: Millis) -> Result<()> {
        let chunk = match &self.schema_with_op {
            Some(schema) => &with_op_column(chunk, schema)?,
            None => chunk,
        };
        match &mut self.renderer {
            RowRenderer::Lines(encoder) => encoder.encode(chunk, &mut self.buffer)?,
            RowRenderer::Table(table) => table.add(&chunk.batch, &mut self.buffer)?,
        }
        self.write_buffer()
    }

    fn flush(&mut self) -> Result<()> {
        if let RowRenderer::Table(table) = &mut self.renderer {
            table.draw_if_due(&mut self.buffer);
        }
        self.write_buffer()
    }

    /// Prints every held row, because the rows before a checkpoint are not read again after a resume.
    fn stage(&mut self, barrier: Barrier) -> Result<Value> {
        match &mut self.renderer {
            RowRenderer::Table(table) if barrier.is_last() => table.finish(&mut self.buffer),
            RowRenderer::Table(table) => table.draw(&mut self.buffer),
            RowRenderer::Lines(_) => {}
        }
        self.write_buffer()?;
        Ok(Value::Null)
    }
}

/// Turns the kind of each row into a first column with a symbol such as `+I`. `schema` includes that column.
fn with_op_column(chunk: &Chunk, schema: &SchemaRef) -> Result<Chunk> {
    let symbols = (0..chunk.len()).map(|row| chunk.row_kind(row).symbol());
    let op_column: ArrayRef = Arc::new(StringViewArray::from_iter_values(symbols));
    let columns = [&[op_column], chunk.batch.columns()].concat();
    Ok(new_batch(schema, columns, chunk.len())?.into())
}

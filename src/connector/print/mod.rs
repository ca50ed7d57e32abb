//! Sinks that print: the `print` connector, a bare `SELECT`, and a file table whose path is `-`.

mod table;

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde_json::Value;

use super::factory::ConnectorFactory;
use super::sink::NoopCommitter;
use super::{
    Barrier, InsertMode, SinkAttempt, SinkCommitter, SinkConnector, SinkWriter, TableSpec, WriterDistribution,
};
use crate::chunk::{Chunk, RowKind, new_batch};
use crate::format::FormatKind;
use crate::format::write::LineEncoder;
use crate::time::Millis;
use crate::{Error, Result, options};
use table::Table;

pub(super) const FACTORY: ConnectorFactory = ConnectorFactory {
    name: "print",
    option_keys: |_| Ok(["print-identifier", "standard-error", "sink.parallelism"].map(String::from).into()),
    infer_schema: None,
    create_source: None,
    create_sink: Some(print),
};

/// Prints rows of `schema` on the standard output.
pub fn stdout_sink(schema: SchemaRef, style: PrintStyle) -> Result<Arc<dyn SinkConnector>> {
    Ok(Arc::new(Printer { schema, look: Look::Result(style), stream: Stream::Output, takes_updates: true }))
}

/// Writes a file format on the standard output.
pub(super) fn piped(table: &TableSpec, format: FormatKind) -> Result<Arc<dyn SinkConnector>> {
    Ok(Arc::new(Printer {
        schema: table.schema.clone(),
        look: Look::Lines(LineEncoder::new(format, table.schema.clone(), &table.options)?),
        stream: Stream::Output,
        takes_updates: format == FormatKind::DebeziumJson,
    }))
}

fn print(table: &TableSpec, insert: InsertMode) -> Result<Arc<dyn SinkConnector>> {
    if insert == InsertMode::Overwrite {
        return Err(Error::unsupported("INSERT OVERWRITE on a print table").near("OVERWRITE"));
    }
    let prefix = table.options.get("print-identifier").map(|name| format!("{name}> ")).unwrap_or_default();
    let to_errors = table.options.get_parsed("standard-error", options::parse_boolean)?.unwrap_or(false);
    Ok(Arc::new(Printer {
        schema: table.schema.clone(),
        look: Look::Lines(LineEncoder::printed(table.schema.clone(), prefix)),
        stream: if to_errors { Stream::Errors } else { Stream::Output },
        takes_updates: true,
    }))
}

#[derive(Debug)]
struct Printer {
    schema: SchemaRef,
    look: Look,
    stream: Stream,
    takes_updates: bool,
}

#[derive(Debug)]
enum Look {
    Result(PrintStyle),
    Lines(LineEncoder),
}

#[derive(Clone, Copy, Debug)]
enum Stream {
    Output,
    Errors,
}

impl Stream {
    /// Writes whole lines under the stream's lock, so that those of two sinks never mix.
    fn send(self, lines: &[u8]) -> Result<()> {
        let send = |stream: &mut dyn Write| stream.write_all(lines).and_then(|()| stream.flush());
        let sent = match self {
            Self::Output => send(&mut io::stdout().lock()),
            Self::Errors => send(&mut io::stderr().lock()),
        };
        sent.map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => Error::closed_pipe(),
            _ => Error::failed(format!("cannot print: {error}")),
        })
    }
}

impl SinkConnector for Printer {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        match self.stream {
            Stream::Output => "stdout".into(),
            Stream::Errors => "stderr".into(),
        }
    }

    fn identity(&self) -> String {
        "print".into()
    }

    fn accepts_changelog(&self) -> bool {
        self.takes_updates
    }

    fn is_driver_only(&self) -> bool {
        true
    }

    fn distribution(&self) -> WriterDistribution {
        WriterDistribution::Single
    }

    fn open(&self, _: &SinkAttempt, _: Option<Value>) -> Result<Box<dyn SinkCommitter>> {
        Ok(Box::new(NoopCommitter))
    }

    fn writer(&self, attempt: &SinkAttempt, partition: usize) -> Result<Box<dyn SinkWriter>> {
        let labelled = (attempt.updating && matches!(self.look, Look::Result(_))).then(|| {
            let op = Arc::new(Field::new("_op", DataType::Utf8View, true));
            Arc::new(Schema::new([&[op], &self.schema.fields()[..]].concat()))
        });
        let schema = labelled.clone().unwrap_or_else(|| self.schema.clone());
        let layout = match &self.look {
            Look::Result(PrintStyle::Table) => Layout::Table(Table::new(&schema, attempt.bounded)),
            Look::Result(PrintStyle::Json) => Layout::Lines(LineEncoder::shown_json(schema)),
            Look::Result(PrintStyle::Csv) => Layout::Lines(LineEncoder::shown_csv(schema)?),
            Look::Lines(encoder) => Layout::Lines(encoder.clone()),
        };
        let text = match &layout {
            Layout::Lines(encoder) if partition == 0 => encoder.header()?,
            _ => Vec::new(),
        };
        Ok(Box::new(Printing { layout, labelled, stream: self.stream, text }))
    }
}

enum Layout {
    Lines(LineEncoder),
    Table(Table),
}

struct Printing {
    layout: Layout,
    /// The columns with `_op` before them, if a changelog is printed that way.
    labelled: Option<SchemaRef>,
    stream: Stream,
    /// What is not sent yet.
    text: Vec<u8>,
}

impl Printing {
    fn send(&mut self) -> Result<()> {
        if !self.text.is_empty() {
            self.stream.send(&self.text)?;
            self.text.clear();
        }
        Ok(())
    }
}

fn label(chunk: &Chunk, schema: &SchemaRef) -> Result<Chunk> {
    let change = |row: usize| chunk.row_kinds.as_ref().map_or(RowKind::Insert, |changes| changes[row]);
    let ops = StringViewArray::from_iter_values((0..chunk.len()).map(|row| change(row).symbol()));
    let columns = [&[Arc::new(ops) as ArrayRef], chunk.batch.columns()].concat();
    Ok(new_batch(schema, columns, chunk.len())?.into())
}

impl SinkWriter for Printing {
    fn write(&mut self, chunk: &Chunk, _: Millis) -> Result<()> {
        let labelled = self.labelled.as_ref().map(|schema| label(chunk, schema)).transpose()?;
        let chunk = labelled.as_ref().unwrap_or(chunk);
        match &mut self.layout {
            Layout::Lines(encoder) => encoder.encode(chunk, &mut self.text)?,
            Layout::Table(table) => table.add(&chunk.batch, &mut self.text)?,
        }
        self.send()
    }

    fn flush(&mut self) -> Result<()> {
        if let Layout::Table(table) = &mut self.layout {
            table.draw_if_due(&mut self.text);
        }
        self.send()
    }

    /// Rows that a checkpoint has passed are not read again, so none may be held back.
    fn stage(&mut self, barrier: Barrier) -> Result<Value> {
        match &mut self.layout {
            Layout::Table(table) if barrier.last => table.finish(&mut self.text),
            Layout::Table(table) => table.draw(&mut self.text),
            Layout::Lines(_) => {}
        }
        self.send().map(|()| Value::Null)
    }
}

/// How a bare `SELECT` prints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrintStyle {
    Table,
    Json,
    Csv,
}

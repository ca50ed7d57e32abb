//! Reads a table of files.

mod arrivals;
mod fetch;
pub mod infer;
mod ledger;
mod listing;
mod parquet_file;
mod partition;
mod reader;
mod row_groups;
mod row_range;
mod stdin;
#[cfg(test)]
mod tests;
mod text;
mod ticket;
mod version;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{Schema, SchemaRef};

pub use infer::infer;
use listing::{File, Root};

use super::stated_format;
use crate::connector::{
    ResumePoint, ScanRequest, SourceConnector, SourceReader, SplitDeserializer, TableSpec,
};
use crate::format::FormatKind;
use crate::format::read::{FileDecoder, FormatWarnings, INFERRED_OPTION, convert_column};
use crate::store::redact_urls;
use crate::{Error, Result, options};

pub const OPTIONS: &[&str] = &["source.monitor-interval", INFERRED_OPTION];

/// The path that stands for the standard input.
const STDIN: &str = "-";

#[derive(Clone, Debug)]
struct Files {
    table: TableSpec,
    path: String,
    schema: SchemaRef,
    format: Option<FormatKind>,
    interval: Option<Duration>,
    warnings: FormatWarnings,
}

pub fn new(table: &TableSpec) -> Result<Arc<dyn SourceConnector>> {
    let (path, format) = (table.options.required("path")?.to_owned(), stated_format(table)?);
    let interval =
        table.options.get_parsed("source.monitor-interval", |text| match options::parse_duration(text)? {
            Duration::ZERO => Err(Error::invalid("it must be above zero")),
            interval => Ok(interval),
        })?;
    if path == STDIN {
        stdin::check(table, format)?;
    }
    if let Some(format) = format.filter(|format| *format != FormatKind::Parquet) {
        let stored =
            table.schema.fields().iter().filter(|field| !table.partitioned_by.contains(field.name()));
        let stored = Arc::new(Schema::new(stored.cloned().collect::<Vec<_>>()));
        FileDecoder::new(format, stored, Vec::new(), &table.options, &table.zone)?;
    }
    for metadata in &table.metadata {
        let value = partition::metadata(&metadata.key, &File::stdin(), &table.zone)?;
        convert_column(&value, metadata.field.data_type(), &table.zone).map_err(|error| {
            Error::invalid(format!("'{}': {}", metadata.key, error.message())).near(metadata.field.name())
        })?;
    }
    let metadata = table.metadata.iter().map(|metadata| &metadata.field);
    let schema =
        Arc::new(Schema::new(table.schema.fields().iter().chain(metadata).cloned().collect::<Vec<_>>()));
    Ok(Arc::new(Files {
        table: table.clone(),
        path,
        schema,
        format,
        interval,
        warnings: FormatWarnings::default(),
    }))
}

impl SourceConnector for Files {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        let what = self.format.map_or("files", FormatKind::name);
        match self.interval {
            _ if self.path == STDIN => format!("{what} from the standard input"),
            Some(interval) => format!("{what} at {}, listed every {interval:?}", redact_urls(&self.path)),
            None => format!("{what} at {}", redact_urls(&self.path)),
        }
    }

    fn identity(&self) -> String {
        let location = self.table.stores.locate(&self.path).ok().filter(|_| self.path != STDIN);
        location.map_or_else(|| redact_urls(&self.path), |location| location.absolute())
    }

    fn is_bounded(&self) -> bool {
        if self.path == STDIN { self.table.stores.stdin_is_file() } else { self.interval.is_none() }
    }

    fn is_changelog(&self) -> bool {
        self.format == Some(FormatKind::DebeziumJson)
    }

    fn is_replayable(&self) -> bool {
        self.path != STDIN
    }

    fn skips_bad_records(&self) -> bool {
        let skips = |(key, value): (&str, &str)| {
            key.ends_with(".ignore-parse-errors") && options::parse_boolean(value).unwrap_or(false)
        };
        self.table.options.iter().any(skips)
    }

    fn is_driver_only(&self) -> bool {
        self.path == STDIN
    }

    fn take_warnings(&self) -> Vec<String> {
        self.warnings.take()
    }

    fn open(&self, request: ScanRequest, resume: Option<ResumePoint>) -> Result<Box<dyn SourceReader>> {
        let root = (self.path != STDIN).then(|| Root::new(&self.path, &self.table.stores)).transpose()?;
        Ok(Box::new(reader::FileReader::open(self.clone(), root, request, resume)?))
    }

    fn split_deserializer(&self, request: &ScanRequest) -> Result<Option<Box<dyn SplitDeserializer>>> {
        let planner =
            reader::Planner { files: self.clone(), request: request.clone(), history: Default::default() };
        Ok(Some(Box::new(ticket::FileRedeemer::new(planner, Root::new(&self.path, &self.table.stores)?))))
    }
}

/// The format of a table's files: the stated one, or else the one that their names or contents agree on.
fn format_of(stated: Option<FormatKind>, files: &[File]) -> Result<Option<FormatKind>> {
    let (None, Some(first)) = (stated, files.first()) else { return Ok(stated) };
    let help = "set 'format', or choose files with a glob such as '*.csv'";
    let mut named = files.iter().filter_map(|file| Some((FormatKind::of_path(&file.shown)?, file)));
    let Some((format, one)) = named.next() else {
        if fetch::range(first, 0..first.size.min(4))? == b"PAR1"[..] {
            return Ok(Some(FormatKind::Parquet));
        }
        return Err(Error::failed(format!("cannot tell the format of {}", first.shown)).help(help));
    };
    match named.find(|(other, _)| *other != format) {
        Some((_, other)) => {
            Err(Error::failed(format!("{} and {} differ in format", one.shown, other.shown)).help(help))
        }
        None => Ok(Some(format)),
    }
}

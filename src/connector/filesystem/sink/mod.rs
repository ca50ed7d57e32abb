//! Writes a table of files, exactly once.
//!
//! Writers encode rows into *pieces*: complete files of the table's format, kept in staged files. The
//! committer gathers each folder's pieces until the rolling policy ends a file, joins them, and
//! publishes the result under its final name once a checkpoint holds that intent.

mod commit;
mod ledger;
mod partition;
mod publish;
#[cfg(test)]
mod tests;
mod verify;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use serde_json::Value;

use crate::connector::{
    InsertMode, SinkAttempt, SinkCommitter, SinkConnector, SinkWriter, TableSpec, WriterDistribution, print,
};
use crate::format::FormatKind;
use crate::format::write::{FileCompression, FileEncoding};
use crate::store::{Location, StagingFolder};
use crate::{Error, Result, options};
use partition::Partitioning;

const FILE_SIZE: &str = "sink.rolling-policy.file-size";
const ROLLOVER: &str = "sink.rolling-policy.rollover-interval";
const EXTENSION: &str = "sink.file-extension";

/// The age of files is checked at every checkpoint, so Flink's `check-interval` has nothing to set.
pub const OPTIONS: &[&str] =
    &[FILE_SIZE, ROLLOVER, "sink.rolling-policy.check-interval", EXTENSION, "compression"];

/// A file can be twice its nominal size, and S3 copies at most 5 GB in one request.
const LARGEST_REMOTE_FILE: u64 = 2 << 30;

#[derive(Debug)]
struct FileSink(Arc<Target>);

/// Where the files go and what they are like.
#[derive(Debug)]
struct Target {
    root: Location,
    schema: SchemaRef,
    partitioning: Partitioning,
    format: FormatKind,
    /// Whether neither an option nor the path named the format.
    format_assumed: bool,
    encoding: FileEncoding,
    /// With its dot.
    extension: String,
    /// The same for two runs whose pieces can be joined.
    layout: String,
    rolling: Rolling,
    insert: InsertMode,
}

#[derive(Clone, Copy, Debug)]
struct Rolling {
    bytes: u64,
    age: Duration,
}

pub fn new(table: &TableSpec, insert: InsertMode) -> Result<Arc<dyn SinkConnector>> {
    let (options, path, stated) =
        (&table.options, table.options.required("path")?, super::stated_format(table)?);
    let named =
        path.trim_end_matches('/').rsplit_once('.').filter(|(_, end)| end.len() <= 4 && *end != "none");
    let named = named.and_then(|(_, end)| FileCompression::parse(end).ok());
    let codec =
        options.get_parsed("compression", FileCompression::parse)?.or(named).unwrap_or(FileCompression::None);
    if let Some(column) = table.metadata.iter().find(|column| !column.read_only) {
        let name = column.field.name();
        return Err(Error::invalid(format!("the metadata column {name} cannot be written to files"))
            .help("declare it VIRTUAL")
            .near(name));
    }
    if path == "-" {
        if insert == InsertMode::Overwrite || codec != FileCompression::None {
            return Err(Error::unsupported("overwriting or compressing the standard output"));
        }
        return print::piped(table, stated.unwrap_or(FormatKind::Json));
    }
    let root = table.stores.locate(path)?;
    if path.contains(['*', '?']) {
        return Err(Error::invalid(format!("cannot write to {root}: a sink's path is a folder, not a glob")));
    }
    let rolling = Rolling {
        bytes: options.get_parsed(FILE_SIZE, options::parse_size)?.unwrap_or(128 << 20),
        age: options.get_parsed(ROLLOVER, options::parse_duration)?.unwrap_or(Duration::from_secs(60)),
    };
    if root.local_path.is_none() && rolling.bytes > LARGEST_REMOTE_FILE {
        return Err(Error::invalid(format!("'{FILE_SIZE}' is at most 2GB in a cloud store")).near(FILE_SIZE));
    }
    let format = stated.unwrap_or(FormatKind::Parquet);
    let partitioning = Partitioning::new(table)?;
    let stored = Arc::new(table.schema.project(partitioning.stored())?);
    let encoding = FileEncoding::new(format, stored.clone(), options, codec)?;
    let extension = options.get_parsed(EXTENSION, extension)?.unwrap_or_else(|| {
        if format == FormatKind::DebeziumJson { FormatKind::Json } else { format }.name().to_owned()
    });
    let columns: Vec<_> =
        stored.fields().iter().map(|field| (field.name(), field.data_type().to_string())).collect();
    let settings: Vec<_> = options.iter().filter(|(key, _)| key.starts_with(format.name())).collect();
    let layout = serde_json::json!([columns, settings, encoding.header()]).to_string();
    Ok(Arc::new(FileSink(Arc::new(Target {
        root,
        schema: table.schema.clone(),
        partitioning,
        format,
        format_assumed: stated.is_none(),
        encoding,
        extension: format!(".{extension}{}", codec.extension()),
        layout: format!("{:016x}", xxhash_rust::xxh3::xxh3_64(layout.as_bytes())),
        rolling,
        insert,
    }))))
}

fn extension(text: &str) -> Result<String> {
    let bare = text.strip_prefix('.').unwrap_or(text);
    if !(1..=16).contains(&bare.len()) || !bare.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err(Error::invalid(format!("'{text}' is not 1 to 16 letters and digits")));
    }
    Ok(bare.to_owned())
}

impl Target {
    fn staging(&self, attempt: &SinkAttempt) -> Result<StagingFolder> {
        StagingFolder::new(&self.root, &attempt.id, attempt.number, attempt.resumable)
    }
}

impl SinkConnector for FileSink {
    fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    fn describe(&self) -> String {
        let verb = if self.0.insert == InsertMode::Overwrite { "replacing" } else { "in" };
        format!("{} files {verb} {}{}", self.0.format.name(), self.0.root, self.0.partitioning)
    }

    fn identity(&self) -> String {
        format!("{} files in {}{}", self.0.extension, self.0.root.absolute(), self.0.partitioning)
    }

    fn accepts_changelog(&self) -> bool {
        self.0.format == FormatKind::DebeziumJson
    }

    /// A changelog means something only in order, and the files of one writer sort in its order.
    fn distribution(&self) -> WriterDistribution {
        if self.accepts_changelog() { WriterDistribution::Single } else { WriterDistribution::Any }
    }

    fn open(&self, attempt: &SinkAttempt, restored: Option<Value>) -> Result<Box<dyn SinkCommitter>> {
        Ok(Box::new(commit::FileCommitter::open(self.0.clone(), attempt, restored)?))
    }

    fn writer(&self, attempt: &SinkAttempt, _: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(writer::FileWriter::new(self.0.clone(), self.0.staging(attempt)?)))
    }
}

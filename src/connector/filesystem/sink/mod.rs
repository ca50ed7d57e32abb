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

use crate::connector::{Attempt, Committer, Insert, Sink, Spread, TableSpec, Writer, print};
use crate::format::Format;
use crate::format::write::{Codec, FileFormat};
use crate::store::{Location, Staging};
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
    format: Format,
    /// Whether neither an option nor the path named the format.
    format_assumed: bool,
    encoding: FileFormat,
    /// With its dot.
    extension: String,
    /// The same for two runs whose pieces can be joined.
    layout: String,
    rolling: Rolling,
    insert: Insert,
}

#[derive(Clone, Copy, Debug)]
struct Rolling {
    bytes: u64,
    age: Duration,
}

pub fn new(table: &TableSpec, insert: Insert) -> Result<Arc<dyn Sink>> {
    let (options, path, stated) =
        (&table.options, table.options.required("path")?, super::stated_format(table)?);
    let named =
        path.trim_end_matches('/').rsplit_once('.').filter(|(_, end)| end.len() <= 4 && *end != "none");
    let named = named.and_then(|(_, end)| Codec::named(end).ok());
    let codec = options.read("compression", Codec::named)?.or(named).unwrap_or(Codec::None);
    if let Some(column) = table.metadata.iter().find(|column| !column.read_only) {
        let name = column.field.name();
        return Err(Error::invalid(format!("the metadata column {name} cannot be written to files"))
            .help("declare it VIRTUAL")
            .near(name));
    }
    if path == "-" {
        if insert == Insert::Overwrite || codec != Codec::None {
            return Err(Error::unsupported("overwriting or compressing the standard output"));
        }
        return print::piped(table, stated.unwrap_or(Format::Json));
    }
    let root = table.stores.locate(path)?;
    if path.contains(['*', '?']) {
        return Err(Error::invalid(format!("cannot write to {root}: a sink's path is a folder, not a glob")));
    }
    let rolling = Rolling {
        bytes: options.read(FILE_SIZE, options::size)?.unwrap_or(128 << 20),
        age: options.read(ROLLOVER, options::duration)?.unwrap_or(Duration::from_secs(60)),
    };
    if root.local.is_none() && rolling.bytes > LARGEST_REMOTE_FILE {
        return Err(Error::invalid(format!("'{FILE_SIZE}' is at most 2GB in a cloud store")).near(FILE_SIZE));
    }
    let format = stated.unwrap_or(Format::Parquet);
    let partitioning = Partitioning::new(table)?;
    let stored = Arc::new(table.schema.project(partitioning.stored())?);
    let encoding = FileFormat::new(format, stored.clone(), options, codec)?;
    let extension = options.read(EXTENSION, extension)?.unwrap_or_else(|| {
        if format == Format::DebeziumJson { Format::Json } else { format }.name().to_owned()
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
    fn staging(&self, attempt: &Attempt) -> Result<Staging> {
        Staging::new(&self.root, &attempt.id, attempt.number, attempt.resumable)
    }
}

impl Sink for FileSink {
    fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    fn describe(&self) -> String {
        let verb = if self.0.insert == Insert::Overwrite { "replacing" } else { "in" };
        format!("{} files {verb} {}{}", self.0.format.name(), self.0.root, self.0.partitioning)
    }

    fn identity(&self) -> String {
        format!("{} files in {}{}", self.0.extension, self.0.root.absolute(), self.0.partitioning)
    }

    fn takes_updates(&self) -> bool {
        self.0.format == Format::DebeziumJson
    }

    /// A changelog means something only in order, and the files of one writer sort in its order.
    fn spread(&self) -> Spread {
        if self.takes_updates() { Spread::Single } else { Spread::Any }
    }

    fn open(&self, attempt: &Attempt, restored: Option<Value>) -> Result<Box<dyn Committer>> {
        Ok(Box::new(commit::FileCommitter::open(self.0.clone(), attempt, restored)?))
    }

    fn writer(&self, attempt: &Attempt, _: usize) -> Result<Box<dyn Writer>> {
        Ok(Box::new(writer::FileWriter::new(self.0.clone(), self.0.staging(attempt)?)))
    }
}

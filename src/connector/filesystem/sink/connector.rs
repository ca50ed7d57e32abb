//! Reads the options of a file sink, and creates its writers and its committer.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use serde_json::Value;

use super::committer::FileCommitter;
use super::output_folder::OutputFolder;
use crate::connector::file_writer::{FileWriterSpec, PieceWriter, RollingPolicy, StagedFiles};
use crate::connector::filesystem::path_options::{STANDARD_STREAM_PATH, declared_format};
use crate::connector::{
    InsertMode, SinkAttempt, SinkCommitter, SinkConnector, SinkWriter, TableSpec, WriterDistribution, print,
};
use crate::format::{self, FileCompression, FormatRef};
use crate::settings::parse_parallelism;
use crate::{Error, Result};

const EXTENSION_OPTION: &str = "sink.file-extension";
const COMPRESSION_OPTION: &str = "compression";
const PARALLELISM_OPTION: &str = "sink.parallelism";

/// The options of a file sink, apart from those of its rolling policy and its format.
pub const OPTIONS: [&str; 3] = [EXTENSION_OPTION, COMPRESSION_OPTION, PARALLELISM_OPTION];

/// The format of the files of a table that names no format.
const DEFAULT_FILE_FORMAT: FormatRef = format::PARQUET;
/// The format on the standard output of a table that names no format.
const DEFAULT_STDOUT_FORMAT: FormatRef = format::JSON;

/// Creates the sink for a table of files, or for the standard output if the path is `-`.
pub fn create_sink(table: &TableSpec, mode: InsertMode) -> Result<Arc<dyn SinkConnector>> {
    let path = table.options.required("path")?;
    let declared_format = declared_format(table)?;
    let compression = match table.options.get_parsed(COMPRESSION_OPTION, FileCompression::parse)? {
        Some(compression) => compression,
        None => compression_of_path(path),
    };
    table.reject_written_metadata()?;
    if path == STANDARD_STREAM_PATH {
        if mode == InsertMode::Overwrite || compression != FileCompression::None {
            return Err(Error::unsupported("overwriting or compressing the standard output"));
        }
        return print::formatted_stdout_sink(table, declared_format.unwrap_or(DEFAULT_STDOUT_FORMAT));
    }

    let root = table.stores.locate(path)?;
    if path.contains(['*', '?']) {
        return Err(Error::invalid(format!("cannot write to {root}: a sink's path is a folder, not a glob")));
    }
    let rolling = RollingPolicy::from_options(&table.options)?;
    rolling.check_store(&root)?;
    let format = declared_format.unwrap_or(DEFAULT_FILE_FORMAT);
    let writer_spec = Arc::new(FileWriterSpec::new(table, format, compression, rolling)?);
    let extension = table.options.get_parsed(EXTENSION_OPTION, parse_extension)?;
    let extension = extension.as_deref().unwrap_or(format.file_extension());
    let folder = OutputFolder {
        root,
        writer_spec,
        format,
        is_format_assumed: declared_format.is_none(),
        extension: format!(".{extension}{}", compression.extension()),
        mode,
    };
    let writer_count = table.options.get_parsed(PARALLELISM_OPTION, parse_parallelism)?;
    Ok(Arc::new(FileSink { schema: table.schema.clone(), writer_count, folder: Arc::new(folder) }))
}

/// The compression that a path such as `out.csv.gz` stands for.
fn compression_of_path(path: &str) -> FileCompression {
    match path.trim_end_matches('/').rsplit_once('.') {
        Some((_, extension)) => FileCompression::parse(extension).unwrap_or(FileCompression::None),
        None => FileCompression::None,
    }
}

/// Parses the value of `'sink.file-extension'`, and removes any leading dot.
fn parse_extension(text: &str) -> Result<String> {
    let extension = text.strip_prefix('.').unwrap_or(text);
    if !(1..=16).contains(&extension.len()) || !extension.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err(Error::invalid(format!("'{text}' is not 1 to 16 letters and digits")));
    }
    Ok(extension.to_owned())
}

/// A sink that writes a folder of plain data files.
#[derive(Debug)]
struct FileSink {
    schema: SchemaRef,
    writer_count: Option<usize>,
    folder: Arc<OutputFolder>,
}

impl SinkConnector for FileSink {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        let OutputFolder { root, format, writer_spec, mode, .. } = &*self.folder;
        let relation = if *mode == InsertMode::Overwrite { "replacing" } else { "in" };
        format!("{} files {relation} {root}{}", format.name(), writer_spec.partitioning)
    }

    fn identity(&self) -> String {
        let OutputFolder { root, extension, writer_spec, .. } = &*self.folder;
        format!("{extension} files in {}{}", root.absolute(), writer_spec.partitioning)
    }

    fn accepts_changelog(&self) -> bool {
        self.folder.format.is_changelog()
    }

    /// A changelog must be read in order, and only the files of a single writer sort in the order of their rows.
    fn distribution(&self) -> WriterDistribution {
        if self.accepts_changelog() { WriterDistribution::Single } else { WriterDistribution::Any }
    }

    fn writer_count(&self) -> Option<usize> {
        self.writer_count
    }

    fn open(&self, attempt: &SinkAttempt, restored: Option<Value>) -> Result<Box<dyn SinkCommitter>> {
        Ok(Box::new(FileCommitter::open(self.folder.clone(), attempt, restored)?))
    }

    fn writer(&self, attempt: &SinkAttempt, _partition: usize) -> Result<Box<dyn SinkWriter>> {
        let staging = StagedFiles::new(&self.folder.root, attempt)?.folder;
        Ok(Box::new(PieceWriter::new(self.folder.writer_spec.clone(), staging)))
    }
}

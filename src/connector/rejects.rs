//! Where late, unreadable and evicted rows are kept: a folder of files, or one local file that grows.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Barrier, InsertMode, SinkAttempt, SinkCommitter, SinkConnector, SinkWriter, TableSpec};
use crate::chunk::Chunk;
use crate::format::FormatKind;
use crate::format::write::LineEncoder;
use crate::options::Options;
use crate::store::{Checksum, FileUpload, Location, StagingFolder, StoreRegistry, sync_parent_folder};
use crate::time::Millis;
use crate::{Error, Result};

/// Keeps rejected rows at `url`. It takes one `Utf8View` column of finished JSON lines.
pub fn rejects_sink(url: &str, stores: &StoreRegistry) -> Result<Arc<dyn SinkConnector>> {
    let schema = Arc::new(Schema::new(vec![Field::new("line", DataType::Utf8View, true)]));
    let file = stores.locate(url)?;
    if let Some(path) = file.local_path.clone()
        && [".json", ".jsonl", ".ndjson"].iter().any(|end| url.to_lowercase().ends_with(end))
        && let Some(folder) = path.parent().and_then(Path::to_str)
    {
        return Ok(Arc::new(Log { folder: stores.locate(folder)?, file, path, schema }));
    }
    let table = TableSpec {
        name: "rejects".into(),
        schema,
        metadata: Vec::new(),
        partitioned_by: Vec::new(),
        primary_key: Vec::new(),
        options: Options::from_iter([("path", url), ("format", "raw"), ("sink.file-extension", "json")]),
        zone: "UTC".into(),
        stores: stores.clone(),
    };
    super::sink(&table, InsertMode::Into)
}

/// One local file, to which each commit appends.
#[derive(Clone, Debug)]
struct Log {
    folder: Location,
    file: Location,
    path: PathBuf,
    schema: SchemaRef,
}

/// Staged files, and the length of the log before them.
#[derive(Default, Serialize, Deserialize)]
struct Entry {
    offset: u64,
    files: Vec<String>,
    /// For each of the files. An older checkpoint has none.
    #[serde(default)]
    contents: Vec<Contents>,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    size: u64,
    checksum: Checksum,
}

/// A file as its writer reports it.
#[derive(Serialize, Deserialize)]
struct StagedLines {
    name: String,
    contents: Contents,
}

impl Log {
    fn staging(&self, attempt: &SinkAttempt) -> Result<StagingFolder> {
        StagingFolder::new(&self.folder, &attempt.id, attempt.number, attempt.resumable)
    }

    /// Appends what the log does not hold at the entry's offset already.
    fn append(&self, entry: &Entry, staging: &StagingFolder) -> Result<()> {
        for (name, contents) in entry.files.iter().zip(&entry.contents) {
            staging.verify_size(name, Some(contents.size))?;
            staging.verify_checksum(name, 0..contents.size, contents.checksum)?;
        }
        let files = entry.files.iter().map(|name| staging.locate_file(name)).collect::<Result<Vec<_>>>()?;
        let append = || {
            let mut log = File::options().append(true).create(true).open(&self.path)?;
            log.lock()?;
            let mut present = BufReader::new(File::open(&self.path)?);
            present.seek(SeekFrom::Start(entry.offset))?;
            let mut matching = true;
            for path in files.iter().filter_map(|file| file.local_path.as_ref()) {
                let mut lines = BufReader::new(File::open(path)?);
                matching = matching && skip_common(&mut lines, &mut present, &mut log)?;
                io::copy(&mut lines, &mut log)?;
            }
            log.sync_all()?;
            sync_parent_folder(&self.path)
        };
        append().map_err(|error: io::Error| self.file.io_error("write", error))
    }
}

/// Reads past the lines that `present` starts with, and tells whether that was all of them. The
/// first other line goes to `log`, less any part of it that a crash left at the log's end.
fn skip_common(lines: &mut impl BufRead, present: &mut impl BufRead, log: &mut File) -> io::Result<bool> {
    let (mut line, mut there) = (Vec::new(), Vec::new());
    while lines.read_until(b'\n', &mut line)? > 0 {
        present.read_until(b'\n', &mut there)?;
        if line != there {
            io::Write::write_all(log, line.strip_prefix(&there[..]).unwrap_or(&line))?;
            return Ok(false);
        }
        line.clear();
        there.clear();
    }
    Ok(true)
}

impl SinkConnector for Log {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        format!("lines in {}", self.file)
    }

    fn identity(&self) -> String {
        format!("lines in {}", self.file.absolute())
    }

    fn accepts_changelog(&self) -> bool {
        false
    }

    fn open(&self, attempt: &SinkAttempt, restored: Option<Value>) -> Result<Box<dyn SinkCommitter>> {
        let staging = self.staging(attempt)?;
        let entry: Entry = (restored.map(serde_json::from_value).transpose())
            .map_err(|error| Error::failed(format!("the record of staged rejects is damaged: {error}")))?
            .unwrap_or_default();
        // Staged files are removed only after all of them are in the log.
        let staged = staging.list_names()?;
        let unfinished = entry.files.iter().all(|name| staged.contains(name));
        staging.create_and_lock()?;
        let appender =
            Appender { log: self.clone(), staging, resumable: attempt.resumable, entry: Entry::default() };
        self.append(if unfinished { &entry } else { &appender.entry }, &appender.staging)?;
        appender.staging.remove_earlier_attempts(&BTreeSet::new())?;
        Ok(Box::new(appender))
    }

    fn writer(&self, attempt: &SinkAttempt, _: usize) -> Result<Box<dyn SinkWriter>> {
        let encoder = LineEncoder::new(FormatKind::Raw, self.schema(), &Options::default())?;
        Ok(Box::new(Lines { staging: self.staging(attempt)?, encoder, file: None }))
    }
}

struct Lines {
    staging: StagingFolder,
    encoder: LineEncoder,
    file: Option<(String, FileUpload)>,
}

impl SinkWriter for Lines {
    fn write(&mut self, chunk: &Chunk, _: Millis) -> Result<()> {
        let mut text = Vec::new();
        self.encoder.encode(chunk, &mut text)?;
        match &mut self.file {
            _ if text.is_empty() => Ok(()),
            Some((_, upload)) => upload.write(&text),
            none => none.insert(self.staging.create_file()?).1.write(&text),
        }
    }

    fn stage(&mut self, _: Barrier) -> Result<Value> {
        let Some((name, mut upload)) = self.file.take() else { return Ok(Value::Null) };
        let contents = Contents { size: upload.length(), checksum: upload.take_checksum() };
        upload.finish()?;
        Ok(json!(StagedLines { name, contents }))
    }
}

struct Appender {
    log: Log,
    staging: StagingFolder,
    resumable: bool,
    /// What was prepared and is not yet committed.
    entry: Entry,
}

impl SinkCommitter for Appender {
    fn prepare(&mut self, staged: Vec<Value>, _: Barrier) -> Result<Value> {
        let mut files = Vec::new();
        let mut contents = Vec::new();
        for report in staged.into_iter().filter(|report| !report.is_null()) {
            let lines: StagedLines =
                serde_json::from_value(report).map_err(|error| Error::internal(error.to_string()))?;
            files.push(lines.name);
            contents.push(lines.contents);
        }
        if !files.is_empty() {
            files.iter().try_for_each(|name| self.staging.sync_file(name))?;
            self.staging.sync_folder()?;
        }
        self.entry = Entry { offset: self.log.path.metadata().map_or(0, |log| log.len()), files, contents };
        Ok(json!(self.entry))
    }

    fn commit(&mut self) -> Result<()> {
        if !self.entry.files.is_empty() {
            self.log.append(&self.entry, &self.staging)?;
        }
        self.staging.remove(&std::mem::take(&mut self.entry).files)
    }

    fn abort(&mut self) {
        let needed = self.entry.files.iter().filter(|_| self.resumable).cloned().collect();
        let _ = self.staging.remove_own_attempt(&needed);
        self.staging.remove_if_empty();
    }
}

impl Drop for Appender {
    fn drop(&mut self) {
        self.staging.remove_if_empty();
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{RecordBatch, StringViewArray};

    use super::*;

    fn prepared(
        url: &Path,
        number: u64,
    ) -> (Arc<dyn SinkConnector>, SinkAttempt, Box<dyn SinkCommitter>, Value) {
        let sink = rejects_sink(url.to_str().unwrap(), &StoreRegistry::default()).unwrap();
        let attempt = SinkAttempt { id: "r".into(), number, resumable: true, updating: false, bounded: true };
        let (mut committer, mut writer) =
            (sink.open(&attempt, None).unwrap(), sink.writer(&attempt, 0).unwrap());
        let lines = Arc::new(StringViewArray::from(vec!["[1]", "[2]"]));
        writer.write(&RecordBatch::try_new(sink.schema(), vec![lines]).unwrap().into(), Millis(0)).unwrap();
        let barrier = Barrier { now: Millis(0), last: true, finished: true };
        let manifest = committer.prepare(vec![writer.stage(barrier).unwrap()], barrier).unwrap();
        (sink, attempt, committer, manifest)
    }

    #[test]
    fn one_file_gets_each_line_once_wherever_appending_stopped() {
        let whole = "[0]\n[1]\n[2]\n";
        for stop in 4..=whole.len() {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("rejects.jsonl");
            std::fs::write(&path, &whole[..4]).unwrap();
            let (sink, attempt, _, manifest) = prepared(&path, 1);
            std::fs::write(&path, &whole[..stop]).unwrap();
            for number in [2, 3] {
                sink.open(&SinkAttempt { number, ..attempt.clone() }, Some(manifest.clone())).unwrap();
                assert_eq!(std::fs::read_to_string(&path).unwrap(), whole);
            }
            assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
        }
    }

    #[test]
    fn damaged_staged_lines_are_not_appended() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("rejects.jsonl");
        let (sink, attempt, _committer, manifest) = prepared(&path, 1);
        let staged = format!("_sakia-staged-r/{}.staged", manifest["files"][0].as_str().unwrap());
        std::fs::write(folder.path().join(staged), "[1]\n[3]\n").unwrap();
        let error = sink.open(&SinkAttempt { number: 2, ..attempt }, Some(manifest)).err().unwrap();
        assert!(error.message().contains("checksum"), "{error}");
        assert_eq!(std::fs::read_to_string(&path).unwrap(), "");
    }

    #[test]
    fn a_folder_gets_json_files() {
        let folder = tempfile::tempdir().unwrap();
        prepared(folder.path(), 1).2.commit().unwrap();
        let files: Vec<_> = std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect();
        assert_eq!((files.len(), files[0].extension().unwrap().to_str()), (1, Some("json")));
        assert_eq!(std::fs::read_to_string(&files[0]).unwrap(), "[1]\n[2]\n");
    }
}

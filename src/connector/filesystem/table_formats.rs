//! Recognizes the folders of Delta Lake, Iceberg, Hudi, Paimon and Spark's streaming sink.
//!
//! Such a table has a log that says which of its files count. The others hold rows that were replaced, deleted
//! or never committed, so the folder must be neither read nor written as plain files.

use std::path::Path as LocalPath;

use futures::StreamExt;
use futures::future::join_all;
use object_store::path::Path as StorePath;

use super::names::is_hidden_folder;
use crate::store::{self, Location};
use crate::{Error, Result};

/// How many objects of a possible log folder in a cloud store are looked at.
const PROBED_OBJECTS: usize = 100;

#[derive(Debug)]
struct TableFormat {
    /// With its article, for messages.
    name: &'static str,
    /// The folder, directly in the table's, that holds the log.
    log: &'static str,
    /// Set where the log folder has an everyday name, and only its files give it away.
    is_log_file: Option<fn(&str) -> bool>,
    /// Whether the format keeps data in a folder, given the levels from the table's folder down to it.
    has_data_in: fn(&[String]) -> bool,
}

static FORMATS: [TableFormat; 6] = [
    TableFormat { name: "a Delta Lake table", log: "_delta_log", is_log_file: None, has_data_in: |_| true },
    TableFormat { name: "a Hudi table", log: ".hoodie", is_log_file: None, has_data_in: |_| true },
    TableFormat {
        name: "the output of a Spark stream",
        log: "_spark_metadata",
        is_log_file: None,
        has_data_in: |levels| levels.iter().all(|level| level.contains('=')),
    },
    TableFormat {
        name: "an Iceberg table",
        log: "metadata",
        is_log_file: Some(is_iceberg_metadata),
        has_data_in: |levels| levels.first().is_none_or(|level| level == "data" || level.contains('=')),
    },
    TableFormat {
        name: "a Paimon table",
        log: "snapshot",
        is_log_file: Some(|name| is_numbered(name, "snapshot-")),
        has_data_in: is_paimon_data,
    },
    TableFormat {
        name: "a Paimon table",
        log: "schema",
        is_log_file: Some(|name| is_numbered(name, "schema-")),
        has_data_in: is_paimon_data,
    },
];

/// Table metadata such as `v3.metadata.json` or `00003-<uuid>.metadata.json`, a manifest or a manifest list.
fn is_iceberg_metadata(name: &str) -> bool {
    let has_version = name.trim_start_matches('v').starts_with(|first: char| first.is_ascii_digit());
    (has_version && name.contains(".metadata.json"))
        || name == "version-hint.text"
        || name.ends_with("-m0.avro")
        || (name.starts_with("snap-") && name.ends_with(".avro"))
}

fn is_numbered(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix).is_some_and(|number| number.parse::<u64>().is_ok())
}

fn is_paimon_data(levels: &[String]) -> bool {
    levels.iter().all(|level| level.contains('=') || level.starts_with("bucket-"))
}

impl TableFormat {
    fn has_log_in(&self, folder: &LocalPath) -> bool {
        let Ok(entries) = std::fs::read_dir(folder.join(self.log)) else { return false };
        let Some(is_log_file) = self.is_log_file else { return true };
        entries.flatten().any(|entry| is_log_file(&entry.file_name().to_string_lossy()))
    }

    async fn has_log_in_store(&self, location: &Location, folder: &[String]) -> bool {
        let Ok(log) = StorePath::parse(format!("{}/{}", folder.join("/"), self.log)) else { return false };
        let mut objects = location.store.list(Some(&log)).take(PROBED_OBJECTS);
        // An error ends the search: a job may have the right to list only its own path.
        while let Some(Ok(object)) = objects.next().await {
            let name = object.location.filename().unwrap_or_default();
            if self.is_log_file.is_none_or(|is_log_file| is_log_file(name)) {
                return true;
            }
        }
        false
    }

    /// Whether the folder at `levels` below a table of this format is part of the table's data.
    fn owns(&self, levels: &[String]) -> bool {
        !levels.iter().any(|level| is_hidden_folder(level)) && (self.has_data_in)(levels)
    }
}

/// A folder whose files are governed by a log.
#[derive(Debug, Clone)]
pub struct TableFolder {
    format: &'static TableFormat,
    /// For one that a listing found: its path from the listed folder, empty or ending in a slash.
    prefix: String,
    /// For one that is above the listed folder: its whole path.
    above: Option<String>,
}

impl TableFolder {
    /// The table whose log is the entry `name` of the local `folder`, which a listing knows as `relative`.
    pub fn of_local_entry(folder: &LocalPath, relative: &str, name: &str) -> Option<Self> {
        let format = FORMATS.iter().find(|format| format.log == name && format.has_log_in(folder))?;
        let prefix = if relative.is_empty() { String::new() } else { format!("{relative}/") };
        Some(Self { format, prefix, above: None })
    }

    /// The tables whose logs are among these paths, other than those in hidden folders.
    pub fn among<'a>(paths: impl IntoIterator<Item = &'a str>) -> Vec<Self> {
        let mut tables: Vec<Self> = paths.into_iter().filter_map(Self::of_log_file).collect();
        tables.sort_by(|a, b| a.prefix.cmp(&b.prefix));
        tables.dedup_by(|a, b| a.prefix == b.prefix);
        tables
    }

    fn of_log_file(path: &str) -> Option<Self> {
        let mut rest = path;
        loop {
            let (level, below) = rest.split_once('/')?;
            let is_log = |format: &&TableFormat| {
                format.log == level && format.is_log_file.is_none_or(|test| test(below))
            };
            if let Some(format) = FORMATS.iter().find(is_log) {
                return Some(Self {
                    format,
                    prefix: path[..path.len() - rest.len()].to_owned(),
                    above: None,
                });
            }
            if is_hidden_folder(level) {
                return None;
            }
            rest = below;
        }
    }

    /// The table that has `location` as its own folder.
    pub fn at(location: &Location) -> Result<Option<Self>> {
        let levels = levels_of(location);
        let depth = levels.len();
        let table = search(location, levels, depth..depth + 1)?;
        Ok(table.map(|table| Self { above: None, ..table }))
    }

    /// The table that has the folder `location` among its data, such as one of its partitions.
    pub fn above(location: &Location) -> Result<Option<Self>> {
        let levels = levels_of(location);
        let depth = levels.len();
        search(location, levels, 0..depth)
    }

    /// Whether a file that the same listing found lies in this table.
    pub fn holds(&self, file: &str) -> bool {
        file.starts_with(&self.prefix)
    }

    /// The error for `action`, such as `read`, on the folder `listed`.
    pub fn refusal(&self, action: &str, listed: &Location) -> Error {
        let TableFormat { name, log, .. } = self.format;
        let subject = match &self.above {
            Some(folder) => format!("it lies in {folder}, which"),
            None if self.prefix.is_empty() => "it".to_owned(),
            None => format!("its folder {}", self.prefix.trim_end_matches('/')),
        };
        Error::failed(format!(
            "cannot {action} {listed} as plain files: {subject} is {name}, where the log in {log} says which \
             files count"
        ))
        .help("use a folder outside that table, and copy the rows with an engine that knows its format")
    }
}

/// The folder names from the root of the file system or bucket down to `location`.
fn levels_of(location: &Location) -> Vec<String> {
    let Some(path) = &location.local_path else {
        return location.path.parts().map(|part| part.as_ref().to_owned()).collect();
    };
    // A link may lead into a table. A folder that does not exist yet has no link to resolve.
    let path = path.canonicalize().unwrap_or_else(|_| path.clone());
    path.iter().map(|level| level.to_string_lossy().into_owned()).collect()
}

/// Looks for a log in the folders that are the first `depth` of `levels`, for each of `depths`.
fn search(
    location: &Location,
    levels: Vec<String>,
    depths: std::ops::Range<usize>,
) -> Result<Option<TableFolder>> {
    let location = location.clone();
    store::spawn_io(async move {
        let mut probes = Vec::new();
        for depth in depths.rev() {
            let (folder, below) = levels.split_at(depth);
            for format in FORMATS.iter().filter(|format| format.owns(below)) {
                probes.push(probe(format, &location, folder));
            }
        }
        Ok(join_all(probes).await.into_iter().flatten().next())
    })
    .wait()
}

async fn probe(format: &'static TableFormat, location: &Location, folder: &[String]) -> Option<TableFolder> {
    let path: std::path::PathBuf = folder.iter().collect();
    let has_log = match location.local_path {
        Some(_) => !folder.is_empty() && format.has_log_in(&path),
        None => format.has_log_in_store(location, folder).await,
    };
    let shown = if folder.is_empty() { "the bucket".to_owned() } else { path.display().to_string() };
    has_log.then(|| TableFolder { format, prefix: String::new(), above: Some(shown) })
}

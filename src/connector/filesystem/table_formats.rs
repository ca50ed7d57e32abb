//! Recognizes the folders of Delta Lake, Iceberg, Hudi, Paimon and Spark's streaming sink.
//!
//! Such a table has a log that says which of its files count. The other files hold rows that were replaced, deleted
//! or never committed, so the folder must be neither read nor written as plain files.

use std::ops::Range;
use std::path::{Path as LocalPath, PathBuf};

use futures::StreamExt;
use futures::future::join_all;
use object_store::path::Path as StorePath;

use crate::connector::file_names::is_hidden_folder;
use crate::store::{Location, spawn_io};
use crate::{Error, Result};

/// How many objects of a possible log folder in a cloud store are looked at.
const MAX_PROBED_OBJECTS: usize = 100;

/// How to recognize the folder of one table format.
#[derive(Debug)]
struct TableFormatSignature {
    /// What messages call such a table, with its article.
    description: &'static str,
    /// The name of the folder that holds the log, directly in the table's folder.
    log_folder: &'static str,
    /// Recognizes a file of the log by its name. Set where the log folder has an everyday name, which proves nothing.
    is_log_file: Option<fn(&str) -> bool>,
    /// Whether the format keeps data in a folder, given the folder names that lead to it from the table's folder.
    has_data_in: fn(&[String]) -> bool,
}

static SIGNATURES: [TableFormatSignature; 6] = [
    TableFormatSignature {
        description: "a Delta Lake table",
        log_folder: "_delta_log",
        is_log_file: None,
        has_data_in: |_| true,
    },
    TableFormatSignature {
        description: "a Hudi table",
        log_folder: ".hoodie",
        is_log_file: None,
        has_data_in: |_| true,
    },
    TableFormatSignature {
        description: "the output of a Spark stream",
        log_folder: "_spark_metadata",
        is_log_file: None,
        has_data_in: |levels| levels.iter().all(|level| level.contains('=')),
    },
    TableFormatSignature {
        description: "an Iceberg table",
        log_folder: "metadata",
        is_log_file: Some(is_iceberg_metadata),
        has_data_in: |levels| levels.first().is_none_or(|level| level == "data" || level.contains('=')),
    },
    TableFormatSignature {
        description: "a Paimon table",
        log_folder: "snapshot",
        is_log_file: Some(|name| is_numbered(name, "snapshot-")),
        has_data_in: is_paimon_data,
    },
    TableFormatSignature {
        description: "a Paimon table",
        log_folder: "schema",
        is_log_file: Some(|name| is_numbered(name, "schema-")),
        has_data_in: is_paimon_data,
    },
];

/// Whether `name` is Iceberg's table metadata (`v3.metadata.json` or `00003-<uuid>.metadata.json`), its version hint,
/// a manifest or a manifest list.
fn is_iceberg_metadata(name: &str) -> bool {
    let has_version = name.trim_start_matches('v').starts_with(|first: char| first.is_ascii_digit());
    (has_version && name.contains(".metadata.json"))
        || name == "version-hint.text"
        || name.ends_with("-m0.avro")
        || (name.starts_with("snap-") && name.ends_with(".avro"))
}

/// Whether `name` is `prefix` followed by a number.
fn is_numbered(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix).is_some_and(|number| number.parse::<u64>().is_ok())
}

fn is_paimon_data(levels: &[String]) -> bool {
    levels.iter().all(|level| level.contains('=') || level.starts_with("bucket-"))
}

impl TableFormatSignature {
    /// Whether a file with this name, in a folder with the log's name, shows that the folder is a log.
    fn accepts_log_file(&self, name: &str) -> bool {
        self.is_log_file.is_none_or(|is_log_file| is_log_file(name))
    }

    /// Whether the local `folder` holds a log of this format.
    fn has_local_log(&self, folder: &LocalPath) -> bool {
        let Ok(entries) = std::fs::read_dir(folder.join(self.log_folder)) else { return false };
        let Some(is_log_file) = self.is_log_file else { return true };
        entries.flatten().any(|entry| is_log_file(&entry.file_name().to_string_lossy()))
    }

    /// Whether a folder in the bucket of `location` holds a log of this format. `folder` leads from the bucket's root.
    async fn has_remote_log(&self, location: &Location, folder: &[String]) -> bool {
        let Ok(log) = StorePath::parse(format!("{}/{}", folder.join("/"), self.log_folder)) else {
            return false;
        };
        let mut objects = location.store.list(Some(&log)).take(MAX_PROBED_OBJECTS);
        // An error ends the search: a job may have the right to list only its own path.
        while let Some(Ok(object)) = objects.next().await {
            if self.accepts_log_file(object.location.filename().unwrap_or_default()) {
                return true;
            }
        }
        false
    }

    /// Whether the folder at `levels` below a table of this format is part of the table's data.
    fn is_data_folder(&self, levels: &[String]) -> bool {
        !levels.iter().any(|level| is_hidden_folder(level)) && (self.has_data_in)(levels)
    }
}

/// The folder of a table whose files are governed by a log.
#[derive(Debug, Clone)]
pub struct TableFolder {
    format: &'static TableFormatSignature,
    /// The path from the folder that was listed down to the table: empty, or ending in a slash.
    prefix: String,
    /// If the table lies above the folder that was listed, the table's whole path, for messages.
    enclosing_path: Option<String>,
}

impl TableFolder {
    /// Returns the local `folder` as a table if its entry `entry_name` is a log. `relative_path` leads from the folder
    /// that is being listed to `folder`.
    pub fn from_local_entry(folder: &LocalPath, relative_path: &str, entry_name: &str) -> Option<Self> {
        let format = SIGNATURES
            .iter()
            .find(|format| format.log_folder == entry_name && format.has_local_log(folder))?;
        let prefix = if relative_path.is_empty() { String::new() } else { format!("{relative_path}/") };
        Some(Self { format, prefix, enclosing_path: None })
    }

    /// Finds the tables whose logs are among the relative `paths` of a listing, other than tables in hidden folders.
    pub fn find_among<'a>(paths: impl IntoIterator<Item = &'a str>) -> Vec<Self> {
        let mut tables: Vec<Self> = paths.into_iter().filter_map(Self::from_log_file).collect();
        tables.sort_by(|a, b| a.prefix.cmp(&b.prefix));
        tables.dedup_by(|a, b| a.prefix == b.prefix);
        tables
    }

    /// The table whose log has a file at `path`, if there is one.
    fn from_log_file(path: &str) -> Option<Self> {
        let mut rest = path;
        loop {
            let (level, below) = rest.split_once('/')?;
            let found =
                SIGNATURES.iter().find(|format| format.log_folder == level && format.accepts_log_file(below));
            if let Some(format) = found {
                let prefix = path[..path.len() - rest.len()].to_owned();
                return Some(Self { format, prefix, enclosing_path: None });
            }
            if is_hidden_folder(level) {
                return None;
            }
            rest = below;
        }
    }

    /// Finds the table that has `location` as its own folder.
    pub fn find_at(location: &Location) -> Result<Option<Self>> {
        let levels = path_levels(location);
        let depth = levels.len();
        let table = search(location, levels, depth..depth + 1)?;
        Ok(table.map(|table| Self { enclosing_path: None, ..table }))
    }

    /// Finds the table that has the folder `location` among its data, for example as one of its partitions.
    pub fn find_above(location: &Location) -> Result<Option<Self>> {
        let levels = path_levels(location);
        let depth = levels.len();
        search(location, levels, 0..depth)
    }

    /// Whether a file of the listing that found this table lies in the table.
    pub fn contains(&self, relative_path: &str) -> bool {
        relative_path.starts_with(&self.prefix)
    }

    /// The error that refuses an `action`, such as `read`, on the folder `listed`.
    pub fn refusal(&self, action: &str, listed: &Location) -> Error {
        let TableFormatSignature { description, log_folder, .. } = self.format;
        let subject = match &self.enclosing_path {
            Some(folder) => format!("it lies in {folder}, which"),
            None if self.prefix.is_empty() => "it".to_owned(),
            None => format!("its folder {}", self.prefix.trim_end_matches('/')),
        };
        let help = match *log_folder {
            "_delta_log" => "give the table's own folder, with 'connector' = 'delta'",
            "metadata" => "reach the table through its catalog, with 'connector' = 'iceberg'",
            _ => "use a folder outside that table, and copy the rows with an engine that knows its format",
        };
        Error::failed(format!(
            "cannot {action} {listed} as plain files: {subject} is {description}, where the log in {log_folder} \
             says which files count"
        ))
        .help(help)
    }
}

/// The folder names from the root of the file system or bucket down to `location`.
fn path_levels(location: &Location) -> Vec<String> {
    let Some(path) = &location.local_path else {
        return location.path.parts().map(|part| part.as_ref().to_owned()).collect();
    };
    // A link may lead into a table. A folder that does not exist yet has no link to resolve.
    let path = path.canonicalize().unwrap_or_else(|_| path.clone());
    path.iter().map(|level| level.to_string_lossy().into_owned()).collect()
}

/// Looks for a log in the ancestors of `location` at each of `depths`, all at once, and returns the deepest table that
/// has `location` among its data. `levels` are the folder names that lead to `location`.
fn search(location: &Location, levels: Vec<String>, depths: Range<usize>) -> Result<Option<TableFolder>> {
    let location = location.clone();
    let search = spawn_io(async move {
        let mut probes = Vec::new();
        for depth in depths.rev() {
            let (ancestor, below) = levels.split_at(depth);
            for format in SIGNATURES.iter().filter(|format| format.is_data_folder(below)) {
                probes.push(probe(format, &location, ancestor));
            }
        }
        Ok(join_all(probes).await.into_iter().flatten().next())
    });
    search.wait()
}

/// Returns `folder`, which is in the same store as `location`, as a table if it holds a log of `format`.
async fn probe(
    format: &'static TableFormatSignature,
    location: &Location,
    folder: &[String],
) -> Option<TableFolder> {
    let path: PathBuf = folder.iter().collect();
    let has_log = if location.local_path.is_some() {
        !folder.is_empty() && format.has_local_log(&path)
    } else {
        format.has_remote_log(location, folder).await
    };
    if !has_log {
        return None;
    }
    let display_path = if folder.is_empty() { "the bucket".to_owned() } else { path.display().to_string() };
    Some(TableFolder { format, prefix: String::new(), enclosing_path: Some(display_path) })
}

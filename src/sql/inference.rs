//! Infers the columns of a table from its files, for statements that are planned ahead of running.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Component, PathBuf};

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::error::{SqlError, SqlResult};
use crate::connector::{self, TableSpec};
use crate::options::Options;
use crate::state::ipc;
use crate::store::PathKind;
use crate::{Error, ErrorKind};

/// Infers schemas from files and caches them, and tracks which paths the planned statements will write.
///
/// What it knows is stale as soon as one of those statements has run.
#[derive(Default)]
pub struct TableInference {
    cache: RefCell<HashMap<InferenceKey, InferredTable>>,
    /// The folders in which the statements planned so far will write.
    pending_writes: RefCell<Vec<PathBuf>>,
}

/// Everything besides the files that an inferred schema depends on.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct InferenceKey {
    options: Options,
    partitioned_by: Vec<String>,
    time_zone: String,
}

/// What was inferred of a table from its files.
#[derive(Clone, Serialize, Deserialize)]
pub struct InferredTable {
    #[serde(with = "ipc::schema")]
    pub schema: SchemaRef,
    pub partitioned_by: Vec<String>,
    /// The table's options, with those added that were detected in its files.
    pub options: Options,
}

/// The cache of a [`TableInference`], in the form in which a driver sends it to its workers.
#[derive(Serialize, Deserialize)]
pub struct InferenceSnapshot(Vec<(InferenceKey, InferredTable)>);

impl TableInference {
    pub fn from_snapshot(snapshot: InferenceSnapshot) -> Self {
        Self { cache: RefCell::new(snapshot.0.into_iter().collect()), ..Self::default() }
    }

    pub fn snapshot(&self) -> InferenceSnapshot {
        InferenceSnapshot(self.cache.borrow().clone().into_iter().collect())
    }

    /// Records that a planned statement will write the table that has these options.
    pub fn record_pending_write(&self, options: &Options) {
        if let Some(folder) = options.get("path").and_then(enclosing_folder) {
            self.pending_writes.borrow_mut().push(folder);
        }
    }

    /// Infers the columns of `table` from its files. If an earlier statement has yet to write those files,
    /// the error has [`SqlError::needs_unwritten_files`] set.
    pub fn infer(&self, table: &TableSpec) -> SqlResult<InferredTable> {
        if self.has_pending_write(table) {
            let message = format!("the columns of {} come from files that are not written yet", table.name);
            let error = SqlError::from(Error::invalid(message).near(&table.name));
            return Err(SqlError { needs_unwritten_files: true, ..error });
        }
        let key = InferenceKey {
            options: table.options.clone(),
            partitioned_by: table.partitioned_by.clone(),
            time_zone: table.zone.to_string(),
        };
        if let Some(cached) = self.cache.borrow().get(&key) {
            return Ok(cached.clone());
        }
        let TableSpec { schema, partitioned_by, options, .. } =
            connector::infer_schema(table).map_err(|error| {
                error.with_kind(ErrorKind::Invalid).near(table.options.get("path").unwrap_or(&table.name))
            })?;
        let inferred = InferredTable { schema, partitioned_by, options };
        self.cache.borrow_mut().insert(key, inferred.clone());
        Ok(inferred)
    }

    /// Whether a planned statement will write at, inside or above the path of `table`.
    fn has_pending_write(&self, table: &TableSpec) -> bool {
        let Some(read) = table.options.get("path").and_then(enclosing_folder) else { return false };
        let pending_writes = self.pending_writes.borrow();
        pending_writes.iter().any(|written| written.starts_with(&read) || read.starts_with(written))
    }
}

/// The normalized absolute path that holds everything which `path` matches: its part before any wildcard.
/// A URL becomes a path that names no file, but that still compares correctly with other such paths.
fn enclosing_folder(path: &str) -> Option<PathBuf> {
    let absolute = match PathKind::parse(path).ok()? {
        PathKind::Local(local) => std::path::absolute(&*local).ok()?,
        PathKind::Remote { .. } => std::path::absolute(path).ok()?,
    };
    let mut folder = PathBuf::new();
    for component in absolute.components() {
        if component.as_os_str().to_string_lossy().contains(['*', '?', '[', '{']) {
            break;
        }
        if component == Component::ParentDir {
            folder.pop();
        } else {
            folder.push(component);
        }
    }
    Some(folder)
}

//! Infers the columns of a table from its files, for statements that are planned ahead of running.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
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
    /// The connectors of the tables without a path that those statements will write. Any table of such a connector may
    /// be one of them.
    pending_connectors: RefCell<Vec<String>>,
}

/// Everything besides the files that an inferred schema depends on.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct InferenceKey {
    options: Options,
    partitioned_by: Vec<String>,
    time_zone: String,
    /// The entry of a sink has no columns if its table is missing.
    is_sink: bool,
}

impl InferenceKey {
    fn new(table: &TableSpec, is_sink: bool) -> Self {
        Self {
            options: table.options.clone(),
            partitioned_by: table.partitioned_by.clone(),
            time_zone: table.zone.to_string(),
            is_sink,
        }
    }
}

/// What was inferred of a table from its files.
#[derive(Clone, Serialize, Deserialize)]
pub struct InferredTable {
    #[serde(with = "ipc::schema")]
    pub schema: SchemaRef,
    pub partitioned_by: Vec<String>,
    pub primary_key: Vec<String>,
    /// The table's options, with those added that were detected in its files.
    pub options: Options,
}

impl From<TableSpec> for InferredTable {
    fn from(TableSpec { schema, partitioned_by, primary_key, options, .. }: TableSpec) -> Self {
        Self { schema, partitioned_by, primary_key, options }
    }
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
        match table_path(options) {
            Some(path) => self.pending_writes.borrow_mut().extend(enclosing_folder(path)),
            None => self.pending_connectors.borrow_mut().extend(options.get("connector").map(String::from)),
        }
    }

    /// Infers the columns of `table` from its files. If an earlier statement has yet to write those files,
    /// the error has [`SqlError::needs_unwritten_files`] set.
    pub fn infer(&self, table: &TableSpec) -> SqlResult<InferredTable> {
        self.check_no_pending_write(table)?;
        let key = InferenceKey::new(table, false);
        if let Some(cached) = self.cache.borrow().get(&key) {
            return Ok(cached.clone());
        }
        let inferred = connector::infer_schema(table).map_err(|error| planning_error(error, table))?;
        let inferred = InferredTable::from(inferred);
        self.cache.borrow_mut().insert(key, inferred.clone());
        Ok(inferred)
    }

    /// The columns of the table that a sink writes. `None` for files and topics, whose columns are the query's, and if
    /// the table is still to be created. A worker gets the driver's answer, although the driver may have created the
    /// table since.
    pub fn existing_table(&self, sink: &TableSpec) -> SqlResult<Option<InferredTable>> {
        if !matches!(sink.options.get("connector"), Some("delta" | "iceberg" | "jdbc")) {
            return Ok(None);
        }
        self.check_no_pending_write(sink)?;
        let mut cache = self.cache.borrow_mut();
        let existing = match cache.entry(InferenceKey::new(sink, true)) {
            Entry::Occupied(cached) => cached.into_mut(),
            Entry::Vacant(vacant) => match connector::infer_schema(sink) {
                Ok(table) => vacant.insert(table.into()),
                Err(error) if error.is_missing_table() => vacant.insert(sink.clone().into()),
                // With the query's own columns, its values would go to the table's by name, and not by position.
                Err(error) => return Err(planning_error(error, sink).into()),
            },
        };
        Ok(if existing.schema.fields().is_empty() { None } else { Some(existing.clone()) })
    }

    /// Fails with [`SqlError::needs_unwritten_files`] if a planned statement has yet to write `table`.
    pub fn check_no_pending_write(&self, table: &TableSpec) -> SqlResult<()> {
        if !self.has_pending_write(table) {
            return Ok(());
        }
        let message = format!("the columns of {} come from files that are not written yet", table.name);
        let error = SqlError::from(Error::invalid(message).near(&table.name));
        Err(SqlError { needs_unwritten_files: true, ..error })
    }

    /// Whether a planned statement will write at, inside or above the path of `table`.
    fn has_pending_write(&self, table: &TableSpec) -> bool {
        let Some(path) = table_path(&table.options) else {
            let connector = table.options.get("connector");
            return self
                .pending_connectors
                .borrow()
                .iter()
                .any(|written| Some(written.as_str()) == connector);
        };
        let Some(read) = enclosing_folder(path) else { return false };
        let pending_writes = self.pending_writes.borrow();
        pending_writes.iter().any(|written| written.starts_with(&read) || read.starts_with(written))
    }
}

/// Makes a failure to infer the columns of `table` an error of the statement that names it.
fn planning_error(error: Error, table: &TableSpec) -> Error {
    error.with_kind(ErrorKind::Invalid).near(table_path(&table.options).unwrap_or(&table.name))
}

fn table_path(options: &Options) -> Option<&str> {
    options.get("path").or(options.get("table-path"))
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

//! The tables and views of a session, and what it knows of their files.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Ident, Query};
use serde::{Deserialize, Serialize};

use super::definition::TableDefinition;
use super::fault::{SqlError, SqlResult};
use super::syntax::IfExists;
use crate::connector::{self, TableSpec};
use crate::options::Options;
use crate::state::ipc;
use crate::{Error, ErrorKind};

pub enum CatalogEntry {
    Table(Box<TableDefinition>),
    /// As in Flink, its names are looked up each time that it is used.
    View {
        query: Box<Query>,
        columns: Vec<Ident>,
        hints: Arc<[Options]>,
    },
    /// A view that was not written in SQL.
    Plan(Arc<LogicalPlan>),
}

impl CatalogEntry {
    pub fn is_view(&self) -> bool {
        !matches!(self, Self::Table(_))
    }
}

#[derive(Clone, Default)]
pub struct Catalog(BTreeMap<String, Arc<CatalogEntry>>);

impl Catalog {
    pub fn get(&self, name: &Ident) -> SqlResult<&CatalogEntry> {
        let entry = self.0.get(&name.value).map(Arc::as_ref);
        entry.ok_or_else(|| SqlError::unknown("table", name, self.0.keys().map(String::as_str)))
    }

    pub fn table(&self, name: &Ident) -> SqlResult<&TableDefinition> {
        match self.get(name)? {
            CatalogEntry::Table(definition) => Ok(definition),
            _ => Err(SqlError::on(name, Error::invalid(format!("'{}' is a view, not a table", name.value)))),
        }
    }

    /// In order of name.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &CatalogEntry)> {
        self.0.iter().map(|(name, entry)| (name.as_str(), entry.as_ref()))
    }

    /// Whether `CREATE` is to go on.
    pub fn admits(&self, name: &Ident, taken: IfExists) -> SqlResult<bool> {
        match (self.0.get(&name.value), taken) {
            (None, _) => Ok(true),
            (Some(_), IfExists::Skip) => Ok(false),
            (Some(entry), IfExists::Replace) if entry.is_view() => Ok(true),
            (Some(entry), _) => {
                let message = format!("there is already a {} called '{}'", kind(entry.is_view()), name.value);
                Err(SqlError::on(name, Error::invalid(message)))
            }
        }
    }

    pub fn put(&mut self, name: &str, entry: CatalogEntry) {
        self.0.insert(name.to_owned(), Arc::new(entry));
    }

    pub fn remove(&mut self, name: &Ident, view: bool, if_exists: bool) -> SqlResult<()> {
        if if_exists && !self.0.contains_key(&name.value) {
            return Ok(());
        }
        if self.get(name)?.is_view() != view {
            let message = format!("'{}' is a {}, not a {}", name.value, kind(!view), kind(view));
            return Err(SqlError::on(name, Error::invalid(message)));
        }
        self.0.remove(&name.value);
        Ok(())
    }
}

fn kind(view: bool) -> &'static str {
    if view { "view" } else { "table" }
}

/// What is known of files while statements are planned ahead of running. Running any of them voids it.
#[derive(Default)]
pub struct SchemaInference {
    inferred: RefCell<HashMap<Inference, Inferred>>,
    /// Where the statements planned so far will write.
    unwritten: RefCell<Vec<PathBuf>>,
}

/// A table's options, partition columns and time zone.
type Inference = (Options, Vec<String>, String);

pub type Inferences = Vec<(Inference, Inferred)>;

/// What a table's files say of it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Inferred {
    #[serde(with = "ipc::schema")]
    pub schema: SchemaRef,
    pub partitioned_by: Vec<String>,
    pub options: Options,
}

impl SchemaInference {
    pub fn knowing(inferences: Inferences) -> Self {
        Self { inferred: RefCell::new(inferences.into_iter().collect()), ..Self::default() }
    }

    pub fn inferences(&self) -> Inferences {
        self.inferred.borrow().clone().into_iter().collect()
    }

    pub fn will_write(&self, options: &Options) {
        self.unwritten.borrow_mut().extend(options.get("path").and_then(root));
    }

    pub fn infer(&self, table: &TableSpec) -> SqlResult<Inferred> {
        let overlaps = |read: PathBuf| {
            self.unwritten
                .borrow()
                .iter()
                .any(|written| written.starts_with(&read) || read.starts_with(written))
        };
        if table.options.get("path").and_then(root).is_some_and(overlaps) {
            let message = format!("the columns of {} come from files that are not written yet", table.name);
            return Err(SqlError { waits: true, ..Error::invalid(message).near(&table.name).into() });
        }
        let key = (table.options.clone(), table.partitioned_by.clone(), table.zone.to_string());
        if let Some(known) = self.inferred.borrow().get(&key) {
            return Ok(known.clone());
        }
        let TableSpec { schema, partitioned_by, options, .. } =
            connector::infer_schema(table).map_err(|error| {
                error.with_kind(ErrorKind::Invalid).near(table.options.get("path").unwrap_or(&table.name))
            })?;
        let inferred = Inferred { schema, partitioned_by, options };
        self.inferred.borrow_mut().insert(key, inferred.clone());
        Ok(inferred)
    }
}

/// A folder that holds everything at `path`. A URL becomes an odd path, but one that compares rightly.
fn root(path: &str) -> Option<PathBuf> {
    use std::path::Component;
    let absolute = match crate::store::PathKind::parse(path).ok()? {
        crate::store::PathKind::Local(local) => std::path::absolute(&*local).ok()?,
        crate::store::PathKind::Remote { .. } => std::path::absolute(path).ok()?,
    };
    let is_plain = |part: &Component| !part.as_os_str().to_string_lossy().contains(['*', '?', '[', '{']);
    Some(absolute.components().take_while(is_plain).fold(PathBuf::new(), |mut root, part| {
        if part == Component::ParentDir {
            root.pop();
        } else {
            root.push(part);
        }
        root
    }))
}

//! Notices when the name of a column that a stream reads has passed to another column.
//!
//! Under column mapping a column can be dropped or renamed, and another be given its name. A job that was down meanwhile
//! would find all its columns, read other values for old rows, and so retract rows that it never emitted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::connector::lakehouse::read::StoredField;

/// The physical name of each column that a job reads, and of each field inside one, by its path. Checkpoints store it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PhysicalNames(BTreeMap<String, String>);

impl PhysicalNames {
    /// `fields` are all the columns of the table.
    pub fn new(fields: &[StoredField], read_columns: &[String]) -> Self {
        let is_read =
            |field: &&StoredField| read_columns.iter().any(|name| name.eq_ignore_ascii_case(&field.name));
        let mut names = Self::default();
        for field in fields.iter().filter(is_read) {
            names.insert(field, &field.name);
        }
        names
    }

    fn insert(&mut self, field: &StoredField, path: &str) {
        if let Some(physical_name) = field.physical_names.first() {
            self.0.insert(path.to_owned(), physical_name.clone());
        }
        for (position, child) in field.children.iter().enumerate() {
            // The parts of a list or a map have no names.
            let name = if child.name.is_empty() { position.to_string() } else { child.name.clone() };
            self.insert(child, &format!("{path}.{name}"));
        }
    }

    /// The first path that stands for another column in `later`.
    pub fn find_reassigned(&self, later: &Self) -> Option<&str> {
        let is_reassigned =
            |(path, name): &(&String, &String)| later.0.get(*path).is_some_and(|other| other != *name);
        self.0.iter().find(is_reassigned).map(|(path, _)| path.as_str())
    }
}

//! The columns and nested fields of a table that are `NOT NULL`, for the formats that store them differently.
//!
//! The engine's own types are all nullable, so these declarations reach a format as an option of the table.

use std::collections::BTreeSet;

use crate::options::Options;

/// The option that holds a table's [`NotNullFields`].
pub const NOT_NULL_OPTION: &str = "format.not-null-fields";

/// The steps of a path that lead into an array and into a map.
pub const ARRAY_ELEMENT_STEP: &str = "element";
pub const MAP_KEY_STEP: &str = "key";
pub const MAP_VALUE_STEP: &str = "value";

/// The path of each `NOT NULL` type: a column's name, and then the name of a field or one of the steps above for each
/// level of nesting.
#[derive(Clone, Debug, Default)]
pub struct NotNullFields(pub BTreeSet<Vec<String>>);

impl NotNullFields {
    pub fn from_options(options: &Options) -> Self {
        let paths = options.get(NOT_NULL_OPTION).and_then(|json| serde_json::from_str(json).ok());
        Self(paths.unwrap_or_default())
    }

    pub fn store_in(&self, options: &mut Options) {
        if !self.0.is_empty() {
            options.set(NOT_NULL_OPTION, serde_json::json!(self.0).to_string());
        }
    }

    /// The fields of the columns whose names start with `prefix`, under their names without it.
    pub fn strip_column_prefix(&self, prefix: &str) -> Self {
        let strip = |path: &Vec<String>| {
            let mut stripped = path.clone();
            *stripped.first_mut()? = path.first()?.strip_prefix(prefix)?.to_owned();
            Some(stripped)
        };
        Self(self.0.iter().filter_map(strip).collect())
    }
}

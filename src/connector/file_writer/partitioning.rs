//! Hive-style partitioning: maps the values of a row's partition columns to a path of `column=value` folders.

use std::fmt;
use std::sync::Arc;

use arrow::array::Array;
use arrow::datatypes::SchemaRef;

use crate::connector::TableSpec;
use crate::connector::file_names::PartitionNames;
use crate::format::{parse_column, unquoted_writer};
use crate::{Error, Result};

/// The longest folder name that common file systems allow, in bytes.
pub const MAX_FOLDER_NAME_BYTES: usize = 255;
/// How much of a name that is too long the error shows.
const SHOWN_NAME_BYTES: usize = 40;

/// Stands for a null value in a partition key. UTF-8 never contains this byte.
pub(super) const NULL_MARKER: u8 = 0xfe;
/// Ends each value in a partition key. UTF-8 never contains this byte.
pub(super) const VALUE_END: u8 = 0xff;

/// Says which of a table's columns name folders, and which are stored in its files.
///
/// A *partition key* identifies a folder cheaply, before any escaping. For each partition column it holds the value
/// as a string, or [`NULL_MARKER`], followed by [`VALUE_END`].
#[derive(Debug)]
pub struct Partitioning {
    /// The indices in `schema` of the `PARTITIONED BY` columns, outermost folder first.
    partition_columns: Vec<usize>,
    /// The indices in `schema` of all other columns.
    stored_columns: Vec<usize>,
    names: PartitionNames,
    schema: SchemaRef,
    /// The session's time zone.
    zone: Arc<str>,
    /// Whether a folder may have a name that no file system allows, because the sink publishes under a shorter one.
    pub allows_long_names: bool,
}

impl Partitioning {
    pub(super) fn new(table: &TableSpec) -> Result<Self> {
        let mut partition_columns = Vec::new();
        for name in &table.partitioned_by {
            let Some((index, field)) = table.schema.column_with_name(name) else {
                let message = format!("{} has no column {name} to partition by", table.name);
                return Err(Error::invalid(message).near(name));
            };
            if field.data_type().is_nested() || field.data_type().is_binary() {
                let message = format!("cannot partition by {name}: it is nested or holds bytes");
                return Err(Error::invalid(message).near(name));
            }
            partition_columns.push(index);
        }
        let stored_columns: Vec<usize> =
            (0..table.schema.fields().len()).filter(|column| !partition_columns.contains(column)).collect();
        if stored_columns.is_empty() {
            let message = format!("{} needs a column that it is not partitioned by", table.name);
            return Err(Error::invalid(message));
        }
        Ok(Self {
            partition_columns,
            stored_columns,
            names: PartitionNames::new(table),
            schema: table.schema.clone(),
            zone: table.zone.clone(),
            allows_long_names: false,
        })
    }

    pub fn is_partitioned(&self) -> bool {
        !self.partition_columns.is_empty()
    }

    pub(super) fn partition_columns(&self) -> &[usize] {
        &self.partition_columns
    }

    pub(super) fn stored_columns(&self) -> &[usize] {
        &self.stored_columns
    }

    fn partition_column_names(&self) -> impl Iterator<Item = &str> {
        self.partition_columns.iter().map(|&index| self.schema.field(index).name().as_str())
    }

    /// The folder of the rows whose partition values are all null. The empty file of a job with no rows goes there.
    pub(super) fn null_folder(&self) -> Result<String> {
        self.folder_of_key(&[NULL_MARKER, VALUE_END].repeat(self.partition_columns.len()))
    }

    /// Respells `folder` as a writer would spell the same partition: `m=6/` for `M=06/`. `None` if `folder` does not
    /// hold a value of the right type for each partition column. An overwrite finds the folders to replace by this.
    pub fn canonical_folder(&self, folder: &str) -> Option<String> {
        let values = self.names.parse_path(folder);
        let mut key = Vec::new();
        for &index in &self.partition_columns {
            let field = self.schema.field(index);
            let value = values.iter().rfind(|value| value.belongs_to(field.name(), self.schema.fields()))?;
            let column = parse_column([value.text.as_deref()], field.data_type(), &self.zone).ok()?;
            if column.is_null(0) {
                key.push(NULL_MARKER);
            } else {
                let write_value = unquoted_writer(&column).ok()?;
                write_value(0, &mut key);
            }
            key.push(VALUE_END);
        }
        self.folder_of_key(&key).ok()
    }

    /// The path of folders for a partition key, such as `a=1/b=x/`.
    pub(super) fn folder_of_key(&self, key: &[u8]) -> Result<String> {
        let mut folder = String::new();
        for (column, value) in self.partition_column_names().zip(key.split(|&byte| byte == VALUE_END)) {
            // Only the null marker is not UTF-8.
            let text = str::from_utf8(value).ok();
            let Some(name) = self.names.folder_name(column, text) else {
                let message = format!(
                    "the value '{}' of the partition column {column} would have the folder of a null",
                    text.unwrap_or_default()
                );
                return Err(Error::failed(message).help("choose another 'partition.default-name'"));
            };
            if name.len() > MAX_FOLDER_NAME_BYTES && !self.allows_long_names {
                return Err(Error::failed(format!(
                    "a value of the partition column {column} is too long: the folder {}… would have a name of \
                     {} bytes, and {MAX_FOLDER_NAME_BYTES} is the most",
                    &name[..name.floor_char_boundary(SHOWN_NAME_BYTES)],
                    name.len()
                )));
            }
            folder.push_str(&name);
            folder.push('/');
        }
        Ok(folder)
    }
}

/// Writes the end of a sink's description: `, partitioned by a, b`, or nothing. It is part of the sink's identity,
/// which checkpoints store.
impl fmt::Display for Partitioning {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.is_partitioned() {
            return Ok(());
        }
        let names: Vec<&str> = self.partition_column_names().collect();
        write!(formatter, ", partitioned by {}", names.join(", "))
    }
}

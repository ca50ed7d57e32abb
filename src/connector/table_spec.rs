//! The description of a table that a connector gets from `CREATE TABLE` or from the Rust API.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema, SchemaRef};

use crate::options::Options;
use crate::store::StoreRegistry;
use crate::{Error, Result};

/// A table as its connector sees it: the stored columns and the options, without computed columns or a watermark.
#[derive(Clone, Debug)]
pub struct TableSpec {
    pub name: String,
    /// The physical columns, partition columns among them. Empty if the columns are still to be inferred.
    pub schema: SchemaRef,
    /// The `METADATA` columns. In the rows that are read or written, they follow the physical columns.
    pub metadata: Vec<MetadataColumn>,
    pub partitioned_by: Vec<String>,
    pub primary_key: Vec<String>,
    /// The `WITH` options, except `watermark.*`, which the engine handles itself.
    pub options: Options,
    /// The session's time zone.
    pub zone: Arc<str>,
    /// Resolves the table's paths and URLs to object stores.
    pub stores: StoreRegistry,
}

impl TableSpec {
    /// The physical columns followed by the metadata columns, which is the schema of the table as a source.
    pub(super) fn schema_with_metadata(&self) -> Schema {
        let mut fields = self.schema.fields().to_vec();
        fields.extend(self.metadata.iter().map(|column| column.field.clone()));
        Schema::new(fields)
    }

    /// Fails on a metadata column that is not `VIRTUAL`, for a sink of files, which has nowhere to put its values.
    pub(super) fn reject_written_metadata(&self) -> Result<()> {
        let Some(column) = self.metadata.iter().find(|column| !column.is_virtual) else { return Ok(()) };
        let name = column.field.name();
        Err(Error::invalid(format!("the metadata column {name} cannot be written to files"))
            .help("declare it VIRTUAL")
            .near(name))
    }
}

/// A `METADATA` column, whose value comes from the connector and not from the format: a file's name, or a Kafka offset.
#[derive(Clone, Debug)]
pub struct MetadataColumn {
    /// The connector's name for the value, such as `file.name`.
    pub key: String,
    pub field: FieldRef,
    /// Whether the column is `VIRTUAL`: it is read, but is not among the columns that a sink gets.
    pub is_virtual: bool,
}

/// What an `INSERT` does with the rows that a table already holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InsertMode {
    /// `INSERT INTO` keeps them.
    Into,
    /// `INSERT OVERWRITE` replaces them.
    Overwrite,
}

//! Connectors, which say where a job's tables are read from and written to.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};

use super::job::Job;
use super::path::path_to_str;
use super::table::Table;
use super::user_data::{conform_batch, table_schema};
use crate::connector::{self, InsertMode, MemorySource, MetadataColumn, PrintStyle, TableSpec};
use crate::format::{NotNullFields, declare_not_null};
use crate::options::{self, Options};
use crate::plan::{JobOutput, SourceTable};
use crate::settings::Settings;
use crate::store::redact_urls;
use crate::{Error, ErrorKind, Result};

/// A source or a sink: a connector, with the options that the `WITH` clause takes in SQL.
///
/// For files, use [`Parquet::at`], [`Csv::at`] or [`Json::at`].
///
/// ```
/// use sakia::arrow::datatypes::{DataType, Field, Schema};
/// use sakia::prelude::*;
///
/// let numbers = Connector::new("datagen")
///     .option("number-of-rows", 100)
///     .schema(Schema::new(vec![Field::new("n", DataType::Int32, true)]));
/// let job = Job::new();
/// job.read(numbers)?.write(Connector::new("blackhole"))?;
/// assert_eq!(job.run()?.rows_written, 100);
/// # Ok::<(), sakia::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Connector {
    name: Option<String>,
    options: Options,
    schema: Option<SchemaRef>,
    metadata: Vec<DeclaredMetadata>,
    partitioned_by: Vec<String>,
    primary_key: Vec<String>,
    insert_mode: InsertMode,
    /// An error of a builder method, which is returned when the connector is used.
    deferred_error: Option<Error>,
}

/// A `METADATA` column as the user declared it.
#[derive(Clone, Debug)]
struct DeclaredMetadata {
    key: String,
    field: Field,
}

/// Parquet files.
#[derive(Debug)]
pub enum Parquet {}

/// CSV files. The delimiter, header and encoding of each file are detected, unless options set them.
#[derive(Debug)]
pub enum Csv {}

/// Files with one JSON object on each line.
#[derive(Debug)]
pub enum Json {}

impl Parquet {
    /// A connector that reads a file, folder, glob or URL, or that writes to a folder.
    pub fn at(path: impl AsRef<Path>) -> Connector {
        Connector::files(path.as_ref(), "parquet")
    }
}

impl Csv {
    /// A connector that reads a file, folder, glob or URL, or that writes to a folder.
    pub fn at(path: impl AsRef<Path>) -> Connector {
        Connector::files(path.as_ref(), "csv")
    }
}

impl Json {
    /// A connector that reads a file, folder, glob or URL, or that writes to a folder.
    pub fn at(path: impl AsRef<Path>) -> Connector {
        Connector::files(path.as_ref(), "json")
    }
}

impl Connector {
    /// The connector with this value of the `'connector'` option, such as `kafka`.
    pub fn new(connector: &str) -> Self {
        Self {
            name: None,
            options: Options::from_iter([("connector", connector)]),
            schema: None,
            metadata: Vec::new(),
            partitioned_by: Vec::new(),
            primary_key: Vec::new(),
            insert_mode: InsertMode::Into,
            deferred_error: None,
        }
    }

    /// Sets an option. An unknown option is an error when the connector is used.
    pub fn option(mut self, key: &str, value: impl ToString) -> Self {
        self.options.set(key, value.to_string());
        self
    }

    /// Declares the physical columns. By default, a source infers them from its files, and a sink takes them from
    /// the table that is written.
    pub fn schema(self, schema: impl Into<SchemaRef>) -> Self {
        Self { schema: Some(schema.into()), ..self }
    }

    /// Adds a `METADATA` column, such as Kafka's `offset`, after the physical columns. A sink takes its values
    /// from the table's column with the same name.
    pub fn metadata(mut self, key: &str, column: Field) -> Self {
        self.metadata.push(DeclaredMetadata { key: key.to_owned(), field: column });
        self
    }

    /// Declares the partition columns, whose values are in the names of `name=value` folders.
    pub fn partitioned_by(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { partitioned_by: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Declares the primary key of an upsert table.
    pub fn primary_key(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { primary_key: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Looks for new files at this interval, which makes the table unbounded.
    pub fn watch(self, interval: Duration) -> Self {
        self.option("source.monitor-interval", format!("{}ns", interval.as_nanos()))
    }

    /// Makes a sink replace the existing output, like `INSERT OVERWRITE`.
    pub fn overwrite(self) -> Self {
        Self { insert_mode: InsertMode::Overwrite, ..self }
    }

    /// Sets the name that appears in plans, messages and checkpoints. The default comes from the path or the topic.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    fn files(path: &Path, format: &str) -> Self {
        let files = Self::new("filesystem").option("format", format).option("path", path.display());
        Self { deferred_error: path_to_str(path).err(), ..files }
    }

    /// The name that was set, or else one from the path, the topic or the kind of connector.
    fn table_name(&self) -> String {
        if let Some(name) = &self.name {
            return name.clone();
        }
        if let Some(name) = self.options.get("path").and_then(name_from_path) {
            return name;
        }
        self.options.get("topic").or(self.options.get("connector")).unwrap_or_default().to_owned()
    }

    /// The table that `CREATE TABLE` would declare with these physical columns. With none, they are yet to be inferred.
    fn table_spec(&self, physical: &Schema, settings: &Settings) -> Result<TableSpec> {
        if let Some(error) = &self.deferred_error {
            return Err(error.clone());
        }
        let mut fields = physical.fields().to_vec();
        fields.extend(self.metadata.iter().map(|metadata| Arc::new(metadata.field.clone())));
        let schema = table_schema(&Schema::new(fields), &settings.zone)?;
        let (physical_fields, metadata_fields) = schema.fields().split_at(physical.fields().len());

        let physical_names = || physical_fields.iter().map(|field| field.name().as_str());
        if !physical_fields.is_empty() {
            for key in self.partitioned_by.iter().chain(&self.primary_key) {
                if physical_names().all(|name| name != key) {
                    return Err(options::unknown_name("column", key, physical_names()));
                }
            }
        }
        let metadata = self.metadata.iter().zip(metadata_fields).map(|(declared, field)| MetadataColumn {
            key: declared.key.clone(),
            field: field.clone(),
            is_virtual: false,
        });
        let mut options = self.options.clone();
        let not_null =
            NotNullFields(self.not_null_columns().into_iter().map(|column| vec![column]).collect());
        declare_not_null(&mut options, &not_null);
        Ok(TableSpec {
            name: self.table_name(),
            schema: Arc::new(Schema::new(physical_fields.to_vec())),
            metadata: metadata.collect(),
            partitioned_by: self.partitioned_by.clone(),
            primary_key: self.primary_key.clone(),
            options,
            zone: settings.zone.clone(),
            stores: settings.stores.clone(),
        })
    }

    /// The physical columns of a sink for a table with the columns `table`.
    fn sink_schema(&self, table: &Schema) -> SchemaRef {
        if let Some(declared) = &self.schema {
            return declared.clone();
        }
        let is_metadata = |name: &String| self.metadata.iter().any(|metadata| metadata.field.name() == name);
        let physical: Vec<_> =
            table.fields().iter().filter(|field| !is_metadata(field.name())).cloned().collect();
        Arc::new(Schema::new(physical))
    }

    /// The columns that must not be null: those declared so, and the primary key.
    fn not_null_columns(&self) -> Vec<String> {
        let mut names = Vec::new();
        if let Some(schema) = &self.schema {
            let not_nullable = schema.fields().iter().filter(|field| !field.is_nullable());
            names.extend(not_nullable.map(|field| field.name().clone()));
        }
        names.extend(self.primary_key.iter().cloned());
        names
    }
}

/// The last part of a path or URL, without its extension, that is not empty and has no wildcard.
fn name_from_path(path: &str) -> Option<String> {
    let without_query = path.split('?').next().unwrap_or(path);
    let redacted = redact_urls(without_query);
    let mut stems = redacted.rsplit('/').filter_map(|part| part.split('.').next());
    stems.find(|stem| !stem.is_empty() && !stem.contains('*')).map(str::to_owned)
}

impl Job {
    /// A table that reads from a connector. If the connector has no schema, this call reads from the files to infer
    /// their columns.
    pub fn read(&self, from: Connector) -> Result<Table> {
        self.scan_connector(&from).map_err(|error| error.with_kind(ErrorKind::Invalid))
    }

    /// A table of record batches that are in memory. There must be at least one batch, which may be empty.
    pub fn read_batches(&self, batches: impl IntoIterator<Item = RecordBatch>) -> Result<Table> {
        let mut batches = batches.into_iter().peekable();
        let first =
            batches.peek().ok_or_else(|| Error::invalid("there is no batch to take the columns from"))?;
        let schema = table_schema(first.schema_ref(), &self.settings().zone)?;
        let batches = batches.map(|batch| conform_batch(&batch, &schema)).collect::<Result<_>>();
        let batches = batches.map_err(|error| error.with_kind(ErrorKind::Invalid))?;
        let source = MemorySource { schema, batches, row_kinds: None };
        Table::scan(self, SourceTable::unnamed("batches", Arc::new(source)))
    }

    fn scan_connector(&self, from: &Connector) -> Result<Table> {
        if from.insert_mode == InsertMode::Overwrite {
            return Err(Error::invalid("overwrite is for a sink, and this connector is read"));
        }
        let mut spec =
            from.table_spec(from.schema.as_deref().unwrap_or(&Schema::empty()), &self.settings())?;
        if spec.schema.fields().is_empty() {
            spec = connector::infer_schema(&spec)?;
        }
        Table::scan(self, SourceTable::unnamed(&spec.name, connector::create_source(&spec)?))
    }
}

impl Table {
    /// Writes the table to a connector. If the connector has a schema, columns are matched by name. A null in a
    /// field that is not nullable, or in the primary key, fails the job.
    pub fn write(self, to: Connector) -> Result<()> {
        let schema = self.schema()?;
        let spec = to.table_spec(&to.sink_schema(&schema), &self.job().settings())?;
        let sink = connector::create_sink(&spec, to.insert_mode)
            .map_err(|error| error.with_kind(ErrorKind::Invalid))?;
        let sink_schema = sink.schema();
        if let Some(extra) = schema.fields().iter().find(|field| sink_schema.index_of(field.name()).is_err())
        {
            let error = Error::invalid(format!("{} has no column '{}'", spec.name, extra.name()));
            return Err(error.help("select the columns that it has"));
        }
        let rows = self.select_by_name(sink_schema.fields().iter().map(|field| field.name()))?;
        let not_null = to.not_null_columns();
        rows.job().add_output(JobOutput { name: spec.name, query: rows.plan().clone(), sink, not_null });
        Ok(())
    }

    /// Prints the rows to the standard output, formatted as a table.
    pub fn print(self) -> Result<()> {
        let sink = connector::stdout_sink(self.schema()?, PrintStyle::Table)?;
        self.add_sink("stdout", sink);
        Ok(())
    }
}

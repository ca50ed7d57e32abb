//! Where a job's tables are read from and written to.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};

use super::foreign::{adopted, table_schema};
use super::{Job, Table};
use crate::connector::{self, InsertMode, MemorySource, MetadataColumn, PrintStyle, TableSpec};
use crate::options::{self, Options};
use crate::settings::Settings;
use crate::store::redact_urls;
use crate::{Error, ErrorKind, Result, plan};

/// A place to read or write: a connector with the options that SQL's `WITH` clause takes.
///
/// [`Parquet::at`], [`Csv::at`] and [`Json::at`] make one for files.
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
    metadata: Vec<(String, Field)>,
    partitioned_by: Vec<String>,
    primary_key: Vec<String>,
    insert: InsertMode,
    mistake: Option<Error>,
}

/// Parquet files.
#[derive(Debug)]
pub enum Parquet {}

/// CSV files. Each one's delimiter, header and encoding are detected unless an option sets them.
#[derive(Debug)]
pub enum Csv {}

/// Files with one JSON object on each line.
#[derive(Debug)]
pub enum Json {}

impl Parquet {
    /// A file, folder, glob or URL to read, or a folder to write.
    pub fn at(path: impl AsRef<Path>) -> Connector {
        Connector::files(path.as_ref(), "parquet")
    }
}

impl Csv {
    /// A file, folder, glob or URL to read, or a folder to write.
    pub fn at(path: impl AsRef<Path>) -> Connector {
        Connector::files(path.as_ref(), "csv")
    }
}

impl Json {
    /// A file, folder, glob or URL to read, or a folder to write.
    pub fn at(path: impl AsRef<Path>) -> Connector {
        Connector::files(path.as_ref(), "json")
    }
}

pub(super) fn text_of(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| Error::invalid(format!("the path {} is not UTF-8", path.display())))
}

impl Connector {
    /// By its value of `'connector'`, such as `kafka`.
    pub fn new(connector: &str) -> Self {
        let (name, schema, metadata, partitioned_by, primary_key, mistake) = Default::default();
        let (options, insert) = (Options::from_iter([("connector", connector)]), InsertMode::Into);
        Self { name, options, schema, metadata, partitioned_by, primary_key, insert, mistake }
    }

    /// Sets an option. An unknown one is refused when the connector is used.
    pub fn option(mut self, key: &str, value: impl ToString) -> Self {
        self.options.set(key, value.to_string());
        self
    }

    /// The stored columns. Without this, a source takes them from its files and a sink from its table.
    pub fn schema(self, schema: impl Into<SchemaRef>) -> Self {
        Self { schema: Some(schema.into()), ..self }
    }

    /// Adds a `METADATA` column after the stored ones, such as Kafka's `offset`. A sink takes it from the
    /// table's column of that name.
    pub fn metadata(mut self, key: &str, column: Field) -> Self {
        self.metadata.push((key.to_owned(), column));
        self
    }

    /// The columns that `name=value` folders hold.
    pub fn partitioned_by(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { partitioned_by: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// The key of an upsert table.
    pub fn primary_key(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { primary_key: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Keeps looking for new files this often, so that the table never ends.
    pub fn watch(self, interval: Duration) -> Self {
        self.option("source.monitor-interval", format!("{}ns", interval.as_nanos()))
    }

    /// As a sink, replaces what is there, as `INSERT OVERWRITE` does.
    pub fn overwrite(self) -> Self {
        Self { insert: InsertMode::Overwrite, ..self }
    }

    /// What plans, messages and checkpoints call it. The default comes from its path or topic.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    fn files(path: &Path, format: &str) -> Self {
        let files = Self::new("filesystem").option("format", format).option("path", path.display());
        Self { mistake: text_of(path).err(), ..files }
    }

    fn called(&self) -> String {
        let stem = |path: &str| {
            let path = redact_urls(path.split('?').next().unwrap_or(path));
            let stems = path.rsplit('/').filter_map(|part| part.split('.').next());
            stems.into_iter().find(|stem| !stem.is_empty() && !stem.contains('*')).map(str::to_owned)
        };
        let option = self.options.get("topic").or(self.options.get("connector")).unwrap_or_default();
        self.name.clone().or_else(|| stem(self.options.get("path")?)).unwrap_or_else(|| option.to_owned())
    }

    fn spec(&self, stored: &Schema, settings: &Settings) -> Result<TableSpec> {
        self.mistake.clone().map_or(Ok(()), Err)?;
        let all =
            stored.fields().iter().map(AsRef::as_ref).chain(self.metadata.iter().map(|(_, field)| field));
        let all = table_schema(&Schema::new(all.cloned().collect::<Vec<_>>()), &settings.zone)?;
        let (stored, metadata) = all.fields().split_at(stored.fields().len());
        let names = || stored.iter().map(|field| field.name().as_str());
        let mut keys = self.partitioned_by.iter().chain(&self.primary_key);
        if let Some(key) = keys.find(|key| !stored.is_empty() && names().all(|name| name != *key)) {
            return Err(options::unknown_name("column", key, names()));
        }
        let metadata = self.metadata.iter().zip(metadata);
        Ok(TableSpec {
            name: self.called(),
            schema: Arc::new(Schema::new(stored.to_vec())),
            metadata: metadata
                .map(|((key, _), field)| MetadataColumn {
                    key: key.clone(),
                    field: field.clone(),
                    read_only: false,
                })
                .collect(),
            partitioned_by: self.partitioned_by.clone(),
            primary_key: self.primary_key.clone(),
            options: self.options.clone(),
            zone: settings.zone.clone(),
            stores: settings.stores.clone(),
        })
    }
}

impl Job {
    /// A table of what `from` holds. Without a schema, it looks at the files now to learn their columns.
    pub fn read(&self, from: Connector) -> Result<Table> {
        let table = || {
            if from.insert == InsertMode::Overwrite {
                return Err(Error::invalid("overwrite is for a sink, and this connector is read"));
            }
            let mut spec = from.spec(from.schema.as_deref().unwrap_or(&Schema::empty()), &self.settings())?;
            if spec.schema.fields().is_empty() {
                spec = connector::infer_schema(&spec)?;
            }
            Table::scan(self, plan::SourceTable::unnamed(&spec.name, connector::source(&spec)?))
        };
        table().map_err(|error| error.with_kind(ErrorKind::Invalid))
    }

    /// A table of batches that are in memory. There must be at least one, which may have no rows.
    pub fn read_batches(&self, batches: impl IntoIterator<Item = RecordBatch>) -> Result<Table> {
        let mut batches = batches.into_iter().peekable();
        let first =
            batches.peek().ok_or_else(|| Error::invalid("there is no batch to take the columns from"))?;
        let schema = table_schema(first.schema_ref(), &self.settings().zone)?;
        let batches = batches.map(|batch| adopted(&batch, &schema)).collect::<Result<_>>();
        let batches = batches.map_err(|error| error.with_kind(ErrorKind::Invalid))?;
        Table::scan(
            self,
            plan::SourceTable::unnamed("batches", Arc::new(MemorySource { schema, batches, changes: None })),
        )
    }
}

impl Table {
    /// Writes the table. If the connector has a schema, columns go to it by name, and a null in a field that
    /// is not nullable fails the job. So does one in the primary key.
    pub fn write(self, to: Connector) -> Result<()> {
        let own = self.schema()?;
        let is_stored = |name: &String| to.metadata.iter().all(|(_, field)| field.name() != name);
        let stored = own.fields().iter().filter(|field| is_stored(field.name())).cloned();
        let stored = to.schema.clone().unwrap_or_else(|| Arc::new(Schema::new(stored.collect::<Vec<_>>())));
        let spec = to.spec(&stored, &self.job().settings())?;
        let sink = connector::sink(&spec, to.insert).map_err(|error| error.with_kind(ErrorKind::Invalid))?;
        let wanted = sink.schema();
        if let Some(extra) = own.fields().iter().find(|field| wanted.index_of(field.name()).is_err()) {
            let error = Error::invalid(format!("{} has no column '{}'", spec.name, extra.name()));
            return Err(error.help("select the columns that it has"));
        }
        let rows = self.pick(wanted.fields().iter().map(|field| field.name()))?;
        let declared =
            to.schema.iter().flat_map(|schema| schema.fields()).filter(|field| !field.is_nullable());
        let not_null = declared.map(|field| field.name().clone()).chain(spec.primary_key).collect();
        rows.job().add_output(plan::JobOutput {
            name: spec.name,
            query: rows.plan().clone(),
            sink,
            not_null,
        });
        Ok(())
    }

    /// Prints the rows on the standard output, as a table.
    pub fn print(self) -> Result<()> {
        let sink = connector::stdout_sink(self.schema()?, PrintStyle::Table)?;
        self.write_to("stdout", sink);
        Ok(())
    }
}

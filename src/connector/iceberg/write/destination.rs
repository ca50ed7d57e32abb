//! Creates the sink of an Iceberg table, and the table itself if it is missing.

use std::sync::Arc;

use iceberg::spec::{PartitionSpec, Schema, Transform, UnboundPartitionSpec};

use super::layout::reject_repeated_decimal_type;
use super::log::IcebergSinkLog;
use crate::connector::iceberg::catalog::CatalogEntry;
use crate::connector::iceberg::options::{IcebergAddress, IcebergScanMode};
use crate::connector::iceberg::schema::{is_avro_name, new_table_schema};
use crate::connector::iceberg::table::{IcebergTable, library_error};
use crate::connector::lakehouse::write::{TableLog, WritableTable, create_table_sink};
use crate::connector::{InsertMode, SinkConnector, TableSpec};
use crate::{Error, Result};

pub fn create_sink(spec: &TableSpec, mode: InsertMode) -> Result<Arc<dyn SinkConnector>> {
    let address = IcebergAddress::from_options(&spec.options)?;
    if mode == InsertMode::Overwrite {
        return Err(Error::unsupported("INSERT OVERWRITE into an Iceberg table")
            .help("use INSERT INTO, or write to a Delta table")
            .near("OVERWRITE"));
    }
    if IcebergScanMode::from_options(&spec.options)?.is_time_travel() {
        return Err(Error::invalid(format!("{} is an earlier snapshot, which cannot be written", spec.name))
            .help("remove 'snapshot-id' or 'as-of-timestamp'")
            .near(&spec.name));
    }
    create_table_sink(spec, mode, Arc::new(IcebergDestination { spec: spec.clone(), address }))
}

#[derive(Debug)]
struct IcebergDestination {
    spec: TableSpec,
    address: IcebergAddress,
}

impl IcebergDestination {
    fn create(&self, entry: &CatalogEntry) -> Result<()> {
        let schema = new_table_schema(self.spec.schema.fields())?;
        entry.create(&schema, &self.new_partition_spec(&schema)?)
    }

    /// Partitions a new table by the values of the `PARTITIONED BY` columns.
    fn new_partition_spec(&self, schema: &Schema) -> Result<UnboundPartitionSpec> {
        let mut builder = PartitionSpec::builder(schema.clone());
        for (index, column) in self.spec.partitioned_by.iter().enumerate() {
            let data_type = self.spec.schema.field_with_name(column)?.data_type();
            if data_type.is_nested() || data_type.is_binary() {
                return Err(Error::invalid(format!(
                    "cannot partition by {column}: it is nested or holds bytes"
                )));
            }
            let name = if is_avro_name(column) { column.clone() } else { format!("partition_{index}") };
            builder =
                builder.add_partition_field(column, name, Transform::Identity).map_err(library_error)?;
        }
        let spec = builder.build().map_err(library_error)?;
        reject_repeated_decimal_type(&spec, schema)?;
        Ok(spec.into_unbound())
    }

    /// Fails if the sink declares a partitioning, and the table has another.
    fn check_partitioning(&self, table: &IcebergTable) -> Result<()> {
        let schema = table.metadata.current_schema();
        let mut actual = Vec::new();
        for field in table.metadata.default_partition_spec().fields() {
            let column = schema.name_by_field_id(field.source_id).unwrap_or(&field.name);
            match field.transform {
                Transform::Void => {}
                Transform::Identity => actual.push(column.to_owned()),
                transform => actual.push(format!("{transform}({column})")),
            }
        }
        let declared = self.spec.partitioned_by.join(", ");
        let actual = actual.join(", ");
        if declared.is_empty() || declared.eq_ignore_ascii_case(&actual) {
            return Ok(());
        }
        let message = format!("{} is partitioned by ({actual}), and not by ({declared})", self.describe());
        Err(Error::failed(message)
            .help("leave out PARTITIONED BY, to write the partitions that the table has"))
    }
}

impl WritableTable for IcebergDestination {
    fn describe(&self) -> String {
        self.address.describe()
    }

    fn identity(&self) -> String {
        self.address.describe()
    }

    fn create_if_missing(&self) -> Result<()> {
        let entry = CatalogEntry::connect(&self.spec.options)?;
        if entry.load()?.is_none() {
            self.create(&entry)
                .map_err(|error| error.with_prefix(format!("cannot create {}", self.describe())))?;
            tracing::info!("created {}", self.describe());
        }
        Ok(())
    }

    fn open_log(&self) -> Result<Box<dyn TableLog>> {
        let table = IcebergTable::load(&self.spec)?;
        self.check_partitioning(&table)?;
        Ok(Box::new(IcebergSinkLog::new(table)))
    }
}

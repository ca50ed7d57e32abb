//! A `postgres-cdc` table as a source.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::checks::logged_key;
use super::event::CdcReadSpec;
use super::options::{APPEND_ONLY_KEY, CONNECTOR_NAME, CdcOptions, CdcStartup};
use super::position::CdcPosition;
use super::reader::CdcReader;
use super::split::CdcProjection;
use crate::connector::postgres::catalog::CatalogTable;
use crate::connector::postgres::connection::BlockingClient;
use crate::connector::postgres::metadata::RowMetadata;
use crate::connector::postgres::scan::{PostgresScanSource, PostgresScanSpec};
use crate::connector::{ChangeLayout, ResumePoint, ScanRequest, SourceConnector, SourceReader, TableSpec};
use crate::{Error, Result};

/// The inferred columns leave out the generated ones, whose changes PostgreSQL does not send.
pub fn infer_schema(declared: &TableSpec) -> Result<TableSpec> {
    let options = CdcOptions::from_table(declared)?;
    let mut client = BlockingClient::new(options.endpoint, options.start_retry);
    let mut table = client.run(async |client| CatalogTable::describe(client, &options.table).await)?;
    table.columns.retain(|column| !column.is_generated);
    Ok(table.infer(declared, logged_key(&table)))
}

pub fn create_source(declared: &TableSpec) -> Result<Arc<dyn SourceConnector>> {
    let options = CdcOptions::from_table(declared)?;
    let read_metadata = |column| RowMetadata::from_column(column, &options.endpoint.database, &options.table);
    let metadata: Vec<RowMetadata> = declared.metadata.iter().map(read_metadata).collect::<Result<_>>()?;
    if options.startup == CdcStartup::Snapshot {
        let spec = PostgresScanSpec {
            connector: CONNECTOR_NAME,
            declared: declared.clone(),
            schema: Arc::new(declared.schema_with_metadata()),
            metadata,
            endpoint: options.endpoint,
            retry: options.start_retry,
            table: options.table,
            bounds: None,
        };
        return Ok(Arc::new(PostgresScanSource { spec: Arc::new(spec), key_lookup: None }));
    }
    if metadata.contains(&RowMetadata::RowKind) && !options.is_append_only {
        let error = Error::invalid(
            "the metadata 'row_kind' would make a retraction differ from the row that it retracts",
        );
        return Err(error.near(&declared.name).help(format!("set '{APPEND_ONLY_KEY}' = 'true'")));
    }
    let layout = change_layout(declared, &options, &metadata)?;
    let schema = schema_with_hidden_columns(declared, &layout);
    Ok(Arc::new(CdcSource { declared: declared.clone(), options, metadata, layout, schema }))
}

fn change_layout(
    declared: &TableSpec,
    options: &CdcOptions,
    metadata: &[RowMetadata],
) -> Result<ChangeLayout> {
    let physical: Vec<usize> = (0..declared.schema.fields().len()).collect();
    let is_key_unique = !declared.primary_key.is_empty();
    let primary_key = declared.primary_key.iter().map(|name| declared.schema.index_of(name));
    let key = if is_key_unique { primary_key.collect::<Result<_, _>>()? } else { physical.clone() };
    let columns_of = |wanted: RowMetadata| {
        let columns = (physical.len()..).zip(metadata);
        columns.filter(|(_, metadata)| **metadata == wanted).map(|(column, _)| column).collect()
    };
    let kind_column = physical.len() + metadata.len();
    Ok(ChangeLayout {
        is_key_unique,
        kind_column,
        snapshot_column: kind_column + 1,
        unchanged_column: kind_column + 2,
        old_key: (kind_column + 3..).take(key.len()).collect(),
        key,
        commit_columns: columns_of(RowMetadata::CommitTime),
        row_kind_columns: columns_of(RowMetadata::RowKind),
        append_only_columns: options.is_append_only.then_some(physical),
        log: options.endpoint.to_string(),
        subscription: format!("the replication slot {}", options.slot),
    })
}

/// The physical and the metadata columns, and then the hidden ones in the order of [`change_layout`].
fn schema_with_hidden_columns(declared: &TableSpec, layout: &ChangeLayout) -> SchemaRef {
    let mut hidden = vec![
        Field::new("$change", DataType::UInt8, true),
        Field::new("$snapshot", DataType::Int64, true),
        Field::new("$unchanged", DataType::BinaryView, true),
    ];
    for field in layout.key.iter().map(|column| declared.schema.field(*column)) {
        hidden.push(Field::new(format!("$old {}", field.name()), field.data_type().clone(), true));
    }
    let mut fields = declared.schema_with_metadata().fields().to_vec();
    fields.extend(hidden.into_iter().map(Arc::new));
    Arc::new(Schema::new(fields))
}

#[derive(Debug)]
struct CdcSource {
    declared: TableSpec,
    options: CdcOptions,
    metadata: Vec<RowMetadata>,
    layout: ChangeLayout,
    schema: SchemaRef,
}

impl SourceConnector for CdcSource {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        let CdcOptions { table, endpoint, slot, .. } = &self.options;
        format!("{CONNECTOR_NAME} {table} at {endpoint}, slot {slot}")
    }

    fn identity(&self) -> String {
        let CdcOptions { table, endpoint, slot, .. } = &self.options;
        format!("{CONNECTOR_NAME} {} through the slot {slot}", table.identity(endpoint))
    }

    fn is_bounded(&self) -> bool {
        false
    }

    fn is_changelog(&self) -> bool {
        !self.options.is_append_only
    }

    fn change_layout(&self) -> Option<&ChangeLayout> {
        Some(&self.layout)
    }

    fn open(&self, request: ScanRequest, resume: Option<ResumePoint>) -> Result<Box<dyn SourceReader>> {
        let position = match resume {
            Some(resume) => serde_json::from_value(resume.position).map_err(|error| {
                Error::failed(format!(
                    "the checkpoint's position in {} cannot be read: {error}",
                    self.options.table
                ))
            })?,
            None => CdcPosition::at_start(),
        };
        let mut fields = self.layout.key.clone();
        let physical_count = self.declared.schema.fields().len();
        fields.extend(
            request
                .columns
                .iter()
                .filter(|column| **column < physical_count && !self.layout.key.contains(column)),
        );
        let spec = CdcReadSpec {
            declared: self.declared.clone(),
            options: self.options.clone(),
            layout: self.layout.clone(),
            fields,
        };
        let schema = Arc::new(self.schema.project(&request.columns)?);
        let projection = CdcProjection {
            spec: Arc::new(spec),
            metadata: self.metadata.clone(),
            columns: request.columns,
            schema,
        };
        Ok(Box::new(CdcReader::new(projection, position, request.once)))
    }
}

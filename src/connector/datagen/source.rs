//! Reads the options of a `datagen` table, and opens its reader.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::column::{GeneratedColumn, row_bytes};
use super::column_options::{parse_column_options, parse_number};
use super::reader::{DatagenProjection, DatagenReader, RowLimit, TokenBucket};
use crate::connector::{
    ResumePoint, ScanRequest, SourceConnector, SourceReader, SplitDeserializer, TableSpec,
};
use crate::options::parse_count;
use crate::settings::RuntimeMode;
use crate::time::{TimeZone, ZoneSyntax};
use crate::{Error, Result};

/// The rate of a streaming job whose table sets none.
const DEFAULT_ROWS_PER_SECOND: u64 = 10_000;
const MAX_ROW_BYTES: u64 = 16 << 20;
/// A large poll is cut into this many splits for each thread.
const SPLITS_PER_THREAD: u64 = 4;

/// Lists the options of the table. Which `fields.*` options there are depends on the types of its columns.
pub fn option_keys(table: &TableSpec) -> Result<Vec<String>> {
    let mut keys = ["rows-per-second", "number-of-rows", "scan.parallelism"].map(String::from).to_vec();
    DatagenSource::new(table, &mut keys)?;
    Ok(keys)
}

pub fn create_source(table: &TableSpec) -> Result<Arc<dyn SourceConnector>> {
    Ok(Arc::new(DatagenSource::new(table, &mut Vec::new())?))
}

/// A source of generated rows.
#[derive(Debug)]
struct DatagenSource {
    table_name: Arc<str>,
    schema: SchemaRef,
    columns: Vec<GeneratedColumn>,
    /// The session's time zone.
    zone: TimeZone,
    rows_per_second: Option<u64>,
    /// `'number-of-rows'`, or the length of the shortest sequence if that is smaller. `None` if there is no end.
    total_rows: Option<u64>,
}

impl DatagenSource {
    /// Adds the `fields.*` options that apply to the table's columns to `known_keys`.
    fn new(table: &TableSpec, known_keys: &mut Vec<String>) -> Result<Self> {
        if let Some(metadata) = table.metadata.first() {
            return Err(
                Error::unsupported("a METADATA column in a datagen table").near(metadata.field.name())
            );
        }
        let mut columns = Vec::new();
        for field in table.schema.fields() {
            columns.push(parse_column_options(table, field.name(), field.data_type(), known_keys)?);
        }
        if row_bytes(&columns) > MAX_ROW_BYTES {
            return Err(Error::invalid(format!("a row of {} would be above the limit of 16 MB", table.name)));
        }
        let number_of_rows = table.options.get_parsed("number-of-rows", parse_number::<u64>)?;
        Ok(Self {
            table_name: table.name.as_str().into(),
            schema: table.schema.clone(),
            zone: TimeZone::parse(&table.zone, ZoneSyntax::Arrow)?,
            rows_per_second: table.options.get_parsed("rows-per-second", parse_count)?,
            total_rows: columns.iter().filter_map(GeneratedColumn::max_rows).chain(number_of_rows).min(),
            columns,
        })
    }

    fn project(&self, request: &ScanRequest) -> Result<Arc<DatagenProjection>> {
        Ok(Arc::new(DatagenProjection {
            source_partition: self.table_name.clone(),
            schema: Arc::new(self.schema.project(&request.columns)?),
            columns: request.columns.iter().map(|&column| self.columns[column].clone()).collect(),
        }))
    }
}

impl SourceConnector for DatagenSource {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        let rows = self.total_rows.map(|rows| format!(", {rows} rows")).unwrap_or_default();
        let rate = self.rows_per_second.map(|rate| format!(", {rate} rows a second")).unwrap_or_default();
        format!("datagen{rows}{rate}")
    }

    fn identity(&self) -> String {
        "datagen".into()
    }

    fn is_bounded(&self) -> bool {
        self.total_rows.is_some()
    }

    fn is_driver_only(&self) -> bool {
        false
    }

    fn split_deserializer(&self, request: &ScanRequest) -> Result<Option<Box<dyn SplitDeserializer>>> {
        Ok(Some(Box::new(self.project(request)?)))
    }

    fn open(&self, request: ScanRequest, resume: Option<ResumePoint>) -> Result<Box<dyn SourceReader>> {
        let next_row = match resume {
            Some(resume) => resume.position["rows"].as_u64().ok_or_else(|| {
                let name = &self.table_name;
                Error::failed(format!("the checkpoint's position for {name} is not a datagen position"))
            })?,
            None => 0,
        };
        let mut rate = self.rows_per_second;
        if rate.is_none() && request.mode == RuntimeMode::Streaming {
            rate = Some(DEFAULT_ROWS_PER_SECOND);
        }
        let limit = match self.total_rows {
            Some(rows) => RowLimit::EndAt(rows),
            // An endless table that is read once holds one second's worth of rows, which are all ready at once.
            None if request.once => {
                let rows = rate.take().unwrap_or(DEFAULT_ROWS_PER_SECOND);
                RowLimit::PauseAt(next_row.saturating_add(rows))
            }
            None => RowLimit::None,
        };
        Ok(Box::new(DatagenReader {
            projection: self.project(&request)?,
            zone: self.zone,
            rate_limiter: rate.map(TokenBucket::new),
            splits_per_poll: SPLITS_PER_THREAD * request.parallelism.max(1) as u64,
            next_row,
            limit,
        }))
    }
}

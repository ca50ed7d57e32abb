//! The source, the reader and the splits of a bounded table.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use serde_json::Value;

use super::fetch::{ScanFetch, ScannedRows};
use super::position::PostgresScanPosition;
use super::spec::PostgresScanSpec;
use crate::chunk::{RowPositions, new_batch};
use crate::connector::postgres::fetcher::BackgroundFetcher;
use crate::connector::split_rows::NumberedRowPositions;
use crate::connector::{
    DecodedRows, InputStatus, KeyLookupTable, PollBudget, PollResult, ResumePoint, ScanRequest,
    SourceConnector, SourceReader, SourceSplit,
};
use crate::state::StateSnapshot;
use crate::time::{Millis, Watermark};
use crate::{Error, Result};

/// The name of the one source partition.
const PARTITION: &str = "table";

#[derive(Debug)]
pub struct PostgresScanSource {
    pub spec: Arc<PostgresScanSpec>,
    pub key_lookup: Option<Arc<dyn KeyLookupTable>>,
}

impl SourceConnector for PostgresScanSource {
    fn schema(&self) -> SchemaRef {
        self.spec.schema.clone()
    }

    fn describe(&self) -> String {
        format!("{} {} at {}", self.spec.connector, self.spec.table, self.spec.endpoint)
    }

    fn identity(&self) -> String {
        format!("{} rows of {}", self.spec.connector, self.spec.table.identity(&self.spec.endpoint))
    }

    fn is_bounded(&self) -> bool {
        true
    }

    fn key_lookup(&self) -> Option<Arc<dyn KeyLookupTable>> {
        self.key_lookup.clone()
    }

    fn open(&self, request: ScanRequest, resume: Option<ResumePoint>) -> Result<Box<dyn SourceReader>> {
        let position = match resume {
            Some(resume) => serde_json::from_value(resume.position).map_err(|error| {
                Error::failed(format!(
                    "the checkpoint's position in {} cannot be read: {error}",
                    self.spec.table
                ))
            })?,
            None => PostgresScanPosition::default(),
        };
        let schema = Arc::new(self.spec.schema.project(&request.columns)?);
        let projection =
            Arc::new(ScanProjection { spec: self.spec.clone(), columns: request.columns, schema });
        Ok(Box::new(PostgresScanReader {
            projection,
            position,
            has_checkpoints: true,
            fetcher: None,
            leftover: None,
        }))
    }
}

/// The columns that a job reads.
struct ScanProjection {
    spec: Arc<PostgresScanSpec>,
    /// Indices into the source's schema.
    columns: Vec<usize>,
    schema: SchemaRef,
}

struct PostgresScanReader {
    projection: Arc<ScanProjection>,
    /// The position after the splits that have been returned.
    position: PostgresScanPosition,
    has_checkpoints: bool,
    /// Started by the first poll.
    fetcher: Option<BackgroundFetcher<Option<ScannedRows>>>,
    /// The rest of a block that did not fit the last poll's budget.
    leftover: Option<ScannedRows>,
}

impl PostgresScanReader {
    /// `None` if no rows are ready, and `Some(None)` at the end of the table.
    fn next_rows(&mut self) -> Result<Option<Option<ScannedRows>>> {
        if let Some(rows) = self.leftover.take() {
            return Ok(Some(Some(rows)));
        }
        if let Some(fetcher) = &mut self.fetcher {
            return fetcher.try_next();
        }
        let spec = self.projection.spec.clone();
        let mut columns = self.projection.columns.clone();
        columns.retain(|column| *column < spec.declared.schema.fields().len());
        let fetch = ScanFetch {
            spec,
            columns,
            has_checkpoints: self.has_checkpoints,
            position: self.position.clone(),
        };
        self.fetcher = Some(BackgroundFetcher::start(|sender| fetch.run(sender))?);
        Ok(None)
    }

    /// Makes a split of at most `max_rows` of the `scanned` rows, and keeps the rest.
    fn cut_split(&mut self, mut scanned: ScannedRows, max_rows: usize) -> Result<PostgresScanSplit> {
        if scanned.rows.len() > max_rows {
            let cut = scanned.rows.start + max_rows;
            let rows = cut..scanned.rows.end;
            self.leftover =
                Some(ScannedRows { layout: scanned.layout.clone(), block: scanned.block.clone(), rows });
            scanned.rows.end = cut;
        }
        let rows_before = self.position.rows;
        self.position.advance(&scanned.block, scanned.rows.clone(), &scanned.layout.tracking)?;
        Ok(PostgresScanSplit { projection: self.projection.clone(), scanned, rows_before })
    }
}

impl SourceReader for PostgresScanReader {
    fn poll(&mut self, budget: PollBudget, _now: Millis) -> Result<PollResult> {
        let mut rows_left = budget.rows;
        let mut bytes_left = budget.bytes.max(1);
        let mut splits: Vec<Box<dyn SourceSplit>> = Vec::new();
        let mut status = InputStatus::Backlog;
        while rows_left > 0 && bytes_left > 0 && status == InputStatus::Backlog {
            match self.next_rows()? {
                None => status = InputStatus::CaughtUp,
                Some(None) => status = InputStatus::Ended,
                Some(Some(scanned)) => {
                    let split = self.cut_split(scanned, rows_left)?;
                    rows_left -= split.scanned.rows.len();
                    bytes_left = bytes_left.saturating_sub(split.scanned.block.byte_count());
                    splits.push(Box::new(split));
                }
            }
        }
        Ok(PollResult {
            splits,
            status,
            partitions: if status == InputStatus::Ended { Vec::new() } else { vec![PARTITION.into()] },
            statistics_watermark: Watermark::START,
            fraction_read: None,
        })
    }

    fn checkpoint(&mut self, _snapshot: &mut StateSnapshot) -> Result<Value> {
        serde_json::to_value(&self.position).map_err(|error| Error::internal(error.to_string()))
    }

    fn is_caught_up(&self, _partition: &str) -> bool {
        false
    }

    fn disable_checkpoints(&mut self) {
        self.has_checkpoints = false;
    }
}

struct PostgresScanSplit {
    projection: Arc<ScanProjection>,
    scanned: ScannedRows,
    rows_before: u64,
}

impl SourceSplit for PostgresScanSplit {
    fn partition(&self) -> Arc<str> {
        PARTITION.into()
    }

    fn decode(self: Box<Self>) -> Result<DecodedRows> {
        let ScanProjection { spec, columns: requested, schema } = self.projection.as_ref();
        let ScannedRows { layout, block, rows } = &self.scanned;
        let positions = NumberedRowPositions { rows_before: self.rows_before };
        let place = |row| format!("{}, {}", spec.table, positions.describe(row));
        let fields = block.fields(rows.clone(), layout.decoders.len())?;

        let mut next_field = 0;
        let mut columns = Vec::new();
        for (column, field) in requested.iter().zip(schema.fields()) {
            match column.checked_sub(spec.declared.schema.fields().len()) {
                Some(metadata) => {
                    columns.push(spec.metadata[metadata].column(field.data_type(), &vec![0; rows.len()])?)
                }
                None => {
                    columns.push(layout.decoders[next_field].decode(&fields[next_field], place)?);
                    next_field += 1;
                }
            }
        }
        let chunks = vec![new_batch(schema, columns, rows.len())?.into()];
        Ok(DecodedRows { chunks, positions: Arc::new(positions), bad_records: Vec::new() })
    }
}

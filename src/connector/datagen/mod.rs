//! The `datagen` connector: made-up rows at a set rate. A row is a function of its number.

mod column;
#[cfg(test)]
mod tests;
mod values;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::datatypes::SchemaRef;
use serde_json::{Value, json};

use self::column::Column;
use self::values::Clock;
use super::factory::ConnectorFactory;
use super::{
    DecodedRows, InputStatus, PollBudget, PollResult, ResumePoint, ScanRequest, SourceConnector,
    SourceReader, SourceSplit, SplitDescriptor, SplitDeserializer, TableSpec,
};
use crate::chunk::{CHUNK_ROWS, RowPositions, new_batch};
use crate::options::parse_count;
use crate::settings::RuntimeMode;
use crate::state::StateSnapshot;
use crate::time::{Millis, Watermark};
use crate::{Error, Result};

pub(super) const FACTORY: ConnectorFactory = ConnectorFactory {
    name: "datagen",
    option_keys: options,
    infer_schema: None,
    create_source: Some(source),
    create_sink: None,
};

const DEFAULT_RATE: u64 = 10_000;
const SPLIT_BYTES: u64 = 4 << 20;
const MAX_ROW_BYTES: u64 = 16 << 20;

fn options(table: &TableSpec) -> Result<Vec<String>> {
    let mut known = ["rows-per-second", "number-of-rows", "scan.parallelism"].map(String::from).to_vec();
    Datagen::new(table, &mut known)?;
    Ok(known)
}

fn source(table: &TableSpec) -> Result<Arc<dyn SourceConnector>> {
    Ok(Arc::new(Datagen::new(table, &mut Vec::new())?))
}

#[derive(Debug)]
struct Datagen {
    name: Arc<str>,
    schema: SchemaRef,
    columns: Vec<Column>,
    zone: Tz,
    rate: Option<u64>,
    rows: Option<u64>,
}

impl Datagen {
    /// Adds the `fields.*` options that apply to the table's columns to `known`.
    fn new(table: &TableSpec, known: &mut Vec<String>) -> Result<Self> {
        if let Some(metadata) = table.metadata.first() {
            return Err(
                Error::unsupported("a METADATA column in a datagen table").near(metadata.field.name())
            );
        }
        let fields = table.schema.fields().iter();
        let columns = fields.map(|field| Column::new(table, field.name(), field.data_type(), known));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        if columns.iter().map(Column::bytes).fold(0, u64::saturating_add) > MAX_ROW_BYTES {
            return Err(Error::invalid(format!("a row of {} would be above the limit of 16 MB", table.name)));
        }
        let limit = table.options.get_parsed("number-of-rows", column::number::<u64>)?;
        Ok(Self {
            name: table.name.as_str().into(),
            schema: table.schema.clone(),
            zone: table.zone.parse()?,
            rate: table.options.get_parsed("rows-per-second", parse_count)?,
            rows: columns.iter().filter_map(Column::rows).chain(limit).min(),
            columns,
        })
    }

    fn recipe(&self, request: &ScanRequest) -> Result<Arc<Recipe>> {
        Ok(Arc::new(Recipe {
            name: self.name.clone(),
            schema: Arc::new(self.schema.project(&request.columns)?),
            columns: request.columns.iter().map(|&column| self.columns[column].clone()).collect(),
        }))
    }
}

impl SourceConnector for Datagen {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        let rows = self.rows.map(|rows| format!(", {rows} rows")).unwrap_or_default();
        let rate = self.rate.map(|rate| format!(", {rate} rows a second")).unwrap_or_default();
        format!("datagen{rows}{rate}")
    }

    fn identity(&self) -> String {
        "datagen".into()
    }

    fn is_bounded(&self) -> bool {
        self.rows.is_some()
    }

    fn is_driver_only(&self) -> bool {
        false
    }

    fn split_deserializer(&self, request: &ScanRequest) -> Result<Option<Box<dyn SplitDeserializer>>> {
        Ok(Some(Box::new(self.recipe(request)?)))
    }

    fn open(&self, request: ScanRequest, resume: Option<ResumePoint>) -> Result<Box<dyn SourceReader>> {
        let next = resume.map_or(Some(0), |resume| resume.position["rows"].as_u64()).ok_or_else(|| {
            Error::failed(format!("the checkpoint's position for {} is not a datagen position", self.name))
        })?;
        let rate = self.rate.or((request.mode == RuntimeMode::Streaming).then_some(DEFAULT_RATE));
        let (end, rate, after) = match self.rows {
            Some(rows) => (rows, rate, InputStatus::Ended),
            None if request.once => {
                (next.saturating_add(rate.unwrap_or(DEFAULT_RATE)), None, InputStatus::Paused)
            }
            None => (u64::MAX, rate, InputStatus::Ended),
        };
        Ok(Box::new(Generator {
            recipe: self.recipe(&request)?,
            zone: self.zone,
            pace: rate.map(|rate| Pace { rate, credit: 1000, last: None }),
            splits: 4 * request.parallelism.max(1) as u64,
            next,
            end,
            after,
        }))
    }
}

/// The wanted columns.
struct Recipe {
    name: Arc<str>,
    schema: SchemaRef,
    columns: Vec<Column>,
}

impl SplitDeserializer for Arc<Recipe> {
    fn deserialize(&mut self, ticket: SplitDescriptor) -> Result<Box<dyn SourceSplit>> {
        let (rows, clock) = ticket.parse_description()?;
        Ok(Box::new(Rows { recipe: self.clone(), rows, clock }))
    }
}

/// A token bucket that holds at most a second's rows, so that a stall is not followed by a flood.
struct Pace {
    rate: u64,
    /// In thousandths of a row.
    credit: u128,
    last: Option<Millis>,
}

impl Pace {
    fn due(&mut self, now: Millis) -> u64 {
        let passed = self.last.replace(now).map_or(0, |last| now.0.saturating_sub(last.0).max(0));
        let rate = u128::from(self.rate);
        self.credit = (self.credit + passed.min(1000) as u128 * rate).min(1000 * rate + 999);
        (self.credit / 1000) as u64
    }
}

struct Generator {
    recipe: Arc<Recipe>,
    zone: Tz,
    pace: Option<Pace>,
    /// How many splits a large poll is cut into.
    splits: u64,
    next: u64,
    end: u64,
    /// What is left at `end`.
    after: InputStatus,
}

impl SourceReader for Generator {
    fn poll(&mut self, budget: PollBudget, now: Millis) -> Result<PollResult> {
        let row_bytes = self.recipe.columns.iter().map(Column::bytes).fold(0, u64::saturating_add).max(8);
        let left = self.end.saturating_sub(self.next);
        let due = self.pace.as_mut().map_or(left, |pace| pace.due(now).min(left));
        let rows = due.min(budget.rows as u64).min((budget.bytes as u64 / row_bytes).max(1));
        if let Some(pace) = &mut self.pace {
            pace.credit -= u128::from(rows) * 1000;
        }
        let (first, end) = (self.next, self.next + rows);
        self.next = end;

        let clock = Clock::new(now, self.zone);
        let step = rows.div_ceil(self.splits).max(CHUNK_ROWS as u64).min(SPLIT_BYTES.div_ceil(row_bytes));
        let split = |start: u64| -> Box<dyn SourceSplit> {
            Box::new(Rows {
                recipe: self.recipe.clone(),
                rows: start..end.min(start.saturating_add(step)),
                clock,
            })
        };
        let supply = match rows {
            _ if rows == left => self.after,
            _ if rows == due => InputStatus::CaughtUp,
            _ => InputStatus::Backlog,
        };
        let bounded = self.after == InputStatus::Ended && self.end != u64::MAX;
        Ok(PollResult {
            splits: (first..end).step_by(step as usize).map(split).collect(),
            status: supply,
            partitions: vec![self.recipe.name.clone()],
            statistics_watermark: Watermark::START,
            fraction_read: bounded.then(|| (end as f64 / self.end as f64).min(1.0)),
        })
    }

    fn checkpoint(&mut self, _snapshot: &mut StateSnapshot) -> Result<Value> {
        Ok(json!({ "rows": self.next }))
    }
}

struct Rows {
    recipe: Arc<Recipe>,
    rows: Range<u64>,
    clock: Clock,
}

impl SourceSplit for Rows {
    fn partition(&self) -> Arc<str> {
        self.recipe.name.clone()
    }

    fn descriptor(&self) -> Option<SplitDescriptor> {
        SplitDescriptor::new((&self.rows, self.clock), None)
    }

    fn decode(self: Box<Self>) -> Result<DecodedRows> {
        let chunk = |first: u64| {
            let rows = (self.rows.end - first).min(CHUNK_ROWS as u64) as usize;
            let columns = self.recipe.columns.iter().map(|column| column.values(first, rows, self.clock));
            Ok(new_batch(&self.recipe.schema, columns.collect::<Result<_>>()?, rows)?.into())
        };
        Ok(DecodedRows {
            chunks: self.rows.clone().step_by(CHUNK_ROWS).map(chunk).collect::<Result<_>>()?,
            positions: Arc::new(Numbered(self.rows.start)),
            bad_records: Vec::new(),
        })
    }
}

/// Holds the number of rows before a split.
#[derive(Debug)]
struct Numbered(u64);

impl RowPositions for Numbered {
    fn describe(&self, row: usize) -> String {
        format!("row {}", self.0 + row as u64 + 1)
    }
}

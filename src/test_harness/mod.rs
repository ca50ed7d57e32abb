//! Runs a query over rows in memory in a seeded random way, for tests that hold it to a model.
//!
//! A seed picks the parallelism and the size of micro-batches, when to take checkpoints, and when to
//! crash and resume with another parallelism and size. [`QueryHarness`] is for small inputs and results of any type, and
//! [`SizedHarness`] for large ones of integers.

pub mod events;
mod integer_sink;
mod sized;
#[cfg(all(test, feature = "sql"))]
pub mod sizes;
#[cfg(test)]
pub mod test_env;
mod uneven_source;

use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{LogicalPlanBuilder, ident, lit};
use object_store::memory::InMemory;
use rand::prelude::*;
use serde_json::Value;

pub use self::events::{TestEvent, changelog, events, events_by_key, on_time_events, watermarks};
pub use self::integer_sink::IntegerRow;
pub use self::sized::SizedHarness;
use crate::Result;
use crate::chunk::{Chunk, RowKind};
use crate::connector::{
    Barrier, MemorySource, PrintStyle, SinkAttempt, SinkCommitter, SinkConnector, SinkWriter,
    SourceConnector, WriterDistribution,
};
use crate::format::write::json_objects;
use crate::plan::{self, JobOutput, Plan, SourceTable, WatermarkClause};
use crate::runtime::{Driver, JobHandle, MicroBatchOutcome};
use crate::settings::Settings;
use crate::sql::{Script, SqlSession};
use crate::time::Millis;

/// The values of a row as JSON, with timestamps as their raw numbers.
pub type JsonRow = Vec<Value>;

#[derive(Clone, Default)]
pub struct QueryHarness {
    tables: Vec<Arc<SourceTable>>,
    settings: Vec<(String, String)>,
}

#[derive(Debug, Default)]
pub struct HarnessOutput {
    /// In the order in which the sink got them.
    pub changes: Vec<(bool, JsonRow)>,
    pub late_rows: u64,
    pub evicted_rows: u64,
    pub spilled_bytes: u64,
    pub peak_state_bytes: u64,
}

/// `BIGINT` columns, but for one named `ts`, which is a `TIMESTAMP(3)`.
pub fn integer_batch<const N: usize>(names: [&str; N], rows: &[[Option<i64>; N]]) -> RecordBatch {
    let column = |(index, name): (usize, &str)| {
        let values: ArrayRef = Arc::new(Int64Array::from_iter(rows.iter().map(|row| row[index])));
        let time = DataType::Timestamp(TimeUnit::Millisecond, None);
        (name.to_owned(), if name == "ts" { cast(&values, &time).unwrap() } else { values }, true)
    };
    RecordBatch::try_from_iter_with_nullable(names.into_iter().enumerate().map(column)).unwrap()
}

pub fn sorted(mut rows: Vec<JsonRow>) -> Vec<JsonRow> {
    rows.sort_by_cached_key(|row| serde_json::to_string(row).unwrap());
    rows
}

impl QueryHarness {
    /// In streaming mode.
    pub fn new() -> Self {
        Self::default().set("execution.runtime-mode", "streaming")
    }

    pub fn set(mut self, key: &str, value: &str) -> Self {
        self.settings.push((key.into(), value.into()));
        self
    }

    pub fn table(self, name: &str, rows: RecordBatch) -> Self {
        self.add(name, rows, None, None)
    }

    /// A table with `WATERMARK FOR ts`, so many milliseconds behind.
    pub fn table_with_watermark(self, name: &str, rows: RecordBatch, delay: i32) -> Self {
        self.add(name, rows, None, Some(delay))
    }

    pub fn changelog(self, name: &str, rows: RecordBatch, changes: Vec<RowKind>) -> Self {
        self.add(name, rows, Some(changes.into()), None)
    }

    fn add(self, name: &str, rows: RecordBatch, changes: Option<Arc<[RowKind]>>, delay: Option<i32>) -> Self {
        self.source(
            name,
            Arc::new(MemorySource { schema: rows.schema(), batches: vec![rows], changes }),
            delay,
        )
    }

    fn source(mut self, name: &str, source: Arc<dyn SourceConnector>, delay: Option<i32>) -> Self {
        let schema = source.schema();
        let event_time = delay.map(|delay| WatermarkClause {
            column: schema.index_of("ts").unwrap(),
            watermark: ident("ts") - lit(ScalarValue::new_interval_mdn(0, 0, i64::from(delay) * 1_000_000)),
            max_jump: None,
            ignore_nulls: false,
        });
        let columns =
            schema.fields().iter().map(|field| (field.name().clone(), ident(field.name()))).collect();
        self.tables.push(Arc::new(SourceTable::new(name.into(), source, columns, event_time).unwrap()));
        self
    }

    /// The settings that were set, over the defaults.
    pub fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        for (key, value) in &self.settings {
            settings.set(key, value).unwrap();
        }
        settings
    }

    /// The query's plan, with a sink that adds its rows to `into` exactly once.
    pub fn plan(&self, sql: &str, settings: &Settings, into: &CommittedRows) -> Result<Plan> {
        self.plan_into(sql, settings, |schema| Collect(schema, into.clone()))
    }

    /// The query's plan, with the sink that `sink` makes for the result's schema.
    fn plan_into<S: SinkConnector + 'static>(
        &self,
        sql: &str,
        settings: &Settings,
        sink: impl FnOnce(SchemaRef) -> S,
    ) -> Result<Plan> {
        let mut session = SqlSession::new(settings.clone(), PrintStyle::Json);
        for table in &self.tables {
            let scan = LogicalPlanBuilder::scan(format!("__{}", table.name), table.clone(), None)?;
            session.register_view(&table.name, scan.build()?);
        }
        let query = session.plan_query(&Script::new("trial", sql, &Default::default())?)?;
        let schema = plan::analyze(query.clone(), settings)?.schema().inner().clone();
        let fields = schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        let sink = sink(Arc::new(arrow::datatypes::Schema::new(fields.collect::<Vec<_>>())));
        Plan::new(vec![JobOutput::new("out", query, Arc::new(sink))], settings)
    }

    #[track_caller]
    pub fn run(&self, sql: &str, seed: u64) -> HarnessOutput {
        match self.try_run(sql, seed) {
            Ok(answer) => answer,
            Err(error) => panic!("seed {seed}: {sql}: {error}"),
        }
    }

    /// Runs in one partition and with no crash, for a test that depends on where micro-batches end.
    pub fn run_in_micro_batches_of(&self, rows: usize, sql: &str) -> HarnessOutput {
        let mut settings = self.settings();
        settings.parallelism = 1;
        settings.max_rows = Some(rows);
        let collected = CommittedRows::default();
        let plan = self.plan(sql, &settings, &collected).unwrap();
        let mut driver = Driver::start(plan, &settings, 1, &JobHandle::default()).unwrap();
        while driver.run_micro_batch(Millis(1_000_000)).unwrap() != MicroBatchOutcome::Done {}
        driver.finish().unwrap();
        HarnessOutput { changes: collected.changes(), ..HarnessOutput::default() }
    }

    /// The clock stands still.
    pub fn try_run(&self, sql: &str, seed: u64) -> Result<HarnessOutput> {
        let (mut rng, collected, mut answer) =
            (StdRng::seed_from_u64(seed), CommittedRows::default(), HarnessOutput::default());
        let mut settings = self.settings();
        settings.stores.register("memory://trial", Arc::new(InMemory::new()));
        settings.checkpoint_dir = Some("memory://trial/checkpoints".into());
        for crashes_left in (0..3).rev() {
            settings.parallelism = rng.random_range(1..=4);
            settings.max_rows = *[Some(1), Some(3), Some(7), Some(40), None].choose(&mut rng).unwrap();
            let control = JobHandle::default();
            let mut driver = Driver::start(self.plan(sql, &settings, &collected)?, &settings, 1, &control)?;
            let mut committed = control.report();
            let ended = loop {
                if driver.run_micro_batch(Millis(1_000_000))? == MicroBatchOutcome::Done {
                    driver.finish()?;
                    committed = control.report();
                    break true;
                }
                if rng.random_bool(0.15) {
                    driver.checkpoint()?;
                    committed = control.report();
                }
                if crashes_left > 0 && committed.checkpoints > 0 && rng.random_bool(0.15) {
                    break false;
                }
            };
            answer.late_rows += committed.late_rows;
            answer.evicted_rows += committed.evicted_rows;
            answer.spilled_bytes += committed.spilled_bytes;
            answer.peak_state_bytes = answer.peak_state_bytes.max(committed.peak_state_bytes);
            if ended {
                break;
            }
        }
        Ok(HarnessOutput { changes: collected.changes(), ..answer })
    }
}

impl HarnessOutput {
    /// The table that the changes leave, sorted. Taking back a row that is not there is a failure.
    #[track_caller]
    pub fn rows(&self) -> Vec<JsonRow> {
        let mut rows: Vec<JsonRow> = Vec::new();
        for (adds, row) in &self.changes {
            match rows.iter().rposition(|held| !adds && held == row) {
                Some(held) => drop(rows.swap_remove(held)),
                None if *adds => rows.push(row.clone()),
                None => panic!("{row:?} was taken back, and is not there"),
            }
        }
        sorted(rows)
    }

    pub fn only_appends(&self) -> bool {
        self.changes.iter().all(|(adds, _)| *adds)
    }
}

/// The rows that a job has committed, each with whether it is added or taken back.
#[derive(Clone, Debug, Default)]
pub struct CommittedRows(Arc<Mutex<Vec<(bool, JsonRow)>>>);

impl CommittedRows {
    pub fn changes(&self) -> Vec<(bool, JsonRow)> {
        self.0.lock().unwrap().clone()
    }

    /// Takes the rows of a checkpoint and the number of rows before them, so it can be repeated.
    fn publish(&self, prepared: Value) {
        let (before, rows): (usize, Vec<(bool, JsonRow)>) = serde_json::from_value(prepared).unwrap();
        self.0.lock().unwrap().splice(before.., rows);
    }
}

#[derive(Debug)]
struct Collect(SchemaRef, CommittedRows);

impl SinkConnector for Collect {
    fn schema(&self) -> SchemaRef {
        self.0.clone()
    }

    fn describe(&self) -> String {
        "memory".into()
    }

    fn identity(&self) -> String {
        self.describe()
    }

    fn accepts_changelog(&self) -> bool {
        true
    }

    fn distribution(&self) -> WriterDistribution {
        WriterDistribution::Single
    }

    fn open(&self, _: &SinkAttempt, restored: Option<Value>) -> Result<Box<dyn SinkCommitter>> {
        restored.into_iter().for_each(|prepared| self.1.publish(prepared));
        Ok(Box::new((self.1.clone(), Value::Null)))
    }

    fn writer(&self, _: &SinkAttempt, _: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Vec::new()))
    }
}

impl SinkWriter for Vec<(bool, JsonRow)> {
    fn write(&mut self, chunk: &Chunk, _: Millis) -> Result<()> {
        let raw = |(index, column): (usize, &ArrayRef)| match column.data_type() {
            DataType::Timestamp(..) => (format!("{index:03}"), cast(column, &DataType::Int64).unwrap(), true),
            _ => (format!("{index:03}"), column.clone(), true),
        };
        let batch =
            RecordBatch::try_from_iter_with_nullable(chunk.batch.columns().iter().enumerate().map(raw))?;
        for (row, object) in json_objects(&batch)?.iter().enumerate() {
            let values: serde_json::Map<String, Value> = serde_json::from_str(object).unwrap();
            self.push((
                chunk.row_kinds.as_ref().is_none_or(|changes| changes[row].is_addition()),
                values.into_values().collect(),
            ));
        }
        Ok(())
    }

    fn stage(&mut self, _: Barrier) -> Result<Value> {
        Ok(serde_json::to_value(std::mem::take(self)).unwrap())
    }
}

impl SinkCommitter for (CommittedRows, Value) {
    fn prepare(&mut self, staged: Vec<Value>, _: Barrier) -> Result<Value> {
        self.1 = serde_json::json!([self.0.0.lock().unwrap().len(), staged[0]]);
        Ok(self.1.clone())
    }

    fn commit(&mut self) -> Result<()> {
        self.0.publish(self.1.take());
        Ok(())
    }
}

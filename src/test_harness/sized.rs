//! Runs a query for one [`SizeCase`] of the shared sizes, and compares its result with a model's.
//!
//! The case's seed picks the lengths of splits and micro-batches, the parallelism, whether state spills, and
//! when the job stops at a checkpoint and resumes at another parallelism.

use std::sync::{Arc, Mutex};

use object_store::memory::InMemory;
use rand::prelude::*;

use super::events::{TestChangelog, TestEvent};
use super::integer_sink::{IntegerChange, IntegerRow, IntegerSink};
use super::sizes::{KeyCount, SizeCase};
use super::uneven_source::UnevenSource;
use super::{QueryHarness, integer_batch};
use crate::Result;
use crate::chunk::RowKind;
use crate::connector::MemorySource;
use crate::runtime::{Driver, JobHandle, MicroBatchOutcome};
use crate::settings::RuntimeMode;
use crate::time::Millis;

pub struct SizedHarness {
    case: SizeCase,
    mode: RuntimeMode,
    trial: QueryHarness,
    /// The most micro-batches that any table is read in.
    micro_batches: usize,
}

pub struct SizedOutput {
    /// The case, the mode and the query, for the message of a failure.
    context: String,
    changes: Vec<IntegerChange>,
    late_rows: u64,
}

impl SizedHarness {
    pub fn new(case: SizeCase, mode: RuntimeMode) -> Self {
        Self { case, mode, trial: QueryHarness::default(), micro_batches: 1 }
    }

    pub fn table(self, name: &str, events: &[TestEvent]) -> Self {
        self.add(name, events, None, None, None)
    }

    /// A table with `WATERMARK FOR ts`, so many milliseconds behind.
    pub fn table_with_watermark(self, name: &str, events: &[TestEvent], delay: i64) -> Self {
        self.add(name, events, None, None, Some(delay))
    }

    pub fn changelog(self, name: &str, changelog: &TestChangelog) -> Self {
        self.add(name, &changelog.rows, Some(&changelog.changes), None, None)
    }

    /// A table in which each change replaces or deletes the row with its `k`.
    pub fn upserts(self, name: &str, changelog: &TestChangelog) -> Self {
        self.add(name, &changelog.rows, Some(&changelog.changes), Some(vec![1]), None)
    }

    fn add(
        mut self,
        name: &str,
        events: &[TestEvent],
        changes: Option<&[RowKind]>,
        upsert_key: Option<Vec<usize>>,
        delay: Option<i64>,
    ) -> Self {
        let values: Vec<_> =
            events.iter().map(|event| [Some(event.id), event.k, event.v, Some(event.ts)]).collect();
        let rows = integer_batch(["id", "k", "v", "ts"], &values);
        let mut rng = self.case.rng(name);
        let mut batches = Vec::new();
        let mut micro_batch_ends = Vec::new();
        let mut end = 0;
        for length in self.case.chunk_lengths(events.len(), &mut rng) {
            batches.push(rows.slice(end, length));
            end += length;
            if end == events.len() || rng.random_ratio(2, 3) {
                micro_batch_ends.push(end);
            }
        }
        self.micro_batches = self.micro_batches.max(micro_batch_ends.len());
        let splits = MemorySource { schema: rows.schema(), batches, changes: changes.map(Arc::from) };
        let source = Arc::new(UnevenSource { splits, micro_batch_ends, upsert_key });
        self.trial = self.trial.source(name, source, delay.map(|delay| delay as i32));
        self
    }

    /// Runs a query in which the text between `[` and `]` is left out if the case has no key.
    #[track_caller]
    pub fn run(&self, template: &str) -> SizedOutput {
        let parts = template.split(['[', ']']).enumerate();
        let has_key = self.case.keys != KeyCount::None;
        let sql: String =
            parts.filter(|(index, _)| has_key || index % 2 == 0).map(|(_, part)| part).collect();
        let context = format!("{:?} in {:?} mode: {sql}", self.case, self.mode);
        match self.try_run(&sql, context.clone()) {
            Ok(answer) => answer,
            Err(error) => panic!("{context}: {error}"),
        }
    }

    fn try_run(&self, sql: &str, context: String) -> Result<SizedOutput> {
        let mut rng = self.case.rng(sql);
        let mut settings = self.trial.settings();
        settings.mode = Some(self.mode);
        settings.stores.register("memory://trial", Arc::new(InMemory::new()));
        settings.checkpoint_dir = Some("memory://trial/checkpoints".into());
        // A few bytes for each row are less than any operator keeps, so one run in three spills.
        settings.memory_limit =
            Some(if rng.random_ratio(1, 3) { 8 * self.case.size as u64 + 1 } else { 1 << 32 });
        let changes = Arc::new(Mutex::new(Vec::new()));
        let mut late_rows = 0;
        // Half of the runs reach their end before this.
        let mut stop_after = Some(rng.random_range(1..=2 * self.micro_batches));
        loop {
            // With one partition, a chunk keeps the exact length that the case gives it.
            settings.parallelism = *[1, 1, 1, 2, 3, 5].choose(&mut rng).unwrap();
            let sink = |schema| IntegerSink { schema, changes: changes.clone() };
            let control = JobHandle::default();
            let mut driver =
                Driver::start(self.trial.plan_into(sql, &settings, sink)?, &settings, 1, &control)?;
            if run_micro_batches(&mut driver, stop_after.take().unwrap_or(usize::MAX))? {
                driver.finish()?;
                late_rows += control.report().late_rows;
                let changes = std::mem::take(&mut *changes.lock().unwrap());
                return Ok(SizedOutput { context, changes, late_rows });
            }
            driver.checkpoint()?;
            late_rows += control.report().late_rows;
        }
    }
}

/// Runs at most so many micro-batches, and returns whether the job is done.
fn run_micro_batches(driver: &mut Driver, most: usize) -> Result<bool> {
    for _ in 0..most {
        if driver.run_micro_batch(Millis(1_000_000))? == MicroBatchOutcome::Done {
            return Ok(true);
        }
    }
    Ok(false)
}

impl SizedOutput {
    /// Checks the rows that the changes leave, in any order. Taking back a row that is not there is a failure.
    #[track_caller]
    pub fn assert_rows(&self, expected: &[IntegerRow]) -> &Self {
        let mut surplus = foldhash::HashMap::<&IntegerRow, i64>::default();
        surplus.reserve(expected.len());
        for IntegerChange { adds, row } in &self.changes {
            let copies = surplus.entry(row).or_default();
            *copies += if *adds { 1 } else { -1 };
            assert!(*copies >= 0, "{row:?} was taken back, and is not there\n{}", self.context);
        }
        for row in expected {
            *surplus.entry(row).or_default() -= 1;
        }
        let mut wrong: Vec<_> = surplus.into_iter().filter(|(_, copies)| *copies != 0).collect();
        wrong.sort_unstable();
        assert!(
            wrong.is_empty(),
            "{} rows differ. The first, with the copies too many or too few: {:?}\n{}",
            wrong.len(),
            &wrong[..wrong.len().min(6)],
            self.context
        );
        self
    }

    /// Checks that exactly these rows were added, in this order.
    #[track_caller]
    pub fn assert_rows_in_order(&self, expected: &[IntegerRow]) -> &Self {
        for (place, (change, expected)) in self.changes.iter().zip(expected).enumerate() {
            assert_eq!(&change.row, expected, "at row {place}\n{}", self.context);
        }
        assert_eq!(self.changes.len(), expected.len(), "{}", self.context);
        self.assert_only_appends()
    }

    #[track_caller]
    pub fn assert_only_appends(&self) -> &Self {
        assert!(self.changes.iter().all(|change| change.adds), "a row was taken back\n{}", self.context);
        self
    }

    #[track_caller]
    pub fn assert_late_rows(&self, expected: usize) -> &Self {
        assert_eq!(self.late_rows, expected as u64, "late rows\n{}", self.context);
        self
    }
}

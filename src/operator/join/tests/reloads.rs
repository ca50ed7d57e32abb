//! Tests of a lookup join whose table is read again, on a clock that the test moves.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use rand::prelude::*;

use crate::Result;
use crate::connector::{
    MemorySource, ReloadSchedule, ResumePoint, ScanRequest, SourceConnector, SourceReader,
};
use crate::plan::SourceTable;
use crate::runtime::{Driver, JobHandle, MicroBatchOutcome};
use crate::test_harness::{CommittedRows, QueryHarness, checkpoint_in_memory, integer_batch};
use crate::time::Millis;

const KEYS: i64 = 5;

/// A table that has other rows each time that it is opened. Its `version` counts those times from 0.
#[derive(Debug)]
struct ChangingTable {
    opened: AtomicI64,
    /// The number of rows of each key.
    copies: i64,
}

impl ChangingTable {
    /// Each version lacks one of the keys.
    fn version(&self, version: i64) -> MemorySource {
        let keys = (0..self.copies * KEYS).map(|row| row % KEYS).filter(|key| *key != version % KEYS);
        let rows =
            integer_batch(["k", "version"], &keys.map(|key| [Some(key), Some(version)]).collect::<Vec<_>>());
        MemorySource { schema: rows.schema(), batches: vec![rows], row_kinds: None }
    }
}

impl SourceConnector for ChangingTable {
    fn schema(&self) -> SchemaRef {
        self.version(0).schema
    }

    fn describe(&self) -> String {
        "a changing table".into()
    }

    fn identity(&self) -> String {
        self.describe()
    }

    fn is_bounded(&self) -> bool {
        true
    }

    fn open(&self, request: ScanRequest, resume: Option<ResumePoint>) -> Result<Box<dyn SourceReader>> {
        self.version(self.opened.fetch_add(1, Ordering::Relaxed)).open(request, resume)
    }
}

/// Runs the join to its end, with checkpoints and up to two crashes. The clock moves 10 ms in each micro-batch.
fn run(harness: &QueryHarness, rng: &mut SmallRng) -> CommittedRows {
    let sql = "SELECT s.id, t.version FROM s LEFT JOIN t FOR SYSTEM_TIME AS OF PROCTIME() ON s.k = t.k";
    let committed = CommittedRows::default();
    let mut settings = harness.settings();
    checkpoint_in_memory(&mut settings);
    settings.memory_limit = Some(*[1, 1 << 30].choose(rng).unwrap());
    let mut clock = (1..).map(|micro_batch| Millis(10 * micro_batch));
    for crashes in 0.. {
        settings.parallelism = rng.random_range(1..=3);
        settings.micro_batch_max_rows = Some(rng.random_range(2..8));
        let plan = harness.plan(sql, &settings, &committed).unwrap();
        let mut driver = Driver::start(plan, &settings, 1, &JobHandle::default()).unwrap();
        while crashes == 2 || !rng.random_ratio(1, 25) {
            if driver.run_micro_batch(clock.next().unwrap()).unwrap() == MicroBatchOutcome::Done {
                driver.finish().unwrap();
                return committed;
            }
            if rng.random_ratio(1, 5) {
                driver.checkpoint().unwrap();
            }
        }
    }
    unreachable!()
}

#[test]
fn each_row_meets_one_whole_version_of_the_table() {
    const STREAM_ROWS: i64 = 300;
    for seed in 0..12 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let copies = rng.random_range(1..=4);
        let mut table =
            SourceTable::unnamed("t", Arc::new(ChangingTable { opened: AtomicI64::new(0), copies }));
        table.reload = Some(ReloadSchedule::FixedDelay(Duration::from_millis(50)));
        let stream: Vec<_> = (0..STREAM_ROWS).map(|id| [Some(id), Some(id % KEYS)]).collect();
        let harness = QueryHarness::new().table("s", integer_batch(["id", "k"], &stream)).source_table(table);

        let mut versions_by_id = BTreeMap::<i64, Vec<Option<i64>>>::new();
        for change in run(&harness, &mut rng).changes() {
            assert!(change.is_addition);
            versions_by_id.entry(change.row[0].as_i64().unwrap()).or_default().push(change.row[1].as_i64());
        }
        assert!(versions_by_id.keys().copied().eq(0..STREAM_ROWS), "seed {seed}");
        let mut latest = 0;
        let mut unmatched_rows = 0;
        for (id, versions) in versions_by_id {
            let Some(version) = versions[0] else {
                assert_eq!(versions.len(), 1, "seed {seed}, row {id}");
                unmatched_rows += 1;
                continue;
            };
            assert_eq!(versions, vec![Some(version); copies as usize], "seed {seed}, row {id}");
            assert!(version >= latest && version % KEYS != id % KEYS, "seed {seed}, row {id}");
            latest = version;
        }
        assert!(latest >= 2, "seed {seed}: the table was read {} times", latest + 1);
        // One key in five is missing at any time. More would be, if rows met a table that is still loading.
        assert!((40..=80).contains(&unmatched_rows), "seed {seed}: {unmatched_rows} rows had no match");
    }
}

//! The size of the operator's state, in memory, on disk and in checkpoints.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use rand::prelude::*;

use crate::Result;
use crate::chunk::Chunk;
use crate::operator::policy::{
    DeltaPolicy, DeltaThreshold, EvictionPolicy, FiringRows, PartitionLimit, PolicyWindowOperator,
    PolicyWindowSpec, TriggerPolicy,
};
use crate::operator::{Downstream, Operator, Progress, RejectReason};
use crate::state::{Run, SpillDisk, StateSnapshot};
use crate::test_harness::integer_batch;
use crate::time::{Millis, Watermark};

#[derive(Default)]
struct Seen {
    now: Millis,
    keys: Vec<i64>,
    values: Vec<i64>,
    evicted: usize,
}

impl Seen {
    /// The values of each key in order. The keys that one timer fires come in no fixed order.
    fn by_key(&self) -> BTreeMap<i64, Vec<i64>> {
        let mut by_key = BTreeMap::<i64, Vec<i64>>::new();
        for (key, value) in self.keys.iter().zip(&self.values) {
            by_key.entry(*key).or_default().push(*value);
        }
        by_key
    }
}

impl Downstream for Seen {
    fn emit(&mut self, chunk: Chunk) -> Result<()> {
        self.keys.extend(chunk.batch.column(0).as_primitive::<Int64Type>().values());
        self.values.extend(chunk.batch.column(1).as_primitive::<Int64Type>().values());
        Ok(())
    }

    fn reject(&mut self, _: RejectReason, rows: &Chunk) -> Result<()> {
        self.evicted += rows.len();
        Ok(())
    }

    fn now(&self) -> Millis {
        self.now
    }
}

struct Rig(PolicyWindowOperator<FiringRows>, Seen);

impl Rig {
    fn sliding(size: EvictionPolicy, every: TriggerPolicy, limit: Option<PartitionLimit>) -> Self {
        Self::new(size, Some(every), limit)
    }

    fn new(size: EvictionPolicy, every: Option<TriggerPolicy>, limit: Option<PartitionLimit>) -> Self {
        let rules = PolicyWindowSpec {
            input: integer_batch(["k", "v"], &[]).schema(),
            user_columns: 2,
            key: vec![0],
            eviction: size,
            trigger: every,
            emits_partial: false,
            limit,
            emits_evicted: false,
            skips_bad_records: false,
        };
        let outlet = FiringRows::new(integer_batch(["k", "v", "window_id"], &[]).schema());
        Self(PolicyWindowOperator::new(Arc::new(rules), outlet, 0, 1).unwrap(), Seen::default())
    }

    /// One micro-batch, in which a value's key is its remainder by `keys`.
    fn feed(&mut self, now: i64, values: Range<i64>, keys: i64) {
        let rows: Vec<_> = values.map(|v| [Some(v % keys), Some(v)]).collect();
        self.feed_rows(now, &rows);
    }

    fn feed_rows(&mut self, now: i64, rows: &[[Option<i64>; 2]]) {
        self.1.now = Millis(now);
        self.0.process(0, integer_batch(["k", "v"], rows).into(), &mut self.1).unwrap();
        let progress = Progress { watermark: Watermark::START, inputs: &[], now: self.1.now };
        self.0.advance(progress, &mut self.1).unwrap();
    }

    fn checkpoint(&mut self) -> Vec<Run> {
        let mut snapshot = StateSnapshot::default();
        self.0.checkpoint(&mut snapshot).unwrap();
        snapshot.entries.into_iter().map(|(_, run)| run).collect()
    }

    /// Goes on from a checkpoint of `other`, and from what that has emitted.
    fn resume_from(&mut self, mut other: Self) {
        let mut snapshot = StateSnapshot::default();
        other.0.checkpoint(&mut snapshot).unwrap();
        for (label, run) in snapshot.entries {
            self.0.restore(label.table, run.read_all().unwrap()).unwrap();
        }
        self.0.resume(Progress { watermark: Watermark::START, inputs: &[], now: other.1.now }).unwrap();
        self.1 = other.1;
    }
}

#[test]
fn endless_new_keys_take_flat_memory() {
    let by_count = Rig::sliding(
        EvictionPolicy::Count(3),
        TriggerPolicy::Count(1),
        Some(PartitionLimit::PartitionCount(100)),
    );
    let by_time = Rig::sliding(EvictionPolicy::Time(2), TriggerPolicy::Count(1), None);
    for (mut rig, evicted) in [(by_count, 54 * 8192 - 100), (by_time, 0)] {
        let feed = |batch| {
            rig.feed(batch, batch * 8192..(batch + 1) * 8192, i64::MAX);
            rig.checkpoint();
            rig.0.state_bytes()
        };
        // These are enough rows for two compactions, of which the first comes after some 20 micro-batches.
        let sizes: Vec<usize> = (0..54).map(feed).collect();
        assert!(
            sizes[24..].iter().max().unwrap() < &(3 * sizes[..24].iter().max().unwrap() / 2),
            "{sizes:?}"
        );
        assert_eq!(rig.1.evicted, evicted);
    }
}

#[test]
fn a_checkpoint_writes_only_what_changed() {
    let mut rig = Rig::sliding(EvictionPolicy::Count(50), TriggerPolicy::Count(1), None);
    rig.feed(0, 0..10_000, 1000);
    let written: HashSet<_> = rig.checkpoint().iter().map(Run::id).collect();
    rig.feed(0, 0..5, 1000);
    let new = rig.checkpoint().into_iter().filter(|run| !written.contains(&run.id()));
    // The rows, their partitions, and the two counters.
    assert_eq!(new.map(|run| run.num_rows()).collect::<Vec<_>>(), [5, 5, 2]);
}

#[test]
fn spilled_rows_fire_as_they_would_from_memory() {
    let [mut kept, mut spilled] =
        [(); 2].map(|()| Rig::sliding(EvictionPolicy::Count(40), TriggerPolicy::Count(30), None));
    let disk = SpillDisk::default();
    for batch in 0..30 {
        [&mut kept, &mut spilled].into_iter().for_each(|rig| rig.feed(0, batch * 100..batch * 100 + 100, 7));
        let before = spilled.0.state_bytes();
        spilled.0.spill(0, &disk).unwrap();
        assert!(spilled.0.state_bytes() < before);
    }
    assert_eq!(kept.1.values.len(), 7 * 13 * 40);
    assert_eq!(kept.1.values, spilled.1.values);
}

#[test]
fn an_overdue_timer_fires_once_on_the_rows_of_its_time() {
    let mut rig = Rig::sliding(EvictionPolicy::Time(5), TriggerPolicy::Time(5), None);
    for (now, values) in [(0, 0..1), (23, 1..2), (24, 2..3), (25, 3..4)] {
        rig.feed(now, values, 1);
    }
    assert_eq!(rig.1.values, [0, 1, 2]);
}

#[test]
fn compactions_change_no_firing_under_any_policy() {
    let delta = |gap| DeltaPolicy { column: 1, threshold: DeltaThreshold::Exact(gap) };
    let sizes = [EvictionPolicy::Count(4), EvictionPolicy::Delta(delta(9)), EvictionPolicy::Time(3)];
    let triggers = [
        None,
        Some(TriggerPolicy::Count(2)),
        Some(TriggerPolicy::Delta(delta(2))),
        Some(TriggerPolicy::Time(2)),
    ];
    let age = PartitionLimit::PartitionAge(Duration::from_millis(4));
    let limits =
        [None, Some(age), Some(PartitionLimit::PartitionCount(4)), Some(PartitionLimit::TupleCount(12))];
    let mut rng = StdRng::seed_from_u64(1);
    for size in sizes {
        for every in triggers {
            for limit in limits {
                check_compactions(
                    || Rig::new(size, every, limit),
                    &mut rng,
                    &format!("{size:?} {every:?} {limit:?}"),
                );
            }
        }
    }
}

/// Compares an operator that is never compacted with one that often is, and that also resumes from checkpoints.
fn check_compactions(new_rig: impl Fn() -> Rig, rng: &mut StdRng, policies: &str) {
    let mut plain = new_rig();
    let mut compacted = new_rig();
    for now in 0..40 {
        let mut rows = Vec::new();
        for _ in 0..rng.random_range(1..8) {
            let key = if rng.random() { -1 } else { now / 4 + rng.random_range(0..4) };
            rows.push([Some(key), Some(2 * now + rng.random_range(-6..6))]);
        }
        plain.feed_rows(now, &rows);
        compacted.feed_rows(now, &rows);
        if rng.random() {
            compacted.0.compact(&mut compacted.1).unwrap();
        }
        if rng.random() {
            compacted.checkpoint();
        }
        if now % 13 == 12 {
            let earlier = std::mem::replace(&mut compacted, new_rig());
            compacted.resume_from(earlier);
        }
    }
    assert!(!plain.1.values.is_empty(), "{policies}");
    assert_eq!(compacted.1.by_key(), plain.1.by_key(), "{policies}");
    assert_eq!(compacted.1.evicted, plain.1.evicted, "{policies}");
}

//! The policies of a `TUMBLE_BY` or `SLIDE_BY` window, in terms of the columns of its input.

use std::time::Duration;

use arrow::datatypes::SchemaRef;

use super::delta::DeltaThreshold;

/// The configuration of a policy window. Each key has a window of its own.
#[derive(Clone, Debug)]
pub struct PolicyWindowSpec {
    pub input_schema: SchemaRef,
    /// The number of leading input columns that are the user's. The rest were computed for the policies.
    pub user_columns: usize,
    /// The columns of `PARTITION BY`.
    pub key: Vec<usize>,
    /// The argument `size`.
    pub eviction: EvictionPolicy,
    /// The argument `every` of a sliding window. `None` makes the window tumbling.
    pub trigger: Option<TriggerPolicy>,
    /// Whether a window fires before it is full: a sliding one on any trigger, and a tumbling one at the end of
    /// the input.
    pub emits_partial: bool,
    pub limit: Option<PartitionLimit>,
    /// Whether the window of a key that `limit` evicts fires, instead of having its rows rejected.
    pub emits_evicted: bool,
    /// Whether a row whose `DELTA` value is null or NaN is rejected, instead of failing the job.
    pub skips_bad_records: bool,
}

/// What takes rows out of a window. A sliding window drops its oldest rows, and a tumbling one fires and starts empty.
#[derive(Clone, Copy, Debug)]
pub enum EvictionPolicy {
    /// The window holds this many rows.
    Count(u64),
    /// The window holds rows that the newest one exceeds by at most the threshold.
    Delta(DeltaPolicy),
    /// The window holds this many milliseconds of processing time.
    Time(i64),
    /// A row for which this column is true ends the windows of all keys, and is in none. Tumbling windows only.
    Punctuation(usize),
}

/// What fires a sliding window.
#[derive(Clone, Copy, Debug)]
pub enum TriggerPolicy {
    /// Every so many rows of a key.
    Count(u64),
    /// A row that exceeds the one that last triggered by more than the threshold.
    Delta(DeltaPolicy),
    /// Every so many milliseconds of processing time.
    Time(i64),
}

/// `DELTA(column, threshold)`, which compares a new row's value in a column with an older row's.
#[derive(Clone, Copy, Debug)]
pub struct DeltaPolicy {
    pub column: usize,
    pub threshold: DeltaThreshold,
}

/// Bounds the state by evicting whole windows, those of the least recently used keys first. A *partition* here is
/// one key of `PARTITION BY`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PartitionLimit {
    /// How long a key is kept after its last row.
    PartitionAge(Duration),
    /// The most keys.
    PartitionCount(u64),
    /// The most rows in all windows together.
    TupleCount(u64),
}

impl PartitionLimit {
    /// The name of the SQL argument.
    pub fn name(self) -> &'static str {
        match self {
            Self::PartitionAge(_) => "partition_age",
            Self::PartitionCount(_) => "partition_count",
            Self::TupleCount(_) => "tuple_count",
        }
    }
}

impl PolicyWindowSpec {
    pub(super) fn is_sliding(&self) -> bool {
        self.trigger.is_some()
    }

    /// The period in milliseconds of the one timer that fires the windows of all keys, if there is one.
    pub fn timer_period(&self) -> Option<i64> {
        match (self.eviction, self.trigger) {
            (EvictionPolicy::Time(period), None) | (_, Some(TriggerPolicy::Time(period))) => Some(period),
            _ => None,
        }
    }

    /// For how many milliseconds a sliding window keeps a row, if it evicts by time.
    pub fn max_row_age(&self) -> Option<i64> {
        match self.eviction {
            EvictionPolicy::Time(age) if self.is_sliding() => Some(age),
            _ => None,
        }
    }

    /// The delta by which a sliding window evicts rows, if it has one.
    pub fn evicting_delta(&self) -> Option<DeltaPolicy> {
        match self.eviction {
            EvictionPolicy::Delta(delta) if self.is_sliding() => Some(delta),
            _ => None,
        }
    }

    /// The delta that fires a window, if it has one: the size of a tumbling window, or a sliding one's trigger.
    pub fn firing_delta(&self) -> Option<DeltaPolicy> {
        match (self.eviction, self.trigger) {
            (EvictionPolicy::Delta(delta), None) | (_, Some(TriggerPolicy::Delta(delta))) => Some(delta),
            _ => None,
        }
    }

    /// The column of [`EvictionPolicy::Punctuation`], if that is the policy.
    pub fn punctuation_column(&self) -> Option<usize> {
        match self.eviction {
            EvictionPolicy::Punctuation(column) => Some(column),
            _ => None,
        }
    }

    /// Whether any policy depends on processing time.
    pub fn reads_clock(&self) -> bool {
        self.timer_period().is_some()
            || self.max_row_age().is_some()
            || matches!(self.limit, Some(PartitionLimit::PartitionAge(_)))
    }

    /// Whether a row can act on the windows of other keys, so that one operator has to see all rows.
    pub fn spans_keys(&self) -> bool {
        self.punctuation_column().is_some()
            || matches!(self.limit, Some(PartitionLimit::PartitionCount(_) | PartitionLimit::TupleCount(_)))
    }
}

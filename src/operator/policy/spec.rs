//! The policies of a window, in terms of the columns of its input.

use std::time::Duration;

use arrow::datatypes::SchemaRef;

use super::DeltaThreshold;

#[derive(Clone, Debug)]
pub struct PolicyWindowSpec {
    pub input: SchemaRef,
    /// The leading columns that are the user's. The rest were computed for the policies.
    pub user_columns: usize,
    pub key: Vec<usize>,
    pub eviction: EvictionPolicy,
    /// A tumbling window has none.
    pub trigger: Option<TriggerPolicy>,
    pub emits_partial: bool,
    pub limit: Option<PartitionLimit>,
    pub emits_evicted: bool,
    /// Whether a row without a `DELTA` value is skipped and counted, rather than an error.
    pub skips_bad_records: bool,
}

/// What takes rows out of a window. Times are in milliseconds.
#[derive(Clone, Copy, Debug)]
pub enum EvictionPolicy {
    Count(u64),
    Delta(DeltaPolicy),
    Time(i64),
    /// A row for which this column is true.
    Punctuation(usize),
}

/// What fires a sliding window.
#[derive(Clone, Copy, Debug)]
pub enum TriggerPolicy {
    Count(u64),
    Delta(DeltaPolicy),
    Time(i64),
}

#[derive(Clone, Copy, Debug)]
pub struct DeltaPolicy {
    pub column: usize,
    pub threshold: DeltaThreshold,
}

/// A partition eviction policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PartitionLimit {
    PartitionAge(Duration),
    PartitionCount(u64),
    TupleCount(u64),
}

impl PartitionLimit {
    pub fn name(self) -> &'static str {
        match self {
            Self::PartitionAge(_) => "partition_age",
            Self::PartitionCount(_) => "partition_count",
            Self::TupleCount(_) => "tuple_count",
        }
    }
}

impl PolicyWindowSpec {
    /// The period of the one timer that fires all partitions.
    pub fn timer_period(&self) -> Option<i64> {
        match (self.eviction, self.trigger) {
            (EvictionPolicy::Time(period), None) | (_, Some(TriggerPolicy::Time(period))) => Some(period),
            _ => None,
        }
    }

    /// How long a sliding window keeps a row.
    pub fn row_age(&self) -> Option<i64> {
        match (self.eviction, self.trigger) {
            (EvictionPolicy::Time(age), Some(_)) => Some(age),
            _ => None,
        }
    }

    /// The delta by which a sliding window evicts.
    pub fn evicting_delta(&self) -> Option<DeltaPolicy> {
        match (self.eviction, self.trigger) {
            (EvictionPolicy::Delta(delta), Some(_)) => Some(delta),
            _ => None,
        }
    }

    /// The delta that flushes or fires a window.
    pub fn firing_delta(&self) -> Option<DeltaPolicy> {
        match (self.eviction, self.trigger) {
            (EvictionPolicy::Delta(delta), None) | (_, Some(TriggerPolicy::Delta(delta))) => Some(delta),
            _ => None,
        }
    }

    pub fn punctuation_column(&self) -> Option<usize> {
        if let EvictionPolicy::Punctuation(column) = self.eviction { Some(column) } else { None }
    }

    pub fn reads_clock(&self) -> bool {
        self.timer_period().or(self.row_age()).is_some()
            || matches!(self.limit, Some(PartitionLimit::PartitionAge(_)))
    }

    /// Whether a row can act on other keys, so that one operator has to see all rows.
    pub fn spans_keys(&self) -> bool {
        self.punctuation_column().is_some()
            || matches!(self.limit, Some(PartitionLimit::PartitionCount(_) | PartitionLimit::TupleCount(_)))
    }
}

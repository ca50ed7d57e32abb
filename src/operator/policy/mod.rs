//! Windows that open and close by counts, deltas, processing time and markers, one for each key.
//!
//! Rows are appended to a [`log::NumberedRows`] and never move. [`members::Members`] links those of each key and
//! applies the policies to row numbers alone. An [`output::Outlet`] then turns a batch of firings into
//! columns: their rows, or their aggregates.

mod delta;
mod keys;
mod log;
mod members;
mod operator;
mod output;
mod per_firing;
mod recency;
mod spec;
mod tree_aggregator;
mod two_stacks;

pub use delta::DeltaThreshold;
pub use operator::PolicyWindowOperator;
pub use output::{FiringAggregates, FiringOutput, FiringRows};
pub use per_firing::PerFiringOperator;
pub use spec::{DeltaPolicy, EvictionPolicy, PartitionLimit, PolicyWindowSpec, TriggerPolicy};
pub use tree_aggregator::SegmentTreeAggregator;
pub use two_stacks::TwoStacksAggregator;

#[cfg(all(test, feature = "sql"))]
mod tests;

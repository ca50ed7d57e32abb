//! Policy windows (`TUMBLE_BY` and `SLIDE_BY`): one window for each key, whose rows are evicted and which fires by
//! counts, deltas, processing time or punctuation, as in IBM Streams.
//!
//! The [`PolicyWindowOperator`] appends rows to a log and gives each key an id. The `membership` module applies the
//! policies to those numbers alone, and reports each *firing*: a window's rows at the moment when it is emitted. A
//! [`FiringOutput`] then turns a batch of firings into columns, either their rows or their aggregates.

mod delta;
mod emitter;
mod key_dictionary;
mod log;
mod membership;
mod operator;
mod output;
mod per_firing;
mod spec;
#[cfg(all(test, feature = "sql"))]
mod tests;
mod tree_aggregator;
mod two_stacks;

pub use delta::DeltaThreshold;
pub use operator::PolicyWindowOperator;
pub use output::{FiringAggregates, FiringOutput, FiringRows};
pub use per_firing::PerFiringOperator;
pub use spec::{DeltaPolicy, EvictionPolicy, PartitionLimit, PolicyWindowSpec, TriggerPolicy};
pub use tree_aggregator::SegmentTreeAggregator;
pub use two_stacks::TwoStacksAggregator;

//! Row order: makes every result that depends on the order of rows the same at any parallelism and in both modes.
//!
//! Three things decide it. They answer different questions:
//!
//! | What | Question | Derived | Who asks |
//! |---|---|---|---|
//! | [`PlannedStream::ordered`](super::stream::PlannedStream::ordered) | Do these rows *have* an arrival order that holds at every parallelism? | Bottom-up, as each node is lowered | A step that breaks ties: by arrival if they do, and by value if not |
//! | `is_ordered_within_sessions`, in [`session`] | Do they have one at least *within each session*? | On demand, from the logical plan | A rank or an `OVER` whose partitions are sessions, where `ordered` is false |
//! | [`OrderRequirements`] | Does a later step *need* the rows of this node in one order? | Top-down, before any node is lowered | Lowering, which then sorts the node's rows |
//!
//! A scan is `ordered`, and the steps that take each row on its own keep that. Most exchanges by key lose it, as does a
//! union. A step that only breaks ties can do without it, and so needs no sort. `FIRST_VALUE`, `LISTAGG` or a policy
//! window cannot, so the nearest node below it that loses the order is sorted:
//!
//! | Node | Its rows are ordered by their window's end, then by | Module |
//! |---|---|---|
//! | Aggregate | The keys | [`sort_keys`], [`sort`] |
//! | Rank, `OVER` or sort | The `ORDER BY`, then the `PARTITION BY` | [`sort_keys`], [`sort`] |
//! | `MATCH_RECOGNIZE` | The time of the match, then the `PARTITION BY` | [`sort_keys`], [`sort`] |
//! | Join | The arrival of the left row, then that of the right | [`join`] |
//!
//! That sort does not set `ordered`: a later step that breaks ties still does so by value.
//!
//! Rows that a watermark or the end of the input completes go through the sort right after the node. Other rows cannot,
//! so an updating aggregate that reads them gets their sort keys as columns, and sorts each group that changes
//! ([`group_sort`]). A policy window takes such rows as they come, and so does any step after a join that neither
//! windows nor the input's end bound.
//!
//! Under plan version 1, [`OrderRequirements`] is empty, so none of these sorts is added.
//!
//! All this is planning. At run time, a step that relies on the order of its input says so with
//! [`StepNeeds::ARRIVAL_ORDER`](crate::plan::StepNeeds::ARRIVAL_ORDER), which keeps its sources from reading out of order.

mod group_sort;
mod join;
mod requirements;
mod session;
mod sort;
mod sort_keys;

pub use join::SEQUENCE_COLUMN;
pub use requirements::OrderRequirements;

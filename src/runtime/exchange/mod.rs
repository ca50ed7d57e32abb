//! Moves rows from one stage to the next.
//!
//! A task's `partitioner` cuts each chunk into a `block` for each partition of the next stage. When the stage ends, the
//! `shuffle` sends the blocks whose partitions are on other processes.

pub(super) mod block;
pub mod partitioner;
pub(super) mod shuffle;

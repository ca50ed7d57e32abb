//! TODO: say what this module is for.

pub mod block;
pub mod partitioner;
pub mod shuffle;

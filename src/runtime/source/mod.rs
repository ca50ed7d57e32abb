//! TODO: say what this module is for.

mod assigner;
mod batch_size;
pub mod coordinator;
pub mod split_queue;
mod watermark;

//! TODO: say what this module is for.

pub mod read;
pub mod write;

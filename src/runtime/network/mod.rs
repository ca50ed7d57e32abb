//! TODO: say what this module is for.

pub mod command;
pub mod message;
pub mod placement;

//! TODO: say what this module is for.

pub mod custom;
pub mod label;
pub mod policy;
pub mod temporal;
pub mod window;

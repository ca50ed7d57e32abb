//! The streaming nodes that the front ends add to DataFusion's logical plans, as extension nodes.

pub mod custom;
pub(super) mod extension;
pub mod label;
pub mod policy;
pub mod temporal;
pub mod window;

//! Operators that run the user's own Rust code.

pub mod clock;
pub mod codec;
pub mod combine;
pub mod convert;
mod enum_columns;
pub mod exact;
pub mod firings;
pub mod fold;
pub mod kept;
pub mod keyed;
pub mod legacy_layout;
pub mod nested_options;
pub mod panes;
pub mod rows;

use std::sync::Arc;

use super::window::TimeDomain;
use crate::settings::{RuntimeMode, Settings};

/// Where one partition of an operator stands in its job.
#[derive(Clone)]
pub struct OperatorContext {
    pub partition: usize,
    pub parallelism: usize,
    pub mode: RuntimeMode,
    pub settings: Arc<Settings>,
    /// For each column of each input, the time that it is, if any.
    pub domains: Vec<Vec<Option<TimeDomain>>>,
}

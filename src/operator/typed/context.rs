//! What an operator of the Rust API learns about its job when it is built.

use std::sync::Arc;

use crate::operator::window::TimeDomain;
use crate::settings::{RuntimeMode, Settings};

/// Describes one partition of a step to the function that builds its operator.
#[derive(Clone)]
pub struct OperatorContext {
    /// The index of this partition, from 0.
    pub partition: usize,
    /// The number of the step's partitions.
    pub parallelism: usize,
    pub mode: RuntimeMode,
    pub settings: Arc<Settings>,
    /// For each input and each of its columns, the time domain of the column if it is a time attribute.
    pub domains: Vec<Vec<Option<TimeDomain>>>,
}

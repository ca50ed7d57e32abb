//! The planner's input: a query and the sink that receives its rows.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;

use crate::connector::SinkConnector;

/// One `INSERT` of a job: a query, and the sink that receives its rows.
#[derive(Clone, Debug)]
pub struct JobOutput {
    /// The sink's name in messages and checkpoints.
    pub name: String,
    /// The query, not yet analyzed or optimized. Its columns are cast to the sink's by position.
    pub query: LogicalPlan,
    pub sink: Arc<dyn SinkConnector>,
    /// The names of the sink's columns in which a null stops the job.
    pub not_null: Vec<String>,
}

impl JobOutput {
    /// Creates an output that accepts nulls in every column.
    pub fn new(name: impl Into<String>, query: LogicalPlan, sink: Arc<dyn SinkConnector>) -> Self {
        Self { name: name.into(), query, sink, not_null: Vec::new() }
    }
}

//! The logical node by which a Rust job names a step, or sets the parallelism from there on.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use datafusion::common::{DFSchemaRef, Result as DfResult};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

/// It passes on the rows of its input.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LabelNode {
    pub input: LogicalPlan,
    pub label: StepLabel,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum StepLabel {
    /// Of the step that makes its input. Copies of one node share the allocation.
    Name(Arc<str>),
    /// Of the steps that take its rows, and of those after them.
    Parallelism(usize),
}

impl LabelNode {
    pub fn plan(input: LogicalPlan, label: StepLabel) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(Self { input, label }) })
    }

    pub fn from_plan(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref()
    }
}

impl PartialOrd for LabelNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for LabelNode {
    fn name(&self) -> &str {
        "Labelled"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    /// A filter would run under another name or parallelism than its own.
    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        self.schema().fields().iter().map(|field| field.name().clone()).collect()
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![output_columns.to_vec()])
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.label)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> DfResult<Self> {
        Ok(Self { input: inputs.remove(0), label: self.label.clone() })
    }
}

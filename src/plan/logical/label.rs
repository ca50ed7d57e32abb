//! The logical node by which a Rust job names a step or sets the parallelism from there on, and by which a
//! `STATE_TTL` hint marks a table.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::{DFSchemaRef, Result as DfResult};
use datafusion::logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNodeCore};

use super::extension::{all_column_names, as_extension, equal_or_unordered, extension_plan};

/// A node that emits its input unchanged, and carries a hint for lowering.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LabelNode {
    pub input: LogicalPlan,
    pub label: StepLabel,
}

/// The hint that a [`LabelNode`] carries.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum StepLabel {
    /// The name of the step that computes the node's input. Lowering recognizes the copies of one node by this shared
    /// allocation.
    Name(Arc<str>),
    /// The parallelism of all the steps downstream of the node.
    Parallelism(usize),
    #[cfg_attr(not(feature = "sql"), allow(dead_code))]
    StateTtl(StateTtlHint),
}

/// How long a step above keeps the rows of a labelled table. It replaces the job's state TTL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StateTtlHint {
    /// Zero is for ever.
    pub ttl: Duration,
    pub target: StateTtlTarget,
}

/// The kind of step that a [`StateTtlHint`] is for: the nearest such step above the label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(not(feature = "sql"), allow(dead_code))]
pub enum StateTtlTarget {
    Join,
    Aggregate,
}

impl LabelNode {
    /// Builds the plan that puts `label` on `input`.
    pub fn plan(input: LogicalPlan, label: StepLabel) -> LogicalPlan {
        extension_plan(Self { input, label })
    }

    /// The top node of `plan`, if it is a label.
    pub fn from_plan(plan: &LogicalPlan) -> Option<&Self> {
        as_extension(plan)
    }
}

impl PartialOrd for LabelNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        equal_or_unordered(self, other)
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

    /// Stops every filter, unless the label is a time to live. Below the label, a filter would run under another name
    /// or parallelism than its own.
    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        match self.label {
            StepLabel::Name(_) | StepLabel::Parallelism(_) => all_column_names(self.schema()),
            StepLabel::StateTtl(_) => HashSet::new(),
        }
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

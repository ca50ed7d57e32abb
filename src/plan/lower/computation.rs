//! Records what each stateful step computes, from which its fingerprint is made.

use datafusion::logical_expr::{self as logical, Expr, LogicalPlan, UserDefinedLogicalNodeCore};

use super::Lowering;
use super::assemble::Drafted;
use super::condition::Condition;
use crate::plan::fingerprint::{ComputationInput, StepComputation};
use crate::plan::logical::policy::PolicyWindowNode;
use crate::plan::{StepId, TimeWindowNode};

impl Lowering<'_> {
    /// Gives `computation` to the stateful steps from `first` on that have none yet.
    pub(super) fn record(&mut self, first: StepId, computation: impl Into<StepComputation>) {
        let computation = computation.into();
        self.record_by_kind(first, |_| computation.clone());
    }

    /// The same for the steps that were drafted for `node`, so that no stateful step is left without one.
    pub(super) fn record_node(&mut self, first: StepId, node: &LogicalPlan) {
        self.record_by_kind(first, |kind| input_of(node, kind).into());
    }

    fn record_by_kind(&mut self, first: StepId, computation: impl Fn(&str) -> StepComputation) {
        for draft in &mut self.drafts[first..] {
            if let Drafted::Compute(recipe) = &draft.work
                && recipe.state.is_some()
                && draft.computation.is_none()
            {
                draft.computation = Some(computation(recipe.kind));
            }
        }
    }
}

fn input_of(node: &LogicalPlan, kind: &str) -> ComputationInput {
    match node {
        // The step that keeps first rows remembers only their keys.
        LogicalPlan::Window(window) => {
            ComputationInput { stores_rows: kind != "keep first", ..over_input(window) }
        }
        LogicalPlan::Sort(sort) => sort_input(sort),
        LogicalPlan::TableScan(_) => ComputationInput::stored(node),
        LogicalPlan::Extension(extension) => match extension.node.as_any().downcast_ref::<TimeWindowNode>() {
            Some(sessions) => ComputationInput {
                keys: sessions.partition_by.clone(),
                parameters: vec![Expr::Column(sessions.time.clone())],
                ..ComputationInput::stored(&sessions.input)
            },
            None => ComputationInput::new(node),
        },
        _ => ComputationInput::new(node),
    }
}

/// The input of a rank, or of other calls with one `OVER` clause.
pub(super) fn over_input(node: &logical::Window) -> ComputationInput {
    let mut input =
        ComputationInput { aggregates: node.window_expr.clone(), ..ComputationInput::stored(&node.input) };
    if let Some(Expr::WindowFunction(call)) =
        node.window_expr.first().map(|call| call.clone().unalias_nested().data)
    {
        input.keys = call.params.partition_by;
        input.order = call.params.order_by;
    }
    input
}

pub(super) fn sort_input(node: &logical::Sort) -> ComputationInput {
    ComputationInput { order: node.expr.clone(), ..ComputationInput::stored(&node.input) }
}

pub(super) fn policy_window_input(node: &PolicyWindowNode) -> ComputationInput {
    ComputationInput {
        keys: node.partition_by.clone(),
        parameters: node.expressions().split_off(node.partition_by.len()),
        ..ComputationInput::stored(&node.input)
    }
}

/// A join that stores the rows of both inputs by the keys of `condition`.
pub(super) fn join_computation(node: &logical::Join, condition: &Condition) -> StepComputation {
    let left = ComputationInput { keys: condition.side(0), ..ComputationInput::stored(&node.left) };
    let right = ComputationInput { keys: condition.side(1), ..ComputationInput::stored(&node.right) };
    StepComputation { inputs: vec![left, right], conditions: Vec::new() }
}

//! Records what each stateful step computes, from which its fingerprint is made.

use datafusion::logical_expr::{self as logical, Expr, LogicalPlan, UserDefinedLogicalNodeCore};

use super::Lowering;
use super::assemble::Drafted;
use super::condition::Condition;
use crate::plan::fingerprint::{Computation, StepInput};
use crate::plan::policy::PolicyWindow;
use crate::plan::{StepId, WindowFunction};

impl Lowering<'_> {
    /// Gives `computation` to the stateful steps from `first` on that have none yet.
    pub(super) fn record(&mut self, first: StepId, computation: impl Into<Computation>) {
        let computation = computation.into();
        self.record_by_kind(first, |_| computation.clone());
    }

    /// The same for the steps that were drafted for `node`, so that no stateful step is left without one.
    pub(super) fn record_node(&mut self, first: StepId, node: &LogicalPlan) {
        self.record_by_kind(first, |kind| input_of(node, kind).into());
    }

    fn record_by_kind(&mut self, first: StepId, computation: impl Fn(&str) -> Computation) {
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

fn input_of(node: &LogicalPlan, kind: &str) -> StepInput {
    match node {
        // The step that keeps first rows remembers only their keys.
        LogicalPlan::Window(window) => StepInput { stores_rows: kind != "keep first", ..over_input(window) },
        LogicalPlan::Sort(sort) => sort_input(sort),
        LogicalPlan::TableScan(_) => StepInput::stored(node),
        LogicalPlan::Extension(extension) => match extension.node.as_any().downcast_ref::<WindowFunction>() {
            Some(sessions) => StepInput {
                keys: sessions.partition_by.clone(),
                parameters: vec![Expr::Column(sessions.time.clone())],
                ..StepInput::stored(&sessions.input)
            },
            None => StepInput::new(node),
        },
        _ => StepInput::new(node),
    }
}

/// The input of a rank, or of other calls with one `OVER` clause.
pub(super) fn over_input(node: &logical::Window) -> StepInput {
    let mut input = StepInput { aggregates: node.window_expr.clone(), ..StepInput::stored(&node.input) };
    if let Some(Expr::WindowFunction(call)) =
        node.window_expr.first().map(|call| call.clone().unalias_nested().data)
    {
        input.keys = call.params.partition_by;
        input.order = call.params.order_by;
    }
    input
}

pub(super) fn sort_input(node: &logical::Sort) -> StepInput {
    StepInput { order: node.expr.clone(), ..StepInput::stored(&node.input) }
}

pub(super) fn policy_window_input(node: &PolicyWindow) -> StepInput {
    StepInput {
        keys: node.partition_by.clone(),
        parameters: node.expressions().split_off(node.partition_by.len()),
        ..StepInput::stored(&node.input)
    }
}

/// A join that stores the rows of both inputs by the keys of `condition`.
pub(super) fn join_computation(node: &logical::Join, condition: &Condition) -> Computation {
    let left = StepInput { keys: condition.side(0), ..StepInput::stored(&node.left) };
    let right = StepInput { keys: condition.side(1), ..StepInput::stored(&node.right) };
    Computation { inputs: vec![left, right], conditions: Vec::new() }
}

//! Records what each stateful step computes, from which its fingerprint is made.

use datafusion::logical_expr::{Expr, LogicalPlan, Sort, Window};

use super::context::Lowering;
use crate::plan::StepId;
use crate::plan::exprs::as_over_call;
use crate::plan::fingerprint::{ComputationInput, StepComputation};
use crate::plan::logical::extension::as_extension;
use crate::plan::logical::window::TimeWindowNode;

/// The kind of the step that keeps the first row of each key.
pub const KEEP_FIRST_KIND: &str = "keep first";

impl Lowering<'_> {
    /// Gives `computation` to the stateful steps from `first_step` on that have none yet.
    pub fn record_computation(&mut self, first_step: StepId, computation: impl Into<StepComputation>) {
        let computation = computation.into();
        self.record_by_kind(first_step, |_| computation.clone());
    }

    /// Derives a computation from `node` for each of its stateful steps that has none yet, so that no stateful step is
    /// left without a fingerprint. The steps of `node` are those from `first_step` on.
    pub fn record_default_computation(&mut self, first_step: StepId, node: &LogicalPlan) {
        self.record_by_kind(first_step, |kind| default_input(node, kind).into());
    }

    fn record_by_kind(&mut self, first_step: StepId, computation_for: impl Fn(&str) -> StepComputation) {
        for draft in &mut self.drafts[first_step..] {
            if let Some(spec) = draft.operator()
                && spec.state.is_some()
                && draft.computation.is_none()
            {
                draft.computation = Some(computation_for(spec.kind));
            }
        }
    }
}

/// The input of a step of this `kind` that was added for `node`.
fn default_input(node: &LogicalPlan, kind: &str) -> ComputationInput {
    match node {
        // The step that keeps first rows remembers only their keys.
        LogicalPlan::Window(window) => {
            ComputationInput { stores_rows: kind != KEEP_FIRST_KIND, ..over_input(window) }
        }
        LogicalPlan::Sort(sort) => sort_input(sort),
        LogicalPlan::TableScan(_) => ComputationInput::stored(node),
        // Among time windows, only sessions have a stateful step of their own.
        _ if let Some(sessions) = as_extension::<TimeWindowNode>(node) => ComputationInput {
            keys: sessions.partition_by.clone(),
            parameters: vec![Expr::Column(sessions.time.clone())],
            ..ComputationInput::stored(&sessions.input)
        },
        _ => ComputationInput::new(node),
    }
}

/// The input of a rank, or of other calls that have one `OVER` clause.
pub fn over_input(node: &Window) -> ComputationInput {
    let mut input =
        ComputationInput { aggregates: node.window_expr.clone(), ..ComputationInput::stored(&node.input) };
    if let Some(call) = node.window_expr.first().and_then(as_over_call) {
        input.keys = call.params.partition_by;
        input.order = call.params.order_by;
    }
    input
}

/// The input of an `ORDER BY`.
pub fn sort_input(node: &Sort) -> ComputationInput {
    ComputationInput { order: node.expr.clone(), ..ComputationInput::stored(&node.input) }
}

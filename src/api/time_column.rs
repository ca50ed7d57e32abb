//! Finds the event-time column of a logical plan, before the plan is lowered.

use std::any::Any;
use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan, Projection, TableScan};

use crate::plan::SourceTable;
use crate::plan::logical::custom::{CustomNode, TimeAttributeKind};
use crate::plan::logical::label::LabelNode;

/// The engine's table that `scan` reads, if it reads one.
pub(super) fn scanned_table(scan: &TableScan) -> Option<Arc<SourceTable>> {
    let source: Arc<dyn Any + Send + Sync> = scan.source.clone();
    source.downcast().ok()
}

/// The index of the column that the watermark of `plan` follows, as far as the logical plan shows.
pub(super) fn event_time_column(plan: &LogicalPlan) -> Option<usize> {
    match plan {
        LogicalPlan::TableScan(scan) => Some(scanned_table(scan)?.event_time.as_ref()?.column),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_) | LogicalPlan::Union(_) => {
            shared_by_inputs(plan)
        }
        LogicalPlan::Projection(projection) => after_projection(projection),
        LogicalPlan::Extension(extension) => match extension.node.as_any().downcast_ref::<CustomNode>() {
            Some(custom) => after_custom_node(custom),
            None => event_time_column(&LabelNode::from_plan(plan)?.input),
        },
        _ => None,
    }
}

/// The event-time column of the inputs of `plan`, if they all have the same one.
fn shared_by_inputs(plan: &LogicalPlan) -> Option<usize> {
    let mut columns = plan.inputs().into_iter().map(event_time_column);
    let first = columns.next()?;
    if columns.all(|other| other == first) { first } else { None }
}

fn after_projection(projection: &Projection) -> Option<usize> {
    let input_column = event_time_column(&projection.input)?;
    let time = Expr::from(projection.input.schema().qualified_field(input_column));
    projection.expr.iter().position(|expr| match expr {
        Expr::Alias(alias) => *alias.expr == time,
        _ => *expr == time,
    })
}

fn after_custom_node(node: &CustomNode) -> Option<usize> {
    let first_input_time = || event_time_column(&node.inputs.first()?.plan);
    for (column, kind) in &node.spec.time_attributes {
        let is_event_time = match kind {
            TimeAttributeKind::Event => true,
            TimeAttributeKind::SameAsInput(input_column) => first_input_time() == Some(*input_column),
            TimeAttributeKind::Processing => false,
        };
        if is_event_time {
            return Some(*column);
        }
    }
    None
}

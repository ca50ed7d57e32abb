//! Gives a fixed order to the columns that are selected only to sort by.
//!
//! DataFusion adds the columns of each sort key in the order of a hash set. The plan would then differ between
//! a driver and its workers, and between one run and the next.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, Sort};

pub fn order_as_written(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::Projection(mut shown) = node else { return Ok(Transformed::no(node)) };
        let LogicalPlan::Sort(sort) = shown.input.as_ref() else {
            return Ok(Transformed::no(LogicalPlan::Projection(shown)));
        };
        let Some(sort) = with_ordered_columns(sort, shown.expr.len())? else {
            return Ok(Transformed::no(LogicalPlan::Projection(shown)));
        };
        shown.input = Arc::new(LogicalPlan::Sort(sort));
        Ok(Transformed::yes(LogicalPlan::Projection(shown)))
    });
    Ok(rewritten?.data)
}

/// The sort with its input's columns after the first `shown` in the order in which its keys name them.
/// It is `None` unless one key reads several of those columns, since only then can their order vary.
fn with_ordered_columns(sort: &Sort, shown: usize) -> Result<Option<Sort>> {
    let LogicalPlan::Projection(selected) = sort.input.as_ref() else { return Ok(None) };
    let added = selected.expr.get(shown..).unwrap_or_default();
    let mut written: Vec<Expr> = Vec::new();
    let mut can_vary = false;
    for key in &sort.expr {
        let before = written.len();
        key.expr.apply(|part| {
            if added.contains(part) && !written.contains(part) {
                written.push(part.clone());
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        can_vary |= written.len() > before + 1;
    }
    if !can_vary || written.len() != added.len() {
        return Ok(None);
    }
    let columns = selected.expr[..shown].iter().cloned().chain(written).collect();
    let input = LogicalPlan::Projection(Projection::try_new(columns, selected.input.clone())?);
    Ok(Some(Sort { input: Arc::new(input), ..sort.clone() }))
}

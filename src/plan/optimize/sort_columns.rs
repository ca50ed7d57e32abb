//! Gives a fixed order to the columns that are selected only to sort by.
//!
//! DataFusion adds the columns of each sort key in the order of a hash set. The plan would then differ between
//! a driver and its workers, and between one run and the next.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, Sort};

/// Orders the extra columns below each `ORDER BY` as its keys name them. The projection above the sort drops them again.
pub fn order_sort_columns_as_written(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|mut node| {
        if let LogicalPlan::Projection(projection) = &mut node
            && let LogicalPlan::Sort(sort) = projection.input.as_ref()
            && let Some(sort) = with_ordered_columns(sort, projection.expr.len())?
        {
            projection.input = Arc::new(LogicalPlan::Sort(sort));
            return Ok(Transformed::yes(node));
        }
        Ok(Transformed::no(node))
    });
    Ok(rewritten?.data)
}

/// `sort`, with its input's columns after the first `selected_count` in the order in which its keys name them.
/// It is `None` unless one key reads several of those columns, since only then can their order vary.
fn with_ordered_columns(sort: &Sort, selected_count: usize) -> Result<Option<Sort>> {
    let LogicalPlan::Projection(projection) = sort.input.as_ref() else { return Ok(None) };
    let extra_columns = projection.expr.get(selected_count..).unwrap_or_default();
    let mut as_written: Vec<Expr> = Vec::new();
    let mut order_can_vary = false;
    for key in &sort.expr {
        let count_before = as_written.len();
        key.expr.apply(|subexpression| {
            if extra_columns.contains(subexpression) && !as_written.contains(subexpression) {
                as_written.push(subexpression.clone());
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        order_can_vary |= as_written.len() > count_before + 1;
    }
    if !order_can_vary || as_written.len() != extra_columns.len() {
        return Ok(None);
    }
    let columns = [&projection.expr[..selected_count], &as_written].concat();
    let input = LogicalPlan::Projection(Projection::try_new(columns, projection.input.clone())?);
    Ok(Some(Sort { input: Arc::new(input), ..sort.clone() }))
}

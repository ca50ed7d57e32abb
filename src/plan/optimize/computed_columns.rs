//! Moves the computed columns that can fail out of their table's scan, so that a filter on the table guards them.

use std::any::Any;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::normalize_col;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder};

use crate::function::can_fail;
use crate::plan::SourceTable;
use crate::settings::Settings;

/// Takes a plan that is not yet optimized, whose scans give all the columns of their tables.
pub fn compute_above_scans(plan: LogicalPlan, settings: &Settings) -> Result<LogicalPlan> {
    Ok(plan.transform_up_with_subqueries(|node| compute_above(node, settings))?.data)
}

fn compute_above(node: LogicalPlan, settings: &Settings) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
    let source: &dyn Any = scan.source.as_ref();
    // The scan of a changelog or of a table with a key keeps its columns in state.
    let table = source.downcast_ref::<SourceTable>().filter(|table| {
        scan.projection.is_none() && table.primary_key.is_empty() && !table.source.is_changelog()
    });
    let Some(table) = table else { return Ok(Transformed::no(node)) };

    let source_schema = DFSchema::try_from(table.source.schema())?;
    let is_read_as_is = |name: &str| {
        let mut columns = table.columns.iter().zip(node.schema().fields());
        columns.any(|(column, field)| {
            field.name() == name && column.try_as_col().is_some_and(|read| read.name == name)
        })
    };
    let mut columns: Vec<Expr> = node.schema().iter().map(Expr::from).collect();
    let mut has_moved = false;
    for (position, column) in table.columns.iter().enumerate() {
        let is_event_time = table.event_time.as_ref().is_some_and(|time| time.column == position);
        let can_move = !is_event_time && column.column_refs().iter().all(|read| is_read_as_is(&read.name));
        if can_move && can_fail(column, &source_schema) {
            let (qualifier, field) = node.schema().qualified_field(position);
            let value = normalize_col(super::prepare(column, table.source.schema(), settings)?, &node)?;
            let value = value.cast_to(field.data_type(), node.schema())?;
            columns[position] = value.alias_qualified(qualifier.cloned(), field.name());
            has_moved = true;
        }
    }
    if !has_moved {
        return Ok(Transformed::no(node));
    }
    LogicalPlanBuilder::from(node).project(columns)?.build().map(Transformed::yes)
}

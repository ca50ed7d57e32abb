//! Moves the computed columns that can fail out of their table's scan, so that a filter on the table guards them.

use std::any::Any;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::normalize_col;
use datafusion::logical_expr::{ExprSchemable, LogicalPlan, LogicalPlanBuilder};

use super::analyzer::prepare_expr;
use crate::function::can_fail;
use crate::plan::SourceTable;
use crate::plan::exprs::all_columns;
use crate::settings::Settings;

/// Puts a projection on each scan, which computes the table's columns that can fail. Filters later move below it.
///
/// `plan` must not be optimized yet, so that its scans still emit all the columns of their tables.
pub fn compute_fallible_columns_above_scans(plan: LogicalPlan, settings: &Settings) -> Result<LogicalPlan> {
    Ok(plan.transform_up_with_subqueries(|node| rewrite_scan(node, settings))?.data)
}

fn rewrite_scan(node: LogicalPlan, settings: &Settings) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
    let source: &dyn Any = scan.source.as_ref();
    let Some(table) = source.downcast_ref::<SourceTable>() else { return Ok(Transformed::no(node)) };
    // The scan of a changelog or of a table with a key keeps its columns in state.
    let keeps_columns_in_state = !table.primary_key.is_empty() || table.source.is_changelog();
    if scan.projection.is_some() || keeps_columns_in_state {
        return Ok(Transformed::no(node));
    }

    let source_schema = DFSchema::try_from(table.source.schema())?;
    let mut columns = all_columns(node.schema());
    let mut has_moved = false;
    for (index, column) in table.columns.iter().enumerate() {
        let can_move = !table.is_event_time(index)
            && column.column_refs().iter().all(|input| is_passed_through(table, node.schema(), &input.name));
        if can_move && can_fail(column, &source_schema) {
            let (qualifier, field) = node.schema().qualified_field(index);
            let value = normalize_col(prepare_expr(column, table.source.schema(), settings)?, &node)?;
            let value = value.cast_to(field.data_type(), node.schema())?;
            columns[index] = value.alias_qualified(qualifier.cloned(), field.name());
            has_moved = true;
        }
    }
    if !has_moved {
        return Ok(Transformed::no(node));
    }
    LogicalPlanBuilder::from(node).project(columns)?.build().map(Transformed::yes)
}

/// Whether a scan of `table` emits the source's column `name` unchanged and under that same name.
fn is_passed_through(table: &SourceTable, scan_schema: &DFSchema, name: &str) -> bool {
    table.columns.iter().zip(scan_schema.fields()).any(|(column, field)| {
        field.name() == name && column.try_as_col().is_some_and(|source_column| source_column.name == name)
    })
}

//! The keys by which the rows of an aggregate, a rank, an `OVER` or a sort are put in their one fixed order.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, Sort, SortExpr, Window};

use crate::Result;
use crate::operator::rank::RankFunction;
use crate::plan::exprs::{as_over_call, column_at};
use crate::plan::logical::extension::as_extension;
use crate::plan::logical::match_recognize::MatchNode;
use crate::plan::lower::context::Lowering;
use crate::plan::lower::rank::Ranking;
use crate::plan::lower::stream::PlannedStream;
use crate::plan::lower::time_role::TimeRole;

impl Lowering<'_> {
    /// The sort keys of the top node of `plan`, over its own columns. `rank_limit` is the highest rank that is wanted.
    ///
    /// There are none if a key would differ from run to run, and none for a join, which is sorted by sequence numbers.
    pub(super) fn node_sort_keys(
        &mut self,
        plan: &LogicalPlan,
        rank_limit: Option<usize>,
    ) -> Result<Vec<SortExpr>> {
        let mut keys = match plan {
            LogicalPlan::Aggregate(node) => aggregate_sort_keys(node, &self.lower_rows(&node.input)?)?,
            LogicalPlan::Window(node) => over_sort_keys(node, &self.lower_rows(&node.input)?, rank_limit),
            LogicalPlan::Sort(node) => order_by_sort_keys(node, &self.lower_rows(&node.input)?),
            _ if let Some(node) = as_extension::<MatchNode>(plan) => {
                match_sort_keys(node, &self.lower_rows(&node.input)?)
            }
            _ => Vec::new(),
        };
        keys.retain(|key| !matches!(key.expr.get_type(plan.schema()), Ok(DataType::Null)));
        Ok(keys)
    }
}

/// `expr ASC NULLS LAST`.
pub fn ascending(expr: Expr) -> SortExpr {
    expr.sort(true, false)
}

fn aggregate_sort_keys(node: &Aggregate, input: &PlannedStream) -> Result<Vec<SortExpr>> {
    if node.group_expr.iter().any(|key| differs_between_runs(key, input, node.input.schema())) {
        return Ok(Vec::new());
    }
    Ok((0..node.group_expr_len()?).map(|index| ascending(column_at(&node.schema, index))).collect())
}

/// The order of the `OVER` clause that is computed last, with its ties broken.
fn over_sort_keys(node: &Window, input: &PlannedStream, rank_limit: Option<usize>) -> Vec<SortExpr> {
    let input_schema = node.input.schema();
    let mut clauses = over_clause_orders(node);
    let has_several_clauses = clauses.len() > 1;
    let mut keys = clauses.pop().unwrap_or_default();
    if keys.iter().any(|key| differs_between_runs(&key.expr, input, input_schema)) {
        return Vec::new();
    }
    // A deduplication that keeps the last row is ordered by ascending time too. It is known by its key's type, since a
    // column may be a time attribute in only one of the modes.
    if rank_limit == Some(1)
        && let Some(first_key) = keys.first_mut()
        && matches!(first_key.expr.get_type(input_schema), Ok(DataType::Timestamp(..)))
    {
        first_key.asc = true;
    }
    if Ranking::from_window(node).is_some_and(|ranking| ranking.function == RankFunction::RowNumber) {
        let row_number = column_at(&node.schema, input_schema.fields().len());
        keys.push(ascending(row_number));
    } else if !input.ordered || has_several_clauses {
        keys.extend(keys_by_value(input, input_schema));
    }
    keys
}

fn order_by_sort_keys(node: &Sort, input: &PlannedStream) -> Vec<SortExpr> {
    let input_schema = node.input.schema();
    if node.expr.iter().any(|key| differs_between_runs(&key.expr, input, input_schema)) {
        return Vec::new();
    }
    let mut keys = node.expr.clone();
    if !input.ordered {
        keys.extend(keys_by_value(input, input_schema));
    }
    keys
}

fn match_sort_keys(node: &MatchNode, input: &PlannedStream) -> Vec<SortExpr> {
    let first_key = &node.clauses.order_by[0].expr;
    if differs_between_runs(first_key, input, node.input.schema()) { Vec::new() } else { node.result_order() }
}

/// For each distinct `OVER` clause of `node`, in the order in which they are computed, the sort keys by which it leaves
/// the rows: its `ORDER BY`, then its `PARTITION BY`.
fn over_clause_orders(node: &Window) -> Vec<Vec<SortExpr>> {
    let mut clauses = Vec::new();
    for call in node.window_expr.iter().filter_map(as_over_call) {
        let mut keys = call.params.order_by;
        keys.extend(call.params.partition_by.into_iter().map(ascending));
        if !clauses.contains(&keys) {
            clauses.push(keys);
        }
    }
    clauses
}

/// Whether an expression over `rows` can have other values in another run.
fn differs_between_runs(expr: &Expr, rows: &PlannedStream, schema: &DFSchema) -> bool {
    expr.is_volatile()
        || matches!(rows.expr_role(expr, schema), TimeRole::ProcessingTime | TimeRole::FiringId { .. })
}

/// The sort keys by which rows with no arrival order break their ties, as `TieBreak::ByValue` does: every column but
/// readings of the clock, ascending with nulls first.
fn keys_by_value(rows: &PlannedStream, schema: &DFSchema) -> impl Iterator<Item = SortExpr> {
    rows.identity_columns().into_iter().map(|index| column_at(schema, index).sort(true, true))
}

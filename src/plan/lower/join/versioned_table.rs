//! Finds the history of versions behind the right input of a temporal join.
//!
//! As in Flink, a versioned table is either a table with a primary key and an event time, or a view that keeps the last
//! row of each key. Projections and filters may stand on either.

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, TableScan, Window, lit,
};

use crate::operator::rank::RankFunction;
use crate::plan::SourceTable;
use crate::plan::lower::context::Lowering;
use crate::plan::lower::expression::{column_index, look_through_projections};
use crate::plan::lower::rank::{Ranking, rank_limit_of_filter};
use crate::plan::lower::stream::PlannedStream;
use crate::{Error, Result};

/// Every version that a table's rows have had.
pub struct VersionHistory {
    /// The plan that emits the versions. The expressions below are over its columns.
    pub plan: LogicalPlan,
    /// `plan`, lowered.
    pub rows: PlannedStream,
    /// The key within which one version replaces another.
    pub key: Vec<Expr>,
    /// The time from which a version is valid.
    pub time: Expr,
}

/// The error for a right input that is not a versioned table.
pub fn not_versioned_error() -> Error {
    Error::invalid("FOR SYSTEM_TIME AS OF an event time needs a table with versions").near("SYSTEM_TIME").help(
        "give the table a PRIMARY KEY and a WATERMARK, or join a view that keeps each key's last row by event time",
    )
}

impl Lowering<'_> {
    /// Returns the history below `plan`, and expressions over it: first each of `exprs`, which are over `plan`, and then
    /// the predicate of each filter on the way down.
    pub(super) fn version_history(
        &mut self,
        mut plan: &LogicalPlan,
        mut exprs: Vec<Expr>,
    ) -> Result<(VersionHistory, Vec<Expr>)> {
        let mut keeps_only_rank_one = false;
        loop {
            (plan, exprs) = look_through_projections(plan, exprs)?;
            match plan {
                LogicalPlan::Filter(filter) => {
                    keeps_only_rank_one |= rank_limit_of_filter(filter)? == Some(1);
                    exprs.push(filter.predicate.clone());
                    plan = &filter.input;
                }
                LogicalPlan::TableScan(scan) => return Ok((self.table_history(scan)?, exprs)),
                LogicalPlan::Window(window) if keeps_only_rank_one => {
                    let history = self.view_history(window)?;
                    return Ok((history, replace_rank_with_one(exprs, window)?));
                }
                _ => return Err(not_versioned_error()),
            }
        }
    }

    /// The history of a table with a primary key and an event time: the rows of its source.
    fn table_history(&mut self, scan: &TableScan) -> Result<VersionHistory> {
        let table = SourceTable::from_scan(scan)?;
        let time_column = match &table.event_time {
            Some(clause) if !table.primary_key.is_empty() => clause.column,
            _ => return Err(not_versioned_error()),
        };
        let mut columns = table.scanned_columns(scan);
        if !columns.contains(&time_column) {
            columns.push(time_column);
        }
        // The new scan has no filters, by which the source might skip versions.
        let plan =
            LogicalPlanBuilder::scan(scan.table_name.clone(), scan.source.clone(), Some(columns))?.build()?;
        let LogicalPlan::TableScan(unfiltered_scan) = &plan else { return Err(not_versioned_error()) };
        let rows = self.scan_versions(unfiltered_scan)?;
        let column = |name: &String| Expr::Column(Column::new(Some(scan.table_name.clone()), name));
        let key = table.primary_key.iter().map(column).collect();
        let time = column(scan.source.schema().field(time_column).name());
        Ok(VersionHistory { plan, rows, key, time })
    }

    /// The history of a view that keeps the last row of each key: the input of its `ROW_NUMBER`.
    fn view_history(&mut self, window: &Window) -> Result<VersionHistory> {
        let Some(Ranking { function: RankFunction::RowNumber, partition_by, order_by }) =
            Ranking::from_window(window)
        else {
            return Err(not_versioned_error());
        };
        let rows = self.lower_rows(&window.input)?;
        let time = match &order_by[..] {
            [key] if !key.asc && !rows.updating => key.expr.clone(),
            _ => return Err(not_versioned_error()),
        };
        Ok(VersionHistory { plan: LogicalPlan::clone(&window.input), rows, key: partition_by, time })
    }
}

/// Rewrites `exprs` over the input of the `ROW_NUMBER` in `window`. Each version had the rank 1 while it was valid.
fn replace_rank_with_one(exprs: Vec<Expr>, window: &Window) -> Result<Vec<Expr>> {
    let rank_column = window.input.schema().fields().len();
    let one = lit(1).cast_to(window.schema.field(rank_column).data_type(), window.input.schema())?;
    let replace_rank = |expr: Expr| {
        let is_rank = column_index(&expr, &window.schema) == Some(rank_column);
        Ok(if is_rank { Transformed::yes(one.clone()) } else { Transformed::no(expr) })
    };
    exprs.into_iter().map(|expr| Ok(expr.transform_up(replace_rank)?.data)).collect()
}

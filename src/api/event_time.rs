//! Declares the event time and the watermark of a table.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};

use super::expr::{col, interval};
use super::table::Table;
use super::time_column::scanned_table;
use crate::function::types::sql_name;
use crate::plan::{SourceTable, WatermarkClause};
use crate::{Error, Result};

/// How far the watermark stays behind the latest event time. A [`Duration`] converts to a `Lag`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Lag {
    delay: Duration,
    max_jump: Option<Duration>,
    ignore_nulls: bool,
}

impl Lag {
    /// Allows rows to be out of order by up to `delay` without being late.
    pub fn of(delay: Duration) -> Self {
        Self { delay, max_jump: None, ignore_nulls: false }
    }

    /// Guards against outliers: a row that is more than `jump` ahead does not advance the watermark, until 100
    /// consecutive rows are that far ahead.
    pub fn max_jump(self, jump: Duration) -> Self {
        Self { max_jump: Some(jump), ..self }
    }

    /// Skips and counts the rows whose event time is null, instead of failing the job.
    pub fn ignore_nulls(self) -> Self {
        Self { ignore_nulls: true, ..self }
    }
}

impl From<Duration> for Lag {
    fn from(delay: Duration) -> Self {
        Self::of(delay)
    }
}

impl Table {
    /// Makes a timestamp column the event time, like `WATERMARK FOR` in SQL.
    ///
    /// The watermark is computed while the source is read, so only [`select`](Self::select) and
    /// [`with_column`](Self::with_column) may come before this call. The result is a new table, which reads the
    /// source separately from any clone of the old table.
    pub fn event_time(self, column: &str, lag: impl Into<Lag>) -> Result<Self> {
        let Lag { delay, max_jump, ignore_nulls } = lag.into();
        let time_type = self.bind(col(column))?.get_type(self.plan().schema())?;
        if !matches!(time_type, DataType::Timestamp(..)) {
            let message = format!("the event time {column} is {}, not a timestamp", sql_name(&time_type));
            return Err(Error::invalid(message).help("compute one first, with with_column"));
        }
        let ProjectedScan { table, columns } = flatten_projections(self.plan())?;
        let column = self.column_names().position(|name| name == column).unwrap_or_default();
        let time = columns[column].clone();
        let watermark = if delay.is_zero() { time } else { time - interval(delay) };
        let clause = WatermarkClause { column, watermark, max_jump, skips_nulls: ignore_nulls };
        let named_columns = self.column_names().map(str::to_owned).zip(columns).collect();
        let timed = SourceTable::new(table.name.clone(), table.source.clone(), named_columns, Some(clause))?;
        Self::scan(self.job(), timed)
    }
}

/// A scan of a table, with any projections above it merged into one list of expressions.
struct ProjectedScan {
    table: Arc<SourceTable>,
    /// Expressions over the columns of the table's source.
    columns: Vec<Expr>,
}

/// Merges the projections of `plan` into its scan. Fails if `plan` does anything else.
fn flatten_projections(plan: &LogicalPlan) -> Result<ProjectedScan> {
    match plan {
        LogicalPlan::TableScan(scan) if let Some(table) = scanned_table(scan) => {
            Ok(ProjectedScan { columns: table.columns.clone(), table })
        }
        LogicalPlan::SubqueryAlias(alias) => flatten_projections(&alias.input),
        LogicalPlan::Projection(projection) => {
            let input = flatten_projections(&projection.input)?;
            let inline_column = |expr: Expr| {
                let Expr::Column(column) = &expr else { return Ok(Transformed::no(expr)) };
                let index = projection.input.schema().index_of_column(column)?;
                Ok(Transformed::yes(input.columns[index].clone()))
            };
            let mut columns = Vec::new();
            for expr in &projection.expr {
                columns.push(expr.clone().unalias().transform_up(inline_column)?.data);
            }
            Ok(ProjectedScan { table: input.table, columns })
        }
        _ => {
            let error = Error::invalid("an event time is declared where a source is read");
            Err(error.help("call event_time before any step but select and with_column"))
        }
    }
}

//! Declares a table's event time, and follows it through the steps after that.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, TableScan};

use super::Table;
use super::expr::{col, interval};
use crate::function::types::sql_name;
use crate::plan::logical::custom::{CustomNode, TimeAttributeKind};
use crate::plan::logical::label::LabelNode;
use crate::plan::{self, WatermarkClause};
use crate::{Error, Result};

/// How far the watermark stays behind the latest event time. A [`Duration`] converts to one.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Lag {
    delay: Duration,
    max_jump: Option<Duration>,
    ignore_nulls: bool,
}

impl Lag {
    /// Rows may come this much out of order without being late.
    pub fn of(delay: Duration) -> Self {
        Self { delay, max_jump: None, ignore_nulls: false }
    }

    /// A row further ahead than this does not move the watermark, until 100 in a row are.
    pub fn max_jump(self, jump: Duration) -> Self {
        Self { max_jump: Some(jump), ..self }
    }

    /// Skips and counts rows whose event time is null, instead of failing the job.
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
    /// Makes a timestamp column the event time, as `WATERMARK FOR` does.
    ///
    /// The watermark is worked out as the source is read, so only [`select`](Self::select) and
    /// [`with_column`](Self::with_column) may come before this. It gives a new table, which reads the source
    /// apart from any clone of the old one.
    pub fn event_time(self, column: &str, lag: impl Into<Lag>) -> Result<Self> {
        let Lag { delay, max_jump, ignore_nulls } = lag.into();
        let time_type = self.bind(col(column))?.get_type(self.plan().schema())?;
        if !matches!(time_type, DataType::Timestamp(..)) {
            let error = Error::invalid(format!(
                "the event time {column} is {}, not a timestamp",
                sql_name(&time_type)
            ));
            return Err(error.help("compute one first, with with_column"));
        }
        let (scanned, columns) = over_source(self.plan())?;
        let column = self.names().position(|name| name == column).unwrap_or_default();
        let watermark =
            if delay.is_zero() { columns[column].clone() } else { columns[column].clone() - interval(delay) };
        let time = WatermarkClause { column, watermark, max_jump, ignore_nulls };
        let columns = self.names().map(str::to_owned).zip(columns).collect();
        Self::scan(
            self.job(),
            plan::SourceTable::new(scanned.name.clone(), scanned.source.clone(), columns, Some(time))?,
        )
    }
}

fn table_of(scan: &TableScan) -> Option<Arc<plan::SourceTable>> {
    let source: Arc<dyn std::any::Any + Send + Sync> = scan.source.clone();
    source.downcast().ok()
}

/// The table that `plan` only computes columns of, and those columns over that table's source.
fn over_source(plan: &LogicalPlan) -> Result<(Arc<plan::SourceTable>, Vec<Expr>)> {
    match plan {
        LogicalPlan::TableScan(scan) if let Some(table) = table_of(scan) => {
            Ok((table.clone(), table.columns.clone()))
        }
        LogicalPlan::SubqueryAlias(alias) => over_source(&alias.input),
        LogicalPlan::Projection(projection) => {
            let (table, below) = over_source(&projection.input)?;
            let inline = |expr: Expr| match &expr {
                Expr::Column(column) => {
                    Ok(Transformed::yes(below[projection.input.schema().index_of_column(column)?].clone()))
                }
                _ => Ok(Transformed::no(expr)),
            };
            let columns =
                projection.expr.iter().map(|expr| Ok(expr.clone().unalias().transform_up(inline)?.data));
            Ok((table, columns.collect::<Result<_>>()?))
        }
        _ => Err(Error::invalid("an event time is declared where a source is read")
            .help("call event_time before any step but select and with_column")),
    }
}

/// The column that a watermark follows, as far as the plan shows without being lowered.
pub(super) fn time_of(plan: &LogicalPlan) -> Option<usize> {
    match plan {
        LogicalPlan::TableScan(scan) => Some(table_of(scan)?.event_time.as_ref()?.column),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_) | LogicalPlan::Union(_) => {
            plan.inputs().into_iter().map(time_of).reduce(|a, b| a.filter(|_| a == b))?
        }
        LogicalPlan::Projection(projection) => {
            let time = Expr::from(projection.input.schema().qualified_field(time_of(&projection.input)?));
            let is_time =
                |expr: &Expr| if let Expr::Alias(alias) = expr { *alias.expr == time } else { *expr == time };
            projection.expr.iter().position(is_time)
        }
        LogicalPlan::Extension(extension) => match extension.node.as_any().downcast_ref::<CustomNode>() {
            Some(custom) => custom.spec.time_attributes.iter().find_map(|(column, time)| match time {
                TimeAttributeKind::Event => Some(*column),
                TimeAttributeKind::SameAsInput(like) => {
                    (time_of(&custom.inputs.first()?.plan)? == *like).then_some(*column)
                }
                TimeAttributeKind::Processing => None,
            }),
            None => time_of(&LabelNode::from_plan(plan)?.input),
        },
        _ => None,
    }
}

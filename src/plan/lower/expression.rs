//! Plans expressions, follows them down a plan, and puts them into words.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::Schema;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan, ident};
use datafusion::physical_expr::expressions::Column;

use crate::function::ExprUsage;
use crate::function::types::sql_name;
use crate::operator::project::PhysicalExprRef;
use crate::operator::typed::legacy_layout::fingerprint_type;
use crate::{Error, Result, function};

pub fn formula(expr: &Expr, names: &DFSchema) -> Result<PhysicalExprRef> {
    refuse_unplanned(expr)?;
    function::compile(expr, names, ExprUsage::Value)
}

/// A formula that selects rows. It may give null in place of false.
pub fn predicate(expr: &Expr, names: &DFSchema) -> Result<PhysicalExprRef> {
    refuse_unplanned(expr)?;
    function::compile(expr, names, ExprUsage::Condition)
}

pub fn formulas<'a>(
    exprs: impl IntoIterator<Item = &'a Expr>,
    names: &DFSchema,
) -> Result<Vec<PhysicalExprRef>> {
    exprs.into_iter().map(|expr| formula(expr, names)).collect()
}

/// Refuses what should have become a step of its own by now.
pub fn refuse_unplanned(expr: &Expr) -> Result<()> {
    let is_subquery = |expr: &Expr| {
        Ok(matches!(
            expr,
            Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_) | Expr::OuterReferenceColumn(..)
        ))
    };
    if expr.exists(is_subquery)? {
        return Err(Error::unsupported("a subquery in this place").help("write it as a join"));
    }
    if expr.exists(|expr| Ok(watermark_argument(expr).is_some()))? {
        let error =
            Error::unsupported("CURRENT_WATERMARK outside SELECT and WHERE").near("CURRENT_WATERMARK");
        return Err(error.help("select it in a subquery"));
    }
    Ok(())
}

pub fn watermark_argument(expr: &Expr) -> Option<&Expr> {
    match expr {
        Expr::ScalarFunction(call) if function::calls_built_in(call, function::CURRENT_WATERMARK) => {
            call.args.first()
        }
        _ => None,
    }
}

pub fn column(index: usize) -> PhysicalExprRef {
    Arc::new(Column::new("", index))
}

/// The index of the column that `expr` is, if it is no more than that.
pub fn column_index(expr: &Expr, names: &DFSchema) -> Option<usize> {
    match expr {
        Expr::Alias(alias) => column_index(&alias.expr, names),
        Expr::Column(column) => names.maybe_index_of_column(column),
        _ => None,
    }
}

/// The first node at or below `plan` that is no projection or alias, and `exprs` in terms of it.
pub fn beneath_projections(
    mut plan: &LogicalPlan,
    mut exprs: Vec<Expr>,
) -> Result<(&LogicalPlan, Vec<Expr>)> {
    loop {
        let (input, columns): (_, Vec<Expr>) = match plan {
            LogicalPlan::SubqueryAlias(alias) => {
                (&alias.input, alias.input.schema().iter().map(Expr::from).collect())
            }
            LogicalPlan::Projection(projection) if !projection.expr.iter().any(Expr::is_volatile) => {
                (&projection.input, projection.expr.iter().cloned().map(Expr::unalias).collect())
            }
            _ => return Ok((plan, exprs)),
        };
        let inline = |expr: Expr| match &expr {
            Expr::Column(column) => {
                Ok(Transformed::yes(columns[plan.schema().index_of_column(column)?].clone()))
            }
            _ => Ok(Transformed::no(expr)),
        };
        exprs = exprs.into_iter().map(|expr| Ok(expr.transform_up(inline)?.data)).collect::<Result<_>>()?;
        plan = input;
    }
}

/// For people to read.
pub fn listed<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> String {
    let plain_shift = |expr: Expr| match function::split_constant_shift(&expr) {
        Some((time, nanos)) => {
            let (sign, by) = (if nanos < 0 { '-' } else { '+' }, Duration::from_nanos(nanos.unsigned_abs()));
            Ok(Transformed::yes(ident(format!("{} {sign} {by:?}", time.human_display()))))
        }
        None => Ok(Transformed::no(expr)),
    };
    let one = |expr: &Expr| {
        let shown = expr.clone().transform_up(plain_shift).map_or_else(|_| expr.clone(), |shown| shown.data);
        shown.human_display().to_string()
    };
    exprs.into_iter().map(one).collect::<Vec<_>>().join(", ")
}

/// For a checkpoint to compare. It names only the columns and any aggregate function, because the way
/// DataFusion prints an expression changes between its versions.
pub fn outline<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> String {
    let one = |expr: &Expr| {
        let mut columns: Vec<&str> =
            expr.column_refs().into_iter().map(|column| column.name.as_str()).collect();
        columns.sort_unstable();
        // The name of an unnamed result is DataFusion's print of it.
        let columns: Vec<_> = columns
            .iter()
            .map(|name| if name.contains('(') || name.starts_with("__") { "_" } else { name })
            .collect();
        match expr.clone().unalias_nested().data {
            Expr::AggregateFunction(call) => {
                format!(
                    "{}({}{})",
                    call.func.name(),
                    if call.params.distinct { "distinct " } else { "" },
                    columns.join(" ")
                )
            }
            _ => columns.join(" "),
        }
    };
    exprs.into_iter().map(one).collect::<Vec<_>>().join(", ")
}

/// The types of stored rows, for a checkpoint to compare.
pub fn stored(schema: &Schema) -> String {
    format!(
        "({})",
        schema
            .fields()
            .iter()
            .map(|field| sql_name(&fingerprint_type(field.data_type())))
            .collect::<Vec<_>>()
            .join(", ")
    )
}

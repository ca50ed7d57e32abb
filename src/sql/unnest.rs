//! Joins with `UNNEST`, planned as one more column that is spread over rows.

use arrow::datatypes::DataType;
use datafusion::common::{Column, NullHandling, TableReference, UnnestOptions};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::functions_nested::map_entries::map_entries;
use datafusion::logical_expr::{Expr, ExprSchemable, JoinType, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, JoinConstraint, Spanned, TableAlias, Value};

use super::fault::{SqlError, SqlResult};
use super::query::{FromRelation, QueryColumnScope, SqlPlanner, check_count};
use crate::Error;
use crate::function::types::sql_name;

const ELEMENT: &str = "$element";

/// Each row of `left` with each element of its collection. A row's fields, or a map's key and value,
/// are columns of their own.
pub fn join(
    planner: &mut SqlPlanner,
    left: &FromRelation,
    collections: Vec<ast::Expr>,
    alias: Option<TableAlias>,
    kind: JoinType,
    on: JoinConstraint,
) -> SqlResult<LogicalPlan> {
    let refuse = |what: &str| SqlError::from(Error::unsupported(what).near("UNNEST"));
    let [collection] =
        <[_; 1]>::try_from(collections).map_err(|_| refuse("UNNEST of several collections"))?;
    let condition = match on {
        JoinConstraint::On(ast::Expr::Value(value)) if value.value == Value::Boolean(true) => None,
        JoinConstraint::On(condition) => Some(condition),
        JoinConstraint::None => None,
        JoinConstraint::Using(_) | JoinConstraint::Natural => {
            return Err(refuse("a join with UNNEST by column names"));
        }
    };
    let empty = match (kind, &condition) {
        (JoinType::Inner, _) => NullHandling::Drop,
        (JoinType::Left, None) => NullHandling::PreserveAndExpandEmpty,
        _ => return Err(refuse("an outer join with UNNEST other than LEFT JOIN … ON TRUE")),
    };

    let span = collection.span();
    let collection = planner.expr(collection, &left.scope)?;
    let list = match collection.get_type(left.plan.schema())? {
        DataType::List(_) | DataType::LargeList(_) | DataType::FixedSizeList(..) => collection,
        DataType::Map(..) => map_entries(collection),
        other => {
            let message = format!("UNNEST takes an array or a map, not {}", sql_name(&other));
            return Err(SqlError::at(span, Error::invalid(message)));
        }
    };
    let kept = || left.plan.schema().columns().into_iter().map(Expr::Column);
    let element = Column::new_unqualified(ELEMENT);
    let spread = LogicalPlanBuilder::from(left.plan.clone())
        .project(kept().chain([list.alias(ELEMENT)]))?
        .unnest_column_with_options(element.clone(), UnnestOptions::new().with_null_handling(empty))?;

    let element = Expr::Column(element);
    let mut columns: Vec<(String, Expr)> = match element.get_type(spread.schema())? {
        DataType::Struct(fields) => fields
            .iter()
            .map(|field| (field.name().clone(), get_field(element.clone(), field.name().as_str())))
            .collect(),
        _ => vec![(alias.as_ref().map_or("EXPR$0".to_owned(), |alias| alias.name.value.clone()), element)],
    };
    if let Some(alias) = alias.as_ref().filter(|alias| !alias.columns.is_empty()) {
        check_count(&alias.name, alias.columns.len(), columns.len())?;
        columns
            .iter_mut()
            .zip(&alias.columns)
            .for_each(|((name, _), given)| name.clone_from(&given.name.value));
    }
    let table =
        TableReference::bare(alias.map_or_else(|| planner.unique("$unnest"), |alias| alias.name.value));
    let added = columns.into_iter().map(|(name, value)| value.alias_qualified(Some(table.clone()), name));
    let mut joined = spread.project(kept().chain(added))?;
    if let Some(condition) = condition {
        let condition = planner.expr(condition, &QueryColumnScope::of(joined.schema()))?;
        joined = joined.filter(condition)?;
    }
    Ok(joined.build()?)
}

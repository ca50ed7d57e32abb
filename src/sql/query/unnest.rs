//! Plans a join with `UNNEST`: the collection becomes one more column of the left side, and DataFusion's
//! unnest node emits a row for each of its elements.

use arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, NullHandling, TableReference, UnnestOptions};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::functions_nested::map_entries::map_entries;
use datafusion::logical_expr::{Expr, ExprSchemable, JoinType, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, JoinConstraint, Spanned, TableAlias, Value};

use super::planner::SqlPlanner;
use super::rename::check_name_count;
use super::scope::{FromRelation, NameScope};
use crate::Error;
use crate::function::types::sql_name;
use crate::function::{multiset_elements, with_ordinality};
use crate::sql::error::{SqlError, SqlResult};

/// The hidden column that holds first the collection, and after unnesting one element.
const ELEMENT_COLUMN: &str = "$element";

/// `UNNEST(collections) [WITH ORDINALITY] AS alias (columns)`
pub struct UnnestSyntax {
    pub collections: Vec<ast::Expr>,
    pub alias: Option<TableAlias>,
    pub has_ordinality: bool,
}

/// A column that `UNNEST` adds to its left side.
struct UnnestedColumn {
    name: String,
    value: Expr,
}

/// Pairs each row of `left` with each element of its collection. The fields of a `ROW` element, or the key
/// and value of a map entry, become columns of their own.
pub fn plan_unnest_join(
    planner: &mut SqlPlanner,
    left: &FromRelation,
    unnest: UnnestSyntax,
    join_type: JoinType,
    constraint: JoinConstraint,
) -> SqlResult<LogicalPlan> {
    let UnnestSyntax { collections, alias, has_ordinality } = unnest;
    let Ok([collection]) = <[_; 1]>::try_from(collections) else {
        return Err(unsupported("UNNEST of several collections"));
    };
    let predicate = match constraint {
        JoinConstraint::On(ast::Expr::Value(value)) if value.value == Value::Boolean(true) => None,
        JoinConstraint::On(predicate) => Some(predicate),
        JoinConstraint::None => None,
        JoinConstraint::Using(_) | JoinConstraint::Natural => {
            return Err(unsupported("a join with UNNEST by column names"));
        }
    };
    let null_handling = match join_type {
        JoinType::Inner => NullHandling::Drop,
        JoinType::Left if predicate.is_none() => NullHandling::PreserveAndExpandEmpty,
        _ => return Err(unsupported("an outer join with UNNEST other than LEFT JOIN … ON TRUE")),
    };

    let element_names =
        alias.as_ref().map_or(0, |alias| alias.columns.len()).saturating_sub(has_ordinality.into());
    let mut list = plan_as_list(planner, collection, left, element_names)?;
    if has_ordinality {
        list = with_ordinality(list, &planner.settings.zone);
    }
    let left_columns = || left.plan.schema().columns().into_iter().map(Expr::Column);
    let options = UnnestOptions::new().with_null_handling(null_handling);
    let unnested = LogicalPlanBuilder::from(left.plan.clone())
        .project(left_columns().chain([list.alias(ELEMENT_COLUMN)]))?
        .unnest_column_with_options(Column::new_unqualified(ELEMENT_COLUMN), options)?;

    let columns = element_columns(unnested.schema(), alias.as_ref(), has_ordinality)?;
    let qualifier = TableReference::bare(match alias {
        Some(alias) => alias.name.value,
        None => planner.unique_name("$unnest"),
    });
    let added =
        columns.into_iter().map(|column| column.value.alias_qualified(Some(qualifier.clone()), column.name));
    let mut joined = unnested.project(left_columns().chain(added))?;
    if let Some(predicate) = predicate {
        let predicate = planner.plan_expr(predicate, &NameScope::new(joined.schema()))?;
        joined = joined.filter(predicate)?;
    }
    Ok(joined.build()?)
}

/// Plans the argument of `UNNEST` as a list. A map becomes the list of its entries.
/// `element_names` is the number of names that the alias has for the columns of an element.
fn plan_as_list(
    planner: &mut SqlPlanner,
    collection: ast::Expr,
    left: &FromRelation,
    element_names: usize,
) -> SqlResult<Expr> {
    let span = collection.span();
    let collection = planner.plan_expr(collection, &left.scope)?;
    match collection.get_type(left.plan.schema())? {
        DataType::List(_) | DataType::LargeList(_) | DataType::FixedSizeList(..) => Ok(collection),
        DataType::Map(entries, _) if is_named_as_multiset(entries.data_type(), element_names) => {
            Ok(multiset_elements(collection, &planner.settings.zone))
        }
        DataType::Map(..) => Ok(map_entries(collection)),
        other => {
            let message = format!("UNNEST takes an array, a map or a multiset, not {}", sql_name(&other));
            Err(SqlError::at(span, Error::invalid(message)))
        }
    }
}

/// Whether a map with these `entries` is unnested as a multiset. A multiset has the type of a map from each element to
/// its count, so only the number of the alias's names tells them apart. Two names are a map's key and value.
fn is_named_as_multiset(entries: &DataType, element_names: usize) -> bool {
    let DataType::Struct(fields) = entries else { return false };
    let [element, count] = &fields[..] else { return false };
    let element_width = match element.data_type() {
        DataType::Struct(element_fields) => element_fields.len(),
        _ => 1,
    };
    *count.data_type() == DataType::Int32 && element_names == element_width && element_names != 2
}

/// The columns that the element in `schema` becomes, under the names that `alias` gives them.
fn element_columns(
    schema: &DFSchema,
    alias: Option<&TableAlias>,
    has_ordinality: bool,
) -> SqlResult<Vec<UnnestedColumn>> {
    let unnested = Expr::Column(Column::new_unqualified(ELEMENT_COLUMN));
    let element = if has_ordinality { get_field(unnested.clone(), "element") } else { unnested.clone() };
    let mut columns = Vec::new();
    if let DataType::Struct(fields) = element.get_type(schema)? {
        for field in &fields {
            let value = get_field(element.clone(), field.name().as_str());
            columns.push(UnnestedColumn { name: field.name().clone(), value });
        }
    } else {
        let name = alias.map_or("EXPR$0", |alias| &alias.name.value);
        columns.push(UnnestedColumn { name: name.to_owned(), value: element });
    }
    if has_ordinality {
        columns
            .push(UnnestedColumn { name: "ORDINALITY".to_owned(), value: get_field(unnested, "ordinality") });
    }
    if let Some(alias) = alias
        && !alias.columns.is_empty()
    {
        check_name_count(&alias.name, alias.columns.len(), columns.len())?;
        for (column, renamed) in columns.iter_mut().zip(&alias.columns) {
            column.name.clone_from(&renamed.name.value);
        }
    }
    Ok(columns)
}

fn unsupported(construct: &str) -> SqlError {
    Error::unsupported(construct).near("UNNEST").into()
}

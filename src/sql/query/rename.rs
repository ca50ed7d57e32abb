//! Gives the columns of a plan other names, or another qualifier.

use datafusion::common::TableReference;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{Ident, TableAlias};

use crate::Error;
use crate::sql::error::{SqlError, SqlResult};

/// `plan` with its columns called `names`. With no names, the columns keep their own.
pub fn rename_columns(plan: LogicalPlan, names: &[Ident]) -> SqlResult<LogicalPlan> {
    let Some(first) = names.first() else { return Ok(plan) };
    let columns = plan.schema().columns();
    check_name_count(first, names.len(), columns.len())?;
    let renamed =
        columns.into_iter().zip(names).map(|(column, name)| Expr::Column(column).alias(&name.value));
    Ok(LogicalPlanBuilder::from(plan).project(renamed)?.build()?)
}

/// Fails, pointing at `place`, unless a list of column names has one name for each column.
pub fn check_name_count(place: &Ident, names: usize, columns: usize) -> SqlResult<()> {
    if names == columns {
        return Ok(());
    }
    Err(SqlError::at_name(place, Error::invalid(format!("the list has {names} names for {columns} columns"))))
}

/// `plan` with `table` as the qualifier of each of its columns.
pub fn qualify_columns(plan: LogicalPlan, table: &str) -> SqlResult<LogicalPlan> {
    let table = TableReference::bare(table);
    if plan.schema().iter().all(|(qualifier, _)| qualifier == Some(&table)) {
        return Ok(plan);
    }
    Ok(LogicalPlanBuilder::from(plan).alias(table)?.build()?)
}

/// Applies `AS name (columns)` to `plan`.
pub fn apply_alias(plan: LogicalPlan, alias: &TableAlias) -> SqlResult<LogicalPlan> {
    let columns: Vec<Ident> = alias.columns.iter().map(|column| column.name.clone()).collect();
    qualify_columns(rename_columns(plan, &columns)?, &alias.name.value)
}

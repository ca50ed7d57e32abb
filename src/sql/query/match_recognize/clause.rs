//! Plans a table with `MATCH_RECOGNIZE`.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, SortExpr, lit};
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, OrderByExpr, RowsPerMatch, Spanned, SymbolDefinition, TableFactor,
};

use super::expression::MatchExprPlanner;
use super::pattern::{expect_variable, read_pattern};
use crate::Error;
use crate::function::types::sql_name;
use crate::plan::logical::match_recognize::{MatchClauses, MatchNode, MatchReference, RowPattern, time_key};
use crate::sql::ast::uppercase_name;
use crate::sql::error::{SqlError, SqlResult};
use crate::sql::query::planner::SqlPlanner;
use crate::sql::query::rename::{apply_alias, qualify_columns};
use crate::sql::query::scope::{FromRelation, NameScope};
use crate::sql::query::table_function::{column_argument, interval_millis};
use crate::sql::syntax::{MATCH_INPUT_CALL, is_within_symbol};

impl SqlPlanner<'_> {
    /// Plans `syntax`, which is a [`TableFactor::MatchRecognize`].
    pub(in crate::sql::query) fn plan_match_recognize(
        &mut self,
        syntax: TableFactor,
    ) -> SqlResult<LogicalPlan> {
        let TableFactor::MatchRecognize {
            table,
            partition_by,
            order_by,
            measures,
            rows_per_match,
            after_match_skip,
            pattern,
            mut symbols,
            alias,
        } = syntax
        else {
            return Err(Error::internal("a table was taken for a MATCH_RECOGNIZE").into());
        };
        if matches!(rows_per_match, Some(RowsPerMatch::AllRows(_))) {
            let error = Error::unsupported("ALL ROWS PER MATCH").near("ROWS");
            return Err(error
                .help("collect a variable's values with ARRAY_AGG in MEASURES, and UNNEST them")
                .into());
        }
        let FromRelation { plan: input, scope } = self.plan_match_input(*table)?;
        let order_by = self.plan_match_order(order_by, &scope)?;
        let mut within_millis = None;
        if symbols.first().is_some_and(|first| is_within_symbol(&first.symbol)) {
            within_millis = Some(self.plan_within(symbols.remove(0).definition, &order_by, &scope)?);
        }
        let pattern = read_pattern(&pattern, within_millis, after_match_skip.as_ref())?;

        let mut keys = Vec::new();
        let mut outputs: Vec<(String, Expr)> = Vec::new();
        for key in partition_by {
            let column = column_argument(self, key, &scope, "a key of PARTITION BY")?;
            if outputs.iter().any(|(name, _)| *name == column.name) {
                return Err(Error::invalid(format!("PARTITION BY has '{}' twice", column.name))
                    .near("PARTITION")
                    .into());
            }
            let value = MatchReference::last_row(None).wrap(Expr::Column(column.clone()), &pattern);
            outputs.push((column.name.clone(), value));
            keys.push(Expr::Column(column));
        }
        let mut exprs = MatchExprPlanner::new(self, &scope.schema, &pattern, &order_by);
        for measure in measures {
            if outputs.iter().any(|(name, _)| *name == measure.alias.value) {
                let error = Error::invalid(format!("there are two columns called '{}'", measure.alias.value));
                return Err(SqlError::at_name(&measure.alias, error.help("give the measure another name")));
            }
            outputs.push((measure.alias.value, exprs.plan_measure(measure.expr)?));
        }
        if outputs.is_empty() {
            return Err(Error::invalid("MATCH_RECOGNIZE needs PARTITION BY or MEASURES")
                .near("MATCH_RECOGNIZE")
                .into());
        }
        let conditions = plan_conditions(&mut exprs, symbols, &pattern, &scope)?;

        let plan = MatchNode::plan(
            input,
            MatchClauses { partition_by: keys, order_by, pattern, conditions, outputs },
        )?;
        match alias {
            Some(alias) => apply_alias(plan, &alias),
            None => qualify_columns(plan, &self.unique_name("$match")),
        }
    }

    fn plan_match_input(&mut self, table: TableFactor) -> SqlResult<FromRelation> {
        if let TableFactor::Table { name, args: Some(call), .. } = &table
            && uppercase_name(name) == MATCH_INPUT_CALL
            && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Subquery(query)))] = &call.args[..]
        {
            return Ok(self.plan_unnamed_subquery(query.clone())?.into());
        }
        self.plan_from_item(ast::TableWithJoins { relation: table, joins: Vec::new() })
    }

    fn plan_match_order(
        &mut self,
        order_by: Vec<OrderByExpr>,
        scope: &NameScope,
    ) -> SqlResult<Vec<SortExpr>> {
        if order_by.is_empty() {
            let error = Error::unsupported("MATCH_RECOGNIZE without ORDER BY").near("MATCH_RECOGNIZE");
            return Err(error.help("order by the table's event time or processing time").into());
        }
        let mut keys = Vec::new();
        for OrderByExpr { expr, options, with_fill } in order_by {
            if with_fill.is_some() {
                return Err(SqlError::unsupported("WITH FILL"));
            }
            let column = column_argument(self, expr, scope, "a key of ORDER BY in MATCH_RECOGNIZE")?;
            let is_ascending = options.asc.unwrap_or(true);
            // A null is the smallest value, unless the key says otherwise.
            keys.push(Expr::Column(column).sort(is_ascending, options.nulls_first.unwrap_or(is_ascending)));
        }
        Ok(keys)
    }

    /// The milliseconds of the interval after `WITHIN`.
    fn plan_within(
        &mut self,
        interval: ast::Expr,
        order_by: &[SortExpr],
        scope: &NameScope,
    ) -> SqlResult<i64> {
        let span = interval.span();
        let millis = interval_millis(self, interval, "the length after WITHIN")?;
        let problem = if millis <= 0 {
            "the length after WITHIN must be positive"
        } else if time_key(order_by, &scope.schema).is_none() {
            "WITHIN needs an ascending time first in ORDER BY"
        } else {
            return Ok(millis);
        };
        Err(SqlError::at(span, Error::invalid(problem).near("WITHIN")))
    }
}

/// The condition of each variable of `pattern`. One with no definition takes any row.
fn plan_conditions(
    exprs: &mut MatchExprPlanner,
    definitions: Vec<SymbolDefinition>,
    pattern: &RowPattern,
    scope: &NameScope,
) -> SqlResult<Vec<Expr>> {
    let mut conditions = vec![None; pattern.variables.len()];
    for SymbolDefinition { symbol, definition } in definitions {
        let invalid =
            |problem: &str| SqlError::at_name(&symbol, Error::invalid(format!("{} {problem}", symbol.value)));
        let variable = expect_variable(&pattern.variables, &symbol)?;
        let condition = exprs.plan_condition(definition)?;
        let data_type = condition.get_type(scope.schema.as_ref())?;
        if data_type != DataType::Boolean {
            return Err(invalid(&format!("must be defined by a condition, not by {}", sql_name(&data_type))));
        }
        if conditions[variable].replace(condition).is_some() {
            return Err(invalid("is defined twice"));
        }
    }
    Ok(conditions.into_iter().map(|condition| condition.unwrap_or(lit(true))).collect())
}

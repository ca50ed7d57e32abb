//! Plans an expression of `DEFINE` or `MEASURES`.
//!
//! DataFusion knows neither `A.price` nor `FIRST(…)`. So each of these is planned here first, and replaced by a
//! *placeholder* column of its type. DataFusion plans what is left, and the placeholders are then filled in.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DFSchemaRef};
use datafusion::logical_expr::{Expr, ExprSchemable, SortExpr};
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Spanned, Value,
    visit_expressions_mut,
};

use super::pattern::{expect_variable, find_variable};
use crate::plan::logical::match_recognize::{LogicalOffset, MatchReference, RowPattern, time_key};
use crate::sql::ast::{
    function_call, is_subquery, name_parts, plain_arguments, stop_on_error, uppercase_name, walk_result,
};
use crate::sql::error::{SqlError, SqlResult};
use crate::sql::identifier::{find_column, quoted};
use crate::sql::query::planner::{SqlPlanner, VisibleNames};
use crate::sql::query::scope::NameScope;
use crate::{Error, Result, function};

/// Plans the expressions of one `MATCH_RECOGNIZE`.
pub struct MatchExprPlanner<'a, 'p> {
    planner: &'a mut SqlPlanner<'p>,
    input: &'a DFSchemaRef,
    pattern: &'a RowPattern,
    order_by: &'a [SortExpr],
    /// The name of each placeholder, and what it stands for.
    placeholders: Vec<(String, Expr)>,
}

impl<'a, 'p> MatchExprPlanner<'a, 'p> {
    pub fn new(
        planner: &'a mut SqlPlanner<'p>,
        input: &'a DFSchemaRef,
        pattern: &'a RowPattern,
        order_by: &'a [SortExpr],
    ) -> Self {
        Self { planner, input, pattern, order_by, placeholders: Vec::new() }
    }

    /// Plans a measure. Each column and aggregate call of the result is inside a [`MatchReference`].
    pub fn plan_measure(&mut self, mut syntax: ast::Expr) -> SqlResult<Expr> {
        self.placeholders.clear();
        walk_result(ast::visit_expressions(&syntax, |node| stop_on_error(check_supported(node))))?;
        // The walk comes to the arguments of a call before the call.
        let walk: ControlFlow<SqlError> =
            visit_expressions_mut(&mut syntax, |node| stop_on_error(self.resolve(node)));
        walk_result(walk)?;
        self.plan_resolved(syntax)
    }

    /// Plans a condition, in which `MATCH_ROWTIME()` is the time of the row that is tested.
    pub fn plan_condition(&mut self, syntax: ast::Expr) -> SqlResult<Expr> {
        let condition =
            self.plan_measure(syntax)?.transform_up(|node| match MatchReference::at_top_of(&node) {
                Some((MatchReference::Time, time)) => {
                    Ok(Transformed::yes(MatchReference::last_row(None).wrap(time.clone(), self.pattern)))
                }
                _ => Ok(Transformed::no(node)),
            })?;
        Ok(condition.data)
    }

    /// Replaces the top of `syntax` by a placeholder, if only `MATCH_RECOGNIZE` gives it a meaning.
    fn resolve(&mut self, syntax: &mut ast::Expr) -> SqlResult<()> {
        match syntax {
            ast::Expr::CompoundIdentifier(parts) if parts.len() > 1 => {
                if let Some(placeholder) = self.resolve_column(&parts[0], &parts[1])? {
                    if parts.len() == 2 {
                        *syntax = ast::Expr::Identifier(placeholder);
                    } else {
                        parts.splice(..2, [placeholder]);
                    }
                }
            }
            ast::Expr::CompoundFieldAccess { root, access_chain } => {
                if let ast::Expr::Identifier(qualifier) = &mut **root
                    && let Some(AccessExpr::Dot(ast::Expr::Identifier(column))) = access_chain.first()
                    && let Some(placeholder) = self.resolve_column(qualifier, column)?
                {
                    *qualifier = placeholder;
                    access_chain.remove(0);
                }
            }
            ast::Expr::Function(call) => {
                let span = call.name.span();
                match uppercase_name(&call.name).as_str() {
                    name @ ("FIRST" | "LAST" | "PREV") => {
                        let value = self.plan_navigation(name, call)?;
                        *syntax = ast::Expr::Identifier(self.add_placeholder(value));
                    }
                    "MATCH_ROWTIME" => {
                        let time = self.plan_rowtime(call)?;
                        *syntax = ast::Expr::Identifier(self.add_placeholder(time));
                    }
                    "MATCH_PROCTIME"
                        if plain_arguments(call).is_some_and(|arguments| arguments.is_empty()) =>
                    {
                        *syntax = function_call(function::PROCTIME, span, Vec::new());
                    }
                    "COUNT" => self.resolve_counted_rows(call)?,
                    _ => {}
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn add_placeholder(&mut self, value: Expr) -> Ident {
        // Messages list no column whose name starts with `$`.
        let name = format!("$reference {}", self.placeholders.len());
        let placeholder = quoted(&name);
        self.placeholders.push((name, value));
        placeholder
    }

    /// The placeholder for `qualifier.column`, unless `qualifier` is the input's name or a `ROW` column of it.
    fn resolve_column(&mut self, qualifier: &Ident, column: &Ident) -> SqlResult<Option<Ident>> {
        let variables = &self.pattern.variables;
        let names: Vec<&str> = self.input.fields().iter().map(|field| field.name().as_str()).collect();
        let is_variable = variables.iter().any(|variable| variable.name == qualifier.value);
        let is_table = NameScope::new(self.input).has_table(&qualifier.value);
        let is_column = names.contains(&qualifier.value.as_str())
            || (find_variable(variables, qualifier).is_none() && find_column(qualifier, &names).is_ok());
        if !is_variable && (is_table || is_column) {
            return Ok(None);
        }
        let reference = MatchReference::last_row(Some(expect_variable(variables, qualifier)?));
        let column = Expr::from(self.input.qualified_field(find_column(column, &names)?));
        Ok(Some(self.add_placeholder(reference.wrap(column, self.pattern))))
    }

    /// Rewrites the argument of `COUNT(A.*)` as a value of `A` that is never null.
    fn resolve_counted_rows(&mut self, call: &mut ast::Function) -> SqlResult<()> {
        if let FunctionArguments::List(list) = &mut call.args
            && let [FunctionArg::Unnamed(argument)] = &mut list.args[..]
            && let FunctionArgExpr::QualifiedWildcard(name) = argument
            && let [qualifier] = &name_parts(name)[..]
        {
            let reference =
                MatchReference::last_row(Some(expect_variable(&self.pattern.variables, qualifier)?));
            let placeholder =
                self.add_placeholder(reference.wrap(self.order_by[0].expr.clone(), self.pattern));
            *argument =
                FunctionArgExpr::Expr(ast::Expr::IsNull(Box::new(ast::Expr::Identifier(placeholder))));
        }
        Ok(())
    }

    /// Plans a call of `FIRST`, `LAST` or `PREV`, which moves each column of its argument to another row.
    fn plan_navigation(&mut self, name: &str, call: &ast::Function) -> SqlResult<Expr> {
        let invalid =
            |problem: &str| SqlError::at(call.name.span(), Error::invalid(format!("{name} {problem}")));
        let wrong_offset = || invalid("takes as its offset a whole number of at least 0");
        let (value, distance) = match &plain_arguments(call).unwrap_or_default()[..] {
            [value] => (value.clone(), u32::from(name == "PREV")),
            [value, ast::Expr::Value(literal)] if let Value::Number(digits, _) = &literal.value => {
                (value.clone(), digits.parse().map_err(|_| wrong_offset())?)
            }
            [_, _] => return Err(wrong_offset()),
            _ => return Err(invalid("takes a value and an optional offset")),
        };
        let value = self.plan_resolved(value)?;
        let references = references_in(&value)?;
        if references.is_empty() {
            return Err(invalid("needs a column in its argument"));
        }
        let moved = match (name, references[0]) {
            _ if references.iter().any(|other| *other != references[0]) => {
                return Err(invalid("must read all its columns from the same row of one pattern variable"));
            }
            ("PREV", MatchReference::Row { variable, offset, rows_back: 0 }) => {
                MatchReference::Row { variable, offset, rows_back: distance }
            }
            (_, MatchReference::Row { variable, offset: LogicalOffset::Last(0), rows_back: 0 }) => {
                let offset = if name == "FIRST" {
                    LogicalOffset::First(distance)
                } else {
                    LogicalOffset::Last(distance)
                };
                MatchReference::Row { variable, offset, rows_back: 0 }
            }
            _ => return Err(invalid("cannot have an aggregate or a call of another row in its argument")),
        };
        Ok(replace_references(value, |column| moved.wrap(column, self.pattern))?)
    }

    fn plan_rowtime(&mut self, call: &ast::Function) -> SqlResult<Expr> {
        let invalid = |problem: &str| {
            SqlError::at(call.name.span(), Error::invalid(format!("MATCH_ROWTIME {problem}")))
        };
        let time = time_key(self.order_by, self.input)
            .ok_or_else(|| invalid("needs an ascending time first in ORDER BY"))?;
        let is_valid = match plain_arguments(call).as_deref() {
            Some([]) => true,
            Some([argument]) => MatchReference::at_top_of(&self.plan_resolved(argument.clone())?)
                .is_some_and(|(_, column)| column == time),
            _ => false,
        };
        if !is_valid {
            return Err(invalid("takes no argument, or the first column of ORDER BY"));
        }
        Ok(MatchReference::Time.wrap(time.clone(), self.pattern))
    }

    /// Has DataFusion plan `syntax`, and then fills in the placeholders and marks the other columns and the aggregates.
    fn plan_resolved(&mut self, syntax: ast::Expr) -> SqlResult<Expr> {
        let span = syntax.span();
        let mut fields = Vec::new();
        for (name, value) in &self.placeholders {
            fields.push((None, Arc::new(Field::new(name, value.get_type(self.input.as_ref())?, true))));
        }
        let schema = self.input.join(&DFSchema::new_with_metadata(fields, HashMap::new())?)?;
        let scope = NameScope::new(&Arc::new(schema));
        let planned = self
            .planner
            .with_visible_names(VisibleNames::default(), |planner| planner.plan_expr(syntax, &scope))?;
        let marked = planned.unalias_nested().data.transform_up(|node| match &node {
            Expr::Column(column) => Ok(Transformed::yes(self.mark_column(column)?)),
            Expr::AggregateFunction(_) => Ok(Transformed::yes(self.mark_aggregate(node)?)),
            _ => Ok(Transformed::no(node)),
        });
        Ok(marked.map_err(|error| SqlError::at(span, error.into()))?.data)
    }

    fn mark_column(&self, column: &Column) -> Result<Expr> {
        if let Some((_, value)) = self.placeholders.iter().find(|(name, _)| *name == column.name) {
            return Ok(value.clone());
        }
        let column = Expr::from(self.input.qualified_field_from_column(column)?);
        Ok(MatchReference::last_row(None).wrap(column, self.pattern))
    }

    /// Moves the variable of an aggregate's columns to a marker around the call.
    fn mark_aggregate(&self, aggregate: Expr) -> Result<Expr> {
        let Expr::AggregateFunction(call) = &aggregate else { return Ok(aggregate) };
        let name = call.func.name().to_uppercase();
        if call.params.distinct {
            return Err(Error::unsupported("DISTINCT in an aggregate of MATCH_RECOGNIZE").near("DISTINCT"));
        }
        let mut variables = Vec::new();
        for reference in references_in(&aggregate)? {
            let MatchReference::Row { variable, offset: LogicalOffset::Last(0), rows_back: 0 } = reference
            else {
                let message =
                    format!("{name} cannot have an aggregate or a call of another row in its argument");
                return Err(Error::invalid(message).near(name));
            };
            variables.push(variable);
        }
        variables.dedup();
        if variables.len() > 1 {
            let error = Error::invalid(format!("{name} must read all its columns from one pattern variable"));
            return Err(error.near(name).help("write one aggregate for each variable"));
        }
        let reference = MatchReference::Aggregate { variable: variables.pop().flatten() };
        Ok(reference.wrap(replace_references(aggregate, |column| column)?, self.pattern))
    }
}

/// Refuses what Flink has no place for in `DEFINE` and `MEASURES`.
fn check_supported(syntax: &ast::Expr) -> SqlResult<()> {
    let construct = match syntax {
        _ if is_subquery(syntax) => "a subquery in MATCH_RECOGNIZE".to_owned(),
        ast::Expr::Function(call) if call.over.is_some() => "OVER in MATCH_RECOGNIZE".to_owned(),
        ast::Expr::Function(call) => match uppercase_name(&call.name) {
            name if matches!(name.as_str(), "NEXT" | "CLASSIFIER" | "MATCH_NUMBER") => name,
            _ => return Ok(()),
        },
        _ => return Ok(()),
    };
    let help = "compute it in a query before or after MATCH_RECOGNIZE";
    Err(SqlError::at(syntax.span(), Error::unsupported(construct).help(help)))
}

/// The outermost markers in `expr`.
fn references_in(expr: &Expr) -> Result<Vec<MatchReference>> {
    let mut references = Vec::new();
    expr.apply(|node| match MatchReference::at_top_of(node) {
        Some((reference, _)) => {
            references.push(reference);
            Ok(TreeNodeRecursion::Jump)
        }
        None => Ok(TreeNodeRecursion::Continue),
    })?;
    Ok(references)
}

/// Replaces each marker in `expr` by what `replace` makes of the marker's column.
fn replace_references(expr: Expr, replace: impl Fn(Expr) -> Expr) -> Result<Expr> {
    let replaced = expr.transform_up(|node| match MatchReference::at_top_of(&node) {
        Some((_, column)) => Ok(Transformed::yes(replace(column.clone()))),
        None => Ok(Transformed::no(node)),
    })?;
    Ok(replaced.data)
}

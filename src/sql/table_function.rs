//! The list of table functions, and the reading of their arguments by position or by name.

use arrow::datatypes::{IntervalDayTime, IntervalMonthDayNano};
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, FunctionArguments, ObjectName, Spanned,
};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::fault::{SqlError, SqlResult};
use super::query::{FromRelation, QueryColumnScope, SqlPlanner, qualified};
use super::syntax::{PARTITIONED, TABLE, TableName};
use super::{policy, window};
use crate::Error;
use crate::error::closest_match;
use crate::options::unknown_name;

pub struct TableFunction {
    pub name: &'static str,
    /// Those after the first, which is always `DATA`, in the order in which they go without names.
    pub parameters: &'static [&'static str],
    pub plan: fn(&mut SqlPlanner, TableFunctionCall) -> SqlResult<LogicalPlan>,
}

const FUNCTIONS: &[TableFunction] =
    &[window::TUMBLE, window::HOP, window::CUMULATE, window::SESSION, policy::TUMBLE_BY, policy::SLIDE_BY];

/// One use of a table function.
pub struct TableFunctionCall {
    pub function: &'static str,
    /// Of the function's name.
    pub span: Span,
    pub input: FromRelation,
    /// The columns of the input after `PARTITION BY`.
    pub partition_by: Vec<Expr>,
    arguments: Vec<(&'static str, ast::Expr)>,
}

impl TableFunctionCall {
    pub fn take(&mut self, parameter: &str) -> Option<ast::Expr> {
        let found = self.arguments.iter().position(|(name, _)| *name == parameter)?;
        Some(self.arguments.remove(found).1)
    }

    pub fn required(&mut self, parameter: &str) -> SqlResult<ast::Expr> {
        let argument = self.take(parameter);
        argument.ok_or_else(|| {
            self.wrong(Error::invalid(format!("{} needs the argument {parameter}", self.function)))
        })
    }

    /// An error that points at the call.
    pub fn wrong(&self, error: Error) -> SqlError {
        SqlError::at(self.span, error)
    }
}

/// A function's name in capitals.
pub fn name_of(function: &ObjectName) -> String {
    let parts = function.0.iter().filter_map(|part| part.as_ident());
    parts.map(|part| part.value.to_uppercase()).collect::<Vec<_>>().join(".")
}

pub fn exists(name: &str) -> bool {
    FUNCTIONS.iter().any(|function| function.name == name)
}

/// Its columns are qualified as those of its input were.
pub fn plan(planner: &mut SqlPlanner, name: &ObjectName, given: Vec<FunctionArg>) -> SqlResult<LogicalPlan> {
    let (span, name) = (name.span(), name_of(name));
    let function = (FUNCTIONS.iter().find(|function| function.name == name)).ok_or_else(|| {
        SqlError::at(span, unknown_name("table function", &name, FUNCTIONS.iter().map(|f| f.name)))
    })?;
    let mut arguments = matched(function, span, given)?;
    let needs_table = || {
        let error = Error::invalid(format!("the first argument of {name} is a table"));
        SqlError::at(span, error.help("write TABLE name, or a subquery in parentheses"))
    };
    let data = arguments.iter().position(|(name, _)| *name == "DATA").ok_or_else(needs_table)?;
    let data = arguments.remove(data).1;
    let mut parts = arguments_of(&data, PARTITIONED).unwrap_or_else(|| vec![data]).into_iter();
    let input = FromRelation::from(input(planner, parts.next())?.ok_or_else(needs_table)?);
    let partition_by = parts.map(|key| planner.expr(key, &input.scope)).collect::<SqlResult<_>>()?;
    let qualifier = input.plan.schema().iter().find_map(|(qualifier, _)| qualifier.cloned());
    let plan = (function.plan)(
        planner,
        TableFunctionCall { function: function.name, span, input, partition_by, arguments },
    )?;
    qualified(plan, qualifier.as_ref().map_or(function.name, |qualifier| qualifier.table()))
}

fn matched(
    function: &TableFunction,
    span: Span,
    given: Vec<FunctionArg>,
) -> SqlResult<Vec<(&'static str, ast::Expr)>> {
    let parameters: Vec<&str> = ["DATA"].iter().chain(function.parameters).copied().collect();
    let listed = format!("its arguments are {}", parameters.join(", "));
    let wrong = |span, message: String| SqlError::at(span, Error::invalid(message).help(&listed));
    let mut arguments: Vec<(&str, ast::Expr)> = Vec::new();
    let mut after_named = false;
    for (position, argument) in given.into_iter().enumerate() {
        let (parameter, value) = match argument {
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
                after_named = true;
                let Some(parameter) = parameters.iter().find(|known| known.eq_ignore_ascii_case(&name.value))
                else {
                    let error = Error::invalid(format!("{} takes no argument {}", function.name, name.value));
                    let offer = closest_match(&name.value, parameters.iter().copied());
                    let help = offer.map_or(listed.clone(), |offer| format!("did you mean {offer}?"));
                    return Err(SqlError::on(&name, error.help(help)));
                };
                if arguments.iter().any(|(earlier, _)| earlier == parameter) {
                    return Err(wrong(name.span, format!("the argument {parameter} is given twice")));
                }
                (*parameter, value)
            }
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => match parameters.get(position) {
                _ if after_named => {
                    return Err(wrong(
                        value.span(),
                        "an argument without a name follows one with a name".into(),
                    ));
                }
                Some(parameter) => (*parameter, value),
                None => return Err(wrong(span, format!("{} has too many arguments", function.name))),
            },
            _ => return Err(wrong(span, format!("{} takes no *", function.name))),
        };
        arguments.push((parameter, value));
    }
    Ok(arguments)
}

fn input(planner: &mut SqlPlanner, data: Option<ast::Expr>) -> SqlResult<Option<LogicalPlan>> {
    match data {
        Some(ast::Expr::Subquery(query)) => planner.nameless(query).map(Some),
        Some(ast::Expr::Nested(inner)) => input(planner, Some(*inner)),
        Some(data) => match arguments_of(&data, TABLE).and_then(|mut table| table.pop()) {
            Some(ast::Expr::CompoundIdentifier(name)) => {
                planner.mentioned(&TableName::from_parts(name)?).map(Some)
            }
            other => input(planner, other),
        },
        None => Ok(None),
    }
}

/// The arguments of `expr`, if it is a plain call of `name`, such as `DESCRIPTOR(ts)`.
pub fn arguments_of(expr: &ast::Expr, name: &str) -> Option<Vec<ast::Expr>> {
    match expr {
        ast::Expr::Function(call) if name_of(&call.name) == name => plain_arguments(call),
        _ => None,
    }
}

pub fn plain_arguments(call: &ast::Function) -> Option<Vec<ast::Expr>> {
    let FunctionArguments::List(list) = &call.args else { return None };
    let is_plain = list.clauses.is_empty()
        && list.duplicate_treatment.is_none()
        && call.over.is_none()
        && call.filter.is_none();
    let value = |argument: &FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) if is_plain => Some(value.clone()),
        _ => None,
    };
    list.args.iter().map(value).collect()
}

/// The column of `scope` that an argument names. `what` names the argument in errors.
pub fn column(
    planner: &mut SqlPlanner,
    argument: ast::Expr,
    scope: &QueryColumnScope,
    what: &str,
) -> SqlResult<Column> {
    let span = argument.span();
    match planner.expr(argument, scope)? {
        Expr::Column(column) => Ok(Column::from(scope.schema.qualified_field_from_column(&column)?)),
        _ => Err(SqlError::at(span, Error::invalid(format!("{what} must be a column")))),
    }
}

/// The length of a constant interval, which may be negative. `what` names the argument in errors.
pub fn milliseconds(planner: &mut SqlPlanner, argument: ast::Expr, what: &str) -> SqlResult<i64> {
    const DAY: i128 = 86_400_000_000_000;
    let span = argument.span();
    let wrong = |why: &str| SqlError::at(span, Error::invalid(format!("{what} {why}")).near("INTERVAL"));
    let nanos = match planner.constant(argument, what)? {
        ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano { months: 0, days, nanoseconds })) => {
            i128::from(days) * DAY + i128::from(nanoseconds)
        }
        ScalarValue::IntervalDayTime(Some(IntervalDayTime { days, milliseconds })) => {
            i128::from(days) * DAY + i128::from(milliseconds) * 1_000_000
        }
        ScalarValue::DurationMillisecond(Some(milliseconds)) => i128::from(milliseconds) * 1_000_000,
        ScalarValue::IntervalMonthDayNano(Some(_)) | ScalarValue::IntervalYearMonth(Some(_)) => {
            return Err(wrong("cannot be in months or years, whose lengths vary"));
        }
        _ => return Err(wrong("must be an interval, such as INTERVAL '10' SECOND")),
    };
    if nanos % 1_000_000 != 0 {
        return Err(wrong("must be a whole number of milliseconds"));
    }
    i64::try_from(nanos / 1_000_000).map_err(|_| wrong("is too long"))
}

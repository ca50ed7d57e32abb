//! What a table function declares, and the matching and reading of a call's arguments.

use std::collections::HashMap;

use arrow::datatypes::{IntervalDayTime, IntervalMonthDayNano};
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, Ident, Spanned};
use datafusion::sql::sqlparser::tokenizer::Span;

use crate::Error;
use crate::error::closest_match;
use crate::sql::ast::arguments_if_call_of;
use crate::sql::error::{SqlError, SqlResult};
use crate::sql::query::planner::SqlPlanner;
use crate::sql::query::scope::{FromRelation, NameScope};
use crate::sql::syntax::{PARTITION_BY_CALL, TABLE_CALL, TableName};

/// The first parameter of every table function, which takes its input table.
const DATA_PARAMETER: &str = "DATA";

const NANOS_PER_MILLI: i128 = 1_000_000;
const NANOS_PER_DAY: i128 = 86_400_000 * NANOS_PER_MILLI;

/// A function that is called in `FROM`, and makes a table of a table.
pub struct TableFunction {
    pub name: &'static str,
    /// The parameters after `DATA`, in the order of their positions.
    pub parameters: &'static [&'static str],
    pub plan: fn(&mut SqlPlanner, TableFunctionCall) -> SqlResult<LogicalPlan>,
}

/// One call of a table function, with its input planned and its other arguments matched to parameters.
pub struct TableFunctionCall {
    pub function_name: &'static str,
    /// Where the function's name is in the script.
    pub span: Span,
    pub input: FromRelation,
    /// The input's columns after `PARTITION BY`.
    pub partition_by: Vec<Expr>,
    /// The arguments that have not been taken yet, by parameter.
    arguments: HashMap<&'static str, ast::Expr>,
}

impl TableFunctionCall {
    pub fn new(
        planner: &mut SqlPlanner,
        function: &TableFunction,
        span: Span,
        arguments: Vec<FunctionArg>,
    ) -> SqlResult<Self> {
        let mut arguments = match_arguments(function, span, arguments)?;
        let not_a_table = || {
            let error = Error::invalid(format!("the first argument of {} is a table", function.name));
            SqlError::at(span, error.help("write TABLE name, or a subquery in parentheses"))
        };
        let data = arguments.remove(DATA_PARAMETER).ok_or_else(not_a_table)?;
        let table_and_keys = arguments_if_call_of(&data, PARTITION_BY_CALL).unwrap_or_else(|| vec![data]);
        let (table, keys) = table_and_keys.split_first().ok_or_else(not_a_table)?;
        let input = FromRelation::from(plan_input_table(planner, table)?.ok_or_else(not_a_table)?);
        let mut partition_by = Vec::new();
        for key in keys {
            partition_by.push(planner.plan_expr(key.clone(), &input.scope)?);
        }
        Ok(Self { function_name: function.name, span, input, partition_by, arguments })
    }

    /// Removes and returns the argument for `parameter`, if the call has one.
    pub fn take_optional(&mut self, parameter: &str) -> Option<ast::Expr> {
        self.arguments.remove(parameter)
    }

    /// Removes and returns the argument for `parameter`, or fails if the call has none.
    pub fn take_required(&mut self, parameter: &str) -> SqlResult<ast::Expr> {
        self.take_optional(parameter).ok_or_else(|| {
            self.locate(Error::invalid(format!("{} needs the argument {parameter}", self.function_name)))
        })
    }

    /// Makes `error` point at the call.
    pub fn locate(&self, error: Error) -> SqlError {
        SqlError::at(self.span, error)
    }
}

/// Matches arguments to the parameters of `function`, first by position and then by name.
fn match_arguments(
    function: &TableFunction,
    call_span: Span,
    arguments: Vec<FunctionArg>,
) -> SqlResult<HashMap<&'static str, ast::Expr>> {
    let parameters = [&[DATA_PARAMETER], function.parameters].concat();
    let invalid =
        |span, message: String| SqlError::at(span, Error::invalid(message).help(parameter_help(&parameters)));
    let mut matched = HashMap::new();
    let mut has_named_argument = false;
    for (position, argument) in arguments.into_iter().enumerate() {
        match argument {
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
                has_named_argument = true;
                let parameter = find_parameter(function.name, &parameters, &name)?;
                if matched.insert(parameter, value).is_some() {
                    return Err(invalid(name.span, format!("the argument {parameter} is given twice")));
                }
            }
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => {
                if has_named_argument {
                    return Err(invalid(
                        value.span(),
                        "an argument without a name follows one with a name".into(),
                    ));
                }
                let Some(parameter) = parameters.get(position) else {
                    return Err(invalid(call_span, format!("{} has too many arguments", function.name)));
                };
                matched.insert(*parameter, value);
            }
            _ => return Err(invalid(call_span, format!("{} takes no *", function.name))),
        }
    }
    Ok(matched)
}

/// The one of `parameters` that a named argument refers to, in any letter case.
fn find_parameter(function_name: &str, parameters: &[&'static str], name: &Ident) -> SqlResult<&'static str> {
    // Flink calls the table `input` in the functions that are no windows.
    if name.value.eq_ignore_ascii_case("input") {
        return Ok(DATA_PARAMETER);
    }
    if let Some(parameter) = parameters.iter().find(|parameter| parameter.eq_ignore_ascii_case(&name.value)) {
        return Ok(parameter);
    }
    let help = match closest_match(&name.value, parameters.iter().copied()) {
        Some(similar) => format!("did you mean {similar}?"),
        None => parameter_help(parameters),
    };
    let error = Error::invalid(format!("{function_name} takes no argument {}", name.value));
    Err(SqlError::at_name(name, error.help(help)))
}

fn parameter_help(parameters: &[&str]) -> String {
    format!("its arguments are {}", parameters.join(", "))
}

/// Plans `TABLE name`, `TABLE (query)` or `(query)`. `None` if `argument` is none of these.
fn plan_input_table(planner: &mut SqlPlanner, argument: &ast::Expr) -> SqlResult<Option<LogicalPlan>> {
    match argument {
        ast::Expr::Subquery(query) => planner.plan_unnamed_subquery(query.clone()).map(Some),
        ast::Expr::Nested(inner) => plan_input_table(planner, inner),
        _ => match arguments_if_call_of(argument, TABLE_CALL).and_then(|mut operands| operands.pop()) {
            Some(ast::Expr::CompoundIdentifier(name)) => {
                planner.plan_table_name(&TableName::from_parts(name)?).map(Some)
            }
            Some(operand) => plan_input_table(planner, &operand),
            None => Ok(None),
        },
    }
}

/// The column of `scope` that `argument` names. `description` names the argument in errors.
pub fn column_argument(
    planner: &mut SqlPlanner,
    argument: ast::Expr,
    scope: &NameScope,
    description: &str,
) -> SqlResult<Column> {
    let span = argument.span();
    match planner.plan_expr(argument, scope)? {
        Expr::Column(column) => Ok(Column::from(scope.schema.qualified_field_from_column(&column)?)),
        _ => Err(SqlError::at(span, Error::invalid(format!("{description} must be a column")))),
    }
}

/// The length in milliseconds, which may be negative, of an argument that is a constant interval.
/// `description` names the argument in errors.
pub fn interval_millis(planner: &mut SqlPlanner, argument: ast::Expr, description: &str) -> SqlResult<i64> {
    let span = argument.span();
    let invalid =
        |reason: &str| SqlError::at(span, Error::invalid(format!("{description} {reason}")).near("INTERVAL"));
    let nanos = match planner.evaluate_constant(argument, description)? {
        ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano { months: 0, days, nanoseconds })) => {
            i128::from(days) * NANOS_PER_DAY + i128::from(nanoseconds)
        }
        ScalarValue::IntervalDayTime(Some(IntervalDayTime { days, milliseconds })) => {
            i128::from(days) * NANOS_PER_DAY + i128::from(milliseconds) * NANOS_PER_MILLI
        }
        ScalarValue::DurationMillisecond(Some(milliseconds)) => i128::from(milliseconds) * NANOS_PER_MILLI,
        ScalarValue::IntervalMonthDayNano(Some(_)) | ScalarValue::IntervalYearMonth(Some(_)) => {
            return Err(invalid("cannot be in months or years, whose lengths vary"));
        }
        _ => return Err(invalid("must be an interval, such as INTERVAL '10' SECOND")),
    };
    if nanos % NANOS_PER_MILLI != 0 {
        return Err(invalid("must be a whole number of milliseconds"));
    }
    i64::try_from(nanos / NANOS_PER_MILLI).map_err(|_| invalid("is too long"))
}

//! Expressions over the columns of a table. They have the same types and results as in SQL.
//!
//! An expression is DataFusion's [`Expr`], so you can use its operators and methods. [`Job::call`] calls any
//! other function by its SQL name.

use std::sync::{Arc, LazyLock};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::functions_aggregate::min_max;
use datafusion::logical_expr::utils::COUNT_STAR_EXPANSION;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
#[doc(no_inline)]
pub use datafusion::logical_expr::{Expr, ExprFunctionExt, SortExpr, cast, lit, not, try_cast, when};

pub use super::duration::interval;
use super::job::Job;
use crate::function::{self, typing::ExprTyper};
use crate::{Result, options};

/// The column with exactly this name. Unlike DataFusion's `col`, it keeps letter case and does not split at dots.
pub fn col(name: impl Into<String>) -> Expr {
    datafusion::logical_expr::ident(name)
}

/// The number of rows: `COUNT(*)`.
pub fn count_rows() -> Expr {
    count(lit(COUNT_STAR_EXPANSION))
}

/// The number of values that are not null.
pub fn count(value: Expr) -> Expr {
    call_aggregate("count", value)
}

/// The number of distinct values that are not null.
pub fn count_distinct(value: Expr) -> Expr {
    let mut call = count(value);
    if let Expr::AggregateFunction(call) = &mut call {
        call.params.distinct = true;
    }
    call
}

/// The sum of the values. A sum of integers has their type, and fails the job if it overflows.
pub fn sum(value: Expr) -> Expr {
    call_aggregate("sum", value)
}

/// The mean of the values. The mean of integers is an integer, so cast them first to keep the fraction.
pub fn avg(value: Expr) -> Expr {
    call_aggregate("avg", value)
}

/// The smallest value.
pub fn min(value: Expr) -> Expr {
    min_max::min(value)
}

/// The largest value.
pub fn max(value: Expr) -> Expr {
    min_max::max(value)
}

/// The first value, in arrival order, that is not null.
pub fn first_value(value: Expr) -> Expr {
    call_aggregate("first_value", value)
}

/// The last value, in arrival order, that is not null.
pub fn last_value(value: Expr) -> Expr {
    call_aggregate("last_value", value)
}

/// The sample standard deviation.
pub fn stddev(value: Expr) -> Expr {
    call_aggregate("stddev", value)
}

/// The sample variance.
pub fn variance(value: Expr) -> Expr {
    call_aggregate("variance", value)
}

/// Sorts in ascending order, with nulls first.
pub fn asc(value: Expr) -> SortExpr {
    value.sort(true, true)
}

/// Sorts in descending order, with nulls last.
pub fn desc(value: Expr) -> SortExpr {
    value.sort(false, false)
}

static BUILT_IN_AGGREGATES: LazyLock<Vec<Arc<AggregateUDF>>> = LazyLock::new(function::aggregate_functions);

fn call_aggregate(name: &'static str, value: Expr) -> Expr {
    let function = BUILT_IN_AGGREGATES.iter().find(|function| function.name() == name);
    function.expect("each name in this file is a built-in aggregate").call(vec![value])
}

/// Functions that can be called by name: either those that the user registered, or the built-in ones.
struct FunctionSet {
    scalars: Vec<Arc<ScalarUDF>>,
    aggregates: Vec<Arc<AggregateUDF>>,
}

impl FunctionSet {
    /// A call of the function with this name, in any letter case. An aggregate wins over a scalar function, a name over
    /// an alias, and a later function over an earlier one.
    fn call(&self, name: &str, arguments: &[Expr]) -> Option<Expr> {
        let matches = |candidate: &str| candidate.eq_ignore_ascii_case(name);
        if let Some(aggregate) = self.aggregates.iter().rfind(|function| matches(function.name())) {
            return Some(aggregate.call(arguments.to_vec()));
        }
        let has_alias = |function: &&Arc<ScalarUDF>| function.aliases().iter().any(|alias| matches(alias));
        let by_name = self.scalars.iter().rfind(|function| matches(function.name()));
        let scalar = by_name.or_else(|| self.scalars.iter().rfind(has_alias))?;
        Some(scalar.call(arguments.to_vec()))
    }
}

impl Job {
    /// Calls a scalar or aggregate function by its SQL name. The function may be built in or registered.
    ///
    /// ```
    /// use sakia::prelude::*;
    ///
    /// let job = Job::new();
    /// let day = job.call("date_format", [col("departure"), lit("EEE")])?;
    /// let flights = job.read(Parquet::at("testdata/flights"))?.with_column("day", day)?;
    /// # Ok::<(), sakia::Error>(())
    /// ```
    pub fn call(&self, function: &str, arguments: impl IntoIterator<Item = Expr>) -> Result<Expr> {
        let registered = {
            let definition = self.definition();
            FunctionSet { scalars: definition.scalars.clone(), aggregates: definition.aggregates.clone() }
        };
        let built_in = FunctionSet {
            scalars: function::scalar_functions(&self.settings().zone),
            aggregates: BUILT_IN_AGGREGATES.clone(),
        };
        let arguments: Vec<Expr> = arguments.into_iter().collect();
        for functions in [&registered, &built_in] {
            if let Some(call) = functions.call(function, &arguments) {
                return Ok(call);
            }
        }
        let scalar_names = registered.scalars.iter().chain(&built_in.scalars).map(|known| known.name());
        let aggregate_names =
            registered.aggregates.iter().chain(&built_in.aggregates).map(|known| known.name());
        Err(options::unknown_name("function", function, scalar_names.chain(aggregate_names)))
    }

    /// Registers your own scalar function for SQL and for [`Self::call`]. It takes precedence over a built-in
    /// function with the same name.
    pub fn register_function(&self, function: impl Into<Arc<ScalarUDF>>) {
        let function = function.into();
        let mut definition = self.definition();
        #[cfg(feature = "sql")]
        definition.sql.register_scalar(function.clone());
        definition.scalars.push(function);
    }

    /// Registers your own aggregate function, like [`Self::register_function`]. The state of its accumulators is
    /// stored in checkpoints.
    pub fn register_aggregate(&self, function: impl Into<Arc<AggregateUDF>>) {
        let function = function.into();
        let mut definition = self.definition();
        #[cfg(feature = "sql")]
        definition.sql.register_aggregate(function.clone());
        definition.aggregates.push(function);
    }
}

/// The name of the column that `expr` produces.
pub(super) fn output_name(expr: &Expr) -> String {
    match expr {
        Expr::Column(column) => column.name.clone(),
        Expr::Alias(alias) => alias.name.clone(),
        other => other.schema_name().to_string(),
    }
}

/// Rewrites `expr` into what the SQL planner would produce: columns are resolved in `schema`, literals get the engine's
/// types, and operators are typed by Flink's rules.
pub(super) fn bind_expr(expr: Expr, schema: &DFSchema, zone: &Arc<str>) -> Result<Expr> {
    let typer = ExprTyper::new(schema, zone);
    let bound = expr.transform_up(|expr| {
        Ok(Transformed::yes(match expr {
            Expr::Column(column) => resolve_column(&column, schema)?,
            Expr::Literal(ScalarValue::Utf8(string), _) => lit(ScalarValue::Utf8View(string)),
            Expr::Literal(ScalarValue::Binary(bytes), _) => lit(ScalarValue::BinaryView(bytes)),
            other => typer.type_provisionally(other)?,
        }))
    });
    Ok(bound?.data)
}

fn resolve_column(column: &Column, schema: &DFSchema) -> Result<Expr> {
    let name = column.flat_name();
    match schema.iter().find(|(_, field)| *field.name() == name) {
        Some(qualified_field) => Ok(Expr::from(qualified_field)),
        None => {
            let known_names = schema.fields().iter().map(|field| field.name().as_str());
            Err(options::unknown_name("column", &name, known_names))
        }
    }
}

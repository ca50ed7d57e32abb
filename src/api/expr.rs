//! Expressions over a table's columns, with the types and results that they have in SQL.
//!
//! They are DataFusion's [`Expr`], so its operators and methods work on them. [`Job::call`] gives any
//! other function by its SQL name.

use std::sync::{Arc, LazyLock};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::functions_aggregate::min_max;
use datafusion::logical_expr::utils::COUNT_STAR_EXPANSION;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
#[doc(no_inline)]
pub use datafusion::logical_expr::{Expr, ExprFunctionExt, SortExpr, cast, lit, not, try_cast, when};

use super::Job;
pub use super::duration::interval;
use crate::function::{self, typing::ExprTyper};
use crate::{Result, options};

/// The column of exactly this name. Letter case and dots are kept, unlike in DataFusion's `col`.
pub fn col(name: impl Into<String>) -> Expr {
    datafusion::logical_expr::ident(name)
}

/// `COUNT(*)`.
pub fn count_rows() -> Expr {
    count(lit(COUNT_STAR_EXPANSION))
}

/// The number of values that are not null.
pub fn count(value: Expr) -> Expr {
    aggregate("count", value)
}

/// The number of different values that are not null.
pub fn count_distinct(value: Expr) -> Expr {
    let mut call = count(value);
    if let Expr::AggregateFunction(call) = &mut call {
        call.params.distinct = true;
    }
    call
}

/// The sum. That of integers has their type, and fails the job if it overflows.
pub fn sum(value: Expr) -> Expr {
    aggregate("sum", value)
}

/// The mean. That of integers is an integer, so cast them to keep its fraction.
pub fn avg(value: Expr) -> Expr {
    aggregate("avg", value)
}

/// The smallest value.
pub fn min(value: Expr) -> Expr {
    min_max::min(value)
}

/// The largest value.
pub fn max(value: Expr) -> Expr {
    min_max::max(value)
}

/// The first value to arrive that is not null.
pub fn first_value(value: Expr) -> Expr {
    aggregate("first_value", value)
}

/// The last value to arrive that is not null.
pub fn last_value(value: Expr) -> Expr {
    aggregate("last_value", value)
}

/// The sample's standard deviation.
pub fn stddev(value: Expr) -> Expr {
    aggregate("stddev", value)
}

/// The sample's variance.
pub fn variance(value: Expr) -> Expr {
    aggregate("variance", value)
}

/// Smallest first, and nulls before all.
pub fn asc(value: Expr) -> SortExpr {
    value.sort(true, true)
}

/// Largest first, and nulls after all.
pub fn desc(value: Expr) -> SortExpr {
    value.sort(false, false)
}

static AGGREGATES: LazyLock<Vec<Arc<AggregateUDF>>> = LazyLock::new(function::aggregate_functions);

fn aggregate(name: &'static str, value: Expr) -> Expr {
    let function = AGGREGATES.iter().find(|function| function.name() == name);
    function.expect("each name in this file is a built-in aggregate").call(vec![value])
}

impl Job {
    /// Calls a scalar or aggregate function by its SQL name: one that was registered, or a built-in one.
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
        let (own_scalars, own_aggregates) = {
            let draft = self.draft();
            (draft.scalars.clone(), draft.aggregates.clone())
        };
        let (arguments, built_in) =
            (arguments.into_iter().collect(), function::scalar_functions(&self.settings().zone));
        let is_it = |name: &str| name.eq_ignore_ascii_case(function);
        for (scalars, aggregates) in [(&own_scalars, &own_aggregates), (&built_in, &*AGGREGATES)] {
            if let Some(found) = aggregates.iter().rfind(|known| is_it(known.name())) {
                return Ok(found.call(arguments));
            }
            let aliased = || scalars.iter().rfind(|known| known.aliases().iter().any(|alias| is_it(alias)));
            if let Some(found) = scalars.iter().rfind(|known| is_it(known.name())).or_else(aliased) {
                return Ok(found.call(arguments));
            }
        }
        let scalars = own_scalars.iter().chain(&built_in).map(|known| known.name());
        let aggregates = own_aggregates.iter().chain(&*AGGREGATES).map(|known| known.name());
        Err(options::unknown_name("function", function, scalars.chain(aggregates)))
    }

    /// Lets SQL and [`Self::call`] find a scalar function of yours. It wins over a built-in one of its name.
    pub fn register_function(&self, function: impl Into<Arc<ScalarUDF>>) {
        let (function, mut draft) = (function.into(), self.draft());
        #[cfg(feature = "sql")]
        draft.sql.register_scalar(function.clone());
        draft.scalars.push(function);
    }

    /// The same for an aggregate. What its accumulator gives as its state goes into checkpoints.
    pub fn register_aggregate(&self, function: impl Into<Arc<AggregateUDF>>) {
        let (function, mut draft) = (function.into(), self.draft());
        #[cfg(feature = "sql")]
        draft.sql.register_aggregate(function.clone());
        draft.aggregates.push(function);
    }
}

/// The name of the column that `expr` gives.
pub(super) fn name_of(expr: &Expr) -> String {
    match expr {
        Expr::Column(column) => column.name.clone(),
        Expr::Alias(alias) => alias.name.clone(),
        other => other.schema_name().to_string(),
    }
}

/// `expr` as the SQL planner would give it: its columns found in `over`, and its operators typed.
pub(super) fn bound(expr: Expr, over: &DFSchema, zone: &Arc<str>) -> Result<Expr> {
    let typing = ExprTyper::new(over, zone);
    let bound = expr.transform_up(|expr| {
        Ok(Transformed::yes(match expr {
            Expr::Column(column) => {
                match over.iter().find(|(_, field)| *field.name() == column.flat_name()) {
                    Some(found) => Expr::from(found),
                    None => {
                        let known = over.fields().iter().map(|field| field.name().as_str());
                        return Err(options::unknown_name("column", &column.flat_name(), known).into());
                    }
                }
            }
            Expr::Literal(ScalarValue::Utf8(text), _) => lit(ScalarValue::Utf8View(text)),
            Expr::Literal(ScalarValue::Binary(bytes), _) => lit(ScalarValue::BinaryView(bytes)),
            other => typing.type_provisionally(other)?,
        }))
    });
    Ok(bound?.data)
}

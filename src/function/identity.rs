//! Tells the built-in functions from the user's own, which may have any name, even that of a built-in one.

use std::sync::{Arc, LazyLock};

use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{AggregateUDF, Expr, ScalarUDF};

use super::aggregate::built_in_name;
use super::builtin::Definition;

static DATAFUSION_SCALARS: LazyLock<Vec<Arc<ScalarUDF>>> =
    LazyLock::new(SessionStateDefaults::default_scalar_functions);

/// Whether it is a built-in variance or standard deviation.
pub fn is_variance(function: &AggregateUDF) -> bool {
    matches!(
        built_in_name(function),
        Some("var" | "variance" | "var_pop" | "var_samp" | "stddev" | "stddev_pop" | "stddev_samp")
    )
}

/// Whether `call` is of the built-in scalar function of this name.
pub fn calls_built_in(call: &ScalarFunction, name: &str) -> bool {
    if call.name() != name {
        return false;
    }
    let is_ours = Definition::called_by(&Expr::ScalarFunction(call.clone())).is_some();
    is_ours || DATAFUSION_SCALARS.contains(&call.func)
}

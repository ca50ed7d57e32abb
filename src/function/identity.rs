//! Tells the built-in functions from the user's own, which may have any name, even that of a built-in one.

use std::sync::{Arc, LazyLock};

use datafusion::execution::SessionStateDefaults;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{AggregateUDF, Expr, ScalarUDF};

use super::aggregate::distinct_array_agg;
use super::builtin::Definition;

/// Planning also makes calls of DataFusion's own `COUNT` and of our `ARRAY_AGG(DISTINCT …)`, which no query finds by name.
static AGGREGATES: LazyLock<Vec<Arc<AggregateUDF>>> = LazyLock::new(|| {
    super::aggregate_functions().into_iter().chain([count_udaf(), distinct_array_agg()]).collect()
});

static DATAFUSION_SCALARS: LazyLock<Vec<Arc<ScalarUDF>>> =
    LazyLock::new(SessionStateDefaults::default_scalar_functions);

/// The name of a built-in aggregate, or `None` for one of the user's.
pub fn built_in_name(function: &AggregateUDF) -> Option<&str> {
    let is_built_in = AGGREGATES.iter().any(|known| known.name() == function.name() && **known == *function);
    is_built_in.then(|| function.name())
}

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

//! The scalar functions that a query can call, and how to tell them from a user's.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::ScalarUDF;
use datafusion::logical_expr::expr::ScalarFunction;

use super::definition::ScalarDefinition;
use super::renamed::RenamedFunction;
use super::scalar::named_functions;

/// Every scalar function: Flink's, and DataFusion's wherever Flink has none of that name. `zone` is the session's.
pub fn scalar_functions(zone: &Arc<str>) -> Vec<Arc<ScalarUDF>> {
    let flink_names: HashSet<_> = named_functions().map(|definition| definition.name).collect();
    let mut functions: Vec<_> = named_functions().map(|definition| Arc::new(definition.udf(zone))).collect();
    for function in SessionStateDefaults::default_scalar_functions() {
        let mut names = vec![function.name()];
        names.extend(function.aliases().iter().map(String::as_str));
        if !names.iter().any(|name| flink_names.contains(name)) {
            functions.push(function);
            continue;
        }
        for name in names.into_iter().filter(|name| !flink_names.contains(name)) {
            let renamed = RenamedFunction { name: name.into(), function: function.clone() };
            functions.push(Arc::new(renamed.into()));
        }
    }
    functions
}

/// Whether `call` is of the built-in scalar function `name`. A user's function may have the same name.
pub fn calls_built_in(call: &ScalarFunction, name: &str) -> bool {
    static DATAFUSION_FUNCTIONS: LazyLock<Vec<Arc<ScalarUDF>>> =
        LazyLock::new(SessionStateDefaults::default_scalar_functions);

    call.name() == name
        && (ScalarDefinition::from_udf(&call.func).is_some() || DATAFUSION_FUNCTIONS.contains(&call.func))
}

/// Whether `function` only implements a construct such as `ARRAY[…]`, so that users need not know its name.
pub fn is_internal_function(function: &ScalarUDF) -> bool {
    ScalarDefinition::from_udf(function).is_some_and(ScalarDefinition::is_internal)
}

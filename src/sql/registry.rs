//! The function registry that DataFusion's SQL planner looks names up in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Result, TableReference, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::functions_window::all_default_window_functions;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, TypePlanner};
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF};

use super::expr::{REWRITTEN_FUNCTIONS, expr_planners, type_planner};
use crate::function::{aggregate_functions, is_internal_function, scalar_functions};

/// The functions that the user has registered. They win over built-in functions of the same name.
#[derive(Clone, Default)]
pub struct UserFunctions {
    pub scalars: Vec<Arc<ScalarUDF>>,
    pub aggregates: Vec<Arc<AggregateUDF>>,
}

/// Every function by its lowercase name, and the extensions of DataFusion's planner, for one time zone.
///
/// The maps are sorted, because DataFusion suggests the first of the names that are closest to an unknown one.
pub struct SqlFunctions {
    pub zone: Arc<str>,
    scalars: BTreeMap<String, Arc<ScalarUDF>>,
    aggregates: BTreeMap<String, Arc<AggregateUDF>>,
    windows: BTreeMap<String, Arc<WindowUDF>>,
    expr_planners: Vec<Arc<dyn ExprPlanner>>,
    type_planner: Arc<dyn TypePlanner>,
    options: ConfigOptions,
}

impl SqlFunctions {
    pub fn new(zone: &Arc<str>, user_functions: &UserFunctions) -> Self {
        let mut scalars = index_by_name(&scalar_functions(zone), ScalarUDF::name, ScalarUDF::aliases);
        scalars.extend(index_by_name(&user_functions.scalars, ScalarUDF::name, ScalarUDF::aliases));
        let user_aggregates =
            index_by_name(&user_functions.aggregates, AggregateUDF::name, AggregateUDF::aliases);
        // The planner looks among the scalar functions first, so one of them would hide a user's aggregate.
        scalars.retain(|name, _| !user_aggregates.contains_key(name));
        let mut aggregates = index_by_name(&aggregate_functions(), AggregateUDF::name, AggregateUDF::aliases);
        aggregates.extend(user_aggregates);
        let mut options = ConfigOptions::new();
        options.execution.time_zone = Some(zone.to_string());
        Self {
            zone: zone.clone(),
            scalars,
            aggregates,
            windows: index_by_name(&all_default_window_functions(), WindowUDF::name, WindowUDF::aliases),
            expr_planners: expr_planners(zone),
            type_planner: type_planner(zone),
            options,
        }
    }

    /// The names and aliases of all functions.
    pub fn names(&self) -> BTreeSet<String> {
        let rewritten = REWRITTEN_FUNCTIONS.map(String::from).into();
        [self.udf_names(), self.udaf_names(), self.udwf_names(), rewritten].into_iter().flatten().collect()
    }
}

/// Maps the lowercase name and aliases of each function to it. One function's name wins over another's alias.
fn index_by_name<F>(
    functions: &[Arc<F>],
    name_of: fn(&F) -> &str,
    aliases_of: fn(&F) -> &[String],
) -> BTreeMap<String, Arc<F>> {
    let mut index = BTreeMap::new();
    for function in functions {
        for alias in aliases_of(function) {
            index.insert(alias.to_lowercase(), function.clone());
        }
    }
    for function in functions {
        index.insert(name_of(function).to_lowercase(), function.clone());
    }
    index
}

impl ContextProvider for SqlFunctions {
    /// Knows no table, because every `FROM` clause reaches DataFusion already planned.
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        plan_err!("unknown table '{name}'")
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.expr_planners
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(self.type_planner.clone())
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.scalars.get(&name.to_lowercase()).cloned()
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.aggregates.get(&name.to_lowercase()).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.windows.get(&name.to_lowercase()).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        &self.options
    }

    fn udf_names(&self) -> Vec<String> {
        let public = self.scalars.iter().filter(|(_, function)| !is_internal_function(function));
        public.map(|(name, _)| name.clone()).collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.aggregates.keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.windows.keys().cloned().collect()
    }
}

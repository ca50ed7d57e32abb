//! The functions that DataFusion's SQL planner may call on. Tables reach it already planned.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Result, TableReference, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::functions_window::all_default_window_functions;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, TypePlanner};
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF};

use super::expr;
use crate::function;

/// The user's own functions. They win over the built-in ones of the same name.
#[derive(Clone, Default)]
pub struct UserFunctions {
    pub scalars: Vec<Arc<ScalarUDF>>,
    pub aggregates: Vec<Arc<AggregateUDF>>,
}

/// Everything in it is for one time zone.
pub struct SqlFunctions {
    pub zone: Arc<str>,
    scalars: HashMap<String, Arc<ScalarUDF>>,
    aggregates: HashMap<String, Arc<AggregateUDF>>,
    windows: HashMap<String, Arc<WindowUDF>>,
    planners: Vec<Arc<dyn ExprPlanner>>,
    types: Arc<dyn TypePlanner>,
    options: ConfigOptions,
}

impl SqlFunctions {
    pub fn new(zone: &Arc<str>, own: &UserFunctions) -> Self {
        let mut scalars = by_name(&function::scalar_functions(zone), ScalarUDF::name, ScalarUDF::aliases);
        scalars.extend(by_name(&own.scalars, ScalarUDF::name, ScalarUDF::aliases));
        let own_aggregates = by_name(&own.aggregates, AggregateUDF::name, AggregateUDF::aliases);
        // The planner looks among the scalar functions first.
        scalars.retain(|name, _| !own_aggregates.contains_key(name));
        let mut aggregates =
            by_name(&function::aggregate_functions(), AggregateUDF::name, AggregateUDF::aliases);
        aggregates.extend(own_aggregates);
        let mut options = ConfigOptions::new();
        options.execution.time_zone = Some(zone.to_string());
        Self {
            zone: zone.clone(),
            scalars,
            aggregates,
            windows: by_name(&all_default_window_functions(), WindowUDF::name, WindowUDF::aliases),
            planners: expr::planners(zone),
            types: expr::type_planner(zone),
            options,
        }
    }

    /// Unsorted, and a name may repeat.
    pub fn names(&self) -> Vec<String> {
        [self.udf_names(), self.udaf_names(), self.udwf_names()].concat()
    }
}

/// One function's name wins over another's alias.
fn by_name<F>(all: &[Arc<F>], name: fn(&F) -> &str, aliases: fn(&F) -> &[String]) -> HashMap<String, Arc<F>> {
    let aliased = all.iter().flat_map(|f| aliases(f).iter().map(move |alias| (alias.as_str(), f)));
    let named = all.iter().map(|f| (name(f), f));
    aliased.chain(named).map(|(name, f)| (name.to_lowercase(), f.clone())).collect()
}

impl ContextProvider for SqlFunctions {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        plan_err!("unknown table '{name}'")
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.planners
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(self.types.clone())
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
        self.scalars.keys().cloned().collect()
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

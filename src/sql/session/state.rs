//! What a SQL session remembers between statements, and the questions that it answers from that.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::logical_expr::{AggregateUDF, LogicalPlan, ScalarUDF};
use parking_lot::Mutex;

use super::configuration::LayeredSettings;
use super::serialized::CatalogChange;
use crate::Result;
use crate::connector::{PrintStyle, SinkConnector};
use crate::settings::Settings;
use crate::sql::catalog::{Catalog, CatalogEntry};
use crate::sql::identifier::quoted;
use crate::sql::inference::TableInference;
use crate::sql::query::SqlPlanner;
use crate::sql::registry::{SqlFunctions, UserFunctions};
use crate::sql::show::TableDescription;
use crate::sql::syntax::{OptionHints, TableName};
use crate::stack::run_with_large_stack;

/// Takes the sink that would print a query's result, and returns the sink to use in its place.
type ResultSinkWrapper = Arc<dyn Fn(Arc<dyn SinkConnector>) -> Arc<dyn SinkConnector> + Send + Sync>;

/// A catalog, settings and functions, against which scripts are planned and run. Cloning it is cheap.
#[derive(Clone)]
pub struct SqlSession {
    pub(super) catalog: Catalog,
    pub(super) configuration: LayeredSettings,
    /// How a bare `SELECT` prints its result.
    pub(super) print_style: PrintStyle,
    pub(super) result_sink_wrapper: Option<ResultSinkWrapper>,
    /// How many jobs have been planned. Each job's number names its checkpoints.
    pub(super) job_count: usize,
    /// The statements that built the catalog. They are recorded only in a session that has workers.
    pub(super) catalog_changes: Vec<CatalogChange>,
    user_functions: UserFunctions,
    /// Built on first use, and again only for another time zone or other user functions.
    cached_functions: Arc<Mutex<Option<Arc<SqlFunctions>>>>,
}

impl SqlSession {
    /// A session with an empty catalog. `settings` are the defaults, which `SET` overrides.
    pub fn new(settings: Settings, print_style: PrintStyle) -> Self {
        Self {
            catalog: Catalog::default(),
            configuration: LayeredSettings::new(settings),
            print_style,
            result_sink_wrapper: None,
            job_count: 0,
            catalog_changes: Vec::new(),
            user_functions: UserFunctions::default(),
            cached_functions: Arc::default(),
        }
    }

    /// The settings as the statements so far have left them.
    pub fn settings(&self) -> &Settings {
        self.configuration.current()
    }

    /// Gives a setting a value that no `SET` or `RESET` changes.
    pub fn override_setting(&mut self, key: &str, value: &str) -> Result<()> {
        self.configuration.set_override(key, value)
    }

    /// Makes every bare `SELECT` write to the sink that `wrapper` returns.
    pub fn set_result_sink_wrapper(&mut self, wrapper: ResultSinkWrapper) {
        self.result_sink_wrapper = Some(wrapper);
    }

    /// Adds `plan` as a view, in place of any table or view of that name.
    pub fn register_view(&mut self, name: &str, plan: LogicalPlan) {
        self.catalog.insert(&quoted(name).into(), CatalogEntry::PlanView(Arc::new(plan)));
    }

    pub fn register_scalar(&mut self, function: Arc<ScalarUDF>) {
        self.user_functions.scalars.push(function);
        self.cached_functions = Arc::default();
    }

    pub fn register_aggregate(&mut self, function: Arc<AggregateUDF>) {
        self.user_functions.aggregates.push(function);
        self.cached_functions = Arc::default();
    }

    /// The names and aliases of the functions that the user has registered.
    pub(super) fn user_function_names(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for function in &self.user_functions.scalars {
            names.push(function.name());
            names.extend(function.aliases().iter().map(String::as_str));
        }
        for function in &self.user_functions.aggregates {
            names.push(function.name());
            names.extend(function.aliases().iter().map(String::as_str));
        }
        names
    }

    /// The names of the tables and views of the current database, in order.
    pub fn table_names(&self) -> Vec<String> {
        self.catalog.entries(None).into_iter().flatten().map(|(name, _)| name.to_owned()).collect()
    }

    /// The names of all functions, in lower case.
    pub fn function_names(&self) -> BTreeSet<String> {
        self.functions().names()
    }

    /// The names of the columns of a table or view. Files may be read to infer them.
    pub fn column_names(&self, table: &str) -> Result<Vec<String>> {
        run_with_large_stack(|| {
            let table = TableName::from(quoted(table));
            let description = self
                .with_planner(&TableInference::default(), &OptionHints::default(), |planner| {
                    TableDescription::new(planner, &table)
                })
                .map_err(|failure| failure.error)?;
            Ok(description.fields.iter().map(|field| field.name().clone()).collect())
        })
    }

    /// Runs `work` with a new planner, for one job.
    pub(super) fn with_planner<T>(
        &self,
        inference: &TableInference,
        hints: &OptionHints,
        work: impl FnOnce(&mut SqlPlanner) -> T,
    ) -> T {
        let functions = self.functions();
        work(&mut SqlPlanner::new(&self.catalog, inference, self.settings(), &functions, hints.clone()))
    }

    /// The functions for the session's current time zone.
    fn functions(&self) -> Arc<SqlFunctions> {
        let zone = &self.settings().zone;
        let mut cached = self.cached_functions.lock();
        match &*cached {
            Some(functions) if functions.zone == *zone => functions.clone(),
            _ => cached.insert(Arc::new(SqlFunctions::new(zone, &self.user_functions))).clone(),
        }
    }
}

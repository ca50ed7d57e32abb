//! SQL inside a job that is built with the Rust API. Its statements add to that job, and none runs by itself.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::logical_expr::{AggregateUDF, LogicalPlan, ScalarUDF};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::configuration::LayeredSettings;
use super::state::SqlSession;
use crate::connector::PrintStyle;
use crate::plan::JobOutput;
use crate::settings::Settings;
use crate::sql::error::SqlResult;
use crate::sql::identifier::quoted;
use crate::sql::inference::TableInference;
use crate::sql::insert::plan_inserts;
use crate::sql::query::{PlannedScans, SqlPlanner};
use crate::sql::script::Script;
use crate::sql::syntax::{FlinkStatement, LocatedStatement, OptionHints, parse_script_with_functions};
use crate::stack::run_with_large_stack;
use crate::{Error, Result};

/// The SQL session of one Rust job. Each of its tables is read once, however many statements refer to it.
#[derive(Clone)]
pub struct EmbeddedSession {
    session: SqlSession,
    scans: PlannedScans,
}

/// What the job must do to carry out a script.
#[derive(Default)]
pub struct ScriptEffects {
    /// The key and value of each `SET`.
    pub settings: Vec<(String, String)>,
    /// The sinks of the `INSERT` statements.
    pub outputs: Vec<JobOutput>,
}

impl Default for EmbeddedSession {
    fn default() -> Self {
        Self {
            session: SqlSession::new(Settings::default(), PrintStyle::Table),
            scans: PlannedScans::default(),
        }
    }
}

impl EmbeddedSession {
    /// Adopts the job's current settings, and the names that the job has already given to its scans.
    pub fn sync_with_job(&mut self, settings: Settings, used_names: HashSet<String>) {
        self.session.configuration = LayeredSettings::new(settings);
        self.scans.used_names = used_names;
    }

    /// The names from [`Self::sync_with_job`], and those that the session has given to scans since.
    pub fn used_names(&self) -> &HashSet<String> {
        &self.scans.used_names
    }

    /// Adds `plan` as a view, in place of any table or view of that name.
    pub fn register_view(&mut self, name: &str, plan: LogicalPlan) {
        self.scans.by_name.remove(&self.session.catalog.qualify(&quoted(name).into()));
        self.session.register_view(name, plan);
    }

    pub fn register_scalar(&mut self, function: Arc<ScalarUDF>) {
        self.session.register_scalar(function);
    }

    pub fn register_aggregate(&mut self, function: Arc<AggregateUDF>) {
        self.session.register_aggregate(function);
    }

    /// The logical plan of a script that is one query.
    pub fn plan_query(&mut self, script: &Script) -> Result<LogicalPlan> {
        run_with_large_stack(|| {
            let parsed = parse_script_with_functions(script, &self.session.user_function_names())?;
            let [LocatedStatement { statement: FlinkStatement::Query(query), span }] = &parsed.statements[..]
            else {
                let error = Error::invalid("expected one query").help("other statements go to execute_sql");
                return Err(script.locate_error(error.into(), Span::empty()));
            };
            self.with_planner(&parsed.hints, |planner| planner.plan_query(query.clone()))
                .map_err(|error| script.locate_error(error, *span))
        })
    }

    /// Applies the `CREATE`, `ALTER`, `DROP`, `USE`, `SET` and `INSERT` statements of a script. Nothing runs.
    pub fn execute(&mut self, script: &Script) -> Result<ScriptEffects> {
        run_with_large_stack(|| {
            let parsed = parse_script_with_functions(script, &self.session.user_function_names())?;
            let mut effects = ScriptEffects::default();
            for LocatedStatement { statement, span } in &parsed.statements {
                self.execute_statement(statement, &parsed.hints, &mut effects)
                    .map_err(|error| script.locate_error(error, *span))?;
            }
            Ok(effects)
        })
    }

    fn execute_statement(
        &mut self,
        statement: &FlinkStatement,
        hints: &OptionHints,
        effects: &mut ScriptEffects,
    ) -> SqlResult<()> {
        let unsupported = |construct: &str, help: &str| Err(Error::unsupported(construct).help(help).into());
        match statement {
            FlinkStatement::Inserts(inserts) => {
                effects.outputs.extend(self.with_planner(hints, |planner| plan_inserts(planner, inserts))?);
                return Ok(());
            }
            FlinkStatement::CreateTable(_) if statement.is_job() => {
                return unsupported("CREATE TABLE AS in a Rust job", "create the table, then INSERT INTO it");
            }
            FlinkStatement::CreateTable(_)
            | FlinkStatement::CreateView(_)
            | FlinkStatement::Drop { .. }
            | FlinkStatement::Database(_) => {}
            FlinkStatement::Alter(alter) => {
                self.scans.by_name.remove(&self.session.catalog.qualify(&alter.name));
            }
            FlinkStatement::Set { key, value } => effects.settings.push((key.clone(), value.clone())),
            _ => {
                let help =
                    "execute_sql takes CREATE, ALTER, DROP, USE, INSERT and SET, and sql takes a query";
                return unsupported("this statement in a Rust job", help);
            }
        }
        let zone_before = self.session.settings().zone.clone();
        self.session.prepare(statement, &TableInference::default(), hints)?;
        self.forget_views_and_dropped_tables();
        if zone_before != self.session.settings().zone && !self.scans.used_names.is_empty() {
            return Err(Error::invalid("the time zone must be set before the job's first source").into());
        }
        Ok(())
    }

    /// Runs `work` with a planner that shares its scans with all earlier and later ones.
    fn with_planner<T>(&mut self, hints: &OptionHints, work: impl FnOnce(&mut SqlPlanner) -> T) -> T {
        let result = self.session.with_planner(&TableInference::default(), hints, |planner| {
            planner.scans = std::mem::take(&mut self.scans);
            let result = work(planner);
            self.scans = std::mem::take(&mut planner.scans);
            result
        });
        self.forget_views_and_dropped_tables();
        result
    }

    /// The plan of a view is not kept, because the names in a view are looked up each time it is used.
    fn forget_views_and_dropped_tables(&mut self) {
        let catalog = &self.session.catalog;
        self.scans.by_name.retain(|name, _| catalog.find(name).is_some_and(|entry| !entry.is_view()));
    }
}

//! Takes scripts one after another, and remembers their tables, views and settings.

mod configuration;
mod embedded;
mod prepare;
mod replay;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, PoisonError};

use datafusion::logical_expr::{AggregateUDF, LogicalPlan, ScalarUDF};
use datafusion::sql::sqlparser::tokenizer::Span;

use self::configuration::Configuration;
pub use self::embedded::EmbeddedSession;
use self::replay::Declaration;
pub use self::replay::SerializedSqlJob;
use super::catalog::{Catalog, CatalogEntry, SchemaInference};
use super::fault::SqlError;
use super::query::{SqlPlanner, exact};
use super::registry::{SqlFunctions, UserFunctions};
use super::step::PreparedStatement;
use super::syntax::{self, FlinkStatement, ParsedScript, TableName, TableOrigin};
use super::{Script, show};
use crate::connector::{PrintStyle, SinkConnector};
use crate::options::Options;
use crate::plan::Plan;
use crate::runtime::{self, JobHandle};
use crate::settings::Settings;
use crate::stack::run_with_large_stack;
use crate::state::checkpoint::PlanVersion;
use crate::{Error, Result};

#[derive(Clone)]
pub struct SqlSession {
    catalog: Catalog,
    configuration: Configuration,
    style: PrintStyle,
    wrapper: Option<Wrapper>,
    additions: UserFunctions,
    /// Built on first use, and again only for another zone or other additions.
    registry: Arc<Mutex<Option<Arc<SqlFunctions>>>>,
    jobs: usize,
    /// How the catalog came about. It is kept only for workers.
    history: Vec<Declaration>,
}

type Wrapper = Arc<dyn Fn(Arc<dyn SinkConnector>) -> Arc<dyn SinkConnector> + Send + Sync>;

/// Why statements are planned.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// Each job is planned with the version of its checkpoint.
    Run,
    /// No checkpoint is read, and each job is planned as if it started afresh.
    Describe,
}

/// Statements planned ahead, as far as they can be without running any.
struct Stretch {
    steps: Vec<(PreparedStatement, Span)>,
    /// The session as they leave it.
    after: SqlSession,
    /// The statement after them, if there is one: it needs files that they write.
    next: Option<usize>,
}

impl SqlSession {
    /// `style` is how a bare `SELECT` prints.
    pub fn new(settings: Settings, style: PrintStyle) -> Self {
        Self {
            catalog: Catalog::default(),
            configuration: Configuration::new(settings),
            style,
            wrapper: None,
            additions: UserFunctions::default(),
            registry: Arc::default(),
            jobs: 0,
            history: Vec::new(),
        }
    }

    /// Has a bare `SELECT` write to what `wrapper` makes of the sink that would print it.
    pub fn wrap_results(&mut self, wrapper: Wrapper) {
        self.wrapper = Some(wrapper);
    }

    /// Gives a setting a value that no `SET` or `RESET` changes.
    pub fn force(&mut self, key: &str, value: &str) -> Result<()> {
        self.configuration.force(key, value)
    }

    /// Checks the whole script, then runs its statements until `control` stops one. After an error the
    /// session is as it was before the statements that were planned together with the faulty one.
    pub fn run(&mut self, script: &Script, control: &JobHandle) -> Result<()> {
        run_with_large_stack(|| {
            let parsed = syntax::parse(script)?;
            let mut next = Some(0);
            while let Some(first) = next.filter(|_| !control.is_stop_requested()) {
                let stretch =
                    self.plan_ahead(script, &parsed, first, Purpose::Run, (first == 0).then_some(control))?;
                for (step, _) in stretch.steps {
                    if control.is_stop_requested() {
                        return Ok(());
                    }
                    step.run(control)?;
                }
                (*self, next) = (stretch.after, stretch.next);
            }
            Ok(())
        })
    }

    /// Checks the script and describes each of its jobs. Nothing runs, and the session does not change.
    pub fn explain(&self, script: &Script, control: &JobHandle) -> Result<String> {
        run_with_large_stack(|| {
            let parsed = syntax::parse(script)?;
            let stretch = self.plan_ahead(script, &parsed, 0, Purpose::Describe, Some(control))?;
            let mut parts = Vec::new();
            for (step, span) in stretch.steps {
                let place = script.line_of(span);
                match step {
                    PreparedStatement::Job { plan, number, .. } => {
                        parts.push(format!("job {number} ({place})\n{plan}"))
                    }
                    PreparedStatement::Text(plan) => parts.push(format!("EXPLAIN ({place})\n{plan}")),
                    PreparedStatement::Listing { .. } => {}
                }
            }
            if let Some(next) = stretch.next {
                let place = script.line_of(parsed.statements[next].1);
                parts.push(format!(
                    "From {place} on, plans depend on the columns of files that the jobs above write."
                ));
            }
            if parts.is_empty() {
                return Ok("The script is correct, and has no job to run.".to_owned());
            }
            Ok(parts.iter().map(|part| part.trim_end()).collect::<Vec<_>>().join("\n\n"))
        })
    }

    /// The plans of the script's jobs, up to the first that needs files which those before it write.
    pub fn plans(&self, script: &Script, control: &JobHandle) -> Result<Vec<Plan>> {
        run_with_large_stack(|| {
            let parsed = syntax::parse(script)?;
            let stretch = self.plan_ahead(script, &parsed, 0, Purpose::Describe, Some(control))?;
            if let Some(next) = stretch.next {
                let place = script.line_of(parsed.statements[next].1);
                control.warn(&format!(
                    "jobs from {place} on are left out: they read files that are not written yet"
                ));
            }
            let plan =
                |(step, _)| if let PreparedStatement::Job { plan, .. } = step { Some(plan) } else { None };
            Ok(stretch.steps.into_iter().filter_map(plan).collect())
        })
    }

    /// The plan of a script that is one query, not yet analyzed.
    pub fn plan_query(&self, script: &Script) -> Result<LogicalPlan> {
        run_with_large_stack(|| {
            let parsed = syntax::parse(script)?;
            let [(FlinkStatement::Query(query), span)] = &parsed.statements[..] else {
                return Err(script.blame(Error::invalid("expected one query").into(), Span::empty()));
            };
            let planned = self
                .planning(&SchemaInference::default(), &parsed.hints, |planner| planner.query(query.clone()));
            planned.map_err(|fault| script.blame(fault, *span))
        })
    }

    /// The names of its tables and views, in order.
    pub fn tables(&self) -> Vec<String> {
        self.catalog.entries().map(|(name, _)| name.to_owned()).collect()
    }

    /// The names of its functions, in order.
    pub fn functions(&self) -> std::collections::BTreeSet<String> {
        self.registry().names().into_iter().collect()
    }

    /// The names of the columns of a table or view. It may read files to infer them.
    pub fn columns(&self, table: &str) -> Result<Vec<String>> {
        run_with_large_stack(|| {
            let mention = TableName { name: exact(table), hint: None };
            let found = self.planning(&SchemaInference::default(), &Arc::default(), |planner| {
                show::columns(planner, &mention)
            });
            Ok(found.map_err(|fault| fault.error)?.0.iter().map(|field| field.name().clone()).collect())
        })
    }

    /// Replaces any table or view of that name.
    pub fn register_view(&mut self, name: &str, plan: LogicalPlan) {
        self.catalog.put(name, CatalogEntry::Plan(Arc::new(plan)));
    }

    pub fn register_scalar(&mut self, function: Arc<ScalarUDF>) {
        self.additions.scalars.push(function);
        self.registry = Arc::default();
    }

    pub fn register_aggregate(&mut self, function: Arc<AggregateUDF>) {
        self.additions.aggregates.push(function);
        self.registry = Arc::default();
    }

    /// Plans the statements from `first` on. Those after one that must wait are only checked.
    fn plan_ahead(
        &self,
        script: &Script,
        parsed: &ParsedScript,
        first: usize,
        purpose: Purpose,
        warn: Option<&JobHandle>,
    ) -> Result<Stretch> {
        let (mut session, files) = (self.clone(), SchemaInference::default());
        let (mut steps, mut waiting) = (Vec::new(), None);
        for (index, (statement, span)) in parsed.statements.iter().enumerate().skip(first) {
            let version = session.plan_version(statement, purpose)?;
            session.configuration.use_plan_version(version);
            let mut prepared = session.prepare(statement, &files, &parsed.hints);
            if let Ok(step) = &mut prepared
                && !session.settings().workers.is_empty()
            {
                session.remember(statement, script.between(*span), &files, step.as_mut());
            }
            match prepared {
                Ok(Some(step)) if waiting.is_none() => steps.push((step, *span)),
                Ok(_) => {}
                Err(SqlError { waits: true, .. }) if index > first => {
                    waiting.get_or_insert_with(|| (session.clone(), index));
                    session
                        .assume(statement, &files, &parsed.hints)
                        .map_err(|fault| script.blame(fault, *span))?;
                }
                Err(fault) => return Err(script.blame(fault, *span)),
            }
        }
        let mut ignored = session.configuration.take_ignored();
        ignored.extend(parsed.ignored_hints.iter().map(|hint| format!("the hint {hint}")));
        if let Some(control) = warn.filter(|_| !ignored.is_empty()) {
            let listed = Vec::from_iter(ignored).join(", ");
            control.warn(&format!("these tune Flink itself and have no effect here: {listed}"));
        }
        let (mut after, next) = waiting.map_or((session, None), |(session, index)| (session, Some(index)));
        after.configuration.take_ignored();
        Ok(Stretch { steps, after, next })
    }

    /// The version of the planner's rules for the session's next statement.
    fn plan_version(&self, statement: &FlinkStatement, purpose: Purpose) -> Result<PlanVersion> {
        let is_job = matches!(
            statement,
            FlinkStatement::Inserts(_)
                | FlinkStatement::Query(_)
                | FlinkStatement::CreateTable { from: Some(TableOrigin::Query(_)), .. }
        );
        if is_job && purpose == Purpose::Run {
            return runtime::plan_version(self.settings(), self.jobs + 1);
        }
        Ok(PlanVersion::LATEST)
    }

    /// Gives `work` the planner of one job.
    fn planning<T>(
        &self,
        files: &SchemaInference,
        hints: &Arc<[Options]>,
        work: impl FnOnce(&mut SqlPlanner) -> T,
    ) -> T {
        let registry = self.registry();
        work(&mut SqlPlanner::new(&self.catalog, files, self.settings(), &registry, hints.clone()))
    }

    /// As the statements so far have left them.
    pub fn settings(&self) -> &Settings {
        self.configuration.current()
    }

    fn registry(&self) -> Arc<SqlFunctions> {
        let zone = &self.settings().zone;
        let mut built = self.registry.lock().unwrap_or_else(PoisonError::into_inner);
        built.take_if(|registry| registry.zone != *zone);
        built.get_or_insert_with(|| Arc::new(SqlFunctions::new(zone, &self.additions))).clone()
    }
}

//! SQL as a part of a job that is built in Rust: its statements add to that job, and none runs by itself.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::logical_expr::{AggregateUDF, LogicalPlan, ScalarUDF};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::SqlSession;
use super::configuration::Configuration;
use crate::connector::PrintStyle;
use crate::options::Options;
use crate::plan::JobOutput;
use crate::settings::Settings;
use crate::sql::catalog::SchemaInference;
use crate::sql::fault::SqlResult;
use crate::sql::query::{Scans, SqlPlanner};
use crate::sql::syntax::{self, FlinkStatement, TableOrigin};
use crate::sql::{Script, insert};
use crate::stack::run_with_large_stack;
use crate::{Error, Result};

/// A catalog whose tables are each read once, however many statements mention them.
#[derive(Clone)]
pub struct EmbeddedSession {
    session: SqlSession,
    scans: Scans,
}

/// What a script asks of its job.
#[derive(Default)]
pub struct ScriptEffects {
    pub settings: Vec<(String, String)>,
    pub outputs: Vec<JobOutput>,
}

impl Default for EmbeddedSession {
    fn default() -> Self {
        Self { session: SqlSession::new(Settings::default(), PrintStyle::Table), scans: Scans::default() }
    }
}

impl EmbeddedSession {
    /// Takes the job's settings as they are now, and the names that its other scans have.
    pub fn sync_with_job(&mut self, settings: Settings, names: HashSet<String>) {
        self.session.configuration = Configuration::new(settings);
        self.scans.names = names;
    }

    /// Those that it was given, and those of its own scans.
    pub fn used_names(&self) -> &HashSet<String> {
        &self.scans.names
    }

    pub fn register_view(&mut self, name: &str, plan: LogicalPlan) {
        self.scans.planned.remove(name);
        self.session.register_view(name, plan);
    }

    pub fn register_scalar(&mut self, function: Arc<ScalarUDF>) {
        self.session.register_scalar(function);
    }

    pub fn register_aggregate(&mut self, function: Arc<AggregateUDF>) {
        self.session.register_aggregate(function);
    }

    pub fn plan_query(&mut self, script: &Script) -> Result<LogicalPlan> {
        run_with_large_stack(|| {
            let parsed = syntax::parse(script)?;
            let [(FlinkStatement::Query(query), span)] = &parsed.statements[..] else {
                let error = Error::invalid("expected one query").help("other statements go to execute_sql");
                return Err(script.blame(error.into(), Span::empty()));
            };
            let planned = self.planning(&parsed.hints, |planner| planner.query(query.clone()));
            planned.map_err(|fault| script.blame(fault, *span))
        })
    }

    pub fn execute(&mut self, script: &Script) -> Result<ScriptEffects> {
        run_with_large_stack(|| {
            let (parsed, mut asked) = (syntax::parse(script)?, ScriptEffects::default());
            for (statement, span) in &parsed.statements {
                self.take(statement, &parsed.hints, &mut asked)
                    .map_err(|fault| script.blame(fault, *span))?;
            }
            Ok(asked)
        })
    }

    fn take(
        &mut self,
        statement: &FlinkStatement,
        hints: &Arc<[Options]>,
        asked: &mut ScriptEffects,
    ) -> SqlResult<()> {
        let refuse = |construct: &str, help: &str| Err(Error::unsupported(construct).help(help).into());
        match statement {
            FlinkStatement::Inserts(inserts) => {
                asked.outputs.extend(self.planning(hints, |planner| insert::outputs(planner, inserts))?);
                return Ok(());
            }
            FlinkStatement::CreateTable { from: Some(TableOrigin::Query(_)), .. } => {
                return refuse("CREATE TABLE AS in a Rust job", "create the table, then INSERT INTO it");
            }
            FlinkStatement::CreateTable { .. } | FlinkStatement::CreateView { .. } => {}
            FlinkStatement::Drop { name, .. } => drop(self.scans.planned.remove(&name.value)),
            FlinkStatement::Set { key, value } => asked.settings.push((key.to_string(), value.to_string())),
            _ => {
                let help = "execute_sql takes CREATE, DROP, INSERT and SET, and sql takes a query";
                return refuse("this statement in a Rust job", help);
            }
        }
        let zone = self.session.settings().zone.clone();
        self.session.prepare(statement, &SchemaInference::default(), hints)?;
        if zone != self.session.settings().zone && !self.scans.names.is_empty() {
            return Err(Error::invalid("the time zone must be set before the job's first source").into());
        }
        Ok(())
    }

    fn planning<T>(&mut self, hints: &Arc<[Options]>, work: impl FnOnce(&mut SqlPlanner) -> T) -> T {
        let result = self.session.planning(&SchemaInference::default(), hints, |planner| {
            planner.swap_scans(&mut self.scans);
            let result = work(planner);
            planner.swap_scans(&mut self.scans);
            result
        });
        // A view's names are looked up each time that it is used.
        for (name, _) in self.session.catalog.entries().filter(|(_, entry)| entry.is_view()) {
            self.scans.planned.remove(name);
        }
        result
    }
}

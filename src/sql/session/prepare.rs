//! What each statement does to the session, and the step that it leaves to run.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Ident, Query};

use super::SqlSession;
use crate::Error;
use crate::connector::{self, InsertMode};
use crate::options::Options;
use crate::plan::{JobOutput, Plan};
use crate::settings::Settings;
use crate::sql::catalog::{CatalogEntry, SchemaInference};
use crate::sql::definition::TableDefinition;
use crate::sql::fault::{SqlError, SqlResult};
use crate::sql::query::{SqlPlanner, renamed};
use crate::sql::step::PreparedStatement;
use crate::sql::syntax::{FlinkStatement, ShowTarget, TableOrigin};
use crate::sql::{insert, secret, show};

pub(super) type Hints = Arc<[Options]>;

impl SqlSession {
    /// On an error the session is unchanged.
    pub(super) fn prepare(
        &mut self,
        statement: &FlinkStatement,
        files: &SchemaInference,
        hints: &Hints,
    ) -> SqlResult<Option<PreparedStatement>> {
        match statement {
            FlinkStatement::CreateTable { name, taken, definition, from }
                if self.catalog.admits(name, *taken)? =>
            {
                let own = definition.as_ref().clone();
                let definition = match from {
                    Some(TableOrigin::Query(query)) => {
                        return self.create_as(name, own, query, files, hints).map(Some);
                    }
                    Some(TableOrigin::Like(base, like)) => own.like(self.catalog.table(base)?, *like)?,
                    None => own,
                };
                self.planning(files, hints, |planner| check(planner, name, &definition))?;
                self.catalog.put(&name.value, CatalogEntry::Table(Box::new(definition)));
            }
            FlinkStatement::CreateView { name, taken, columns, query }
                if self.catalog.admits(name, *taken)? =>
            {
                self.planning(files, hints, |planner| {
                    let view = renamed(planner.query(query.clone())?, columns)?;
                    planner.result_of(&view)
                })?;
                self.assume(statement, files, hints)?;
            }
            FlinkStatement::CreateTable { .. } | FlinkStatement::CreateView { .. } => {}
            FlinkStatement::Drop { name, view, if_exists } => self.catalog.remove(name, *view, *if_exists)?,
            FlinkStatement::Set { key, value } => self.configuration.set(key, value)?,
            FlinkStatement::Reset(key) => self.configuration.reset(key.as_deref())?,
            FlinkStatement::Inserts(_) | FlinkStatement::Query(_) => {
                let plan = self.plan(statement, files, hints)?;
                self.assume(statement, files, hints)?;
                return Ok(Some(self.job(plan)));
            }
            FlinkStatement::Explain(job) => {
                return Ok(Some(PreparedStatement::Text(self.plan(job, files, hints)?.to_string())));
            }
            FlinkStatement::Describe(table) => {
                let rows = self.planning(files, hints, |planner| show::describe(planner, table))?;
                return self.listing(rows).map(Some);
            }
            FlinkStatement::Show(listing) => return self.listing(self.rows_of(*listing)?).map(Some),
        }
        Ok(None)
    }

    /// Has a statement take effect unchecked, so that later ones can be checked while it waits.
    pub(super) fn assume(
        &mut self,
        statement: &FlinkStatement,
        files: &SchemaInference,
        hints: &Hints,
    ) -> SqlResult<()> {
        match statement {
            FlinkStatement::CreateTable { name, definition, .. } => {
                files.will_write(&definition.options);
                self.catalog.put(&name.value, CatalogEntry::Table(definition.clone()));
            }
            FlinkStatement::CreateView { name, columns, query, .. } => {
                let view = CatalogEntry::View {
                    query: query.clone(),
                    columns: columns.clone(),
                    hints: hints.clone(),
                };
                self.catalog.put(&name.value, view);
            }
            FlinkStatement::Inserts(inserts) => {
                for insert in inserts {
                    let (_, table) =
                        self.planning(files, hints, |planner| planner.definition(&insert.table))?;
                    files.will_write(&table.options);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn plan(&self, job: &FlinkStatement, files: &SchemaInference, hints: &Hints) -> SqlResult<Plan> {
        let outputs = self.planning(files, hints, |planner| match job {
            FlinkStatement::Inserts(inserts) => insert::outputs(planner, inserts),
            FlinkStatement::Query(query) => {
                let query = planner.query(query.clone())?;
                Ok(vec![self.printed(planner, query)?])
            }
            _ => Err(Error::internal("a statement that is no job was planned as one").into()),
        })?;
        Ok(Plan::new(outputs, self.settings())?)
    }

    fn job(&mut self, plan: Plan) -> PreparedStatement {
        self.jobs += 1;
        PreparedStatement::Job { plan, settings: self.settings().clone(), number: self.jobs, replay: None }
    }

    fn printed(&self, planner: &SqlPlanner, query: LogicalPlan) -> SqlResult<JobOutput> {
        let sink = connector::stdout_sink(Arc::new(Schema::new(planner.result_of(&query)?)), self.style)?;
        let sink = self.wrapper.iter().fold(sink, |sink, wrapper| wrapper(sink));
        Ok(JobOutput::new("stdout", query, sink))
    }

    fn create_as(
        &mut self,
        name: &Ident,
        mut table: TableDefinition,
        query: &Query,
        files: &SchemaInference,
        hints: &Hints,
    ) -> SqlResult<PreparedStatement> {
        if table.written().next().is_some() {
            let error = Error::unsupported("a stored column declared beside AS SELECT");
            return Err(SqlError::on(name, error.help("the table takes its columns from the query")));
        }
        let output = self.planning(files, hints, |planner| {
            let query = planner.query(Box::new(query.clone()))?;
            table.taken = planner.result_of(&query)?;
            check(planner, name, &table)?;
            let spec = table.spec(&name.value, planner.settings)?;
            let (sink, not_null) = (connector::sink(&spec, InsertMode::Into)?, table.not_null(&spec));
            Ok::<_, SqlError>(JobOutput { name: spec.name, query, sink, not_null })
        })?;
        let plan = Plan::new(vec![output], self.settings())?;
        files.will_write(&table.options);
        self.catalog.put(&name.value, CatalogEntry::Table(Box::new(table)));
        Ok(self.job(plan))
    }

    fn rows_of(&self, listing: ShowTarget) -> SqlResult<LogicalPlan> {
        let names = |views_only: bool| {
            let entries = self.catalog.entries().filter(|(_, entry)| !views_only || entry.is_view());
            entries.map(|(name, _)| [Some(name.to_owned())]).collect()
        };
        match listing {
            ShowTarget::Tables => show::listing(["table name"], names(false)),
            ShowTarget::Views => show::listing(["view name"], names(true)),
            ShowTarget::Functions => {
                let names = self.functions();
                show::listing(["function name"], names.into_iter().map(|name| [Some(name)]).collect())
            }
            ShowTarget::Settings => {
                let row = |(key, value): (&str, &str)| [Some(key.to_owned()), Some(secret::masked(value))];
                show::listing(["key", "value"], self.configuration.given().into_iter().map(row).collect())
            }
        }
    }

    fn listing(&self, rows: LogicalPlan) -> SqlResult<PreparedStatement> {
        let output = self.planning(&SchemaInference::default(), &Hints::default(), |planner| {
            self.printed(planner, rows)
        })?;
        let settings = Settings { parallelism: 1, ..Settings::default() };
        Ok(PreparedStatement::Listing { plan: Plan::new(vec![output], &settings)?, settings })
    }
}

/// Checks what can be checked of a table before it is read or written.
fn check(planner: &mut SqlPlanner, name: &Ident, table: &TableDefinition) -> SqlResult<()> {
    let spec = table.spec(&name.value, planner.settings)?;
    // One that says nowhere where its rows are can still be the base of a `LIKE`.
    if spec.options.get("connector").or(spec.options.get("path")).is_some() {
        connector::check_options(&spec)?;
    }
    if table.has_columns() {
        planner.columns(table, &spec)?;
    }
    Ok(())
}

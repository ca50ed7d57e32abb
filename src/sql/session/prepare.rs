//! Applies one statement to a session, and plans whatever that statement leaves to run.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::Query;

use super::prepared::PreparedStatement;
use super::state::SqlSession;
use crate::Error;
use crate::connector::{self, InsertMode};
use crate::plan::{JobOutput, Plan};
use crate::settings::Settings;
use crate::sql::catalog::CatalogEntry;
use crate::sql::definition::TableDefinition;
use crate::sql::error::{SqlError, SqlResult};
use crate::sql::inference::TableInference;
use crate::sql::insert::plan_inserts;
use crate::sql::query::{SqlPlanner, rename_columns};
use crate::sql::show::TableDescription;
use crate::sql::syntax::{
    CreateTableStatement, CreateViewStatement, FlinkStatement, OptionHints, TableName, TableOrigin,
};

impl SqlSession {
    /// Checks `statement`, applies it to the catalog and the settings, and returns what is left to run of it.
    /// On an error the session is unchanged.
    pub(super) fn prepare(
        &mut self,
        statement: &FlinkStatement,
        inference: &TableInference,
        hints: &OptionHints,
    ) -> SqlResult<Option<PreparedStatement>> {
        match statement {
            FlinkStatement::CreateTable(create) => self.create_table(create, inference, hints),
            FlinkStatement::CreateView(create) => {
                self.create_view(create, inference, hints)?;
                Ok(None)
            }
            FlinkStatement::Drop { name, kind, if_exists } => {
                self.catalog.remove(name, *kind, *if_exists)?;
                Ok(None)
            }
            FlinkStatement::Alter(alter) => {
                self.alter(alter, inference, hints)?;
                Ok(None)
            }
            FlinkStatement::Database(statement) => {
                self.catalog.apply(statement)?;
                Ok(None)
            }
            FlinkStatement::Set { key, value } => {
                self.configuration.set(key, value)?;
                Ok(None)
            }
            FlinkStatement::Reset(key) => {
                self.configuration.reset(key.as_deref())?;
                Ok(None)
            }
            FlinkStatement::Inserts(_) | FlinkStatement::Query(_) => {
                let plan = self.plan_job(statement, inference, hints)?;
                self.apply_unchecked(statement, inference, hints)?;
                Ok(Some(self.next_job(plan)))
            }
            FlinkStatement::Explain(job) => {
                let plan = self.plan_job(job, inference, hints)?;
                Ok(Some(PreparedStatement::Explanation(plan.to_string())))
            }
            FlinkStatement::Describe(table) => {
                let description =
                    self.with_planner(inference, hints, |planner| TableDescription::new(planner, table))?;
                self.prepare_listing(description.to_plan()?).map(Some)
            }
            FlinkStatement::Show(show) => {
                self.prepare_listing(self.plan_show(show, inference, hints)?).map(Some)
            }
        }
    }

    /// Records the tables and views that `statement` creates and the files that it writes, without checking
    /// it. Later statements can then be checked while this one waits for its input files.
    pub(super) fn apply_unchecked(
        &mut self,
        statement: &FlinkStatement,
        inference: &TableInference,
        hints: &OptionHints,
    ) -> SqlResult<()> {
        match statement {
            FlinkStatement::CreateTable(create) => {
                inference.record_pending_write(&create.definition.options);
                self.catalog.insert(&create.name, CatalogEntry::Table(create.definition.clone()));
            }
            FlinkStatement::CreateView(create) => self.insert_view(create, hints),
            // A change to columns that are not known yet is made, and checked, once they are.
            FlinkStatement::Alter(alter) => self.alter_unchecked(alter, hints).unwrap_or_default(),
            FlinkStatement::Inserts(inserts) => {
                for insert in inserts {
                    let table =
                        self.with_planner(inference, hints, |planner| planner.resolve_table(&insert.table))?;
                    inference.record_pending_write(&table.definition.options);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn create_table(
        &mut self,
        create: &CreateTableStatement,
        inference: &TableInference,
        hints: &OptionHints,
    ) -> SqlResult<Option<PreparedStatement>> {
        if !self.catalog.should_create(&create.name, create.if_exists)? {
            return Ok(None);
        }
        let table = self.definition_with_like(create)?;
        if let Some(TableOrigin::Query(query)) = &create.origin {
            return self.create_table_as(&create.name, table, query, inference, hints).map(Some);
        }
        self.with_planner(inference, hints, |planner| planner.check_table(&create.name, &table))?;
        self.catalog.insert(&create.name, CatalogEntry::Table(Box::new(table)));
        Ok(None)
    }

    /// The table that `create` declares, with what it inherits by any `LIKE` clause.
    pub(super) fn definition_with_like(&self, create: &CreateTableStatement) -> SqlResult<TableDefinition> {
        let declared = create.definition.as_ref().clone();
        match &create.origin {
            Some(TableOrigin::Like { base, options }) => {
                declared.inherit_from(self.catalog.table(base)?, *options)
            }
            _ => Ok(declared),
        }
    }

    /// Adds the table of `CREATE TABLE … AS query` to the catalog, and plans the job that fills it.
    fn create_table_as(
        &mut self,
        name: &TableName,
        mut table: TableDefinition,
        query: &Query,
        inference: &TableInference,
        hints: &OptionHints,
    ) -> SqlResult<PreparedStatement> {
        if table.writable_column_names().next().is_some() {
            let error = Error::unsupported("a stored column declared beside AS SELECT");
            return Err(SqlError::at_name(
                &name.name,
                error.help("the table takes its columns from the query"),
            ));
        }
        let output = self.with_planner(inference, hints, |planner| -> SqlResult<JobOutput> {
            let query = planner.plan_query(Box::new(query.clone()))?;
            table.derived_columns = planner.result_fields(&query)?;
            planner.check_table(name, &table)?;
            let spec = table.to_spec(&planner.catalog.qualify(name).to_string(), planner.settings)?;
            let sink = connector::create_sink(&spec, InsertMode::Into)?;
            let not_null = table.not_null_column_names(&spec);
            Ok(JobOutput { name: spec.name, query, sink, not_null })
        })?;
        let plan = Plan::new(vec![output], self.settings())?;
        inference.record_pending_write(&table.options);
        self.catalog.insert(name, CatalogEntry::Table(Box::new(table)));
        Ok(self.next_job(plan))
    }

    fn create_view(
        &mut self,
        create: &CreateViewStatement,
        inference: &TableInference,
        hints: &OptionHints,
    ) -> SqlResult<()> {
        if !self.catalog.should_create(&create.name, create.if_exists)? {
            return Ok(());
        }
        // The query is planned here only to check it.
        self.with_planner(inference, hints, |planner| {
            let view = rename_columns(planner.plan_query(create.query.clone())?, &create.columns)?;
            planner.result_fields(&view)
        })?;
        self.insert_view(create, hints);
        Ok(())
    }

    /// Adds a view to the catalog without checking its query.
    pub(super) fn insert_view(&mut self, create: &CreateViewStatement, hints: &OptionHints) {
        let view = CatalogEntry::SqlView {
            query: create.query.clone(),
            columns: create.columns.clone(),
            hints: hints.clone(),
            database: self.catalog.current_database().to_owned(),
        };
        self.catalog.insert(&create.name, view);
    }

    /// Plans a query, an `INSERT` or a statement set.
    fn plan_job(
        &self,
        job: &FlinkStatement,
        inference: &TableInference,
        hints: &OptionHints,
    ) -> SqlResult<Plan> {
        let outputs = self.with_planner(inference, hints, |planner| match job {
            FlinkStatement::Inserts(inserts) => plan_inserts(planner, inserts),
            FlinkStatement::Query(query) => {
                let query = planner.plan_query(query.clone())?;
                Ok(vec![self.printing_output(planner, query)?])
            }
            _ => Err(Error::internal("a statement that is no job was planned as one").into()),
        })?;
        Ok(Plan::new(outputs, self.settings())?)
    }

    /// Makes `plan` the session's next job, with the current settings.
    fn next_job(&mut self, plan: Plan) -> PreparedStatement {
        self.job_count += 1;
        PreparedStatement::Job {
            plan,
            settings: self.settings().clone(),
            number: self.job_count,
            for_workers: None,
        }
    }

    /// An output that prints the result of `query`.
    fn printing_output(&self, planner: &SqlPlanner, query: LogicalPlan) -> SqlResult<JobOutput> {
        let schema = Arc::new(Schema::new(planner.result_fields(&query)?));
        let mut sink = connector::stdout_sink(schema, self.print_style)?;
        if let Some(wrapper) = &self.result_sink_wrapper {
            sink = wrapper(sink);
        }
        Ok(JobOutput::new("stdout", query, sink))
    }

    /// Plans the printing of `rows` with default settings, so that it uses no checkpoint and no worker.
    fn prepare_listing(&self, rows: LogicalPlan) -> SqlResult<PreparedStatement> {
        let output = self.with_planner(&TableInference::default(), &OptionHints::default(), |planner| {
            self.printing_output(planner, rows)
        })?;
        let settings = Settings { parallelism: 1, ..Settings::default() };
        Ok(PreparedStatement::Listing { plan: Plan::new(vec![output], &settings)?, settings })
    }
}

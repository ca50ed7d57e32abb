//! Records a session's statements on the driver, and replays them on a worker to plan the same job there.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::sql::sqlparser::tokenizer::Span;

use super::prepared::PreparedStatement;
use super::serialized::{CatalogChange, SerializedSqlJob};
use super::state::SqlSession;
use crate::connector::PrintStyle;
use crate::plan::Plan;
use crate::settings::Settings;
use crate::sql::catalog::CatalogEntry;
use crate::sql::error::SqlResult;
use crate::sql::inference::TableInference;
use crate::sql::script::Script;
use crate::sql::syntax::{FlinkStatement, OptionHints, parse_script};
use crate::{Error, Result};

impl SqlSession {
    /// To be called after each statement has been prepared, with the statement's `text`. Attaches to a job
    /// what its workers need, and records a change to the catalog for later jobs.
    pub(super) fn record_for_workers(
        &mut self,
        statement: &FlinkStatement,
        text: &str,
        inference: &TableInference,
        prepared: Option<&mut PreparedStatement>,
    ) {
        if let Some(PreparedStatement::Job { for_workers, .. }) = prepared {
            *for_workers = Some(Box::new(SerializedSqlJob {
                catalog_changes: self.catalog_changes.clone(),
                statement: text.to_owned(),
                inferred_tables: inference.snapshot(),
            }));
        }
        let derived_columns = match statement {
            FlinkStatement::CreateTable(create) => match self.catalog.table(&create.name) {
                Ok(table) => table.derived_columns.clone(),
                // `IF NOT EXISTS` found a view of that name.
                Err(_) => Vec::new(),
            },
            FlinkStatement::CreateView(_)
            | FlinkStatement::Drop { .. }
            | FlinkStatement::Alter(_)
            | FlinkStatement::Database(_) => Vec::new(),
            _ => return,
        };
        let derived_columns = Arc::new(Schema::new(derived_columns));
        self.catalog_changes.push(CatalogChange { statement: text.to_owned(), derived_columns });
    }

    /// Applies a recorded statement to the catalog. The driver has checked it, and has run any job in it.
    fn replay_catalog_change(
        &mut self,
        statement: &FlinkStatement,
        derived_columns: &Schema,
        hints: &OptionHints,
    ) -> SqlResult<()> {
        match statement {
            FlinkStatement::CreateTable(create)
                if self.catalog.should_create(&create.name, create.if_exists)? =>
            {
                let mut table = self.definition_with_like(create)?;
                table.derived_columns = derived_columns.fields().to_vec();
                self.catalog.insert(&create.name, CatalogEntry::Table(Box::new(table)));
            }
            FlinkStatement::CreateView(create)
                if self.catalog.should_create(&create.name, create.if_exists)? =>
            {
                self.insert_view(create, hints);
            }
            FlinkStatement::Drop { name, kind, if_exists } => self.catalog.remove(name, *kind, *if_exists)?,
            FlinkStatement::Alter(alter) => self.alter_unchecked(alter, hints)?,
            FlinkStatement::Database(statement) => self.catalog.apply(statement)?,
            _ => {}
        }
        Ok(())
    }
}

impl SerializedSqlJob {
    /// On a worker: rebuilds the driver's catalog, and plans the job against it.
    pub fn plan(self, settings: &Settings) -> Result<Plan> {
        let mut session = SqlSession::new(settings.clone(), PrintStyle::Json);
        for change in &self.catalog_changes {
            with_parsed_statement(&change.statement, |statement, hints| {
                session.replay_catalog_change(statement, &change.derived_columns, hints)
            })?;
        }
        let inference = TableInference::from_snapshot(self.inferred_tables);
        let prepared = with_parsed_statement(&self.statement, |statement, hints| {
            session.prepare(statement, &inference, hints)
        })?;
        match prepared {
            Some(PreparedStatement::Job { plan, .. }) => Ok(plan),
            _ => Err(Error::internal("a worker was sent a statement that is no job")),
        }
    }
}

/// Parses `text` as exactly one statement, and runs `work` on it.
fn with_parsed_statement<T>(
    text: &str,
    work: impl FnOnce(&FlinkStatement, &OptionHints) -> SqlResult<T>,
) -> Result<T> {
    let script = Script::from_expanded_statement(text);
    let parsed = parse_script(&script)?;
    let [only] = &parsed.statements[..] else {
        return Err(Error::internal("a worker was sent other than one statement"));
    };
    work(&only.statement, &parsed.hints).map_err(|error| script.locate_error(error, Span::empty()))
}

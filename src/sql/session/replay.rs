//! What a worker needs to plan a session's job just as the session did.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::sql::sqlparser::tokenizer::Span;
use serde::{Deserialize, Serialize};

use super::SqlSession;
use super::prepare::Hints;
use crate::connector::PrintStyle;
use crate::plan::Plan;
use crate::settings::Settings;
use crate::sql::Script;
use crate::sql::catalog::{CatalogEntry, Inferences, SchemaInference};
use crate::sql::fault::SqlResult;
use crate::sql::step::PreparedStatement;
use crate::sql::syntax::{self, FlinkStatement, TableOrigin};
use crate::state::ipc;
use crate::{Error, Result};

/// It may hold secrets.
#[derive(Serialize, Deserialize)]
pub struct SerializedSqlJob {
    history: Vec<Declaration>,
    job: String,
    /// So that a worker reads no file to plan, and finds what the session found.
    inferred: Inferences,
}

/// A statement that changed the catalog.
#[derive(Clone, Serialize, Deserialize)]
pub struct Declaration {
    text: String,
    /// The columns that a table took from its query.
    #[serde(with = "ipc::schema")]
    taken: SchemaRef,
}

impl SqlSession {
    /// Follows each statement that has been prepared, and gives its job what the workers will need.
    pub(super) fn remember(
        &mut self,
        statement: &FlinkStatement,
        text: &str,
        files: &SchemaInference,
        step: Option<&mut PreparedStatement>,
    ) {
        if let Some(PreparedStatement::Job { replay, .. }) = step {
            let (history, inferred) = (self.history.clone(), files.inferences());
            *replay = Some(Box::new(SerializedSqlJob { history, job: text.to_owned(), inferred }));
        }
        let taken = match statement {
            FlinkStatement::CreateTable { name, .. } => {
                self.catalog.table(name).map(|table| table.taken.clone()).ok()
            }
            FlinkStatement::CreateView { .. } | FlinkStatement::Drop { .. } => None,
            _ => return,
        };
        let taken = Arc::new(Schema::new(taken.unwrap_or_default()));
        self.history.push(Declaration { text: text.to_owned(), taken });
    }

    /// Has a declaration take effect. It was checked when it was first made.
    fn redo(&mut self, taken: &Schema, statement: &FlinkStatement, hints: &Hints) -> SqlResult<()> {
        match statement {
            FlinkStatement::CreateTable { name, taken: if_taken, definition, from }
                if self.catalog.admits(name, *if_taken)? =>
            {
                let mut table = match from {
                    Some(TableOrigin::Like(base, like)) => {
                        definition.clone().like(self.catalog.table(base)?, *like)?
                    }
                    _ => *definition.clone(),
                };
                table.taken = taken.fields().to_vec();
                self.catalog.put(&name.value, CatalogEntry::Table(Box::new(table)));
            }
            FlinkStatement::CreateView { name, taken, .. } if self.catalog.admits(name, *taken)? => {
                self.assume(statement, &SchemaInference::default(), hints)?
            }
            FlinkStatement::Drop { name, view, if_exists } => self.catalog.remove(name, *view, *if_exists)?,
            _ => {}
        }
        Ok(())
    }
}

impl SerializedSqlJob {
    pub fn plan(self, settings: &Settings) -> Result<Plan> {
        let mut session = SqlSession::new(settings.clone(), PrintStyle::Json);
        for Declaration { text, taken } in &self.history {
            with_statement(text, |statement, hints| session.redo(taken, statement, hints))?;
        }
        let files = SchemaInference::knowing(self.inferred);
        match with_statement(&self.job, |statement, hints| session.prepare(statement, &files, hints))? {
            Some(PreparedStatement::Job { plan, .. }) => Ok(plan),
            _ => Err(Error::internal("a worker was sent a statement that is no job")),
        }
    }
}

fn with_statement<T>(text: &str, work: impl FnOnce(&FlinkStatement, &Hints) -> SqlResult<T>) -> Result<T> {
    let script = Script::of_statement(text);
    let parsed = syntax::parse(&script)?;
    let [(statement, _)] = &parsed.statements[..] else {
        return Err(Error::internal("a worker was sent other than one statement"));
    };
    work(statement, &parsed.hints).map_err(|fault| script.blame(fault, Span::empty()))
}

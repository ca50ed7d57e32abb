//! A bare `SELECT` as a table on a terminal: no wider than the screen, and live if it updates.

mod fit;
mod live;

use std::io::{IsTerminal, stdout};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{Field, SchemaRef};
use serde_json::Value;

use self::fit::Fitting;
pub use self::live::LiveTable;
use super::arguments::Setup;
use super::screen;
use crate::Result;
use crate::connector::{
    PrintStyle, SinkAttempt, SinkCommitter, SinkConnector, SinkWriter, WriterDistribution,
};
use crate::format::write::display_strings;
use crate::sql::SqlSession;

/// The session that `setup` describes. With `table`, its updating results are shown there.
pub fn session(setup: &Setup, table: Option<&LiveTable>) -> Result<SqlSession> {
    let mut session = setup.session()?;
    if setup.style() == PrintStyle::Table && stdout().is_terminal() {
        let (fits, table) = (setup.format.is_none(), table.filter(|_| screen::is_live()).cloned());
        session
            .wrap_results(Arc::new(move |printer| Arc::new(Results { printer, fits, table: table.clone() })));
    }
    Ok(session)
}

/// A column's name, then its values.
fn cells(field: &Field, column: &ArrayRef) -> Result<Vec<String>> {
    let values = display_strings(column)?.into_iter().map(|value| value.unwrap_or_else(|| "NULL".into()));
    Ok([field.name().clone()].into_iter().chain(values).collect())
}

#[derive(Debug)]
struct Results {
    printer: Arc<dyn SinkConnector>,
    /// Columns beyond the screen's width are left out.
    fits: bool,
    table: Option<LiveTable>,
}

impl Results {
    fn printing(&self, attempt: &SinkAttempt) -> Result<Box<dyn SinkWriter>> {
        let whole = self.printer.writer(attempt, 0)?;
        // Rows that a checkpoint has passed cannot be asked for again in full.
        Ok(if self.fits && !attempt.resumable {
            Box::new(Fitting::new(whole, self.schema(), attempt))
        } else {
            whole
        })
    }
}

impl SinkConnector for Results {
    fn schema(&self) -> SchemaRef {
        self.printer.schema()
    }

    fn describe(&self) -> String {
        self.printer.describe()
    }

    fn identity(&self) -> String {
        self.printer.identity()
    }

    fn accepts_changelog(&self) -> bool {
        true
    }

    fn is_driver_only(&self) -> bool {
        true
    }

    fn distribution(&self) -> WriterDistribution {
        WriterDistribution::Single
    }

    fn open(&self, attempt: &SinkAttempt, restored: Option<Value>) -> Result<Box<dyn SinkCommitter>> {
        self.printer.open(attempt, restored)
    }

    fn writer(&self, attempt: &SinkAttempt, _: usize) -> Result<Box<dyn SinkWriter>> {
        // The changes after a checkpoint do not add up to the table.
        if let Some(table) = self.table.as_ref().filter(|_| attempt.updating && !attempt.resumable) {
            let last = self.printing(&SinkAttempt { updating: false, bounded: true, ..attempt.clone() })?;
            if let Some(writer) = table.writer(self.schema(), last) {
                return Ok(writer);
            }
        }
        self.printing(attempt)
    }
}

//! Makes the table of a lookup join one that is read again on a schedule, if its options ask for that.

use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Join, LogicalPlan};

use crate::connector::ReloadingSource;
use crate::plan::SourceTable;
use crate::plan::lower::context::Lowering;
use crate::plan::lower::draft::DraftKind;
use crate::plan::lower::stream::PlannedStream;
use crate::{Error, Result};

impl Lowering<'_> {
    /// `join`, with a source of its own for a table that has a reload schedule. `stream` and `table` are its lowered
    /// inputs. Batch mode reads every table once.
    pub(super) fn with_reloaded_table(
        &mut self,
        join: &Join,
        stream: &PlannedStream,
        table: &PlannedStream,
    ) -> Result<Join> {
        let mut sources = self.source_tables(table).into_iter().map(|id| self.tables[id].table.clone());
        let Some(source) = sources.find(|source| source.reload.is_some() && self.is_streaming()) else {
            return Ok(join.clone());
        };
        let unsupported = |construct: &str, help: &str| {
            let error = Error::unsupported(format!("a lookup that reads {} again {construct}", source.name));
            Err(error.help(help).near("SYSTEM_TIME"))
        };
        if !source.source.is_replayable() {
            return unsupported("from an input that can be read only once", "put the table in a file");
        }
        if stream.updating {
            let help = "a retraction could meet another version of the table than its row did: \
                        join before the step that updates, or use a regular join";
            return unsupported("for rows that update", help);
        }
        let right = LogicalPlan::clone(&join.right).transform_up(reload_scan)?.data;
        let reloaded = self.lower_rows(&right)?;
        if !self.is_reloaded_table(&reloaded) {
            return unsupported(
                "through a step that keeps state or merges tables",
                "look up the table itself, or a view that only selects and filters it",
            );
        }
        Ok(Join { right: Arc::new(right), ..join.clone() })
    }

    /// Whether `table` is a reloading source, with only steps after it that take each row on its own.
    pub(super) fn is_reloaded_table(&self, table: &PlannedStream) -> bool {
        self.upstream_steps(table.step).into_iter().all(|draft| match &draft.kind {
            DraftKind::Source(id) => self.tables[*id].table.source.is_reloading(),
            DraftKind::Operator(spec) => spec.state.is_none() && draft.inputs.len() == 1,
            DraftKind::Sink { .. } => false,
        })
    }
}

/// If `node` scans a table that has a reload schedule, makes it scan a reloading copy of that table.
fn reload_scan(node: LogicalPlan) -> datafusion::common::Result<Transformed<LogicalPlan>> {
    let LogicalPlan::TableScan(mut scan) = node else { return Ok(Transformed::no(node)) };
    let mut table = Arc::unwrap_or_clone(SourceTable::from_scan(&scan)?);
    let Some(schedule) = table.reload else { return Ok(Transformed::no(LogicalPlan::TableScan(scan))) };
    table.name = format!("{} (reloaded)", table.name);
    table.source = Arc::new(ReloadingSource { table: table.source.clone(), schedule });
    // A lookup has no use for the table's watermark, which counts the loads instead.
    table.event_time = None;
    // Scans are equal if their names are, whatever their sources.
    scan.table_name = TableReference::bare(table.name.as_str());
    scan.source = Arc::new(table);
    Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
}

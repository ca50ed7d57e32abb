//! The step that follows the scan of a database's log, and turns its entries into a changelog.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ident};

use crate::connector::ChangeLayout;
use crate::operator::changelog::{ApplyChanges, ChangeOutput};
use crate::plan::lower::context::Lowering;
use crate::plan::lower::describe::{explain_columns, types_signature};
use crate::plan::lower::draft::TableId;
use crate::plan::lower::expression::referenced_columns;
use crate::plan::lower::operator_specs::keyed_spec;
use crate::plan::lower::schema::batch_schema;
use crate::plan::lower::stream::PlannedStream;
use crate::plan::{Routing, StateRetention, StepNeeds};
use crate::{Error, Result};

impl Lowering<'_> {
    /// Applies the log entries of a table, and keeps the source's columns that `exprs` read. Returns the changes with
    /// their schema. Computed columns come after this step, because an entry may lack the values that they need.
    pub(super) fn apply_row_changes(
        &mut self,
        id: TableId,
        layout: &ChangeLayout,
        exprs: &[Expr],
        output: ChangeOutput,
    ) -> Result<(PlannedStream, DFSchema)> {
        self.check_subscription_is_unshared(id, layout)?;
        let output = if layout.append_only_columns.is_some() { ChangeOutput::Inserts } else { output };
        let table = self.tables[id].table.clone();
        let source_schema = table.source.schema();
        let logical_schema =
            |columns: &[usize]| -> Result<DFSchema> { Ok(source_schema.project(columns)?.try_into()?) };

        let mut kept = referenced_columns(exprs, &DFSchema::try_from(source_schema.clone())?)?;
        kept.extend(layout.key.iter().chain(layout.append_only_columns.iter().flatten()));
        kept.sort_unstable();
        kept.dedup();
        let hidden = [layout.snapshot_column, layout.kind_column, layout.unchanged_column];
        let needed = [&kept[..], &hidden, &layout.old_key].concat();
        let entries = self.select_source_columns(id, &needed, &logical_schema(&needed)?)?;

        let positions_of = |columns: &[usize]| -> Vec<usize> {
            columns.iter().filter_map(|column| kept.iter().position(|kept| kept == column)).collect()
        };
        let kept_schema = logical_schema(&kept)?;
        let schema = batch_schema(&kept_schema);
        let operator = ApplyChanges {
            table: table.name.clone(),
            output,
            schema: schema.clone(),
            stored_schema: batch_schema(&logical_schema(&needed[..=kept.len()])?),
            key: positions_of(&layout.key),
            is_key_unique: layout.is_key_unique,
            commit_columns: positions_of(&layout.commit_columns),
            row_kind_columns: positions_of(&layout.row_kind_columns),
            source_columns: kept.clone(),
        };
        let names = explain_columns(&schema, 0..kept.len());
        let key = if layout.is_key_unique {
            explain_columns(&schema, operator.key.iter().copied())
        } else {
            "*".into()
        };
        let signature = format!("[{names}] {} by [{key}]", types_signature(&schema));
        let spec = keyed_spec("apply changes", format!("{} by [{key}]", table.name), operator)
            .with_state(signature, StateRetention::Forever)
            .with_needs(StepNeeds::ARRIVAL_ORDER);
        let changes = self.add_step(&[(&entries, Routing::GATHER)], spec, schema);
        Ok((
            PlannedStream { updating: output != ChangeOutput::Inserts, ordered: true, ..changes },
            kept_schema,
        ))
    }

    /// Reads these columns of a table's source, and no others.
    fn select_source_columns(
        &mut self,
        id: TableId,
        columns: &[usize],
        schema: &DFSchema,
    ) -> Result<PlannedStream> {
        let exprs: Vec<Expr> = columns
            .iter()
            .map(|column| ident(self.tables[id].table.source.schema().field(*column).name()))
            .collect();
        // Every entry changes the copy of the table, so the source gets no filter.
        let (source_rows, read_schema) = self.read_source(id, &exprs, Vec::new())?;
        self.add_projection_step(&source_rows, &exprs, &read_schema, batch_schema(schema))
    }

    fn check_subscription_is_unshared(&self, id: TableId, layout: &ChangeLayout) -> Result<()> {
        let table = &self.tables[id].table;
        for other in
            self.tables.iter().map(|scanned| &scanned.table).filter(|other| !Arc::ptr_eq(other, table))
        {
            if let Some(other_layout) = other.source.change_layout()
                && (&other_layout.log, &other_layout.subscription) == (&layout.log, &layout.subscription)
            {
                let message = format!("{} and {} both read {}", other.name, table.name, layout.subscription);
                let help =
                    "give each table its own 'slot.name', and so each use of a table with an OPTIONS hint";
                return Err(Error::invalid(message).near(&table.name).help(help));
            }
        }
        Ok(())
    }
}

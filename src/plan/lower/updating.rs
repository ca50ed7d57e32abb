//! Aggregates whose results update, and tables that are changelogs.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::Field;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, SortExpr, TableScan, ident};

use super::aggregate::{Grouping, calls};
use super::branches::{Branches, Grouped, Placed, numbered};
use super::expression::{column, listed, outline, stored};
use super::order::order;
use super::scan::table_of;
use super::stream::{PlannedStream, TimeRole, batch_schema};
use super::{Lowering, Requirement};
use crate::function::built_in_name;
use crate::operator::aggregate::group::GroupAggregate;
use crate::operator::aggregate::recompute::Recompute;
use crate::operator::changelog::{ChangelogNormalize, MaterializeChangelog, UpsertConsolidate};
use crate::operator::keyed::{KeyedOperator, KeyedPartition};
use crate::operator::project::ProjectOperator;
use crate::operator::sort::TieBreak;
use crate::plan::{OperatorSpec, Routing, SourceTable, StateRetention, StepNeeds};
use crate::settings::RuntimeMode;
use crate::{Error, Result};

pub(super) fn keyed(kind: &'static str, detail: impl Into<String>, rule: impl KeyedOperator) -> OperatorSpec {
    let rule = Arc::new(rule);
    OperatorSpec::new(kind, detail, move |_| Ok(KeyedPartition::new(&rule)))
}

pub(super) fn lifetime(ttl: Option<Duration>) -> StateRetention {
    StateRetention::from_ttl(ttl)
}

/// The columns in which a retraction repeats its row: all but readings of the clock.
pub(super) fn identity(stream: &PlannedStream) -> Vec<usize> {
    (0..stream.columns.len()).filter(|at| stream.columns[*at].role != TimeRole::ProcessingTime).collect()
}

/// The columns that these calls and sort keys read, in the order of the input.
fn replayed_columns(grouped: &Grouped, replayed: &[Placed], row_order: &[SortExpr]) -> Result<Vec<usize>> {
    let exprs = replayed.iter().map(|call| call.expr).chain(row_order.iter().map(|key| &key.expr));
    let read = exprs.flat_map(Expr::column_refs);
    let mut read = read.map(|column| grouped.names.index_of_column(column)).collect::<Result<Vec<_>, _>>()?;
    read.sort_unstable();
    read.dedup();
    Ok(read)
}

impl Lowering<'_> {
    pub(super) fn updating_aggregate(
        &mut self,
        grouping: &Grouping,
        input: PlannedStream,
    ) -> Result<PlannedStream> {
        let (node, updating) = (grouping.node, input.updating);
        let Branches { grouped, ways, merged, mut inputs } = self.branches(grouping, input)?;
        let keys = grouped.key.len();
        let (rows, replay) = self.replay(&grouped, &ways.replayed, &grouping.row_order)?.unzip();
        inputs.splice(..0, rows);

        // With no key it has its one row at all times.
        let ttl = self.settings.state_ttl.filter(|_| keys > 0);
        let grows = replay.is_some()
            || ways
                .plain
                .iter()
                .any(|call| matches!(built_in_name(&call.call.func), None | Some("listagg" | "string_agg")))
            || merged.state_schema().fields().iter().any(|state| state.data_type().is_nested());
        let group_by = GroupAggregate::new(keys, merged, updating, replay, ttl);
        let shape = format!(
            "[{}] by [{}] over {} keeping {}",
            outline(&node.aggr_expr),
            outline(grouping.kept_keys()),
            if updating { "a changelog" } else { "rows that append" },
            stored(group_by.state_schema())
        );
        let results = group_by.output_schema()?;
        let recipe = keyed("updating aggregate", grouping.detail(), group_by)
            .with_state(shape, if keys == 0 && !grows { StateRetention::Bounded } else { lifetime(ttl) })
            .with_needs(StepNeeds::ARRIVAL_ORDER.only_if(updating || grouping.needs_arrival_order()));
        let edges: Vec<_> = inputs.iter().map(|input| (input, Routing::Key((0..keys).collect()))).collect();
        let updating = updating || !node.aggr_expr.is_empty();
        let results = PlannedStream { updating, ..self.step(&edges, recipe, results) };
        let mut input = grouping.step_input(&node.aggr_expr);
        // Replayed rows are stored, so their columns must keep their places.
        for column in replayed_columns(&grouped, &ways.replayed, &grouping.row_order)? {
            input.parameters.push(Expr::from(grouped.names.qualified_field(column)));
        }
        self.record(results.step, input);
        Ok(self.pick(&results, ways.picks(keys), batch_schema(&node.schema)))
    }

    /// The key and the columns that these calls read, and what computes the calls from them.
    fn replay(
        &mut self,
        grouped: &Grouped,
        replayed: &[Placed],
        row_order: &[SortExpr],
    ) -> Result<Option<(PlannedStream, Recompute)>> {
        if replayed.is_empty() {
            return Ok(None);
        }
        let exprs = || replayed.iter().map(|call| call.expr);
        let read = replayed_columns(grouped, replayed, row_order)?;
        let key = numbered("key", grouped.types.clone()).into_iter();
        let fields =
            key.map(|(name, of)| (None, Arc::new(Field::new(name, of, true)))).chain(read.iter().map(|at| {
                let (table, field) = grouped.names.qualified_field(*at);
                (table.cloned(), field.clone())
            }));
        let names = DFSchema::new_with_metadata(fields.collect(), Default::default())?;
        let (list, schema) =
            (grouped.key.iter().cloned().chain(read.into_iter().map(column)), batch_schema(&names));
        let project = ProjectOperator { projections: vec![list.collect()], schema: schema.clone() };
        let rows = self.chain(
            &grouped.rows,
            OperatorSpec::from_prototype("project", format!("the rows of [{}]", listed(exprs())), project),
            schema.clone(),
        );
        let only_extremes =
            replayed.iter().all(|call| matches!(built_in_name(&call.call.func), Some("min" | "max")));
        let mut replay = Recompute::new(schema, grouped.key.len(), calls(exprs(), &names)?, only_extremes);
        if !row_order.is_empty() {
            replay = replay.sorted_by(order(row_order, &names, TieBreak::FirstToArrive)?);
        }
        Ok(Some((rows, replay)))
    }

    /// A scan of upserts that leaves out some of their key, which must be read all the same.
    pub(super) fn scan_with_key(&mut self, scan: &TableScan) -> Result<Option<PlannedStream>> {
        let table = table_of(scan)?;
        let Some((key, wanted)) = table.normalization_key(self.settings)?.zip(scan.projection.as_ref())
        else {
            return Ok(None);
        };
        let key: Vec<Expr> = key.iter().map(|at| ident(table.source.schema().field(*at).name())).collect();
        let is_missing = |at: &usize| {
            key.contains(&table.columns[*at])
                && wanted.iter().all(|own| table.columns[*own] != table.columns[*at])
        };
        let columns: Vec<usize> =
            wanted.iter().copied().chain((0..table.columns.len()).filter(is_missing)).collect();
        if columns.len() == wanted.len() {
            return Ok(None);
        }
        let wider = LogicalPlanBuilder::scan(scan.table_name.clone(), scan.source.clone(), Some(columns))?;
        let wider = self.lower(&wider.build()?, Requirement::ROWS)?;
        Ok(Some(self.pick(&wider, (0..wanted.len()).collect(), batch_schema(&scan.projected_schema))))
    }

    /// A scanned changelog with every row that it takes back, or in batch mode the rows that it leaves.
    pub(super) fn changelog(
        &mut self,
        mut rows: PlannedStream,
        table: &SourceTable,
    ) -> Result<PlannedStream> {
        let (schema, batch) = (rows.schema.clone(), self.mode == RuntimeMode::Batch);
        let roles: Vec<TimeRole> = rows.columns.iter().map(|meaning| meaning.role.clone()).collect();
        if let Some(key) = table.normalization_key(self.settings)? {
            let place = |read: &usize| {
                rows.columns.iter().position(|meaning| meaning.read_from.iter().any(|from| from.1 == *read))
            };
            let key: Option<Vec<usize>> = key.iter().map(place).collect();
            let key = key.ok_or_else(|| Error::internal(format!("the key of {} is not read", table.name)))?;
            let ttl = self.settings.state_ttl.filter(|_| !batch);
            let recipe = keyed(
                "upserts",
                &table.name,
                ChangelogNormalize { schema: schema.clone(), key: key.clone(), ttl },
            )
            .with_state(
                format!("{} by {key:?}", stored(&schema)),
                if batch { StateRetention::UntilInputEnds } else { lifetime(ttl) },
            )
            .with_needs(StepNeeds::ARRIVAL_ORDER);
            let changes = self.step(&[(&rows, Routing::Key(key))], recipe, schema.clone());
            rows = PlannedStream { updating: true, ..changes.with_roles(roles.clone()) };
        }
        if !batch {
            return Ok(rows);
        }
        // One partition holds the rows, so that they keep their order.
        let recipe = keyed(
            "final rows",
            &table.name,
            MaterializeChangelog { schema: schema.clone(), identity: identity(&rows) },
        )
        .with_state(stored(&schema), StateRetention::UntilInputEnds)
        .with_needs(StepNeeds::ARRIVAL_ORDER);
        let left = self.step(&[(&rows, Routing::Key(Vec::new()))], recipe, schema).with_roles(roles);
        Ok(PlannedStream { ordered: rows.ordered, ..left })
    }

    /// A changelog in the order that a sink needs which writes by `key`.
    pub(super) fn consolidated(&mut self, rows: &PlannedStream, key: &[usize]) -> PlannedStream {
        let names: Vec<&str> = key.iter().map(|at| rows.schema.field(*at).name().as_str()).collect();
        let recipe = keyed(
            "consolidate",
            format!("by [{}]", names.join(", ")),
            UpsertConsolidate { key: key.to_vec() },
        );
        let edge = (rows, Routing::Key(key.to_vec()));
        PlannedStream {
            updating: true,
            ..self.step(&[edge], recipe.with_needs(StepNeeds::ARRIVAL_ORDER), rows.schema.clone())
        }
    }
}

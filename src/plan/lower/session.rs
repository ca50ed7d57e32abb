//! Sessions: of whole rows, or of partial states when an aggregate stands right on top.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::functions_aggregate::expr_fn::{max, min};
use datafusion::logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNodeCore};

use super::aggregate::{Grouping, calls};
use super::assemble::Drafted;
use super::expression::{beneath_projections, column_index, formulas, outline, stored};
use super::stream::{PlannedStream, batch_schema, extended, holding};
use super::{Lowering, Requirement};
use crate::Result;
use crate::operator::aggregate::{Aggregation, LateRows, PartialAggregate};
use crate::operator::window::{
    SessionInput, SessionOperator, SessionSpec, TimeDomain, WatermarkDelay, WindowAssigner, WindowAssignment,
    WindowBound, WindowKind, WindowSpec,
};
use crate::plan::{OperatorSpec, Routing, StepId, StepNeeds, TimeWindowNode};
use crate::settings::RuntimeMode;
use crate::time::nanos_per_tick;

fn bounds_of(windows: &WindowSpec) -> [(String, DataType); 3] {
    [("start", WindowBound::Start), ("end", WindowBound::End), ("time", WindowBound::Time)]
        .map(|(name, bound)| (name.into(), windows.bound_type(bound)))
}

impl Lowering<'_> {
    /// The input of a session step, with its watermark one tick earlier where that is needed.
    ///
    /// A watermark one tick before a session's end closes the session, although a row at the very end would
    /// still touch it. A row that comes straight from a stream's source has its own watermark, which decides
    /// between the two. Rows in batch mode have none, and nor have rows that waited in an earlier step. For
    /// those, the session stays open until no row can touch it, or the result would depend on where a
    /// micro-batch ends.
    fn awaiting_touching_rows(&mut self, input: &PlannedStream, windows: &WindowSpec) -> PlannedStream {
        let has_own_watermarks = self.mode == RuntimeMode::Streaming && !self.waits_for_watermark(input.step);
        if windows.domain != TimeDomain::EventTime || has_own_watermarks {
            return input.clone();
        }
        let delay = WatermarkDelay { nanos: nanos_per_tick(windows.unit) };
        let recipe =
            OperatorSpec::from_prototype("watermark delay", "one tick, for rows that touch a session", delay);
        self.chain(input, recipe, input.schema.clone())
    }

    /// Whether this step or one upstream of it holds rows until the watermark passes.
    fn waits_for_watermark(&self, step: StepId) -> bool {
        let mut is_upstream = vec![false; step + 1];
        is_upstream[step] = true;
        for (id, draft) in self.drafts[..=step].iter().enumerate().rev() {
            if !is_upstream[id] {
                continue;
            }
            if let Drafted::Compute(recipe) = &draft.work
                && recipe.state.is_some()
                && recipe.needs.contains(StepNeeds::WATERMARK)
            {
                return true;
            }
            for edge in &draft.inputs {
                is_upstream[edge.from] = true;
            }
        }
        false
    }

    fn sessions(&mut self, node: &TimeWindowNode, input: &PlannedStream, spec: SessionSpec) -> PlannedStream {
        let input = &self.awaiting_touching_rows(input, &spec.windows);
        let detail = format!("{} on {} by [{}]", spec.windows, node.time.name, outline(&node.partition_by));
        let (needs, lifetime) = holding(Some(&spec.windows));
        let (routing, schema) = (Routing::Key(spec.key.clone()), spec.schema.clone());
        let shape = format!("{detail} keeping {}", stored(&input.schema));
        let recipe = OperatorSpec::new("session", detail, move |_| SessionOperator::new(spec.clone()))
            .with_needs(needs);
        self.step(&[(input, routing)], recipe.with_state(shape, lifetime), schema)
    }

    pub(super) fn session_rows(
        &mut self,
        node: &TimeWindowNode,
        input: &PlannedStream,
        time: usize,
        windows: Arc<WindowSpec>,
        labelling: WindowAssignment,
    ) -> Result<PlannedStream> {
        let (keyed, key) = self.with_columns(input, &node.partition_by, node.input.schema())?;
        let schema = extended(&keyed.schema, bounds_of(&windows));
        let spec = SessionSpec {
            windows,
            key,
            input: SessionInput::Rows(time),
            emits_late_rows: labelling == WindowAssignment::AllWindows,
            schema,
        };
        let labelled = self.sessions(node, &keyed, spec);
        let columns = (0..input.columns.len()).chain(keyed.columns.len()..labelled.columns.len()).collect();
        Ok(self.pick(&labelled, columns, batch_schema(node.schema())))
    }

    /// Whether the rows of `plan` that are equal in `keys` come in arrival order because they are rows of one session.
    /// `keys` must include a window's bounds. Sessions that close together come in no fixed order.
    pub(super) fn keeps_order_within_sessions(
        &mut self,
        plan: &LogicalPlan,
        keys: Vec<Expr>,
    ) -> Result<bool> {
        let (beneath, keys) = beneath_projections(plan, keys)?;
        let node = match beneath {
            LogicalPlan::Filter(filter) => return self.keeps_order_within_sessions(&filter.input, keys),
            LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref::<TimeWindowNode>(),
            _ => None,
        };
        let Some(node) = node.filter(|node| node.kind.is_session()) else { return Ok(false) };
        let has_session_keys = node.partition_by.iter().all(|key| keys.contains(key));
        Ok(has_session_keys && self.lower(&node.input, Requirement::ROWS)?.ordered)
    }

    /// The partial states of an aggregate over sessions, already in the partitions that will merge
    /// them, and the columns by which they were sent there. `None` if it needs whole rows.
    ///
    /// Rows of one key that lie in one stretch as long as the gap are in one session. So they are
    /// aggregated by such stretches before the exchange, with their first and last times.
    pub(super) fn session_states(
        &mut self,
        grouping: &Grouping,
        merging: &Aggregation,
    ) -> Result<Option<(PlannedStream, Vec<usize>)>> {
        let exprs = grouping.kept_keys().chain(&grouping.node.aggr_expr).cloned().collect();
        let (beneath, mut keys) = beneath_projections(&grouping.node.input, exprs)?;
        let functions = keys.split_off(grouping.kept.len());
        let node = match beneath {
            LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref::<TimeWindowNode>(),
            _ => None,
        };
        let Some(node) =
            node.filter(|node| node.kind.is_session() && grouping.sets.is_none() && !grouping.needs_order())
        else {
            return Ok(None);
        };
        let (names, width) = (node.schema(), node.input.schema().fields().len());
        let reads_bounds =
            |expr: &Expr| expr.column_refs().iter().any(|c| names.maybe_index_of_column(c) >= Some(width));
        let is_bound = |key: &Expr| column_index(key, names) >= Some(width);
        // The first key is the session's end, whose column holds the stretch until sessions are known.
        let plain: Vec<Expr> =
            keys[..1].iter().chain(keys.iter().filter(|key| !is_bound(key))).cloned().collect();
        let places = |keys: &[Expr]| {
            node.partition_by
                .iter()
                .map(|by| keys.iter().position(|key| key == by))
                .collect::<Option<Vec<_>>>()
        };
        let (Some(key), Some(merging_key), false) =
            (places(&plain), places(&keys), plain[1..].iter().chain(&functions).any(reads_bounds))
        else {
            return Ok(None);
        };

        let (input, time, windows) = self.windowed(node)?;
        let stretch = WindowKind::Tumble { size: node.kind.stride(), offset: 0 };
        let stretches = Arc::new(WindowSpec::new(
            stretch,
            TimeDomain::EndOfInput,
            &DataType::Timestamp(windows.unit, None),
        )?);
        let schema = extended(&input.schema, bounds_of(&stretches));
        let label = WindowAssigner {
            windows: stretches,
            time_column: time,
            assignment: WindowAssignment::Slices,
            schema: schema.clone(),
        };
        let input = self.chain(
            &input,
            OperatorSpec::from_prototype("window", format!("stretches of {}", node.kind), label),
            schema,
        );

        let times = [min, max].map(|extreme| extreme(Expr::Column(node.time.clone())));
        let formulas = formulas(&plain, names)?;
        let types = formulas.iter().map(|key| key.data_type(&input.schema)).collect::<Result<_, _>>()?;
        let aggregation = Arc::new(Aggregation::new(types, calls(functions.iter().chain(&times), names)?));
        let states = aggregation.state_schema().clone();
        let spec = SessionSpec {
            schema: extended(&states, bounds_of(&windows)),
            windows,
            key,
            input: SessionInput::PartialStates(aggregation.clone()),
            emits_late_rows: false,
        };
        let partial = move |_| PartialAggregate::new(&aggregation, formulas.clone(), LateRows::KeepApart);
        let partial = self.chain(
            &input,
            OperatorSpec::new("partial aggregate", grouping.detail(), partial),
            states.clone(),
        );
        let closed = self.sessions(node, &partial, spec);
        self.record(closed.step, grouping.step_input(&grouping.node.aggr_expr));
        if let Drafted::Compute(OperatorSpec {
            state: Some(crate::plan::StateSpec { signature: shape, .. }),
            ..
        }) = &mut self.drafts[closed.step].work
        {
            shape.push_str(&format!(" of {}", outline(plain[1..].iter().chain(&functions))));
        }

        let bounds = states.fields().len();
        let place = |key: &Expr| match column_index(key, names).filter(|column| *column >= width) {
            Some(column) => Some(bounds + column - width),
            None => plain.iter().position(|known| known == key),
        };
        let columns = keys.iter().filter_map(place).chain(plain.len()..bounds - 2).collect();
        Ok(Some((self.pick(&closed, columns, merging.state_schema().clone()), merging_key)))
    }
}

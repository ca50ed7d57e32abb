//! `GROUP BY` over windows, or in batch mode over the whole input.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, GroupingSet, SortExpr};
use datafusion::physical_expr::aggregate::LoweredAggregateBuilder;
use datafusion::physical_expr::expressions::lit;

use super::branches::Branches;
use super::expression::{column, column_index, formula, listed, outline, refuse_unplanned, stored};
use super::row_order::AggregateWithSortKeys;
use super::stream::{PlannedStream, Presence, TimeRole, batch_schema, extended, holding, window_among};
use super::{Lowering, Requirement};
use crate::operator::aggregate::{AggregateCall, Aggregation, LateRows, PartialAggregate};
use crate::operator::project::{PhysicalExprRef, ProjectOperator, UnionOperator};
use crate::operator::window::{
    BoundsProjection, ProjectedColumn, TagLayout, WindowAssignment, WindowBound, WindowInput, WindowOperator,
    WindowSpec,
};
use crate::plan::fingerprint::ComputationInput;
use crate::plan::{OperatorSpec, Routing, StepNeeds};
use crate::settings::RuntimeMode;
use crate::{Error, Result, function};

/// The keys of an aggregate, and what they are to windows.
pub struct Grouping<'a> {
    pub node: &'a Aggregate,
    /// In the order of the node's output. With grouping sets, one more key follows that tells them apart.
    keys: Vec<&'a Expr>,
    pub sets: Option<&'a [Vec<Expr>]>,
    windows: Option<Arc<WindowSpec>>,
    /// For each key, the bound of the windows that it is.
    bounds: Vec<Option<WindowBound>>,
    /// The keys that states are grouped by: the window's end, then those that do not follow from it.
    pub kept: Vec<usize>,
    /// What each group's rows are sorted by for the calls that take them in order. Empty for arrival order.
    pub row_order: Vec<SortExpr>,
}

impl<'a> Grouping<'a> {
    pub fn new(node: &'a Aggregate, input: &PlannedStream) -> Result<Self> {
        let keys = grouping_set_to_exprlist(&node.group_expr)?;
        let sets = match &node.group_expr[..] {
            [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] => Some(&sets[..]),
            _ => None,
        };
        let role = |key: &&Expr| match sets {
            Some(sets) if !sets.iter().all(|set| set.contains(key)) => TimeRole::Plain,
            _ => input.meaning(key, node.input.schema()).role,
        };
        let roles: Vec<TimeRole> = keys.iter().map(role).collect();
        let (windows, end) = window_among(&roles).unzip();
        let bound = |role: &TimeRole| {
            [WindowBound::Start, WindowBound::End, WindowBound::Time]
                .into_iter()
                .find(|bound| windows.is_some() && role.always(*bound) == windows.as_ref())
        };
        let bounds: Vec<_> = roles.iter().map(bound).collect();
        let is_session = windows.as_ref().is_some_and(|windows| windows.kind.is_session());
        let is_kept =
            |key: &usize| bounds[*key].is_none_or(|bound| is_session && bound == WindowBound::Start);
        let kept = end.into_iter().chain((0..keys.len()).filter(is_kept)).collect();
        Ok(Self { node, keys, sets, windows, bounds, kept, row_order: Vec::new() })
    }

    pub fn has_windows(&self) -> bool {
        self.windows.is_some()
    }

    pub fn kept_keys(&self) -> impl Iterator<Item = &'a Expr> {
        self.kept.iter().map(|key| self.keys[*key])
    }

    pub fn needs_order(&self) -> bool {
        let needs_order = |call: &Expr| match call.clone().unalias_nested().data {
            Expr::AggregateFunction(call) => function::depends_on_order(&call.func),
            _ => false,
        };
        self.node.aggr_expr.iter().any(needs_order)
    }

    /// Whether rows must arrive in order. Nothing is known of a user's aggregate, so it gets them in order too.
    pub fn needs_arrival_order(&self) -> bool {
        let is_users = |call: &Expr| match call.clone().unalias_nested().data {
            Expr::AggregateFunction(call) => function::built_in_name(&call.func).is_none(),
            _ => false,
        };
        self.needs_order() || self.node.aggr_expr.iter().any(is_users)
    }

    /// The input of a step that keeps the states of these calls for each group.
    pub fn step_input<'e>(&self, calls: impl IntoIterator<Item = &'e Expr>) -> ComputationInput {
        ComputationInput {
            keys: self.kept_keys().cloned().collect(),
            aggregates: calls.into_iter().cloned().collect(),
            order: self.row_order.clone(),
            parameters: if self.sets.is_some() { self.node.group_expr.clone() } else { Vec::new() },
            ..ComputationInput::new(&self.node.input)
        }
    }

    pub fn detail(&self) -> String {
        format!("[{}] by [{}]", listed(&self.node.aggr_expr), listed(self.keys.iter().copied()))
    }

    /// The types of the keys that states are grouped by.
    pub fn key_types(&self) -> Vec<DataType> {
        let set_id = self.sets.map(|_| self.keys.len());
        self.kept
            .iter()
            .copied()
            .chain(set_id)
            .map(|key| self.node.schema.field(key).data_type().clone())
            .collect()
    }

    /// Whether one set of states for each slice can serve all the windows that cover it.
    fn can_slice(&self, input: &PlannedStream) -> bool {
        let names = self.node.input.schema();
        let is_bare_bound =
            |key: usize| self.bounds[key].is_some() && column_index(self.keys[key], names).is_some();
        let others = (0..self.keys.len()).filter(|key| !is_bare_bound(*key)).map(|key| self.keys[key]);
        let overlap = self
            .windows
            .as_ref()
            .is_some_and(|windows| TagLayout::for_slices(windows.kind) != TagLayout::WindowEnd);
        !(others.chain(&self.node.aggr_expr).any(|expr| input.reads_bounds(expr, names))
            || overlap && self.needs_order())
    }
}

const MOST_CUBED: usize = 12;

/// DataFusion spells out `ROLLUP` and `CUBE` only when they stand beside other keys.
fn with_sets_spelt_out(node: &Aggregate) -> Result<Option<Aggregate>> {
    let sets = match &node.group_expr[..] {
        [Expr::GroupingSet(GroupingSet::Rollup(keys))] => {
            (0..=keys.len()).rev().map(|len| keys[..len].to_vec()).collect()
        }
        [Expr::GroupingSet(GroupingSet::Cube(keys))] if keys.len() > MOST_CUBED => {
            return Err(
                Error::invalid(format!("CUBE has more than the limit of {MOST_CUBED} keys")).near("CUBE")
            );
        }
        [Expr::GroupingSet(GroupingSet::Cube(keys))] => {
            let without = |bits: usize| {
                (0..keys.len()).filter(|key| bits >> key & 1 == 0).map(|key| keys[key].clone()).collect()
            };
            (0..1 << keys.len()).map(without).collect()
        }
        _ => return Ok(None),
    };
    let mut spelt_out = node.clone();
    spelt_out.group_expr = vec![Expr::GroupingSet(GroupingSet::GroupingSets(sets))];
    Ok(Some(spelt_out))
}

/// Adds its argument to the `ORDER BY` of each call such as `ARRAY_AGG(x ORDER BY y)`. DataFusion's merge of partial
/// states leaves ties in no fixed order. It cannot compare all nested values, so those calls stay as they are.
fn with_ties_broken(node: &Aggregate) -> Result<Option<Aggregate>> {
    let mut changed = node.clone();
    for expr in &mut changed.aggr_expr {
        let Expr::AggregateFunction(mut call) = expr.clone().unalias_nested().data else { continue };
        let Some(value) = call.params.args.first().cloned() else { continue };
        let order_by = &mut call.params.order_by;
        let leaves_ties = !order_by.is_empty() && order_by.iter().all(|key| key.expr != value);
        let value_type = value.get_type(node.input.schema())?;
        if leaves_ties
            && function::depends_on_order(&call.func)
            && !value_type.is_nested()
            && !value_type.is_null()
        {
            order_by.push(value.sort(true, false));
            let name = expr.schema_name().to_string();
            *expr = Expr::AggregateFunction(call).alias(name);
        }
    }
    Ok((changed.aggr_expr != node.aggr_expr).then_some(changed))
}

pub fn calls<'a>(exprs: impl IntoIterator<Item = &'a Expr>, names: &DFSchema) -> Result<Vec<AggregateCall>> {
    let (schema, props, context) =
        (batch_schema(names), ExecutionProps::new(), PhysicalPlanningContext::default());
    let call = |expr: &Expr| {
        refuse_unplanned(expr)?;
        let name = expr.schema_name().to_string();
        let expr = function::with_compiled_arguments(expr, names)?.alias(name);
        let lowered = LoweredAggregateBuilder::new(&expr, names, &schema, &props, &context).build()?;
        AggregateCall::new(lowered.aggregate, lowered.filter)
    };
    exprs.into_iter().map(call).collect()
}

impl Lowering<'_> {
    pub(super) fn aggregate(&mut self, node: &Aggregate) -> Result<PlannedStream> {
        if let Some(spelt_out) = with_sets_spelt_out(node)? {
            return self.aggregate(&spelt_out);
        }
        if self.settings.plan_version.fixes_row_order()
            && let Some(without_ties) = with_ties_broken(node)?
        {
            return self.aggregate(&without_ties);
        }
        let plain = self.lower(&node.input, Requirement::ROWS)?;
        if let Some(stream) = self.policy_aggregate(node, &plain)? {
            return Ok(stream);
        }
        let grouping = Grouping::new(node, &plain)?;
        let Some(windows) = &grouping.windows else {
            return match self.mode {
                RuntimeMode::Streaming => match self.with_sort_keys(node, &plain)? {
                    Some(sorting) => self.sorting_aggregate(sorting),
                    None => self.updating_aggregate(&grouping, plain),
                },
                RuntimeMode::Batch => self.whole_aggregate(&grouping, plain),
            };
        };
        let aggregation =
            Arc::new(Aggregation::new(grouping.key_types(), calls(&node.aggr_expr, node.input.schema())?));
        let (states, side, routing) = match self.session_states(&grouping, &aggregation)? {
            Some((states, key)) => {
                let side = states.side(windows, 0, key);
                (states, side, Routing::Forward)
            }
            None => {
                let (states, side) = self.partial_states(&grouping, windows, &plain, &aggregation)?;
                let routing = Routing::Key(side.key.clone());
                (states, side, routing)
            }
        };
        let results = self.closing(&grouping, aggregation, (&states, routing), side);

        let schema = batch_schema(&node.schema);
        let key =
            |key: usize| match (grouping.kept.iter().position(|kept| *kept == key), grouping.bounds[key]) {
                (None, Some(bound)) => ProjectedColumn::Bound(bound),
                (kept, _) => ProjectedColumn::Input(kept.unwrap_or_default()),
            };
        let picks = (0..grouping.keys.len())
            .map(key)
            .chain((grouping.kept.len()..results.columns.len()).map(ProjectedColumn::Input));
        let with_bounds =
            BoundsProjection { windows: windows.clone(), columns: picks.collect(), schema: schema.clone() };
        let role = |bound: &Option<WindowBound>| {
            bound.map_or(TimeRole::Plain, |bound| TimeRole::Bound(bound, windows.clone(), Presence::ALWAYS))
        };
        Ok(self
            .chain(&results, OperatorSpec::from_prototype("bounds", windows.to_string(), with_bounds), schema)
            .with_roles(grouping.bounds.iter().map(role)))
    }

    /// An updating aggregate that sorts each group's rows.
    fn sorting_aggregate(&mut self, sorting: AggregateWithSortKeys) -> Result<PlannedStream> {
        // Only an aggregate over a changelog keeps its rows, so rows that append are planned as a changelog too.
        let input = PlannedStream { updating: true, ..self.lower(&sorting.node.input, Requirement::ROWS)? };
        let grouping = Grouping { row_order: sorting.row_order, ..Grouping::new(&sorting.node, &input)? };
        self.updating_aggregate(&grouping, input)
    }

    fn whole_aggregate(&mut self, grouping: &Grouping, input: PlannedStream) -> Result<PlannedStream> {
        let Branches { grouped, ways, merged, inputs } = self.branches(grouping, input)?;
        let key: Vec<usize> = (0..grouped.key.len()).collect();
        let edges: Vec<_> = inputs.iter().map(|input| (input, Routing::Key(key.clone()))).collect();
        let (states, routing) = match &edges[..] {
            [(states, routing)] => ((*states).clone(), routing.clone()),
            _ => {
                let recipe = OperatorSpec::from_prototype("union", "the states of all calls", UnionOperator);
                (self.step(&edges, recipe, merged.state_schema().clone()), Routing::Forward)
            }
        };
        let results = self.closing(grouping, merged, (&states, routing), WindowInput::global(key));
        Ok(self.pick(&results, ways.picks(grouped.key.len()), batch_schema(&grouping.node.schema)))
    }

    /// The half after the exchange.
    fn closing(
        &mut self,
        grouping: &Grouping,
        aggregation: Arc<Aggregation>,
        states: (&PlannedStream, Routing),
        side: WindowInput,
    ) -> PlannedStream {
        let over = grouping.windows.as_ref().map_or("the whole input".into(), |windows| windows.to_string());
        let keys = outline(grouping.kept_keys().skip(grouping.windows.iter().len()));
        let how = if side.layout == TagLayout::WindowEnd { "" } else { "slices of " };
        let shape = format!(
            "[{}] by [{keys}] over {how}{over} keeping {}",
            outline(&grouping.node.aggr_expr),
            stored(aggregation.state_schema())
        );
        let (needs, lifetime) = holding(grouping.windows.as_deref());
        let kind = if grouping.windows.is_some() { "window aggregate" } else { "aggregate" };
        let results = aggregation.result_schema().clone();
        let close = move |_| Ok(WindowOperator::new(std::slice::from_ref(&side), aggregation.totals()?));
        let recipe = OperatorSpec::new(kind, grouping.detail(), close).with_state(shape, lifetime);
        let recipe =
            recipe.with_needs(needs | StepNeeds::ARRIVAL_ORDER.only_if(grouping.needs_arrival_order()));
        let results = self.step(&[states], recipe, results);
        self.record(results.step, grouping.step_input(&grouping.node.aggr_expr));
        results
    }

    /// The half before the exchange, and how the other half is to take its states.
    fn partial_states(
        &mut self,
        grouping: &Grouping,
        windows: &Arc<WindowSpec>,
        plain: &PlannedStream,
        aggregation: &Arc<Aggregation>,
    ) -> Result<(PlannedStream, WindowInput)> {
        let input = self.lower(&grouping.node.input, Requirement::to_close(grouping.can_slice(plain)))?;
        let (input, key) = self.grouping_keys(grouping, input)?;
        let (width, states, aggregation) =
            (key.len(), aggregation.state_schema().clone(), aggregation.clone());
        let partial = move |_| PartialAggregate::new(&aggregation, key.clone(), LateRows::Merge);
        let states =
            self.chain(&input, OperatorSpec::new("partial aggregate", grouping.detail(), partial), states);
        let states =
            states.with_roles([TimeRole::Bound(WindowBound::End, windows.clone(), Presence::ALWAYS)]);
        // With no other key the windows are spread, unless they share slices.
        let shared = states.labelling == Some(WindowAssignment::Slices)
            && TagLayout::for_slices(windows.kind) != TagLayout::WindowEnd;
        let side = states.side(windows, 0, (usize::from(width > 1 || shared)..width).collect());
        Ok((states, side))
    }

    /// The rows to group and their keys. With grouping sets, that is each row once for each set.
    pub(super) fn grouping_keys(
        &mut self,
        grouping: &Grouping,
        input: PlannedStream,
    ) -> Result<(PlannedStream, Vec<PhysicalExprRef>)> {
        let key = grouping
            .kept_keys()
            .map(|key| formula(key, grouping.node.input.schema()))
            .collect::<Result<Vec<_>>>()?;
        let Some(sets) = grouping.sets else { return Ok((input, key)) };
        let (types, width) = (grouping.key_types(), input.columns.len());
        let mut lists = Vec::new();
        for (number, set) in sets.iter().enumerate() {
            let mut list: Vec<PhysicalExprRef> = (0..width).map(column).collect();
            for ((expr, formula), data_type) in grouping.kept_keys().zip(&key).zip(&types) {
                list.push(if set.contains(expr) {
                    formula.clone()
                } else {
                    lit(ScalarValue::try_from(data_type)?)
                });
            }
            // DataFusion's id: a bit for each key that the set lacks, under a count of equal sets before it.
            let lacking = |set: &[Expr]| {
                grouping.keys.iter().fold(0_u64, |bits, key| bits << 1 | u64::from(!set.contains(key)))
            };
            let repeats =
                sets[..number].iter().filter(|earlier| lacking(earlier) == lacking(set)).count() as u64;
            list.push(lit(repeats.checked_shl(grouping.keys.len() as u32).unwrap_or(0) | lacking(set)));
            lists.push(list);
        }
        let schema = extended(&input.schema, types.into_iter().map(|data_type| ("key".into(), data_type)));
        let key = (width..schema.fields().len()).map(column).collect();
        let recipe = OperatorSpec::from_prototype(
            "grouping sets",
            format!("{} sets", sets.len()),
            ProjectOperator { projections: lists, schema: schema.clone() },
        );
        Ok((self.chain(&input, recipe, schema), key))
    }
}

//! Policy windows, and the aggregates and ranks over them.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{self as logical, Expr, LogicalPlan, UserDefinedLogicalNodeCore};

use super::aggregate::{Grouping, calls};
use super::assemble::Drafted;
use super::computation::policy_window_input;
use super::expression::{beneath_projections, column_index, listed, outline, refuse_unplanned, stored};
use super::order::order;
use super::rank::Ranking;
use super::scan::table_of;
use super::stream::{PlannedStream, TimeRole, batch_schema, schema_of};
use super::{Lowering, Requirement};
use crate::operator::aggregate::{Aggregation, LateRows, PartialAggregate};
use crate::operator::policy::{
    DeltaPolicy, DeltaThreshold, EvictionPolicy, FiringAggregates, FiringOutput, FiringRows, PartitionLimit,
    PerFiringOperator, PolicyWindowOperator, PolicyWindowSpec, SegmentTreeAggregator, TriggerPolicy,
    TwoStacksAggregator,
};
use crate::operator::rank::RankSpec;
use crate::operator::window::WindowEvaluator;
use crate::plan::logical::policy::{PolicyWindowNode, WINDOW_ID, WindowPolicy};
use crate::plan::{OperatorSpec, Routing, StateRetention, StepId, StepNeeds};
use crate::{Error, Result};

const FIRING_AGGREGATE: &str = "firing aggregate";
const FIRING_RANK: &str = "firing rank";

/// A window's input, with a column for each of its expressions, and its policies over those columns.
struct Windowed<'a> {
    node: &'a PolicyWindowNode,
    input: PlannedStream,
    rules: Arc<PolicyWindowSpec>,
}

impl Lowering<'_> {
    pub(super) fn policy_window(&mut self, node: &PolicyWindowNode) -> Result<PlannedStream> {
        let (windowed, schema) = (self.policy_input(node)?, batch_schema(node.schema()));
        let output = schema.clone();
        let stream = self.policy_step(&windowed, None, schema, move || FiringRows::new(output.clone()));
        let (step, key) = (stream.step, &windowed.rules.key);
        let role = |column| {
            key.iter()
                .position(|key| *key == column)
                .map_or(TimeRole::Plain, |at| TimeRole::FiringKey(step, at))
        };
        Ok(stream.with_roles((0..windowed.rules.user_columns).map(role).chain([TimeRole::Firing(step)])))
    }

    fn policy_input<'a>(&mut self, node: &'a PolicyWindowNode) -> Result<Windowed<'a>> {
        let (input, policies) = (self.lower(&node.input, Requirement::ROWS)?, &node.policies);
        if input.updating {
            let name = policies.function_name();
            return Err(Error::unsupported(format!("{name} over an updating result")).near(name));
        }
        let shown = input.columns.len();
        let (input, mut key) = self.with_columns(&input, &node.expressions(), node.input.schema())?;
        let mut columns = key.split_off(node.partition_by.len()).into_iter();
        let mut next_column = || columns.next().ok_or_else(|| Error::internal("a policy has no column"));
        let mut lowered = |policy: &WindowPolicy| -> Result<EvictionPolicy> {
            Ok(match policy {
                WindowPolicy::Count(rows) => EvictionPolicy::Count(*rows),
                WindowPolicy::Time(length) => EvictionPolicy::Time(length.as_millis() as i64),
                WindowPolicy::Punctuation(_) => EvictionPolicy::Punctuation(next_column()?),
                WindowPolicy::Delta(_, amount) => {
                    let column = next_column()?;
                    EvictionPolicy::Delta(DeltaPolicy {
                        column,
                        threshold: DeltaThreshold::new(input.schema.field(column).data_type(), amount)?,
                    })
                }
            })
        };
        let size = lowered(&policies.size)?;
        let every = match policies.trigger.as_ref().map(lowered).transpose()? {
            None => None,
            Some(EvictionPolicy::Count(rows)) => Some(TriggerPolicy::Count(rows)),
            Some(EvictionPolicy::Delta(delta)) => Some(TriggerPolicy::Delta(delta)),
            Some(EvictionPolicy::Time(period)) => Some(TriggerPolicy::Time(period)),
            Some(EvictionPolicy::Punctuation(_)) => {
                return Err(Error::internal("a marker was taken for a trigger"));
            }
        };
        let rules = PolicyWindowSpec {
            input: input.schema.clone(),
            user_columns: shown,
            key,
            eviction: size,
            trigger: every,
            emits_partial: policies.partial,
            limit: policies.limit,
            emits_evicted: policies.emit_evicted,
            skips_bad_records: skips_bad_records(&node.input)?,
        };
        Ok(Windowed { node, input, rules: Arc::new(rules) })
    }

    /// Its state is the same whatever the outlet, so a checkpoint fits a job with other aggregates.
    fn policy_step<O: FiringOutput>(
        &mut self,
        Windowed { node, input, rules }: &Windowed,
        aggregates: Option<&[Expr]>,
        schema: SchemaRef,
        outlet: impl Fn() -> O + Send + Sync + 'static,
    ) -> PlannedStream {
        let key = if rules.spans_keys() { Vec::new() } else { rules.key.clone() };
        let parallelism = if key.is_empty() { 1 } else { self.settings.parallelism };
        let (policies, keys) = (&node.policies, &node.partition_by);
        let computed = aggregates.map_or(String::new(), |calls| format!("[{}] over ", listed(calls)));
        let detail =
            format!("{computed}{} for each [{}]", policies.describe(|expr| listed([expr])), listed(keys));
        let shape = format!(
            "{} for each [{}] keeping {} as {}",
            policies.describe(|expr| outline([expr])),
            outline(keys),
            outline(&node.input.schema().iter().map(Expr::from).collect::<Vec<_>>()),
            stored(&input.schema)
        );
        let lifetime = match (rules.limit, rules.trigger) {
            (Some(PartitionLimit::PartitionAge(age)), _) => StateRetention::UntilIdleFor(age),
            (None, Some(TriggerPolicy::Count(2..) | TriggerPolicy::Delta(_))) if !keys.is_empty() => {
                StateRetention::Forever
            }
            (None, _)
                if !keys.is_empty()
                    && !matches!(
                        rules.eviction,
                        EvictionPolicy::Time(_) | EvictionPolicy::Punctuation(_)
                    ) =>
            {
                StateRetention::Forever
            }
            _ => StateRetention::UntilWindowsClose,
        };
        let (needs, rules) =
            (StepNeeds::ARRIVAL_ORDER | StepNeeds::CLOCK.only_if(rules.reads_clock()), rules.clone());
        let build =
            move |partition| PolicyWindowOperator::new(rules.clone(), outlet(), partition, parallelism);
        let recipe =
            OperatorSpec::new("policy window", detail, build).with_state(shape, lifetime).with_needs(needs);
        let firings = self.step(&[(input, Routing::Key(key))], recipe, schema);
        self.record(firings.step, policy_window_input(node));
        PlannedStream { ordered: input.ordered && keys.is_empty(), ..firings }
    }

    /// `None` unless it groups by a policy window's firings.
    pub(super) fn policy_aggregate(
        &mut self,
        node: &logical::Aggregate,
        plain: &PlannedStream,
    ) -> Result<Option<PlannedStream>> {
        let grouping = Grouping::new(node, plain)?;
        let role = |key: &Expr| match grouping.sets {
            Some(sets) if !sets.iter().all(|set| set.contains(key)) => TimeRole::Plain,
            _ => of_firing(plain.meaning(key, node.input.schema()).role),
        };
        let roles: Vec<TimeRole> = grouping.kept_keys().map(role).collect();
        let is_plainly_keyed = grouping.kept.iter().copied().eq(0..roles.len());
        let Some((id, window)) = firing_among(&roles).filter(|_| is_plainly_keyed && !plain.updating) else {
            return Ok(None);
        };
        if let Some(stream) = self.aggregate_in_window(node, &grouping)? {
            return Ok(Some(stream));
        }
        let aggregation =
            Arc::new(Aggregation::new(grouping.key_types(), calls(&node.aggr_expr, node.input.schema())?));
        let (input, key) = self.grouping_keys(&grouping, plain.clone())?;
        let together = self.comes_together(&input, window);
        let (of, states, results) =
            (aggregation.clone(), aggregation.state_schema().clone(), aggregation.result_schema().clone());
        let partial = move |_| PartialAggregate::new(&of, key.clone(), LateRows::Merge);
        let states =
            self.chain(&input, OperatorSpec::new("partial aggregate", grouping.detail(), partial), states);
        let (recipe, routing) =
            by_firing(FIRING_AGGREGATE, grouping.detail(), id, together, move || aggregation.totals());
        let results = self.step(&[(&states, routing)], recipe, results).with_roles(roles);
        Ok(Some(self.pick(&results, (0..results.columns.len()).collect(), batch_schema(&node.schema))))
    }

    /// Has the window compute the aggregates itself, if each of its firings is one whole group.
    fn aggregate_in_window(
        &mut self,
        node: &logical::Aggregate,
        grouping: &Grouping,
    ) -> Result<Option<PlannedStream>> {
        let exprs = grouping.kept_keys().chain(&node.aggr_expr).cloned().collect();
        let (below, mut keys) = beneath_projections(&node.input, exprs)?;
        let aggregates = keys.split_off(grouping.kept.len());
        let LogicalPlan::Extension(extension) = below else { return Ok(None) };
        let Some(window) = extension.node.as_any().downcast_ref::<PolicyWindowNode>() else {
            return Ok(None);
        };
        let (windowed, names) = (self.policy_input(window)?, below.schema());
        let (key, id) = (&windowed.rules.key, windowed.rules.user_columns);
        let place = |expr: &Expr| {
            let column = column_index(expr, names)?;
            if column == id { Some(key.len()) } else { key.iter().position(|key| *key == column) }
        };
        let read = aggregates.iter().flat_map(Expr::column_refs).map(|column| names.index_of_column(column));
        let read = read.collect::<Result<BTreeSet<usize>, _>>()?;
        let needs_each_row = |call: &Expr| call.is_volatile() || refuse_unplanned(call).is_err();
        let places = keys.iter().map(place).collect::<Option<Vec<usize>>>();
        let Some(mut places) = places.filter(|_| {
            grouping.sets.is_none() && !read.contains(&id) && !aggregates.iter().any(needs_each_row)
        }) else {
            return Ok(None);
        };

        let fields = read.iter().map(|column| names.qualified_field(*column));
        let fields = fields.map(|(qualifier, field)| (qualifier.cloned(), field.clone())).collect();
        let calls = calls(&aggregates, &DFSchema::new_with_metadata(fields, Default::default())?)?;
        let named = |field: &arrow::datatypes::Field| (field.name().clone(), field.data_type().clone());
        let labels = key.iter().map(|key| named(windowed.input.schema.field(*key)));
        let results = node.schema.fields()[keys.len()..].iter().map(|field| named(field));
        let schema = schema_of(labels.chain([(WINDOW_ID.into(), DataType::Int64)]).chain(results));
        let has_stacks = windowed.rules.trigger.is_some() && calls.iter().all(TwoStacksAggregator::supports);
        let summary =
            Arc::new(FiringAggregates { columns: read.into_iter().collect(), calls, schema: schema.clone() });
        let shown = Some(&node.aggr_expr[..]);
        let stream = if has_stacks {
            self.policy_step(&windowed, shown, schema, move || TwoStacksAggregator::new(summary.clone()))
        } else {
            self.policy_step(&windowed, shown, schema, move || SegmentTreeAggregator::new(summary.clone()))
        };
        let step = stream.step;
        let stream = stream.with_roles(
            (0..key.len()).map(|at| TimeRole::FiringKey(step, at)).chain([TimeRole::Firing(step)]),
        );
        places.extend(key.len() + 1..stream.columns.len());
        Ok(Some(self.pick(&stream, places, batch_schema(&node.schema))))
    }

    /// `None` unless it ranks within a policy window's firings.
    pub(super) fn policy_rank(
        &mut self,
        node: &logical::Window,
        ranking: &Ranking,
        top: Option<usize>,
        plain: &PlannedStream,
    ) -> Result<Option<PlannedStream>> {
        let names = node.input.schema();
        let roles: Vec<TimeRole> =
            ranking.partition_by.iter().map(|key| plain.meaning(key, names).role).collect();
        let Some((id, window)) = firing_among(&roles).filter(|_| !plain.updating) else { return Ok(None) };
        let (input, partition) = self.with_columns(plain, &ranking.partition_by, names)?;
        let (id, together) = (partition[id], self.comes_together(&input, window));
        // Within a firing the rows are in arrival order, whatever the order among firings.
        let ties = ranking.ties(&PlannedStream { ordered: together, ..plain.clone() }, names, top);
        let rank = RankSpec {
            partition_by: partition,
            order: order(&ranking.order_by, names, ties)?,
            function: ranking.numbering,
            limit: top.unwrap_or(usize::MAX),
            schema: batch_schema(&node.schema),
        };
        let (schema, detail) = (rank.schema.clone(), ranking.describe(top, |exprs| listed(exprs)));
        let (recipe, routing) = by_firing(FIRING_RANK, detail, id, together, move || Ok(rank.clone()));
        let roles = plain.columns.iter().map(|meaning| of_firing(meaning.role.clone()));
        Ok(Some(self.step(&[(&input, routing)], recipe, schema).with_roles(roles)))
    }

    /// Whether each firing's rows are still one after another, in the partition of the step `window`.
    fn comes_together(&self, stream: &PlannedStream, window: StepId) -> bool {
        let mut step = stream.step;
        while step != window {
            match (&self.drafts[step].work, &self.drafts[step].inputs[..]) {
                (Drafted::Compute(recipe), [edge])
                    if edge.routing == Routing::Forward
                        && ["project", "filter", FIRING_AGGREGATE, FIRING_RANK].contains(&recipe.kind) =>
                {
                    step = edge.from;
                }
                _ => return false,
            }
        }
        true
    }
}

/// A step that closes firings by the column `id`. Those that do not come `together` are brought so.
fn by_firing<C: WindowEvaluator + 'static>(
    kind: &'static str,
    detail: String,
    id: usize,
    together: bool,
    closing: impl Fn() -> Result<C> + Send + Sync + 'static,
) -> (OperatorSpec, Routing) {
    let recipe = OperatorSpec::new(kind, detail, move |_| {
        Ok(PerFiringOperator::new(closing()?, together.then_some(id)))
    });
    (recipe, if together { Routing::Forward } else { Routing::Key(vec![id]) })
}

/// The place of a `window_id` among some roles, and the step of its window.
fn firing_among(roles: &[TimeRole]) -> Option<(usize, StepId)> {
    roles
        .iter()
        .enumerate()
        .find_map(|(at, role)| if let TimeRole::Firing(step) = role { Some((at, *step)) } else { None })
}

fn of_firing(role: TimeRole) -> TimeRole {
    if matches!(role, TimeRole::Firing(_) | TimeRole::FiringKey(..)) { role } else { TimeRole::Plain }
}

/// Whether every table that `plan` reads skips its bad records.
fn skips_bad_records(plan: &LogicalPlan) -> Result<bool> {
    let mut each = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            each.push(table_of(scan)?.source.skips_bad_records());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(!each.is_empty() && each.into_iter().all(|skips| skips))
}

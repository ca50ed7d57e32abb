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
use super::stream::{Role, Stream, batch_schema, schema_of};
use super::{Lowering, Want};
use crate::operator::aggregate::{Aggregation, Partial, Stragglers};
use crate::operator::policy::{
    Blocks, ByFiring, Delta, Eviction, Gap, Limit, Outlet, PolicyWindows, Rows, Rules, Stacks, Summary,
    Trigger,
};
use crate::operator::rank::Rank;
use crate::operator::window::Closing;
use crate::plan::policy::{Policy, PolicyWindow, WINDOW_ID};
use crate::plan::{Lifetime, Needs, Recipe, Routing, StepId};
use crate::{Error, Result};

const FIRING_AGGREGATE: &str = "firing aggregate";
const FIRING_RANK: &str = "firing rank";

/// A window's input, with a column for each of its expressions, and its policies over those columns.
struct Windowed<'a> {
    node: &'a PolicyWindow,
    input: Stream,
    rules: Arc<Rules>,
}

impl Lowering<'_> {
    pub(super) fn policy_window(&mut self, node: &PolicyWindow) -> Result<Stream> {
        let (windowed, schema) = (self.policy_input(node)?, batch_schema(node.schema()));
        let output = schema.clone();
        let stream = self.policy_step(&windowed, None, schema, move || Rows::new(output.clone()));
        let (step, key) = (stream.step, &windowed.rules.key);
        let role = |column| {
            key.iter().position(|key| *key == column).map_or(Role::Plain, |at| Role::FiringKey(step, at))
        };
        Ok(stream.with_roles((0..windowed.rules.shown).map(role).chain([Role::Firing(step)])))
    }

    fn policy_input<'a>(&mut self, node: &'a PolicyWindow) -> Result<Windowed<'a>> {
        let (input, policies) = (self.lower(&node.input, Want::ROWS)?, &node.policies);
        if input.updating {
            let name = policies.function();
            return Err(Error::unsupported(format!("{name} over an updating result")).near(name));
        }
        let shown = input.columns.len();
        let (input, mut key) = self.with_columns(&input, &node.expressions(), node.input.schema())?;
        let mut columns = key.split_off(node.partition_by.len()).into_iter();
        let mut next_column = || columns.next().ok_or_else(|| Error::internal("a policy has no column"));
        let mut lowered = |policy: &Policy| -> Result<Eviction> {
            Ok(match policy {
                Policy::Count(rows) => Eviction::Count(*rows),
                Policy::Time(length) => Eviction::Time(length.as_millis() as i64),
                Policy::Punctuation(_) => Eviction::Marker(next_column()?),
                Policy::Delta(_, amount) => {
                    let column = next_column()?;
                    Eviction::Delta(Delta {
                        column,
                        gap: Gap::new(input.schema.field(column).data_type(), amount)?,
                    })
                }
            })
        };
        let size = lowered(&policies.size)?;
        let every = match policies.every.as_ref().map(lowered).transpose()? {
            None => None,
            Some(Eviction::Count(rows)) => Some(Trigger::Count(rows)),
            Some(Eviction::Delta(delta)) => Some(Trigger::Delta(delta)),
            Some(Eviction::Time(period)) => Some(Trigger::Time(period)),
            Some(Eviction::Marker(_)) => return Err(Error::internal("a marker was taken for a trigger")),
        };
        let rules = Rules {
            input: input.schema.clone(),
            shown,
            key,
            size,
            every,
            partial: policies.partial,
            limit: policies.limit,
            emit_evicted: policies.emit_evicted,
            skips_bad_records: skips_bad_records(&node.input)?,
        };
        Ok(Windowed { node, input, rules: Arc::new(rules) })
    }

    /// Its state is the same whatever the outlet, so a checkpoint fits a job with other aggregates.
    fn policy_step<O: Outlet>(
        &mut self,
        Windowed { node, input, rules }: &Windowed,
        aggregates: Option<&[Expr]>,
        schema: SchemaRef,
        outlet: impl Fn() -> O + Send + Sync + 'static,
    ) -> Stream {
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
        let lifetime = match (rules.limit, rules.every) {
            (Some(Limit::PartitionAge(age)), _) => Lifetime::UntilUntouchedFor(age),
            (None, Some(Trigger::Count(2..) | Trigger::Delta(_))) if !keys.is_empty() => Lifetime::Forever,
            (None, _)
                if !keys.is_empty() && !matches!(rules.size, Eviction::Time(_) | Eviction::Marker(_)) =>
            {
                Lifetime::Forever
            }
            _ => Lifetime::UntilWindowsClose,
        };
        let (needs, rules) =
            (Needs::ARRIVAL_ORDER | Needs::CLOCK.only_if(rules.reads_clock()), rules.clone());
        let build = move |partition| PolicyWindows::new(rules.clone(), outlet(), partition, parallelism);
        let recipe = Recipe::new("policy window", detail, build).keeping(shape, lifetime).needing(needs);
        let firings = self.step(&[(input, Routing::Key(key))], recipe, schema);
        self.record(firings.step, policy_window_input(node));
        Stream { ordered: input.ordered && keys.is_empty(), ..firings }
    }

    /// `None` unless it groups by a policy window's firings.
    pub(super) fn policy_aggregate(
        &mut self,
        node: &logical::Aggregate,
        plain: &Stream,
    ) -> Result<Option<Stream>> {
        let grouping = Grouping::new(node, plain)?;
        let role = |key: &Expr| match grouping.sets {
            Some(sets) if !sets.iter().all(|set| set.contains(key)) => Role::Plain,
            _ => of_firing(plain.meaning(key, node.input.schema()).role),
        };
        let roles: Vec<Role> = grouping.kept_keys().map(role).collect();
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
            (aggregation.clone(), aggregation.states().clone(), aggregation.results().clone());
        let partial = move |_| Partial::new(&of, key.clone(), Stragglers::Merge);
        let states = self.chain(&input, Recipe::new("partial aggregate", grouping.detail(), partial), states);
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
    ) -> Result<Option<Stream>> {
        let exprs = grouping.kept_keys().chain(&node.aggr_expr).cloned().collect();
        let (below, mut keys) = beneath_projections(&node.input, exprs)?;
        let aggregates = keys.split_off(grouping.kept.len());
        let LogicalPlan::Extension(extension) = below else { return Ok(None) };
        let Some(window) = extension.node.as_any().downcast_ref::<PolicyWindow>() else { return Ok(None) };
        let (windowed, names) = (self.policy_input(window)?, below.schema());
        let (key, id) = (&windowed.rules.key, windowed.rules.shown);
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
        let has_stacks = windowed.rules.every.is_some() && calls.iter().all(Stacks::can_compute);
        let summary =
            Arc::new(Summary { columns: read.into_iter().collect(), calls, schema: schema.clone() });
        let shown = Some(&node.aggr_expr[..]);
        let stream = if has_stacks {
            self.policy_step(&windowed, shown, schema, move || Stacks::new(summary.clone()))
        } else {
            self.policy_step(&windowed, shown, schema, move || Blocks::new(summary.clone()))
        };
        let step = stream.step;
        let stream =
            stream.with_roles((0..key.len()).map(|at| Role::FiringKey(step, at)).chain([Role::Firing(step)]));
        places.extend(key.len() + 1..stream.columns.len());
        Ok(Some(self.pick(&stream, places, batch_schema(&node.schema))))
    }

    /// `None` unless it ranks within a policy window's firings.
    pub(super) fn policy_rank(
        &mut self,
        node: &logical::Window,
        ranking: &Ranking,
        top: Option<usize>,
        plain: &Stream,
    ) -> Result<Option<Stream>> {
        let names = node.input.schema();
        let roles: Vec<Role> =
            ranking.partition_by.iter().map(|key| plain.meaning(key, names).role).collect();
        let Some((id, window)) = firing_among(&roles).filter(|_| !plain.updating) else { return Ok(None) };
        let (input, partition) = self.with_columns(plain, &ranking.partition_by, names)?;
        let (id, together) = (partition[id], self.comes_together(&input, window));
        // Within a firing the rows are in arrival order, whatever the order among firings.
        let ties = ranking.ties(&Stream { ordered: together, ..plain.clone() }, names, top);
        let rank = Rank {
            partition,
            order: order(&ranking.order_by, names, ties)?,
            numbering: ranking.numbering,
            limit: top.unwrap_or(usize::MAX),
            schema: batch_schema(&node.schema),
        };
        let (schema, detail) = (rank.schema.clone(), ranking.describe(top, |exprs| listed(exprs)));
        let (recipe, routing) = by_firing(FIRING_RANK, detail, id, together, move || Ok(rank.clone()));
        let roles = plain.columns.iter().map(|meaning| of_firing(meaning.role.clone()));
        Ok(Some(self.step(&[(&input, routing)], recipe, schema).with_roles(roles)))
    }

    /// Whether each firing's rows are still one after another, in the partition of the step `window`.
    fn comes_together(&self, stream: &Stream, window: StepId) -> bool {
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
fn by_firing<C: Closing + 'static>(
    kind: &'static str,
    detail: String,
    id: usize,
    together: bool,
    closing: impl Fn() -> Result<C> + Send + Sync + 'static,
) -> (Recipe, Routing) {
    let recipe = Recipe::new(kind, detail, move |_| Ok(ByFiring::new(closing()?, together.then_some(id))));
    (recipe, if together { Routing::Forward } else { Routing::Key(vec![id]) })
}

/// The place of a `window_id` among some roles, and the step of its window.
fn firing_among(roles: &[Role]) -> Option<(usize, StepId)> {
    roles
        .iter()
        .enumerate()
        .find_map(|(at, role)| if let Role::Firing(step) = role { Some((at, *step)) } else { None })
}

fn of_firing(role: Role) -> Role {
    if matches!(role, Role::Firing(_) | Role::FiringKey(..)) { role } else { Role::Plain }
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

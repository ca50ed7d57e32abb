//! Turns optimized logical plans into steps.
//!
//! A node is lowered once for each thing that is wanted of it, so equal subqueries share their steps.
//! To learn what its input is, a node may lower it and then ask for something else: steps that no sink
//! ends up reading are dropped.

mod aggregate;
mod as_of;
mod assemble;
mod branches;
mod computation;
mod condition;
mod custom;
mod expression;
mod frames;
mod join;
mod label;
mod order;
mod policy;
mod rank;
mod row;
mod row_order;
mod scan;
mod session;
mod sink;
mod sorted_nodes;
mod stream;
mod streaming_join;
mod unnest;
mod updating;
mod updating_rank;
mod window;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;

use self::assemble::Draft;
use self::label::Variants;
use self::scan::Scanned;
use self::sorted_nodes::OrderRequirements;
use self::stream::PlannedStream;
use super::logical::custom::CustomNode;
use super::logical::label::LabelNode;
use super::logical::policy::PolicyWindowNode;
use super::logical::temporal::TemporalJoinNode;
use super::optimize::ComputedOnce;
use super::{JobOutput, OperatorSpec, Routing, Step, StepEdge, TimeWindowNode};
use crate::operator::window::WindowAssignment;
use crate::settings::{RuntimeMode, Settings};
use crate::{Error, Result};

pub fn lower_job(outputs: Vec<JobOutput>, settings: &Settings) -> Result<(RuntimeMode, Vec<Step>)> {
    let mode = scan::mode(&outputs, settings)?;
    let (drafts, tables, lowered) = Default::default();
    let variants = &Variants::new(&outputs, settings)?;
    let sorted_nodes = OrderRequirements::default();
    let mut lowering =
        Lowering { settings, variants, mode, sorted_nodes, drafts, tables, lowered, context: Arc::default() };
    let outputs = outputs.into_iter().map(|output| lowering.optimized(output)).collect::<Result<Vec<_>>>()?;
    // Outputs share their equal nodes, so all that must be sorted are known before any is lowered.
    if settings.plan_version.fixes_row_order() {
        lowering.sorted_nodes = OrderRequirements::of(&outputs)?;
    }
    outputs.into_iter().try_for_each(|output| lowering.sink(output))?;
    Ok((mode, lowering.assemble()?))
}

struct Lowering<'a> {
    /// With the parallelism of the node that is being lowered.
    settings: &'a Settings,
    variants: &'a Variants<'a>,
    mode: RuntimeMode,
    sorted_nodes: OrderRequirements,
    drafts: Vec<Draft>,
    tables: Vec<Scanned>,
    lowered: Vec<(LogicalPlan, Requirement, PlannedStream)>,
    /// For the DataFusion plans that operators run.
    context: Arc<TaskContext>,
}

/// What a node asks of its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Requirement {
    /// Of a window function that only row-by-row nodes stand above.
    labelling: WindowAssignment,
    /// Of a rank that only projections stand above: the last one that a filter lets through.
    top: Option<usize>,
}

impl Requirement {
    const ROWS: Self = Self { labelling: WindowAssignment::AllWindows, top: None };

    /// For a step that closes the windows.
    fn to_close(slices: bool) -> Self {
        Self {
            labelling: if slices { WindowAssignment::Slices } else { WindowAssignment::OpenWindows },
            top: None,
        }
    }

    /// The same, of an input whose rows must carry their own windows rather than slices.
    fn with_real_bounds(self) -> Self {
        if self.labelling == WindowAssignment::AllWindows { Self::ROWS } else { Self::to_close(false) }
    }
}

impl Lowering<'_> {
    fn lower(&mut self, plan: &LogicalPlan, want: Requirement) -> Result<PlannedStream> {
        if let Some((.., stream)) =
            self.lowered.iter().find(|(known, wanted, _)| *wanted == want && known == plan)
        {
            return Ok(stream.clone());
        }
        if want.labelling != WindowAssignment::AllWindows {
            let plain = self.lower(plan, Requirement { labelling: WindowAssignment::AllWindows, ..want })?;
            if plain.labelling.is_none() {
                return Ok(plain);
            }
        }
        let outer = std::mem::replace(&mut self.settings, self.variants.of(plan));
        let first_step = self.drafts.len();
        let stream = self.node(plan, want);
        self.record_node(first_step, plan);
        self.settings = outer;
        let mut stream = stream?;
        if self.sorted_nodes.contains(plan) {
            stream = self.in_key_order(plan, want, stream)?;
        }
        self.lowered.push((plan.clone(), want, stream.clone()));
        Ok(stream)
    }

    fn node(&mut self, plan: &LogicalPlan, want: Requirement) -> Result<PlannedStream> {
        match plan {
            LogicalPlan::TableScan(scan) if let Some(stream) = self.scan_with_key(scan)? => Ok(stream),
            LogicalPlan::TableScan(scan) => self.scan(scan),
            LogicalPlan::Values(_) | LogicalPlan::EmptyRelation(_) => self.values(plan),
            LogicalPlan::SubqueryAlias(alias) => self.lower(&alias.input, want),
            LogicalPlan::Projection(shown) if let Some(stream) = self.unnumbered_top(shown)? => Ok(stream),
            LogicalPlan::Projection(projection) => self.projection(projection, want),
            LogicalPlan::Filter(filter) => self.filter(filter, want),
            LogicalPlan::Union(union) => self.union(union, want),
            LogicalPlan::Unnest(unnest) => self.unnest(unnest),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Join(join) => self.join(join, want, self.sorted_nodes.contains(plan)),
            LogicalPlan::Window(window) => self.over(window, want.top),
            LogicalPlan::Sort(sort) => self.sort(sort, None),
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Extension(extension) => {
                let node = extension.node.as_any();
                if let Some(window) = node.downcast_ref::<TimeWindowNode>() {
                    return self.window_function(window, want.labelling);
                }
                if let Some(window) = node.downcast_ref::<PolicyWindowNode>() {
                    return self.policy_window(window);
                }
                if let Some(join) = node.downcast_ref::<TemporalJoinNode>() {
                    return self.as_of(join, want);
                }
                if let Some(custom) = node.downcast_ref::<CustomNode>() {
                    return self.custom(custom);
                }
                if let Some(labelled) = node.downcast_ref::<LabelNode>() {
                    return self.labelled(labelled, want);
                }
                if let Some(shared) = node.downcast_ref::<ComputedOnce>() {
                    return self.lower(&shared.plan, Requirement { top: None, ..want });
                }
                Err(Error::unsupported(extension.node.name()))
            }
            LogicalPlan::Subquery(_) => Err(Error::unsupported("a LATERAL subquery").near("LATERAL")),
            LogicalPlan::RecursiveQuery(_) => Err(Error::unsupported("WITH RECURSIVE").near("RECURSIVE")),
            other => Err(Error::unsupported(other.display())),
        }
    }

    /// Adds a step. Its columns have no roles and its rows only append, until the caller says otherwise.
    fn step(
        &mut self,
        inputs: &[(&PlannedStream, Routing)],
        recipe: OperatorSpec,
        schema: SchemaRef,
    ) -> PlannedStream {
        let edges =
            inputs.iter().map(|(input, routing)| StepEdge { from: input.step, routing: routing.clone() });
        let step = self.draft(edges.collect(), assemble::Drafted::Compute(recipe));
        for (input, _) in inputs {
            self.drafts[input.step].updating = input.updating;
        }
        PlannedStream::new(step, schema)
    }

    /// Adds a step that takes each row on its own, and so keeps what is known of the rows as a whole.
    fn chain(&mut self, input: &PlannedStream, recipe: OperatorSpec, schema: SchemaRef) -> PlannedStream {
        let PlannedStream { step, columns, .. } =
            self.step(&[(input, Routing::Forward)], recipe, schema.clone());
        PlannedStream { step, schema, columns, ..input.clone() }
    }
}

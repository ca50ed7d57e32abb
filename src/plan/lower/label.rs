//! Lowers the labels by which a Rust job names a step or sets its parallelism, and finds those of `STATE_TTL` hints.

use std::sync::Arc;
use std::time::Duration;

use datafusion::logical_expr::LogicalPlan;

use super::context::{LoweredNode, Lowering};
use super::draft::DraftKind;
use super::requirement::Requirement;
use super::stream::PlannedStream;
use crate::Result;
use crate::operator::project::UnionOperator;
use crate::plan::logical::computed_once::ComputedOnceNode;
use crate::plan::logical::extension::as_extension;
use crate::plan::logical::label::{LabelNode, StateTtlTarget, StepLabel};
use crate::plan::{OperatorSpec, Routing, StepId};

impl Lowering<'_> {
    pub fn lower_label(&mut self, node: &LabelNode, requirement: Requirement) -> Result<PlannedStream> {
        let input = self.lower(&node.input, requirement)?;
        Ok(match &node.label {
            StepLabel::Parallelism(parallelism) => self.repartition(input, *parallelism),
            StepLabel::StateTtl(_) => input,
            StepLabel::Name(name) => {
                let name = self.unique_name(name, requirement);
                self.name_step(input, name)
            }
        })
    }

    /// How long a `target` step keeps the rows of `input`: as a `STATE_TTL` hint says, or else as the job's setting does.
    pub fn state_ttl_of_input(&self, input: &LogicalPlan, target: StateTtlTarget) -> Option<Duration> {
        match hinted_ttl(input, target) {
            Some(ttl) if self.is_streaming() => Some(ttl).filter(|ttl| !ttl.is_zero()),
            _ => self.state_ttl(),
        }
    }

    fn repartition(&mut self, input: PlannedStream, parallelism: usize) -> PlannedStream {
        if self.drafts[input.step].parallelism == parallelism {
            return input;
        }
        let stream = self.add_pass_through(&input, "repartition", format!("into {parallelism}"));
        self.drafts[stream.step].parallelism = parallelism;
        stream
    }

    /// A table that is used twice may be lowered twice, with other columns. Each later copy of its name gets a number.
    fn unique_name(&self, name: &Arc<str>, requirement: Requirement) -> String {
        let is_copy = |node: &&LoweredNode| match LabelNode::from_plan(&node.plan) {
            Some(LabelNode { label: StepLabel::Name(other_name), .. }) => {
                Arc::ptr_eq(other_name, name) && node.requirement == requirement
            }
            _ => false,
        };
        match self.lowered.iter().filter(is_copy).count() {
            0 => name.to_string(),
            earlier_copies => format!("{name} {}", earlier_copies + 1),
        }
    }

    /// Gives `name` to the step that computes `input`. If no step can take it, one is added that does nothing else.
    fn name_step(&mut self, mut input: PlannedStream, name: String) -> PlannedStream {
        let step = match self.step_to_name(input.step) {
            Some(step) => step,
            None => {
                input = self.add_pass_through(&input, "pass", "every row".into());
                input.step
            }
        };
        if let DraftKind::Operator(spec) = &mut self.drafts[step].kind {
            spec.name = Some(name);
        }
        input
    }

    /// Adds a step that emits its input unchanged.
    fn add_pass_through(
        &mut self,
        input: &PlannedStream,
        kind: &'static str,
        detail: String,
    ) -> PlannedStream {
        let spec = OperatorSpec::from_prototype(kind, detail, UnionOperator);
        let step = self.chain_step(input, spec, input.schema.clone()).step;
        PlannedStream { step, ..input.clone() }
    }

    /// The step that should get the name of a node whose last step is `last_step`.
    ///
    /// That is a stateful step if the steps after it only reformat its result, and otherwise `last_step`. Only an
    /// operator that has no name yet qualifies.
    fn step_to_name(&self, last_step: StepId) -> Option<StepId> {
        let unnamed_operator = |step: StepId| self.drafts[step].operator().filter(|spec| spec.name.is_none());
        let mut step = last_step;
        while let Some(spec) = unnamed_operator(step) {
            if spec.state.is_some() {
                return Some(step);
            }
            let [edge] = &self.drafts[step].inputs[..] else { break };
            let follows_rank =
                self.drafts[edge.from].operator().is_some_and(|input| input.kind.ends_with("rank"));
            let only_reformats = matches!(spec.kind, "project" | "bounds") || spec.kind.starts_with("firing");
            if edge.routing != Routing::Forward || !(only_reformats || follows_rank) {
                break;
            }
            step = edge.from;
        }
        if unnamed_operator(last_step).is_some() { Some(last_step) } else { None }
    }
}

/// The time to live in the label for `target` below `plan`, if no other such step lies between them.
fn hinted_ttl(plan: &LogicalPlan, target: StateTtlTarget) -> Option<Duration> {
    if let Some(LabelNode { label: StepLabel::StateTtl(hint), .. }) = LabelNode::from_plan(plan) {
        return Some(hint.ttl).filter(|_| hint.target == target);
    }
    if let Some(shared) = as_extension::<ComputedOnceNode>(plan) {
        return hinted_ttl(&shared.plan, target);
    }
    match (plan, target) {
        (LogicalPlan::Aggregate(_), _) | (LogicalPlan::Join(_), StateTtlTarget::Join) => None,
        // A join between an aggregate and its table stands for a subquery, and has that table on its left.
        _ => hinted_ttl(plan.inputs().first()?, target),
    }
}

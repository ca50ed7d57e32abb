//! The names and parallelisms that a Rust job gives to its steps.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;

use super::assemble::Drafted;
use super::stream::PlannedStream;
use super::{Lowering, Requirement};
use crate::Result;
use crate::operator::project::UnionOperator;
use crate::plan::logical::label::{LabelNode, StepLabel};
use crate::plan::{JobOutput, OperatorSpec, Routing, StepId};
use crate::settings::Settings;

/// The job's settings, and a copy for each other parallelism that it sets.
pub struct Variants<'a> {
    job: &'a Settings,
    others: HashMap<usize, Settings>,
}

impl<'a> Variants<'a> {
    pub fn new(outputs: &[JobOutput], job: &'a Settings) -> Result<Self> {
        let mut others = HashMap::new();
        for output in outputs {
            output.query.apply(|node| {
                if let Some(&LabelNode { label: StepLabel::Parallelism(parallelism), .. }) =
                    LabelNode::from_plan(node)
                {
                    others.insert(parallelism, Settings { parallelism, ..job.clone() });
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(Self { job, others })
    }

    /// Those for the steps of this node.
    pub fn of(&self, plan: &LogicalPlan) -> &Settings {
        let inherited = (!self.others.is_empty()).then(|| inherited(plan)).flatten();
        inherited.and_then(|parallelism| self.others.get(&parallelism)).unwrap_or(self.job)
    }
}

/// Where inputs differ, the widest wins.
fn inherited(plan: &LogicalPlan) -> Option<usize> {
    match LabelNode::from_plan(plan) {
        Some(LabelNode { label: StepLabel::Parallelism(parallelism), .. }) => Some(*parallelism),
        _ => plan.inputs().into_iter().filter_map(inherited).max(),
    }
}

impl Lowering<'_> {
    pub(super) fn labelled(&mut self, node: &LabelNode, want: Requirement) -> Result<PlannedStream> {
        let input = self.lower(&node.input, want)?;
        match &node.label {
            StepLabel::Parallelism(partitions) if *partitions == self.drafts[input.step].parallelism => {
                Ok(input)
            }
            StepLabel::Parallelism(partitions) => {
                let stream = self.passing(&input, "repartition", format!("into {partitions}"));
                self.drafts[stream.step].parallelism = *partitions;
                Ok(stream)
            }
            StepLabel::Name(name) => {
                // A table that is used twice may be planned twice, with other columns.
                let is_copy = |plan: &LogicalPlan| matches!(LabelNode::from_plan(plan), Some(LabelNode { label: StepLabel::Name(own), .. }) if Arc::ptr_eq(own, name));
                let name = match self
                    .lowered
                    .iter()
                    .filter(|(plan, own, _)| *own == want && is_copy(plan))
                    .count()
                {
                    0 => name.to_string(),
                    earlier => format!("{name} {}", earlier + 1),
                };
                let (step, stream) = match self.to_name(input.step) {
                    Some(step) => (step, input),
                    None => {
                        let stream = self.passing(&input, "pass", "every row".into());
                        (stream.step, stream)
                    }
                };
                if let Drafted::Compute(recipe) = &mut self.drafts[step].work {
                    recipe.name = Some(name);
                }
                Ok(stream)
            }
        }
    }

    fn passing(&mut self, input: &PlannedStream, kind: &'static str, detail: String) -> PlannedStream {
        let step = self
            .chain(input, OperatorSpec::from_prototype(kind, detail, UnionOperator), input.schema.clone())
            .step;
        PlannedStream { step, ..input.clone() }
    }

    fn recipe(&self, step: StepId) -> Option<&OperatorSpec> {
        if let Drafted::Compute(recipe) = &self.drafts[step].work { Some(recipe) } else { None }
    }

    /// The step with state whose result `last` only puts into shape, or else `last`, if it has no name yet.
    fn to_name(&self, last: StepId) -> Option<StepId> {
        let mut step = last;
        while let Some(recipe) = self.recipe(step).filter(|recipe| recipe.name.is_none()) {
            if recipe.state.is_some() {
                return Some(step);
            }
            let [edge] = &self.drafts[step].inputs[..] else { break };
            let ends_rank = self.recipe(edge.from).is_some_and(|input| input.kind.ends_with("rank"));
            let shapes = matches!(recipe.kind, "project" | "bounds") || recipe.kind.starts_with("firing");
            if edge.routing != Routing::Forward || !(shapes || ends_rank) {
                break;
            }
            step = edge.from;
        }
        self.recipe(last).filter(|recipe| recipe.name.is_none()).map(|_| last)
    }
}

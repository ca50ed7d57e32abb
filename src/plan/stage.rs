//! Cuts steps into stages: trees of steps that one thread runs with no exchange between them.

use super::{Routing, Step, StepEdge, StepId, StepKind};

#[derive(Debug)]
pub struct Stage {
    /// The first reads a table or takes exchanges. Each of the others has an earlier one as its input.
    pub steps: Vec<StepId>,
    /// The job has workers, and yet this stage runs on its driver.
    pub on_driver: bool,
}

pub fn cut(steps: &[Step], has_workers: bool) -> Vec<Stage> {
    let (mut stages, mut stage_of) = (Vec::<Stage>::new(), Vec::<usize>::new());
    for (id, step) in steps.iter().enumerate() {
        let on_driver = has_workers
            && match &step.kind {
                StepKind::Source(reading) => reading.table.source.is_driver_only(),
                StepKind::Sink(sink) => sink.is_driver_only(),
                StepKind::Operator(_) => false,
            };
        // A source's stage gets whichever splits its thread takes, so it can keep no state.
        let joins = |from: StepId| {
            let stage = &stages[stage_of[from]];
            let head: &Step = &steps[stage.steps[0]];
            head.parallelism == step.parallelism
                && !(head.inputs.is_empty() && step.state().is_some())
                && (stage.on_driver || !on_driver)
        };
        let stage = match step.inputs[..] {
            [StepEdge { from, routing: Routing::Forward }] if joins(from) => stage_of[from],
            _ => {
                stages.push(Stage { steps: Vec::new(), on_driver });
                stages.len() - 1
            }
        };
        stages[stage].steps.push(id);
        stage_of.push(stage);
    }
    stages
}

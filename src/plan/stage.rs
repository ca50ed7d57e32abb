//! Cuts a job's steps into stages, as Flink chains operators into tasks.

use super::{Routing, Step, StepEdge, StepId, StepKind};

/// A tree of steps that one thread runs, with no exchange between them.
#[derive(Debug)]
pub struct Stage {
    /// The first step, the head, is a source or receives exchanges. The input of each other step is an earlier one.
    pub steps: Vec<StepId>,
    /// Whether the stage runs on the driver although the job has workers.
    pub on_driver: bool,
}

/// Chains each step to the stage of its input where possible, and otherwise starts a new stage with it.
pub fn cut_into_stages(steps: &[Step], has_workers: bool) -> Vec<Stage> {
    let mut stages: Vec<Stage> = Vec::new();
    let mut stage_of_step: Vec<usize> = Vec::new();
    for (id, step) in steps.iter().enumerate() {
        let on_driver = has_workers && is_driver_only(step);
        let can_chain_to = |stage: &Stage| {
            let head = &steps[stage.steps[0]];
            // A source's stage processes whichever splits its thread takes, so it can keep no state.
            let would_keep_state_in_source = head.inputs.is_empty() && step.state_spec().is_some();
            head.parallelism == step.parallelism
                && !would_keep_state_in_source
                && (stage.on_driver || !on_driver)
        };
        let stage = match step.inputs[..] {
            [StepEdge { from, routing: Routing::Forward }] if can_chain_to(&stages[stage_of_step[from]]) => {
                stage_of_step[from]
            }
            _ => {
                stages.push(Stage { steps: Vec::new(), on_driver });
                stages.len() - 1
            }
        };
        stages[stage].steps.push(id);
        stage_of_step.push(stage);
    }
    stages
}

fn is_driver_only(step: &Step) -> bool {
    match &step.kind {
        StepKind::Source(scan) => scan.table.source.is_driver_only(),
        StepKind::Sink(sink) => sink.is_driver_only(),
        StepKind::Operator(_) => false,
    }
}

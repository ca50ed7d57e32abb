//! The first letter to a worker: what it needs to plan the job, and to see that it has planned the same.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::plan::{Plan, StepKind};
use crate::settings::Settings;
use crate::store::DriverContext;
use crate::{Error, Result};

/// It may hold secrets, so it is in no DataFusion plan and has no `Debug`.
#[derive(Serialize, Deserialize)]
pub struct Brief {
    pub settings: Settings,
    pub number: usize,
    pub recipe: Value,
    outline: Vec<String>,
}

impl Brief {
    pub fn new(plan: &Plan, settings: &Settings, number: usize, recipe: &impl Serialize) -> Result<Self> {
        let recipe = serde_json::to_value(recipe).map_err(|error| Error::internal(error.to_string()))?;
        let mut settings = settings.clone();
        settings.stores.set_driver_context(DriverContext::current()?);
        Ok(Self { settings, number, recipe, outline: outline(plan) })
    }

    pub fn check(&self, plan: &Plan) -> Result<()> {
        let own = outline(plan);
        let line =
            |lines: &[String], at: usize| lines.get(at).map_or("nothing more", String::as_str).to_owned();
        let lines =
            (0..own.len().max(self.outline.len())).map(|at| (line(&self.outline, at), line(&own, at)));
        let Some((theirs, ours)) = lines.into_iter().find(|(theirs, ours)| theirs != ours) else {
            return Ok(());
        };
        let error = Error::invalid(format!(
            "the worker has built another job\n  the driver has: {theirs}\n  the worker has: {ours}"
        ));
        Err(error.help("build the job from its settings alone, and in the same order each time"))
    }
}

/// A line for each step. What a source that is only on the driver holds may differ.
fn outline(plan: &Plan) -> Vec<String> {
    let steps = plan.steps.iter().map(|step| {
        let detail = match &step.kind {
            StepKind::Source(reading) if reading.table.source.is_driver_only() => String::new(),
            _ => step.detail(),
        };
        let inputs =
            step.inputs.iter().map(|edge| format!("{} {:?}", plan.steps[edge.from].name, edge.routing));
        let (inputs, shape) =
            (Vec::from_iter(inputs).join(", "), step.state().map_or("", |(shape, _)| shape));
        format!("{} ({inputs}) in {} partitions: {detail} {shape}", step.name, step.parallelism)
    });
    steps.chain([format!("{:?} mode", plan.mode)]).collect()
}

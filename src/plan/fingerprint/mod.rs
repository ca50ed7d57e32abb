//! Works out the fingerprints by which a resumed job gives each step its own state.
//!
//! Lowering records a [`StepComputation`] for each stateful step and sink. Its expressions are traced down to the
//! columns of the sources (`lineage`) and written in a canonical text (`text`).

mod lineage;
mod literal;
mod text;

use std::collections::BTreeSet;

use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr};

use self::lineage::{ColumnLineage, LineageTracer};
use super::{Step, StepKind};
use crate::Result;
use crate::settings::Settings;
use crate::state::checkpoint::{InputFingerprint, StepFingerprint, StoredColumn};

/// What the state of a step depends on.
#[derive(Clone, Default)]
pub struct StepComputation {
    pub inputs: Vec<ComputationInput>,
    /// Over the columns of the first two inputs.
    pub conditions: Vec<Expr>,
}

/// An input of a step, and the expressions over its columns that go into the step's state.
#[derive(Clone)]
pub struct ComputationInput {
    pub plan: LogicalPlan,
    pub keys: Vec<Expr>,
    pub aggregates: Vec<Expr>,
    pub order: Vec<SortExpr>,
    pub parameters: Vec<Expr>,
    /// Whether the state holds whole rows of this input.
    pub stores_rows: bool,
}

impl ComputationInput {
    /// An input whose rows the step does not store.
    pub fn new(plan: &LogicalPlan) -> Self {
        Self {
            plan: plan.clone(),
            keys: Vec::new(),
            aggregates: Vec::new(),
            order: Vec::new(),
            parameters: Vec::new(),
            stores_rows: false,
        }
    }

    /// An input whose rows the step stores.
    pub fn stored(plan: &LogicalPlan) -> Self {
        Self { stores_rows: true, ..Self::new(plan) }
    }
}

impl From<ComputationInput> for StepComputation {
    fn from(input: ComputationInput) -> Self {
        Self { inputs: vec![input], conditions: Vec::new() }
    }
}

/// What is known of a step besides the step itself.
pub struct StepDescription {
    /// See [`StepFingerprint::label`].
    pub label: String,
    pub computation: Option<StepComputation>,
}

/// Gives a fingerprint to each source, stateful step and sink. There is one description for each step.
pub fn add_fingerprints(
    steps: &mut [Step],
    descriptions: &[StepDescription],
    settings: &Settings,
) -> Result<()> {
    let tracer = LineageTracer::new(steps, settings);
    let outputs = outputs_of_each(steps, descriptions);
    for ((step, description), outputs) in steps.iter_mut().zip(descriptions).zip(outputs) {
        let mut fingerprint = match (&step.kind, &description.computation) {
            (StepKind::Source(reading), _) => {
                let tables = [reading.table.source.describe()].into();
                let input = InputFingerprint { tables, ..InputFingerprint::default() };
                StepFingerprint { inputs: vec![input], ..StepFingerprint::default() }
            }
            (_, Some(computation)) => trace(computation, &tracer)?,
            (_, None) => continue,
        };
        fingerprint.label = description.label.clone();
        fingerprint.outputs = outputs;
        step.fingerprint = Some(fingerprint);
    }
    Ok(())
}

/// For each step, the labels of the sinks and of the named steps that its rows reach.
fn outputs_of_each(steps: &[Step], descriptions: &[StepDescription]) -> Vec<BTreeSet<String>> {
    let mut outputs = vec![BTreeSet::new(); steps.len()];
    for (id, step) in steps.iter().enumerate().rev() {
        let mut reached = outputs[id].clone();
        if matches!(step.kind, StepKind::Sink(_)) || step.is_named_by_user() {
            reached.insert(descriptions[id].label.clone());
        }
        for edge in &step.inputs {
            outputs[edge.from].extend(reached.iter().cloned());
        }
    }
    outputs
}

fn trace(computation: &StepComputation, tracer: &LineageTracer) -> Result<StepFingerprint> {
    let mut fingerprint = StepFingerprint::default();
    let mut lineages = Vec::new();
    for input in &computation.inputs {
        let lineage = tracer.lineage(&input.plan)?;
        fingerprint.inputs.push(trace_input(input, &lineage));
        lineages.push(lineage);
    }
    if let [left, right, ..] = &lineages[..] {
        let pairs = ColumnLineage::pairs(left, right);
        let conditions = computation.conditions.iter();
        fingerprint.conditions = conditions.map(|condition| pairs.term(condition)).collect();
    }
    Ok(fingerprint)
}

fn trace_input(input: &ComputationInput, lineage: &ColumnLineage) -> InputFingerprint {
    let terms = |exprs: &[Expr]| exprs.iter().map(|expr| lineage.term(expr)).collect();
    let mut columns = Vec::new();
    if input.stores_rows {
        for (index, field) in input.plan.schema().fields().iter().enumerate() {
            columns.push(StoredColumn { name: given_name(field.name()), value: lineage.column(index) });
        }
    }
    InputFingerprint {
        tables: lineage.tables.clone(),
        keys: terms(&input.keys),
        aggregates: terms(&input.aggregates),
        order: input.order.iter().map(|sort| lineage.sort_term(sort)).collect(),
        parameters: terms(&input.parameters),
        columns,
        filters: lineage.filters.clone(),
    }
}

/// A column's name, or nothing if the planner made the name up, since another release may make up another.
fn given_name(name: &str) -> String {
    let is_made_up = name.starts_with("__") || name.contains(['(', '.']);
    if is_made_up { String::new() } else { name.to_owned() }
}

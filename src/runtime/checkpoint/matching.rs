//! Finds for each part of a checkpoint the step that may take it over.
//!
//! Steps are numbered in the order of the script, so a number alone does not say whose state a part is. A stateful
//! step gets the part whose shape and fingerprint fit it, whatever their numbers. Sources and sinks keep their names,
//! and so does every part of a checkpoint without fingerprints.

use std::cmp::Reverse;

use serde_json::Value;

use super::recovery::{REJECTS, shape};
use crate::plan::{Plan, Step, StepId, StepKind};
use crate::state::checkpoint::{
    Checkpoint, FingerprintDifference, OperatorSnapshot, StepFingerprint, StoredRuns,
};
use crate::{Error, Result};

/// A part of the checkpoint, and what it records of the step that made it.
#[derive(Clone, Copy)]
struct Saved<'a> {
    /// Among the checkpoint's parts.
    index: usize,
    part: &'a OperatorSnapshot<StoredRuns>,
    fingerprint: Option<&'a StepFingerprint>,
}

#[derive(Clone, Copy)]
struct Pair<'a> {
    saved: Saved<'a>,
    step: &'a Step,
}

/// How much a step is like the one that made a part which fits it. The first field counts most.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Likeness {
    shares_an_output: bool,
    same_filters: bool,
    same_inputs: bool,
    same_outputs: bool,
    same_name: bool,
}

/// Renames each part after the step of `plan` that takes it over, or says why the checkpoint does not fit.
pub fn assign_parts(checkpoint: &mut Checkpoint<StoredRuns>, plan: &Plan) -> Result<()> {
    let mut parts = Vec::new();
    for (index, part) in checkpoint.parts.iter().enumerate().filter(|(_, part)| part.name != REJECTS) {
        parts.push(Saved { index, part, fingerprint: checkpoint.fingerprints.get(&part.name) });
    }
    let pairs = best_pairs(&parts, plan);
    let unpaired = parts.iter().filter(|saved| !pairs.iter().any(|pair| pair.saved.index == saved.index));
    // A changed source is named first, since the steps that read it change with it.
    if let Some(saved) = unpaired.min_by_key(|saved| !saved.part.name.starts_with("source ")) {
        return Err(without_a_step(*saved, plan));
    }
    for pair in &pairs {
        match pair.step.kind {
            StepKind::Operator(_) => check_is_unambiguous(*pair, &pairs, plan)?,
            StepKind::Source(_) | StepKind::Sink(_) => check_has_not_moved(*pair, &pairs, plan)?,
        }
    }
    if !checkpoint.finished {
        check_has_no_new_normalization(&pairs, plan)?;
    }
    let names: Vec<(usize, String)> =
        pairs.iter().map(|pair| (pair.saved.index, pair.step.name.clone())).collect();
    for (index, name) in names {
        checkpoint.parts[index].name = name;
    }
    checkpoint.fingerprints = plan.fingerprints();
    Ok(())
}

/// Pairs parts with the steps that they fit, those that are most alike first.
fn best_pairs<'a>(parts: &[Saved<'a>], plan: &'a Plan) -> Vec<Pair<'a>> {
    let mut candidates = Vec::new();
    for &saved in parts {
        candidates.extend(plan.steps.iter().map(|step| Pair { saved, step }).filter(Pair::fits));
    }
    candidates.sort_by_cached_key(|pair| Reverse(pair.likeness()));
    let mut pairs: Vec<Pair> = Vec::new();
    for candidate in candidates {
        let is_rival =
            |pair: &Pair| pair.saved.index == candidate.saved.index || pair.step.name == candidate.step.name;
        if !pairs.iter().any(is_rival) {
            pairs.push(candidate);
        }
    }
    pairs
}

impl<'a> Pair<'a> {
    fn fingerprints(&self) -> Option<(&'a StepFingerprint, &'a StepFingerprint)> {
        self.saved.fingerprint.zip(self.step.fingerprint.as_ref())
    }

    fn has_same_name(&self) -> bool {
        self.saved.part.name == self.step.name
    }

    fn fits(&self) -> bool {
        let is_candidate = match (&self.step.kind, self.fingerprints()) {
            (StepKind::Operator(_), Some((old, new))) => self.has_same_name() || old.label == new.label,
            _ => self.has_same_name(),
        };
        is_candidate && shape(self.step).is_some() && self.difference().is_none()
    }

    fn difference(&self) -> Option<FingerprintDifference> {
        let shape = shape(self.step)?;
        if shape != self.saved.part.shape {
            return Some(FingerprintDifference { was: self.saved.part.shape.clone(), is: shape });
        }
        match (&self.step.kind, self.fingerprints()) {
            (StepKind::Operator(_), Some((old, new))) => old.difference(new),
            _ => None,
        }
    }

    fn likeness(&self) -> Likeness {
        let same_name = self.has_same_name();
        let Some((old, new)) = self.fingerprints() else {
            return Likeness { same_name, ..Likeness::default() };
        };
        Likeness {
            shares_an_output: old.shares_an_output_with(new),
            same_filters: old.has_filters_of(new),
            same_inputs: old.inputs == new.inputs,
            same_outputs: old.outputs == new.outputs,
            same_name,
        }
    }

    /// For a source or sink: whether the step reads or writes what the part's did.
    fn is_unchanged(&self) -> bool {
        self.fingerprints().is_some_and(|(old, new)| {
            old.label == new.label && old.inputs == new.inputs && old.outputs.is_subset(&new.outputs)
        })
    }
}

fn misfit(cause: String) -> Error {
    Error::invalid(format!("the checkpoint does not fit this job: {cause}"))
}

fn without_a_step(saved: Saved, plan: &Plan) -> Error {
    let name = &saved.part.name;
    let namesake = plan.steps.iter().find(|step| step.name == *name);
    misfit(match namesake.and_then(|step| Pair { saved, step }.difference()) {
        Some(FingerprintDifference { was, is }) => {
            format!("'{name}' has changed\n  it was: {was}\n  it is:  {is}")
        }
        None => format!("it holds the state of '{name}', and the job has no such step"),
    })
}

/// A step's filters may change. Refuses the changes that could as well mean that the state is another step's.
fn check_is_unambiguous(pair: Pair, pairs: &[Pair], plan: &Plan) -> Result<()> {
    let Some((old, new)) = pair.fingerprints() else { return Ok(()) };
    if old.has_filters_of(new) || pair.step.is_named_by_user() {
        return Ok(());
    }
    let name = &pair.saved.part.name;
    if !old.shares_an_output_with(new) {
        return Err(misfit(format!("'{name}' has changed both its filters and its sinks")));
    }
    let has_traded_filters = |other: &&Pair| {
        Pair { saved: pair.saved, step: other.step }.fits()
            && other
                .fingerprints()
                .is_some_and(|(its_old, its_new)| old.has_filters_of(its_new) && its_old.has_filters_of(new))
    };
    if let Some(other) = pairs.iter().find(has_traded_filters) {
        return Err(misfit(format!("'{name}' and '{}' have traded their filters", other.saved.part.name)));
    }
    let namesake = plan.steps.iter().find(|step| step.name == *name && !pair.has_same_name());
    let namesake = namesake.map(|step| Pair { saved: pair.saved, step });
    if namesake.is_some_and(|namesake| namesake.fits() && namesake.likeness().shares_an_output) {
        return Err(misfit(format!(
            "the filters of '{name}' have changed, and its state could as well belong to '{}'",
            pair.step.name
        )));
    }
    Ok(())
}

/// Refuses to hand a position or staged output to a source or sink that has only taken another one's number.
fn check_has_not_moved(pair: Pair, pairs: &[Pair], plan: &Plan) -> Result<()> {
    if pair.is_unchanged() || holds_nothing(&pair.saved.part.value) {
        return Ok(());
    }
    for step in &plan.steps {
        let has_its_own_part = pairs.iter().any(|other| other.step.name == step.name && other.is_unchanged());
        let elsewhere = Pair { saved: pair.saved, step };
        if elsewhere.is_unchanged() && elsewhere.difference().is_none() && !has_its_own_part {
            return Err(misfit(format!("what was '{}' is now '{}'", pair.step.name, step.name)));
        }
    }
    Ok(())
}

/// Refuses to begin normalizing a changelog that is partly read. The step would not know the rows that were
/// given before, so it would drop their deletes and turn their updates into inserts.
fn check_has_no_new_normalization(pairs: &[Pair], plan: &Plan) -> Result<()> {
    let is_resumed = |step: &Step| pairs.iter().any(|pair| pair.step.name == step.name);
    for (id, source) in plan.steps.iter().enumerate().filter(|(_, step)| is_resumed(step)) {
        let StepKind::Source(reading) = &source.kind else { continue };
        let normalizers: Vec<&Step> =
            plan.steps.iter().filter(|step| normalized_source(step, plan) == Some(id)).collect();
        if !normalizers.is_empty() && !normalizers.into_iter().any(is_resumed) {
            return Err(misfit(format!(
                "it read {} without keeping the last row of each key; to go on in that way, set \
                 'table.exec.source.cdc-events-duplicate' = 'false'",
                reading.table.name
            )));
        }
    }
    Ok(())
}

/// The source whose changelog `step` normalizes because a setting asks for it.
fn normalized_source(step: &Step, plan: &Plan) -> Option<StepId> {
    if !matches!(&step.kind, StepKind::Operator(recipe) if recipe.kind == "upserts") {
        return None;
    }
    let mut id = step.inputs.first()?.from;
    loop {
        let above = &plan.steps[id];
        if let StepKind::Source(reading) = &above.kind {
            return reading.table.source.upsert_key().is_none().then_some(id);
        }
        id = above.inputs.first()?.from;
    }
}

/// A sink that stages nothing has a null value, or a null for each partition.
fn holds_nothing(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(|values| values.iter().all(Value::is_null))
}

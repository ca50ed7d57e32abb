//! Finds for each snapshot in a checkpoint the step of the plan that may take it over.
//!
//! Steps are numbered in the order of the script, so after an edit a name alone does not say whose state a snapshot is.
//! A stateful step gets the snapshot whose signature and fingerprint fit it, whatever their numbers. Sources and sinks
//! are matched by name, and so is every snapshot of a checkpoint without fingerprints.

use std::cmp::Reverse;

use serde_json::Value;

use crate::plan::{Plan, SourceScan, Step, StepId, StepKind};
use crate::settings::RuntimeMode;
use crate::state::checkpoint::{
    Checkpoint, FingerprintDifference, OperatorSnapshot, StepFingerprint, StoredRuns,
};
use crate::{Error, Result};

/// The name of the snapshot that holds the staged rejects. It belongs to no step.
pub const REJECTS_SNAPSHOT_NAME: &str = "rejects";

/// Says in words what a source's position means. A checkpoint stores it, and a resume must have the same.
pub fn source_signature(scan: &SourceScan) -> String {
    let mode = match scan.request.mode {
        RuntimeMode::Batch => "batch",
        RuntimeMode::Streaming => "streaming",
    };
    format!("{} in {mode} mode", scan.table.source.identity())
}

/// The signature of a step's snapshot, or `None` for a step without state.
pub fn step_signature(step: &Step) -> Option<String> {
    match &step.kind {
        StepKind::Source(scan) => Some(source_signature(scan)),
        StepKind::Operator(_) => step.state_spec().map(|state| state.signature.clone()),
        StepKind::Sink(sink) => Some(sink.identity()),
    }
}

/// A snapshot in the checkpoint, with the fingerprint of the step that wrote it.
#[derive(Clone, Copy)]
struct SavedStep<'a> {
    /// Among the checkpoint's snapshots.
    index: usize,
    snapshot: &'a OperatorSnapshot<StoredRuns>,
    fingerprint: Option<&'a StepFingerprint>,
}

/// A snapshot, and a step of the plan that takes it over or is considered for that.
#[derive(Clone, Copy)]
struct Pairing<'a> {
    saved: SavedStep<'a>,
    step: &'a Step,
}

/// How similar a step is to the one that wrote a snapshot. It is compared field by field, so the first counts most.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Similarity {
    shares_an_output: bool,
    same_filters: bool,
    same_inputs: bool,
    same_outputs: bool,
    same_name: bool,
}

/// Renames each snapshot after the step of `plan` that takes it over, or says why the checkpoint does not fit.
pub fn match_snapshots_to_steps(checkpoint: &mut Checkpoint<StoredRuns>, plan: &Plan) -> Result<()> {
    let mut saved_steps = Vec::new();
    for (index, snapshot) in checkpoint.snapshots.iter().enumerate() {
        if snapshot.name != REJECTS_SNAPSHOT_NAME {
            let fingerprint = checkpoint.fingerprints.get(&snapshot.name);
            saved_steps.push(SavedStep { index, snapshot, fingerprint });
        }
    }
    let pairings = pair_greedily(&saved_steps, plan);
    check_all_are_paired(&saved_steps, &pairings, plan)?;
    for &pairing in &pairings {
        match pairing.step.kind {
            StepKind::Operator(_) => check_is_unambiguous(pairing, &pairings, plan)?,
            StepKind::Source(_) | StepKind::Sink(_) => check_is_not_renumbered(pairing, &pairings, plan)?,
        }
    }
    if !checkpoint.finished {
        check_has_no_new_normalization(&pairings, plan)?;
        check_has_no_new_log_scan(&pairings, plan)?;
    }

    let new_names: Vec<(usize, String)> =
        pairings.iter().map(|pairing| (pairing.saved.index, pairing.step.name.clone())).collect();
    for (index, name) in new_names {
        checkpoint.snapshots[index].name = name;
    }
    checkpoint.fingerprints = plan.fingerprints();
    Ok(())
}

/// Pairs snapshots with steps that they fit, the most similar first. No snapshot or step is used twice.
fn pair_greedily<'a>(saved_steps: &[SavedStep<'a>], plan: &'a Plan) -> Vec<Pairing<'a>> {
    let mut candidates = Vec::new();
    for &saved in saved_steps {
        candidates.extend(plan.steps.iter().map(|step| Pairing { saved, step }).filter(Pairing::fits));
    }
    candidates.sort_by_cached_key(|candidate| Reverse(candidate.similarity()));
    let mut pairings: Vec<Pairing> = Vec::new();
    for candidate in candidates {
        let conflicts = |chosen: &Pairing| {
            chosen.saved.index == candidate.saved.index || chosen.step.name == candidate.step.name
        };
        if !pairings.iter().any(conflicts) {
            pairings.push(candidate);
        }
    }
    pairings
}

impl<'a> Pairing<'a> {
    /// The snapshot's fingerprint and the step's, if both have one.
    fn fingerprints(&self) -> Option<(&'a StepFingerprint, &'a StepFingerprint)> {
        self.saved.fingerprint.zip(self.step.fingerprint.as_ref())
    }

    /// As [`Self::fingerprints`], unless the step is a source or a sink.
    fn operator_fingerprints(&self) -> Option<(&'a StepFingerprint, &'a StepFingerprint)> {
        match self.step.kind {
            StepKind::Operator(_) => self.fingerprints(),
            StepKind::Source(_) | StepKind::Sink(_) => None,
        }
    }

    fn has_same_name(&self) -> bool {
        self.saved.snapshot.name == self.step.name
    }

    /// Whether the step can take the snapshot over.
    fn fits(&self) -> bool {
        let has_same_label = self.operator_fingerprints().is_some_and(|(old, new)| old.label == new.label);
        let is_candidate = self.has_same_name() || has_same_label;
        is_candidate && step_signature(self.step).is_some() && self.difference().is_none()
    }

    /// The first difference in signature or fingerprint that keeps a stateful step from taking the snapshot over.
    fn difference(&self) -> Option<FingerprintDifference> {
        let signature = step_signature(self.step)?;
        if signature != self.saved.snapshot.signature {
            return Some(FingerprintDifference {
                old: self.saved.snapshot.signature.clone(),
                new: signature,
            });
        }
        let (old, new) = self.operator_fingerprints()?;
        old.difference(new)
    }

    fn similarity(&self) -> Similarity {
        let same_name = self.has_same_name();
        let Some((old, new)) = self.fingerprints() else {
            return Similarity { same_name, ..Similarity::default() };
        };
        Similarity {
            shares_an_output: old.shares_an_output_with(new),
            same_filters: old.has_same_filters(new),
            same_inputs: old.inputs == new.inputs,
            same_outputs: old.outputs == new.outputs,
            same_name,
        }
    }

    /// For a source or sink: whether the step reads or writes what the snapshot's step did.
    fn is_unchanged(&self) -> bool {
        self.fingerprints().is_some_and(|(old, new)| {
            old.label == new.label && old.inputs == new.inputs && old.outputs.is_subset(&new.outputs)
        })
    }
}

fn mismatch_error(cause: String) -> Error {
    Error::invalid(format!("the checkpoint does not fit this job: {cause}"))
}

/// Pairs a snapshot with the step of `plan` that has its name, whether that fits or not.
fn pair_by_name<'a>(saved: SavedStep<'a>, plan: &'a Plan) -> Option<Pairing<'a>> {
    let step = plan.steps.iter().find(|step| step.name == saved.snapshot.name)?;
    Some(Pairing { saved, step })
}

/// Refuses to drop any state.
fn check_all_are_paired(saved_steps: &[SavedStep], pairings: &[Pairing], plan: &Plan) -> Result<()> {
    let is_paired = |saved: &SavedStep| pairings.iter().any(|pairing| pairing.saved.index == saved.index);
    let unpaired: Vec<&SavedStep> = saved_steps.iter().filter(|saved| !is_paired(saved)).collect();
    // A changed source is named first, since the steps that read it change with it.
    let unpaired_source = unpaired.iter().find(|saved| saved.snapshot.name.starts_with("source "));
    let Some(&&saved) = unpaired_source.or(unpaired.first()) else { return Ok(()) };

    let name = &saved.snapshot.name;
    Err(mismatch_error(match pair_by_name(saved, plan).and_then(|pairing| pairing.difference()) {
        Some(FingerprintDifference { old, new }) => {
            format!("'{name}' has changed\n  it was: {old}\n  it is:  {new}")
        }
        None => format!("it holds the state of '{name}', and the job has no such step"),
    }))
}

/// A step's filters may change. This refuses the changes that could as well mean that the state is another step's.
fn check_is_unambiguous(pairing: Pairing, pairings: &[Pairing], plan: &Plan) -> Result<()> {
    let Some((old, new)) = pairing.fingerprints() else { return Ok(()) };
    if old.has_same_filters(new) || pairing.step.is_named_by_user() {
        return Ok(());
    }
    let name = &pairing.saved.snapshot.name;
    if !old.shares_an_output_with(new) {
        return Err(mismatch_error(format!("'{name}' has changed both its filters and its sinks")));
    }
    for other in pairings {
        let crossed = Pairing { saved: pairing.saved, step: other.step };
        if crossed.fits()
            && let Some((other_old, other_new)) = other.fingerprints()
            && old.has_same_filters(other_new)
            && other_old.has_same_filters(new)
        {
            let other_name = &other.saved.snapshot.name;
            return Err(mismatch_error(format!("'{name}' and '{other_name}' have traded their filters")));
        }
    }
    if !pairing.has_same_name()
        && let Some(by_name) = pair_by_name(pairing.saved, plan)
        && by_name.fits()
        && by_name.similarity().shares_an_output
    {
        return Err(mismatch_error(format!(
            "the filters of '{name}' have changed, and its state could as well belong to '{}'",
            pairing.step.name
        )));
    }
    Ok(())
}

/// Refuses to hand a position or staged output to a source or sink that has only taken another one's number.
fn check_is_not_renumbered(pairing: Pairing, pairings: &[Pairing], plan: &Plan) -> Result<()> {
    if pairing.is_unchanged() || is_empty_value(&pairing.saved.snapshot.value) {
        return Ok(());
    }
    for step in &plan.steps {
        let has_own_snapshot =
            pairings.iter().any(|other| other.step.name == step.name && other.is_unchanged());
        let alternative = Pairing { saved: pairing.saved, step };
        if alternative.is_unchanged() && alternative.difference().is_none() && !has_own_snapshot {
            return Err(mismatch_error(format!("what was '{}' is now '{}'", pairing.step.name, step.name)));
        }
    }
    Ok(())
}

/// Whether a snapshot's value is that of a sink that stages nothing: a null, or a null for each partition.
fn is_empty_value(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(|values| values.iter().all(Value::is_null))
}

/// Refuses to begin normalizing a changelog that is partly read. The step would not know the rows that were emitted
/// before, so it would drop their deletes and turn their updates into inserts.
fn check_has_no_new_normalization(pairings: &[Pairing], plan: &Plan) -> Result<()> {
    let is_resumed = |step: &Step| pairings.iter().any(|pairing| pairing.step.name == step.name);
    for (id, source) in plan.steps.iter().enumerate().filter(|(_, step)| is_resumed(step)) {
        let StepKind::Source(scan) = &source.kind else { continue };
        let normalizers: Vec<&Step> =
            plan.steps.iter().filter(|step| normalized_source(step, plan) == Some(id)).collect();
        if !normalizers.is_empty() && !normalizers.into_iter().any(is_resumed) {
            return Err(mismatch_error(format!(
                "it read {} without keeping the last row of each key; to go on in that way, set \
                 'table.exec.source.cdc-events-duplicate' = 'false'",
                scan.table.name
            )));
        }
    }
    Ok(())
}

/// Refuses a new scan of a database's log that is partly read. The scan would get no snapshot, and so lack the table's
/// earlier rows.
fn check_has_no_new_log_scan(pairings: &[Pairing], plan: &Plan) -> Result<()> {
    let is_resumed = |step: &Step| pairings.iter().any(|pairing| pairing.step.name == step.name);
    for step in plan.steps.iter().filter(|step| !is_resumed(step)) {
        if matches!(&step.kind, StepKind::Operator(spec) if spec.kind == "apply changes")
            && let Some((id, scan)) = first_source_of(step, plan)
            && is_resumed(&plan.steps[id])
        {
            return Err(mismatch_error(format!(
                "a new scan of {} would lack the rows that were read before; declare another table for it, with \
                 its own 'slot.name'",
                scan.table.name
            )));
        }
    }
    Ok(())
}

/// The source whose changelog `step` normalizes because a setting asks for it.
fn normalized_source(step: &Step, plan: &Plan) -> Option<StepId> {
    if !matches!(&step.kind, StepKind::Operator(spec) if spec.kind == "upserts") {
        return None;
    }
    let (id, scan) = first_source_of(step, plan)?;
    let is_upsert_source = scan.table.source.upsert_key().is_some();
    if is_upsert_source { None } else { Some(id) }
}

/// The source that is reached from `step` through the first input of each step.
fn first_source_of<'a>(step: &Step, plan: &'a Plan) -> Option<(StepId, &'a SourceScan)> {
    let mut id = step.inputs.first()?.from;
    loop {
        let upstream = &plan.steps[id];
        if let StepKind::Source(scan) = &upstream.kind {
            return Some((id, scan));
        }
        id = upstream.inputs.first()?.from;
    }
}

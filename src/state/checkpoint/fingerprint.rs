//! What a step computes, as a checkpoint records it, and whether another step may take over its state.
//!
//! The texts are written by `plan::fingerprint`. They are part of the checkpoint format.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// An expression over the columns of sources: one text for each different branch of the unions below it.
pub type FingerprintTerm = BTreeSet<String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepFingerprint {
    /// The step's name without its number. State moves only between steps with the same label.
    pub label: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<InputFingerprint>,
    /// The conditions of a join on which its state depends.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<FingerprintTerm>,
    /// The labels of the sinks and of the named steps that get its rows. They may change, and only tell
    /// apart steps that compute the same.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub outputs: BTreeSet<String>,
}

/// What a step computes from one of its inputs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct InputFingerprint {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub tables: BTreeSet<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<FingerprintTerm>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub aggregates: Vec<FingerprintTerm>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub order: Vec<FingerprintTerm>,
    /// Such as the time of a window, or the grouping sets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parameters: Vec<FingerprintTerm>,
    /// The columns of the rows that the step stores, if it stores rows.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<StoredColumn>,
    /// What decides which rows arrive. Like a fingerprint's outputs, it may change.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub filters: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredColumn {
    /// Empty if the query gives the column no name.
    pub name: String,
    pub value: FingerprintTerm,
}

/// Why a step cannot take over some state.
#[derive(Debug)]
pub struct FingerprintDifference {
    pub was: String,
    pub is: String,
}

impl StepFingerprint {
    /// The first thing that keeps a step with the `new` fingerprint from taking over this one's state.
    pub fn difference(&self, new: &Self) -> Option<FingerprintDifference> {
        if self.inputs.len() != new.inputs.len() {
            let counted = |step: &Self| format!("a step with {} inputs", step.inputs.len());
            return Some(FingerprintDifference { was: counted(self), is: counted(new) });
        }
        let mut inputs = self.inputs.iter().zip(&new.inputs);
        inputs
            .find_map(|(old, new)| old.difference(new))
            .or_else(|| difference("on", &self.conditions, &new.conditions))
            .or_else(|| self.swapped_inputs(new))
    }

    pub fn has_filters_of(&self, other: &Self) -> bool {
        let own = self.inputs.iter().map(|input| &input.filters);
        own.eq(other.inputs.iter().map(|input| &input.filters))
    }

    pub fn shares_an_output_with(&self, other: &Self) -> bool {
        !self.outputs.is_disjoint(&other.outputs)
    }

    /// The two sides of a self-join may differ in their filters alone.
    fn swapped_inputs(&self, new: &Self) -> Option<FingerprintDifference> {
        let ([left, right], [new_left, new_right]) = (&self.inputs[..], &new.inputs[..]) else { return None };
        let is_swapped = left.filters != right.filters
            && left.filters == new_right.filters
            && right.filters == new_left.filters;
        let described = |input: &InputFingerprint| format!("a left input with {}", listed(&input.filters));
        is_swapped.then(|| FingerprintDifference { was: described(left), is: described(new_left) })
    }
}

impl InputFingerprint {
    fn difference(&self, new: &Self) -> Option<FingerprintDifference> {
        difference("by", &self.keys, &new.keys)
            .or_else(|| difference("computing", &self.aggregates, &new.aggregates))
            .or_else(|| difference("ordered by", &self.order, &new.order))
            .or_else(|| difference("with", &self.parameters, &new.parameters))
            .or_else(|| self.replaced_column(new))
            .or_else(|| self.lost_table(new))
    }

    /// A stored column may get another name or another expression. With both it is another column.
    fn replaced_column(&self, new: &Self) -> Option<FingerprintDifference> {
        let mut columns = self.columns.iter().zip(&new.columns);
        let (old, new) =
            columns.find(|(old, new)| old.name != new.name && !old.value.is_subset(&new.value))?;
        Some(FingerprintDifference {
            was: format!("storing {}", listed(&old.value)),
            is: format!("storing {}", listed(&new.value)),
        })
    }

    fn lost_table(&self, new: &Self) -> Option<FingerprintDifference> {
        (!self.tables.is_subset(&new.tables)).then(|| FingerprintDifference {
            was: format!("reading {}", listed(&self.tables)),
            is: format!("reading {}", listed(&new.tables)),
        })
    }
}

/// A union may gain a branch, so a term may gain a text.
fn difference(role: &str, old: &[FingerprintTerm], new: &[FingerprintTerm]) -> Option<FingerprintDifference> {
    if old.len() == new.len() && old.iter().zip(new).all(|(old, new)| old.is_subset(new)) {
        return None;
    }
    let described = |terms: &[FingerprintTerm]| {
        let terms: Vec<String> = terms.iter().map(listed).collect();
        format!("{role} [{}]", terms.join(", "))
    };
    Some(FingerprintDifference { was: described(old), is: described(new) })
}

fn listed(texts: &BTreeSet<String>) -> String {
    let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
    texts.join(" | ")
}

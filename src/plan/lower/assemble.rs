//! Drafts of steps, and the pass that keeps, numbers and names those that lead to a sink.

use std::collections::HashMap;
use std::sync::Arc;

use super::Lowering;
use crate::connector::SinkConnector;
use crate::plan::fingerprint::{StepComputation, StepDescription, add_fingerprints};
use crate::plan::{OperatorSpec, Routing, Step, StepEdge, StepId, StepKind, StepNeeds};
use crate::{Error, Result};

pub struct Draft {
    pub inputs: Vec<StepEdge>,
    pub parallelism: usize,
    pub updating: bool,
    pub work: Drafted,
    /// Of a stateful step or a sink.
    pub computation: Option<StepComputation>,
}

pub enum Drafted {
    /// An index into the tables. What is read of it is known only once all its scans are lowered.
    Read(usize),
    Compute(OperatorSpec),
    Write(String, Arc<dyn SinkConnector>),
}

impl Lowering<'_> {
    pub(super) fn draft(&mut self, inputs: Vec<StepEdge>, work: Drafted) -> StepId {
        let parallelism = match &inputs[..] {
            [StepEdge { from, routing: Routing::Forward }] => self.drafts[*from].parallelism,
            edges if edges.iter().any(|edge| edge.routing == Routing::Key(Vec::new())) => 1,
            _ => self.settings.parallelism,
        };
        self.drafts.push(Draft { inputs, parallelism, updating: false, work, computation: None });
        self.drafts.len() - 1
    }

    pub(super) fn assemble(mut self) -> Result<Vec<Step>> {
        let drafts = std::mem::take(&mut self.drafts);
        // What is needed of each step by itself and all below it, if it leads to a sink.
        let mut needs: Vec<Option<StepNeeds>> = vec![None; drafts.len()];
        for (id, draft) in drafts.iter().enumerate().rev() {
            let own = match &draft.work {
                Drafted::Write(..) => Some(StepNeeds::default()),
                Drafted::Compute(recipe) => needs[id].map(|below| below | recipe.needs),
                Drafted::Read(_) => needs[id],
            };
            needs[id] = own;
            for (edge, own) in draft.inputs.iter().filter_map(|edge| Some((edge, own?))) {
                needs[edge.from] = Some(needs[edge.from].unwrap_or_default() | own);
            }
        }

        let (mut steps, mut kept_as, mut counts) = (Vec::<Step>::new(), Vec::new(), HashMap::new());
        let mut descriptions = Vec::new();
        for (draft, needs) in drafts.into_iter().zip(needs) {
            kept_as.push(steps.len());
            let Some(needs) = needs else { continue };
            let mut numbered = |stem: String, always: bool| match *counts
                .entry(stem.clone())
                .and_modify(|n| *n += 1)
                .or_insert(1)
            {
                1 if !always => stem,
                number => format!("{stem} {number}"),
            };
            descriptions
                .push(StepDescription { label: self.label_of(&draft.work), computation: draft.computation });
            let (name, work) = match draft.work {
                Drafted::Read(table) => {
                    let reading = self.reading(table, needs)?;
                    (
                        numbered(format!("source {}", reading.table.name), false),
                        StepKind::Source(Box::new(reading)),
                    )
                }
                Drafted::Compute(recipe) => (
                    recipe.name.clone().unwrap_or_else(|| numbered(recipe.kind.into(), true)),
                    StepKind::Operator(recipe),
                ),
                Drafted::Write(name, sink) => (numbered(format!("sink {name}"), false), StepKind::Sink(sink)),
            };
            if steps.iter().any(|step| step.name == name) {
                return Err(Error::invalid(format!("two steps are named '{name}'")));
            }
            let inputs =
                draft.inputs.into_iter().map(|edge| StepEdge { from: kept_as[edge.from], ..edge }).collect();
            steps.push(Step {
                name,
                inputs,
                parallelism: draft.parallelism,
                updating: draft.updating,
                kind: work,
                fingerprint: None,
            });
        }
        if self.settings.checkpoint_dir.is_some() {
            add_fingerprints(&mut steps, &descriptions, self.settings)?;
        }
        Ok(steps)
    }

    /// A step's name without its number. The user's own names are in quotes, so that none is taken for a kind.
    fn label_of(&self, work: &Drafted) -> String {
        match work {
            Drafted::Read(table) => format!("source {}", self.tables[*table].table.name),
            Drafted::Compute(OperatorSpec { name: Some(name), .. }) => format!("'{name}'"),
            Drafted::Compute(recipe) => recipe.kind.into(),
            Drafted::Write(name, _) => format!("sink {name}"),
        }
    }
}

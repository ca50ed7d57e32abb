//! Assigns the splits of a poll to the processes that run their source's stage.
//!
//! A split that has a [`SplitDescriptor`] can be read by any process, and such splits are assigned round-robin over the
//! stage's partitions. With the descriptor a process fetches the split's bytes itself, where the source allows that. A
//! split without a descriptor stays with the process that polled it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::watermark::WatermarkState;
use crate::connector::{SourceSplit, SplitDescriptor, SplitDeserializer};
use crate::plan::StepId;
use crate::runtime::network::endpoint::Network;
use crate::runtime::network::message::{Channel, ProcessId};
use crate::runtime::network::placement::Placement;
use crate::state::ipc;
use crate::{Error, Result};

/// The splits from one poll of a source that are assigned to one process. `S` is a split, or its serialized form while
/// it crosses the network.
#[derive(Serialize, Deserialize)]
pub struct Assignment<S = Box<dyn SourceSplit>> {
    /// The number of splits that all processes have together.
    pub total_split_count: usize,
    /// In the order of the poll.
    pub splits: Vec<AssignedSplit<S>>,
    /// The state before the poll of each source partition that has splits.
    pub initial_states: BTreeMap<String, WatermarkState>,
    /// For the process that polled: the last split of each source partition, if another process has that split.
    pub remote_last_splits: BTreeMap<String, RemoteSplit>,
}

/// A split that is assigned to a process, with its position among the splits of one poll of its source.
#[derive(Serialize, Deserialize)]
pub struct AssignedSplit<S = Box<dyn SourceSplit>> {
    pub position: SplitPosition,
    pub split: S,
}

/// A split's place in its poll. The splits of one source partition form a chain, along which each passes the watermark
/// on to the next.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SplitPosition {
    /// Among all splits of the poll.
    pub index: usize,
    /// Among the splits of the same source partition.
    pub index_in_partition: usize,
    /// The previous split of the same source partition, if another process has it.
    pub remote_predecessor: Option<RemoteSplit>,
    /// The process that needs the watermark after this split, if that is another. It is the one that has the next
    /// split or, after the partition's last split, the one that polled.
    pub remote_successor: Option<ProcessId>,
}

/// A split that another process has.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RemoteSplit {
    pub process: ProcessId,
    /// Among all splits of the poll.
    pub index: usize,
}

/// A [`SplitDescriptor`] as it is sent. Its payload follows in a message of its own.
#[derive(Serialize, Deserialize)]
struct SentDescriptor {
    description: Value,
    has_payload: bool,
}

/// A split of a poll, and the process that is to read it.
struct PlacedSplit {
    process: ProcessId,
    position: SplitPosition,
    split: Box<dyn SourceSplit>,
    descriptor: Option<SplitDescriptor>,
}

/// Sends the assignments of one source on the process that has its reader, and receives them on the others.
pub struct SplitAssigner {
    step: StepId,
    network: Network,
    /// The process of each partition of the stage, in the order in which they get splits.
    round_robin: Vec<ProcessId>,
    /// The index in `round_robin` of the process that gets the next split.
    next_in_round_robin: usize,
    /// The other processes that run partitions of the stage.
    other_processes: Vec<ProcessId>,
    /// Set on a process that receives assignments, if the source has descriptors.
    deserializer: Option<Box<dyn SplitDeserializer>>,
}

impl SplitAssigner {
    pub fn new(
        step: StepId,
        parallelism: usize,
        placement: &Placement,
        network: &Network,
        deserializer: Option<Box<dyn SplitDeserializer>>,
    ) -> Self {
        Self {
            step,
            network: network.clone(),
            round_robin: interleave_processes(step, parallelism, placement),
            next_in_round_robin: 0,
            other_processes: placement.other_processes(step).collect(),
            deserializer,
        }
    }

    /// Sends the other processes their assignments, and returns this process's. `initial_state` returns the state of a
    /// source partition before these splits.
    pub fn assign(
        &mut self,
        splits: Vec<Box<dyn SourceSplit>>,
        initial_state: impl Fn(&str) -> WatermarkState,
    ) -> Result<Assignment> {
        let local = self.network.process();
        let total_split_count = splits.len();
        let mut placed: Vec<PlacedSplit> = Vec::with_capacity(total_split_count);
        let mut last_split_by_partition = BTreeMap::<Arc<str>, usize>::new();
        for (index, split) in splits.into_iter().enumerate() {
            let mut next = self.place(index, split);
            if let Some(previous) = last_split_by_partition.insert(next.split.partition(), index) {
                chain(&mut placed[previous], &mut next);
            }
            placed.push(next);
        }

        let mut initial_states = BTreeMap::new();
        let mut remote_last_splits = BTreeMap::new();
        for (partition, index) in last_split_by_partition {
            initial_states.insert(partition.to_string(), initial_state(&partition));
            let process = placed[index].process;
            if process != local {
                remote_last_splits.insert(partition.to_string(), RemoteSplit { process, index });
            }
        }
        for &process in &self.other_processes {
            self.send_assignment(process, &placed, &initial_states)?;
        }
        let local_splits = placed.into_iter().filter(|placed| placed.process == local);
        let splits = local_splits
            .map(|PlacedSplit { position, split, .. }| AssignedSplit { position, split })
            .collect();
        Ok(Assignment { total_split_count, splits, initial_states, remote_last_splits })
    }

    /// Chooses the process for a split, and positions the split as if it were the only one of its source partition.
    fn place(&mut self, index: usize, split: Box<dyn SourceSplit>) -> PlacedSplit {
        let local = self.network.process();
        let descriptor = if self.other_processes.is_empty() { None } else { split.descriptor() };
        let mut process = local;
        if descriptor.is_some() {
            process = self.round_robin[self.next_in_round_robin];
            self.next_in_round_robin = (self.next_in_round_robin + 1) % self.round_robin.len();
        }
        let remote_successor = if process == local { None } else { Some(local) };
        let position =
            SplitPosition { index, index_in_partition: 0, remote_predecessor: None, remote_successor };
        PlacedSplit { process, position, split, descriptor }
    }

    /// Sends `process` its splits among `placed`: one message with their descriptions, then one for each payload.
    fn send_assignment(
        &self,
        process: ProcessId,
        placed: &[PlacedSplit],
        initial_states: &BTreeMap<String, WatermarkState>,
    ) -> Result<()> {
        let mut splits = Vec::new();
        let mut payloads = Vec::new();
        for placed in placed.iter().filter(|placed| placed.process == process) {
            if let Some(SplitDescriptor { description, payload }) = &placed.descriptor {
                let split =
                    SentDescriptor { description: description.clone(), has_payload: payload.is_some() };
                splits.push(AssignedSplit { position: placed.position, split });
                payloads.extend(payload);
            }
        }
        let assignment = Assignment {
            total_split_count: placed.len(),
            splits,
            initial_states: initial_states.clone(),
            remote_last_splits: BTreeMap::new(),
        };
        let channel = Channel::Assignment(self.step);
        self.network.send(process, channel, &assignment)?;
        for payload in payloads {
            let mut body = Vec::new();
            ipc::encode(payload, &mut body)?;
            self.network.send_with_body(process, channel, &body.len(), body)?;
        }
        Ok(())
    }

    /// Waits for the assignment that `owner`, which has the reader, has made for this process.
    pub fn receive(&mut self, owner: ProcessId) -> Result<Assignment> {
        let Assignment::<SentDescriptor> {
            total_split_count,
            splits: sent,
            initial_states,
            remote_last_splits,
        } = self.network.receive(owner, Channel::Assignment(self.step))?;
        let mut splits = Vec::new();
        for AssignedSplit { position, split: descriptor } in sent {
            let payload = if descriptor.has_payload { Some(self.receive_payload(owner)?) } else { None };
            let Some(deserializer) = &mut self.deserializer else {
                return Err(Error::internal("a source has split descriptors and no deserializer"));
            };
            let split =
                deserializer.deserialize(SplitDescriptor { description: descriptor.description, payload })?;
            splits.push(AssignedSplit { position, split });
        }
        Ok(Assignment { total_split_count, splits, initial_states, remote_last_splits })
    }

    fn receive_payload(&self, owner: ProcessId) -> Result<RecordBatch> {
        let (length, body) = self.network.receive_with_body(owner, Channel::Assignment(self.step))?;
        ipc::decode(body.read(0..length)?)
    }
}

/// Makes `next` follow `previous` in the chain of their source partition.
fn chain(previous: &mut PlacedSplit, next: &mut PlacedSplit) {
    next.position.index_in_partition = previous.position.index_in_partition + 1;
    if previous.process == next.process {
        previous.position.remote_successor = None;
    } else {
        previous.position.remote_successor = Some(next.process);
        next.position.remote_predecessor =
            Some(RemoteSplit { process: previous.process, index: previous.position.index });
    }
}

/// The process of each partition of a step, ordered so that each process comes once before any comes a second time. A
/// poll with few splits is then spread over the processes too.
fn interleave_processes(step: StepId, parallelism: usize, placement: &Placement) -> Vec<ProcessId> {
    let mut partitions_so_far = BTreeMap::<ProcessId, usize>::new();
    let mut by_round = Vec::new();
    for partition in 0..parallelism {
        let process = placement.process(step, partition);
        let round = partitions_so_far.entry(process).or_default();
        by_round.push((*round, process));
        *round += 1;
    }
    by_round.sort_unstable();
    by_round.into_iter().map(|(_, process)| process).collect()
}

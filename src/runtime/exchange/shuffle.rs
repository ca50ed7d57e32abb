//! Ends a stage on all processes: each gets the blocks for its partitions, and learns the stage's watermarks.
//!
//! Each process that runs the stage sends its blocks, and then an end marker to every other process. A process goes on
//! to the next stage when it has all the end markers, so this is also the barrier between two stages.

use std::sync::Arc;

use parking_lot::Mutex;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::block::{BlockHeader, ShuffleBlock};
use crate::chunk::{RemoteSourceBatch, SourceBatch, SourceRef};
use crate::plan::Stage;
use crate::runtime::frontier::StepWatermarks;
use crate::runtime::network::endpoint::Network;
use crate::runtime::network::message::{Channel, ProcessId};
use crate::runtime::network::placement::Placement;
use crate::runtime::rejects::{RejectLog, RemoteRejects};
use crate::runtime::task::Task;
use crate::{Error, Result};

/// A message of blocks is sent once its body has reached this size.
const MESSAGE_BYTES: usize = 512 << 10;

/// The content of a message on [`Channel::Shuffle`].
#[derive(Serialize, Deserialize)]
enum ShuffleMessage {
    /// Describes the blocks in the message's body.
    Blocks(Vec<BlockHeader>),
    EndOfStage(EndOfStage),
}

/// A process's last message of a stage.
#[derive(Serialize, Deserialize)]
struct EndOfStage {
    /// For each step of the stage, over the sender's partitions.
    watermarks: Vec<StepWatermarks>,
    /// The rows that the sender rejected and that the receiver had read.
    rejects: Vec<RemoteRejects>,
}

/// The blocks that have been encoded for one process and not sent yet.
#[derive(Default)]
struct OutgoingBlocks {
    headers: Vec<BlockHeader>,
    body: Vec<u8>,
}

/// One process's end of the shuffles of a job.
pub struct Shuffle {
    network: Network,
    placement: Arc<Placement>,
    /// The source batches of the rows that have left this process in this micro-batch. They are kept in case another
    /// process rejects those rows. A [`RemoteSourceBatch`] holds an index into this.
    exported_batches: Mutex<Vec<Arc<SourceBatch>>>,
}

impl Shuffle {
    pub fn new(network: Network, placement: Arc<Placement>) -> Self {
        Self { network, placement, exported_batches: Mutex::default() }
    }

    /// Exchanges the output of `stage`, whose local `tasks` have run, with the other processes.
    ///
    /// Adds the blocks for this process to `pending_blocks`, and the stage's rejected rows to `rejects`. Returns the
    /// watermarks of each of the stage's steps, over all processes.
    pub fn end_stage(
        &self,
        stage: &Stage,
        tasks: &mut [Task],
        pool: &rayon::ThreadPool,
        pending_blocks: &mut Vec<ShuffleBlock>,
        rejects: &mut RejectLog,
    ) -> Result<Vec<StepWatermarks>> {
        let mut watermarks = local_watermarks(stage, tasks);
        for task in tasks.iter_mut() {
            rejects.append(task.rejects_mut());
        }
        self.route_blocks(tasks, pool, pending_blocks)?;
        if !tasks.is_empty() {
            for process in self.network.other_processes() {
                let end =
                    EndOfStage { watermarks: watermarks.clone(), rejects: rejects.take_remote_rows(process) };
                self.network.send(process, Channel::Shuffle, &ShuffleMessage::EndOfStage(end))?;
            }
        }

        // Rows that were read here may also have come back here before they were rejected.
        let mut rejects_read_here = rejects.take_remote_rows(self.network.process());
        for process in self.placement.other_processes(stage.steps[0]) {
            let end = self.receive_until_end_of_stage(process, pending_blocks)?;
            for (merged, remote) in watermarks.iter_mut().zip(end.watermarks) {
                merged.merge(remote);
            }
            rejects_read_here.extend(end.rejects);
        }
        for rows in rejects_read_here {
            let source_batch = self.exported_batch(rows.source_batch)?;
            rejects.describe_remote_rows(rows, &source_batch)?;
        }
        Ok(watermarks)
    }

    /// Releases the source batches that were kept for this micro-batch.
    pub fn end_micro_batch(&self) {
        self.exported_batches.lock().clear();
    }

    /// Takes the blocks of `tasks`. Those for this process go to `pending_blocks`, and the rest are sent.
    fn route_blocks(
        &self,
        tasks: &mut [Task],
        pool: &rayon::ThreadPool,
        pending_blocks: &mut Vec<ShuffleBlock>,
    ) -> Result<()> {
        let is_local = |block: &ShuffleBlock| self.destination_process(block) == self.network.process();
        let mut remote_blocks_by_task = Vec::new();
        for task in tasks {
            let (local, remote): (Vec<_>, Vec<_>) = task.take_blocks().into_iter().partition(is_local);
            pending_blocks.extend(local);
            if !remote.is_empty() {
                remote_blocks_by_task.push(remote);
            }
        }
        if remote_blocks_by_task.len() > 1 {
            return pool.install(|| {
                remote_blocks_by_task.into_par_iter().try_for_each(|blocks| self.send_blocks(blocks))
            });
        }
        for blocks in remote_blocks_by_task {
            self.send_blocks(blocks)?;
        }
        Ok(())
    }

    fn destination_process(&self, block: &ShuffleBlock) -> ProcessId {
        self.placement.process(block.destination.step, block.destination.partition)
    }

    /// Encodes and sends the blocks of one task, in their order.
    fn send_blocks(&self, blocks: Vec<ShuffleBlock>) -> Result<()> {
        let mut outgoing_by_process = Vec::new();
        outgoing_by_process.resize_with(self.network.process_count(), OutgoingBlocks::default);
        for block in blocks {
            let process = self.destination_process(&block);
            let outgoing = &mut outgoing_by_process[process];
            let header = block.encode(&mut outgoing.body, |source| self.export_source(source))?;
            outgoing.headers.push(header);
            if outgoing.body.len() >= MESSAGE_BYTES {
                self.send_message(process, std::mem::take(outgoing))?;
            }
        }
        for (process, outgoing) in outgoing_by_process.into_iter().enumerate() {
            if !outgoing.headers.is_empty() {
                self.send_message(process, outgoing)?;
            }
        }
        Ok(())
    }

    fn send_message(&self, process: ProcessId, blocks: OutgoingBlocks) -> Result<()> {
        self.network.send_with_body(
            process,
            Channel::Shuffle,
            &ShuffleMessage::Blocks(blocks.headers),
            blocks.body,
        )
    }

    /// Returns a reference to a source batch that other processes can hold. A local batch is kept for them.
    fn export_source(&self, source: SourceRef) -> RemoteSourceBatch {
        match source {
            SourceRef::Remote(remote) => remote,
            SourceRef::Local(batch) => {
                let mut exported = self.exported_batches.lock();
                exported.push(batch);
                RemoteSourceBatch { process: self.network.process(), number: exported.len() - 1 }
            }
        }
    }

    fn exported_batch(&self, reference: RemoteSourceBatch) -> Result<Arc<SourceBatch>> {
        let batch = self.exported_batches.lock().get(reference.number).cloned();
        batch.ok_or_else(|| Error::internal("a rejected row has no source batch"))
    }

    /// Adds the blocks that `process` sends for the present stage to `pending_blocks`, and returns its end marker.
    fn receive_until_end_of_stage(
        &self,
        process: ProcessId,
        pending_blocks: &mut Vec<ShuffleBlock>,
    ) -> Result<EndOfStage> {
        loop {
            let (message, body) = self.network.receive_with_body(process, Channel::Shuffle)?;
            match message {
                ShuffleMessage::EndOfStage(end) => return Ok(end),
                ShuffleMessage::Blocks(headers) => {
                    let body = Arc::new(body);
                    let blocks =
                        headers.into_iter().map(|header| ShuffleBlock::received(header, body.clone()));
                    pending_blocks.extend(blocks);
                }
            }
        }
    }
}

/// The watermarks of each step of `stage`, over this process's `tasks`.
fn local_watermarks(stage: &Stage, tasks: &[Task]) -> Vec<StepWatermarks> {
    let mut watermarks = vec![StepWatermarks::EMPTY; stage.steps.len()];
    for task in tasks {
        for (merged, instance) in watermarks.iter_mut().zip(&task.instances) {
            merged.merge(StepWatermarks::new(instance.input_watermark, instance.output_watermark));
        }
    }
    watermarks
}

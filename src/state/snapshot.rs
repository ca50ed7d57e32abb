//! What a step hands to a checkpoint, and what it gets back at any parallelism.

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use serde::{Deserialize, Serialize};

use super::{Run, partition_by_key};
use crate::Result;

/// Who gets a run's rows on a restore.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunOwner {
    /// Each row goes to the partition that owns the key in these columns. With none, partition 0.
    Key(Vec<usize>),
    /// The partition with this number, modulo the parallelism.
    Partition(usize),
    /// Every partition gets all the rows.
    Everyone,
}

/// What a run is to its step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunLabel {
    /// Which of the step's collections it belongs to, such as the side of a join.
    pub table: usize,
    pub owner: RunOwner,
}

/// All the state of a step or source, oldest run first. A run is uploaded unless the previous checkpoint holds it.
#[derive(Debug, Default)]
pub struct StateSnapshot {
    pub entries: Vec<(RunLabel, Run)>,
}

impl StateSnapshot {
    pub fn add(&mut self, table: usize, owner: RunOwner, run: &Run) {
        self.entries.push((RunLabel { table, owner }, run.clone()));
    }
}

/// The rows of one run of a snapshot. They come back in the order in which they were added.
#[derive(Clone, Debug)]
pub struct RestoredRun {
    pub label: RunLabel,
    pub batch: RecordBatch,
}

impl RestoredRun {
    /// Each partition's share.
    pub fn split_by_partition(&self, partitions: usize) -> Result<Vec<RecordBatch>> {
        let rows = self.batch.num_rows();
        let owners = match &self.label.owner {
            RunOwner::Everyone => return Ok(vec![self.batch.clone(); partitions]),
            RunOwner::Partition(partition) => vec![(partition % partitions) as u32; rows],
            RunOwner::Key(columns) => {
                partition_by_key(self.batch.project(columns)?.columns(), rows, partitions)?
            }
        };
        let share = |partition| {
            let owned = BooleanArray::from_iter(owners.iter().map(|owner| *owner == partition));
            Ok(filter_record_batch(&self.batch, &owned)?)
        };
        (0..partitions as u32).map(share).collect()
    }
}

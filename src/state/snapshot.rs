//! The runs that an operator or source hands to a checkpoint, and how they are redistributed on a restore at any
//! parallelism.

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use serde::{Deserialize, Serialize};

use super::key_group::partition_by_key;
use super::run::Run;
use crate::Result;

/// Which partitions get a run's rows on a restore. The variants' names are part of checkpoint format 1.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunOwner {
    /// Each row goes to the partition that owns the key in these columns. With no columns, that is partition 0.
    Key(Vec<usize>),
    /// All rows go to the partition with this number, modulo the parallelism.
    Partition(usize),
    /// Every partition gets all the rows.
    Everyone,
}

/// What a checkpoint records about a run besides its rows. The fields' names are part of checkpoint format 1.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunLabel {
    /// Which of the operator's state tables the run belongs to, such as one side of a join.
    pub table: usize,
    pub owner: RunOwner,
}

/// All the state of an operator or source, oldest run first. A checkpoint uploads only the runs that the
/// previous checkpoint lacks.
#[derive(Debug, Default)]
pub struct StateSnapshot {
    pub entries: Vec<(RunLabel, Run)>,
}

impl StateSnapshot {
    pub fn add(&mut self, table: usize, owner: RunOwner, run: &Run) {
        self.entries.push((RunLabel { table, owner }, run.clone()));
    }
}

/// One run as it is read back from a checkpoint. Runs come back in the order in which they were added.
#[derive(Clone, Debug)]
pub struct RestoredRun {
    pub label: RunLabel,
    pub batch: RecordBatch,
}

impl RestoredRun {
    /// The rows that each of `partitions` partitions gets, according to the run's owner.
    pub fn split_by_partition(&self, partitions: usize) -> Result<Vec<RecordBatch>> {
        let rows = self.batch.num_rows();
        let row_owners = match &self.label.owner {
            RunOwner::Everyone => return Ok(vec![self.batch.clone(); partitions]),
            RunOwner::Partition(partition) => vec![(partition % partitions) as u32; rows],
            RunOwner::Key(columns) => {
                partition_by_key(self.batch.project(columns)?.columns(), rows, partitions)?
            }
        };
        let rows_of_partition = |partition| {
            let is_owned = BooleanArray::from_iter(row_owners.iter().map(|owner| *owner == partition));
            Ok(filter_record_batch(&self.batch, &is_owned)?)
        };
        (0..partitions as u32).map(rows_of_partition).collect()
    }
}

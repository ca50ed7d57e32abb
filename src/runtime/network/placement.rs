//! Which process runs which partition. Every process works the placement out from the plan, and all get the same.

use std::ops::Range;

use super::endpoint::Network;
use super::message::{DRIVER, ProcessId};
use crate::plan::{Plan, StepId};

/// The process of each partition of each step. A stage's partitions are divided among the workers in equal ranges,
/// unless the stage must run on the driver.
pub struct Placement {
    local: ProcessId,
    /// For each step, the process of each partition, in ascending order.
    processes: Vec<Vec<ProcessId>>,
}

impl Placement {
    pub fn new(plan: &Plan, network: &Network) -> Self {
        let worker_count = network.worker_urls().len();
        let mut processes = vec![Vec::new(); plan.steps.len()];
        for stage in &plan.stages {
            let parallelism = plan.steps[stage.steps[0]].parallelism;
            let stage_processes = if stage.on_driver || worker_count == 0 {
                vec![DRIVER; parallelism]
            } else {
                (0..parallelism).map(|partition| 1 + partition * worker_count / parallelism).collect()
            };
            for &step in &stage.steps {
                processes[step] = stage_processes.clone();
            }
        }
        Self { local: network.process(), processes }
    }

    /// The process that runs a partition of a step.
    pub fn process(&self, step: StepId, partition: usize) -> ProcessId {
        self.processes[step][partition]
    }

    /// The partitions of a step that run on this process.
    pub fn local_partitions(&self, step: StepId) -> Range<usize> {
        let processes = &self.processes[step];
        let start = processes.partition_point(|process| *process < self.local);
        let end = processes.partition_point(|process| *process <= self.local);
        start..end
    }

    /// The processes other than this one that run partitions of a step.
    pub fn other_processes(&self, step: StepId) -> impl Iterator<Item = ProcessId> {
        self.distinct_processes(step).filter(|process| *process != self.local)
    }

    /// The process that has the reader of the source at `step`, which is the `source_index`th of the job's sources.
    ///
    /// Readers are spread over the processes from the last one backwards, because the first worker also runs all steps
    /// that have a single partition.
    pub fn reader_owner(&self, step: StepId, source_index: usize) -> ProcessId {
        let candidates: Vec<ProcessId> = self.distinct_processes(step).collect();
        candidates[candidates.len() - 1 - source_index % candidates.len()]
    }

    fn distinct_processes(&self, step: StepId) -> impl Iterator<Item = ProcessId> {
        self.processes[step].chunk_by(|left, right| left == right).map(|partitions| partitions[0])
    }
}

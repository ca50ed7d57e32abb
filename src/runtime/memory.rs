//! Divides the memory limit among state, micro-batches, and what operators hold in passing.

use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

use super::task::{Node, guard};
use crate::settings::Settings;
use crate::state::{MemoryBudget, SpillDisk};
use crate::{Error, Result};

/// State that cannot spill is borne up to this size under any limit.
const ALWAYS_BORNE: usize = 32 << 20;

/// Under a limit this small, what an allocator hoards would count for much from the start.
const TIGHT: u64 = 1 << 30;

/// Called when a limit is tight or state is over its share, so that the program can have its allocator hoard less.
pub static WHEN_SHORT: OnceLock<fn()> = OnceLock::new();

pub struct Memory {
    limit: usize,
    parallelism: usize,
    disk: Arc<SpillDisk>,
}

impl Memory {
    /// The limit holds for each process. `parallelism` is the most partitions that this one has of a stage.
    pub fn new(settings: &Settings, parallelism: usize) -> Self {
        let limit = settings.memory_limit.unwrap_or_else(|| available() / 2);
        WHEN_SHORT.get().into_iter().filter(|_| limit < TIGHT).for_each(|tell| tell());
        Self { limit: usize::try_from(limit).unwrap_or(usize::MAX), parallelism, disk: Arc::default() }
    }

    pub fn room(&self) -> MemoryBudget {
        MemoryBudget { bytes: self.limit / 4 / self.parallelism, disk: self.disk.clone() }
    }

    /// For the rows that other sites have sent.
    pub fn inbox(&self) -> MemoryBudget {
        MemoryBudget { bytes: self.micro_batch_bytes(), disk: self.disk.clone() }
    }

    /// The most that a source should give to one micro-batch.
    pub fn micro_batch_bytes(&self) -> usize {
        (self.limit / 8).max(1 << 20)
    }

    pub fn spilled_bytes(&self) -> u64 {
        self.disk.bytes_written()
    }

    /// Has each step spill its part of whatever is over half the limit, and some more, so that it is not
    /// asked again at once.
    pub fn enforce(&self, mut nodes: Vec<&mut Node>, pool: &rayon::ThreadPool) -> Result<()> {
        let held = |nodes: &[&mut Node]| nodes.iter().map(|node| node.operator.state_bytes()).sum::<usize>();
        let (before, allowed) = (held(&nodes), self.limit / 2);
        if before <= allowed {
            return Ok(());
        }
        WHEN_SHORT.get().into_iter().for_each(|tell| tell());
        let share = 0.75 * allowed as f64 / before as f64;
        let spill = |node: &mut &mut Node| match node.operator.state_bytes() {
            0 => Ok(()),
            bytes => guard(&node.name, || node.operator.spill((bytes as f64 * share) as usize, &self.disk)),
        };
        pool.install(|| nodes.par_iter_mut().try_for_each(spill))?;
        let after = held(&nodes);
        match nodes
            .iter()
            .max_by_key(|node| node.operator.state_bytes())
            .filter(|_| after > self.limit.max(ALWAYS_BORNE))
        {
            Some(largest) => {
                let message = format!(
                    "{} MB of state cannot go to disk, and the memory limit is {} MB",
                    after >> 20,
                    self.limit >> 20
                );
                Err(Error::failed(message).at(largest.name.as_ref()).help("raise --memory-limit"))
            }
            None => Ok(()),
        }
    }
}

/// The memory of the machine, or of the container if that is less. Only Linux tells.
fn available() -> u64 {
    let number = |text: &str| text.split_whitespace().next()?.parse::<u64>().ok();
    let read = |path: &str| std::fs::read_to_string(path).ok();
    let machine = read("/proc/meminfo")
        .and_then(|text| number(text.strip_prefix("MemTotal:")?))
        .map(|kilobytes| kilobytes << 10);
    let groups = read("/proc/self/cgroup").unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or("/");
    let limits = std::path::Path::new(own)
        .ancestors()
        .map(|group| format!("/sys/fs/cgroup{}/memory.max", group.display()));
    let limits = limits
        .chain(["/sys/fs/cgroup/memory/memory.limit_in_bytes".into()])
        .filter_map(|path| number(&read(&path)?));
    limits.chain([machine.unwrap_or(8 << 30)]).min().unwrap_or(0)
}

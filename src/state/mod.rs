//! What steps remember: key groups, runs, and the checkpoints that hold them.

pub mod checkpoint;
pub mod ipc;
mod key_group;
pub mod keyed;
mod run;
mod snapshot;
mod spill;

pub use key_group::{KEY_GROUPS, partition_by_key, shares_of};
pub use run::{Run, RunId, compact_views, merge_start};
pub use snapshot::{RestoredRun, RunLabel, RunOwner, StateSnapshot};
pub use spill::{MemoryBudget, SpillDisk};

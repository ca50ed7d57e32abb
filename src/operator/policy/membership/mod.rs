//! Applies the policies of a policy window: which rows each key's window holds, and when it fires or is evicted.
//!
//! This module sees only numbers. A row is its number in the log, and a key is its id.

mod checkpoint;
mod lru_list;
mod policies;
mod row_lists;

pub(super) use checkpoint::SavedWindow;
pub(super) use policies::{IncomingRow, WindowListener, WindowMembership};
pub use row_lists::Firing;

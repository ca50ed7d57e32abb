//! Lowers the window table functions `TUMBLE`, `HOP`, `CUMULATE` and `SESSION`, which assign rows to windows.
//!
//! The step that waits for the windows to close belongs to the aggregate, join, rank or `OVER` above.

mod assign;
mod changelog;
mod session;

pub use assign::TimeWindowInput;
pub use session::session_bound_fields;

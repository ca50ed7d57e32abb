//! Writes a Delta table. The shared sink of table formats writes the data files, and the code here adds them to the log.

mod add_actions;
mod create;
mod features;
mod log;
mod table;

pub use table::create_sink;

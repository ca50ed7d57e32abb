//! Every integration test, in one binary so that DataFusion is linked once.

mod api;
mod cli;
#[cfg(feature = "cluster")]
mod cluster;
mod command;
mod crashes;
mod expressions;
mod file_input;
mod file_output;
mod joins;
#[cfg(feature = "kafka")]
mod kafka;
mod logs;
mod page;
mod policy_windows;
mod statements;
mod streams;
mod tutorial;
mod updating;
mod windows;
#[cfg(feature = "cluster")]
mod workers;

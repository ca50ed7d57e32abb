//! Tests that span several formats. They use the formats through the same traits as connectors do.

mod file_statistics;
mod guesses;
pub(super) mod random_tables;
mod reading;
mod round_trip;
mod value_fuzz;
mod writing;

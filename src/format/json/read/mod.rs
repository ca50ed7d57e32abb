//! Reading JSON. [`framing`] finds the records of a file, [`tape`] parses each one, and [`decoder`] adds its values to
//! the columns.

mod arrow_baseline;
mod debezium_values;
mod decoder;
mod framing;
#[cfg(test)]
mod fuzz_tests;
mod infer;
mod options;
mod record_rows;
mod syntax;
mod tape;

pub use decoder::push_json_value;
pub use syntax::new_syntax;

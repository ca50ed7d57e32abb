//! Turns bytes into rows.

mod blocks;
mod column;
mod csv;
mod datetime;
mod decoded;
mod foreign;
#[cfg(test)]
mod fuzz;
mod guess;
#[cfg(test)]
mod guess_tests;
mod json;
mod message;
mod number;
pub mod parquet;
mod raw;
mod rows;
#[cfg(test)]
mod tests;
mod text;
mod types;
mod unpack;
mod warnings;

pub use blocks::{Block, Blocks, Offset, Opening, Span};
pub use decoded::{BadRecord, Decoded};
pub use guess::{Guess, column_of_texts};
pub use message::MessageDecoder;
pub(super) use number::is_null as is_null_word;
pub use text::{Inference, TextFormat};
pub use types::{conform, unite_fields};
pub use unpack::Input;
pub use warnings::Warnings;

use super::Format;

/// The option that inference sets on a table, so that its readers report what the sample did not show.
pub const INFERRED_OPTION: &str = "source.inferred-columns";

/// The longest record of a text format, in bytes.
const MAX_RECORD_BYTES: usize = 64 << 20;

/// How deep the objects and arrays of a JSON record may nest.
const MAX_DEPTH: usize = 128;

/// The most fields in a CSV record, and the most keys that inference gives to one JSON object.
const MAX_FIELDS: usize = 100_000;

/// The options of a format, without its prefix.
pub fn options(format: Format) -> &'static [&'static str] {
    match format {
        Format::Parquet => &[],
        Format::Csv => csv::OPTIONS,
        Format::Json => json::OPTIONS,
        Format::Raw => raw::OPTIONS,
        Format::DebeziumJson => json::DEBEZIUM_OPTIONS,
    }
}

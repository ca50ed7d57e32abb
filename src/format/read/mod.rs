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
mod raw;
mod rows;
#[cfg(test)]
mod tests;
mod text;
pub mod types;
mod unpack;
mod warnings;

pub use blocks::{BlockDecoder, BlockReader, BlockSpan, RecordBlock, RecordOffset};
pub use decoded::{BadRecord, DecodedRows};
pub use guess::{InferredType, parse_column};
pub use message::MessageDecoder;
pub(super) use number::is_null as is_null_word;
pub use text::{FileDecoder, SchemaInference};
pub use types::{convert_column, merge_fields};
pub use unpack::InputStream;
pub use warnings::FormatWarnings;

use super::FormatKind;

/// The option that inference sets on a table, so that its readers report what the sample did not show.
pub const INFERRED_OPTION: &str = "source.inferred-columns";

/// The longest record of a text format, in bytes.
const MAX_RECORD_BYTES: usize = 64 << 20;

/// How deep the objects and arrays of a JSON record may nest.
const MAX_DEPTH: usize = 128;

/// The most fields in a CSV record, and the most keys that inference gives to one JSON object.
const MAX_FIELDS: usize = 100_000;

/// The options of a format, without its prefix.
pub fn options(format: FormatKind) -> &'static [&'static str] {
    match format {
        FormatKind::Parquet => &[],
        FormatKind::Csv => csv::OPTIONS,
        FormatKind::Json => json::OPTIONS,
        FormatKind::Raw => raw::OPTIONS,
        FormatKind::DebeziumJson => json::DEBEZIUM_OPTIONS,
    }
}

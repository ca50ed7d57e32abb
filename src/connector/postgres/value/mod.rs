//! PostgreSQL's values as Arrow columns, and back.
//!
//! Rows travel in the layout of binary `COPY`. A value in them is binary where that is faster to read, and otherwise
//! the text that PostgreSQL prints for it. Logical replication sends only text, which every type has.

mod decode;
mod encode;
mod kind;
mod parse_binary;
mod parse_text;
mod raw_rows;
#[cfg(test)]
mod tests;

pub use decode::{ColumnDecoder, ValueEncoding};
pub use encode::{parameter_type, postgres_zone_name, value_writer};
pub use kind::ValueKind;
pub use raw_rows::{COPY_HEADER, COPY_TRAILER, FieldValues, RawRows};

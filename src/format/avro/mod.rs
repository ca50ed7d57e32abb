//! The `avro`, `avro-confluent` and `debezium-avro-confluent` formats.
//!
//! `arrow-avro` turns encoded values into Arrow columns and back. It reads a stream and trusts it, so a damaged record
//! would run into its neighbour. [`read`] therefore first walks each record with its writer's [`schema`], which checks
//! it, and passes on only the fields that the job reads. [`registry`] fetches and registers the schemas of messages.

mod binary;
mod codec;
mod confluent_format;
mod options;
mod plain_format;
mod read;
mod registry;
mod schema;
#[cfg(test)]
mod tests;
mod write;

pub use confluent_format::{AVRO_CONFLUENT, DEBEZIUM_AVRO_CONFLUENT};
pub use plain_format::AVRO;

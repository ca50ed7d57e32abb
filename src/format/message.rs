//! The traits for formats of messages, such as the keys and values of Kafka, which usually hold one record each.

use std::fmt::Debug;

use arrow::buffer::NullBuffer;
use arrow::datatypes::SchemaRef;

use super::decoded::BadRecord;
use crate::Result;
use crate::chunk::Chunk;
use crate::options::Options;

/// The part of a format that reads and writes messages. The keys of `options` start with the format's name.
pub trait MessageFormat {
    /// Prepares to decode messages into the columns of `schema`. `zone` is the session's time zone.
    fn decoder(&self, schema: SchemaRef, options: &Options, zone: &str) -> Result<Box<dyn MessageDecoder>>;

    /// Prepares to encode rows of `schema`.
    fn encoder(&self, schema: SchemaRef, options: &Options) -> Result<Box<dyn MessageEncoder>>;

    /// Whether a decoder finds columns by name, so that its schema may leave out those that a query does not read.
    /// Otherwise it finds them by position, and its schema must have them all.
    fn matches_columns_by_name(&self) -> bool;

    /// Whether a null message stands for a row of nulls. Otherwise it stands for no row.
    fn null_message_is_row(&self) -> bool;

    /// The most rows that a message usually decodes to.
    fn rows_per_message(&self) -> usize;
}

/// Decodes the messages of one table.
pub trait MessageDecoder: Debug + Send + Sync {
    /// Whether a message that cannot be read becomes a [`BadRecord`]. Otherwise it is an error.
    fn skips_bad_records(&self) -> bool;

    /// Decodes `messages` into one chunk. `describe_position` says, for errors and bad records, where the message
    /// with a given index was read.
    fn decode(
        &self,
        messages: &[&[u8]],
        describe_position: &dyn Fn(usize) -> String,
    ) -> Result<DecodedMessages>;
}

/// The rows of some messages.
#[derive(Debug)]
pub struct DecodedMessages {
    pub chunk: Chunk,
    /// For each row, the index of its message. An empty or skipped message has no row, except that in the `raw`
    /// format an empty message is an empty value. An update or a JSON array has several rows.
    pub message_indices: Vec<u32>,
    pub bad_records: Vec<BadRecord>,
}

/// Encodes each row of a table as a message of its own.
pub trait MessageEncoder: Debug + Send + Sync {
    fn encode(&self, chunk: &Chunk) -> Result<EncodedMessages>;
}

/// One message for each row of a chunk, all in one buffer.
#[derive(Debug)]
pub struct EncodedMessages {
    pub(super) bytes: Vec<u8>,
    /// Where each message starts in `bytes`, followed by where the last one ends.
    pub(super) offsets: Vec<usize>,
    /// The rows whose message is null.
    pub(super) nulls: Option<NullBuffer>,
}

impl EncodedMessages {
    /// The message for a row. `None` is a null message, which the `raw` format writes for a null value.
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return None;
        }
        Some(&self.bytes[self.offsets[row]..self.offsets[row + 1]])
    }
}

//! Writes each row as a message of its own, in any text format.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use crate::chunk::Chunk;
use crate::format::line_encoder::{LineEncoder, RowEncoder};
use crate::format::message::{EncodedMessages, MessageEncoder};
use crate::format::text::properties::TextProperties;
use crate::{Error, Result};

/// Encodes messages that are the lines of a text format, without their line feeds.
#[derive(Debug)]
pub struct TextMessageEncoder {
    lines: LineEncoder,
    /// Whether a null in the table's one column is written as a null message.
    writes_null_messages: bool,
}

impl TextMessageEncoder {
    pub fn new(
        properties: &TextProperties,
        schema: SchemaRef,
        row_encoder: Arc<dyn RowEncoder>,
    ) -> Result<Self> {
        if row_encoder.has_header() {
            let key = properties.option_key("header");
            return Err(Error::unsupported(format!("'{key}' in messages")).near(key));
        }
        let lines = LineEncoder::with_row_encoder(schema, row_encoder);
        Ok(Self { lines, writes_null_messages: properties.record_is_bare_value })
    }
}

impl MessageEncoder for TextMessageEncoder {
    fn encode(&self, chunk: &Chunk) -> Result<EncodedMessages> {
        let write_row = self.lines.row_writer(chunk)?;
        let mut bytes = Vec::new();
        let mut offsets = Vec::with_capacity(chunk.len() + 1);
        offsets.push(0);
        for row in 0..chunk.len() {
            write_row(row, &mut bytes)?;
            offsets.push(bytes.len());
        }
        let nulls = if self.writes_null_messages { chunk.batch.column(0).logical_nulls() } else { None };
        Ok(EncodedMessages { bytes, offsets, nulls })
    }
}

//! Decodes messages, such as Kafka's, in any text format.

use std::fmt;

use super::rows::RowCollector;
use super::syntax::{TextMessages, TextReader};
use crate::format::message::{DecodedMessages, MessageDecoder, WriterSchemas};
use crate::{Error, Result};

/// Decodes text messages. Nothing is detected in a message: CSV goes by position, with commas unless an option says
/// otherwise.
pub struct TextMessageDecoder {
    reader: TextReader,
}

impl TextMessageDecoder {
    pub fn new(reader: TextReader) -> Result<Self> {
        reader.syntax.check_message_options()?;
        Ok(Self { reader })
    }
}

impl MessageDecoder for TextMessageDecoder {
    fn skips_bad_records(&self) -> bool {
        self.reader.table.skips_bad_records
    }

    fn decode(
        &self,
        messages: &[&[u8]],
        _schemas: &WriterSchemas,
        describe_position: &dyn Fn(usize) -> String,
    ) -> Result<DecodedMessages> {
        let TextReader { table, syntax } = &self.reader;
        let encoding = syntax.charset().other_than_utf8();
        let mut message_options = syntax.message_parse_options(table);
        message_options.is_transcoded = encoding.is_some();
        let parse_options = vec![message_options; table.projection.len()];

        // With no limit on its rows, there is one chunk.
        let mut rows = RowCollector::new(table, &parse_options, usize::MAX, describe_position)?;
        syntax.decode_messages(table, TextMessages { messages, encoding }, &mut rows)?;
        let mut collected = rows.finish()?;
        let chunk = collected.chunks.pop().ok_or_else(|| Error::internal("decoding produced no chunk"))?;
        Ok(DecodedMessages {
            chunk,
            message_indices: collected.row_positions,
            bad_records: collected.bad_records,
        })
    }
}

impl fmt::Debug for TextMessageDecoder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("TextMessageDecoder").field(&self.reader.table.properties.name).finish()
    }
}

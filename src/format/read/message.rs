//! Decodes messages, such as Kafka's, that each hold one record.

use std::fmt;

use arrow::datatypes::SchemaRef;

use super::BadRecord;
use super::rows::Rows;
use super::text::{FileDecoder, Settings};
use super::{csv, json};
use crate::chunk::Chunk;
use crate::format::FormatKind;
use crate::options::Options;
use crate::{Error, Result};

/// Nothing is detected in a message: CSV goes by position, with commas unless an option says otherwise.
pub struct MessageDecoder(FileDecoder);

#[derive(Debug)]
pub struct DecodedMessages {
    pub chunk: Chunk,
    /// For each row, the index of its message. An empty or skipped message gives no row (but in `raw`
    /// an empty one is an empty value); an update or a JSON array gives several.
    pub message_indices: Vec<u32>,
    pub bad_records: Vec<BadRecord>,
}

impl MessageDecoder {
    /// `options` has keys such as `json.ignore-parse-errors`.
    pub fn new(format: FormatKind, schema: SchemaRef, options: &Options, zone: &str) -> Result<Self> {
        let columns = (0..schema.fields().len()).collect();
        let format = FileDecoder::new(format, schema, columns, options, zone)?;
        if matches!(&format.settings, Settings::Csv(csv) if csv.header == Some(true)) {
            return Err(Error::unsupported("'csv.header' for messages").near("csv.header"));
        }
        Ok(Self(format))
    }

    pub fn skips_bad_records(&self) -> bool {
        self.0.skips_bad_records()
    }

    /// `place` names the message with an index, for errors and bad records.
    pub fn decode(&self, messages: &[&[u8]], place: &dyn Fn(usize) -> String) -> Result<DecodedMessages> {
        let format = &self.0;
        let mut spelling = match &format.settings {
            Settings::Csv(csv) => csv.spelling(&format.spelling),
            _ => format.spelling.clone(),
        };
        let encoding = format.charset().other_than_utf8();
        spelling.transcoded = encoding.is_some();
        let mut rows = Rows::new(format, &vec![spelling; format.columns.len()], usize::MAX, place)?;
        let mut each = |decode: &mut dyn FnMut(&[u8], &mut Rows) -> Result<()>| {
            messages.iter().enumerate().try_for_each(|(index, message)| {
                rows.origin = index;
                decode(message, &mut rows)
            })
        };
        match &format.settings {
            Settings::Csv(settings) => {
                let table = csv::Table::by_position(format, settings, settings.dialect);
                let mut decoder = csv::Decoder::new(&table);
                each(&mut |message, rows| decoder.message(message, rows))?
            }
            Settings::Json(settings) => {
                let mut decoder = json::Decoder::new(*settings);
                each(&mut |message, rows| match encoding {
                    Some(encoding) => decoder.message(encoding.decode(message).0.as_bytes(), rows),
                    None => decoder.message(message, rows),
                })?
            }
            Settings::Raw(raw) => each(&mut |message, rows| raw.message(message, rows))?,
        }
        let mut rows = rows.finish()?;
        let chunk = rows.chunks.pop().ok_or_else(|| Error::internal("decoding gave no chunk"))?;
        Ok(DecodedMessages { chunk, message_indices: rows.origins, bad_records: rows.bad })
    }
}

impl fmt::Debug for MessageDecoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MessageDecoder").field(&self.0.format).finish()
    }
}

//! Writes each row as an Avro message: a bare record, or one framed with the id of its schema.

use super::records::AvroRecordEncoder;
use crate::chunk::Chunk;
use crate::format::avro::registry::frame::frame_for;
use crate::format::avro::registry::registration::SchemaRegistration;
use crate::format::message::{EncodedMessages, MessageEncoder};
use crate::{Error, Result};

/// Encodes the messages of one table.
#[derive(Debug)]
pub struct AvroMessageEncoder {
    pub records: AvroRecordEncoder,
    /// `None` for bare messages.
    pub registration: Option<SchemaRegistration>,
}

impl MessageEncoder for AvroMessageEncoder {
    fn poll_ready(&self) -> Result<bool> {
        match &self.registration {
            Some(registration) => Ok(registration.poll_id()?.is_some()),
            None => Ok(true),
        }
    }

    fn encode(&self, chunk: &Chunk) -> Result<EncodedMessages> {
        let mut frame = Vec::new();
        if let Some(registration) = &self.registration {
            let id =
                registration.poll_id()?.ok_or_else(|| Error::internal("a schema is not registered yet"))?;
            frame.extend(frame_for(id));
        }
        let records = self.records.encode(chunk)?;
        let mut bytes = Vec::with_capacity(records.bytes().len() + frame.len() * chunk.len());
        let mut offsets = Vec::with_capacity(chunk.len() + 1);
        offsets.push(0);
        for bounds in records.offsets().windows(2) {
            bytes.extend_from_slice(&frame);
            bytes.extend_from_slice(&records.bytes()[bounds[0]..bounds[1]]);
            offsets.push(bytes.len());
        }
        Ok(EncodedMessages { bytes, offsets, nulls: None })
    }
}

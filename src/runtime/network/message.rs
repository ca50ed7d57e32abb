//! The messages that the processes of a job send each other, and their encoding.
//!
//! A message has a small *content*, which is any serde value, and may have a large binary *body*. Its bytes are the
//! body, the content as JSON, an [`Envelope`] as JSON, and the envelope's length as four little-endian bytes. The body
//! comes first so that the rest is appended to it, and it is not copied.

use arrow::buffer::Buffer;
use serde::{Deserialize, Serialize};

use crate::plan::StepId;
use crate::{Error, Result};

/// One process of a job: [`DRIVER`], or a worker counted from 1.
pub type ProcessId = usize;

pub const DRIVER: ProcessId = 0;

/// A logical stream of messages. Those from one process on one channel arrive in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Channel {
    /// From the driver: the job's spec, and then its commands.
    Command,
    /// A worker's replies to commands.
    Reply,
    /// A worker's snapshot for a checkpoint. It is sent in the background, and so is not among the replies.
    Snapshot,
    /// The splits of this source that the receiver is to read.
    Assignment(StepId),
    /// The watermark state after one split of the present poll of a source.
    Watermark { source: StepId, split_index: usize },
    /// How far this source has come after a poll.
    SourceProgress(StepId),
    /// The rows that a stage sends, and then its end marker.
    Shuffle,
    /// The error with which a worker has failed.
    Failure,
}

/// Says who sent a message to whom.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Envelope {
    pub from: ProcessId,
    pub to: ProcessId,
    pub channel: Channel,
    body_length: usize,
}

/// The parts of a received message.
pub struct Message<'a> {
    pub envelope: Envelope,
    /// JSON.
    pub content: &'a [u8],
    pub body: Buffer,
}

/// Turns `body` into the bytes of a whole message.
pub fn encode_message(
    from: ProcessId,
    to: ProcessId,
    channel: Channel,
    content: &impl Serialize,
    body: Vec<u8>,
) -> Result<Vec<u8>> {
    let encode_error = |error: serde_json::Error| {
        Error::failed(format!("cannot tell the workers: {error}")).with_source(error)
    };
    let envelope = Envelope { from, to, channel, body_length: body.len() };
    let mut bytes = body;
    serde_json::to_writer(&mut bytes, content).map_err(encode_error)?;
    let envelope_start = bytes.len();
    serde_json::to_writer(&mut bytes, &envelope).map_err(encode_error)?;
    let envelope_length = (bytes.len() - envelope_start) as u32;
    bytes.extend(envelope_length.to_le_bytes());
    Ok(bytes)
}

pub fn decode_message(bytes: &Buffer) -> Result<Message<'_>> {
    let truncated = || unreadable_message_error("it is cut short");
    let (rest, envelope_length) = bytes.split_last_chunk().ok_or_else(truncated)?;
    let envelope_length = u32::from_le_bytes(*envelope_length) as usize;
    let envelope_start = rest.len().checked_sub(envelope_length).ok_or_else(truncated)?;
    let envelope: Envelope =
        serde_json::from_slice(&rest[envelope_start..]).map_err(unreadable_message_error)?;
    let content = rest.get(envelope.body_length..envelope_start).ok_or_else(truncated)?;
    Ok(Message { envelope, content, body: bytes.slice_with_length(0, envelope.body_length) })
}

pub fn unreadable_message_error(cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("a message between the job's processes cannot be read: {cause}"))
        .help("run the same build as the driver and as every worker")
}

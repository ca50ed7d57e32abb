//! Confluent's frame, which starts each message: a zero byte, and the id of the schema in four bytes, big-endian.

pub fn frame_for(id: u32) -> [u8; 5] {
    let mut frame = [0; 5];
    frame[1..].copy_from_slice(&id.to_be_bytes());
    frame
}

/// The id of a message's schema, and its record. `None` if the message has no frame.
#[inline]
pub fn split_frame(message: &[u8]) -> Option<(u32, &[u8])> {
    let (id, record) = message.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), record))
}

//! Reads the variable-length integers that Parquet's encodings and the Thrift compact protocol share.

/// Reads a ULEB128 varint, and advances `input` past it. `None` if it is truncated or longer than 10 bytes.
pub fn read_varint(input: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *input.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// Undoes the zigzag encoding, in which 0, -1, 1, -2 are written as 0, 1, 2, 3.
pub fn decode_zigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

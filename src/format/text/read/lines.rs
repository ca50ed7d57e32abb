//! Searches text for line ends and other single bytes.

/// The size of the whole records at the start of some text. Blank lines may count as records.
#[derive(Clone, Copy, Debug, Default)]
pub struct RecordPrefix {
    pub bytes: usize,
    pub records: usize,
}

/// A word with a 1 in each byte. Multiplying a byte by it repeats that byte eight times.
pub const ONE_IN_EACH_BYTE: u64 = u64::from_le_bytes([1; 8]);

/// The number of line feeds in `text`.
pub fn count_lines(text: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', text).count()
}

/// The position of the first byte at or after `start` that is `first` or `second`, or else the length of `text`.
///
/// It tests eight bytes at a time within one word (SWAR). Values are short, so this beats a vector search.
#[inline]
pub fn find_either(text: &[u8], start: usize, first: u8, second: u8) -> usize {
    // The lowest set bit of the result is the high bit of the word's first zero byte.
    let mark_zero_bytes = |word: u64| word.wrapping_sub(ONE_IN_EACH_BYTE) & !word & (ONE_IN_EACH_BYTE << 7);
    let mark_byte = |word: u64, byte: u8| mark_zero_bytes(word ^ (ONE_IN_EACH_BYTE * u64::from(byte)));
    let mut position = start;
    while let Some(bytes) = text[position..].first_chunk() {
        let word = u64::from_le_bytes(*bytes);
        let marks = mark_byte(word, first) | mark_byte(word, second);
        if marks != 0 {
            return position + marks.trailing_zeros() as usize / 8;
        }
        position += 8;
    }
    position + text[position..].iter().take_while(|byte| **byte != first && **byte != second).count()
}

/// Finds up to `max_lines` whole lines at the start of `text`. If the text `is_final`, its last line needs no line feed.
pub fn whole_lines(text: &[u8], is_final: bool, max_lines: usize) -> RecordPrefix {
    if max_lines < text.len()
        && let Some(line_feed) = memchr::memchr_iter(b'\n', text).nth(max_lines.saturating_sub(1))
    {
        return RecordPrefix { bytes: line_feed + 1, records: max_lines };
    }
    let terminated_bytes = memchr::memrchr(b'\n', text).map_or(0, |line_feed| line_feed + 1);
    let terminated_lines = count_lines(text);
    if is_final && terminated_bytes < text.len() {
        RecordPrefix { bytes: text.len(), records: terminated_lines + 1 }
    } else {
        RecordPrefix { bytes: terminated_bytes, records: terminated_lines }
    }
}

/// Iterates over the lines of `text`, without their line ends. What follows the last line feed is a line too,
/// even if it is empty.
pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', text).chain([text.len()]).map(move |end| {
        let line = &text[start..end];
        start = end + 1;
        line.strip_suffix(b"\r").unwrap_or(line)
    })
}

//! The fast path for splitting CSV records that have no quotes.
//!
//! As in simdjson, it marks the structural bytes of 64 bytes of text in a bitmap, with a loop that the compiler
//! vectorizes, and then jumps from one set bit to the next.

use super::dialect::{CsvDialect, CsvField, CsvRecord, MAX_FIELDS};

const WINDOW_BYTES: usize = 64;

/// Steps through the structural bytes of a text: its delimiters, line feeds and quotes.
pub struct BitmapSplitter<'a> {
    text: &'a [u8],
    delimiter: u8,
    /// The delimiter again if the dialect has no quote.
    quote: u8,
    /// The position in the text of the window that `unvisited` describes.
    window_start: usize,
    /// One bit for each structural byte of the window that has not been passed yet.
    unvisited: u64,
}

impl<'a> BitmapSplitter<'a> {
    /// Starts at the beginning of `text`. `None` for a dialect in which other bytes are special too.
    pub fn new(dialect: &CsvDialect, text: &'a [u8]) -> Option<Self> {
        let CsvDialect { delimiter, quote, escape: None, has_comments: false, is_padded: false } = *dialect
        else {
            return None;
        };
        if delimiter == b'\n' {
            return None;
        }
        let mut splitter =
            Self { text, delimiter, quote: quote.unwrap_or(delimiter), window_start: 0, unvisited: 0 };
        splitter.seek(0);
        Some(splitter)
    }

    /// Moves the window so that it starts at `position`.
    #[inline]
    pub fn seek(&mut self, position: usize) {
        let rest = self.text.get(position..).unwrap_or_default();
        self.window_start = position;
        self.unvisited = match rest.first_chunk() {
            Some(window) => self.structural_bits(window),
            // The last window is filled up with line feeds, so that a search stops at the end of the text.
            None => {
                self.structural_bits(&std::array::from_fn(|index| rest.get(index).copied().unwrap_or(b'\n')))
            }
        };
    }

    #[inline]
    fn structural_bits(&self, window: &[u8; WINDOW_BYTES]) -> u64 {
        let mut flags = [0; WINDOW_BYTES];
        for (flag, byte) in flags.iter_mut().zip(window) {
            *flag = u8::from((*byte == self.delimiter) | (*byte == b'\n') | (*byte == self.quote));
        }
        let (groups_of_eight, _) = flags.as_chunks::<8>();
        let mut bits = 0;
        for group in groups_of_eight.iter().rev() {
            // The top byte of this product holds the lowest bit of each of the eight bytes.
            let packed = u64::from_le_bytes(*group).wrapping_mul(0x0102_0408_1020_4080) >> 56;
            bits = bits << 8 | packed;
        }
        bits
    }

    /// Splits the record at `start`, where the splitter must be positioned, as [`CsvDialect::split_record`] would.
    ///
    /// Returns false for a record that has a quote, too many fields or no line feed. The caller must then split it in
    /// the general way, and [`Self::seek`] to its end.
    #[inline]
    pub fn split_record(&mut self, start: usize, record: &mut CsvRecord) -> bool {
        record.fields.clear();
        let mut field_start = start;
        while record.fields.len() < MAX_FIELDS {
            while self.unvisited == 0 {
                self.seek(self.window_start + WINDOW_BYTES);
            }
            let position = self.window_start + self.unvisited.trailing_zeros() as usize;
            // This clears the lowest set bit.
            self.unvisited &= self.unvisited - 1;
            match self.text.get(position) {
                Some(byte) if *byte == self.delimiter => {
                    record.fields.push(CsvField::plain(field_start, position))
                }
                Some(b'\n') => {
                    let has_carriage_return = self.text[field_start..position].ends_with(b"\r");
                    let field_end = if has_carriage_return { position - 1 } else { position };
                    record.fields.push(CsvField::plain(field_start, field_end));
                    record.start = start;
                    record.end = position + 1;
                    record.inner_line_feeds = 0;
                    record.syntax_error = None;
                    return true;
                }
                _ => return false,
            }
            field_start = position + 1;
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn finds_the_same_records_as_the_general_splitter() {
        let mut rng = StdRng::seed_from_u64(1);
        let mut records_compared = 0;
        for quote in [Some(b'"'), None].repeat(100) {
            let dialect =
                CsvDialect { delimiter: b';', quote, escape: None, has_comments: false, is_padded: false };
            let fragments = ["a", "é", ";", ";", "\n", "\r\n", "\r", "\"", &"long ".repeat(30)];
            let text: String =
                (0..rng.random_range(0..200)).map(|_| *fragments.choose(&mut rng).unwrap()).collect();
            let text = text.as_bytes();
            let mut splitter = BitmapSplitter::new(&dialect, text).unwrap();
            let mut actual = CsvRecord::default();
            let mut expected = CsvRecord::default();
            let mut start = 0;
            while start < text.len() {
                assert!(dialect.split_record(text, start, true, &mut expected));
                if splitter.split_record(start, &mut actual) {
                    assert_eq!(actual, expected);
                    records_compared += 1;
                } else {
                    splitter.seek(expected.end);
                }
                start = expected.end;
            }
        }
        assert!(records_compared > 2000);
    }
}

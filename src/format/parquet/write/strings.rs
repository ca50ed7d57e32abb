//! Encodes a column of texts: by a dictionary for as long as texts repeat, and then as they are.

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use parquet::basic::Encoding;
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::bit_packing::{packed_runs, width_of};
use super::column_chunk::ValueEncoder;
use crate::hash::{InternedStrings, StringInterner, ViewCache};

/// Fewer texts than this say too little of how often they repeat.
const TRIAL_ROWS: usize = 2048;
/// A dictionary of up to this many bytes is kept even if only a few of its texts have come twice so far.
const PATIENT_BYTES: usize = 1 << 20;
/// Longer texts are cut short in the statistics.
const BOUND_BYTES: usize = 64;

pub struct StringEncoder {
    /// Until it is given up.
    dictionary: Option<(ViewCache, StringInterner)>,
    /// The dictionary's page, the number of texts in it, and the number of rows that they stand for.
    entries: Vec<u8>,
    distinct: usize,
    coded: usize,
    /// The open page is one or the other.
    codes: Vec<u32>,
    plain: Vec<u8>,
    bounds: Option<[String; 2]>,
}

impl Default for StringEncoder {
    fn default() -> Self {
        let (entries, distinct, coded, codes, plain, bounds) = Default::default();
        Self { dictionary: Some(Default::default()), entries, distinct, coded, codes, plain, bounds }
    }
}

/// The first four bytes of a text, which order it among most others.
fn prefix(text: &str) -> u32 {
    u32::from_be_bytes(std::array::from_fn(|at| text.as_bytes().get(at).copied().unwrap_or(0)))
}

/// Appends these rows in the plain encoding, and widens the bounds to hold them.
fn append(
    texts: &StringViewArray,
    rows: impl Iterator<Item = usize>,
    out: &mut Vec<u8>,
    bounds: &mut Option<[String; 2]>,
) {
    let mut rows = rows.peekable();
    let Some(first) = rows.peek() else { return };
    let [least, greatest] = bounds.get_or_insert_with(|| [(); 2].map(|()| texts.value(*first).to_owned()));
    let (mut low, mut high) = (prefix(least), prefix(greatest));
    for row in rows {
        // A view holds its text's first four bytes, padded with zeros.
        let (text, start) = (texts.value(row), ((texts.views()[row] >> 32) as u32).swap_bytes());
        out.extend_from_slice(&(text.len() as u32).to_le_bytes());
        out.extend_from_slice(text.as_bytes());
        if start <= low && text < least.as_str() {
            text.clone_into(least);
            low = start;
        } else if start >= high && text > greatest.as_str() {
            text.clone_into(greatest);
            high = start;
        }
    }
}

/// A short text that is no less than this one, if there is any.
fn ceiling(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(BOUND_BYTES)];
    let raised =
        |(at, last): (usize, char)| Some(format!("{}{}", &start[..at], char::from_u32(last as u32 + 1)?));
    start
        .char_indices()
        .rev()
        .filter(|_| start.len() < text.len())
        .find_map(raised)
        .unwrap_or_else(|| text.into())
}

impl StringEncoder {
    fn repays(&self) -> bool {
        let most = if self.entries.len() <= PATIENT_BYTES { self.coded / 32 * 31 } else { self.coded / 2 };
        self.coded < TRIAL_ROWS || self.distinct <= most
    }
}

impl ValueEncoder for StringEncoder {
    fn add(&mut self, values: &ArrayRef) -> Result<()> {
        let texts = values.as_string_view();
        let Some((places, dictionary)) = &mut self.dictionary else {
            append(texts, 0..texts.len(), &mut self.plain, &mut self.bounds);
            return Ok(());
        };
        let InternedStrings { ids: numbers, new_rows: new } = places.intern(texts, dictionary)?;
        append(texts, new.iter().map(|row| *row as usize), &mut self.entries, &mut self.bounds);
        self.codes.extend(numbers.iter().map(|number| *number as u32));
        (self.distinct, self.coded) = (dictionary.len(), self.coded + texts.len());
        Ok(())
    }

    fn page_bytes(&self) -> usize {
        self.plain.len() + self.codes.len() * width_of(self.distinct as u64) as usize / 8
    }

    fn must_end_page(&self) -> bool {
        self.dictionary.is_some() && !self.repays()
    }

    fn end_page(&mut self, out: &mut Vec<u8>) -> Encoding {
        if self.dictionary.is_none() {
            out.append(&mut self.plain);
            return Encoding::PLAIN;
        }
        let width = width_of(self.distinct.saturating_sub(1) as u64).max(1);
        out.push(width as u8);
        packed_runs(&self.codes, width, out);
        self.codes.clear();
        if !self.repays() {
            self.dictionary = None;
        }
        Encoding::RLE_DICTIONARY
    }

    fn dictionary_bytes(&self) -> usize {
        self.entries.len()
    }

    fn take_dictionary(&mut self) -> Option<(Vec<u8>, usize)> {
        Some((std::mem::take(&mut self.entries), self.distinct))
    }

    fn statistics(&self, nulls: u64) -> Statistics {
        let Some([least, greatest]) = &self.bounds else {
            return Statistics::byte_array(None, None, None, Some(nulls), false);
        };
        let (low, high) = (&least[..least.floor_char_boundary(BOUND_BYTES)], ceiling(greatest));
        let [min, max] = [low, &high].map(|bound| Some(ByteArray::from(bound)));
        let statistics = ValueStatistics::new(min, max, None, Some(nulls), false);
        statistics.with_min_is_exact(low == least).with_max_is_exact(high == *greatest).into()
    }
}

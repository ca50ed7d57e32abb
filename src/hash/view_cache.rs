//! Numbers long texts by where they lie. Rows that were decoded from one entry of a Parquet dictionary, or copied
//! from one row by a join, share their text's place, so it is read only once.

use arrow::array::{Array, AsArray, StringViewArray, UInt32Array};
use arrow::buffer::Buffer;
use arrow::compute::take;
use arrow::error::ArrowError;

use super::string_interner::view_words;
use super::{InternedStrings, KeyTable, StringInterner};

/// Beyond either, it starts afresh with the next column.
const MOST_VIEWS: usize = 1 << 15;
const MOST_BYTES: usize = 4 << 20;

/// It stands before one dictionary.
pub struct ViewCache {
    /// Held so that no other text comes to lie there.
    buffers: Vec<Buffer>,
    views: KeyTable,
    /// For each of `views`, the number of its text.
    numbers: Vec<u32>,
}

impl Default for ViewCache {
    fn default() -> Self {
        Self { buffers: Vec::new(), views: KeyTable::new(2), numbers: Vec::new() }
    }
}

impl ViewCache {
    pub fn intern(
        &mut self,
        texts: &StringViewArray,
        dictionary: &mut StringInterner,
    ) -> Result<InternedStrings, ArrowError> {
        let buffers = texts.data_buffers();
        if buffers.is_empty() {
            return Ok(dictionary.intern(texts));
        }
        let are_same = buffers.len() == self.buffers.len()
            && buffers.iter().zip(&self.buffers).all(|(a, b)| a.ptr_eq(b));
        if !are_same || self.views.len() > MOST_VIEWS {
            *self = Self { buffers: buffers.to_vec(), views: self.views.successor(2), numbers: Vec::new() };
        }
        let (mut numbers, mut unmet) = (vec![0; texts.len()], Vec::new());
        self.views.number(&mut numbers, view_words(texts));
        for (row, view) in (0..).zip(&numbers) {
            if *view == self.numbers.len() + unmet.len() {
                unmet.push(row);
            }
        }
        let unmet = UInt32Array::from(unmet);
        let met = dictionary.intern(take(texts, &unmet, None)?.as_string_view());
        self.numbers.extend(met.ids.iter().map(|number| *number as u32));
        numbers.iter_mut().for_each(|view| *view = self.numbers[*view] as usize);
        if buffers.iter().map(Buffer::len).sum::<usize>() > MOST_BYTES {
            self.buffers.clear();
        }
        Ok(InternedStrings {
            ids: numbers,
            new_rows: met.new_rows.iter().map(|at| unmet.value(*at as usize)).collect(),
        })
    }
}

//! `SPLIT` and `SPLIT_INDEX`, which cut a string at a plain separator.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use crate::Result;
use crate::function::call::KernelCall;
use crate::function::definition::{Returns, STRING, ScalarDefinition, define};
use crate::function::param::Param::{Integer, Str};

const STRING_ARRAY: Returns = Returns::Computed(|_| Ok(DataType::new_list(DataType::Utf8View, true)));

pub static FUNCTIONS: &[ScalarDefinition] = &[
    define("split", &[Str, Str], STRING_ARRAY, split),
    define("split_index", &[Str, Str, Integer], STRING, split_index).memoized(),
];

/// An empty string has no fields, and an empty separator splits between all characters.
fn split(call: &KernelCall) -> Result<ArrayRef> {
    let strings = call.string_arg(0);
    let separators = call.string_arg(1);
    call.build_string_lists(|row, fields| {
        match (strings.get(row)?, separators.get(row)?) {
            ("", _) => {}
            (text, "") => fields.extend(text.split_inclusive(|_| true).map(Some)),
            (text, separator) => fields.extend(text.split(separator).map(Some)),
        }
        Some(())
    })
}

/// `SPLIT_INDEX(string, separator, index)`, with the index counted from 0. An empty string has no fields, and an
/// empty separator stands for any white space.
fn split_index(call: &KernelCall) -> Result<ArrayRef> {
    let separators = call.string_arg(1);
    let indices = call.integer_arg(2);
    let field_index =
        |row, text: &str| if text.is_empty() { None } else { usize::try_from(indices.get(row)?).ok() };
    if let Some(&[separator]) = separators.constant().map(str::as_bytes) {
        return call.build_substrings(|row, text| {
            let field = nth_field(text.as_bytes(), separator, field_index(row, text)?)?;
            text.get(field)
        });
    }
    call.build_substrings(|row, text| match separators.get(row)? {
        "" => text.split(char::is_whitespace).nth(field_index(row, text)?),
        separator => text.split(separator).nth(field_index(row, text)?),
    })
}

/// The range of the field at `index`, for a separator of one byte.
///
/// This tests eight bytes at a time in an integer (SWAR). Fields are short, so a `memchr` that restarts for each would
/// spend its time starting.
#[inline]
fn nth_field(text: &[u8], separator: u8, index: usize) -> Option<Range<usize>> {
    let (words, tail) = text.as_chunks::<8>();
    let pad_tail = || std::array::from_fn(|offset| tail.get(offset).copied().unwrap_or(!separator));
    let mut fields_to_skip = index;
    let mut field_start = 0;
    for (word_index, word) in words.iter().copied().chain(std::iter::once_with(pad_tail)).enumerate() {
        let mut separator_bits = matching_bytes(word, separator);
        while separator_bits != 0 {
            let position = word_index * 8 + separator_bits.trailing_zeros() as usize / 8;
            if fields_to_skip == 0 {
                return Some(field_start..position);
            }
            fields_to_skip -= 1;
            field_start = position + 1;
            separator_bits &= separator_bits - 1;
        }
    }
    if fields_to_skip == 0 { Some(field_start..text.len()) } else { None }
}

/// A little-endian word with the top bit set in each byte where `word` has `byte`, and no other bit.
#[inline]
fn matching_bytes(word: [u8; 8], byte: u8) -> u64 {
    const LOW_SEVEN_BITS: u64 = u64::from_ne_bytes([0x7f; 8]);
    let differences = u64::from_le_bytes(word) ^ u64::from_ne_bytes([byte; 8]);
    // The addition carries into a byte's top bit if any of its low bits is set, and never into the next byte.
    let nonzero_bytes = ((differences & LOW_SEVEN_BITS) + LOW_SEVEN_BITS) | differences;
    !(nonzero_bytes | LOW_SEVEN_BITS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_found_on_both_sides_of_a_word_boundary() {
        for separator_mask in 0..1_u32 << 11 {
            let length = separator_mask % 7 + 11;
            let char_at = |position: u32| if separator_mask >> (position % 11) & 1 == 1 { '/' } else { '.' };
            let text: String = (0..length).map(char_at).collect();
            for index in 0..6 {
                let field = nth_field(text.as_bytes(), b'/', index).map(|range| &text[range]);
                assert_eq!(field, text.split('/').nth(index), "{text} {index}");
            }
        }
    }
}

//! The functions of text. Positions count characters, from 1.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewBuilder, ListBuilder, StringArray, StringViewArray, StringViewBuilder,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Int32Type};
use memchr::memmem::Finder;

use crate::Result;
use crate::function::builtin::Param::{Bytes, Integer, Text};
use crate::function::builtin::{BOOLEAN, Definition, INT, Returns, STRING, define};
use crate::function::call::{Arg, Call};

pub const STRINGS: Returns = Returns::By(|_| Ok(DataType::new_list(DataType::Utf8View, true)));

pub static CONCAT: Definition = define("concat", &[Text], STRING, concat).repeating();

/// The character of a Unicode code point.
pub static CHARACTER: Definition = define("character_of", &[Integer], STRING, character);

pub static ALL: &[Definition] = &[
    define("char_length", &[Text], INT, char_length),
    define("character_length", &[Text], INT, char_length),
    define("lower", &[Text], STRING, |call| recase(call, u8::to_ascii_lowercase, str::to_lowercase)),
    define("upper", &[Text], STRING, |call| recase(call, u8::to_ascii_uppercase, str::to_uppercase)),
    define("initcap", &[Text], STRING, initcap).memoized(),
    define("concat_ws", &[Text, Text], STRING, concat_ws).repeating(),
    define("substring", &[Text, Integer, Integer], STRING, substring).optional(1),
    define("substr", &[Text, Integer, Integer], STRING, substring).optional(1),
    define("left", &[Text, Integer], STRING, left),
    define("right", &[Text, Integer], STRING, right),
    define("locate", &[Text, Text, Integer], INT, |call| locate(call, 1, 0)).optional(1),
    define("instr", &[Text, Text], INT, |call| locate(call, 0, 1)),
    define("overlay", &[Text, Text, Integer, Integer], STRING, overlay).optional(1),
    define("replace", &[Text, Text, Text], STRING, replace),
    define("repeat", &[Text, Integer], STRING, repeat),
    define("lpad", &[Text, Integer, Text], STRING, |call| pad(call, true)),
    define("rpad", &[Text, Integer, Text], STRING, |call| pad(call, false)),
    define("split_index", &[Text, Text, Integer], STRING, split_index).memoized(),
    define("split", &[Text, Text], STRINGS, split),
    define("startswith", &[Text, Text], BOOLEAN, |call| test(call, |text, start| text.starts_with(start))),
    define("endswith", &[Text, Text], BOOLEAN, |call| test(call, |text, end| text.ends_with(end))),
    define("ascii", &[Text], INT, ascii),
    define("chr", &[Integer], STRING, chr),
    define("elt", &[Integer, Text], STRING, elt).repeating(),
    define("as_varchar", &[Text, Integer], STRING, left),
    define("as_char", &[Text, Integer], STRING, |call| pad(call, false)),
    define("as_varbinary", &[Bytes, Integer], Returns::Like(0), |call| fit_bytes(call, false)),
    define("as_binary", &[Bytes, Integer], Returns::Like(0), |call| fit_bytes(call, true)),
];

#[inline]
pub fn length(text: &str) -> i64 {
    (if text.is_ascii() { text.len() } else { text.chars().count() }) as i64
}

/// The first `count` characters, and the rest.
#[inline]
fn cut(text: &str, count: i64) -> (&str, &str) {
    let count = count.clamp(0, text.len() as i64) as usize;
    if text.as_bytes()[..count].is_ascii() {
        return text.split_at(count);
    }
    text.split_at(text.char_indices().nth(count).map_or(text.len(), |(at, _)| at))
}

fn char_length(call: &Call) -> Result<ArrayRef> {
    let texts = call.args[0].as_string_view();
    Ok(Arc::new(arrow::array::Int32Array::from_unary(texts, |text| length(text) as i32)))
}

fn recase(call: &Call, ascii: impl Fn(&u8) -> u8, unicode: fn(&str) -> String) -> Result<ArrayRef> {
    if let Some(recased) = recased_ascii(call.args[0].as_string_view(), ascii) {
        return Ok(Arc::new(recased));
    }
    let texts = call.text(0);
    call.written(|row, out| texts.get(row).map(|text| *out = unicode(text)))
}

/// All the bytes in one pass. None unless they are ASCII and fit in one buffer.
fn recased_ascii(texts: &StringViewArray, recase: impl Fn(&u8) -> u8) -> Option<StringViewArray> {
    let total = i32::try_from(texts.lengths().map(u64::from).sum::<u64>()).ok()?;
    let (mut bytes, mut offsets) =
        (Vec::with_capacity(total as usize + 16), Vec::with_capacity(texts.len() + 1));
    offsets.push(0);
    for (row, view) in texts.views().iter().enumerate() {
        let (start, length) = (bytes.len(), *view as u32 as usize);
        // A copy of a fixed size needs no branch on the length.
        match length {
            ..=12 => bytes.extend_from_slice(&(view >> 32).to_le_bytes()),
            _ => bytes.extend_from_slice(texts.value(row).as_bytes()),
        }
        bytes.truncate(start + length);
        offsets.push(bytes.len() as i32);
    }
    bytes.is_ascii().then(|| bytes.iter_mut().for_each(|byte| *byte = recase(byte)))?;
    let recased =
        StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), texts.nulls().cloned());
    Some(StringViewArray::from(&recased.ok()?))
}

/// A word is a run of ASCII letters and digits.
fn initcap(call: &Call) -> Result<ArrayRef> {
    let texts = call.text(0);
    call.written(|row, out| {
        let mut within = false;
        for letter in texts.get(row)?.chars() {
            out.push(if within { letter.to_ascii_lowercase() } else { letter.to_ascii_uppercase() });
            within = letter.is_ascii_alphanumeric();
        }
        Some(())
    })
}

fn texts_from<'c>(call: &'c Call, first: usize) -> Vec<Arg<&'c StringViewArray>> {
    (first..call.args.len()).map(|position| call.text(position)).collect()
}

fn concat(call: &Call) -> Result<ArrayRef> {
    let parts = texts_from(call, 0);
    call.written(|row, out| parts.iter().try_for_each(|part| part.get(row).map(|part| out.push_str(part))))
}

fn concat_ws(call: &Call) -> Result<ArrayRef> {
    let (separators, parts) = (call.text(0), texts_from(call, 1));
    call.written(|row, out| {
        let separator = separators.get(row)?;
        for (position, part) in parts.iter().filter_map(|part| part.get(row)).enumerate() {
            out.extend([if position > 0 { separator } else { "" }, part]);
        }
        Some(())
    })
}

fn substring(call: &Call) -> Result<ArrayRef> {
    let (starts, counts) = (call.integer(1), call.integer_or(2, i64::MAX));
    call.parts(|row, text| {
        let (start, count) = (starts.get(row)?, counts(row).filter(|count| *count >= 0)?);
        let skipped = if start < 0 { length(text) + start } else { (start - 1).max(0) };
        Some(cut(cut(text, skipped).1, if skipped < 0 { 0 } else { count }).0)
    })
}

fn left(call: &Call) -> Result<ArrayRef> {
    let counts = call.integer(1);
    call.parts(|row, text| Some(cut(text, counts.get(row)?).0))
}

fn right(call: &Call) -> Result<ArrayRef> {
    let counts = call.integer(1);
    call.parts(|row, text| Some(cut(text, length(text) - counts.get(row)?.max(0)).1))
}

fn locate(call: &Call, text: usize, sought: usize) -> Result<ArrayRef> {
    let (texts, sought, starts) = (call.text(text), call.text(sought), call.integer_or(2, 1));
    call.numbers::<Int32Type>(|row| {
        let (text, sought) = (texts.get(row)?, sought.get(row)?);
        let (skipped, rest) = cut(text, starts(row)?.saturating_sub(1));
        if sought.is_empty() {
            return Some(1);
        }
        Some(rest.find(sought).map_or(0, |at| length(&text[..skipped.len() + at]) as i32 + 1))
    })
}

fn overlay(call: &Call) -> Result<ArrayRef> {
    let (texts, inserts, starts, counts) =
        (call.text(0), call.text(1), call.integer(2), call.integer_or(3, 0));
    call.written(|row, out| {
        let (text, insert, start) = (texts.get(row)?, inserts.get(row)?, starts.get(row)?);
        let count = if call.args.len() > 3 { counts(row)? } else { length(insert) };
        if (1..=length(text)).contains(&start) {
            let (before, rest) = cut(text, start - 1);
            out.extend([before, insert, cut(rest, count).1]);
        } else {
            out.push_str(text);
        }
        Some(())
    })
}

fn replace(call: &Call) -> Result<ArrayRef> {
    let (texts, olds, news) = (call.text(0), call.text(1), call.text(2));
    if let (Some(&[old]), Some("")) = (olds.constant().map(str::as_bytes), news.constant())
        && let Some(shorter) = without_byte(call.args[0].as_string_view(), old)
    {
        return Ok(Arc::new(shorter));
    }
    let finder = olds.constant().filter(|old| !old.is_empty()).map(Finder::new);
    call.try_written(|row, out| {
        let (text, old, new) = (texts.get(row)?, olds.get(row)?, news.get(row)?);
        let mut done = 0;
        let step = |at: usize| {
            out.extend([&text[std::mem::replace(&mut done, at + old.len())..at], new]);
            call.check_growth(text, out)
        };
        let outcome = match &finder {
            Some(finder) => finder.find_iter(text.as_bytes()).try_for_each(step),
            None => text.match_indices(old).map(|(at, _)| at).try_for_each(step),
        };
        out.push_str(&text[done..]);
        Some(outcome)
    })
}

/// Removes an ASCII character, with no branch for each byte. None if the batch is too large for one buffer.
fn without_byte(texts: &StringViewArray, unwanted: u8) -> Option<StringViewArray> {
    let total = i32::try_from(texts.lengths().map(u64::from).sum::<u64>()).ok()?;
    let (mut bytes, mut end) = (vec![0; total as usize], 0);
    let mut offsets = Vec::with_capacity(texts.len() + 1);
    offsets.push(0);
    for text in texts.bytes_iter() {
        for &byte in text {
            bytes[end] = byte;
            end += usize::from(byte != unwanted);
        }
        offsets.push(end as i32);
    }
    bytes.truncate(end);
    let shorter =
        StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), texts.nulls().cloned());
    Some(StringViewArray::from(&shorter.ok()?))
}

fn repeat(call: &Call) -> Result<ArrayRef> {
    let (texts, counts) = (call.text(0), call.integer(1));
    call.try_written(|row, out| {
        let (text, count) = (texts.get(row)?, counts.get(row)?.max(0) as usize);
        let count = if text.is_empty() { 0 } else { count };
        Some(
            call.check_size(text.len().saturating_mul(count))
                .map(|()| out.extend(std::iter::repeat_n(text, count))),
        )
    })
}

fn pad(call: &Call, before: bool) -> Result<ArrayRef> {
    let (texts, counts, fills) = (call.text(0), call.integer(1), call.text_or(2, " "));
    call.try_written(|row, out| {
        let (count, fill) =
            (counts.get(row).filter(|count| *count >= 0)?, fills(row).filter(|fill| !fill.is_empty())?);
        let text = cut(texts.get(row)?, count).0;
        Some(call.check_size(count as usize).map(|()| {
            out.push_str(if before { "" } else { text });
            out.extend(fill.chars().cycle().take((count - length(text)) as usize));
            out.push_str(if before { text } else { "" });
        }))
    })
}

fn split_index(call: &Call) -> Result<ArrayRef> {
    let (separators, indexes) = (call.text(1), call.integer(2));
    let index = |row, text: &str| usize::try_from(indexes.get(row)?).ok().filter(|_| !text.is_empty());
    if let Some(&[separator]) = separators.constant().map(str::as_bytes) {
        return call.parts(|row, text| text.get(nth_field(text.as_bytes(), separator, index(row, text)?)?));
    }
    call.parts(|row, text| match separators.get(row)? {
        "" => text.split(char::is_whitespace).nth(index(row, text)?),
        separator => text.split(separator).nth(index(row, text)?),
    })
}

/// Looks at eight bytes at a time. Fields are short, so a search that restarts for each would spend its time starting.
#[inline]
fn nth_field(text: &[u8], separator: u8, mut index: usize) -> Option<std::ops::Range<usize>> {
    const LOW_BITS: u64 = u64::from_ne_bytes([0x7f; 8]);
    let (words, tail) = text.as_chunks::<8>();
    let last = std::iter::once_with(|| std::array::from_fn(|at| tail.get(at).copied().unwrap_or(!separator)));
    let mut start = 0;
    for (position, word) in words.iter().copied().chain(last).enumerate() {
        let differences = u64::from_le_bytes(word) ^ u64::from_ne_bytes([separator; 8]);
        let mut hits = !(((differences & LOW_BITS) + LOW_BITS) | differences | LOW_BITS);
        while hits != 0 {
            let at = position * 8 + hits.trailing_zeros() as usize / 8;
            if index == 0 {
                return Some(start..at);
            }
            (index, start, hits) = (index - 1, at + 1, hits & (hits - 1));
        }
    }
    (index == 0).then_some(start..text.len())
}

/// An array of texts for each row. `each` appends them, or returns None for null before it appends any.
pub fn text_lists(
    call: &Call,
    mut each: impl FnMut(usize, &mut StringViewBuilder) -> Option<()>,
) -> Result<ArrayRef> {
    let mut lists = ListBuilder::new(StringViewBuilder::new());
    for row in 0..call.rows {
        let valid = each(row, lists.values()).is_some();
        lists.append(valid);
    }
    Ok(Arc::new(lists.finish()))
}

fn split(call: &Call) -> Result<ArrayRef> {
    let (texts, separators) = (call.text(0), call.text(1));
    text_lists(call, |row, parts| {
        match (texts.get(row)?, separators.get(row)?) {
            ("", _) => {}
            (text, "") => parts.extend(text.split_inclusive(|_| true).map(Some)),
            (text, separator) => parts.extend(text.split(separator).map(Some)),
        }
        Some(())
    })
}

fn test(call: &Call, test: impl Fn(&str, &str) -> bool) -> Result<ArrayRef> {
    let (texts, others) = (call.text(0), call.text(1));
    call.flags(|row| Some(test(texts.get(row)?, others.get(row)?)))
}

/// The first byte, which Java takes as signed.
fn ascii(call: &Call) -> Result<ArrayRef> {
    let texts = call.text(0);
    call.numbers::<Int32Type>(|row| {
        Some(texts.get(row)?.bytes().next().map_or(0, |byte| (byte as i8).into()))
    })
}

fn chr(call: &Call) -> Result<ArrayRef> {
    let codes = call.integer(0);
    call.written(|row, out| {
        codes.get(row).map(|code| out.extend((code >= 0).then_some(char::from(code as u8))))
    })
}

fn character(call: &Call) -> Result<ArrayRef> {
    let codes = call.integer(0);
    call.written(|row, out| {
        out.push(char::from_u32(codes.get(row)?.try_into().ok()?)?);
        Some(())
    })
}

fn elt(call: &Call) -> Result<ArrayRef> {
    let (indexes, choices) = (call.integer(0), texts_from(call, 1));
    call.written(|row, out| {
        let index = usize::try_from(indexes.get(row)?).ok()?.checked_sub(1)?;
        choices.get(index)?.get(row).map(|choice| out.push_str(choice))
    })
}

fn fit_bytes(call: &Call, padded: bool) -> Result<ArrayRef> {
    let size = call.integer(1).constant().unwrap_or_default().max(0) as usize;
    call.check_size(if padded { size } else { 0 })?;
    let (mut fitted, mut buffer) = (BinaryViewBuilder::with_capacity(call.rows), Vec::new());
    for bytes in call.column(0)?.as_binary_view() {
        buffer.clear();
        buffer.extend(bytes.unwrap_or_default().iter().take(size));
        buffer.resize(if padded { size } else { buffer.len() }, 0);
        fitted.append_option(bytes.and(Some(&buffer)));
    }
    Ok(Arc::new(fitted.finish()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_found_on_both_sides_of_a_word_boundary() {
        for bits in 0..1_u32 << 11 {
            let text: String =
                (0..bits % 7 + 11).map(|at| if bits >> (at % 11) & 1 == 1 { '/' } else { '.' }).collect();
            for index in 0..6 {
                let found = nth_field(text.as_bytes(), b'/', index).map(|range| &text[range]);
                assert_eq!(found, text.split('/').nth(index), "{text} {index}");
            }
        }
    }
}

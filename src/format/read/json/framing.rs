//! Finds the records of a JSON file.

use std::ops::Range;

use crate::Result;
use crate::format::read::text::{Cut, count_lines, cut_lines, lines};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// A record on each line, so that a broken one cannot take the next along.
    Lines,
    /// Several records may share a line, and none goes on in the next.
    Packed,
    /// The file is one array of records.
    Array,
    /// Records follow each other, each spread over lines.
    Spread,
}

impl Framing {
    pub fn of(sample: &[u8]) -> Self {
        let sample = sample.trim_ascii_start();
        // An empty object is one line in any layout.
        let mut opening = lines(sample).skip_while(|line| line.trim_ascii() == b"{}");
        match (opening.next().unwrap_or_default().trim_ascii(), opening.next().unwrap_or_default()) {
            ([b'[', rest @ ..], _) if matches!(rest.trim_ascii_start(), [] | [b'{' | b']', ..]) => {
                Self::Array
            }
            (b"{", [] | [b' ' | b'\t' | b'"' | b'}', ..]) => Self::Spread,
            ([b'{', .., b',' | b'{' | b'['], [b' ' | b'\t' | b'"', ..]) => Self::Spread,
            _ if has_packed_line(sample) => Self::Packed,
            _ => Self::Lines,
        }
    }

    /// The next record from `from`, as [`next_value`] gives it.
    fn next_record(self, text: &[u8], from: usize, ended: bool) -> Option<Range<usize>> {
        if self == Self::Packed { next_in_line(text, from, ended) } else { next_value(text, from, ended) }
    }

    pub fn cut(self, text: &[u8], ended: bool, most: usize) -> Cut {
        if self == Self::Lines {
            return cut_lines(text, ended, most);
        }
        let mut cut = Cut::default();
        while cut.records < most {
            match self.next_record(text, cut.bytes, ended) {
                Some(value) if value.is_empty() => return Cut { bytes: text.len(), ..cut },
                Some(value) => cut = Cut { bytes: value.end, records: cut.records + 1 },
                None => break,
            }
        }
        cut
    }

    /// Calls `visit` on each whole record, with the line that it starts in.
    pub fn each(
        self,
        text: &[u8],
        ended: bool,
        mut visit: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        if self == Self::Lines {
            let whole = if ended { text } else { &text[..cut_lines(text, false, usize::MAX).bytes] };
            let mut records = lines(whole).enumerate().filter(|(_, line)| !line.trim_ascii().is_empty());
            return records.try_for_each(|(line, record)| visit(line, record));
        }
        let (mut line, mut last) = (0, 0..0);
        while let Some(value) = self.next_record(text, last.end, ended).filter(|value| !value.is_empty()) {
            line += count_lines(&text[last.start..value.start]);
            visit(line, &text[value.clone()])?;
            last = value;
        }
        Ok(())
    }
}

/// Whether an object follows another on some line.
fn has_packed_line(text: &[u8]) -> bool {
    let mut searched = 0;
    for close in memchr::memchr_iter(b'}', text) {
        let next = text[close + 1..].iter().find(|byte| !matches!(byte, b' ' | b'\t'));
        if next != Some(&b'{') || close < searched {
            continue;
        }
        // The braces may stand within a string.
        let line = memchr::memrchr(b'\n', &text[..close]).map_or(0, |end| end + 1);
        searched = memchr::memchr(b'\n', &text[close..]).map_or(text.len(), |end| close + end);
        let first = next_in_line(&text[..searched], line, false);
        if first.is_some_and(|first| text[first.end..searched].trim_ascii_start().starts_with(b"{")) {
            return true;
        }
    }
    false
}

/// As [`next_value`], but an object ends with its line at the latest, and anything else is the rest of its line.
fn next_in_line(text: &[u8], from: usize, ended: bool) -> Option<Range<usize>> {
    let start = text.len() - text[from..].trim_ascii_start().len();
    let is_object = text.get(start) == Some(&b'{');
    let mut depth = 0usize;
    let mut in_string = false;
    let mut escaped = false;
    for (at, byte) in (start..).zip(&text[start..]) {
        match byte {
            b'\n' => return Some(start..at),
            _ if !is_object => {}
            _ if escaped => escaped = false,
            b'"' => in_string = !in_string,
            b'\\' => escaped = in_string,
            _ if in_string => {}
            b'{' => depth += 1,
            b'}' if depth == 1 => return Some(start..at + 1),
            b'}' => depth -= 1,
            _ => {}
        }
    }
    (ended || start == text.len()).then_some(start..text.len())
}

/// The next value from `from`, which is empty if only punctuation is left, or `None` if it may go on
/// beyond the text.
fn next_value(text: &[u8], from: usize, ended: bool) -> Option<Range<usize>> {
    let between = |byte: &&u8| byte.is_ascii_whitespace() || matches!(byte, b',' | b'[' | b']');
    let start = from + text[from..].iter().take_while(between).count();
    let (mut at, mut depth) = (start, 0usize);
    while let Some(byte) = text.get(at) {
        match byte {
            b',' | b']' | b'\n' if depth == 0 => return Some(start..at),
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth <= 1 => return Some(start..at + 1),
            b'}' | b']' => depth -= 1,
            b'"' => {
                at += 1;
                while let Some(byte) = text.get(at).filter(|byte| !matches!(byte, b'"' | b'\n')) {
                    at += 1 + usize::from(*byte == b'\\');
                }
            }
            _ => {}
        }
        at += 1;
    }
    (ended || start == text.len()).then_some(start..text.len())
}

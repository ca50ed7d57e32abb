//! The first records of a CSV file under each delimiter that it may have, and the choice among those.

use foldhash::{HashMap, HashSet};

use super::Settings;
use super::dialect::{Dialect, Field, Record};
use crate::format::DETECTED_DELIMITERS;
use crate::format::read::blocks::Sample;

/// A header is among this many records from the start.
pub const HEADER_RECORDS: usize = 20;

/// Calls `visit` on the records from `start` that are not blank, until it returns false.
pub fn scan(dialect: Dialect, sample: &Sample, start: usize, mut visit: impl FnMut(&Record) -> bool) {
    let mut record = Record { end: start, ..Record::default() };
    while record.end < sample.text.len() && dialect.split(&sample.text, record.end, sample.ended, &mut record)
    {
        if !record.is_blank(&sample.text) && !visit(&record) {
            break;
        }
    }
}

/// The name of a column that no header names.
pub fn unnamed(index: usize) -> String {
    format!("column{}", index + 1)
}

/// The first records of a file under one dialect.
pub struct Opening<'a> {
    pub dialect: Dialect,
    pub sample: &'a Sample,
    /// After any `sep=` line.
    pub start: usize,
    pub records: Vec<Record>,
}

/// The commonest number of fields in an opening.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct UsualWidth {
    /// How many well-formed records have that many fields.
    pub records: usize,
    pub fields: usize,
}

/// How a field reads in its column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    /// As a number, a date or anything else that is not a string.
    Typed,
    /// As a date, once other rows have told its day from its month.
    AmbiguousDate,
    Text,
    Misfit,
}

/// What speaks for a delimiter, the weightiest first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Evidence {
    /// Most records have as many fields as the table takes.
    pub fits: bool,
    /// Most records have the same number of fields, and more than one.
    pub splits: bool,
    even_records: usize,
    /// Records in which every field converts, and no bare text holds another of the delimiters.
    clean_records: usize,
    typed_fields: usize,
    /// Settles a tie. Text seldom holds a tab, and the comma is the format's default.
    preference: u8,
}

impl<'a> Opening<'a> {
    pub fn new(dialect: Dialect, sample: &'a Sample, start: usize) -> Self {
        let mut records = Vec::new();
        scan(dialect, sample, start, |record| {
            records.push(record.clone());
            records.len() < 2 * HEADER_RECORDS
        });
        Self { dialect, sample, start, records }
    }

    /// One for each delimiter that the file may have. If there are several, the comma's is the first.
    pub fn candidates(settings: &Settings, sample: &'a Sample) -> Vec<Self> {
        let with = |delimiter, start| {
            let opening = Self::new(Dialect { delimiter, ..settings.dialect }, sample, start);
            if settings.detects_padding && !sample.is_sink_output {
                opening.with_padding_detected()
            } else {
                opening
            }
        };
        match sample.text[..] {
            [b's', b'e', b'p', b'=', named @ (b',' | b';' | b'\t' | b'|'), b'\r' | b'\n', ..] => {
                vec![with(if settings.detects_delimiter { named } else { settings.dialect.delimiter }, 5)]
            }
            _ if settings.detects_delimiter => DETECTED_DELIMITERS
                .into_iter()
                .filter(|delimiter| {
                    ![settings.dialect.quote, settings.dialect.escape].contains(&Some(*delimiter))
                })
                .map(|delimiter| with(delimiter, 0))
                .filter(|opening| {
                    opening.is_comma() || opening.records.iter().any(|row| row.fields.len() > 1)
                })
                .collect(),
            _ => vec![with(settings.dialect.delimiter, 0)],
        }
    }

    pub fn is_comma(&self) -> bool {
        self.dialect.delimiter == b','
    }

    /// Takes the space for padding if one comes before every bare value but the first of a record.
    fn with_padding_detected(self) -> Self {
        let text = &self.sample.text;
        let starts_with_space = |field: &Field| !field.quoted && text.get(field.start) == Some(&b' ');
        if self.records.len() < 2 || !self.records[0].fields.iter().skip(1).any(starts_with_space) {
            return self;
        }
        let padded = Self::new(Dialect { padded: true, ..self.dialect }, self.sample, self.start);
        let all_spaced = padded
            .fields_after_delimiters()
            .all(|field| field.quoted || field.start == field.end || text[field.start - 1] == b' ');
        if all_spaced { padded } else { self }
    }

    fn fields_after_delimiters(&self) -> impl Iterator<Item = &Field> {
        self.records.iter().flat_map(|record| record.fields.iter().skip(1))
    }

    /// Whether a space stands between a delimiter and an opening quote, where it cannot be part of a value.
    pub fn has_space_before_quote(&self) -> bool {
        self.fields_after_delimiters().any(|field| field.quoted && self.sample.text[field.start - 2] == b' ')
    }

    /// The values of a record without their outer spaces.
    pub fn cells(&self, record: &Record) -> Vec<String> {
        let mut spare = Vec::new();
        let cell = |field| {
            let value = self.dialect.value(&self.sample.text, field, &mut spare);
            String::from_utf8_lossy(value).trim().to_owned()
        };
        record.fields.iter().map(cell).collect()
    }

    /// Whether a sink has marked the record as a row. It puts needless quotes around a value that spells a
    /// column's name, and never around a name in a header.
    pub fn is_marked_as_row(&self, record: &Record) -> bool {
        let Dialect { delimiter, quote, escape, .. } = self.dialect;
        let needs_quotes = |byte: u8| {
            byte.is_ascii_control()
                || DETECTED_DELIMITERS.contains(&byte)
                || [Some(delimiter), quote, escape].contains(&Some(byte))
        };
        let is_plain =
            |cell: &str| !cell.is_empty() && !cell.starts_with('#') && !cell.bytes().any(needs_quotes);
        self.sample.is_sink_output
            && record
                .fields
                .iter()
                .zip(self.cells(record))
                .any(|(field, cell)| field.quoted && is_plain(&cell))
    }

    /// The names that a record gives as a header: all different, and none for empty columns at its end.
    pub fn names(&self, record: &Record) -> Vec<String> {
        let mut names = self.cells(record);
        let is_used = |index: usize| {
            self.records
                .iter()
                .any(|other| other.fields.get(index).is_some_and(|field| field.end > field.start))
        };
        while names.last().is_some_and(String::is_empty) && !is_used(names.len() - 1) {
            names.pop();
        }
        let mut taken = HashSet::default();
        let mut repeats = HashMap::<String, usize>::default();
        for (index, name) in names.iter_mut().enumerate() {
            let base = if name.is_empty() { unnamed(index) } else { name.clone() };
            name.clone_from(&base);
            while !taken.insert(name.clone()) {
                let count = repeats.entry(base.clone()).or_insert(1);
                *count += 1;
                *name = format!("{base}_{count}");
            }
        }
        names
    }

    pub fn usual_width(&self) -> UsualWidth {
        let widths =
            || self.records.iter().filter(|record| record.flaw.is_none()).map(|record| record.fields.len());
        let counted =
            |fields| UsualWidth { records: widths().filter(|other| *other == fields).count(), fields };
        widths().map(counted).max().unwrap_or_default()
    }

    /// What speaks for this delimiter. `read` is given the index and the text of a field.
    pub fn evidence(&self, fits: bool, read: impl Fn(usize, &str) -> Reading) -> Evidence {
        let usual = self.usual_width();
        if usual.fields < 2 || usual.records * 2 <= self.records.len() {
            return Evidence { fits, preference: u8::from(self.is_comma()), ..Evidence::default() };
        }
        let preference = match self.dialect.delimiter {
            b'\t' => 3,
            b',' => 2,
            b';' => 1,
            _ => 0,
        };
        let mut evidence =
            Evidence { fits, splits: true, even_records: usual.records, preference, ..Evidence::default() };
        for record in &self.records {
            let mut is_clean = true;
            for (index, (field, cell)) in record.fields.iter().zip(self.cells(record)).enumerate() {
                match read(index, &cell) {
                    Reading::Typed | Reading::AmbiguousDate => evidence.typed_fields += 1,
                    Reading::Text => is_clean &= field.quoted || !holds_delimiter(&cell),
                    Reading::Misfit => is_clean = false,
                }
            }
            evidence.clean_records += usize::from(is_clean);
        }
        evidence
    }
}

/// Whether a text holds one of the delimiters other than as prose does, before a space.
fn holds_delimiter(text: &str) -> bool {
    let bytes = text.as_bytes();
    (0..bytes.len()).any(|at| DETECTED_DELIMITERS.contains(&bytes[at]) && bytes.get(at + 1) != Some(&b' '))
}

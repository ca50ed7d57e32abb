//! The first records of a CSV file under each delimiter that it may have, and the evidence for each delimiter.

use std::ops::ControlFlow;

use foldhash::{HashMap, HashSet};

use super::dialect::{CsvDialect, CsvField, CsvRecord};
use super::options::CsvReadOptions;
use crate::format::csv::names::positional_name;
use crate::format::csv::options::DETECTED_DELIMITERS;
use crate::format::text::read::sample::FileSample;

/// A header is looked for among this many records from the start of a file.
pub const HEADER_SEARCH_RECORDS: usize = 20;
/// The number of records in a [`CsvHead`], so that any header has rows below it to be compared with.
const HEAD_RECORDS: usize = 2 * HEADER_SEARCH_RECORDS;

/// Calls `visit` with each record of the sample from `start` on that is not blank, until `visit` breaks.
pub fn scan_sample(
    dialect: CsvDialect,
    sample: &FileSample,
    start: usize,
    mut visit: impl FnMut(&CsvRecord) -> ControlFlow<()>,
) {
    let text = &sample.text;
    let mut record = CsvRecord::default();
    let mut position = start;
    while position < text.len() && dialect.split_record(text, position, sample.has_ended, &mut record) {
        if !record.is_blank(text) && visit(&record).is_break() {
            break;
        }
        position = record.end;
    }
}

/// The first records of a file, as one dialect splits them.
pub struct CsvHead<'a> {
    pub dialect: CsvDialect,
    pub sample: &'a FileSample,
    /// Where the records start in the sample, which is after any `sep=` line.
    pub start: usize,
    /// Blank records are left out.
    pub records: Vec<CsvRecord>,
}

/// The most common number of fields in the records of a [`CsvHead`].
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CommonWidth {
    /// How many well-formed records have that number of fields.
    pub records: usize,
    pub fields: usize,
}

/// How the text of a field reads in its column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FieldReading {
    /// As a number, a date or anything else that is not a string.
    Typed,
    /// As a date, once other rows have shown whether the day or the month comes first.
    AmbiguousDate,
    String,
    /// The column's type refuses it.
    Invalid,
}

/// The evidence that a file has a certain delimiter. The greatest wins, and the fields are compared in this order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DelimiterEvidence {
    /// Whether most records have as many fields as the table takes.
    fits_table: bool,
    /// Whether most records have the same number of fields, and more than one.
    pub splits_evenly: bool,
    /// The number of records that have the most common number of fields.
    even_records: usize,
    /// The number of records in which no field is invalid, and no unquoted string holds another of the delimiters.
    clean_records: usize,
    typed_fields: usize,
    /// Settles a tie. Strings seldom hold a tab, and the comma is the format's default.
    preference: u8,
}

impl<'a> CsvHead<'a> {
    pub fn new(dialect: CsvDialect, sample: &'a FileSample, start: usize) -> Self {
        let mut records = Vec::new();
        scan_sample(dialect, sample, start, |record| {
            records.push(record.clone());
            if records.len() < HEAD_RECORDS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        Self { dialect, sample, start, records }
    }

    /// One head for each delimiter that the file may have. If there are several, the comma's comes first.
    pub fn candidates(options: &CsvReadOptions, sample: &'a FileSample) -> Vec<Self> {
        let head_with = |delimiter, start| {
            let head = Self::new(CsvDialect { delimiter, ..options.dialect }, sample, start);
            if options.detects_padding && !sample.is_sink_output { head.detect_padding() } else { head }
        };
        // Spreadsheets name the delimiter in a first line such as `sep=;`.
        if let Some([named, b'\r' | b'\n', ..]) = sample.text.strip_prefix(b"sep=")
            && DETECTED_DELIMITERS.contains(named)
        {
            let delimiter = if options.detects_delimiter { *named } else { options.dialect.delimiter };
            return vec![head_with(delimiter, "sep=;".len())];
        }
        if !options.detects_delimiter {
            return vec![head_with(options.dialect.delimiter, 0)];
        }
        let mut heads = Vec::new();
        for delimiter in DETECTED_DELIMITERS {
            if options.dialect.quote == Some(delimiter) || options.dialect.escape == Some(delimiter) {
                continue;
            }
            let head = head_with(delimiter, 0);
            if head.is_comma_delimited() || head.records.iter().any(|record| record.fields.len() > 1) {
                heads.push(head);
            }
        }
        heads
    }

    pub fn is_comma_delimited(&self) -> bool {
        self.dialect.delimiter == b','
    }

    /// Switches to a padded dialect if a space comes before every unquoted value except the first of each record.
    fn detect_padding(self) -> Self {
        let text = &self.sample.text;
        let starts_with_space = |field: &CsvField| !field.is_quoted && text.get(field.start) == Some(&b' ');
        if self.records.len() < 2 || !self.records[0].fields.iter().skip(1).any(starts_with_space) {
            return self;
        }
        let padded = Self::new(CsvDialect { is_padded: true, ..self.dialect }, self.sample, self.start);
        let is_always_padded = padded
            .fields_after_delimiters()
            .all(|field| field.is_quoted || field.is_empty() || text[field.start - 1] == b' ');
        if is_always_padded { padded } else { self }
    }

    fn fields_after_delimiters(&self) -> impl Iterator<Item = &CsvField> {
        self.records.iter().flat_map(|record| record.fields.iter().skip(1))
    }

    /// Whether a space stands between a delimiter and an opening quote, where it cannot be part of a value.
    pub fn has_space_before_quote(&self) -> bool {
        self.fields_after_delimiters()
            .any(|field| field.is_quoted && self.sample.text[field.start - 2] == b' ')
    }

    /// The values of a record's fields, without their outer spaces.
    pub fn values(&self, record: &CsvRecord) -> Vec<String> {
        let mut scratch = Vec::new();
        let trimmed_value = |field| {
            let value = self.dialect.field_value(&self.sample.text, field, &mut scratch);
            String::from_utf8_lossy(value).trim().to_owned()
        };
        record.fields.iter().map(trimmed_value).collect()
    }

    /// Whether a sink has marked the record as a row. A sink puts needless quotes around a value that equals a
    /// column's name, and never around a name in a header.
    pub fn is_marked_as_row(&self, record: &CsvRecord) -> bool {
        if !self.sample.is_sink_output {
            return false;
        }
        let CsvDialect { delimiter, quote, escape, .. } = self.dialect;
        let is_special = |byte: u8| {
            byte.is_ascii_control()
                || DETECTED_DELIMITERS.contains(&byte)
                || [Some(delimiter), quote, escape].contains(&Some(byte))
        };
        let needs_quotes =
            |value: &str| value.is_empty() || value.starts_with('#') || value.bytes().any(is_special);
        record
            .fields
            .iter()
            .zip(self.values(record))
            .any(|(field, value)| field.is_quoted && !needs_quotes(&value))
    }

    /// The column names that a record gives if it is the header. Trailing columns that are empty throughout the head
    /// are dropped, another empty name becomes such as `column3`, and a repeated name gets a suffix such as `_2`.
    pub fn header_names(&self, record: &CsvRecord) -> Vec<String> {
        let mut names = self.values(record);
        while names.last().is_some_and(String::is_empty) && !self.has_value_in_column(names.len() - 1) {
            names.pop();
        }
        let mut taken = HashSet::default();
        let mut last_suffixes = HashMap::<String, usize>::default();
        for (index, name) in names.iter_mut().enumerate() {
            if name.is_empty() {
                *name = positional_name(index);
            }
            let base = name.clone();
            while !taken.insert(name.clone()) {
                let suffix = last_suffixes.entry(base.clone()).or_insert(1);
                *suffix += 1;
                *name = format!("{base}_{suffix}");
            }
        }
        names
    }

    fn has_value_in_column(&self, index: usize) -> bool {
        self.records.iter().any(|record| record.fields.get(index).is_some_and(|field| !field.is_empty()))
    }

    /// The most common number of fields among the well-formed records. Of equally common numbers, the greatest.
    pub fn common_width(&self) -> CommonWidth {
        let well_formed = self.records.iter().filter(|record| record.syntax_error.is_none());
        let widths = well_formed.map(|record| record.fields.len());
        let with_count =
            |fields| CommonWidth { records: widths.clone().filter(|width| *width == fields).count(), fields };
        widths.clone().map(with_count).max().unwrap_or_default()
    }

    /// The evidence for this head's delimiter. `read_field` takes the index and the value of a field.
    pub fn evidence(
        &self,
        fits_table: bool,
        read_field: impl Fn(usize, &str) -> FieldReading,
    ) -> DelimiterEvidence {
        let mut evidence = DelimiterEvidence { fits_table, ..DelimiterEvidence::default() };
        let width = self.common_width();
        evidence.splits_evenly = width.fields > 1 && width.records * 2 > self.records.len();
        if !evidence.splits_evenly {
            evidence.preference = u8::from(self.is_comma_delimited());
            return evidence;
        }
        evidence.even_records = width.records;
        evidence.preference = match self.dialect.delimiter {
            b'\t' => 3,
            b',' => 2,
            b';' => 1,
            _ => 0,
        };
        for record in &self.records {
            let mut is_clean = true;
            for (index, (field, value)) in record.fields.iter().zip(self.values(record)).enumerate() {
                match read_field(index, &value) {
                    FieldReading::Typed | FieldReading::AmbiguousDate => evidence.typed_fields += 1,
                    FieldReading::String => is_clean &= field.is_quoted || !holds_delimiter(&value),
                    FieldReading::Invalid => is_clean = false,
                }
            }
            if is_clean {
                evidence.clean_records += 1;
            }
        }
        evidence
    }
}

/// Whether a value holds one of the detected delimiters with no space after it, which punctuation in prose would have.
fn holds_delimiter(value: &str) -> bool {
    let bytes = value.as_bytes();
    (0..bytes.len())
        .any(|index| DETECTED_DELIMITERS.contains(&bytes[index]) && bytes.get(index + 1) != Some(&b' '))
}

//! Settles from a CSV file's sample how its values are written: day and month, and the decimal separator.

use arrow::datatypes::DataType;

use super::Settings;
use super::dialect::{Dialect, Record};
use super::opening::scan;
use crate::format::read::FileDecoder;
use crate::format::read::blocks::Sample;
use crate::format::read::column::Spelling;
use crate::format::read::guess::InferredType;
use crate::format::read::number::{self, Separator};
use crate::format::read::rows::excerpt;
use crate::format::read::warnings::Topic;

/// A column is plainly text once its sample has shown this many more texts than numbers.
const CLEAR_MAJORITY: usize = 20;

/// The rows of a file's sample, which begin at `start`.
pub struct SampledRows<'a> {
    pub settings: &'a Settings,
    pub dialect: Dialect,
    pub sample: &'a Sample,
    pub start: usize,
}

/// A column that may hold numbers, and the decimal separators that its sample shows.
struct Separators {
    field: usize,
    /// The first number with a comma.
    comma: Option<String>,
    /// A number has a comma that cannot mark thousands.
    sure_comma: bool,
    /// A number has a point that cannot mark thousands.
    sure_point: bool,
}

impl Separators {
    fn of_field(field: usize) -> Self {
        Self { field, comma: None, sure_comma: false, sure_point: false }
    }

    fn add(&mut self, text: &[u8]) {
        if !self.sure_comma && text.contains(&b',') && is_number(text, Separator::Comma) {
            self.comma.get_or_insert_with(|| excerpt(text));
            self.sure_comma = !may_be_thousands(text);
        }
        if !self.sure_point && text.contains(&b'.') && is_number(text, Separator::Point) {
            self.sure_point = !may_be_thousands(text);
        }
    }
}

fn is_number(text: &[u8], separator: Separator) -> bool {
    number::float::<f64>(text, separator).is_some()
        || number::plain(text, separator)
            .is_some_and(|plain| number::float::<f64>(&plain, separator).is_some())
}

/// Whether the one separator of a number could mark thousands, as in `1,250`.
fn may_be_thousands(number: &[u8]) -> bool {
    let digits = number::signed(number).1;
    let whole = digits.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (1..=3).contains(&whole) && digits[0] != b'0' && digits.len() == whole + 4
}

/// The sampled values of a column that was inferred as `STRING`.
#[derive(Default)]
struct Census {
    numbers: usize,
    texts: usize,
    /// A value such as `02134` shows that the numbers are codes.
    has_code: bool,
    /// The first value that keeps the column from being a number.
    culprit: Option<String>,
}

impl Census {
    fn is_plainly_text(&self) -> bool {
        self.has_code || self.texts >= self.numbers + CLEAR_MAJORITY
    }

    fn add(&mut self, text: &[u8], spelling: &Spelling) {
        let guess = InferredType::of(text, spelling);
        if guess == InferredType::Unknown {
            return;
        }
        if !guess.is_number() {
            self.culprit.get_or_insert_with(|| excerpt(text));
        }
        if is_number(text, Separator::Point) || is_number(text, Separator::Comma) {
            self.numbers += 1;
            self.has_code |= number::is_code(text) || guess == InferredType::ExponentCode;
        } else {
            self.texts += 1;
        }
    }
}

impl SampledRows<'_> {
    fn scan(&self, visit: impl FnMut(&Record) -> bool) {
        scan(self.dialect, self.sample, self.start, visit);
    }

    fn cell(&self, record: &Record, field: usize) -> &[u8] {
        record
            .fields
            .get(field)
            .map_or(&[][..], |field| self.sample.text[field.start..field.end].trim_ascii())
    }

    /// The spellings of the first `width` fields, whose types are yet to be inferred.
    pub fn spell_unknown(&self, base: &Spelling, width: usize) -> Vec<Spelling> {
        let mut spellings = vec![self.settings.spelling(base); width];
        self.settle_date_orders(spellings.iter_mut().enumerate().collect());
        let columns = self.find_separators(0..width);
        for (column, spelling) in columns.iter().zip(&mut spellings) {
            spelling.separator = self.separator(column, &columns);
        }
        spellings
    }

    /// Fills in the spelling of each wanted column. `fields` has the field of each declared column.
    pub fn spell_declared(&self, format: &FileDecoder, fields: &[Option<usize>], spellings: &mut [Spelling]) {
        // Every number column counts, wanted or not, so that a value does not depend on the query.
        let declared = format.declared.fields().iter().zip(fields);
        let numeric =
            declared.filter(|(column, _)| column.data_type().is_numeric()).filter_map(|(_, field)| *field);
        let columns = self.find_separators(numeric);
        let mut dates = Vec::new();
        for (wanted, spelling) in format.columns.iter().zip(spellings) {
            *spelling = self.settings.spelling(spelling);
            let Some(field) = fields[*wanted] else { continue };
            let declared = format.declared.field(*wanted);
            if let Some(column) = columns.iter().find(|column| column.field == field) {
                let has_only_points = column.sure_point && column.comma.is_none();
                spelling.separator = match self.separator(column, &columns) {
                    Separator::Comma if has_only_points => Separator::Point,
                    separator => separator,
                };
                if spelling.separator == Separator::Comma {
                    self.warn_of_decimal_comma(format, column, &columns);
                }
            } else if declared.data_type().is_temporal() {
                dates.push((field, spelling));
            }
        }
        self.settle_date_orders(dates);
        if format.spelling.inferred {
            self.warn_of_numbers_as_text(format, fields);
        }
    }

    /// Takes the order of day and month of each field from the first date that shows it.
    fn settle_date_orders(&self, mut open: Vec<(usize, &mut Spelling)>) {
        if self.settings.pattern.is_some() {
            return;
        }
        self.scan(|record| {
            open.retain_mut(|(field, spelling)| !spelling.settle_order(self.cell(record, *field)));
            !open.is_empty()
        });
    }

    /// Returns none where the options or the delimiter leave no choice of separator.
    fn find_separators(&self, fields: impl Iterator<Item = usize>) -> Vec<Separators> {
        if self.settings.separator.is_some() || self.dialect.delimiter == b',' {
            return Vec::new();
        }
        let mut columns: Vec<Separators> = fields.map(Separators::of_field).collect();
        if !columns.is_empty() && memchr::memchr(b',', &self.sample.text).is_some() {
            self.scan(|record| {
                for column in &mut columns {
                    column.add(self.cell(record, column.field));
                }
                true
            });
        }
        columns
    }

    /// Semicolons come with decimal commas so often that any comma in a number settles the whole file. Beside other
    /// delimiters a column must show for itself that its commas do not mark thousands.
    fn separator(&self, column: &Separators, all: &[Separators]) -> Separator {
        match self.dialect.delimiter {
            b';' if all.iter().any(|other| other.comma.is_some()) => Separator::Comma,
            b';' => Separator::Either,
            _ if column.sure_comma && !column.sure_point => Separator::Comma,
            _ => Separator::Point,
        }
    }

    fn warn_of_decimal_comma(&self, format: &FileDecoder, column: &Separators, all: &[Separators]) {
        let is_usual = self.dialect.delimiter == b';' && all.iter().any(|other| other.sure_comma);
        if let Some(example) = &column.comma
            && !is_usual
        {
            let message =
                format!("the comma of {example:?} in {} is taken for a decimal comma", self.sample.file);
            format.warnings.add_once(
                Topic::DecimalComma,
                &message,
                "set 'csv.decimal-separator' to ',' or '.'",
            );
        }
    }

    /// Warns of each wanted column that was inferred as `STRING` although it holds mostly numbers, or may yet.
    fn warn_of_numbers_as_text(&self, format: &FileDecoder, fields: &[Option<usize>]) {
        let spelling = self.settings.spelling(&format.spelling);
        let mut columns = Vec::new();
        for (wanted, column) in format.columns.iter().zip(format.wanted.fields()) {
            if let Some(field) = fields[*wanted]
                && *column.data_type() == DataType::Utf8View
            {
                columns.push((column.name(), field, Census::default()));
            }
        }
        self.scan(|record| {
            columns.retain_mut(|(_, field, census)| {
                let text = self.cell(record, *field);
                if !self.settings.is_null(text, false) {
                    census.add(text, &spelling);
                }
                !census.is_plainly_text()
            });
            !columns.is_empty()
        });
        let file = &self.sample.file;
        for (name, _, census) in columns {
            let is_empty = census.numbers + census.texts == 0;
            if census.numbers < census.texts || (is_empty && self.sample.ended) {
                continue;
            }
            let reason = match census.culprit {
                Some(culprit) => format!("because of {culprit:?} among the numbers in {file}"),
                None if is_empty => format!("and has no value in the sample of {file}"),
                None => format!("although it holds numbers in {file}"),
            };
            let message = format!("the column {name} is inferred as STRING {reason}, so it compares as text");
            format.warnings.add(Topic::NumbersAsText, name, &message, "declare the table's columns");
        }
    }
}

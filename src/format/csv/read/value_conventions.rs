//! Detects from a CSV file's sample how its values are written: the order of day and month, and the decimal separator.

use std::ops::ControlFlow;

use arrow::datatypes::DataType;

use super::dialect::{CsvDialect, CsvRecord};
use super::head::scan_sample;
use super::options::CsvReadOptions;
use crate::format::text::read::inferred_type::InferredType;
use crate::format::text::read::number::{self, DecimalSeparator};
use crate::format::text::read::parse_options::ParseOptions;
use crate::format::text::read::record_error::excerpt;
use crate::format::text::read::sample::FileSample;
use crate::format::text::read::table::TextTable;
use crate::format::warnings::{DECLARE_COLUMNS, FormatWarningKind};

/// A column clearly holds strings once its sample has shown this many more strings than numbers.
const CLEAR_MAJORITY: usize = 20;

/// The rows in a file's sample, which follow any titles and header.
pub struct SampledRows<'a> {
    pub options: &'a CsvReadOptions,
    pub dialect: CsvDialect,
    pub sample: &'a FileSample,
    /// The position in the sample of the first row.
    pub start: usize,
}

/// A column whose order of day and month is not known yet.
struct DateColumn<'a> {
    field_index: usize,
    parse_options: &'a mut ParseOptions,
}

/// The decimal separators that the sampled numbers of one column have.
struct SeparatorEvidence {
    field_index: usize,
    /// The first number that has a comma.
    comma_example: Option<String>,
    /// Whether a number has a comma that cannot be a thousands separator.
    has_decimal_comma: bool,
    /// Whether a number has a point that cannot be a thousands separator.
    has_decimal_point: bool,
}

impl SeparatorEvidence {
    fn new(field_index: usize) -> Self {
        Self { field_index, comma_example: None, has_decimal_comma: false, has_decimal_point: false }
    }

    fn add(&mut self, value: &[u8]) {
        if !self.has_decimal_comma && value.contains(&b',') && is_number(value, DecimalSeparator::Comma) {
            self.comma_example.get_or_insert_with(|| excerpt(value));
            self.has_decimal_comma = !may_have_thousands_separator(value);
        }
        if !self.has_decimal_point && value.contains(&b'.') && is_number(value, DecimalSeparator::Point) {
            self.has_decimal_point = !may_have_thousands_separator(value);
        }
    }
}

fn is_number(text: &[u8], separator: DecimalSeparator) -> bool {
    let is_float = |text: &[u8]| number::parse_float::<f64>(text, separator).is_some();
    is_float(text) || number::normalize(text, separator).is_some_and(|normalized| is_float(&normalized))
}

/// Whether the one separator in a number could be a thousands separator, as in `1,250`.
fn may_have_thousands_separator(text: &[u8]) -> bool {
    let magnitude = number::split_sign(text).magnitude;
    let leading_digits = magnitude.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (1..=3).contains(&leading_digits)
        && magnitude[0] != b'0'
        && magnitude.len() == leading_digits + ",000".len()
}

/// Counts the numbers among the sampled values of a column that was inferred as `STRING`.
#[derive(Default)]
struct StringColumnCounts<'a> {
    name: &'a str,
    field_index: usize,
    numbers: usize,
    strings: usize,
    /// Whether a value such as `02134` shows that the numbers are codes.
    has_code: bool,
    /// The first value that keeps the column from being inferred as a number.
    first_non_number: Option<String>,
}

impl StringColumnCounts<'_> {
    fn clearly_holds_strings(&self) -> bool {
        self.has_code || self.strings >= self.numbers + CLEAR_MAJORITY
    }

    fn add(&mut self, value: &[u8], parse_options: &ParseOptions) {
        let inferred = InferredType::from_value(value, parse_options);
        if inferred == InferredType::Unknown {
            return;
        }
        if !inferred.is_number() {
            self.first_non_number.get_or_insert_with(|| excerpt(value));
        }
        if is_number(value, DecimalSeparator::Point) || is_number(value, DecimalSeparator::Comma) {
            self.numbers += 1;
            self.has_code |= number::is_code(value) || inferred == InferredType::ExponentCode;
        } else {
            self.strings += 1;
        }
    }
}

impl SampledRows<'_> {
    /// Calls `visit` with each row, until it breaks.
    pub fn scan(&self, visit: impl FnMut(&CsvRecord) -> ControlFlow<()>) {
        scan_sample(self.dialect, self.sample, self.start, visit);
    }

    /// Calls `visit` with each row and each of the `columns`. A column for which it returns false is removed, and the
    /// scan ends when none is left.
    fn scan_columns<T>(&self, columns: &mut Vec<T>, mut visit: impl FnMut(&CsvRecord, &mut T) -> bool) {
        self.scan(|record| {
            columns.retain_mut(|column| visit(record, column));
            if columns.is_empty() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
    }

    /// A field of a row without its outer spaces. It is empty if the row lacks the field.
    fn value(&self, record: &CsvRecord, field_index: usize) -> &[u8] {
        match record.fields.get(field_index) {
            Some(field) => field.raw(&self.sample.text).trim_ascii(),
            None => &[],
        }
    }

    /// Detects the parse options of the first `field_count` fields, whose types are yet to be inferred.
    pub fn detect_for_inference(&self, base: &ParseOptions, field_count: usize) -> Vec<ParseOptions> {
        let mut all_options = vec![self.options.parse_options(base); field_count];
        let date_columns = all_options
            .iter_mut()
            .enumerate()
            .map(|(field_index, parse_options)| DateColumn { field_index, parse_options });
        self.detect_date_orders(date_columns.collect());
        let evidence = self.collect_separator_evidence(0..field_count);
        for (column, parse_options) in evidence.iter().zip(&mut all_options) {
            parse_options.decimal_separator = self.choose_separator(column, &evidence);
        }
        all_options
    }

    /// Adjusts the parse options of each projected column of `table`, and warns of what was guessed.
    /// `column_fields` has, for each of all the table's columns, the index of its field.
    pub fn detect_for_table(
        &self,
        table: &TextTable,
        column_fields: &[Option<usize>],
        projected_options: &mut [ParseOptions],
    ) {
        // Every numeric column counts, projected or not, so that a value does not depend on the query.
        let columns = table.schema.fields().iter().zip(column_fields);
        let numeric_fields =
            columns.filter(|(column, _)| column.data_type().is_numeric()).filter_map(|(_, index)| *index);
        let evidence = self.collect_separator_evidence(numeric_fields);

        let mut date_columns = Vec::new();
        for (&column_index, parse_options) in table.projection.iter().zip(projected_options) {
            *parse_options = self.options.parse_options(parse_options);
            let Some(field_index) = column_fields[column_index] else { continue };
            if let Some(column) = evidence.iter().find(|column| column.field_index == field_index) {
                let has_only_points = column.has_decimal_point && column.comma_example.is_none();
                parse_options.decimal_separator = match self.choose_separator(column, &evidence) {
                    DecimalSeparator::Comma if has_only_points => DecimalSeparator::Point,
                    separator => separator,
                };
                if parse_options.decimal_separator == DecimalSeparator::Comma {
                    self.warn_of_decimal_comma(table, column, &evidence);
                }
            } else if table.schema.field(column_index).data_type().is_temporal() {
                date_columns.push(DateColumn { field_index, parse_options });
            }
        }
        self.detect_date_orders(date_columns);
        if table.is_inferred() {
            self.warn_of_numbers_as_strings(table, column_fields);
        }
    }

    /// Takes each column's order of day and month from its first date that shows the order.
    fn detect_date_orders(&self, mut unsettled: Vec<DateColumn>) {
        if self.options.date_pattern.is_some() {
            return;
        }
        self.scan_columns(&mut unsettled, |record, column| {
            !column.parse_options.learn_date_order(self.value(record, column.field_index))
        });
    }

    /// The evidence for each of these fields. It is empty where an option or the delimiter leaves no choice of separator.
    fn collect_separator_evidence(
        &self,
        field_indices: impl Iterator<Item = usize>,
    ) -> Vec<SeparatorEvidence> {
        if self.options.decimal_separator.is_some() || self.dialect.delimiter == b',' {
            return Vec::new();
        }
        let mut columns: Vec<SeparatorEvidence> = field_indices.map(SeparatorEvidence::new).collect();
        if !columns.is_empty() && memchr::memchr(b',', &self.sample.text).is_some() {
            self.scan(|record| {
                for column in &mut columns {
                    column.add(self.value(record, column.field_index));
                }
                ControlFlow::Continue(())
            });
        }
        columns
    }

    /// Semicolons come with decimal commas so often that any comma in a number settles the whole file. With other
    /// delimiters, each column must show for itself that its commas are not thousands separators.
    fn choose_separator(
        &self,
        column: &SeparatorEvidence,
        all_columns: &[SeparatorEvidence],
    ) -> DecimalSeparator {
        if self.dialect.delimiter == b';' {
            let file_has_comma = all_columns.iter().any(|other| other.comma_example.is_some());
            if file_has_comma { DecimalSeparator::Comma } else { DecimalSeparator::Either }
        } else if column.has_decimal_comma && !column.has_decimal_point {
            DecimalSeparator::Comma
        } else {
            DecimalSeparator::Point
        }
    }

    /// Warns of a decimal comma, except in the usual case: a file with semicolons, in which some comma is certain.
    fn warn_of_decimal_comma(
        &self,
        table: &TextTable,
        column: &SeparatorEvidence,
        all_columns: &[SeparatorEvidence],
    ) {
        let is_usual =
            self.dialect.delimiter == b';' && all_columns.iter().any(|other| other.has_decimal_comma);
        if let Some(example) = &column.comma_example
            && !is_usual
        {
            let message =
                format!("the comma of {example:?} in {} is taken for a decimal comma", self.sample.file);
            let help = "set 'csv.decimal-separator' to ',' or '.'";
            table.warnings.add_once(FormatWarningKind::DecimalComma, &message, help);
        }
    }

    /// Warns of each projected column that was inferred as `STRING` although it holds mostly numbers, or has no value
    /// in the sample and so may hold numbers later.
    fn warn_of_numbers_as_strings(&self, table: &TextTable, column_fields: &[Option<usize>]) {
        let mut doubtful = Vec::new();
        for (&column_index, column) in table.projection.iter().zip(table.projected_schema.fields()) {
            if let Some(field_index) = column_fields[column_index]
                && *column.data_type() == DataType::Utf8View
            {
                doubtful.push(StringColumnCounts { name: column.name(), field_index, ..Default::default() });
            }
        }
        let parse_options = self.options.parse_options(&table.parse_options);
        self.scan_columns(&mut doubtful, |record, counts| {
            let value = self.value(record, counts.field_index);
            if !self.options.is_null(value, false) {
                counts.add(value, &parse_options);
            }
            !counts.clearly_holds_strings()
        });

        let file = &self.sample.file;
        for counts in doubtful {
            let has_no_value = counts.numbers + counts.strings == 0;
            if counts.numbers < counts.strings || (has_no_value && self.sample.has_ended) {
                continue;
            }
            let reason = match counts.first_non_number {
                Some(value) => format!("because of {value:?} among the numbers in {file}"),
                None if has_no_value => format!("and has no value in the sample of {file}"),
                None => format!("although it holds numbers in {file}"),
            };
            let name = counts.name;
            let message = format!("the column {name} is inferred as STRING {reason}, so it compares as text");
            table.warnings.add(FormatWarningKind::NumbersAsStrings, name, &message, DECLARE_COLUMNS);
        }
    }
}

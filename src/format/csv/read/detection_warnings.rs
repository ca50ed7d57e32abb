//! Warns the user wherever the detection of a CSV file's delimiter or header could be wrong, or drops text.

use std::ops::RangeInclusive;

use arrow::datatypes::DataType;

use super::detect::{CsvDetection, CsvDetector, CsvHeader};
use super::head::CsvHead;
use crate::format::csv::names::positional_name;
use crate::format::text::read::record_error::excerpt;
use crate::format::warnings::{DECLARE_COLUMNS, FormatWarningKind};

const SET_HEADER_OPTION: &str = "set 'csv.header' to 'true' or 'false'";

/// The numbers that are taken for years, which a header may have as column names.
const PLAUSIBLE_YEARS: RangeInclusive<u16> = 1800..=2100;

/// Adds to the table's warnings whatever is doubtful about a detection.
pub fn warn_of_guesses(detector: &CsvDetector, detection: &CsvDetection) {
    warn_of_delimiter(detector, detection);
    warn_of_padding(detector, detection);
    if let Some(header) = &detection.header {
        warn_of_titles(detector, header);
    }
    // The other guesses are made by inference. Declared columns leave no room for them.
    if !detector.table.is_inferred() {
        return;
    }
    match &detection.header {
        Some(header) => {
            warn_of_unknown_columns(detector, header);
            warn_of_header_that_could_be_row(detector, header);
        }
        None => {
            warn_of_missing_header(detector);
            warn_of_row_that_could_be_header(detector, detection);
        }
    }
}

fn warn_of_delimiter(detector: &CsvDetector, detection: &CsvDetection) {
    let delimiter = char::from(detection.layout.dialect.delimiter);
    let is_unconfirmed = detector.table.is_inferred()
        && detector.options.detects_delimiter
        && detection.header.is_none()
        && delimiter != ',';
    let doubt = match detection.alternative_delimiter {
        Some(alternative) => format!("although {:?} would fit too", char::from(alternative)),
        None if is_unconfirmed => "with no header to confirm it".to_owned(),
        None => return,
    };
    let message = format!("the fields of {} are split at {delimiter:?}, {doubt}", detector.sample.file);
    detector.table.warnings.add_once(FormatWarningKind::Delimiter, &message, "set 'csv.field-delimiter'");
}

fn warn_of_padding(detector: &CsvDetector, detection: &CsvDetection) {
    if detection.layout.dialect.is_padded && !detector.options.dialect.is_padded {
        let message = format!("the spaces after each delimiter of {} are dropped", detector.sample.file);
        let help = "set 'csv.trim-spaces' to 'true' or 'false'";
        detector.table.warnings.add_once(FormatWarningKind::Padding, &message, help);
    }
}

fn warn_of_titles(detector: &CsvDetector, header: &CsvHeader) {
    let file = &detector.sample.file;
    let message = match &header.titles[..] {
        [] => return,
        [only] => format!("skipped the line {only:?} above the header of {file}"),
        [first, ..] => {
            format!("skipped {} lines above the header of {file}, from {first:?} on", header.titles.len())
        }
    };
    let help = "if the file has no header, set 'csv.header' = 'false'";
    detector.table.warnings.add(FormatWarningKind::SkippedLines, file, &message, help);
}

fn warn_of_unknown_columns(detector: &CsvDetector, header: &CsvHeader) {
    let mut is_in_table = vec![false; header.names.len()];
    for field_index in header.column_fields.iter().flatten() {
        is_in_table[*field_index] = true;
    }
    for (name, is_in_table) in header.names.iter().zip(is_in_table) {
        if !is_in_table {
            let file = &detector.sample.file;
            let message = format!("the column {name} of {file} is left out, as no sampled file has it");
            detector.table.warnings.add(FormatWarningKind::UnknownColumn, name, &message, DECLARE_COLUMNS);
        }
    }
}

/// A header is certain only if it puts a name above a column that is not `STRING`.
fn warn_of_header_that_could_be_row(detector: &CsvDetector, header: &CsvHeader) {
    let mut columns = detector.table.schema.fields().iter().zip(&header.column_fields);
    let names_typed_column = columns.any(|(column, field_index)| {
        *column.data_type() != DataType::Utf8View
            && field_index.is_some_and(|index| header.names[index] != positional_name(index))
    });
    if detector.options.has_header.is_none() && !names_typed_column {
        let line = excerpt(header.names.join(", ").as_bytes());
        let file = &detector.sample.file;
        let message = format!("{line:?} is taken for the header of {file}, although it could be a row");
        detector.table.warnings.add_once(FormatWarningKind::Header, &message, SET_HEADER_OPTION);
    }
}

/// A file without the header that the columns were inferred from may have another header, which then reads as a row.
fn warn_of_missing_header(detector: &CsvDetector) {
    let first_column = detector.table.schema.fields().first();
    let was_inferred_from_header = first_column.is_some_and(|column| *column.name() != positional_name(0));
    if was_inferred_from_header && !detector.sample.text.trim_ascii().is_empty() {
        let file = &detector.sample.file;
        let message = format!("{file} lacks the header of the other files, so its columns match by position");
        detector.table.warnings.add(FormatWarningKind::Header, file, &message, DECLARE_COLUMNS);
    }
}

/// A header such as `country,2019,2020` holds numbers, so inference takes it for a row.
fn warn_of_row_that_could_be_header(detector: &CsvDetector, detection: &CsvDetection) {
    if detector.options.has_header.is_some() {
        return;
    }
    let sample = detector.sample;
    let head = CsvHead::new(detection.layout.dialect, sample, detection.first_row);
    let [first, second, ..] = &head.records[..] else { return };
    if has_year(&head.values(first)) && !has_year(&head.values(second)) {
        let line = excerpt(first.raw(&sample.text).trim_ascii());
        let message =
            format!("{line:?} is taken for a row of {}, although it could be the header", sample.file);
        detector.table.warnings.add_once(FormatWarningKind::Header, &message, SET_HEADER_OPTION);
    }
}

fn has_year(values: &[String]) -> bool {
    values.iter().any(|value| value.parse().is_ok_and(|year| PLAUSIBLE_YEARS.contains(&year)))
}

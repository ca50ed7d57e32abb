//! Detects the delimiter and the header of a CSV file, given the table's columns.
//!
//! If one of the first records names enough of the columns, under any delimiter, that record is the header and columns
//! match by name. Otherwise they match by position, under the delimiter with the best evidence.

use std::cmp::Reverse;

use arrow::datatypes::DataType;
use foldhash::HashMap;

use super::dialect::{CsvDialect, CsvRecord};
use super::head::{CsvHead, DelimiterEvidence, FieldReading, HEADER_SEARCH_RECORDS};
use super::layout::CsvLayout;
use super::options::CsvReadOptions;
use super::values::push_field;
use crate::format::csv::names::normalize_name;
use crate::format::text::read::column::ColumnBuilder;
use crate::format::text::read::parse_options::ValueError;
use crate::format::text::read::record_error::excerpt;
use crate::format::text::read::sample::FileSample;
use crate::format::text::read::table::TextTable;
use crate::{Error, Result};

/// A record that names some of the table's columns.
pub struct CsvHeader {
    dialect: CsvDialect,
    /// The position in the sample after the header's line.
    end: usize,
    pub names: Vec<String>,
    /// For each of the table's columns, the index of its name in `names`.
    pub column_fields: Vec<Option<usize>>,
    /// Excerpts of the records above the header that hold any text.
    pub titles: Vec<String>,
}

impl CsvHeader {
    /// How many of the table's columns the header names.
    fn matched_columns(&self) -> usize {
        self.column_fields.iter().flatten().count()
    }
}

/// What was detected about one file.
pub struct CsvDetection {
    pub layout: CsvLayout,
    /// The position in the sample of the first row.
    pub first_row: usize,
    /// The header, if columns match by name.
    pub header: Option<CsvHeader>,
    /// Another delimiter under which the rows would fit the table too.
    pub alternative_delimiter: Option<u8>,
}

/// One file's sample, and the table that the file is read as.
pub struct CsvDetector<'a> {
    pub table: &'a TextTable,
    pub options: &'a CsvReadOptions,
    pub sample: &'a FileSample,
}

impl CsvDetector<'_> {
    /// Fails if the file has a header that lacks a column, unless the options allow that.
    pub fn detect(&self) -> Result<CsvDetection> {
        let mut heads = CsvHead::candidates(self.options, self.sample);
        let column_count = self.column_count();
        // A sink that has no delimiter set writes commas.
        let has_table_width =
            |head: &CsvHead| head.records.iter().all(|row| row.fields.len() == column_count);
        if self.sample.is_sink_output && column_count > 1 && heads.first().is_some_and(has_table_width) {
            heads.truncate(1);
        }
        match self.find_header(&heads) {
            Some(header) => self.match_by_name(header),
            None => self.match_by_position(heads),
        }
    }

    /// Whether enough of a live stream has arrived: a header, a valid first row, or all the records in which a header
    /// is looked for.
    pub fn has_enough_records(&self) -> bool {
        // An error is reported at once.
        let Ok(detection) = self.detect() else { return true };
        let head = CsvHead::new(detection.layout.dialect, self.sample, detection.first_row);
        let Some(first) = head.records.first() else { return false };
        detection.header.is_some()
            || self.options.has_header.is_some()
            || head.records.len() >= HEADER_SEARCH_RECORDS
            || (self.is_row(&head, first) && !self.has_reading(&head, first, FieldReading::AmbiguousDate))
    }

    fn column_count(&self) -> usize {
        self.table.schema.fields().len()
    }

    /// How a value reads in the table's column at `index`.
    fn read_field(&self, index: usize, value: &str) -> FieldReading {
        let Some(field) = self.table.schema.fields().get(index) else { return FieldReading::String };
        if *field.data_type() == DataType::Utf8View {
            return FieldReading::String;
        }
        let parse_options = self.options.lenient_parse_options(&self.table.parse_options);
        let is_accepted = ColumnBuilder::new(field.data_type(), &parse_options)
            .is_ok_and(|mut column| push_field(self.options, &mut column, value.as_bytes(), false).is_ok());
        if is_accepted {
            return FieldReading::Typed;
        }
        match parse_options.parse_datetime(value.as_bytes()) {
            Err(ValueError::AmbiguousDate) if field.data_type().is_temporal() => FieldReading::AmbiguousDate,
            _ => FieldReading::Invalid,
        }
    }

    /// Whether some field of a record has this reading when the fields are taken by position.
    fn has_reading(&self, head: &CsvHead, record: &CsvRecord, reading: FieldReading) -> bool {
        head.values(record).iter().enumerate().any(|(index, value)| self.read_field(index, value) == reading)
    }

    /// Whether a record has a number of fields that the table can take by position.
    fn fits_table(&self, head: &CsvHead, record: &CsvRecord) -> bool {
        let layout = CsvLayout::by_position(self.table, self.options, head.dialect);
        layout.check_record(record, &self.sample.text).is_ok()
    }

    /// Whether a record reads by position as a valid row of the table.
    fn is_row(&self, head: &CsvHead, record: &CsvRecord) -> bool {
        self.fits_table(head, record) && !self.has_reading(head, record, FieldReading::Invalid)
    }

    /// Whether a record is a valid row with a value in every column, which a title is not.
    fn is_full_row(&self, head: &CsvHead, record: &CsvRecord) -> bool {
        let leading_values = head.values(record).iter().take_while(|value| !value.is_empty()).count();
        leading_values >= self.column_count() && self.is_row(head, record)
    }

    /// The first of the records that name the most columns, if they name enough of them to be a header.
    fn find_header(&self, heads: &[CsvHead]) -> Option<CsvHeader> {
        if self.options.has_header == Some(false) {
            return None;
        }
        let normalized_columns: Vec<String> =
            self.table.schema.fields().iter().map(|field| normalize_name(field.name())).collect();
        let mut best: Option<CsvHeader> = None;
        for index in 0..HEADER_SEARCH_RECORDS {
            for head in heads {
                let Some(header) = self.read_as_header(head, index, &normalized_columns) else { continue };
                let is_better =
                    header.matched_columns() > best.as_ref().map_or(0, CsvHeader::matched_columns);
                if !is_better || self.is_among_rows(head, index, &header) {
                    continue;
                }
                if header.matched_columns() == self.column_count() {
                    return Some(header);
                }
                best = Some(header);
            }
        }
        // A line that names most of the columns is surely a header, and would be misread as a row.
        let best = best?;
        let names_most_columns = best.matched_columns() * 2 > self.column_count().max(2);
        if self.options.has_header == Some(true) || names_most_columns { Some(best) } else { None }
    }

    /// Reads the record at `index` as a header, if it holds one of the table's column names, which are given normalized.
    fn read_as_header(
        &self,
        head: &CsvHead,
        index: usize,
        normalized_columns: &[String],
    ) -> Option<CsvHeader> {
        let record = head.records.get(index)?;
        if !head.values(record).iter().any(|value| normalized_columns.contains(&normalize_name(value))) {
            return None;
        }
        let names = head.header_names(record);
        let by_exact_name: HashMap<&String, usize> = names.iter().zip(0..).collect();
        let mut by_normalized_name = HashMap::default();
        for (field_index, name) in names.iter().enumerate() {
            by_normalized_name.entry(normalize_name(name)).or_insert(field_index);
        }
        let mut column_fields = Vec::new();
        for (column, normalized) in self.table.schema.fields().iter().zip(normalized_columns) {
            column_fields
                .push(by_exact_name.get(column.name()).or(by_normalized_name.get(normalized)).copied());
        }
        let titles = head.records[..index]
            .iter()
            .filter(|title| head.values(title).iter().any(|value| !value.is_empty()))
            .map(|title| excerpt(title.raw(&self.sample.text).trim_ascii()))
            .collect();
        Some(CsvHeader { dialect: head.dialect, end: record.end, names, column_fields, titles })
    }

    /// Whether the record at `index` is a row or has rows above it, so that it is no header whatever it says.
    fn is_among_rows(&self, head: &CsvHead, index: usize, header: &CsvHeader) -> bool {
        let record = &head.records[index];
        if self.sample.is_sink_output {
            return record.start > 0 || (self.options.has_header.is_none() && head.is_marked_as_row(record));
        }
        let is_expected_header =
            self.options.has_header == Some(true) && header.matched_columns() == self.column_count();
        // Any title would pass for a row of a table that takes one string column from a wider file.
        let takes_one_of_several = self.column_count() == 1 && header.names.len() > 1;
        if is_expected_header || takes_one_of_several {
            return false;
        }
        head.records[..index].iter().any(|above| self.is_full_row(head, above))
    }

    fn match_by_name(&self, header: CsvHeader) -> Result<CsvDetection> {
        if let Some(missing) = header.column_fields.iter().position(Option::is_none)
            && !self.options.allows_missing_fields
        {
            let name = self.table.schema.field(missing).name();
            return Err(Error::failed(format!("the header has no column {name}")).help(
                "declare the header's names, or set 'csv.fail-on-missing-columns' = 'false' to read nulls",
            ));
        }
        let projected_fields =
            self.table.projection.iter().map(|column| header.column_fields[*column]).collect();
        let layout = CsvLayout::by_position(self.table, self.options, header.dialect)
            .with_header(header.names.len(), projected_fields);
        Ok(CsvDetection { layout, first_row: header.end, header: Some(header), alternative_delimiter: None })
    }

    fn match_by_position(&self, mut heads: Vec<CsvHead>) -> Result<CsvDetection> {
        // The comma's head comes first. A semicolon may be text in a table's only column, and may separate the
        // elements of a nested one.
        let has_nested_column = self.table.schema.fields().iter().any(|field| field.data_type().is_nested());
        let commas_fit = heads.first().is_some_and(|head| head.common_width().fields == self.column_count());
        if self.column_count() == 1 || (has_nested_column && commas_fit) {
            heads.truncate(1);
        }
        let mut alternative_delimiter = None;
        if heads.len() > 1 {
            heads.sort_by_cached_key(|head| Reverse(self.evidence(head)));
            let runner_up = &heads[1];
            if self.evidence(runner_up).splits_evenly
                && runner_up.records.iter().all(|record| self.is_row(runner_up, record))
            {
                alternative_delimiter = Some(runner_up.dialect.delimiter);
            }
        }
        let head = heads.first().ok_or_else(|| Error::internal("a CSV file has no delimiter"))?;
        // With no header to show it, a space after a delimiter may well be part of the value.
        let is_surely_padded = head.dialect.is_padded && head.has_space_before_quote();
        let dialect =
            CsvDialect { is_padded: self.options.dialect.is_padded || is_surely_padded, ..head.dialect };
        let first_row = match head.records.first() {
            Some(first) if self.options.has_header == Some(true) => first.end,
            _ => head.start,
        };
        let layout = CsvLayout::by_position(self.table, self.options, dialect);
        Ok(CsvDetection { layout, first_row, header: None, alternative_delimiter })
    }

    fn evidence(&self, head: &CsvHead) -> DelimiterEvidence {
        let fitting_records = head.records.iter().filter(|record| self.fits_table(head, record)).count();
        head.evidence(fitting_records * 2 > head.records.len(), |index, value| self.read_field(index, value))
    }
}

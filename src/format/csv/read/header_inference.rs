//! Finds the delimiter and the header of a CSV file for a table that declares no columns.
//!
//! With no names to look for, a header is recognized by what its cells look like: words above columns of numbers
//! or dates.

use super::dialect::CsvRecord;
use super::head::{CsvHead, FieldReading, HEADER_SEARCH_RECORDS};
use crate::format::text::read::inferred_type::InferredType;
use crate::format::text::read::parse_options::ParseOptions;

/// What a field looks like while its column's type is unknown.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CellKind {
    Empty,
    /// Such as `NA`.
    NullWord,
    /// A number, a boolean, a date or a time.
    Typed,
    String,
}

impl CellKind {
    fn from_value(value: &str, parse_options: &ParseOptions) -> Self {
        match InferredType::from_value(value.as_bytes(), parse_options) {
            InferredType::Unknown if value.is_empty() => Self::Empty,
            InferredType::Unknown => Self::NullWord,
            InferredType::String => Self::String,
            _ => Self::Typed,
        }
    }
}

/// The kind of each cell in the first records of a file. There is at least one record.
pub struct CellGrid<'a> {
    pub head: &'a CsvHead<'a>,
    /// For each record of the head, the kinds of its fields.
    rows: Vec<Vec<CellKind>>,
    /// The most common number of fields in a record.
    common_width: usize,
}

impl<'a> CellGrid<'a> {
    /// The grid of the head whose delimiter has the best evidence. `None` for a file without records.
    pub fn for_best_delimiter(heads: &'a [CsvHead<'a>], parse_options: &ParseOptions) -> Option<Self> {
        let read_field = |_: usize, value: &str| match CellKind::from_value(value, parse_options) {
            CellKind::Typed => FieldReading::Typed,
            _ => FieldReading::String,
        };
        // If the first line below any titles lacks a delimiter, there is one column, whose values hold that character.
        let is_plausible = |grid: &Self| {
            heads.len() == 1 || grid.head.is_comma_delimited() || grid.rows[grid.count_titles()].len() > 1
        };
        heads
            .iter()
            .filter(|head| !head.records.is_empty())
            .map(|head| Self::new(head, parse_options))
            .filter(is_plausible)
            .max_by_key(|grid| grid.head.evidence(true, read_field))
    }

    fn new(head: &'a CsvHead<'a>, parse_options: &ParseOptions) -> Self {
        let values: Vec<Vec<String>> = head.records.iter().map(|record| head.values(record)).collect();
        let is_digits = |value: &str| !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit());
        let mut rows = Vec::with_capacity(values.len());
        for (row, row_values) in values.iter().enumerate() {
            let mut kinds = Vec::with_capacity(row_values.len());
            for (column, value) in row_values.iter().enumerate() {
                // `02134` above `90210` is a value and no name, although its column will be `STRING`.
                let below = values.get(row + 1).and_then(|next_row| next_row.get(column));
                let is_code = is_digits(value)
                    && below.is_none_or(|below| below.len() == value.len() && is_digits(below));
                kinds.push(if is_code {
                    CellKind::Typed
                } else {
                    CellKind::from_value(value, parse_options)
                });
            }
            rows.push(kinds);
        }
        Self { head, rows, common_width: head.common_width().fields }
    }

    /// The record that is the header, if there is one. `has_header` is the option that says whether there is.
    pub fn find_header(&self, has_header: Option<bool>) -> Option<&'a CsvRecord> {
        let title_count = self.count_titles();
        let has_header = has_header.unwrap_or_else(|| title_count > 0 || self.first_row_is_header());
        if has_header { Some(&self.head.records[title_count]) } else { None }
    }

    /// The number of cells in a row that are not empty.
    fn filled_cells(&self, row: usize) -> usize {
        self.rows[row].iter().filter(|cell| **cell != CellKind::Empty).count()
    }

    /// Whether a row has values in more than half of the columns that are in use.
    fn is_mostly_filled(&self, row: usize) -> bool {
        let most_filled = (0..self.rows.len()).map(|other| self.filled_cells(other)).max().unwrap_or(0);
        self.filled_cells(row) * 2 > most_filled.min(self.common_width)
    }

    /// Whether a column has more typed cells than strings below `row`.
    fn is_typed_below(&self, row: usize, column: usize) -> bool {
        let rows_below = &self.rows[row + 1..];
        let count =
            |kind: CellKind| rows_below.iter().filter(|cells| cells.get(column) == Some(&kind)).count();
        count(CellKind::Typed) > count(CellKind::String)
    }

    /// Whether a row has a cell of this kind above a typed column.
    fn has_above_typed_column(&self, row: usize, kind: CellKind) -> bool {
        self.rows[row]
            .iter()
            .enumerate()
            .any(|(column, cell)| *cell == kind && self.is_typed_below(row, column))
    }

    /// The number of title lines above the header. It is 0 if the header comes first, or if there is none.
    fn count_titles(&self) -> usize {
        if self.head.sample.is_sink_output {
            return 0;
        }
        let searched_rows = self.rows.len().min(HEADER_SEARCH_RECORDS);
        (1..searched_rows).find(|row| self.is_header_below_titles(*row)).unwrap_or(0)
    }

    /// Whether there is strong evidence that a row is the header, and that the rows above it are titles.
    fn is_header_below_titles(&self, row: usize) -> bool {
        let cells = &self.rows[row];
        if cells.contains(&CellKind::Typed) || cells.len() < self.common_width || !self.is_mostly_filled(row)
        {
            return false;
        }
        let may_be_title = |above: usize| {
            self.filled_cells(above) * 2 <= self.filled_cells(row)
                || self.rows[above].len() < self.common_width
        };
        if !(0..row).all(may_be_title) {
            return false;
        }
        let records = &self.head.records;
        let follows_blank_line = self.filled_cells(row - 1) == 0 || records[row - 1].end < records[row].start;
        let names_typed_column = self.has_above_typed_column(row, CellKind::String);
        // Several lines with several values each may be the rows of a table that later gained columns.
        let titles_with_several_values = (0..row).filter(|above| self.filled_cells(*above) > 1).count();
        match titles_with_several_values {
            0 => follows_blank_line || names_typed_column,
            1 => names_typed_column,
            _ => follows_blank_line && names_typed_column,
        }
    }

    fn first_row_is_header(&self) -> bool {
        if self.filled_cells(0) == 0
            || self.rows[0].contains(&CellKind::Typed)
            || self.head.is_marked_as_row(&self.head.records[0])
        {
            return false;
        }
        if self.has_above_typed_column(0, CellKind::String) {
            return true;
        }
        // A row may lack its numbers, where a header would name them.
        let lacks_numbers = self.has_above_typed_column(0, CellKind::Empty) && !self.is_mostly_filled(0);
        !lacks_numbers && !self.has_above_typed_column(0, CellKind::NullWord)
    }
}

//! Infers the names and types of the columns of CSV files, for a table that declares none.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{Field, Fields};
use foldhash::HashMap;
use indexmap::IndexMap;

use super::head::CsvHead;
use super::header_inference::CellGrid;
use super::options::CsvReadOptions;
use super::value_conventions::SampledRows;
use crate::Result;
use crate::format::csv::names::{normalize_name, positional_name};
use crate::format::text::read::inferred_type::InferredType;
use crate::format::text::read::parse_options::ParseOptions;
use crate::format::text::read::sample::FileSample;
use crate::format::text::read::syntax::SampleInference;
use crate::format::text::read::table::TextTable;
use crate::options::Options;

/// The columns of the CSV files that have been sampled so far.
pub struct CsvInference {
    options: CsvReadOptions,
    columns: IndexMap<String, InferredType>,
    /// The fewest columns that any file has. `None` until a file with records has been sampled.
    min_column_count: Option<usize>,
    first_file_lacks_header: bool,
}

impl CsvInference {
    pub fn new(options: CsvReadOptions) -> Self {
        Self { options, columns: IndexMap::new(), min_column_count: None, first_file_lacks_header: false }
    }

    /// Merges one file's columns into the known ones. A name matches a known one exactly, or else after normalization.
    fn merge_columns(&mut self, names: Vec<String>, types: Vec<InferredType>) {
        let known_by_normalized_name: HashMap<String, String> =
            self.columns.keys().map(|name| (normalize_name(name), name.clone())).collect();
        for (name, inferred) in names.into_iter().zip(types) {
            let name = match known_by_normalized_name.get(&normalize_name(&name)) {
                Some(known_name) if !self.columns.contains_key(&name) => known_name.clone(),
                _ => name,
            };
            let column_type = self.columns.entry(name).or_default();
            *column_type = column_type.merge(inferred);
        }
    }
}

impl SampleInference for CsvInference {
    fn add_sample(&mut self, table: &TextTable, sample: &FileSample) -> Result<()> {
        sample.check_line_length()?;
        let heads = CsvHead::candidates(&self.options, sample);
        let lenient_options = self.options.lenient_parse_options(&table.parse_options);
        let Some(grid) = CellGrid::for_best_delimiter(&heads, &lenient_options) else { return Ok(()) };
        let head = grid.head;
        let header = grid.find_header(self.options.has_header);

        let is_first_file = self.min_column_count.is_none();
        let names = match header {
            Some(header) => head.header_names(header),
            // A later file without a header has the columns that the earlier headers named.
            None if !is_first_file && !self.first_file_lacks_header => self.columns.keys().cloned().collect(),
            None => (0..head.common_width().fields).map(positional_name).collect(),
        };
        if is_first_file {
            self.first_file_lacks_header = header.is_none();
        }
        self.min_column_count = Some(self.min_column_count.unwrap_or(usize::MAX).min(names.len()));

        let start = header.map_or(head.start, |header| header.end);
        let rows = SampledRows { options: &self.options, dialect: head.dialect, sample, start };
        let types = infer_types(&rows, &rows.detect_for_inference(&table.parse_options, names.len()));
        self.merge_columns(names, types);
        Ok(())
    }

    fn finish(self: Box<Self>, zone: &Arc<str>, options: &mut Options) -> Fields {
        let some_file_lacks_columns = self.min_column_count.is_some_and(|count| count < self.columns.len());
        if some_file_lacks_columns && options.get("csv.fail-on-missing-columns").is_none() {
            options.set("csv.fail-on-missing-columns", "false");
            // A header that names only a few of the columns would otherwise be read as a row.
            if !self.first_file_lacks_header {
                options.set("csv.header", "true");
            }
        }
        self.columns
            .into_iter()
            .map(|(name, inferred)| Field::new(name, inferred.data_type(zone), true))
            .collect()
    }
}

/// Infers a type for each of the first fields of the rows. `field_options` has the parse options of those fields.
fn infer_types(rows: &SampledRows, field_options: &[ParseOptions]) -> Vec<InferredType> {
    let mut types = vec![InferredType::Unknown; field_options.len()];
    rows.scan(|record| {
        let is_too_short = record.fields.len() < types.len() && !rows.options.allows_missing_fields;
        if record.syntax_error.is_some() || is_too_short {
            return ControlFlow::Continue(());
        }
        for ((field, inferred), parse_options) in record.fields.iter().zip(&mut types).zip(field_options) {
            let text = field.raw(&rows.sample.text);
            if *inferred != InferredType::String && !rows.options.is_null(text, field.is_quoted) {
                *inferred = inferred.merge(InferredType::from_value(text, parse_options));
            }
        }
        ControlFlow::Continue(())
    });
    types
}

//! Prints the columns of a result that the screen has room for, and names the others.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use serde_json::Value;

use super::cells::{column_cells, max_width};
use crate::Result;
use crate::chunk::Chunk;
use crate::cli::terminal;
use crate::connector::{self, Barrier, PrintStyle, SinkAttempt, SinkWriter};
use crate::time::Millis;

/// The widths of the columns are measured on at most this many of the first rows.
const SAMPLE_ROWS: usize = 1000;
/// In deciding whether all columns fit, none counts as wider than this. So a few columns of long strings are
/// still printed, and wrap: the user asked for them.
const MAX_COUNTED_WIDTH: usize = 24;
/// Each column also takes a border and two spaces.
const COLUMN_PADDING: usize = 3;
/// The width that a changelog's `_op` column takes, with its padding.
const OP_COLUMN_WIDTH: usize = 6;
/// The list of the columns that are left out is truncated to this width.
const MAX_OMITTED_NAMES_WIDTH: usize = 400;

/// A writer that passes on only the leading columns that fit on the screen.
pub struct ScreenFittingWriter {
    printer: Box<dyn SinkWriter>,
    schema: SchemaRef,
    attempt: SinkAttempt,
    /// The indices of the printed columns. They are chosen when the first rows arrive.
    projection: Option<Vec<usize>>,
    /// The message that names the omitted columns, until it has been printed.
    omission_notice: Option<String>,
}

impl ScreenFittingWriter {
    /// `printer` prints every column of `schema`. It is replaced if they do not all fit.
    pub fn new(printer: Box<dyn SinkWriter>, schema: SchemaRef, attempt: &SinkAttempt) -> Self {
        Self { printer, schema, attempt: attempt.clone(), projection: None, omission_notice: None }
    }

    /// Chooses the columns to print by their widths in `chunk`, and makes the printer expect just those.
    fn choose_projection(&mut self, chunk: &Chunk) -> Result<Vec<usize>> {
        let fields = self.schema.fields();
        let sample = chunk.batch.slice(0, chunk.len().min(SAMPLE_ROWS));
        let mut widths = Vec::new();
        for (field, column) in fields.iter().zip(sample.columns()) {
            widths.push(max_width(&column_cells(field, column)?));
        }
        let reserved = if self.attempt.is_changelog { OP_COLUMN_WIDTH } else { 0 };
        let count = count_fitting_columns(&widths, terminal::size().columns.saturating_sub(reserved));
        let projection: Vec<usize> = (0..count).collect();
        if count < fields.len() {
            let omitted: Vec<&str> = fields[count..].iter().map(|field| field.name().as_str()).collect();
            let omitted = terminal::truncate_to_width(&omitted.join(", "), MAX_OMITTED_NAMES_WIDTH);
            self.omission_notice = Some(format!(
                "no room for the columns {omitted}\nhelp: select fewer, or pass --format table to print all"
            ));
            let narrow_sink =
                connector::stdout_sink(Arc::new(self.schema.project(&projection)?), PrintStyle::Table)?;
            self.printer = narrow_sink.writer(&self.attempt, 0)?;
        }
        Ok(projection)
    }

    fn print_omission_notice(&mut self) {
        if let Some(notice) = self.omission_notice.take() {
            terminal::print_message(&notice);
        }
    }
}

/// How many of the columns with these `widths` to print, from the left, and at least one. They must leave one
/// character of `screen_width` free for the border that ends a row.
fn count_fitting_columns(widths: &[usize], screen_width: usize) -> usize {
    let counted_width: usize =
        widths.iter().map(|width| width.min(&MAX_COUNTED_WIDTH) + COLUMN_PADDING).sum();
    if counted_width < screen_width {
        return widths.len();
    }
    let mut used = 0;
    for (index, width) in widths.iter().enumerate() {
        used += width + COLUMN_PADDING;
        if used >= screen_width {
            return index.max(1);
        }
    }
    widths.len()
}

impl SinkWriter for ScreenFittingWriter {
    fn write(&mut self, chunk: &Chunk, now: Millis) -> Result<()> {
        let projection = match self.projection.take() {
            Some(projection) => projection,
            None => self.choose_projection(chunk)?,
        };
        let batch = chunk.batch.project(self.projection.insert(projection))?;
        // The notice follows a bounded result, but comes before a stream, which may never end.
        if !self.attempt.is_bounded {
            self.print_omission_notice();
        }
        self.printer.write(&Chunk { batch, ..chunk.clone() }, now)
    }

    fn flush(&mut self) -> Result<()> {
        self.printer.flush()
    }

    fn stage(&mut self, barrier: Barrier) -> Result<Value> {
        let staged = self.printer.stage(barrier)?;
        self.print_omission_notice();
        Ok(staged)
    }
}

#[cfg(test)]
mod tests {
    use super::count_fitting_columns;

    #[test]
    fn many_columns_are_cut_to_the_screen_and_a_few_long_ones_are_not() {
        assert_eq!(count_fitting_columns(&[7; 8], 81), 8);
        assert_eq!(count_fitting_columns(&[7; 8], 80), 7);
        assert_eq!(count_fitting_columns(&[4, 500], 80), 2);
        assert_eq!(count_fitting_columns(&[500; 9], 80), 1);
    }
}

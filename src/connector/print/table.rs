//! Draws rows as an aligned table: all at once if they are few and come soon, and otherwise as they arrive.

use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use unicode_width::UnicodeWidthStr;

use crate::Result;
use crate::format::display_strings;

/// How many rows of a bounded result are held, and for how long, to learn the widths of the columns.
const MAX_HELD_ROWS: usize = 1000;
const MAX_HOLD_TIME: Duration = Duration::from_secs(1);
/// A wider value is printed in full, but does not widen its column for every other row.
const MAX_COLUMN_WIDTH: usize = 120;

/// The characters at the left end, between two columns, and at the right end of a horizontal border.
type BorderJoints = [char; 3];

const TOP_BORDER: BorderJoints = ['┌', '┬', '┐'];
const HEADER_BORDER: BorderJoints = ['├', '┼', '┤'];
const BOTTOM_BORDER: BorderJoints = ['└', '┴', '┘'];

/// Renders rows as a table with box-drawing borders. Its methods append the text to a buffer `out`.
pub struct TableRenderer {
    columns: Vec<RenderedColumn>,
    /// The cells of the rows that have not been drawn yet.
    held_rows: Vec<Vec<String>>,
    /// When the first row was added.
    first_row_at: Option<Instant>,
    /// Whether the result has an end, so that holding rows may yield one table with the right widths.
    is_bounded: bool,
    /// Whether a header has been drawn, and the bottom border below it has not.
    is_open: bool,
}

/// One column of a [`TableRenderer`].
struct RenderedColumn {
    name: String,
    /// In terminal cells, without padding.
    width: usize,
    /// Numbers are aligned to the right.
    is_numeric: bool,
}

impl TableRenderer {
    pub fn new(schema: &Schema, is_bounded: bool) -> Self {
        let columns = schema.fields().iter().map(|field| {
            let name = escape_for_terminal(field.name().clone());
            RenderedColumn { width: name.width(), name, is_numeric: field.data_type().is_numeric() }
        });
        Self {
            columns: columns.collect(),
            held_rows: Vec::new(),
            first_row_at: None,
            is_bounded,
            is_open: false,
        }
    }

    /// Holds the rows of `batch`, and draws all the held rows if they have become too many.
    pub fn add(&mut self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let mut rows = vec![Vec::new(); batch.num_rows()];
        for column in batch.columns() {
            for (row, value) in rows.iter_mut().zip(display_strings(column)?) {
                row.push(value.map_or_else(|| "NULL".into(), escape_for_terminal));
            }
        }
        self.held_rows.extend(rows);
        self.first_row_at.get_or_insert_with(Instant::now);
        if self.held_rows.len() > MAX_HELD_ROWS {
            self.draw(out);
        }
        Ok(())
    }

    /// Draws the held rows, unless they are the first of a bounded result and have not waited long.
    pub fn draw_if_due(&mut self, out: &mut Vec<u8>) {
        let has_waited_long = self.first_row_at.is_some_and(|time| time.elapsed() > MAX_HOLD_TIME);
        if self.is_open || !self.is_bounded || has_waited_long {
            self.draw(out);
        }
    }

    /// Draws the held rows. If they need wider columns, closes the table and starts a new one for them.
    pub fn draw(&mut self, out: &mut Vec<u8>) {
        let rows = std::mem::take(&mut self.held_rows);
        let needed_width = |column: usize| {
            rows.iter().map(|row| row[column].width().min(MAX_COLUMN_WIDTH)).max().unwrap_or(0)
        };
        let widths: Vec<usize> = (0..self.columns.len()).map(needed_width).collect();
        if self.is_open && self.columns.iter().zip(&widths).any(|(column, &width)| width > column.width) {
            self.draw_border(BOTTOM_BORDER, out);
            self.is_open = false;
        }
        for (column, width) in self.columns.iter_mut().zip(widths) {
            column.width = column.width.max(width);
        }
        for row in &rows {
            self.ensure_open(out);
            self.draw_row(row.iter(), out);
        }
    }

    /// Draws the held rows and the bottom border. A result without rows gets only its header.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        self.draw(out);
        self.ensure_open(out);
        self.draw_border(BOTTOM_BORDER, out);
    }

    /// Draws the header, unless the table is open already.
    fn ensure_open(&mut self, out: &mut Vec<u8>) {
        if !self.is_open {
            self.is_open = true;
            self.draw_border(TOP_BORDER, out);
            self.draw_row(self.columns.iter().map(|column| &column.name), out);
            self.draw_border(HEADER_BORDER, out);
        }
    }

    fn draw_border(&self, joints: BorderJoints, out: &mut Vec<u8>) {
        let [left, between, right] = joints;
        let lines: Vec<String> = self.columns.iter().map(|column| "─".repeat(column.width + 2)).collect();
        out.extend_from_slice(format!("{left}{}{right}\n", lines.join(&between.to_string())).as_bytes());
    }

    fn draw_row<'a>(&self, cells: impl Iterator<Item = &'a String>, out: &mut Vec<u8>) {
        for (column, cell) in self.columns.iter().zip(cells) {
            let padding = column.width.saturating_sub(cell.width());
            let left_padding = if column.is_numeric { padding } else { 0 };
            out.extend_from_slice("│".as_bytes());
            out.resize(out.len() + 1 + left_padding, b' ');
            out.extend_from_slice(cell.as_bytes());
            out.resize(out.len() + 1 + padding - left_padding, b' ');
        }
        out.extend_from_slice("│\n".as_bytes());
    }
}

/// Escapes the characters that a terminal would act on: control characters, and those that break or reorder lines.
fn escape_for_terminal(text: String) -> String {
    let needs_escape = |character: char| {
        character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(needs_escape) {
        return text;
    }
    let mut escaped = String::new();
    for character in text.chars() {
        if needs_escape(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int32Array, StringViewArray};

    use super::*;

    /// Draws two rows, of which the second is wider and holds control characters.
    fn draw_two_rows(is_bounded: bool) -> String {
        let row = |city, n| {
            let city: ArrayRef = Arc::new(StringViewArray::from(vec![city]));
            RecordBatch::try_from_iter([("city", city), ("n", Arc::new(Int32Array::from(vec![n])))]).unwrap()
        };
        let rows = [row("東京", Some(1)), row("\x1b\n", None)];
        let mut table = TableRenderer::new(&rows[0].schema(), is_bounded);
        let mut out = Vec::new();
        for row in &rows {
            table.add(row, &mut out).unwrap();
            if !is_bounded {
                table.draw_if_due(&mut out);
                assert!(table.held_rows.is_empty());
            }
        }
        table.finish(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_small_result_is_one_aligned_table_with_no_control_characters() {
        let expected = [
            "┌──────────┬──────┐",
            "│ city     │    n │",
            "├──────────┼──────┤",
            "│ 東京     │    1 │",
            r"│ \u{1b}\n │ NULL │",
            "└──────────┴──────┘",
        ];
        assert_eq!(draw_two_rows(true).lines().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn an_unbounded_result_starts_a_new_table_when_it_outgrows_its_columns() {
        assert_eq!(draw_two_rows(false).matches("city").count(), 2);
    }
}

//! Draws rows as an aligned table: whole if they are few and come soon, and otherwise as they arrive.

use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use unicode_width::UnicodeWidthStr;

use crate::Result;
use crate::format::write::display_strings;

/// How many rows of a bounded result are held, and for how long, to learn the columns' widths.
const HELD_ROWS: usize = 1000;
const HELD_FOR: Duration = Duration::from_secs(1);
/// A longer value is printed in full, but does not widen its column for every other row.
const WIDEST: usize = 120;

pub struct Table {
    columns: Vec<Column>,
    held: Vec<Vec<String>>,
    held_since: Option<Instant>,
    bounded: bool,
    begun: bool,
}

struct Column {
    name: String,
    width: usize,
    is_number: bool,
}

/// Spells out what a terminal would act on: control characters, and those that reorder text.
fn harmless(text: String) -> String {
    let acts = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return text;
    }
    text.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

impl Table {
    pub fn new(schema: &Schema, bounded: bool) -> Self {
        let columns = schema.fields().iter().map(|field| {
            let name = harmless(field.name().clone());
            Column { width: name.width(), name, is_number: field.data_type().is_numeric() }
        });
        Self { columns: columns.collect(), held: Vec::new(), held_since: None, bounded, begun: false }
    }

    pub fn add(&mut self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let mut rows = vec![Vec::new(); batch.num_rows()];
        for column in batch.columns() {
            for (row, value) in rows.iter_mut().zip(display_strings(column)?) {
                row.push(value.map_or_else(|| "NULL".into(), harmless));
            }
        }
        self.held.extend(rows);
        self.held_since.get_or_insert_with(Instant::now);
        if self.held.len() > HELD_ROWS {
            self.draw(out);
        }
        Ok(())
    }

    pub fn draw_if_due(&mut self, out: &mut Vec<u8>) {
        if self.begun || !self.bounded || self.held_since.is_some_and(|since| since.elapsed() > HELD_FOR) {
            self.draw(out);
        }
    }

    /// Draws the held rows. If they need wider columns, it starts a new table for them.
    pub fn draw(&mut self, out: &mut Vec<u8>) {
        let rows = std::mem::take(&mut self.held);
        let width = |index: usize| rows.iter().map(|row| row[index].width().min(WIDEST)).max().unwrap_or(0);
        let widths: Vec<usize> = (0..self.columns.len()).map(width).collect();
        if self.begun && self.columns.iter().zip(&widths).any(|(column, &width)| width > column.width) {
            self.rule(['└', '┴', '┘'], out);
            self.begun = false;
        }
        self.columns
            .iter_mut()
            .zip(widths)
            .for_each(|(column, width)| column.width = column.width.max(width));
        for row in &rows {
            self.begin(out);
            self.line(row.iter(), out);
        }
    }

    pub fn finish(&mut self, out: &mut Vec<u8>) {
        self.draw(out);
        self.begin(out);
        self.rule(['└', '┴', '┘'], out);
    }

    fn begin(&mut self, out: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.begun, true) {
            self.rule(['┌', '┬', '┐'], out);
            self.line(self.columns.iter().map(|column| &column.name), out);
            self.rule(['├', '┼', '┤'], out);
        }
    }

    fn rule(&self, [left, between, right]: [char; 3], out: &mut Vec<u8>) {
        let spans: Vec<String> = self.columns.iter().map(|column| "─".repeat(column.width + 2)).collect();
        out.extend_from_slice(format!("{left}{}{right}\n", spans.join(&between.to_string())).as_bytes());
    }

    fn line<'a>(&self, cells: impl Iterator<Item = &'a String>, out: &mut Vec<u8>) {
        for (column, cell) in self.columns.iter().zip(cells) {
            let spare = column.width.saturating_sub(cell.width());
            let before = if column.is_number { spare } else { 0 };
            out.extend_from_slice("│".as_bytes());
            out.resize(out.len() + 1 + before, b' ');
            out.extend_from_slice(cell.as_bytes());
            out.resize(out.len() + 1 + spare - before, b' ');
        }
        out.extend_from_slice("│\n".as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int32Array, StringViewArray};

    use super::*;

    fn drawn(bounded: bool) -> String {
        let row = |city, n| {
            let city: ArrayRef = Arc::new(StringViewArray::from(vec![city]));
            RecordBatch::try_from_iter([("city", city), ("n", Arc::new(Int32Array::from(vec![n])))]).unwrap()
        };
        let rows = [row("東京", Some(1)), row("\x1b\n", None)];
        let (mut table, mut out) = (Table::new(&rows[0].schema(), bounded), Vec::new());
        for row in &rows {
            table.add(row, &mut out).unwrap();
            if !bounded {
                table.draw_if_due(&mut out);
                assert!(table.held.is_empty());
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
        assert_eq!(drawn(true).lines().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn an_endless_result_starts_anew_when_it_outgrows_its_columns() {
        assert_eq!(drawn(false).matches("city").count(), 2);
    }
}

//! An updating result as the table that its changes add up to, redrawn while it runs and printed at its end.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::row::{OwnedRow, RowConverter, SortField};
use indicatif::HumanCount;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::cells;
use crate::Result;
use crate::chunk::{Chunk, new_batch};
use crate::cli::screen::{self, cut, printable};
use crate::connector::{Barrier, SinkWriter};
use crate::time::Millis;

/// A query that is stopped prints no more rows than this.
const ROWS_AT_A_STOP: usize = 1000;
const WIDEST: usize = 40;

/// Holds the rows of the updating query that is running, if one is.
#[derive(Clone, Debug, Default)]
pub struct LiveTable(Arc<Mutex<Option<Rows>>>);

#[derive(Debug)]
struct Rows {
    schema: SchemaRef,
    converter: Arc<RowConverter>,
    /// In the order of the columns, so that a row keeps its place while later columns change.
    counts: BTreeMap<OwnedRow, usize>,
    total: usize,
}

impl LiveTable {
    /// A writer that adds up changes here, and at the end gives the table to `last`. None if such rows
    /// cannot be compared.
    pub(super) fn writer(&self, schema: SchemaRef, last: Box<dyn SinkWriter>) -> Option<Box<dyn SinkWriter>> {
        let fields = schema.fields().iter().map(|field| SortField::new(field.data_type().clone()));
        let converter = Arc::new(RowConverter::new(fields.collect()).ok()?);
        *self.rows() = Some(Rows { schema, converter: converter.clone(), counts: BTreeMap::new(), total: 0 });
        Some(Box::new(Folder { table: self.clone(), converter, changes: Vec::new(), last }))
    }

    /// Gives `draw` the table in at most `height` lines. The query cannot end while they are drawn.
    pub fn with_lines(&self, height: usize, draw: impl FnOnce(&[String])) {
        let rows = self.rows();
        let lines = rows.as_ref().map_or(Ok(Vec::new()), |rows| rows.lines(height));
        draw(&lines.unwrap_or_else(|error| vec![format!("error: {}", error.message())]));
    }

    fn rows(&self) -> MutexGuard<'_, Option<Rows>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Rows {
    fn apply(&mut self, row: OwnedRow, adds: bool) {
        if adds {
            *self.counts.entry(row).or_default() += 1;
            self.total += 1;
        } else if let Some(count) = self.counts.remove(&row) {
            self.counts.extend((count > 1).then_some((row, count - 1)));
            self.total -= 1;
        }
    }

    fn first(&self, limit: usize) -> Result<RecordBatch> {
        let rows = self.counts.iter().flat_map(|(row, count)| std::iter::repeat_n(row.row(), *count));
        new_batch(&self.schema, self.converter.convert_rows(rows.take(limit))?, self.total.min(limit))
    }

    fn lines(&self, height: usize) -> Result<Vec<String>> {
        let batch = self.first(height.saturating_sub(3))?;
        let mut lines = vec![String::new(); batch.num_rows() + 2];
        for (field, column) in self.schema.fields().iter().zip(batch.columns()) {
            let mut cells: Vec<String> =
                cells(field, column)?.iter().map(|cell| cut(&printable(cell), WIDEST)).collect();
            let width = cells.iter().map(|cell| cell.width()).max().unwrap_or(0);
            cells.insert(1, "─".repeat(width));
            for (line, cell) in lines.iter_mut().zip(cells) {
                let gap = " ".repeat(width.saturating_sub(cell.width()));
                *line += &if field.data_type().is_numeric() {
                    format!("  {gap}{cell}")
                } else {
                    format!("  {cell}{gap}")
                };
            }
        }
        lines.push(self.beyond(&batch).unwrap_or_default());
        Ok(lines)
    }

    fn beyond(&self, shown: &RecordBatch) -> Option<String> {
        let more = self.total - shown.num_rows();
        (more > 0).then(|| format!("  … and {} more", HumanCount(more as u64)))
    }
}

struct Folder {
    table: LiveTable,
    converter: Arc<RowConverter>,
    /// Those of this micro-batch. They are applied together, so that half an update is never drawn.
    changes: Vec<(OwnedRow, bool)>,
    /// Prints the table as it ends.
    last: Box<dyn SinkWriter>,
}

impl SinkWriter for Folder {
    fn write(&mut self, chunk: &Chunk, _: Millis) -> Result<()> {
        let rows = self.converter.convert_columns(chunk.batch.columns())?;
        let adds = |index: usize| chunk.row_kinds.as_ref().is_none_or(|changes| changes[index].is_addition());
        self.changes.extend(rows.iter().enumerate().map(|(index, row)| (row.owned(), adds(index))));
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if let Some(rows) = &mut *self.table.rows() {
            self.changes.drain(..).for_each(|(row, adds)| rows.apply(row, adds));
        }
        Ok(())
    }

    fn stage(&mut self, barrier: Barrier) -> Result<Value> {
        self.flush()?;
        let Some(rows) = self.table.rows().take_if(|_| barrier.last) else { return Ok(Value::Null) };
        let batch = rows.first(if barrier.finished { usize::MAX } else { ROWS_AT_A_STOP })?;
        self.last.write(&batch.clone().into(), barrier.now)?;
        let staged = self.last.stage(barrier)?;
        rows.beyond(&batch).iter().for_each(|more| screen::say(more));
        Ok(staged)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        self.table.rows().take();
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int32Array, StringViewArray};

    use super::*;
    use crate::chunk::RowKind::{Delete, Insert, UpdateAfter, UpdateBefore};
    use crate::cli::results::Results;
    use crate::connector::{self, PrintStyle, SinkAttempt, SinkConnector};

    #[test]
    fn changes_add_up_to_a_table_that_fits_the_screen() {
        let keys: ArrayRef = Arc::new(StringViewArray::from(vec!["b", "a", "b", "b", "c", "c", "c"]));
        let counts: ArrayRef = Arc::new(Int32Array::from(vec![1, 1, 1, 20, 3, 3, 3]));
        let batch = RecordBatch::try_from_iter([("key", keys), ("n", counts)]).unwrap();
        let changes = vec![Insert, Insert, UpdateBefore, UpdateAfter, Insert, Insert, Delete];
        let attempt =
            SinkAttempt { id: "a".into(), number: 1, resumable: false, updating: true, bounded: false };
        let table = LiveTable::default();
        let sink = Results {
            printer: connector::stdout_sink(batch.schema(), PrintStyle::Table).unwrap(),
            fits: false,
            table: Some(table.clone()),
        };
        let mut writer = sink.writer(&attempt, 0).unwrap();
        writer.write(&Chunk { row_kinds: Some(changes.into()), ..batch.into() }, Millis(0)).unwrap();
        writer.flush().unwrap();
        table.with_lines(5, |lines| {
            assert_eq!(lines, ["  key   n", "  ───  ──", "  a     1", "  b    20", "  … and 1 more"])
        });
        drop(writer);
        table.with_lines(5, |lines| assert!(lines.is_empty()));
    }
}

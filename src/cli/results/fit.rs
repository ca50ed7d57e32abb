//! Prints the columns that the screen has room for, and names the others.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::cells;
use crate::Result;
use crate::chunk::Chunk;
use crate::cli::screen;
use crate::connector::{self, Barrier, PrintStyle, SinkAttempt, SinkWriter};
use crate::time::Millis;

/// The widths come from so many of the first rows.
const SAMPLE: usize = 1000;
/// A few columns of long text are printed all the same, and wrap: they are what was asked for.
const COUNTED_WIDTH: usize = 24;
/// What a changelog's `_op` column takes.
const OP_WIDTH: usize = 6;

pub struct Fitting {
    writer: Box<dyn SinkWriter>,
    schema: SchemaRef,
    attempt: SinkAttempt,
    /// Chosen when the first rows come.
    shown: Option<Vec<usize>>,
    note: Option<String>,
}

impl Fitting {
    /// `whole` prints every column.
    pub fn new(whole: Box<dyn SinkWriter>, schema: SchemaRef, attempt: &SinkAttempt) -> Self {
        Self { writer: whole, schema, attempt: attempt.clone(), shown: None, note: None }
    }

    fn choose(&mut self, chunk: &Chunk) -> Result<Vec<usize>> {
        let (fields, sample) = (self.schema.fields(), chunk.batch.slice(0, chunk.len().min(SAMPLE)));
        let width = |(field, column): (&Arc<_>, _)| {
            Ok(cells(field, column)?.iter().map(|cell| cell.width()).max().unwrap_or(0))
        };
        let widths = fields.iter().zip(sample.columns()).map(width).collect::<Result<Vec<_>>>()?;
        let room = screen::size().0.saturating_sub(if self.attempt.updating { OP_WIDTH } else { 0 });
        let shown = Vec::from_iter(0..fitting(&widths, room));
        if shown.len() < fields.len() {
            let others = Vec::from_iter(fields[shown.len()..].iter().map(|field| field.name().as_str()));
            let others = screen::cut(&others.join(", "), 400);
            self.note = Some(format!(
                "no room for the columns {others}\nhelp: select fewer, or pass --format table to print all"
            ));
            let narrow = connector::stdout_sink(Arc::new(self.schema.project(&shown)?), PrintStyle::Table)?;
            self.writer = narrow.writer(&self.attempt, 0)?;
        }
        Ok(shown)
    }
}

/// How many columns to show, from the left. Each has a border and two spaces, and one more border ends the row.
fn fitting(widths: &[usize], room: usize) -> usize {
    if widths.iter().map(|width| width.min(&COUNTED_WIDTH) + 3).sum::<usize>() < room {
        return widths.len();
    }
    let mut used = 0;
    let fits = |width: &&usize| {
        used += *width + 3;
        used < room
    };
    widths.iter().take_while(fits).count().max(1).min(widths.len())
}

impl SinkWriter for Fitting {
    fn write(&mut self, chunk: &Chunk, now: Millis) -> Result<()> {
        let shown = match self.shown.take() {
            Some(shown) => shown,
            None => self.choose(chunk)?,
        };
        let batch = chunk.batch.project(self.shown.insert(shown))?;
        self.note.take_if(|_| !self.attempt.bounded).iter().for_each(|note| screen::say(note));
        self.writer.write(&Chunk { batch, ..chunk.clone() }, now)
    }

    fn flush(&mut self) -> Result<()> {
        self.writer.flush()
    }

    fn stage(&mut self, barrier: Barrier) -> Result<Value> {
        let staged = self.writer.stage(barrier)?;
        self.note.take().iter().for_each(|note| screen::say(note));
        Ok(staged)
    }
}

#[cfg(test)]
mod tests {
    use super::fitting;

    #[test]
    fn many_columns_are_cut_to_the_screen_and_long_text_is_not() {
        assert_eq!([fitting(&[7; 8], 81), fitting(&[7; 8], 80)], [8, 7]);
        assert_eq!([fitting(&[4, 500], 80), fitting(&[500; 9], 80)], [2, 1]);
    }
}

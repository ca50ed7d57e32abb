//! Turns rows into bytes.

mod calendar;
mod csv;
mod csv_members;
mod display;
mod file;
mod json;
mod parquet;
mod raw;
mod scalar;
#[cfg(test)]
mod tests;
mod text;

use arrow::array::RecordBatch;

pub use display::{bare_text, displayed};
pub use file::{Codec, FileEncoder, FileFormat, Input};
pub use text::{MessageEncoder, Messages, TextEncoder};

use super::Format;
use crate::Result;

/// Appends one row's value to a buffer. It is planned once for each column of a batch.
pub type Cell = Box<dyn Fn(usize, &mut Vec<u8>)>;

/// Appends one whole row to a buffer.
type Row<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<()> + 'a>;

/// Each row as a JSON object, as `--format json` prints it.
pub fn json_objects(batch: &RecordBatch) -> Result<Vec<String>> {
    let object = json::Json::SHOWN.object(batch.schema_ref().fields(), batch.columns())?;
    Ok(strings(&object, batch.num_rows()))
}

fn strings(cell: &Cell, rows: usize) -> Vec<String> {
    let mut buffer = Vec::new();
    let text = |row| {
        buffer.clear();
        cell(row, &mut buffer);
        String::from_utf8_lossy(&buffer).into_owned()
    };
    (0..rows).map(text).collect()
}

/// The options of a format, without its prefix.
pub fn options(format: Format) -> &'static [&'static str] {
    match format {
        Format::Parquet => &["compression"],
        Format::Csv => csv::OPTIONS,
        Format::Json | Format::DebeziumJson => json::OPTIONS,
        Format::Raw => raw::OPTIONS,
    }
}

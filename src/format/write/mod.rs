//! Turns rows into bytes.

mod calendar;
mod csv;
mod csv_members;
mod display;
pub mod file;
mod json;
mod raw;
mod scalar;
#[cfg(test)]
mod tests;
mod text;

use arrow::array::RecordBatch;

pub use display::{display_strings, unquoted_writer};
pub use file::{FileCompression, FileEncoder, FileEncoding, RandomAccessFile};
pub use text::{EncodedMessages, LineEncoder, MessageEncoder};

use super::FormatKind;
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
pub fn options(format: FormatKind) -> &'static [&'static str] {
    match format {
        FormatKind::Parquet => &["compression"],
        FormatKind::Csv => csv::OPTIONS,
        FormatKind::Json | FormatKind::DebeziumJson => json::OPTIONS,
        FormatKind::Raw => raw::OPTIONS,
    }
}

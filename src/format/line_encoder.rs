//! Encodes rows as lines of text, and defines the trait that a text format implements to write its records.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};

use crate::chunk::Chunk;
use crate::{Error, Result};

/// Appends the record for the row with a given index to a buffer. One is built for each chunk.
pub type RowWriter<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<()> + 'a>;

/// The syntax in which a text format writes one row, without any line end.
pub trait RowEncoder: Debug + Send + Sync {
    /// Whether the output starts with a line of column names.
    fn has_header(&self) -> bool {
        false
    }

    /// Appends the column names, without a line end. It is called only if [`Self::has_header`].
    fn write_header(&self, _schema: &Schema, _out: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }

    /// Builds the writer for the rows of `chunk`, whose columns are named by `schema`.
    fn row_writer<'a>(&'a self, schema: &Schema, chunk: &'a Chunk) -> Result<RowWriter<'a>>;
}

/// Encodes each row of a table as one line.
#[derive(Clone, Debug)]
pub struct LineEncoder {
    schema: SchemaRef,
    row_encoder: Arc<dyn RowEncoder>,
}

impl LineEncoder {
    pub(super) fn with_row_encoder(schema: SchemaRef, row_encoder: Arc<dyn RowEncoder>) -> Self {
        Self { schema, row_encoder }
    }

    /// The line that precedes the first row, with its line feed. It is empty for most formats.
    pub fn header(&self) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        if self.row_encoder.has_header() {
            self.row_encoder.write_header(&self.schema, &mut out)?;
            out.push(b'\n');
        }
        Ok(out)
    }

    /// Appends the chunk's rows to `out`, each with a line feed.
    pub fn encode(&self, chunk: &Chunk, out: &mut Vec<u8>) -> Result<()> {
        let write_row = self.row_writer(chunk)?;
        for row in 0..chunk.len() {
            write_row(row, out)?;
            out.push(b'\n');
        }
        Ok(())
    }

    /// Builds the writer for single rows of `chunk`, which adds no line feed.
    pub(super) fn row_writer<'a>(&'a self, chunk: &'a Chunk) -> Result<RowWriter<'a>> {
        if self.schema.fields().len() != chunk.batch.num_columns() {
            return Err(Error::internal("a sink got other columns than it declared"));
        }
        self.row_encoder.row_writer(&self.schema, chunk)
    }
}

//! Enforces the `NOT NULL` constraints of a sink table.

use arrow::datatypes::SchemaRef;

use super::{Downstream, Operator};
use crate::chunk::Chunk;
use crate::{Error, Result};

/// Passes its input on unchanged, and fails the job at the first null in a `NOT NULL` column.
#[derive(Clone)]
pub struct NotNullEnforcer {
    /// The name of the sink table, for the error message.
    pub table: String,
    pub schema: SchemaRef,
    /// The indices of the `NOT NULL` columns.
    pub columns: Vec<usize>,
}

impl Operator for NotNullEnforcer {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        for &column in &self.columns {
            if chunk.batch.column(column).logical_null_count() > 0 {
                let name = self.schema.field(column).name();
                let table = &self.table;
                let message =
                    format!("the column {name} of {table} is NOT NULL, and the query gives it a null");
                return Err(Error::failed(message)
                    .help("leave such rows out with IS NOT NULL, or give them a value with COALESCE"));
            }
        }
        out.emit(chunk)
    }
}

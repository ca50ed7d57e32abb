//! Stops a job that would write a null into a `NOT NULL` column.

use arrow::datatypes::SchemaRef;

use super::{Downstream, Operator};
use crate::chunk::Chunk;
use crate::{Error, Result};

#[derive(Clone)]
pub struct NotNullEnforcer {
    pub table: String,
    pub schema: SchemaRef,
    pub columns: Vec<usize>,
}

impl Operator for NotNullEnforcer {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let Some(column) = self.columns.iter().find(|at| chunk.batch.column(**at).logical_null_count() > 0)
        else {
            return out.emit(chunk);
        };
        let (name, table) = (self.schema.field(*column).name(), &self.table);
        Err(Error::failed(format!("the column {name} of {table} is NOT NULL, and the query gives it a null"))
            .help("leave such rows out with IS NOT NULL, or give them a value with COALESCE"))
    }
}

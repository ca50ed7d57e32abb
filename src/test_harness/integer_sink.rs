//! A sink for tests with large results, whose columns are all integers or timestamps.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
use parking_lot::Mutex;
use serde_json::Value;

use crate::Result;
use crate::chunk::Chunk;
use crate::connector::{Barrier, SinkAttempt, SinkCommitter, SinkConnector, SinkWriter, WriterDistribution};
use crate::time::Millis;

/// The values of a row, with timestamps as their raw numbers.
pub type IntegerRow = Vec<Option<i64>>;

/// A row that was added or retracted.
#[derive(Debug)]
pub struct IntegerChange {
    pub is_addition: bool,
    pub row: IntegerRow,
}

/// Collects rows as they are written, without waiting for a commit. So a job that uses it may be stopped only right
/// after a checkpoint. It is its own writer and committer, and its clones share `changes`.
#[derive(Clone, Debug)]
pub struct IntegerSink {
    pub schema: SchemaRef,
    pub changes: Arc<Mutex<Vec<IntegerChange>>>,
}

impl SinkConnector for IntegerSink {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        "memory".into()
    }

    fn identity(&self) -> String {
        self.describe()
    }

    fn accepts_changelog(&self) -> bool {
        true
    }

    fn distribution(&self) -> WriterDistribution {
        WriterDistribution::Single
    }

    fn open(&self, _: &SinkAttempt, _: Option<Value>) -> Result<Box<dyn SinkCommitter>> {
        Ok(Box::new(self.clone()))
    }

    fn writer(&self, _: &SinkAttempt, _: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl SinkWriter for IntegerSink {
    fn write(&mut self, chunk: &Chunk, _: Millis) -> Result<()> {
        let mut changes = self.changes.lock();
        let first_new = changes.len();
        for row in 0..chunk.len() {
            let is_addition = chunk.row_kind(row).is_addition();
            changes.push(IntegerChange { is_addition, row: Vec::with_capacity(chunk.batch.num_columns()) });
        }
        for column in chunk.batch.columns() {
            let values = cast(column, &DataType::Int64)?;
            for (change, value) in changes[first_new..].iter_mut().zip(values.as_primitive::<Int64Type>()) {
                change.row.push(value);
            }
        }
        Ok(())
    }

    fn stage(&mut self, _: Barrier) -> Result<Value> {
        Ok(Value::Null)
    }
}

impl SinkCommitter for IntegerSink {
    fn prepare(&mut self, _: Vec<Value>, _: Barrier) -> Result<Value> {
        Ok(Value::Null)
    }

    fn commit(&mut self) -> Result<()> {
        Ok(())
    }
}

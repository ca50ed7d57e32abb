//! A sink for tests that keeps its rows in memory and follows the commit protocol, so that each row appears exactly
//! once however often the job crashes.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Result;
use crate::chunk::Chunk;
use crate::connector::{Barrier, SinkAttempt, SinkCommitter, SinkConnector, SinkWriter, WriterDistribution};
use crate::format::json_objects;
use crate::time::Millis;

/// The values of a row as JSON, with timestamps as their raw numbers.
pub type JsonRow = Vec<Value>;

/// One row of a changelog. The checkpoint fixtures hold it as the array `[is_addition, row]`, which serde also reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JsonChange {
    pub is_addition: bool,
    pub row: JsonRow,
}

/// The changes that a [`CommittingSink`] has committed. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct CommittedRows(Arc<Mutex<Vec<JsonChange>>>);

impl CommittedRows {
    /// The changes in the order in which the sink got them.
    pub fn changes(&self) -> Vec<JsonChange> {
        self.0.lock().clone()
    }

    /// Applies a serialized [`PreparedChanges`]. Doing so twice is the same as once.
    fn publish(&self, prepared: Value) {
        let prepared: PreparedChanges = serde_json::from_value(prepared).unwrap();
        let mut changes = self.0.lock();
        changes.drain(prepared.committed_before..);
        changes.extend(prepared.changes);
    }
}

/// What the sink stores in a checkpoint.
#[derive(Serialize, Deserialize)]
struct PreparedChanges {
    /// How many changes earlier checkpoints have committed.
    committed_before: usize,
    changes: Vec<JsonChange>,
}

/// A sink with one writer, which commits to a [`CommittedRows`].
#[derive(Debug)]
pub struct CommittingSink {
    pub schema: SchemaRef,
    pub committed: CommittedRows,
}

impl SinkConnector for CommittingSink {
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

    fn open(&self, _: &SinkAttempt, restored: Option<Value>) -> Result<Box<dyn SinkCommitter>> {
        if let Some(prepared) = restored {
            self.committed.publish(prepared);
        }
        Ok(Box::new(ChangeCommitter { committed: self.committed.clone(), prepared: Value::Null }))
    }

    fn writer(&self, _: &SinkAttempt, _: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(ChangeWriter { unstaged: Vec::new() }))
    }
}

/// Holds the changes since the last checkpoint.
struct ChangeWriter {
    unstaged: Vec<JsonChange>,
}

impl SinkWriter for ChangeWriter {
    fn write(&mut self, chunk: &Chunk, _: Millis) -> Result<()> {
        for (index, row) in json_rows(&chunk.batch)?.into_iter().enumerate() {
            self.unstaged.push(JsonChange { is_addition: chunk.row_kind(index).is_addition(), row });
        }
        Ok(())
    }

    fn stage(&mut self, _: Barrier) -> Result<Value> {
        Ok(serde_json::to_value(std::mem::take(&mut self.unstaged)).unwrap())
    }
}

fn json_rows(batch: &RecordBatch) -> Result<Vec<JsonRow>> {
    let mut columns = Vec::new();
    for (position, column) in batch.columns().iter().enumerate() {
        let column = match column.data_type() {
            DataType::Timestamp(..) => cast(column, &DataType::Int64)?,
            _ => column.clone(),
        };
        // These names keep the columns in order even in a JSON object that sorts its keys.
        columns.push((format!("{position:03}"), column, true));
    }
    let objects = json_objects(&RecordBatch::try_from_iter_with_nullable(columns)?)?;
    let values =
        |object: &str| serde_json::from_str::<Map<String, Value>>(object).unwrap().into_values().collect();
    Ok(objects.iter().map(|object| values(object)).collect())
}

/// Publishes the staged changes once their checkpoint is complete.
struct ChangeCommitter {
    committed: CommittedRows,
    /// A serialized [`PreparedChanges`], from `prepare` until `commit`.
    prepared: Value,
}

impl SinkCommitter for ChangeCommitter {
    fn prepare(&mut self, mut staged: Vec<Value>, _: Barrier) -> Result<Value> {
        let committed_before = self.committed.0.lock().len();
        let changes = serde_json::from_value(staged.remove(0)).unwrap();
        self.prepared = serde_json::to_value(PreparedChanges { committed_before, changes }).unwrap();
        Ok(self.prepared.clone())
    }

    fn commit(&mut self) -> Result<()> {
        self.committed.publish(self.prepared.take());
        Ok(())
    }
}

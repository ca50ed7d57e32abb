//! A sink that keeps a table's rows in memory for the program to read.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde_json::{Value, json};

use super::Table;
use super::foreign::check_distinct;
use crate::chunk::{Chunk, RowKind, new_batch};
use crate::connector::{Barrier, SinkAttempt, SinkCommitter, SinkConnector, SinkWriter, WriterDistribution};
use crate::format::write::json_objects;
use crate::time::Millis;
use crate::{Error, Result};

/// The rows of a table, which arrive while its job runs. A clone sees the same rows.
///
/// They are here as soon as they are computed, as on the standard output. Running the job again first
/// removes those that came after its last checkpoint.
#[derive(Clone, Debug)]
pub struct Rows {
    schema: SchemaRef,
    held: Arc<Mutex<Held>>,
}

#[derive(Debug)]
struct Held {
    /// Tells this memory from that of another process, whose checkpoint says nothing about it.
    id: String,
    batches: Vec<RecordBatch>,
    /// The number of batches before these.
    taken: usize,
}

const CHANGE_COLUMN: &str = "_op";

impl Table {
    /// Keeps the rows in memory. A table that updates its results needs [`Self::collect_changes`].
    pub fn collect(self) -> Result<Rows> {
        self.keep(None)
    }

    /// Keeps a changelog in memory. Its last column, `_op`, is `+I`, `-U`, `+U` or `-D`.
    pub fn collect_changes(self) -> Result<Rows> {
        self.keep(Some(Arc::new(Field::new(CHANGE_COLUMN, DataType::Utf8View, true))))
    }

    fn keep(self, change: Option<Arc<Field>>) -> Result<Rows> {
        let input = self.schema()?;
        let schema = Schema::new(input.fields().iter().cloned().chain(change).collect::<Vec<_>>());
        check_distinct(schema.fields().iter().map(|field| field.name().as_str()))?;
        let held = Held { id: uuid::Uuid::new_v4().to_string(), batches: Vec::new(), taken: 0 };
        let rows = Rows { schema: Arc::new(schema), held: Arc::new(Mutex::new(held)) };
        self.write_to("collect", Arc::new(Keeper { input, rows: rows.clone() }));
        Ok(rows)
    }
}

impl Rows {
    /// The names and types of the columns.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// The number of rows that are here.
    pub fn len(&self) -> usize {
        self.held().batches.iter().map(RecordBatch::num_rows).sum()
    }

    /// Whether no row is here.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The rows that are here, in the order in which they came. It copies no values.
    pub fn batches(&self) -> Vec<RecordBatch> {
        self.held().batches.clone()
    }

    /// Removes the rows that are here, and returns them.
    pub fn take(&self) -> Vec<RecordBatch> {
        let mut held = self.held();
        held.taken += held.batches.len();
        std::mem::take(&mut held.batches)
    }

    /// Each row as a JSON object, as `sakia run --format json` prints it.
    pub fn to_json(&self) -> Result<Vec<String>> {
        Ok(self.batches().iter().map(json_objects).collect::<Result<Vec<_>>>()?.concat())
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// As a table with borders.
impl fmt::Display for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match arrow::util::pretty::pretty_format_batches_with_schema(self.schema(), &self.batches()) {
            Ok(table) => table.fmt(f),
            Err(error) => Error::from(error).fmt(f),
        }
    }
}

#[derive(Clone, Debug)]
struct Keeper {
    input: SchemaRef,
    rows: Rows,
}

impl SinkConnector for Keeper {
    fn schema(&self) -> SchemaRef {
        self.input.clone()
    }

    fn describe(&self) -> String {
        "memory".into()
    }

    fn identity(&self) -> String {
        self.describe()
    }

    fn accepts_changelog(&self) -> bool {
        self.rows.schema.fields().len() > self.input.fields().len()
    }

    fn is_driver_only(&self) -> bool {
        true
    }

    fn distribution(&self) -> WriterDistribution {
        WriterDistribution::Single
    }

    fn open(&self, _: &SinkAttempt, restored: Option<Value>) -> Result<Box<dyn SinkCommitter>> {
        let mut held = self.rows.held();
        let own = restored.filter(|restored| restored["id"] == held.id.as_str());
        let committed = own.and_then(|restored| restored["batches"].as_u64()).unwrap_or(0) as usize;
        held.taken = held.taken.min(committed);
        let kept = committed - held.taken;
        held.batches.truncate(kept);
        Ok(Box::new(self.clone()))
    }

    fn writer(&self, _: &SinkAttempt, _: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl SinkWriter for Keeper {
    fn write(&mut self, chunk: &Chunk, _: Millis) -> Result<()> {
        let mut columns = chunk.batch.columns().to_vec();
        if self.accepts_changelog() {
            let change = |row: usize| {
                chunk.row_kinds.as_ref().map_or(RowKind::Insert, |changes| changes[row]).symbol()
            };
            columns
                .push(Arc::new(StringViewArray::from_iter_values((0..chunk.len()).map(change))) as ArrayRef);
        }
        let batch = new_batch(&self.rows.schema, columns, chunk.len())?;
        self.rows.held().batches.push(batch);
        Ok(())
    }

    fn stage(&mut self, _: Barrier) -> Result<Value> {
        let held = self.rows.held();
        Ok(json!({"id": held.id, "batches": held.taken + held.batches.len()}))
    }
}

impl SinkCommitter for Keeper {
    fn prepare(&mut self, mut staged: Vec<Value>, _: Barrier) -> Result<Value> {
        Ok(staged.pop().unwrap_or_default())
    }

    fn commit(&mut self) -> Result<()> {
        Ok(())
    }
}

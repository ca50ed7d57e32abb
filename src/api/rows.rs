//! [`Rows`], and the sink that collects a table's rows in memory for the program to read.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use arrow::array::{RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::table::Table;
use super::user_data::{check_distinct_names, column_names};
use crate::chunk::{Chunk, new_batch};
use crate::connector::{Barrier, SinkAttempt, SinkCommitter, SinkConnector, SinkWriter, WriterDistribution};
use crate::format::json_objects;
use crate::time::Millis;
use crate::{Error, Result};

/// The column of a collected changelog that holds the kind of each change.
const ROW_KIND_COLUMN: &str = "_op";

/// The collected rows of a table, which arrive while the job runs. A clone sees the same rows.
///
/// Rows appear as soon as they are computed, without waiting for a checkpoint. Running the job again first removes
/// the rows that arrived after its last checkpoint.
#[derive(Clone, Debug)]
pub struct Rows {
    schema: SchemaRef,
    buffer: Arc<Mutex<CollectedBatches>>,
}

// `parking_lot`'s mutex is not unwind safe, but users may rely on `Rows` being so.
impl UnwindSafe for Rows {}
impl RefUnwindSafe for Rows {}

/// The batches behind a [`Rows`] and its clones.
#[derive(Debug)]
struct CollectedBatches {
    /// Identifies this buffer in checkpoints. A checkpoint of another process says nothing about it.
    id: String,
    batches: Vec<RecordBatch>,
    /// The number of earlier batches that [`Rows::take`] has removed.
    taken_count: usize,
}

impl Table {
    /// Collects the rows in memory. For a table whose results are updated, use [`Self::collect_changes`].
    pub fn collect(self) -> Result<Rows> {
        self.add_collect_sink(false)
    }

    /// Collects a changelog in memory. Its last column, `_op`, is `+I`, `-U`, `+U` or `-D`.
    pub fn collect_changes(self) -> Result<Rows> {
        self.add_collect_sink(true)
    }

    fn add_collect_sink(self, is_changelog: bool) -> Result<Rows> {
        let input_schema = self.schema()?;
        let mut fields = input_schema.fields().to_vec();
        if is_changelog {
            fields.push(Arc::new(Field::new(ROW_KIND_COLUMN, DataType::Utf8View, true)));
        }
        let schema = Arc::new(Schema::new(fields));
        check_distinct_names(column_names(&schema))?;
        let buffer =
            CollectedBatches { id: uuid::Uuid::new_v4().to_string(), batches: Vec::new(), taken_count: 0 };
        let rows = Rows { schema, buffer: Arc::new(Mutex::new(buffer)) };
        self.add_sink("collect", Arc::new(CollectSink { input_schema, is_changelog, rows: rows.clone() }));
        Ok(rows)
    }
}

impl Rows {
    /// The names and types of the columns.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// The number of rows that have arrived and have not been taken.
    pub fn len(&self) -> usize {
        self.buffer.lock().batches.iter().map(RecordBatch::num_rows).sum()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The rows, in arrival order. Their values are not copied.
    pub fn batches(&self) -> Vec<RecordBatch> {
        self.buffer.lock().batches.clone()
    }

    /// Removes and returns the rows that have arrived so far.
    pub fn take(&self) -> Vec<RecordBatch> {
        let mut buffer = self.buffer.lock();
        buffer.taken_count += buffer.batches.len();
        std::mem::take(&mut buffer.batches)
    }

    /// Each row as a JSON object, as `sakia run --format json` prints it.
    pub fn to_json(&self) -> Result<Vec<String>> {
        let mut objects = Vec::new();
        for batch in self.batches() {
            objects.extend(json_objects(&batch)?);
        }
        Ok(objects)
    }
}

/// Formats the rows as a table with borders.
impl fmt::Display for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match arrow::util::pretty::pretty_format_batches_with_schema(self.schema(), &self.batches()) {
            Ok(table) => table.fmt(f),
            Err(error) => Error::from(error).fmt(f),
        }
    }
}

/// The sink that appends to a [`Rows`]. It is also its own writer and committer.
///
/// Its checkpointed state is the id of the buffer, and the number of batches that were ever appended to it.
#[derive(Clone, Debug)]
struct CollectSink {
    input_schema: SchemaRef,
    /// Whether the kind of each change is appended as a column.
    is_changelog: bool,
    rows: Rows,
}

impl SinkConnector for CollectSink {
    fn schema(&self) -> SchemaRef {
        self.input_schema.clone()
    }

    fn describe(&self) -> String {
        "memory".into()
    }

    fn identity(&self) -> String {
        self.describe()
    }

    fn accepts_changelog(&self) -> bool {
        self.is_changelog
    }

    fn is_driver_only(&self) -> bool {
        true
    }

    fn distribution(&self) -> WriterDistribution {
        WriterDistribution::Single
    }

    /// Removes the batches that arrived after the restored checkpoint.
    fn open(&self, _: &SinkAttempt, restored: Option<Value>) -> Result<Box<dyn SinkCommitter>> {
        let mut buffer = self.rows.buffer.lock();
        let committed_count = match restored {
            Some(state) if state["id"] == buffer.id.as_str() => {
                state["batches"].as_u64().unwrap_or(0) as usize
            }
            _ => 0,
        };
        buffer.taken_count = buffer.taken_count.min(committed_count);
        let kept_count = committed_count - buffer.taken_count;
        buffer.batches.truncate(kept_count);
        Ok(Box::new(self.clone()))
    }

    fn writer(&self, _: &SinkAttempt, _: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl SinkWriter for CollectSink {
    fn write(&mut self, chunk: &Chunk, _: Millis) -> Result<()> {
        let mut columns = chunk.batch.columns().to_vec();
        if self.is_changelog {
            let symbols = (0..chunk.len()).map(|row| chunk.row_kind(row).symbol());
            columns.push(Arc::new(StringViewArray::from_iter_values(symbols)));
        }
        let batch = new_batch(&self.rows.schema, columns, chunk.len())?;
        self.rows.buffer.lock().batches.push(batch);
        Ok(())
    }

    fn stage(&mut self, _: Barrier) -> Result<Value> {
        let buffer = self.rows.buffer.lock();
        Ok(json!({"id": buffer.id, "batches": buffer.taken_count + buffer.batches.len()}))
    }
}

impl SinkCommitter for CollectSink {
    fn prepare(&mut self, mut staged: Vec<Value>, _: Barrier) -> Result<Value> {
        Ok(staged.pop().unwrap_or_default())
    }

    fn commit(&mut self) -> Result<()> {
        Ok(())
    }
}

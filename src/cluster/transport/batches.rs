//! The runtime's messages as the record batches of a query. Each is one row, with a key that steers the shuffle.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, LargeBinaryArray, RecordBatch, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::Partitioning;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::metrics::Time;
use datafusion::physical_plan::repartition::BatchPartitioner;
use futures::StreamExt;

use super::errors::root_cause_line;
use crate::runtime::network::inbox::Inbox;
use crate::{Error, Result};

const ROUTING_KEY_COLUMN: &str = "routing_key";
/// So many candidates are hashed for each task, to find a key for every task.
const CANDIDATE_KEYS_PER_TASK: u32 = 64;

pub static MESSAGE_SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    Arc::new(Schema::new(vec![
        Field::new(ROUTING_KEY_COLUMN, DataType::UInt32, false),
        Field::new("message", DataType::LargeBinary, false),
    ]))
});

/// Hash partitioning by the routing key.
pub fn partitioning_by_routing_key(partitions: usize) -> Partitioning {
    Partitioning::Hash(vec![Arc::new(Column::new(ROUTING_KEY_COLUMN, 0))], partitions)
}

/// For each task, a key that DataFusion's hash sends to it.
///
/// The library's shuffle can only route by hash, so the keys are found by trying. The receiving inbox checks the address
/// of each message all the same.
pub fn routing_keys(task_count: usize) -> Result<Vec<u32>> {
    let candidates: ArrayRef =
        Arc::new(UInt32Array::from_iter_values(0..CANDIDATE_KEYS_PER_TASK * task_count as u32));
    let candidates = RecordBatch::try_from_iter([(ROUTING_KEY_COLUMN, candidates)])?;
    let mut partitioner =
        BatchPartitioner::try_new(partitioning_by_routing_key(task_count), Time::new(), 0, 1)?;
    let mut keys = vec![None; task_count];
    partitioner.partition(candidates, |task, rows| {
        keys[task] = rows.column(0).as_primitive::<UInt32Type>().values().first().copied();
        Ok(())
    })?;
    keys.into_iter().collect::<Option<_>>().ok_or_else(|| Error::internal("no routing key leads to a worker"))
}

/// A batch of one row, which takes over the bytes of `message` without a copy.
pub fn message_batch(routing_key: u32, message: Vec<u8>) -> Result<RecordBatch> {
    let offsets = OffsetBuffer::from_lengths([message.len()]);
    let columns: Vec<ArrayRef> = vec![
        Arc::new(UInt32Array::from(vec![routing_key])),
        Arc::new(LargeBinaryArray::try_new(offsets, message.into(), None)?),
    ];
    Ok(RecordBatch::try_new(MESSAGE_SCHEMA.clone(), columns)?)
}

/// Delivers the messages of `stream` until it ends. If it breaks, that closes the inbox.
pub async fn deliver_stream(mut stream: SendableRecordBatchStream, inbox: &Inbox) {
    while let Some(batch) = stream.next().await {
        let batch = match batch {
            Ok(batch) => batch,
            Err(error) => return inbox.close(Error::connection_lost(root_cause_line(&error))),
        };
        let Some(messages) = batch.columns().last().and_then(|column| column.as_binary_opt::<i64>()) else {
            return inbox.close(Error::internal("a batch holds no messages"));
        };
        for bounds in messages.value_offsets().windows(2) {
            let start = bounds[0] as usize;
            let end = bounds[1] as usize;
            inbox.deliver(&messages.values().slice_with_length(start, end - start));
        }
    }
}

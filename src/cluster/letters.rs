//! Letters as the record batches of a query: one row each, with a column that steers the shuffle.

use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, LargeBinaryArray, RecordBatch, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::Partitioning;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::metrics::Time;
use datafusion::physical_plan::repartition::BatchPartitioner;
use futures::StreamExt;

use crate::runtime::network::message::Inbox;
use crate::{Error, Result};

pub static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let fields =
        [Field::new("route", DataType::UInt32, false), Field::new("letter", DataType::LargeBinary, false)];
    Arc::new(Schema::new(fields.to_vec()))
});

pub fn by_route(tasks: usize) -> Partitioning {
    Partitioning::Hash(vec![Arc::new(Column::new("route", 0))], tasks)
}

/// For each task, a route that DataFusion's hash sends there. The addressee checks each letter all the same.
pub fn routes(tasks: usize) -> Result<Vec<u32>> {
    let candidates = Arc::new(UInt32Array::from_iter_values(0..64 * tasks as u32));
    let (candidates, mut routes) =
        (RecordBatch::try_from_iter([("route", candidates as _)])?, vec![None; tasks]);
    BatchPartitioner::try_new(by_route(tasks), Time::new(), 0, 1)?.partition(candidates, |task, rows| {
        routes[task] = rows.column(0).as_primitive::<UInt32Type>().values().first().copied();
        Ok(())
    })?;
    routes.into_iter().collect::<Option<_>>().ok_or_else(|| Error::internal("no route leads to a worker"))
}

pub fn batch(route: u32, letter: Vec<u8>) -> Result<RecordBatch> {
    let letter = LargeBinaryArray::try_new(OffsetBuffer::from_lengths([letter.len()]), letter.into(), None)?;
    Ok(RecordBatch::try_new(
        SCHEMA.clone(),
        vec![Arc::new(UInt32Array::from(vec![route])), Arc::new(letter)],
    )?)
}

/// Delivers the stream's letters until it ends or breaks.
pub async fn deliver(mut stream: SendableRecordBatchStream, inbox: &Inbox) {
    while let Some(batch) = stream.next().await {
        let batch = match batch {
            Ok(batch) => batch,
            Err(error) => return inbox.close(Error::connection_lost(cause(&error))),
        };
        let Some(letters) = batch.columns().last().and_then(|letters| letters.as_binary_opt::<i64>()) else {
            return inbox.close(Error::internal("a batch holds no letters"));
        };
        for ends in letters.value_offsets().windows(2) {
            inbox
                .deliver(&letters.values().slice_with_length(ends[0] as usize, (ends[1] - ends[0]) as usize));
        }
    }
}

/// One line, without the layers that the error has passed through.
pub fn cause(error: &DataFusionError) -> String {
    let message = match error.find_root() {
        DataFusionError::External(inner) => inner
            .downcast_ref::<tonic::Status>()
            .map_or_else(|| inner.to_string(), |status| status.message().to_owned()),
        other => other.message().into_owned(),
    };
    message.lines().next().unwrap_or_default().to_owned()
}

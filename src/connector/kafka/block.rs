//! Consecutive messages of one partition, copied out of the client into columns.

use std::sync::Arc;

use arrow::array::builder::MapFieldNames;
use arrow::array::{
    ArrayRef, AsArray, BinaryViewBuilder, BooleanArray, BooleanBuilder, Int64Array, Int64Builder,
    LargeBinaryArray, LargeBinaryBuilder, MapArray, MapBuilder, RecordBatch, StringViewBuilder,
};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::Int64Type;
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Timestamp};

use crate::format::catch_panic;
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub struct Block {
    pub offsets: ScalarBuffer<i64>,
    pub keys: LargeBinaryArray,
    pub values: LargeBinaryArray,
    pub times: Int64Array,
    /// Whether the broker set each time, and not the producer.
    pub broker_times: BooleanArray,
    /// Absent unless the query reads them.
    pub headers: Option<MapArray>,
}

impl Block {
    pub fn len(&self) -> usize {
        self.offsets.len()
    }

    pub fn bytes(&self) -> usize {
        let span = |array: &LargeBinaryArray| array.value_offsets()[self.len()] - array.value_offsets()[0];
        (span(&self.keys) + span(&self.values)) as usize + 32 * self.len()
    }

    pub fn to_batch(&self) -> Result<RecordBatch> {
        let Self { offsets, keys, values, times, broker_times, headers } = self.clone();
        let columns: [ArrayRef; 5] = [
            Arc::new(Int64Array::new(offsets, None)),
            Arc::new(keys),
            Arc::new(values),
            Arc::new(times),
            Arc::new(broker_times),
        ];
        let columns = columns.into_iter().chain(headers.map(|headers| Arc::new(headers) as ArrayRef));
        Ok(RecordBatch::try_from_iter(columns.map(|column| ("", column)))?)
    }

    /// Takes what [`Self::to_batch`] gave.
    pub fn from_batch(batch: &RecordBatch) -> Option<Self> {
        let [offsets, keys, values, times, broker_times, headers @ ..] = batch.columns() else { return None };
        Some(Self {
            offsets: offsets.as_primitive_opt::<Int64Type>()?.values().clone(),
            keys: keys.as_binary_opt()?.clone(),
            values: values.as_binary_opt()?.clone(),
            times: times.as_primitive_opt()?.clone(),
            broker_times: broker_times.as_boolean_opt()?.clone(),
            headers: headers.first().and_then(|headers| headers.as_map_opt().cloned()),
        })
    }

    pub fn slice(&self, first: usize, len: usize) -> Self {
        Self {
            offsets: self.offsets.slice(first, len),
            keys: self.keys.slice(first, len),
            values: self.values.slice(first, len),
            times: self.times.slice(first, len),
            broker_times: self.broker_times.slice(first, len),
            headers: self.headers.as_ref().map(|headers| headers.slice(first, len)),
        }
    }
}

pub struct BlockBuilder {
    offsets: Vec<i64>,
    keys: LargeBinaryBuilder,
    values: LargeBinaryBuilder,
    times: Int64Builder,
    broker_times: BooleanBuilder,
    headers: Option<MapBuilder<StringViewBuilder, BinaryViewBuilder>>,
}

impl BlockBuilder {
    pub fn new(headers: bool) -> Self {
        let names = || MapFieldNames { entry: "entries".into(), key: "key".into(), value: "value".into() };
        Self {
            offsets: Vec::new(),
            keys: LargeBinaryBuilder::with_capacity(0, 0),
            values: LargeBinaryBuilder::with_capacity(0, 0),
            times: Int64Builder::with_capacity(0),
            broker_times: BooleanBuilder::with_capacity(0),
            headers: headers
                .then(|| MapBuilder::new(Some(names()), StringViewBuilder::new(), BinaryViewBuilder::new())),
        }
    }

    /// Returns roughly the bytes that it took.
    pub fn push(&mut self, message: &BorrowedMessage<'_>) -> Result<usize> {
        let mut bytes = message.key_len() + message.payload_len() + 32;
        if let Some(map) = &mut self.headers {
            // rdkafka panics on a name that is not UTF-8.
            let all =
                catch_panic(|| message.headers().into_iter().flat_map(Headers::iter).collect::<Vec<_>>());
            let all = all.ok_or_else(|| {
                let place = format!("{}-{}:{}", message.topic(), message.partition(), message.offset());
                Error::failed("the name of a header is not UTF-8").at(place)
            })?;
            for (index, header) in all.iter().enumerate() {
                // Of headers with one name the last counts, as a map's keys are distinct.
                if all[index + 1..].iter().all(|later| later.key != header.key) {
                    map.keys().append_value(header.key);
                    map.values().append_option(header.value);
                    bytes += header.key.len() + header.value.map_or(0, <[u8]>::len);
                }
            }
            map.append(true)?;
        }
        let time = message.timestamp();
        self.offsets.push(message.offset());
        self.keys.append_option(message.key());
        self.values.append_option(message.payload());
        self.times.append_option(time.to_millis());
        self.broker_times.append_value(matches!(time, Timestamp::LogAppendTime(_)));
        Ok(bytes)
    }

    pub fn finish(mut self) -> Block {
        Block {
            offsets: self.offsets.into(),
            keys: self.keys.finish(),
            values: self.values.finish(),
            times: self.times.finish(),
            broker_times: self.broker_times.finish(),
            headers: self.headers.as_mut().map(MapBuilder::finish),
        }
    }
}

//! The layout of the rows that carry a stream's elements between steps: a time, a marker flag, then the payload.
//!
//! A *marker* is a row without an element. It is the punctuation that flushes a window of `Policy::marker`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};

use super::codec::ElementCodec;
use super::element::{Element, Key};
use crate::Result;
use crate::chunk::Chunk;
use crate::time::{raw_ticks, timestamp_column};

/// The column of the event time, or of the source window's number. Its type is `Null` in a stream with neither.
pub const TIME_COLUMN: usize = 0;
/// The column that is true in a marker. The payload of a marker means nothing.
pub const MARKER_COLUMN: usize = 1;
/// The first column of the payload, which holds the element, or the value of a keyed element.
pub const VALUE_COLUMN: usize = 2;
/// The column that routes the row, if there is one: a key, a target partition or the index of an output.
pub const KEY_COLUMN: usize = 3;
/// The names of the columns above. Checkpoints store them.
pub const COLUMN_NAMES: [&str; 4] = ["__time", "__marker", "__value", "__key"];
/// The type of the time column in a stream that has time.
pub const TIME_TYPE: DataType = DataType::Timestamp(TimeUnit::Millisecond, None);

/// The field of one of the four standard columns.
fn standard_field(column: usize, data_type: DataType) -> Field {
    Field::new(COLUMN_NAMES[column], data_type, true)
}

/// `schema` with [`TIME_TYPE`] as the type of its time column.
pub fn with_time_type(schema: &Schema) -> SchemaRef {
    let mut fields = schema.fields().to_vec();
    fields[TIME_COLUMN] = Arc::new(standard_field(TIME_COLUMN, TIME_TYPE));
    Arc::new(Schema::new(fields))
}

/// `chunk` with `times` in its time column, and with `schema` as its schema.
pub fn replace_times(chunk: Chunk, schema: &SchemaRef, times: Vec<i64>) -> Result<Chunk> {
    let mut columns = chunk.batch.columns().to_vec();
    columns[TIME_COLUMN] = timestamp_column(times, &TIME_TYPE)?;
    chunk.with_columns(schema, columns)
}

/// For each row of `batch`, whether it is a marker.
pub fn marker_flags(batch: &RecordBatch) -> &BooleanBuffer {
    batch.column(MARKER_COLUMN).as_boolean().values()
}

/// The indices of the rows that hold elements, and not markers.
pub fn element_rows(batch: &RecordBatch) -> impl Iterator<Item = usize> {
    let is_marker = marker_flags(batch);
    (0..batch.num_rows()).filter(|row| !is_marker.value(*row))
}

/// The time of an element and the watermark at which it arrived, both in milliseconds.
#[derive(Clone, Copy, Debug)]
pub struct ElementTime {
    pub time: i64,
    /// The element's own watermark, or [`Self::NO_WATERMARK`].
    pub watermark: i64,
}

impl ElementTime {
    /// Replaces the watermark of an element that is known not to be late.
    pub const NO_WATERMARK: i64 = i64::MIN;

    /// The placeholder for an element of a stream without time.
    pub const UNTIMED: Self = Self::on_time(0);

    /// The time of an element that is ahead of its watermark.
    pub const fn on_time(time: i64) -> Self {
        Self { time, watermark: Self::NO_WATERMARK }
    }

    pub fn has_watermark(self) -> bool {
        self.watermark != Self::NO_WATERMARK
    }
}

/// Reads the [`ElementTime`] of each row of a chunk.
pub struct ChunkTimes {
    /// `None` in a stream without time.
    times: Option<ScalarBuffer<i64>>,
    /// `None` in a stream without time, and if every row is ahead of its watermark.
    watermarks: Option<ScalarBuffer<i64>>,
}

impl ChunkTimes {
    pub fn new(chunk: &Chunk) -> Self {
        let Ok(times) = raw_ticks(chunk.batch.column(TIME_COLUMN)) else {
            return Self { times: None, watermarks: None };
        };
        let watermarks = chunk.watermarks.as_ref().map(|watermarks| watermarks.ticks.clone());
        Self { times: Some(times), watermarks }
    }

    #[inline]
    pub fn get(&self, row: usize) -> ElementTime {
        ElementTime {
            time: self.times.as_ref().map_or(0, |times| times[row]),
            watermark: self.watermarks.as_ref().map_or(ElementTime::NO_WATERMARK, |ticks| ticks[row]),
        }
    }
}

/// Encodes elements as the payload columns of their rows.
type PayloadEncoder<T> = Arc<dyn Fn(&[T]) -> Result<Vec<ArrayRef>> + Send + Sync>;

/// The schema of a stream's rows, and the way that elements of `T` are encoded in it.
pub struct ElementLayout<T> {
    pub schema: SchemaRef,
    encoder: PayloadEncoder<T>,
}

impl<T> Clone for ElementLayout<T> {
    fn clone(&self) -> Self {
        Self { schema: self.schema.clone(), encoder: self.encoder.clone() }
    }
}

impl<T> ElementLayout<T> {
    /// A layout with these payload columns, which `encoder` fills.
    pub fn new(
        is_timed: bool,
        payload: impl IntoIterator<Item = Field>,
        encoder: impl Fn(&[T]) -> Result<Vec<ArrayRef>> + Send + Sync + 'static,
    ) -> Self {
        let time_type = if is_timed { TIME_TYPE } else { DataType::Null };
        let mut fields =
            vec![standard_field(TIME_COLUMN, time_type), standard_field(MARKER_COLUMN, DataType::Boolean)];
        fields.extend(payload);
        Self { schema: Arc::new(Schema::new(fields)), encoder: Arc::new(encoder) }
    }

    pub fn is_timed(&self) -> bool {
        !self.schema.field(TIME_COLUMN).data_type().is_null()
    }

    /// The payload columns for these elements.
    pub fn encode(&self, elements: &[T]) -> Result<Vec<ArrayRef>> {
        (self.encoder)(elements)
    }
}

impl<T: Element> ElementLayout<T> {
    /// The layout whose payload is the element, in the value column.
    pub fn plain(is_timed: bool) -> Self {
        let codec = ElementCodec::<T>::new();
        let payload = [standard_field(VALUE_COLUMN, codec.data_type())];
        Self::new(is_timed, payload, move |elements| Ok(vec![codec.encode(elements)?]))
    }
}

impl<K: Key, V: Element> ElementLayout<(K, V)> {
    /// The layout whose payload is a value and its key. [`KeyedRowDecoder`] reads it.
    pub fn keyed(is_timed: bool) -> Self {
        let key_codec = ElementCodec::<K>::for_key();
        let value_codec = ElementCodec::<V>::new();
        let payload = [
            standard_field(VALUE_COLUMN, value_codec.data_type()),
            standard_field(KEY_COLUMN, key_codec.data_type()),
        ];
        Self::new(is_timed, payload, move |pairs| {
            let values = value_codec.encode(pairs.iter().map(|(_, value)| value))?;
            let keys = key_codec.encode(pairs.iter().map(|(key, _)| key))?;
            Ok(vec![values, keys])
        })
    }
}

/// An element with the index of its destination, which is a partition or an output of an operator.
pub struct Addressed<T> {
    pub target: u32,
    pub element: T,
}

impl<T: Element> ElementLayout<Addressed<T>> {
    /// The layout with the element in the value column, and its target in the key column.
    pub fn addressed(is_timed: bool) -> Self {
        let codec = ElementCodec::<T>::new();
        let payload =
            [standard_field(VALUE_COLUMN, codec.data_type()), standard_field(KEY_COLUMN, DataType::UInt32)];
        Self::new(is_timed, payload, move |rows| {
            let elements = codec.encode(rows.iter().map(|row| &row.element))?;
            let targets = UInt32Array::from_iter_values(rows.iter().map(|row| row.target));
            Ok(vec![elements, Arc::new(targets)])
        })
    }
}

/// Decodes batches that are in the [keyed layout](ElementLayout::keyed) and have no markers.
pub struct KeyedRowDecoder<K, V> {
    key_codec: ElementCodec<K>,
    value_codec: ElementCodec<V>,
}

impl<K: Key, V: Element> KeyedRowDecoder<K, V> {
    pub fn new() -> Self {
        Self { key_codec: ElementCodec::for_key(), value_codec: ElementCodec::new() }
    }

    /// The key of each row.
    pub fn keys(&self, batch: &RecordBatch) -> Result<Vec<K>> {
        self.key_codec.decode(batch.column(KEY_COLUMN))
    }

    /// Calls `collect` with the index and the value of each row.
    pub fn for_each_value(
        &self,
        batch: &RecordBatch,
        collect: impl FnMut(usize, V) -> Result<()>,
    ) -> Result<()> {
        self.value_codec.decode_each(batch.column(VALUE_COLUMN), 0..batch.num_rows(), collect)
    }
}

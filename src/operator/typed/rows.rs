//! The rows that carry a stream's elements between steps: a time, a marker flag, then the payload.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{ArrayRef, AsArray, BooleanArray, NullArray, RecordBatch, UInt32Array, new_null_array};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};

use super::codec::{Codec, Element, Key};
use crate::Result;
use crate::chunk::{CHUNK_ROWS, Chunk, RowWatermarks, new_batch};
use crate::operator::Downstream;
use crate::time::{raw_ticks, timestamp_column};

/// The event time or the number of the source window. It has no type in a stream with neither.
pub const TIME: usize = 0;
/// True in a row that is a punctuation marker, whose payload means nothing.
pub const MARKER: usize = 1;
pub const VALUE: usize = 2;
/// The key, or whatever else says where the row goes.
pub const KEY: usize = 3;
pub const NAMES: [&str; 4] = ["__time", "__marker", "__value", "__key"];
pub const MILLIS: DataType = DataType::Timestamp(TimeUnit::Millisecond, None);

/// Takes an element, and the index of the row that it came from.
pub type Take<'a, T> = &'a mut dyn FnMut(usize, T) -> Result<()>;

/// Decodes a batch and runs its elements through any number of closures, one at a time.
pub type Feed<T> = Arc<dyn Fn(&RecordBatch, Take<T>) -> Result<()> + Send + Sync>;

/// The rows that are no markers.
pub fn elements(batch: &RecordBatch) -> impl Iterator<Item = usize> {
    let markers = batch.column(MARKER).as_boolean().values();
    (0..batch.num_rows()).filter(|row| !markers.value(*row))
}

pub fn values<T: Element>(codec: Codec<T>) -> Feed<T> {
    Arc::new(move |batch, take| codec.each(batch.column(VALUE), elements(batch), take))
}

/// Runs a feed, with a `None` in the place of each marker.
pub fn with_markers<T>(
    feed: &Feed<T>,
    batch: &RecordBatch,
    mut take: impl FnMut(usize, Option<T>) -> Result<()>,
) -> Result<()> {
    let mut markers = batch.column(MARKER).as_boolean().values().set_indices().peekable();
    feed(batch, &mut |row, element| {
        while let Some(marker) = markers.next_if(|marker| *marker < row) {
            take(marker, None)?;
        }
        take(row, Some(element))
    })?;
    markers.try_for_each(|marker| take(marker, None))
}

/// Whether a step emits its markers. A window that wants them turns it on as the job is built.
#[derive(Clone, Debug, Default)]
pub struct Punctuation(Arc<AtomicBool>);

impl Punctuation {
    pub fn want(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_wanted(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// An element's time and its own watermark, in milliseconds.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub time: i64,
    pub mark: i64,
}

impl Stamp {
    /// Of an element that is ahead of its watermark.
    pub fn at(time: i64) -> Self {
        Self { time, mark: i64::MIN }
    }
}

pub struct Stamps {
    times: Option<ScalarBuffer<i64>>,
    marks: Option<ScalarBuffer<i64>>,
}

impl Stamps {
    pub fn of(chunk: &Chunk) -> Self {
        let times = raw_ticks(chunk.batch.column(TIME)).ok();
        Self {
            marks: chunk.watermarks.as_ref().filter(|_| times.is_some()).map(|marks| marks.ticks.clone()),
            times,
        }
    }

    #[inline]
    pub fn at(&self, row: usize) -> Stamp {
        Stamp {
            time: self.times.as_ref().map_or(0, |times| times[row]),
            mark: self.marks.as_ref().map_or(i64::MIN, |marks| marks[row]),
        }
    }
}

type Encode<T> = Arc<dyn Fn(&[T]) -> Result<Vec<ArrayRef>> + Send + Sync>;

/// How elements become rows.
pub struct Layout<T> {
    pub schema: SchemaRef,
    encode: Encode<T>,
}

impl<T> Clone for Layout<T> {
    fn clone(&self) -> Self {
        Self { schema: self.schema.clone(), encode: self.encode.clone() }
    }
}

impl<T> Layout<T> {
    pub fn new(
        timed: bool,
        payload: impl IntoIterator<Item = Field>,
        encode: impl Fn(&[T]) -> Result<Vec<ArrayRef>> + Send + Sync + 'static,
    ) -> Self {
        let own =
            [field(TIME, if timed { MILLIS } else { DataType::Null }), field(MARKER, DataType::Boolean)];
        Self {
            schema: Arc::new(Schema::new(own.into_iter().chain(payload).collect::<Vec<_>>())),
            encode: Arc::new(encode),
        }
    }
}

pub fn field(column: usize, of: DataType) -> Field {
    Field::new(NAMES[column], of, true)
}

impl<T: Element> Layout<T> {
    pub fn plain(timed: bool) -> Self {
        let codec = Codec::<T>::new();
        Self::new(timed, [field(VALUE, codec.data_type())], move |values| Ok(vec![codec.encode(values)?]))
    }
}

impl<K: Key, V: Element> Layout<(K, V)> {
    pub fn keyed(timed: bool) -> Self {
        let (keys, values) = (Codec::<K>::for_key(), Codec::<V>::new());
        Self::new(timed, [field(VALUE, values.data_type()), field(KEY, keys.data_type())], move |pairs| {
            Ok(vec![
                values.encode(pairs.iter().map(|pair| &pair.1))?,
                keys.encode(pairs.iter().map(|pair| &pair.0))?,
            ])
        })
    }
}

/// Reads what [`Layout::keyed`] wrote without markers.
pub struct Pairs<K, V>(Codec<K>, Codec<V>);

impl<K: Key, V: Element> Pairs<K, V> {
    pub fn new() -> Self {
        Self(Codec::for_key(), Codec::new())
    }

    pub fn keys(&self, batch: &RecordBatch) -> Result<Vec<K>> {
        self.0.decode(batch.column(KEY))
    }

    pub fn values(&self, batch: &RecordBatch, take: impl FnMut(usize, V) -> Result<()>) -> Result<()> {
        self.1.each(batch.column(VALUE), 0..batch.num_rows(), take)
    }
}

/// Elements and markers on their way to becoming a chunk.
pub struct Outbox<T> {
    layout: Layout<T>,
    punctuates: bool,
    values: Vec<T>,
    stamps: Vec<Stamp>,
    /// Indices into the stamps.
    markers: Vec<usize>,
}

impl<T> Outbox<T> {
    pub fn new(layout: Layout<T>, punctuates: bool) -> Self {
        Self { layout, punctuates, values: Vec::new(), stamps: Vec::new(), markers: Vec::new() }
    }

    #[inline]
    pub fn push(&mut self, stamp: Stamp, value: T) {
        self.values.push(value);
        self.stamps.push(stamp);
    }

    pub fn punctuate(&mut self, stamp: Stamp) {
        if self.punctuates {
            self.markers.push(self.stamps.len());
            self.stamps.push(stamp);
        }
    }

    pub fn len(&self) -> usize {
        self.stamps.len()
    }

    pub fn is_full(&self) -> bool {
        self.len() >= CHUNK_ROWS
    }

    #[inline]
    pub fn send_if_full(&mut self, out: &mut dyn Downstream) -> Result<()> {
        if self.is_full() { self.send(out) } else { Ok(()) }
    }

    pub fn send(&mut self, out: &mut dyn Downstream) -> Result<()> {
        if self.stamps.is_empty() { Ok(()) } else { out.emit(self.take()?) }
    }

    pub fn take(&mut self) -> Result<Chunk> {
        let (schema, rows) = (&self.layout.schema, self.len());
        let (payload, markers) = if self.markers.is_empty() {
            ((self.layout.encode)(&self.values)?, BooleanBuffer::new_unset(rows))
        } else {
            let markers = BooleanBuffer::collect_bool(rows, |row| self.markers.binary_search(&row).is_ok());
            (self.around(&markers)?, markers)
        };
        let (times, marks) = match schema.field(TIME).data_type() {
            DataType::Null => (Arc::new(NullArray::new(rows)) as ArrayRef, None),
            timed => {
                let has_marks = self.stamps.iter().any(|stamp| stamp.mark > i64::MIN);
                let marks = has_marks.then(|| self.stamps.iter().map(|stamp| stamp.mark).collect());
                (
                    timestamp_column(self.stamps.iter().map(|stamp| stamp.time).collect::<Vec<_>>(), timed)?,
                    marks,
                )
            }
        };
        let columns =
            [times, Arc::new(BooleanArray::new(markers, None))].into_iter().chain(payload).collect();
        let marks = marks.map(|ticks| RowWatermarks { ticks, unit: TimeUnit::Millisecond });
        let chunk = Chunk { watermarks: marks, ..new_batch(schema, columns, rows)?.into() };
        self.values.clear();
        self.stamps.clear();
        self.markers.clear();
        Ok(chunk)
    }

    /// The payload, with a copy of the first value in each marker's row, since not every type has a null.
    fn around(&self, markers: &BooleanBuffer) -> Result<Vec<ArrayRef>> {
        if self.values.is_empty() {
            let payload = self.layout.schema.fields()[VALUE..].iter();
            return Ok(payload.map(|field| new_null_array(field.data_type(), markers.len())).collect());
        }
        let mut next = 0..;
        let rows = markers.iter().map(|is_marker| if is_marker { 0 } else { next.next().unwrap_or(0) });
        let rows = UInt32Array::from_iter_values(rows);
        (self.layout.encode)(&self.values)?.iter().map(|column| Ok(take(column, &rows, None)?)).collect()
    }
}

//! Units of time, and access to the raw values of timestamp columns. A *tick* is one step of a [`TimeUnit`].

use arrow::array::{Array, ArrayRef, Int64Array, make_array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, TimeUnit};

use crate::{Error, Result};

pub const SECONDS_PER_HOUR: i64 = 3_600;
pub const SECONDS_PER_DAY: i64 = 86_400;
pub const NANOS_PER_SECOND: i64 = 1_000_000_000;
pub const NANOS_PER_DAY: i64 = SECONDS_PER_DAY * NANOS_PER_SECOND;

#[inline]
pub fn nanos_per_tick(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

#[inline]
pub fn ticks_per_second(unit: TimeUnit) -> i64 {
    NANOS_PER_SECOND / nanos_per_tick(unit)
}

/// The raw values of a timestamp or `BIGINT` column, without a copy. Null rows hold arbitrary values.
pub fn raw_ticks(column: &dyn Array) -> Result<ScalarBuffer<i64>> {
    match column.data_type() {
        DataType::Timestamp(..) | DataType::Int64 => {
            let data = column.to_data();
            Ok(ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len()))
        }
        other => Err(Error::internal(format!("a column of {other} was taken for a time"))),
    }
}

/// Wraps raw values as a column of the timestamp type `data_type`, without a copy.
pub fn timestamp_column(ticks: impl Into<Int64Array>, data_type: &DataType) -> Result<ArrayRef> {
    let builder = ticks.into().into_data().into_builder();
    Ok(make_array(builder.data_type(data_type.clone()).build()?))
}

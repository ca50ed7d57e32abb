//! Separates late rows from the others, by each row's own watermark.

use arrow::array::BooleanArray;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Schema, TimeUnit};

use crate::chunk::Chunk;
use crate::operator::{Downstream, RejectReason};
use crate::time::{Watermark, raw_ticks};
use crate::{Error, Result};

/// The unit of the timestamps in one column of `schema`.
pub fn time_unit_of(schema: &Schema, column: usize) -> Result<TimeUnit> {
    match schema.field(column).data_type() {
        DataType::Timestamp(unit, _) => Ok(*unit),
        other => Err(Error::internal(format!("a column of {other} was taken for a time"))),
    }
}

/// Which event times are late for a watermark.
#[derive(Clone, Copy)]
pub enum LatenessRule {
    /// A row with exactly the watermark's time is on time.
    BeforeWatermark,
    /// A row with exactly the watermark's time is late.
    AtOrBeforeWatermark,
}

impl LatenessRule {
    /// What to add to a watermark to get the last late time, both in the same unit.
    fn offset(self) -> i64 {
        match self {
            Self::BeforeWatermark => -1,
            Self::AtOrBeforeWatermark => 0,
        }
    }
}

/// Rejects the rows whose time is late for their own watermark or for `operator_watermark`, and returns the others.
pub fn reject_late_rows(
    chunk: Chunk,
    time_column: usize,
    rule: LatenessRule,
    operator_watermark: Watermark,
    out: &mut dyn Downstream,
) -> Result<Chunk> {
    let times = raw_ticks(chunk.batch.column(time_column))?;
    let unit = time_unit_of(chunk.batch.schema_ref(), time_column)?;
    let offset = rule.offset();
    let last_late_time = |watermark: Watermark| watermark.shifted(offset.into()).to_ticks(unit);
    let late_for_all = last_late_time(operator_watermark);
    let is_late = match &chunk.watermarks {
        None => BooleanBuffer::collect_bool(times.len(), |row| times[row] <= late_for_all),
        // Watermarks in the unit of the times need no conversion.
        Some(watermarks) if watermarks.unit == unit => BooleanBuffer::collect_bool(times.len(), |row| {
            times[row] <= late_for_all.max(watermarks.ticks[row].saturating_add(offset))
        }),
        Some(watermarks) => BooleanBuffer::collect_bool(times.len(), |row| {
            times[row] <= late_for_all.max(last_late_time(watermarks.at(row)))
        }),
    };
    if is_late.count_set_bits() == 0 {
        return Ok(chunk);
    }
    let is_on_time = BooleanArray::new(!&is_late, None);
    out.reject(RejectReason::Late, &chunk.filter(&BooleanArray::new(is_late, None))?)?;
    chunk.filter(&is_on_time)
}

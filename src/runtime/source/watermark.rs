//! Works out each row's own watermark from the event times before it.

use arrow::array::{Array, ArrayRef};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use crate::chunk::{Chunk, RowWatermarks};
use crate::operator::project::{cast_exact, evaluate};
use crate::plan::EventTimeSpec;
use crate::time::{Watermark, nanos_per_tick, raw_ticks};
use crate::{Error, Result};

/// This many rows in a row that are too far ahead are a real gap, and no wrong clock.
const ROWS_THAT_MAKE_A_GAP: u32 = 100;

/// What a source partition's next row is judged by.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Carry {
    pub watermark: Watermark,
    /// How many rows in a row were more than `max-jump` ahead, and where the last would have moved it.
    ahead: u32,
    last_ahead: Watermark,
}

impl Default for Carry {
    fn default() -> Self {
        Self { watermark: Watermark::START, ahead: 0, last_ahead: Watermark::START }
    }
}

impl Carry {
    /// Takes one row under `watermark.max-jump`.
    fn step(&mut self, value: Watermark, max_jump: i128) {
        if self.watermark == Watermark::START || value <= self.watermark.shifted(max_jump) {
            *self = Self { watermark: self.watermark.max(value), ..Self::default() };
        } else if self.ahead + 1 < ROWS_THAT_MAKE_A_GAP {
            (self.ahead, self.last_ahead) = (self.ahead + 1, value);
        } else {
            // The row that ends the count may itself have a wrong clock.
            let watermark = if value <= self.last_ahead.shifted(max_jump) { value } else { self.last_ahead };
            *self = Self { watermark, ..Self::default() };
        }
    }
}

/// A chunk with its event times, and the value of the watermark's expression for each row.
pub struct Timed {
    pub chunk: Chunk,
    times: ScalarBuffer<i64>,
    values: ScalarBuffer<i64>,
    earliest: i64,
    highest: i64,
}

impl Timed {
    pub fn new(chunk: Chunk, times: &ArrayRef, timing: &EventTimeSpec) -> Result<Self> {
        let in_unit = |column: ArrayRef| match column.data_type().clone() {
            DataType::Timestamp(_, zone) => cast_exact(column, &DataType::Timestamp(timing.unit, zone)),
            other => Err(Error::failed(format!(
                "the WATERMARK for {} gives {other}, which is no timestamp",
                timing.column_name
            ))),
        };
        let times = raw_ticks(&in_unit(times.clone())?)?;
        let (earliest, latest) = extremes(&times);
        let Some(formula) = &timing.watermark.0 else {
            return Ok(Self { chunk, values: times.clone(), times, earliest, highest: latest });
        };
        let values = in_unit(evaluate(formula, &chunk.batch)?)?;
        let values = raw_ticks(&values)?
            .iter()
            .enumerate()
            .map(|(row, value)| if values.is_valid(row) { *value } else { i64::MIN })
            .collect::<ScalarBuffer<i64>>();
        Ok(Self { chunk, times, earliest, highest: extremes(&values).1, values })
    }
}

fn extremes(values: &[i64]) -> (i64, i64) {
    // Times mostly come in order, and checking that is faster than keeping two running extremes.
    match (values.first(), values.last()) {
        (Some(first), Some(last)) if values.is_sorted() => (*first, *last),
        _ => {
            values.iter().fold((i64::MAX, i64::MIN), |(low, high), value| (low.min(*value), high.max(*value)))
        }
    }
}

/// Works out watermarks within one split.
pub struct Marker<'a> {
    pub timing: &'a EventTimeSpec,
    pub ceiling: i64,
    /// Rows that are ahead of their watermarks get marks too.
    pub always: bool,
}

impl Marker<'_> {
    /// The watermark that a value of the expression asks for. No row can end the input.
    fn raised(&self, value: i64) -> i64 {
        if value == i64::MIN {
            value
        } else {
            value.saturating_add(self.timing.watermark.1).min(self.ceiling).min(i64::MAX - 1)
        }
    }

    fn at(&self, ticks: i64) -> Watermark {
        Watermark::from_ticks(ticks, self.timing.unit)
    }

    pub fn pass(&self, rows: &Timed, carry: &mut Carry) {
        match self.timing.max_jump {
            None => carry.watermark = carry.watermark.max(self.at(self.raised(rows.highest))),
            Some(jump) => rows
                .values
                .iter()
                .for_each(|value| carry.step(self.at(self.raised(*value)), jump.as_nanos() as i128)),
        }
    }

    /// The rows' own watermarks, unless none of them can matter. One that is a tick behind its row can:
    /// it closes a session that the row would touch.
    pub fn mark(&self, rows: &Timed, carry: &mut Carry) -> Option<RowWatermarks> {
        let (unit, mut running) = (self.timing.unit, *carry);
        self.pass(rows, carry);
        let tick = i128::from(nanos_per_tick(unit));
        if !self.always && carry.watermark.shifted(tick) < self.at(rows.earliest) {
            return None;
        }
        let ticks: Vec<i64> = match self.timing.max_jump {
            None => {
                let mut mark = running.watermark.ticks(unit);
                let before = |value: &i64| {
                    let next = mark.max(self.raised(*value));
                    std::mem::replace(&mut mark, next)
                };
                rows.values.iter().map(before).collect()
            }
            Some(jump) => {
                let before = |value: &i64| {
                    let mark = running.watermark.ticks(unit);
                    running.step(self.at(self.raised(*value)), jump.as_nanos() as i128);
                    mark
                };
                rows.values.iter().map(before).collect()
            }
        };
        let matters = self.always || ticks.iter().zip(&rows.times).any(|(mark, time)| mark + 1 >= *time);
        matters.then(|| RowWatermarks { ticks: ticks.into(), unit })
    }
}

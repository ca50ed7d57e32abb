//! `OVER`: for each row, a function of the rows around it in its partition.

mod batch;
mod streaming;
#[cfg(all(test, feature = "sql"))]
mod tests;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_not_null, take};
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::WindowFrame;
use datafusion::physical_expr::window::WindowExpr;

use super::aggregate::segment_tree::Frame;
use super::aggregate::{AggregateCall, cast_to_schema};
use super::project::{PhysicalExprRef, cast_exact, evaluate};
use super::sort::SortOrder;
use crate::Result;
pub use batch::BatchOver;
pub use streaming::{OverOrdering, StreamingOver};

/// The calls that share a `PARTITION BY` and an `ORDER BY`.
pub struct OverSpec {
    pub partition_key: Vec<usize>,
    pub order: SortOrder,
    pub functions: Vec<OverFunction>,
    /// The input's columns, then one for each function.
    pub schema: SchemaRef,
}

pub enum OverFunction {
    Aggregate(AggregateCall, FrameSpec),
    /// `LAG` and `LEAD`.
    LagLead(LagLead),
    /// Any other, which DataFusion computes over one whole partition at a time.
    Other(Arc<dyn WindowExpr>),
}

pub struct LagLead {
    pub value: PhysicalExprRef,
    /// Negative for an earlier row.
    pub offset: i64,
    pub default: Option<PhysicalExprRef>,
}

/// The rows that a frame holds.
pub enum FrameSpec {
    Between(FrameBound, FrameBound),
    /// `GROUPS`, and `RANGE` by anything but a fixed time.
    Other(Arc<WindowFrame>),
}

/// The first or last row of a frame. A negative distance is before the current row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameBound {
    Unbounded,
    Rows(i64),
    /// By the [`Sorted::ticks`] of the rows, so 0 takes in the current row's peers.
    Ticks(i64),
}

/// Rows in the order of their partitions, and within each in the order of the `ORDER BY`.
struct Sorted {
    partitions: Vec<Range<usize>>,
    /// For each row, a number that never falls within a partition and is the same for peers.
    ticks: Vec<i128>,
}

impl fmt::Display for FrameBound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unbounded => f.write_str("unbounded"),
            Self::Rows(distance) => write!(f, "{distance} rows"),
            Self::Ticks(distance) => write!(f, "{distance} ticks"),
        }
    }
}

impl FrameBound {
    /// Where the frame of `row` begins, or where it has ended. That of the row before was at `last`.
    fn place(self, is_end: bool, row: usize, partition: &Range<usize>, ticks: &[i128], last: usize) -> usize {
        match self {
            Self::Unbounded if is_end => partition.end,
            Self::Unbounded => partition.start,
            Self::Rows(distance) => {
                let place = (row as i64 + i64::from(is_end)).saturating_add(distance);
                place.clamp(partition.start as i64, partition.end as i64) as usize
            }
            Self::Ticks(distance) => {
                let first_after = ticks[row] + i128::from(distance) + i128::from(is_end);
                last + ticks[last..partition.end].iter().take_while(|tick| **tick < first_after).count()
            }
        }
    }
}

impl Sorted {
    /// The frame of each row.
    fn frames(&self, from: FrameBound, to: FrameBound) -> Vec<Frame> {
        let mut frames = Vec::with_capacity(self.ticks.len());
        for partition in &self.partitions {
            let (mut start, mut end) = (partition.start, partition.start);
            for row in partition.clone() {
                start = from.place(false, row, partition, &self.ticks, start);
                end = to.place(true, row, partition, &self.ticks, end);
                frames.push(start as u32..end.max(start) as u32);
            }
        }
        frames
    }
}

impl LagLead {
    fn edge(&self) -> FrameBound {
        FrameBound::Rows(self.offset)
    }

    /// For each of `rows`, the one among `values` that is in its frame, or else the default.
    fn results(&self, values: &ArrayRef, frames: &[Frame], rows: &RecordBatch) -> Result<ArrayRef> {
        let places = UInt32Array::from_iter(frames.iter().map(|frame| frame.clone().next()));
        let found = take(values, &places, None)?;
        let Some(default) = &self.default else { return Ok(found) };
        Ok(zip(&is_not_null(&places)?, &found, &cast_exact(evaluate(default, rows)?, values.data_type())?)?)
    }
}

impl OverSpec {
    /// The columns of `rows`, then `results`.
    fn extended(&self, rows: &RecordBatch, results: Vec<ArrayRef>) -> Result<RecordBatch> {
        cast_to_schema(&self.schema, [rows.columns(), &results].concat(), rows.num_rows())
    }
}

/// Puts rows in the order of their groups, and leaves those of one group as they were. It returns the
/// rows in that order, and the stretch that each group has.
fn by_group(groups: &[usize], count: usize) -> (Vec<u32>, Vec<Range<usize>>) {
    let mut stretches = vec![0..0; count];
    groups.iter().for_each(|group| stretches[*group].end += 1);
    let mut start = 0;
    for stretch in &mut stretches {
        (*stretch, start) = (start..start, start + stretch.end);
    }
    let mut order = vec![0; groups.len()];
    for (row, group) in groups.iter().enumerate() {
        order[stretches[*group].end] = row as u32;
        stretches[*group].end += 1;
    }
    (order, stretches)
}

//! Finds the frame of each row of an `OVER` window: the range of rows that its function sees.

use std::fmt;
use std::ops::Range;

/// A range of the rows of [`SortedPartitions`].
pub(super) type Frame = Range<u32>;

/// The first or the last row of a frame. A negative distance is before the current row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameBound {
    /// `UNBOUNDED PRECEDING` or `UNBOUNDED FOLLOWING`.
    Unbounded,
    /// A bound of `ROWS`.
    Rows(i64),
    /// A bound of `RANGE`, in units of the time that orders the rows. A distance of 0 includes the current row's
    /// peers, and works with any `ORDER BY`.
    Ticks(i64),
}

/// Checkpoints hold this string in fingerprints, so it must not change.
impl fmt::Display for FrameBound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unbounded => f.write_str("unbounded"),
            Self::Rows(distance) => write!(f, "{distance} rows"),
            Self::Ticks(distance) => write!(f, "{distance} ticks"),
        }
    }
}

/// Describes rows that are sorted by partition, and within each partition by the `ORDER BY`.
#[derive(Default)]
pub(super) struct SortedPartitions {
    /// The rows of each partition.
    pub ranges: Vec<Range<usize>>,
    /// For each row, a number that never falls within a partition and is equal for peers: its time, or else the
    /// index of its peer group.
    pub ticks: Vec<i128>,
}

impl SortedPartitions {
    /// The frame of each row, from the bound `first` to the bound `last` inclusive.
    pub fn frames(&self, first: FrameBound, last: FrameBound) -> Vec<Frame> {
        let mut frames = Vec::with_capacity(self.ticks.len());
        for partition in &self.ranges {
            let mut start = partition.start;
            let mut end = partition.start;
            for row in partition.clone() {
                start = match first {
                    FrameBound::Unbounded => partition.start,
                    FrameBound::Rows(distance) => offset_within(partition, row, distance),
                    FrameBound::Ticks(distance) => self
                        .first_row_at_or_after(start..partition.end, self.ticks[row] + i128::from(distance)),
                };
                end = match last {
                    FrameBound::Unbounded => partition.end,
                    FrameBound::Rows(distance) => offset_within(partition, row + 1, distance),
                    FrameBound::Ticks(distance) => self.first_row_at_or_after(
                        end..partition.end,
                        self.ticks[row] + i128::from(distance) + 1,
                    ),
                };
                frames.push(start as u32..end.max(start) as u32);
            }
        }
        frames
    }

    /// The first of `rows` whose tick is at least `tick`, or else their end. A linear search is the fastest, as
    /// each row's search starts where that of the row before ended.
    fn first_row_at_or_after(&self, rows: Range<usize>, tick: i128) -> usize {
        rows.start + self.ticks[rows].iter().take_while(|other| **other < tick).count()
    }
}

/// `row + distance`, clamped to the bounds of `partition`.
fn offset_within(partition: &Range<usize>, row: usize, distance: i64) -> usize {
    let target = (row as i64).saturating_add(distance);
    target.clamp(partition.start as i64, partition.end as i64) as usize
}

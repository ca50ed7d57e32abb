//! Aggregates many ranges of the same rows at once.
//!
//! Level `k` of the tree holds the partial state of each aligned stretch of `2^k` rows, so a range is a
//! few states from each level. They are merged from left to right and nothing is ever taken back, so
//! every aggregate works, and a float that has left a frame leaves no trace.

use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{take, take_arrays};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

use crate::Result;
use crate::operator::aggregate::AggregateCall;

pub type Frame = Range<u32>;

pub struct SegmentTree<'a> {
    call: &'a AggregateCall,
    /// The arguments in any one row.
    sample: Vec<ArrayRef>,
    /// They are built as far as ranges have needed them.
    levels: Vec<Vec<ArrayRef>>,
}

/// The partial state of each row alone.
pub fn leaves(call: &AggregateCall, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
    let (arguments, filter) = call.evaluate_inputs(rows)?;
    let (mut accumulator, each) = (call.accumulator()?, Vec::from_iter(0..rows.num_rows()));
    accumulator.update_batch(&arguments, &each, filter.as_ref(), each.len())?;
    Ok(accumulator.state(EmitTo::All)?)
}

impl<'a> SegmentTree<'a> {
    pub fn new(call: &'a AggregateCall, leaves: Vec<ArrayRef>, rows: &RecordBatch) -> Result<Self> {
        Ok(Self { call, sample: call.evaluate_inputs(&rows.slice(0, 1))?.0, levels: vec![leaves] })
    }

    pub fn results(&mut self, frames: &[Frame]) -> Result<ArrayRef> {
        // Peers share a frame, and so do all the rows of a partition with no order.
        let (mut distinct, mut places) = (Vec::new(), Vec::with_capacity(frames.len()));
        for frame in frames {
            if distinct.last() != Some(frame) {
                distinct.push(frame.clone());
            }
            places.push(distinct.len() as u32 - 1);
        }
        let results = self.merged(&distinct)?.evaluate(EmitTo::All)?;
        Ok(if distinct.len() == frames.len() {
            results
        } else {
            take(&results, &UInt32Array::from(places), None)?
        })
    }

    pub fn states(&mut self, frames: &[Frame]) -> Result<Vec<ArrayRef>> {
        Ok(self.merged(frames)?.state(EmitTo::All)?)
    }

    /// An accumulator with a group for each frame.
    fn merged(&mut self, frames: &[Frame]) -> Result<Box<dyn GroupsAccumulator>> {
        let mut open: Vec<(usize, Frame)> = frames.iter().cloned().enumerate().collect();
        // For each level, the frames that take a state of it at their left end and at their right.
        let (mut lefts, mut rights) = (Vec::new(), Vec::new());
        loop {
            let (mut left, mut right) = ((Vec::new(), Vec::new()), (Vec::new(), Vec::new()));
            open.retain_mut(|(group, frame)| {
                if frame.start < frame.end && frame.start % 2 == 1 {
                    left.extend([(*group, frame.start)]);
                    frame.start += 1;
                }
                if frame.start < frame.end && frame.end % 2 == 1 {
                    frame.end -= 1;
                    right.extend([(*group, frame.end)]);
                }
                let goes_on = frame.start < frame.end;
                *frame = frame.start / 2..frame.end / 2;
                goes_on
            });
            lefts.push((lefts.len(), left));
            rights.push((rights.len(), right));
            if open.is_empty() {
                break;
            }
        }
        while self.levels.len() < lefts.len() {
            self.grow()?;
        }
        let mut accumulator = self.call.accumulator()?;
        if !frames.is_empty() {
            // Until they meet a filter or a null, DataFusion's accumulators take every group to have a value.
            accumulator.update_batch(&self.sample, &[0], Some(&vec![false].into()), frames.len())?;
        }
        for (level, (groups, nodes)) in lefts.into_iter().chain(rights.into_iter().rev()) {
            let states = take_arrays(&self.levels[level], &UInt32Array::from(nodes), None)?;
            accumulator.merge_batch(&states, &groups, frames.len())?;
        }
        Ok(accumulator)
    }

    fn grow(&mut self) -> Result<()> {
        let top = &self.levels[self.levels.len() - 1];
        let nodes = top.first().map_or(0, |column| column.len());
        let (mut accumulator, pairs) =
            (self.call.accumulator()?, Vec::from_iter((0..nodes).map(|node| node / 2)));
        accumulator.merge_batch(top, &pairs, nodes.div_ceil(2))?;
        self.levels.push(accumulator.state(EmitTo::All)?);
        Ok(())
    }
}

//! `OVER` on complete partitions: those of a whole input, or of windows that have closed.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::concat;
use arrow::datatypes::DataType;
use datafusion::logical_expr::WindowFrame;
use datafusion::logical_expr::window_state::WindowFrameContext;

use super::{FrameSpec, OverFunction, OverSpec, Sorted, by_group};
use crate::Result;
use crate::chunk::{CHUNK_ROWS, concat_rows, take_rows};
use crate::operator::Downstream;
use crate::operator::aggregate::segment_tree::{Frame, SegmentTree, leaves};
use crate::operator::keyed::DistinctKeys;
use crate::operator::project::evaluate;
use crate::operator::window::WindowEvaluator;
use crate::time::raw_ticks;

pub struct BatchOver(pub Arc<OverSpec>);

impl WindowEvaluator for BatchOver {
    fn evaluate(&mut self, sides: &[Vec<RecordBatch>], out: &mut dyn Downstream) -> Result<()> {
        if sides[0].is_empty() {
            return Ok(());
        }
        let rows = concat_rows(&sides[0])?;
        let keys = DistinctKeys::from_batches([&rows], &self.0.partition_key)?;
        let (mut order, partitions) = by_group(&keys.row_keys, keys.len);
        let comparison = self.0.order.comparator(&rows)?;

        // Partitions are taken a chunk's worth at a time, so that the work stays in cache.
        let mut rest = &partitions[..];
        while let Some(first) = rest.first().map(|partition| partition.start) {
            let some;
            (some, rest) = rest.split_at(rest.partition_point(|next| next.start < first + CHUNK_ROWS));
            let mut sorted = Sorted { partitions: Vec::new(), ticks: Vec::new() };
            for partition in some {
                let members = &mut order[partition.clone()];
                members.sort_unstable_by(|a, b| comparison.compare(*a, *b));
                sorted.partitions.push(partition.start - first..partition.end - first);
                for (number, peers) in
                    members.chunk_by(|a, b| comparison.compare_sort_keys(*a, *b).is_eq()).enumerate()
                {
                    sorted.ticks.extend(std::iter::repeat_n(number as i128, peers.len()));
                }
            }
            let members = UInt32Array::from(order[first..][..sorted.ticks.len()].to_vec());
            self.compute(&take_rows(&rows, &members)?, sorted, out)?;
        }
        Ok(())
    }
}

impl BatchOver {
    fn compute(&self, rows: &RecordBatch, mut sorted: Sorted, out: &mut dyn Downstream) -> Result<()> {
        if let Some(ticks) = self.times(rows)? {
            sorted.ticks = ticks;
        }
        let results = self.0.functions.iter().map(|function| self.results(function, rows, &sorted));
        let all = self.0.extended(rows, results.collect::<Result<_>>()?)?;
        (0..all.num_rows())
            .step_by(CHUNK_ROWS)
            .try_for_each(|start| out.emit(all.slice(start, CHUNK_ROWS.min(all.num_rows() - start)).into()))
    }

    /// The ticks of rows that are ordered by one timestamp. Nulls are out of any other row's reach.
    fn times(&self, rows: &RecordBatch) -> Result<Option<Vec<i128>>> {
        let [(time, options)] = &self.0.order.keys[..] else { return Ok(None) };
        let times = evaluate(time, rows)?;
        if !matches!(times.data_type(), DataType::Timestamp(..)) {
            return Ok(None);
        }
        let null = if options.nulls_first { i128::MIN / 2 } else { i128::MAX / 2 };
        let sign = if options.descending { -1 } else { 1 };
        let tick =
            |(row, tick): (usize, &i64)| if times.is_null(row) { null } else { sign * i128::from(*tick) };
        Ok(Some(raw_ticks(&times)?.iter().enumerate().map(tick).collect()))
    }

    fn results(&self, function: &OverFunction, rows: &RecordBatch, sorted: &Sorted) -> Result<ArrayRef> {
        let parts: Result<Vec<ArrayRef>> = match function {
            OverFunction::Aggregate(call, extent) => {
                let frames = match extent {
                    FrameSpec::Between(from, to) => sorted.frames(*from, *to),
                    FrameSpec::Other(frame) => self.other_frames(frame, rows, sorted)?,
                };
                let mut tree = SegmentTree::new(call, leaves(call, rows)?, rows)?;
                frames.chunks(CHUNK_ROWS).map(|frames| tree.results(frames)).collect()
            }
            OverFunction::LagLead(neighbour) => {
                let frames = sorted.frames(neighbour.edge(), neighbour.edge());
                return neighbour.results(&evaluate(&neighbour.value, rows)?, &frames, rows);
            }
            OverFunction::Other(function) => (sorted.partitions.iter())
                .map(|partition| Ok(function.evaluate(&rows.slice(partition.start, partition.len()))?))
                .collect(),
        };
        Ok(concat(&parts?.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }

    fn other_frames(
        &self,
        frame: &Arc<WindowFrame>,
        rows: &RecordBatch,
        sorted: &Sorted,
    ) -> Result<Vec<Frame>> {
        let by = &self.0.order.keys;
        let values = by.iter().map(|(formula, _)| evaluate(formula, rows)).collect::<Result<Vec<_>>>()?;
        let mut frames = Vec::with_capacity(rows.num_rows());
        for partition in &sorted.partitions {
            let (first, len, mut range) = (partition.start, partition.len(), 0..0);
            let values: Vec<_> = values.iter().map(|column| column.slice(first, len)).collect();
            let mut context = WindowFrameContext::new(frame.clone(), by.iter().map(|sort| sort.1).collect());
            for row in 0..len {
                range = context.calculate_range(&values, &range, len, row)?;
                frames.push((first + range.start) as u32..(first + range.end) as u32);
            }
        }
        Ok(frames)
    }
}

//! `MATCH_RECOGNIZE` on a whole input.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};

use super::expression::OperandReader;
use super::matcher::PatternMatcher;
use super::spec::MatchSpec;
use crate::Result;
use crate::chunk::{CHUNK_ROWS, concat_rows, take_rows};
use crate::hash::counting_sort::{SortedByGroup, sort_rows_by_group};
use crate::operator::Downstream;
use crate::operator::keyed::DistinctKeys;
use crate::operator::window::WindowEvaluator;

/// Sorts the rows of each key, and emits their matches.
pub struct BatchMatch(pub Arc<MatchSpec>);

impl WindowEvaluator for BatchMatch {
    fn evaluate(&mut self, inputs: &[Vec<RecordBatch>], out: &mut dyn Downstream) -> Result<()> {
        let Self(spec) = self;
        if inputs[0].is_empty() {
            return Ok(());
        }
        let rows = concat_rows(&inputs[0])?;
        let keys = DistinctKeys::from_batches([&rows], &spec.partition_key)?;
        let SortedByGroup { items: mut order, offsets } = sort_rows_by_group(&keys.row_keys, keys.len);
        let key_ranges: Vec<Range<usize>> = offsets.ranges().filter(|range| !range.is_empty()).collect();
        let comparator = spec.order.comparator(&rows)?;

        // The keys that begin within one chunk of rows are taken together, so that the work stays in cache.
        for ranges in key_ranges.chunk_by(|a, b| a.start / CHUNK_ROWS == b.start / CHUNK_ROWS) {
            let first_row = ranges[0].start;
            let end = ranges[ranges.len() - 1].end;
            for range in ranges {
                order[range.clone()].sort_unstable_by(|a, b| comparator.compare(*a, *b));
            }
            let sorted = take_rows(&rows, &UInt32Array::from(order[first_row..end].to_vec()))?;
            let mut matcher =
                PatternMatcher::for_complete_keys(spec, OperandReader::new(&sorted, &spec.aggregates))?;
            for range in ranges {
                matcher.match_key((range.start - first_row) as u32..(range.end - first_row) as u32)?;
            }
            matcher.emit(out)?;
        }
        Ok(())
    }
}

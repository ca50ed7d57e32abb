//! Continues a long search with the new rows of its key, without reading the key's stored rows.
//!
//! Conditions and quantifiers look only at the rows near the ends of each variable's rows, and at aggregates. So the
//! rows in between can be left out, if the row before them carries their partial aggregates. A summary tells only
//! whether its search is still undecided. It is a cache: it is not checkpointed, and may be dropped at any time.

use std::ops::Range;

use arrow::array::{Array, RecordBatch, UInt32Array};

use super::automaton::PartialMatches;
use super::expression::{OperandReader, RowStates, covered_rows, position_among};
use super::matcher::PatternMatcher;
use super::pattern::NOT_REACHED;
use super::spec::MatchSpec;
use crate::Result;
use crate::chunk::{concat_rows, logical_bytes, take_rows};
use crate::state::Run;

/// An undecided search, with only the rows that it can still read.
pub(super) struct SearchSummary {
    pub rows: RecordBatch,
    /// For each aggregate of the conditions, the state of each of `rows` together with the rows left out after it.
    states: Vec<RowStates>,
    /// The search's partial matches, over `rows`.
    partials: PartialMatches,
    /// About the memory that all rows of the search would take.
    pub key_bytes: usize,
}

impl SearchSummary {
    /// Summarizes the undecided search of `matcher`, whose rows take `key_bytes`. `None` if its aggregates have no trees.
    pub fn new(spec: &MatchSpec, matcher: &mut PatternMatcher, key_bytes: usize) -> Result<Option<Self>> {
        let mut partials = matcher.current.clone();
        let start = partials.start();
        let end = partials.end;
        let reach = spec.reach();
        let bounds = partials.first_rows.iter().chain([&end]).filter(|row| **row != NOT_REACHED);
        let rows_near =
            |bound: &u32| bound.saturating_sub(reach).max(start)..bound.saturating_add(reach).min(end);
        let kept_rows = covered_rows(bounds.map(rows_near).collect());

        let next_rows = kept_rows[1..].iter().chain([&end]);
        let spans: Vec<Range<u32>> = kept_rows.iter().zip(next_rows).map(|(row, next)| *row..*next).collect();
        let states = matcher.reader().partial_states(&spans)?;
        if states.len() < spec.condition_aggregate_count {
            return Ok(None);
        }
        for row in partials.first_rows.iter_mut().filter(|row| **row != NOT_REACHED) {
            *row = position_among(&kept_rows, *row);
        }
        partials.end = kept_rows.len() as u32;
        // A run keeps no strings of other rows alive.
        let rows = Run::new(&take_rows(matcher.reader().rows, &UInt32Array::from(kept_rows))?)?.read_all()?;
        Ok(Some(Self { rows, states, partials, key_bytes }))
    }

    /// The summary after `new_rows`, which are in order. `None` if the key's stored rows are needed now.
    pub fn extend(
        self,
        spec: &MatchSpec,
        new_rows: RecordBatch,
        watermark_ticks: i64,
    ) -> Result<Option<Self>> {
        let key_bytes = self.key_bytes + logical_bytes(&new_rows);
        let rows = concat_rows(&[self.rows, new_rows])?;
        let mut reader = OperandReader::new(&rows, &spec.aggregates);
        if reader.build_trees(spec.condition_aggregate_count, &self.states).is_err() {
            return Ok(None);
        }
        let mut matcher = PatternMatcher::new(spec, reader, watermark_ticks)?;
        matcher.current = self.partials;
        if !matcher.stays_undecided(rows.num_rows() as u32)? {
            return Ok(None);
        }
        Self::new(spec, &mut matcher, key_bytes)
    }

    pub fn memory_bytes(&self) -> usize {
        let state_bytes: usize =
            self.states.iter().flatten().map(|column| column.get_array_memory_size()).sum();
        self.rows.get_array_memory_size() + state_bytes + size_of_val(&self.partials.first_rows[..])
    }
}

//! Sorts the rows of a window buffer's run by their window tags, and finds the rows of a range of tags.

use std::ops::Range;

use arrow::array::{RecordBatch, UInt32Array};

use crate::Result;
use crate::chunk::take_rows;
use crate::time::raw_ticks;

/// Where each distinct tag starts in a run that is sorted by tag. It stays in memory when the run is spilled.
pub(super) struct TagIndex {
    /// In order of tag.
    entries: Vec<TagEntry>,
    num_rows: usize,
}

/// One distinct tag, and the first row that has it.
struct TagEntry {
    tag: i64,
    first_row: usize,
}

/// Consecutive rows with one tag, in a batch that is not yet sorted.
struct TaggedRange {
    tag: i64,
    rows: Range<u32>,
}

impl TagIndex {
    /// Sorts `rows` by the tags in `tag_column`, keeping rows with equal tags in arrival order, and indexes them.
    /// With no tag column, as in the global window, all rows have the tag 0.
    pub fn sort_and_index(mut rows: RecordBatch, tag_column: Option<usize>) -> Result<(RecordBatch, Self)> {
        let num_rows = rows.num_rows();
        let Some(tag_column) = tag_column else {
            return Ok((rows, Self { entries: vec![TagEntry { tag: 0, first_row: 0 }], num_rows }));
        };
        // Rows are mostly in order, so it is cheaper to sort ranges of equal tags than single rows.
        let mut ranges = Vec::new();
        let mut start = 0;
        for equal_tags in raw_ticks(rows.column(tag_column))?.chunk_by(|a, b| a == b) {
            let end = start + equal_tags.len() as u32;
            ranges.push(TaggedRange { tag: equal_tags[0], rows: start..end });
            start = end;
        }
        if !ranges.is_sorted_by_key(|range| range.tag) {
            ranges.sort_by_key(|range| range.tag);
            let order = UInt32Array::from_iter_values(ranges.iter().flat_map(|range| range.rows.clone()));
            rows = take_rows(&rows, &order)?;
        }

        let mut entries: Vec<TagEntry> = Vec::new();
        let mut first_row = 0;
        for range in ranges {
            if entries.last().is_none_or(|last| last.tag != range.tag) {
                entries.push(TagEntry { tag: range.tag, first_row });
            }
            first_row += range.rows.len();
        }
        entries.shrink_to_fit();
        Ok((rows, Self { entries, num_rows }))
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&self.entries[..])
    }

    /// The smallest tag, unless the run is empty.
    pub fn first_tag(&self) -> Option<i64> {
        self.entries.first().map(|entry| entry.tag)
    }

    /// The tag of the entry with this index.
    pub fn tag(&self, entry: usize) -> i64 {
        self.entries[entry].tag
    }

    /// The indices of the entries whose tags are from `first_tag` to `last_tag` inclusive.
    pub fn entries_between(&self, first_tag: i64, last_tag: i64) -> Range<usize> {
        let start = self.entries.partition_point(|entry| entry.tag < first_tag);
        start..start + self.entries[start..].partition_point(|entry| entry.tag <= last_tag)
    }

    /// The indices of the entries that have any of `rows`, which is not empty.
    pub fn entries_overlapping(&self, rows: &Range<usize>) -> Range<usize> {
        let start = self.entries.partition_point(|entry| entry.first_row <= rows.start) - 1;
        start..self.entries.partition_point(|entry| entry.first_row < rows.end)
    }

    /// The rows of a range of entries.
    pub fn rows_of(&self, entries: Range<usize>) -> Range<usize> {
        let first_row = |entry: usize| self.entries.get(entry).map_or(self.num_rows, |entry| entry.first_row);
        first_row(entries.start)..first_row(entries.end)
    }

    /// The rows whose tags are at least `first_tag`.
    pub fn rows_from(&self, first_tag: i64) -> Range<usize> {
        self.rows_of(self.entries_between(first_tag, i64::MAX))
    }
}

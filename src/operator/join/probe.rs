//! Finds the stored rows that some arriving rows match.

use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::filter_record_batch;

use super::spec::{JoinSpec, Pairs, by_side};
use crate::Result;
use crate::chunk::{CHUNK_ROWS, take_rows};
use crate::operator::event_time::time_unit_of;
use crate::operator::keyed::DistinctKeys;
use crate::operator::sort::{SortOrder, TieBreak};
use crate::state::keyed::{FoundRows, KeyedState};
use crate::time::{nanos_per_tick, raw_ticks};

/// Up to this many rows of a key are all tried, rather than searched by time.
const SHORT_LIST: usize = 8;

/// A term of the condition that lets a side's rows match only until some time of the other side's:
/// `other.clock + shift <= own.column`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatchDeadline {
    pub column: usize,
    pub other_time_column: usize,
    /// In nanoseconds.
    pub shift_nanos: i128,
    /// The other side's time is processing time.
    pub is_processing_time: bool,
}

/// Some rows of one side, and the other side's rows that have their keys.
pub struct JoinProbe<'a> {
    pairing: &'a JoinSpec,
    side: usize,
    rows: &'a RecordBatch,
    pub found: FoundRows,
    /// For each row, a stretch of `order` that holds all its partners.
    candidates: Vec<Range<u32>>,
    /// The found rows, if they are not taken as they lie.
    order: Option<Vec<u32>>,
}

/// A column of times in nanoseconds.
struct Times(ScalarBuffer<i64>, i128);

impl Times {
    fn of(rows: &RecordBatch, column: usize) -> Result<Self> {
        Ok(Self(
            raw_ticks(rows.column(column))?,
            nanos_per_tick(time_unit_of(rows.schema_ref(), column)?).into(),
        ))
    }

    fn at(&self, row: usize) -> i128 {
        i128::from(self.0[row]) * self.1
    }
}

/// Removes a stored row for each of `rows` that has one like it in the `identity` columns, and
/// returns those as they were stored.
pub fn retract(
    key: &[usize],
    identity: &[usize],
    rows: &RecordBatch,
    store: &mut KeyedState,
) -> Result<RecordBatch> {
    let found = DistinctKeys::from_batches([rows], key)?.find_in(store)?;
    let values = DistinctKeys::from_batches([rows, &found.rows], identity)?;
    let (wanted, held) = values.row_keys.split_at(rows.num_rows());
    let mut copies = vec![0_u32; values.len];
    wanted.iter().for_each(|value| copies[*value] += 1);
    let mut is_wanted = |row: &u32| {
        let left = &mut copies[held[*row as usize]];
        std::mem::replace(left, left.saturating_sub(1)) > 0
    };
    let removed: Vec<u32> = (0..held.len() as u32).filter(&mut is_wanted).collect();
    store.remove(removed.iter().map(|row| found.positions[*row as usize]));
    take_rows(&found.rows, &UInt32Array::from(removed))
}

impl<'a> JoinProbe<'a> {
    /// The store holds no row that cannot match, so a null in a strict key finds nothing.
    pub fn new(
        pairing: &'a JoinSpec,
        side: usize,
        rows: &'a RecordBatch,
        other: &mut KeyedState,
    ) -> Result<Self> {
        let key = rows.project(&pairing.keys[side])?;
        let hopeful = other.may_contain(key.columns(), key.num_rows())?;
        let hopeful = hopeful.filter(|hopeful| hopeful.count_set_bits() < hopeful.len() / 2);
        let sought = match &hopeful {
            Some(hopeful) => filter_record_batch(&key, &hopeful.clone().into())?,
            None => key,
        };
        let keys = DistinctKeys::from_batches([&sought], &Vec::from_iter(0..sought.num_columns()))?;
        let found = keys.find_in(other)?;
        let list = |key: &usize| found.rows_of_key(*key).start as u32..found.rows_of_key(*key).end as u32;
        let lists = keys.row_keys.iter().map(list);
        let candidates = match hopeful {
            Some(hopeful) => {
                let mut all = vec![0..0; rows.num_rows()];
                hopeful.set_indices().zip(lists).for_each(|(row, list)| all[row] = list);
                all
            }
            None => lists.collect(),
        };
        Ok(Self { pairing, side, rows, candidates, found, order: None })
    }

    /// Leaves each row only the candidates within its time bounds, so that a busy key costs no more than
    /// its matches. The deadlines are those of these rows and of the stored ones.
    pub fn narrow(&mut self, own: Option<MatchDeadline>, stored: Option<MatchDeadline>) -> Result<()> {
        let Some(time) = own.map(|own| own.other_time_column).or(stored.map(|stored| stored.column)) else {
            return Ok(());
        };
        if self.candidates.iter().all(|list| list.len() <= SHORT_LIST) {
            return Ok(());
        }
        let times = Times::of(&self.found.rows, time)?;
        let order = self.sorted_within_keys(|a, b| times.0[a as usize].cmp(&times.0[b as usize]));
        let before = |list: &Range<u32>, limit: i128| {
            let rows = &order[list.start as usize..list.end as usize];
            list.start + rows.partition_point(|row| times.at(*row as usize) < limit) as u32
        };
        if let Some(own) = own {
            let latest = Times::of(self.rows, own.column)?;
            for (row, list) in self.candidates.iter_mut().enumerate() {
                list.end = before(list, latest.at(row) - own.shift_nanos + 1);
            }
        }
        if let Some(stored) = stored.filter(|stored| stored.column == time) {
            let earliest = Times::of(self.rows, stored.other_time_column)?;
            for (row, list) in self.candidates.iter_mut().enumerate() {
                list.start = before(list, earliest.at(row) + stored.shift_nanos);
            }
        }
        self.order = Some(order);
        Ok(())
    }

    /// Orders each row's candidates by their values in these columns.
    pub fn sort_candidates_by(&mut self, columns: &[usize]) -> Result<()> {
        if self.candidates.iter().all(|list| list.len() <= 1) {
            return Ok(());
        }
        let by_value = SortOrder { keys: Vec::new(), tie_break: TieBreak::ByValue };
        let comparison = by_value.comparator(&self.found.rows.project(columns)?)?;
        self.order = Some(self.sorted_within_keys(|a, b| comparison.compare(a, b)));
        Ok(())
    }

    /// The indices of the found rows, with the rows of each key in a stable sort by `compare`.
    fn sorted_within_keys(&self, compare: impl Fn(u32, u32) -> Ordering) -> Vec<u32> {
        let keys = &self.found.key_indices;
        let mut order: Vec<u32> = (0..keys.len() as u32).collect();
        for list in order.chunk_by_mut(|a, b| keys[*a as usize] == keys[*b as usize]) {
            list.sort_by(|a, b| compare(*a, *b));
        }
        order
    }

    /// The left rows and the right.
    pub fn sides(&self) -> [&RecordBatch; 2] {
        by_side(self.side, [self.rows, &self.found.rows])
    }

    /// Hands over the pairs that match, in the order of the rows. Each call has all those of a stretch.
    pub fn pairs(&self, mut take: impl FnMut(Range<u32>, Pairs) -> Result<()>) -> Result<()> {
        let mut rest = (0..).zip(&self.candidates).peekable();
        while let Some((first, _)) = rest.peek().copied() {
            let (mut own, mut other) = (Vec::with_capacity(CHUNK_ROWS), Vec::with_capacity(CHUNK_ROWS));
            let mut end = first;
            while let Some((row, list)) = rest.next_if(|_| own.len() < CHUNK_ROWS) {
                for candidate in list.clone() {
                    own.push(row);
                    other.push(candidate);
                }
                end += 1;
            }
            if let Some(order) = &self.order {
                other.iter_mut().for_each(|row| *row = order[*row as usize]);
            }
            take(first..end, self.pairing.passing(self.sides(), by_side(self.side, [own, other]))?)?;
        }
        Ok(())
    }

    /// How many partners each of the rows has, and each of the found rows, if the join tracks either. Any
    /// pairs that the join gives are handed over on the way.
    pub fn count(&self, mut take: impl FnMut(Pairs) -> Result<()>) -> Result<[Vec<i64>; 2]> {
        let mut counts = self.sides().map(|rows| vec![0; rows.num_rows()]);
        if self.pairing.emits_pairs() || self.pairing.filter.is_some() || self.order.is_some() {
            self.pairs(|_, pairs| {
                for side in (0..2).filter(|side| self.pairing.tracks_matches(*side)) {
                    pairs[side].iter().for_each(|row| counts[side][*row as usize] += 1);
                }
                if self.pairing.emits_pairs() { take(pairs) } else { Ok(()) }
            })?;
            return Ok(by_side(self.side, counts));
        }
        // The keys say all, so no pair needs to be formed.
        let [mut own, mut other] = by_side(self.side, counts);
        for (count, list) in own.iter_mut().zip(&self.candidates).filter(|(_, list)| !list.is_empty()) {
            *count = list.len() as i64;
            other[list.start as usize] += 1;
        }
        for row in
            (1..other.len()).filter(|row| self.found.key_indices[*row] == self.found.key_indices[row - 1])
        {
            other[row] = other[row - 1];
        }
        Ok([own, other])
    }
}

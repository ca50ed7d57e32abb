//! A log and its index.
//!
//! Rows enter the index only when a look-up needs them there, so those that go before then cost it nothing.

use std::hash::BuildHasher;
use std::ops::Range;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter_record_batch, take};

use super::bloom_filter::BloomFilter;
use super::equal_rows;
use super::index::{self, Index};
use super::row_log::{RowLog, RowPosition, Stretch};
use crate::Result;
use crate::chunk::take_rows;
use crate::state::SpillDisk;
use crate::state::key_group::hashes_of;

/// Going through a segment this often costs about as much as entering it in the index.
const MOST_SEARCHES: u32 = 4;
/// Segments are gone through only if they have this many rows for each key that is sought.
const ROWS_FOR_A_KEY: usize = 32;

/// The rows of some keys: one key after another as they were asked for, and each key's oldest first.
pub struct FoundRows {
    pub rows: RecordBatch,
    /// For each row, where it is in the store.
    pub positions: Vec<RowPosition>,
    /// For each row, the index of its key.
    pub key_indices: Vec<u32>,
    /// Where each key's rows start, and where the last key's end.
    starts: Vec<u32>,
}

impl FoundRows {
    /// Which of the rows are those of the key with this index.
    pub fn rows_of_key(&self, key: usize) -> Range<usize> {
        self.starts[key] as usize..self.starts[key + 1] as usize
    }
}

pub(super) struct IndexedLog {
    pub log: RowLog,
    pub key: Vec<usize>,
    index: Index,
    /// The segments that the index lacks, and how often each has been gone through.
    unindexed: Vec<(Stretch, u32)>,
    seed: u64,
    /// Tests put a weak hash function here, to make keys collide.
    pub hash_keys: HashKeys,
}

/// Takes a key's columns, the number of rows and a seed, and returns the hash of each row.
type HashKeys = fn(&[ArrayRef], usize, u64) -> Result<Vec<u64>>;

impl IndexedLog {
    pub fn new(log: RowLog, key: Vec<usize>) -> Self {
        Self {
            log,
            key,
            index: Index::default(),
            unindexed: Vec::new(),
            seed: foldhash::fast::RandomState::default().hash_one(0_u8),
            hash_keys: hashes_of,
        }
    }

    fn hashes(&self, key: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
        (self.hash_keys)(key, rows, self.seed)
    }

    pub fn find(&mut self, key: &[ArrayRef], count: usize) -> Result<FoundRows> {
        let hashes = self.hashes(key, count)?;
        let searched = self.search_unindexed(&hashes)?;
        let (mut keys, mut places): (Vec<u32>, Vec<RowPosition>) =
            self.index.find(&hashes, &self.log, searched)?.into_iter().unzip();
        let mut rows = self.log.read(&places)?;
        let asked = UInt32Array::from(keys.clone());
        let asked = key.iter().map(|column| take(column, &asked, None)).collect::<Result<Vec<_>, _>>()?;
        let equal = equal_rows(rows.project(&self.key)?.columns(), &asked, keys.len())?;
        if equal.count_set_bits() < keys.len() {
            (keys, places) = equal.set_indices().map(|row| (keys[row], places[row])).unzip();
            rows = filter_record_batch(&rows, &BooleanArray::new(equal, None))?;
        }
        let mut starts = vec![0; count + 1];
        keys.iter().for_each(|key| starts[*key as usize] += 1);
        starts.iter_mut().fold(0, |start, rows| start + std::mem::replace(rows, start));
        Ok(FoundRows { rows, positions: places, key_indices: keys, starts })
    }

    /// Leaves few of the keys set that have no rows, if it has so few rows itself that this is cheap to tell.
    pub fn may_hold(&mut self, key: &[ArrayRef], count: usize) -> Result<Option<BooleanBuffer>> {
        let most = count / ROWS_FOR_A_KEY;
        if self.unindexed_rows() > most {
            return Ok(None);
        }
        self.enter(0)?;
        let Some(held) = self.index.few_hashes(most) else { return Ok(None) };
        Ok(Some(BloomFilter::of(&held).passes(&self.hashes(key, count)?)))
    }

    fn unindexed_rows(&self) -> usize {
        self.unindexed.iter().map(|(stretch, _)| stretch.rows).sum()
    }

    /// The hash of each row of a segment, or none if it has gone.
    fn hashes_in(&self, stretch: Stretch) -> Result<Vec<u64>> {
        let Some(run) = self.log.run_of(stretch) else { return Ok(Vec::new()) };
        self.hashes(run.read_all()?.project(&self.key)?.columns(), stretch.rows)
    }

    /// Indexes the segments that have been gone through at least so often.
    fn enter(&mut self, searches: u32) -> Result<()> {
        let due: Vec<_> = self.unindexed.extract_if(.., |(_, searched)| *searched >= searches).collect();
        due.into_iter()
            .try_for_each(|(stretch, _)| self.index.add(&self.hashes_in(stretch)?, stretch.first, &self.log))
    }

    /// The index of each hash with each row that has it, among those that it does not index now.
    fn search_unindexed(&mut self, hashes: &[u64]) -> Result<Vec<(u32, RowPosition)>> {
        let mut found = Vec::new();
        if hashes.is_empty() {
            return Ok(found);
        }
        self.enter(if hashes.len() * ROWS_FOR_A_KEY <= self.unindexed_rows() { MOST_SEARCHES } else { 0 })?;
        if self.unindexed.is_empty() {
            return Ok(found);
        }
        let (sieve, mut sought) =
            (BloomFilter::of(hashes), hashes.iter().copied().zip(0..).collect::<Vec<_>>());
        sought.sort_unstable();
        for (stretch, _) in &self.unindexed {
            let held = self.hashes_in(*stretch)?;
            for row in sieve.passes(&held).set_indices() {
                let Some(place) = self.log.place(stretch.first + row as u64) else { continue };
                let from = &sought[sought.partition_point(|(hash, _)| *hash < held[row])..];
                found.extend(
                    from.iter().take_while(|(hash, _)| *hash == held[row]).map(|(_, key)| (*key, place)),
                );
            }
        }
        self.unindexed.iter_mut().for_each(|(_, searches)| *searches += 1);
        Ok(found)
    }

    /// One row for each different key among these.
    pub fn firsts(&self, keys: &RecordBatch) -> Result<Vec<u32>> {
        let hashes = self.hashes(keys.columns(), keys.num_rows())?;
        let (mut open, mut firsts): (Vec<u32>, _) = ((0..keys.num_rows() as u32).collect(), Vec::new());
        // The first row of each hash takes all that equal it, and any that only collide go round again.
        while !open.is_empty() {
            let (mut first_of, mut others, mut theirs) =
                (foldhash::HashMap::default(), Vec::new(), Vec::new());
            for row in open {
                match *first_of.entry(hashes[row as usize]).or_insert(row) {
                    first if first == row => firsts.push(row),
                    first => {
                        others.push(row);
                        theirs.push(first);
                    }
                }
            }
            let (own, theirs) = (take_rows(keys, &others.clone().into())?, take_rows(keys, &theirs.into())?);
            let equal = equal_rows(own.columns(), theirs.columns(), others.len())?;
            open = (!&equal).set_indices().map(|at| others[at]).collect();
        }
        Ok(firsts)
    }

    pub fn append(&mut self, rows: &RecordBatch) -> Result<()> {
        self.unindexed.extend(self.log.append(rows)?.into_iter().map(|added| (added, 0)));
        Ok(())
    }

    pub fn compact(&mut self) -> Result<()> {
        self.unindexed.extend(self.log.compact()?.into_iter().map(|moved| (moved, 0)));
        self.unindexed.retain(|(stretch, _)| self.log.run_of(*stretch).is_some());
        Ok(())
    }

    /// With the room that the next look-up may need for the index.
    pub fn bytes(&self) -> usize {
        self.log.bytes() + self.index.bytes() + self.unindexed_rows() * index::ROW_BYTES
    }

    /// The index may keep half of the room, as every look-up reads it and few read an old row.
    pub fn spill(&mut self, target: usize, disk: &SpillDisk) -> Result<()> {
        if self.bytes() <= target {
            return Ok(());
        }
        self.enter(0)?;
        let room = target.saturating_sub(self.index.bytes() - self.index.hot_bytes()) / 2;
        if self.index.hot_bytes() > room {
            self.index.spill(room, &self.log, disk)?;
        }
        self.log.spill(target.saturating_sub(self.index.bytes()), disk)
    }
}

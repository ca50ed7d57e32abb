//! Leads from the hash of a key to the addresses of the rows that may have it.
//!
//! Nothing is removed when a row goes. Its entry is dropped when a look-up or a rebuild next meets it.

use super::disk_index::DiskIndex;
use super::row_log::{Address, RowLog, RowPosition};
use crate::state::{SpillDisk, merge_start};
use crate::{Error, Result};

const NONE: u32 = u32::MAX;
const FEWEST_BUCKETS: usize = 16;
/// About what a row adds, as the index has room for half as many again.
pub(super) const ROW_BYTES: usize = (size_of::<u32>() + size_of::<Entry>()) * 3 / 2;

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Entry {
    hash: u64,
    address: Address,
    /// The one before it in its bucket.
    next: u32,
}

#[derive(Default)]
pub(super) struct Index {
    /// The latest entry of each, picked by the high bits of a hash. Their number is a power of two.
    buckets: Vec<u32>,
    /// Oldest first, and never more than there are buckets.
    entries: Vec<Entry>,
    /// Oldest first.
    cold: Vec<DiskIndex>,
}

#[inline]
fn bucket(hash: u64, buckets: usize) -> usize {
    (((hash >> 32) * buckets as u64) >> 32) as usize
}

impl Index {
    /// Adds rows whose addresses follow one another.
    pub fn add(&mut self, hashes: &[u64], first: Address, log: &RowLog) -> Result<()> {
        if self.entries.len() + hashes.len() > self.buckets.len() {
            self.entries.retain(|entry| log.place(entry.address).is_some());
            self.rebuild(hashes.len())?;
        }
        let buckets = self.buckets.len();
        for (hash, address) in hashes.iter().zip(first..) {
            let next =
                std::mem::replace(&mut self.buckets[bucket(*hash, buckets)], self.entries.len() as u32);
            self.entries.push(Entry { hash: *hash, address, next });
        }
        Ok(())
    }

    /// Leaves room for `more` entries, and for half as many again as it then has.
    fn rebuild(&mut self, more: usize) -> Result<()> {
        let buckets = ((self.entries.len() + more) / 2 * 3 + 1).next_power_of_two().max(FEWEST_BUCKETS);
        if buckets > NONE as usize {
            let error = Error::failed("one partition has more than a billion rows in memory");
            return Err(error.help("raise the parallelism, or lower --memory-limit"));
        }
        self.entries.shrink_to(buckets);
        self.entries.reserve_exact(buckets - self.entries.len());
        self.buckets = vec![NONE; buckets];
        for (at, entry) in (0..).zip(&mut self.entries) {
            entry.next = std::mem::replace(&mut self.buckets[bucket(entry.hash, buckets)], at);
        }
        Ok(())
    }

    /// The hashes of all its entries, if they are at most so many and in memory.
    pub fn few_hashes(&self, most: usize) -> Option<Vec<u64>> {
        let are_few = self.cold.is_empty() && self.entries.len() <= most;
        are_few.then(|| self.entries.iter().map(|entry| entry.hash).collect())
    }

    /// Adds to `found` the index of each hash with each row that has it, and sorts them all.
    pub fn find(
        &mut self,
        hashes: &[u64],
        log: &RowLog,
        mut found: Vec<(u32, RowPosition)>,
    ) -> Result<Vec<(u32, RowPosition)>> {
        let buckets = self.buckets.len();
        // Each step down the chains is a pass over all of them, so that their cache misses overlap.
        let head = |(probe, hash): (u32, &u64)| (probe, NONE, self.buckets[bucket(*hash, buckets)]);
        let mut walks: Vec<_> = (0..).zip(hashes).filter(|_| buckets > 0).map(head).collect();
        let (mut met, mut dead) = (Vec::new(), Vec::new());
        loop {
            walks.retain(|(.., at)| *at != NONE);
            if walks.is_empty() {
                break;
            }
            met.extend(walks.iter().map(|(.., at)| self.entries[*at as usize]));
            for ((probe, previous, at), entry) in walks.iter_mut().zip(met.drain(..)) {
                if entry.hash == hashes[*probe as usize] {
                    match log.place(entry.address) {
                        Some(place) => found.push((*probe, place)),
                        None => dead.push((*previous, *at)),
                    }
                }
                (*previous, *at) = (*at, entry.next);
            }
        }
        // From the far ends, so that each link is mended before the one that leads to it copies it.
        for (previous, at) in dead.into_iter().rev() {
            let Entry { hash, next, .. } = self.entries[at as usize];
            match previous {
                NONE => self.buckets[bucket(hash, buckets)] = next,
                _ => self.entries[previous as usize].next = next,
            }
        }
        for cold in &self.cold {
            cold.find(hashes, |probe, address| found.extend(log.place(address).map(|place| (probe, place))))?;
        }
        Ok(in_order(found, hashes.len()))
    }

    /// The memory that [`Self::spill`] can free.
    pub fn hot_bytes(&self) -> usize {
        self.buckets.len() * (size_of::<u32>() + size_of::<Entry>())
    }

    pub fn bytes(&self) -> usize {
        self.hot_bytes() + self.cold.iter().map(DiskIndex::bytes).sum::<usize>()
    }

    /// Moves the oldest entries to disk, and keeps so few that they can double within `target` bytes.
    pub fn spill(&mut self, target: usize, log: &RowLog, disk: &SpillDisk) -> Result<()> {
        let is_live = |address| log.place(address).is_some();
        self.entries.retain(|entry| is_live(entry.address));
        let kept = self.entries.len().min(target / (6 * (size_of::<u32>() + size_of::<Entry>())));
        let old = self.entries.drain(..self.entries.len() - kept);
        let mut old: Vec<_> = old.map(|entry| (entry.hash, entry.address)).collect();
        self.rebuild(0)?;
        if old.is_empty() {
            return Ok(());
        }
        old.sort_unstable_by_key(|(hash, _)| *hash);
        self.cold.push(DiskIndex::write(old.len(), old.into_iter().map(Ok), disk)?);
        if let Some(from) = merge_start(&self.cold.iter().map(DiskIndex::len).collect::<Vec<_>>()) {
            let merged = DiskIndex::merge(&self.cold[from..], is_live, disk)?;
            self.cold.splice(from.., [merged]);
        }
        Ok(())
    }
}

/// A counting sort by probe. Each probe's rows were met newest first, unless some have moved.
fn in_order(found: Vec<(u32, RowPosition)>, probes: usize) -> Vec<(u32, RowPosition)> {
    let mut ends = vec![0; probes];
    found.iter().for_each(|(probe, _)| ends[*probe as usize] += 1);
    ends.iter_mut().fold(0, |before, end| {
        *end += before;
        *end
    });
    let mut sorted = found.clone();
    for pair in found {
        ends[pair.0 as usize] -= 1;
        sorted[ends[pair.0 as usize]] = pair;
    }
    sorted.chunk_by_mut(|left, right| left.0 == right.0).for_each(<[_]>::sort_unstable);
    sorted
}

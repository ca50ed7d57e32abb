//! The hash index of keyed state: it leads from the hash of a key to the addresses of the rows that may have it.
//!
//! The newest entries are in a chained hash table in memory, and spilled ones in [`DiskIndex`]es. Deletion is lazy:
//! the entry of a removed row is dropped when a look-up or a rebuild next meets it.

use super::disk_index::{DiskEntry, DiskIndex};
use super::row_log::{RowAddress, RowLog};
use crate::hash::counting_sort::counting_sort;
use crate::state::{RunPosition, SpillDisk, merge_start};
use crate::{Error, Result};

/// Ends a chain, or stands for an empty bucket.
const NO_ENTRY: u32 = u32::MAX;
const MIN_BUCKETS: usize = 16;
/// The table allocates one entry for each bucket.
const BYTES_PER_BUCKET: usize = size_of::<u32>() + size_of::<ChainEntry>();
/// About the memory that indexing a row takes, as the table keeps room for half as many entries again.
pub(super) const INDEX_BYTES_PER_ROW: usize = BYTES_PER_BUCKET * 3 / 2;
/// A rebuild allocates up to three buckets for each entry. This leaves room for the entries to double.
const BUCKETS_PER_ENTRY_AFTER_SPILL: usize = 6;

/// The entry of one row in the hash table. It is packed, to take 20 bytes and not 24.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct ChainEntry {
    hash: u64,
    address: RowAddress,
    /// The next older entry in the same bucket.
    next: u32,
}

/// A row whose key has the same hash as a key that was looked up. The keys themselves may still differ.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct HashMatch {
    /// The index of the key among those that were looked up.
    pub key_index: u32,
    pub position: RunPosition,
}

/// One look-up's place in the chain of its bucket.
#[derive(Clone, Copy)]
struct ChainCursor {
    key_index: u32,
    /// The entry that links to `current`, or [`NO_ENTRY`] if the bucket does.
    previous: u32,
    current: u32,
}

/// A multimap from key hashes to the addresses of rows in one [`RowLog`].
#[derive(Default)]
pub(super) struct HashIndex {
    /// The newest entry of each bucket. The number of buckets is a power of two.
    buckets: Vec<u32>,
    /// Oldest first. There are never more entries than buckets.
    entries: Vec<ChainEntry>,
    /// Oldest first.
    spilled: Vec<DiskIndex>,
}

/// Picks a bucket by the high bits of the hash.
#[inline]
fn bucket_of(hash: u64, bucket_count: usize) -> usize {
    (((hash >> 32) * bucket_count as u64) >> 32) as usize
}

impl HashIndex {
    /// Adds one entry for each of `hashes`, for the rows at consecutive addresses from `first_address`.
    pub fn add(&mut self, hashes: &[u64], first_address: RowAddress, log: &RowLog) -> Result<()> {
        if self.entries.len() + hashes.len() > self.buckets.len() {
            self.entries.retain(|entry| log.position_of(entry.address).is_some());
            self.rebuild(hashes.len())?;
        }
        let bucket_count = self.buckets.len();
        for (&hash, address) in hashes.iter().zip(first_address..) {
            let bucket = &mut self.buckets[bucket_of(hash, bucket_count)];
            let next = std::mem::replace(bucket, self.entries.len() as u32);
            self.entries.push(ChainEntry { hash, address, next });
        }
        Ok(())
    }

    /// Resizes the table for `additional` more entries, plus half as many again as it then has, and relinks it.
    fn rebuild(&mut self, additional: usize) -> Result<()> {
        let capacity = (self.entries.len() + additional) / 2 * 3 + 1;
        let bucket_count = capacity.next_power_of_two().max(MIN_BUCKETS);
        if bucket_count > NO_ENTRY as usize {
            let error = Error::failed("one partition has more than a billion rows in memory");
            return Err(error.help("raise the parallelism, or lower --memory-limit"));
        }
        self.entries.shrink_to(bucket_count);
        self.entries.reserve_exact(bucket_count - self.entries.len());
        self.buckets = vec![NO_ENTRY; bucket_count];
        for (index, entry) in (0..).zip(&mut self.entries) {
            entry.next = std::mem::replace(&mut self.buckets[bucket_of(entry.hash, bucket_count)], index);
        }
        Ok(())
    }

    /// The hashes of all entries, if none is spilled and there are at most `max_entries`.
    pub fn hashes_if_few(&self, max_entries: usize) -> Option<Vec<u64>> {
        if !self.spilled.is_empty() || self.entries.len() > max_entries {
            return None;
        }
        Some(self.entries.iter().map(|entry| entry.hash).collect())
    }

    /// Adds the live rows that have any of `hashes` to `matches`, and returns all matches sorted by key and
    /// then by position.
    pub fn find(
        &mut self,
        hashes: &[u64],
        log: &RowLog,
        mut matches: Vec<HashMatch>,
    ) -> Result<Vec<HashMatch>> {
        self.find_in_memory(hashes, log, &mut matches);
        for disk_index in &self.spilled {
            disk_index.find(hashes, |key_index, address| {
                if let Some(position) = log.position_of(address) {
                    matches.push(HashMatch { key_index, position });
                }
            })?;
        }
        Ok(sort_matches(&matches, hashes.len()))
    }

    /// Walks the chains of all `hashes` in lockstep, one entry of each in a pass, so that their cache misses
    /// overlap. It unlinks the entries of removed rows that it meets.
    fn find_in_memory(&mut self, hashes: &[u64], log: &RowLog, matches: &mut Vec<HashMatch>) {
        let bucket_count = self.buckets.len();
        if bucket_count == 0 {
            return;
        }
        let chain_start = |(key_index, hash): (u32, &u64)| {
            let current = self.buckets[bucket_of(*hash, bucket_count)];
            ChainCursor { key_index, previous: NO_ENTRY, current }
        };
        let mut cursors: Vec<ChainCursor> = (0..).zip(hashes).map(chain_start).collect();
        let mut loaded_entries = Vec::new();
        let mut dead_entries = Vec::new();
        loop {
            cursors.retain(|cursor| cursor.current != NO_ENTRY);
            if cursors.is_empty() {
                break;
            }
            loaded_entries.extend(cursors.iter().map(|cursor| self.entries[cursor.current as usize]));
            for (cursor, entry) in cursors.iter_mut().zip(loaded_entries.drain(..)) {
                if entry.hash == hashes[cursor.key_index as usize] {
                    match log.position_of(entry.address) {
                        Some(position) => matches.push(HashMatch { key_index: cursor.key_index, position }),
                        None => dead_entries.push(*cursor),
                    }
                }
                cursor.previous = cursor.current;
                cursor.current = entry.next;
            }
        }
        // From the far ends of the chains, so that an entry's own link is mended before it is copied.
        for cursor in dead_entries.into_iter().rev() {
            self.unlink(cursor);
        }
    }

    fn unlink(&mut self, cursor: ChainCursor) {
        let ChainEntry { hash, next, .. } = self.entries[cursor.current as usize];
        if cursor.previous == NO_ENTRY {
            let bucket = bucket_of(hash, self.buckets.len());
            self.buckets[bucket] = next;
        } else {
            self.entries[cursor.previous as usize].next = next;
        }
    }

    /// The memory of the hash table, which [`Self::spill`] can free.
    pub fn spillable_bytes(&self) -> usize {
        self.buckets.len() * BYTES_PER_BUCKET
    }

    pub fn memory_bytes(&self) -> usize {
        self.spillable_bytes() + self.spilled.iter().map(DiskIndex::memory_bytes).sum::<usize>()
    }

    /// Moves the oldest entries to disk, and keeps so few that they can double within `target_bytes`.
    pub fn spill(&mut self, target_bytes: usize, log: &RowLog, disk: &SpillDisk) -> Result<()> {
        let is_live = |address| log.position_of(address).is_some();
        self.entries.retain(|entry| is_live(entry.address));
        let max_kept = target_bytes / (BUCKETS_PER_ENTRY_AFTER_SPILL * BYTES_PER_BUCKET);
        let oldest = self.entries.drain(..self.entries.len().saturating_sub(max_kept));
        let mut oldest: Vec<_> =
            oldest.map(|entry| DiskEntry { hash: entry.hash, address: entry.address }).collect();
        self.rebuild(0)?;
        if oldest.is_empty() {
            return Ok(());
        }
        oldest.sort_unstable_by_key(|entry| entry.hash);
        self.spilled.push(DiskIndex::write(oldest.len(), oldest.into_iter().map(Ok), disk)?);

        let sizes: Vec<usize> = self.spilled.iter().map(DiskIndex::len).collect();
        if let Some(start) = merge_start(&sizes) {
            let merged = DiskIndex::merge(&self.spilled[start..], is_live, disk)?;
            self.spilled.splice(start.., [merged]);
        }
        Ok(())
    }
}

/// Sorts matches by key, and those of one key by position.
fn sort_matches(matches: &[HashMatch], key_count: usize) -> Vec<HashMatch> {
    // A chain yields a key's rows newest first. In reverse they are already sorted, unless compaction has moved
    // some, which makes the second sort cheap.
    let oldest_first = matches.iter().rev().map(|found| (found.key_index as usize, *found));
    let mut sorted = counting_sort(oldest_first, key_count).items;
    for matches_of_key in sorted.chunk_by_mut(|a, b| a.key_index == b.key_index) {
        matches_of_key.sort_unstable();
    }
    sorted
}

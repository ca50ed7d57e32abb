//! A spilled part of the hash index of keyed state. Like an SSTable of an LSM tree, it is immutable and holds
//! entries sorted by hash, in pages, behind a Bloom filter.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::UInt64Type;

use super::bloom_filter::SplitBlockFilter;
use super::row_log::RowAddress;
use crate::Result;
use crate::state::{Run, SpillDisk};

const ENTRIES_PER_PAGE: usize = 1024;

/// The hash of a row's key, and the row's address in the log.
#[derive(Clone, Copy)]
pub(super) struct DiskEntry {
    pub hash: u64,
    pub address: RowAddress,
}

/// Index entries on disk. Only the filter and one hash for each page stay in memory.
pub(super) struct DiskIndex {
    len: usize,
    filter: SplitBlockFilter,
    /// The last hash of each page (fence pointers).
    last_hashes: Vec<u64>,
    /// Each page is a spilled run of a hash column and an address column.
    pages: Vec<Run>,
}

/// The entries of one page, read into memory.
struct IndexPage {
    number: usize,
    hashes: ScalarBuffer<u64>,
    addresses: ScalarBuffer<RowAddress>,
}

impl IndexPage {
    fn addresses_of(&self, hash: u64) -> &[RowAddress] {
        let start = self.hashes.partition_point(|other| *other < hash);
        let end = self.hashes.partition_point(|other| *other <= hash);
        &self.addresses[start..end]
    }

    fn entries(&self) -> impl Iterator<Item = DiskEntry> {
        self.hashes.iter().zip(&self.addresses).map(|(&hash, &address)| DiskEntry { hash, address })
    }
}

impl DiskIndex {
    /// Writes `entries`, which are sorted by hash and number at most `max_entries`.
    pub fn write(
        max_entries: usize,
        mut entries: impl Iterator<Item = Result<DiskEntry>>,
        disk: &SpillDisk,
    ) -> Result<Self> {
        let filter = SplitBlockFilter::with_capacity(max_entries);
        let mut index = Self { len: 0, filter, last_hashes: Vec::new(), pages: Vec::new() };
        loop {
            let page: Vec<DiskEntry> = entries.by_ref().take(ENTRIES_PER_PAGE).collect::<Result<_>>()?;
            if page.is_empty() {
                return Ok(index);
            }
            index.write_page(&page, disk)?;
        }
    }

    fn write_page(&mut self, entries: &[DiskEntry], disk: &SpillDisk) -> Result<()> {
        for entry in entries {
            self.filter.insert(entry.hash);
        }
        let hashes: ArrayRef =
            Arc::new(UInt64Array::from_iter_values(entries.iter().map(|entry| entry.hash)));
        let addresses: ArrayRef =
            Arc::new(UInt64Array::from_iter_values(entries.iter().map(|entry| entry.address)));
        let mut page = Run::new(&RecordBatch::try_from_iter([("hash", hashes), ("address", addresses)])?)?;
        page.spill(disk)?;
        self.pages.push(page);
        self.last_hashes.push(entries[entries.len() - 1].hash);
        self.len += entries.len();
        Ok(())
    }

    /// A k-way merge of `indexes` that drops the entries of removed rows. One page of each is in memory at a time.
    pub fn merge(indexes: &[Self], is_live: impl Fn(RowAddress) -> bool, disk: &SpillDisk) -> Result<Self> {
        let mut readers: Vec<_> = indexes.iter().map(|index| index.entries().peekable()).collect();
        let merged = std::iter::from_fn(|| {
            // An error counts as the lowest hash, so that it is returned at once.
            let next_hashes = readers.iter_mut().enumerate().filter_map(|(number, reader)| {
                let hash = reader.peek()?.as_ref().map_or(0, |entry| entry.hash);
                Some((hash, number))
            });
            let (_, lowest_reader) = next_hashes.min()?;
            readers[lowest_reader].next()
        });
        let live = merged.filter(|entry| entry.as_ref().map_or(true, |entry| is_live(entry.address)));
        Self::write(indexes.iter().map(Self::len).sum(), live, disk)
    }

    fn read_page(&self, number: usize) -> Result<IndexPage> {
        let batch = self.pages[number].read_all()?;
        let column = |index| batch.column(index).as_primitive::<UInt64Type>().values().clone();
        Ok(IndexPage { number, hashes: column(0), addresses: column(1) })
    }

    /// All entries in order of hash.
    fn entries(&self) -> impl Iterator<Item = Result<DiskEntry>> {
        (0..self.pages.len()).flat_map(|number| match self.read_page(number) {
            Ok(page) => page.entries().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        })
    }

    /// Calls `on_match` with the index in `hashes` and the address of every entry that has one of those hashes.
    pub fn find(&self, hashes: &[u64], mut on_match: impl FnMut(u32, RowAddress)) -> Result<()> {
        let probes = hashes.iter().copied().zip(0..);
        let mut probes: Vec<(u64, u32)> = probes.filter(|(hash, _)| self.filter.may_contain(*hash)).collect();
        // In order of hash, the probes of one page follow each other and share a read.
        probes.sort_unstable();
        let mut last_page: Option<IndexPage> = None;
        for (hash, key_index) in probes {
            let first_page = self.last_hashes.partition_point(|last_hash| *last_hash < hash);
            for number in first_page..self.pages.len() {
                let page = match &last_page {
                    Some(page) if page.number == number => page,
                    _ => last_page.insert(self.read_page(number)?),
                };
                for address in page.addresses_of(hash) {
                    on_match(key_index, *address);
                }
                if self.last_hashes[number] > hash {
                    break;
                }
            }
        }
        Ok(())
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn memory_bytes(&self) -> usize {
        let bytes_per_page =
            self.pages.first().map_or(0, |page| size_of::<u64>() + size_of::<Run>() + page.memory_bytes());
        self.filter.memory_bytes() + self.pages.len() * bytes_per_page
    }
}

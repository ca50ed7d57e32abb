//! A part of an index on disk: entries sorted by hash, in pages, behind a Bloom filter.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::UInt64Type;

use super::row_log::Address;
use crate::Result;
use crate::state::{Run, SpillDisk};

const PAGE_ENTRIES: usize = 1024;
/// With 16 bits for each entry, about one absent hash in 800 passes the filter.
const ENTRIES_IN_A_BLOCK: usize = 16;

/// A hash sets one bit in each word of one block, so a test reads one cache line.
type Block = [u32; 8];

pub(super) struct DiskIndex {
    len: usize,
    filter: Vec<Block>,
    /// The last hash of each page.
    fences: Vec<u64>,
    pages: Vec<Run>,
}

/// Hashes, and their addresses.
type Page = [ScalarBuffer<u64>; 2];

fn bits(hash: u64, blocks: usize) -> (usize, Block) {
    let spread = (hash ^ hash >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let block = (((hash >> 32) * blocks as u64) >> 32) as usize;
    (block, std::array::from_fn(|word| 1 << (spread >> (24 + 5 * word) & 31)))
}

impl DiskIndex {
    /// `entries` are sorted by hash, and at most `most`.
    pub fn write(
        most: usize,
        mut entries: impl Iterator<Item = Result<(u64, Address)>>,
        disk: &SpillDisk,
    ) -> Result<Self> {
        let filter = vec![Block::default(); most / ENTRIES_IN_A_BLOCK + 1];
        let mut cold = Self { len: 0, filter, fences: Vec::new(), pages: Vec::new() };
        loop {
            let (hashes, addresses): (Vec<_>, Vec<_>) =
                entries.by_ref().take(PAGE_ENTRIES).collect::<Result<_>>()?;
            let Some(last) = hashes.last() else { return Ok(cold) };
            cold.fences.push(*last);
            cold.len += hashes.len();
            for hash in &hashes {
                let (block, bits) = bits(*hash, cold.filter.len());
                cold.filter[block].iter_mut().zip(bits).for_each(|(word, bit)| *word |= bit);
            }
            let column = |words: Vec<u64>| Arc::new(UInt64Array::from(words)) as ArrayRef;
            let page =
                RecordBatch::try_from_iter([("hash", column(hashes)), ("address", column(addresses))])?;
            let mut page = Run::new(&page)?;
            page.spill(disk)?;
            cold.pages.push(page);
        }
    }

    /// The entries of all `parts` that are still of use. It holds one page of each at a time.
    pub fn merge(parts: &[Self], is_live: impl Fn(Address) -> bool, disk: &SpillDisk) -> Result<Self> {
        let mut readers: Vec<_> = parts.iter().map(|part| part.entries().peekable()).collect();
        let merged = std::iter::from_fn(|| {
            let next = readers
                .iter_mut()
                .enumerate()
                .filter_map(|(at, reader)| Some((reader.peek()?.as_ref().map_or(0, |(hash, _)| *hash), at)));
            let (_, lowest) = next.min()?;
            readers[lowest].next()
        });
        let live = merged.filter(|entry| entry.as_ref().map_or(true, |(_, address)| is_live(*address)));
        Self::write(parts.iter().map(Self::len).sum(), live, disk)
    }

    fn page(&self, number: usize) -> Result<Page> {
        let page = self.pages[number].read_all()?;
        Ok([0, 1].map(|column| page.column(column).as_primitive::<UInt64Type>().values().clone()))
    }

    fn entries(&self) -> impl Iterator<Item = Result<(u64, Address)>> {
        (0..self.pages.len()).flat_map(|number| match self.page(number) {
            Ok([hashes, addresses]) => hashes.iter().zip(&addresses).map(|(h, a)| Ok((*h, *a))).collect(),
            Err(error) => vec![Err(error)],
        })
    }

    /// Calls `each` with the index of each hash and each address that it has here.
    pub fn find(&self, hashes: &[u64], mut each: impl FnMut(u32, Address)) -> Result<()> {
        let passes = |(hash, _): &(u64, u32)| {
            let (block, bits) = bits(*hash, self.filter.len());
            self.filter[block].iter().zip(bits).fold(0, |missing, (word, bit)| missing | bit & !word) == 0
        };
        let mut likely: Vec<_> = hashes.iter().copied().zip(0..).filter(passes).collect();
        likely.sort_unstable();
        let mut open = (usize::MAX, [Vec::new().into(), Vec::new().into()]);
        for (hash, probe) in likely {
            for number in self.fences.partition_point(|last| *last < hash)..self.pages.len() {
                if open.0 != number {
                    open = (number, self.page(number)?);
                }
                let [hashes, addresses] = &open.1;
                let equal =
                    hashes.partition_point(|own| *own < hash)..hashes.partition_point(|own| *own <= hash);
                addresses[equal].iter().for_each(|address| each(probe, *address));
                if self.fences[number] > hash {
                    break;
                }
            }
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        let page = self.pages.first().map_or(0, |page| size_of::<(u64, Run)>() + page.memory_bytes());
        size_of_val(&self.filter[..]) + self.pages.len() * page
    }
}

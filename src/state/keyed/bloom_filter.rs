//! Tells cheaply which of many hashes may be among a few.

use arrow::buffer::BooleanBuffer;

/// About one in this many of the other hashes passes too.
const BITS_FOR_A_HASH: usize = 128;

pub(super) struct BloomFilter {
    words: Vec<u64>,
    /// Leaves of a hash the number of its bit.
    shift: u32,
}

impl BloomFilter {
    pub fn of(hashes: &[u64]) -> Self {
        let bits = (hashes.len().max(1) * BITS_FOR_A_HASH).next_power_of_two();
        let (mut words, shift) = (vec![0; bits / 64], 64 - bits.ilog2());
        for bit in hashes.iter().map(|hash| hash >> shift) {
            words[bit as usize / 64] |= 1 << (bit % 64);
        }
        Self { words, shift }
    }

    pub fn passes(&self, hashes: &[u64]) -> BooleanBuffer {
        BooleanBuffer::collect_bool(hashes.len(), |at| {
            let bit = hashes[at] >> self.shift;
            self.words[bit as usize / 64] >> (bit % 64) & 1 == 1
        })
    }
}

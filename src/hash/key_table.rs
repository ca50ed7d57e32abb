//! Numbers keys of a few 64-bit words, in the order in which they first appear.

use std::hash::BuildHasher;
use std::hint::{black_box, select_unpredictable};

const VACANT: u32 = u32::MAX;
const FEWEST_SLOTS: usize = 64;
/// Up to this many slots the table is kept emptier, to save probes.
const SMALL_TABLE: usize = 1 << 16;
/// A table with more keys than this is not all in the nearest caches.
const FEW_KEYS: usize = 2048;
/// In such a table, the cache misses of this many keys are made to overlap.
const BLOCK: usize = 256;
const UNKNOWN: usize = usize::MAX;

pub struct KeyTable {
    /// The words of each key, one key after another.
    words: Vec<u64>,
    width: usize,
    len: usize,
    /// Numbers, by open addressing. Its length is a power of two. The bits above a number hold more of its
    /// key's hash, so other keys are seldom read.
    slots: Vec<u32>,
    seed: u64,
}

impl KeyTable {
    /// It holds fewer keys than this.
    pub const MOST: usize = VACANT as usize;

    pub fn new(width: usize) -> Self {
        let seed = foldhash::fast::RandomState::default().hash_one(0_u8);
        Self { words: Vec::new(), width, len: 0, slots: vec![VACANT; FEWEST_SLOTS], seed }
    }

    /// An empty table with room for about as many keys as this one has.
    pub fn successor(&self, width: usize) -> Self {
        let room = self.len.min(SMALL_TABLE);
        let slots = vec![VACANT; (room * 4).next_power_of_two().max(FEWEST_SLOTS)];
        Self { words: Vec::with_capacity(room * width), width, len: 0, slots, seed: self.seed }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn bytes(&self) -> usize {
        self.words.capacity() * size_of::<u64>() + size_of_val(&self.slots[..])
    }

    /// One word of each key.
    pub fn word(&self, index: usize) -> impl ExactSizeIterator<Item = u64> {
        self.words.chunks_exact(self.width).map(move |key| key[index])
    }

    /// Adds a zero to the end of every key.
    pub fn widen(&mut self) {
        self.words = (0..self.len).flat_map(|number| self.key(number).iter().chain(&[0])).copied().collect();
        self.width += 1;
        self.rehash(self.slots.len());
    }

    /// Sets each of `numbers` to that of its row's key.
    #[inline(always)]
    pub fn number<K: AsRef<[u64]>>(&mut self, numbers: &mut [usize], key_of: impl Fn(usize) -> K) {
        for (block, numbers) in numbers.chunks_mut(BLOCK).enumerate() {
            let key_of = |row| key_of(block * BLOCK + row);
            while self.len > self.most_keys() || self.len + numbers.len() >= self.slots.len() {
                self.rehash(self.slots.len() * if self.slots.len() < SMALL_TABLE { 4 } else { 2 });
            }
            if self.len <= FEW_KEYS {
                self.probe(numbers, 0..numbers.len(), key_of);
                continue;
            }
            self.guess(numbers, key_of);
            let (mut unknown, mut count) = ([0; BLOCK], 0);
            for (row, number) in numbers.iter().enumerate() {
                unknown[count % BLOCK] = row as u16;
                count += usize::from(*number == UNKNOWN);
            }
            self.probe(numbers, unknown[..count].iter().map(|row| usize::from(*row)), key_of);
        }
    }

    /// Finds the keys that are in their first slots.
    #[inline(always)]
    fn guess<K: AsRef<[u64]>>(&self, numbers: &mut [usize], key_of: impl Fn(usize) -> K) {
        let (bits, seed, mut tags) = (self.slots.len().ilog2(), self.seed, [0; BLOCK]);
        for ((row, number), tag) in numbers.iter_mut().enumerate().zip(&mut tags) {
            (*number, *tag) = placed(hash(seed, key_of(row).as_ref()), bits);
        }
        self.fetch(numbers, &tags);
        let words = &self.words[..];
        for (row, number) in numbers.iter_mut().enumerate() {
            *number = select_unpredictable(is_at(words, *number, key_of(row).as_ref()), *number, UNKNOWN);
        }
    }

    /// Turns slots into the numbers that they may hold, and brings those keys into cache. The loops are short and
    /// no branch in them waits for a load, so many loads are under way at once.
    fn fetch(&self, numbers: &mut [usize], tags: &[u32]) {
        let (slots, words, len, width) = (&self.slots[..], &self.words[..], self.len, self.width);
        black_box(numbers.iter().fold(0, |all, slot| all ^ slots[*slot]));
        for (number, tag) in numbers.iter_mut().zip(tags) {
            let found = (slots[*number] ^ tag) as usize;
            *number = select_unpredictable(found < len, found, 0);
        }
        black_box(numbers.iter().fold(0, |all, number| all ^ words[number * width]));
    }

    /// There must be room for the keys of all these rows.
    #[inline(always)]
    fn probe<K: AsRef<[u64]>>(
        &mut self,
        numbers: &mut [usize],
        rows: impl Iterator<Item = usize>,
        key_of: impl Fn(usize) -> K,
    ) {
        let (slots, words, seed, mut len) = (&mut self.slots[..], &mut self.words, self.seed, self.len);
        let (mask, bits) = (slots.len() - 1, slots.len().ilog2());
        for row in rows {
            let key = key_of(row);
            let key = key.as_ref();
            let (mut slot, tag) = placed(hash(seed, key), bits);
            numbers[row] = loop {
                let found = slots[slot & mask];
                if found == VACANT {
                    slots[slot & mask] = tag | len as u32;
                    words.extend_from_slice(key);
                    len += 1;
                    break len - 1;
                }
                let number = (found ^ tag) as usize;
                if number <= mask && is_at(words, number, key) {
                    break number;
                }
                slot += 1;
            };
        }
        self.len = len;
    }

    fn key(&self, number: usize) -> &[u64] {
        &self.words[number * self.width..][..self.width]
    }

    fn most_keys(&self) -> usize {
        self.slots.len() / if self.slots.len() <= SMALL_TABLE { 4 } else { 2 }
    }

    #[cold]
    fn rehash(&mut self, slots: usize) {
        self.slots = vec![VACANT; slots];
        let mut places = Vec::with_capacity(self.len.min(BLOCK));
        let mut number = 0;
        // The keys are counted by `len` and not by `words`, because the empty key has no words.
        for first in (0..self.len).step_by(BLOCK) {
            let keys = (first..self.len.min(first + BLOCK)).map(|key| self.key(key));
            places.extend(keys.map(|key| placed(hash(self.seed, key), slots.ilog2())));
            // These loads bring the slots into cache together.
            black_box(places.iter().fold(0, |all, (slot, _)| all ^ self.slots[*slot]));
            for (mut slot, tag) in places.drain(..) {
                while self.slots[slot] != VACANT {
                    slot = (slot + 1) & (slots - 1);
                }
                self.slots[slot] = tag | number;
                number += 1;
            }
        }
    }
}

#[inline(always)]
fn is_at(words: &[u64], number: usize, key: &[u64]) -> bool {
    words[number * key.len()..][..key.len()].iter().zip(key).fold(0, |differ, (a, b)| differ | (a ^ b)) == 0
}

/// Its high bits pick the slot. The last word is only multiplied by the golden ratio, which spreads
/// neighbouring numbers, such as ids and dictionary codes, with fewer collisions than chance would.
#[inline(always)]
fn hash(seed: u64, key: &[u64]) -> u64 {
    let fold = |hash: u64, word: &u64| {
        let product = u128::from(hash ^ word) * 0xd6e8_feb8_6659_fd93;
        (product >> 64) as u64 ^ product as u64
    };
    let Some((last, others)) = key.split_last() else { return seed };
    others.iter().fold(seed, fold).wrapping_add(last ^ (last >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// A hash's first slot among `1 << bits`, and its next bits, in those of a slot that a key's number leaves.
#[inline(always)]
fn placed(hash: u64, bits: u32) -> (usize, u32) {
    ((hash >> (64 - bits)) as usize, (hash >> 32 << bits) as u32)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use rand::prelude::*;

    use super::*;

    #[test]
    fn it_numbers_keys_as_a_map_does_at_every_size() {
        let (mut rng, mut table, mut model) = (StdRng::seed_from_u64(1), KeyTable::new(2), HashMap::new());
        for rows in [1, 63, 300, 5000, 3, 2 * SMALL_TABLE] {
            let keys: Vec<[u64; 2]> =
                (0..rows).map(|_| [0; 2].map(|_| rng.random_range(0..300) << 20)).collect();
            let mut numbers = vec![0; rows];
            table.number(&mut numbers, |row| keys[row]);
            for (key, number) in keys.into_iter().zip(numbers) {
                let next = model.len();
                assert_eq!(number, *model.entry(key).or_insert(next));
            }
        }
        assert_eq!(table.len(), model.len());
    }

    #[test]
    fn the_empty_key_keeps_its_number_when_the_table_grows() {
        let mut table = KeyTable::new(0);
        for rows in [1, FEWEST_SLOTS - 2, FEWEST_SLOTS - 1, FEWEST_SLOTS, BLOCK, 10 * BLOCK] {
            let mut numbers = vec![UNKNOWN; rows];
            table.number(&mut numbers, |_| [0_u64; 0]);
            assert_eq!(numbers, vec![0; rows]);
            assert_eq!(table.len(), 1);
        }
    }
}

//! The rows of each window, as a chain of links through the log.

use super::picked;
use crate::operator::policy::DeltaThreshold;

/// A window as it fires.
#[derive(Clone, Copy)]
pub struct Firing<'a> {
    pub slot: usize,
    pub len: u32,
    /// Its first so many rows were the last ones of this slot's previous firing. It may be understated.
    pub repeated: u32,
    tail: u32,
    earlier: &'a [u32],
}

impl Firing<'_> {
    /// Adds the numbers of its last `count` rows, in arrival order.
    #[inline]
    pub fn copy_last(&self, count: u32, into: &mut Vec<u32>) {
        if count == 1 {
            return into.push(self.tail);
        }
        let start = into.len();
        into.extend(backwards(self.earlier, self.tail, count));
        into[start..].reverse();
    }
}

fn backwards(earlier: &[u32], mut row: u32, count: u32) -> impl Iterator<Item = u32> {
    (0..count).map(move |_| {
        let before = earlier[row as usize];
        std::mem::replace(&mut row, before)
    })
}

#[derive(Clone, Copy, Default)]
struct Chain {
    tail: u32,
    len: u32,
    /// The rows at its end that no firing has shown. It may be overstated.
    unseen: u32,
}

/// The old end of a chain that is evicted by measure.
#[derive(Clone, Copy, Default)]
struct Head {
    row: u32,
    /// No row's measure is larger.
    peak: i128,
    /// No row that came after a larger one is smaller. Every other row leaves by way of the head.
    floor: i128,
}

pub struct Chains {
    chains: Vec<Chain>,
    /// For each row, the one before it in its chain. Links that lead out of a chain mean nothing.
    earlier: Vec<u32>,
    held: usize,
    /// Without measures, the next three stay empty.
    is_measured: bool,
    heads: Vec<Head>,
    later: Vec<u32>,
    measures: Vec<i128>,
}

impl Chains {
    pub fn new(is_measured: bool) -> Self {
        let (chains, earlier, heads, later, measures) = Default::default();
        Self { chains, earlier, held: 0, is_measured, heads, later, measures }
    }

    pub fn held(&self) -> usize {
        self.held
    }

    pub fn bytes(&self) -> usize {
        self.chains.capacity() * size_of::<Chain>()
            + self.heads.capacity() * size_of::<Head>()
            + (self.earlier.capacity() + self.later.capacity()) * 4
            + self.measures.capacity() * 16
    }

    pub fn make_room(&mut self, slots: usize) {
        self.chains.resize(slots, Chain::default());
        if self.is_measured {
            self.heads.resize(slots, Head::default());
        }
    }

    #[inline]
    pub fn len(&self, slot: usize) -> u64 {
        self.chains[slot].len.into()
    }

    /// Puts the next row of the log at the end of a chain.
    #[inline]
    pub fn push(&mut self, slot: usize, measure: i128) {
        let row = self.earlier.len() as u32;
        self.earlier.push(0);
        if self.is_measured {
            self.later.push(0);
            self.measures.push(measure);
        }
        self.link(slot, row);
    }

    /// Passes over the next row of the log. Only chains without measures do so.
    pub fn skip(&mut self) {
        self.earlier.push(0);
    }

    #[inline]
    fn link(&mut self, slot: usize, row: u32) {
        let chain = &mut self.chains[slot];
        self.earlier[row as usize] = chain.tail;
        if self.is_measured {
            let (head, measure) = (&mut self.heads[slot], self.measures[row as usize]);
            if chain.len == 0 {
                *head = Head { row, peak: measure, floor: i128::MAX };
            } else {
                self.later[chain.tail as usize] = row;
                if measure < head.peak { head.floor = head.floor.min(measure) } else { head.peak = measure }
            }
        }
        *chain = Chain { tail: row, len: chain.len + 1, unseen: chain.unseen.min(chain.len) + 1 };
        self.held += 1;
    }

    #[inline]
    fn pop(&mut self, slot: usize) {
        self.chains[slot].len -= 1;
        self.held -= 1;
        if self.is_measured {
            self.heads[slot].row = self.later[self.heads[slot].row as usize];
        }
    }

    /// Keeps at most the last `len` rows.
    #[inline]
    pub fn truncate(&mut self, slot: usize, len: u64) {
        while self.len(slot) > len {
            self.pop(slot);
        }
    }

    pub fn clear(&mut self, slot: usize) {
        self.held -= std::mem::take(&mut self.chains[slot]).len as usize;
    }

    /// Drops the rows that are more than `gap` behind `measure`, and returns whether there were any.
    #[inline]
    pub fn evict(&mut self, slot: usize, gap: DeltaThreshold, measure: i128) -> bool {
        let (before, is_behind) = (self.len(slot), |old: i128| gap.is_exceeded(measure, old));
        while self.len(slot) > 0 && is_behind(self.measures[self.heads[slot].row as usize]) {
            self.pop(slot);
        }
        let floor = self.heads[slot].floor;
        if self.len(slot) > 0 && floor < i128::MAX && is_behind(floor) {
            self.sweep(slot, is_behind);
        }
        self.len(slot) < before
    }

    /// Links a chain afresh, without the rows that are behind.
    fn sweep(&mut self, slot: usize, is_behind: impl Fn(i128) -> bool) {
        let (old, mut row) = (self.chains[slot], self.heads[slot].row);
        self.clear(slot);
        for _ in 0..old.len {
            let next = self.later[row as usize];
            if !is_behind(self.measures[row as usize]) {
                self.link(slot, row);
            }
            row = next;
        }
        if self.chains[slot].len == old.len {
            self.chains[slot].unseen = old.unseen;
        }
    }

    /// A chain that has rows, which from now on count as seen.
    #[inline]
    pub fn show(&mut self, slot: usize) -> Option<Firing<'_>> {
        let chain = &mut self.chains[slot];
        let repeated = chain.len.saturating_sub(std::mem::take(&mut chain.unseen));
        (chain.len > 0).then_some(Firing {
            slot,
            len: chain.len,
            repeated,
            tail: chain.tail,
            earlier: &self.earlier,
        })
    }

    fn rows(&self, slot: usize) -> impl Iterator<Item = u32> {
        backwards(&self.earlier, self.chains[slot].tail, self.chains[slot].len)
    }

    pub fn measures(&self, slot: usize) -> impl Iterator<Item = i128> {
        self.rows(slot).map(|row| self.measures[row as usize])
    }

    pub fn needed_rows(&self) -> Vec<bool> {
        let mut needed = vec![false; self.earlier.len()];
        (0..self.chains.len()).flat_map(|slot| self.rows(slot)).for_each(|row| needed[row as usize] = true);
        needed
    }

    /// Afterwards no row counts as seen.
    pub fn renumber(&mut self, kept: &[bool], slots: &[u32]) {
        let rows: Vec<u32> = (0..kept.len() as u32).filter(|row| kept[*row as usize]).collect();
        let mut renamed = vec![0; kept.len()];
        rows.iter().enumerate().for_each(|(new, old)| renamed[*old as usize] = new as u32);
        let rename = |row: &mut u32| *row = renamed.get(*row as usize).copied().unwrap_or(0);
        (self.earlier, self.later) = (picked(&self.earlier, &rows), picked(&self.later, &rows));
        self.measures = picked(&self.measures, &rows);
        (self.chains, self.heads) = (picked(&self.chains, slots), picked(&self.heads, slots));
        self.earlier.iter_mut().chain(&mut self.later).for_each(rename);
        self.heads.iter_mut().for_each(|head| rename(&mut head.row));
        for chain in &mut self.chains {
            rename(&mut chain.tail);
            chain.unseen = chain.len;
        }
    }
}

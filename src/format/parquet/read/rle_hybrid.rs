//! Reads Parquet's hybrid of run lengths and bit-packing, and looks each number up as it goes.

use std::array::from_fn;

use bytes::Bytes;

const WIDEST: u8 = 24;
/// Eight numbers of the greatest width, and room to read a whole word at the last.
const WINDOW: usize = 32;
/// A run up to this long is written as this many values and then cut, which takes no branch.
const SHORT_RUN: usize = 16;

pub fn varint(input: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *input.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

pub struct RleHybridDecoder {
    bytes: Bytes,
    /// Where the next run starts, or the next eight numbers of a packed one.
    at: usize,
    width: usize,
    /// What is left of the run.
    left: usize,
    run: HybridRun,
}

enum HybridRun {
    Repeated(usize),
    /// How many of the next eight were given already.
    Packed(usize),
}

impl RleHybridDecoder {
    pub fn new(bytes: Bytes, width: u8) -> Option<Self> {
        (width <= WIDEST).then_some(Self {
            bytes,
            at: 0,
            width: width.into(),
            left: 0,
            run: HybridRun::Packed(0),
        })
    }

    /// Appends the entry of `table` for each of the next `count` numbers. `None` if any is missing.
    pub fn read<T: Copy>(&mut self, table: &[T], mut count: usize, out: &mut Vec<T>) -> Option<()> {
        while count > 0 {
            if self.left == 0 {
                self.begin_run()?;
            }
            let mut taken = count.min(self.left);
            match self.run {
                HybridRun::Repeated(number)
                    if taken <= SHORT_RUN && out.capacity() - out.len() >= SHORT_RUN =>
                {
                    let end = out.len() + taken;
                    out.extend_from_slice(&[*table.get(number)?; SHORT_RUN]);
                    out.truncate(end);
                }
                HybridRun::Repeated(number) => out.resize(out.len() + taken, *table.get(number)?),
                HybridRun::Packed(0) if taken >= 8 && self.at + WINDOW <= self.bytes.len() => {
                    taken -= taken % 8;
                    let room = self.bytes.len() - self.at - WINDOW;
                    if taken / 8 * self.width > room {
                        taken = (room / self.width + 1).min(taken / 8) * 8;
                    }
                    unpack(self.width, &self.bytes[self.at..], taken / 8, table, out)?;
                    self.at += taken / 8 * self.width;
                }
                HybridRun::Packed(given) => {
                    taken = taken.min(8 - given);
                    self.read_some(given..given + taken, table, out)?;
                    self.run = HybridRun::Packed((given + taken) % 8);
                    self.at += (given + taken) / 8 * self.width;
                }
            }
            (count, self.left) = (count - taken, self.left - taken);
        }
        Some(())
    }

    /// Whether the next `count` numbers are all this one, in one run. If so it passes them.
    pub fn skip_run_of(&mut self, number: usize, count: usize) -> Option<bool> {
        if self.left == 0 {
            self.begin_run()?;
        }
        let is_run = matches!(self.run, HybridRun::Repeated(own) if own == number) && count <= self.left;
        self.left -= if is_run { count } else { 0 };
        Some(is_run)
    }

    #[inline]
    fn begin_run(&mut self) -> Option<()> {
        let mut rest = self.bytes.get(self.at..)?;
        let header = usize::try_from(varint(&mut rest)?).ok()?;
        self.at = self.bytes.len() - rest.len();
        if header & 1 == 1 {
            (self.left, self.run) = ((header >> 1).checked_mul(8)?, HybridRun::Packed(0));
            return Some(());
        }
        let bytes = self.width.div_ceil(8);
        let number = match rest.first_chunk() {
            Some(word) => (u64::from(u32::from_le_bytes(*word)) & ((1 << (8 * bytes)) - 1)) as usize,
            None => rest.get(..bytes)?.iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte)),
        };
        (self.left, self.run, self.at) = (header >> 1, HybridRun::Repeated(number), self.at + bytes);
        Some(())
    }

    /// Some of the next eight. Writers may leave out the bytes of those that no row has.
    #[cold]
    fn read_some<T: Copy>(&self, which: std::ops::Range<usize>, table: &[T], out: &mut Vec<T>) -> Option<()> {
        let (bytes, mut window) =
            (self.bytes.get(self.at..)?.get(..(which.end * self.width).div_ceil(8))?, [0; WINDOW]);
        window[..bytes.len()].copy_from_slice(bytes);
        for nth in which {
            out.push(*table.get(number(&window, self.width, nth))?);
        }
        Some(())
    }
}

#[inline(always)]
fn number(window: &[u8; WINDOW], width: usize, nth: usize) -> usize {
    let word = u64::from_le_bytes(from_fn(|byte| window[nth * width / 8 + byte]));
    (word >> (nth * width % 8) & ((1 << width) - 1)) as usize
}

/// Each width has a loop of its own, in which every shift is a constant.
fn unpack<T: Copy>(width: usize, bytes: &[u8], eights: usize, table: &[T], out: &mut Vec<T>) -> Option<()> {
    fn of<T: Copy, const WIDTH: usize>(
        bytes: &[u8],
        eights: usize,
        table: &[T],
        out: &mut Vec<T>,
    ) -> Option<()> {
        for eight in 0..eights {
            let window = bytes.get(eight * WIDTH..)?.first_chunk()?;
            let entry = |nth| table.get(number(window, WIDTH, nth)).copied();
            out.extend([
                entry(0)?,
                entry(1)?,
                entry(2)?,
                entry(3)?,
                entry(4)?,
                entry(5)?,
                entry(6)?,
                entry(7)?,
            ]);
        }
        Some(())
    }
    macro_rules! widths {
        ($($own:literal)*) => {
            match width {
                $($own => of::<T, $own>(bytes, eights, table, out),)*
                _ => None,
            }
        };
    }
    widths!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24)
}

//! Encodes columns of integers, times and wide decimals.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{ArrowNativeType, Decimal128Type};
use parquet::basic::Encoding;
use parquet::errors::Result;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::bit_packing::{pack, varint, width_of, zigzag};
use super::column_chunk::ValueEncoder;
use crate::chunk::fixed_width_values;

/// The deltas that share a least one, and those that share a width.
const BLOCK: usize = 128;
const MINIBLOCK: usize = 32;

fn widened<T: Copy + Ord>(bounds: Option<(T, T)>, values: &[T]) -> Option<(T, T)> {
    let first = bounds.or(values.first().map(|first| (*first, *first)))?;
    Some(values.iter().fold(first, |(least, greatest), value| (least.min(*value), greatest.max(*value))))
}

fn statistics<T, U>(bounds: Option<(T, T)>, nulls: u64, stored: impl Fn(T) -> U) -> ValueStatistics<U> {
    let (least, greatest) = bounds.map(|(least, greatest)| (stored(least), stored(greatest))).unzip();
    ValueStatistics::new(least, greatest, None, Some(nulls), false)
}

pub trait DeltaInteger: ArrowNativeType + Ord + Into<i64> {
    /// It wraps at the type's own width, as readers do.
    fn minus(self, other: Self) -> i64;
}

impl DeltaInteger for i32 {
    fn minus(self, other: Self) -> i64 {
        self.wrapping_sub(other).into()
    }
}

impl DeltaInteger for i64 {
    fn minus(self, other: Self) -> i64 {
        self.wrapping_sub(other)
    }
}

/// Deltas need no hashing, and leave little of ids and times for the codec to compress.
#[derive(Default)]
pub struct DeltaEncoder<T> {
    values: Vec<T>,
    bounds: Option<(T, T)>,
}

impl<T: DeltaInteger> ValueEncoder for DeltaEncoder<T>
where
    Statistics: From<ValueStatistics<T>>,
{
    fn add(&mut self, values: &ArrayRef) -> Result<()> {
        let values = fixed_width_values::<T>(values);
        self.bounds = widened(self.bounds, &values);
        self.values.extend_from_slice(&values);
        Ok(())
    }

    fn page_bytes(&self) -> usize {
        size_of_val(&self.values[..])
    }

    fn end_page(&mut self, out: &mut Vec<u8>) -> Encoding {
        [BLOCK, BLOCK / MINIBLOCK, self.values.len()].into_iter().for_each(|count| varint(count as u64, out));
        zigzag(self.values.first().map_or(0, |first| (*first).into()), out);
        let later = self.values.get(1..).unwrap_or_default();
        for (later, earlier) in later.chunks(BLOCK).zip(self.values.chunks(BLOCK)) {
            let mut deltas = [0; BLOCK];
            for ((delta, later), earlier) in deltas.iter_mut().zip(later).zip(earlier) {
                *delta = later.minus(*earlier);
            }
            let least = deltas[..later.len()].iter().copied().min().unwrap_or(0);
            deltas[..later.len()].iter_mut().for_each(|delta| *delta = delta.wrapping_sub(least));
            // Those past the last value are all zeros, and so take no bytes.
            let (miniblocks, _) = deltas.as_chunks::<MINIBLOCK>();
            let widths: [u8; BLOCK / MINIBLOCK] = std::array::from_fn(|nth| {
                width_of(miniblocks[nth].iter().fold(0, |all, delta| all | *delta as u64)) as u8
            });
            zigzag(least, out);
            out.extend_from_slice(&widths);
            for (deltas, width) in miniblocks.iter().zip(widths) {
                pack(deltas.iter().map(|delta| *delta as u64), width.into(), out);
            }
        }
        self.values.clear();
        Encoding::DELTA_BINARY_PACKED
    }

    fn statistics(&self, nulls: u64) -> Statistics {
        statistics(self.bounds, nulls, |value| value).with_backwards_compatible_min_max(true).into()
    }
}

/// Each value in the same number of bytes, the highest first.
pub struct DecimalEncoder {
    length: usize,
    page: Vec<u8>,
    bounds: Option<(i128, i128)>,
}

impl DecimalEncoder {
    pub fn new(length: usize) -> Self {
        Self { length, page: Vec::new(), bounds: None }
    }
}

impl ValueEncoder for DecimalEncoder {
    fn add(&mut self, values: &ArrayRef) -> Result<()> {
        let (values, unused) = (values.as_primitive::<Decimal128Type>().values(), 16 - self.length);
        self.bounds = widened(self.bounds, values);
        for value in values {
            self.page.extend_from_slice(&(value << (8 * unused)).to_be_bytes());
            self.page.truncate(self.page.len() - unused);
        }
        Ok(())
    }

    fn page_bytes(&self) -> usize {
        self.page.len()
    }

    fn end_page(&mut self, out: &mut Vec<u8>) -> Encoding {
        out.append(&mut self.page);
        Encoding::PLAIN
    }

    fn statistics(&self, nulls: u64) -> Statistics {
        let stored = |value: i128| value.to_be_bytes()[16 - self.length..].to_vec().into();
        Statistics::FixedLenByteArray(statistics(self.bounds, nulls, stored))
    }
}

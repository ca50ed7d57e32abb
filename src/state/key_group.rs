//! Which partition owns a key. The hash is part of the checkpoint format and never changes.

use arrow::array::{Array, ArrayRef, AsArray, downcast_integer_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type};
use xxhash_rust::xxh3::xxh3_64;

use crate::chunk::fixed_width_values;
use crate::{Error, Result};

/// The number of key groups, and so the most partitions that a stage can have.
pub const KEY_GROUPS: usize = 1 << GROUP_BITS;
const GROUP_BITS: u32 = 10;
const NULL: u64 = 0x6e75_6c6c_6e75_6c6c;

/// For each row, the partition whose range of key groups holds its key. With no columns, that is 0.
pub fn partition_by_key(key: &[ArrayRef], rows: usize, partitions: usize) -> Result<Vec<u32>> {
    let hashes = hashes_of(key, rows, 0)?;
    let partitions = partitions as u64;
    Ok(hashes.iter().map(|hash| (((hash >> (64 - GROUP_BITS)) * partitions) >> GROUP_BITS) as u32).collect())
}

/// The hash of each row's key. Its high bits are the best mixed.
pub(super) fn hashes_of(key: &[ArrayRef], rows: usize, seed: u64) -> Result<Vec<u64>> {
    let mut hashes = vec![seed; rows];
    for column in key {
        mix_column(column, &mut hashes)?;
    }
    Ok(hashes)
}

fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (product ^ (product >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

/// For each row, one of `shares`, evenly also among the keys of one partition.
pub fn shares_of(key: &[ArrayRef], rows: usize, shares: usize) -> Result<Vec<usize>> {
    let mut hashes = vec![0; rows];
    key.iter().try_for_each(|column| mix_column(column, &mut hashes))?;
    Ok(hashes.iter().map(|hash| ((((hash << GROUP_BITS) >> 32) * shares as u64) >> 32) as usize).collect())
}

fn mix_words(column: &dyn Array, hashes: &mut [u64], words: impl Iterator<Item = u64>) {
    let pairs = hashes.iter_mut().zip(words);
    match column.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
        None => pairs.for_each(|(hash, word)| *hash = mix(*hash, word)),
        Some(nulls) => (pairs.zip(&nulls))
            .for_each(|((hash, word), valid)| *hash = mix(*hash, if valid { word } else { NULL })),
    }
}

fn mix_bytes<'a>(column: &dyn Array, hashes: &mut [u64], values: impl Iterator<Item = Option<&'a [u8]>>) {
    mix_words(column, hashes, values.map(|value| value.map_or(NULL, xxh3_64)));
}

/// Equal values give equal words whatever their width or layout.
fn mix_column(column: &dyn Array, hashes: &mut [u64]) -> Result<()> {
    use DataType as T;
    match column.data_type() {
        T::Null => mix_words(column, hashes, std::iter::repeat(NULL)),
        T::Boolean => mix_words(column, hashes, column.as_boolean().values().iter().map(u64::from)),
        T::Timestamp(..) | T::Date64 | T::Time64(_) | T::Duration(_) => {
            mix_words(column, hashes, fixed_width_values::<u64>(column).iter().copied());
        }
        T::Date32 | T::Time32(_) => mix_column(&cast(column, &T::Int32)?, hashes)?,
        T::Float16 | T::Float32 => mix_column(&cast(column, &T::Float64)?, hashes)?,
        T::Float64 => {
            // Adding zero turns -0.0 into 0.0.
            let word = |value: &f64| if value.is_nan() { u64::MAX } else { (value + 0.0).to_bits() };
            mix_words(column, hashes, column.as_primitive::<Float64Type>().values().iter().map(word));
        }
        T::Decimal128(..) => {
            let word = |value: &i128| mix((value >> 64) as u64, *value as u64);
            mix_words(column, hashes, column.as_primitive::<Decimal128Type>().values().iter().map(word));
        }
        T::Utf8View => {
            let (texts, mut last) = (column.as_string_view(), None);
            let word = |(view, bytes): (&u128, &[u8])| match last {
                Some((same, word)) if same == *view => word,
                _ => last.insert((*view, xxh3_64(bytes))).1,
            };
            mix_words(column, hashes, texts.views().iter().zip(texts.bytes_iter()).map(word));
        }
        T::BinaryView => mix_bytes(column, hashes, column.as_binary_view().iter()),
        T::Utf8 | T::LargeUtf8 | T::Interval(_) | T::Decimal32(..) | T::Decimal64(..) | T::Decimal256(..) => {
            mix_column(&cast(column, &T::Utf8View)?, hashes)?;
        }
        T::Binary | T::LargeBinary => mix_column(&cast(column, &T::BinaryView)?, hashes)?,
        T::FixedSizeBinary(_) => mix_bytes(column, hashes, column.as_fixed_size_binary().iter()),
        T::Dictionary(_, values) => mix_column(&cast(column, values)?, hashes)?,
        T::Struct(_) => {
            let mut fields = vec![0; column.len()];
            column.as_struct().columns().iter().try_for_each(|field| mix_column(field, &mut fields))?;
            mix_words(column, hashes, fields.into_iter());
        }
        T::List(_) => {
            let list = column.as_list::<i32>();
            mix_elements(column, hashes, list.values(), list.value_offsets())?;
        }
        T::Map(..) => {
            mix_elements(column, hashes, column.as_map().entries(), column.as_map().value_offsets())?
        }
        _ => downcast_integer_array!(
            column => mix_words(column, hashes, column.values().iter().map(|value| i128::from(*value) as u64)),
            other => return Err(Error::unsupported(format!("a key of type {other}")))
        ),
    }
    Ok(())
}

fn mix_elements(column: &dyn Array, hashes: &mut [u64], elements: &dyn Array, offsets: &[i32]) -> Result<()> {
    let mut each = vec![0; elements.len()];
    mix_column(elements, &mut each)?;
    let word = |ends: &[i32]| each[ends[0] as usize..ends[1] as usize].iter().copied().fold(1, mix);
    mix_words(column, hashes, offsets.windows(2).map(word));
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Float64Array, Int32Array, Int64Array, StringArray, StringViewArray};

    use super::*;

    fn groups(column: impl Array + 'static) -> Vec<u32> {
        let rows = column.len();
        partition_by_key(&[Arc::new(column)], rows, KEY_GROUPS).unwrap()
    }

    #[test]
    fn equal_values_share_a_group_whatever_their_layout() {
        assert_eq!(
            groups(Int32Array::from(vec![Some(-7), None])),
            groups(Int64Array::from(vec![Some(-7), None]))
        );
        let texts = vec![Some("a"), Some("longer than twelve bytes"), None];
        assert_eq!(groups(StringArray::from(texts.clone())), groups(StringViewArray::from(texts)));
        assert_eq!(
            groups(Float64Array::from(vec![0.0, f64::NAN])),
            groups(Float64Array::from(vec![-0.0, -f64::NAN]))
        );
    }

    #[test]
    fn the_hash_never_changes() {
        assert_eq!(groups(Int64Array::from(vec![Some(1), Some(1000), Some(-1), None])), [95, 545, 126, 950]);
    }
}

//! Numbers the distinct keys of rows from 0, in the order in which they first appear.
//!
//! Each column of a key becomes one 64-bit word: a number is its own word, and any other value is
//! given one by a dictionary. Probing then compares a few words, whatever the key's types.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, UInt64Array, make_array};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::take;
use arrow::datatypes::{ArrowNativeType, DataType, Field, Schema};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;

use super::{KeyTable, StringInterner, repeats};
use crate::chunk::fixed_width_values;
use crate::float::canonicalize_floats;
use crate::{Error, Result};

/// The word of a null in a column that is too narrow to hold this value.
const NARROW_NULL: u64 = u64::MAX;
const REST: usize = 16;

pub struct KeyInterner {
    columns: Vec<(DataType, Coding)>,
    keys: KeyTable,
    /// So many more stretches of rows are not searched for repeats, as the last had few.
    resting: usize,
}

enum Coding {
    /// A value of this many bytes, fewer than eight.
    Narrow(usize),
    /// Every word is a value, so the first null adds a word to all keys that tells nulls apart.
    Wide {
        null_word: Option<usize>,
    },
    Text(Box<StringInterner>),
    Other(Box<dyn GroupValues>),
}

impl Coding {
    fn of(data_type: &DataType) -> Result<Self> {
        Ok(match data_type.primitive_width() {
            Some(8) => Self::Wide { null_word: None },
            Some(bytes @ (1 | 2 | 4)) => Self::Narrow(bytes),
            _ if *data_type == DataType::Utf8View => Self::Text(Box::default()),
            _ => {
                let schema = Arc::new(Schema::new(vec![Field::new("key", data_type.clone(), true)]));
                Self::Other(new_group_values(schema, &GroupOrdering::None)?)
            }
        })
    }
}

impl KeyInterner {
    pub fn new(types: impl IntoIterator<Item = DataType>) -> Result<Self> {
        let column = |data_type: DataType| Coding::of(&data_type).map(|coding| (data_type, coding));
        let columns = types.into_iter().map(column).collect::<Result<Vec<_>>>()?;
        Ok(Self { keys: KeyTable::new(columns.len()), columns, resting: 0 })
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn memory_bytes(&self) -> usize {
        let dictionary = |(_, coding): &(DataType, Coding)| match coding {
            Coding::Text(texts) => texts.memory_bytes(),
            Coding::Other(values) => values.size(),
            _ => 0,
        };
        self.keys.bytes() + self.columns.iter().map(dictionary).sum::<usize>()
    }

    /// Sets `groups` to the group of each row. A null is a value like any other.
    pub fn intern(&mut self, key: &[ArrayRef], rows: usize, groups: &mut Vec<usize>) -> Result<()> {
        if self.len() + rows >= KeyTable::MOST {
            return Err(
                Error::failed("one partition has more than 4 billion keys").help("raise the parallelism")
            );
        }
        let words = self.encode(key, groups)?;
        groups.resize(rows, 0);
        let (mut start, mut numbers) = (0, Vec::new());
        while start < rows {
            let (key, groups): (Vec<_>, _) =
                (words.iter().map(|words| &words[start..rows]).collect(), &mut groups[start..]);
            let (taken, firsts) = if self.resting > 0 { (groups.len(), None) } else { repeats(&key, groups) };
            self.resting = self.resting.saturating_sub(1);
            match firsts {
                None => number(&mut self.keys, &key, &mut groups[..taken]),
                Some(firsts) => {
                    let picked = |words: &&[u64]| firsts.iter().map(|row| words[usize::from(*row)]).collect();
                    let picked: Vec<Vec<u64>> = key.iter().map(picked).collect();
                    numbers.resize(firsts.len(), 0);
                    number(
                        &mut self.keys,
                        &picked.iter().map(Vec::as_slice).collect::<Vec<_>>(),
                        &mut numbers,
                    );
                    groups[..taken].iter_mut().for_each(|group| *group = numbers[*group]);
                    self.resting = if firsts.len() > taken / 2 { REST } else { 0 };
                }
            }
            start += taken;
        }
        Ok(())
    }

    /// For each word of the key, its value in each row.
    fn encode(&mut self, key: &[ArrayRef], scratch: &mut Vec<usize>) -> Result<Vec<ScalarBuffer<u64>>> {
        for (index, column) in key.iter().enumerate() {
            if column.null_count() > 0 && matches!(self.columns[index].1, Coding::Wide { null_word: None }) {
                self.columns[index].1 = Coding::Wide { null_word: Some(self.keys.width()) };
                self.keys.widen();
            }
        }
        let mut words = vec![ScalarBuffer::from(Vec::new()); self.keys.width()];
        for (index, (column, (_, coding))) in key.iter().zip(&mut self.columns).enumerate() {
            let column = canonicalize_floats(column);
            words[index] = match coding {
                Coding::Narrow(1) => widen::<u8>(&column, NARROW_NULL),
                Coding::Narrow(2) => widen::<u16>(&column, NARROW_NULL),
                Coding::Narrow(_) => widen::<u32>(&column, NARROW_NULL),
                Coding::Wide { null_word: None } => fixed_width_values(&column),
                Coding::Wide { null_word: Some(null_word) } => {
                    words[*null_word] = (0..column.len()).map(|row| u64::from(column.is_null(row))).collect();
                    widen::<u64>(&column, 0)
                }
                Coding::Text(texts) => {
                    let numbers = texts.intern(column.as_string_view()).ids;
                    numbers.into_iter().map(|number| number as u64).collect::<Vec<_>>().into()
                }
                Coding::Other(values) => {
                    values.intern(&[column], scratch)?;
                    scratch.iter().map(|code| *code as u64).collect()
                }
            };
        }
        Ok(words)
    }

    /// The key of each group, by column. It leaves no groups.
    pub fn take_keys(&mut self) -> Result<Vec<ArrayRef>> {
        let word = |index: usize| self.keys.word(index);
        let mut keys = Vec::new();
        for (index, (data_type, coding)) in self.columns.iter_mut().enumerate() {
            let narrow_nulls = || Some(word(index).map(|word| word != NARROW_NULL).collect::<NullBuffer>());
            let (values, nulls): (Buffer, _) = match coding {
                Coding::Narrow(1) => (word(index).map(|word| word as u8).collect(), narrow_nulls()),
                Coding::Narrow(2) => (word(index).map(|word| word as u16).collect(), narrow_nulls()),
                Coding::Narrow(_) => (word(index).map(|word| word as u32).collect(), narrow_nulls()),
                Coding::Wide { null_word } => {
                    let nulls = null_word.map(|index| word(index).map(|word| word == 0).collect());
                    (word(index).collect::<Vec<_>>().into(), nulls)
                }
                Coding::Text(texts) => {
                    let codes = UInt64Array::from_iter_values(word(index));
                    keys.push(take(&std::mem::take(texts).into_values(), &codes, None)?);
                    continue;
                }
                Coding::Other(_) if self.keys.len() == 0 => {
                    keys.push(arrow::array::new_empty_array(data_type));
                    continue;
                }
                Coding::Other(values) => {
                    keys.push(take(
                        &values.emit(EmitTo::All)?[0],
                        &UInt64Array::from_iter_values(word(index)),
                        None,
                    )?);
                    continue;
                }
            };
            let data =
                ArrayData::builder(data_type.clone()).len(self.keys.len()).add_buffer(values).nulls(nulls);
            keys.push(make_array(data.align_buffers(true).build()?));
        }
        self.clear()?;
        Ok(keys)
    }

    /// Leaves no groups, and room for as many again.
    pub fn clear(&mut self) -> Result<()> {
        self.keys = self.keys.successor(self.columns.len());
        self.columns
            .iter_mut()
            .try_for_each(|(data_type, coding)| Coding::of(data_type).map(|new| *coding = new))
    }
}

/// Sets `groups` to the numbers of the first rows of some columns of words.
fn number(keys: &mut KeyTable, key: &[&[u64]], groups: &mut [usize]) {
    let rows = groups.len();
    match key.iter().map(|words| &words[..rows]).collect::<Vec<_>>()[..] {
        [] => keys.number(groups, |_| []),
        [a] => keys.number(groups, |row| [a[row]]),
        [a, b] => keys.number(groups, |row| [a[row], b[row]]),
        [a, b, c] => keys.number(groups, |row| [a[row], b[row], c[row]]),
        [a, b, c, d] => keys.number(groups, |row| [a[row], b[row], c[row], d[row]]),
        ref wide => {
            let all: Vec<u64> = (0..rows).flat_map(|row| wide.iter().map(move |words| words[row])).collect();
            keys.number(groups, |row| &all[row * wide.len()..][..wide.len()]);
        }
    }
}

fn widen<T: ArrowNativeType + Into<u64>>(column: &ArrayRef, null: u64) -> ScalarBuffer<u64> {
    let values = fixed_width_values::<T>(column);
    match column.nulls() {
        None => values.iter().map(|value| (*value).into()).collect(),
        Some(nulls) => values
            .iter()
            .zip(nulls)
            .map(|(value, valid)| if valid { (*value).into() } else { null })
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float64Array, Int32Array, Int64Array, StringViewArray};
    use rand::prelude::*;

    use super::*;

    #[test]
    fn groups_are_numbered_by_first_appearance_and_keys_come_back() {
        let mut rng = StdRng::seed_from_u64(1);
        // Nulls start late, so the table is widened when it already holds keys.
        let mut value = |row: usize| (row < 700 || rng.random_bool(0.8)).then(|| rng.random_range(-1..2_i64));
        let rows: Vec<[Option<i64>; 5]> = (0..2000).map(|row| [(); 5].map(|()| value(row))).collect();
        let columns = |rows: &[[Option<i64>; 5]]| -> Vec<ArrayRef> {
            vec![
                Arc::new(Int64Array::from_iter(rows.iter().map(|row| row[0]))),
                Arc::new(Int32Array::from_iter(rows.iter().map(|row| row[1].map(|v| v as i32)))),
                Arc::new(StringViewArray::from_iter(rows.iter().map(|row| row[2].map(|v| v.to_string())))),
                Arc::new(Float64Array::from_iter(rows.iter().map(|row| row[3].map(|v| v as f64)))),
                Arc::new(Int64Array::from_iter(rows.iter().map(|row| row[4]))),
            ]
        };
        for width in 1..=5 {
            let mut groups =
                KeyInterner::new(columns(&rows)[..width].iter().map(|c| c.data_type().clone())).unwrap();
            let (mut firsts, mut found) = (Vec::<[Option<i64>; 5]>::new(), Vec::new());
            for part in rows.chunks(300) {
                groups.intern(&columns(part)[..width], part.len(), &mut found).unwrap();
                for (row, group) in part.iter().zip(&found) {
                    let known = firsts.iter().position(|first| first[..width] == row[..width]);
                    assert_eq!(*group, known.unwrap_or(firsts.len()));
                    firsts.extend(known.is_none().then_some(row));
                }
            }
            assert_eq!(groups.take_keys().unwrap(), columns(&firsts)[..width]);
        }
    }

    #[test]
    fn keys_near_each_other_are_numbered_as_any_others() {
        let mut rng = StdRng::seed_from_u64(2);
        for _ in 0..40 {
            // Each column drifts in steps, and scatters around that. It may wrap around, or have a far-off value.
            let mut column = |_| {
                let (start, scatter) =
                    ([0, i64::MAX - 50][rng.random_range(0..2)], 1 << rng.random_range(0..8));
                let (stay, step) =
                    ([16, 300, 5000, 50_000][rng.random_range(0..4)], [1, 1 << 40][rng.random_range(0..2)]);
                let value = |row: i64| start.wrapping_add(row / stay * step + rng.random_range(0..scatter));
                let mut values: Vec<i64> = (0..20_000).map(value).collect();
                values[rng.random_range(0..20_000)] ^= 1 << 33;
                values
            };
            let columns: Vec<Vec<i64>> = (0..3).map(&mut column).collect();
            let columns = &columns[..rng.random_range(0..=3)];
            let key: Vec<ArrayRef> =
                columns.iter().map(|values| Arc::new(Int64Array::from(values.clone())) as _).collect();
            let (mut groups, mut found) =
                (KeyInterner::new(vec![DataType::Int64; key.len()]).unwrap(), vec![7; 99]);
            groups.intern(&key, 20_000, &mut found).unwrap();
            let mut model = std::collections::HashMap::new();
            for (row, group) in found.into_iter().enumerate() {
                let next = model.len();
                assert_eq!(
                    group,
                    *model
                        .entry(columns.iter().map(|values| values[row]).collect::<Vec<_>>())
                        .or_insert(next)
                );
            }
            assert_eq!(groups.len(), model.len());
        }
    }

    #[test]
    fn both_zeros_are_one_key_and_so_are_all_nans() {
        let key: ArrayRef = Arc::new(Float64Array::from(vec![0.0, -0.0, f64::NAN, -f64::NAN]));
        let mut found = Vec::new();
        KeyInterner::new([DataType::Float64]).unwrap().intern(&[key], 4, &mut found).unwrap();
        assert_eq!(found, [0, 0, 1, 1]);
    }
}

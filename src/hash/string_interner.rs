//! Numbers the different texts of string columns.

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayBuilder, StringViewArray, StringViewBuilder};
use arrow::buffer::ScalarBuffer;
use foldhash::fast::RandomState;

use super::KeyTable;

/// A view holds a text of up to this many bytes itself, padded with zeros.
const INLINE_BYTES: u32 = 12;
/// No view of a text is this.
const NULL: u128 = u128::MAX;

/// The two words of each row's view. Among columns that have the same buffers, rows with the same words are equal.
pub fn view_words(texts: &StringViewArray) -> impl Fn(usize) -> [u64; 2] + use<> {
    let views: ScalarBuffer<u128> = match texts.nulls().filter(|nulls| nulls.null_count() > 0) {
        None => texts.views().clone(),
        Some(nulls) => {
            texts.views().iter().zip(nulls).map(|(view, valid)| if valid { *view } else { NULL }).collect()
        }
    };
    move |row| [views[row] as u64, (views[row] >> 64) as u64]
}

/// A null is a value like any other.
pub struct StringInterner<S = RandomState> {
    /// The key of a short text is its view. That of a long one is its length and a hash.
    keys: KeyTable,
    values: StringViewBuilder,
    hasher: S,
}

/// What a dictionary makes of a column.
pub struct InternedStrings {
    /// The number of each row's text.
    pub ids: Vec<usize>,
    /// For each new number in turn, a row that has it.
    pub new_rows: Vec<u32>,
}

impl Default for StringInterner {
    fn default() -> Self {
        Self::with_hasher(RandomState::default())
    }
}

impl<S: BuildHasher> StringInterner<S> {
    fn with_hasher(hasher: S) -> Self {
        Self { keys: KeyTable::new(2), values: StringViewBuilder::with_capacity(0), hasher }
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn memory_bytes(&self) -> usize {
        self.keys.bytes() + self.values.allocated_size()
    }

    pub fn intern(&mut self, texts: &StringViewArray) -> InternedStrings {
        let (views, words) = (texts.views(), view_words(texts));
        let mut coded = InternedStrings { ids: vec![0; texts.len()], new_rows: Vec::new() };
        if texts.len() > 1 && texts.null_count() == 0 && views.iter().all(|view| *view == views[0]) {
            let first = self.intern(&texts.slice(0, 1));
            coded.ids.fill(first.ids[0]);
            return InternedStrings { new_rows: first.new_rows, ..coded };
        }
        let is_long = |row: &usize| views[*row] as u32 > INLINE_BYTES && texts.is_valid(*row);
        let long: Vec<usize> = (0..texts.len()).filter(is_long).collect();
        if long.is_empty() {
            self.keys.number(&mut coded.ids, words);
            self.keep_new(texts, 0, &coded.ids, &mut coded.new_rows);
            return coded;
        }
        let mut keys: Vec<[u64; 2]> = (0..texts.len()).map(words).collect();
        for &row in &long {
            let text = texts.value(row);
            keys[row] = [text.len() as u64, self.hasher.hash_one(text)];
        }
        self.keys.number(&mut coded.ids, |row| keys[row]);
        self.keep_new(texts, 0, &coded.ids, &mut coded.new_rows);
        for row in long {
            // A text whose key another has taken tries the next, in the bits above its length.
            while self.values.get_value(coded.ids[row]) != texts.value(row).as_bytes() {
                keys[row][0] += 1 << 32;
                self.keys.number(&mut coded.ids[row..=row], |_| keys[row]);
                self.keep_new(texts, row, &coded.ids[row..=row], &mut coded.new_rows);
            }
        }
        coded
    }

    /// Adds the values that the numbers of the rows from `first` on have brought.
    fn keep_new(&mut self, texts: &StringViewArray, first: usize, numbers: &[usize], new: &mut Vec<u32>) {
        let mut rows = (first..).zip(numbers);
        while self.values.len() < self.keys.len() {
            let next = self.values.len();
            let Some((row, _)) = rows.find(|(_, number)| **number == next) else { return };
            self.values.append_option(texts.is_valid(row).then(|| texts.value(row)));
            new.push(row as u32);
        }
    }

    /// The text of each number.
    pub fn into_values(mut self) -> StringViewArray {
        self.values.finish()
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasherDefault, Hasher};

    use super::*;

    /// A hash of eight bits, so that different texts often collide.
    #[derive(Default)]
    struct WeakHasher(u8);

    impl Hasher for WeakHasher {
        fn write(&mut self, bytes: &[u8]) {
            for byte in bytes {
                self.0 = self.0.wrapping_mul(31).wrapping_add(*byte);
            }
        }

        fn finish(&self) -> u64 {
            self.0.into()
        }
    }

    #[test]
    fn equal_texts_and_only_those_share_a_number() {
        check_numbers(StringInterner::default());
    }

    #[test]
    fn texts_whose_hashes_collide_keep_their_own_numbers() {
        check_numbers(StringInterner::with_hasher(BuildHasherDefault::<WeakHasher>::default()));
    }

    fn check_numbers(mut dictionary: StringInterner<impl BuildHasher>) {
        let text = |n: usize| (n > 0).then(|| format!("{n:0width$}", width = n % 3 * 10));
        let mut columns = Vec::new();
        for numbers in
            [vec![5; 9], (0..2000).collect(), vec![0; 3], (0..3000).map(|n| n * 7 % 3000).collect()]
        {
            let (texts, before) =
                (StringViewArray::from_iter(numbers.into_iter().map(text)), dictionary.len());
            let InternedStrings { ids: numbers, new_rows: new } = dictionary.intern(&texts);
            assert!(new.iter().map(|row| numbers[*row as usize]).eq(before..dictionary.len()));
            columns.push((texts, numbers));
        }
        let values = dictionary.into_values();
        assert_eq!(values.len(), 3000);
        for (texts, numbers) in columns {
            assert!(texts.iter().eq(numbers.iter().map(|n| values.is_valid(*n).then(|| values.value(*n)))));
        }
    }
}

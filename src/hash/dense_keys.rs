//! Deduplicates keys whose values lie close together, as recent ids, dictionary codes and window bounds do.
//!
//! The distance of such a key from the first row's key is an index into a small array (direct addressing), so
//! equal keys are found without hashing. Only one row of each distinct key then goes to the hash table.

/// With fewer rows, clearing the array would cost more than it saves.
const MIN_ROWS: usize = 256;
/// The most rows in one call. Row indices must fit in 16 bits.
const MAX_ROWS: usize = 1 << 13;
/// The array has at most two to this power entries for each row.
const MAX_SPARSITY_BITS: u32 = 3;
/// Most keys that are far apart show it within this many rows.
const SAMPLE_ROWS: usize = 32;

/// What [`deduplicate_prefix`] found among the first rows of a key.
pub(super) struct KeyPrefix {
    /// The number of rows that were examined.
    pub rows: usize,
    /// The first row of each distinct key, or `None` if the keys are too few or too far apart.
    pub first_rows: Option<Vec<u16>>,
}

/// Examines a prefix of the rows of `key`, which is one slice of words for each column.
///
/// If the result has `first_rows`, then `local_ids[row]` is set to the index among them of each row's key.
pub(super) fn deduplicate_prefix(key: &[&[u64]], local_ids: &mut [usize]) -> KeyPrefix {
    let mut rows = local_ids.len().min(MAX_ROWS);
    if rows < MIN_ROWS {
        return KeyPrefix { rows, first_rows: None };
    }
    // A column that seldom changes, such as a window's, ends the prefix where it changes, and needs no bits.
    let mut varying_columns = Vec::new();
    for words in key {
        let constant_rows = constant_prefix_len(&words[..rows]);
        if constant_rows >= MIN_ROWS {
            rows = constant_rows;
        } else {
            varying_columns.push(*words);
        }
    }
    let Some(column_bits) = bits_if_dense(&varying_columns, rows) else {
        return KeyPrefix { rows, first_rows: None };
    };
    let local_ids = &mut local_ids[..rows];
    pack_distances(&varying_columns, &column_bits, local_ids);
    let first_rows = assign_local_ids(local_ids, column_bits.iter().sum());
    KeyPrefix { rows, first_rows: Some(first_rows) }
}

/// The bits that the distances of each column take, if together they index a small enough array.
fn bits_if_dense(columns: &[&[u64]], rows: usize) -> Option<Vec<u32>> {
    let max_bits = rows.ilog2() + MAX_SPARSITY_BITS;
    let sample_bits: u32 = columns.iter().map(|words| distance_bits(&words[..SAMPLE_ROWS])).sum();
    if sample_bits > max_bits {
        return None;
    }
    let column_bits: Vec<u32> = columns.iter().map(|words| distance_bits(&words[..rows])).collect();
    if column_bits.iter().sum::<u32>() > max_bits {
        return None;
    }
    Some(column_bits)
}

/// Sets each row's entry in `indices` to the distances of its columns, packed side by side.
fn pack_distances(columns: &[&[u64]], column_bits: &[u32], indices: &mut [usize]) {
    if columns.is_empty() {
        indices.fill(0);
    }
    let mut shift = 0;
    for (column, (words, bits)) in columns.iter().zip(column_bits).enumerate() {
        let first = words[0];
        // The first column overwrites what the slice held before.
        let keep_mask = if column == 0 { 0 } else { usize::MAX };
        for (index, word) in indices.iter_mut().zip(*words) {
            *index = (*index & keep_mask) | ((zigzag_distance(first, *word) as usize) << shift);
        }
        shift += bits;
    }
}

/// Replaces each array index, of `index_bits` bits, with an id that counts distinct indices in order of
/// appearance. Returns the first row of each id.
fn assign_local_ids(indices: &mut [usize], index_bits: u32) -> Vec<u16> {
    // Each entry is an id plus one, so that zero means that the index has not appeared.
    let mut ids = vec![0_u16; 1 << index_bits];
    let mut first_rows = Vec::with_capacity(indices.len());
    for (row, index) in indices.iter_mut().enumerate() {
        let id = &mut ids[*index];
        if *id == 0 {
            first_rows.push(row as u16);
            *id = first_rows.len() as u16;
        }
        *index = usize::from(*id) - 1;
    }
    first_rows
}

/// `word - first` in zigzag encoding: small for a word just above or just below `first`, and distinct for
/// each word.
fn zigzag_distance(first: u64, word: u64) -> u64 {
    let signed = word.wrapping_sub(first) as i64;
    ((signed << 1) ^ (signed >> 63)) as u64
}

/// The number of bits that hold the distance of any of `words` from the first.
fn distance_bits(words: &[u64]) -> u32 {
    let used_bits = words.iter().fold(0, |used, word| used | zigzag_distance(words[0], *word));
    u64::BITS - used_bits.leading_zeros()
}

/// How many words at the start of `words` are equal. Whole blocks are compared first, without branches.
fn constant_prefix_len(words: &[u64]) -> usize {
    let is_constant = |block: &&[u64; SAMPLE_ROWS]| {
        block.iter().fold(0, |differing, word| differing | (word ^ words[0])) == 0
    };
    let (blocks, _) = words.as_chunks();
    let in_blocks = blocks.iter().take_while(is_constant).count() * SAMPLE_ROWS;
    in_blocks + words[in_blocks..].iter().take_while(|word| **word == words[0]).count()
}

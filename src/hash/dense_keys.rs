//! Finds the equal keys among rows whose keys lie near each other, as recent ids, codes and windows do. The
//! distances from the first row's key are then an index into a small array, and nothing is hashed.

/// With fewer rows, clearing the array would not pay.
const FEWEST_ROWS: usize = 256;
const MOST_ROWS: usize = 1 << 13;
/// The array has at most two to this power entries for each row.
const SPARSEST: u32 = 3;
/// Most keys that are far apart show it in this many rows.
const SAMPLE: usize = 32;

/// Goes through the first rows of some columns of words, and returns how many it took.
///
/// If their keys are near each other it also returns the first row of each key, and sets `codes` to each row's index
/// among those.
pub fn repeats(key: &[&[u64]], codes: &mut [usize]) -> (usize, Option<Vec<u16>>) {
    let mut rows = codes.len().min(MOST_ROWS);
    if rows < FEWEST_ROWS {
        return (rows, None);
    }
    // A word that seldom changes, such as a window's, ends the stretch when it does.
    let mut varying = Vec::new();
    for words in key {
        match first_run(&words[..rows]) {
            run @ FEWEST_ROWS.. => rows = run,
            _ => varying.push(*words),
        }
    }
    let bits = |rows: usize| -> Vec<u32> { varying.iter().map(|words| spread(&words[..rows])).collect() };
    let fits = |bits: &Vec<u32>| bits.iter().sum::<u32>() <= rows.ilog2() + SPARSEST;
    let Some(bits) = fits(&bits(SAMPLE)).then(|| bits(rows)).filter(fits) else { return (rows, None) };

    let (codes, mut shift) = (&mut codes[..rows], 0);
    if varying.is_empty() {
        codes.fill(0);
    }
    for (nth, (words, bits)) in varying.iter().zip(bits).enumerate() {
        let (first, kept) = (words[0], if nth == 0 { 0 } else { usize::MAX });
        for (code, word) in codes.iter_mut().zip(*words) {
            *code = *code & kept | (distance(first, *word) as usize) << shift;
        }
        shift += bits;
    }
    let (mut known, mut firsts) = (vec![0_u16; 1 << shift], Vec::with_capacity(rows));
    for (row, code) in codes.iter_mut().enumerate() {
        let known = &mut known[*code];
        if *known == 0 {
            firsts.push(row as u16);
            *known = firsts.len() as u16;
        }
        *code = usize::from(*known) - 1;
    }
    (rows, Some(firsts))
}

/// Small for a word just above or just below the first, and different for each.
fn distance(first: u64, word: u64) -> u64 {
    let signed = word.wrapping_sub(first) as i64;
    (signed << 1 ^ signed >> 63) as u64
}

/// The bits that any word's distance takes.
fn spread(words: &[u64]) -> u32 {
    u64::BITS - words.iter().fold(0, |all, word| all | distance(words[0], *word)).leading_zeros()
}

/// How many of the first words are equal.
fn first_run(words: &[u64]) -> usize {
    let is_same = |some: &&[u64; SAMPLE]| some.iter().fold(0, |all, word| all | word ^ words[0]) == 0;
    let whole = words.as_chunks().0.iter().take_while(is_same).count() * SAMPLE;
    whole + words[whole..].iter().take_while(|word| **word == words[0]).count()
}

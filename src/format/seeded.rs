//! Runs the rounds of a randomized test, each from a seed of its own.
//!
//! `SAKIA_TEST_ROUNDS` sets the number of rounds, and `SAKIA_TEST_SEED` the seed of the first.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use rand::prelude::*;

use crate::test_harness::test_env;

/// Runs `round` with seed after seed, and names the one that fails.
pub fn rounds(default_rounds: u64, mut round: impl FnMut(&mut StdRng)) {
    let first = test_env::seed(0);
    for number in 0..test_env::rounds(default_rounds) {
        let seed = first.wrapping_add(number);
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| round(&mut StdRng::seed_from_u64(seed)))) {
            eprintln!("repeat this round with SAKIA_TEST_SEED={seed} SAKIA_TEST_ROUNDS=1");
            resume_unwind(panic);
        }
    }
}

pub fn pick<T: Clone>(rng: &mut StdRng, choices: &[T]) -> T {
    choices[rng.random_range(0..choices.len())].clone()
}

/// Up to `most` of the pieces, one after another.
pub fn text_of(rng: &mut StdRng, pieces: &[&str], most: usize) -> String {
    (0..rng.random_range(0..=most)).map(|_| pick(rng, pieces)).collect()
}

/// Makes a few random edits. Most of the bytes that it adds come from `alphabet`.
pub fn mutate(rng: &mut StdRng, text: &mut Vec<u8>, alphabet: &[u8]) {
    for _ in 0..rng.random_range(1..4) {
        let at = rng.random_range(0..=text.len());
        let byte: u8 = if rng.random_ratio(1, 10) { rng.random() } else { pick(rng, alphabet) };
        match rng.random_range(0..10) {
            0 => text.truncate(at),
            1 => text.extend_from_within(at..),
            2..=4 if at < text.len() => text[at] = byte,
            5..=6 if at < text.len() => {
                text.remove(at);
            }
            _ => text.insert(at, byte),
        }
    }
}

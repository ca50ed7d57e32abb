//! Flink's scalar functions, as vectorized kernels, in one file for each family.
//!
//! A new function is one entry in its family's `FUNCTIONS`, and a new family is one line of [`named_functions`].
//! A definition outside `FUNCTIONS` is internal: only the typing of expressions makes calls of it.

mod address;
mod array;
mod charset;
pub(super) mod clock;
pub(super) mod collection;
pub(super) mod conditional;
pub(super) mod decimal;
mod encoding;
mod hash;
mod hash_code;
pub(super) mod interval;
mod java_regex;
mod json_filter;
mod json_path;
mod json_query;
mod json_step;
mod json_write;
mod last_compiled;
pub(super) mod like;
mod math;
pub(super) mod normalize;
mod object;
mod period;
mod printf;
mod random;
mod regex;
pub(super) mod remainder;
pub(super) mod rounding;
mod split;
pub(super) mod string;
mod substring;
pub(super) mod time;
pub(super) mod time_format;
#[cfg(feature = "sql")]
pub(super) mod unnest;
mod url;

use super::definition::ScalarDefinition;

/// The functions that SQL calls by name.
pub(super) fn named_functions() -> impl Iterator<Item = &'static ScalarDefinition> {
    let families = [
        address::FUNCTIONS,
        array::FUNCTIONS,
        charset::FUNCTIONS,
        clock::FUNCTIONS,
        collection::FUNCTIONS,
        conditional::FUNCTIONS,
        encoding::FUNCTIONS,
        hash::FUNCTIONS,
        hash_code::FUNCTIONS,
        interval::FUNCTIONS,
        json_query::FUNCTIONS,
        json_write::FUNCTIONS,
        math::FUNCTIONS,
        object::FUNCTIONS,
        printf::FUNCTIONS,
        random::FUNCTIONS,
        regex::FUNCTIONS,
        rounding::FUNCTIONS,
        split::FUNCTIONS,
        string::FUNCTIONS,
        substring::FUNCTIONS,
        time::FUNCTIONS,
        time_format::FUNCTIONS,
        url::FUNCTIONS,
    ];
    // These stand outside their families' lists because operators are rewritten to them as well.
    families.into_iter().flatten().chain([&interval::INTERVAL_BETWEEN, &regex::REGEXP, &string::CONCAT])
}

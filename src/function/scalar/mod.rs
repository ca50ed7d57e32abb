//! Flink's scalar functions, as vectorized kernels.

pub mod arithmetic;
mod clock;
pub mod collection;
pub mod comparison;
mod compiled;
pub mod conditional;
mod encoding;
pub mod interval;
mod json;
mod json_path;
pub mod like;
mod list;
pub mod math;
mod printf;
mod regex;
mod sha1;
pub mod text;
pub mod time;
pub mod time_text;

use super::builtin::Definition;

/// Those that SQL calls by name.
pub(super) fn all() -> impl Iterator<Item = &'static Definition> {
    let families = [
        clock::ALL,
        collection::ALL,
        conditional::ALL,
        encoding::ALL,
        interval::ALL,
        json::ALL,
        list::ALL,
        math::ALL,
        printf::ALL,
        regex::ALL,
        text::ALL,
        time::ALL,
        time_text::ALL,
    ];
    families.into_iter().flatten().chain([&regex::REGEXP, &text::CONCAT])
}

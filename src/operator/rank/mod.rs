//! Ranking: Top-N, deduplication and sorting.

mod complete;
pub mod dedup;
mod function;
pub mod top_n;
mod window_sort;

pub use complete::RankSpec;
pub use function::RankFunction;

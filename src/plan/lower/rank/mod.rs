//! Lowers everything that puts rows in order: ranks, Top-N, deduplication, `ORDER BY` and `LIMIT`.
//!
//! | Module | What it lowers |
//! |---|---|
//! | [`window`] | A rank whose input comes to an end: within each window, or in batch mode over the whole input |
//! | [`top_n`] | A rank of a stream that no window bounds, which emits a changelog |
//! | [`keep_first`] | Deduplication of a stream that keeps the first row by time, which is append-only |
//! | [`sort`], [`limit`] | `ORDER BY` and `LIMIT`, in both modes |

mod keep_first;
mod keep_last;
mod limit;
mod node;
mod ranking;
mod sort;
mod top_n;
mod window;

pub use ranking::{Ranking, rank_limit_of_filter};

//! Lowers `MATCH_RECOGNIZE`.
//!
//! [`expression`] compiles its conditions and measures. [`node`] adds its step, and before that an `OVER` step if the
//! query uses `PREV`.

mod expression;
mod node;

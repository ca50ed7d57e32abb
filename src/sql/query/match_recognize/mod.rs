//! Plans `MATCH_RECOGNIZE`: its [`clause`] as a whole, its [`pattern`], and each [`expression`] of `DEFINE` and `MEASURES`.

mod clause;
mod expression;
mod pattern;

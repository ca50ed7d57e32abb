//! `MATCH_RECOGNIZE`: finds a pattern in the ordered rows of each key, and emits one row for each match.
//!
//! Matches are emitted in the order of their first rows, so only the earliest *start* that is still undecided needs
//! a search. The state of a key is therefore just its rows from that start on.
//!
//! | Module | Its job |
//! |---|---|
//! | [`pattern`], [`spec`] | What is searched for, and what is emitted |
//! | [`expression`], [`conditions`] | Compute `MEASURES` and `DEFINE`, many rows at a time |
//! | [`automaton`] | Extends the partial matches of one start by one row |
//! | [`matcher`] | Goes from start to start, and collects the matches |
//! | [`streaming`], [`batch`] | Put rows in order, and keep those that are still needed |
//! | [`summary`] | Continues a long search without reading its key's rows again |

mod automaton;
mod batch;
mod conditions;
mod expression;
mod matcher;
mod pattern;
mod spec;
mod streaming;
mod summary;
#[cfg(all(test, feature = "sql"))]
mod tests;

pub use self::batch::BatchMatch;
pub use self::expression::{MatchExprs, MatchOperand};
pub use self::pattern::{LogicalOffset, PatternVariable, RowPattern, SkipStrategy};
pub use self::spec::{MatchSpec, MatchTime, VariableCondition};
pub use self::streaming::StreamingMatch;

//! Joins that take rows as they come: of two streams, and of a stream with a table or its versions.

mod lookup;
mod probe;
mod spec;
mod symmetric;
mod temporal;
#[cfg(all(test, feature = "sql"))]
mod tests;
pub mod window;

pub use lookup::LookupJoin;
pub use probe::MatchDeadline;
pub use spec::JoinSpec;
pub use symmetric::{SymmetricJoin, SymmetricJoinInput};
pub use temporal::{TemporalJoin, VersionedInput};

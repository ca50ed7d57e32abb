//! The SQL front end: from the text of a script to the jobs that it runs.
//!
//! [`Script`] holds the text, `syntax` parses it, `query` makes logical plans of it, and a [`SqlSession`]
//! takes the statements in order.

mod catalog;
mod definition;
mod expr;
mod fault;
mod group_window;
mod insert;
mod limits;
mod policy;
mod query;
mod registry;
mod script;
mod secret;
mod session;
mod show;
mod step;
mod syntax;
mod table_function;
mod temporal;
mod unnest;
mod window;

pub use limits::SCRIPT_BYTES;
pub use script::Script;
pub use secret::masked;
pub use session::{EmbeddedSession, SerializedSqlJob, SqlSession};
pub use step::print;

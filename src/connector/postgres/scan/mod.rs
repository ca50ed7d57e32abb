//! A bounded source that reads a table or a view once: a `jdbc` table, or a `postgres-cdc` table in `snapshot` mode.

mod fetch;
mod position;
mod reader;
mod spec;

pub use reader::PostgresScanSource;
pub use spec::{ColumnBounds, PostgresScanSpec};

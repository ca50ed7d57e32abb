//! Lowers the leaves of a plan: scans of tables, and `VALUES`.
//!
//! All the scans of one table share one source step, which reads every column that any of them needs.

mod changelog;
mod request;
mod row_changes;
mod scan;
mod scanned_table;
mod values;

pub use scanned_table::ScannedTable;

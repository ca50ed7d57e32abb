//! The sink of a table with a log, which writes each row exactly once.
//!
//! The shared file writer (`connector::file_writer`) stages Parquet files as it does for plain files. A checkpoint
//! records the files that have been rolled, under the next *commit number* of this writer. They are then moved into
//! the table's folder, and added to its log in one commit that also records the number. Whoever is in doubt whether
//! that commit happened, after a crash or a lost answer, looks the number up in the log.
//!
//! A table format implements [`WritableTable`] and [`TableLog`], and calls [`create_table_sink`].

mod column_fit;
mod commit;
mod committer;
mod data_files;
mod layout;
mod sink;
mod state;
mod table_format;
#[cfg(test)]
mod tests;

pub use layout::{LayoutColumn, LayoutPartitionField, PartitionTransform, TableLayout};
pub use sink::{create_table_sink, sink_option_keys};
pub use table_format::{CommitOutcome, NewDataFile, TableCommit, TableLog, WritableTable};

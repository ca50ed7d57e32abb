//! Writing text. [`scalar`] and [`datetime`] write single values, each format arranges them into records, and
//! [`files`] and [`messages`] package the records.

pub mod datetime;
pub mod files;
pub mod messages;
pub mod scalar;

//! What a Debezium change event means, whether it is written in JSON or in Avro.

use super::text::read::record_error::excerpt;
use crate::chunk::RowKind;

/// One of the two fields in which a change event holds a row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RowImage {
    Before,
    After,
}

impl RowImage {
    pub fn field_name(self) -> &'static str {
        match self {
            Self::Before => "before",
            Self::After => "after",
        }
    }

    /// The cause of the error for an event that needs this row and lacks it.
    pub fn describe_missing(self) -> &'static str {
        match self {
            Self::Before => {
                "the change event has no \"before\" row, which PostgreSQL logs only for a table with \
                 REPLICA IDENTITY FULL"
            }
            Self::After => "the change event has no \"after\" row",
        }
    }
}

/// The rows that an event with this `op` stands for, in order. The error is a message for the user.
pub fn rows_of_operation(op: Option<&[u8]>) -> Result<&'static [(RowImage, RowKind)], String> {
    match op {
        // Create, or read during a snapshot.
        Some(b"c" | b"r") => Ok(&[(RowImage::After, RowKind::Insert)]),
        Some(b"u") => {
            Ok(&[(RowImage::Before, RowKind::UpdateBefore), (RowImage::After, RowKind::UpdateAfter)])
        }
        Some(b"d") => Ok(&[(RowImage::Before, RowKind::Delete)]),
        Some(other) => Err(format!("unknown Debezium operation {:?}", excerpt(other))),
        None => Err("the change event has no \"op\"".to_owned()),
    }
}

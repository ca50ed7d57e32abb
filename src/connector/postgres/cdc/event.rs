//! What the background thread of a `postgres-cdc` table reads, and what it sends to the reader.

use std::sync::Arc;

use super::options::CdcOptions;
use super::position::{TableDefinitionRecord, WalPosition};
use crate::connector::postgres::value::{ColumnDecoder, RawRows};
use crate::connector::{ChangeKind, ChangeLayout, TableSpec};
use crate::{Error, Result};

/// A table, and the columns that a job reads of it.
#[derive(Debug)]
pub struct CdcReadSpec {
    pub declared: TableSpec,
    pub options: CdcOptions,
    pub layout: ChangeLayout,
    /// The indices of the physical columns that are read, those of the key first. A row's fields are in this order.
    pub fields: Vec<usize>,
}

/// How to decode each of [`CdcReadSpec::fields`].
#[derive(Debug)]
pub struct CdcDecoders {
    pub snapshot: Vec<ColumnDecoder>,
    pub changes: Vec<ColumnDecoder>,
}

pub enum CdcEvent {
    /// The table has been checked. This comes before any rows.
    Described {
        decoders: Arc<CdcDecoders>,
        table: TableDefinitionRecord,
    },
    /// A snapshot begins. It replaces whatever came before it and has not been returned.
    SnapshotBegun,
    /// The stream has started, and the log ended at this LSN just before.
    Streaming {
        end_of_log: u64,
    },
    Disconnected,
    Rows(CdcPiece),
}

/// Rows that are returned in the order in which they were sent.
pub enum CdcPiece {
    /// Rows that have just the fields.
    Snapshot(RawRows),
    /// Rows that have the fields, then the old key, then a [`ChangeHeader`]. There may be none, if only the position
    /// moves. They belong to one transaction, and `position` is the place after them.
    Changes { rows: RawRows, position: WalPosition },
}

impl CdcPiece {
    pub fn rows(&self) -> &RawRows {
        match self {
            Self::Snapshot(rows) | Self::Changes { rows, .. } => rows,
        }
    }
}

/// The last field of a change.
pub struct ChangeHeader<'a> {
    pub kind: ChangeKind,
    /// Microseconds from 1970.
    pub commit_micros: i64,
    /// See [`ChangeLayout::unchanged_column`]. Empty if no value is left out.
    pub unchanged: &'a [u8],
}

impl<'a> ChangeHeader<'a> {
    /// Writes the header as the last field of a row, and ends the row.
    pub fn end_row(&self, rows: &mut RawRows) {
        let commit_micros = self.commit_micros.to_be_bytes();
        let length = 1 + commit_micros.len() + self.unchanged.len();
        let buffer = rows.buffer();
        buffer.extend_from_slice(&(length as i32).to_be_bytes());
        buffer.push(self.kind as u8);
        buffer.extend_from_slice(&commit_micros);
        buffer.extend_from_slice(self.unchanged);
        rows.end_row();
    }

    pub fn parse(field: Option<&'a [u8]>) -> Result<Self> {
        let parse = || {
            let (code, rest) = field?.split_first()?;
            let (commit_micros, unchanged) = rest.split_first_chunk()?;
            Some(Self {
                kind: ChangeKind::from_code(*code)?,
                commit_micros: i64::from_be_bytes(*commit_micros),
                unchanged,
            })
        };
        parse().ok_or_else(|| Error::internal("a change has no header"))
    }
}

impl CdcReadSpec {
    /// The number of fields in the row of a change.
    pub fn change_width(&self) -> usize {
        self.fields.len() + self.layout.key.len() + 1
    }

    /// Adds a change that is about the whole table, and so has no values.
    pub fn push_table_change(&self, kind: ChangeKind, commit_micros: i64, rows: &mut RawRows) {
        rows.begin_row(self.change_width());
        for _ in 1..self.change_width() {
            rows.push_field(None);
        }
        ChangeHeader { kind, commit_micros, unchanged: &[] }.end_row(rows);
    }
}

//! Turns the messages of a replication stream into rows of changes, one transaction after another.

use pg_walstream::{ColumnData, ColumnInfo, LogicalReplicationMessage, LogicalReplicationParser, TupleData};
use pgwire_replication::protocol::{ReplicationCopyData, pg_to_unix_timestamp};

use super::event::{CdcPiece, CdcReadSpec, ChangeHeader};
use super::position::{START_AFRESH, TableDefinitionRecord, WalPosition};
use crate::connector::ChangeKind;
use crate::connector::postgres::copy_out::is_block_full;
use crate::connector::postgres::value::RawRows;
use crate::{Error, Result};

/// In this version of `pgoutput`, the server sends a transaction whole, once it has committed.
pub const PGOUTPUT_VERSION: u32 = 1;
/// PostgreSQL's letter for `REPLICA IDENTITY FULL`.
const FULL_IDENTITY: u8 = b'f';

/// The state of one connection's stream.
pub struct ChangeAssembler<'a> {
    spec: &'a CdcReadSpec,
    table: &'a TableDefinitionRecord,
    parser: LogicalReplicationParser,
    /// The place after the last piece. What the server sends again from before it is skipped.
    position: WalPosition,
    /// For each of the fields that are read, its index among the columns of the server's tuples.
    tuple_columns: Vec<usize>,
    transaction: Option<OpenTransaction>,
    /// The rows that are not yet in a piece.
    rows: RawRows,
}

#[derive(Clone, Copy)]
struct OpenTransaction {
    /// The place after the transaction's changes so far.
    position: WalPosition,
    commit_micros: i64,
}

impl<'a> ChangeAssembler<'a> {
    pub fn new(spec: &'a CdcReadSpec, table: &'a TableDefinitionRecord, position: WalPosition) -> Self {
        let parser = LogicalReplicationParser::with_protocol_version(PGOUTPUT_VERSION);
        Self {
            spec,
            table,
            parser,
            position,
            tuple_columns: Vec::new(),
            transaction: None,
            rows: RawRows::default(),
        }
    }

    /// Takes the stream's next message. Returns a piece when a transaction ends or has filled a block, and when the log
    /// has moved on without a change to the table.
    pub fn push(&mut self, message: ReplicationCopyData) -> Result<Option<CdcPiece>> {
        let data = match message {
            ReplicationCopyData::XLogData { data, .. } => data,
            ReplicationCopyData::KeepAlive { .. } if self.transaction.is_some() => return Ok(None),
            ReplicationCopyData::KeepAlive { wal_end, .. } => {
                return Ok(self.end_piece(WalPosition::between_transactions(wal_end.as_u64())));
            }
        };
        let parsed = self.parser.parse_wal_message_bytes(data);
        let message =
            parsed.map_err(|error| Error::failed(format!("cannot read PostgreSQL's log: {error}")))?.message;
        let oid = self.table.oid;
        match message {
            LogicalReplicationMessage::Begin { final_lsn, timestamp, .. } => {
                let position = WalPosition::between_transactions(final_lsn);
                self.transaction =
                    Some(OpenTransaction { position, commit_micros: pg_to_unix_timestamp(timestamp) });
            }
            LogicalReplicationMessage::Commit { end_lsn, .. } => {
                self.transaction = None;
                return Ok(self.end_piece(WalPosition::between_transactions(end_lsn)));
            }
            LogicalReplicationMessage::Relation { relation_id, replica_identity, columns, .. }
                if relation_id == oid =>
            {
                self.find_columns(&columns, replica_identity)?;
            }
            LogicalReplicationMessage::Insert { relation_id, tuple } if relation_id == oid => {
                self.add_change(ChangeKind::Insert, Some(&tuple), None)?;
            }
            LogicalReplicationMessage::Update { relation_id, old_tuple, new_tuple, .. }
                if relation_id == oid =>
            {
                self.add_change(ChangeKind::Update, Some(&new_tuple), old_tuple.as_ref())?;
            }
            LogicalReplicationMessage::Delete { relation_id, old_tuple, .. } if relation_id == oid => {
                self.add_change(ChangeKind::Delete, Some(&old_tuple), Some(&old_tuple))?;
            }
            LogicalReplicationMessage::Truncate { relation_ids, .. } if relation_ids.contains(&oid) => {
                self.add_change(ChangeKind::Truncate, None, None)?;
            }
            _ => {}
        }
        match self.transaction {
            Some(transaction) if is_block_full(&self.rows) => Ok(self.end_piece(transaction.position)),
            _ => Ok(None),
        }
    }

    fn end_piece(&mut self, position: WalPosition) -> Option<CdcPiece> {
        if position <= self.position {
            return None;
        }
        self.position = position;
        Some(CdcPiece::Changes { rows: std::mem::take(&mut self.rows), position })
    }

    /// Takes note of the columns that the table has from here on in the log.
    fn find_columns(&mut self, columns: &[ColumnInfo], replica_identity: u8) -> Result<()> {
        let table_name = &self.spec.options.table;
        self.tuple_columns.clear();
        for record in &self.table.columns {
            let is_same = |column: &ColumnInfo| {
                *column.name == *record.name && record.fits_type(column.type_id, column.type_modifier)
            };
            self.tuple_columns
                .push(columns.iter().position(is_same).ok_or_else(|| record.changed_error(table_name))?);
        }
        let key_columns = &self.tuple_columns[..self.spec.layout.key.len()];
        let is_key_logged =
            self.spec.layout.is_key_unique && key_columns.iter().all(|column| columns[*column].is_key());
        if replica_identity != FULL_IDENTITY && !is_key_logged {
            let message = format!(
                "the replica identity of {table_name} has changed, and no longer identifies its rows"
            );
            return Err(Error::failed(message).help(format!("change it back, and {START_AFRESH}")));
        }
        Ok(())
    }

    /// `old` is sent only if the key has changed or is large, or with `REPLICA IDENTITY FULL`.
    fn add_change(
        &mut self,
        kind: ChangeKind,
        new: Option<&TupleData>,
        old: Option<&TupleData>,
    ) -> Result<()> {
        let malformed = || Error::failed("PostgreSQL sent a change that does not fit its table");
        let transaction = self.transaction.as_mut().ok_or_else(malformed)?;
        transaction.position.changes += 1;
        if transaction.position <= self.position {
            return Ok(());
        }
        let commit_micros = transaction.commit_micros;
        let Some(new) = new else {
            self.spec.push_table_change(kind, commit_micros, &mut self.rows);
            return Ok(());
        };

        let mut unchanged = Vec::new();
        self.rows.begin_row(self.spec.change_width());
        for (field, source_column) in self.spec.fields.iter().enumerate() {
            let column = *self.tuple_columns.get(field).ok_or_else(malformed)?;
            let mut value = new.get_column(column).ok_or_else(malformed)?;
            if value.is_unchanged() {
                match old.and_then(|old| old.get_column(column)).filter(|old| old.is_text()) {
                    Some(old_value) => value = old_value,
                    None => {
                        unchanged.resize(self.spec.layout.kind_column.div_ceil(8), 0);
                        arrow::util::bit_util::set_bit(&mut unchanged, *source_column);
                    }
                }
            }
            self.rows.push_field(text_of(value));
        }
        for column in &self.tuple_columns[..self.spec.layout.key.len()] {
            let value = old.unwrap_or(new).get_column(*column).filter(|value| !value.is_unchanged());
            let value = value.ok_or_else(malformed)?;
            self.rows.push_field(text_of(value).filter(|_| kind != ChangeKind::Insert));
        }
        ChangeHeader { kind, commit_micros, unchanged: &unchanged }.end_row(&mut self.rows);
        Ok(())
    }
}

fn text_of(value: &ColumnData) -> Option<&[u8]> {
    value.is_text().then(|| value.as_bytes())
}

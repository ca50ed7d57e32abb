//! The reader of a `postgres-cdc` table: it hands out the snapshot in blocks and the log in whole transactions, and lets
//! the slot advance when a checkpoint is complete.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;

use super::event::{CdcDecoders, CdcEvent, CdcPiece};
use super::fetch::CdcFetch;
use super::position::CdcPosition;
use super::split::{CdcProjection, CdcRowOrigin, CdcSplit, PARTITION};
use crate::connector::postgres::copy_out::is_block_full;
use crate::connector::postgres::fetcher::BackgroundFetcher;
use crate::connector::postgres::value::RawRows;
use crate::connector::{
    InputStatus, LogPollLimit, LogReadiness, PollBudget, PollResult, SourceReader, SourceSplit,
    TransactionLogReader,
};
use crate::state::StateSnapshot;
use crate::time::{Millis, Watermark};
use crate::{Error, Result};

/// The reader takes no more from its fetcher once it holds this much that a poll could return.
const MAX_READY_BYTES: usize = 16 << 20;
/// What a piece counts besides its rows.
const PIECE_OVERHEAD_BYTES: usize = 64;

pub struct CdcReader {
    projection: Arc<CdcProjection>,
    /// The position after the splits that have been returned.
    position: CdcPosition,
    has_checkpoints: bool,
    /// Whether the reader pauses once it has passed `first_end_of_log`.
    is_once: bool,
    /// Started before the first poll. When the reader is opened, the job has not yet been taken over.
    fetcher: Option<BackgroundFetcher<CdcEvent>>,
    acknowledged: watch::Sender<u64>,
    decoders: Option<Arc<CdcDecoders>>,
    /// Where the log ended when the stream first started, and whether the stream is up.
    first_end_of_log: Option<u64>,
    is_streaming: bool,
    /// What has been fetched and not yet returned.
    pieces: VecDeque<CdcPiece>,
    /// The size of `pieces`, and of those at their end that belong to a transaction whose commit has not come.
    held_bytes: usize,
    open_transaction_bytes: usize,
    /// The rest of a block of the snapshot that did not fit the last poll's budget.
    snapshot_leftover: Option<(Arc<RawRows>, Range<usize>)>,
    /// The last poll's budget of rows. Transactions are chosen before the next poll's is known.
    budget_rows: usize,
    /// What the next poll may return of the log: the transactions up to this limit, or else part of one that is too large.
    poll_limit: Option<LogPollLimit>,
    must_split_transaction: bool,
}

fn size_of_piece(piece: &CdcPiece) -> usize {
    piece.rows().byte_count() + PIECE_OVERHEAD_BYTES
}

impl CdcReader {
    pub fn new(projection: CdcProjection, position: CdcPosition, is_once: bool) -> Self {
        Self {
            projection: Arc::new(projection),
            // A restored position is that of a complete checkpoint.
            acknowledged: watch::Sender::new(position.log.map_or(0, |log| log.lsn)),
            position,
            has_checkpoints: true,
            is_once,
            fetcher: None,
            decoders: None,
            first_end_of_log: None,
            is_streaming: false,
            pieces: VecDeque::new(),
            held_bytes: 0,
            open_transaction_bytes: 0,
            snapshot_leftover: None,
            budget_rows: 1,
            poll_limit: None,
            must_split_transaction: false,
        }
    }

    fn next_event(&mut self) -> Result<Option<CdcEvent>> {
        if let Some(fetcher) = &mut self.fetcher {
            return fetcher.try_next();
        }
        let spec = self.projection.spec.clone();
        let fetch = CdcFetch::new(spec, &self.position, self.has_checkpoints, self.acknowledged.subscribe());
        self.fetcher = Some(BackgroundFetcher::start(|sender| fetch.run(sender))?);
        Ok(None)
    }

    /// Takes what the fetcher has ready, up to `max_bytes` in all.
    fn refill(&mut self, max_bytes: usize) -> Result<()> {
        while self.held_bytes < max_bytes && self.held_bytes - self.open_transaction_bytes < MAX_READY_BYTES {
            let Some(event) = self.next_event()? else { break };
            match event {
                CdcEvent::Described { decoders, table } => {
                    self.decoders = Some(decoders);
                    self.position.table = Some(table);
                }
                CdcEvent::SnapshotBegun => self.begin_snapshot(),
                CdcEvent::Streaming { end_of_log } => {
                    self.first_end_of_log.get_or_insert(end_of_log);
                    self.is_streaming = true;
                }
                CdcEvent::Disconnected => self.is_streaming = false,
                CdcEvent::Rows(piece) => {
                    self.held_bytes += size_of_piece(&piece);
                    match &piece {
                        CdcPiece::Changes { position, .. } if !position.is_between_transactions() => {
                            self.open_transaction_bytes += size_of_piece(&piece);
                        }
                        _ => self.open_transaction_bytes = 0,
                    }
                    self.pieces.push_back(piece);
                }
            }
        }
        Ok(())
    }

    fn begin_snapshot(&mut self) {
        self.position.snapshots += 1;
        self.position.log = None;
        self.pieces.clear();
        self.held_bytes = 0;
        self.open_transaction_bytes = 0;
        self.snapshot_leftover = None;
    }

    fn pop_piece(&mut self) -> Option<CdcPiece> {
        let piece = self.pieces.pop_front()?;
        self.held_bytes -= size_of_piece(&piece);
        self.open_transaction_bytes = self.open_transaction_bytes.min(self.held_bytes);
        Some(piece)
    }

    fn split(
        &self,
        origin: CdcRowOrigin,
        block: Arc<RawRows>,
        rows: Range<usize>,
    ) -> Result<Box<dyn SourceSplit>> {
        let decoders =
            self.decoders.clone().ok_or_else(|| Error::internal("rows came before their table"))?;
        let snapshot_number = self.position.snapshots;
        Ok(Box::new(CdcSplit {
            projection: self.projection.clone(),
            decoders,
            origin,
            snapshot_number,
            block,
            rows,
        }))
    }

    /// Returns at most `rows_left` rows of the snapshot, and then the piece that says where the stream begins.
    fn take_snapshot_splits(&mut self, mut rows_left: usize) -> Result<Vec<Box<dyn SourceSplit>>> {
        let mut splits = Vec::new();
        while rows_left > 0 {
            if let Some((block, rows)) = self.snapshot_leftover.take() {
                let cut = rows.end.min(rows.start + rows_left);
                rows_left -= cut - rows.start;
                self.snapshot_leftover = (cut < rows.end).then(|| (block.clone(), cut..rows.end));
                splits.push(self.split(CdcRowOrigin::Snapshot, block, rows.start..cut)?);
            } else if let Some(CdcPiece::Changes { .. }) = self.pieces.front() {
                splits.extend(self.take_change_splits(1)?);
                break;
            } else if let Some(CdcPiece::Snapshot(block)) = self.pop_piece() {
                let rows = 0..block.len();
                self.snapshot_leftover = Some((Arc::new(block), rows));
            } else {
                break;
            }
        }
        Ok(splits)
    }

    /// Joins the first `piece_count` pieces, which are changes, into splits, and moves the position past them.
    fn take_change_splits(&mut self, piece_count: usize) -> Result<Vec<Box<dyn SourceSplit>>> {
        let mut splits = Vec::new();
        let mut block = RawRows::default();
        for pieces_left in (0..piece_count).rev() {
            if let Some(CdcPiece::Changes { rows, position }) = self.pop_piece() {
                block.append(&rows);
                self.position.log = Some(position);
            }
            if is_block_full(&block) || (pieces_left == 0 && !block.is_empty()) {
                let rows = 0..block.len();
                splits.push(self.split(CdcRowOrigin::Log, Arc::new(std::mem::take(&mut block)), rows)?);
            }
        }
        Ok(splits)
    }

    /// For each piece that ends a transaction: how many pieces and how many rows there are up to it, and its LSN.
    fn transaction_ends(&self) -> impl Iterator<Item = TransactionEnd> {
        let mut rows = 0;
        self.pieces.iter().enumerate().filter_map(move |(index, piece)| {
            rows += piece.rows().len();
            match piece {
                CdcPiece::Changes { position, .. } if position.is_between_transactions() => {
                    Some(TransactionEnd { pieces: index + 1, rows, lsn: position.lsn })
                }
                _ => None,
            }
        })
    }

    /// How many pieces of changes this poll returns.
    fn returnable_pieces(&self, limit: LogPollLimit) -> usize {
        if self.must_split_transaction {
            return self.pieces.len();
        }
        self.transaction_ends().take_while(|end| end.lsn <= limit.position).last().map_or(0, |end| end.pieces)
    }

    /// See [`LogReadiness::pause_position`]. A transaction that has been returned in part must be finished first.
    fn pause_position(&self) -> Option<u64> {
        if !self.is_once || self.must_split_transaction {
            return None;
        }
        let position = self.position.log?;
        let least_lsn = if position.is_between_transactions() { position.lsn } else { position.lsn + 1 };
        Some(least_lsn.max(self.first_end_of_log?))
    }

    fn has_reached_first_end_of_log(&self) -> bool {
        match (self.position.log, self.first_end_of_log) {
            (Some(position), Some(end)) => position.is_between_transactions() && position.lsn >= end,
            _ => false,
        }
    }
}

/// A place among the pieces that a reader holds.
struct TransactionEnd {
    pieces: usize,
    rows: usize,
    lsn: u64,
}

impl TransactionLogReader for CdcReader {
    fn readiness(&mut self, max_bytes: usize) -> Result<LogReadiness> {
        self.refill(max_bytes)?;
        self.must_split_transaction = self.open_transaction_bytes >= max_bytes;
        let Some(position) = self.position.log else { return Ok(LogReadiness::default()) };
        let mut ready = position.lsn;
        for end in self.transaction_ends() {
            ready = end.lsn;
            if end.rows >= self.budget_rows {
                break;
            }
        }
        Ok(LogReadiness { ready_position: Some(ready), pause_position: self.pause_position() })
    }

    fn limit_next_poll(&mut self, limit: LogPollLimit) {
        self.poll_limit = Some(limit);
    }
}

impl SourceReader for CdcReader {
    fn poll(&mut self, budget: PollBudget, _now: Millis) -> Result<PollResult> {
        // With no checkpoint to wait for, the slot advances past the rows that have been through the whole job.
        if !self.has_checkpoints {
            self.acknowledged.send_replace(self.position.log.map_or(0, |log| log.lsn));
        }
        self.budget_rows = budget.rows;
        let limit = self.poll_limit.take();
        let bytes_before = self.held_bytes;
        let splits = if self.position.log.is_none() {
            self.take_snapshot_splits(budget.rows)?
        } else {
            let piece_count = limit.map_or(0, |limit| self.returnable_pieces(limit));
            self.take_change_splits(piece_count)?
        };

        let has_more = self.snapshot_leftover.is_some()
            || self.held_bytes > self.open_transaction_bytes
            || bytes_before >= MAX_READY_BYTES
            || self.must_split_transaction;
        let status = if limit.is_some_and(|limit| limit.is_last) {
            InputStatus::Paused
        } else if has_more && !splits.is_empty() {
            InputStatus::Backlog
        } else {
            InputStatus::CaughtUp
        };
        let partitions = vec![PARTITION.into()];
        Ok(PollResult {
            splits,
            status,
            partitions,
            statistics_watermark: Watermark::START,
            fraction_read: None,
        })
    }

    fn checkpoint(&mut self, _snapshot: &mut StateSnapshot) -> Result<Value> {
        serde_json::to_value(&self.position).map_err(|error| Error::internal(error.to_string()))
    }

    fn is_caught_up(&self, _partition: &str) -> bool {
        let has_rows = self.pieces.iter().any(|piece| !piece.rows().is_empty());
        self.is_streaming && self.has_reached_first_end_of_log() && !has_rows
    }

    fn disable_checkpoints(&mut self) {
        self.has_checkpoints = false;
    }

    fn notify_committed(&mut self, position: &Value) {
        if let Ok(CdcPosition { log: Some(committed), .. }) = CdcPosition::deserialize(position) {
            self.acknowledged.send_replace(committed.lsn);
        }
    }

    fn as_log_reader(&mut self) -> Option<&mut dyn TransactionLogReader> {
        Some(self)
    }
}

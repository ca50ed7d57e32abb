//! Receives the rows of a query by binary `COPY`, in blocks that can be decoded in parallel.

use std::pin::Pin;

use futures::TryStreamExt;
use tokio_postgres::{Client, CopyOutStream};

use super::connection::ServerResult;
use super::value::{COPY_HEADER, COPY_TRAILER, RawRows};
use crate::chunk::CHUNK_ROWS;

/// A block ends at [`CHUNK_ROWS`] rows, or with the row that takes it past this size.
const BLOCK_BYTES: usize = 1 << 20;

/// Whether `rows` are enough for one block.
pub fn is_block_full(rows: &RawRows) -> bool {
    rows.len() >= CHUNK_ROWS || rows.byte_count() >= BLOCK_BYTES
}

/// The result of a running query.
pub struct CopyOut {
    /// The server sends each row as a message of its own.
    messages: Pin<Box<CopyOutStream>>,
    is_first_message: bool,
    has_ended: bool,
}

impl CopyOut {
    pub async fn start(client: &Client, query: &str) -> ServerResult<Self> {
        let messages = client.copy_out(&format!("COPY ({query}) TO STDOUT (FORMAT binary)")).await?;
        Ok(Self { messages: Box::pin(messages), is_first_message: true, has_ended: false })
    }

    /// `None` after the last row.
    pub async fn next_block(&mut self) -> ServerResult<Option<RawRows>> {
        let mut rows = RawRows::default();
        while !self.has_ended && !is_block_full(&rows) {
            let Some(message) = self.messages.try_next().await? else {
                self.has_ended = true;
                break;
            };
            let mut row = &message[..];
            if std::mem::take(&mut self.is_first_message) {
                row = row.strip_prefix(COPY_HEADER).unwrap_or(row);
            }
            if !row.is_empty() && row != COPY_TRAILER {
                rows.push_row(row);
            }
        }
        Ok((!rows.is_empty()).then_some(rows))
    }
}

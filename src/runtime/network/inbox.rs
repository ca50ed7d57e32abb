//! Queues the messages that a process has received until its threads ask for them.
//!
//! An inbox always takes a message at once, so that no sender waits for a busy receiver and the job cannot deadlock.
//! Bodies over the memory budget go to disk. Once the inbox is closed, every wait for a message ends with that error.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt8Array};
use arrow::buffer::Buffer;
use arrow::datatypes::UInt8Type;
use parking_lot::{Condvar, Mutex};

use super::message::{Channel, Message, ProcessId, decode_message, unreadable_message_error};
use crate::error::RemoteError;
use crate::state::{MemoryBudget, Run};
use crate::{Error, Result};

/// The messages that have come to one process. The default is the inbox of a driver without workers.
#[derive(Default)]
pub struct Inbox {
    /// The process that the inbox belongs to.
    pub(super) process: ProcessId,
    /// The URL of each worker of the job.
    pub(super) worker_urls: Vec<String>,
    state: Mutex<InboxState>,
    /// Signalled when a message arrives or the inbox is closed.
    state_changed: Condvar,
    /// There is no limit until it is set.
    memory_budget: OnceLock<MemoryBudget>,
    /// The size of the bodies that are in memory, queued or not.
    body_bytes: Arc<AtomicUsize>,
}

/// The part of an [`Inbox`] that is behind its lock.
#[derive(Default)]
struct InboxState {
    /// By sender and channel.
    queues: HashMap<(ProcessId, Channel), VecDeque<QueuedMessage>>,
    close_cause: Option<Error>,
}

/// A message that has been received, and whose content has not been parsed yet.
pub(super) struct QueuedMessage {
    /// JSON.
    pub content: Buffer,
    pub body: MessageBody,
}

/// The body of a received message. It is on disk if the inbox was over its budget when it arrived.
pub struct MessageBody {
    /// A run with one column, and a row for each byte.
    bytes: Run,
    /// The inbox's total, and how much of it this body accounts for until it is dropped.
    inbox_body_bytes: Arc<AtomicUsize>,
    bytes_in_memory: usize,
}

impl MessageBody {
    /// Copies a range of the body. The copy does not keep the rest alive.
    pub fn read(&self, range: Range<usize>) -> Result<Buffer> {
        let rows = self.bytes.read(range)?;
        Ok(Buffer::from_slice_ref(rows.column(0).as_primitive::<UInt8Type>().values()))
    }
}

impl Drop for MessageBody {
    fn drop(&mut self) {
        self.inbox_body_bytes.fetch_sub(self.bytes_in_memory, Ordering::Relaxed);
    }
}

impl Inbox {
    pub fn new(process: ProcessId, worker_urls: Vec<String>) -> Arc<Self> {
        Arc::new(Self { process, worker_urls, ..Self::default() })
    }

    /// Queues the message in `bytes`. A message that cannot be read, or that reports a worker's failure, closes the inbox.
    pub fn deliver(&self, bytes: &Buffer) {
        if let Err(error) = self.enqueue(bytes) {
            self.close(error);
        }
    }

    /// Ends every present and future wait with `cause`. The first cause stays.
    pub fn close(&self, cause: Error) {
        self.state.lock().close_cause.get_or_insert(cause);
        self.state_changed.notify_all();
    }

    /// The error that closed the inbox, if it is closed.
    pub(super) fn close_cause(&self) -> Option<Error> {
        self.state.lock().close_cause.clone()
    }

    /// The first budget that is set stays.
    pub(super) fn set_memory_budget(&self, budget: MemoryBudget) {
        self.memory_budget.get_or_init(|| budget);
    }

    #[cfg(test)]
    pub(super) fn body_bytes_in_memory(&self) -> usize {
        self.body_bytes.load(Ordering::Relaxed)
    }

    /// Waits for the next message from a process on a channel.
    pub(super) fn wait_for_message(&self, from: ProcessId, channel: Channel) -> Result<QueuedMessage> {
        let mut state = self.state.lock();
        loop {
            if let Some(cause) = &state.close_cause {
                return Err(cause.clone());
            }
            if let Some(message) = state.queues.get_mut(&(from, channel)).and_then(VecDeque::pop_front) {
                return Ok(message);
            }
            self.state_changed.wait(&mut state);
        }
    }

    fn enqueue(&self, bytes: &Buffer) -> Result<()> {
        let Message { envelope, content, body } = decode_message(bytes)?;
        if envelope.to != self.process {
            let message = format!("a message for process {} came to process {}", envelope.to, self.process);
            return Err(Error::internal(message));
        }
        if envelope.channel == Channel::Failure {
            let error: RemoteError = serde_json::from_slice(content).map_err(unreadable_message_error)?;
            return Err(error.into_error(self.worker_url(envelope.from)?));
        }
        let message =
            QueuedMessage { content: Buffer::from_slice_ref(content), body: self.store_body(body)? };
        self.state.lock().queues.entry((envelope.from, envelope.channel)).or_default().push_back(message);
        self.state_changed.notify_all();
        Ok(())
    }

    fn worker_url(&self, worker: ProcessId) -> Result<&String> {
        let url = worker.checked_sub(1).and_then(|index| self.worker_urls.get(index));
        url.ok_or_else(|| unreadable_message_error("it has no sender"))
    }

    /// Keeps a body in memory, or spills it if the inbox is already over its budget.
    fn store_body(&self, body: Buffer) -> Result<MessageBody> {
        let mut bytes_in_memory = body.len();
        let column: ArrayRef = Arc::new(UInt8Array::new(body.into(), None));
        let mut bytes = Run::uncompacted(RecordBatch::try_from_iter([("bytes", column)])?);
        if let Some(budget) = self.memory_budget.get()
            && bytes_in_memory > 0
            && self.body_bytes.load(Ordering::Relaxed) > budget.bytes
        {
            bytes.spill(&budget.disk)?;
            bytes_in_memory = 0;
        }
        self.body_bytes.fetch_add(bytes_in_memory, Ordering::Relaxed);
        Ok(MessageBody { bytes, inbox_body_bytes: self.body_bytes.clone(), bytes_in_memory })
    }
}

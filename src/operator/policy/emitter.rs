//! Holds the rows and keys of a policy window, and turns the windows that fire or are evicted into output.

use arrow::datatypes::SchemaRef;

use super::key_dictionary::KeyDictionary;
use super::log::AppendLog;
use super::membership::{Firing, WindowListener};
use super::output::{FiringBatch, FiringOutput};
use crate::Result;
use crate::chunk::CHUNK_ROWS;
use crate::operator::{Downstream, RejectReason};

/// Hands out `window_id`s. Each parallel instance of the operator takes every `parallelism`th id, so they are unique.
pub(super) struct WindowIds {
    pub next: i64,
    partition: i64,
    parallelism: i64,
}

impl WindowIds {
    pub fn new(partition: usize, parallelism: usize) -> Self {
        Self { next: 1 + partition as i64, partition: partition as i64, parallelism: parallelism as i64 }
    }

    fn take(&mut self) -> i64 {
        let id = self.next;
        self.next += self.parallelism;
        id
    }

    /// Takes the next id of one instance in a checkpoint. Every instance is given all of them and continues from
    /// the largest, so the ids of a key keep growing wherever the key has moved.
    pub fn restore(&mut self, checkpointed_next: i64) {
        self.next = self.next.max(checkpointed_next + self.partition);
    }
}

/// Collects firings and evicted rows, and emits them in batches through the output `O`.
pub(super) struct FiringEmitter<O> {
    pub log: AppendLog,
    pub keys: KeyDictionary,
    pub output: O,
    pub window_ids: WindowIds,
    /// The columns of the log that a rejected row shows.
    user_columns: Vec<usize>,
    /// The key id of each firing that `output` has not yet flushed.
    pending_key_ids: Vec<u32>,
    /// The `window_id` of each of those firings.
    pending_window_ids: Vec<i64>,
    /// The numbers of evicted rows that have not yet been rejected.
    evicted_rows: Vec<u32>,
}

impl<O: FiringOutput> FiringEmitter<O> {
    /// The first `user_columns` of `log_schema` are the user's.
    pub fn new(
        log_schema: SchemaRef,
        key_schema: SchemaRef,
        user_columns: usize,
        output: O,
        window_ids: WindowIds,
    ) -> Result<Self> {
        Ok(Self {
            log: AppendLog::new(log_schema),
            keys: KeyDictionary::new(key_schema)?,
            output,
            window_ids,
            user_columns: (0..user_columns).collect(),
            pending_key_ids: Vec::new(),
            pending_window_ids: Vec::new(),
            evicted_rows: Vec::new(),
        })
    }

    /// A listener that collects windows here, and emits to `out` whenever a batch is full.
    pub fn listener<'a>(&'a mut self, out: &'a mut dyn Downstream) -> impl WindowListener {
        EmittingListener { emitter: self, out }
    }

    /// Emits the pending firings, and rejects the evicted rows.
    pub fn flush(&mut self, out: &mut dyn Downstream) -> Result<()> {
        if !self.pending_window_ids.is_empty() {
            let firings = FiringBatch {
                log: &self.log,
                keys: &self.keys,
                key_ids: &self.pending_key_ids,
                window_ids: &self.pending_window_ids,
            };
            self.output.flush(&firings, out)?;
            self.pending_key_ids.clear();
            self.pending_window_ids.clear();
        }
        for rows in self.evicted_rows.chunks(CHUNK_ROWS) {
            out.reject(RejectReason::Evicted, &self.log.gather(rows, &self.user_columns)?.into())?;
        }
        self.evicted_rows.clear();
        Ok(())
    }

    pub fn memory_bytes(&self) -> usize {
        self.log.memory_bytes() + self.keys.memory_bytes() + self.output.memory_bytes()
    }
}

/// Joins an emitter with the downstream that it flushes to, for one call into the policies.
struct EmittingListener<'a, O> {
    emitter: &'a mut FiringEmitter<O>,
    out: &'a mut dyn Downstream,
}

impl<O: FiringOutput> WindowListener for EmittingListener<'_, O> {
    #[inline]
    fn fire(&mut self, window: Firing<'_>) -> Result<()> {
        let emitter = &mut *self.emitter;
        emitter.pending_key_ids.push(window.key as u32);
        emitter.pending_window_ids.push(emitter.window_ids.take());
        let is_batch_full = emitter.output.add(window);
        if is_batch_full {
            emitter.flush(self.out)?;
        }
        Ok(())
    }

    fn discard(&mut self, window: Firing<'_>) {
        window.append_last_rows(window.len, &mut self.emitter.evicted_rows);
    }
}

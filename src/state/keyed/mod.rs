//! Keyed state: for each key a list of rows, read and changed a batch at a time.
//!
//! Rows lie in a [`RowLog`] in the order in which they came. An index leads from the hash of a key to its
//! rows, and is rebuilt on a restore. Either moves to disk on its own, the rows first.

mod bloom_filter;
mod disk_index;
mod equal;
mod index;
mod indexed_log;
mod row_log;
#[cfg(all(test, feature = "sql"))]
mod size_tests;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

pub use self::equal::equal_rows;
use super::{SpillDisk, StateSnapshot};
use crate::Result;
use crate::chunk::{concat_rows, new_batch, take_rows};
use crate::time::Millis;
pub use indexed_log::FoundRows;
use indexed_log::IndexedLog;
pub use row_log::{RowLog, RowPosition};

/// In each micro-batch it takes [`Self::expire`], then any reads and changes, then [`Self::compact`].
pub struct KeyedState {
    rows: IndexedLog,
    expiry: Option<Expiry>,
}

/// When each key was last touched.
struct Expiry {
    ttl: Duration,
    now: Millis,
    /// One row for each key: the key, then the time.
    touches: IndexedLog,
    /// The keys of this micro-batch, with repeats.
    touched: Vec<RecordBatch>,
}

impl KeyedState {
    /// A store has this many of a snapshot's table numbers, so `table / TABLES` is its own number.
    pub const TABLE_COUNT: usize = 2 * RowLog::TABLES;

    /// `number` tells apart the stores of one operator. `key` is the columns of `schema` that rows are
    /// found by, and by which they were sent to this partition. A null is a value like any other.
    pub fn new(number: usize, schema: SchemaRef, key: Vec<usize>, ttl: Option<Duration>) -> Self {
        let owner = key.clone();
        Self::partitioned_by(number, schema, key, &owner, ttl)
    }

    /// As [`Self::new`], for rows that were sent here by only these of the key's columns.
    pub fn partitioned_by(
        number: usize,
        schema: SchemaRef,
        key: Vec<usize>,
        owner: &[usize],
        ttl: Option<Duration>,
    ) -> Self {
        let expiry = ttl.map(|ttl| {
            let fields = key.iter().map(|column| schema.field(*column).clone());
            let fields: Vec<_> = fields.chain([Field::new("touched", DataType::Int64, true)]).collect();
            let owner = owner.iter().filter_map(|column| key.iter().position(|own| own == column)).collect();
            let log = RowLog::new(number * 2 + 1, Arc::new(Schema::new(fields)), owner, Some(key.len()));
            let touches = IndexedLog::new(log, (0..key.len()).collect());
            Expiry { ttl, now: Millis::default(), touches, touched: Vec::new() }
        });
        Self { rows: IndexedLog::new(RowLog::new(number * 2, schema, owner.to_vec(), None), key), expiry }
    }

    /// Makes its rows fall due at the time in this column.
    pub fn with_due_time(mut self, time: usize) -> Self {
        self.rows.log.time = Some(time);
        self
    }

    /// Removes and returns the first few of the rows that are due by `time`.
    pub fn take_due_batch(&mut self, time: i64) -> Result<Option<RecordBatch>> {
        self.rows.log.take_some_due(time)
    }

    /// Sets the clock, and forgets the keys that were last touched the time to live ago or earlier.
    pub fn expire(&mut self, now: Millis) -> Result<()> {
        let Some(expiry) = self.expiry.as_mut().filter(|expiry| expiry.now != now) else { return Ok(()) };
        expiry.now = now;
        expiry.record()?;
        let cutoff = now.0.saturating_sub(Millis(0).after(expiry.ttl).0);
        while let Some(due) = expiry.touches.log.take_some_due(cutoff)? {
            let found = self.rows.find(&due.columns()[..due.num_columns() - 1], due.num_rows())?;
            self.rows.log.remove(found.positions);
        }
        Ok(())
    }

    /// The rows of each of `keys` keys, whose columns have the types of the store's. A key that is given
    /// twice has its rows copied twice.
    pub fn find(&mut self, key: &[ArrayRef], keys: usize) -> Result<FoundRows> {
        self.rows.find(key, keys)
    }

    /// For each key, false if it surely has no rows. `None` if that is no cheaper to tell than to find them.
    pub fn may_contain(&mut self, key: &[ArrayRef], keys: usize) -> Result<Option<BooleanBuffer>> {
        self.rows.may_hold(key, keys)
    }

    /// Adds each row to the end of its key's list, and touches the key.
    pub fn append(&mut self, rows: &RecordBatch) -> Result<()> {
        self.touch(rows.project(&self.rows.key)?.columns(), rows.num_rows())?;
        self.rows.append(rows)
    }

    /// Removes rows that were found since the last [`Self::compact`]. It touches no key.
    pub fn remove(&mut self, places: impl IntoIterator<Item = RowPosition>) {
        self.rows.log.remove(places);
    }

    /// Starts the time to live of these keys anew.
    pub fn touch(&mut self, key: &[ArrayRef], keys: usize) -> Result<()> {
        if let Some(expiry) = self.expiry.as_mut().filter(|_| keys > 0) {
            let schema = Arc::new(expiry.touches.log.schema().project(&expiry.touches.key)?);
            expiry.touched.push(new_batch(&schema, key.to_vec(), keys)?);
        }
        Ok(())
    }

    /// Ends a micro-batch: it frees the room of removed rows, after which no [`RowPosition`] holds.
    pub fn compact(&mut self) -> Result<()> {
        if let Some(expiry) = &mut self.expiry {
            expiry.record()?;
            expiry.touches.compact()?;
        }
        self.rows.compact()
    }

    /// All the rows in the order in which they were appended, some at a time.
    pub fn scan(&self) -> impl Iterator<Item = Result<RecordBatch>> {
        self.rows.log.scan()
    }

    pub fn checkpoint(&mut self, snapshot: &mut StateSnapshot) -> Result<()> {
        if let Some(expiry) = &mut self.expiry {
            expiry.touches.log.checkpoint(snapshot)?;
        }
        self.rows.log.checkpoint(snapshot)
    }

    /// Takes a run of its own, and passes over those of the operator's other stores.
    pub fn restore(&mut self, table: usize, rows: &RecordBatch) -> Result<()> {
        if let Some(expiry) = &mut self.expiry
            && let Some(touches) = expiry.touches.log.restored(table, rows)?
        {
            return expiry.touches.append(&touches);
        }
        match self.rows.log.restored(table, rows)? {
            // Touches come first, so with none the time to live is new, and starts at the next clock.
            Some(rows) if self.expiry.as_ref().is_some_and(|expiry| expiry.touches.log.is_empty()) => {
                self.append(&rows)
            }
            Some(rows) => self.rows.append(&rows),
            None => Ok(()),
        }
    }

    /// The memory that it takes.
    pub fn memory_bytes(&self) -> usize {
        self.rows.bytes() + self.expiry.as_ref().map_or(0, |expiry| expiry.touches.bytes())
    }

    /// Moves state to disk until it takes at most `target` bytes, or little more than two for each row.
    pub fn spill(&mut self, target: usize, disk: &SpillDisk) -> Result<()> {
        Self::spill_all([self], target, disk)
    }

    /// Spills the stores of one operator, each by the same share of what it takes.
    pub fn spill_all<'a>(
        stores: impl IntoIterator<Item = &'a mut Self>,
        target: usize,
        disk: &SpillDisk,
    ) -> Result<()> {
        let mut tables = Vec::new();
        for store in stores {
            tables.push(&mut store.rows);
            tables.extend(store.expiry.as_mut().map(|expiry| &mut expiry.touches));
        }
        let held = tables.iter().map(|table| table.bytes()).sum::<usize>().max(1);
        tables.into_iter().try_for_each(|table| {
            table.spill((target as u128 * table.bytes() as u128 / held as u128) as usize, disk)
        })
    }
}

impl Expiry {
    fn record(&mut self) -> Result<()> {
        if self.touched.is_empty() {
            return Ok(());
        }
        let keys = concat_rows(&std::mem::take(&mut self.touched))?;
        let keys = take_rows(&keys, &self.touches.firsts(&keys)?.into())?;
        let earlier = self.touches.find(keys.columns(), keys.num_rows())?;
        self.touches.log.remove(earlier.positions);
        let times: ArrayRef = Arc::new(Int64Array::from_value(self.now.0, keys.num_rows()));
        let columns = keys.columns().iter().cloned().chain([times]).collect();
        self.touches.append(&new_batch(self.touches.log.schema(), columns, keys.num_rows())?)
    }
}

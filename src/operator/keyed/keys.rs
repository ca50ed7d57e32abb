//! The distinct keys among the rows of a micro-batch.

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;

use crate::Result;
use crate::hash::KeyInterner;
use crate::state::keyed::{FoundRows, KeyedState};

/// The distinct keys of some rows, numbered from 0 in the order of their first appearance.
pub struct DistinctKeys {
    /// The key columns, with one row for each distinct key.
    pub columns: Vec<ArrayRef>,
    /// The number of distinct keys. It is a field because the key may have no columns.
    pub len: usize,
    /// For each of the original rows, the number of its key.
    pub row_keys: Vec<usize>,
}

impl DistinctKeys {
    /// Finds the distinct values of `key_columns` in `batches`, of which there must be at least one.
    pub fn from_batches<'a>(
        batches: impl IntoIterator<Item = &'a RecordBatch>,
        key_columns: &[usize],
    ) -> Result<Self> {
        let mut batches = batches.into_iter().peekable();
        let mut key_types = Vec::new();
        if let Some(first) = batches.peek() {
            key_types.extend(key_columns.iter().map(|column| first.column(*column).data_type().clone()));
        }
        let mut interner = KeyInterner::new(key_types)?;
        let mut row_keys = Vec::new();
        let mut keys_of_batch = Vec::new();
        for batch in batches {
            interner.intern(batch.project(key_columns)?.columns(), batch.num_rows(), &mut keys_of_batch)?;
            row_keys.extend_from_slice(&keys_of_batch);
        }
        Ok(Self { len: interner.len(), columns: interner.take_keys()?, row_keys })
    }

    /// Looks up the stored rows of each key.
    pub fn find_in(&self, state: &mut KeyedState) -> Result<FoundRows> {
        state.find(&self.columns, self.len)
    }

    /// The key columns for the keys with these numbers.
    pub fn take(&self, keys: &UInt32Array) -> Result<Vec<ArrayRef>> {
        Ok(self.columns.iter().map(|column| take(column, keys, None)).collect::<Result<_, _>>()?)
    }
}

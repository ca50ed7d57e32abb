//! The different keys among the rows of a micro-batch.

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;

use crate::Result;
use crate::hash::key_interner::KeyInterner;
use crate::state::keyed::{FoundRows, KeyedState};

/// Numbered in the order in which they first appear.
pub struct DistinctKeys {
    pub columns: Vec<ArrayRef>,
    pub len: usize,
    /// The key of each row.
    pub row_keys: Vec<usize>,
}

impl DistinctKeys {
    /// `key` is columns of each of the batches, of which there is at least one.
    pub fn from_batches<'a>(
        batches: impl IntoIterator<Item = &'a RecordBatch>,
        key: &[usize],
    ) -> Result<Self> {
        let mut batches = batches.into_iter().peekable();
        let types =
            batches.peek().into_iter().flat_map(|first| key.iter().map(|at| first.column(*at).data_type()));
        let mut groups = KeyInterner::new(types.cloned())?;
        let (mut of_rows, mut assigned) = (Vec::new(), Vec::new());
        for batch in batches {
            groups.intern(batch.project(key)?.columns(), batch.num_rows(), &mut assigned)?;
            of_rows.extend_from_slice(&assigned);
        }
        Ok(Self { len: groups.len(), columns: groups.take_keys()?, row_keys: of_rows })
    }

    pub fn find_in(&self, store: &mut KeyedState) -> Result<FoundRows> {
        store.find(&self.columns, self.len)
    }

    /// The columns of the keys with these numbers.
    pub fn take(&self, keys: &UInt32Array) -> Result<Vec<ArrayRef>> {
        Ok(self.columns.iter().map(|column| take(column, keys, None)).collect::<Result<_, _>>()?)
    }
}

/// The rows of each key, in their order.
pub struct Members {
    rows: Vec<u32>,
    starts: Vec<usize>,
}

impl Members {
    /// `of_rows` holds the key of each row from the row `first` on.
    pub fn new(of_rows: &[usize], keys: usize, first: usize) -> Self {
        let mut starts = vec![0; keys + 1];
        of_rows.iter().for_each(|key| starts[*key] += 1);
        (1..=keys).for_each(|key| starts[key] += starts[key - 1]);
        let mut rows = vec![0; of_rows.len()];
        for (row, key) in of_rows.iter().enumerate().rev() {
            starts[*key] -= 1;
            rows[starts[*key]] = (first + row) as u32;
        }
        Self { rows, starts }
    }

    pub fn of(&self, key: usize) -> &[u32] {
        &self.rows[self.starts[key]..self.starts[key + 1]]
    }
}

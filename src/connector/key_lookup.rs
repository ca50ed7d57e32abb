//! What a source implements if a lookup join can ask it for the rows of some keys, and need not read it whole.

use std::fmt::Debug;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch};

use crate::Result;

/// A table that can be queried by key.
pub trait KeyLookupTable: Debug + Send + Sync {
    /// `None` if every chunk asks the table anew.
    fn cache_options(&self) -> Option<LookupCacheOptions>;

    /// Creates a client that finds rows by the `key` columns, and returns their `columns`. Both are indices into the
    /// source's schema. No server is touched before the first fetch.
    fn client(&self, key: &[usize], columns: &[usize]) -> Result<Box<dyn KeyLookupClient>>;
}

/// One partition's connection to a [`KeyLookupTable`]. It runs on the compute pool, and blocks.
pub trait KeyLookupClient: Send {
    /// Finds the rows of distinct `keys`, which have no nulls. A key's type is that of its column, or a wider one.
    /// With no keys, no server is asked.
    fn fetch(&mut self, keys: &[ArrayRef]) -> Result<LookedUpRows>;
}

/// The rows that have some keys. They may include rows that only the table's own equality matches.
pub struct LookedUpRows {
    pub rows: RecordBatch,
    /// For each row the index of its key, in ascending order.
    pub key_indices: Vec<u32>,
}

/// The limits of Flink's partial lookup cache.
#[derive(Clone, Copy, Debug)]
pub struct LookupCacheOptions {
    /// For each partition. A key that has no rows counts as one.
    pub max_rows: Option<usize>,
    pub expire_after_write: Option<Duration>,
    pub expire_after_access: Option<Duration>,
    pub caches_missing_keys: bool,
}

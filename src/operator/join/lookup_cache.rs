//! Flink's partial lookup cache: the rows of the keys that were looked up lately.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take_arrays;
use arrow::row::{OwnedRow, RowConverter, SortField};
use foldhash::HashMap;

use crate::Result;
use crate::chunk::new_batch;
use crate::connector::{KeyLookupClient, LookedUpRows, LookupCacheOptions};
use crate::time::Millis;

/// Expired entries are removed when the cache has doubled, and holds at least this many rows.
const MIN_ROWS_TO_SWEEP: usize = 1024;

/// One partition's cache. It is not checkpointed.
pub struct LookupCache {
    options: LookupCacheOptions,
    /// By the key in Arrow's row format.
    entries: HashMap<Box<[u8]>, LookupCacheEntry>,
    /// The sum of the entries' weights, now and after the last sweep.
    weight: usize,
    swept_weight: usize,
    /// Counts the keys that have been asked for, which orders the entries by their last use.
    uses: u64,
    /// Made by the first fetch. An `OwnedRow` fits only the converter that made it.
    table_converter: Option<RowConverter>,
}

struct LookupCacheEntry {
    rows: Vec<OwnedRow>,
    written: Millis,
    accessed: Millis,
    last_use: u64,
}

impl LookupCacheEntry {
    fn weight(&self) -> usize {
        self.rows.len().max(1)
    }

    fn is_expired(&self, options: &LookupCacheOptions, now: Millis) -> bool {
        options.expire_after_write.is_some_and(|ttl| now >= self.written.after(ttl))
            || options.expire_after_access.is_some_and(|ttl| now >= self.accessed.after(ttl))
    }
}

fn row_converter(columns: &[ArrayRef]) -> Result<RowConverter> {
    Ok(RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect())?)
}

impl LookupCache {
    pub fn new(options: LookupCacheOptions) -> Self {
        Self {
            options,
            entries: HashMap::default(),
            weight: 0,
            swept_weight: 0,
            uses: 0,
            table_converter: None,
        }
    }

    /// The rows of distinct `keys`. Those that are not cached are fetched from `client` together.
    pub fn fetch(
        &mut self,
        keys: &[ArrayRef],
        client: &mut dyn KeyLookupClient,
        now: Millis,
    ) -> Result<LookedUpRows> {
        let encoded_keys = row_converter(keys)?.convert_columns(keys)?;

        let is_missing = |key: &u32| {
            let entry = self.entries.get(encoded_keys.row(*key as usize).data());
            entry.is_none_or(|entry| entry.is_expired(&self.options, now))
        };
        let missing: UInt32Array = (0..encoded_keys.num_rows() as u32).filter(is_missing).collect();
        let fetched = client.fetch(&take_arrays(keys, &missing, None)?)?;
        let table_converter = match self.table_converter.take() {
            Some(converter) => converter,
            None => row_converter(fetched.rows.columns())?,
        };
        let table_converter = &*self.table_converter.insert(table_converter);
        let fetched_rows = table_converter.convert_columns(fetched.rows.columns())?;
        let mut fetched_rows = fetched_rows.iter().zip(&fetched.key_indices).peekable();
        for (index, key) in (0_u32..).zip(missing.values()) {
            let rows = std::iter::from_fn(|| fetched_rows.next_if(|(_, of_key)| **of_key == index));
            let entry = LookupCacheEntry {
                rows: rows.map(|(row, _)| row.owned()).collect(),
                written: now,
                accessed: now,
                last_use: 0,
            };
            let key = encoded_keys.row(*key as usize).data();
            self.weight -= self.entries.remove(key).map_or(0, |expired| expired.weight());
            if self.options.caches_missing_keys || !entry.rows.is_empty() {
                self.weight += entry.weight();
                self.entries.insert(key.into(), entry);
            }
        }

        let mut rows = table_converter.empty_rows(0, 0);
        let mut key_indices = Vec::new();
        for (index, key) in (0_u32..).zip(&encoded_keys) {
            let Some(entry) = self.entries.get_mut(key.data()) else { continue };
            self.uses += 1;
            entry.last_use = self.uses;
            entry.accessed = now;
            entry.rows.iter().for_each(|row| rows.push(row.row()));
            key_indices.resize(rows.num_rows(), index);
        }
        let rows =
            new_batch(fetched.rows.schema_ref(), table_converter.convert_rows(&rows)?, key_indices.len())?;
        self.evict(now);
        Ok(LookedUpRows { rows, key_indices })
    }

    /// Removes the expired entries now and then. If the cache is too large, removes the least recently used too, and a
    /// tenth more than it must, so that the next chunk need not sort them again.
    fn evict(&mut self, now: Millis) {
        let max_rows = self.options.max_rows.unwrap_or(usize::MAX);
        if self.weight <= max_rows.min((2 * self.swept_weight).max(MIN_ROWS_TO_SWEEP)) {
            return;
        }
        self.entries.retain(|_, entry| !entry.is_expired(&self.options, now));
        self.weight = self.entries.values().map(LookupCacheEntry::weight).sum();
        if self.weight > max_rows {
            let mut uses: Vec<(u64, usize)> =
                self.entries.values().map(|entry| (entry.last_use, entry.weight())).collect();
            uses.sort_unstable();
            let mut last_evicted_use = 0;
            for (last_use, weight) in uses {
                if self.weight <= max_rows - max_rows / 10 {
                    break;
                }
                self.weight -= weight;
                last_evicted_use = last_use;
            }
            self.entries.retain(|_, entry| entry.last_use > last_evicted_use);
        }
        self.swept_weight = self.weight;
    }
}

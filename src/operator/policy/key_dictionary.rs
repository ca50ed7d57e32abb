//! Gives each key of a policy window (`TUMBLE_BY` or `SLIDE_BY`) a dense id, and finds the key of an id again.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;

use super::log::AppendLog;
use crate::Result;
use crate::chunk::{CHUNK_ROWS, new_batch, take_rows};
use crate::float::canonicalize_floats;
use crate::hash::KeyInterner;

/// A two-way map between keys and ids, which count from 0 in the order in which the keys first appear.
pub struct KeyDictionary {
    interner: KeyInterner,
    /// The key of each id, as the row with that number.
    keys: AppendLog,
}

impl KeyDictionary {
    /// `schema` has the key's columns.
    pub fn new(schema: SchemaRef) -> Result<Self> {
        let interner = KeyInterner::new(schema.fields().iter().map(|field| field.data_type().clone()))?;
        Ok(Self { interner, keys: AppendLog::new(schema) })
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.interner.len()
    }

    pub fn memory_bytes(&self) -> usize {
        self.interner.memory_bytes() + self.keys.memory_bytes()
    }

    /// Returns the id of each row of `keys`, and adds the keys that are new.
    pub fn intern(&mut self, keys: &RecordBatch) -> Result<Vec<usize>> {
        let first_new_id = self.len();
        let mut ids = Vec::new();
        self.interner.intern(keys.columns(), keys.num_rows(), &mut ids)?;
        let mut rows_of_new_keys = Vec::new();
        for (row, id) in ids.iter().enumerate() {
            if *id == first_new_id + rows_of_new_keys.len() {
                rows_of_new_keys.push(row as u32);
            }
        }
        let new_keys = take_rows(keys, &rows_of_new_keys.into())?;
        let columns = new_keys.columns().iter().map(canonicalize_floats).collect();
        self.keys.append(&new_batch(new_keys.schema_ref(), columns, new_keys.num_rows())?)?;
        Ok(ids)
    }

    /// The columns of the keys with these ids.
    pub fn key_columns(&self, ids: &[u32]) -> Result<Vec<ArrayRef>> {
        Ok(self.key_batch(ids)?.columns().to_vec())
    }

    fn key_batch(&self, ids: &[u32]) -> Result<RecordBatch> {
        let all_columns: Vec<usize> = (0..self.keys.schema().fields().len()).collect();
        self.keys.gather(ids, &all_columns)
    }

    /// Keeps only the keys with these ids. Each key's new id is its index in `ids`.
    pub fn retain(&mut self, ids: &[u32]) -> Result<()> {
        let mut retained = Self::new(self.keys.schema().clone())?;
        for ids in ids.chunks(CHUNK_ROWS) {
            retained.intern(&self.key_batch(ids)?)?;
        }
        *self = retained;
        Ok(())
    }
}

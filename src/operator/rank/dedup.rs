//! Passes on the first row of each key, and drops the others.

use std::time::Duration;

use arrow::array::BooleanArray;
use arrow::datatypes::SchemaRef;

use crate::Result;
use crate::chunk::{Chunk, new_batch};
use crate::operator::Downstream;
use crate::operator::changelog::changes::{batches, rows_where};
use crate::operator::keyed::KeyedOperator;
use crate::operator::keyed::keys::DistinctKeys;
use crate::state::keyed::KeyedState;

pub struct DedupKeepFirst {
    pub key: Vec<usize>,
    /// Of the key alone, which is all that it keeps.
    pub key_schema: SchemaRef,
    pub ttl: Option<Duration>,
}

impl KeyedOperator for DedupKeepFirst {
    fn create_state(&self) -> Vec<KeyedState> {
        vec![KeyedState::new(0, self.key_schema.clone(), (0..self.key.len()).collect(), self.ttl)]
    }

    /// As in Flink, a row that is dropped does not touch its key.
    fn process_micro_batch(
        &self,
        stores: &mut [KeyedState],
        chunks: Vec<(usize, Chunk)>,
        out: &mut dyn Downstream,
    ) -> Result<()> {
        if chunks.is_empty() {
            return Ok(());
        }
        let keys = DistinctKeys::from_batches(batches(&chunks), &self.key)?;
        let found = keys.find_in(&mut stores[0])?;
        let mut unseen: Vec<bool> = (0..keys.len).map(|key| found.rows_of_key(key).is_empty()).collect();
        let new = rows_where(keys.len, |key| unseen[key]);
        stores[0].append(&new_batch(&self.key_schema, keys.take(&new)?, new.len())?)?;
        let mut firsts = keys.row_keys.iter().map(|key| std::mem::take(&mut unseen[*key]));
        chunks.iter().try_for_each(|(_, chunk)| {
            out.emit(chunk.filter(&BooleanArray::from_iter(firsts.by_ref().take(chunk.len())))?)
        })
    }
}

//! The half of an updating aggregate after the exchange: one row of states and results for each group.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{FieldRef, Int64Type, Schema, SchemaRef};

use super::recompute::Recompute;
use crate::Result;
use crate::chunk::{Chunk, concat_rows, new_batch, take_rows};
use crate::operator::Downstream;
use crate::operator::aggregate::Aggregation;
use crate::operator::changelog::changes::{batches, emit_pairs, rows_where};
use crate::operator::keyed::KeyedOperator;
use crate::operator::keyed::keys::DistinctKeys;
use crate::state::keyed::{KeyedState, equal_rows};

/// Its inputs give partial states of `merged`, but for input 0 if it has a replay, which gives that its rows.
pub struct GroupAggregate {
    keys: usize,
    merged: Arc<Aggregation>,
    /// Whether the first call counts a group's rows, so that a group can end.
    counts_rows: bool,
    replay: Option<Recompute>,
    /// The key, the merged states, what the replay keeps, then the results. Results are kept so that a
    /// retraction repeats them exactly.
    stored: SchemaRef,
    /// The stored columns that it gives: the key, then the results of `merged` and of the replay.
    shown: Vec<usize>,
    ttl: Option<Duration>,
}

impl GroupAggregate {
    pub fn new(
        keys: usize,
        merged: Arc<Aggregation>,
        counts_rows: bool,
        replay: Option<Recompute>,
        ttl: Option<Duration>,
    ) -> Self {
        let mut fields: Vec<FieldRef> = merged.state_schema().fields().to_vec();
        fields.extend(replay.iter().flat_map(|replay| replay.kept.fields().to_vec()));
        let first_result = fields.len();
        fields.extend_from_slice(&merged.result_schema().fields()[keys + usize::from(counts_rows)..]);
        fields.extend(replay.iter().flat_map(|replay| replay.aggregation.result_schema().fields().to_vec()));
        let shown = (0..keys).chain(first_result..fields.len()).collect();
        Self { keys, merged, counts_rows, replay, stored: Arc::new(Schema::new(fields)), shown, ttl }
    }

    pub fn state_schema(&self) -> &SchemaRef {
        &self.stored
    }

    pub fn output_schema(&self) -> Result<SchemaRef> {
        Ok(Arc::new(self.stored.project(&self.shown)?))
    }
}

impl KeyedOperator for GroupAggregate {
    fn create_state(&self) -> Vec<KeyedState> {
        let groups = KeyedState::new(0, self.stored.clone(), (0..self.keys).collect(), self.ttl);
        [groups]
            .into_iter()
            .chain(self.replay.iter().flat_map(|replay| replay.history.stores(self.ttl)))
            .collect()
    }

    fn process_micro_batch(
        &self,
        stores: &mut [KeyedState],
        chunks: Vec<(usize, Chunk)>,
        out: &mut dyn Downstream,
    ) -> Result<()> {
        let (rows, mut partial): (Vec<_>, Vec<_>) =
            chunks.into_iter().partition(|(input, _)| *input == 0 && self.replay.is_some());
        if partial.is_empty() {
            if self.keys > 0 || !stores[0].find(&[], 1)?.positions.is_empty() {
                return Ok(());
            }
            // With no key there is a row from the start.
            partial.push((1, new_batch(self.merged.state_schema(), self.merged.empty_state()?, 1)?.into()));
        }
        let keys = DistinctKeys::from_batches(
            batches(&partial).chain(batches(&rows)),
            &(0..self.keys).collect::<Vec<_>>(),
        )?;
        let found = keys.find_in(&mut stores[0])?;

        let merged_columns: Vec<usize> = (self.keys..self.merged.state_schema().fields().len()).collect();
        let parts =
            [&found.rows].into_iter().chain(batches(&partial)).map(|part| part.project(&merged_columns));
        let parts = concat_rows(&parts.collect::<Result<Vec<_>, _>>()?)?;
        let (of_partial, of_rows) = keys.row_keys.split_at(parts.num_rows() - found.key_indices.len());
        let assigned: Vec<_> =
            found.key_indices.iter().map(|key| *key as usize).chain(of_partial.iter().copied()).collect();
        let states = self.merged.merge_states(parts.columns(), &assigned, keys.len)?;
        let mut results = self.merged.evaluate_states(&states, keys.len)?;
        let counts = self.counts_rows.then(|| results.remove(0)).filter(|_| self.keys > 0);
        let counts = counts.as_ref().map(|counts| counts.as_primitive::<Int64Type>().values());
        let exists = |key: usize| counts.is_none_or(|counts| counts[key] > 0);

        let mut columns: Vec<ArrayRef> = keys.columns.iter().cloned().chain(states).collect();
        if let Some(replay) = &self.replay {
            let held = &found.rows.columns()[columns.len()..][..replay.kept.fields().len()];
            let kept = replay.apply(stores, &keys, (held, &found.key_indices), (rows, of_rows))?;
            let states = &kept.columns()[..replay.aggregation.state_schema().fields().len()];
            results.extend(replay.aggregation.evaluate_states(states, keys.len)?);
            columns.extend_from_slice(kept.columns());
        }
        let groups = new_batch(&self.stored, columns.into_iter().chain(results).collect(), keys.len)?;

        let again = take_rows(&groups, &found.key_indices.clone().into())?;
        let same =
            equal_rows(&found.rows.columns()[self.keys..], &again.columns()[self.keys..], again.num_rows())?;
        let old = |key: usize| found.rows_of_key(key).next();
        let has_changed = |key: usize| old(key).is_none_or(|row| !same.value(row));
        let written = rows_where(keys.len, |key| has_changed(key) && exists(key));
        stores[0].remove((!&same).set_indices().map(|row| found.positions[row]));
        stores[0].append(&if written.len() == keys.len {
            groups.clone()
        } else {
            take_rows(&groups, &written)?
        })?;
        stores[0].touch(&keys.columns, keys.len)?;

        let both: RecordBatch =
            concat_rows(&[groups.project(&self.shown)?, found.rows.project(&self.shown)?])?;
        let pair =
            |key: usize| (old(key).map(|row| (keys.len + row) as u32), exists(key).then_some(key as u32));
        let pairs: Vec<_> = (0..keys.len).filter(|key| has_changed(*key)).map(pair).collect();
        emit_pairs(&pairs, |picked| take_rows(&both, picked), out)
    }
}

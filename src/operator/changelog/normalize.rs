//! Turns a stream of upserts into a full changelog, as Flink's `ChangelogNormalize` does.

use std::time::Duration;

use arrow::datatypes::SchemaRef;

use super::emit::{RowChange, emit_changes};
use super::signed_rows::SignedRows;
use crate::Result;
use crate::chunk::take_rows;
use crate::operator::Downstream;
use crate::operator::keyed::{DistinctKeys, InputChunk, KeyedOperator, batches_of};
use crate::state::keyed::KeyedState;

/// Stores the latest row of each primary key, so that an upsert or a delete can retract the row that it replaces.
pub struct ChangelogNormalize {
    pub schema: SchemaRef,
    /// The columns of the primary key.
    pub key: Vec<usize>,
    pub ttl: Option<Duration>,
}

impl KeyedOperator for ChangelogNormalize {
    type State = KeyedState;

    fn create_state(&self) -> KeyedState {
        KeyedState::new(0, self.schema.clone(), self.key.clone(), self.ttl)
    }

    fn process_micro_batch(
        &self,
        state: &mut KeyedState,
        chunks: Vec<InputChunk>,
        out: &mut dyn Downstream,
    ) -> Result<()> {
        if chunks.is_empty() {
            return Ok(());
        }
        let keys = DistinctKeys::from_batches(batches_of(&chunks), &self.key)?;
        let stored = keys.find_in(state)?;
        let SignedRows { rows, is_addition } = SignedRows::concat(&stored.rows, chunks)?;

        // Each key goes from its stored row to its last row of this micro-batch, unless that is a delete.
        let mut changes: Vec<RowChange> = (0..keys.len)
            .map(|key| RowChange {
                before: stored.rows_of_key(key).next().map(|row| row as u32),
                after: None,
            })
            .collect();
        let first_input_row = stored.positions.len();
        for (row, key) in (first_input_row..).zip(&keys.row_keys) {
            changes[*key].after = if is_addition[row] { Some(row as u32) } else { None };
        }

        let latest_rows: Vec<u32> = changes.iter().filter_map(|change| change.after).collect();
        state.remove(stored.positions);
        state.append(&take_rows(&rows, &latest_rows.into())?)?;
        emit_changes(&changes, |indices| take_rows(&rows, indices), out)
    }
}

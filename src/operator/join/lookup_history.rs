//! Remembers what each row of a changelog was joined with in a lookup, so that its retraction withdraws exactly those
//! rows. Looking the row up again would find the table as it is later.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::Result;
use crate::chunk::{Chunk, concat_rows, indices_where, new_batch, take_rows};
use crate::hash::counting_sort::sort_rows_by_group;
use crate::operator::keyed::DistinctKeys;
use crate::state::keyed::KeyedState;
use crate::time::Millis;

/// The output rows of one partition of a lookup join that have not been retracted.
pub struct LookupHistory {
    /// A stored row has the `identity` of its stream row, whether it is that row's first match, and the output's columns.
    pub(super) state: KeyedState,
    schema: SchemaRef,
    /// The stream's columns in which a retraction equals the row that it retracts.
    identity: Vec<usize>,
}

impl LookupHistory {
    /// The stream is partitioned by its columns `partition_key`, which are among `identity`.
    pub fn new(
        stream: &Schema,
        identity: Vec<usize>,
        partition_key: &[usize],
        output: &Schema,
        ttl: Option<Duration>,
    ) -> Self {
        let mut fields: Vec<_> = identity.iter().map(|column| stream.fields()[*column].clone()).collect();
        fields.push(Arc::new(Field::new("is_first_match", DataType::Boolean, true)));
        fields.extend(output.fields().iter().cloned());
        let schema = Arc::new(Schema::new(fields));
        let position = |column: &usize| identity.iter().position(|other| other == column);
        let partition_key: Vec<usize> = partition_key.iter().filter_map(position).collect();
        let state =
            KeyedState::partitioned_by(0, schema.clone(), (0..identity.len()).collect(), &partition_key, ttl);
        Self { state, schema, identity }
    }

    /// Stores the `output` of the additions in `chunk`, whose rows come from its `stream_rows`. Returns that output with
    /// the output of the chunk's retractions, in the chunk's order.
    pub(super) fn record_and_retract(
        &mut self,
        chunk: &Chunk,
        output: &RecordBatch,
        stream_rows: &UInt32Array,
        now: Millis,
    ) -> Result<Chunk> {
        self.state.expire(now)?;
        let keys = DistinctKeys::from_batches([&chunk.batch], &self.identity)?;
        let stored = keys.find_in(&mut self.state)?;
        let stored_count = stored.positions.len();
        let rows = concat_rows(&[stored.rows.clone(), self.rows_to_store(chunk, output, stream_rows)?])?;
        let is_first_match = rows.column(self.identity.len()).as_boolean();
        let stream_rows = stream_rows.values();

        let stored_keys = stored.key_indices.iter().map(|key| *key as usize);
        let row_keys: Vec<usize> =
            stored_keys.chain(stream_rows.iter().map(|row| keys.row_keys[*row as usize])).collect();
        let rows_by_key = sort_rows_by_group(&row_keys, keys.len);
        // For each key, the range of its rows that have not been retracted. The oldest go first.
        let mut remaining: Vec<_> = rows_by_key.offsets.ranges().collect();
        let mut is_retracted = vec![false; rows.num_rows()];
        let mut emitted_rows = Vec::new();
        let mut causes = Vec::new();
        let mut next_added = stored_count;
        for (stream_row, is_addition) in chunk.addition_flags().enumerate() {
            while stream_rows.get(next_added - stored_count) == Some(&(stream_row as u32)) {
                emitted_rows.push(next_added as u32);
                next_added += 1;
            }
            let range = &mut remaining[keys.row_keys[stream_row]];
            let candidates = if is_addition { &[][..] } else { &rows_by_key.items[range.clone()] };
            for (index, row) in candidates.iter().enumerate() {
                if *row as usize >= next_added || (index > 0 && is_first_match.value(*row as usize)) {
                    break;
                }
                is_retracted[*row as usize] = true;
                emitted_rows.push(*row);
                range.start += 1;
            }
            causes.resize(emitted_rows.len(), stream_row);
        }

        self.state
            .remove((0..stored_count).filter(|row| is_retracted[*row]).map(|row| stored.positions[row]));
        let kept = indices_where(rows.num_rows(), |row| row >= stored_count && !is_retracted[row]);
        self.state.append(&take_rows(&rows, &kept)?)?;
        let outputs = new_batch(
            output.schema_ref(),
            rows.columns()[self.identity.len() + 1..].to_vec(),
            rows.num_rows(),
        )?;
        Ok(chunk.with_metadata_of_rows(take_rows(&outputs, &emitted_rows.into())?, causes.into_iter()))
    }

    fn rows_to_store(
        &self,
        chunk: &Chunk,
        output: &RecordBatch,
        stream_rows: &UInt32Array,
    ) -> Result<RecordBatch> {
        let mut columns = take_rows(&chunk.batch.project(&self.identity)?, stream_rows)?.columns().to_vec();
        let is_first_match = |row: usize| row == 0 || stream_rows.value(row) != stream_rows.value(row - 1);
        columns.push(Arc::new((0..stream_rows.len()).map(is_first_match).collect::<BooleanArray>()));
        columns.extend_from_slice(output.columns());
        new_batch(&self.schema, columns, stream_rows.len())
    }
}

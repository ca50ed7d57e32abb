//! Tells when a value enters or leaves a group, so that a `DISTINCT` aggregate becomes a plain one.
//!
//! Its rows are spread by group and value, so even one group's values are shared by all partitions.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, SchemaRef};

use crate::Result;
use crate::chunk::{CHUNK_ROWS, Chunk, RowKind, new_batch};
use crate::operator::Downstream;
use crate::operator::changelog::changes::{batches, rows_where};
use crate::operator::keyed::KeyedOperator;
use crate::operator::keyed::keys::DistinctKeys;
use crate::state::keyed::KeyedState;

/// It takes the group's key and the value, then for each call how many rows with them came, less those
/// that went. It gives the same with a flag for each call, set if the value enters that call or, in a
/// retraction, leaves it.
pub struct RetractingDistinct {
    /// The columns of the key and the value.
    pub key_width: usize,
    /// What it keeps: the counts, or just flags if no row is ever taken back. A key has several rows of
    /// those if they were kept with no time to live.
    pub state_schema: SchemaRef,
    pub output_schema: SchemaRef,
    pub ttl: Option<Duration>,
}

impl KeyedOperator for RetractingDistinct {
    fn create_state(&self) -> Vec<KeyedState> {
        vec![KeyedState::new(0, self.state_schema.clone(), (0..self.key_width).collect(), self.ttl)]
    }

    fn process_micro_batch(
        &self,
        stores: &mut [KeyedState],
        chunks: Vec<(usize, Chunk)>,
        out: &mut dyn Downstream,
    ) -> Result<()> {
        if chunks.is_empty() {
            return Ok(());
        }
        let keys = DistinctKeys::from_batches(batches(&chunks), &(0..self.key_width).collect::<Vec<_>>())?;
        let found = keys.find_in(&mut stores[0])?;
        // For each call, each key's count before and after.
        let mut counts = Vec::new();
        for (column, field) in self.state_schema.fields().iter().enumerate().skip(self.key_width) {
            let (mut before, held) = (vec![0; keys.len], cast(found.rows.column(column), &DataType::Int64)?);
            let held = held.as_primitive::<Int64Type>().values();
            found.key_indices.iter().zip(held).for_each(|(key, count)| before[*key as usize] += *count);
            let (mut after, mut of_rows) = (before.clone(), keys.row_keys.iter());
            for batch in batches(&chunks) {
                let came = batch.column(column).as_primitive::<Int64Type>().values();
                came.iter().zip(&mut of_rows).for_each(|(count, key)| after[*key] += count);
            }
            let most = if *field.data_type() == DataType::Boolean { 1 } else { i64::MAX };
            after.iter_mut().for_each(|count| *count = (*count).clamp(0, most));
            counts.push((before, after));
        }

        let has_changed = |key: usize| counts.iter().any(|(before, after)| before[key] != after[key]);
        let kept =
            rows_where(keys.len, |key| has_changed(key) && counts.iter().any(|(_, after)| after[key] > 0));
        let mut columns = keys.take(&kept)?;
        for ((_, after), field) in counts.iter().zip(&self.state_schema.fields()[self.key_width..]) {
            let after = Int64Array::from_iter_values(kept.values().iter().map(|key| after[*key as usize]));
            columns.push(cast(&after, field.data_type())?);
        }
        let replaced =
            found.key_indices.iter().zip(&found.positions).filter(|(key, _)| has_changed(**key as usize));
        stores[0].remove(replaced.map(|(_, place)| *place));
        stores[0].append(&new_batch(&self.state_schema, columns, kept.len())?)?;
        stores[0].touch(&keys.columns, keys.len)?;

        for enters in [true, false] {
            let moves = |(before, after): &(Vec<i64>, Vec<i64>), key: usize| {
                (before[key] > 0) != enters && (after[key] > 0) == enters
            };
            let moved = rows_where(keys.len, |key| counts.iter().any(|call| moves(call, key)));
            for start in (0..moved.len()).step_by(CHUNK_ROWS) {
                let moved = moved.slice(start, CHUNK_ROWS.min(moved.len() - start));
                let flags = |call| {
                    let flags = moved.values().iter().map(|key| moves(call, *key as usize));
                    Arc::new(BooleanArray::new(flags.collect(), None)) as ArrayRef
                };
                let columns = keys.take(&moved)?.into_iter().chain(counts.iter().map(flags)).collect();
                let changes = (!enters).then(|| vec![RowKind::Delete; moved.len()].into());
                out.emit(Chunk {
                    row_kinds: changes,
                    ..new_batch(&self.output_schema, columns, moved.len())?.into()
                })?;
            }
        }
        Ok(())
    }
}

//! All the rows of each key of a changelog, for results that must now and then be computed afresh.
//!
//! Recording a retraction reads nothing: it is appended like any row. A key's rows are cancelled against
//! each other when they are asked for, or when about half of them would go.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};

use super::changes::{rows_where, uncancelled};
use crate::Result;
use crate::chunk::{concat_rows, new_batch, take_rows};
use crate::operator::keyed::keys::DistinctKeys;
use crate::state::keyed::KeyedState;

pub struct History {
    schema: SchemaRef,
    key: Vec<usize>,
    /// The columns that a retraction repeats, the key's among them.
    identity: Vec<usize>,
    /// A row, then whether it was added.
    entries: SchemaRef,
    /// A key, then how many of its entries add and how many take back.
    tallies: SchemaRef,
}

impl History {
    pub fn new(schema: SchemaRef, key: Vec<usize>, identity: Vec<usize>) -> Self {
        let (all, of_key) =
            (schema.fields().iter().cloned(), key.iter().map(|at| schema.fields()[*at].clone()));
        let field = |name, data_type| Arc::new(Field::new(name, data_type, true));
        let entries = Schema::new(all.chain([field("adds", DataType::Boolean)]).collect::<Vec<_>>());
        let counts = [field("added", DataType::Int64), field("retracted", DataType::Int64)];
        let tallies = Schema::new(of_key.chain(counts).collect::<Vec<_>>());
        Self { schema, key, identity, entries: Arc::new(entries), tallies: Arc::new(tallies) }
    }

    /// They follow the first store of their operator.
    pub fn stores(&self, ttl: Option<Duration>) -> [KeyedState; 2] {
        [
            KeyedState::new(1, self.entries.clone(), self.key.clone(), ttl),
            KeyedState::new(2, self.tallies.clone(), (0..self.key.len()).collect(), ttl),
        ]
    }

    /// Records `rows`, whose keys are `of_rows`. It returns all that the `wanted` keys then have, each
    /// key's in arrival order, and the key of each.
    pub fn record(
        &self,
        stores: &mut [KeyedState],
        keys: &DistinctKeys,
        (rows, of_rows, adds): (&RecordBatch, &[usize], &[bool]),
        wanted: &[bool],
    ) -> Result<(RecordBatch, Vec<usize>)> {
        let held = keys.find_in(&mut stores[2])?;
        let mut tallies = vec![[0; 2]; keys.len];
        for (side, counts) in held.rows.columns()[self.key.len()..].iter().enumerate() {
            let counts = counts.as_primitive::<Int64Type>().values();
            held.key_indices
                .iter()
                .zip(counts)
                .for_each(|(key, count)| tallies[*key as usize][side] = *count);
        }
        of_rows.iter().zip(adds).for_each(|(key, adds)| tallies[*key][usize::from(!adds)] += 1);
        let is_read: Vec<bool> =
            (0..keys.len).map(|key| wanted[key] || 3 * tallies[key][1] > tallies[key][0]).collect();

        let read = rows_where(keys.len, |key| is_read[key]);
        let found = stores[1].find(&keys.take(&read)?, read.len())?;
        let signs: ArrayRef = Arc::new(BooleanArray::from(adds.to_vec()));
        let fresh =
            new_batch(&self.entries, rows.columns().iter().cloned().chain([signs]).collect(), adds.len())?;
        stores[1].append(&take_rows(&fresh, &rows_where(adds.len(), |row| !is_read[of_rows[row]]))?)?;

        let joining = rows_where(adds.len(), |row| is_read[of_rows[row]]);
        let entries = concat_rows(&[found.rows, take_rows(&fresh, &joining)?])?;
        let of_entries = found.key_indices.iter().map(|at| read.value(*at as usize) as usize);
        let of_entries: Vec<_> =
            of_entries.chain(joining.values().iter().map(|row| of_rows[*row as usize])).collect();
        let (shown, signs) = entries.columns().split_at(self.schema.fields().len());
        let adds: Vec<bool> = signs[0].as_boolean().values().iter().collect();
        let (left, old) = (uncancelled(&entries.project(&self.identity)?, &adds)?, found.positions.len());
        let stays = |row: usize| adds[row] && left[row];
        stores[1].remove((0..old).filter(|row| !stays(*row)).map(|row| found.positions[row]));
        stores[1].append(&take_rows(&entries, &rows_where(adds.len(), |row| row >= old && stays(row)))?)?;
        stores[1].touch(&keys.columns, keys.len)?;

        read.values().iter().for_each(|key| tallies[*key as usize] = [0; 2]);
        (0..adds.len()).filter(|row| stays(*row)).for_each(|row| tallies[of_entries[row]][0] += 1);
        let kept = rows_where(keys.len, |key| tallies[key][0] > 0);
        let counts = |side: usize| {
            Arc::new(Int64Array::from_iter_values(
                kept.values().iter().map(|key| tallies[*key as usize][side]),
            )) as ArrayRef
        };
        let columns = keys.take(&kept)?.into_iter().chain([0, 1].map(counts)).collect();
        stores[2].remove(held.positions);
        stores[2].append(&new_batch(&self.tallies, columns, kept.len())?)?;

        let asked = rows_where(adds.len(), |row| stays(row) && wanted[of_entries[row]]);
        let of_asked = asked.values().iter().map(|row| of_entries[*row as usize]).collect();
        Ok((take_rows(&new_batch(&self.schema, shown.to_vec(), adds.len())?, &asked)?, of_asked))
    }
}

//! Turns one form of changelog into another: upserts into changes, and changes into a sink's upserts or
//! into the rows that they leave.

pub mod changes;
pub mod history;
pub mod net;

use std::time::Duration;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;

use super::keyed::KeyedOperator;
use super::keyed::keys::{DistinctKeys, Members};
use crate::Result;
use crate::chunk::{CHUNK_ROWS, Chunk, take_rows};
use crate::operator::{Downstream, Progress};
use crate::state::keyed::KeyedState;
use crate::time::Watermark;
use changes::{Pair, batches, emit_pairs, following, paired, rows_where, signs, uncancelled};

/// Adds the row that each upsert or delete takes back.
pub struct ChangelogNormalize {
    pub schema: SchemaRef,
    pub key: Vec<usize>,
    pub ttl: Option<Duration>,
}

impl KeyedOperator for ChangelogNormalize {
    fn create_state(&self) -> Vec<KeyedState> {
        vec![KeyedState::new(0, self.schema.clone(), self.key.clone(), self.ttl)]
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
        let keys = DistinctKeys::from_batches(batches(&chunks), &self.key)?;
        let found = keys.find_in(&mut stores[0])?;
        let (rows, adds) = following(&found.rows, chunks)?;
        let mut pairs: Vec<Pair> =
            (0..keys.len).map(|key| (found.rows_of_key(key).next().map(|row| row as u32), None)).collect();
        for (row, key) in (found.positions.len()..).zip(&keys.row_keys) {
            pairs[*key].1 = adds[row].then_some(row as u32);
        }
        let latest: Vec<u32> = pairs.iter().filter_map(|(_, latest)| *latest).collect();
        stores[0].remove(found.positions);
        stores[0].append(&take_rows(&rows, &latest.into())?)?;
        emit_pairs(&pairs, |picked| take_rows(&rows, picked), out)
    }
}

/// Gives the rows that a changelog leaves, in the order in which they came, once it has ended.
pub struct MaterializeChangelog {
    pub schema: SchemaRef,
    /// The columns that a retraction repeats.
    pub identity: Vec<usize>,
}

impl MaterializeChangelog {
    fn store(&self) -> KeyedState {
        KeyedState::partitioned_by(0, self.schema.clone(), self.identity.clone(), &[], None)
    }
}

impl KeyedOperator for MaterializeChangelog {
    fn create_state(&self) -> Vec<KeyedState> {
        vec![self.store()]
    }

    fn process_micro_batch(
        &self,
        stores: &mut [KeyedState],
        chunks: Vec<(usize, Chunk)>,
        _: &mut dyn Downstream,
    ) -> Result<()> {
        if chunks.is_empty() {
            return Ok(());
        }
        let retracted = |(_, chunk): &(usize, Chunk)| {
            filter_record_batch(&chunk.batch, &BooleanArray::from_iter(signs(chunk).map(|adds| !adds)))
        };
        let retracted = chunks.iter().map(retracted).collect::<Result<Vec<_>, _>>()?;
        let found = DistinctKeys::from_batches(&retracted, &self.identity)?.find_in(&mut stores[0])?;
        let (rows, adds) = following(&found.rows, chunks)?;
        let (left, held) = (uncancelled(&rows.project(&self.identity)?, &adds)?, found.positions.len());
        stores[0].remove((0..held).filter(|row| !left[*row]).map(|row| found.positions[row]));
        stores[0]
            .append(&take_rows(&rows, &rows_where(adds.len(), |row| row >= held && adds[row] && left[row]))?)
    }

    fn advance(
        &self,
        stores: &mut [KeyedState],
        progress: Progress,
        out: &mut dyn Downstream,
    ) -> Result<Watermark> {
        if !progress.has_ended() {
            return Ok(Watermark::START);
        }
        for rows in std::mem::replace(&mut stores[0], self.store()).scan() {
            let rows = rows?;
            for start in (0..rows.num_rows()).step_by(CHUNK_ROWS) {
                out.emit(rows.slice(start, CHUNK_ROWS.min(rows.num_rows() - start)).into())?;
            }
        }
        Ok(Watermark::END)
    }
}

/// Stands before a sink that writes by key. A key's old row and its new one may come from different
/// partitions in either order, so it emits each key's net change of a micro-batch, the retraction first.
pub struct UpsertConsolidate {
    pub key: Vec<usize>,
}

impl KeyedOperator for UpsertConsolidate {
    fn create_state(&self) -> Vec<KeyedState> {
        Vec::new()
    }

    fn process_micro_batch(
        &self,
        _: &mut [KeyedState],
        chunks: Vec<(usize, Chunk)>,
        out: &mut dyn Downstream,
    ) -> Result<()> {
        let Some((_, first)) = chunks.first() else { return Ok(()) };
        let keys = DistinctKeys::from_batches(batches(&chunks), &self.key)?;
        let (rows, adds) = following(&RecordBatch::new_empty(first.batch.schema()), chunks)?;
        let (left, members) = (uncancelled(&rows, &adds)?, Members::new(&keys.row_keys, keys.len, 0));
        let mut pairs = Vec::new();
        for key in 0..keys.len {
            let latest_first = |sign: bool| {
                let (left, adds) = (&left, &adds);
                members
                    .of(key)
                    .iter()
                    .rev()
                    .copied()
                    .filter(move |row| left[*row as usize] && adds[*row as usize] == sign)
            };
            let start = pairs.len();
            pairs.extend(paired(latest_first(false), latest_first(true)));
            pairs[start..].reverse();
        }
        emit_pairs(&pairs, |picked| take_rows(&rows, picked), out)
    }
}

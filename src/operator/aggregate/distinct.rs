//! Passes on the values that are new to their group, where no value ever leaves one. A `DISTINCT`
//! aggregate is a plain one over these.
//!
//! The calls that take one argument share this work, whatever their filters: a row has a bit for each call.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, SchemaRef, UInt32Type};

use super::SkipAggregationProbe;
use crate::Result;
use crate::chunk::{CHUNK_ROWS, Chunk, concat_rows, new_batch};
use crate::hash::key_interner::KeyInterner;
use crate::operator::project::{PhysicalExprRef, cast_exact, evaluate, evaluate_all};
use crate::operator::{Downstream, Operator, Progress};
use crate::state::keyed::KeyedState;
use crate::state::{SpillDisk, StateSnapshot};
use crate::time::Watermark;

/// So many calls can share one step.
pub const MAX_DISTINCT_CALLS: usize = u32::BITS as usize;

/// For each group and value, the calls that have had it.
struct Seen {
    keys: KeyInterner,
    calls: Vec<u32>,
    assigned: Vec<usize>,
}

impl Seen {
    /// The key is the first `keys` columns of `schema`.
    fn new(schema: &SchemaRef, keys: usize) -> Result<Self> {
        let keys = KeyInterner::new(schema.fields()[..keys].iter().map(|field| field.data_type().clone()))?;
        Ok(Self { keys, calls: Vec::new(), assigned: Vec::new() })
    }

    /// Takes rows in, and returns the key of those that are new to some calls, and those calls.
    fn news(&mut self, key: &[ArrayRef], calls: &[u32]) -> Result<(Vec<ArrayRef>, Vec<u32>)> {
        self.keys.intern(key, calls.len(), &mut self.assigned)?;
        self.calls.resize(self.keys.len(), 0);
        let (mut rows, mut news, mut count) = (vec![0; calls.len()], vec![0; calls.len()], 0);
        for ((row, calls), key) in (0..).zip(calls).zip(&self.assigned) {
            let new = calls & !self.calls[*key];
            self.calls[*key] |= new;
            (rows[count], news[count]) = (row, new);
            count += usize::from(new != 0);
        }
        if count == calls.len() {
            return Ok((key.to_vec(), news));
        }
        rows.truncate(count);
        news.truncate(count);
        let rows = UInt32Array::from(rows);
        Ok((key.iter().map(|column| take(column, &rows, None)).collect::<Result<_, _>>()?, news))
    }

    /// Takes in rows that have a flag for each call after their `keys` columns.
    fn learn(&mut self, flagged: &RecordBatch, keys: usize) -> Result<()> {
        let (key, flags) = flagged.columns().split_at(keys);
        let flags = flags.iter().map(|flags| flags.as_boolean().values().clone());
        self.news(key, &bits_of(flags, flagged.num_rows())).map(drop)
    }

    fn bytes(&self) -> usize {
        self.keys.memory_bytes() + self.calls.capacity() * size_of::<u32>()
    }
}

/// For each row, a bit from each of the flags.
fn bits_of(flags: impl IntoIterator<Item = BooleanBuffer>, rows: usize) -> Vec<u32> {
    let mut bits = vec![0; rows];
    for (call, flags) in flags.into_iter().enumerate() {
        for (bits, word) in bits.chunks_mut(64).zip(flags.bit_chunks().iter_padded()) {
            (0..).zip(bits).for_each(|(row, bits)| *bits |= ((word >> row) as u32 & 1) << call);
        }
    }
    bits
}

/// The half before the exchange. It gives the group's key, the value, and the bits of the calls that count
/// it, but for what it has given since the last flush.
pub struct PartialDistinct {
    /// The group's key, then the value.
    key: Vec<PhysicalExprRef>,
    filters: Vec<Option<PhysicalExprRef>>,
    schema: SchemaRef,
    seen: Seen,
    shrinking: SkipAggregationProbe,
}

impl PartialDistinct {
    pub fn new(
        key: Vec<PhysicalExprRef>,
        filters: Vec<Option<PhysicalExprRef>>,
        schema: SchemaRef,
    ) -> Result<Self> {
        Ok(Self {
            seen: Seen::new(&schema, key.len())?,
            key,
            filters,
            schema,
            shrinking: SkipAggregationProbe::default(),
        })
    }

    /// The rows that a call counts.
    fn counted(
        filter: Option<&PhysicalExprRef>,
        present: &BooleanBuffer,
        rows: &RecordBatch,
    ) -> Result<BooleanBuffer> {
        let Some(filter) = filter else { return Ok(present.clone()) };
        let passed = cast_exact(evaluate(filter, rows)?, &DataType::Boolean)?;
        let counted = present & passed.as_boolean().values();
        Ok(passed.nulls().map_or_else(|| counted.clone(), |known| known.inner() & &counted))
    }
}

impl Operator for PartialDistinct {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let key = evaluate_all(&self.key, &chunk.batch)?.into_iter().zip(self.schema.fields());
        let mut key =
            key.map(|(column, field)| cast_exact(column, field.data_type())).collect::<Result<Vec<_>>>()?;
        let present = key.last().and_then(|values| values.logical_nulls());
        let present = present.map_or_else(|| BooleanBuffer::new_set(chunk.len()), |nulls| nulls.into_inner());
        let flags = self.filters.iter().map(|filter| Self::counted(filter.as_ref(), &present, &chunk.batch));
        let mut calls = bits_of(flags.collect::<Result<Vec<_>>>()?, chunk.len());
        if self.shrinking.should_group(chunk.len()) {
            (key, calls) = self.seen.news(&key, &calls)?;
        }
        let rows = calls.len();
        key.push(Arc::new(UInt32Array::from(calls)));
        out.emit(new_batch(&self.schema, key, rows)?.into())?;
        if SkipAggregationProbe::is_full(self.seen.keys.len()) { self.flush(out) } else { Ok(()) }
    }

    fn flush(&mut self, _: &mut dyn Downstream) -> Result<()> {
        if self.shrinking.record_flush(self.seen.keys.len()) {
            self.seen.keys.clear()?;
            self.seen.calls.clear();
        }
        Ok(())
    }
}

/// The half after the exchange. It takes what [`PartialDistinct`] gives, and gives the key and the value with a flag
/// for each call that they are new to. Those rows are also all of its state.
pub struct FinalDistinct {
    keys: usize,
    flagged: SchemaRef,
    given: KeyedState,
    /// What `given` holds, in a form that is faster to ask. It is the first to go when memory is short.
    seen: Option<Seen>,
    /// What has come and must be looked up in `given`.
    waiting: Vec<RecordBatch>,
    /// What it has given and not yet stored.
    fresh: Vec<RecordBatch>,
}

/// Rows are stored about this many at a time, so that the store need not merge them.
const STORED_ROWS: usize = 2 * CHUNK_ROWS;

impl FinalDistinct {
    pub fn new(keys: usize, flagged: SchemaRef) -> Result<Self> {
        let given = KeyedState::new(0, flagged.clone(), (0..keys).collect(), None);
        let seen = Some(Seen::new(&flagged, keys)?);
        Ok(Self { keys, flagged, given, seen, waiting: Vec::new(), fresh: Vec::new() })
    }

    fn give(&mut self, seen: &mut Seen, rows: &RecordBatch, out: &mut dyn Downstream) -> Result<()> {
        let calls = rows.column(self.keys).as_primitive::<UInt32Type>().values();
        let (mut columns, news) = seen.news(&rows.columns()[..self.keys], calls)?;
        if news.is_empty() {
            return Ok(());
        }
        for call in 0..self.flagged.fields().len() - self.keys {
            let flags = BooleanBuffer::collect_bool(news.len(), |row| news[row] >> call & 1 == 1);
            columns.push(Arc::new(BooleanArray::new(flags, None)));
        }
        let flagged = new_batch(&self.flagged, columns, news.len())?;
        self.fresh.push(flagged.clone());
        if self.fresh.iter().map(RecordBatch::num_rows).sum::<usize>() >= STORED_ROWS {
            self.store()?;
        }
        out.emit(flagged.into())
    }

    fn store(&mut self) -> Result<()> {
        let fresh = std::mem::take(&mut self.fresh);
        if fresh.is_empty() { Ok(()) } else { self.given.append(&concat_rows(&fresh)?) }
    }
}

impl Operator for FinalDistinct {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        match self.seen.take() {
            Some(mut seen) => {
                self.give(&mut seen, &chunk.batch, out)?;
                self.seen = Some(seen);
            }
            None => self.waiting.push(chunk.batch),
        }
        Ok(())
    }

    fn advance(&mut self, progress: Progress, out: &mut dyn Downstream) -> Result<Watermark> {
        let waiting = std::mem::take(&mut self.waiting);
        if !waiting.is_empty() {
            let (all, mut seen) = (concat_rows(&waiting)?, Seen::new(&self.flagged, self.keys)?);
            seen.learn(&self.given.find(&all.columns()[..self.keys], all.num_rows())?.rows, self.keys)?;
            waiting.iter().try_for_each(|rows| self.give(&mut seen, rows, out))?;
        }
        self.store()?;
        self.given.compact()?;
        Ok(progress.watermark)
    }

    fn checkpoint(&mut self, snapshot: &mut StateSnapshot) -> Result<()> {
        self.given.checkpoint(snapshot)
    }

    fn restore(&mut self, table: usize, rows: RecordBatch) -> Result<()> {
        self.given.restore(table, &rows)
    }

    fn resume(&mut self, _: Progress) -> Result<()> {
        let Some(seen) = &mut self.seen else { return Ok(()) };
        self.given.scan().try_for_each(|rows| seen.learn(&rows?, self.keys))
    }

    fn state_bytes(&self) -> usize {
        self.given.memory_bytes() + self.seen.as_ref().map_or(0, Seen::bytes)
    }

    fn spill(&mut self, target: usize, disk: &SpillDisk) -> Result<()> {
        if self.state_bytes() > target {
            self.seen = None;
        }
        self.given.spill(target, disk)
    }
}

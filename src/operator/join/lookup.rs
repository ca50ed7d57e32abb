//! Joins a stream with a bounded table, of which each partition has a copy.
//!
//! The table is read before the stream, whose rows then pass through in their order and are not stored.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, SchemaRef, TimeUnit};

use super::probe::{JoinProbe, retract};
use super::spec::JoinSpec;
use crate::chunk::{Chunk, RowKind, RowWatermarks};
use crate::operator::event_time::time_unit_of;
use crate::operator::{Downstream, Operator, Progress};
use crate::state::keyed::KeyedState;
use crate::state::{Run, RunOwner, SpillDisk, StateSnapshot};
use crate::time::{Watermark, raw_ticks, timestamp_column};
use crate::{Error, Result};

const WAITING: usize = KeyedState::TABLE_COUNT;

pub struct LookupJoin {
    pairing: Arc<JoinSpec>,
    /// The side of the stream.
    side: usize,
    partition: usize,
    table: KeyedState,
    /// The columns in which a retraction repeats a row of the table.
    identity: Vec<usize>,
    /// Whether a row's matches are emitted in the order of their values, rather than as the table's rows arrived.
    sorts_matches: bool,
    is_whole: bool,
    /// Rows that came before the table was whole, as they do when their source is a table too.
    waiting: Vec<Run>,
    arrived: Vec<Chunk>,
}

impl LookupJoin {
    pub fn new(
        pairing: Arc<JoinSpec>,
        side: usize,
        table: SchemaRef,
        identity: Vec<usize>,
        partition: usize,
    ) -> Self {
        let table = KeyedState::new(0, table, pairing.keys[1 - side].clone(), None);
        Self {
            pairing,
            side,
            partition,
            table,
            identity,
            sorts_matches: false,
            is_whole: false,
            waiting: Vec::new(),
            arrived: Vec::new(),
        }
    }

    /// Emits each row's matches in the order of their values. This is for a table whose rows arrive in an order that
    /// depends on the parallelism, such as the result of an aggregate.
    pub fn with_sorted_matches(self) -> Self {
        Self { sorts_matches: true, ..self }
    }

    fn load(&mut self, chunk: &Chunk) -> Result<()> {
        let mut added = chunk.rows_that(true)?;
        if let Some(matchable) = self.pairing.matchable(1 - self.side, &added) {
            added = filter_record_batch(&added, &BooleanArray::new(matchable.into_inner(), None))?;
        }
        self.table.append(&added)?;
        if chunk.row_kinds.is_some() {
            retract(
                &self.pairing.keys[1 - self.side],
                &self.identity,
                &chunk.rows_that(false)?,
                &mut self.table,
            )?;
        }
        Ok(())
    }

    fn look_up(&mut self, chunk: &Chunk, out: &mut dyn Downstream) -> Result<()> {
        let (pairing, side) = (self.pairing.as_ref(), self.side);
        let mut probe = JoinProbe::new(pairing, side, &chunk.batch, &mut self.table)?;
        if pairing.emits_pairs() {
            if self.sorts_matches {
                probe.sort_candidates_by(&self.identity)?;
            }
            let table = &probe.found.rows;
            return probe
                .pairs(|stretch, pairs| out.emit(pairing.enriched(side, (chunk, stretch), table, pairs)?));
        }
        let [counts, _] = probe.count(|_| Ok(()))?;
        let shown = (0..).zip(counts).map(|(row, count)| (row, count > 0));
        let (rows, matched): (Vec<u32>, Vec<bool>) =
            shown.filter(|(_, matched)| pairing.emits_alone(side, *matched)).unzip();
        let rows = UInt32Array::from(rows);
        let batch = pairing.alone(side, &chunk.batch, &rows, matched.into())?;
        out.emit(chunk.with_metadata_of_rows(batch, rows.values().iter().map(|row| *row as usize)))
    }
}

/// A chunk's rows, then whether each is added, then its mark. Either is null if the chunk has none.
fn packed(chunk: &Chunk) -> Result<Run> {
    let adds: BooleanArray = match &chunk.row_kinds {
        Some(changes) => changes.iter().map(|change| change.is_addition()).collect(),
        None => BooleanArray::new_null(chunk.len()),
    };
    let marks = match &chunk.watermarks {
        Some(marks) => timestamp_column(marks.ticks.to_vec(), &DataType::Timestamp(marks.unit, None))?,
        None => arrow::array::new_null_array(&DataType::Timestamp(TimeUnit::Millisecond, None), chunk.len()),
    };
    let columns = chunk.batch.columns().iter().cloned().chain([Arc::new(adds) as ArrayRef, marks]);
    let named = columns.enumerate().map(|(index, column)| (format!("c{index}"), column, true));
    Run::new(&RecordBatch::try_from_iter_with_nullable(named)?)
}

fn unpacked(run: &Run) -> Result<Chunk> {
    let mut batch = run.read_all()?;
    let misfit = || Error::failed("the checkpoint holds rows that do not fit the step's state");
    let width = batch.num_columns().checked_sub(2).ok_or_else(misfit)?;
    let unit = time_unit_of(batch.schema_ref(), width + 1)?;
    let (marks, adds) = (batch.remove_column(width + 1), batch.remove_column(width));
    let adds = adds.as_boolean_opt().ok_or_else(misfit)?;
    let change = |adds| if adds { RowKind::Insert } else { RowKind::Delete };
    Ok(Chunk {
        row_kinds: (adds.null_count() == 0).then(|| adds.values().iter().map(change).collect()),
        watermarks: Some(RowWatermarks { ticks: raw_ticks(&marks)?, unit })
            .filter(|_| marks.null_count() == 0),
        ..batch.into()
    })
}

impl Operator for LookupJoin {
    fn process(&mut self, input: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        match (input == self.side, self.is_whole) {
            (false, _) => self.load(&chunk)?,
            (true, true) => self.look_up(&chunk, out)?,
            (true, false) => self.arrived.push(chunk),
        }
        Ok(())
    }

    fn advance(&mut self, progress: Progress, out: &mut dyn Downstream) -> Result<Watermark> {
        self.table.compact()?;
        self.is_whole = progress.inputs[1 - self.side] == Watermark::END;
        if !self.is_whole {
            for chunk in std::mem::take(&mut self.arrived) {
                self.waiting.push(packed(&chunk)?);
            }
            return Ok(Watermark::START);
        }
        std::mem::take(&mut self.waiting)
            .into_iter()
            .try_for_each(|run| self.look_up(&unpacked(&run)?, out))?;
        std::mem::take(&mut self.arrived).iter().try_for_each(|chunk| self.look_up(chunk, out))?;
        Ok(progress.inputs[self.side])
    }

    fn checkpoint(&mut self, snapshot: &mut StateSnapshot) -> Result<()> {
        // One copy of the table is saved, for all.
        if self.partition == 0 {
            self.table.checkpoint(snapshot)?;
            snapshot.entries.iter_mut().for_each(|(label, _)| label.owner = RunOwner::Everyone);
        }
        self.waiting.iter().for_each(|run| snapshot.add(WAITING, RunOwner::Partition(self.partition), run));
        Ok(())
    }

    fn restore(&mut self, table: usize, rows: RecordBatch) -> Result<()> {
        if table == WAITING {
            self.waiting.push(Run::new(&rows)?);
        }
        self.table.restore(table, &rows)
    }

    fn state_bytes(&self) -> usize {
        self.table.memory_bytes() + self.waiting.iter().map(Run::memory_bytes).sum::<usize>()
    }

    fn spill(&mut self, target: usize, disk: &SpillDisk) -> Result<()> {
        self.waiting.iter_mut().try_for_each(|run| run.spill(disk))?;
        self.table.spill(target, disk)
    }
}

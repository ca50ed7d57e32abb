//! Joins two streams: each row is matched with the stored rows of the other side, and stored in turn.
//!
//! A row is kept only while a partner can still come: until the other side's watermark passes its
//! deadline if it has one, and else until that side ends.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, TimeUnit};

use super::probe::{JoinProbe, MatchDeadline, retract};
use super::spec::JoinSpec;
use crate::Result;
use crate::chunk::{CHUNK_ROWS, Chunk, RowKind, concat_rows, new_batch, take_rows};
use crate::operator::changelog::net::consolidate;
use crate::operator::event_time::{LatenessRule, reject_late_rows, time_unit_of};
use crate::operator::{Downstream, Operator, Progress};
use crate::state::keyed::KeyedState;
use crate::state::{SpillDisk, StateSnapshot};
use crate::time::{Watermark, raw_ticks};

#[derive(Clone)]
pub struct SymmetricJoinInput {
    pub schema: SchemaRef,
    pub is_updating: bool,
    /// The columns in which a retraction repeats its row.
    pub identity: Vec<usize>,
    /// Only if neither input updates.
    pub deadline: Option<MatchDeadline>,
    /// Its deadline's column is a time attribute of the result, so stored rows hold the watermark back.
    pub keeps_time_attribute: bool,
    pub ttl: Option<Duration>,
}

impl SymmetricJoinInput {
    /// Whether a join of `inputs` takes rows back.
    pub fn output_is_updating(inputs: &[Self; 2], pairing: &JoinSpec) -> bool {
        (0..2).any(|side| {
            inputs[side].is_updating || pairing.emits_alone(side, false) && inputs[side].deadline.is_none()
        })
    }
}

pub struct SymmetricJoin {
    pairing: Arc<JoinSpec>,
    sides: [Side; 2],
    updates: bool,
    /// No row behind this is taken, whatever its own watermark.
    floor: Watermark,
}

struct Side {
    input: SymmetricJoinInput,
    /// The input's columns, then if the join tracks this side the number of each row's partners. Where
    /// partners are never taken back, it stops counting at the first.
    stored: SchemaRef,
    store: KeyedState,
    arrived: Vec<Chunk>,
}

/// Where results go: at once if they only append, and else at the end of the micro-batch, less what cancels out.
struct Results<'a> {
    out: &'a mut dyn Downstream,
    held: Option<Vec<Chunk>>,
}

impl Results<'_> {
    fn give(&mut self, rows: RecordBatch, adds: bool) -> Result<()> {
        let changes = (!adds).then(|| vec![RowKind::Delete; rows.num_rows()].into());
        match &mut self.held {
            Some(held) => held.push(Chunk { row_kinds: changes, ..rows.into() }),
            None => self.out.emit(rows.into())?,
        }
        Ok(())
    }

    /// Those of `rows` that the join shows on their own, given whether each has a match.
    fn give_alone(
        &mut self,
        (pairing, side): (&JoinSpec, usize),
        rows: &RecordBatch,
        which: impl Iterator<Item = (usize, bool)>,
        adds: bool,
    ) -> Result<()> {
        let shown = which.filter(|(_, matched)| pairing.emits_alone(side, *matched));
        let (picked, matched): (Vec<u32>, Vec<bool>) =
            shown.map(|(row, matched)| (row as u32, matched)).unzip();
        if picked.is_empty() {
            return Ok(());
        }
        self.give(pairing.alone(side, rows, &picked.into(), matched.into())?, adds)
    }
}

fn only(rows: &RecordBatch, which: BooleanBuffer) -> Result<RecordBatch> {
    Ok(filter_record_batch(rows, &BooleanArray::new(which, None))?)
}

/// The last column of stored rows.
fn partners(stored: &RecordBatch) -> &[i64] {
    stored.column(stored.num_columns() - 1).as_primitive::<Int64Type>().values()
}

impl Side {
    fn new(pairing: &JoinSpec, side: usize, input: SymmetricJoinInput) -> Self {
        let count =
            pairing.tracks_matches(side).then(|| Arc::new(Field::new("partners", DataType::Int64, true)));
        let stored =
            Arc::new(Schema::new(input.schema.fields().iter().cloned().chain(count).collect::<Vec<_>>()));
        let new = |ttl| KeyedState::new(side, stored.clone(), pairing.keys[side].clone(), ttl);
        let store = input
            .deadline
            .map_or_else(|| new(input.ttl), |deadline| new(None).with_due_time(deadline.column));
        Self { input, stored, store, arrived: Vec::new() }
    }

    fn with_partners(&self, rows: &RecordBatch, counts: Vec<i64>) -> Result<RecordBatch> {
        let mut columns = rows.columns()[..self.input.schema.fields().len()].to_vec();
        if columns.len() < self.stored.fields().len() {
            columns.push(Arc::new(Int64Array::from(counts)) as ArrayRef);
        }
        new_batch(&self.stored, columns, rows.num_rows())
    }

    /// The last deadline that has passed once the other side has come this far.
    fn last_due(&self, deadline: MatchDeadline, other: Watermark) -> Result<i64> {
        Ok(other.shifted(deadline.shift_nanos - 1).ticks(time_unit_of(&self.stored, deadline.column)?))
    }
}

impl SymmetricJoin {
    pub fn new(pairing: Arc<JoinSpec>, inputs: &[SymmetricJoinInput; 2]) -> Self {
        let sides = [0, 1].map(|side| Side::new(&pairing, side, inputs[side].clone()));
        Self {
            updates: SymmetricJoinInput::output_is_updating(inputs, &pairing),
            pairing,
            sides,
            floor: Watermark::START,
        }
    }

    /// Takes what came on `side` in this micro-batch. No partner will come that is before `horizon`.
    fn take_in(&mut self, side: usize, horizon: Watermark, results: &mut Results) -> Result<()> {
        let mut arrived = std::mem::take(&mut self.sides[side].arrived);
        if self.sides[side].input.is_updating {
            arrived = consolidate(arrived, &self.sides[side].input.identity)?;
        }
        for adds in [false, true] {
            // Rows are matched as many at a time as they find, so that busy keys are not read again and again.
            let (mut parts, mut rows, mut enough) = (Vec::new(), 0, CHUNK_ROWS / 4);
            for (at, chunk) in arrived.iter().enumerate() {
                let part = chunk.rows_that(adds)?;
                rows += part.num_rows();
                parts.push(part);
                if rows >= enough || rows > 0 && at + 1 == arrived.len() {
                    let found = self.join(side, &concat_rows(&parts)?, adds, horizon, results)?;
                    (parts, rows, enough) = (Vec::new(), 0, found.max(CHUNK_ROWS / 4));
                }
            }
        }
        Ok(())
    }

    /// Adds or takes back some rows, and returns how many stored rows it read.
    fn join(
        &mut self,
        side: usize,
        rows: &RecordBatch,
        adds: bool,
        horizon: Watermark,
        results: &mut Results,
    ) -> Result<usize> {
        let (pairing, [left, right]) = (self.pairing.as_ref(), &mut self.sides);
        let (own, other) = if side == 0 { (left, right) } else { (right, left) };
        let deadline = own.input.deadline;
        let no_deadline = deadline.and_then(|deadline| rows.column(deadline.column).logical_nulls());
        let mut rows = rows.clone();
        if let Some(matchable) =
            NullBuffer::union(pairing.matchable(side, &rows).as_ref(), no_deadline.as_ref())
        {
            let hopeless = !matchable.inner();
            results.give_alone(
                (pairing, side),
                &rows,
                hopeless.set_indices().map(|row| (row, false)),
                adds,
            )?;
            rows = only(&rows, matchable.into_inner())?;
        }
        let was_stored = !adds && horizon < Watermark::END;
        if was_stored {
            own.store.touch(&pairing.key(side, &rows), rows.num_rows())?;
            rows = retract(&pairing.keys[side], &own.input.identity, &rows, &mut own.store)?;
        }

        let mut probe = JoinProbe::new(pairing, side, &rows, &mut other.store)?;
        probe.narrow(deadline, other.input.deadline)?;
        let [counts, gained] = probe.count(|pairs| {
            let [left, right] = pairs.map(UInt32Array::from);
            results.give(pairing.paired(probe.sides(), [&left, &right])?, adds)
        })?;
        let found = probe.found;
        if pairing.tracks_matches(1 - side) {
            let (before, exact) = (partners(&found.rows), own.input.is_updating);
            let after = |row: usize| before[row] + if adds { gained[row] } else { -gained[row] };
            let changed: Vec<usize> =
                (0..before.len()).filter(|row| gained[*row] != 0 && (exact || before[*row] == 0)).collect();
            let flipped = || changed.iter().copied().filter(|row| (before[*row] > 0) != (after(*row) > 0));
            if other.input.deadline.is_none() {
                results.give_alone(
                    (pairing, 1 - side),
                    &found.rows,
                    flipped().map(|row| (row, !adds)),
                    false,
                )?;
            }
            results.give_alone((pairing, 1 - side), &found.rows, flipped().map(|row| (row, adds)), true)?;
            other.store.remove(changed.iter().map(|row| found.positions[*row]));
            let moved = take_rows(&found.rows, &changed.iter().map(|row| *row as u32).collect())?;
            other
                .store
                .append(&other.with_partners(&moved, changed.iter().map(|row| after(*row)).collect())?)?;
        }

        let stays = match deadline {
            _ if horizon == Watermark::END => BooleanBuffer::new_unset(rows.num_rows()),
            None => BooleanBuffer::new_set(rows.num_rows()),
            Some(deadline) => {
                let (times, due) =
                    (raw_ticks(rows.column(deadline.column))?, own.last_due(deadline, horizon)?);
                BooleanBuffer::collect_bool(times.len(), |row| times[row] > due)
            }
        };
        if pairing.tracks_matches(side) {
            // With a deadline, that a row has no match is said only once it is certain.
            let matched = (if was_stored { partners(&rows) } else { &counts }).iter().map(|count| *count > 0);
            let known = matched
                .enumerate()
                .filter(|(row, matched)| *matched || deadline.is_none() || !stays.value(*row));
            results.give_alone((pairing, side), &rows, known, adds)?;
        }
        if adds && stays.count_set_bits() > 0 {
            own.store.append(&only(&own.with_partners(&rows, counts)?, stays)?)?;
        }
        Ok(found.rows.num_rows())
    }

    /// Drops the rows of `side` that no partner from `horizon` on can match.
    fn free(&mut self, side: usize, horizon: Watermark, results: &mut Results) -> Result<()> {
        let (pairing, own) = (self.pairing.as_ref(), &mut self.sides[side]);
        if let Some(deadline) = own.input.deadline {
            let due = own.last_due(deadline, horizon)?;
            while let Some(rows) = own.store.take_due_batch(due)? {
                if pairing.emits_alone(side, false) {
                    let unmatched = partners(&rows).iter().enumerate().filter(|(_, count)| **count == 0);
                    results.give_alone(
                        (pairing, side),
                        &rows,
                        unmatched.map(|(row, _)| (row, false)),
                        true,
                    )?;
                }
            }
        } else if horizon == Watermark::END {
            *own = Side::new(pairing, side, own.input.clone());
        }
        own.store.compact()
    }
}

impl Operator for SymmetricJoin {
    fn process(&mut self, side: usize, mut chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        // A row behind its watermark may have partners that are already freed.
        if let Some(deadline) =
            self.sides[1 - side].input.deadline.filter(|deadline| !deadline.is_processing_time)
        {
            chunk = reject_late_rows(
                chunk,
                deadline.other_time_column,
                LatenessRule::BeforeWatermark,
                self.floor,
                out,
            )?;
        }
        self.sides[side].arrived.push(chunk);
        Ok(())
    }

    fn advance(&mut self, progress: Progress, out: &mut dyn Downstream) -> Result<Watermark> {
        // An idle input is taken to have come as far as the other.
        let reached = [0, 1].map(|side| progress.inputs[side].max(progress.watermark));
        let horizons = [0, 1].map(|side| match (self.sides[side].input.deadline, reached[1 - side]) {
            (_, Watermark::END) => Watermark::END,
            (Some(MatchDeadline { is_processing_time: true, .. }), _) => {
                Watermark::from_ticks(progress.now.0, TimeUnit::Millisecond)
            }
            (_, other) => other,
        });
        self.sides.iter_mut().try_for_each(|side| side.store.expire(progress.now))?;
        let mut results = Results { out, held: self.updates.then(Vec::new) };

        // The side that goes last stores only the rows that later micro-batches need, so it is the larger.
        let rows = [0, 1].map(|side| self.sides[side].arrived.iter().map(Chunk::len).sum::<usize>());
        let (first, last) = if rows[0] < rows[1] { (0, 1) } else { (1, 0) };
        self.take_in(first, Watermark::START, &mut results)?;
        self.take_in(last, horizons[last], &mut results)?;
        (0..2).try_for_each(|side| self.free(side, horizons[side], &mut results))?;
        let columns = Vec::from_iter(0..self.pairing.schema.fields().len());
        consolidate(results.held.unwrap_or_default(), &columns)?
            .into_iter()
            .try_for_each(|chunk| out.emit(chunk))?;

        self.floor = progress.watermark;
        let earliest = |side: usize| {
            let deadline =
                self.sides[side].input.deadline.filter(|_| self.sides[side].input.keeps_time_attribute)?;
            Some(reached[side].min(horizons[side].shifted(deadline.shift_nanos)).shifted(-1))
        };
        Ok((0..2).filter_map(earliest).fold(progress.watermark, Watermark::min))
    }

    fn checkpoint(&mut self, snapshot: &mut StateSnapshot) -> Result<()> {
        self.sides.iter_mut().try_for_each(|side| side.store.checkpoint(snapshot))
    }

    fn restore(&mut self, table: usize, rows: RecordBatch) -> Result<()> {
        self.sides.iter_mut().try_for_each(|side| side.store.restore(table, &rows))
    }

    fn resume(&mut self, progress: Progress) -> Result<()> {
        self.floor = progress.watermark;
        self.sides.iter_mut().try_for_each(|side| side.store.expire(progress.now))
    }

    fn state_bytes(&self) -> usize {
        self.sides.iter().map(|side| side.store.memory_bytes()).sum()
    }

    fn spill(&mut self, target: usize, disk: &SpillDisk) -> Result<()> {
        KeyedState::spill_all(self.sides.iter_mut().map(|side| &mut side.store), target, disk)
    }
}

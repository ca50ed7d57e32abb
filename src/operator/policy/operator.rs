//! The operator of a policy window: it keeps the rows and keys, runs the policies, and checkpoints.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::not;
use arrow::datatypes::{DataType, Field, Int64Type, Schema};

use super::PolicyWindowSpec;
use super::delta::{measurable, measures};
use super::keys::Keys;
use super::log::NumberedRows;
use super::members::{Arrival, Fate, Firing, Members, Saved};
use super::output::{Fired, FiringOutput};
use crate::chunk::{CHUNK_ROWS, Chunk, new_batch};
use crate::operator::project::cast_exact;
use crate::operator::typed::legacy_layout;
use crate::operator::{Downstream, Operator, Progress, RejectReason};
use crate::state::{Run, RunOwner, SpillDisk, StateSnapshot};
use crate::time::Watermark;
use crate::{Error, Result};

/// The tables of a checkpoint: the log, the partitions as they changed, and the next id and timer.
const ROWS: usize = 0;
const PARTITIONS: usize = 1;
const COUNTERS: usize = 2;

/// Fewer rows that no window holds are not worth dropping.
const LEAST_WASTE: usize = 16 * CHUNK_ROWS;

/// After so many checkpoints that each saved a few partitions, one saves them all.
const MOST_JOURNAL_RUNS: usize = 256;

pub struct PolicyWindowOperator<O> {
    rules: Arc<PolicyWindowSpec>,
    members: Members,
    emitter: Emitter<O>,
    /// The rows that no window held, and that the last compaction left.
    waste_left: usize,
    /// Saved partitions, of which later ones override earlier ones. When empty it is out of date.
    journal: Vec<Run>,
    /// During a restore, the latest that was saved of each slot.
    restored: Vec<Saved>,
}

/// Turns the fates of windows into output.
struct Emitter<O> {
    log: NumberedRows,
    keys: Keys,
    outlet: O,
    shown: Vec<usize>,
    /// This partition's number and the parallelism. Each takes every so many ids.
    place: (i64, i64),
    next_id: i64,
    /// Of the firings that the outlet has not yet emitted.
    slots: Vec<u32>,
    ids: Vec<i64>,
    evicted: Vec<u32>,
}

impl<O: FiringOutput> Emitter<O> {
    fn drain(&mut self, out: &mut dyn Downstream) -> Result<()> {
        if !self.ids.is_empty() {
            let fired = Fired { rows: &self.log, keys: &self.keys, slots: &self.slots, ids: &self.ids };
            self.outlet.drain(&fired, out)?;
            self.slots.clear();
            self.ids.clear();
        }
        for rows in self.evicted.chunks(CHUNK_ROWS) {
            out.reject(RejectReason::Evicted, &self.log.gather(rows, &self.shown)?.into())?;
        }
        self.evicted.clear();
        Ok(())
    }
}

impl<O: FiringOutput> Fate for (&mut Emitter<O>, &mut (dyn Downstream + '_)) {
    #[inline]
    fn fire(&mut self, window: Firing<'_>) -> Result<()> {
        let (emitter, out) = self;
        emitter.slots.push(window.slot as u32);
        emitter.ids.push(emitter.next_id);
        emitter.next_id += emitter.place.1;
        if emitter.outlet.add(window) { emitter.drain(*out) } else { Ok(()) }
    }

    fn discard(&mut self, window: Firing<'_>) -> Result<()> {
        window.copy_last(window.len, &mut self.0.evicted);
        Ok(())
    }
}

impl<O: FiringOutput> PolicyWindowOperator<O> {
    pub fn new(
        rules: Arc<PolicyWindowSpec>,
        outlet: O,
        partition: usize,
        parallelism: usize,
    ) -> Result<Self> {
        let arrived = rules.row_age().map(|_| Arc::new(Field::new("arrived", DataType::Int64, true)));
        let logged = Schema::new(rules.input.fields().iter().cloned().chain(arrived).collect::<Vec<_>>());
        let emitter = Emitter {
            log: NumberedRows::new(Arc::new(logged)),
            keys: Keys::new(Arc::new(rules.input.project(&rules.key)?))?,
            outlet,
            shown: (0..rules.user_columns).collect(),
            place: (partition as i64, parallelism as i64),
            next_id: 1 + partition as i64,
            slots: Vec::new(),
            ids: Vec::new(),
            evicted: Vec::new(),
        };
        let members = Members::new(rules.clone());
        Ok(Self { rules, members, emitter, waste_left: 0, journal: Vec::new(), restored: Vec::new() })
    }

    /// The rows that have the values that the deltas need.
    fn without_bad_records(&self, mut chunk: Chunk, out: &mut dyn Downstream) -> Result<Chunk> {
        for delta in self.rules.evicting_delta().into_iter().chain(self.rules.firing_delta()) {
            let Some(good) = measurable(chunk.batch.column(delta.column))? else { continue };
            let bad = chunk.filter(&not(&good)?)?;
            let bad = bad.clone().with_columns(&self.rules.input, bad.batch.columns().to_vec())?;
            if !self.rules.skips_bad_records {
                let name = self.rules.input.field(delta.column).name();
                let error = Error::failed(format!("the DELTA value {name} is null or NaN")).help(
                    "filter such rows out before the window, or set the format's 'ignore-parse-errors'",
                );
                return Err(bad
                    .lineage
                    .and_then(|trail| trail.position(0))
                    .into_iter()
                    .fold(error, Error::at));
            }
            out.reject(RejectReason::Unreadable, &bad)?;
            chunk = chunk.filter(&good)?;
        }
        Ok(chunk)
    }

    /// Appends rows to the log. Returns their slots, and what a sliding window evicts them by, if anything.
    fn log(&mut self, rows: &RecordBatch) -> Result<(Vec<usize>, Vec<i128>)> {
        self.emitter.log.append(rows)?;
        let slots = self.emitter.keys.slots(&rows.project(&self.rules.key)?)?;
        self.members.make_room(self.emitter.keys.len());
        let arrived = self.rules.row_age().map(|_| rows.num_columns() - 1);
        let column = self.rules.evicting_delta().map(|delta| delta.column).or(arrived);
        Ok((slots, measures_in(rows, column)?))
    }

    /// Drops the rows and keys that no window holds, once they outnumber the rest.
    fn compact_if_due(&mut self, out: &mut dyn Downstream) -> Result<()> {
        let (rows, partitions) = self.members.held();
        if self.emitter.log.num_rows() - rows <= self.waste_left + rows + partitions + LEAST_WASTE {
            return Ok(());
        }
        self.compact(out)
    }

    /// Drops the rows and keys that no window holds.
    pub(super) fn compact(&mut self, out: &mut dyn Downstream) -> Result<()> {
        self.emitter.drain(out)?;
        let (mut kept, slots) = (self.members.needed_rows(), self.members.open_slots());
        self.emitter.log.retain(&mut kept)?;
        if slots.len() < self.emitter.keys.len() {
            self.emitter.keys.retain(&slots)?;
            self.journal.clear();
        }
        self.members.renumber(&kept, &slots);
        self.emitter.outlet.forget();
        self.waste_left = self.emitter.log.num_rows() - self.members.held().0;
        Ok(())
    }
}

fn measures_in(rows: &RecordBatch, column: Option<usize>) -> Result<Vec<i128>> {
    column.map_or(Ok(Vec::new()), |column| measures(rows.column(column)))
}

fn run_of(columns: Vec<ArrayRef>) -> Result<Run> {
    let named = columns.into_iter().enumerate().map(|(index, column)| (format!("c{index}"), column, true));
    Run::new(&RecordBatch::try_from_iter_with_nullable(named)?)
}

impl<O: FiringOutput> Operator for PolicyWindowOperator<O> {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let now = out.now().0;
        self.members.tick(now, &mut (&mut self.emitter, &mut *out))?;
        let chunk = self.without_bad_records(chunk, out)?;
        let mut columns = chunk.batch.columns().to_vec();
        columns.extend(
            self.rules.row_age().map(|_| Arc::new(Int64Array::from_value(now, chunk.len())) as ArrayRef),
        );
        let rows = new_batch(self.emitter.log.schema(), columns, chunk.len())?;
        let (slots, measures) = self.log(&rows)?;
        let progress = measures_in(&rows, self.rules.firing_delta().map(|delta| delta.column))?;
        let markers = self
            .rules
            .punctuation_column()
            .map(|column| cast_exact(rows.column(column).clone(), &DataType::Boolean));
        let markers = markers.transpose()?.map(|markers| markers.as_boolean().clone());

        let mut fate = (&mut self.emitter, &mut *out);
        for (row, slot) in slots.into_iter().enumerate() {
            if markers.as_ref().is_some_and(|markers| markers.value(row) && markers.is_valid(row)) {
                self.members.mark(&mut fate)?;
            } else {
                let at = |values: &[i128]| values.get(row).copied().unwrap_or(0);
                self.members.insert(
                    Arrival { slot, measure: at(&measures), progress: at(&progress) },
                    now,
                    &mut fate,
                )?;
            }
        }
        self.compact_if_due(out)
    }

    fn advance(&mut self, progress: Progress<'_>, out: &mut dyn Downstream) -> Result<Watermark> {
        let mut fate = (&mut self.emitter, &mut *out);
        self.members.tick(progress.now.0, &mut fate)?;
        if progress.has_ended() && self.members.held().1 > 0 {
            self.members.end(&mut fate)?;
        }
        self.emitter.drain(out)?;
        self.compact_if_due(out).map(|()| progress.watermark)
    }

    fn checkpoint(&mut self, snapshot: &mut StateSnapshot) -> Result<()> {
        let mut slots = self.members.take_dirty();
        let saved = slots.len() + self.journal.iter().map(Run::num_rows).sum::<usize>();
        if self.journal.is_empty()
            || saved > 2 * self.members.held().1
            || self.journal.len() >= MOST_JOURNAL_RUNS
        {
            self.journal.clear();
            slots = self.members.open_slots();
        }
        if !slots.is_empty() {
            let mut columns = self.emitter.keys.of(&slots)?;
            columns.extend(self.members.save(&slots));
            self.journal.push(run_of(columns)?);
        }
        let key = &self.rules.key;
        self.emitter.log.checkpoint(ROWS, &RunOwner::Key(key.clone()), snapshot);
        self.journal
            .iter()
            .for_each(|run| snapshot.add(PARTITIONS, RunOwner::Key((0..key.len()).collect()), run));
        let counters = Int64Array::from(vec![Some(self.emitter.next_id), self.members.due]);
        snapshot.add(COUNTERS, RunOwner::Everyone, &run_of(vec![Arc::new(counters)])?);
        Ok(())
    }

    fn restore(&mut self, table: usize, rows: RecordBatch) -> Result<()> {
        let damaged = || Error::failed("the checkpoint of a policy window is damaged");
        match table {
            ROWS => {
                let rows = legacy_layout::upgrade_columns(rows, &self.rules.input)?;
                let (slots, measures) = self.log(&rows)?;
                for (row, slot) in slots.into_iter().enumerate() {
                    self.members.replay(slot, measures.get(row).copied().unwrap_or(0));
                }
            }
            PARTITIONS => {
                let key = rows.project(&(0..self.rules.key.len()).collect::<Vec<_>>())?;
                let slots = self.emitter.keys.slots(&key)?;
                self.restored.resize(self.emitter.keys.len(), Saved::default());
                for (slot, saved) in slots.into_iter().zip(Saved::read(rows.columns()).ok_or_else(damaged)?) {
                    self.restored[slot] = saved;
                }
            }
            _ => {
                let counters =
                    rows.columns().first().and_then(|column| column.as_primitive_opt::<Int64Type>());
                let [Some(next_id), due] = counters.ok_or_else(damaged)?.iter().collect::<Vec<_>>()[..]
                else {
                    return Err(damaged());
                };
                // All partitions go on from the furthest, so ids grow within a key wherever it now lives.
                self.emitter.next_id = self.emitter.next_id.max(next_id + self.emitter.place.0);
                self.members.due = due;
            }
        }
        Ok(())
    }

    fn resume(&mut self, _: Progress<'_>) -> Result<()> {
        self.restored.resize(self.emitter.keys.len(), Saved::default());
        self.members.resume(&std::mem::take(&mut self.restored));
        Ok(())
    }

    fn state_bytes(&self) -> usize {
        let Emitter { log, keys, outlet, .. } = &self.emitter;
        let journal: usize = self.journal.iter().map(Run::memory_bytes).sum();
        log.memory_bytes() + keys.bytes() + outlet.bytes() + self.members.bytes() + journal
    }

    fn spill(&mut self, target: usize, disk: &SpillDisk) -> Result<()> {
        if self.state_bytes() > target {
            self.journal.iter_mut().try_for_each(|run| run.spill(disk))?;
        }
        let others = self.state_bytes() - self.emitter.log.memory_bytes();
        self.emitter.log.spill(target.saturating_sub(others), disk)
    }
}

//! Joins each row of a stream with the version of a table's row that was in force at its time.
//!
//! Rows and changes both wait for the watermark, and are then played in the order of time. So beyond
//! what waits, one version of each key is all that is kept.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{filter_record_batch, is_not_null, is_null};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};

use super::spec::JoinSpec;
use crate::Result;
use crate::chunk::{Chunk, RowKind, concat_rows, new_batch, take_rows};
use crate::hash::key_interner::KeyInterner;
use crate::operator::event_time::{EventTimeBuffer, LatenessRule, reject_late_rows, time_unit_of};
use crate::operator::{Downstream, Operator, Progress, RejectReason};
use crate::settings::RuntimeMode;
use crate::state::keyed::KeyedState;
use crate::state::{SpillDisk, StateSnapshot};
use crate::time::{Watermark, raw_ticks, timestamp_column};

/// The tables of a snapshot from this one on are the rows that wait on each side.
const WAITING: usize = KeyedState::TABLE_COUNT;

/// The rows on the right: each a version of its key.
#[derive(Clone)]
pub struct VersionedInput {
    pub schema: SchemaRef,
    pub time_column: usize,
    /// A column that is true if the version passes the table's own filters. One that does not still ends
    /// the one before it.
    pub visible_column: usize,
}

pub struct TemporalJoin {
    pairing: Arc<JoinSpec>,
    mode: RuntimeMode,
    /// The column of the stream's time.
    time: usize,
    versions: VersionedInput,
    /// A version, then whether it is a delete, then the time from which it counts.
    changes: SchemaRef,
    waiting: [EventTimeBuffer; 2],
    current: KeyedState,
    /// All that is at or before this has been played.
    played: Watermark,
}

impl TemporalJoin {
    pub fn new(
        pairing: Arc<JoinSpec>,
        (stream, time): (&Schema, usize),
        versions: VersionedInput,
        mode: RuntimeMode,
    ) -> Result<Self> {
        let since =
            Field::new("since", versions.schema.field(versions.time_column).data_type().clone(), true);
        let added = [Field::new("deletes", DataType::Boolean, true), since].map(Arc::new);
        let changes =
            Arc::new(Schema::new(versions.schema.fields().iter().cloned().chain(added).collect::<Vec<_>>()));
        let waiting = [
            EventTimeBuffer::new(stream, time)?,
            EventTimeBuffer::new(&changes, changes.fields().len() - 1)?,
        ];
        let current = KeyedState::new(0, changes.clone(), pairing.keys[1].clone(), None);
        Ok(Self { pairing, mode, time, versions, changes, waiting, current, played: Watermark::START })
    }

    /// The last time that nothing more can come for.
    fn through(&self, progress: Progress) -> Watermark {
        if self.mode == RuntimeMode::Batch && !progress.has_ended() {
            Watermark::START
        } else {
            progress.watermark.shifted(-1)
        }
    }

    fn add_rows(&mut self, mut chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let times = chunk.batch.column(self.time).clone();
        if times.null_count() > 0 {
            let (timeless, none) =
                (chunk.filter(&is_null(&times)?)?, RecordBatch::new_empty(self.changes.clone()));
            out.emit(self.pairing.enriched(
                0,
                (&timeless, 0..timeless.len() as u32),
                &none,
                Default::default(),
            )?)?;
            chunk = chunk.filter(&is_not_null(&times)?)?;
        }
        let floor = self.played.shifted(1);
        self.waiting[0]
            .add(&reject_late_rows(chunk, self.time, LatenessRule::BeforeWatermark, floor, out)?.batch)
    }

    /// A change that is behind its watermark counts from that watermark, as earlier rows may have passed.
    fn add_changes(&mut self, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let (column, unit) = (
            chunk.batch.column(self.versions.time_column),
            time_unit_of(&self.changes, self.versions.time_column)?,
        );
        let (times, floor) = (raw_ticks(column)?, self.played.ticks(unit).saturating_add(1));
        let mark = |row: usize| {
            chunk.watermarks.as_ref().map_or(floor, |marks| marks.at(row).ticks(unit).max(floor))
        };
        let change = |row: usize| chunk.row_kinds.as_ref().map_or(RowKind::Insert, |changes| changes[row]);
        let each = |test: &dyn Fn(usize) -> bool| BooleanArray::from_iter((0..chunk.len()).map(test));

        let late = each(&|row| change(row).is_addition() && column.is_valid(row) && times[row] < mark(row));
        if late.true_count() > 0 {
            out.reject(RejectReason::Late, &chunk.filter(&late)?)?;
        }
        let since: Vec<i64> = (0..chunk.len()).map(|row| times[row].max(mark(row))).collect();
        let deletes: ArrayRef = Arc::new(each(&|row| change(row) == RowKind::Delete));
        let columns = chunk
            .batch
            .columns()
            .iter()
            .cloned()
            .chain([deletes, timestamp_column(since, column.data_type())?]);
        // The second half of an update ends the old version by itself.
        let counts = each(&|row| change(row) != RowKind::UpdateBefore && column.is_valid(row));
        self.waiting[1]
            .add(&filter_record_batch(&new_batch(&self.changes, columns.collect(), chunk.len())?, &counts)?)
    }

    fn play(
        &mut self,
        rows: Option<RecordBatch>,
        changes: Option<RecordBatch>,
        out: &mut dyn Downstream,
    ) -> Result<()> {
        let changes = changes.unwrap_or_else(|| RecordBatch::new_empty(self.changes.clone()));
        let (key, mut changed, mut asked) = (self.pairing.key(1, &changes), Vec::new(), Vec::new());
        let mut groups = KeyInterner::new(key.iter().map(|column| column.data_type().clone()))?;
        groups.intern(&key, changes.num_rows(), &mut changed)?;
        if let Some(rows) = &rows {
            groups.intern(&self.pairing.key(0, rows), rows.num_rows(), &mut asked)?;
        }
        let keys = groups.len();
        let found = self.current.find(&groups.take_keys()?, keys)?;
        let mut in_force: Vec<Option<usize>> = (0..keys).map(|key| found.rows_of_key(key).next()).collect();

        let (known, width) = (found.rows.num_rows(), self.versions.schema.fields().len());
        let all = concat_rows(&[found.rows.clone(), changes])?;
        let (times, since) =
            (raw_ticks(all.column(self.versions.time_column))?, raw_ticks(all.column(width + 1))?);
        let (deletes, visible) =
            (all.column(width).as_boolean(), all.column(self.versions.visible_column).as_boolean());
        let mut changes = (known..).zip(changed).peekable();
        let mut play_through = |last: i64, in_force: &mut [Option<usize>]| {
            while let Some((version, key)) = changes.next_if(|(version, _)| since[*version] <= last) {
                if deletes.value(version) {
                    in_force[key] = None;
                } else if in_force[key].is_none_or(|old| times[old] <= times[version]) {
                    in_force[key] = Some(version);
                }
            }
        };

        if let Some(rows) = rows {
            let (own, matchable) = (raw_ticks(rows.column(self.time))?, self.pairing.matchable(0, &rows));
            let units: [TimeUnit; 2] =
                [time_unit_of(rows.schema_ref(), self.time)?, time_unit_of(&self.changes, width + 1)?];
            let mut pairs = (Vec::new(), Vec::new());
            for (row, key) in asked.iter().enumerate() {
                let time = if units[0] == units[1] {
                    own[row]
                } else {
                    Watermark::from_ticks(own[row], units[0]).ticks(units[1])
                };
                play_through(time, &mut in_force);
                let version = in_force[*key].filter(|version| {
                    visible.is_valid(*version)
                        && visible.value(*version)
                        && matchable.as_ref().is_none_or(|rows| rows.is_valid(row))
                });
                pairs.extend(version.map(|version| (row as u32, version as u32)));
            }
            let pairs = self.pairing.passing([&rows, &all], pairs.into())?;
            out.emit(self.pairing.enriched(0, (&rows.into(), 0..asked.len() as u32), &all, pairs)?)?;
        }
        play_through(i64::MAX, &mut in_force);

        let replaced = (0..known).filter(|old| in_force[found.key_indices[*old] as usize] != Some(*old));
        self.current.remove(replaced.map(|old| found.positions[old]));
        let new = in_force.iter().flatten().filter(|version| **version >= known);
        self.current.append(&take_rows(&all, &new.map(|version| *version as u32).collect())?)
    }
}

impl Operator for TemporalJoin {
    fn process(&mut self, input: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        if input == 0 { self.add_rows(chunk, out) } else { self.add_changes(chunk, out) }
    }

    fn advance(&mut self, progress: Progress, out: &mut dyn Downstream) -> Result<Watermark> {
        let through = self.through(progress);
        while self.played < through {
            self.played =
                self.waiting[0].next_batch_end(through).min(self.waiting[1].next_batch_end(through));
            let (rows, changes) =
                (self.waiting[0].take_through(self.played)?, self.waiting[1].take_through(self.played)?);
            if rows.is_some() || changes.is_some() {
                self.play(rows, changes, out)?;
            }
        }
        self.waiting.iter_mut().try_for_each(EventTimeBuffer::merge_runs)?;
        self.current.compact()?;
        Ok(through)
    }

    fn checkpoint(&mut self, snapshot: &mut StateSnapshot) -> Result<()> {
        (0..2).for_each(|side| {
            self.waiting[side].checkpoint(WAITING + side, &self.pairing.keys[side], snapshot)
        });
        self.current.checkpoint(snapshot)
    }

    fn restore(&mut self, table: usize, rows: RecordBatch) -> Result<()> {
        match table.checked_sub(WAITING).and_then(|side| self.waiting.get_mut(side)) {
            Some(waiting) => waiting.add(&rows),
            None => self.current.restore(table, &rows),
        }
    }

    fn resume(&mut self, progress: Progress) -> Result<()> {
        self.played = self.through(progress);
        self.waiting.iter_mut().for_each(|waiting| waiting.discard_through(self.played));
        Ok(())
    }

    fn state_bytes(&self) -> usize {
        self.current.memory_bytes() + self.waiting.iter().map(EventTimeBuffer::memory_bytes).sum::<usize>()
    }

    fn spill(&mut self, target: usize, disk: &SpillDisk) -> Result<()> {
        let share = target.saturating_sub(self.current.memory_bytes()) / 2;
        self.waiting.iter_mut().try_for_each(|waiting| waiting.spill(share, disk))?;
        self.current.spill(target.saturating_sub(self.state_bytes() - self.current.memory_bytes()), disk)
    }
}

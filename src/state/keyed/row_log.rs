//! Rows in the order in which they came, any of which can be removed.
//!
//! A segment is a run and a bit for each of its rows that says whether it is still there. A checkpoint
//! holds the bits as a run of their own, which every partition gets just before its share of the rows.
//! So removing a row rewrites one bit, and the rows are rewritten only once most of them have gone.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, UInt16Array, UInt32Array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter_record_batch, take};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt16Type};
use foldhash::HashMap;

use crate::chunk::{concat_rows, interleave_rows, new_batch};
use crate::state::{Run, RunOwner, SpillDisk, StateSnapshot, merge_start};
use crate::time::raw_ticks;
use crate::{Error, Result};

const SEGMENT_ROWS: usize = 1 << 15;
/// Segments are merged until they have a quarter of the most rows, or this size.
const SMALL_BYTES: usize = 1 << 20;
const ROW_BITS: u32 = 16;

/// Where a row is, until the log is next compacted. Places sort in the order of their rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowPosition {
    segment: u32,
    row: u32,
}

/// A segment's number and a row's within it. It is never given to another row, so an index may keep it
/// after the row has moved or gone.
pub(super) type Address = u64;

/// The rows of a segment, whose addresses follow the first.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub(super) first: Address,
    pub(super) rows: usize,
}

pub struct RowLog {
    /// The first of its table numbers in a snapshot.
    table: usize,
    schema: SchemaRef,
    /// The schema, then each row's number within its run.
    stored: SchemaRef,
    owner: Vec<usize>,
    pub(super) time: Option<usize>,
    segments: Vec<Segment>,
    /// The index of each segment by its number.
    positions: HashMap<u64, u32>,
    next_number: u64,
    /// The rows removed since it was last compacted.
    removed: usize,
    /// During a restore, the bits of the run that comes next.
    restoring: BooleanBuffer,
}

struct Segment {
    number: u64,
    run: Run,
    row_bytes: usize,
    present: BooleanBufferBuilder,
    live: usize,
    /// `present` as the last checkpoint took it, if it is still so.
    saved: Option<Run>,
    /// No row that is present has an earlier time.
    earliest: i64,
}

impl Segment {
    fn stretch(&self) -> Stretch {
        Stretch { first: self.number << ROW_BITS, rows: self.run.num_rows() }
    }
}

impl RowLog {
    /// A log has this many of a snapshot's table numbers.
    pub const TABLES: usize = 2;

    /// `owner` is the columns by which rows were sent to this partition, and `time` a column of times by
    /// which they fall due.
    pub fn new(number: usize, schema: SchemaRef, owner: Vec<usize>, time: Option<usize>) -> Self {
        let ordinal = Arc::new(Field::new("row", DataType::UInt16, true));
        let stored = Schema::new(schema.fields().iter().cloned().chain([ordinal]).collect::<Vec<_>>());
        Self {
            table: number * Self::TABLES,
            schema,
            stored: Arc::new(stored),
            owner,
            time,
            segments: Vec::new(),
            positions: HashMap::default(),
            next_number: 0,
            removed: 0,
            restoring: BooleanBuffer::new_unset(0),
        }
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn is_empty(&self) -> bool {
        self.segments.iter().all(|segment| segment.live == 0)
    }

    /// Returns the segments that the rows became.
    pub fn append(&mut self, rows: &RecordBatch) -> Result<Vec<Stretch>> {
        let mut added = Vec::new();
        for start in (0..rows.num_rows()).step_by(SEGMENT_ROWS) {
            let rows = rows.slice(start, SEGMENT_ROWS.min(rows.num_rows() - start));
            let segment = self.segment(&rows)?;
            added.push(segment.stretch());
            self.positions.insert(segment.number, self.segments.len() as u32);
            self.segments.push(segment);
        }
        Ok(added)
    }

    fn segment(&mut self, rows: &RecordBatch) -> Result<Segment> {
        let live = rows.num_rows();
        let ordinals: ArrayRef = Arc::new(UInt16Array::from_iter_values(0..live as u16));
        let columns = rows.columns().iter().map(|column| unshared(column, &ordinals));
        let columns = columns.chain([Ok(ordinals.clone())]).collect::<Result<_>>()?;
        let run = Run::new(&new_batch(&self.stored, columns, live)?)?;
        let times = self.time.map(|time| raw_ticks(rows.column(time))).transpose()?;
        let earliest = times.and_then(|times| times.iter().copied().min()).unwrap_or(i64::MAX);
        let mut present = BooleanBufferBuilder::new(live);
        present.append_n(live, true);
        self.next_number += 1;
        let (number, row_bytes) = (self.next_number, run.memory_bytes() / live);
        Ok(Segment { number, run, row_bytes, present, live, saved: None, earliest })
    }

    /// The rows that a segment began with, unless it has gone.
    pub(super) fn run_of(&self, stretch: Stretch) -> Option<&Run> {
        Some(&self.segments[*self.positions.get(&(stretch.first >> ROW_BITS))? as usize].run)
    }

    /// Where the row is, if it is still there.
    #[inline]
    pub(super) fn place(&self, address: Address) -> Option<RowPosition> {
        let (segment, row) = (*self.positions.get(&(address >> ROW_BITS))?, address as u16);
        self.segments[segment as usize]
            .present
            .get_bit(row.into())
            .then(|| RowPosition { segment, row: row.into() })
    }

    pub(super) fn read(&self, places: &[RowPosition]) -> Result<RecordBatch> {
        if places.is_empty() {
            return Ok(RecordBatch::new_empty(self.schema.clone()));
        }
        // Each segment that is read becomes a part. One on disk gives only the rows that are wanted.
        let mut part_of = vec![usize::MAX; self.segments.len()];
        let mut parts: Vec<(&Run, Vec<u32>)> = Vec::new();
        let pick = |place: &RowPosition| {
            let (part, run) =
                (&mut part_of[place.segment as usize], &self.segments[place.segment as usize].run);
            if *part == usize::MAX {
                *part = parts.len();
                parts.push((run, Vec::new()));
            }
            if run.in_memory().is_some() {
                return (*part, place.row as usize);
            }
            parts[*part].1.push(place.row);
            (*part, parts[*part].1.len() - 1)
        };
        let picks: Vec<_> = places.iter().map(pick).collect();
        let read = |(run, rows): (&Run, Vec<u32>)| match run.in_memory() {
            Some(all) => self.shown(all),
            None => self.shown(&run.take(&UInt32Array::from(rows))?),
        };
        interleave_rows(&parts.into_iter().map(read).collect::<Result<Vec<_>>>()?, &picks)
    }

    fn shown(&self, stored: &RecordBatch) -> Result<RecordBatch> {
        new_batch(&self.schema, stored.columns()[..stored.num_columns() - 1].to_vec(), stored.num_rows())
    }

    fn live_rows(&self, segment: &Segment) -> Result<RecordBatch> {
        let present = BooleanArray::new(segment.present.finish_cloned(), None);
        Ok(filter_record_batch(&self.shown(&segment.run.read_all()?)?, &present)?)
    }

    pub(super) fn scan(&self) -> impl Iterator<Item = Result<RecordBatch>> {
        self.segments.iter().filter(|segment| segment.live > 0).map(|segment| self.live_rows(segment))
    }

    pub(super) fn remove(&mut self, places: impl IntoIterator<Item = RowPosition>) {
        for RowPosition { segment, row } in places {
            let segment = &mut self.segments[segment as usize];
            if segment.present.get_bit(row as usize) {
                segment.present.set_bit(row as usize, false);
                (segment.live, segment.saved) = (segment.live - 1, None);
                self.removed += 1;
            }
        }
    }

    /// Removes and returns the first few of the rows whose time is at most `time`.
    pub fn take_some_due(&mut self, time: i64) -> Result<Option<RecordBatch>> {
        let is_due = |segment: &Segment| segment.live > 0 && segment.earliest <= time;
        let (Some(column), Some(at)) = (self.time, self.segments.iter().position(is_due)) else {
            return Ok(None);
        };
        let rows = self.shown(&self.segments[at].run.read_all()?)?;
        let (times, present) = (raw_ticks(rows.column(column))?, self.segments[at].present.finish_cloned());
        let due = &present & &BooleanBuffer::collect_bool(times.len(), |row| times[row] <= time);
        self.segments[at].earliest =
            (&present ^ &due).set_indices().map(|row| times[row]).min().unwrap_or(i64::MAX);
        self.remove(due.set_indices_u32().map(|row| RowPosition { segment: at as u32, row }));
        Ok(Some(filter_record_batch(&rows, &BooleanArray::new(due, None))?))
    }

    /// Merges small segments and rewrites those that are mostly gone. It returns the rows that it moved,
    /// as [`Self::append`] does.
    pub fn compact(&mut self) -> Result<Vec<Stretch>> {
        let before = self.segments.len();
        self.segments.retain(|segment| segment.live > 0);
        // It moves rows in proportion to those removed, so that few come back from disk at a time.
        let mut allowance = 2 * (std::mem::take(&mut self.removed) + SEGMENT_ROWS);
        let mut moved = Vec::new();
        while let Some(stretch) = self.due_for_rewrite().filter(|_| allowance > 0) {
            let parts = self.segments[stretch.clone()].iter().map(|segment| self.live_rows(segment));
            let rows = concat_rows(&parts.collect::<Result<Vec<_>>>()?)?;
            let segment = self.segment(&rows)?;
            allowance = allowance.saturating_sub(rows.num_rows());
            moved.push(segment.stretch());
            self.segments.splice(stretch, [segment]);
        }
        if self.segments.len() != before || !moved.is_empty() {
            self.positions = self.segments.iter().map(|segment| segment.number).zip(0..).collect();
        }
        Ok(moved)
    }

    /// Neighbours only, so that rows stay in order.
    fn due_for_rewrite(&self) -> Option<Range<usize>> {
        let is_small = |of: &Segment| of.live < SEGMENT_ROWS / 4 && of.live * of.row_bytes < SMALL_BYTES;
        let mut end = 0;
        for stretch in self.segments.chunk_by(|left, right| is_small(left) && is_small(right)) {
            end += stretch.len();
            if stretch.len() > 1
                && let Some(from) = merge_start(&stretch.iter().map(|of| of.live).collect::<Vec<_>>())
            {
                let (mut rows, mut bytes) = (0, 0);
                let fits = |segment: &&Segment| {
                    (rows, bytes) = (rows + segment.live, bytes + segment.live * segment.row_bytes);
                    rows <= SEGMENT_ROWS && bytes <= 4 * SMALL_BYTES
                };
                let start = end - stretch.len() + from;
                return Some(start..start + stretch[from..].iter().take_while(fits).count());
            }
        }
        self.segments
            .iter()
            .position(|segment| segment.live * 2 < segment.run.num_rows())
            .map(|at| at..at + 1)
    }

    pub fn checkpoint(&mut self, snapshot: &mut StateSnapshot) -> Result<()> {
        for segment in self.segments.iter_mut().filter(|segment| segment.live > 0) {
            let present = match segment.saved.take() {
                Some(saved) => saved,
                None => {
                    let bits: ArrayRef = Arc::new(BooleanArray::new(segment.present.finish_cloned(), None));
                    Run::new(&RecordBatch::try_from_iter([("present", bits)])?)?
                }
            };
            snapshot.add(self.table, RunOwner::Everyone, segment.saved.insert(present));
            snapshot.add(self.table + 1, RunOwner::Key(self.owner.clone()), &segment.run);
        }
        Ok(())
    }

    /// Takes a run of a snapshot. If it holds rows of this log, it returns those to append.
    pub fn restored(&mut self, table: usize, run: &RecordBatch) -> Result<Option<RecordBatch>> {
        let misfit = || Error::failed("the checkpoint holds rows that do not fit the step's state");
        let last = run.columns().last().ok_or_else(misfit);
        if table == self.table {
            self.restoring = last?.as_boolean_opt().ok_or_else(misfit)?.values().clone();
            return Ok(None);
        }
        if table != self.table + 1 {
            return Ok(None);
        }
        let bit = |row: &u16| {
            (usize::from(*row) < self.restoring.len()).then(|| self.restoring.value((*row).into()))
        };
        let ordinals = last?.as_primitive_opt::<UInt16Type>().ok_or_else(misfit)?.values();
        let present: Vec<bool> = ordinals.iter().map(bit).collect::<Option<_>>().ok_or_else(misfit)?;
        Ok(Some(filter_record_batch(&self.shown(run)?, &present.into())?))
    }

    pub fn bytes(&self) -> usize {
        self.segments
            .iter()
            .map(|of| size_of::<Segment>() + of.run.memory_bytes() + of.run.num_rows() / 4)
            .sum()
    }

    /// The oldest rows go first.
    pub fn spill(&mut self, target: usize, disk: &SpillDisk) -> Result<()> {
        let mut bytes = self.bytes();
        for segment in &mut self.segments {
            if bytes <= target {
                break;
            }
            bytes -= segment.run.memory_bytes();
            segment.run.spill(disk)?;
            bytes += segment.run.memory_bytes();
        }
        Ok(())
    }
}

/// A copy of `column` if it is a slice, which would keep the rest of its buffers alive.
fn unshared(column: &ArrayRef, every_row: &ArrayRef) -> Result<ArrayRef> {
    let is_slice = |values: &arrow::buffer::Buffer| values.capacity() > values.len() + values.len() / 4 + 64;
    match column.data_type().is_nested() || column.to_data().buffers().first().is_some_and(is_slice) {
        true => Ok(take(column, every_row, None)?),
        false => Ok(column.clone()),
    }
}

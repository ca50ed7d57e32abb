//! Where rows enter: splits are decoded side by side, and still each row gets the watermark of
//! exactly the rows before it.
//!
//! A thread decodes its split and finds how far it raises the watermark, then waits for its turn to
//! pass that on to the next split of the same source partition. Splits are taken in order, so the one
//! that it waits for was begun earlier, on this site or another.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use arrow::array::{Array, ArrayRef};
use arrow::compute::{is_not_null, is_null};

use super::assigner::{Hand, Seat};
use super::watermark::{Carry, Marker, Timed};
use crate::chunk::{Chunk, Lineage, SourceBatch, SourceRef};
use crate::connector::{DecodedRows, SourceSplit};
use crate::operator::RejectReason;
use crate::operator::project::evaluate;
use crate::plan::{EventTimeSpec, Plan, SourceScan, StepId, StepKind, StepNeeds};
use crate::runtime::network::message::{Link, SiteId, Topic};
use crate::runtime::rejects::Rejected;
use crate::runtime::task::Task;
use crate::settings::RuntimeMode;
use crate::time::{Millis, Watermark};
use crate::{Error, Result};

/// One site's splits of one source for one micro-batch.
pub struct Feed {
    plan: Arc<Plan>,
    link: Link,
    pub step: StepId,
    /// How many it has, and how many all sites have.
    splits: usize,
    pub total: usize,
    /// The partitions whose last split another site has.
    last: BTreeMap<String, (SiteId, usize)>,
    keeps_rejects: bool,
    shared: Mutex<Shared>,
    turn_passed: Condvar,
}

struct Shared {
    queue: VecDeque<(Seat, Box<dyn SourceSplit>)>,
    /// For each partition, how many of its splits have had their turn, and what the last passed on.
    lanes: BTreeMap<String, (usize, Carry)>,
    /// The error of the earliest split that has failed.
    failure: Option<(usize, Error)>,
}

impl Feed {
    pub fn new(
        plan: &Arc<Plan>,
        link: &Link,
        step: StepId,
        Hand { total, splits, carries, last }: Hand<Box<dyn SourceSplit>>,
        keeps_rejects: bool,
    ) -> Result<Self> {
        splits.iter().try_for_each(|(_, split)| split.prefetch())?;
        let lanes = carries.into_iter().map(|(partition, carry)| (partition, (0, carry))).collect();
        let (splits, shared) =
            (splits.len(), Mutex::new(Shared { queue: splits.into(), lanes, failure: None }));
        let (plan, link) = (plan.clone(), link.clone());
        Ok(Self { plan, link, step, splits, total, last, keeps_rejects, shared, turn_passed: Condvar::new() })
    }

    pub fn len(&self) -> usize {
        self.splits
    }

    fn reading(&self) -> Result<&SourceScan> {
        match &self.plan.steps[self.step].kind {
            StepKind::Source(reading) => Ok(reading),
            _ => Err(Error::internal("a feed has no source")),
        }
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes splits through `task` until none is left.
    pub fn drain(&self, task: &mut Task, now: Millis) {
        while let Some((seat @ Seat { number, .. }, split)) = { self.shared().queue.pop_front() } {
            task.mail.place = (number, self.total);
            if let Err(error) = task.within(now, |task| self.admit(task, seat, split)) {
                // Threads here and elsewhere may be waiting for a watermark that will not come.
                self.link.fail(&error);
                let mut shared = self.shared();
                shared.queue.clear();
                shared.failure =
                    shared.failure.take().filter(|(earlier, _)| *earlier < number).or(Some((number, error)));
                self.turn_passed.notify_all();
            }
        }
    }

    pub fn outcome(&self) -> Result<()> {
        self.shared().failure.take().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Where each partition that gave rows now stands.
    pub fn carries(&self) -> Result<BTreeMap<String, Carry>> {
        let mut carries: BTreeMap<_, _> =
            self.shared().lanes.iter().map(|(partition, (_, carry))| (partition.clone(), *carry)).collect();
        if marks_rows(self.reading()?) {
            for (partition, (site, number)) in &self.last {
                carries
                    .insert(partition.clone(), self.link.receive(*site, Topic::Carry(self.step, *number))?);
            }
        }
        Ok(carries)
    }

    fn admit(&self, task: &mut Task, seat: Seat, mut split: Box<dyn SourceSplit>) -> Result<()> {
        let (partition, ceiling, mut started) =
            (split.partition(), split.watermark_ceiling(), Instant::now());
        let mut push = |decoded| {
            let chunks = self.chunks(task, decoded, (&partition, seat), ceiling)?;
            task.nodes[0].totals.busy += started.elapsed();
            chunks.into_iter().try_for_each(|chunk| task.push(0, chunk))?;
            started = Instant::now();
            Ok::<_, Error>(())
        };
        // The next split waits to hear how far all of this one raises the watermark.
        while !marks_rows(self.reading()?)
            && let Some(decoded) = split.decode_first_chunk()?
        {
            push(decoded)?;
        }
        push(split.decode()?)?;
        task.flush()
    }

    /// The rows that have an event time, with the watermarks and trails that they need.
    fn chunks(
        &self,
        task: &mut Task,
        decoded: DecodedRows,
        (partition, seat): (&str, Seat),
        ceiling: Watermark,
    ) -> Result<Vec<Chunk>> {
        let reading = self.reading()?;
        task.mail.rejected.add_records(&reading.table.name, &decoded.bad_records);
        let mut chunks = Vec::new();
        let marks_rows = marks_rows(reading);
        match &reading.event_time {
            None => chunks
                .extend(origins(reading, &decoded).map(|(chunk, origin)| self.traced(chunk, origin, false))),
            Some(timing) => {
                let mut timed = Vec::new();
                for (chunk, origin) in origins(reading, &decoded) {
                    let (chunk, times) = with_times(
                        self.traced(chunk, origin.clone(), false),
                        &origin,
                        timing,
                        &decoded,
                        &mut task.mail.rejected,
                    )?;
                    match marks_rows {
                        true => timed.push((Timed::new(chunk, &times, timing)?, origin)),
                        false => chunks.push(chunk),
                    }
                }
                if marks_rows {
                    let marker = Marker {
                        timing,
                        ceiling: ceiling.ticks(timing.unit),
                        always: reading.needs.contains(StepNeeds::ALL_ROW_WATERMARKS),
                    };
                    let mut carry = self.take_turn(partition, seat, |carry| {
                        timed.iter().for_each(|(rows, _)| marker.pass(rows, carry))
                    })?;
                    for (rows, origin) in timed {
                        let marks = marker.mark(&rows, &mut carry);
                        let may_be_late = marks.is_some();
                        chunks.push(self.traced(
                            Chunk { watermarks: marks, ..rows.chunk },
                            origin,
                            may_be_late,
                        ));
                    }
                }
            }
        }
        Ok(chunks)
    }

    /// Gives rows a trail if they may be late, or if any step might reject them and the job keeps rejects.
    fn traced(&self, chunk: Chunk, origin: Arc<SourceBatch>, may_be_late: bool) -> Chunk {
        if chunk.lineage.is_none() && (may_be_late || self.keeps_rejects) {
            with_trail(chunk, origin)
        } else {
            chunk
        }
    }

    /// Waits for the splits before this one, moves the carry on, and returns it as it was before.
    fn take_turn(&self, partition: &str, seat: Seat, pass: impl FnOnce(&mut Carry)) -> Result<Carry> {
        let before = match seat.after {
            Some((site, number)) => self.link.receive(site, Topic::Carry(self.step, number))?,
            None => self.await_turn(partition, seat)?,
        };
        let mut carry = before;
        pass(&mut carry);
        match seat.before {
            Some(site) => self.link.send(site, Topic::Carry(self.step, seat.number), &carry)?,
            None => {
                self.shared().lanes.insert(partition.to_owned(), (seat.turn + 1, carry));
                self.turn_passed.notify_all();
            }
        }
        Ok(before)
    }

    fn await_turn(&self, partition: &str, seat: Seat) -> Result<Carry> {
        let mut shared = self.shared();
        loop {
            if let Some((_, error)) = shared.failure.as_ref().filter(|(failed, _)| *failed < seat.number) {
                return Err(error.clone());
            }
            if let Some((_, carry)) = shared.lanes.get(partition).filter(|(passed, _)| *passed == seat.turn) {
                return Ok(*carry);
            }
            shared = self.turn_passed.wait(shared).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

/// Whether the source's splits take turns to give their rows watermarks.
fn marks_rows(reading: &SourceScan) -> bool {
    reading.event_time.is_some()
        && reading.request.mode == RuntimeMode::Streaming
        && reading.needs.contains(StepNeeds::WATERMARK)
}

fn origins<'a>(
    reading: &SourceScan,
    decoded: &'a DecodedRows,
) -> impl Iterator<Item = (Chunk, Arc<SourceBatch>)> + use<'a> {
    let table: Arc<str> = reading.table.name.as_str().into();
    decoded.chunks.iter().scan(0, move |next, chunk| {
        let first = std::mem::replace(next, *next + chunk.len());
        let origin = SourceBatch {
            table: table.clone(),
            batch: chunk.batch.clone(),
            positions: decoded.positions.clone(),
            first_row: first,
        };
        Some((chunk.clone(), Arc::new(origin)))
    })
}

fn with_trail(chunk: Chunk, origin: Arc<SourceBatch>) -> Chunk {
    Chunk {
        lineage: Some(Lineage { source: SourceRef::Local(origin), rows: (0..chunk.len() as u32).collect() }),
        ..chunk
    }
}

/// The rows that have an event time, and those times. A row without one is a bad record.
fn with_times(
    chunk: Chunk,
    origin: &Arc<SourceBatch>,
    timing: &EventTimeSpec,
    decoded: &DecodedRows,
    rejected: &mut Rejected,
) -> Result<(Chunk, ArrayRef)> {
    let times = evaluate(&timing.time, &chunk.batch)?;
    let Some(nulls) = times.logical_nulls().filter(|nulls| nulls.null_count() > 0) else {
        return Ok((chunk, times));
    };
    if !timing.skips_nulls {
        let row = origin.first_row + nulls.iter().position(|valid| !valid).unwrap_or(0);
        let error = Error::failed(format!("the event time {} is null", timing.column_name));
        let error = error.at(format!("{}, column {}", origin.positions.describe(row), timing.column_name));
        return Err(error.help("set 'watermark.ignore-nulls' = 'true' to skip and count such rows"));
    }
    let chunk = with_trail(chunk, origin.clone());
    // A time that the format could not read has been counted there.
    let counted: HashSet<usize> = decoded.bad_records.iter().filter_map(|record| record.row).collect();
    let uncounted = is_null(&times)?
        .values()
        .set_indices_u32()
        .filter(|row| !counted.contains(&(origin.first_row + *row as usize)))
        .collect();
    rejected.add_rows(RejectReason::Unreadable, &chunk.take(&uncounted)?, &origin.table)?;
    let present = is_not_null(&times)?;
    Ok((chunk.filter(&present)?, arrow::compute::filter(&times, &present)?))
}

//! Runs one partition of an operator of the user's: its inputs, timers, state and life.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, TimeUnit};

use super::context::{Call, Context, Scope, Surroundings, Timer};
use super::timer_bounds::{self, TimerBound};
use super::{Element, Fallible, Operator, failure};
use crate::Result;
use crate::chunk::Chunk;
use crate::operator::typed::codec::Codec;
use crate::operator::typed::kept::Kept;
use crate::operator::typed::legacy_layout;
use crate::operator::typed::rows::{Feed, KEY, Outbox, Pairs, Stamp, Stamps, with_markers};
use crate::operator::{self as engine, Downstream, Progress};
use crate::state::{Run, RunOwner, SpillDisk, StateSnapshot};
use crate::time::Watermark;

/// Indices into [`Timer::CLOCKS`].
const EVENT_CLOCK: usize = 0;
const PROCESSING_CLOCK: usize = 1;

/// Hands the elements of a chunk to a handler. It gets a bound for each row, or none if no event timer can be due.
type Deliver<O> =
    dyn Fn(&mut Host<O>, &Chunk, &[TimerBound], &mut dyn Downstream) -> Result<()> + Send + Sync;

/// How the elements of one input reach that input's handler.
pub struct Delivery<O: Operator> {
    is_keyed: bool,
    deliver: Box<Deliver<O>>,
}

pub fn plain<O: Operator, T: Element>(
    stream: String,
    feed: Feed<T>,
    handle: impl Fn(&mut O, T, &mut Context<O>) -> Fallible + Send + Sync + 'static,
) -> Delivery<O> {
    let deliver: Box<Deliver<O>> = Box::new(move |host, chunk, bounds, out| {
        let stamps = Stamps::of(chunk);
        with_markers(&feed, &chunk.batch, |row, element| {
            if let Some(bound) = bounds.get(row) {
                host.fire_before_element(None, *bound, out)?;
            }
            let call = host.arrival(&stream, stamps.at(row), out);
            host.call(None, call, out, |operator, context| match element {
                Some(element) => handle(operator, element, context),
                None => {
                    context.punctuate();
                    Ok(())
                }
            })
        })
    });
    Delivery { is_keyed: false, deliver }
}

pub fn keyed<O: Operator, V: Element>(
    stream: String,
    handle: impl Fn(&mut O, V, &mut Context<O>) -> Fallible + Send + Sync + 'static,
) -> Delivery<O> {
    let pairs = Pairs::<O::Key, V>::new();
    let deliver: Box<Deliver<O>> = Box::new(move |host, chunk, bounds, out| {
        let (keys, stamps) = (pairs.keys(&chunk.batch)?, Stamps::of(chunk));
        host.keys.load(&keys)?;
        pairs.values(&chunk.batch, |row, value| {
            if let Some(bound) = bounds.get(row) {
                host.fire_before_element(Some(&keys[row]), *bound, out)?;
            }
            let call = host.arrival(&stream, stamps.at(row), out);
            host.call(Some(&keys[row]), call, out, |operator, context| handle(operator, value, context))
        })
    });
    Delivery { is_keyed: true, deliver }
}

/// A chunk that waits for the end of its micro-batch, when it is known which timers fire among its elements.
struct Waiting {
    input: usize,
    chunk: Chunk,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    New,
    Running,
    Finished,
    /// Its input ended before the checkpoint, so this run never sets it up.
    Retired,
}

pub struct Host<O: Operator> {
    operator: O,
    life: Life,
    inputs: Arc<[Delivery<O>]>,
    waiting: Vec<Waiting>,
    around: Surroundings,
    /// Whether every partition gets every element, and so has the same state.
    is_replicated: bool,
    keys: Kept<O::Key, Scope<O::State>>,
    own: Scope<O::State>,
    codec: Codec<Scope<O::State>>,
    /// The first time that the watermark has not reached, and the latest that an element had.
    open: i64,
    latest: Option<i64>,
    outbox: Outbox<(u32, O::Output)>,
}

impl<O: Operator> Host<O> {
    const OWN_TABLE: usize = Kept::<O::Key, O::State>::TABLES;

    pub fn new(
        operator: O,
        inputs: Arc<[Delivery<O>]>,
        around: Surroundings,
        is_replicated: bool,
        outbox: Outbox<(u32, O::Output)>,
    ) -> Self {
        let (keys, own, codec) = (Kept::new(Scope::alarms), Scope::default(), Codec::new());
        Self {
            operator,
            life: Life::New,
            inputs,
            waiting: Vec::new(),
            around,
            is_replicated,
            keys,
            own,
            codec,
            open: i64::MIN,
            latest: None,
            outbox,
        }
    }

    fn arrival<'a>(&mut self, stream: &'a str, stamp: Stamp, out: &dyn Downstream) -> Call<'a> {
        self.latest = self.latest.max(Some(stamp.time));
        Call { stream: Some(stream), timer: None, stamp, now: out.now().0, is_last: false }
    }

    /// A call that no element causes. What it emits belongs with the latest element, unless that is late by now.
    fn unprompted(&self, out: &dyn Downstream, is_last: bool) -> Call<'static> {
        let time = self.latest.max(Some(self.open).filter(|open| *open > i64::MIN + 1)).unwrap_or(0);
        Call { stream: None, timer: None, stamp: Stamp::at(time), now: out.now().0, is_last }
    }

    fn call(
        &mut self,
        key: Option<&O::Key>,
        call: Call,
        out: &mut dyn Downstream,
        work: impl FnOnce(&mut O, &mut Context<O>) -> Fallible,
    ) -> Result<()> {
        let Self { operator, around, outbox, own: partition, .. } = self;
        let outcome = match key {
            None => work(operator, &mut Context { around, outbox, partition, keyed: None, call }),
            Some(key) => self.keys.update(key, |slot| {
                let keyed = Some((key, slot.get_or_insert_default()));
                let outcome = work(operator, &mut Context { around, outbox, partition, keyed, call });
                slot.take_if(|scope| scope.is_empty());
                outcome
            }),
        };
        outcome.map_err(failure)?;
        self.outbox.send_if_full(out)
    }

    fn set_up(&mut self, out: &mut dyn Downstream) -> Result<()> {
        if self.life != Life::New {
            return Ok(());
        }
        self.life = Life::Running;
        self.call(None, self.unprompted(out, false), out, O::setup)
    }

    /// Fires the timers of one clock in the order of their times.
    fn fire(&mut self, clock: usize, reached: i64, is_last: bool, out: &mut dyn Downstream) -> Result<()> {
        loop {
            let own = self.own.alarms()[clock].filter(|time| *time <= reached);
            let (time, keys) = match (self.keys.next_due(clock, own.unwrap_or(reached))?, own) {
                (Some((time, keys)), _) => (time, keys.into_iter().map(Some).collect()),
                (None, Some(time)) => (time, vec![None]),
                (None, None) => return Ok(()),
            };
            for key in keys {
                self.fire_one(key.as_ref(), clock, time, is_last, out)?;
            }
        }
    }

    /// Does nothing if the timer has been cancelled or has fired.
    fn fire_one(
        &mut self,
        key: Option<&O::Key>,
        clock: usize,
        time: i64,
        is_last: bool,
        out: &mut dyn Downstream,
    ) -> Result<()> {
        let timer = Timer::CLOCKS[clock](time);
        let mut call = Call { timer: Some(timer), ..self.unprompted(out, is_last) };
        if let Timer::Event(time) = timer {
            call.stamp = Stamp { time, mark: if time < self.open { self.open - 1 } else { i64::MIN } };
        }
        self.call(key, call, out, |operator, context| {
            let scope = context.keyed.as_mut().map_or(&mut *context.partition, |keyed| keyed.1);
            if scope.timers(clock).remove(&time) { operator.on_timer(timer, context) } else { Ok(()) }
        })
    }

    fn fire_before_element(
        &mut self,
        key: Option<&O::Key>,
        bound: TimerBound,
        out: &mut dyn Downstream,
    ) -> Result<()> {
        self.fire(EVENT_CLOCK, bound.all, false, out)?;
        self.open = self.open.max(bound.all.saturating_add(1));
        if bound.key > bound.all {
            while let Some(time) = self.next_event_timer(key).filter(|time| *time <= bound.key) {
                self.fire_one(key, EVENT_CLOCK, time, false, out)?;
            }
        }
        Ok(())
    }

    fn next_event_timer(&self, key: Option<&O::Key>) -> Option<i64> {
        key.map_or(self.own.alarms(), |key| self.keys.alarms_of(key))[EVENT_CLOCK]
    }

    fn deliver(
        &mut self,
        input: usize,
        chunk: &Chunk,
        bounds: &[TimerBound],
        out: &mut dyn Downstream,
    ) -> Result<()> {
        let inputs = self.inputs.clone();
        (inputs[input].deliver)(self, chunk, bounds, out)
    }

    /// Hands over the micro-batch's elements, and fires the event timers that are due among them.
    fn deliver_waiting(&mut self, progress: Progress, out: &mut dyn Downstream) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        let mut stamps = Vec::new();
        for Waiting { chunk, .. } in &waiting {
            let of_chunk = Stamps::of(chunk);
            stamps.extend((0..chunk.len()).map(|row| of_chunk.at(row)));
        }
        let watermark = progress.watermark.ticks(TimeUnit::Millisecond);
        let last_watermark = if progress.has_ended() { self.open.saturating_sub(1) } else { watermark };
        let mut bounds = timer_bounds::bounds(&stamps, watermark, last_watermark);
        if bounds.iter().any(|bound| bound.key > bound.all) {
            timer_bounds::narrow_by_key(&mut bounds, &stamps, &self.keys_of(&waiting)?);
        }
        // The first element of a stream lacks a watermark because there is none yet.
        let is_at_start = self.latest.is_none() && self.open <= i64::MIN + 1;
        if is_at_start && stamps.first().is_some_and(|first| first.mark == i64::MIN) {
            bounds[0] = TimerBound::NONE;
        }
        let mut first = 0;
        for Waiting { input, chunk } in waiting {
            self.deliver(input, &chunk, &bounds[first..first + chunk.len()], out)?;
            first += chunk.len();
        }
        Ok(())
    }

    fn keys_of(&self, waiting: &[Waiting]) -> Result<Vec<Option<O::Key>>> {
        let mut keys = Vec::new();
        for Waiting { input, chunk } in waiting {
            if self.inputs[*input].is_keyed {
                keys.extend(self.keys.decode_keys(chunk.batch.column(KEY))?.into_iter().map(Some));
            } else {
                keys.resize(keys.len() + chunk.len(), None);
            }
        }
        Ok(keys)
    }
}

impl<O: Operator> engine::Operator for Host<O> {
    fn process(&mut self, input: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        self.set_up(out)?;
        if self.around.has_watermarks {
            self.waiting.push(Waiting { input, chunk });
            return Ok(());
        }
        self.deliver(input, &chunk, &[], out)
    }

    fn advance(&mut self, progress: Progress, out: &mut dyn Downstream) -> Result<Watermark> {
        self.set_up(out)?;
        self.deliver_waiting(progress, out)?;
        if self.life != Life::Running {
            return Ok(progress.watermark);
        }
        let (reached, has_ended) = (progress.watermark.ticks(TimeUnit::Millisecond), progress.has_ended());
        self.fire(PROCESSING_CLOCK, progress.now.0, false, out)?;
        self.fire(EVENT_CLOCK, reached, has_ended, out)?;
        if has_ended {
            self.call(None, self.unprompted(out, true), out, O::finish)?;
            self.life = Life::Finished;
        } else {
            self.open = reached + 1;
        }
        self.keys.settle();
        self.outbox.send(out).map(|()| progress.watermark)
    }

    fn checkpoint(&mut self, snapshot: &mut StateSnapshot) -> Result<()> {
        let owner = match (self.is_replicated, self.around.site.partition) {
            (true, partition) => (partition == 0).then_some(RunOwner::Everyone),
            (false, partition) => Some(RunOwner::Partition(partition)),
        };
        if let Some(owner) = owner.filter(|_| !self.own.is_empty()) {
            let rows = RecordBatch::try_from_iter([("state", self.codec.encode([&self.own])?)])?;
            snapshot.add(Self::OWN_TABLE, owner, &Run::new(&rows)?);
        }
        self.keys.checkpoint(snapshot)
    }

    fn restore(&mut self, table: usize, rows: RecordBatch) -> Result<()> {
        if table != Self::OWN_TABLE {
            return self.keys.restore(table, &rows);
        }
        let schema = Schema::new(vec![Field::new("state", self.codec.data_type(), true)]);
        let rows = legacy_layout::upgrade_columns(rows, &schema)?;
        for Scope { state, timers } in self.codec.decode(rows.column(0))? {
            self.own.timers.0.extend(timers.0);
            self.own.timers.1.extend(timers.1);
            for state in state {
                match self.own.state.first_mut() {
                    Some(own) => self.operator.merge(own, state).map_err(failure)?,
                    None => self.own.state.push(state),
                }
            }
        }
        Ok(())
    }

    fn resume(&mut self, progress: Progress) -> Result<()> {
        match progress.has_ended() {
            true => self.life = Life::Retired,
            false => self.open = progress.watermark.ticks(TimeUnit::Millisecond) + 1,
        }
        self.keys.resume()
    }

    fn state_bytes(&self) -> usize {
        self.keys.bytes()
    }

    fn spill(&mut self, target: usize, disk: &SpillDisk) -> Result<()> {
        self.keys.spill(target, disk)
    }
}

impl<O: Operator> Drop for Host<O> {
    fn drop(&mut self) {
        if matches!(self.life, Life::Running | Life::Finished) {
            // The job's outcome is settled by now, and the panic hook has reported any panic.
            catch_unwind(AssertUnwindSafe(|| self.operator.cleanup())).ok();
        }
    }
}

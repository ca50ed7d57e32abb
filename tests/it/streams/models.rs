//! Compares each stateful step of a typed stream with a simple model, across crashes and restores at other
//! parallelisms.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sakia::testing::Harness;
use sakia::{
    Aggregate, Context, Element, Fallible, Job, KeyedStream, Operator, Sink, SourceWindow, Stream, Timer,
    Window, millis,
};

use super::replay_source::ReplaySource;
use super::sorted;
use crate::command::TestFolder;

/// A key, an event time and a serial number. The stored checkpoints were written with tuples as elements and results, so
/// these stay tuples.
type Event = (u8, i64, u32);

/// Adds another source of all the events to the job.
type SourceFactory<'a> = &'a dyn Fn() -> Stream<Event>;

const KEY_COUNT: usize = 5;
/// How far the watermark lags behind the event time, in milliseconds.
const WATERMARK_DELAY: i64 = 3;
/// The distance between the starts of fixed windows, in milliseconds.
const SLIDE: i64 = 5;

/// The batches that a [`TransactionalSink`] has committed, by their ids.
#[derive(Clone)]
struct CommittedBatches<T>(Arc<Mutex<BTreeMap<u64, Vec<T>>>>);

impl<T: Clone> CommittedBatches<T> {
    fn elements(&self) -> Vec<T> {
        self.0.lock().values().flatten().cloned().collect()
    }
}

/// A sink with an idempotent commit: each batch becomes visible once, however often it is committed.
struct TransactionalSink<T> {
    pending: Vec<T>,
    committed: CommittedBatches<T>,
}

impl<T: Element> Sink<T> for TransactionalSink<T> {
    /// The id of a batch, and its elements.
    type Staged = (u64, Vec<T>);

    fn put(&mut self, element: T) -> Fallible {
        self.pending.push(element);
        Ok(())
    }

    fn prepare(&mut self) -> Fallible<Self::Staged> {
        Ok((rand::random(), std::mem::take(&mut self.pending)))
    }

    fn commit(&mut self, staged: Self::Staged) -> Fallible {
        let (id, elements) = staged;
        self.committed.0.lock().insert(id, elements);
        Ok(())
    }
}

fn write_transactionally<T: Element>(stream: Stream<T>) -> CommittedBatches<T> {
    let committed = CommittedBatches(Arc::default());
    let shared = committed.clone();
    // The stored checkpoints know the sink by this name.
    stream.sink("ledger", move || TransactionalSink { pending: Vec::new(), committed: shared.clone() });
    committed
}

/// Checks that the stream which `build` makes has the output of `model`. `name` is that of its stored checkpoint.
fn check_against_model<T: Element + Ord + Debug>(
    name: &str,
    build: impl Fn(SourceFactory) -> Stream<T>,
    model: impl Fn(&[Event]) -> Vec<T>,
) {
    check_stored_checkpoint(name, &build, &model);
    for (seed, micro_batch_rows) in [4, 13, 500].into_iter().enumerate() {
        check_with_crashes(seed, micro_batch_rows, &build, &model);
    }
}

/// Resumes from the checkpoint that the repository stores under `name`. It is the job's first checkpoint, so the resumed
/// job also commits all the output that came before it.
fn check_stored_checkpoint<T: Element + Ord + Debug>(
    name: &str,
    build: impl Fn(SourceFactory) -> Stream<T>,
    model: impl Fn(&[Event]) -> Vec<T>,
) {
    const EVENTS_BEFORE_CHECKPOINT: usize = 43;
    let make_event = |serial: u32| {
        let key = (serial * serial % 13 % 5) as u8;
        let time = i64::from(serial) - i64::from(serial * 7 % 25);
        (key, time, serial)
    };
    let events: Vec<Event> = (0..60).map(make_event).collect();
    let define = |job: &Job, released| {
        let source = ReplaySource::new(&events, released);
        write_transactionally(build(&|| job.source(source.clone())))
    };
    let folder = TestFolder::new();
    folder.copy_checkpoint_fixture(&format!("typed/{name}"), |checkpoint_dir| {
        let job = Job::new().parallelism(2).checkpoint(checkpoint_dir).once();
        define(&job, EVENTS_BEFORE_CHECKPOINT);
        job.run().unwrap();
    });

    let job = Job::new().parallelism(3).checkpoint(folder.path("state"));
    let committed = define(&job, events.len());
    let rows_read = job.run().unwrap().rows_read as usize;
    assert_eq!(sorted(committed.elements()), sorted(model(&events)), "{name}");
    assert!((1..EVENTS_BEFORE_CHECKPOINT).contains(&rows_read), "{name} did not resume midway");
}

/// Runs the job on random events, with checkpoints and restores between them. With seed 1, state is also spilled.
fn check_with_crashes<T: Element + Ord + Debug>(
    seed: usize,
    micro_batch_rows: usize,
    build: impl Fn(SourceFactory) -> Stream<T>,
    model: impl Fn(&[Event]) -> Vec<T>,
) {
    let mut rng = StdRng::seed_from_u64(seed as u64);
    let make_event = |serial| (rng.random_range(0..5), i64::from(serial) - rng.random_range(0..25), serial);
    let events: Vec<Event> = (0..120).map(make_event).collect();
    let mut job =
        Job::new().parallelism(rng.random_range(1..4)).set("sakia.micro-batch.max-rows", micro_batch_rows);
    if seed == 1 {
        job = job.memory_limit(1);
    }
    let source = ReplaySource::new(&events, 0);
    let committed = write_transactionally(build(&|| job.source(source.clone())));

    let mut harness = Harness::new(&job).unwrap();
    for (round, released) in (15..=120).step_by(15).enumerate() {
        source.release(released);
        harness.step().unwrap();
        match round % 3 {
            0 => harness.checkpoint().unwrap(),
            1 => harness.restore(1 + (round + seed) % 4).unwrap(),
            _ => {}
        }
    }
    harness.step().unwrap();
    assert!(harness.is_finished());
    let expected = model(&events);
    assert!(!expected.is_empty());
    assert_eq!(sorted(committed.elements()), sorted(expected), "seed {seed}");
}

fn serials_by_key(events: Stream<Event>) -> KeyedStream<u8, u32> {
    events.key_by_with(|(key, _, _)| *key, |(_, _, serial)| serial)
}

/// The serial numbers by key, with the events' times, which are out of order.
fn serials_in_event_time(events: Stream<Event>) -> KeyedStream<u8, u32> {
    serials_by_key(events.event_time(|(_, time, _)| *time, millis(WATERMARK_DELAY as u64)))
}

/// The serial numbers by key, each with itself as its event time, so that none is late.
fn serials_in_order(events: Stream<Event>) -> KeyedStream<u8, u32> {
    serials_by_key(events.event_time(|(_, _, serial)| i64::from(*serial), millis(1)))
}

/// The serial numbers of the events in each group, in arrival order. `group_of` gets a key and a serial number.
fn group_serials<G: Ord>(events: &[Event], group_of: impl Fn(u8, u32) -> G) -> BTreeMap<G, Vec<u32>> {
    let mut groups = BTreeMap::<G, Vec<u32>>::new();
    for &(key, _, serial) in events {
        groups.entry(group_of(key, serial)).or_default().push(serial);
    }
    groups
}

#[test]
fn a_running_reduce_sees_each_key_in_order() {
    let order_sensitive = |total: u32, serial: u32| total.wrapping_mul(31).wrapping_add(serial);
    let build = |source: SourceFactory| {
        serials_by_key(source().source_windows(SourceWindow::Count(9))).reduce(order_sensitive)
    };
    check_against_model("reduce", build, |events| {
        let mut totals = [0; KEY_COUNT];
        let mut output = Vec::new();
        for &(key, _, serial) in events {
            let total = &mut totals[usize::from(key)];
            *total = order_sensitive(*total, serial);
            output.push((key, *total));
        }
        output
    });
}

#[test]
fn a_union_pairs_source_windows_under_a_running_aggregate() {
    for (name, can_merge) in [("aggregate", false), ("merged-aggregate", true)] {
        let build = |source: SourceFactory| {
            let in_windows_of = |size| source().source_windows(SourceWindow::Count(size));
            let mut sum = Aggregate::new(|| 0, |sum, serial: u32| *sum += serial, |sum| *sum);
            if can_merge {
                sum = sum.merge(|sum, more| *sum += more);
            }
            serials_by_key(in_windows_of(7).union(in_windows_of(20))).aggregate(sum)
        };
        check_against_model(name, build, |events| {
            let mut sums_by_window_and_key = BTreeMap::<(u32, u8), u32>::new();
            for size in [7, 20] {
                for &(key, _, serial) in events {
                    *sums_by_window_and_key.entry((serial / size, key)).or_default() += serial;
                }
            }
            let mut totals = [0; KEY_COUNT];
            let mut output = Vec::new();
            for ((_, key), sum) in sums_by_window_and_key {
                totals[usize::from(key)] += sum;
                output.push((key, totals[usize::from(key)]));
            }
            output
        });
    }
}

/// A key, the end of a window, the number of its earlier firings, whether this one is late, and the serial numbers.
type WindowFiring = (u8, i64, u64, bool, Vec<u32>);

/// A model of fixed windows with allowed lateness, which takes one event at a time.
#[derive(Default)]
struct FixedWindowModel {
    /// By key and end.
    windows: BTreeMap<(u8, i64), ModelWindow>,
    firings: Vec<WindowFiring>,
    /// The key and the serial number of each event that was too late for all its windows.
    late: Vec<(u8, u32)>,
}

/// One window of one key in a [`FixedWindowModel`].
#[derive(Default)]
struct ModelWindow {
    firing_count: u64,
    serials: Vec<u32>,
}

impl FixedWindowModel {
    /// Runs the model for windows of `size` that start every [`SLIDE`].
    fn run(events: &[Event], size: i64, lateness: i64) -> Self {
        let mut model = Self::default();
        let mut watermark = i64::MIN;
        for &(key, time, serial) in events {
            model.fire_closed(watermark);
            let is_accepted = |end: &i64| end % SLIDE == 0 && watermark < end - 1 + lateness;
            let ends: Vec<i64> = (time + 1..=time + size).filter(is_accepted).collect();
            if ends.is_empty() {
                model.late.push((key, serial));
            }
            for end in ends {
                let window = model.windows.entry((key, end)).or_default();
                window.serials.push(serial);
                if end - 1 <= watermark {
                    model.firings.push((key, end, window.firing_count, true, window.serials.clone()));
                    window.firing_count += 1;
                }
            }
            watermark = watermark.max(time - WATERMARK_DELAY);
        }
        model.fire_closed(i64::MAX);
        model
    }

    /// Fires the windows that `watermark` has closed and that have not fired yet.
    fn fire_closed(&mut self, watermark: i64) {
        for (&(key, end), window) in &mut self.windows {
            if end - 1 <= watermark && window.firing_count == 0 {
                self.firings.push((key, end, 0, false, window.serials.clone()));
                window.firing_count = 1;
            }
        }
    }
}

#[test]
fn fixed_windows_fire_on_time_and_again_for_late_elements() {
    for (size, lateness) in [(SLIDE, 0), (15, 0), (10, 6)] {
        let window = if size == SLIDE {
            Window::tumbling(millis(size as u64))
        } else {
            Window::hopping(millis(size as u64), millis(SLIDE as u64))
                .allowed_lateness(millis(lateness as u64))
        };
        let windowed = |source: SourceFactory| serials_in_event_time(source()).window(window.clone());
        let firings = |source: SourceFactory| {
            let lists = windowed(source).elements();
            lists.map(|list| (list.key, list.end.unwrap(), list.pane, list.late, list.value))
        };
        let model = |events: &[Event]| FixedWindowModel::run(events, size, lateness);
        check_against_model(&format!("panes-{size}"), firings, |events| model(events).firings);
        check_against_model(
            &format!("late-{size}"),
            |source| windowed(source).late(),
            |events| model(events).late,
        );
    }
}

#[test]
fn counts_made_before_the_exchange_fill_overlapping_windows() {
    const SIZE: i64 = 15;
    let build = |source: SourceFactory| {
        let window = Window::hopping(millis(SIZE as u64), millis(SLIDE as u64));
        let counts = serials_in_event_time(source()).window(window).count();
        counts.map(|count| (count.key, count.start.unwrap() + SIZE, count.value, count.count))
    };
    check_against_model("hopping-count", build, |events| {
        let firings = FixedWindowModel::run(events, SIZE, 0).firings.into_iter();
        firings
            .map(|(key, end, _, _, serials)| (key, end, serials.len() as u64, serials.len() as u64))
            .collect()
    });
}

#[test]
fn count_windows_hold_each_keys_next_elements() {
    let model = |events: &[Event]| {
        let mut windows = Vec::new();
        for (key, serials) in group_serials(events, |key, _| key) {
            windows.extend(serials.chunks(4).map(|window| (key, window.to_vec())));
        }
        windows
    };
    let windowed = |source: SourceFactory| serials_by_key(source()).window(Window::tumbling_count(4));
    check_against_model(
        "count-window",
        |source| windowed(source).elements().map(|list| (list.key, list.value)),
        model,
    );
    check_against_model(
        "count-window-count",
        |source| windowed(source).count().map(|count| (count.key, count.value)),
        |events| model(events).iter().map(|(key, window)| (*key, window.len() as u64)).collect(),
    );
}

#[test]
fn sessions_end_after_a_gap() {
    const GAP: u32 = 4;
    let build = |source: SourceFactory| {
        let sessions = serials_in_order(source()).window(Window::session(millis(GAP.into()))).elements();
        sessions.map(|session| (session.key, session.start.unwrap(), session.end.unwrap(), session.value))
    };
    check_against_model("sessions", build, |events| {
        let mut sessions = Vec::new();
        for (key, serials) in group_serials(events, |key, _| key) {
            for session in serials.chunk_by(|earlier, later| later - earlier <= GAP) {
                let start = i64::from(session[0]);
                let end = i64::from(session[session.len() - 1] + GAP);
                sessions.push((key, start, end, session.to_vec()));
            }
        }
        sessions
    });
}

#[test]
fn a_join_pairs_the_values_of_each_window() {
    let build = |source: SourceFactory| {
        let left = serials_in_order(source());
        let right = serials_in_order(source());
        left.join(right, Window::tumbling(millis(10)), |left, right| (*left, *right)).map(|pair| pair.value)
    };
    check_against_model("join", build, |events| {
        let mut pairs = Vec::new();
        for serials in group_serials(events, |key, serial| (key, serial / 10)).values() {
            for left in serials {
                pairs.extend(serials.iter().map(|right| (*left, *right)));
            }
        }
        pairs
    });
}

/// Counts each key's events in each source window, in keyed state. It also counts each serial number in the state of its
/// partition, and emits those counts at the end.
struct WindowAndPartitionCounter;

impl Operator for WindowAndPartitionCounter {
    type Key = u8;
    /// Counts by source window for a key, and by serial number for a partition.
    type State = BTreeMap<i64, u64>;
    /// The key if there is one, then one entry of the state.
    type Output = (Option<u8>, i64, u64);

    fn on_timer(&mut self, timer: Timer, context: &mut Context<Self>) -> Fallible {
        let Timer::Event(window) = timer else { return Err("no processing timer was set".into()) };
        let count = context.state().remove(&window).ok_or("a timer fired twice")?;
        context.emit((context.key().copied(), window, count));
        Ok(())
    }

    fn finish(&mut self, context: &mut Context<Self>) -> Fallible {
        for (serial, count) in std::mem::take(context.state()) {
            context.emit((None, serial, count));
        }
        Ok(())
    }

    fn merge(&mut self, own: &mut Self::State, other: Self::State) -> Fallible {
        own.extend(other);
        Ok(())
    }
}

impl WindowAndPartitionCounter {
    fn on_serial(&mut self, serial: u32, context: &mut Context<Self>) -> Fallible {
        let window = context.time().ok_or("no source window")?;
        *context.state().entry(window).or_default() += 1;
        *context.partition_state().entry(serial.into()).or_default() += 1;
        Ok(context.set_timer(Timer::Event(window))?)
    }
}

#[test]
fn an_operators_state_and_timers_survive_a_rescale() {
    let build = |source: SourceFactory| {
        let serials = serials_by_key(source().source_windows(SourceWindow::Count(25)));
        serials.transform(|| WindowAndPartitionCounter, WindowAndPartitionCounter::on_serial)
    };
    check_against_model("operator", build, |events| {
        let mut output = Vec::new();
        for ((key, window), serials) in group_serials(events, |key, serial| (key, serial / 25)) {
            output.push((Some(key), i64::from(window), serials.len() as u64));
        }
        output.extend(events.iter().map(|(_, _, serial)| (None, i64::from(*serial), 1)));
        output
    });
}

#[test]
fn windows_of_processing_time_follow_the_clock_through_a_restore() {
    let job = Job::new();
    let events: Vec<Event> = (0..9).map(|serial| (0, 0, serial)).collect();
    let source = ReplaySource::new(&events, 0);
    let events = job.source(source.clone());
    let in_processing_time = |window: Window| serials_by_key(events.clone()).window(window.processing_time());
    let windowed_streams = [
        serials_by_key(events.clone().source_windows(SourceWindow::Time(millis(10)))).in_source_windows(),
        in_processing_time(Window::tumbling(millis(10))),
        in_processing_time(Window::session(millis(7))),
    ];
    let sums = windowed_streams
        .clone()
        .map(|windowed| windowed.reduce(|a, b| a + b).map(|sum| (sum.start.unwrap(), sum.value)).collect());
    let counts = windowed_streams.map(|windowed| windowed.count().map(|count| count.value).collect());

    let mut harness = Harness::new(&job).unwrap();
    for (released, wait) in [(2, 0), (3, 4), (5, 8), (5, 30)] {
        source.release(released);
        harness.advance(millis(wait)).unwrap();
        harness.checkpoint().unwrap();
        let parallelism = released;
        harness.restore(parallelism).unwrap();
    }
    assert_eq!(sums.map(|sums| sums.take()), [[(0, 3), (1, 7)], [(0, 3), (10, 7)], [(0, 3), (12, 7)]]);
    assert_eq!(counts.map(|counts| counts.take()), [[3, 2]; 3]);
}

#[test]
fn a_failed_job_commits_nothing() {
    let job = Job::new().set("sakia.micro-batch.max-rows", 2);
    let failing = job.iter(0..9_u8).try_map(|n| if n < 7 { Ok(n) } else { Err("too large") });
    let committed = write_transactionally(failing);
    assert_eq!(job.run().unwrap_err().message(), "too large");
    assert!(committed.0.lock().is_empty());
}

//! Compares event timers with a model that takes one element at a time, at several sizes of micro-batch.

use std::collections::{BTreeMap, BTreeSet};

use rand::prelude::*;
use sakia::{Context, Fallible, Job, Operator, SourceWindow, Stream, Timer, Window, millis};

use super::replay_source::run_with_resume;
use super::{run_and_collect, sorted};

/// A key and a time.
type Event = (u8, i64);

/// How long a key must be silent to be reported, in milliseconds.
const TIMEOUT: i64 = 10;
/// How far the watermark lags behind the event time, in milliseconds.
const WATERMARK_DELAY: i64 = 3;

/// Reports a key that has been silent for the timeout, and again after each further timeout.
struct SilenceDetector;

impl Operator for SilenceDetector {
    type Key = u8;
    /// The time of the key's timer.
    type State = Option<i64>;
    type Output = Event;

    fn on_timer(&mut self, timer: Timer, context: &mut Context<Self>) -> Fallible {
        let Timer::Event(time) = timer else { return Err("no processing timer was set".into()) };
        context.emit((*context.key().ok_or("no key")?, time));
        restart_timer(time, context)
    }
}

/// Moves the current key's timer to one timeout after `time`.
fn restart_timer(time: i64, context: &mut Context<SilenceDetector>) -> Fallible {
    if let Some(earlier) = context.state().replace(time + TIMEOUT) {
        context.cancel_timer(Timer::Event(earlier));
    }
    Ok(context.set_timer(Timer::Event(time + TIMEOUT))?)
}

fn detect_silences(with_event_time: Stream<Event>) -> Stream<Event> {
    with_event_time.key_by(|(key, _)| *key).transform(
        || SilenceDetector,
        |_, _, context| restart_timer(context.time().ok_or("no time")?, context),
    )
}

fn with_event_time(events: Stream<Event>) -> Stream<Event> {
    events.event_time(|(_, time)| *time, millis(WATERMARK_DELAY as u64))
}

/// The timers that [`SilenceDetector`] fires. Each event comes with its own watermark. `last_watermark` is the last one before the
/// end of the input.
fn model(events: impl IntoIterator<Item = (Event, i64)>, last_watermark: i64) -> Vec<Event> {
    fn fire<'a>(
        timers: impl IntoIterator<Item = (&'a u8, &'a mut i64)>,
        watermark: i64,
        fired: &mut Vec<Event>,
    ) {
        for (key, time) in timers {
            while *time <= watermark {
                fired.push((*key, *time));
                *time += TIMEOUT;
            }
        }
    }
    let mut timers = BTreeMap::<u8, i64>::new();
    let mut fired = Vec::new();
    for ((key, time), watermark) in events {
        fire(&mut timers, watermark.min(last_watermark), &mut fired);
        fire(timers.range_mut(key..=key), watermark, &mut fired);
        timers.insert(key, time + TIMEOUT);
    }
    fire(&mut timers, last_watermark, &mut fired);
    fired.extend(timers);
    sorted(fired)
}

/// Runs [`model`] with the watermarks that [`with_event_time`] generates.
fn event_time_model(events: &[Event]) -> Vec<Event> {
    let mut watermark = i64::MIN;
    let mut with_watermarks = Vec::new();
    for &(key, time) in events {
        with_watermarks.push(((key, time), watermark));
        watermark = watermark.max(time - WATERMARK_DELAY);
    }
    model(with_watermarks, watermark)
}

/// Events of which some are late. The last is far ahead of the others.
fn random_events() -> Vec<Event> {
    let mut rng = StdRng::seed_from_u64(1);
    let events =
        (0..120_i64).map(|serial| (rng.random_range(0..6_u8), 2 * serial - rng.random_range(0..20_i64)));
    events.chain([(0, 400)]).collect()
}

/// Asserts that `build` emits `expected` at several sizes of micro-batch and parallelisms, and across a resume.
#[track_caller]
fn assert_fires(events: &[Event], build: impl Fn(Stream<Event>) -> Stream<Event>, expected: &[Event]) {
    for (rows, parallelism) in [(1, 1), (2, 3), (17, 2), (1000, 1), (1000, 3)] {
        let job = Job::new().streaming().parallelism(parallelism).set("sakia.micro-batch.max-rows", rows);
        let fired = run_and_collect(&job, build(job.iter(events.to_vec())));
        assert_eq!(sorted(fired), expected, "{rows} rows a micro-batch in {parallelism} partitions");
    }
    assert_eq!(sorted(run_with_resume(events, events.len() / 2, build)), expected, "with a resume");
}

#[test]
fn a_timer_fires_before_the_element_whose_watermark_has_passed_it() {
    let events = [(1, 0), (2, 50), (2, 51), (1, 100)];
    assert!(event_time_model(&events).contains(&(1, 10)));
    assert_fires(&events, |events| detect_silences(with_event_time(events)), &event_time_model(&events));

    let events = random_events();
    assert_fires(&events, |events| detect_silences(with_event_time(events)), &event_time_model(&events));
}

#[test]
fn a_key_keeps_its_timers_in_order_when_other_keys_overtake_it() {
    let events = random_events();
    let build = |events| {
        let counted = with_event_time(events).key_by(|(key, _)| *key).reduce(|_, last| last).parallelism(3);
        detect_silences(counted.map(|(_, event)| event)).parallelism(1)
    };
    assert_fires(&events, build, &event_time_model(&events));
}

#[test]
fn timers_fire_between_source_windows() {
    let mut rng = StdRng::seed_from_u64(1);
    let events: Vec<Event> = (0..121).map(|serial| (rng.random_range(0..20), serial / 2)).collect();
    let expected = model(events.iter().map(|&(key, window)| ((key, window), window - 1)), 59);
    assert_fires(&events, |events| detect_silences(events.source_windows(SourceWindow::Count(2))), &expected);
}

#[test]
fn timers_fire_between_the_results_of_windows() {
    let mut rng = StdRng::seed_from_u64(1);
    let events: Vec<Event> = (0..100).map(|time| (rng.random_range(0..8), time)).collect();
    let results: BTreeSet<(i64, u8)> = events.iter().map(|(key, time)| (time / 2 * 2 + 1, *key)).collect();
    let expected =
        model(results.into_iter().map(|(time, key)| ((key, time), time - 1)), 99 - WATERMARK_DELAY);
    let build = |events| {
        let counts =
            with_event_time(events).key_by(|(key, _)| *key).window(Window::tumbling(millis(2))).count();
        detect_silences(counts.map(|count| (count.key, 0)))
    };
    assert_fires(&events, build, &expected);
}

#[test]
fn a_timer_waits_for_the_slower_of_two_sources() {
    for rows in [1, 1000] {
        let job = Job::new().streaming().set("sakia.micro-batch.max-rows", rows);
        let fast = with_event_time(job.iter([(1, 0), (2, 20), (2, 21)]));
        let slow = with_event_time(job.iter([(3, 0), (1, 5), (3, 9)]));
        let fired = run_and_collect(&job, detect_silences(fast.union(slow)).filter(|(key, _)| *key == 1));
        assert!(
            fired.contains(&(1, 15)) && !fired.contains(&(1, 10)),
            "{rows} rows a micro-batch: {fired:?}"
        );
    }
}

#[test]
fn a_late_firing_follows_the_windows_that_its_watermark_closed() {
    for rows in ["1", "1000"] {
        let job = Job::new().streaming().set("sakia.micro-batch.max-rows", rows);
        let window = Window::tumbling(millis(10)).allowed_lateness(millis(100));
        let times = job.iter([5_i64, 15, 25, 30, 16]).event_time(|time| *time, millis(0));
        let firings =
            times.key_by(|_| 0).window(window).elements().map(|firing| (firing.end.unwrap(), firing.late));
        assert_eq!(
            run_and_collect(&job, firings),
            [(10, false), (20, false), (30, false), (20, true), (40, false)]
        );
    }
}

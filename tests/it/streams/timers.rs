//! Holds event timers to a model that takes one element at a time, at several sizes of micro-batch.

use std::collections::{BTreeMap, BTreeSet};

use rand::prelude::*;
use sakia::{Context, Fallible, Job, Operator, SourceWindow, Stream, Timer, Window, millis};

use super::tape::run_in_two_parts;
use super::{run, sorted};

/// A key and a time.
type Event = (u8, i64);

const TIMEOUT: i64 = 10;
const DELAY: i64 = 3;

/// Reports a key that has been silent for the timeout, and again after each further timeout.
struct Silence;

impl Operator for Silence {
    type Key = u8;
    /// The time of the key's timer.
    type State = Option<i64>;
    type Output = Event;

    fn on_timer(&mut self, timer: Timer, context: &mut Context<Self>) -> Fallible {
        let Timer::Event(time) = timer else { return Err("no processing timer was set".into()) };
        context.emit((*context.key().ok_or("no key")?, time));
        restart(time, context)
    }
}

fn restart(time: i64, context: &mut Context<Silence>) -> Fallible {
    if let Some(earlier) = context.state().replace(time + TIMEOUT) {
        context.cancel_timer(Timer::Event(earlier));
    }
    Ok(context.set_timer(Timer::Event(time + TIMEOUT))?)
}

fn silences(timed: Stream<Event>) -> Stream<Event> {
    timed
        .key_by(|event| event.0)
        .transform(|| Silence, |_, _, context| restart(context.time().ok_or("no time")?, context))
}

fn timed(events: Stream<Event>) -> Stream<Event> {
    events.event_time(|event| event.1, millis(DELAY as u64))
}

/// Each event comes with its own watermark, and `last` is the last watermark before the end of the input.
fn model(events: impl IntoIterator<Item = (Event, i64)>, last: i64) -> Vec<Event> {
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
        fire(&mut timers, watermark.min(last), &mut fired);
        fire(timers.range_mut(key..=key), watermark, &mut fired);
        timers.insert(key, time + TIMEOUT);
    }
    fire(&mut timers, last, &mut fired);
    fired.extend(timers);
    sorted(fired)
}

fn event_time_model(events: &[Event]) -> Vec<Event> {
    let mut watermark = i64::MIN;
    let mut marked = Vec::new();
    for event in events {
        marked.push((*event, watermark));
        watermark = watermark.max(event.1 - DELAY);
    }
    model(marked, watermark)
}

/// Some are late, and the last is far ahead of the others.
fn random_events() -> Vec<Event> {
    let mut rng = StdRng::seed_from_u64(1);
    let events =
        (0..120_i64).map(|serial| (rng.random_range(0..6_u8), 2 * serial - rng.random_range(0..20_i64)));
    events.chain([(0, 400)]).collect()
}

#[track_caller]
fn check(events: &[Event], build: impl Fn(Stream<Event>) -> Stream<Event>, expected: &[Event]) {
    for (rows, parallelism) in [(1, 1), (2, 3), (17, 2), (1000, 1), (1000, 3)] {
        let job = Job::new().streaming().parallelism(parallelism).set("sakia.micro-batch.max-rows", rows);
        let fired = run(&job, build(job.iter(events.to_vec())));
        assert_eq!(sorted(fired), expected, "{rows} rows a micro-batch in {parallelism} partitions");
    }
    assert_eq!(sorted(run_in_two_parts(events, events.len() / 2, build)), expected, "with a resume");
}

#[test]
fn a_timer_fires_before_the_element_whose_watermark_has_passed_it() {
    let events = [(1, 0), (2, 50), (2, 51), (1, 100)];
    assert!(event_time_model(&events).contains(&(1, 10)));
    check(&events, |events| silences(timed(events)), &event_time_model(&events));

    let events = random_events();
    check(&events, |events| silences(timed(events)), &event_time_model(&events));
}

#[test]
fn a_key_keeps_its_timers_in_order_when_other_keys_overtake_it() {
    let events = random_events();
    let build = |events| {
        let counted = timed(events).key_by(|event| event.0).reduce(|_, last| last).parallelism(3);
        silences(counted.map(|pair| pair.1)).parallelism(1)
    };
    check(&events, build, &event_time_model(&events));
}

#[test]
fn timers_fire_between_source_windows() {
    let mut rng = StdRng::seed_from_u64(1);
    let events: Vec<Event> = (0..121).map(|serial| (rng.random_range(0..20), serial / 2)).collect();
    let expected = model(events.iter().map(|event| (*event, event.1 - 1)), 59);
    check(&events, |events| silences(events.source_windows(SourceWindow::Count(2))), &expected);
}

#[test]
fn timers_fire_between_the_results_of_windows() {
    let mut rng = StdRng::seed_from_u64(1);
    let events: Vec<Event> = (0..100).map(|time| (rng.random_range(0..8), time)).collect();
    let results: BTreeSet<(i64, u8)> = events.iter().map(|(key, time)| (time / 2 * 2 + 1, *key)).collect();
    let expected = model(results.into_iter().map(|(time, key)| ((key, time), time - 1)), 99 - DELAY);
    let build = |events| {
        let counts = timed(events).key_by(|event| event.0).window(Window::tumbling(millis(2))).count();
        silences(counts.map(|count| (count.key, 0)))
    };
    check(&events, build, &expected);
}

#[test]
fn a_timer_waits_for_the_slower_of_two_sources() {
    for rows in [1, 1000] {
        let job = Job::new().streaming().set("sakia.micro-batch.max-rows", rows);
        let fast = timed(job.iter([(1, 0), (2, 20), (2, 21)]));
        let slow = timed(job.iter([(3, 0), (1, 5), (3, 9)]));
        let fired = run(&job, silences(fast.union(slow)).filter(|event| event.0 == 1));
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
        let firings = times.key_by(|_| 0).window(window).elements().map(|w| (w.end.unwrap(), w.late));
        assert_eq!(run(&job, firings), [(10, false), (20, false), (30, false), (20, true), (40, false)]);
    }
}

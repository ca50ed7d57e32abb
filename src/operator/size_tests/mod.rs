//! Holds each stateful operator to a model at the sizes of [`crate::test_sizes`], on both sides of every
//! threshold. The models take about linear time. The tests beside each operator try more kinds of query on
//! small inputs.

mod aggregates;
mod joins;
mod orders;
mod over;
mod row_order;
mod sessions;
mod windows;

use crate::settings::Mode;
use crate::test_sizes::Case;
use crate::trial::{Event, IntegerRow};

fn either_mode(case: &Case) -> Mode {
    case.choose("mode", &[Mode::Streaming, Mode::Streaming, Mode::Batch])
}

/// A watermark's delay in milliseconds: one that makes some rows late, or one that keeps all rows in state.
fn short_or_endless_delay(case: &Case) -> i64 {
    case.choose("delay", &[4, 4, 1_000_000])
}

/// The delay that a model goes by. No row is late in batch mode.
fn model_delay(mode: Mode, delay: i64) -> Option<i64> {
    (mode == Mode::Streaming).then_some(delay)
}

fn interval(millis: i64) -> String {
    format!("INTERVAL '{:.3}' SECOND", millis as f64 / 1000.0)
}

fn ids(events: &[Event]) -> Vec<IntegerRow> {
    events.iter().map(|event| vec![Some(event.id)]).collect()
}

/// The values of `v` that are not null.
fn values(events: &[Event]) -> impl DoubleEndedIterator<Item = i64> {
    events.iter().filter_map(|event| event.v)
}

fn count(events: &[Event]) -> Option<i64> {
    Some(events.len() as i64)
}

fn sum(events: &[Event]) -> Option<i64> {
    values(events).reduce(|sum, value| sum + value)
}

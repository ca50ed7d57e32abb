//! Holds each stateful operator to a model at the sizes of [`crate::test_harness::sizes`], on both sides of every
//! threshold. The models take about linear time. The tests beside each operator try more kinds of query on
//! small inputs.

mod aggregates;
mod joins;
mod orders;
mod over;
mod row_order;
mod sessions;
mod windows;

use crate::settings::RuntimeMode;
use crate::test_harness::sizes::SizeCase;
use crate::test_harness::{IntegerRow, TestEvent};

fn either_mode(case: &SizeCase) -> RuntimeMode {
    case.choose("mode", &[RuntimeMode::Streaming, RuntimeMode::Streaming, RuntimeMode::Batch])
}

/// A watermark's delay in milliseconds: one that makes some rows late, or one that keeps all rows in state.
fn short_or_endless_delay(case: &SizeCase) -> i64 {
    case.choose("delay", &[4, 4, 1_000_000])
}

/// The delay that a model goes by. No row is late in batch mode.
fn model_delay(mode: RuntimeMode, delay: i64) -> Option<i64> {
    (mode == RuntimeMode::Streaming).then_some(delay)
}

fn interval(millis: i64) -> String {
    format!("INTERVAL '{:.3}' SECOND", millis as f64 / 1000.0)
}

fn ids(events: &[TestEvent]) -> Vec<IntegerRow> {
    events.iter().map(|event| vec![Some(event.id)]).collect()
}

/// The values of `v` that are not null.
fn values(events: &[TestEvent]) -> impl DoubleEndedIterator<Item = i64> {
    events.iter().filter_map(|event| event.v)
}

fn count(events: &[TestEvent]) -> Option<i64> {
    Some(events.len() as i64)
}

fn sum(events: &[TestEvent]) -> Option<i64> {
    values(events).reduce(|sum, value| sum + value)
}

//! How far in event time the output of a step has come.

use serde::{Deserialize, Serialize};

use crate::time::Watermark;

/// The watermark of a step's output, and whether the step is idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frontier {
    pub watermark: Watermark,
    /// The step has had no rows for the idle timeout, so it does not hold back the watermark of steps downstream.
    pub is_idle: bool,
}

impl Frontier {
    /// The frontier of a step that is not idle.
    pub fn active(watermark: Watermark) -> Self {
        Self { watermark, is_idle: false }
    }

    /// The frontier of a step with these inputs: the lowest watermark among those that are neither idle nor ended.
    ///
    /// If every input that has not ended is idle, the step is idle too, at the highest of their watermarks.
    pub fn combine(inputs: &[Self]) -> Self {
        let unfinished = || inputs.iter().filter(|input| input.watermark < Watermark::END);
        let active = unfinished().filter(|input| !input.is_idle);
        if let Some(lowest) = active.map(|input| input.watermark).min() {
            return Self::active(lowest);
        }
        match unfinished().map(|input| input.watermark).max() {
            Some(highest) => Self { watermark: highest, is_idle: true },
            None => Self::active(Watermark::END),
        }
    }
}

/// The watermarks of one step, over some or all of its partitions.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StepWatermarks {
    /// The lowest watermark that a partition has emitted.
    pub min_output: Watermark,
    /// The highest watermark that a partition has received. The end of the input does not count.
    pub max_input: Watermark,
}

impl StepWatermarks {
    /// The watermarks over no partition, which is the identity of [`Self::merge`].
    pub const EMPTY: Self = Self { min_output: Watermark::END, max_input: Watermark::START };

    /// The watermarks of a single partition.
    pub fn new(input: Watermark, output: Watermark) -> Self {
        Self { min_output: output, max_input: unless_ended(input) }
    }

    pub fn merge(&mut self, other: Self) {
        self.min_output = self.min_output.min(other.min_output);
        self.max_input = self.max_input.max(other.max_input);
    }
}

/// Returns `watermark`, or [`Watermark::START`] if it marks the end of the input or of a load, and so is no event time.
pub fn unless_ended(watermark: Watermark) -> Watermark {
    if watermark < Watermark::END { watermark.without_load_count() } else { Watermark::START }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::TimeUnit;

    use super::*;

    #[test]
    fn idle_inputs_hold_nothing_back() {
        let active = |second| Frontier::active(Watermark::from_ticks(second, TimeUnit::Second));
        let idle = |second| Frontier { is_idle: true, ..active(second) };
        assert_eq!(Frontier::combine(&[active(1), active(5)]), active(1));
        assert_eq!(Frontier::combine(&[idle(1), active(5)]), active(5));
        assert_eq!(Frontier::combine(&[idle(1), idle(5), active(i64::MAX)]), idle(5));
    }
}

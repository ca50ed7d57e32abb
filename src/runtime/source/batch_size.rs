//! Sizes a source's micro-batches, so that a backlog of costly rows does not hold results back.

use std::time::Duration;

use crate::connector::PollBudget;
use crate::settings::{RuntimeMode, Settings};
use crate::time::Millis;

/// A micro-batch takes up to this much of a source for each partition. More would hold results back,
/// and less would leave cores waiting at its end too often.
const MOST: PollBudget = PollBudget { rows: 1 << 19, bytes: 32 << 20 };
/// Fewer rows than this cut the usual Parquet row group, which makes it slower to decode. Only costly rows go lower.
const FIRST_ROWS: usize = 1 << 17;
const FEWEST_ROWS: usize = 1 << 15;
/// A stream's micro-batches are halved when one takes longer than this, and doubled if they would still not.
const LONGEST: Duration = Duration::from_millis(90);

pub struct Pace {
    /// For each partition.
    rows: usize,
    /// The clock of the last micro-batch, if the next follows at once.
    began: Option<Millis>,
}

impl Pace {
    pub fn new(mode: RuntimeMode) -> Self {
        Self { rows: if mode == RuntimeMode::Batch { MOST.rows } else { FIRST_ROWS }, began: None }
    }

    /// Hears that the source's next poll follows a backlog in the micro-batch at `now`, or else does not.
    pub fn follows(&mut self, now: Option<Millis>) {
        self.began = now;
    }

    pub fn budget(&mut self, settings: &Settings, partitions: usize, now: Millis) -> PollBudget {
        match self.began {
            Some(began) if now > began.after(LONGEST) => self.rows = FEWEST_ROWS.max(self.rows / 2),
            Some(began) if now < began.after(LONGEST / 2) => self.rows = MOST.rows.min(self.rows * 2),
            _ => {}
        }
        PollBudget {
            rows: settings.max_rows.unwrap_or(self.rows * partitions),
            bytes: MOST.bytes * partitions,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_is_taken_in_larger_steps_while_they_are_quick() {
        let (mut pace, mut now) = (Pace::new(RuntimeMode::Streaming), Millis(0));
        let after = |took| {
            pace.follows(Some(now));
            now.0 += took;
            pace.budget(&Settings::default(), 2, now).rows / FEWEST_ROWS / 2
        };
        assert_eq!(
            [10, 20, 40, 80, 200, 60, 100, 100, 100, 100].map(after),
            [8, 16, 16, 16, 8, 8, 4, 2, 1, 1]
        );
    }
}

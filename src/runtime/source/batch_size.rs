//! Adapts the size of a source's micro-batches, so that a backlog of costly rows does not hold results back.

use std::time::Duration;

use crate::connector::PollBudget;
use crate::settings::{RuntimeMode, Settings};
use crate::time::Millis;

/// The most that a micro-batch takes from a source for each partition. More would hold results back, and less would
/// too often leave cores waiting at the end of a micro-batch.
const MAX_ROWS: usize = 1 << 19;
const MAX_BYTES: usize = 32 << 20;
/// Fewer rows than this cut the usual Parquet row group, which makes it slower to decode. Only costly rows go lower.
const INITIAL_STREAMING_ROWS: usize = 1 << 17;
const MIN_ROWS: usize = 1 << 15;
/// A stream's micro-batches are halved when one takes longer than this, and doubled when one takes under half of it.
const TARGET_DURATION: Duration = Duration::from_millis(90);

/// Chooses the budget of each poll of one source.
pub struct BatchSizer {
    rows_per_partition: usize,
    /// When the last micro-batch began, if it left a backlog. The next one then follows at once, so the time between
    /// the two is how long that micro-batch took.
    backlog_batch_start: Option<Millis>,
}

impl BatchSizer {
    pub fn new(mode: RuntimeMode) -> Self {
        let rows_per_partition = match mode {
            RuntimeMode::Batch => MAX_ROWS,
            RuntimeMode::Streaming => INITIAL_STREAMING_ROWS,
        };
        Self { rows_per_partition, backlog_batch_start: None }
    }

    /// Records when the present micro-batch began, if it leaves a backlog. The next one is sized by how long it takes.
    pub fn record_backlog(&mut self, batch_start: Option<Millis>) {
        self.backlog_batch_start = batch_start;
    }

    /// The budget for the poll at `now`, of a source whose stage has this `parallelism`.
    pub fn next_budget(&mut self, settings: &Settings, parallelism: usize, now: Millis) -> PollBudget {
        if let Some(start) = self.backlog_batch_start {
            if now > start.after(TARGET_DURATION) {
                self.rows_per_partition = MIN_ROWS.max(self.rows_per_partition / 2);
            } else if now < start.after(TARGET_DURATION / 2) {
                self.rows_per_partition = MAX_ROWS.min(self.rows_per_partition * 2);
            }
        }
        let rows = settings.micro_batch_max_rows.unwrap_or(self.rows_per_partition * parallelism);
        PollBudget { rows, bytes: MAX_BYTES * parallelism }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn micro_batches_of_a_backlog_grow_while_they_are_quick() {
        let parallelism = 2;
        let mut sizer = BatchSizer::new(RuntimeMode::Streaming);
        let mut now = Millis(0);
        // The size of the next micro-batch, in multiples of the smallest.
        let size_after = |duration_millis| {
            sizer.record_backlog(Some(now));
            now.0 += duration_millis;
            sizer.next_budget(&Settings::default(), parallelism, now).rows / MIN_ROWS / parallelism
        };
        let sizes = [10, 20, 40, 80, 200, 60, 100, 100, 100, 100].map(size_after);
        assert_eq!(sizes, [8, 16, 16, 16, 8, 8, 4, 2, 1, 1]);
    }
}

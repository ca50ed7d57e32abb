//! `OVER`, on a stream and on whole partitions.

use std::ops::Range;

use super::{either_mode, interval, model_delay, short_or_endless_delay};
use crate::test_harness::sizes::cases;
use crate::test_harness::{SizedHarness, TestEvent, events, events_by_key, watermarks};

/// A frame that ends at the current row.
#[derive(Clone, Copy)]
enum Frame {
    Rows(usize),
    Millis(i64),
    Unbounded,
}

impl Frame {
    fn sql(self) -> String {
        match self {
            Self::Rows(rows) => format!("ROWS {rows} PRECEDING"),
            Self::Millis(millis) => format!("RANGE {} PRECEDING", interval(millis)),
            Self::Unbounded => "RANGE UNBOUNDED PRECEDING".into(),
        }
    }

    /// The frame of the row at `place` in a partition that is sorted by time.
    fn of(self, partition: &[TestEvent], place: usize) -> Range<usize> {
        let time = partition[place].ts;
        let first_after = |time: i64| partition.partition_point(|event| event.ts <= time);
        match self {
            Self::Rows(rows) => place.saturating_sub(rows)..place + 1,
            Self::Millis(millis) => first_after(time - millis - 1)..first_after(time),
            Self::Unbounded => 0..first_after(time),
        }
    }
}

/// The totals of the first rows of a partition.
#[derive(Clone, Copy, Default)]
struct Prefix {
    values: usize,
    sum: i64,
}

fn prefixes(partition: &[TestEvent]) -> Vec<Prefix> {
    let mut prefix = Prefix::default();
    let mut prefixes = vec![prefix];
    for event in partition {
        if let Some(value) = event.v {
            prefix.values += 1;
            prefix.sum += value;
        }
        prefixes.push(prefix);
    }
    prefixes
}

#[test]
fn frames_and_lag() {
    for case in cases() {
        let events = events(&case);
        let mode = either_mode(&case);
        let delay = short_or_endless_delay(&case);
        let frame =
            case.choose("frame", &[Frame::Rows(2), Frame::Rows(70), Frame::Millis(7), Frame::Unbounded]);
        let over = "[PARTITION BY k ]ORDER BY ts";
        let sql = format!("SELECT id, SUM(v) OVER ({over} {}), LAG(id) OVER ({over}) FROM t", frame.sql());

        let marked = events.iter().zip(watermarks(&events, model_delay(mode, delay)));
        let on_time: Vec<TestEvent> =
            marked.filter(|(event, watermark)| event.ts > *watermark).map(|(event, _)| *event).collect();
        let mut expected = Vec::new();
        for mut partition in events_by_key(&on_time).into_values() {
            partition.sort_by_key(|event| event.ts);
            let prefixes = prefixes(&partition);
            for (place, event) in partition.iter().enumerate() {
                let rows = frame.of(&partition, place);
                let before = prefixes[rows.start];
                let through = prefixes[rows.end];
                let sum = (through.values > before.values).then_some(through.sum - before.sum);
                let lag = place.checked_sub(1).map(|earlier| partition[earlier].id);
                expected.push(vec![Some(event.id), sum, lag]);
            }
        }
        let answer = SizedHarness::new(case, mode).table_with_watermark("t", &events, delay).run(&sql);
        answer.assert_rows(&expected).assert_late_rows(events.len() - on_time.len()).assert_only_appends();
    }
}

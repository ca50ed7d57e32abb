//! Size tests of `OVER` that is not ordered by time, on rows that append and on a changelog.

use super::{count, sum};
use crate::settings::RuntimeMode;
use crate::test_harness::sizes::{KeyCount, size_cases_up_to};
use crate::test_harness::{SizedHarness, events_by_key, random_changelog, random_events};

#[test]
fn frames_in_the_order_of_a_value() {
    // Each micro-batch computes the whole partition of each of its keys, so only many keys run at the large sizes.
    for case in
        size_cases_up_to(32_768).into_iter().filter(|case| case.keys == KeyCount::Many || case.size <= 8193)
    {
        let tables = SizedHarness::new(case, RuntimeMode::Streaming);
        let (tables, rows) = if case.choose("input", &[false, true]) {
            let changelog = random_changelog(&case);
            (tables.changelog("t", &changelog), changelog.remaining)
        } else {
            let events = random_events(&case);
            (tables.table("t", &events), events)
        };
        let mut expected = Vec::new();
        for mut partition in events_by_key(&rows).into_values() {
            // The sort is stable, and peers are in arrival order.
            let sort_key = |value: Option<i64>| value.map(|value| value / 16);
            partition.sort_by_key(|event| sort_key(event.v));
            for (index, event) in partition.iter().enumerate() {
                let through_peers = partition.partition_point(|other| sort_key(other.v) <= sort_key(event.v));
                let recent = &partition[index.saturating_sub(2)..=index];
                let next = partition.get(index + 1).map(|next| next.id);
                expected.push(vec![Some(event.id), count(&partition[..through_peers]), sum(recent), next]);
            }
        }
        let sql = "SELECT id, COUNT(*) OVER w, SUM(v) OVER (w ROWS 2 PRECEDING), LEAD(id) OVER w FROM t
                   WINDOW w AS ([PARTITION BY k ]ORDER BY v / 16)";
        tables.run(sql).assert_rows(&expected);
    }
}

//! Tests of the `STATE_TTL` hint, on a clock that the test moves.

use crate::runtime::{Driver, JobHandle, MicroBatchOutcome};
use crate::test_harness::{CommittedRows, QueryHarness, integer_batch};
use crate::time::Millis;

/// The rows that `sql` adds, in order. One row of `t` arrives each second, and each key returns after five seconds.
fn added_rows(sql: &str, job_ttl: &str) -> Vec<Vec<i64>> {
    let rows: Vec<_> = (0..20).map(|id| [Some(id), Some(id % 5)]).collect();
    let harness = QueryHarness::new()
        .table("t", integer_batch(["id", "k"], &rows))
        .set("sakia.micro-batch.max-rows", "1")
        .set("table.exec.state.ttl", job_ttl);
    let settings = harness.settings();
    let committed = CommittedRows::default();
    let plan = harness.plan(sql, &settings, &committed).unwrap();
    let mut driver = Driver::start(plan, &settings, 1, &JobHandle::default()).unwrap();
    let mut clock = (1..).map(|second| Millis(1000 * second));
    while driver.run_micro_batch(clock.next().unwrap()).unwrap() != MicroBatchOutcome::Done {}
    driver.finish().unwrap();
    let additions = committed.changes().into_iter().filter(|change| change.is_addition);
    additions.map(|change| change.row.iter().map(|value| value.as_i64().unwrap()).collect()).collect()
}

#[test]
fn each_side_of_a_join_has_its_own_ttl() {
    let query = |hint: &str| {
        format!("SELECT /*+ STATE_TTL({hint}) */ a.id, b.id FROM t a JOIN t b ON a.k = b.k AND a.id <> b.id")
    };
    // Each key has four rows, and so six pairs of an earlier and a later one.
    let with_earlier_b = added_rows(&query("'a' = '3s'"), "0");
    assert!(
        with_earlier_b.len() == 30 && with_earlier_b.iter().all(|ids| ids[0] > ids[1]),
        "{with_earlier_b:?}"
    );
    let with_earlier_a = added_rows(&query("'a' = '0'"), "3s");
    assert!(
        with_earlier_a.len() == 30 && with_earlier_a.iter().all(|ids| ids[0] < ids[1]),
        "{with_earlier_a:?}"
    );
}

#[test]
fn the_hint_of_an_aggregate_replaces_the_ttl_of_the_job() {
    let highest_count = |ttl: &str, job_ttl: &str| {
        let sql = format!("SELECT /*+ STATE_TTL('t' = '{ttl}') */ COUNT(*) FROM t GROUP BY k");
        added_rows(&sql, job_ttl).concat().into_iter().max()
    };
    assert_eq!(highest_count("3s", "0"), Some(1));
    assert_eq!(highest_count("1h", "3s"), Some(4));
}

//! Runs patterns through checkpoints, rescaling and spills, and compares their matches with the model's.

use rand::prelude::*;

use super::model::TestTerm::{Constant, Count, First, Last, Max, Previous, Sum};
use super::model::{TestComparison, TestPattern, variable};
use crate::operator::match_recognize::{PatternVariable, RowPattern, SkipStrategy};
use crate::settings::RuntimeMode;
use crate::test_harness::sizes::{KeyCount, SizeCase, size_cases};
use crate::test_harness::{SizedHarness, TestEvent, random_events, row_watermarks, test_env};

/// The values of `v` are below this.
const VALUES: i64 = 10;
const DELAY_MILLIS: i64 = 4;

/// The case's events, with few values and few keys, so that patterns match often.
fn dense_events(case: &SizeCase, key_count: i64) -> Vec<TestEvent> {
    let mut rng = case.rng("values");
    let mut events = random_events(case);
    for event in &mut events {
        event.k = event.k.map(|key| key % key_count);
        event.v = event.v.map(|_| rng.random_range(0..VALUES));
    }
    events
}

/// Runs `pattern` in the mode that the case's seed picks, and returns how many matches it has.
#[track_caller]
fn assert_matches_model(case: SizeCase, events: &[TestEvent], pattern: &TestPattern) -> usize {
    let mode = case.choose("mode", &[RuntimeMode::Streaming, RuntimeMode::Streaming, RuntimeMode::Batch]);
    let delay = if mode == RuntimeMode::Streaming { Some(DELAY_MILLIS) } else { None };
    let with_watermarks = events.iter().zip(row_watermarks(events, delay));
    let on_time: Vec<TestEvent> =
        with_watermarks.filter(|(event, watermark)| event.ts > *watermark).map(|(event, _)| *event).collect();
    let expected = pattern.result(&on_time, case.keys != KeyCount::None, mode);

    let answer =
        SizedHarness::new(case, mode).table_with_watermark("t", events, DELAY_MILLIS).run(&pattern.sql());
    answer.assert_rows(&expected).assert_late_rows(events.len() - on_time.len()).assert_only_appends();
    expected.len()
}

fn random_comparison(own: usize, rng: &mut SmallRng) -> TestComparison {
    let read = if rng.random_ratio(1, 5) { None } else { Some(rng.random_range(0..=own)) };
    let offset = rng.random_range(0..3);
    let bound = rng.random_range(2..VALUES - 1);
    let own_value = Last(Some(own), 0);
    let mut terms = match rng.random_range(0..10) {
        0 => [own_value, First(read, offset)],
        1 | 2 => [own_value, Last(read, offset + usize::from(read.is_none_or(|read| read == own)))],
        3 => [own_value, Previous(read, offset + 1)],
        4 => [Sum(read), Constant(3 * bound)],
        5 => [Count(read), Constant(bound / 2 + 1)],
        6 => [own_value, Max(read)],
        _ => [own_value, Constant(bound)],
    };
    if rng.random_ratio(1, 3) {
        terms.reverse();
    }
    TestComparison { left: terms[0], right: terms[1], holds_for_null: rng.random() }
}

/// Up to four variables that the planner accepts.
fn random_variables(rng: &mut SmallRng) -> Vec<PatternVariable> {
    const QUANTIFIERS: [(u32, Option<u32>); 9] = [
        (1, Some(1)),
        (1, Some(1)),
        (0, Some(1)),
        (0, None),
        (1, None),
        (2, None),
        (2, Some(2)),
        (1, Some(3)),
        (0, Some(2)),
    ];
    loop {
        let mut variables = Vec::new();
        for index in 0..rng.random_range(1..=4) {
            let (min_rows, max_rows) = *QUANTIFIERS.choose(rng).unwrap();
            variables.push(variable(index, min_rows, max_rows, rng.random_ratio(1, 3)));
        }
        let may_follow_greedy = |next: &PatternVariable| next.min_rows > 0 || next.max_rows == Some(2);
        let is_accepted = variables.iter().any(|variable| variable.min_rows > 0)
            && (0..variables.len()).all(|index| {
                !variables[index].is_greedy || variables.get(index + 1).is_some_and(may_follow_greedy)
            });
        if is_accepted {
            return variables;
        }
    }
}

fn random_pattern(rng: &mut SmallRng) -> TestPattern {
    let variables = random_variables(rng);
    let mut skips = vec![SkipStrategy::PastLastRow, SkipStrategy::ToNextRow];
    for index in (0..variables.len()).filter(|index| variables[*index].min_rows > 0).skip(1) {
        skips.push(if rng.random() { SkipStrategy::ToFirst(index) } else { SkipStrategy::ToLast(index) });
    }
    let mut conditions = Vec::new();
    for own in 0..variables.len() {
        let count = *[0, 1, 1, 1, 1, 2].choose(rng).unwrap();
        conditions.push((0..count).map(|_| random_comparison(own, rng)).collect());
    }
    // The model's time is polynomial in the length of a partial match, so `WITHIN` bounds several that take any row.
    let unbounded_count = variables.iter().filter(|variable| variable.max_rows.is_none()).count();
    let within_millis =
        if unbounded_count > 1 || rng.random() { Some(rng.random_range(1..16)) } else { None };
    let pattern = RowPattern { variables, within_millis, skip: *skips.choose(rng).unwrap() };
    TestPattern { pattern, conditions, reverses_ties: rng.random_ratio(1, 4) }
}

#[test]
fn random_patterns_match_the_model() {
    let rounds = test_env::rounds(100);
    let mut patterns_with_matches = 0;
    for round in 0..rounds {
        let keys = [KeyCount::None, KeyCount::One, KeyCount::Many][round as usize % 3];
        let case = SizeCase { size: 150, keys, seed: test_env::seed(0) * rounds + round };
        let pattern = random_pattern(&mut case.rng("pattern"));
        patterns_with_matches += u64::from(assert_matches_model(case, &dense_events(&case, 4), &pattern) > 0);
    }
    assert!(patterns_with_matches >= rounds / 4, "too few patterns have a match");
}

#[test]
fn patterns_match_the_model_at_every_size() {
    for case in size_cases() {
        let is_rising = TestComparison::less(Last(None, 1), Last(None, 0));
        let conditions = vec![
            vec![TestComparison::less(Last(Some(0), 0), Constant(4))],
            vec![case.choose("condition", &[is_rising, TestComparison::less(Constant(3), Last(None, 0))])],
            vec![TestComparison::less(Last(Some(2), 0), Max(Some(1)))],
        ];
        let pattern = RowPattern {
            variables: vec![
                variable(0, 1, Some(1), false),
                variable(1, 1, None, false),
                variable(2, 1, Some(1), false),
            ],
            within_millis: case.choose("within", &[None, Some(5), Some(5000)]),
            skip: case.choose("skip", &[SkipStrategy::PastLastRow, SkipStrategy::ToLast(1)]),
        };
        let events = dense_events(&case, case.rows() as i64 / 8 + 1);
        assert_matches_model(case, &events, &TestPattern { pattern, conditions, reverses_ties: false });
    }
}

/// Runs that are long enough for searches to share their work, for summaries, and for rows that are far back.
#[test]
fn long_runs_match_the_model() {
    let is_small = TestComparison::less(Last(None, 0), Constant(VALUES));
    let is_large = TestComparison::less(Constant(VALUES), Last(None, 0));
    let one = |index| variable(index, 1, Some(1), false);
    let many = |index, is_reluctant| variable(index, 1, None, is_reluctant);
    let shapes = [
        (vec![many(0, false), one(1)], vec![vec![is_small], vec![is_large]]),
        (vec![one(0), many(1, true), one(2)], vec![vec![is_small], vec![], vec![is_large]]),
        (
            vec![variable(0, 2, Some(4), true), many(1, true), one(2)],
            vec![vec![is_small], vec![is_small], vec![is_large]],
        ),
        (
            vec![many(0, false), one(1)],
            vec![vec![is_small], vec![TestComparison::less(Last(Some(0), 2), Last(None, 0))]],
        ),
        (
            vec![one(0), many(1, false), one(2)],
            vec![vec![], vec![is_small], vec![TestComparison::less(First(Some(1), 1), Constant(5))]],
        ),
        (
            vec![many(0, false), one(1)],
            vec![vec![TestComparison::less(Sum(Some(0)), Constant(1500))], vec![]],
        ),
    ];
    let mut match_count = 0;
    for round in 0..test_env::rounds(4) * shapes.len() as u64 {
        let case = SizeCase { size: 700, keys: KeyCount::One, seed: test_env::seed(0) * 1000 + round };
        let mut rng = case.rng("runs");
        let mut events = dense_events(&case, 1);
        for event in &mut events {
            event.v = Some(event.v.unwrap_or(0));
        }
        // A large value or a null ends a run.
        for row in [rng.random_range(0..200), rng.random_range(600..700), events.len() - 10] {
            events[row].v = if rng.random_ratio(3, 4) { Some(2 * VALUES) } else { None };
        }
        let (variables, conditions) = shapes[round as usize % shapes.len()].clone();
        let reads_sum = conditions.iter().flatten().any(|comparison| matches!(comparison.left, Sum(_)));
        // The model adds up each sum anew, which would take too long for every start.
        let skips_past = reads_sum || rng.random_ratio(1, 3);
        let pattern = RowPattern {
            variables,
            within_millis: if reads_sum {
                None
            } else {
                *[None, Some(60), Some(300)].choose(&mut rng).unwrap()
            },
            skip: if skips_past { SkipStrategy::PastLastRow } else { SkipStrategy::ToNextRow },
        };
        match_count +=
            assert_matches_model(case, &events, &TestPattern { pattern, conditions, reverses_ties: false });
    }
    assert!(match_count > 0);
}

/// A search from each start to the end of this run would read billions of rows.
#[test]
fn every_row_of_one_long_run_starts_a_match() {
    const ROWS: i64 = 70_000;
    let case = SizeCase { size: ROWS as usize, keys: KeyCount::One, seed: test_env::seed(0) };
    let events: Vec<TestEvent> =
        (0..=ROWS).map(|id| TestEvent { id, k: Some(1), v: Some(id / ROWS), ts: id }).collect();
    let expected: Vec<_> = (0..ROWS).map(|id| vec![Some(id), Some(ROWS - id)]).collect();
    let sql =
        "SELECT * FROM t MATCH_RECOGNIZE (ORDER BY ts MEASURES FIRST(A.id) AS first_id, COUNT(A.id) AS n
               AFTER MATCH SKIP TO NEXT ROW PATTERN (A+ B) DEFINE A AS A.v = 0, B AS B.v > A.v)";
    let harness = SizedHarness::new(case, RuntimeMode::Streaming).table_with_watermark("t", &events, 0);
    harness.run(sql).assert_rows_in_order(&expected);
}

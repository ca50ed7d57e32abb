//! Random queries over random inserts and deletes, whose materialized changelogs must equal DataFusion's answers.
//!
//! `SAKIA_SEEDS=FROM..TO` runs other seeds than the usual few.

use std::ops::Range;

use arrow::array::{Array, AsArray};
use arrow::datatypes::Int64Type;
use datafusion::prelude::{SessionConfig, SessionContext};
use rand::prelude::*;
use serde_json::json;

use super::random_changelog::{AbcRow, COLUMNS, RandomChangelog};
use crate::test_harness::{QueryHarness, integer_batch, sorted_rows};

fn one_of<'a>(rng: &mut StdRng, choices: &[&'a str]) -> &'a str {
    choices.choose(rng).unwrap()
}

fn random_condition(rng: &mut StdRng) -> String {
    let test = one_of(rng, &["> 1", "< 4", "<> 2", "% 2 = 0", "IS NOT NULL", ">= b"]);
    format!("{} {test}", one_of(rng, &COLUMNS))
}

fn random_aggregate_call(rng: &mut StdRng) -> String {
    let calls = [
        "COUNT(*)",
        "COUNT(_)",
        "SUM(_)",
        "MIN(_)",
        "MAX(_)",
        "MAX(_)",
        "COUNT(DISTINCT _)",
        "SUM(DISTINCT _)",
    ];
    let call = if rng.random_bool(0.1) { "BIT_OR(_)" } else { one_of(rng, &calls) };
    let call = call.replace("_)", &format!("{})", one_of(rng, &["b", "c", "b + c"])));
    if rng.random_bool(0.3) { format!("{call} FILTER (WHERE {})", random_condition(rng)) } else { call }
}

/// Sort keys on `columns` in a random order. With all the columns, only equal rows tie.
fn random_sort_keys(rng: &mut StdRng, columns: &[&str]) -> String {
    let mut columns = columns.to_vec();
    columns.shuffle(rng);
    let sort = |column| {
        format!("{column} {} NULLS {}", one_of(rng, &["ASC", "DESC"]), one_of(rng, &["FIRST", "LAST"]))
    };
    columns.into_iter().map(sort).collect::<Vec<_>>().join(", ")
}

/// A query of the tables `one` and `other` that means the same in both dialects. Like them, it has the
/// `BIGINT` columns `a`, `b` and `c`.
fn random_query_step(rng: &mut StdRng) -> String {
    match rng.random_range(0..17) {
        0 => format!("SELECT b AS a, c % 4 AS b, a AS c FROM one WHERE {}", random_condition(rng)),
        1..=3 => {
            let key = one_of(rng, &COLUMNS);
            let first = random_aggregate_call(rng);
            let second = random_aggregate_call(rng);
            let groups =
                format!("SELECT {key} AS x, {first} AS y, {second} + 0 AS z FROM one GROUP BY {key}");
            format!("SELECT x AS a, y AS b, z AS c FROM ({groups}) AS g")
        }
        4 => {
            let sets = one_of(rng, &["a, b", "ROLLUP (a, b)", "GROUPING SETS ((a), (b))"]);
            let call = random_aggregate_call(rng);
            let groups = format!("SELECT a, b, {call} AS z FROM one GROUP BY {sets} HAVING COUNT(*) > 0");
            format!("SELECT a, b, z AS c FROM ({groups}) AS g")
        }
        5 => {
            let [x, y, z] = [(); 3].map(|()| random_aggregate_call(rng));
            let totals = format!("SELECT {x} AS x, {y} + 1 AS y, {z} + 2 AS z FROM one");
            format!("SELECT x AS a, y AS b, z AS c FROM ({totals}) AS g")
        }
        6 => "SELECT DISTINCT a, b % 2 AS b, c % 3 AS c FROM one".into(),
        7..=9 => {
            let function = one_of(rng, &["ROW_NUMBER", "ROW_NUMBER", "RANK", "DENSE_RANK"]);
            let by = random_sort_keys(rng, if function == "ROW_NUMBER" { &COLUMNS } else { &["c"] });
            let partition = one_of(rng, &["", "PARTITION BY a", "PARTITION BY a", "PARTITION BY b % 2"]);
            let selected = one_of(rng, &["b", "CAST(n AS BIGINT)"]);
            let bound = one_of(rng, &["= 1", "<= 2", "< 4", "= 2", "> 1"]);
            let ranked =
                format!("SELECT a, b, c, {function}() OVER ({partition} ORDER BY {by}) AS n FROM one");
            format!("SELECT a, {selected} AS b, c FROM ({ranked}) AS r WHERE n {bound}")
        }
        10 => {
            let by = random_sort_keys(rng, &COLUMNS);
            let limit = one_of(rng, &["LIMIT 1", "LIMIT 7", "LIMIT 4 OFFSET 2"]);
            format!("SELECT a, b, c FROM one ORDER BY {by} {limit}")
        }
        11 | 12 => {
            let operation = one_of(rng, &["UNION ALL", "UNION ALL", "UNION", "INTERSECT", "EXCEPT"]);
            format!("SELECT a, b, c % 3 AS c FROM one {operation} SELECT a, b, c % 3 AS c FROM other")
        }
        13 => {
            let test = one_of(rng, &["EXISTS", "NOT EXISTS"]);
            format!("SELECT a, b, c FROM one WHERE {test} (SELECT 1 FROM other WHERE r.c = l.c)")
        }
        _ => {
            let kind = one_of(rng, &["INNER", "LEFT", "RIGHT", "FULL"]);
            let on = one_of(rng, &["l.c = r.c", "l.a = r.a AND l.b = r.b", "l.b = r.c AND l.a <= r.a"]);
            format!("SELECT l.a, r.b, l.c FROM one {kind} JOIN other ON {on}")
        }
    }
}

/// SQL that reads a table or runs a query, and the rows that it must return.
#[derive(Clone)]
struct QueryWithAnswer {
    sql: String,
    rows: Vec<AbcRow>,
}

impl QueryWithAnswer {
    fn scan(table: &str, rows: &[AbcRow]) -> Self {
        Self { sql: format!("SELECT a, b, c FROM {table}"), rows: rows.to_vec() }
    }
}

/// Nests `depth` random steps over `scans`. DataFusion answers each step on its own, so that its optimizer, which
/// sakia's planner shares, has no say in how the steps combine.
fn random_query(
    rng: &mut StdRng,
    depth: usize,
    scans: &[QueryWithAnswer],
    context: &SessionContext,
) -> QueryWithAnswer {
    if depth == 0 {
        return scans.choose(rng).unwrap().clone();
    }
    let mut sakia_sql = random_query_step(rng);
    let mut datafusion_sql = sakia_sql.clone();
    for (placeholder, alias, depth) in [(" one", "l", depth - 1), (" other", "r", depth / 2)] {
        if datafusion_sql.contains(placeholder) {
            let input = random_query(rng, depth, scans, context);
            let table = format!("t{}", rng.random::<u64>());
            context.register_batch(&table, integer_batch(COLUMNS, &input.rows)).unwrap();
            sakia_sql = sakia_sql.replace(placeholder, &format!(" ({}) AS {alias}", input.sql));
            datafusion_sql = datafusion_sql.replace(placeholder, &format!(" {table} AS {alias}"));
        }
    }
    QueryWithAnswer { sql: sakia_sql, rows: run_on_datafusion(context, &datafusion_sql) }
}

fn run_on_datafusion(context: &SessionContext, sql: &str) -> Vec<AbcRow> {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let batches = runtime.block_on(async { context.sql(sql).await?.collect().await });
    let mut rows = Vec::new();
    for batch in batches.unwrap_or_else(|error| panic!("{sql}: {error}")) {
        let columns = [0, 1, 2].map(|column| batch.column(column).as_primitive::<Int64Type>());
        for row in 0..batch.num_rows() {
            rows.push(
                columns.map(|column| if column.is_valid(row) { Some(column.value(row)) } else { None }),
            );
        }
    }
    rows
}

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("SAKIA_SEEDS") else { return 0..16 };
    let (start, end) = range.split_once("..").unwrap();
    start.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn a_materialized_changelog_is_the_batch_answer() {
    let mut spilled_bytes = 0;
    for seed in seeds() {
        let mut rng = StdRng::seed_from_u64(seed);
        let delete_probability = rng.random_range(0.2..0.5);
        let changed = RandomChangelog::new(&mut rng, 70, delete_probability);
        let appended = RandomChangelog::new(&mut rng, 30, 0.0);
        let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
        let harness = QueryHarness::new()
            .changelog("changed", changed.batch(), changed.row_kinds.clone())
            .table("appended", appended.batch())
            .set("execution.runtime-mode", if seed % 8 == 7 { "batch" } else { "streaming" })
            .set("sakia.memory-limit", if seed % 3 == 0 { "1" } else { "1GB" });
        let depth = rng.random_range(1..=3);
        // The changelog is listed twice, so that it is drawn twice as often.
        let scans = [
            QueryWithAnswer::scan("changed", &changed.remaining),
            QueryWithAnswer::scan("changed", &changed.remaining),
            QueryWithAnswer::scan("appended", &appended.remaining),
        ];
        let query = random_query(&mut rng, depth, &scans, &context);
        let expected = query.rows.iter().map(|row| row.iter().map(|value| json!(value)).collect());
        let answer = harness.run(&query.sql, seed);
        assert_eq!(answer.rows(), sorted_rows(expected.collect()), "seed {seed}: {}", query.sql);
        spilled_bytes += answer.spilled_bytes;
    }
    assert!(spilled_bytes > 0);
}

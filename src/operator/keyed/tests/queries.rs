//! Random queries over random inserts and deletes, whose folded changelogs must be DataFusion's answers.
//!
//! `SAKIA_SEEDS=FROM..TO` runs other seeds than the usual few.

use std::ops::Range;

use arrow::array::{Array, AsArray};
use arrow::datatypes::Int64Type;
use datafusion::prelude::{SessionConfig, SessionContext};
use rand::prelude::*;
use serde_json::json;

use super::{Values, changelog};
use crate::test_harness::{QueryHarness, integer_batch, sorted};

const COLUMNS: [&str; 3] = ["a", "b", "c"];

fn one_of<'a>(rng: &mut StdRng, choices: &[&'a str]) -> &'a str {
    choices.choose(rng).unwrap()
}

fn condition(rng: &mut StdRng) -> String {
    let test = one_of(rng, &["> 1", "< 4", "<> 2", "% 2 = 0", "IS NOT NULL", ">= b"]);
    format!("{} {test}", one_of(rng, &COLUMNS))
}

fn call(rng: &mut StdRng) -> String {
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
    let call = match rng.random_bool(0.1) {
        true => "BIT_OR(_)",
        false => one_of(rng, &calls),
    };
    let call = call.replace("_)", &format!("{})", one_of(rng, &["b", "c", "b + c"])));
    if rng.random_bool(0.3) { format!("{call} FILTER (WHERE {})", condition(rng)) } else { call }
}

/// By these columns, so with all of them any tie is between equal rows.
fn order(rng: &mut StdRng, columns: &[&str]) -> String {
    let mut columns = columns.to_vec();
    columns.shuffle(rng);
    let sort = |column| {
        format!("{column} {} NULLS {}", one_of(rng, &["ASC", "DESC"]), one_of(rng, &["FIRST", "LAST"]))
    };
    columns.into_iter().map(sort).collect::<Vec<_>>().join(", ")
}

/// A query of the tables `one` and `other` that means the same in both dialects. Like them, it has the
/// `BIGINT` columns `a`, `b` and `c`.
fn step(rng: &mut StdRng) -> String {
    match rng.random_range(0..17) {
        0 => format!("SELECT b AS a, c % 4 AS b, a AS c FROM one WHERE {}", condition(rng)),
        1..=3 => {
            let (key, first, second) = (one_of(rng, &COLUMNS), call(rng), call(rng));
            let groups =
                format!("SELECT {key} AS x, {first} AS y, {second} + 0 AS z FROM one GROUP BY {key}");
            format!("SELECT x AS a, y AS b, z AS c FROM ({groups}) AS g")
        }
        4 => {
            let (sets, call) =
                (one_of(rng, &["a, b", "ROLLUP (a, b)", "GROUPING SETS ((a), (b))"]), call(rng));
            let groups = format!("SELECT a, b, {call} AS z FROM one GROUP BY {sets} HAVING COUNT(*) > 0");
            format!("SELECT a, b, z AS c FROM ({groups}) AS g")
        }
        5 => {
            let [x, y, z] = [(); 3].map(|()| call(rng));
            let totals = format!("SELECT {x} AS x, {y} + 1 AS y, {z} + 2 AS z FROM one");
            format!("SELECT x AS a, y AS b, z AS c FROM ({totals}) AS g")
        }
        6 => "SELECT DISTINCT a, b % 2 AS b, c % 3 AS c FROM one".into(),
        7..=9 => {
            let (function, by) = match one_of(rng, &["ROW_NUMBER", "ROW_NUMBER", "RANK", "DENSE_RANK"]) {
                "ROW_NUMBER" => ("ROW_NUMBER", order(rng, &COLUMNS)),
                with_ties => (with_ties, order(rng, &["c"])),
            };
            let partition = one_of(rng, &["", "PARTITION BY a", "PARTITION BY a", "PARTITION BY b % 2"]);
            let shown = one_of(rng, &["b", "CAST(n AS BIGINT)"]);
            let bound = one_of(rng, &["= 1", "<= 2", "< 4", "= 2", "> 1"]);
            let ranked =
                format!("SELECT a, b, c, {function}() OVER ({partition} ORDER BY {by}) AS n FROM one");
            format!("SELECT a, {shown} AS b, c FROM ({ranked}) AS r WHERE n {bound}")
        }
        10 => {
            let (by, limit) =
                (order(rng, &COLUMNS), one_of(rng, &["LIMIT 1", "LIMIT 7", "LIMIT 4 OFFSET 2"]));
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

/// A query, and the rows that it should give. DataFusion answers it step by step, so that its optimizer,
/// which the planner shares, has no say in how the steps combine.
fn query(
    rng: &mut StdRng,
    depth: usize,
    tables: &[(&str, Vec<Values>)],
    context: &SessionContext,
) -> (String, Vec<Values>) {
    if depth == 0 {
        let (name, rows) = tables.choose(rng).unwrap();
        return (format!("SELECT a, b, c FROM {name}"), rows.clone());
    }
    let mut own = step(rng);
    let mut theirs = own.clone();
    for (name, alias, depth) in [("one", "l", depth - 1), ("other", "r", depth / 2)] {
        if theirs.contains(&format!(" {name}")) {
            let (sql, rows) = query(rng, depth, tables, context);
            let table = format!("t{}", rng.random::<u64>());
            context.register_batch(&table, integer_batch(COLUMNS, &rows)).unwrap();
            own = own.replace(&format!(" {name}"), &format!(" ({sql}) AS {alias}"));
            theirs = theirs.replace(&format!(" {name}"), &format!(" {table} AS {alias}"));
        }
    }
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let batches = runtime.block_on(async { context.sql(&theirs).await?.collect().await });
    let mut rows = Vec::new();
    for batch in batches.unwrap_or_else(|error| panic!("{theirs}: {error}")) {
        let columns = [0, 1, 2].map(|column| batch.column(column).as_primitive::<Int64Type>());
        rows.extend(
            (0..batch.num_rows()).map(|row| columns.map(|of| of.is_valid(row).then(|| of.value(row)))),
        );
    }
    (own, rows)
}

fn seeds() -> Range<u64> {
    let Ok(given) = std::env::var("SAKIA_SEEDS") else { return 0..16 };
    let (from, to) = given.split_once("..").unwrap();
    from.parse().unwrap()..to.parse().unwrap()
}

#[test]
fn a_folded_changelog_is_the_batch_answer() {
    let mut spilled = 0;
    for seed in seeds() {
        let mut rng = StdRng::seed_from_u64(seed);
        let deletes = rng.random_range(0.2..0.5);
        let ((rows, changes, left), (appended, ..)) =
            (changelog(&mut rng, 70, deletes), changelog(&mut rng, 30, 0.0));
        let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
        let trial = QueryHarness::new()
            .changelog("changed", integer_batch(COLUMNS, &rows), changes)
            .table("appended", integer_batch(COLUMNS, &appended))
            .set("execution.runtime-mode", if seed % 8 == 7 { "batch" } else { "streaming" })
            .set("sakia.memory-limit", if seed % 3 == 0 { "1" } else { "1GB" });
        let depth = rng.random_range(1..=3);
        let tables = [("changed", left.clone()), ("changed", left), ("appended", appended)];
        let (sql, expected) = query(&mut rng, depth, &tables, &context);
        let expected = expected.iter().map(|row| row.iter().map(|value| json!(value)).collect());
        let answer = trial.run(&sql, seed);
        assert_eq!(answer.rows(), sorted(expected.collect()), "seed {seed}: {sql}");
        spilled += answer.spilled_bytes;
    }
    assert!(spilled > 0);
}

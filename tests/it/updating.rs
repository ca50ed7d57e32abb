//! Tests of updating queries, whose results are changelogs, through the binary.

use serde_json::json;

use crate::command::TestFolder;

const STREAMING: [&str; 2] = ["--set", "execution.runtime-mode=streaming"];
/// With a micro-batch for each row, every intermediate result is emitted.
const STREAMING_ROW_BY_ROW: [&str; 4] =
    ["--set", "execution.runtime-mode=streaming", "--set", "sakia.micro-batch.max-rows=1"];
const ORDERS: &str = "CREATE TABLE orders (shop STRING, total INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts) \
                      WITH ('connector' = 'filesystem', 'path' = 'orders.csv', 'format' = 'csv');";

fn folder_with_orders() -> TestFolder {
    let folder = TestFolder::new();
    folder.write("orders.csv", "a,1,2024-01-01 00:00:01\nb,5,2024-01-01 00:00:02\na,2,2024-01-01 00:00:03\n");
    folder
}

#[test]
fn a_changelog_is_printed_with_each_rows_change() {
    let sql = format!("{ORDERS} SELECT shop, SUM(total) AS total FROM orders GROUP BY shop;");
    let output = folder_with_orders().run(&sql, &STREAMING_ROW_BY_ROW);
    let change = |op, shop, total| json!({"_op": op, "shop": shop, "total": total});
    let printed: Vec<serde_json::Value> =
        output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        printed,
        [change("+I", "a", 1), change("+I", "b", 5), change("-U", "a", 1), change("+U", "a", 3)]
    );
}

#[test]
fn a_sink_that_appends_takes_only_results_that_never_change() {
    let insert = |query: &str| {
        let sink = "CREATE TABLE shops (shop STRING) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv');";
        folder_with_orders().run(&format!("{ORDERS} {sink} INSERT INTO shops {query};"), &STREAMING)
    };
    let first_per_shop = |order| {
        format!(
            "SELECT shop FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY shop ORDER BY {order}) AS n FROM orders) WHERE n = 1"
        )
    };
    for query in
        [&first_per_shop("ts"), "SELECT DISTINCT shop FROM orders", "SELECT shop FROM orders ORDER BY ts"]
    {
        assert_eq!(insert(query).status, Some(0), "{query}");
    }
    insert(&first_per_shop("ts DESC")).assert_exit(2, &["shops can only append"]);
    insert("SELECT shop FROM orders ORDER BY total").assert_exit(2, &["ORDER BY", "add a LIMIT"]);
}

#[test]
fn explain_says_how_long_state_stays() {
    let explain = |settings: &str, query: &str| {
        let output = folder_with_orders().run(&format!("{settings} {ORDERS} EXPLAIN {query};"), &STREAMING);
        assert_eq!(output.status, Some(0), "{}", output.stderr);
        output.stdout
    };
    let counts = "SELECT shop, COUNT(*) FROM orders GROUP BY shop";
    assert!(explain("", counts).contains("keeps state for ever"));
    assert!(explain("SET 'table.exec.state.ttl' = '1 h';", counts).contains("until a key is untouched"));
    assert!(explain("", "SELECT MAX(total) FROM orders").contains("of bounded size"));
    assert!(explain("", "SELECT * FROM orders ORDER BY total LIMIT 3").contains("of bounded size"));
    assert!(explain("", "SELECT * FROM orders ORDER BY ts").contains("until the watermark passes"));
}

#[cfg(feature = "kafka")]
#[test]
fn an_upsert_topic_is_read_by_its_key_even_if_the_query_leaves_that_out() {
    let cluster = rdkafka::mocking::MockCluster::new(1).unwrap();
    cluster.create_topic("totals", 2, 1).unwrap();
    let totals = format!(
        "CREATE TABLE totals (shop STRING, total INT, PRIMARY KEY (shop) NOT ENFORCED) WITH ( \
         'connector' = 'upsert-kafka', 'topic' = 'totals', 'properties.bootstrap.servers' = '{}', \
         'key.format' = 'json', 'value.format' = 'json', 'scan.bounded.mode' = 'latest-offset');",
        cluster.bootstrap_servers()
    );
    let folder = folder_with_orders();
    let write =
        format!("{ORDERS} {totals} INSERT INTO totals SELECT shop, SUM(total) FROM orders GROUP BY shop;");
    assert!(folder.run(&write, &STREAMING_ROW_BY_ROW).sorted_lines().is_empty());
    let read = format!("{totals} SELECT COUNT(*) AS shops, SUM(total) AS total FROM totals;");
    assert_eq!(
        folder.run(&read, &["--set", "execution.runtime-mode=batch"]).sorted_rows(),
        [json!({"shops": 2, "total": 8})]
    );
    let streamed = folder.run(&read, &STREAMING_ROW_BY_ROW);
    assert!(streamed.stdout.trim_end().ends_with(r#""shops":2,"total":8}"#), "{streamed:?}");
}

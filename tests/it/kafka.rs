//! Tests of Kafka jobs in the real binary, against librdkafka's mock brokers on loopback.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};

use crate::command::TestFolder;

const TIMEOUT: Duration = Duration::from_secs(60);

/// A mock broker with the topics `events`, of two partitions, and `out`, of one.
struct MockBroker {
    producer: BaseProducer,
    cluster: MockCluster<'static, DefaultProducerContext>,
}

impl MockBroker {
    fn new() -> Self {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("events", 2, 1).unwrap();
        cluster.create_topic("out", 1, 1).unwrap();
        let producer =
            ClientConfig::new().set("bootstrap.servers", cluster.bootstrap_servers()).create().unwrap();
        Self { producer, cluster }
    }

    /// Sends to the topic `events` an event at each of these seconds, whose `n` is that second.
    fn send_events(&self, partition: i32, seconds: impl IntoIterator<Item = u32>) {
        for n in seconds {
            let event = format!(r#"{{"n":{n},"ts":"2024-01-01 00:{:02}:{:02}"}}"#, n / 60, n % 60);
            self.producer
                .send(BaseRecord::<(), _>::to("events").partition(partition).payload(&event))
                .unwrap();
        }
        self.producer.flush(TIMEOUT).unwrap();
    }

    /// The `CREATE TABLE` statement for a table on this broker.
    fn create_table(&self, name: &str, columns: &str, options: &str) -> String {
        let servers = self.cluster.bootstrap_servers();
        format!(
            "CREATE TABLE {name} ({columns}) WITH ('properties.bootstrap.servers' = '{servers}', {options});"
        )
    }

    /// The `CREATE TABLE` statement for the topic `events`, with a watermark.
    fn create_events_table(&self) -> String {
        self.create_table(
            "events",
            "n INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts",
            "'connector' = 'kafka', 'topic' = 'events', 'format' = 'json', 'scan.startup.mode' = 'earliest-offset'",
        )
    }
}

/// Sums `n` over tumbling windows of ten seconds.
const WINDOW_SUMS: &str = "SELECT SUM(n) AS total FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '10' SECOND)) \
                    GROUP BY window_start, window_end";

/// A `sakia run` process whose output is read line by line. Dropping it kills the process, as `kill -9` does.
struct BackgroundJob {
    process: Child,
    lines: Receiver<String>,
}

impl BackgroundJob {
    fn start(folder: &TestFolder, sql: &str, args: &[&str]) -> Self {
        let mut process =
            folder.command(&["run", "-e", sql]).args(args).stdout(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(process.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            for line in stdout.lines().map_while(Result::ok) {
                if sender.send(line).is_err() {
                    break;
                }
            }
        });
        Self { process, lines }
    }

    /// Waits for the next line of the standard output.
    fn next_line(&self) -> String {
        self.lines.recv_timeout(TIMEOUT).unwrap()
    }
}

impl Drop for BackgroundJob {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn each_partition_has_a_watermark_that_survives_a_resume() {
    let broker = MockBroker::new();
    let folder = TestFolder::new();
    let sql = broker.create_events_table() + WINDOW_SUMS;
    let run_once =
        |parallelism| folder.run(&sql, &["--once", "--checkpoint", "state", "--parallelism", parallelism]);
    broker.send_events(0, [1, 12, 45]);
    assert!(run_once("1").sorted_lines().is_empty());
    let inspection =
        String::from_utf8(folder.command(&["inspect", "state"]).output().unwrap().stdout).unwrap();
    for expected in ["events-0  2024-01-01 00:00:45", "events-1  none yet", r#"{"events-0":3,"events-1":0}"#]
    {
        assert!(inspection.contains(expected), "{inspection}");
    }
    broker.send_events(1, [2, 13]);
    assert_eq!(run_once("3").sorted_lines(), [r#"{"total":3}"#]);
    broker.send_events(0, [14]);
    broker.send_events(1, [15, 30]);
    assert_eq!(run_once("2").sorted_lines(), [r#"{"total":40}"#]);
}

#[cfg(feature = "cluster")]
#[test]
fn workers_share_the_messages_of_a_topic() {
    let broker = MockBroker::new();
    let folder = TestFolder::new();
    let workers = crate::workers::WorkerProcesses::start(2);
    let options = [
        "--once",
        "--checkpoint=state",
        "--set=sakia.micro-batch.max-rows=2",
        "-p2",
        &workers.workers_argument(),
    ];
    broker.send_events(0, [1, 3, 12, 14, 45]);
    broker.send_events(1, [2, 4, 13]);
    assert_eq!(
        folder.run(&(broker.create_events_table() + WINDOW_SUMS), &options).sorted_lines(),
        [r#"{"total":10}"#]
    );
    broker.send_events(1, [15, 30]);
    assert_eq!(
        folder.run(&(broker.create_events_table() + WINDOW_SUMS), &options).sorted_lines(),
        [r#"{"total":54}"#]
    );
}

#[test]
fn an_idle_partition_stops_holding_windows_open() {
    let broker = MockBroker::new();
    let folder = TestFolder::new();
    broker.send_events(0, [1, 2, 12]);
    let job = BackgroundJob::start(
        &folder,
        &(broker.create_events_table() + WINDOW_SUMS),
        &["--set", "table.exec.source.idle-timeout=200ms"],
    );
    assert_eq!(job.next_line(), r#"{"total":3}"#);
}

#[test]
fn a_killed_job_writes_each_window_once() {
    let broker = MockBroker::new();
    let folder = TestFolder::new();
    let sql = format!(
        "{} CREATE TABLE sums (total INT) WITH ('connector' = 'filesystem', 'path' = 'sums', 'format' = 'json');
         CREATE TABLE seen (total INT) WITH ('connector' = 'print');
         EXECUTE STATEMENT SET BEGIN INSERT INTO sums {WINDOW_SUMS}; INSERT INTO seen {WINDOW_SUMS}; END;",
        broker.create_events_table()
    );
    let args = ["--checkpoint", "state", "--set", "execution.checkpointing.interval=10ms"];
    for round in 0..4 {
        let job = BackgroundJob::start(&folder, &sql, &args);
        for partition in 0..2 {
            broker.send_events(partition, round * 25..round * 25 + 25);
        }
        job.next_line();
        std::thread::sleep(Duration::from_millis(u64::from(round) * 15));
    }
    folder.run(&sql, &[&args[..], &["--once"]].concat()).sorted_lines();
    let mut expected: Vec<_> = (0..9).map(|window| format!(r#"{{"total":{}}}"#, 200 * window + 90)).collect();
    expected.sort();
    assert_eq!(folder.run("SELECT total FROM 'sums/*.json'", &[]).sorted_lines(), expected);
}

#[test]
fn keys_headers_and_timestamps_make_the_round_trip() {
    let broker = MockBroker::new();
    let folder = TestFolder::new();
    let table = broker.create_table(
        "topic",
        "k_id INT, word STRING, sent TIMESTAMP(3) METADATA FROM 'timestamp', \
         headers MAP<STRING, STRING> METADATA, `offset` BIGINT METADATA VIRTUAL",
        "'connector' = 'kafka', 'topic' = 'out', 'value.format' = 'raw', 'key.format' = 'json', \
         'key.fields' = 'k_id', 'key.fields-prefix' = 'k_', 'value.fields-include' = 'EXCEPT_KEY', \
         'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset'",
    );
    let sql = format!(
        "SET 'table.local-time-zone' = 'Asia/Tokyo'; {table}
         INSERT INTO topic SELECT 7, 'seven', TIMESTAMP '2024-01-01 09:00:00', MAP['from', 'here'];
         SELECT * FROM topic"
    );
    let row =
        r#"{"k_id":7,"word":"seven","sent":"2024-01-01 09:00:00","headers":{"from":"here"},"offset":0}"#;
    assert_eq!(folder.run(&sql, &[]).sorted_lines(), [row]);
}

#[test]
fn windows_go_to_an_upsert_topic_under_their_key() {
    let broker = MockBroker::new();
    let folder = TestFolder::new();
    for partition in 0..2 {
        broker.send_events(partition, [1, 12, 25]);
    }
    let topic_options = "'topic' = 'out', 'key.format' = 'csv', 'value.format' = 'json'";
    let latest = broker.create_table(
        "latest",
        "id INT, total INT, PRIMARY KEY (id) NOT ENFORCED",
        &format!("'connector' = 'upsert-kafka', {topic_options}"),
    );
    let sql = format!(
        "{} {latest} INSERT INTO latest SELECT 7, total FROM ({WINDOW_SUMS})",
        broker.create_events_table()
    );
    folder.run(&sql, &["--once", "--checkpoint", "state"]).sorted_lines();
    let log = broker.create_table(
        "log",
        "k INT, total INT",
        &format!(
            "'connector' = 'kafka', {topic_options}, 'key.fields' = 'k', 'value.fields-include' = 'EXCEPT_KEY', \
             'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset'"
        ),
    );
    let output = folder.run(&format!("{log} SELECT * FROM log; SELECT COUNT(*) AS n FROM log"), &[]);
    assert_eq!(output.sorted_lines(), [r#"{"k":7,"total":24}"#, r#"{"k":7,"total":2}"#, r#"{"n":2}"#]);
}

#[test]
fn a_failed_login_does_not_show_the_password() {
    let broker = MockBroker::new();
    let folder = TestFolder::new();
    let table = broker.create_table(
        "events",
        "n INT",
        "'connector' = 'kafka', 'topic' = 'events', 'format' = 'json', 'scan.startup.mode' = 'earliest-offset', \
         'properties.security.protocol' = 'SASL_PLAINTEXT', 'properties.sasl.mechanism' = 'PLAIN', \
         'properties.sasl.jaas.config' = 'PlainLoginModule required username=\"ada\" password=\"hunter2\";', \
         'properties.default.api.timeout.ms' = '1000'",
    );
    let output = folder.run(&format!("{table} EXPLAIN SELECT n FROM events; SELECT n FROM events"), &[]);
    output.assert_exit(1, &["cannot get topic events from Kafka", "SASL"]);
    assert!(!format!("{output:?}").contains("hunter2"), "{output:?}");
}

#[test]
fn a_changelog_becomes_upserts_and_tombstones() {
    let broker = MockBroker::new();
    let folder = TestFolder::new();
    let changes = [
        r#"{"op":"c","after":{"id":1,"n":1}}"#,
        r#"{"op":"u","before":{"id":1,"n":1},"after":{"id":1,"n":2}}"#,
        r#"{"op":"u","before":{"id":1,"n":2},"after":{"id":1,"n":3}}"#,
    ];
    for change in changes {
        broker.producer.send(BaseRecord::<(), _>::to("events").partition(0).payload(change)).unwrap();
    }
    broker.producer.flush(TIMEOUT).unwrap();
    let bounded_scan = "'connector' = 'kafka', 'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset'";
    let tables = [
        broker.create_table(
            "changes",
            "id INT, n INT",
            &format!("{bounded_scan}, 'topic' = 'events', 'format' = 'debezium-json'"),
        ),
        broker.create_table(
            "latest",
            "id INT, n INT, PRIMARY KEY (id) NOT ENFORCED",
            "'connector' = 'upsert-kafka', 'topic' = 'out', 'key.format' = 'csv', 'value.format' = 'csv'",
        ),
        broker.create_table(
            "log",
            "o BIGINT METADATA FROM 'offset', v STRING",
            &format!("{bounded_scan}, 'topic' = 'out', 'format' = 'raw'"),
        ),
    ];
    let sql = tables.concat() + "INSERT INTO latest SELECT * FROM changes WHERE n < 3; SELECT * FROM log";
    let output = folder
        .run(&sql, &["--set", "execution.runtime-mode=streaming", "--set", "sakia.micro-batch.max-rows=1"]);
    assert_eq!(
        output.sorted_lines(),
        [r#"{"o":0,"v":"1,1"}"#, r#"{"o":1,"v":"1,2"}"#, r#"{"o":2,"v":null}"#]
    );
}

#[test]
fn upserts_resume_from_a_checkpoint_fixture() {
    let broker = MockBroker::new();
    let folder = TestFolder::new();
    let options =
        "'connector' = 'upsert-kafka', 'topic' = 'out', 'key.format' = 'raw', 'value.format' = 'json'";
    let sql = broker.create_table("prices", "k STRING, v INT, PRIMARY KEY (k) NOT ENFORCED", options)
        + "SELECT * FROM prices";
    let send = |key: &str, value: i32| {
        let row = format!(r#"{{"k":"{key}","v":{value}}}"#);
        broker.producer.send(BaseRecord::to("out").key(key).payload(&row)).unwrap();
        broker.producer.flush(TIMEOUT).unwrap();
    };
    let run_once = |state: &str| folder.run(&sql, &["--once", "--checkpoint", state]);
    send("a", 1);
    send("b", 2);
    folder.copy_checkpoint_fixture("kafka", |state| {
        assert_eq!(run_once(state.to_str().unwrap()).sorted_lines().len(), 2)
    });
    send("a", 3);
    assert_eq!(
        run_once("state").sorted_lines(),
        [r#"{"_op":"+U","k":"a","v":3}"#, r#"{"_op":"-U","k":"a","v":1}"#]
    );
}

//! The source and the sink against librdkafka's mock brokers, over the real protocol on loopback.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, Int32Array, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::util::display::array_value_to_string;
use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use serde_json::{Value, json};

use crate::Result;
use crate::chunk::{Chunk, RowKind};
use crate::connector::{
    self, Barrier, InputStatus, InsertMode, MetadataColumn, PollBudget, ResumePoint, ScanRequest,
    SinkAttempt, SinkWriter, SourceReader, TableSpec,
};
use crate::settings::RuntimeMode;
use crate::state::StateSnapshot;
use crate::store::StoreRegistry;
use crate::time::Millis;

const EARLIEST: (&str, &str) = ("scan.startup.mode", "earliest-offset");
const BOUNDED: (&str, &str) = ("scan.bounded.mode", "latest-offset");
const BARRIER: Barrier = Barrier { now: Millis(0), last: false, finished: false };

struct Broker(MockCluster<'static, DefaultProducerContext>);

impl Broker {
    /// With the topic `t`.
    fn new(partitions: i32) -> Self {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("t", partitions, 1).unwrap();
        Self(cluster)
    }

    fn send(&self, topic: &str, partition: i32, values: impl IntoIterator<Item = impl AsRef<str>>) {
        let producer: BaseProducer =
            ClientConfig::new().set("bootstrap.servers", self.0.bootstrap_servers()).create().unwrap();
        for value in values {
            producer
                .send(BaseRecord::<(), _>::to(topic).partition(partition).payload(value.as_ref()))
                .unwrap();
        }
        producer.flush(Duration::from_secs(30)).unwrap();
    }

    /// `(n INT, s STRING)` in CSV, unless an option says otherwise. An empty value removes an option.
    fn table(&self, options: &[(&str, &str)]) -> TableSpec {
        let servers = self.0.bootstrap_servers();
        let usual = [
            ("connector", "kafka"),
            ("topic", "t"),
            ("format", "csv"),
            ("properties.bootstrap.servers", &servers),
        ];
        let options: std::collections::BTreeMap<_, _> = usual.iter().chain(options).copied().collect();
        let fields = vec![Field::new("n", DataType::Int32, true), Field::new("s", DataType::Utf8View, true)];
        TableSpec {
            name: "events".into(),
            schema: Arc::new(Schema::new(fields)),
            metadata: Vec::new(),
            partitioned_by: Vec::new(),
            primary_key: Vec::new(),
            options: options.into_iter().filter(|(_, value)| !value.is_empty()).collect(),
            zone: "UTC".into(),
            stores: StoreRegistry::default(),
        }
    }
}

fn open(table: &TableSpec, once: bool, position: Option<Value>) -> Result<Box<dyn SourceReader>> {
    let source = connector::source(table)?;
    let request = ScanRequest {
        columns: (0..source.schema().fields().len()).collect(),
        event_time_column: None,
        null_checked_column: None,
        filters: Vec::new(),
        mode: RuntimeMode::Streaming,
        any_order: false,
        once,
        parallelism: 2,
    };
    source.open(request, position.map(|position| ResumePoint { position, runs: Vec::new() }))
}

/// Polls for a row at a time until it has `count`, or the source ends or pauses.
fn take(reader: &mut dyn SourceReader, count: usize) -> Result<(Vec<String>, InputStatus)> {
    let (mut rows, start) = (Vec::new(), Instant::now());
    loop {
        let poll = reader.poll(PollBudget { rows: 1, bytes: 1 << 20 }, Millis(0))?;
        assert!(poll.splits.len() <= 1 && start.elapsed() < Duration::from_secs(60), "{rows:?}");
        for split in poll.splits {
            for chunk in split.decode()?.chunks {
                assert_eq!(chunk.len(), 1);
                let change = chunk.row_kinds.iter().map(|changes| changes[0].symbol().to_owned());
                let cells =
                    chunk.batch.columns().iter().map(|column| array_value_to_string(column, 0).unwrap());
                rows.push(change.chain(cells).collect::<Vec<_>>().join(","));
            }
        }
        match poll.status {
            InputStatus::Backlog if rows.len() < count => {}
            InputStatus::CaughtUp if rows.len() < count => std::thread::sleep(Duration::from_millis(2)),
            supply => return Ok((rows, supply)),
        }
    }
}

fn read(table: &TableSpec) -> Result<Vec<String>> {
    Ok(take(&mut *open(table, true, None)?, usize::MAX)?.0)
}

fn position(reader: &mut dyn SourceReader) -> Value {
    reader.checkpoint(&mut StateSnapshot::default()).unwrap()
}

fn writer(table: &TableSpec) -> Result<Box<dyn SinkWriter>> {
    let attempt =
        SinkAttempt { id: "job".into(), number: 1, resumable: true, updating: false, bounded: false };
    connector::sink(table, InsertMode::Into)?.writer(&attempt, 0)
}

fn chunk(rows: &[(i32, &str)]) -> Chunk {
    let numbers: ArrayRef = Arc::new(Int32Array::from_iter_values(rows.iter().map(|row| row.0)));
    let words: ArrayRef = Arc::new(StringViewArray::from_iter_values(rows.iter().map(|row| row.1)));
    RecordBatch::try_from_iter([("n", numbers), ("s", words)]).unwrap().into()
}

#[track_caller]
fn fails<T>(result: Result<T>, words: &str) {
    let error = result.err().expect(words).to_string();
    assert!(error.contains(words), "{error}");
}

#[test]
fn a_resume_goes_on_from_its_offsets_to_the_end_that_was_first_found() {
    let broker = Broker::new(2);
    broker.send("t", 1, ["1,a", "2,b", "3,c"]);
    let mut table = broker.table(&[EARLIEST, BOUNDED]);
    for key in ["topic", "partition", "offset", "timestamp-type"] {
        table.metadata.push(MetadataColumn {
            key: key.into(),
            field: Field::new(key, DataType::Utf8View, true).into(),
            read_only: true,
        });
    }
    let mut reader = open(&table, false, None).unwrap();
    assert_eq!(take(&mut *reader, 1).unwrap().0, ["1,a,t,1,0,CreateTime"]);
    let position = position(&mut *reader);
    assert_eq!(position["offsets"], json!({"t-0": 0, "t-1": 1}));
    broker.send("t", 1, ["4,d"]);
    let (rows, supply) = take(&mut *open(&table, false, Some(position)).unwrap(), 9).unwrap();
    assert_eq!(
        (rows, supply),
        (vec!["2,b,t,1,1,CreateTime".into(), "3,c,t,1,2,CreateTime".into()], InputStatus::Ended)
    );
}

#[test]
fn modes_choose_the_start_and_the_end() {
    let broker = Broker::new(1);
    broker.send("t", 0, ["0,a", "1,b", "2,c", "3,d"]);
    let group = ("properties.group.id", "readers");
    fails(read(&broker.table(&[])), "needs 'properties.group.id'");
    fails(read(&broker.table(&[group])), "has committed none");
    let mut reader =
        open(&broker.table(&[group, ("properties.auto.offset.reset", "earliest")]), false, None).unwrap();
    take(&mut *reader, 3).unwrap();
    let position = position(&mut *reader);
    reader.notify_committed(&position);
    drop(reader);

    assert_eq!(read(&broker.table(&[group])).unwrap(), ["3,d"]);
    assert_eq!(
        read(&broker.table(&[group, EARLIEST, ("scan.bounded.mode", "group-offsets")])).unwrap().len(),
        3
    );
    assert!(read(&broker.table(&[("scan.startup.mode", "latest-offset")])).unwrap().is_empty());
    let specific = [
        ("scan.startup.mode", "specific-offsets"),
        ("scan.startup.specific-offsets", "partition:0,offset:1"),
        ("scan.bounded.mode", "specific-offsets"),
        ("scan.bounded.specific-offsets", "partition:0,offset:3"),
    ];
    assert_eq!(read(&broker.table(&specific)).unwrap(), ["1,b", "2,c"]);
    // The mock answers that no message is as late as any time, which is true of this one.
    let future =
        [EARLIEST, ("scan.bounded.mode", "timestamp"), ("scan.bounded.timestamp-millis", "99999999999999")];
    assert_eq!(read(&broker.table(&future)).unwrap().len(), 4);
}

#[test]
fn new_partitions_are_read_from_their_start() {
    let broker = Broker::new(1);
    broker.send("t", 0, ["0,old"]);
    let table = broker.table(&[
        ("topic", ""),
        ("topic-pattern", "t[0-9]?"),
        ("scan.startup.mode", "latest-offset"),
        ("scan.topic-partition-discovery.interval", "50ms"),
    ]);
    let mut reader = open(&table, false, None).unwrap();
    let before = position(&mut *reader);
    broker.send("other-t", 0, ["1,unmatched"]);
    broker.send("t2", 0, ["2,new"]);
    assert_eq!(take(&mut *reader, 1).unwrap().0, ["2,new"]);
    assert_eq!(
        take(&mut *open(&table, true, Some(before)).unwrap(), 9).unwrap(),
        (vec!["2,new".into()], InputStatus::Paused)
    );
}

#[test]
fn an_offset_that_the_partition_does_not_have_is_an_error() {
    let broker = Broker::new(1);
    let table = broker.table(&[EARLIEST]);
    let at = |offset: i64| open(&table, false, Some(json!({"offsets": {"t-0": offset}})));
    fails(
        at(5).and_then(|mut reader| take(&mut *reader, 1)),
        "offset 5 of the Kafka partition t-0: the partition ends",
    );
    // The mock keeps 5 MB of a partition.
    broker.send("t", 0, vec![format!("1,{}", "x".repeat(900_000)); 8]);
    fails(at(0), "offset 0 of the Kafka partition t-0: retention");
}

/// Waits for something that a background thread will bring about.
fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_partition_with_unread_offsets_is_not_caught_up() {
    let broker = Broker::new(2);
    broker.send("t", 0, ["1,a", "2,b"]);
    let mut reader = open(&broker.table(&[EARLIEST]), false, None).unwrap();
    eventually(|| reader.is_caught_up("t-1"));
    assert!(!reader.is_caught_up("t-0"));
    assert_eq!(take(&mut *reader, 1).unwrap().0, ["1,a"]);
    assert!(!reader.is_caught_up("t-0"));
    assert_eq!(take(&mut *reader, 1).unwrap().0, ["2,b"]);
    eventually(|| reader.is_caught_up("t-0"));

    // The reader is not polled, as when the job's output is blocked.
    broker.send("t", 1, ["3,c"]);
    eventually(|| !reader.is_caught_up("t-1"));
}

#[test]
fn a_topic_that_was_made_again_between_runs_is_refused() {
    let first = Broker::new(1);
    first.send("t", 0, ["1,a"]);
    let mut reader = open(&first.table(&[EARLIEST]), true, None).unwrap();
    take(&mut *reader, usize::MAX).unwrap();
    let mut position = position(&mut *reader);
    assert!(open(&first.table(&[EARLIEST]), true, Some(position.clone())).is_ok());

    let second = Broker::new(1);
    second.send("t", 0, ["2,b", "3,c"]);
    fails(
        open(&second.table(&[EARLIEST]), true, Some(position.clone())),
        "topic t was deleted and made again",
    );

    // A position without ids has nothing to compare, and gains them.
    position.as_object_mut().unwrap().remove("topic_ids").unwrap();
    let mut reader = open(&second.table(&[EARLIEST]), true, Some(position)).unwrap();
    assert!(self::position(&mut *reader)["topic_ids"]["t"].is_string());
}

#[test]
#[expect(unsafe_code, reason = "the crate's mock cluster cannot delete a topic")]
fn a_topic_that_is_made_again_while_it_is_read_stops_the_reader() {
    use rdkafka::bindings::{rd_kafka_handle_mock_cluster, rd_kafka_mock_topic_delete};

    let owner: BaseProducer = ClientConfig::new().set("test.mock.num.brokers", "1").create().unwrap();
    let owner: &'static BaseProducer = Box::leak(Box::new(owner));
    let broker = Broker(owner.client().mock_cluster().unwrap());
    broker.0.create_topic("t", 1, 1).unwrap();
    let mut reader = open(&broker.table(&[EARLIEST]), false, None).unwrap();

    // SAFETY: the cluster lives as long as its owner, which is never dropped.
    unsafe {
        rd_kafka_mock_topic_delete(rd_kafka_handle_mock_cluster(owner.client().native_ptr()), c"t".as_ptr())
    };
    broker.0.create_topic("t", 1, 1).unwrap();
    fails(take(&mut *reader, 1), "topic t was deleted and made again");
}

#[test]
fn a_broker_that_goes_away_is_waited_for() {
    let broker = Broker::new(1);
    let table = broker.table(&[EARLIEST, ("properties.reconnect.backoff.max.ms", "100")]);
    let (mut reader, mut writer) = (open(&table, false, None).unwrap(), writer(&table).unwrap());
    writer.write(&chunk(&[(1, "a")]), Millis(0)).unwrap();
    assert_eq!(take(&mut *reader, 1).unwrap().0, ["1,a"]);
    broker.0.broker_down(1).unwrap();
    let staging = std::thread::spawn(move || {
        writer.write(&chunk(&[(2, "b")]), Millis(0)).and_then(|()| writer.stage(BARRIER))
    });
    std::thread::sleep(Duration::from_millis(300));
    assert_eq!(take(&mut *reader, 0).unwrap(), (vec![], InputStatus::CaughtUp));
    assert!(!staging.is_finished());
    broker.0.broker_up(1).unwrap();
    staging.join().unwrap().unwrap();
    assert_eq!(take(&mut *reader, 1).unwrap().0, ["2,b"]);
}

#[test]
fn what_cannot_be_reached_or_read_is_named() {
    let broker = Broker::new(1);
    broker.send("t", 0, ["1,a", "x,b", "3,c"]);
    fails(read(&broker.table(&[EARLIEST])), "t-0:1");
    assert_eq!(
        read(&broker.table(&[EARLIEST, ("csv.ignore-parse-errors", "true")])).unwrap(),
        ["1,a", ",b", "3,c"]
    );
    fails(read(&broker.table(&[EARLIEST, ("topic", "absent")])), "topic absent: UnknownTopicOrPartition");
    broker.0.broker_down(1).unwrap();
    let table = broker.table(&[EARLIEST, ("properties.default.api.timeout.ms", "200")]);
    fails(read(&table), &format!("from Kafka at {}", broker.0.bootstrap_servers()));
    fails(writer(&table), "cannot get topic t from Kafka");
}

#[test]
fn a_full_queue_holds_the_writer_and_a_refused_row_fails_the_checkpoint() {
    let broker = Broker::new(1);
    let table =
        broker.table(&[EARLIEST, ("properties.queue.buffering.max.messages", "2"), ("properties.acks", "1")]);
    let mut writer = writer(&table).unwrap();
    writer.write(&chunk(&Vec::from_iter((0..20).map(|n| (n, "a")))), Millis(0)).unwrap();
    writer.stage(BARRIER).unwrap();
    assert_eq!(read(&table).unwrap(), Vec::from_iter((0..20).map(|n| format!("{n},a"))));
    broker.0.request_errors(
        RDKafkaApiKey::Produce,
        &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED],
    );
    writer.write(&chunk(&[(1, "a")]), Millis(0)).unwrap();
    fails(writer.stage(BARRIER), "cannot write to the Kafka topic t: TopicAuthorizationFailed");
    fails(
        self::writer(&broker.table(&[("sink.delivery-guarantee", "exactly-once")])),
        "'exactly-once' is not supported",
    );
}

#[test]
fn upserts_are_written_and_read_by_key() {
    use RowKind::*;
    let broker = Broker::new(1);
    let options =
        [("connector", "upsert-kafka"), ("format", ""), ("key.format", "json"), ("value.format", "json")];
    let table = TableSpec { primary_key: vec!["s".into()], ..broker.table(&options) };
    let rows = chunk(&[(1, "a"), (5, "b"), (7, "c"), (1, "a"), (2, "a"), (5, "b"), (7, "c")]);
    let changes = [Insert, Insert, Insert, UpdateBefore, UpdateAfter, UpdateBefore, Delete];
    let mut writer = writer(&table).unwrap();
    writer.write(&Chunk { row_kinds: Some(changes.into()), ..rows }, Millis(0)).unwrap();
    writer.stage(BARRIER).unwrap();
    assert_eq!(read(&table).unwrap(), ["+U,1,a", "+U,5,b", "+U,7,c", "+U,2,a", "-D,,c", "-D,,b"]);
    assert_eq!(connector::source(&table).unwrap().upsert_key(), Some(vec![1]));
    broker.send("t", 0, [r#"{"n":1}"#]);
    fails(read(&table), "has no key\n  --> t-0:6");
}

#[test]
fn a_changelog_format_carries_retractions() {
    let broker = Broker::new(1);
    let table = broker.table(&[EARLIEST, ("format", "debezium-json")]);
    let changes = Some([RowKind::Insert, RowKind::Delete].into());
    let mut writer = writer(&table).unwrap();
    writer.write(&Chunk { row_kinds: changes, ..chunk(&[(1, "a"), (1, "a")]) }, Millis(0)).unwrap();
    writer.stage(BARRIER).unwrap();
    assert_eq!(read(&table).unwrap(), ["+I,1,a", "-D,1,a"]);
}

//! A topic as an at-least-once sink: a checkpoint waits until the brokers have every earlier row.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, ArrayRef, AsArray, MapArray, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef, TimestampMillisecondType};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::Value;

use super::client::{self, Listener, undelivered};
use super::layout::{Half, Layout};
use super::metadata::{self, Key};
use super::properties::Properties;
use crate::chunk::{Chunk, RowKind, new_batch};
use crate::connector::{
    Barrier, InsertMode, SinkAttempt, SinkCommitter, SinkConnector, SinkWriter, TableSpec, WriterDistribution,
};
use crate::format::write::{EncodedMessages, MessageEncoder};
use crate::time::Millis;
use crate::{Error, Result, options};

const WAIT: Duration = Duration::from_millis(1);

#[derive(Clone, Debug)]
struct Topic {
    name: String,
    schema: SchemaRef,
    layout: Layout,
    /// They follow the physical columns.
    metadata: Vec<metadata::Column>,
    properties: Properties,
}

pub fn sink(table: &TableSpec, insert: InsertMode) -> Result<Arc<dyn SinkConnector>> {
    let options = &table.options;
    if insert == InsertMode::Overwrite {
        return Err(Error::unsupported("INSERT OVERWRITE into a Kafka topic").near("OVERWRITE"));
    }
    let guarantee = options.get("sink.delivery-guarantee").map(str::to_lowercase);
    match guarantee.as_deref() {
        None | Some("at-least-once" | "none") => {}
        Some("exactly-once") => {
            return Err(Error::unsupported("'sink.delivery-guarantee' = 'exactly-once'")
                .help("use 'at-least-once'; with 'upsert-kafka', a row that is repeated does no harm")
                .near("sink.delivery-guarantee"));
        }
        Some(other) => {
            return Err(options::unknown_name("delivery guarantee", other, ["at-least-once", "none"]));
        }
    }
    if let Some(partitioner) = options.get("sink.partitioner").filter(|name| *name != "default") {
        return Err(
            Error::unsupported(format!("'sink.partitioner' = '{partitioner}'")).near("sink.partitioner")
        );
    }
    let mut properties = Properties::new(options)?;
    properties.keep_order();
    if properties.get("acks") == Some("0") && guarantee.as_deref() != Some("none") {
        return Err(Error::invalid("'properties.acks' = '0' can lose rows")
            .help("also set 'sink.delivery-guarantee' = 'none'"));
    }
    let Ok([name]) = <[String; 1]>::try_from(super::topics(options.required("topic")?)?) else {
        return Err(Error::unsupported("writing to several topics").near("topic"));
    };

    let mut fields = table.schema.fields().to_vec();
    let mut metadata = Vec::new();
    for declared in table.metadata.iter().filter(|declared| !declared.read_only) {
        let column = metadata::Column::new(declared, &table.zone)?;
        if !matches!(column.key, Key::Timestamp | Key::Headers) {
            let error = Error::invalid(format!("Kafka's {} cannot be written", declared.key));
            return Err(error.help("declare the column VIRTUAL").near(declared.field.name()));
        }
        fields.push(declared.field.clone());
        metadata.push(column);
    }
    let layout = Layout::new(table)?;
    let partitioner = properties.get("partitioner").or(properties.get("topic.partitioner"));
    if layout.updates() && partitioner == Some("random") {
        return Err(Error::invalid("'properties.partitioner' = 'random' would reorder the changes of a key")
            .help("remove it, so that each key goes to one partition"));
    }
    layout.key.iter().chain([&layout.value]).try_for_each(|half| Encoder::new(half).map(drop))?;
    Ok(Arc::new(Topic { name, schema: Arc::new(Schema::new(fields)), layout, metadata, properties }))
}

impl Topic {
    /// A producer that has heard from the brokers.
    fn producer(&self) -> Result<BaseProducer<Listener>> {
        let defaults = [
            ("delivery.report.only.error", "true"),
            // The Java client's choice of partition for a key.
            ("partitioner", "murmur2_random"),
            ("queue.buffering.max.kbytes", "32768"),
        ];
        let producer: BaseProducer<Listener> = client::create(&self.properties, &defaults)?;
        let found = producer.context().ask(
            format!("topic {}", self.name),
            || producer.poll(Duration::from_millis(20)),
            |timeout| producer.client().fetch_metadata(Some(&self.name), timeout),
        )?;
        // A topic that is not known may be one that the broker is creating.
        match found.topics().iter().find_map(|topic| topic.error()).map(Code::from) {
            None | Some(Code::LeaderNotAvailable | Code::UnknownTopicOrPartition) => Ok(producer),
            Some(code) => Err(undelivered(&self.name, &KafkaError::MetadataFetch(code))),
        }
    }
}

impl SinkConnector for Topic {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        let connector = if self.layout.upsert { "upsert-kafka" } else { "kafka" };
        format!("{connector} topic {}, {}", self.name, self.layout.value.format.name())
    }

    fn identity(&self) -> String {
        format!("kafka topic {}", self.name)
    }

    fn accepts_changelog(&self) -> bool {
        self.layout.updates()
    }

    fn distribution(&self) -> WriterDistribution {
        match &self.layout.key {
            Some(key) => WriterDistribution::Key(key.columns.clone()),
            None if !self.layout.primary_key.is_empty() => {
                WriterDistribution::Key(self.layout.primary_key.clone())
            }
            None if self.layout.updates() => WriterDistribution::Single,
            None => WriterDistribution::Any,
        }
    }

    fn open(&self, _attempt: &SinkAttempt, _restored: Option<Value>) -> Result<Box<dyn SinkCommitter>> {
        Ok(Box::new(Published))
    }

    fn writer(&self, _attempt: &SinkAttempt, _partition: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Sender {
            key: self.layout.key.as_ref().map(Encoder::new).transpose()?,
            value: Encoder::new(&self.layout.value)?,
            producer: self.producer()?,
            topic: self.clone(),
            retracted: BTreeSet::new(),
        }))
    }
}

/// Rows are seen as soon as they are sent, so there is nothing to commit.
struct Published;

impl SinkCommitter for Published {
    fn prepare(&mut self, _staged: Vec<Value>, _barrier: Barrier) -> Result<Value> {
        Ok(Value::Null)
    }

    fn commit(&mut self) -> Result<()> {
        Ok(())
    }
}

struct Encoder(Half, MessageEncoder);

impl Encoder {
    fn new(half: &Half) -> Result<Self> {
        Ok(Self(half.clone(), MessageEncoder::new(half.format, half.schema.clone(), &half.options)?))
    }

    fn encode(&self, batch: &RecordBatch, changes: Option<Arc<[RowKind]>>) -> Result<EncodedMessages> {
        let columns = self.0.columns.iter().map(|&column| batch.column(column).clone()).collect();
        self.1.encode(&Chunk {
            row_kinds: changes,
            ..new_batch(&self.0.schema, columns, batch.num_rows())?.into()
        })
    }
}

struct Sender {
    topic: Topic,
    key: Option<Encoder>,
    value: Encoder,
    producer: BaseProducer<Listener>,
    /// The keys of this micro-batch's `-U` rows that no row has replaced yet. When a filter has
    /// dropped the `+U`, or the update changed the key, none will, and the key must be deleted.
    retracted: BTreeSet<Vec<u8>>,
}

type Record<'a> = BaseRecord<'a, [u8], [u8]>;

impl Sender {
    /// Blocks while the client's queue is full.
    fn send(&self, mut record: Record<'_>) -> Result<()> {
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(Code::QueueFull), back))
                    if self.producer.in_flight_count() > 0 =>
                {
                    record = back
                }
                Err((error, _)) => return Err(undelivered(&self.topic.name, &error)),
            }
            self.serve(WAIT)?;
        }
    }

    fn serve(&self, wait: Duration) -> Result<()> {
        self.producer.poll(wait);
        self.producer.context().delivered()
    }

    fn metadata(&self, batch: &RecordBatch, key: Key) -> Result<Option<ArrayRef>> {
        let columns = &batch.columns()[batch.num_columns() - self.topic.metadata.len()..];
        let found = self.topic.metadata.iter().zip(columns).find(|(metadata, _)| metadata.key == key);
        found.map(|(metadata, column)| metadata.write(column)).transpose()
    }
}

fn headers(maps: &MapArray, row: usize) -> OwnedHeaders {
    let (names, values) = (maps.keys().as_string_view(), maps.values().as_binary_view());
    let entries = maps.value_offsets()[row] as usize..maps.value_offsets()[row + 1] as usize;
    entries.fold(OwnedHeaders::new(), |headers, entry| {
        headers.insert(Header {
            key: names.value(entry),
            value: values.is_valid(entry).then(|| values.value(entry)),
        })
    })
}

impl SinkWriter for Sender {
    fn write(&mut self, chunk: &Chunk, _now: Millis) -> Result<()> {
        let (batch, upsert) = (&chunk.batch, self.topic.layout.upsert);
        let keys = self.key.as_ref().map(|key| key.encode(batch, None)).transpose()?;
        let values = self.value.encode(batch, chunk.row_kinds.clone().filter(|_| !upsert))?;
        let (times, maps) = (self.metadata(batch, Key::Timestamp)?, self.metadata(batch, Key::Headers)?);
        let times = times.as_ref().map(|times| times.as_primitive::<TimestampMillisecondType>());
        let maps = maps.as_ref().map(|maps| maps.as_map());
        let key_of = |row| keys.as_ref().and_then(|keys| keys.get(row));

        for row in 0..chunk.len() {
            let (key, mut payload) = (key_of(row), values.get(row));
            if upsert {
                let key = key.ok_or_else(|| {
                    Error::failed(format!("a row for the topic {} has a null key", self.topic.name))
                })?;
                match chunk.row_kinds.as_ref().map(|changes| changes[row]) {
                    Some(RowKind::UpdateBefore) => {
                        if row + 1 == chunk.len() || key_of(row + 1) != Some(key) {
                            self.retracted.insert(key.to_vec());
                        }
                        continue;
                    }
                    Some(RowKind::Delete) => payload = None,
                    _ => {}
                }
                self.retracted.remove(key);
            }
            let timestamp = times.filter(|times| times.is_valid(row)).map(|times| times.value(row));
            // librdkafka would take 0 for the current time.
            if timestamp.is_some_and(|millis| millis <= 0) {
                return Err(Error::failed(format!(
                    "a row for the topic {} has a timestamp at or before the epoch",
                    self.topic.name
                )));
            }
            let headers = maps.filter(|maps| maps.is_valid(row)).map(|maps| headers(maps, row));
            self.send(Record { key, payload, timestamp, headers, ..Record::to(&self.topic.name) })?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        for key in std::mem::take(&mut self.retracted) {
            self.send(Record::to(&self.topic.name).key(&key))?;
        }
        self.serve(Duration::ZERO)
    }

    fn stage(&mut self, _barrier: Barrier) -> Result<Value> {
        self.flush()?;
        while self.producer.in_flight_count() > 0 {
            self.serve(WAIT)?;
        }
        Ok(Value::Null)
    }
}

//! A topic as a source: each Kafka partition is a source partition, and its offset is its position.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use rdkafka::consumer::Consumer;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::client;
use super::decode::{Decoder, Messages};
use super::fetch::{Feed, Orders, Progress, check_retained};
use super::layout::Layout;
use super::monitor::Monitor;
use super::offsets::{Kafka, Offsets, Partition, Point, Topics};
use super::properties::Properties;
use super::topic_id::{self, TopicIds};
use crate::connector::{
    InputStatus, PollBudget, PollResult, ResumePoint, ScanRequest, SourceConnector, SourceReader,
    SourceSplit, SplitDeserializer, TableSpec,
};
use crate::options::{self, parse_duration};
use crate::state::StateSnapshot;
use crate::time::{Millis, Watermark};
use crate::{Error, Result};

const CONSUMER: &[(&str, &str)] = &[
    // librdkafka assigns partitions only to a member of a group. This one is never joined or committed to.
    ("group.id", "sakia"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    // The default pauses for a second whenever the client's own queue has been full.
    ("fetch.queue.backoff.ms", "10"),
    ("fetch.wait.max.ms", "100"),
];

#[derive(Debug)]
struct Topic {
    table: TableSpec,
    layout: Layout,
    schema: SchemaRef,
    skips_bad_records: bool,
    properties: Properties,
    topics: Topics,
    start: Point,
    /// Where a partition starts if `start` does not say.
    fallback: Option<Point>,
    stop: Option<Point>,
    discovery: Option<Duration>,
}

pub fn source(table: &TableSpec) -> Result<Arc<dyn SourceConnector>> {
    let (options, layout) = (&table.options, Layout::new(table)?);
    let (properties, topics) = (Properties::new(options)?, Topics::new(options)?);
    let start = if layout.upsert { Point::Earliest } else { Point::start(options)? };
    let stop = Point::stop(options)?;
    for point in stop.iter().chain([&start]) {
        match (point, &topics) {
            (Point::Group, _) if properties.get("group.id").is_none() => {
                return Err(Error::invalid("the mode 'group-offsets' needs 'properties.group.id'").help(
                    "set it, or choose another mode, such as 'scan.startup.mode' = 'earliest-offset'",
                ));
            }
            (Point::Specific(_), Topics::Named(names)) if names.len() == 1 => {}
            (Point::Specific(_), _) => return Err(Error::invalid("'specific-offsets' needs a single topic")),
            _ => {}
        }
    }
    let fallback = match properties.reset.as_deref().map(str::to_lowercase).as_deref() {
        Some("earliest" | "smallest" | "beginning") => Some(Point::Earliest),
        Some("latest" | "largest" | "end") => Some(Point::Latest),
        None => matches!(start, Point::Specific(_)).then_some(Point::Earliest),
        Some("none" | "error") => None,
        Some(other) => {
            return Err(options::unknown_name("auto.offset.reset", other, ["earliest", "latest", "none"]));
        }
    };
    let discovery = options.get_parsed("scan.topic-partition-discovery.interval", parse_duration)?;
    let discovery =
        Some(discovery.unwrap_or(Duration::from_secs(300))).filter(|interval| !interval.is_zero());
    let all: Vec<usize> = (0..table.schema.fields().len() + table.metadata.len()).collect();
    let decoder = Decoder::new(table, &layout, &all)?;
    let (schema, skips_bad_records) = (decoder.schema(), decoder.skips_bad_records());
    let table = table.clone();
    Ok(Arc::new(Topic {
        table,
        layout,
        schema,
        skips_bad_records,
        properties,
        topics,
        start,
        fallback,
        stop,
        discovery,
    }))
}

/// What a checkpoint holds.
#[derive(Default, Serialize, Deserialize)]
struct Position {
    /// The next offset to read.
    offsets: Offsets,
    /// A bounded table's end as it was asked for and as it was found, so that a resume keeps it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    until: Option<(Point, Offsets)>,
    /// The ids of the topics that the offsets belong to, where the brokers give ids.
    #[serde(default, skip_serializing_if = "TopicIds::is_empty")]
    topic_ids: TopicIds,
}

impl Topic {
    fn starts(&self, kafka: &Kafka, partitions: &[Partition]) -> Result<Offsets> {
        let mut points = vec![&self.start];
        if matches!(self.start, Point::Specific(_)) && self.properties.get("group.id").is_some() {
            points.push(&Point::Group);
        }
        points.extend(&self.fallback);
        find(kafka, partitions, &points, "start")
    }
}

fn serve(kafka: &Kafka) {
    // Nothing is assigned yet, so it hands over only errors, which the listener has heard.
    for _ in 0..100 {
        if kafka.poll(Duration::from_millis(20)).is_none() {
            break;
        }
    }
}

/// For each partition, the offset of the first of `points` that has one.
fn find(kafka: &Kafka, partitions: &[Partition], points: &[&Point], what: &str) -> Result<Offsets> {
    let (mut found, mut left) = (Offsets::new(), partitions.to_vec());
    for point in points {
        if let Point::Specific(given) = point
            && let Some((number, _)) =
                given.iter().find(|(number, _)| partitions.iter().all(|it| it.number != *number))
        {
            return Err(Error::failed(format!(
                "'specific-offsets' names partition {number}, which the topic does not have"
            )));
        }
        found.extend(kafka.context().ask(
            "offsets",
            || serve(kafka),
            |timeout| point.find(kafka, &left, timeout),
        )?);
        left.retain(|partition| !found.contains_key(partition));
    }
    let Some(partition) = left.first() else { return Ok(found) };
    let error = Error::failed(format!("there is no offset to {what} at in the Kafka partition {partition}"));
    Err(match points {
        [Point::Group] if what == "start" => {
            error.help("the group has committed none: set 'properties.auto.offset.reset'")
        }
        [Point::Group] => error.help("the group has committed none"),
        [Point::Specific(_), ..] => error.help("name every partition in 'specific-offsets'"),
        _ => error,
    })
}

impl SourceConnector for Topic {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        format!("{}, {}", self.identity(), self.layout.value.format.name())
    }

    fn identity(&self) -> String {
        format!("{} {}", if self.layout.upsert { "upsert-kafka" } else { "kafka" }, self.topics)
    }

    fn is_bounded(&self) -> bool {
        self.stop.is_some()
    }

    fn is_changelog(&self) -> bool {
        self.layout.updates()
    }

    fn upsert_key(&self) -> Option<Vec<usize>> {
        self.layout.upsert.then(|| self.layout.primary_key.clone())
    }

    fn skips_bad_records(&self) -> bool {
        self.skips_bad_records
    }

    fn is_driver_only(&self) -> bool {
        false
    }

    fn split_deserializer(&self, request: &ScanRequest) -> Result<Option<Box<dyn SplitDeserializer>>> {
        Ok(Some(Box::new(Arc::new(Decoder::new(&self.table, &self.layout, &request.columns)?))))
    }

    fn open(&self, request: ScanRequest, resume: Option<ResumePoint>) -> Result<Box<dyn SourceReader>> {
        let decoder = Arc::new(Decoder::new(&self.table, &self.layout, &request.columns)?);
        let resumed: Option<Position> =
            (resume.map(|resume| serde_json::from_value(resume.position)).transpose()).map_err(|error| {
                Error::failed(format!("the checkpoint's position in {} is not Kafka's: {error}", self.topics))
            })?;
        let kafka: Arc<Kafka> = Arc::new(client::create(&self.properties, CONSUMER)?);
        let partitions = kafka.context().ask(
            &self.topics,
            || serve(&kafka),
            |timeout| self.topics.partitions(&kafka, timeout),
        )??;
        let topic_ids = current_topic_ids(&kafka, &partitions, resumed.as_ref())?;
        let earliest = find(&kafka, &partitions, &[&Point::Earliest], "start")?;

        let mut position = match resumed {
            None => Position { offsets: self.starts(&kafka, &partitions)?, until: None, topic_ids },
            Some(position) => Position { topic_ids, ..position },
        };
        if matches!(self.topics, Topics::Matching(_)) {
            position.offsets.retain(|old, _| partitions.iter().any(|partition| partition.topic == old.topic));
        }
        if let Some(gone) = position.offsets.keys().find(|old| !earliest.contains_key(old)) {
            return Err(Error::failed(format!(
                "the Kafka partition {gone} of the checkpoint no longer exists"
            )));
        }
        position.until = match (&self.stop, position.until) {
            (None, _) => None,
            (Some(stop), Some(until)) if until.0 == *stop => Some(until),
            (Some(stop), _) => Some((stop.clone(), find(&kafka, &partitions, &[stop], "stop")?)),
        };
        let ends = position.until.as_ref().map(|(_, ends)| ends);
        for (partition, first) in &earliest {
            if ends.is_none_or(|ends| ends.contains_key(partition)) {
                position.offsets.entry(partition.clone()).or_insert(*first);
            }
        }

        let latest = find(&kafka, &partitions, &[&Point::Latest], "stop")?;
        let stop = |partition: &Partition| {
            let end = ends.map(|ends| ends.get(partition).copied().unwrap_or(0));
            end.into_iter().chain(latest.get(partition).copied().filter(|_| request.once)).min()
        };
        let stops: Offsets = position.offsets.keys().filter_map(|it| Some((it.clone(), stop(it)?))).collect();
        let mut unread = position.offsets.clone();
        unread.retain(|partition, next| {
            ends.and_then(|ends| ends.get(partition)).is_none_or(|end| *next < *end)
        });
        // An offset past the end fails the first fetch, which a `once` run would not make.
        check_retained(&unread, &earliest, &if request.once { latest } else { Offsets::new() })?;

        let finite = request.once || self.is_bounded();
        let orders = Orders {
            starts: position.offsets.clone(),
            stops: stops.clone(),
            headers: decoder.reads_headers(),
            topics: self.topics.clone(),
            discovery: self.discovery.filter(|_| !finite),
        };
        Ok(Box::new(Consumption {
            monitor: Monitor::start(&kafka, position.offsets.keys().cloned(), position.topic_ids.clone())?,
            feed: Feed::start(kafka, orders)?,
            decoder,
            waiting: VecDeque::new(),
            names: position.offsets.keys().map(|it| (it.clone(), it.to_string().into())).collect(),
            total: remaining(&position.offsets, &stops),
            stops: finite.then_some(stops),
            commits: self.properties.get("group.id").is_some(),
            position,
        }))
    }
}

/// The ids of the partitions' topics, which must be those of the checkpoint.
fn current_topic_ids(
    kafka: &Kafka,
    partitions: &[Partition],
    resumed: Option<&Position>,
) -> Result<TopicIds> {
    let describe = |timeout| topic_id::describe(kafka, partitions, timeout);
    let Some(resumed) = resumed.filter(|resumed| !resumed.topic_ids.is_empty()) else {
        // Some services that speak Kafka's protocol do not describe topics. They are read without ids.
        return Ok(describe(topic_id::TIMEOUT).unwrap_or_default());
    };
    let current = kafka.context().ask("the topics' ids", || serve(kafka), describe)?;
    topic_id::check_unchanged(&resumed.topic_ids, &current)?;
    Ok(current)
}

/// How many offsets lie between `next` and `stops`.
fn remaining(next: &Offsets, stops: &Offsets) -> i64 {
    let left = |(partition, next): (&Partition, &i64)| {
        stops.get(partition).map_or(0, |stop| stop.saturating_sub(*next).max(0))
    };
    next.iter().map(left).fold(0, i64::saturating_add)
}

struct Consumption {
    monitor: Monitor,
    feed: Feed,
    decoder: Arc<Decoder>,
    /// Fetched, and not yet given.
    waiting: VecDeque<Progress>,
    position: Position,
    names: BTreeMap<Partition, Arc<str>>,
    /// Where this run ends or pauses.
    stops: Option<Offsets>,
    total: i64,
    commits: bool,
}

impl Consumption {
    /// Whether anything is waiting, once the feed has been asked.
    fn refill(&mut self) -> Result<bool> {
        if self.waiting.is_empty() {
            self.waiting.extend(self.feed.next()?.unwrap_or_default());
        }
        Ok(!self.waiting.is_empty())
    }
}

impl SourceReader for Consumption {
    fn poll(&mut self, budget: PollBudget, _now: Millis) -> Result<PollResult> {
        self.monitor.check()?;
        let (mut rows, mut bytes) = (budget.rows, budget.bytes.max(1));
        let mut splits: Vec<Box<dyn SourceSplit>> = Vec::new();
        while rows > 0 && bytes > 0 && self.refill()? {
            let Some(Progress { partition, block, mut next }) = self.waiting.pop_front() else { break };
            let name = self.names.entry(partition.clone()).or_insert_with(|| {
                self.monitor.watch(partition.clone());
                partition.to_string().into()
            });
            if let Some(mut block) = block {
                let most = (rows / self.decoder.rows_per_message()).max(1);
                if block.len() > most {
                    let rest = Some(block.slice(most, block.len() - most));
                    self.waiting.push_front(Progress { partition: partition.clone(), block: rest, next });
                    (next, block) = (block.offsets[most], block.slice(0, most));
                }
                rows = rows.saturating_sub(block.len() * self.decoder.rows_per_message());
                bytes = bytes.saturating_sub(block.bytes());
                let (decoder, name, partition) = (self.decoder.clone(), name.clone(), partition.clone());
                splits.push(Box::new(Messages { decoder, name, partition, block }));
            }
            self.position.offsets.insert(partition, next);
        }

        let backlog = self.refill()?;
        let (next, ends) = (&self.position.offsets, self.position.until.as_ref().map(|(_, ends)| ends));
        let left = self.stops.as_ref().map(|stops| remaining(next, stops));
        let supply = match left {
            Some(0) if ends.is_some_and(|ends| remaining(next, ends) == 0) => InputStatus::Ended,
            Some(0) => InputStatus::Paused,
            _ if backlog => InputStatus::Backlog,
            _ => InputStatus::CaughtUp,
        };
        if matches!(supply, InputStatus::Ended | InputStatus::Paused) {
            self.monitor.check_now()?;
        }
        let is_open =
            |partition: &Partition| ends.is_none_or(|ends| next.get(partition) < ends.get(partition));
        Ok(PollResult {
            splits,
            status: supply,
            partitions: self
                .names
                .iter()
                .filter(|(it, _)| is_open(it))
                .map(|(_, name)| name.clone())
                .collect(),
            statistics_watermark: Watermark::START,
            fraction_read: left.map(|left| 1.0 - left as f64 / self.total.max(1) as f64),
        })
    }

    fn is_caught_up(&self, partition: &str) -> bool {
        let Ok(partition) = Partition::try_from(partition.to_owned()) else { return false };
        let next = self.position.offsets.get(&partition);
        self.monitor.end_offset(&partition).is_some_and(|end| next.is_some_and(|next| *next >= end))
    }

    fn checkpoint(&mut self, _snapshot: &mut StateSnapshot) -> Result<Value> {
        self.position.topic_ids = self.monitor.topic_ids();
        serde_json::to_value(&self.position).map_err(|error| Error::internal(error.to_string()))
    }

    fn notify_committed(&mut self, position: &Value) {
        if let (true, Ok(position)) = (self.commits, Position::deserialize(position)) {
            self.feed.commit(position.offsets);
        }
    }
}

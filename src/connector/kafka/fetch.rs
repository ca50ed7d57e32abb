//! The thread that takes messages from the Kafka client, a bounded way ahead of the job.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender, TryRecvError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};

use super::block::{Block, BlockBuilder};
use super::client::is_passing;
use super::offsets::{self, Kafka, Offsets, Partition, Point, Topics};
use crate::{Error, Result};

/// A delivery ends with the message that takes it to this size.
const DELIVERY_BYTES: usize = 1 << 20;
const DELIVERIES_AHEAD: usize = 32;
/// How long a message may wait for others to share its delivery.
const LINGER: Duration = Duration::from_millis(2);
const IDLE_WAIT: Duration = Duration::from_millis(50);
/// How long the end of a job waits for its last commit to the group.
const CLOSING_WAIT: Duration = Duration::from_secs(3);

/// What is new in one partition. The first for a discovered partition has only its start.
pub struct Progress {
    pub partition: Partition,
    pub block: Option<Block>,
    /// The offset to read after it, which is past any transaction markers.
    pub next: i64,
}

/// What to fetch.
pub struct Orders {
    pub starts: Offsets,
    pub stops: Offsets,
    pub headers: bool,
    pub topics: Topics,
    /// How often to look for new partitions.
    pub discovery: Option<Duration>,
}

#[derive(Default)]
struct Requests {
    commit: Mutex<Option<Offsets>>,
    close: AtomicBool,
}

/// The job's end of the thread. Dropping it closes the client.
pub struct Feed {
    deliveries: Option<Receiver<Result<Vec<Progress>>>>,
    requests: Arc<Requests>,
    /// Disconnects when the client has closed.
    closed: Receiver<()>,
}

impl Feed {
    pub fn start(kafka: Arc<Kafka>, orders: Orders) -> Result<Self> {
        let (sender, deliveries) = mpsc::sync_channel(DELIVERIES_AHEAD);
        let (closing, closed) = mpsc::channel();
        let requests = Arc::new(Requests::default());
        let shared = requests.clone();
        let work = move || {
            let mut fetcher =
                Fetcher { kafka: &kafka, orders, lanes: BTreeMap::new(), sender, committed: None };
            if let Err(error) = fetcher.run(&shared) {
                let _ = fetcher.sender.send(Err(error));
            }
            fetcher.commit(&shared, CommitMode::Sync);
            drop(fetcher);
            drop(kafka);
            drop(closing);
        };
        (std::thread::Builder::new().name("sakia-kafka".into()).spawn(work))
            .map_err(|error| Error::failed(format!("cannot start a thread for Kafka: {error}")))?;
        Ok(Self { deliveries: Some(deliveries), requests, closed })
    }

    /// The next delivery, if one is ready.
    pub fn next(&self) -> Result<Option<Vec<Progress>>> {
        match self.deliveries.as_ref().map(Receiver::try_recv) {
            Some(Ok(delivery)) => delivery.map(Some),
            Some(Err(TryRecvError::Empty)) => Ok(None),
            _ => Err(Error::internal("the thread that reads Kafka has stopped")),
        }
    }

    pub fn commit(&self, offsets: Offsets) {
        *self.requests.commit.lock().unwrap_or_else(PoisonError::into_inner) = Some(offsets);
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.requests.close.store(true, Ordering::Release);
        self.deliveries = None;
        let _ = self.closed.recv_timeout(CLOSING_WAIT);
    }
}

/// A partition that is being fetched.
struct Lane {
    next: i64,
    stop: i64,
    /// The `next` that the job has been told of.
    told: Option<i64>,
    block: Option<BlockBuilder>,
}

struct Fetcher<'a> {
    kafka: &'a Kafka,
    orders: Orders,
    lanes: BTreeMap<Arc<str>, BTreeMap<i32, Lane>>,
    sender: SyncSender<Result<Vec<Progress>>>,
    committed: Option<Offsets>,
}

impl Fetcher<'_> {
    fn run(&mut self, requests: &Requests) -> Result<()> {
        let starts = std::mem::take(&mut self.orders.starts);
        self.assign(&starts).map_err(|error| self.failure(&error))?;
        let (mut discovered, mut positioned) = (Instant::now(), Instant::now());
        while !requests.close.load(Ordering::Acquire) {
            self.gather()?;
            if positioned.elapsed() >= IDLE_WAIT {
                self.pass_markers().map_err(|error| self.failure(&error))?;
                positioned = Instant::now();
            }
            if self.orders.discovery.is_some_and(|interval| discovered.elapsed() >= interval) {
                // Brokers that do not answer now are asked again the next time.
                if let Ok(found) = self.discover() {
                    self.assign(&found).map_err(|error| self.failure(&error))?;
                }
                discovered = Instant::now();
            }
            self.deliver();
            self.commit(requests, CommitMode::Async);
        }
        Ok(())
    }

    fn assign(&mut self, starts: &Offsets) -> KafkaResult<()> {
        let mut wanted = Vec::new();
        for (partition, &next) in starts {
            let stop = self.orders.stops.get(partition).copied().unwrap_or(i64::MAX);
            let lane = Lane { next, stop, told: None, block: None };
            self.lanes.entry(partition.topic.clone()).or_default().insert(partition.number, lane);
            wanted.extend((next < stop).then_some((partition, Offset::Offset(next))));
        }
        if wanted.is_empty() { Ok(()) } else { self.kafka.incremental_assign(&offsets::list(wanted)?) }
    }

    /// Takes messages until they fill a delivery or no more are ready.
    fn gather(&mut self) -> Result<()> {
        let (kafka, mut wait, mut taken) = (self.kafka, IDLE_WAIT, 0);
        let mut first = None;
        while taken < DELIVERY_BYTES {
            match kafka.poll(wait) {
                Some(Ok(message)) => taken += self.take(&message)?,
                // The group hears of offsets only for the sake of monitoring.
                Some(Err(KafkaError::MessageConsumption(Code::GroupAuthorizationFailed))) => break,
                Some(Err(error)) if is_passing(&error) => break,
                Some(Err(error)) => return Err(self.failure(&error)),
                None if wait.is_zero() => {
                    wait =
                        first.map_or(Duration::ZERO, |first: Instant| LINGER.saturating_sub(first.elapsed()));
                    if wait >= Duration::from_millis(1) {
                        continue;
                    }
                    break;
                }
                None => break,
            }
            first.get_or_insert_with(Instant::now);
            wait = Duration::ZERO;
        }
        Ok(())
    }

    /// Returns the bytes that the message adds to the delivery.
    fn take(&mut self, message: &BorrowedMessage<'_>) -> Result<usize> {
        let lane = self.lanes.get_mut(message.topic()).and_then(|topic| topic.get_mut(&message.partition()));
        let Some(lane) = lane.filter(|lane| lane.next < lane.stop) else { return Ok(0) };
        lane.next = lane.stop.min(message.offset() + 1);
        if message.offset() >= lane.stop {
            return Ok(0);
        }
        lane.block.get_or_insert_with(|| BlockBuilder::new(self.orders.headers)).push(message)
    }

    /// The markers of transactions take up offsets and are never handed over, so a partition that
    /// ends in one is seen to reach its end only by the client's position.
    fn pass_markers(&mut self) -> KafkaResult<()> {
        let list = self.kafka.position()?;
        let mut stopped = Vec::new();
        for entry in list.elements() {
            let lane = self.lanes.get_mut(entry.topic()).and_then(|topic| topic.get_mut(&entry.partition()));
            let Some(lane) = lane else { continue };
            if let Offset::Offset(position) = entry.offset() {
                lane.next = lane.next.max(position.min(lane.stop));
            }
            if lane.next >= lane.stop {
                stopped.push(Partition { topic: entry.topic().into(), number: entry.partition() });
            }
        }
        if stopped.is_empty() {
            return Ok(());
        }
        self.kafka.incremental_unassign(&offsets::list(stopped.iter().map(|it| (it, Offset::Invalid)))?)
    }

    /// The partitions that have no lane yet, and their first offsets.
    fn discover(&self) -> KafkaResult<Offsets> {
        let timeout = Duration::from_secs(2);
        let mut found = self.orders.topics.partitions(self.kafka, timeout)?.unwrap_or_default();
        found.retain(|it| !self.lanes.get(&it.topic).is_some_and(|topic| topic.contains_key(&it.number)));
        Point::Earliest.find(self.kafka, &found, timeout)
    }

    /// Blocks while the job is behind.
    fn deliver(&mut self) {
        let mut delivery = Vec::new();
        for (topic, lanes) in &mut self.lanes {
            for (&number, lane) in lanes {
                if lane.told.replace(lane.next) != Some(lane.next) || lane.block.is_some() {
                    let (partition, block) = (Partition { topic: topic.clone(), number }, lane.block.take());
                    delivery.push(Progress {
                        partition,
                        block: block.map(BlockBuilder::finish),
                        next: lane.next,
                    });
                }
            }
        }
        if !delivery.is_empty() {
            // It fails only once the job has asked to close.
            let _ = self.sender.send(Ok(delivery));
        }
    }

    /// The checkpoint holds the offsets that count, so a commit that fails is let go. The closing
    /// one repeats the last, which may still be on its way.
    fn commit(&mut self, requests: &Requests, mode: CommitMode) {
        let fresh = requests.commit.lock().unwrap_or_else(PoisonError::into_inner).take();
        let offsets = if matches!(mode, CommitMode::Sync) { fresh.or(self.committed.take()) } else { fresh };
        let Some(offsets) = offsets.filter(|offsets| !offsets.is_empty()) else { return };
        let list =
            offsets::list(offsets.iter().map(|(partition, offset)| (partition, Offset::Offset(*offset))));
        let _ = list.and_then(|list| self.kafka.commit(&list, mode));
        self.committed = Some(offsets);
    }

    fn failure(&self, error: &KafkaError) -> Error {
        let failure = self.kafka.context().failure(format!("cannot read {}", self.orders.topics), error);
        if error.rdkafka_error_code() != Some(Code::AutoOffsetReset) {
            return failure;
        }
        let lanes = self.lanes.iter().flat_map(|(topic, lanes)| lanes.iter().map(move |lane| (topic, lane)));
        let open = lanes.filter(|(_, (_, lane))| lane.next < lane.stop);
        let next: Offsets = open
            .map(|(topic, (&number, lane))| (Partition { topic: topic.clone(), number }, lane.next))
            .collect();
        let partitions: Vec<_> = next.keys().cloned().collect();
        let find =
            |point: Point| point.find(self.kafka, &partitions, Duration::from_secs(5)).unwrap_or_default();
        check_retained(&next, &find(Point::Earliest), &find(Point::Latest)).err().unwrap_or(failure)
    }
}

/// Refuses to go on from an offset that its partition does not have.
pub fn check_retained(next: &Offsets, earliest: &Offsets, latest: &Offsets) -> Result<()> {
    for (partition, next) in next {
        let cause = match (earliest.get(partition), latest.get(partition)) {
            (Some(first), _) if next < first => {
                format!("retention has removed the messages before offset {first}")
            }
            (_, Some(end)) if next > end => format!("the partition ends at offset {end}"),
            _ => continue,
        };
        return Err(Error::failed(format!(
            "cannot read offset {next} of the Kafka partition {partition}: {cause}"
        ))
        .help(
            "to go on without those messages, start with a new checkpoint folder and a 'scan.startup.mode'",
        ));
    }
    Ok(())
}

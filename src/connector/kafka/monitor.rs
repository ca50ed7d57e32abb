//! A thread that asks the brokers what fetching does not show: where each partition ends, and whether
//! each topic is still the same one.
//!
//! It is separate from the fetching thread, which blocks under backpressure and must not wait for other requests.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use super::offsets::{Kafka, Offsets, Partition, Point};
use super::topic_id::{self, TopicIds};
use crate::{Error, Result};

const END_OFFSETS_INTERVAL: Duration = Duration::from_millis(100);
/// End offsets that were asked for longer ago than this are not trusted.
const END_OFFSETS_LIFETIME: Duration = Duration::from_secs(2);
const TOPIC_IDS_INTERVAL: Duration = Duration::from_secs(1);

/// The reader's handle on the thread, which ends once this handle or the Kafka client is dropped.
pub struct Monitor {
    kafka: Weak<Kafka>,
    shared: Arc<Shared>,
}

struct Shared(Mutex<Observed>);

#[derive(Default)]
struct Observed {
    partitions: Vec<Partition>,
    /// The first id that was seen for each topic.
    topic_ids: TopicIds,
    /// Set once a topic is found to have been made again.
    failure: Option<Error>,
    /// Only a job with an idle timeout needs end offsets, so they are not requested until it asks.
    wants_end_offsets: bool,
    end_offsets: Option<EndOffsets>,
}

struct EndOffsets {
    offsets: Offsets,
    requested: Instant,
}

impl Monitor {
    pub fn start(
        kafka: &Arc<Kafka>,
        partitions: impl Iterator<Item = Partition>,
        topic_ids: TopicIds,
    ) -> Result<Self> {
        let observed = Observed { partitions: partitions.collect(), topic_ids, ..Observed::default() };
        let monitor = Self { kafka: Arc::downgrade(kafka), shared: Arc::new(Shared(Mutex::new(observed))) };
        let kafka = monitor.kafka.clone();
        let shared = Arc::downgrade(&monitor.shared);
        std::thread::Builder::new()
            .name("sakia-kafka-monitor".into())
            .spawn(move || run(&kafka, &shared))
            .map_err(|error| Error::failed(format!("cannot start a thread for Kafka: {error}")))?;
        Ok(monitor)
    }

    /// Adds a partition that was discovered after the start.
    pub fn watch(&self, partition: Partition) {
        self.shared.lock().partitions.push(partition);
    }

    /// The offset after the partition's last readable message, if the brokers have given it lately.
    pub fn end_offset(&self, partition: &Partition) -> Option<i64> {
        let mut observed = self.shared.lock();
        observed.wants_end_offsets = true;
        let ends =
            observed.end_offsets.as_ref().filter(|ends| ends.requested.elapsed() < END_OFFSETS_LIFETIME);
        ends?.offsets.get(partition).copied()
    }

    pub fn topic_ids(&self) -> TopicIds {
        self.shared.lock().topic_ids.clone()
    }

    /// Fails if a topic is known to have been made again.
    pub fn check(&self) -> Result<()> {
        self.shared.lock().failure.clone().map_or(Ok(()), Err)
    }

    /// Asks the brokers, and fails if a topic has been made again.
    pub fn check_now(&self) -> Result<()> {
        let has_ids = !self.shared.lock().topic_ids.is_empty();
        if has_ids && let Some(kafka) = self.kafka.upgrade() {
            self.shared.refresh_topic_ids(&kafka);
        }
        self.check()
    }
}

fn run(kafka: &Weak<Kafka>, shared: &Weak<Shared>) {
    let mut ids_refreshed = Instant::now();
    loop {
        std::thread::sleep(END_OFFSETS_INTERVAL);
        let Some(shared) = shared.upgrade() else { return };
        let Some(kafka) = kafka.upgrade() else { return };
        shared.refresh_end_offsets(&kafka);
        if ids_refreshed.elapsed() >= TOPIC_IDS_INTERVAL {
            shared.refresh_topic_ids(&kafka);
            ids_refreshed = Instant::now();
        }
    }
}

/// A request that fails changes nothing here. It is made again at the next interval.
impl Shared {
    fn lock(&self) -> MutexGuard<'_, Observed> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn refresh_end_offsets(&self, kafka: &Kafka) {
        if !self.lock().wants_end_offsets {
            return;
        }
        let partitions = self.lock().partitions.clone();
        let requested = Instant::now();
        if let Ok(offsets) = Point::Latest.find(kafka, &partitions, END_OFFSETS_LIFETIME) {
            self.lock().end_offsets = Some(EndOffsets { offsets, requested });
        }
    }

    fn refresh_topic_ids(&self, kafka: &Kafka) {
        let partitions = self.lock().partitions.clone();
        let Ok(current) = topic_id::describe(kafka, &partitions, topic_id::TIMEOUT) else { return };
        let mut observed = self.lock();
        match topic_id::check_unchanged(&observed.topic_ids, &current) {
            Ok(()) => observed.topic_ids.extend(current),
            Err(error) => observed.failure = Some(error),
        }
    }
}

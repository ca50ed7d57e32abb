//! The name of a Kafka partition, and maps from partitions to offsets.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

/// An offset for each of some partitions.
pub type PartitionOffsets = BTreeMap<TopicPartition, i64>;

/// One partition of one topic. Messages and checkpoints write it as `topic-number`, as Kafka's own tools do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct TopicPartition {
    pub topic: Arc<str>,
    pub number: i32,
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.topic, self.number)
    }
}

impl From<TopicPartition> for String {
    fn from(partition: TopicPartition) -> Self {
        partition.to_string()
    }
}

impl TryFrom<String> for TopicPartition {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        const NO_NUMBER: &str = "a partition has no number";
        let (topic, number) = name.rsplit_once('-').ok_or(NO_NUMBER)?;
        Ok(Self { topic: topic.into(), number: number.parse().map_err(|_| NO_NUMBER)? })
    }
}

/// Builds the list of partitions and offsets that librdkafka's requests take.
pub fn to_native_list<'a>(
    offsets: impl IntoIterator<Item = (&'a TopicPartition, Offset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition(&partition.topic, partition.number).set_offset(offset)?;
    }
    Ok(list)
}

/// Reads the offsets in a response of librdkafka. A partition without a concrete offset is left out.
pub fn from_native_list(list: &TopicPartitionList) -> KafkaResult<PartitionOffsets> {
    let mut offsets = PartitionOffsets::new();
    for entry in list.elements() {
        entry.error()?;
        if let Offset::Offset(offset) = entry.offset() {
            offsets.insert(TopicPartition { topic: entry.topic().into(), number: entry.partition() }, offset);
        }
    }
    Ok(offsets)
}

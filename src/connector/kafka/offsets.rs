//! Which partitions a table has, and the offsets at which its `scan.*` options start and stop them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::client::Listener;
use crate::options::{self, Options};
use crate::{Error, Result};

pub type Kafka = BaseConsumer<Listener>;
pub type Offsets = BTreeMap<Partition, i64>;

/// It is written `topic-number`, as in Kafka's own tools.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Partition {
    pub topic: Arc<str>,
    pub number: i32,
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.number)
    }
}

impl From<Partition> for String {
    fn from(partition: Partition) -> Self {
        partition.to_string()
    }
}

impl TryFrom<String> for Partition {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let (topic, number) = name.rsplit_once('-').ok_or("a partition has no number")?;
        Ok(Self { topic: topic.into(), number: number.parse().map_err(|_| "a partition has no number")? })
    }
}

#[derive(Clone, Debug)]
pub enum Topics {
    Named(Vec<String>),
    /// It must match a whole name.
    Matching(Regex),
}

impl fmt::Display for Topics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(names) => write!(f, "topic {}", names.join(";")),
            Self::Matching(pattern) => write!(f, "topics matching {pattern}"),
        }
    }
}

impl Topics {
    pub fn new(options: &Options) -> Result<Self> {
        let pattern = options.get_parsed("topic-pattern", |pattern| {
            (Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$"))))
                .map_err(|error| Error::invalid(error.to_string()))
        })?;
        match (options.get("topic"), pattern) {
            (Some(names), None) => Ok(Self::Named(super::topics(names)?)),
            (None, Some(pattern)) => Ok(Self::Matching(pattern)),
            _ => Err(Error::invalid("a Kafka table needs exactly one of 'topic' and 'topic-pattern'")),
        }
    }

    /// One request for each name, or one for the whole cluster.
    pub fn partitions(&self, kafka: &Kafka, timeout: Duration) -> KafkaResult<Result<Vec<Partition>>> {
        let (requests, pattern) = match self {
            Self::Named(names) => (names.iter().map(|name| Some(name.as_str())).collect(), None),
            Self::Matching(pattern) => (vec![None], Some(pattern)),
        };
        let mut partitions = Vec::new();
        for request in requests {
            for topic in kafka.fetch_metadata(request, timeout)?.topics() {
                let name: Arc<str> = topic.name().into();
                if pattern.is_some_and(|pattern| !pattern.is_match(&name) || is_internal(&name)) {
                    continue;
                }
                match topic.error().map(Code::from) {
                    None => {}
                    Some(code @ Code::LeaderNotAvailable) => return Err(KafkaError::MetadataFetch(code)),
                    Some(code) => {
                        return Ok(Err(Error::failed(format!("cannot read the Kafka topic {name}: {code}"))));
                    }
                }
                partitions.extend(
                    topic.partitions().iter().map(|it| Partition { topic: name.clone(), number: it.id() }),
                );
            }
        }
        Ok(Ok(partitions))
    }
}

fn is_internal(topic: &str) -> bool {
    ["__consumer_offsets", "__transaction_state"].contains(&topic)
}

/// A place in every partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Point {
    Earliest,
    Latest,
    Group,
    /// The first message at or after this time, or else the end.
    Time(i64),
    Specific(Vec<(i32, i64)>),
}

impl Point {
    pub fn start(options: &Options) -> Result<Self> {
        let modes = ["group-offsets", "earliest-offset", "latest-offset", "timestamp", "specific-offsets"];
        Ok(Self::read(options, "scan.startup", modes)?.unwrap_or(Self::Group))
    }

    pub fn stop(options: &Options) -> Result<Option<Self>> {
        Self::read(
            options,
            "scan.bounded",
            ["unbounded", "group-offsets", "latest-offset", "timestamp", "specific-offsets"],
        )
    }

    /// The first of `modes` is the default.
    fn read(options: &Options, prefix: &str, modes: [&str; 5]) -> Result<Option<Self>> {
        let [key, time, specific] =
            ["mode", "timestamp-millis", "specific-offsets"].map(|name| format!("{prefix}.{name}"));
        let mode = options.get(&key).unwrap_or(modes[0]).to_lowercase();
        if !modes.contains(&mode.as_str()) {
            return Err(options::unknown_name(&key, &mode, modes));
        }
        for (option, needs) in [(&time, "timestamp"), (&specific, "specific-offsets")] {
            if options.get(option).is_some() && mode != needs {
                return Err(Error::invalid(format!("'{option}' needs '{key}' = '{needs}'")).near(option));
            }
        }
        Ok(Some(match mode.as_str() {
            "unbounded" => return Ok(None),
            "earliest-offset" => Self::Earliest,
            "latest-offset" => Self::Latest,
            "timestamp" => Self::Time(options::parse_option(&time, options.required(&time)?, |text| {
                natural(text)
                    .ok_or_else(|| Error::invalid(format!("'{text}' is not milliseconds from the epoch")))
            })?),
            "specific-offsets" => {
                Self::Specific(options::parse_option(&specific, options.required(&specific)?, |text| {
                    (text.split(';').map(specific_offset).collect::<Option<_>>()).ok_or_else(|| {
                        Error::invalid(format!(
                            "'{text}' is not like partition:0,offset:42;partition:1,offset:300"
                        ))
                    })
                })?)
            }
            _ => Self::Group,
        }))
    }

    /// Its offset in those of `partitions` where it has one.
    pub fn find(&self, kafka: &Kafka, partitions: &[Partition], timeout: Duration) -> KafkaResult<Offsets> {
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        let asking = |offset| list(partitions.iter().map(|partition| (partition, offset)));
        let answer = match self {
            Self::Earliest => kafka.offsets_for_times(asking(Offset::Beginning)?, timeout)?,
            Self::Latest => kafka.offsets_for_times(asking(Offset::End)?, timeout)?,
            Self::Time(millis) => {
                // The end comes first, so that a message that arrives between the two is not passed over.
                let mut found = Self::Latest.find(kafka, partitions, timeout)?;
                found.extend(offsets(&kafka.offsets_for_times(asking(Offset::Offset(*millis))?, timeout)?)?);
                return Ok(found);
            }
            Self::Group => kafka.committed_offsets(asking(Offset::Invalid)?, timeout)?,
            Self::Specific(given) => {
                let offset = |it: &Partition| {
                    Some((it.clone(), given.iter().find(|(number, _)| *number == it.number)?.1))
                };
                return Ok(partitions.iter().filter_map(offset).collect());
            }
        };
        offsets(&answer)
    }
}

fn natural(text: &str) -> Option<i64> {
    text.trim().parse().ok().filter(|number| *number >= 0)
}

fn specific_offset(text: &str) -> Option<(i32, i64)> {
    let (partition, offset) = text.split_once(',')?;
    let partition = natural(partition.trim().strip_prefix("partition:")?)?;
    Some((partition.try_into().ok()?, natural(offset.trim().strip_prefix("offset:")?)?))
}

pub fn list<'a>(
    offsets: impl IntoIterator<Item = (&'a Partition, Offset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition(&partition.topic, partition.number).set_offset(offset)?;
    }
    Ok(list)
}

pub fn offsets(list: &TopicPartitionList) -> KafkaResult<Offsets> {
    let mut found = Offsets::new();
    for entry in list.elements() {
        entry.error()?;
        if let Offset::Offset(offset) = entry.offset() {
            found.insert(Partition { topic: entry.topic().into(), number: entry.partition() }, offset);
        }
    }
    Ok(found)
}

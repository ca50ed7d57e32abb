//! The `METADATA` columns of a Kafka table, and their conversion to and from the declared types.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int64Array, StringViewArray};
use arrow::compute::{CastOptions, can_cast_types, cast_with_options};
use arrow::datatypes::{DataType, Field, TimeUnit};
use chrono::DateTime;

use super::message_batch::MessageBatch;
use super::partition::TopicPartition;
use crate::connector::MetadataColumn;
use crate::options::unknown_name;
use crate::time::{TimeZone, ZoneSyntax, timestamp_column};
use crate::{Error, Result};

/// The property of a message that a `METADATA` column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KafkaMetadataKey {
    Topic,
    Partition,
    Offset,
    Timestamp,
    TimestampType,
    Headers,
}

const KEYS_BY_NAME: [(&str, KafkaMetadataKey); 6] = [
    ("topic", KafkaMetadataKey::Topic),
    ("partition", KafkaMetadataKey::Partition),
    ("offset", KafkaMetadataKey::Offset),
    ("timestamp", KafkaMetadataKey::Timestamp),
    ("timestamp-type", KafkaMetadataKey::TimestampType),
    ("headers", KafkaMetadataKey::Headers),
];

impl KafkaMetadataKey {
    fn parse(text: &str) -> Result<Self> {
        match KEYS_BY_NAME.into_iter().find(|(name, _)| *name == text) {
            Some((_, key)) => Ok(key),
            None => Err(unknown_name("Kafka metadata", text, KEYS_BY_NAME.map(|(name, _)| name))),
        }
    }

    /// The type in which Kafka has the property. `zone` is the session's time zone.
    fn native_type(self, zone: &Arc<str>) -> DataType {
        match self {
            Self::Topic | Self::TimestampType => DataType::Utf8View,
            Self::Partition => DataType::Int32,
            Self::Offset => DataType::Int64,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Millisecond, Some(zone.clone())),
            Self::Headers => {
                let key = Field::new("key", DataType::Utf8View, false);
                let value = Field::new("value", DataType::BinaryView, true);
                Field::new_map("", "entries", key, value, false, true).data_type().clone()
            }
        }
    }
}

/// One `METADATA` column of a Kafka table, whose declared type is known to fit its key.
#[derive(Clone, Debug)]
pub struct KafkaMetadataColumn {
    pub key: KafkaMetadataKey,
    name: String,
    /// The type in which Kafka has the value.
    native_type: DataType,
    declared_type: DataType,
    /// The session's time zone.
    zone: TimeZone,
}

impl KafkaMetadataColumn {
    pub fn new(column: &MetadataColumn, zone: &Arc<str>) -> Result<Self> {
        let key = KafkaMetadataKey::parse(&column.key)?;
        let name = column.field.name().clone();
        let native_type = key.native_type(zone);
        let declared_type = column.field.data_type().clone();
        if !can_cast_types(&native_type, &declared_type)
            || native_type.is_nested() != declared_type.is_nested()
        {
            let message = format!("the column {name} has a type that cannot hold Kafka's {}", column.key);
            return Err(Error::invalid(message).near(name));
        }
        Ok(Self { key, name, native_type, declared_type, zone: TimeZone::parse(zone, ZoneSyntax::Arrow)? })
    }

    /// The column's value for each of `messages`, in the declared type.
    pub fn read(&self, partition: &TopicPartition, messages: &MessageBatch) -> Result<ArrayRef> {
        let values: ArrayRef = match self.key {
            KafkaMetadataKey::Topic => {
                Arc::new(StringViewArray::from_iter_values(repeat_n(&partition.topic, messages.len())))
            }
            KafkaMetadataKey::Partition => Arc::new(Int32Array::from_value(partition.number, messages.len())),
            KafkaMetadataKey::Offset => Arc::new(Int64Array::new(messages.offsets.clone(), None)),
            KafkaMetadataKey::Timestamp => self.timestamps(messages)?,
            KafkaMetadataKey::TimestampType => Arc::new(timestamp_types(messages)),
            KafkaMetadataKey::Headers => {
                Arc::new(messages.headers.clone().ok_or_else(|| Error::internal("headers were not fetched"))?)
            }
        };
        self.cast(&values, &self.declared_type)
    }

    /// Converts the values that a sink gets for this column to the type in which Kafka has them.
    pub fn to_native(&self, values: &ArrayRef) -> Result<ArrayRef> {
        self.cast(values, &self.native_type)
    }

    /// The timestamps of `messages`: local times if the column is declared without a time zone, and otherwise instants.
    fn timestamps(&self, messages: &MessageBatch) -> Result<ArrayRef> {
        if !matches!(self.declared_type, DataType::Timestamp(_, None)) {
            return timestamp_column(messages.timestamps.clone(), &self.native_type);
        }
        // Arrow's cast would yield the time in UTC, where SQL's yields it in the session's zone.
        let local_times: Int64Array = messages.timestamps.unary_opt(|millis| {
            let offset_seconds = self.zone.offset_at(DateTime::from_timestamp_millis(millis)?.timestamp())?;
            Some(millis + 1000 * offset_seconds)
        });
        timestamp_column(local_times, &DataType::Timestamp(TimeUnit::Millisecond, None))
    }

    fn cast(&self, values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() })
            .map_err(|error| Error::from(error).with_prefix(format!("column {}", self.name)))
    }
}

/// Kafka's name for the origin of each message's timestamp.
fn timestamp_types(messages: &MessageBatch) -> StringViewArray {
    let timestamps = messages.timestamps.iter().zip(messages.is_log_append_time.values());
    StringViewArray::from_iter_values(timestamps.map(|(timestamp, is_log_append_time)| match timestamp {
        None => "NoTimestampType",
        Some(_) if is_log_append_time => "LogAppendTime",
        Some(_) => "CreateTime",
    }))
}

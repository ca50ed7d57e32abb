//! The `METADATA` columns of a Kafka table, and their conversion to and from the declared types.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, Int32Array, Int64Array, StringViewArray};
use arrow::compute::{CastOptions, can_cast_types, cast_with_options};
use arrow::datatypes::{DataType, Field, TimeUnit};
use chrono::{DateTime, Offset, TimeZone};

use super::block::Block;
use super::offsets::Partition;
use crate::connector::MetadataColumn;
use crate::time::timestamp_column;
use crate::{Error, Result, options};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Topic,
    Partition,
    Offset,
    Timestamp,
    TimestampType,
    Headers,
}

const KEYS: [(&str, Key); 6] = [
    ("topic", Key::Topic),
    ("partition", Key::Partition),
    ("offset", Key::Offset),
    ("timestamp", Key::Timestamp),
    ("timestamp-type", Key::TimestampType),
    ("headers", Key::Headers),
];

#[derive(Clone, Debug)]
pub struct Column {
    pub key: Key,
    name: String,
    /// The type that Kafka has it in.
    natural: DataType,
    declared: DataType,
    zone: Tz,
}

impl Column {
    pub fn new(metadata: &MetadataColumn, zone: &Arc<str>) -> Result<Self> {
        let (_, key) = (KEYS.into_iter().find(|(name, _)| *name == metadata.key)).ok_or_else(|| {
            options::unknown_name("Kafka metadata", &metadata.key, KEYS.map(|(name, _)| name))
        })?;
        let natural = match key {
            Key::Topic | Key::TimestampType => DataType::Utf8View,
            Key::Partition => DataType::Int32,
            Key::Offset => DataType::Int64,
            Key::Timestamp => DataType::Timestamp(TimeUnit::Millisecond, Some(zone.clone())),
            Key::Headers => {
                let (key, value) = (
                    Field::new("key", DataType::Utf8View, false),
                    Field::new("value", DataType::BinaryView, true),
                );
                Field::new_map("", "entries", key, value, false, true).data_type().clone()
            }
        };
        let (name, declared) = (metadata.field.name().clone(), metadata.field.data_type().clone());
        if !can_cast_types(&natural, &declared) || natural.is_nested() != declared.is_nested() {
            return Err(Error::invalid(format!(
                "the column {name} has a type that cannot hold Kafka's {}",
                metadata.key
            ))
            .near(name));
        }
        Ok(Self { key, name, natural, declared, zone: zone.parse()? })
    }

    /// Its value for each message.
    pub fn read(&self, partition: &Partition, block: &Block) -> Result<ArrayRef> {
        let column: ArrayRef = match (self.key, &self.declared) {
            (Key::Topic, _) => Arc::new(StringViewArray::from_iter_values(std::iter::repeat_n(
                &partition.topic,
                block.len(),
            ))),
            (Key::Partition, _) => Arc::new(Int32Array::from_value(partition.number, block.len())),
            (Key::Offset, _) => Arc::new(Int64Array::new(block.offsets.clone(), None)),
            // Arrow's cast would give the time in UTC, where SQL's gives it in the session's zone.
            (Key::Timestamp, DataType::Timestamp(_, None)) => {
                let local: Int64Array = block.times.unary_opt(|millis| {
                    let offset = self
                        .zone
                        .offset_from_utc_datetime(&DateTime::from_timestamp_millis(millis)?.naive_utc());
                    Some(millis + 1000 * i64::from(offset.fix().local_minus_utc()))
                });
                timestamp_column(local, &DataType::Timestamp(TimeUnit::Millisecond, None))?
            }
            (Key::Timestamp, _) => timestamp_column(block.times.clone(), &self.natural)?,
            (Key::TimestampType, _) => {
                let kind = |(time, by_broker): (Option<i64>, bool)| match (time, by_broker) {
                    (None, _) => "NoTimestampType",
                    (_, true) => "LogAppendTime",
                    (_, false) => "CreateTime",
                };
                Arc::new(StringViewArray::from_iter_values(
                    block.times.iter().zip(block.broker_times.values()).map(kind),
                ))
            }
            (Key::Headers, _) => {
                Arc::new(block.headers.clone().ok_or_else(|| Error::internal("headers were not fetched"))?)
            }
        };
        self.cast(&column, &self.declared)
    }

    /// A sink's column in the type that Kafka has it in.
    pub fn write(&self, column: &ArrayRef) -> Result<ArrayRef> {
        self.cast(column, &self.natural)
    }

    fn cast(&self, column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        cast_with_options(column, to, &CastOptions { safe: false, ..CastOptions::default() })
            .map_err(|error| Error::from(error).context(format!("column {}", self.name)))
    }
}

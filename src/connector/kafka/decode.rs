//! Turns a block of messages into rows of the table: value, key and metadata side by side.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, LargeBinaryArray, UInt32Array, new_null_array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::take;
use arrow::datatypes::{Schema, SchemaRef};

use super::block::Block;
use super::layout::{Half, Layout};
use super::metadata::{self, Key};
use super::offsets::Partition;
use crate::chunk::{CHUNK_ROWS, Chunk, RowKind, RowPositions, new_batch};
use crate::connector::{BadRecord, DecodedRows, SourceSplit, SplitDescriptor, SplitDeserializer, TableSpec};
use crate::format::FormatKind;
use crate::format::read::MessageDecoder;
use crate::{Error, Result};

/// Where a wanted column comes from.
#[derive(Debug)]
enum Origin {
    Key(usize),
    Value(usize),
    Metadata(metadata::Column),
}

#[derive(Debug)]
pub struct Decoder {
    schema: SchemaRef,
    origins: Vec<Origin>,
    key: Option<MessageDecoder>,
    value: MessageDecoder,
    format: FormatKind,
    upsert: bool,
}

/// A decoder for `half` that gives at least its `wanted` columns, and the columns that it gives.
fn decoder(half: &Half, wanted: &[usize], zone: &str) -> Result<(MessageDecoder, Vec<usize>)> {
    let by_name = matches!(half.format, FormatKind::Json | FormatKind::DebeziumJson);
    let kept: Vec<usize> =
        (0..half.columns.len()).filter(|it| !by_name || wanted.contains(&half.columns[*it])).collect();
    let decoder =
        MessageDecoder::new(half.format, Arc::new(half.schema.project(&kept)?), &half.options, zone)?;
    Ok((decoder, kept.into_iter().map(|it| half.columns[it]).collect()))
}

impl Decoder {
    /// `wanted` are indices into the physical columns followed by the metadata columns.
    pub fn new(table: &TableSpec, layout: &Layout, wanted: &[usize]) -> Result<Self> {
        let physical = table.schema.fields();
        let fields = physical.iter().chain(table.metadata.iter().map(|metadata| &metadata.field));
        let schema = Arc::new(Schema::new(fields.cloned().collect::<Vec<_>>()).project(wanted)?);

        // A column that is in both comes from the value, unless a tombstone must be able to give it.
        let in_key = |column: &usize| match layout.upsert {
            true => layout.primary_key.contains(column),
            false => *column < physical.len() && !layout.value.columns.contains(column),
        };
        let (keyed, rest): (Vec<usize>, Vec<usize>) = wanted.iter().copied().partition(in_key);
        let (value, value_columns) = decoder(&layout.value, &rest, &table.zone)?;
        let key = layout.key.as_ref().filter(|_| layout.upsert || !keyed.is_empty());
        let (key, key_columns) = key.map(|key| decoder(key, &keyed, &table.zone)).transpose()?.unzip();

        let origin = |column: &usize| {
            let among = |columns: &[usize]| {
                (columns.iter().position(|it| it == column))
                    .ok_or_else(|| Error::internal("a column is in no part of a message"))
            };
            Ok(match column.checked_sub(physical.len()) {
                Some(index) => Origin::Metadata(metadata::Column::new(&table.metadata[index], &table.zone)?),
                None if in_key(column) => Origin::Key(among(key_columns.as_deref().unwrap_or_default())?),
                None => Origin::Value(among(&value_columns)?),
            })
        };
        let origins = wanted.iter().map(origin).collect::<Result<_>>()?;
        Ok(Self { schema, origins, key, value, format: layout.value.format, upsert: layout.upsert })
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    pub fn skips_bad_records(&self) -> bool {
        self.value.skips_bad_records()
    }

    pub fn reads_headers(&self) -> bool {
        self.origins.iter().any(|origin| matches!(origin, Origin::Metadata(it) if it.key == Key::Headers))
    }

    /// The most that a message usually gives.
    pub fn rows_per_message(&self) -> usize {
        if self.format == FormatKind::DebeziumJson { 2 } else { 1 }
    }
}

pub struct Messages {
    pub decoder: Arc<Decoder>,
    pub name: Arc<str>,
    pub partition: Partition,
    pub block: Block,
}

/// The rows of the keys or of the values of a block.
struct Rows {
    chunk: Chunk,
    /// For each row, its message.
    messages: Vec<u32>,
    bad: Vec<BadRecord>,
}

fn place(partition: &str, offset: i64) -> String {
    format!("{partition}:{offset}")
}

impl Messages {
    fn place(&self, message: u32) -> String {
        place(&self.name, self.block.offsets[message as usize])
    }

    fn rows(&self, decoder: &MessageDecoder, bytes: &LargeBinaryArray) -> Result<Rows> {
        let (present, bytes): (Vec<u32>, Vec<&[u8]>) =
            (0..).zip(bytes).filter_map(|(index, it)| Some((index, it?))).unzip();
        let decoded = decoder.decode(&bytes, &|index| self.place(present[index]))?;
        let messages = decoded.message_indices.iter().map(|&index| present[index as usize]).collect();
        Ok(Rows { chunk: decoded.chunk, messages, bad: decoded.bad_records })
    }

    /// The message and the value's row of each row of the table. A null value is a row only where it
    /// means something: a delete, or a null in the `raw` format.
    fn pairs(&self, values: &Rows) -> Vec<(u32, Option<u32>)> {
        let mut pairs: Vec<_> = values.messages.iter().copied().zip((0..).map(Some)).collect();
        if self.decoder.upsert || self.decoder.format == FormatKind::Raw {
            pairs.extend(
                (0..)
                    .zip(&self.block.values)
                    .filter(|(_, value)| value.is_none())
                    .map(|(message, _)| (message, None)),
            );
            pairs.sort();
        }
        pairs
    }

    /// An upsert without a key is a bad record.
    fn keyless(&self, message: u32, skips: bool) -> Result<BadRecord> {
        let (position, cause) = (self.place(message), "a message of an upsert-kafka table has no key");
        if !skips {
            return Err(Error::failed(cause).at(position));
        }
        let text = String::from_utf8_lossy(self.block.values.value(message as usize)).into_owned();
        Ok(BadRecord { position, cause: cause.into(), text, row: None })
    }
}

/// The given rows of `column`, without a copy where they are all of its rows in order.
fn pick(column: &ArrayRef, rows: &UInt32Array) -> Result<ArrayRef> {
    if column.is_empty() {
        return Ok(new_null_array(column.data_type(), rows.len()));
    }
    let whole = rows.len() == column.len()
        && rows.nulls().is_none()
        && rows.values().iter().copied().eq(0..rows.len() as u32);
    Ok(if whole { column.clone() } else { take(column, rows, None)? })
}

impl SplitDeserializer for Arc<Decoder> {
    fn deserialize(&mut self, ticket: SplitDescriptor) -> Result<Box<dyn SourceSplit>> {
        let (partition, block): (Partition, _) =
            (ticket.parse_description()?, ticket.payload.as_ref().and_then(Block::from_batch));
        let block = block.ok_or_else(|| Error::internal("a ticket holds no messages"))?;
        Ok(Box::new(Messages { decoder: self.clone(), name: partition.to_string().into(), partition, block }))
    }
}

impl SourceSplit for Messages {
    fn partition(&self) -> Arc<str> {
        self.name.clone()
    }

    fn descriptor(&self) -> Option<SplitDescriptor> {
        SplitDescriptor::new(&self.partition, Some(self.block.to_batch().ok()?))
    }

    fn decode(self: Box<Self>) -> Result<DecodedRows> {
        let (decoder, block) = (&self.decoder, &self.block);
        let values = self.rows(&decoder.value, &block.values)?;
        let keys = decoder.key.as_ref().map(|key| self.rows(key, &block.keys)).transpose()?;
        let mut key_rows = vec![None; block.len()];
        for (row, &message) in (0..).zip(keys.iter().flat_map(|keys| &keys.messages)) {
            if key_rows[message as usize].replace(row).is_some() {
                return Err(Error::failed("the key of a message holds several rows").at(self.place(message)));
            }
        }

        let (mut pairs, mut bad) = (self.pairs(&values), Vec::new());
        if let (true, Some(key)) = (decoder.upsert, &decoder.key) {
            for &(message, _) in pairs.iter().filter(|(message, _)| key_rows[*message as usize].is_none()) {
                let record = self.keyless(message, key.skips_bad_records())?;
                // A key that is there and does not parse has been reported by its format.
                bad.extend(block.keys.value(message as usize).is_empty().then_some(record));
            }
            pairs.retain(|(message, _)| key_rows[*message as usize].is_some());
        }
        let messages = UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.0));
        let value_rows = UInt32Array::from_iter(pairs.iter().map(|pair| pair.1));
        let key_rows = UInt32Array::from_iter(pairs.iter().map(|pair| key_rows[pair.0 as usize]));

        let column = |origin: &Origin| match (origin, &keys) {
            (Origin::Key(column), Some(keys)) => pick(keys.chunk.batch.column(*column), &key_rows),
            (Origin::Key(_), None) => Err(Error::internal("keys were not decoded")),
            (Origin::Value(column), _) => pick(values.chunk.batch.column(*column), &value_rows),
            (Origin::Metadata(metadata), _) => pick(&metadata.read(&self.partition, block)?, &messages),
        };
        let columns = decoder.origins.iter().map(column).collect::<Result<_>>()?;
        let upsert =
            |pair: &(u32, Option<u32>)| if pair.1.is_some() { RowKind::UpdateAfter } else { RowKind::Delete };
        let changes = if decoder.upsert {
            Some(pairs.iter().map(upsert).collect())
        } else {
            values.chunk.row_kinds.clone()
        };
        let chunk = Chunk { row_kinds: changes, ..new_batch(&decoder.schema, columns, pairs.len())?.into() };

        for (rows, is_value) in keys.map(|keys| (keys, false)).into_iter().chain([(values, true)]) {
            let table_row = |row: usize| {
                let wanted = (*rows.messages.get(row)?, is_value.then_some(row as u32));
                let found = pairs.partition_point(|pair| *pair < wanted);
                (pairs.get(found)?.0 == wanted.0).then_some(found)
            };
            bad.extend(
                rows.bad
                    .into_iter()
                    .map(|record| BadRecord { row: record.row.and_then(table_row), ..record }),
            );
        }
        let starts = (0..chunk.len()).step_by(CHUNK_ROWS);
        Ok(DecodedRows {
            chunks: starts.map(|first| chunk.slice(first, CHUNK_ROWS.min(chunk.len() - first))).collect(),
            positions: Arc::new(Places { name: self.name.clone(), offsets: block.offsets.clone(), messages }),
            bad_records: bad,
        })
    }
}

#[derive(Debug)]
struct Places {
    name: Arc<str>,
    offsets: ScalarBuffer<i64>,
    /// For each row, its message.
    messages: UInt32Array,
}

impl RowPositions for Places {
    fn describe(&self, row: usize) -> String {
        match self.messages.values().get(row) {
            Some(&message) => place(&self.name, self.offsets[message as usize]),
            None => self.name.to_string(),
        }
    }
}

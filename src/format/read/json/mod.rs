//! The `json` and `debezium-json` formats: their options, and the decoding of records into columns.

mod framing;
#[cfg(test)]
mod fuzz;
mod shape;
mod tape;

use arrow::datatypes::{DataType, Fields};

pub use framing::Framing;
pub use shape::Shape;
use tape::{Kind, Node, Tape};

use super::blocks::Sample;
use super::column::{Column, Misfit, Spelling, Values};
use super::number::Separator;
use super::rows::{self, Fault, Rows};
use super::unpack::Charset;
use super::warnings::Topic;
use super::{FileDecoder, raw};
use crate::chunk::RowKind;
use crate::format::FormatKind;
use crate::options::{self, Options};
use crate::{Error, Result};

pub const OPTIONS: &[&str] = &[
    "decode.json-parser.enabled",
    "encoding",
    "fail-on-missing-field",
    "ignore-parse-errors",
    "timestamp-format.standard",
];
pub const DEBEZIUM_OPTIONS: &[&str] =
    &["encoding", "schema-include", "ignore-parse-errors", "timestamp-format.standard"];

#[derive(Clone, Copy, Default)]
pub struct Settings {
    pub charset: Charset,
    debezium: bool,
    needs_every_field: bool,
    skips: bool,
}

/// An object that becomes a row, and what it does in a changelog.
type Row<'a> = (Option<RowKind>, Node<'a>);

impl Settings {
    pub fn new(format: FormatKind, options: &Options, skips: bool) -> Result<Self> {
        let key = |name| format!("{}.{name}", format.name());
        // Both standards are read, and events with and without a schema, whatever these say.
        options.get_parsed(&key("decode.json-parser.enabled"), options::parse_boolean)?;
        options.get_parsed(&key("schema-include"), options::parse_boolean)?;
        options.get_parsed(&key("timestamp-format.standard"), |text| match text {
            "SQL" | "ISO-8601" => Ok(()),
            _ => Err(options::unknown_name("standard", text, ["SQL", "ISO-8601"])),
        })?;
        let needs_every_field =
            options.get_parsed(&key("fail-on-missing-field"), options::parse_boolean)?.unwrap_or(false);
        if needs_every_field && skips {
            return Err(Error::invalid(
                "'json.fail-on-missing-field' and 'json.ignore-parse-errors' are both set",
            ));
        }
        let charset =
            options.get_parsed(&key("encoding"), raw::encoding)?.map_or(Charset::Detect, Charset::Given);
        Ok(Self { charset, debezium: format == FormatKind::DebeziumJson, needs_every_field, skips })
    }

    /// The objects of a record that become rows.
    fn rows<'a>(&self, record: Node<'a>) -> Result<[Option<Row<'a>>; 2], Box<Fault>> {
        if record.kind() != Kind::Object {
            return Err(Fault::new(format!("{:?} is not a JSON object", rows::excerpt(record.written()))));
        }
        if !self.debezium {
            return Ok([Some((None, record)), None]);
        }
        let event = record.get(b"payload").filter(|_| record.get(b"op").is_none()).unwrap_or(record);
        let side = |name: &str, change| match event.get(name.as_bytes()) {
            Some(row) if row.kind() == Kind::Object => Ok(Some((Some(change), row))),
            _ => Err(Fault::new(format!("the change event has no \"{name}\" row"))),
        };
        Ok(match event.get(b"op").map(Node::inner) {
            _ if event.kind() == Kind::Null => [None, None],
            Some(b"c" | b"r") => [side("after", RowKind::Insert)?, None],
            Some(b"u") => [side("before", RowKind::UpdateBefore)?, side("after", RowKind::UpdateAfter)?],
            Some(b"d") => [side("before", RowKind::Delete)?, None],
            Some(other) => {
                return Err(Fault::new(format!("unknown Debezium operation {:?}", rows::excerpt(other))));
            }
            None => return Err(Fault::new("the change event has no \"op\"")),
        })
    }
}

pub struct Decoder {
    tape: Tape,
    filler: Filler,
}

impl Decoder {
    pub fn new(settings: Settings) -> Self {
        Self { tape: Tape::default(), filler: Filler { settings, ..Filler::default() } }
    }

    /// A decoder that also warns of what does not match the columns of `format`, if those were inferred.
    pub fn for_table(settings: Settings, format: &FileDecoder) -> Self {
        let mut decoder = Self::new(settings);
        decoder.filler.inferred = format.spelling.inferred;
        decoder.filler.wants_every_column = format.columns.len() == format.declared.fields().len();
        decoder
    }

    pub fn record(&mut self, text: &[u8], rows: &mut Rows) -> Result<()> {
        match self.tape.parse(text) {
            Ok(record) => self.filler.record(record, rows),
            Err(cause) => rows.skip(*Fault::new(cause), text),
        }
    }

    /// A message may also be an array of records.
    pub fn message(&mut self, text: &[u8], rows: &mut Rows) -> Result<()> {
        match self.tape.parse(text) {
            Ok(array) if array.kind() == Kind::Array => {
                array.children().try_for_each(|item| self.filler.record(item, rows))
            }
            Ok(record) => self.filler.record(record, rows),
            Err(_) if text.trim_ascii().is_empty() => Ok(()),
            Err(cause) => rows.skip(*Fault::new(cause), text),
        }
    }
}

/// Settles the order of day and month in each wanted column by the first date of the sample that shows it.
pub fn spell(settings: Settings, sample: &Sample, wanted: &Fields, spellings: &mut [Spelling]) -> Result<()> {
    let mut open: Vec<usize> =
        (0..wanted.len()).filter(|column| wanted[*column].data_type().is_temporal()).collect();
    let (mut tape, mut spare) = (Tape::default(), Vec::new());
    Framing::of(&sample.text).each(&sample.text, sample.ended, |_, record| {
        let record = (!open.is_empty()).then(|| tape.parse(record).ok()).flatten();
        for (_, row) in record.and_then(|record| settings.rows(record).ok()).into_iter().flatten().flatten() {
            open.retain(|column| {
                let value = row.get(wanted[*column].name().as_bytes());
                value.is_none_or(|value| !spellings[*column].settle_order(value.text(&mut spare)))
            });
        }
        Ok(())
    })
}

/// Adds `text` to the column if it is a JSON array or object.
pub fn push_nested(column: &mut Column, text: &[u8]) -> Option<Result<(), Box<Fault>>> {
    text.first().filter(|first| matches!(first, b'[' | b'{'))?;
    let Decoder { mut tape, mut filler } = Decoder::new(Settings::default());
    let node = tape.parse(text).ok()?;
    // JSON has decimal points, whatever the text around it has.
    let separator = column.spelling.separator;
    column.set_separator(Separator::Point);
    let outcome = filler.value(node, column);
    column.set_separator(separator);
    Some(outcome)
}

/// Something about a key that the inferred columns did not foresee.
struct Surprise {
    topic: Topic,
    key: Vec<u8>,
}

/// Adds a surprise unless it is known. Only the first few of a block are kept, as keys may never repeat.
#[cold]
fn add_surprise(surprises: &mut Vec<Surprise>, topic: Topic, key: &[u8]) {
    const KEPT: usize = 20;
    if surprises.len() < KEPT && !surprises.iter().any(|known| known.topic == topic && known.key == key) {
        surprises.push(Surprise { topic, key: key.to_vec() });
    }
}

#[derive(Default)]
struct Filler {
    settings: Settings,
    spare: Vec<u8>,
    /// For each field of the rows being filled, outermost first, the token of its value or else 0.
    slots: Vec<usize>,
    inferred: bool,
    /// The query reads all the table's columns, so it would have read a key that is not among them too.
    wants_every_column: bool,
    surprises: Vec<Surprise>,
}

impl Filler {
    fn record(&mut self, record: Node, rows: &mut Rows) -> Result<()> {
        let objects = match self.settings.rows(record) {
            Ok(objects) => objects,
            Err(_) if self.settings.debezium && record.kind() == Kind::Null => return Ok(()),
            Err(fault) => return rows.skip(*fault, record.written()),
        };
        for (change, object) in objects.into_iter().flatten() {
            let known = self.surprises.len();
            let fault = self.members(object, rows.schema.fields(), &mut rows.columns).err();
            for Surprise { topic, key } in &self.surprises[known..] {
                let key = rows::excerpt(key);
                let message = match topic {
                    Topic::UnknownColumn => {
                        format!("the key {key:?} is left out, as no sampled record has it")
                    }
                    _ => format!("{key:?} is inferred as STRING, so its numbers compare as text"),
                };
                rows.warn(*topic, &key, &message);
            }
            rows.end(change, fault, record.written())?;
        }
        Ok(())
    }

    /// Of a key that is repeated, the last value counts.
    fn members(&mut self, object: Node, fields: &Fields, columns: &mut [Column]) -> Result<(), Box<Fault>> {
        let (base, count) = (self.slots.len(), fields.len());
        self.slots.resize(base + count, 0);
        // Keys mostly come in the order of the columns.
        let mut likely = 0;
        for (key, value) in object.entries() {
            let key = key.text(&mut self.spare);
            if let Some(found) =
                (likely..count).chain(0..likely).find(|at| fields[*at].name().as_bytes() == key)
            {
                (self.slots[base + found], likely) = (value.index(), found + 1);
                if self.inferred
                    && value.kind() == Kind::Number
                    && matches!(columns[found].values, Values::Text(_))
                {
                    add_surprise(&mut self.surprises, Topic::NumbersAsText, key);
                }
            } else if self.inferred && (base > 0 || self.wants_every_column) && value.kind() != Kind::Null {
                add_surprise(&mut self.surprises, Topic::UnknownColumn, key);
            }
        }
        let mut fault = None;
        for (at, column) in columns.iter_mut().enumerate() {
            let outcome = match self.slots[base + at] {
                0 => {
                    column.push_null();
                    if self.settings.needs_every_field {
                        Err(Fault::new("the field is missing"))
                    } else {
                        Ok(())
                    }
                }
                token => self.value(object.at(token), column),
            };
            if outcome.is_err() {
                rows::note(&mut fault, outcome, fields[at].name());
            }
        }
        self.slots.truncate(base);
        fault.map_or(Ok(()), Err)
    }

    fn value(&mut self, node: Node, column: &mut Column) -> Result<(), Box<Fault>> {
        let is_map = matches!(column.data_type, DataType::Map(..));
        let mut fault = None;
        match (node.kind(), &mut column.values) {
            (Kind::Null, _) => {
                column.push_null();
                return Ok(());
            }
            (Kind::Object | Kind::Array, Values::Text(_)) => {
                return rows::push(column, node.compact(&mut self.spare));
            }
            (Kind::Object, Values::Row(fields, columns)) => fault = self.members(node, fields, columns).err(),
            (Kind::Array, Values::List(_, items)) if !is_map => {
                node.children().for_each(|item| rows::note(&mut fault, self.value(item, items), ""));
            }
            (Kind::Object, Values::List(_, entries)) if is_map => {
                node.entries()
                    .for_each(|(key, value)| rows::note(&mut fault, self.entry(key, value, entries), ""));
            }
            (Kind::Object | Kind::Array, _) => {
                column.push_null();
                return Err(Fault::misfit(Misfit::Value, node.written(), &column.data_type));
            }
            _ => return rows::push(column, node.text(&mut self.spare)),
        }
        column.close();
        fault.map_or(Ok(()), Err)
    }

    fn entry(&mut self, key: Node, value: Node, entries: &mut Column) -> Result<(), Box<Fault>> {
        let Values::Row(_, halves) = &mut entries.values else { return Ok(()) };
        let [keys, values] = &mut halves[..] else { return Ok(()) };
        // A map has no null key, so an entry whose key does not convert is left out.
        let key = key.text(&mut self.spare);
        keys.try_push(key).map_err(|misfit| Fault::misfit(misfit, key, &keys.data_type))?;
        let outcome = self.value(value, values);
        entries.close();
        outcome
    }
}

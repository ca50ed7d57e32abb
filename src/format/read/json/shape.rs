//! Infers the columns of JSON records.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use indexmap::IndexMap;

use super::tape::{Kind, Node, Tape};
use super::{Fault, Framing, Settings};
use crate::format::read::MAX_FIELDS;
use crate::format::read::blocks::Sample;
use crate::format::read::column::Spelling;
use crate::format::read::guess::InferredType;
use crate::format::read::number::Separator;
use crate::format::read::types::list_of;
use crate::{Error, Result};

/// Below this depth a value is inferred as its JSON text, which keeps types shallow enough to plan.
const TYPED_DEPTH: usize = 16;

/// What has been seen at one place of the records. Where kinds clash, the values are read as text.
#[derive(Default)]
pub struct Shape {
    bare: InferredType,
    quoted: InferredType,
    items: Option<Box<Shape>>,
    members: Option<IndexMap<String, Shape>>,
}

impl Shape {
    pub fn add_sample(
        &mut self,
        settings: Settings,
        sample: &Sample,
        spelling: &Spelling,
        file: &str,
    ) -> Result<()> {
        let (mut tape, mut spare) = (Tape::default(), Vec::new());
        Framing::of(&sample.text).each(&sample.text, sample.ended, |line, record| {
            match tape.parse(record).map_err(Fault::new).and_then(|record| settings.rows(record)) {
                Ok(rows) => {
                    rows.into_iter().flatten().try_for_each(|(_, row)| self.add(row, 0, spelling, &mut spare))
                }
                // Reading reports it, unless there are no columns to read.
                Err(_) if settings.skips || self.members.is_some() || record.trim_ascii() == b"null" => {
                    Ok(())
                }
                Err(fault) => Err(Error::failed(fault.cause).at(format!("{file}:{}", line + 1))),
            }
        })
    }

    fn add(&mut self, node: Node, depth: usize, spelling: &Spelling, spare: &mut Vec<u8>) -> Result<()> {
        match node.kind() {
            Kind::Null => {}
            Kind::Boolean => self.bare = self.bare.merge(InferredType::Boolean),
            Kind::Number => {
                self.bare = self.bare.merge(InferredType::of_number(node.written(), Separator::Point))
            }
            Kind::String if self.quoted == InferredType::Text => {}
            Kind::String => {
                let text = node.text(spare);
                let guess = match InferredType::of(text, spelling) {
                    // No option could settle the order of day and month, so only ISO dates count.
                    InferredType::Date | InferredType::Timestamp { .. } if text.get(4) != Some(&b'-') => {
                        InferredType::Text
                    }
                    guess => guess,
                };
                self.quoted = self.quoted.merge(guess);
            }
            _ if depth == TYPED_DEPTH => self.bare = InferredType::Text,
            Kind::Array => {
                let items = self.items.get_or_insert_default();
                node.children().try_for_each(|item| items.add(item, depth + 1, spelling, spare))?;
            }
            Kind::Object => {
                let members = self.members.get_or_insert_default();
                for (key, value) in node.entries() {
                    let key = String::from_utf8_lossy(key.text(spare)).into_owned();
                    members.entry(key).or_default().add(value, depth + 1, spelling, spare)?;
                    if members.len() > MAX_FIELDS {
                        let error =
                            Error::failed(format!("an object has more than the limit of {MAX_FIELDS} keys"));
                        return Err(error.help("declare the table's columns, with this one as a MAP"));
                    }
                }
            }
        }
        Ok(())
    }

    pub fn fields(&self, zone: &Arc<str>) -> Fields {
        self.members
            .iter()
            .flatten()
            .map(|(name, shape)| Field::new(name, shape.data_type(zone), true))
            .collect()
    }

    fn data_type(&self, zone: &Arc<str>) -> DataType {
        let scalar = match (self.bare, self.quoted) {
            // Numbers in quotes are numbers only beside bare ones.
            (
                InferredType::Unknown,
                InferredType::Boolean
                | InferredType::Integer
                | InferredType::LongInteger
                | InferredType::Double,
            ) => InferredType::Text,
            (bare, quoted) => bare.merge(quoted),
        };
        match (scalar, &self.items, &self.members) {
            (_, None, None) => scalar.data_type(zone),
            (InferredType::Unknown, Some(items), None) => list_of(items.data_type(zone)),
            (InferredType::Unknown, None, Some(members)) if !members.is_empty() => {
                DataType::Struct(self.fields(zone))
            }
            _ => DataType::Utf8View,
        }
    }
}

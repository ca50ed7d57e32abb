//! Writes rows as JSON objects, or as change events.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, MapArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Fields, Schema};

use super::envelope::JsonEnvelope;
use crate::chunk::Chunk;
use crate::format::line_encoder::{RowEncoder, RowWriter};
use crate::format::text::format::RowEncoderSpec;
use crate::format::text::read::charset::is_unset_or_utf8;
use crate::format::text::read::table::boolean_option;
use crate::format::text::write::datetime::Notation;
use crate::format::text::write::scalar::{
    ValueWriter, canonical, into_row_writer, scalar_writer, with_null_text,
};
use crate::{Error, Result};

/// The encoder for a table's rows in `json` or one of its change formats.
pub fn new_row_encoder(spec: RowEncoderSpec<'_>) -> Result<Arc<dyn RowEncoder>> {
    let RowEncoderSpec { properties, options, .. } = spec;
    let notation = options.get_parsed(&properties.option_key("timestamp-format.standard"), parse_notation)?;
    let encoding_key = properties.encoding_option;
    if !is_unset_or_utf8(options, encoding_key) {
        return Err(Error::unsupported(format!("writing with a '{encoding_key}' other than UTF-8"))
            .near(encoding_key));
    }
    let omits_nulls = boolean_option(options, &properties.option_key("encode.ignore-null-fields"))?;
    let json = JsonEncoder {
        notation: notation.unwrap_or(Notation::Sql),
        omits_nulls: omits_nulls.unwrap_or(false),
    };
    let (addition, retraction) = match JsonEnvelope::of_format(properties.name) {
        JsonEnvelope::None => return Ok(Arc::new(json)),
        JsonEnvelope::Debezium => (
            EventTemplate { prefix: r#"{"before":null,"after":"#, suffix: r#","op":"c"}"# },
            EventTemplate { prefix: r#"{"before":"#, suffix: r#","after":null,"op":"d"}"# },
        ),
        JsonEnvelope::Canal => (
            EventTemplate { prefix: r#"{"data":["#, suffix: r#"],"type":"INSERT"}"# },
            EventTemplate { prefix: r#"{"data":["#, suffix: r#"],"type":"DELETE"}"# },
        ),
        JsonEnvelope::Maxwell => (
            EventTemplate { prefix: r#"{"data":"#, suffix: r#","type":"insert"}"# },
            EventTemplate { prefix: r#"{"data":"#, suffix: r#","type":"delete"}"# },
        ),
    };
    Ok(Arc::new(ChangeEventEncoder { json, addition, retraction }))
}

fn parse_notation(standard: &str) -> Result<Notation> {
    match standard.to_uppercase().as_str() {
        "SQL" => Ok(Notation::Sql),
        "ISO-8601" => Ok(Notation::Iso),
        _ => Err(Error::invalid(format!("'{standard}' is neither SQL nor ISO-8601"))),
    }
}

/// Writes rows and values as JSON, with no white space.
#[derive(Clone, Copy, Debug)]
pub struct JsonEncoder {
    notation: Notation,
    /// Whether an object leaves out the keys whose values are null.
    omits_nulls: bool,
}

/// Writes one key of an object, and its value.
struct MemberWriter {
    /// The key in quotes, and a colon.
    prefix: Vec<u8>,
    /// The rows in which the member is left out, as the nulls of this buffer.
    omitted: Option<NullBuffer>,
    write_value: ValueWriter,
}

impl JsonEncoder {
    /// An encoder that writes nulls too.
    pub fn with_notation(notation: Notation) -> Self {
        Self { notation, omits_nulls: false }
    }

    /// Builds the writer of one object for each row of `columns`, with the names of `fields` as its keys.
    pub fn object_writer(self, fields: &Fields, columns: &[ArrayRef]) -> Result<ValueWriter> {
        let mut members = Vec::new();
        for (field, column) in fields.iter().zip(columns) {
            let mut prefix = Vec::new();
            write_string(field.name().as_bytes(), &mut prefix);
            prefix.push(b':');
            let omitted = if self.omits_nulls { column.logical_nulls() } else { None };
            members.push(MemberWriter { prefix, omitted, write_value: self.value_writer(column)? });
        }
        Ok(Box::new(move |row, out| {
            out.push(b'{');
            for member in &members {
                if member.omitted.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                    out.extend_from_slice(&member.prefix);
                    (member.write_value)(row, out);
                    out.push(b',');
                }
            }
            close_sequence(b'}', out);
        }))
    }

    /// Builds the writer for a column of any type.
    pub fn value_writer(self, column: &ArrayRef) -> Result<ValueWriter> {
        let column = &canonical(column)?;
        let write_value: ValueWriter = match column.data_type() {
            DataType::Utf8View => {
                let strings = column.as_string_view().clone();
                Box::new(move |row, out| write_string(strings.value(row).as_bytes(), out))
            }
            DataType::Struct(fields) => self.object_writer(fields, column.as_struct().columns())?,
            DataType::List(_) => {
                let list = column.as_list::<i32>();
                sequence_writer(b'[', b']', list.offsets().clone(), self.value_writer(list.values())?)
            }
            DataType::Map(..) => self.map_writer(column.as_map())?,
            DataType::Float32 | DataType::Float64 => {
                let write_number = scalar_writer(column, self.notation)?;
                Box::new(move |row, out| {
                    let start = out.len();
                    write_number(row, out);
                    // NaN and the infinities are not JSON numbers, so they become strings.
                    if !out.last().is_some_and(u8::is_ascii_digit) {
                        out.insert(start, b'"');
                        out.push(b'"');
                    }
                })
            }
            other if other.is_numeric() || *other == DataType::Boolean => {
                scalar_writer(column, self.notation)?
            }
            // Dates, times and base64 need quotes, but no escapes.
            _ => {
                let write_text = scalar_writer(column, self.notation)?;
                Box::new(move |row, out| {
                    out.push(b'"');
                    write_text(row, out);
                    out.push(b'"');
                })
            }
        };
        Ok(with_null_text(column, b"null", write_value))
    }

    /// A map is written as an object. A key that is not a string becomes the string of its JSON text.
    fn map_writer(self, map: &MapArray) -> Result<ValueWriter> {
        let write_key = self.value_writer(map.keys())?;
        let write_value = self.value_writer(map.values())?;
        let write_entry = move |entry, out: &mut Vec<u8>| {
            let start = out.len();
            write_key(entry, out);
            if out.get(start) != Some(&b'"') {
                let key = out.split_off(start);
                write_string(&key, out);
            }
            out.push(b':');
            write_value(entry, out);
        };
        Ok(sequence_writer(b'{', b'}', map.offsets().clone(), Box::new(write_entry)))
    }
}

impl RowEncoder for JsonEncoder {
    fn row_writer<'a>(&'a self, schema: &Schema, chunk: &'a Chunk) -> Result<RowWriter<'a>> {
        Ok(into_row_writer(self.object_writer(schema.fields(), chunk.batch.columns())?))
    }
}

/// Writes each row as a change event. As in Flink, an update becomes a delete and an insert.
#[derive(Debug)]
struct ChangeEventEncoder {
    json: JsonEncoder,
    addition: EventTemplate,
    retraction: EventTemplate,
}

/// The text of a change event around its row.
#[derive(Debug)]
struct EventTemplate {
    prefix: &'static str,
    suffix: &'static str,
}

impl RowEncoder for ChangeEventEncoder {
    fn row_writer<'a>(&'a self, schema: &Schema, chunk: &'a Chunk) -> Result<RowWriter<'a>> {
        let write_object = self.json.object_writer(schema.fields(), chunk.batch.columns())?;
        Ok(Box::new(move |row, out| {
            let template = if chunk.row_kind(row).is_addition() { &self.addition } else { &self.retraction };
            out.extend_from_slice(template.prefix.as_bytes());
            write_object(row, out);
            out.extend_from_slice(template.suffix.as_bytes());
            Ok(())
        }))
    }
}

/// Builds the writer of each row's items, which `offsets` delimit, between two brackets.
fn sequence_writer(
    opening: u8,
    closing: u8,
    offsets: OffsetBuffer<i32>,
    write_item: ValueWriter,
) -> ValueWriter {
    Box::new(move |row, out| {
        out.push(opening);
        for index in offsets[row]..offsets[row + 1] {
            write_item(index as usize, out);
            out.push(b',');
        }
        close_sequence(closing, out);
    })
}

/// Ends an array or object in which every item, including the last, was followed by a comma.
fn close_sequence(bracket: u8, out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

/// Appends a string in quotes, with the escapes that JSON requires.
fn write_string(text: &[u8], out: &mut Vec<u8>) {
    const HEX_DIGITS: &[u8; 16] = b"0123456789abcdef";
    let needs_escape = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    // Unlike `any`, a fold has no early exit, so the compiler vectorizes it.
    let has_escapes = text.iter().fold(false, |found, &byte| found | needs_escape(byte));
    out.push(b'"');
    if has_escapes {
        for &byte in text {
            match byte {
                b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
                b'\n' => out.extend_from_slice(b"\\n"),
                b'\r' => out.extend_from_slice(b"\\r"),
                b'\t' => out.extend_from_slice(b"\\t"),
                0..b' ' => {
                    out.extend_from_slice(b"\\u00");
                    out.push(HEX_DIGITS[usize::from(byte >> 4)]);
                    out.push(HEX_DIGITS[usize::from(byte & 0xf)]);
                }
                _ => out.push(byte),
            }
        }
    } else {
        out.extend_from_slice(text);
    }
    out.push(b'"');
}

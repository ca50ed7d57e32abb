//! Parses the JSON of an Avro schema. `arrow-avro` keeps its own parsed schemas private.

use std::f64::consts::LOG10_2;
use std::sync::Arc;

use arrow::datatypes::{DECIMAL256_MAX_PRECISION, TimeUnit};
use foldhash::HashMap;
use serde_json::Value;

use super::types::{AvroField, AvroType};
use crate::{Error, Result};

/// How deep a schema may nest, which bounds the recursion. A union counts as a level.
const MAX_DEPTH: usize = 40;
/// How many types a schema may have, with a named type counted each time that it is used.
const MAX_TYPES: usize = 100_000;
/// The largest `fixed` type. A null takes this much memory too.
const MAX_FIXED_BYTES: u64 = 1 << 16;

/// Parses a schema that refers to no other.
pub fn parse_schema(text: &str) -> Result<AvroType> {
    SchemaParser::default().parse(text)
}

/// Parses schemas, each of which may use the named types of those before it.
#[derive(Default)]
pub struct SchemaParser {
    /// The named types by their full names. A record is `None` while its fields are parsed.
    named_types: HashMap<String, Option<AvroType>>,
}

impl SchemaParser {
    pub fn parse(&mut self, text: &str) -> Result<AvroType> {
        let json =
            serde_json::from_str(text).map_err(|error| malformed(format!("it is not JSON: {error}")))?;
        let avro_type = self.parse_type(&json, "")?;
        check_size(&avro_type, 0, &mut 0)?;
        Ok(avro_type)
    }

    /// `namespace` is that of the enclosing named type.
    fn parse_type(&mut self, json: &Value, namespace: &str) -> Result<AvroType> {
        if let Value::String(name) = json {
            return self.resolve_name(name, namespace);
        }
        if let Value::Array(branches) = json {
            return self.parse_union(branches, namespace);
        }
        let kind = attribute(json, "type")?;
        Ok(match kind.as_str() {
            Some("record" | "error" | "enum" | "fixed") => self.parse_named_type(json, namespace)?,
            Some("array") => AvroType::Array(self.parse_type(attribute(json, "items")?, namespace)?.into()),
            Some("map") => AvroType::Map(self.parse_type(attribute(json, "values")?, namespace)?.into()),
            _ => with_logical_type(self.parse_type(kind, namespace)?, json),
        })
    }

    fn resolve_name(&self, name: &str, namespace: &str) -> Result<AvroType> {
        use AvroType::*;
        let primitives = [Null, Boolean, Int, Long, Float, Double, Bytes, String];
        if let Some(primitive) = primitives.into_iter().find(|primitive| primitive.name() == name) {
            return Ok(primitive);
        }
        match self.named_types.get(&full_name(name, namespace)).or_else(|| self.named_types.get(name)) {
            Some(Some(named_type)) => Ok(named_type.clone()),
            Some(None) => Err(Error::unsupported(format!("the recursive Avro record {name}"))),
            None => Err(malformed(format!("it does not define the type {name}"))),
        }
    }

    fn parse_union(&mut self, branches: &[Value], namespace: &str) -> Result<AvroType> {
        let branches: Arc<[AvroType]> =
            branches.iter().map(|branch| self.parse_type(branch, namespace)).collect::<Result<_>>()?;
        if branches.is_empty() || branches.iter().any(|branch| matches!(branch, AvroType::Union(_))) {
            return Err(malformed("a union is empty, or has a union as a branch"));
        }
        Ok(AvroType::Union(branches))
    }

    /// Parses a record, an enum or a fixed type, and remembers it by its name.
    fn parse_named_type(&mut self, json: &Value, outer_namespace: &str) -> Result<AvroType> {
        let name =
            full_name(string_attribute(json, "name")?, json["namespace"].as_str().unwrap_or(outer_namespace));
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let named_type = match json["type"].as_str() {
            Some("enum") => match strings(&json["symbols"]) {
                symbols if symbols.is_empty() => {
                    return Err(malformed(format!("the enum {name} has no symbols")));
                }
                symbols => AvroType::Enum(symbols.into()),
            },
            Some("fixed") => match json["size"].as_u64() {
                Some(size @ 1..=MAX_FIXED_BYTES) => with_logical_type(AvroType::Fixed(size as usize), json),
                _ => return Err(malformed(format!("the size of {name} is not from 1 to {MAX_FIXED_BYTES}"))),
            },
            _ => {
                self.named_types.insert(name.clone(), None);
                let fields = json["fields"].as_array();
                let fields =
                    fields.ok_or_else(|| malformed(format!("the record {name} has no \"fields\"")))?;
                let fields = fields.iter().map(|field| self.parse_field(field, namespace));
                AvroType::Record(fields.collect::<Result<_>>()?)
            }
        };
        check_size(&named_type, 0, &mut 0)?;
        self.named_types.insert(name, Some(named_type.clone()));
        Ok(named_type)
    }

    fn parse_field(&mut self, json: &Value, namespace: &str) -> Result<AvroField> {
        Ok(AvroField {
            name: string_attribute(json, "name")?.to_owned(),
            avro_type: self.parse_type(attribute(json, "type")?, namespace)?,
            aliases: strings(&json["aliases"]),
            default: json.get("default").cloned(),
        })
    }
}

fn malformed(problem: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot read the Avro schema: {problem}"))
}

fn attribute<'a>(json: &'a Value, key: &str) -> Result<&'a Value> {
    json.get(key).ok_or_else(|| malformed(format!("a type or field has no \"{key}\"")))
}

fn string_attribute<'a>(json: &'a Value, key: &str) -> Result<&'a str> {
    attribute(json, key)?.as_str().ok_or_else(|| malformed(format!("a \"{key}\" is not a string")))
}

/// The items of an array of strings. Anything else has none.
fn strings(json: &Value) -> Vec<String> {
    serde_json::from_value(json.clone()).unwrap_or_default()
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }
}

/// Applies the logical type in `json` to the type that stores it. As Avro prescribes, one that is unknown or does not
/// fit is ignored. Debezium marks its dates and times by a `connect.name` instead.
fn with_logical_type(stored: AvroType, json: &Value) -> AvroType {
    use AvroType::{Bytes, Fixed, Int, Long};
    use TimeUnit::{Microsecond, Millisecond, Nanosecond};
    let instant = |unit| AvroType::Timestamp { unit, is_local: false };
    let local = |unit| AvroType::Timestamp { unit, is_local: true };
    let Some(logical_type) = json["logicalType"].as_str().or(json["connect.name"].as_str()) else {
        return stored;
    };
    match (&stored, logical_type) {
        (Bytes, "decimal") => decimal_type(json, None).unwrap_or(stored),
        (Fixed(size), "decimal") => decimal_type(json, Some(*size)).unwrap_or(stored),
        (Int, "date" | "io.debezium.time.Date") => AvroType::Date,
        (Int, "time-millis" | "io.debezium.time.Time") => AvroType::TimeMillis,
        (Long, "time-micros" | "io.debezium.time.MicroTime") => AvroType::TimeMicros,
        (Long, "timestamp-millis") => instant(Millisecond),
        (Long, "timestamp-micros") => instant(Microsecond),
        (Long, "timestamp-nanos") => instant(Nanosecond),
        (Long, "local-timestamp-millis" | "io.debezium.time.Timestamp") => local(Millisecond),
        (Long, "local-timestamp-micros" | "io.debezium.time.MicroTimestamp") => local(Microsecond),
        (Long, "local-timestamp-nanos" | "io.debezium.time.NanoTimestamp") => local(Nanosecond),
        _ => stored,
    }
}

/// `None` if the attributes are invalid. The precision is lowered to what the fixed type and Arrow can hold.
fn decimal_type(json: &Value, fixed_size: Option<usize>) -> Option<AvroType> {
    let stored_digits = fixed_size.map_or(u64::MAX, |size| ((8 * size - 1) as f64 * LOG10_2) as u64);
    let precision = json["precision"].as_u64()?.min(stored_digits).min(DECIMAL256_MAX_PRECISION.into());
    let scale = json.get("scale").map_or(Some(0), Value::as_u64)?;
    if precision == 0 || scale > precision {
        return None;
    }
    Some(AvroType::Decimal { precision: precision as u8, scale: scale as i8, fixed_size })
}

/// Fails if a type at this `depth` passes the limits. `type_count` counts the types that have been visited.
fn check_size(avro_type: &AvroType, depth: usize, type_count: &mut usize) -> Result<()> {
    *type_count += 1;
    if depth > MAX_DEPTH || *type_count > MAX_TYPES {
        return Err(malformed(format!(
            "it nests deeper than {MAX_DEPTH} levels, or has over {MAX_TYPES} types"
        )));
    }
    let mut check_nested = |nested: &AvroType| check_size(nested, depth + 1, type_count);
    match avro_type {
        AvroType::Array(items) | AvroType::Map(items) => check_nested(items),
        AvroType::Record(fields) => fields.iter().try_for_each(|field| check_nested(&field.avro_type)),
        AvroType::Union(branches) => branches.iter().try_for_each(check_nested),
        _ => Ok(()),
    }
}

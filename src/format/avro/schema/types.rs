//! The types of an Avro schema, with every reference to a named type resolved.

use std::sync::Arc;

use arrow::datatypes::TimeUnit;
use serde_json::{Value, json};

/// An Avro type. Records, enums and fixed types have no names here, because only fields are matched by name.
#[derive(Clone, Debug, PartialEq)]
pub enum AvroType {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum(Arc<[String]>),
    /// It is stored as `bytes`, or as a `fixed` of `fixed_size`.
    Decimal {
        precision: u8,
        scale: i8,
        fixed_size: Option<usize>,
    },
    Date,
    TimeMillis,
    TimeMicros,
    /// A local timestamp is a reading of a clock. Any other is an instant.
    Timestamp {
        unit: TimeUnit,
        is_local: bool,
    },
    Array(Arc<AvroType>),
    Map(Arc<AvroType>),
    Record(Arc<[AvroField]>),
    /// No branch is itself a union.
    Union(Arc<[AvroType]>),
}

/// One field of a record.
#[derive(Clone, Debug, PartialEq)]
pub struct AvroField {
    pub name: String,
    pub avro_type: AvroType,
    /// The names that the field had in older schemas.
    pub aliases: Vec<String>,
    /// The value, in Avro's JSON form, that a reader gives the field if the writer's schema lacks it.
    pub default: Option<Value>,
}

impl AvroField {
    pub fn new(name: &str, avro_type: AvroType) -> Self {
        Self { name: name.to_owned(), avro_type, aliases: Vec::new(), default: None }
    }
}

impl AvroType {
    /// The other branch of a union of null and one type. Any other type is returned as it is.
    pub fn without_null(&self) -> &Self {
        match self.branches() {
            [Self::Null, other] | [other, Self::Null] => other,
            _ => self,
        }
    }

    /// The branches of a union, or else the type itself.
    pub fn branches(&self) -> &[Self] {
        match self {
            Self::Union(branches) => branches,
            other => std::slice::from_ref(other),
        }
    }

    /// Whether the type is a record, or a union that has one.
    pub fn holds_records(&self) -> bool {
        self.branches().iter().any(|branch| matches!(branch, Self::Record(_)))
    }

    /// The field `name` of a record, which may be in a union with null.
    pub fn field(&self, name: &str) -> Option<&AvroField> {
        let Self::Record(fields) = self.without_null() else { return None };
        fields.iter().find(|field| field.name == name)
    }

    /// The type of the items of an array or the values of a map, which may be in a union with null.
    pub fn item_type(&self) -> Option<&Self> {
        match self.without_null() {
            Self::Array(items) | Self::Map(items) => Some(items),
            _ => None,
        }
    }

    /// What Avro calls the type, for messages and schemas: its logical type, or else its kind.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Int => "int",
            Self::Long => "long",
            Self::Float => "float",
            Self::Double => "double",
            Self::Bytes => "bytes",
            Self::String => "string",
            Self::Fixed(_) => "fixed",
            Self::Enum(_) => "enum",
            Self::Decimal { .. } => "decimal",
            Self::Date => "date",
            Self::TimeMillis => "time-millis",
            Self::TimeMicros => "time-micros",
            Self::Timestamp { unit: TimeUnit::Nanosecond, is_local: true } => "local-timestamp-nanos",
            Self::Timestamp { unit: TimeUnit::Microsecond, is_local: true } => "local-timestamp-micros",
            Self::Timestamp { is_local: true, .. } => "local-timestamp-millis",
            Self::Timestamp { unit: TimeUnit::Nanosecond, .. } => "timestamp-nanos",
            Self::Timestamp { unit: TimeUnit::Microsecond, .. } => "timestamp-micros",
            Self::Timestamp { .. } => "timestamp-millis",
            Self::Array(_) => "array",
            Self::Map(_) => "map",
            Self::Record(_) => "record",
            Self::Union(_) => "union",
        }
    }

    /// The type as a schema that refers to no other. Its named types are numbered.
    pub fn to_json(&self) -> Value {
        self.to_json_numbering(&mut 0)
    }

    /// `type_count` is the number of the types that have been written so far.
    fn to_json_numbering(&self, type_count: &mut usize) -> Value {
        *type_count += 1;
        let name = format!("type{type_count}");
        match self {
            Self::Fixed(size) => json!({"type": "fixed", "name": name, "size": size}),
            Self::Enum(symbols) => json!({"type": "enum", "name": name, "symbols": symbols}),
            Self::Decimal { precision, scale, fixed_size: None } => {
                json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
            }
            Self::Decimal { precision, scale, fixed_size: Some(size) } => json!({
                "type": "fixed", "name": name, "size": size,
                "logicalType": "decimal", "precision": precision, "scale": scale,
            }),
            Self::Date | Self::TimeMillis => json!({"type": "int", "logicalType": self.name()}),
            Self::TimeMicros | Self::Timestamp { .. } => json!({"type": "long", "logicalType": self.name()}),
            Self::Array(items) => json!({"type": "array", "items": items.to_json_numbering(type_count)}),
            Self::Map(values) => json!({"type": "map", "values": values.to_json_numbering(type_count)}),
            Self::Record(fields) => {
                let fields: Vec<Value> = fields.iter().map(|field| field_json(field, type_count)).collect();
                json!({"type": "record", "name": name, "fields": fields})
            }
            Self::Union(branches) => {
                branches.iter().map(|branch| branch.to_json_numbering(type_count)).collect()
            }
            primitive => primitive.name().into(),
        }
    }
}

fn field_json(field: &AvroField, type_count: &mut usize) -> Value {
    let mut json = json!({"name": field.name, "type": field.avro_type.to_json_numbering(type_count)});
    if !field.aliases.is_empty() {
        json["aliases"] = json!(field.aliases);
    }
    if let Some(default) = &field.default {
        json["default"] = default.clone();
    }
    json
}

//! Maps a table's columns to an Avro schema and back, with the types and record names that Flink uses.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use foldhash::HashSet;
use serde_json::{Value, json};

use super::types::{AvroField, AvroType};
use crate::format::not_null::{ARRAY_ELEMENT_STEP, MAP_VALUE_STEP, NotNullFields};
use crate::format::schema::{MAX_DECIMAL_DIGITS, common_type, list_data_type};
use crate::function::types::{map_data_type, sql_name};
use crate::{Error, Result};

/// Flink's name for the outermost record. A nested record has the name of its parent, `_`, and the name of its field.
const RECORD_NAME: &str = "record";
const RECORD_NAMESPACE: &str = "org.apache.flink.avro.generated";

/// Which Avro type stands for `TIMESTAMP`. `TIMESTAMP_LTZ` is always written as an instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimestampMapping {
    /// Avro's instants, taken as times in UTC. This is Flink's default.
    Legacy,
    /// Avro's local timestamps.
    Local,
}

/// What one Avro record stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordMeaning {
    Row,
    /// A Debezium change event, with the fields `before`, `after` and `op`.
    ChangeEvent,
}

/// Derives the JSON of a table's Avro schema.
pub struct SchemaDerivation<'a> {
    timestamps: TimestampMapping,
    not_null: &'a NotNullFields,
    /// The path of the type that is being derived, in the form of [`NotNullFields`].
    path: Vec<String>,
    record_names: HashSet<String>,
}

impl<'a> SchemaDerivation<'a> {
    pub fn new(timestamps: TimestampMapping, not_null: &'a NotNullFields) -> Self {
        Self { timestamps, not_null, path: Vec::new(), record_names: HashSet::default() }
    }

    pub fn derive(mut self, columns: &Fields, meaning: RecordMeaning) -> Result<Value> {
        if meaning == RecordMeaning::Row {
            let mut record = self.record(columns, RECORD_NAME)?;
            record["namespace"] = RECORD_NAMESPACE.into();
            return Ok(record);
        }
        let fields = [
            field_json("before", nullable(self.record(columns, &format!("{RECORD_NAME}_before"))?)),
            field_json("after", nullable(self.record(columns, &format!("{RECORD_NAME}_after"))?)),
            field_json("op", nullable("string".into())),
        ];
        Ok(nullable(
            json!({"type": "record", "name": RECORD_NAME, "namespace": RECORD_NAMESPACE, "fields": fields}),
        ))
    }

    fn record(&mut self, fields: &Fields, name: &str) -> Result<Value> {
        // The field `b` of a row `a` and a column `a_b` would give their records one name.
        let mut unique_name = name.to_owned();
        while !self.record_names.insert(unique_name.clone()) {
            unique_name.push('_');
        }
        let mut avro_fields = Vec::new();
        for field in fields {
            let record_name = format!("{unique_name}_{}", field.name());
            avro_fields
                .push(field_json(field.name(), self.nested(field.name(), field.data_type(), &record_name)?));
        }
        Ok(json!({"type": "record", "name": unique_name, "fields": avro_fields}))
    }

    /// The schema of the type that lies one `step` further down the path.
    fn nested(&mut self, step: &str, data_type: &DataType, record_name: &str) -> Result<Value> {
        self.path.push(step.to_owned());
        let schema = match data_type {
            DataType::Struct(fields) => self.record(fields, record_name)?,
            DataType::List(item) => {
                json!({"type": "array", "items": self.nested(ARRAY_ELEMENT_STEP, item.data_type(), record_name)?})
            }
            DataType::Map(entries, _)
                if let DataType::Struct(fields) = entries.data_type()
                    && *fields[0].data_type() == DataType::Utf8View =>
            {
                json!({"type": "map", "values": self.nested(MAP_VALUE_STEP, fields[1].data_type(), record_name)?})
            }
            scalar => self.scalar(scalar)?.to_json(),
        };
        let is_nullable = !self.not_null.0.contains(&self.path) && *data_type != DataType::Null;
        self.path.pop();
        Ok(if is_nullable { nullable(schema) } else { schema })
    }

    fn scalar(&self, data_type: &DataType) -> Result<AvroType> {
        Ok(match data_type {
            DataType::Null => AvroType::Null,
            DataType::Boolean => AvroType::Boolean,
            DataType::Int8 | DataType::Int16 | DataType::Int32 => AvroType::Int,
            DataType::Int64 => AvroType::Long,
            DataType::Float32 => AvroType::Float,
            DataType::Float64 => AvroType::Double,
            DataType::Utf8View => AvroType::String,
            DataType::BinaryView => AvroType::Bytes,
            DataType::Decimal128(precision, scale @ 0..) => {
                AvroType::Decimal { precision: *precision, scale: *scale, fixed_size: None }
            }
            DataType::Date32 => AvroType::Date,
            DataType::Time32(_) => AvroType::TimeMillis,
            DataType::Time64(TimeUnit::Microsecond) => AvroType::TimeMicros,
            DataType::Timestamp(unit, zone) => AvroType::Timestamp {
                unit: TimeUnit::Millisecond.max(*unit),
                is_local: zone.is_none() && self.timestamps == TimestampMapping::Local,
            },
            other => {
                let message =
                    format!("the column {} is {}, which Avro lacks", self.path.join("."), sql_name(other));
                let help = match other {
                    DataType::Map(..) => "give the map STRING keys",
                    DataType::Time64(_) => "declare it as TIME(6)",
                    _ => "cast it to another type",
                };
                return Err(Error::invalid(message).help(help).near(&self.path[0]));
            }
        })
    }
}

fn nullable(schema: Value) -> Value {
    json!(["null", schema])
}

/// A field whose type is a union with null has the default null.
fn field_json(name: &str, schema: Value) -> Value {
    if schema.is_array() {
        json!({"name": name, "type": schema, "default": null})
    } else {
        json!({"name": name, "type": schema})
    }
}

/// Finds the SQL types that hold the values of Avro types.
pub struct ColumnMapping<'a> {
    pub timestamps: TimestampMapping,
    /// The session's time zone.
    pub zone: &'a Arc<str>,
}

impl ColumnMapping<'_> {
    /// The columns of rows of this type. A type that is no record gives one column, named `lone_column`.
    pub fn columns(&self, row_type: &AvroType, lone_column: &str) -> Result<Fields> {
        if !row_type.holds_records() {
            return self.fields(&[AvroField::new(lone_column, row_type.clone())]);
        }
        match self.data_type(row_type)? {
            DataType::Struct(fields) => Ok(fields),
            _ => Err(Error::internal("records have a type other than ROW")),
        }
    }

    fn fields(&self, fields: &[AvroField]) -> Result<Fields> {
        let to_field = |field: &AvroField| {
            let data_type = self.data_type(&field.avro_type);
            let data_type = data_type.map_err(|error| error.with_prefix(format!("field {}", field.name)))?;
            Ok(Field::new(&field.name, data_type, true))
        };
        fields.iter().map(to_field).collect()
    }

    pub fn data_type(&self, avro_type: &AvroType) -> Result<DataType> {
        Ok(match avro_type {
            AvroType::Boolean => DataType::Boolean,
            AvroType::Int => DataType::Int32,
            AvroType::Long => DataType::Int64,
            AvroType::Float => DataType::Float32,
            AvroType::Double => DataType::Float64,
            AvroType::Bytes | AvroType::Fixed(_) => DataType::BinaryView,
            AvroType::Null | AvroType::String | AvroType::Enum(_) => DataType::Utf8View,
            AvroType::Decimal { precision, scale, .. } => DataType::Decimal128(
                MAX_DECIMAL_DIGITS.min(*precision),
                MAX_DECIMAL_DIGITS.cast_signed().min(*scale),
            ),
            AvroType::Date => DataType::Date32,
            AvroType::TimeMillis => DataType::Time32(TimeUnit::Millisecond),
            AvroType::TimeMicros => DataType::Time64(TimeUnit::Microsecond),
            AvroType::Timestamp { unit, is_local: false } if self.timestamps == TimestampMapping::Local => {
                DataType::Timestamp(*unit, Some(self.zone.clone()))
            }
            AvroType::Timestamp { unit, .. } => DataType::Timestamp(*unit, None),
            AvroType::Array(items) => list_data_type(self.data_type(items)?),
            AvroType::Map(values) => map_data_type(DataType::Utf8View, self.data_type(values)?),
            AvroType::Record(fields) => DataType::Struct(self.fields(fields)?),
            AvroType::Union(branches) => self.union_type(branches)?,
        })
    }

    /// The one type that holds the values of every branch.
    fn union_type(&self, branches: &[AvroType]) -> Result<DataType> {
        let mut merged = DataType::Null;
        for branch in branches.iter().filter(|branch| **branch != AvroType::Null) {
            let branch_type = self.data_type(branch)?;
            merged = common_type(&merged, &branch_type).ok_or_else(|| {
                Error::unsupported(format!("a union of {} and {}", sql_name(&merged), sql_name(&branch_type)))
                    .help("declare the table's columns, without this field")
            })?;
        }
        if merged == DataType::Null { self.data_type(&AvroType::Null) } else { Ok(merged) }
    }
}

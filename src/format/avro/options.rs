//! The options that all the Avro formats share, and the schema with which a table's rows are written.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::Fields;
use regex::Regex;

use super::schema::mapping::{ColumnMapping, RecordMeaning, SchemaDerivation, TimestampMapping};
use super::schema::parser::parse_schema;
use super::schema::types::AvroType;
use crate::format::not_null::NotNullFields;
use crate::options::{Options, parse_boolean};
use crate::{Error, Result};

/// The names of the options that [`AvroOptions`] reads, without the format's prefix.
pub const COMMON_OPTIONS: [&str; 3] = ["schema", "timestamp_mapping.legacy", "ignore-parse-errors"];

/// A schema, and its JSON as it is stored in a file or a registry.
#[derive(Clone, Debug)]
pub struct NamedSchema {
    pub json: String,
    pub avro_type: AvroType,
}

impl NamedSchema {
    fn parse(json: &str) -> Result<Self> {
        Ok(Self { json: json.to_owned(), avro_type: parse_schema(json)? })
    }
}

/// The parsed options of a table in one of the Avro formats.
#[derive(Clone, Debug)]
pub struct AvroOptions {
    /// The format's name, which starts the keys of its options.
    pub format: &'static str,
    pub meaning: RecordMeaning,
    /// The option `schema`. Rows are written with it, and it gives defaults and aliases to the rows that are read.
    pub schema: Option<NamedSchema>,
    pub skips_bad_records: bool,
    timestamps: TimestampMapping,
    not_null: NotNullFields,
}

impl AvroOptions {
    pub fn new(format: &'static str, meaning: RecordMeaning, options: &Options) -> Result<Self> {
        let key = |name: &str| format!("{format}.{name}");
        let schema = options.get_parsed(&key("schema"), NamedSchema::parse)?;
        let schema_under_old_key = options.get_parsed(&key("schema-registry.schema"), NamedSchema::parse)?;
        let is_legacy = options.get_parsed(&key("timestamp_mapping.legacy"), parse_boolean)?.unwrap_or(true);
        Ok(Self {
            format,
            meaning,
            schema: schema.or(schema_under_old_key),
            skips_bad_records: options
                .get_parsed(&key("ignore-parse-errors"), parse_boolean)?
                .unwrap_or(false),
            timestamps: if is_legacy { TimestampMapping::Legacy } else { TimestampMapping::Local },
            not_null: NotNullFields::from_options(options),
        })
    }

    /// The option `schema`, or else the schema that Flink derives from these columns.
    pub fn schema_for(&self, columns: &Fields) -> Result<NamedSchema> {
        if let Some(schema) = &self.schema {
            return Ok(schema.clone());
        }
        let json = SchemaDerivation::new(self.timestamps, &self.not_null).derive(columns, self.meaning)?;
        NamedSchema::parse(&json.to_string())
    }

    /// As [`Self::schema_for`], for a schema that other programs will read, and whose names must therefore be valid.
    pub fn published_schema(&self, columns: &Fields) -> Result<NamedSchema> {
        let schema = self.schema_for(columns)?;
        check_field_names(&schema.avro_type)?;
        Ok(schema)
    }

    /// The type of the rows in records of this `schema`.
    pub fn row_type<'a>(&self, schema: &'a AvroType) -> Result<&'a AvroType> {
        match (self.meaning, schema.field("after")) {
            (RecordMeaning::Row, _) => Ok(schema),
            (RecordMeaning::ChangeEvent, Some(after)) => Ok(&after.avro_type),
            (RecordMeaning::ChangeEvent, None) => Err(not_a_change_event()),
        }
    }

    /// The columns that hold the rows of this `schema`. If those are not records, the one column is `lone_column`.
    pub fn columns_for(&self, schema: &AvroType, zone: &Arc<str>, lone_column: &str) -> Result<Fields> {
        ColumnMapping { timestamps: self.timestamps, zone }.columns(self.row_type(schema)?, lone_column)
    }
}

pub fn not_a_change_event() -> Error {
    Error::invalid("the schema is not a Debezium change event, with the fields before, after and op")
}

fn check_field_names(avro_type: &AvroType) -> Result<()> {
    static NAME: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"^[\pL_][\pL\p{Nd}_]*$").ok());
    match avro_type {
        AvroType::Array(items) | AvroType::Map(items) => check_field_names(items),
        AvroType::Union(branches) => branches.iter().try_for_each(check_field_names),
        AvroType::Record(fields) => fields.iter().try_for_each(|field| {
            if NAME.as_ref().is_some_and(|name| !name.is_match(&field.name)) {
                return Err(Error::invalid(format!("'{}' cannot be the name of an Avro field", field.name))
                    .help("use only letters, digits and _, and start with no digit")
                    .near(&field.name));
            }
            check_field_names(&field.avro_type)
        }),
        _ => Ok(()),
    }
}

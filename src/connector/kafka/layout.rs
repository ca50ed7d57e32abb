//! Which of a table's columns are in a message's key and which in its value, and in what formats.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};

use crate::connector::TableSpec;
use crate::format::FormatKind;
use crate::options::{self, Options};
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub struct Layout {
    pub key: Option<Half>,
    pub value: Half,
    pub primary_key: Vec<usize>,
    pub upsert: bool,
}

/// The key or the value.
#[derive(Clone, Debug)]
pub struct Half {
    pub format: FormatKind,
    /// Indices into the table's physical columns.
    pub columns: Vec<usize>,
    /// Those columns, by their names in the message.
    pub schema: SchemaRef,
    /// The format's options, each starting with the format's name.
    pub options: Options,
}

/// The format in the option `{prefix}format`, and that prefix, which its own options share.
type Declared = (FormatKind, &'static str);

fn formats(options: &Options) -> Result<(Option<Declared>, Declared)> {
    let declared = |prefix: &'static str| -> Result<Option<Declared>> {
        let Some(name) = options.get(&format!("{prefix}format")) else { return Ok(None) };
        match FormatKind::named(name)? {
            FormatKind::Parquet => Err(Error::unsupported("the parquet format in Kafka messages").near(name)),
            format => Ok(Some((format, prefix))),
        }
    };
    match (declared("")?, declared("value.")?) {
        (Some(value), None) | (None, Some(value)) => Ok((declared("key.")?, value)),
        _ => Err(Error::invalid("a Kafka table needs exactly one of 'format' and 'value.format'")),
    }
}

pub fn format_options(table: &TableSpec) -> Result<Vec<String>> {
    let (key, value) = formats(&table.options)?;
    let keys = |(format, prefix): Declared| format.options().map(move |key| format!("{prefix}{key}"));
    Ok(key.into_iter().chain([value]).flat_map(keys).collect())
}

fn column(table: &TableSpec, name: &str) -> Result<usize> {
    let names = table.schema.fields().iter().map(|field| field.name().as_str());
    table.schema.index_of(name).map_err(|_| options::unknown_name("physical column", name, names))
}

impl Half {
    /// `strip` is taken off the front of each column's name.
    fn new(table: &TableSpec, (format, prefix): Declared, columns: Vec<usize>, strip: &str) -> Result<Self> {
        let field = |&index: &usize| {
            let field = table.schema.field(index);
            let name = field.name().strip_prefix(strip).ok_or_else(|| {
                Error::invalid(format!("the key column {} does not start with '{strip}'", field.name()))
                    .near("key.fields-prefix")
            })?;
            Ok(field.clone().with_name(name))
        };
        let schema = Arc::new(Schema::new(columns.iter().map(field).collect::<Result<Vec<_>>>()?));
        let options =
            table.options.iter().filter_map(|(key, value)| Some((key.strip_prefix(prefix)?, value)));
        let options = options.filter(|(key, _)| key.starts_with(format.name())).collect();
        Ok(Self { format, columns, schema, options })
    }
}

impl Layout {
    pub fn new(table: &TableSpec) -> Result<Self> {
        let (options, upsert) = (&table.options, super::is_upsert(table));
        let (key, value) = formats(options)?;
        let primary_key =
            table.primary_key.iter().map(|name| column(table, name)).collect::<Result<Vec<_>>>()?;
        let key_columns = match options.get("key.fields") {
            Some(names) => names.split(';').map(|name| column(table, name.trim())).collect::<Result<_>>()?,
            None if upsert => primary_key.clone(),
            None => Vec::new(),
        };
        let except_key =
            options.get_parsed("value.fields-include", |text| match text.to_uppercase().as_str() {
                "ALL" => Ok(false),
                "EXCEPT_KEY" => Ok(true),
                _ => Err(Error::invalid(format!("'{text}' is not ALL or EXCEPT_KEY"))),
            })?;
        let (except_key, prefix) = (except_key == Some(true), options.get("key.fields-prefix").unwrap_or(""));
        let is_changelog = |declared: Declared| declared.0 == FormatKind::DebeziumJson;

        let rules = [
            (!table.partitioned_by.is_empty(), "cannot be PARTITIONED BY"),
            (upsert && primary_key.is_empty(), "needs a PRIMARY KEY"),
            (upsert && is_changelog(value), "cannot have a changelog format"),
            (
                !upsert && !primary_key.is_empty() && !is_changelog(value),
                "cannot keep a PRIMARY KEY, as 'upsert-kafka' does",
            ),
            (key.is_none() && (except_key || !key_columns.is_empty()), "needs 'key.format'"),
            (key.is_some() && key_columns.is_empty(), "needs 'key.fields' for its 'key.format'"),
            (key.is_some_and(is_changelog), "cannot have a changelog format for its key"),
            (
                !prefix.is_empty() && !except_key,
                "needs 'value.fields-include' = 'EXCEPT_KEY' for its 'key.fields-prefix'",
            ),
        ];
        if let Some((_, rule)) = rules.iter().find(|(broken, _)| *broken) {
            let connector = if upsert { "upsert-kafka" } else { "kafka" };
            return Err(
                Error::invalid(format!("the {connector} table {} {rule}", table.name)).near(&table.name)
            );
        }
        let value_columns =
            (0..table.schema.fields().len()).filter(|it| !(except_key && key_columns.contains(it)));
        let value = Half::new(table, value, value_columns.collect(), "")?;
        let key = key.map(|key| Half::new(table, key, key_columns, prefix)).transpose()?;
        Ok(Self { key, value, primary_key, upsert })
    }

    /// Whether the topic is a changelog.
    pub fn updates(&self) -> bool {
        self.upsert || self.value.format == FormatKind::DebeziumJson
    }
}

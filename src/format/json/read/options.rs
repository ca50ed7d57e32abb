//! A table's options for reading `json` or one of its change formats.

use regex::bytes::Regex;

use super::debezium_values::DebeziumValues;
use crate::format::json::envelope::JsonEnvelope;
use crate::format::text::read::charset::CharsetOption;
use crate::format::text::read::table::{TextTable, boolean_option};
use crate::options::{self, Options};
use crate::{Error, Result};

/// The parsed options of a JSON table.
#[derive(Clone, Default)]
pub struct JsonReadOptions {
    pub charset: CharsetOption,
    pub envelope: JsonEnvelope,
    pub debezium_values: DebeziumValues,
    /// The databases and tables whose Canal events are read. `None` for all.
    pub database_pattern: Option<Regex>,
    pub table_pattern: Option<Regex>,
    /// Whether a key that an object lacks is an error. Otherwise its column is null.
    pub fails_on_missing_field: bool,
}

impl JsonReadOptions {
    pub fn new(table: &TextTable, options: &Options) -> Result<Self> {
        let properties = &table.properties;
        // These three of Flink's options are only validated. Whatever they say, timestamps are read in both
        // standards, and change events with and without a schema.
        boolean_option(options, &properties.option_key("decode.json-parser.enabled"))?;
        boolean_option(options, &properties.option_key("schema-include"))?;
        options.get_parsed(&properties.option_key("timestamp-format.standard"), |text| match text {
            "SQL" | "ISO-8601" => Ok(()),
            _ => Err(options::unknown_name("standard", text, ["SQL", "ISO-8601"])),
        })?;

        let fails_on_missing_field =
            boolean_option(options, &properties.option_key("fail-on-missing-field"))?.unwrap_or(false);
        if fails_on_missing_field && table.skips_bad_records {
            return Err(Error::invalid(
                "'json.fail-on-missing-field' and 'json.ignore-parse-errors' are both set",
            ));
        }
        let charset = CharsetOption::from_option(options, properties.encoding_option)?;
        Ok(Self {
            charset,
            envelope: JsonEnvelope::of_format(properties.name),
            debezium_values: DebeziumValues::from_options(options)?,
            database_pattern: options
                .get_parsed(&properties.option_key("database.include"), parse_name_pattern)?,
            table_pattern: options.get_parsed(&properties.option_key("table.include"), parse_name_pattern)?,
            fails_on_missing_field,
        })
    }
}

/// Parses a regular expression that is to match whole names.
fn parse_name_pattern(pattern: &str) -> Result<Regex> {
    Regex::new(&format!("^(?:{pattern})$"))
        .map_err(|_| Error::invalid(format!("'{pattern}' is not a regular expression")))
}

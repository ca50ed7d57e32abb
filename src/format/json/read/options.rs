//! A table's options for reading `json` or `debezium-json`.

use crate::format::text::read::charset::CharsetOption;
use crate::format::text::read::table::{TextTable, boolean_option};
use crate::options::{self, Options};
use crate::{Error, Result};

/// The parsed options of a JSON table.
#[derive(Clone, Copy, Default)]
pub struct JsonReadOptions {
    pub charset: CharsetOption,
    /// Whether records are Debezium change events. Otherwise each is one row.
    pub is_debezium: bool,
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
        Ok(Self { charset, is_debezium: properties.is_changelog, fails_on_missing_field })
    }
}

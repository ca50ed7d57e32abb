//! A table's options for reading CSV.

use std::sync::Arc;

use super::dialect::CsvDialect;
use crate::format::csv::options::{
    DEFAULT_DELIMITER, DEFAULT_QUOTE, character_option, check_delimiter, element_delimiter_option,
    escape_option,
};
use crate::format::text::read::charset::CharsetOption;
use crate::format::text::read::number::DecimalSeparator;
use crate::format::text::read::parse_options::ParseOptions;
use crate::format::text::read::table::boolean_option;
use crate::function::pattern::DatePattern;
use crate::options::Options;
use crate::{Error, Result};

/// The parsed `csv.*` options of a table. `None` means that an option is not set.
#[derive(Clone)]
pub struct CsvReadOptions {
    /// The dialect that the options give, with a comma if they set no delimiter.
    pub dialect: CsvDialect,
    /// Whether each file's delimiter is to be detected, because no option sets it.
    pub detects_delimiter: bool,
    /// Whether spaces after delimiters are to be detected, because `csv.trim-spaces` is not set.
    pub detects_padding: bool,
    pub has_header: Option<bool>,
    pub charset: CharsetOption,
    pub decimal_separator: Option<DecimalSeparator>,
    pub date_pattern: Option<Arc<DatePattern>>,
    pub null_literal: Option<Vec<u8>>,
    /// The byte between the items of an array, or the fields of a row, within one CSV field.
    pub element_delimiter: u8,
    /// Whether the spaces around an unquoted value are dropped.
    pub trims_spaces: bool,
    /// Whether an empty unquoted field is null in a `STRING` column too.
    pub empty_is_null: Option<bool>,
    /// Whether a record may end with extra fields that are blank.
    pub allows_trailing_comma: bool,
    /// Whether a record may end with any extra fields.
    pub allows_extra_fields: bool,
    /// Whether a record or header may lack columns, which are then null.
    pub allows_missing_fields: bool,
}

impl CsvReadOptions {
    pub fn new(options: &Options) -> Result<Self> {
        let delimiter = character_option(options, "csv.field-delimiter")?;
        let quote = quote_option(options)?;
        let escape = escape_option(options, quote)?;
        check_delimiter(delimiter.unwrap_or(DEFAULT_DELIMITER), quote, escape)?;
        let trims_spaces = boolean_option(options, "csv.trim-spaces")?;
        let dialect = CsvDialect {
            delimiter: delimiter.unwrap_or(DEFAULT_DELIMITER),
            quote,
            escape,
            has_comments: boolean_option(options, "csv.allow-comments")?.unwrap_or(false),
            is_padded: trims_spaces.unwrap_or(false),
        };
        Ok(Self {
            dialect,
            detects_delimiter: delimiter.is_none(),
            detects_padding: trims_spaces.is_none(),
            has_header: boolean_option(options, "csv.header")?,
            charset: CharsetOption::from_option(options, "csv.encoding")?,
            decimal_separator: options.get_parsed("csv.decimal-separator", parse_decimal_separator)?,
            date_pattern: options.get_parsed("csv.timestamp-format", DatePattern::new)?.map(Arc::new),
            null_literal: options.get("csv.null-literal").map(Vec::from),
            element_delimiter: element_delimiter_option(options)?,
            trims_spaces: trims_spaces.unwrap_or(false),
            empty_is_null: boolean_option(options, "csv.empty-string-as-null")?,
            allows_trailing_comma: boolean_option(options, "csv.allow-trailing-comma")?.unwrap_or(true),
            allows_extra_fields: boolean_option(options, "csv.ignore-trailing-unmappable")?.unwrap_or(false),
            allows_missing_fields: !boolean_option(options, "csv.fail-on-missing-columns")?.unwrap_or(true),
        })
    }

    /// `base` with the decimal separator and the date pattern of these options.
    pub fn parse_options(&self, base: &ParseOptions) -> ParseOptions {
        ParseOptions {
            decimal_separator: self.decimal_separator.unwrap_or(DecimalSeparator::Point),
            date_pattern: self.date_pattern.clone(),
            ..base.clone()
        }
    }

    /// Like [`Self::parse_options`], but accepting both decimal separators, for values whose file is not yet understood.
    pub fn lenient_parse_options(&self, base: &ParseOptions) -> ParseOptions {
        ParseOptions { decimal_separator: DecimalSeparator::Either, ..self.parse_options(base) }
    }

    /// Whether the options make a field null, whatever its column's type. They never do so for a quoted field.
    #[inline]
    pub fn is_null(&self, text: &[u8], is_quoted: bool) -> bool {
        !is_quoted
            && (self.null_literal.as_deref() == Some(text)
                || (text.is_empty() && self.empty_is_null == Some(true)))
    }
}

/// The quote character, or `None` if quoting is disabled.
fn quote_option(options: &Options) -> Result<Option<u8>> {
    let is_disabled = boolean_option(options, "csv.disable-quote-character")?.unwrap_or(false);
    let quote = character_option(options, "csv.quote-character")?;
    if !is_disabled {
        return Ok(Some(quote.unwrap_or(DEFAULT_QUOTE)));
    }
    if quote.is_some() {
        return Err(Error::invalid("'csv.quote-character' is both set and disabled"));
    }
    Ok(None)
}

fn parse_decimal_separator(text: &str) -> Result<DecimalSeparator> {
    match text {
        "." => Ok(DecimalSeparator::Point),
        "," => Ok(DecimalSeparator::Comma),
        _ => Err(Error::invalid(format!("'{text}' is not a point or a comma"))),
    }
}

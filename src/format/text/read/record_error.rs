//! What is wrong with one record of a text format, and what the user can do about it.

use arrow::datatypes::DataType;

use super::column::ColumnBuilder;
use super::parse_options::ValueError;
use super::table::TextTable;
use crate::format::warnings::DECLARE_COLUMNS;
use crate::function::types::sql_name;

/// The most bytes of a value or record that a message quotes.
const EXCERPT_BYTES: usize = 100;

/// The result of adding one value or record. The error is boxed, which keeps the result one word wide.
pub type RecordResult<T = ()> = Result<T, Box<RecordError>>;

/// What is wrong with a record. It becomes a bad record if the table ignores parse errors, and else fails the job.
#[derive(Debug)]
pub struct RecordError {
    pub cause: String,
    /// The column that the error is in, such as `price`, or `address.zip` for a nested field.
    pub column: Option<String>,
    remedy: Option<Remedy>,
    /// Why a value was refused, if the error is in a value.
    value_error: Option<ValueError>,
}

/// An option that might make a record readable.
#[derive(Clone, Copy, Debug)]
enum Remedy {
    /// The format's option for the pattern of timestamps, if it has one.
    TimestampPattern,
    /// The format's option for decimal commas, if it has one.
    DecimalComma,
    /// Completes the sentence "set …".
    SetOption(&'static str),
}

impl RecordError {
    pub fn new(cause: impl Into<String>) -> Box<Self> {
        Box::new(Self { cause: cause.into(), column: None, remedy: None, value_error: None })
    }

    /// The error for a value `text` that a column of `data_type` refused.
    #[cold]
    pub fn in_value(value_error: ValueError, text: &[u8], data_type: &DataType) -> Box<Self> {
        let value = excerpt(text);
        let type_name = sql_name(data_type);
        let cause = match value_error {
            ValueError::Invalid => format!("cannot read {value:?} as {type_name}"),
            ValueError::AmbiguousDate => format!("cannot tell the day from the month in {value:?}"),
            ValueError::NotUtf8 => format!("{value:?} is not UTF-8"),
            ValueError::NotInEncoding => format!("{value:?} has bytes that do not fit the encoding"),
            ValueError::AlteredByInferredType => {
                format!("{value:?} would be altered by {type_name}, the type inferred from a sample")
            }
        };
        let remedy = if matches!(data_type, DataType::Date32 | DataType::Timestamp(..)) {
            Some(Remedy::TimestampPattern)
        } else if data_type.is_numeric() && text.contains(&b',') && !text.contains(&b'.') {
            Some(Remedy::DecimalComma)
        } else {
            None
        };
        Box::new(Self { cause, column: None, remedy, value_error: Some(value_error) })
    }

    /// Records that the error is in the column or struct field `name`. Calls go from the innermost name outwards.
    pub fn in_column(mut self: Box<Self>, name: &str) -> Box<Self> {
        self.column = Some(match self.column.take() {
            Some(inner) => format!("{name}.{inner}"),
            None => name.to_owned(),
        });
        self
    }

    /// Recommends an option. `advice` completes the sentence "set …".
    pub fn with_advice(mut self: Box<Self>, advice: &'static str) -> Box<Self> {
        self.remedy = Some(Remedy::SetOption(advice));
        self
    }

    /// Whether the error fails even a job that ignores parse errors, because ignoring it would lose valid values.
    pub fn is_fatal(&self) -> bool {
        matches!(self.value_error, Some(ValueError::AmbiguousDate | ValueError::AlteredByInferredType))
    }

    /// What the user can do about the error.
    pub fn help(&self, table: &TextTable) -> Option<String> {
        let properties = &table.properties;
        let mut options = Vec::new();
        match self.value_error {
            Some(ValueError::AlteredByInferredType) => return Some(DECLARE_COLUMNS.to_owned()),
            Some(ValueError::NotUtf8 | ValueError::NotInEncoding) => {
                options.push(format!("'{}'", properties.encoding_option));
            }
            _ => {
                let advice = match self.remedy {
                    Some(Remedy::TimestampPattern) => properties.timestamp_pattern_advice,
                    Some(Remedy::DecimalComma) => properties.decimal_comma_advice,
                    Some(Remedy::SetOption(advice)) => Some(advice),
                    None => None,
                };
                if let Some(advice) = advice {
                    options.push(advice.to_owned());
                }
            }
        }
        if !self.is_fatal() && properties.can_ignore_parse_errors {
            options.push(format!("'{}' = 'true'", properties.option_key("ignore-parse-errors")));
        }

        if options.is_empty() && self.is_fatal() {
            Some("declare the column as STRING, and convert it with TO_TIMESTAMP".to_owned())
        } else if options.is_empty() {
            None
        } else if table.is_inferred() && self.value_error == Some(ValueError::Invalid) {
            Some(format!("{DECLARE_COLUMNS}, or set {}", options.join(" or ")))
        } else {
            Some(format!("set {}", options.join(" or ")))
        }
    }
}

/// Keeps the one error that is reported for a record with several: the first, unless only a later one is fatal.
#[derive(Default)]
pub struct WorstError(Option<Box<RecordError>>);

impl WorstError {
    /// Takes in the result for an item of an array or an entry of a map.
    #[inline]
    pub fn add(&mut self, result: RecordResult) {
        self.add_in_column(result, "");
    }

    /// Takes in the result for the column or struct field `name`. An empty name is left out of the error.
    #[inline]
    pub fn add_in_column(&mut self, result: RecordResult, name: &str) {
        if let Err(error) = result
            && self.0.as_ref().is_none_or(|kept| error.is_fatal() && !kept.is_fatal())
        {
            self.0 = Some(if name.is_empty() { error } else { error.in_column(name) });
        }
    }

    #[inline]
    pub fn into_result(self) -> RecordResult {
        self.0.map_or(Ok(()), Err)
    }
}

/// Parses a scalar and adds it to its column. If that fails, a null is added in its place.
#[inline]
pub fn push_scalar(column: &mut ColumnBuilder, text: &[u8]) -> RecordResult {
    column.push(text).map_err(|error| RecordError::in_value(error, text, &column.data_type))
}

/// The start of a value or record, for a message to quote.
pub fn excerpt(text: &[u8]) -> String {
    if text.len() > EXCERPT_BYTES {
        format!("{}…", String::from_utf8_lossy(&text[..EXCERPT_BYTES]))
    } else {
        String::from_utf8_lossy(text).into_owned()
    }
}

//! Parses the `fields.*` options of a `datagen` table into a description of each column's values.

use std::str::FromStr;

use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::datatypes::{DataType, Decimal128Type};
use xxhash_rust::xxh3::xxh3_64;

use super::column::{GeneratedColumn, ValueGenerator};
use crate::connector::TableSpec;
use crate::options::{parse_boolean, parse_duration, unknown_name};
use crate::{Error, Result};

const DEFAULT_STRING_LENGTH: usize = 100;
const DEFAULT_COLLECTION_LENGTH: usize = 3;

/// Describes the values of one column from its options, and adds every option that applies to it to `known_keys`.
/// `path` is the column's name, or for a nested value the names down to that value, joined by dots.
pub fn parse_column_options(
    table: &TableSpec,
    path: &str,
    data_type: &DataType,
    known_keys: &mut Vec<String>,
) -> Result<GeneratedColumn> {
    let mut options = ColumnOptions { table, path, known_keys };
    let is_sequence = options.get_parsed("kind", |kind| match kind {
        "random" => Ok(false),
        "sequence" => Ok(true),
        _ => Err(unknown_name("kind", kind, ["random", "sequence"])),
    })?;
    let generator;
    let mut null_rate = 0.0;
    if is_sequence == Some(true) {
        generator = options.sequence_generator(data_type)?;
    } else {
        generator = options.random_generator(data_type)?;
        null_rate = options.get_parsed("null-rate", |text| parse_in_range(text, 0.0, 1.0))?.unwrap_or(0.0);
    }
    let seed = xxh3_64(format!("{}.{path}", table.name).as_bytes());
    Ok(GeneratedColumn { data_type: data_type.clone(), generator, seed, null_rate })
}

pub fn parse_number<T: FromStr>(text: &str) -> Result<T> {
    text.trim().parse().map_err(|_| Error::invalid(format!("'{text}' is not a number that fits here")))
}

/// Parses a number from `min` to `max`, inclusive.
fn parse_in_range<T: PartialOrd + FromStr>(text: &str, min: T, max: T) -> Result<T> {
    let number = parse_number(text)?;
    if !(min..=max).contains(&number) {
        return Err(Error::invalid(format!("'{text}' is out of range")));
    }
    Ok(number)
}

/// The smallest and the largest whole number that a type can hold. `None` if a sequence cannot count in the type.
fn integer_limits(data_type: &DataType) -> Option<(i64, i64)> {
    use DataType::*;
    Some(match data_type {
        Int8 => (i8::MIN.into(), i8::MAX.into()),
        Int16 => (i16::MIN.into(), i16::MAX.into()),
        Int32 => (i32::MIN.into(), i32::MAX.into()),
        Int64 | Float32 | Float64 | Utf8View | BinaryView => (i64::MIN, i64::MAX),
        Decimal128(precision, scale) => {
            let digits = u32::from(precision.saturating_sub(scale.unsigned_abs()));
            let max = 10_i64.checked_pow(digits).map_or(i64::MAX, |power| power - 1);
            (-max, max)
        }
        _ => return None,
    })
}

/// The options `fields.<path>.*` of one column. It records each key that is looked up, so that any other key can be
/// refused as unknown.
struct ColumnOptions<'a> {
    table: &'a TableSpec,
    path: &'a str,
    known_keys: &'a mut Vec<String>,
}

impl ColumnOptions<'_> {
    /// The full key of the column's option `name`.
    fn key(&self, name: &str) -> String {
        format!("fields.{}.{name}", self.path)
    }

    fn get_parsed<T>(&mut self, name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        let key = self.key(name);
        self.known_keys.push(key.clone());
        self.table.options.get_parsed(&key, parse)
    }

    /// Reads the options `min` and `max`, which default to `default_min` and `default_max`.
    fn min_and_max<T: PartialOrd>(
        &mut self,
        default_min: T,
        default_max: T,
        parse: impl Fn(&str) -> Result<T>,
    ) -> Result<(T, T)> {
        let min = self.get_parsed("min", &parse)?.unwrap_or(default_min);
        let max = self.get_parsed("max", &parse)?.unwrap_or(default_max);
        if min > max {
            return Err(self.reversed_bounds_error("min", "max"));
        }
        Ok((min, max))
    }

    fn reversed_bounds_error(&self, lower_name: &str, upper_name: &str) -> Error {
        let lower_key = self.key(lower_name);
        Error::invalid(format!("'{lower_key}' is above '{}'", self.key(upper_name))).near(lower_key)
    }

    fn unsupported_type_error(&self, action: &str, data_type: &DataType) -> Error {
        Error::unsupported(format!("{action} of {data_type} for the column {}", self.path)).near(self.path)
    }

    /// Describes the nested value `name` of this column.
    fn nested_column(&mut self, name: &str, data_type: &DataType) -> Result<GeneratedColumn> {
        parse_column_options(self.table, &format!("{}.{name}", self.path), data_type, self.known_keys)
    }

    fn collection_length(&mut self) -> Result<usize> {
        Ok(self.get_parsed("length", parse_number)?.unwrap_or(DEFAULT_COLLECTION_LENGTH))
    }

    /// Reads the options of a column whose `kind` is `sequence`.
    fn sequence_generator(&mut self, data_type: &DataType) -> Result<ValueGenerator> {
        let Some((min, max)) = integer_limits(data_type) else {
            return Err(self.unsupported_type_error("a sequence", data_type));
        };
        let start = self.get_parsed("start", |text| parse_in_range(text, min, max))?;
        let end = self.get_parsed("end", |text| parse_in_range(text, min, max))?;
        match (start, end) {
            (Some(start), Some(end)) if start <= end => Ok(ValueGenerator::Sequence { start, end }),
            (Some(_), Some(_)) => Err(self.reversed_bounds_error("start", "end")),
            _ => Err(Error::invalid(format!(
                "a sequence needs '{}' and '{}'",
                self.key("start"),
                self.key("end")
            ))),
        }
    }

    /// Reads the options of a column whose `kind` is `random`, which is the default.
    fn random_generator(&mut self, data_type: &DataType) -> Result<ValueGenerator> {
        use DataType::*;
        Ok(match (data_type, integer_limits(data_type)) {
            (Boolean, _) => ValueGenerator::Boolean,
            (Int8 | Int16 | Int32 | Int64, Some((lowest, highest))) => {
                let (min, max) =
                    self.min_and_max(lowest, highest, |text| parse_in_range(text, lowest, highest))?;
                ValueGenerator::Integer { min, max }
            }
            (Float32 | Float64, _) => {
                let highest = if *data_type == Float32 { f32::MAX.into() } else { f64::MAX };
                let (min, max) =
                    self.min_and_max(0.0, highest, |text| parse_in_range(text, -highest, highest))?;
                ValueGenerator::Float { min, max }
            }
            (&Decimal128(precision, scale), _) => {
                let highest = 10_i128.saturating_pow(precision.into()) - 1;
                let (min, max) = self.min_and_max(0, highest, |text| {
                    parse_decimal::<Decimal128Type>(text.trim(), precision, scale).map_err(|_| {
                        Error::invalid(format!("'{text}' is not a DECIMAL({precision}, {scale})"))
                    })
                })?;
                ValueGenerator::Decimal { min, max }
            }
            (Utf8View | BinaryView, _) => ValueGenerator::Bytes {
                length: self.get_parsed("length", parse_number)?.unwrap_or(DEFAULT_STRING_LENGTH),
                is_variable_length: self.get_parsed("var-len", parse_boolean)?.unwrap_or(false),
            },
            (Timestamp(..), _) => {
                let max_past = self.get_parsed("max-past", parse_duration)?.unwrap_or_default();
                ValueGenerator::CurrentTime { max_past_millis: max_past.as_millis() as u64 }
            }
            (Date32 | Time32(_) | Time64(_), _) => ValueGenerator::CurrentTime { max_past_millis: 0 },
            (List(item), _) => ValueGenerator::Collection {
                length: self.collection_length()?,
                item: Box::new(self.nested_column("element", item.data_type())?),
            },
            (Map(entries, _), _) => self.map_generator(entries.data_type())?,
            (Struct(fields), _) => {
                let columns = fields.iter().map(|field| self.nested_column(field.name(), field.data_type()));
                ValueGenerator::Row(columns.collect::<Result<_>>()?)
            }
            _ => return Err(self.unsupported_type_error("generating values", data_type)),
        })
    }

    /// Reads the options of a map. `entry_type` is the struct of its key and its value.
    fn map_generator(&mut self, entry_type: &DataType) -> Result<ValueGenerator> {
        let generator = self.random_generator(entry_type)?;
        if let ValueGenerator::Row(key_and_value) = &generator
            && key_and_value.first().is_some_and(|key| key.null_rate > 0.0)
        {
            return Err(Error::unsupported(format!("a null key in the map {}", self.path)));
        }
        let entry = GeneratedColumn { data_type: entry_type.clone(), generator, seed: 0, null_rate: 0.0 };
        Ok(ValueGenerator::Collection { length: self.collection_length()?, item: Box::new(entry) })
    }
}

//! Reads a column's `fields.*` options into a description of its values.

use std::str::FromStr;

use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::datatypes::{DataType, Decimal128Type};
use xxhash_rust::xxh3::xxh3_64;

use crate::connector::TableSpec;
use crate::options::{self, parse_boolean, parse_duration};
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub struct Column {
    pub data_type: DataType,
    pub kind: Kind,
    pub seed: u64,
    pub null_rate: f64,
}

/// Bounds are inclusive.
#[derive(Clone, Debug)]
pub enum Kind {
    Sequence {
        start: i64,
        end: i64,
    },
    Boolean,
    Integer {
        min: i64,
        max: i64,
    },
    Decimal {
        min: i128,
        max: i128,
    },
    Float {
        min: f64,
        max: f64,
    },
    Text {
        length: usize,
        varies: bool,
    },
    Clock {
        max_past_millis: u64,
    },
    /// An array of `item`, or a map whose `item` is a row of key and value.
    Collection {
        length: usize,
        item: Box<Column>,
    },
    Row(Vec<Column>),
}

pub fn number<T: FromStr>(text: &str) -> Result<T> {
    text.trim().parse().map_err(|_| Error::invalid(format!("'{text}' is not a number that fits here")))
}

fn within<T: PartialOrd + FromStr>(text: &str, min: T, max: T) -> Result<T> {
    Some(number(text)?)
        .filter(|number| (min..=max).contains(number))
        .ok_or_else(|| Error::invalid(format!("'{text}' is out of range")))
}

/// The least and greatest whole numbers of a type that a sequence can count in.
fn limits(data_type: &DataType) -> Option<(i64, i64)> {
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

/// The options of one column. It notes each that is asked for, so that the rest can be refused.
struct Keys<'a> {
    table: &'a TableSpec,
    path: &'a str,
    known: &'a mut Vec<String>,
}

impl Keys<'_> {
    fn read<T>(&mut self, name: &str, reader: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        let key = format!("fields.{}.{name}", self.path);
        self.known.push(key.clone());
        self.table.options.get_parsed(&key, reader)
    }

    /// A pair of options, such as `min` and `max`. Without a default both are needed.
    fn bounds<T: PartialOrd + Copy>(
        &mut self,
        [low, high]: [&str; 2],
        default: Option<(T, T)>,
        reader: impl Fn(&str) -> Result<T>,
    ) -> Result<(T, T)> {
        let (min, max) = (self.read(low, &reader)?, self.read(high, &reader)?);
        let [low, high] = [low, high].map(|name| format!("fields.{}.{name}", self.path));
        match (min.or(default.map(|it| it.0)), max.or(default.map(|it| it.1))) {
            (Some(min), Some(max)) if min <= max => Ok((min, max)),
            (Some(_), Some(_)) => Err(Error::invalid(format!("'{low}' is above '{high}'")).near(low)),
            _ => Err(Error::invalid(format!("a sequence needs '{low}' and '{high}'"))),
        }
    }

    fn child(&mut self, name: &str, data_type: &DataType) -> Result<Column> {
        Column::new(self.table, &format!("{}.{name}", self.path), data_type, self.known)
    }

    fn refuse(&self, what: &str, data_type: &DataType) -> Error {
        Error::unsupported(format!("{what} of {data_type} for the column {}", self.path)).near(self.path)
    }

    fn sequence(&mut self, data_type: &DataType) -> Result<Kind> {
        let (min, max) = limits(data_type).ok_or_else(|| self.refuse("a sequence", data_type))?;
        let (start, end) = self.bounds(["start", "end"], None, |text| within(text, min, max))?;
        Ok(Kind::Sequence { start, end })
    }

    fn random(&mut self, data_type: &DataType) -> Result<Kind> {
        use DataType::*;
        const RANGE: [&str; 2] = ["min", "max"];
        Ok(match (data_type, limits(data_type)) {
            (Boolean, _) => Kind::Boolean,
            (Int8 | Int16 | Int32 | Int64, Some((low, high))) => {
                let (min, max) = self.bounds(RANGE, Some((low, high)), |text| within(text, low, high))?;
                Kind::Integer { min, max }
            }
            (Float32 | Float64, _) => {
                let high = if *data_type == Float32 { f32::MAX.into() } else { f64::MAX };
                let (min, max) = self.bounds(RANGE, Some((0.0, high)), |text| within(text, -high, high))?;
                Kind::Float { min, max }
            }
            (&Decimal128(precision, scale), _) => {
                let high = 10_i128.saturating_pow(precision.into()) - 1;
                let (min, max) = self.bounds(RANGE, Some((0, high)), |text| {
                    parse_decimal::<Decimal128Type>(text.trim(), precision, scale).map_err(|_| {
                        Error::invalid(format!("'{text}' is not a DECIMAL({precision}, {scale})"))
                    })
                })?;
                Kind::Decimal { min, max }
            }
            (Utf8View | BinaryView, _) => Kind::Text {
                length: self.read("length", number)?.unwrap_or(100),
                varies: self.read("var-len", parse_boolean)?.unwrap_or(false),
            },
            (Timestamp(..), _) => {
                let max_past = self.read("max-past", parse_duration)?.unwrap_or_default();
                Kind::Clock { max_past_millis: max_past.as_millis() as u64 }
            }
            (Date32 | Time32(_) | Time64(_), _) => Kind::Clock { max_past_millis: 0 },
            (List(item), _) => Kind::Collection {
                length: self.read("length", number)?.unwrap_or(3),
                item: Box::new(self.child("element", item.data_type())?),
            },
            (Map(entries, _), _) => {
                let data_type = entries.data_type().clone();
                let kind = self.random(&data_type)?;
                if matches!(&kind, Kind::Row(pair) if pair.first().is_some_and(|key| key.null_rate > 0.0)) {
                    return Err(Error::unsupported(format!("a null key in the map {}", self.path)));
                }
                let item = Box::new(Column { data_type, kind, seed: 0, null_rate: 0.0 });
                Kind::Collection { length: self.read("length", number)?.unwrap_or(3), item }
            }
            (Struct(fields), _) => Kind::Row(
                fields.iter().map(|it| self.child(it.name(), it.data_type())).collect::<Result<_>>()?,
            ),
            _ => return Err(self.refuse("generating values", data_type)),
        })
    }
}

impl Column {
    /// `path` is the column's name, and for a nested value the names down to it.
    pub fn new(table: &TableSpec, path: &str, data_type: &DataType, known: &mut Vec<String>) -> Result<Self> {
        let mut keys = Keys { table, path, known };
        let counts = keys.read("kind", |kind| match kind {
            "random" => Ok(false),
            "sequence" => Ok(true),
            _ => Err(options::unknown_name("kind", kind, ["random", "sequence"])),
        })?;
        let (kind, null_rate) = match counts {
            Some(true) => (keys.sequence(data_type)?, None),
            _ => (keys.random(data_type)?, keys.read("null-rate", |text| within(text, 0.0, 1.0))?),
        };
        let seed = xxh3_64(format!("{}.{path}", table.name).as_bytes());
        Ok(Self { data_type: data_type.clone(), kind, seed, null_rate: null_rate.unwrap_or(0.0) })
    }

    /// The rows after which a sequence in it runs out.
    pub fn rows(&self) -> Option<u64> {
        match &self.kind {
            Kind::Sequence { start, end } => Some(end.abs_diff(*start).saturating_add(1)),
            Kind::Collection { length, item } => item.rows()?.checked_div(*length as u64),
            Kind::Row(fields) => fields.iter().filter_map(Self::rows).min(),
            _ => None,
        }
    }

    /// Roughly the size of one value.
    pub fn bytes(&self) -> u64 {
        match &self.kind {
            Kind::Text { length, .. } => (*length as u64).saturating_add(16),
            Kind::Collection { length, item } => {
                (*length as u64).saturating_mul(item.bytes()).saturating_add(4)
            }
            Kind::Row(fields) => fields.iter().map(Self::bytes).fold(1, u64::saturating_add),
            _ => 8,
        }
    }
}

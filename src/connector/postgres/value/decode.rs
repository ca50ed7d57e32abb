//! Decodes one field of many rows into an Arrow column of the declared type.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryViewBuilder, BooleanArray, ListArray, PrimitiveArray, PrimitiveBuilder, StringViewBuilder,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, DecimalType, FieldRef, Float32Type,
    Float64Type, Int8Type, Int16Type, Int32Type, Int64Type, Time32MillisecondType, Time64MicrosecondType,
    Time64NanosecondType, TimeUnit, TimestampMicrosecondType, TimestampMillisecondType,
    TimestampNanosecondType,
};

use super::kind::{MICROS_PER_DAY, ValueKind};
use super::{parse_binary, parse_text};
use crate::function::types::sql_name;
use crate::time::{TimeZone, nanos_per_tick};
use crate::{Error, Result};

/// A message quotes at most this many characters of a value.
const MAX_QUOTED_CHARS: usize = 60;
const MICROS_PER_SECOND: i64 = 1_000_000;

/// The form in which the server sends a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueEncoding {
    Binary,
    Text,
}

/// Reads the values of one column of a table.
#[derive(Clone, Debug)]
pub struct ColumnDecoder {
    /// The column's name in PostgreSQL.
    pub name: String,
    pub kind: ValueKind,
    /// A type that [`ValueKind::can_be_read_as`] allows.
    pub target: DataType,
    pub encoding: ValueEncoding,
    /// The session's zone, in which a timestamp gains or loses its zone.
    pub zone: TimeZone,
    /// Whether a value that the target would round is an error, as in a key, where two values could become one.
    pub refuses_rounding: bool,
}

/// The index of a value that cannot be read.
type Decoded<T> = std::result::Result<T, usize>;

impl ValueEncoding {
    /// The faster encoding from which values of `kind` can be decoded as `target`.
    pub fn fastest(kind: &ValueKind, target: &DataType) -> Self {
        let is_binary = match kind {
            ValueKind::Int16 | ValueKind::Int32 | ValueKind::Int64 => target.is_integer(),
            ValueKind::Numeric => matches!(target, DataType::Decimal128(..)),
            ValueKind::Text => true,
            ValueKind::Array(_) => false,
            _ => !target.is_string(),
        };
        if is_binary { Self::Binary } else { Self::Text }
    }
}

impl ColumnDecoder {
    /// `place` names the row with an index among `values`, for an error.
    pub fn decode(&self, values: &[Option<&[u8]>], place: impl Fn(usize) -> String) -> Result<ArrayRef> {
        self.decode_values(values).map_err(|row| {
            let value = match (self.encoding, values.get(row)) {
                (ValueEncoding::Text, Some(Some(text))) => {
                    let start: String =
                        String::from_utf8_lossy(text).chars().take(MAX_QUOTED_CHARS).collect();
                    format!("\"{start}\"")
                }
                _ => "a value that is too large, too precise, infinite or NaN".to_owned(),
            };
            Error::failed(format!("cannot read {value} as {}", sql_name(&self.target)))
                .at(format!("{}, column {}", place(row), self.name))
                .help("declare the column with a wider type, or as STRING, which takes any value")
        })
    }

    fn decode_values(&self, values: &[Option<&[u8]>]) -> Decoded<ArrayRef> {
        let is_binary = self.encoding == ValueEncoding::Binary;
        match &self.target {
            DataType::Boolean => {
                let is_true = |bytes: &[u8]| matches!(bytes, b"t" | [1]);
                Ok(Arc::new(values.iter().map(|value| value.map(is_true)).collect::<BooleanArray>()))
            }
            DataType::Int8 => self.primitives::<Int8Type>(values, |bytes| self.integer(bytes)),
            DataType::Int16 => self.primitives::<Int16Type>(values, |bytes| self.integer(bytes)),
            DataType::Int32 => self.primitives::<Int32Type>(values, |bytes| self.integer(bytes)),
            DataType::Int64 => self.primitives::<Int64Type>(values, |bytes| self.integer(bytes)),
            DataType::Float32 => self.primitives::<Float32Type>(values, |bytes| self.single_float(bytes)),
            DataType::Float64 => self.primitives::<Float64Type>(values, |bytes| self.float(bytes)),
            DataType::Decimal128(precision, scale) => {
                self.primitives::<Decimal128Type>(values, |bytes| self.decimal(bytes, *precision, *scale))
            }
            DataType::Date32 if is_binary => self.primitives::<Date32Type>(values, parse_binary::date),
            DataType::Date32 => self.primitives::<Date32Type>(values, parse_text::date),
            DataType::Time32(unit) => self.primitives::<Time32MillisecondType>(values, |bytes| {
                self.time(bytes, *unit)?.try_into().ok()
            }),
            DataType::Time64(unit @ TimeUnit::Microsecond) => {
                self.primitives::<Time64MicrosecondType>(values, |bytes| self.time(bytes, *unit))
            }
            DataType::Time64(unit) => {
                self.primitives::<Time64NanosecondType>(values, |bytes| self.time(bytes, *unit))
            }
            DataType::Timestamp(unit, zone) => {
                let parse = |bytes: &[u8]| self.timestamp(bytes, *unit, zone.is_some());
                match unit {
                    TimeUnit::Microsecond => self.primitives::<TimestampMicrosecondType>(values, parse),
                    TimeUnit::Nanosecond => self.primitives::<TimestampNanosecondType>(values, parse),
                    _ => self.primitives::<TimestampMillisecondType>(values, parse),
                }
            }
            DataType::BinaryView => byte_strings(values, self.encoding),
            DataType::List(item) => self.lists(values, item),
            _ => strings(values),
        }
    }

    fn primitives<T: ArrowPrimitiveType>(
        &self,
        values: &[Option<&[u8]>],
        parse: impl Fn(&[u8]) -> Option<T::Native>,
    ) -> Decoded<ArrayRef> {
        let mut builder = PrimitiveBuilder::<T>::with_capacity(values.len());
        for (row, value) in values.iter().enumerate() {
            match value {
                Some(bytes) => builder.append_value(parse(bytes).ok_or(row)?),
                None => builder.append_null(),
            }
        }
        let column: PrimitiveArray<T> = builder.finish();
        Ok(Arc::new(column.with_data_type(self.target.clone())))
    }

    /// A `numeric` with a fraction is no integer.
    fn integer<T: TryFrom<i64>>(&self, bytes: &[u8]) -> Option<T> {
        let value = match self.encoding {
            ValueEncoding::Binary => parse_binary::integer(bytes)?,
            ValueEncoding::Text => {
                parse_text::decimal(bytes, 0).filter(|number| !number.was_rounded)?.value.try_into().ok()?
            }
        };
        value.try_into().ok()
    }

    fn float(&self, bytes: &[u8]) -> Option<f64> {
        match (self.encoding, &self.kind) {
            (ValueEncoding::Binary, _) => parse_binary::float(bytes),
            (ValueEncoding::Text, ValueKind::Float32) => parse_text::number::<f32>(bytes).map(f64::from),
            (ValueEncoding::Text, _) => parse_text::number(bytes),
        }
    }

    fn single_float(&self, bytes: &[u8]) -> Option<f32> {
        let double = self.float(bytes)?;
        let single = double as f32;
        (single.is_finite() == double.is_finite()).then_some(single)
    }

    fn decimal(&self, bytes: &[u8], precision: u8, scale: i8) -> Option<i128> {
        let number = match self.encoding {
            ValueEncoding::Binary => parse_binary::decimal(bytes, scale)?,
            ValueEncoding::Text => parse_text::decimal(bytes, scale)?,
        };
        let is_refused = number.was_rounded && self.refuses_rounding;
        (!is_refused && Decimal128Type::is_valid_decimal_precision(number.value, precision))
            .then_some(number.value)
    }

    fn time(&self, bytes: &[u8], unit: TimeUnit) -> Option<i64> {
        let micros = match self.encoding {
            ValueEncoding::Binary => parse_binary::integer(bytes)?,
            ValueEncoding::Text => parse_text::time(bytes)?,
        };
        // PostgreSQL allows 24:00:00.
        if micros < MICROS_PER_DAY { self.ticks(micros, unit) } else { None }
    }

    fn timestamp(&self, bytes: &[u8], unit: TimeUnit, target_has_zone: bool) -> Option<i64> {
        let micros = match self.encoding {
            ValueEncoding::Binary => parse_binary::timestamp(bytes)?,
            ValueEncoding::Text => parse_text::timestamp(bytes)?,
        };
        let has_zone = self.kind == ValueKind::TimestampTz;
        if has_zone == target_has_zone {
            return self.ticks(micros, unit);
        }
        let seconds = micros.div_euclid(MICROS_PER_SECOND);
        let moved = if has_zone { self.zone.to_local(seconds)? } else { self.zone.to_utc(seconds)? };
        self.ticks(micros.checked_add((moved - seconds) * MICROS_PER_SECOND)?, unit)
    }

    /// Converts microseconds to `unit`, rounding down.
    fn ticks(&self, micros: i64, unit: TimeUnit) -> Option<i64> {
        match unit {
            TimeUnit::Microsecond => Some(micros),
            TimeUnit::Nanosecond => micros.checked_mul(1000),
            coarser => {
                let micros_per_tick = nanos_per_tick(coarser) / 1000;
                let is_refused = self.refuses_rounding && micros % micros_per_tick != 0;
                (!is_refused).then(|| micros.div_euclid(micros_per_tick))
            }
        }
    }

    fn lists(&self, values: &[Option<&[u8]>], item: &FieldRef) -> Decoded<ArrayRef> {
        let mut elements = Vec::new();
        let mut offsets = vec![0];
        for (row, value) in values.iter().enumerate() {
            if let Some(bytes) = value {
                parse_text::array(bytes, &mut elements).ok_or(row)?;
            }
            offsets.push(i32::try_from(elements.len()).map_err(|_| row)?);
        }
        let kind = match &self.kind {
            ValueKind::Array(element) => element.as_ref().clone(),
            other => other.clone(),
        };
        let element_decoder = Self { kind, target: item.data_type().clone(), ..self.clone() };
        let elements: Vec<Option<&[u8]>> = elements.iter().map(Option::as_deref).collect();
        let row_of = |element: usize| offsets.partition_point(|offset| *offset as usize <= element) - 1;
        let items = element_decoder.decode_values(&elements).map_err(row_of)?;
        let nulls: NullBuffer = values.iter().map(Option::is_some).collect();
        Ok(Arc::new(ListArray::new(item.clone(), OffsetBuffer::new(offsets.into()), items, Some(nulls))))
    }
}

fn strings(values: &[Option<&[u8]>]) -> Decoded<ArrayRef> {
    let mut builder = StringViewBuilder::with_capacity(values.len());
    for (row, value) in values.iter().enumerate() {
        match value {
            Some(bytes) => builder.append_value(simdutf8::basic::from_utf8(bytes).map_err(|_| row)?),
            None => builder.append_null(),
        }
    }
    Ok(Arc::new(builder.finish()))
}

fn byte_strings(values: &[Option<&[u8]>], encoding: ValueEncoding) -> Decoded<ArrayRef> {
    let mut builder = BinaryViewBuilder::with_capacity(values.len());
    let mut decoded = Vec::new();
    for (row, value) in values.iter().enumerate() {
        match (value, encoding) {
            (Some(text), ValueEncoding::Text) => {
                decoded.clear();
                parse_text::hexadecimal(text, &mut decoded).ok_or(row)?;
                builder.append_value(&decoded);
            }
            _ => builder.append_option(*value),
        }
    }
    Ok(Arc::new(builder.finish()))
}

//! Builds a typed column from values that are written as text.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, BinaryViewBuilder, NullBufferBuilder, StringViewBuilder, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::datatypes::{DataType, Fields, TimeUnit};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::datetime::{self, Order, Stamp, Zone};
use super::number::{self, Separator};
use crate::function::pattern::DatePattern;
use crate::function::types::sql_name;
use crate::time::nanos_per_tick;
use crate::{Error, Result};

/// Why a value was not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misfit {
    Value,
    /// A date that reads both ways.
    DayOrMonth,
    /// Text that is not UTF-8.
    Encoding,
    /// Text with bytes that the input's encoding, which is not UTF-8, does not have.
    Transcoding,
    /// A value that the column's inferred type would alter, such as `02134` in a `BIGINT`.
    Inferred,
}

/// How the values of one column are written.
#[derive(Clone)]
pub struct Spelling {
    pub separator: Separator,
    pub order: Option<Order>,
    pub pattern: Option<Arc<DatePattern>>,
    pub zone: Zone,
    /// The text was converted to UTF-8, which left U+FFFD in place of any byte that did not fit its encoding.
    pub transcoded: bool,
    /// The column's type comes from a sample. A declared type may round a value, and this one may not.
    pub inferred: bool,
}

impl Spelling {
    pub fn standard(zone: Zone) -> Self {
        Self {
            separator: Separator::Point,
            order: None,
            pattern: None,
            zone,
            transcoded: false,
            inferred: false,
        }
    }

    /// Takes the order of day and month from a sampled value. Returns whether no more need be looked at: it
    /// showed the order, or the column has its year first.
    pub fn settle_order(&mut self, text: &[u8]) -> bool {
        let Ok(stamp) = datetime::stamp(text, None) else { return false };
        self.order = stamp.shows;
        stamp.shows.is_some() || text.get(4) == Some(&b'-')
    }

    #[inline]
    pub fn stamp(&self, text: &[u8]) -> Result<Stamp, Misfit> {
        let Some(pattern) = &self.pattern else { return datetime::stamp(text, self.order) };
        match str::from_utf8(text).ok().and_then(|text| pattern.parse(text)) {
            Some(time) => Ok(time.into()),
            // One pattern serves all columns, so the others may keep to ISO 8601.
            None if text.get(4) == Some(&b'-') => datetime::stamp(text, None),
            None => Err(Misfit::Value),
        }
    }
}

/// What a value that is held as an `i64` means.
pub enum Whole {
    Integer(RangeInclusive<i64>),
    Date,
    Time(TimeUnit),
    Timestamp { unit: TimeUnit, instant: bool },
}

pub enum Values {
    Boolean(Vec<bool>),
    Whole(Whole, Vec<i64>),
    Float(Vec<f32>),
    Double(Vec<f64>),
    Decimal(u8, i8, Vec<i128>),
    Text(StringViewBuilder),
    Bytes(BinaryViewBuilder),
    /// Offsets and items. The items of a map are rows of a key and a value.
    List(Vec<i32>, Box<Column>),
    Row(Fields, Vec<Column>),
}

pub struct Column {
    pub data_type: DataType,
    pub values: Values,
    pub nulls: NullBufferBuilder,
    pub spelling: Spelling,
}

impl Column {
    pub fn new(data_type: &DataType, spelling: &Spelling) -> Result<Self> {
        let whole = |meaning| Values::Whole(meaning, Vec::new());
        let signed = |max: i64| whole(Whole::Integer(-max - 1..=max));
        let values = match data_type {
            DataType::Boolean => Values::Boolean(Vec::new()),
            DataType::Int8 => signed(i8::MAX.into()),
            DataType::Int16 => signed(i16::MAX.into()),
            DataType::Int32 => signed(i32::MAX.into()),
            DataType::Int64 => signed(i64::MAX),
            DataType::Date32 => whole(Whole::Date),
            DataType::Time32(unit) | DataType::Time64(unit) => whole(Whole::Time(*unit)),
            DataType::Timestamp(unit, zone) => {
                whole(Whole::Timestamp { unit: *unit, instant: zone.is_some() })
            }
            DataType::Float32 => Values::Float(Vec::new()),
            DataType::Float64 => Values::Double(Vec::new()),
            DataType::Decimal128(precision, scale) => Values::Decimal(*precision, *scale, Vec::new()),
            DataType::Utf8View => Values::Text(StringViewBuilder::with_capacity(0)),
            DataType::BinaryView => Values::Bytes(BinaryViewBuilder::with_capacity(0)),
            DataType::List(item) | DataType::Map(item, _) => {
                Values::List(vec![0], Box::new(Self::new(item.data_type(), spelling)?))
            }
            DataType::Struct(fields) => {
                let columns = fields.iter().map(|field| Self::new(field.data_type(), spelling));
                Values::Row(fields.clone(), columns.collect::<Result<_>>()?)
            }
            other => return Err(Error::unsupported(format!("reading {} from text", sql_name(other)))),
        };
        let nulls = NullBufferBuilder::new(0);
        Ok(Self { data_type: data_type.clone(), values, nulls, spelling: spelling.clone() })
    }

    /// Adds a scalar. One that does not fit is added as null.
    #[inline]
    pub fn push(&mut self, text: &[u8]) -> Result<(), Misfit> {
        self.try_push(text).or_else(|_| self.push_unusual(text))
    }

    /// Adds the short integer at `place` in a text, if that is what it holds and what the column takes.
    #[inline]
    pub fn push_digits(&mut self, text: &[u8], place: Range<usize>) -> bool {
        let Values::Whole(Whole::Integer(range), values) = &mut self.values else { return false };
        let Some(value) = number::digits_at(text, place.clone()).filter(|value| value <= range.end()) else {
            return false;
        };
        if self.spelling.inferred && text[place.start] == b'0' && place.len() > 1 {
            return false;
        }
        values.push(value);
        self.nulls.append_non_null();
        true
    }

    /// Adds a scalar that is not null, or else nothing.
    #[inline]
    pub fn try_push(&mut self, text: &[u8]) -> Result<(), Misfit> {
        self.convert(text).map(|()| self.nulls.append_non_null())
    }

    /// Spaces and nulls are looked for only after a failure, so that clean values pay nothing for them.
    fn push_unusual(&mut self, text: &[u8]) -> Result<(), Misfit> {
        let trimmed = text.trim_ascii();
        let outcome = match self.values {
            Values::Text(_) if self.spelling.transcoded => Err(Misfit::Transcoding),
            Values::Text(_) => Err(Misfit::Encoding),
            _ if number::is_null(trimmed) => {
                self.push_null();
                return Ok(());
            }
            _ => self.convert(trimmed).or_else(|misfit| {
                let plain =
                    number::plain(trimmed, self.spelling.separator).filter(|_| self.data_type.is_numeric());
                self.convert(&plain.ok_or(misfit)?)
            }),
        };
        if outcome.is_ok() {
            self.nulls.append_non_null()
        } else {
            self.push_null()
        }
        outcome
    }

    #[inline]
    fn convert(&mut self, text: &[u8]) -> Result<(), Misfit> {
        let Spelling { separator, zone, transcoded, inferred, .. } = self.spelling;
        let pushed = match &mut self.values {
            Values::Whole(meaning, values) => match meaning {
                Whole::Integer(range) => {
                    let value = number::integer(text, separator).filter(|value| range.contains(value));
                    unaltered(value, |_| {
                        inferred && (number::is_code(text) || number::is_exponent_code(text))
                    })?
                }
                Whole::Date => {
                    let stamp = self.spelling.stamp(text)?;
                    let days = stamp.days(zone).filter(|days| i32::try_from(*days).is_ok());
                    unaltered(days, |_| inferred && !stamp.is_midnight())?
                }
                Whole::Time(unit) => {
                    let nanos = unaltered(datetime::time(text), |nanos| {
                        inferred && nanos % nanos_per_tick(*unit) != 0
                    })?;
                    nanos.map(|nanos| nanos / nanos_per_tick(*unit))
                }
                Whole::Timestamp { unit, instant } => {
                    let stamp = self.spelling.stamp(text)?;
                    // Inference gives microseconds or nanoseconds.
                    let is_finer = || *unit == TimeUnit::Microsecond && !stamp.nanos.is_multiple_of(1000);
                    unaltered(stamp.ticks(*unit, *instant, zone), |_| inferred && is_finer())?
                }
            }
            .map(|value| values.push(value)),
            Values::Text(values) => simdutf8::basic::from_utf8(text)
                .ok()
                .filter(|text| !(transcoded && text.contains(char::REPLACEMENT_CHARACTER)))
                .map(|text| values.append_value(text)),
            Values::Double(values) => {
                let value = unaltered(number::float(text, separator), |_| inferred && number::is_code(text))?;
                value.map(|value| values.push(value))
            }
            Values::Float(values) => number::float(text, separator).map(|value| values.push(value)),
            Values::Boolean(values) => number::boolean(text).map(|value| values.push(value)),
            Values::Decimal(precision, scale, values) => {
                let value = number::decimal(text, *precision, *scale, separator);
                let is_altered = || number::is_code(text) || !number::is_whole(text, separator);
                unaltered(value, |_| inferred && is_altered())?.map(|value| values.push(value))
            }
            Values::Bytes(values) => {
                BASE64_STANDARD.decode(text).ok().map(|bytes| values.append_value(bytes))
            }
            Values::List(..) | Values::Row(..) => None,
        };
        pushed.ok_or(Misfit::Value)
    }

    pub fn push_null(&mut self) {
        self.nulls.append_null();
        match &mut self.values {
            Values::Boolean(values) => values.push(false),
            Values::Whole(_, values) => values.push(0),
            Values::Float(values) => values.push(0.0),
            Values::Double(values) => values.push(0.0),
            Values::Decimal(_, _, values) => values.push(0),
            Values::Text(values) => values.append_value(""),
            Values::Bytes(values) => values.append_value(b""),
            Values::List(offsets, items) => offsets.push(items.nulls.len() as i32),
            Values::Row(_, columns) => columns.iter_mut().for_each(Self::push_null),
        }
    }

    /// Sets the decimal separator of the column and of all its members.
    pub fn set_separator(&mut self, separator: Separator) {
        self.spelling.separator = separator;
        match &mut self.values {
            Values::List(_, items) => items.set_separator(separator),
            Values::Row(_, columns) => columns.iter_mut().for_each(|column| column.set_separator(separator)),
            _ => {}
        }
    }

    /// Ends a list or row whose members have been pushed.
    pub fn close(&mut self) {
        self.nulls.append_non_null();
        if let Values::List(offsets, items) = &mut self.values {
            offsets.push(items.nulls.len() as i32);
        }
    }

    /// The values so far. The column is then empty.
    pub fn finish(&mut self) -> Result<ArrayRef> {
        fn drain<T>(values: &mut Vec<T>) -> Vec<T> {
            std::mem::replace(values, Vec::with_capacity(values.len()))
        }
        let data = ArrayData::builder(self.data_type.clone()).len(self.nulls.len());
        let nulls = self.nulls.finish();
        let data = match &mut self.values {
            // Building these with their nulls would check every view again.
            Values::Text(values) => return without(Arc::new(values.finish()), nulls),
            Values::Bytes(values) => return without(Arc::new(values.finish()), nulls),
            Values::Boolean(values) => data.add_buffer(BooleanBuffer::from(drain(values)).into_inner()),
            Values::Whole(_, values) => data.add_buffer(match self.data_type.primitive_width() {
                Some(1) => Buffer::from_vec(values.drain(..).map(|value| value as i8).collect()),
                Some(2) => Buffer::from_vec(values.drain(..).map(|value| value as i16).collect()),
                Some(4) => Buffer::from_vec(values.drain(..).map(|value| value as i32).collect()),
                _ => Buffer::from_vec(drain(values)),
            }),
            Values::Float(values) => data.add_buffer(Buffer::from_vec(drain(values))),
            Values::Double(values) => data.add_buffer(Buffer::from_vec(drain(values))),
            Values::Decimal(_, _, values) => data.add_buffer(Buffer::from_vec(drain(values))),
            Values::List(offsets, items) => data
                .add_buffer(Buffer::from_vec(std::mem::replace(offsets, vec![0])))
                .add_child_data(items.finish()?.to_data()),
            Values::Row(_, columns) => data.child_data(
                columns.iter_mut().map(|column| Ok(column.finish()?.to_data())).collect::<Result<_>>()?,
            ),
        };
        Ok(make_array(data.nulls(nulls).build()?))
    }
}

/// Refuses a value that converts, but only by losing part of what its text says.
#[inline]
fn unaltered<T: Copy>(value: Option<T>, is_altered: impl FnOnce(T) -> bool) -> Result<Option<T>, Misfit> {
    if value.is_some_and(is_altered) { Err(Misfit::Inferred) } else { Ok(value) }
}

fn without(values: ArrayRef, nulls: Option<arrow::buffer::NullBuffer>) -> Result<ArrayRef> {
    Ok(match nulls {
        Some(nulls) => arrow::compute::nullif(&values, &(!nulls.inner()).into())?,
        None => values,
    })
}

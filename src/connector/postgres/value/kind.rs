//! Groups PostgreSQL's types by how their values are read, and maps them to SQL types.

use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, TimeUnit};
use tokio_postgres::types::Type;

use crate::function::types::unit_for_precision;

/// The days and the microseconds from 1970 to 2000, from which PostgreSQL counts.
pub(super) const EPOCH_DAYS: i32 = 10_957;
pub(super) const MICROS_PER_DAY: i64 = 86_400_000_000;
pub(super) const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * MICROS_PER_DAY;

/// What Flink makes of a `numeric` that has no precision.
const UNCONSTRAINED_DECIMAL: DataType = DataType::Decimal128(38, 18);
/// PostgreSQL adds this to the modifier of a `numeric`.
const MODIFIER_OFFSET: i32 = 4;

/// The kind of a column's values. A domain has that of its base type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ValueKind {
    Boolean,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    Numeric,
    Bytes,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    /// `text`, `varchar`, `char` or `name`, whose binary form is its text.
    Text,
    Uuid,
    Array(Box<ValueKind>),
    /// Any other type, which is read as its text.
    Other,
}

impl ValueKind {
    /// `element_oid` is the type of an array's elements.
    pub fn from_oid(oid: u32, element_oid: Option<u32>) -> Self {
        // Only the elements of `box[]` are not separated by commas.
        if let Some(element_oid) = element_oid.filter(|element_oid| *element_oid != Type::BOX.oid()) {
            return Self::Array(Box::new(Self::from_oid(element_oid, None)));
        }
        match Type::from_oid(oid).as_ref().map(Type::name) {
            Some("bool") => Self::Boolean,
            Some("int2") => Self::Int16,
            Some("int4") => Self::Int32,
            Some("int8") => Self::Int64,
            Some("float4") => Self::Float32,
            Some("float8") => Self::Float64,
            Some("numeric") => Self::Numeric,
            Some("bytea") => Self::Bytes,
            Some("date") => Self::Date,
            Some("time") => Self::Time,
            Some("timestamp") => Self::Timestamp,
            Some("timestamptz") => Self::TimestampTz,
            Some("text" | "varchar" | "bpchar" | "name") => Self::Text,
            Some("uuid") => Self::Uuid,
            _ => Self::Other,
        }
    }

    /// The type of a column that is not declared. `modifier` is PostgreSQL's `typmod`, and `zone` the session's.
    pub fn inferred_type(&self, modifier: i32, zone: &Arc<str>) -> DataType {
        let unit = unit_for_precision(u8::try_from(modifier).unwrap_or(6));
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Int16 => DataType::Int16,
            Self::Int32 => DataType::Int32,
            Self::Int64 => DataType::Int64,
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
            Self::Numeric => decimal_type(modifier),
            Self::Bytes => DataType::BinaryView,
            Self::Date => DataType::Date32,
            Self::Time if unit == TimeUnit::Millisecond => DataType::Time32(unit),
            Self::Time => DataType::Time64(unit),
            Self::Timestamp => DataType::Timestamp(unit, None),
            Self::TimestampTz => DataType::Timestamp(unit, Some(zone.clone())),
            Self::Array(element) => DataType::new_list(element.inferred_type(modifier, zone), true),
            Self::Text | Self::Uuid | Self::Other => DataType::Utf8View,
        }
    }

    /// Whether a column of this kind may be declared as `target`.
    pub fn can_be_read_as(&self, target: &DataType) -> bool {
        match (self, target) {
            (_, DataType::Utf8View)
            | (Self::Boolean, DataType::Boolean)
            | (Self::Float32 | Self::Float64, DataType::Float32 | DataType::Float64)
            | (Self::Bytes, DataType::BinaryView)
            | (Self::Date, DataType::Date32)
            | (Self::Time, DataType::Time32(_) | DataType::Time64(_))
            | (Self::Timestamp | Self::TimestampTz, DataType::Timestamp(..)) => true,
            (Self::Int16 | Self::Int32 | Self::Int64 | Self::Numeric, _) => {
                target.is_signed_integer()
                    || matches!(target, DataType::Float32 | DataType::Float64 | DataType::Decimal128(..))
            }
            (Self::Array(element), DataType::List(item)) => element.can_be_read_as(item.data_type()),
            _ => false,
        }
    }
}

/// The type of a `numeric`. One that no `DECIMAL` holds is text.
fn decimal_type(modifier: i32) -> DataType {
    if modifier < MODIFIER_OFFSET {
        return UNCONSTRAINED_DECIMAL;
    }
    let precision = (modifier - MODIFIER_OFFSET) >> 16;
    // A negative scale is stored as a large one.
    let scale = (modifier - MODIFIER_OFFSET) & 0xffff;
    if precision <= i32::from(DECIMAL128_MAX_PRECISION) && scale <= precision {
        DataType::Decimal128(precision as u8, scale as i8)
    } else {
        DataType::Utf8View
    }
}

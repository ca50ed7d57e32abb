//! Maps each of Flink's SQL types to the Arrow type that holds its values.

use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, FieldRef, TimeUnit};
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::{
    ArrayElemTypeDef, DataType as SqlType, ExactNumberInfo, StructField, TimezoneInfo,
};

use crate::function::types::{map_data_type, unit_for_precision};
use crate::{Error, Result};

/// The name of the `SqlType::Custom` that stands for a timestamp in the session time zone.
pub(super) const TIMESTAMP_LTZ: &str = "TIMESTAMP_LTZ";

/// The most fractional digits of a second that a time or timestamp can have.
const MAX_TIME_PRECISION: u64 = 9;
const DEFAULT_TIMESTAMP_PRECISION: u64 = 6;
const DEFAULT_DECIMAL_PRECISION: u64 = 10;

/// The fractional digits of a second that a time or timestamp type holds. `None` for any other type.
pub(super) fn time_precision(sql_type: &SqlType) -> Option<u64> {
    match sql_type {
        SqlType::Time(precision, _) => Some(precision.unwrap_or(0)),
        SqlType::Timestamp(precision, _) => Some(precision.unwrap_or(DEFAULT_TIMESTAMP_PRECISION)),
        SqlType::Custom(name, modifiers) if name.to_string().eq_ignore_ascii_case(TIMESTAMP_LTZ) => {
            match modifiers.first() {
                Some(precision) => precision.parse().ok(),
                None => Some(DEFAULT_TIMESTAMP_PRECISION),
            }
        }
        _ => None,
    }
}

/// The fractional digits of a second that the literal of a time or timestamp shows.
pub(super) fn literal_precision(literal: &str) -> u64 {
    let fraction = literal.split_once('.').map_or("", |(_, fraction)| fraction);
    let digits = fraction.bytes().take_while(u8::is_ascii_digit).count() as u64;
    digits.min(MAX_TIME_PRECISION)
}

/// The Arrow type that holds a SQL type's values. `zone` is the session time zone.
pub fn arrow_type(sql_type: &SqlType, zone: &Arc<str>) -> Result<DataType> {
    Ok(match sql_type {
        SqlType::Boolean | SqlType::Bool => DataType::Boolean,
        SqlType::TinyInt(_) => DataType::Int8,
        SqlType::SmallInt(_) => DataType::Int16,
        SqlType::Int(_) | SqlType::Integer(_) => DataType::Int32,
        SqlType::BigInt(_) => DataType::Int64,
        SqlType::Float(_) | SqlType::Real => DataType::Float32,
        SqlType::Double(_) | SqlType::DoublePrecision => DataType::Float64,
        SqlType::Decimal(digits) | SqlType::Dec(digits) | SqlType::Numeric(digits) => {
            decimal_type(sql_type, digits)?
        }
        SqlType::String(_) | SqlType::Char(_) | SqlType::Varchar(_) | SqlType::Text => DataType::Utf8View,
        SqlType::Bytes(_) | SqlType::Binary(_) | SqlType::Varbinary(_) => DataType::BinaryView,
        SqlType::Date => DataType::Date32,
        SqlType::Time(..) => match time_unit(sql_type)? {
            TimeUnit::Millisecond => DataType::Time32(TimeUnit::Millisecond),
            finer => DataType::Time64(finer),
        },
        SqlType::Timestamp(_, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
            DataType::Timestamp(time_unit(sql_type)?, None)
        }
        SqlType::Custom(..) => DataType::Timestamp(time_unit(sql_type)?, Some(zone.clone())),
        SqlType::Array(ArrayElemTypeDef::AngleBracket(element)) => {
            DataType::new_list(arrow_type(element, zone)?, true)
        }
        SqlType::Map(key, value) => map_data_type(arrow_type(key, zone)?, arrow_type(value, zone)?),
        SqlType::Struct(fields, _) => row_type(fields, zone)?,
        other => return Err(Error::unsupported(format!("the type {other}"))),
    })
}

fn time_unit(sql_type: &SqlType) -> Result<TimeUnit> {
    match time_precision(sql_type) {
        Some(precision @ 0..=MAX_TIME_PRECISION) => Ok(unit_for_precision(precision as u8)),
        Some(_) => Err(Error::invalid(format!("the precision of {sql_type} must be from 0 to 9"))),
        None => Err(Error::unsupported(format!("the type {sql_type}"))),
    }
}

fn decimal_type(sql_type: &SqlType, digits: &ExactNumberInfo) -> Result<DataType> {
    let precision = match *digits {
        ExactNumberInfo::None => DEFAULT_DECIMAL_PRECISION,
        ExactNumberInfo::Precision(precision) | ExactNumberInfo::PrecisionAndScale(precision, _) => precision,
    };
    let scale = match *digits {
        ExactNumberInfo::PrecisionAndScale(_, scale) => scale,
        _ => 0,
    };
    let is_valid = (1..=u64::from(DECIMAL128_MAX_PRECISION)).contains(&precision)
        && (0..=precision as i64).contains(&scale);
    if !is_valid {
        return Err(Error::invalid(format!("{sql_type} is not a valid type"))
            .help("the precision is from 1 to 38, and the scale from 0 to the precision"));
    }
    Ok(DataType::Decimal128(precision as u8, scale as i8))
}

fn row_type(sql_fields: &[StructField], zone: &Arc<str>) -> Result<DataType> {
    let mut fields: Vec<Field> = Vec::new();
    for (position, sql_field) in sql_fields.iter().enumerate() {
        let name = match &sql_field.field_name {
            Some(name) => name.value.clone(),
            None => format!("EXPR${position}"),
        };
        if fields.iter().any(|field| *field.name() == name) {
            return Err(Error::invalid(format!("a ROW has two fields named {name}")).near(name));
        }
        fields.push(Field::new(name, arrow_type(&sql_field.field_type, zone)?, true));
    }
    Ok(DataType::Struct(fields.into()))
}

/// The extension that makes DataFusion's SQL planner use [`arrow_type`] for every type.
pub fn type_planner(zone: &Arc<str>) -> Arc<dyn TypePlanner> {
    Arc::new(FlinkTypePlanner { zone: zone.clone() })
}

/// Plans the types in casts, for the session time zone `zone`.
#[derive(Debug)]
struct FlinkTypePlanner {
    zone: Arc<str>,
}

impl TypePlanner for FlinkTypePlanner {
    fn plan_type_field(&self, sql_type: &SqlType) -> datafusion::error::Result<Option<FieldRef>> {
        Ok(Some(Arc::new(Field::new("", arrow_type(sql_type, &self.zone)?, true))))
    }
}

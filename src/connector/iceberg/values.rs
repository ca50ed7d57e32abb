//! Converts single values, such as partition values and defaults, between Iceberg's literals and Arrow.

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use iceberg::spec::{Literal, PrimitiveLiteral, PrimitiveType};

use super::schema::primitive_data_type;
use crate::{Error, Result};

/// The literal for a value. `None` for a null, and for a type that no partition value has.
pub fn literal_of(value: &ScalarValue) -> Option<Literal> {
    use ScalarValue::*;
    match value {
        Boolean(value) => value.map(Literal::bool),
        Int32(value) | Date32(value) => value.map(Literal::int),
        Int64(value)
        | Time64Microsecond(value)
        | TimestampMicrosecond(value, _)
        | TimestampNanosecond(value, _) => value.map(Literal::long),
        Float32(value) => value.map(Literal::float),
        Float64(value) => value.map(Literal::double),
        Decimal128(value, ..) => value.map(Literal::decimal),
        Utf8View(value) => value.as_ref().map(Literal::string),
        _ => None,
    }
}

/// An array of one row, which holds a literal as a value of the type `primitive`. `None` is a null.
pub fn array_of(literal: Option<&Literal>, primitive: &PrimitiveType) -> Result<ArrayRef> {
    let data_type = primitive_data_type(primitive);
    let Some(literal) = literal.and_then(Literal::as_primitive_literal) else {
        return Ok(new_null_array(&data_type, 1));
    };
    let value = match (literal, &data_type) {
        (PrimitiveLiteral::Boolean(value), _) => ScalarValue::from(value),
        // The column was promoted from a date, which this number counts in days.
        (PrimitiveLiteral::Int(days), DataType::Timestamp(..)) => ScalarValue::Date32(Some(days)),
        (PrimitiveLiteral::Int(value), _) => ScalarValue::from(value),
        (PrimitiveLiteral::Long(value), _) => ScalarValue::from(value),
        (PrimitiveLiteral::Float(value), _) => ScalarValue::from(value.0),
        (PrimitiveLiteral::Double(value), _) => ScalarValue::from(value.0),
        (PrimitiveLiteral::String(value), _) => ScalarValue::Utf8View(Some(value)),
        (PrimitiveLiteral::Binary(value), _) => ScalarValue::BinaryView(Some(value)),
        (PrimitiveLiteral::UInt128(uuid), _) => ScalarValue::BinaryView(Some(uuid.to_be_bytes().into())),
        (PrimitiveLiteral::Int128(value), DataType::Decimal128(precision, scale)) => {
            ScalarValue::Decimal128(Some(value), *precision, *scale)
        }
        _ => return Err(Error::failed(format!("the table's metadata has a value that is no {primitive}"))),
    };
    Ok(value.cast_to(&data_type)?.to_array()?)
}

/// A literal in the widest type to which Iceberg can promote it, so that values from before and after a promotion
/// compare as they should.
pub fn widened(literal: PrimitiveLiteral) -> PrimitiveLiteral {
    match literal {
        PrimitiveLiteral::Int(value) => PrimitiveLiteral::Long(value.into()),
        PrimitiveLiteral::Float(value) => PrimitiveLiteral::Double(f64::from(value.0).into()),
        other => other,
    }
}

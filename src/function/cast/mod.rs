//! `CAST` and `TRY_CAST`.

mod number;
pub(super) mod parse;
pub(super) mod spell;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{cast, is_null};
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::calendar::Ticks;
use super::types::{exact_digits, is_bytes, is_text, map_parts, sql_name};
use crate::time::timestamp_column;
use crate::{Error, Result};

/// Whether Flink has a cast between two types.
pub(super) fn is_defined(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let is_number = |data_type: &DataType| {
        exact_digits(data_type).is_some() || matches!(data_type, Float32 | Float64 | Boolean)
    };
    let is_time = |data_type: &DataType| matches!(data_type, Timestamp(..) | Date32 | Time32(_) | Time64(_));
    match (from, to) {
        _ if from == to || from.is_null() || is_text(to) => true,
        _ if is_text(from) => is_number(to) || is_time(to) || is_bytes(to),
        (Timestamp(..), other) | (other, Timestamp(..)) => is_time(other),
        (Time32(_) | Time64(_), Time32(_) | Time64(_)) => true,
        (List(from), List(to)) => is_defined(from.data_type(), to.data_type()),
        (Struct(from), Struct(to)) => {
            from.len() == to.len()
                && from.iter().zip(to).all(|(a, b)| is_defined(a.data_type(), b.data_type()))
        }
        _ => match (map_parts(from), map_parts(to)) {
            (Some(from), Some(to)) => is_defined(from.0, to.0) && is_defined(from.1, to.1),
            _ => (is_number(from) && is_number(to)) || (is_bytes(from) && is_bytes(to)),
        },
    }
}

/// Whether Arrow's cast gives Flink's result. The optimizer sees through those casts, so they are kept.
pub(super) fn is_arrows(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        _ if from == to || from.is_null() || !is_defined(from, to) => true,
        _ if (is_text(from) && is_text(to)) || (is_bytes(from) && is_bytes(to)) => true,
        // Not to a finer unit, for the optimizer would cut a constant to the coarser one instead.
        (Timestamp(a, Some(_)), Timestamp(b, Some(_))) => a == b,
        (Float32, Float64) => true,
        (_, Float32 | Float64) => from.is_integer(),
        (_, Decimal128(..)) => match (exact_digits(from), exact_digits(to)) {
            (Some((p1, s1)), Some((p2, s2))) => s1 <= s2 && p1 - s1 <= p2 - s2,
            _ => false,
        },
        _ if from.is_integer() && to.is_integer() => {
            to.is_unsigned_integer() || from.primitive_width() <= to.primitive_width()
        }
        _ => false,
    }
}

/// What becomes of a value that does not convert.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum OnFailure {
    Error,
    Null,
    /// For an operand of a comparison: a time that nanoseconds cannot hold becomes the nearest one that they
    /// can, which compares alike. Any other failure is an error.
    Saturate,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Conversion {
    pub zone: Arc<str>,
    pub on_failure: OnFailure,
    /// The digits of a second to spell, where the Arrow type has more than the SQL type.
    pub precision: Option<u8>,
}

impl Conversion {
    pub fn strict(zone: &Arc<str>) -> Self {
        Self { zone: zone.clone(), on_failure: OnFailure::Error, precision: None }
    }

    pub fn apply(&self, column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let from = column.data_type();
        match to {
            _ if from == to => Ok(column.clone()),
            _ if from.is_null() => Ok(new_null_array(to, column.len())),
            _ if is_arrows(from, to) || !is_defined(from, to) => Ok(cast(column, to)?),
            _ if is_text(to) => Ok(cast(&spell::spell(column, self)?, to)?),
            _ if is_text(from) && is_bytes(to) => Ok(cast(column, to)?),
            _ if is_text(from) => {
                let text = cast(column, &DataType::Utf8View)?;
                self.whole(column, parse::parse(text.as_string_view(), to, &self.zone)?)
            }
            DataType::Timestamp(_, Some(_)) if matches!(from, DataType::Timestamp(_, Some(_))) => {
                self.whole(column, Ticks::of(column)?.into_stored(to)?)
            }
            _ if to.is_temporal() => {
                self.whole(column, Ticks::local(column, &self.zone)?.into_column(to, &self.zone)?)
            }
            DataType::List(element) => {
                let list = column.as_list::<i32>();
                let (offsets, values) = used(list.offsets(), list.values());
                let values = self.apply(&values, element.data_type())?;
                Ok(Arc::new(ListArray::try_new(element.clone(), offsets, values, list.nulls().cloned())?))
            }
            DataType::Map(entries, sorted) => {
                let map = column.as_map();
                let (offsets, pairs) = used(map.offsets(), map.entries());
                let pairs = self.apply(&pairs, entries.data_type())?.as_struct().clone();
                Ok(Arc::new(MapArray::try_new(
                    entries.clone(),
                    offsets,
                    pairs,
                    map.nulls().cloned(),
                    *sorted,
                )?))
            }
            DataType::Struct(fields) => {
                let members = column.as_struct().columns().iter().zip(fields);
                let members = members.map(|(member, field)| self.apply(member, field.data_type()));
                let members = members.collect::<Result<_>>()?;
                Ok(Arc::new(StructArray::try_new_with_length(
                    fields.clone(),
                    members,
                    column.nulls().cloned(),
                    column.len(),
                )?))
            }
            _ => number::convert(column, to),
        }
    }

    /// Fails at the first value that became null.
    fn whole(&self, before: &ArrayRef, after: ArrayRef) -> Result<ArrayRef> {
        if self.on_failure == OnFailure::Null || before.null_count() == after.null_count() {
            return Ok(after);
        }
        if self.on_failure == OnFailure::Saturate
            && let DataType::Timestamp(TimeUnit::Nanosecond, zone) = after.data_type()
        {
            let micros = self.apply(before, &DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))?;
            let nearest = Ticks::of(&micros)?.values.unary(|micros| micros.saturating_mul(1_000));
            return Ok(zip(&is_null(&after)?, &timestamp_column(nearest, after.data_type())?, &after)?);
        }
        let row =
            (0..before.len()).find(|&row| before.is_valid(row) && after.is_null(row)).unwrap_or_default();
        let value = self.apply(&before.slice(row, 1), &DataType::Utf8View)?;
        let value: String = value.as_string_view().value(0).chars().take(200).collect();
        Err(Error::failed(format!("cannot cast {value:?} to {}", sql_name(after.data_type())))
            .help("TRY_CAST gives null for such a value"))
    }

    pub fn apply_to_literal(&self, value: &ScalarValue, to: &DataType) -> Result<ScalarValue> {
        Ok(ScalarValue::try_from_array(&self.apply(&value.to_array()?, to)?, 0)?)
    }

    pub fn call(self, value: Expr, to: &DataType) -> Expr {
        let name =
            format!("{}cast[{}]", if self.on_failure == OnFailure::Null { "try_" } else { "" }, sql_name(to));
        let signature = Signature::any(1, Volatility::Immutable);
        ScalarUDF::from(Cast { name, to: to.clone(), conversion: self, signature }).call(vec![value])
    }
}

/// What an expression casts, whether by Arrow's rules or by Flink's.
pub fn cast_operand(expr: &Expr) -> Option<&Expr> {
    match expr {
        Expr::Cast(cast) => Some(&cast.expr),
        Expr::ScalarFunction(call) => call.func.inner().downcast_ref::<Cast>().and(call.args.first()),
        _ => None,
    }
}

/// The offsets and values of a list, without the values that a slice has cut off.
pub(super) fn used(
    offsets: &arrow::buffer::OffsetBuffer<i32>,
    values: &dyn Array,
) -> (arrow::buffer::OffsetBuffer<i32>, ArrayRef) {
    let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    (arrow::buffer::OffsetBuffer::from_lengths(offsets.lengths()), values.slice(first, last - first))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Cast {
    name: String,
    to: DataType,
    conversion: Conversion,
    signature: Signature,
}

impl ScalarUDFImpl for Cast {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        Ok(self.to.clone())
    }

    fn invoke_with_args(&self, input: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        Ok(match &input.args[0] {
            ColumnarValue::Array(column) => self.conversion.apply(column, &self.to)?.into(),
            ColumnarValue::Scalar(value) => self.conversion.apply_to_literal(value, &self.to)?.into(),
        })
    }
}

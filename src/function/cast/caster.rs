//! Casts a column by Flink's rules: picks the conversion for two types, and handles the values that do not convert.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{cast as arrow_cast, is_null};
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;

use super::from_string::parse_strings;
use super::number::cast_number;
use super::rules::arrow_cast_suffices;
use super::to_string::{format_nested, format_scalars};
use crate::function::calendar::TickColumn;
use crate::function::call::excerpt;
use crate::function::offsets::trim_to_offsets;
use crate::function::types::{is_bytes, is_instant, is_string, sql_name};
use crate::time::timestamp_column;
use crate::{Error, Result};

/// What a cast does with a value that does not convert.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OnFailure {
    Error,
    Null,
    /// For an operand of a comparison: a time that nanoseconds cannot hold becomes the nearest one that they
    /// can, which compares the same. Any other failure is an error.
    Saturate,
}

/// Casts columns and literals by Flink's rules, with these options.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Caster {
    /// The session's time zone.
    pub zone: Arc<str>,
    pub on_failure: OnFailure,
    /// The decimals of a second to write in a cast to a string, where the Arrow type has more than the SQL type.
    pub precision: Option<u8>,
}

impl Caster {
    /// A caster that fails on a value that does not convert, as `CAST` does.
    pub fn strict(zone: &Arc<str>) -> Self {
        Self { zone: zone.clone(), on_failure: OnFailure::Error, precision: None }
    }

    /// A caster that yields null for a value that does not convert, as `TRY_CAST` does.
    pub fn lenient(zone: &Arc<str>) -> Self {
        Self { on_failure: OnFailure::Null, ..Self::strict(zone) }
    }

    pub fn cast(&self, column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let from = column.data_type();
        match to {
            _ if from == to => Ok(column.clone()),
            _ if from.is_null() => Ok(new_null_array(to, column.len())),
            _ if arrow_cast_suffices(from, to) => Ok(arrow_cast(column, to)?),
            _ if is_string(to) => Ok(arrow_cast(&self.format(column)?, to)?),
            _ if is_string(from) && is_bytes(to) => Ok(arrow_cast(column, to)?),
            _ if is_string(from) => {
                let strings = arrow_cast(column, &DataType::Utf8View)?;
                self.handle_failures(column, parse_strings(strings.as_string_view(), to, &self.zone)?)
            }
            _ if is_instant(from) && is_instant(to) => {
                self.handle_failures(column, TickColumn::from_stored(column)?.into_stored(to)?)
            }
            _ if to.is_temporal() => {
                let local_times = TickColumn::local_times(column, &self.zone)?;
                self.handle_failures(column, local_times.local_into_stored(to, &self.zone)?)
            }
            DataType::List(element) => {
                let list = column.as_list::<i32>();
                let (offsets, values) = trim_to_offsets(list.offsets(), list.values());
                let values = self.cast(&values, element.data_type())?;
                Ok(Arc::new(ListArray::try_new(element.clone(), offsets, values, list.nulls().cloned())?))
            }
            DataType::Map(entry, is_sorted) => {
                let map = column.as_map();
                let (offsets, entries) = trim_to_offsets(map.offsets(), map.entries());
                let entries = self.cast(&entries, entry.data_type())?.as_struct().clone();
                let nulls = map.nulls().cloned();
                Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, *is_sorted)?))
            }
            DataType::Struct(fields) => {
                let children = column.as_struct().columns().iter().zip(fields);
                let children = children.map(|(child, field)| self.cast(child, field.data_type()));
                let children = children.collect::<Result<_>>()?;
                let nulls = column.nulls().cloned();
                Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), children, nulls, column.len())?))
            }
            _ => cast_number(column, to),
        }
    }

    pub fn cast_literal(&self, value: &ScalarValue, to: &DataType) -> Result<ScalarValue> {
        let column = self.cast(&value.to_array()?, to)?;
        Ok(ScalarValue::try_from_array(&column, 0)?)
    }

    /// Casts to `STRING`, in the Arrow layout in which kernels read strings.
    pub fn cast_to_string(&self, column: &ArrayRef) -> Result<ArrayRef> {
        self.cast(column, &DataType::Utf8View)
    }

    fn format(&self, column: &ArrayRef) -> Result<ArrayRef> {
        match format_nested(column, |child| self.cast_to_string(child))? {
            Some(strings) => Ok(strings),
            None => format_scalars(column, &self.zone, self.precision),
        }
    }

    /// Applies [`Self::on_failure`] to the rows that have a value in `input` and are null in `output`.
    fn handle_failures(&self, input: &ArrayRef, output: ArrayRef) -> Result<ArrayRef> {
        if self.on_failure == OnFailure::Null || input.null_count() == output.null_count() {
            return Ok(output);
        }
        if self.on_failure == OnFailure::Saturate
            && let DataType::Timestamp(TimeUnit::Nanosecond, zone) = output.data_type()
        {
            let micros = self.cast(input, &DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))?;
            let nanos = TickColumn::from_stored(&micros)?.values.unary(|micros| micros.saturating_mul(1_000));
            let saturated = timestamp_column(nanos, output.data_type())?;
            return Ok(zip(&is_null(&output)?, &saturated, &output)?);
        }
        let failed_row = (0..input.len()).find(|&row| input.is_valid(row) && output.is_null(row));
        let value = self.cast_to_string(&input.slice(failed_row.unwrap_or_default(), 1))?;
        let value = excerpt(value.as_string_view().value(0));
        Err(Error::failed(format!("cannot cast {value:?} to {}", sql_name(output.data_type())))
            .help("TRY_CAST gives null for such a value"))
    }
}

//! Gives equal maps, and equal intervals, one form. Arrow compares values by how they are stored.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt32Array, make_comparator,
};
use arrow::compute::{SortOptions, take};
use arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit};

use crate::Result;
use crate::float::canonicalize_floats;
use crate::function::builtin::Param::Any;
use crate::function::builtin::{Definition, Returns, define};
use crate::function::calendar::{DAY, NANOS};

/// Its argument in the form in which it is compared.
pub static NORMALIZED: Definition =
    define("normalized", &[Any], Returns::Like(0), |call| normalized(&call.args[0]));

/// Whether a type holds maps or intervals. Floats alone need no call in the plan: `compile` makes them canonical.
pub fn needs_normalizing(data_type: &DataType) -> bool {
    match data_type {
        DataType::Map(..) | DataType::Interval(IntervalUnit::MonthDayNano) => true,
        DataType::List(element) => needs_normalizing(element.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| needs_normalizing(field.data_type())),
        _ => false,
    }
}

/// The same values, with the entries of each map sorted by key, less than a day in each interval's time, and
/// canonical floats.
pub fn normalized(column: &ArrayRef) -> Result<ArrayRef> {
    if !needs_normalizing(column.data_type()) {
        return Ok(canonicalize_floats(column));
    }
    let nulls = column.nulls().cloned();
    Ok(match column.data_type() {
        DataType::Map(field, sorted) => {
            let map = column.as_map();
            Arc::new(MapArray::try_new(
                field.clone(),
                map.offsets().clone(),
                sorted_entries(map)?,
                nulls,
                *sorted,
            )?)
        }
        DataType::List(field) => {
            let list = column.as_list::<i32>();
            Arc::new(ListArray::try_new(
                field.clone(),
                list.offsets().clone(),
                normalized(list.values())?,
                nulls,
            )?)
        }
        DataType::Struct(fields) => {
            let members = column.as_struct().columns().iter().map(normalized).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new(fields.clone(), members, nulls)?)
        }
        _ => {
            let intervals = column.as_primitive::<IntervalMonthDayNanoType>();
            Arc::new(intervals.unary::<_, IntervalMonthDayNanoType>(with_whole_days))
        }
    })
}

fn sorted_entries(map: &MapArray) -> Result<StructArray> {
    let entries = normalized(&(Arc::new(map.entries().clone()) as ArrayRef))?;
    let keys = entries.as_struct().column(0);
    let compare = make_comparator(keys, keys, SortOptions::default())?;
    let mut order: Vec<u32> = (0..entries.len() as u32).collect();
    for bounds in map.offsets().windows(2) {
        order[bounds[0] as usize..bounds[1] as usize].sort_by(|a, b| compare(*a as usize, *b as usize));
    }
    Ok(take(&entries, &UInt32Array::from(order), None)?.as_struct().clone())
}

fn with_whole_days(interval: IntervalMonthDayNano) -> IntervalMonthDayNano {
    let more_days = interval.nanoseconds.div_euclid(DAY * NANOS) as i32;
    let within_day = interval.nanoseconds.rem_euclid(DAY * NANOS);
    IntervalMonthDayNano::new(interval.months, interval.days.saturating_add(more_days), within_day)
}

//! Brings equal maps, and equal intervals, to one stored form, because Arrow compares values by how they are stored.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt32Array, make_comparator,
};
use arrow::compute::{SortOptions, take};
use arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit};

use crate::Result;
use crate::float::canonicalize_floats;
use crate::function::definition::{Returns, ScalarDefinition, define};
use crate::function::param::Param::Any;
use crate::time::NANOS_PER_DAY;

/// Returns its argument in the form in which it is compared.
pub static NORMALIZED: ScalarDefinition =
    define("normalized", &[Any], Returns::SameAs(0), |call| normalize(&call.args[0]));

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
pub fn normalize(column: &ArrayRef) -> Result<ArrayRef> {
    if !needs_normalizing(column.data_type()) {
        return Ok(canonicalize_floats(column));
    }
    let nulls = column.nulls().cloned();
    match column.data_type() {
        DataType::Map(entry, is_sorted) => {
            let maps = column.as_map();
            let entries = sorted_entries(maps)?;
            Ok(Arc::new(MapArray::try_new(
                entry.clone(),
                maps.offsets().clone(),
                entries,
                nulls,
                *is_sorted,
            )?))
        }
        DataType::List(element) => {
            let lists = column.as_list::<i32>();
            let elements = normalize(lists.values())?;
            Ok(Arc::new(ListArray::try_new(element.clone(), lists.offsets().clone(), elements, nulls)?))
        }
        DataType::Struct(fields) => {
            let children = column.as_struct().columns().iter().map(normalize).collect::<Result<_>>()?;
            Ok(Arc::new(StructArray::try_new(fields.clone(), children, nulls)?))
        }
        _ => {
            let intervals = column.as_primitive::<IntervalMonthDayNanoType>();
            Ok(Arc::new(intervals.unary::<_, IntervalMonthDayNanoType>(carry_whole_days)))
        }
    }
}

/// The normalized entries of `maps`, sorted by key within each map.
fn sorted_entries(maps: &MapArray) -> Result<StructArray> {
    let entries: ArrayRef = Arc::new(maps.entries().clone());
    let entries = normalize(&entries)?;
    let keys = entries.as_struct().column(0);
    let compare_keys = make_comparator(keys, keys, SortOptions::default())?;
    let mut order: Vec<u32> = (0..entries.len() as u32).collect();
    for bounds in maps.offsets().windows(2) {
        let map_order = &mut order[bounds[0] as usize..bounds[1] as usize];
        map_order.sort_by(|left, right| compare_keys(*left as usize, *right as usize));
    }
    Ok(take(&entries, &UInt32Array::from(order), None)?.as_struct().clone())
}

/// Moves the whole days of an interval's nanoseconds to its days.
fn carry_whole_days(interval: IntervalMonthDayNano) -> IntervalMonthDayNano {
    let whole_days = interval.nanoseconds.div_euclid(NANOS_PER_DAY) as i32;
    let nanos = interval.nanoseconds.rem_euclid(NANOS_PER_DAY);
    IntervalMonthDayNano::new(interval.months, interval.days.saturating_add(whole_days), nanos)
}

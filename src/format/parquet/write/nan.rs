//! Removes the bounds of a column chunk that holds a NaN.
//!
//! Parquet's bounds leave NaN out, while SQL engines sort it above every number. A reader that trusted the maximum
//! would skip such a chunk for `x > 100`, and lose the row. Java's writer also stores no bounds for it.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;

/// For each leaf column of `array`, in Parquet's order, whether it may hold a NaN.
pub fn leaves_with_nan(array: &dyn Array) -> Vec<bool> {
    match array.data_type() {
        DataType::Float32 => {
            vec![array.as_primitive::<Float32Type>().values().iter().any(|value| value.is_nan())]
        }
        DataType::Float64 => {
            vec![array.as_primitive::<Float64Type>().values().iter().any(|value| value.is_nan())]
        }
        DataType::Struct(_) => {
            array.as_struct().columns().iter().flat_map(|field| leaves_with_nan(field)).collect()
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            items_with_nan(list.values(), list.value_offsets())
        }
        DataType::Map(..) => {
            let map = array.as_map();
            items_with_nan(map.entries(), map.value_offsets())
        }
        DataType::LargeList(_) => leaves_with_nan(array.as_list::<i64>().values()),
        DataType::FixedSizeList(..) => leaves_with_nan(array.as_fixed_size_list().values()),
        DataType::Dictionary(..) => leaves_with_nan(array.as_any_dictionary().values()),
        _ => vec![false],
    }
}

/// As [`leaves_with_nan`], for those `items` of a list or map that its `offsets` span.
fn items_with_nan(items: &dyn Array, offsets: &[i32]) -> Vec<bool> {
    let start = offsets[0] as usize;
    let end = offsets[offsets.len() - 1] as usize;
    leaves_with_nan(&items.slice(start, end - start))
}

/// Leaves only the null count in the statistics of a chunk of floats.
pub fn remove_bounds(chunk: &mut ColumnChunkMetaData) -> Result<()> {
    let statistics = match chunk.statistics() {
        Some(Statistics::Float(values)) => {
            Statistics::float(None, None, None, values.null_count_opt(), false)
        }
        Some(Statistics::Double(values)) => {
            Statistics::double(None, None, None, values.null_count_opt(), false)
        }
        _ => return Ok(()),
    };
    *chunk = chunk.clone().into_builder().set_statistics(statistics).build()?;
    Ok(())
}

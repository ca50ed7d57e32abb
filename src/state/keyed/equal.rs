//! Compares two sets of columns row by row, as `IS NOT DISTINCT FROM` does.

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::SortOptions;
use arrow::compute::kernels::cmp::not_distinct;
use arrow::datatypes::{DataType, Float32Type, Float64Type};

use crate::Result;
use crate::float::canonicalize_floats;

/// For each of `rows` rows, whether all its columns are equal in `left` and `right`. Two nulls are equal, and so
/// are the two float zeros and any two NaNs.
pub fn equal_rows(left: &[ArrayRef], right: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
    let mut all_equal = BooleanBuffer::new_set(rows);
    for (left, right) in left.iter().zip(right) {
        let column_equal = match left.data_type() {
            DataType::Null => continue,
            DataType::Float32 => equal_floats::<Float32Type>(left, right, rows),
            DataType::Float64 => equal_floats::<Float64Type>(left, right, rows),
            data_type if data_type.is_nested() => equal_nested(left, right, rows)?,
            _ => not_distinct(left, right)?.values().clone(),
        };
        all_equal = &all_equal & &column_equal;
        if all_equal.count_set_bits() == 0 {
            break;
        }
    }
    Ok(all_equal)
}

fn equal_floats<T: ArrowPrimitiveType<Native: Into<f64>>>(
    left: &ArrayRef,
    right: &ArrayRef,
    rows: usize,
) -> BooleanBuffer {
    let left = left.as_primitive::<T>();
    let right = right.as_primitive::<T>();
    BooleanBuffer::collect_bool(rows, |row| {
        if left.is_null(row) || right.is_null(row) {
            return left.is_null(row) == right.is_null(row);
        }
        let left: f64 = left.value(row).into();
        let right: f64 = right.value(row).into();
        left == right || (left.is_nan() && right.is_nan())
    })
}

fn equal_nested(left: &ArrayRef, right: &ArrayRef, rows: usize) -> Result<BooleanBuffer> {
    let compare =
        make_comparator(&canonicalize_floats(left), &canonicalize_floats(right), SortOptions::default())?;
    Ok(BooleanBuffer::collect_bool(rows, |row| compare(row, row).is_eq()))
}

//! Compares rows pair by pair, as `IS NOT DISTINCT FROM` does.

use arrow::array::{ArrayRef, AsArray, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::SortOptions;
use arrow::compute::kernels::cmp::not_distinct;
use arrow::datatypes::{DataType, Float32Type, Float64Type};

use crate::Result;
use crate::float::canonicalize_floats;

/// For each of `rows` rows, whether it is the same in both. The two zeros are equal, and all NaNs.
pub fn equal_rows(left: &[ArrayRef], right: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
    let mut equal = BooleanBuffer::new_set(rows);
    for (left, right) in left.iter().zip(right) {
        let floats = |value: &dyn Fn(&ArrayRef, usize) -> f64| {
            BooleanBuffer::collect_bool(rows, |row| match (left.is_valid(row), right.is_valid(row)) {
                (true, true) => {
                    let (left, right) = (value(left, row), value(right, row));
                    left == right || left.is_nan() && right.is_nan()
                }
                (left, right) => left == right,
            })
        };
        let same = match left.data_type() {
            DataType::Null => continue,
            DataType::Float32 => floats(&|of, row| of.as_primitive::<Float32Type>().value(row).into()),
            DataType::Float64 => floats(&|of, row| of.as_primitive::<Float64Type>().value(row)),
            nested if nested.is_nested() => {
                let compare = make_comparator(
                    &canonicalize_floats(left),
                    &canonicalize_floats(right),
                    SortOptions::default(),
                )?;
                BooleanBuffer::collect_bool(rows, |row| compare(row, row).is_eq())
            }
            _ => not_distinct(left, right)?.into_parts().0,
        };
        equal = &equal & &same;
        if equal.count_set_bits() == 0 {
            break;
        }
    }
    Ok(equal)
}

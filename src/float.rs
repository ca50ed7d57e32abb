//! SQL's equality and order of floats: the two zeros are one value, and all NaNs are one value above every number.
//!
//! Arrow compares floats by their bits. It tells the zeros apart, and puts a NaN whose sign bit is set, such as the
//! result of `inf - inf` on x86, below every number. So floats are made *canonical* before Arrow compares or hashes
//! them: `-0.0` becomes `0.0`, and every NaN becomes the same positive NaN.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type};

/// Whether a type is a float, or has one among its elements or fields.
pub fn has_floats(data_type: &DataType) -> bool {
    match data_type {
        DataType::Float32 | DataType::Float64 => true,
        DataType::List(element) | DataType::Map(element, _) => has_floats(element.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| has_floats(field.data_type())),
        _ => false,
    }
}

/// Makes every float in `column` canonical, also inside arrays, rows and maps. A column with nothing to change is
/// not copied.
pub fn canonicalize_floats(column: &ArrayRef) -> ArrayRef {
    if is_canonical(column) {
        return column.clone();
    }
    let nulls = column.nulls().cloned();
    match column.data_type() {
        DataType::Float32 => {
            Arc::new(column.as_primitive::<Float32Type>().unary::<_, Float32Type>(canonical_f32))
        }
        DataType::Float64 => {
            Arc::new(column.as_primitive::<Float64Type>().unary::<_, Float64Type>(canonical_f64))
        }
        DataType::List(element) => {
            let list = column.as_list::<i32>();
            let values = canonicalize_floats(list.values());
            Arc::new(ListArray::new(element.clone(), list.offsets().clone(), values, nulls))
        }
        DataType::Map(entry, is_sorted) => {
            let map = column.as_map();
            let entries = canonicalize_fields(map.entries());
            Arc::new(MapArray::new(entry.clone(), map.offsets().clone(), entries, nulls, *is_sorted))
        }
        DataType::Struct(_) => Arc::new(canonicalize_fields(column.as_struct())),
        _ => column.clone(),
    }
}

fn canonicalize_fields(rows: &StructArray) -> StructArray {
    let columns = rows.columns().iter().map(canonicalize_floats).collect();
    StructArray::new(rows.fields().clone(), columns, rows.nulls().cloned())
}

/// Whether every float in `column` is canonical already. The loops have no early exit, so that they are vectorized.
fn is_canonical(column: &dyn Array) -> bool {
    match column.data_type() {
        DataType::Float32 => {
            let mut changed_bits = 0;
            for value in column.as_primitive::<Float32Type>().values() {
                changed_bits |= canonical_f32(*value).to_bits() ^ value.to_bits();
            }
            changed_bits == 0
        }
        DataType::Float64 => {
            let mut changed_bits = 0;
            for value in column.as_primitive::<Float64Type>().values() {
                changed_bits |= canonical_f64(*value).to_bits() ^ value.to_bits();
            }
            changed_bits == 0
        }
        DataType::List(_) => is_canonical(column.as_list::<i32>().values()),
        DataType::Map(..) => is_canonical(column.as_map().entries()),
        DataType::Struct(_) => column.as_struct().columns().iter().all(|field| is_canonical(field)),
        _ => true,
    }
}

/// The canonical form of a `FLOAT`. Adding zero turns -0.0 into 0.0.
fn canonical_f32(value: f32) -> f32 {
    if value.is_nan() { f32::NAN } else { value + 0.0 }
}

/// The canonical form of a `DOUBLE`. Adding zero turns -0.0 into 0.0.
fn canonical_f64(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value + 0.0 }
}

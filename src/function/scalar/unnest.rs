//! The internal functions that turn the argument of `UNNEST` into the array that is unnested.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, ListArray, StructArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Fields, Int32Type};
use datafusion::logical_expr::Expr;

use crate::function::call::KernelCall;
use crate::function::definition::{CallSite, Returns, ScalarDefinition, define};
use crate::function::param::Param;
use crate::function::types::{element_type, map_types};
use crate::{Error, Result};

/// The most elements that the multisets of one batch may have, with every copy counted.
const MAX_ELEMENTS: usize = 1 << 28;

static MULTISET_ELEMENTS: ScalarDefinition =
    define("multiset_elements", &[Param::Map], Returns::Computed(elements_type), repeat_elements);
static WITH_ORDINALITY: ScalarDefinition =
    define("with_ordinality", &[Param::List], Returns::Computed(numbered_type), number_elements);

/// The array of the elements of `multiset`, each as often as it is counted there.
pub fn multiset_elements(multiset: Expr, zone: &Arc<str>) -> Expr {
    MULTISET_ELEMENTS.call(vec![multiset], zone)
}

/// The array of a row for each element of `array`: the `element`, and its `ordinality`, which counts from 1.
pub fn with_ordinality(array: Expr, zone: &Arc<str>) -> Expr {
    WITH_ORDINALITY.call(vec![array], zone)
}

fn elements_type(site: &CallSite) -> Result<DataType> {
    let types = map_types(&site.types[0]).ok_or_else(|| site.invalid("takes a multiset"))?;
    Ok(DataType::new_list(types.key.clone(), true))
}

fn repeat_elements(call: &KernelCall) -> Result<ArrayRef> {
    let multisets = call.args[0].as_map();
    let counts = multisets.values().as_primitive::<Int32Type>();
    let mut elements = Vec::new();
    let mut lengths = Vec::with_capacity(multisets.len());
    for (row, entries) in multisets.offsets().windows(2).enumerate() {
        let first_element = elements.len();
        for entry in (entries[0] as usize..entries[1] as usize)
            .filter(|entry| multisets.is_valid(row) && counts.is_valid(*entry))
        {
            let copies = usize::try_from(counts.value(entry)).unwrap_or(0);
            if elements.len() + copies > MAX_ELEMENTS {
                return Err(Error::failed(format!(
                    "UNNEST met multisets of more than {MAX_ELEMENTS} elements"
                )));
            }
            elements.extend(std::iter::repeat_n(entry as u32, copies));
        }
        lengths.push(elements.len() - first_element);
    }
    let values = take(multisets.keys(), &UInt32Array::from(elements), None)?;
    let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(
        field,
        OffsetBuffer::from_lengths(lengths),
        values,
        multisets.nulls().cloned(),
    )?))
}

fn numbered_fields(element: &DataType) -> Fields {
    vec![Field::new("element", element.clone(), true), Field::new("ordinality", DataType::Int32, true)].into()
}

fn numbered_type(site: &CallSite) -> Result<DataType> {
    Ok(DataType::new_list(DataType::Struct(numbered_fields(element_type(&site.types[0]))), true))
}

fn number_elements(call: &KernelCall) -> Result<ArrayRef> {
    let arrays = call.args[0].as_list::<i32>();
    let first_element = arrays.offsets()[0] as usize;
    let positions =
        Int32Array::from_iter_values(arrays.offsets().lengths().flat_map(|length| 1..=length as i32));
    let elements = arrays.values().slice(first_element, positions.len());
    let rows = StructArray::try_new(
        numbered_fields(elements.data_type()),
        vec![elements, Arc::new(positions)],
        None,
    )?;
    let field = Arc::new(Field::new_list_field(rows.data_type().clone(), true));
    let offsets = OffsetBuffer::from_lengths(arrays.offsets().lengths());
    Ok(Arc::new(ListArray::try_new(field, offsets, Arc::new(rows), arrays.nulls().cloned())?))
}

//! The functions that construct arrays, maps and rows, and that take one element out of an array or map.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt32Array, make_comparator, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{SortOptions, concat, interleave, take};
use arrow::datatypes::{DataType, Field, Int32Type, Int64Type};

use crate::float::canonicalize_floats;
use crate::function::call::{ArgReader, KernelCall};
use crate::function::cast::Caster;
use crate::function::definition::{CallSite, Returns, ScalarDefinition, define};
use crate::function::offsets::{element_range, offsets_and_nulls};
use crate::function::param::Param::{Any, Common, List, Map};
use crate::function::types::{common_type, element_type, map_data_type, map_types, sql_name, unify};
use crate::{Error, Result};

const ELEMENT_TYPE: Returns = Returns::Computed(|site| Ok(element_type(&site.types[0]).clone()));

pub static FUNCTIONS: &[ScalarDefinition] = &[
    // `ARRAY[…]` and `MAP[…]`
    define("array_of", &[Common], Returns::Computed(array_of_type), array_of).variadic().internal("ARRAY"),
    define("map_of", &[Any, Any], Returns::Computed(map_of_type), map_of).variadic().internal("MAP"),
    define("row", &[Any], Returns::Computed(row_type), row).variadic(),
    define("cardinality", &[Any], Returns::Computed(cardinality_type), cardinality),
    define("element", &[List], ELEMENT_TYPE, |call| {
        only_element(call, "the array has more than one element")
    }),
    define("single_value_of", &[List], ELEMENT_TYPE, |call| {
        only_element(call, "a group has more than one row")
    })
    .internal("SINGLE_VALUE"),
    define("map_from_arrays", &[List, List], Returns::Computed(map_from_arrays_type), map_from_arrays),
    define("map_union", &[Map], Returns::Computed(|site| unify("MAP_UNION", site.types)), map_union)
        .variadic(),
];

/// `array[position]` and `map[key]`.
pub static SUBSCRIPT: ScalarDefinition =
    define("item", &[Any, Any], Returns::Computed(subscript_type), subscript);

fn array_of_type(site: &CallSite) -> Result<DataType> {
    Ok(DataType::new_list(site.types[0].clone(), true))
}

fn array_of(call: &KernelCall) -> Result<ArrayRef> {
    let mut sources = Vec::with_capacity(call.rows * call.args.len());
    for row in 0..call.rows {
        for (position, arg) in call.args.iter().enumerate() {
            // A constant has only row 0.
            sources.push((position, row % arg.len()));
        }
    }
    let args: Vec<&dyn Array> = call.args.iter().map(Arc::as_ref).collect();
    let elements = interleave(&args, &sources)?;
    let field = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
    let offsets = OffsetBuffer::from_repeated_length(call.args.len(), call.rows);
    Ok(Arc::new(ListArray::try_new(field, offsets, elements, None)?))
}

fn row_type(site: &CallSite) -> Result<DataType> {
    let field = |(position, data_type): (usize, &DataType)| {
        Field::new(format!("EXPR${position}"), data_type.clone(), true)
    };
    Ok(DataType::Struct(site.types.iter().enumerate().map(field).collect()))
}

fn row(call: &KernelCall) -> Result<ArrayRef> {
    let DataType::Struct(fields) = call.return_type else {
        return Err(Error::internal("a ROW of another type"));
    };
    Ok(Arc::new(StructArray::try_new(fields.clone(), call.columns()?, None)?))
}

/// One entry of a map that is being built, as indices into the candidate keys and values.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct EntryIndices {
    key: usize,
    value: usize,
}

impl EntryIndices {
    /// An entry whose key and value have the same index.
    fn at(index: usize) -> Self {
        Self { key: index, value: index }
    }
}

/// Builds a map for each row. `list_entries` appends the row's entries, as indices into the concatenation of
/// `key_columns` and of `value_columns`, or returns `None` for a null map. Of entries with equal keys, the last wins.
fn build_maps(
    call: &KernelCall,
    key_columns: &[&ArrayRef],
    value_columns: &[&ArrayRef],
    mut list_entries: impl FnMut(usize, &mut Vec<EntryIndices>) -> Option<()>,
) -> Result<ArrayRef> {
    let not_a_map = || Error::internal("a MAP of another type");
    let DataType::Map(entry_field, _) = call.return_type else { return Err(not_a_map()) };
    let types = map_types(call.return_type).ok_or_else(not_a_map)?;
    let keys = cast_and_concat(call, key_columns, types.key)?;
    let values = cast_and_concat(call, value_columns, types.value)?;
    let canonical_keys = canonicalize_floats(&keys);
    let compare_keys = make_comparator(&canonical_keys, &canonical_keys, SortOptions::default())?;

    let mut all_entries = Vec::new();
    let mut row_entries = Vec::new();
    let mut lengths = Vec::new();
    for row in 0..call.rows {
        row_entries.clear();
        if list_entries(row, &mut row_entries).is_none() {
            lengths.push(None);
            continue;
        }
        // The sort is stable and `dedup_by` keeps the first, so reversing makes the last of equal keys win.
        row_entries.reverse();
        row_entries.sort_by(|left, right| compare_keys(left.key, right.key));
        row_entries.dedup_by(|left, right| compare_keys(left.key, right.key).is_eq());
        // Back to the order in which the entries were listed.
        row_entries.sort_unstable();
        lengths.push(Some(row_entries.len()));
        all_entries.extend_from_slice(&row_entries);
    }

    let key_indices = UInt32Array::from_iter_values(all_entries.iter().map(|entry| entry.key as u32));
    let value_indices = UInt32Array::from_iter_values(all_entries.iter().map(|entry| entry.value as u32));
    let keys = take(&keys, &key_indices, None)?;
    let values = take(&values, &value_indices, None)?;
    if keys.logical_null_count() > 0 {
        return Err(Error::failed("the key of a MAP cannot be null"));
    }
    let fields =
        vec![Field::new("key", types.key.clone(), false), Field::new("value", types.value.clone(), true)];
    let entries = StructArray::try_new(fields.into(), vec![keys, values], None)?;
    let (offsets, nulls) = offsets_and_nulls(&lengths)?;
    Ok(Arc::new(MapArray::try_new(entry_field.clone(), offsets, entries, Some(nulls), false)?))
}

fn cast_and_concat(call: &KernelCall, columns: &[&ArrayRef], to: &DataType) -> Result<ArrayRef> {
    let caster = Caster::strict(call.zone);
    let columns = columns.iter().map(|column| caster.cast(column, to)).collect::<Result<Vec<_>>>()?;
    Ok(concat(&columns.iter().map(Arc::as_ref).collect::<Vec<_>>())?)
}

fn map_of_type(site: &CallSite) -> Result<DataType> {
    if !site.types.len().is_multiple_of(2) {
        return Err(Error::invalid("MAP takes a value for each key").near("MAP"));
    }
    let key_type = unify("MAP", site.types.iter().step_by(2))?;
    let value_type = unify("MAP", site.types.iter().skip(1).step_by(2))?;
    Ok(map_data_type(key_type, value_type))
}

/// The arguments are keys and values in turn.
fn map_of(call: &KernelCall) -> Result<ArrayRef> {
    let columns = call.columns()?;
    let keys: Vec<_> = columns.iter().step_by(2).collect();
    let values: Vec<_> = columns.iter().skip(1).step_by(2).collect();
    build_maps(call, &keys, &values, |row, entries| {
        for column in 0..keys.len() {
            entries.push(EntryIndices::at(column * call.rows + row));
        }
        Some(())
    })
}

fn map_from_arrays_type(site: &CallSite) -> Result<DataType> {
    Ok(map_data_type(element_type(&site.types[0]).clone(), element_type(&site.types[1]).clone()))
}

fn map_from_arrays(call: &KernelCall) -> Result<ArrayRef> {
    let key_lists = &call.args[0];
    let value_lists = &call.args[1];
    let ranges = |row| element_range(key_lists, row).zip(element_range(value_lists, row));
    if (0..call.rows).filter_map(ranges).any(|(keys, values)| keys.len() != values.len()) {
        return Err(call.error("the two arrays differ in length"));
    }
    let keys = key_lists.as_list::<i32>().values();
    let values = value_lists.as_list::<i32>().values();
    build_maps(call, &[keys], &[values], |row, entries| {
        let (keys, values) = ranges(row)?;
        entries.extend(keys.zip(values).map(|(key, value)| EntryIndices { key, value }));
        Some(())
    })
}

fn map_union(call: &KernelCall) -> Result<ArrayRef> {
    let keys: Vec<_> = call.args.iter().map(|maps| maps.as_map().keys()).collect();
    let values: Vec<_> = call.args.iter().map(|maps| maps.as_map().values()).collect();
    build_maps(call, &keys, &values, |row, entries| {
        let mut start = 0;
        for maps in &call.args {
            entries.extend(element_range(maps, row)?.map(|index| EntryIndices::at(start + index)));
            start += maps.as_map().keys().len();
        }
        Some(())
    })
}

fn cardinality_type(site: &CallSite) -> Result<DataType> {
    match &site.types[0] {
        DataType::List(_) | DataType::Map(..) => Ok(DataType::Int32),
        other => Err(site.invalid(format!("takes an array or a map, not {}", sql_name(other)))),
    }
}

fn cardinality(call: &KernelCall) -> Result<ArrayRef> {
    call.build_primitives::<Int32Type>(|row| Some(element_range(&call.args[0], row)?.len() as i32))
}

/// Takes one of `values` for each row. `choose` gets the row and the range of its elements in the first argument.
fn take_one_element(
    call: &KernelCall,
    values: &ArrayRef,
    mut choose: impl FnMut(usize, Range<usize>) -> Option<usize>,
) -> Result<ArrayRef> {
    let indices: UInt32Array = call.map_rows(|row| {
        let elements = element_range(&call.args[0], row)?;
        Some(choose(row, elements)? as u32)
    });
    if indices.null_count() == indices.len() {
        return Ok(new_null_array(values.data_type(), call.rows));
    }
    Ok(take(values, &indices, None)?)
}

/// The only element of an array, or null for an empty one. `too_many` is the error for a longer one.
fn only_element(call: &KernelCall, too_many: &str) -> Result<ArrayRef> {
    let lists = &call.args[0];
    if (0..call.rows).filter_map(|row| element_range(lists, row)).any(|elements| elements.len() > 1) {
        return Err(call.error(too_many));
    }
    take_one_element(call, lists.as_list::<i32>().values(), |_, mut elements| elements.next())
}

fn subscript_type(site: &CallSite) -> Result<DataType> {
    let collection = &site.types[0];
    let key = &site.types[1];
    match (collection, map_types(collection)) {
        (DataType::List(_), _) if site.integer_literal(1).is_some_and(|position| position < 1) => {
            Err(Error::invalid("the positions of an array count from 1"))
        }
        (DataType::List(element), _) if key.is_integer() || key.is_null() => Ok(element.data_type().clone()),
        (_, Some(map)) if common_type(map.key, key).is_some() => Ok(map.value.clone()),
        _ => Err(Error::invalid(format!("cannot look into {} by {}", sql_name(collection), sql_name(key)))),
    }
}

fn subscript(call: &KernelCall) -> Result<ArrayRef> {
    match call.args[0].as_map_opt() {
        Some(maps) => map_subscript(call, maps),
        None => array_subscript(call, call.args[0].as_list()),
    }
}

/// Positions count from 1. One outside the array yields null.
fn array_subscript(call: &KernelCall, lists: &ListArray) -> Result<ArrayRef> {
    let positions = Caster::strict(call.zone).cast(&call.args[1], &DataType::Int64)?;
    let positions = ArgReader::new(positions.as_primitive::<Int64Type>());
    take_one_element(call, lists.values(), |row, mut elements| {
        let position = usize::try_from(positions.get(row)?).ok()?;
        elements.nth(position.checked_sub(1)?)
    })
}

/// If a map has a key twice, the last entry wins.
fn map_subscript(call: &KernelCall, maps: &MapArray) -> Result<ArrayRef> {
    let common = unify("MAP", [maps.key_type(), call.args[1].data_type()])?;
    let caster = Caster::strict(call.zone);
    let keys = canonicalize_floats(&caster.cast(maps.keys(), &common)?);
    let sought = canonicalize_floats(&caster.cast(&call.args[1], &common)?);
    let compare = make_comparator(&keys, &sought, SortOptions::default())?;
    take_one_element(call, maps.values(), |row, mut entries| {
        entries.rfind(|&entry| compare(entry, row % sought.len()).is_eq())
    })
}

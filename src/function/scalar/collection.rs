//! Makes arrays, maps and rows, and looks into them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt32Array, make_comparator,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, concat, interleave, take};
use arrow::datatypes::{DataType, Field, Int32Type, Int64Type};

use crate::float::canonicalize_floats;
use crate::function::builtin::Param::{Alike, Any, List, Map};
use crate::function::builtin::{Definition, Returns, Site, define};
use crate::function::call::{Arg, Call};
use crate::function::cast::Conversion;
use crate::function::types::{common_type, map_data_type, map_parts, sql_name, unify};
use crate::{Error, Result};

/// `array[position]` and `map[key]`.
pub static ITEM: Definition = define("item", &[Any, Any], Returns::By(item_type), item);

pub static ALL: &[Definition] = &[
    define(
        "array_of",
        &[Alike],
        Returns::By(|site| Ok(DataType::new_list(site.types[0].clone(), true))),
        array,
    )
    .repeating(),
    define("map_of", &[Any, Any], Returns::By(map_type), map).repeating(),
    define("row", &[Any], Returns::By(row_type), row).repeating(),
    define("cardinality", &[Any], Returns::By(cardinality_type), cardinality),
    define("element", &[List], Returns::By(|site| Ok(element_type(&site.types[0]).clone())), element),
    define(
        "map_from_arrays",
        &[List, List],
        Returns::By(|site| {
            Ok(map_data_type(element_type(&site.types[0]).clone(), element_type(&site.types[1]).clone()))
        }),
        map_from_arrays,
    ),
    define("map_union", &[Map], Returns::By(|site| unify("MAP_UNION", site.types)), map_union).repeating(),
];

/// Any other type stands for itself.
pub fn element_type(data_type: &DataType) -> &DataType {
    if let DataType::List(element) = data_type { element.data_type() } else { data_type }
}

/// Where the elements of a row's array or map are. A constant stands for every row.
pub fn span(column: &ArrayRef, row: usize) -> Option<Range<usize>> {
    let offsets = column.as_list_opt::<i32>().map_or_else(|| column.as_map().offsets(), ListArray::offsets);
    let row = if column.len() == 1 { 0 } else { row };
    column.is_valid(row).then(|| offsets[row] as usize..offsets[row + 1] as usize)
}

pub fn bounds(lengths: &[Option<usize>]) -> Result<(OffsetBuffer<i32>, Option<NullBuffer>)> {
    let offsets = crate::function::types::offsets(lengths.iter().map(|length| length.unwrap_or(0)))?;
    Ok((offsets, Some(lengths.iter().map(Option::is_some).collect())))
}

fn array(call: &Call) -> Result<ArrayRef> {
    let places = (0..call.rows)
        .flat_map(|row| call.args.iter().enumerate().map(move |(at, arg)| (at, row % arg.len())));
    let values =
        interleave(&call.args.iter().map(Arc::as_ref).collect::<Vec<_>>(), &places.collect::<Vec<_>>())?;
    let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(
        field,
        OffsetBuffer::from_repeated_length(call.args.len(), call.rows),
        values,
        None,
    )?))
}

fn row_type(site: &Site) -> Result<DataType> {
    let fields = site
        .types
        .iter()
        .enumerate()
        .map(|(at, member)| Field::new(format!("EXPR${at}"), member.clone(), true));
    Ok(DataType::Struct(fields.collect()))
}

fn row(call: &Call) -> Result<ArrayRef> {
    let DataType::Struct(fields) = call.returns else { return Err(Error::internal("a ROW of another type")) };
    let members = (0..call.args.len()).map(|position| call.column(position)).collect::<Result<_>>()?;
    Ok(Arc::new(StructArray::try_new(fields.clone(), members, None)?))
}

fn map_type(site: &Site) -> Result<DataType> {
    if !site.types.len().is_multiple_of(2) {
        return Err(Error::invalid("MAP takes a value for each key").near("MAP"));
    }
    Ok(map_data_type(
        unify("MAP", site.types.iter().step_by(2))?,
        unify("MAP", site.types[1..].iter().step_by(2))?,
    ))
}

/// Builds maps from the pairs that `each` lists for a row, as positions in `keys` and `values` once those are joined.
/// The last of equal keys wins.
fn maps(
    call: &Call,
    [keys, values]: [Vec<&ArrayRef>; 2],
    mut each: impl FnMut(usize, &mut Vec<(usize, usize)>) -> Option<()>,
) -> Result<ArrayRef> {
    let (DataType::Map(entries, _), Some((key_type, value_type))) = (call.returns, map_parts(call.returns))
    else {
        return Err(Error::internal("a MAP of another type"));
    };
    let joined = |parts: Vec<&ArrayRef>, to| -> Result<ArrayRef> {
        let parts = parts
            .into_iter()
            .map(|part| Conversion::strict(call.zone).apply(part, to))
            .collect::<Result<Vec<_>>>()?;
        Ok(concat(&parts.iter().map(Arc::as_ref).collect::<Vec<_>>())?)
    };
    let (keys, values) = (joined(keys, key_type)?, joined(values, value_type)?);
    let compared = canonicalize_floats(&keys);
    let order = make_comparator(&compared, &compared, SortOptions::default())?;
    let (mut kept, mut pairs, mut lengths) = (Vec::new(), Vec::new(), Vec::new());
    for row in 0..call.rows {
        pairs.clear();
        let valid = each(row, &mut pairs);
        pairs.reverse();
        pairs.sort_by(|a, b| order(a.0, b.0));
        pairs.dedup_by(|a, b| order(a.0, b.0).is_eq());
        pairs.sort_unstable();
        lengths.push(valid.map(|()| pairs.len()));
        kept.extend(pairs.iter().copied().filter(|_| valid.is_some()));
    }
    let keys = take(&keys, &UInt32Array::from_iter_values(kept.iter().map(|pair| pair.0 as u32)), None)?;
    let values = take(&values, &UInt32Array::from_iter_values(kept.iter().map(|pair| pair.1 as u32)), None)?;
    if keys.logical_null_count() > 0 {
        return Err(Error::failed("the key of a MAP cannot be null"));
    }
    let fields =
        vec![Field::new("key", key_type.clone(), false), Field::new("value", value_type.clone(), true)];
    let (pairs, (offsets, nulls)) =
        (StructArray::try_new(fields.into(), vec![keys, values], None)?, bounds(&lengths)?);
    Ok(Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls, false)?))
}

fn map(call: &Call) -> Result<ArrayRef> {
    let columns = (0..call.args.len()).map(|position| call.column(position)).collect::<Result<Vec<_>>>()?;
    maps(call, [0, 1].map(|first| columns[first..].iter().step_by(2).collect()), |row, pairs| {
        pairs.extend((0..columns.len() / 2).map(|pair| (pair * call.rows + row, pair * call.rows + row)));
        Some(())
    })
}

fn map_from_arrays(call: &Call) -> Result<ArrayRef> {
    let spans = |row| span(&call.args[0], row).zip(span(&call.args[1], row));
    if (0..call.rows).filter_map(spans).any(|(keys, values)| keys.len() != values.len()) {
        return Err(call.fail("the two arrays differ in length"));
    }
    let parts = [0, 1].map(|position| vec![call.args[position].as_list::<i32>().values()]);
    maps(call, parts, |row, pairs| spans(row).map(|(keys, values)| pairs.extend(keys.zip(values))))
}

fn map_union(call: &Call) -> Result<ArrayRef> {
    let parts = [MapArray::keys, MapArray::values]
        .map(|part| call.args.iter().map(|arg| part(arg.as_map())).collect());
    maps(call, parts, |row, pairs| {
        let mut start = 0;
        for arg in &call.args {
            pairs.extend(span(arg, row)?.map(|at| (start + at, start + at)));
            start += arg.as_map().keys().len();
        }
        Some(())
    })
}

fn cardinality_type(site: &Site) -> Result<DataType> {
    match &site.types[0] {
        DataType::List(_) | DataType::Map(..) => Ok(DataType::Int32),
        other => Err(site.refuse(format!("takes an array or a map, not {}", sql_name(other)))),
    }
}

fn cardinality(call: &Call) -> Result<ArrayRef> {
    call.numbers::<Int32Type>(|row| Some(span(&call.args[0], row)?.len() as i32))
}

fn pick(
    call: &Call,
    values: &ArrayRef,
    mut each: impl FnMut(usize, Range<usize>) -> Option<usize>,
) -> Result<ArrayRef> {
    let places: UInt32Array = call.primitives(|row| Some(each(row, span(&call.args[0], row)?)? as u32));
    if places.null_count() == places.len() {
        return Ok(arrow::array::new_null_array(values.data_type(), call.rows));
    }
    Ok(take(values, &places, None)?)
}

fn element(call: &Call) -> Result<ArrayRef> {
    if (0..call.rows).filter_map(|row| span(&call.args[0], row)).any(|elements| elements.len() > 1) {
        return Err(call.fail("the array has more than one element"));
    }
    pick(call, call.args[0].as_list::<i32>().values(), |_, mut elements| elements.next())
}

fn item_type(site: &Site) -> Result<DataType> {
    let (collection, key) = (&site.types[0], &site.types[1]);
    match (collection, map_parts(collection)) {
        (DataType::List(_), _) if site.integer(1).is_some_and(|position| position < 1) => {
            Err(Error::invalid("the positions of an array count from 1"))
        }
        (DataType::List(element), _) if key.is_integer() || key.is_null() => Ok(element.data_type().clone()),
        (_, Some((keys, values))) if common_type(keys, key).is_some() => Ok(values.clone()),
        _ => Err(Error::invalid(format!("cannot look into {} by {}", sql_name(collection), sql_name(key)))),
    }
}

fn item(call: &Call) -> Result<ArrayRef> {
    let convert = |column, to: &DataType| Conversion::strict(call.zone).apply(column, to);
    let Some(map) = call.args[0].as_map_opt() else {
        let positions = convert(&call.args[1], &DataType::Int64)?;
        let positions = Arg::new(positions.as_primitive::<Int64Type>());
        return pick(call, call.args[0].as_list::<i32>().values(), |row, mut elements| {
            elements.nth(usize::try_from(positions.get(row)?).ok()?.checked_sub(1)?)
        });
    };
    let common = unify("MAP", [map.key_type(), call.args[1].data_type()])?;
    let (keys, sought) = (convert(map.keys(), &common)?, convert(&call.args[1], &common)?);
    let order =
        make_comparator(&canonicalize_floats(&keys), &canonicalize_floats(&sought), SortOptions::default())?;
    pick(call, map.values(), |row, mut entries| {
        entries.rfind(|&entry| order(entry, row % sought.len()).is_eq())
    })
}

//! The functions that search, combine and reorder arrays. Among elements, null equals null.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Field, Int32Type};
use arrow::row::{Row, RowConverter, Rows, SortField};
use foldhash::HashSet;

use super::collection::{bounds, element_type, span};
use super::comparison::normalized;
use crate::Result;
use crate::function::builtin::Param::{Any, Flag, Integer, List, Text};
use crate::function::builtin::{Definition, Returns, STRING, Site, define};
use crate::function::call::{Arg, Call};
use crate::function::cast::Conversion;
use crate::function::types::unify;

/// An array of the common type of an array's elements and a value.
const WITH_VALUE: Returns = Returns::By(|site| Ok(DataType::new_list(with_value(site)?, true)));
const ALIKE: Returns = Returns::By(|site| unify(&site.name.to_uppercase(), site.types));

pub static ALL: &[Definition] = &[
    define(
        "array_contains",
        &[List, Any],
        Returns::By(|site| with_value(site).and(Ok(DataType::Boolean))),
        contains,
    ),
    define(
        "array_position",
        &[List, Any],
        Returns::By(|site| with_value(site).and(Ok(DataType::Int32))),
        position,
    ),
    define("array_append", &[List, Any], WITH_VALUE, |call| edit(call, |value, out| out.push(value))),
    define("array_prepend", &[List, Any], WITH_VALUE, |call| edit(call, |value, out| out.insert(0, value))),
    define("array_remove", &[List, Any], WITH_VALUE, |call| {
        edit(call, |value, out| out.retain(|element| element.key != value.key))
    }),
    define("array_concat", &[List], ALIKE, |call| joined(call, false)).repeating(),
    define("array_union", &[List, List], ALIKE, |call| joined(call, true)),
    define("array_distinct", &[List], ALIKE, |call| joined(call, true)),
    define("array_except", &[List, List], ALIKE, except),
    define("array_intersect", &[List, List], ALIKE, intersect),
    define("array_slice", &[List, Integer, Integer], Returns::Like(0), slice).optional(1),
    define("array_sort", &[List, Flag, Flag], Returns::Like(0), sort).optional(2),
    define("array_join", &[List, Text, Text], STRING, join).optional(1),
];

fn with_value(site: &Site) -> Result<DataType> {
    unify(&site.name.to_uppercase(), [element_type(&site.types[0]), &site.types[1]])
}

#[derive(Clone, Copy)]
struct Element<'a> {
    /// Compares as the value does.
    key: Row<'a>,
    /// The argument, and the position among its values.
    place: (usize, usize),
}

/// The values of a call's first arguments, in one type.
struct Elements<'a> {
    call: &'a Call<'a>,
    values: Vec<ArrayRef>,
    keys: Vec<Rows>,
}

impl<'a> Elements<'a> {
    /// Of the first `arrays` arguments, and of the `singles` after them that are one value each.
    fn new(call: &'a Call, arrays: usize, singles: usize) -> Result<Self> {
        let values = call.args[..arrays].iter().map(|arg| arg.as_list::<i32>().values());
        let values: Vec<_> = values.chain(&call.args[arrays..arrays + singles]).collect();
        let common = unify(call.name, values.iter().map(|values| values.data_type()))?;
        let values = values.into_iter().map(|values| Conversion::strict(call.zone).apply(values, &common));
        let (values, converter) =
            (values.collect::<Result<Vec<_>>>()?, RowConverter::new(vec![SortField::new(common.clone())])?);
        let keys = values.iter().map(|values| Ok(converter.convert_columns(&[normalized(values)?])?));
        Ok(Self { call, keys: keys.collect::<Result<_>>()?, values })
    }

    fn at(&self, argument: usize, position: usize) -> Element<'_> {
        Element { key: self.keys[argument].row(position), place: (argument, position) }
    }

    fn array(&self, argument: usize, row: usize) -> Option<impl ExactSizeIterator<Item = Element<'_>>> {
        Some(span(&self.call.args[argument], row)?.map(move |position| self.at(argument, position)))
    }

    fn single(&self, row: usize) -> Element<'_> {
        self.at(1, row % self.values[1].len())
    }

    fn is_null(&self, element: &Element) -> bool {
        self.values[element.place.0].is_null(element.place.1)
    }

    /// Arrays that `each` makes by changing a copy of the first argument's.
    fn arrays<'s>(
        &'s self,
        mut each: impl FnMut(usize, &mut Vec<Element<'s>>) -> Option<()>,
    ) -> Result<ArrayRef> {
        let (mut places, mut elements, mut lengths) = (Vec::new(), Vec::new(), Vec::new());
        for row in 0..self.call.rows {
            elements.clear();
            lengths.push(self.array(0, row).and_then(|first| {
                elements.extend(first);
                each(row, &mut elements)?;
                places.extend(elements.iter().map(|element| element.place));
                Some(elements.len())
            }));
        }
        let values = interleave(&self.values.iter().map(Arc::as_ref).collect::<Vec<_>>(), &places)?;
        let (field, (offsets, nulls)) =
            (Field::new_list_field(values.data_type().clone(), true), bounds(&lengths)?);
        Ok(Arc::new(ListArray::try_new(Arc::new(field), offsets, values, nulls)?))
    }
}

fn contains(call: &Call) -> Result<ArrayRef> {
    let all = Elements::new(call, 1, 1)?;
    call.flags(|row| Some(all.array(0, row)?.any(|element| element.key == all.single(row).key)))
}

fn position(call: &Call) -> Result<ArrayRef> {
    let all = Elements::new(call, 1, 1)?;
    call.numbers::<Int32Type>(|row| {
        let sought = Some(all.single(row)).filter(|sought| !all.is_null(sought))?;
        Some(all.array(0, row)?.position(|element| element.key == sought.key).map_or(0, |at| at as i32 + 1))
    })
}

fn edit(call: &Call, change: for<'e> fn(Element<'e>, &mut Vec<Element<'e>>)) -> Result<ArrayRef> {
    let all = Elements::new(call, 1, 1)?;
    all.arrays(|row, out| {
        change(all.single(row), out);
        Some(())
    })
}

fn joined(call: &Call, distinct: bool) -> Result<ArrayRef> {
    let all = Elements::new(call, call.args.len(), 0)?;
    let mut seen = HashSet::default();
    all.arrays(|row, out| {
        for argument in 1..call.args.len() {
            out.extend(all.array(argument, row)?);
        }
        seen.clear();
        out.retain(|element| !distinct || seen.insert(element.key));
        Some(())
    })
}

/// The different elements of the first array that the second lacks.
fn except(call: &Call) -> Result<ArrayRef> {
    let all = Elements::new(call, 2, 0)?;
    let mut unwanted = HashSet::default();
    all.arrays(|row, out| {
        unwanted.clear();
        unwanted.extend(all.array(1, row)?.map(|element| element.key));
        out.retain(|element| unwanted.insert(element.key));
        Some(())
    })
}

fn intersect(call: &Call) -> Result<ArrayRef> {
    let all = Elements::new(call, 2, 0)?;
    let mut wanted = HashSet::default();
    all.arrays(|row, out| {
        wanted.clear();
        wanted.extend(all.array(1, row)?.map(|element| element.key));
        out.retain(|element| wanted.remove(&element.key));
        Some(())
    })
}

/// Both ends are included. 0 is the first element, and a negative position counts from the end.
fn slice(call: &Call) -> Result<ArrayRef> {
    let (starts, ends) = (call.integer(1), call.integer_or(2, i64::MAX));
    Elements::new(call, 1, 0)?.arrays(|row, out| {
        let length = out.len() as i64;
        let from_start = |position: i64| if position < 0 { position + length + 1 } else { position };
        let first = from_start(starts.get(row)?).max(1) as usize;
        let last = match from_start(ends(row)?) {
            0 => 1,
            last => last.max(0) as usize,
        };
        out.truncate(last);
        out.drain(..out.len().min(first - 1));
        Some(())
    })
}

fn sort(call: &Call) -> Result<ArrayRef> {
    let flag = |position: usize, row, default| {
        call.args.get(position).map_or(Some(default), |arg| Arg::new(arg.as_boolean()).get(row))
    };
    let all = Elements::new(call, 1, 0)?;
    all.arrays(|row, out| {
        let ascending = flag(1, row, true)?;
        let nulls_first = flag(2, row, ascending)?;
        out.sort_unstable_by(|a, b| if ascending { a.key.cmp(&b.key) } else { b.key.cmp(&a.key) });
        out.sort_by_key(|element| all.is_null(element) != nulls_first);
        Some(())
    })
}

fn join(call: &Call) -> Result<ArrayRef> {
    let texts =
        Conversion::strict(call.zone).apply(call.args[0].as_list::<i32>().values(), &DataType::Utf8View)?;
    let (texts, separators, fillers) = (Arg::new(texts.as_string_view()), call.text(1), call.text_or(2, ""));
    call.written(|row, out| {
        let (separator, filler) = (separators.get(row)?, Some(fillers(row)?).filter(|_| call.args.len() > 2));
        for (position, text) in
            span(&call.args[0], row)?.filter_map(|at| texts.get(at).or(filler)).enumerate()
        {
            out.extend([if position > 0 { separator } else { "" }, text]);
        }
        Some(())
    })
}

//! The functions that search, combine and reorder arrays. Among elements, null equals null.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Field, Int32Type};
use arrow::row::{Row, RowConverter, Rows, SortField};
use foldhash::HashSet;

use super::normalize::normalize;
use crate::Result;
use crate::function::call::{ArgReader, KernelCall};
use crate::function::cast::Caster;
use crate::function::definition::{CallSite, Returns, STRING, ScalarDefinition, define};
use crate::function::offsets::{element_range, offsets_and_nulls};
use crate::function::param::Param::{Any, Boolean, Integer, List, Str};
use crate::function::types::{element_type, unify};

/// An array of the common type of an array's elements and a value.
const ARRAY_WITH_VALUE: Returns =
    Returns::Computed(|site| Ok(DataType::new_list(common_element_type(site)?, true)));
/// The common type of all the arguments.
const COMMON_ARRAY: Returns = Returns::Computed(|site| unify(&site.name.to_uppercase(), site.types));

pub static FUNCTIONS: &[ScalarDefinition] = &[
    define(
        "array_contains",
        &[List, Any],
        Returns::Computed(|site| search_type(site, DataType::Boolean)),
        contains,
    ),
    define(
        "array_position",
        &[List, Any],
        Returns::Computed(|site| search_type(site, DataType::Int32)),
        position,
    ),
    define("array_append", &[List, Any], ARRAY_WITH_VALUE, |call| {
        edit_with_value(call, |array, value| array.push(value))
    }),
    define("array_prepend", &[List, Any], ARRAY_WITH_VALUE, |call| {
        edit_with_value(call, |array, value| array.insert(0, value))
    }),
    define("array_remove", &[List, Any], ARRAY_WITH_VALUE, |call| {
        edit_with_value(call, |array, value| array.retain(|element| element.key != value.key))
    }),
    define("array_concat", &[List], COMMON_ARRAY, |call| concatenate(call, Duplicates::Keep)).variadic(),
    define("array_union", &[List, List], COMMON_ARRAY, |call| concatenate(call, Duplicates::Remove)),
    define("array_distinct", &[List], COMMON_ARRAY, |call| concatenate(call, Duplicates::Remove)),
    define("array_except", &[List, List], COMMON_ARRAY, except),
    define("array_intersect", &[List, List], COMMON_ARRAY, intersect),
    define("array_slice", &[List, Integer, Integer], Returns::SameAs(0), slice).optional(1),
    define("array_sort", &[List, Boolean, Boolean], Returns::SameAs(0), sort).optional(2),
    define("array_join", &[List, Str, Str], STRING, join).optional(1),
];

/// The common type of the first argument's elements and the second argument.
fn common_element_type(site: &CallSite) -> Result<DataType> {
    unify(&site.name.to_uppercase(), [element_type(&site.types[0]), &site.types[1]])
}

/// Returns `return_type` if the second argument can be compared with the first argument's elements.
fn search_type(site: &CallSite, return_type: DataType) -> Result<DataType> {
    common_element_type(site)?;
    Ok(return_type)
}

/// A reference to one value of an [`ArrayArgs`].
#[derive(Clone, Copy)]
struct ArrayElement<'a> {
    /// The value in Arrow's row format, which compares and hashes as the value does.
    key: Row<'a>,
    /// The position of the argument that has the value.
    arg: usize,
    /// The index among all values of that argument.
    index: usize,
}

/// The values of a call's leading arguments, cast to one type. For an array argument these are its elements.
struct ArrayArgs<'a> {
    call: &'a KernelCall<'a>,
    /// The values of each argument.
    values: Vec<ArrayRef>,
    /// The same values, normalized and in Arrow's row format.
    keys: Vec<Rows>,
}

impl<'a> ArrayArgs<'a> {
    /// For a call whose first `count` arguments are arrays.
    fn arrays(call: &'a KernelCall, count: usize) -> Result<Self> {
        let elements: Vec<_> = call.args[..count].iter().map(|arg| arg.as_list::<i32>().values()).collect();
        Self::new(call, &elements)
    }

    /// For a call whose arguments are an array and a single value.
    fn array_and_value(call: &'a KernelCall) -> Result<Self> {
        Self::new(call, &[call.args[0].as_list::<i32>().values(), &call.args[1]])
    }

    fn new(call: &'a KernelCall, columns: &[&ArrayRef]) -> Result<Self> {
        let common = unify(call.name, columns.iter().map(|column| column.data_type()))?;
        let caster = Caster::strict(call.zone);
        let values = columns.iter().map(|column| caster.cast(column, &common)).collect::<Result<Vec<_>>>()?;
        let converter = RowConverter::new(vec![SortField::new(common)])?;
        let mut keys = Vec::with_capacity(values.len());
        for column in &values {
            keys.push(converter.convert_columns(&[normalize(column)?])?);
        }
        Ok(Self { call, values, keys })
    }

    fn element(&self, arg: usize, index: usize) -> ArrayElement<'_> {
        ArrayElement { key: self.keys[arg].row(index), arg, index }
    }

    /// The elements that the array argument `arg` has in `row`, or `None` if it is null there.
    fn elements(&self, arg: usize, row: usize) -> Option<impl ExactSizeIterator<Item = ArrayElement<'_>>> {
        Some(element_range(&self.call.args[arg], row)?.map(move |index| self.element(arg, index)))
    }

    /// The single value in `row`, for [`Self::array_and_value`]. A constant has only row 0.
    fn value(&self, row: usize) -> ArrayElement<'_> {
        self.element(1, row % self.values[1].len())
    }

    fn is_null(&self, element: &ArrayElement) -> bool {
        self.values[element.arg].is_null(element.index)
    }

    /// Builds an array for each row. `edit` changes a copy of the first argument's elements, or returns `None` for a
    /// null. If the first argument is null, so is the result.
    fn build_arrays<'s>(
        &'s self,
        mut edit: impl FnMut(usize, &mut Vec<ArrayElement<'s>>) -> Option<()>,
    ) -> Result<ArrayRef> {
        let mut sources = Vec::new();
        let mut array = Vec::new();
        let mut append_row = |row| {
            array.clear();
            array.extend(self.elements(0, row)?);
            edit(row, &mut array)?;
            sources.extend(array.iter().map(|element| (element.arg, element.index)));
            Some(array.len())
        };
        let mut lengths = Vec::with_capacity(self.call.rows);
        for row in 0..self.call.rows {
            lengths.push(append_row(row));
        }
        let columns: Vec<&dyn Array> = self.values.iter().map(Arc::as_ref).collect();
        let elements = interleave(&columns, &sources)?;
        let field = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
        let (offsets, nulls) = offsets_and_nulls(&lengths)?;
        Ok(Arc::new(ListArray::try_new(field, offsets, elements, Some(nulls))?))
    }
}

fn contains(call: &KernelCall) -> Result<ArrayRef> {
    let args = ArrayArgs::array_and_value(call)?;
    call.build_booleans(|row| Some(args.elements(0, row)?.any(|element| element.key == args.value(row).key)))
}

/// The first position of the value, counted from 1, or 0 if the array lacks it. A null value yields null.
fn position(call: &KernelCall) -> Result<ArrayRef> {
    let args = ArrayArgs::array_and_value(call)?;
    call.build_primitives::<Int32Type>(|row| {
        let sought = args.value(row);
        if args.is_null(&sought) {
            return None;
        }
        let index = args.elements(0, row)?.position(|element| element.key == sought.key);
        Some(index.map_or(0, |index| index as i32 + 1))
    })
}

/// Changes each row's array with that row's single value.
fn edit_with_value(
    call: &KernelCall,
    edit: for<'e> fn(&mut Vec<ArrayElement<'e>>, ArrayElement<'e>),
) -> Result<ArrayRef> {
    let args = ArrayArgs::array_and_value(call)?;
    args.build_arrays(|row, array| {
        edit(array, args.value(row));
        Some(())
    })
}

/// Whether a concatenation keeps the elements that equal an earlier one.
#[derive(Clone, Copy, PartialEq)]
enum Duplicates {
    Keep,
    Remove,
}

fn concatenate(call: &KernelCall, duplicates: Duplicates) -> Result<ArrayRef> {
    let args = ArrayArgs::arrays(call, call.args.len())?;
    let mut seen = HashSet::default();
    args.build_arrays(|row, array| {
        for arg in 1..call.args.len() {
            array.extend(args.elements(arg, row)?);
        }
        if duplicates == Duplicates::Remove {
            seen.clear();
            array.retain(|element| seen.insert(element.key));
        }
        Some(())
    })
}

/// The distinct elements of the first array that the second lacks.
fn except(call: &KernelCall) -> Result<ArrayRef> {
    let args = ArrayArgs::arrays(call, 2)?;
    let mut excluded = HashSet::default();
    args.build_arrays(|row, array| {
        excluded.clear();
        excluded.extend(args.elements(1, row)?.map(|element| element.key));
        array.retain(|element| excluded.insert(element.key));
        Some(())
    })
}

/// The distinct elements of the first array that the second has too.
fn intersect(call: &KernelCall) -> Result<ArrayRef> {
    let args = ArrayArgs::arrays(call, 2)?;
    let mut unmatched = HashSet::default();
    args.build_arrays(|row, array| {
        unmatched.clear();
        unmatched.extend(args.elements(1, row)?.map(|element| element.key));
        array.retain(|element| unmatched.remove(&element.key));
        Some(())
    })
}

/// `ARRAY_SLICE(array, start, end)` includes both ends. Both 0 and 1 are the first position, and a negative one
/// counts from the end.
fn slice(call: &KernelCall) -> Result<ArrayRef> {
    let starts = call.integer_arg(1);
    let ends = call.integer_arg_or(2, i64::MAX);
    ArrayArgs::arrays(call, 1)?.build_arrays(|row, array| {
        let length = array.len() as i64;
        let from_start = |position: i64| if position < 0 { position + length + 1 } else { position };
        let first = from_start(starts.get(row)?).max(1) as usize;
        let last = match from_start(ends(row)?) {
            0 => 1,
            last => last.max(0) as usize,
        };
        array.truncate(last);
        array.drain(..array.len().min(first - 1));
        Some(())
    })
}

/// `ARRAY_SORT(array, ascending, nulls_first)`. By default it ascends, and nulls are the lowest values.
fn sort(call: &KernelCall) -> Result<ArrayRef> {
    let boolean_or = |position: usize, row, default| match call.args.get(position) {
        Some(arg) => ArgReader::new(arg.as_boolean()).get(row),
        None => Some(default),
    };
    let args = ArrayArgs::arrays(call, 1)?;
    args.build_arrays(|row, array| {
        let is_ascending = boolean_or(1, row, true)?;
        let nulls_first = boolean_or(2, row, is_ascending)?;
        array.sort_unstable_by(|left, right| {
            if is_ascending { left.key.cmp(&right.key) } else { right.key.cmp(&left.key) }
        });
        // This stable sort only moves the nulls to one end.
        array.sort_by_key(|element| args.is_null(element) != nulls_first);
        Some(())
    })
}

/// `ARRAY_JOIN(array, separator, null_replacement)`. With no replacement, null elements are left out.
fn join(call: &KernelCall) -> Result<ArrayRef> {
    let lists = &call.args[0];
    let elements = Caster::strict(call.zone).cast_to_string(lists.as_list::<i32>().values())?;
    let elements = ArgReader::new(elements.as_string_view());
    let separators = call.string_arg(1);
    let null_replacements = call.args.get(2).map(|_| call.string_arg(2));
    call.build_strings(|row, out| {
        let separator = separators.get(row)?;
        let null_replacement = match null_replacements {
            Some(replacements) => Some(replacements.get(row)?),
            None => None,
        };
        let strings = element_range(lists, row)?.filter_map(|index| elements.get(index).or(null_replacement));
        for (position, string) in strings.enumerate() {
            if position > 0 {
                out.push_str(separator);
            }
            out.push_str(string);
        }
        Some(())
    })
}

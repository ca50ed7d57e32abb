//! What the kernel of a scalar function is called with, and the loops that build a kernel's result row by row.
//!
//! The closures of those loops return `None` for a null, so `?` on an argument propagates nulls as SQL does.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayAccessor, ArrayRef, ArrowPrimitiveType, AsArray, BinaryViewBuilder, BooleanArray, ByteView,
    Float64Array, Int64Array, ListBuilder, PrimitiveArray, PrimitiveBuilder, StringViewArray,
    StringViewBuilder, UInt32Array,
};
use arrow::compute::take;
use arrow::datatypes::DataType;

use crate::{Error, Result};

/// The most bytes that a function which multiplies its input, such as `REPEAT`, may produce for one row.
const MAX_RESULT_BYTES: usize = 64 << 20;

/// The longest string that Arrow stores inside its view rather than in a data buffer.
pub(super) const MAX_INLINE_BYTES: usize = 12;

/// The most characters of a value that an error message quotes.
const MAX_QUOTED_CHARS: usize = 200;

/// Computes a scalar function for a batch. It returns [`KernelCall::rows`] values, or one that stands for all.
pub(super) type Kernel = fn(&KernelCall) -> Result<ArrayRef>;

/// The input of one run of a [`Kernel`].
pub(super) struct KernelCall<'a> {
    /// The function's name.
    pub name: &'a str,
    /// The arguments, in the types that the function's definition asks for. A constant is one row long.
    pub args: Vec<ArrayRef>,
    /// The number of results to compute, which is 1 if every argument is constant.
    pub rows: usize,
    /// The number of rows in the batch. `RAND` returns this many values, even if every argument is constant.
    pub batch_rows: usize,
    pub return_type: &'a DataType,
    /// The session's time zone.
    pub zone: &'a Arc<str>,
}

/// Reads an argument by row, whether it is a column or a constant of one row.
#[derive(Clone, Copy)]
pub(super) struct ArgReader<A> {
    array: A,
    /// 0 for a constant and all ones for a column, so that no branch is needed to find a row's index.
    row_mask: usize,
}

impl<A: ArrayAccessor> ArgReader<A> {
    pub fn new(array: A) -> Self {
        let row_mask = if array.len() == 1 { 0 } else { usize::MAX };
        Self { array, row_mask }
    }

    /// The value in `row`, or `None` if it is null.
    #[inline]
    pub fn get(&self, row: usize) -> Option<A::Item> {
        let index = row & self.row_mask;
        if self.array.is_valid(index) { Some(self.array.value(index)) } else { None }
    }

    /// The argument's value, if it is a constant and not null.
    pub fn constant(&self) -> Option<A::Item> {
        if self.row_mask == 0 { self.get(0) } else { None }
    }
}

/// Reading the arguments.
impl KernelCall<'_> {
    pub fn string_arg(&self, position: usize) -> ArgReader<&StringViewArray> {
        ArgReader::new(self.args[position].as_string_view())
    }

    pub fn integer_arg(&self, position: usize) -> ArgReader<&Int64Array> {
        ArgReader::new(self.args[position].as_primitive())
    }

    pub fn double_arg(&self, position: usize) -> ArgReader<&Float64Array> {
        ArgReader::new(self.args[position].as_primitive())
    }

    /// Reads an optional string argument by row. If the call leaves it out, it is `default`.
    pub fn string_arg_or<'s>(
        &'s self,
        position: usize,
        default: &'s str,
    ) -> impl Fn(usize) -> Option<&'s str> {
        let reader = self.args.get(position).map(|arg| ArgReader::new(arg.as_string_view()));
        move |row| reader.map_or(Some(default), |reader| reader.get(row))
    }

    /// Reads an optional integer argument by row. If the call leaves it out, it is `default`.
    pub fn integer_arg_or(&self, position: usize, default: i64) -> impl Fn(usize) -> Option<i64> {
        let reader = self.args.get(position).map(|_| self.integer_arg(position));
        move |row| reader.map_or(Some(default), |reader| reader.get(row))
    }

    /// Whether an optional argument is the same in every row, because it is a constant or is left out.
    pub fn is_constant_or_absent(&self, position: usize) -> bool {
        self.args.get(position).is_none_or(|arg| arg.len() == 1)
    }

    /// A string argument that planning has found to be a literal.
    pub fn constant_string(&self, position: usize) -> Result<&str> {
        let constant = self.string_arg(position).constant();
        constant.ok_or_else(|| self.error(format!("argument {} must be a constant", position + 1)))
    }

    /// An argument with a value for each row. A constant is repeated.
    pub fn column(&self, position: usize) -> Result<ArrayRef> {
        broadcast(&self.args[position], self.rows)
    }

    /// Every argument, each with a value for each row.
    pub fn columns(&self) -> Result<Vec<ArrayRef>> {
        self.args.iter().map(|arg| broadcast(arg, self.rows)).collect()
    }
}

/// Failing.
impl KernelCall<'_> {
    /// An error that stops the job, with the function's name before `reason`.
    pub fn error(&self, reason: impl std::fmt::Display) -> Error {
        Error::failed(format!("{}: {reason}", self.name.to_uppercase()))
    }

    /// Fails if one row's result of `bytes` bytes is above the limit.
    pub fn check_result_size(&self, bytes: usize) -> Result<()> {
        if bytes > MAX_RESULT_BYTES {
            return Err(self.error(format!("the result would be longer than {} MiB", MAX_RESULT_BYTES >> 20)));
        }
        Ok(())
    }

    /// Fails if `output` is longer than `input` by more than the limit.
    pub fn check_result_growth(&self, input: &str, output: &str) -> Result<()> {
        self.check_result_size(output.len().saturating_sub(input.len()))
    }
}

/// Building the result.
impl KernelCall<'_> {
    /// An intermediate column with `compute(row)` in each row.
    pub fn map_rows<T: ArrowPrimitiveType>(
        &self,
        mut compute: impl FnMut(usize) -> Option<T::Native>,
    ) -> PrimitiveArray<T> {
        let mut values = PrimitiveBuilder::<T>::with_capacity(self.rows);
        for row in 0..self.rows {
            values.append_option(compute(row));
        }
        values.finish()
    }

    /// A result of the call's return type, with `compute(row)` in each row.
    pub fn build_primitives<T: ArrowPrimitiveType>(
        &self,
        compute: impl FnMut(usize) -> Option<T::Native>,
    ) -> Result<ArrayRef> {
        Ok(Arc::new(self.map_rows::<T>(compute).with_data_type(self.return_type.clone())))
    }

    pub fn build_booleans(&self, compute: impl FnMut(usize) -> Option<bool>) -> Result<ArrayRef> {
        Ok(Arc::new((0..self.rows).map(compute).collect::<BooleanArray>()))
    }

    /// A string for each row, which `write` appends to an empty buffer.
    pub fn build_strings(&self, write: impl FnMut(usize, &mut String) -> Option<()>) -> Result<ArrayRef> {
        build_strings(self.rows, write)
    }

    /// Like [`Self::build_strings`], but a row can fail. `write` is not called again after the first error.
    pub fn try_build_strings(
        &self,
        mut write: impl FnMut(usize, &mut String) -> Option<Result<()>>,
    ) -> Result<ArrayRef> {
        let mut strings = StringViewBuilder::with_capacity(self.rows);
        let mut buffer = String::new();
        for row in 0..self.rows {
            buffer.clear();
            match write(row, &mut buffer).transpose()? {
                Some(()) => strings.try_append_value(&buffer)?,
                None => strings.append_null(),
            }
        }
        Ok(Arc::new(strings.finish()))
    }

    /// A `BYTES` value for each row, which `write` appends to an empty buffer.
    pub fn build_bytes(&self, mut write: impl FnMut(usize, &mut Vec<u8>) -> Option<()>) -> Result<ArrayRef> {
        let mut values = BinaryViewBuilder::with_capacity(self.rows);
        let mut buffer = Vec::new();
        for row in 0..self.rows {
            buffer.clear();
            match write(row, &mut buffer) {
                Some(()) => values.append_value(&buffer),
                None => values.append_null(),
            }
        }
        Ok(Arc::new(values.finish()))
    }

    /// The substring that `select` picks from each string of the first argument. Long substrings are not copied, but
    /// point into the argument's buffers, so they must be slices of the string that `select` got.
    pub fn build_substrings<'s>(
        &'s self,
        mut select: impl FnMut(usize, &'s str) -> Option<&'s str>,
    ) -> Result<ArrayRef> {
        let input = self.args[0].as_string_view();
        let strings = ArgReader::new(input);
        let mut substrings = StringViewBuilder::with_capacity(self.rows);
        let mut has_input_buffers = false;
        for row in 0..self.rows {
            match strings.get(row).and_then(|string| select(row, string)) {
                None => substrings.append_null(),
                Some(substring) if substring.len() <= MAX_INLINE_BYTES => {
                    substrings.try_append_value(substring)?
                }
                Some(substring) => {
                    if !has_input_buffers {
                        for buffer in input.data_buffers().iter() {
                            substrings.append_block(buffer.clone());
                        }
                        has_input_buffers = true;
                    }
                    let buffer_index = ByteView::from(input.views()[row & strings.row_mask]).buffer_index;
                    let buffer = &input.data_buffers()[buffer_index as usize];
                    let offset = substring.as_ptr().addr() - buffer.as_ptr().addr();
                    substrings.try_append_view(buffer_index, offset as u32, substring.len() as u32)?;
                }
            }
        }
        Ok(Arc::new(substrings.finish()))
    }

    /// An array of strings for each row. `append` adds the elements, or returns `None` before it adds any.
    pub fn build_string_lists(
        &self,
        mut append: impl FnMut(usize, &mut StringViewBuilder) -> Option<()>,
    ) -> Result<ArrayRef> {
        let mut lists = ListBuilder::new(StringViewBuilder::new());
        for row in 0..self.rows {
            let is_valid = append(row, lists.values()).is_some();
            lists.append(is_valid);
        }
        Ok(Arc::new(lists.finish()))
    }
}

/// A column of `rows` strings. `write` appends each to an empty buffer, or returns `None` for a null.
pub(super) fn build_strings(
    rows: usize,
    mut write: impl FnMut(usize, &mut String) -> Option<()>,
) -> Result<ArrayRef> {
    let mut strings = StringViewBuilder::with_capacity(rows);
    let mut buffer = String::new();
    for row in 0..rows {
        buffer.clear();
        match write(row, &mut buffer) {
            Some(()) => strings.try_append_value(&buffer)?,
            None => strings.append_null(),
        }
    }
    Ok(Arc::new(strings.finish()))
}

/// `values` as a column of `rows` rows. It must have that many already, or be a constant of one row.
pub(super) fn broadcast(values: &ArrayRef, rows: usize) -> Result<ArrayRef> {
    if values.len() == rows {
        return Ok(values.clone());
    }
    Ok(take(values, &UInt32Array::from_value(0, rows), None)?)
}

/// As much of `value` as an error message quotes.
pub(super) fn excerpt(value: &str) -> String {
    value.chars().take(MAX_QUOTED_CHARS).collect()
}

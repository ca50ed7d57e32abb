//! Converts columns between arrow-rs and Polars' own implementation of Arrow, which have the same memory layout.
//!
//! Fixed-width values, string views and string bytes are shared without copying: each side keeps the other's buffers
//! alive. Bitmaps and the offsets of lists are copied.

use std::ops::Deref;
use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayDataBuilder, ArrayRef, AsArray, make_array, new_null_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType, Field, Fields, TimeUnit};
use bytemuck::Pod;
use polars::prelude::PolarsError;
use polars_arrow::array as pl_array;
use polars_arrow::bitmap::Bitmap;
use polars_arrow::datatypes::{ArrowDataType as PolarsType, Field as PolarsField, TimeUnit as PolarsUnit};
use polars_arrow::offset::OffsetsBuffer;
use polars_arrow::types::NativeType;

use crate::{Error, Result};

/// A column in Polars' implementation of Arrow.
type PolarsArray = Box<dyn pl_array::Array>;

/// The time units of the two libraries that correspond to each other.
const TIME_UNITS: [(TimeUnit, PolarsUnit); 4] = [
    (TimeUnit::Second, PolarsUnit::Second),
    (TimeUnit::Millisecond, PolarsUnit::Millisecond),
    (TimeUnit::Microsecond, PolarsUnit::Microsecond),
    (TimeUnit::Nanosecond, PolarsUnit::Nanosecond),
];

/// The greatest precision and scale of a 128-bit decimal.
const MAX_DECIMAL_DIGITS: usize = 38;

pub fn polars_error(error: PolarsError) -> Error {
    Error::failed(error.to_string()).with_source(error)
}

/// The corresponding fixed-width types that have no time zone, precision or scale.
fn simple_types() -> impl Iterator<Item = (DataType, PolarsType)> {
    let with_units = TIME_UNITS.into_iter().flat_map(|(arrow_unit, polars_unit)| {
        [
            (DataType::Time32(arrow_unit), PolarsType::Time32(polars_unit)),
            (DataType::Time64(arrow_unit), PolarsType::Time64(polars_unit)),
            (DataType::Duration(arrow_unit), PolarsType::Duration(polars_unit)),
        ]
    });
    with_units.chain([
        (DataType::Int8, PolarsType::Int8),
        (DataType::Int16, PolarsType::Int16),
        (DataType::Int32, PolarsType::Int32),
        (DataType::Int64, PolarsType::Int64),
        (DataType::UInt8, PolarsType::UInt8),
        (DataType::UInt16, PolarsType::UInt16),
        (DataType::UInt32, PolarsType::UInt32),
        (DataType::UInt64, PolarsType::UInt64),
        (DataType::Float32, PolarsType::Float32),
        (DataType::Float64, PolarsType::Float64),
        (DataType::Date32, PolarsType::Date32),
    ])
}

/// Shares the memory of `values` with Polars, as values of `T`.
#[allow(unsafe_code)]
fn share_with_polars<S: ArrowNativeType + Pod, T: NativeType>(
    values: &ScalarBuffer<S>,
) -> pl_array::PrimitiveArray<T> {
    if values.is_empty() {
        return pl_array::PrimitiveArray::from_vec(Vec::new());
    }
    // SAFETY: the owner is a clone of the buffer, whose memory is reference-counted. So the memory does not move or
    // change, and is not freed, while the array holds it.
    unsafe { polars_arrow::ffi::mmap::slice_and_owner(bytemuck::cast_slice(values), values.clone()) }
}

/// Shares the memory of one of Polars' buffers with arrow-rs.
fn share_with_arrow<T: Pod, B: Deref<Target = [T]> + Clone + Send + 'static>(values: &B) -> Buffer {
    /// Keeps a Polars buffer alive, and exposes it as bytes.
    struct BufferOwner<B>(B);

    impl<T: Pod, B: Deref<Target = [T]>> AsRef<[u8]> for BufferOwner<B> {
        fn as_ref(&self) -> &[u8] {
            bytemuck::cast_slice(&self.0)
        }
    }

    bytes::Bytes::from_owner(BufferOwner(values.clone())).into()
}

fn bits_to_polars(bits: &BooleanBuffer) -> Bitmap {
    Bitmap::from_u8_slice(bits.sliced().as_slice(), bits.len())
}

fn bits_to_arrow(bits: &Bitmap) -> BooleanBuffer {
    let (bytes, offset, len) = bits.as_slice();
    BooleanBuffer::new(bytes.into(), offset, len)
}

/// Converts an arrow-rs column to Polars.
pub fn to_polars(column: &ArrayRef) -> Result<PolarsArray> {
    let validity = column.nulls().map(|nulls| bits_to_polars(nulls.inner()));
    let unsupported = || Error::unsupported(format!("{} in Polars", column.data_type()));
    // The view arrays of strings and of bytes share no trait that offers these methods.
    macro_rules! views_to_polars {
        ($array:expr, $polars_array:ty, $polars_type:expr) => {{
            let share_bytes =
                |bytes: &Buffer| share_with_polars::<u8, u8>(&bytes.clone().into()).values().clone();
            let views = share_with_polars::<u128, pl_array::View>($array.views()).values().clone();
            let buffers = $array.data_buffers().iter().map(share_bytes).collect();
            Ok(<$polars_array>::try_new($polars_type, views, buffers, validity)
                .map_err(polars_error)?
                .boxed())
        }};
    }
    match column.data_type() {
        DataType::Boolean => {
            let values = bits_to_polars(column.as_boolean().values());
            let array = pl_array::BooleanArray::try_new(PolarsType::Boolean, values, validity);
            Ok(array.map_err(polars_error)?.boxed())
        }
        DataType::Utf8View => {
            views_to_polars!(column.as_string_view(), pl_array::Utf8ViewArray, PolarsType::Utf8View)
        }
        DataType::BinaryView => {
            views_to_polars!(column.as_binary_view(), pl_array::BinaryViewArray, PolarsType::BinaryView)
        }
        DataType::Decimal128(precision, scale @ 0..) => {
            let polars_type = PolarsType::Decimal(usize::from(*precision), *scale as usize);
            primitive_to_polars::<i128>(column, polars_type, validity)
        }
        DataType::Timestamp(unit, zone) => {
            let mut units = TIME_UNITS.into_iter();
            let (_, polars_unit) =
                units.find(|(arrow_unit, _)| arrow_unit == unit).ok_or_else(unsupported)?;
            let polars_type = PolarsType::Timestamp(polars_unit, zone.as_deref().map(Into::into));
            primitive_to_polars::<i64>(column, polars_type, validity)
        }
        DataType::List(_) => {
            let lists = column.as_list::<i32>();
            list_to_polars(lists.value_offsets(), lists.values(), validity)
        }
        // Polars has no maps, so a map becomes the list of its entries.
        DataType::Map(..) => {
            let entries: ArrayRef = Arc::new(column.as_map().entries().clone());
            list_to_polars(column.as_map().value_offsets(), &entries, validity)
        }
        DataType::Struct(fields) => struct_to_polars(column, fields, validity),
        other => {
            let (_, polars_type) =
                simple_types().find(|(arrow_type, _)| arrow_type == other).ok_or_else(unsupported)?;
            match polars_type {
                PolarsType::Int8 => primitive_to_polars::<i8>(column, polars_type, validity),
                PolarsType::Int16 => primitive_to_polars::<i16>(column, polars_type, validity),
                PolarsType::Int32 | PolarsType::Date32 | PolarsType::Time32(_) => {
                    primitive_to_polars::<i32>(column, polars_type, validity)
                }
                PolarsType::Int64 | PolarsType::Time64(_) | PolarsType::Duration(_) => {
                    primitive_to_polars::<i64>(column, polars_type, validity)
                }
                PolarsType::Float32 => primitive_to_polars::<f32>(column, polars_type, validity),
                PolarsType::Float64 => primitive_to_polars::<f64>(column, polars_type, validity),
                _ => Err(unsupported()),
            }
        }
    }
}

fn primitive_to_polars<T: ArrowNativeType + NativeType>(
    column: &ArrayRef,
    polars_type: PolarsType,
    validity: Option<Bitmap>,
) -> Result<PolarsArray> {
    let data = column.to_data();
    let values = ScalarBuffer::<T>::new(data.buffers()[0].clone(), data.offset(), data.len());
    let values = share_with_polars::<T, T>(&values).values().clone();
    Ok(pl_array::PrimitiveArray::try_new(polars_type, values, validity).map_err(polars_error)?.boxed())
}

fn list_to_polars(offsets: &[i32], items: &ArrayRef, validity: Option<Bitmap>) -> Result<PolarsArray> {
    let items = to_polars(items)?;
    let list_type =
        PolarsType::LargeList(Box::new(PolarsField::new("item".into(), items.dtype().clone(), true)));
    let offsets: Vec<i64> = offsets.iter().map(|offset| i64::from(*offset)).collect();
    let offsets = OffsetsBuffer::try_from(offsets).map_err(polars_error)?;
    Ok(pl_array::ListArray::<i64>::try_new(list_type, offsets, items, validity)
        .map_err(polars_error)?
        .boxed())
}

fn struct_to_polars(column: &ArrayRef, fields: &Fields, validity: Option<Bitmap>) -> Result<PolarsArray> {
    let mut polars_fields = Vec::new();
    let mut children = Vec::new();
    for (field, child) in fields.iter().zip(column.as_struct().columns()) {
        let child = to_polars(child)?;
        polars_fields.push(PolarsField::new(field.name().into(), child.dtype().clone(), true));
        children.push(child);
    }
    let array =
        pl_array::StructArray::try_new(PolarsType::Struct(polars_fields), column.len(), children, validity);
    Ok(array.map_err(polars_error)?.boxed())
}

/// Converts a Polars column to arrow-rs.
pub fn to_arrow(column: &dyn pl_array::Array) -> Result<ArrayRef> {
    macro_rules! views_to_arrow {
        ($polars_array:ty, $data_type:expr) => {{
            let array = downcast::<$polars_array>(column)?;
            let buffers = array.data_buffers().iter().map(share_with_arrow);
            ArrayData::builder($data_type).add_buffer(share_with_arrow(array.views())).add_buffers(buffers)
        }};
    }
    let unsupported = || unsupported_polars_type(column);
    let builder = match column.dtype() {
        PolarsType::Null => return Ok(new_null_array(&DataType::Null, column.len())),
        PolarsType::Boolean => {
            let bits = bits_to_arrow(downcast::<pl_array::BooleanArray>(column)?.values());
            ArrayData::builder(DataType::Boolean).add_buffer(bits.sliced())
        }
        PolarsType::Utf8View => views_to_arrow!(pl_array::Utf8ViewArray, DataType::Utf8View),
        PolarsType::BinaryView => views_to_arrow!(pl_array::BinaryViewArray, DataType::BinaryView),
        PolarsType::Decimal(precision @ ..=MAX_DECIMAL_DIGITS, scale @ ..=MAX_DECIMAL_DIGITS) => {
            primitive_to_arrow(column, DataType::Decimal128(*precision as u8, *scale as i8))?
        }
        PolarsType::Timestamp(unit, zone) => {
            let mut units = TIME_UNITS.into_iter();
            let (arrow_unit, _) =
                units.find(|(_, polars_unit)| polars_unit == unit).ok_or_else(unsupported)?;
            let zone = zone.as_ref().map(|zone| zone.as_str().into());
            primitive_to_arrow(column, DataType::Timestamp(arrow_unit, zone))?
        }
        PolarsType::LargeList(_) => {
            let lists = downcast::<pl_array::ListArray<i64>>(column)?;
            let items = to_arrow(lists.values().as_ref())?;
            ArrayData::builder(DataType::new_large_list(items.data_type().clone(), true))
                .add_buffer(share_with_arrow(lists.offsets().buffer()))
                .add_child_data(items.to_data())
        }
        PolarsType::Struct(polars_fields) => {
            let mut fields = Vec::new();
            let mut children = Vec::new();
            for (field, child) in
                polars_fields.iter().zip(downcast::<pl_array::StructArray>(column)?.values())
            {
                let child = to_arrow(child.as_ref())?;
                fields.push(Field::new(field.name.as_str(), child.data_type().clone(), true));
                children.push(child.to_data());
            }
            ArrayData::builder(DataType::Struct(fields.into())).child_data(children)
        }
        other => {
            let (data_type, _) =
                simple_types().find(|(_, polars_type)| polars_type == other).ok_or_else(unsupported)?;
            primitive_to_arrow(column, data_type)?
        }
    };
    let nulls = column.validity().map(|validity| NullBuffer::new(bits_to_arrow(validity)));
    // Polars aligns string views to 4 bytes and arrow-rs to 16, so misaligned views are copied.
    Ok(make_array(builder.len(column.len()).nulls(nulls).align_buffers(true).build()?))
}

/// Starts an array of `data_type` that shares the values of a fixed-width Polars column.
fn primitive_to_arrow(column: &dyn pl_array::Array, data_type: DataType) -> Result<ArrayDataBuilder> {
    macro_rules! try_native_types {
        ($($native:ty),*) => {
            $(if let Some(array) = column.as_any().downcast_ref::<pl_array::PrimitiveArray<$native>>() {
                return Ok(ArrayData::builder(data_type).add_buffer(share_with_arrow(array.values())));
            })*
        };
    }
    try_native_types!(i8, i16, i32, i64, i128, u8, u16, u32, u64, f32, f64);
    Err(unsupported_polars_type(column))
}

fn downcast<A: 'static>(column: &dyn pl_array::Array) -> Result<&A> {
    column.as_any().downcast_ref().ok_or_else(|| unsupported_polars_type(column))
}

fn unsupported_polars_type(column: &dyn pl_array::Array) -> Error {
    Error::unsupported(format!("Polars' type {:?}", column.dtype()))
}

//! Converts the columns that `arrow-avro` decodes to the types that a table declares.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, ListArray, MapArray, StructArray, UInt32Array, UnionArray,
    new_null_array,
};
use arrow::compute::{cast, interleave, take};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Fields, Int64Type, TimeUnit};

use super::values::ValueDecoder;
use crate::format::avro::binary::encode_default;
use crate::format::avro::schema::types::{AvroField, AvroType};
use crate::format::convert::convert_column;
use crate::format::schema::{find_field, find_name};
use crate::format::text::read::column::parse_column;
use crate::function::types::sql_name;
use crate::time::{NANOS_PER_DAY, nanos_per_tick, raw_ticks, timestamp_column};
use crate::{Error, Result};

/// The index among the `written` fields of the one that fills the column or field `name`. `reader` is the record in
/// the table's option `schema`, which may know older names of the field.
pub fn find_written_field(written: &Fields, name: &str, reader: Option<&AvroType>) -> Option<usize> {
    let aliases = find_reader_field(reader, name).map_or(&[][..], |field| &field.aliases);
    find_field(written, name).or_else(|| aliases.iter().find_map(|alias| Some(written.find(alias)?.0)))
}

/// The field of the record `reader` that stands for the column or field `name`. Names match as in [`find_field`].
fn find_reader_field<'a>(reader: Option<&'a AvroType>, name: &str) -> Option<&'a AvroField> {
    let AvroType::Record(fields) = reader?.without_null() else { return None };
    Some(&fields[find_name(fields, |field| &field.name, name)?])
}

/// Converts decoded columns. Whether two types convert does not depend on the values, so converting no rows checks it.
///
/// The `reader` of each method is the matching part of the table's option `schema`, if it has one.
#[derive(Debug)]
pub struct AvroConversion {
    /// The session's time zone.
    pub zone: Arc<str>,
}

impl AvroConversion {
    /// Converts the fields of records, which match by name. A field that they lack has its default, or else is null.
    /// Errors call each of the `targets` a `noun`.
    pub fn convert_fields(
        &self,
        records: &StructArray,
        targets: &Fields,
        reader: Option<&AvroType>,
        noun: &str,
    ) -> Result<Vec<ArrayRef>> {
        let mut columns = Vec::with_capacity(targets.len());
        for target in targets {
            let reader_field = find_reader_field(reader, target.name());
            let column = match find_written_field(records.fields(), target.name(), reader) {
                Some(index) => {
                    let reader = reader_field.map(|field| &field.avro_type);
                    self.convert(records.column(index), target.data_type(), reader)
                }
                None => self.missing_field(reader_field, target.data_type(), records.len()),
            };
            columns.push(column.map_err(|error| error.with_prefix(format!("{noun} {}", target.name())))?);
        }
        Ok(columns)
    }

    /// A column of `rows` times the default of a field, or of nulls.
    fn missing_field(&self, field: Option<&AvroField>, target: &DataType, rows: usize) -> Result<ArrayRef> {
        let Some(AvroField { avro_type, default: Some(default), .. }) = field else {
            return Ok(new_null_array(target, rows));
        };
        if default.is_null() {
            return Ok(new_null_array(target, rows));
        }
        let encoded = encode_default(default, avro_type)
            .ok_or_else(|| Error::failed(format!("its default {default} is not of its type")))?;
        let value =
            self.convert(&ValueDecoder::new(avro_type).decode(&encoded, 1)?, target, Some(avro_type))?;
        Ok(take(&value, &UInt32Array::from_value(0, rows), None)?)
    }

    fn convert(&self, column: &ArrayRef, target: &DataType, reader: Option<&AvroType>) -> Result<ArrayRef> {
        let nulls = column.nulls().cloned();
        let item_reader = reader.and_then(AvroType::item_type);
        Ok(match (column.data_type(), target) {
            (DataType::Union(..), _) => self.convert_union(column.as_union(), target, reader)?,
            (DataType::Struct(_), DataType::Struct(fields)) => {
                let columns = self.convert_fields(column.as_struct(), fields, reader, "field")?;
                Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, column.len())?)
            }
            (DataType::List(_), DataType::List(item)) => {
                let list = column.as_list::<i32>();
                let items = self.convert(list.values(), item.data_type(), item_reader)?;
                Arc::new(ListArray::try_new(item.clone(), list.offsets().clone(), items, nulls)?)
            }
            (DataType::Map(..), DataType::Map(entry, _))
                if let DataType::Struct(fields) = entry.data_type() =>
            {
                let map = column.as_map();
                let keys = self.convert(map.keys(), fields[0].data_type(), None)?;
                let values = self.convert(map.values(), fields[1].data_type(), item_reader)?;
                let entries = StructArray::try_new(fields.clone(), vec![keys, values], None)?;
                Arc::new(MapArray::try_new(entry.clone(), map.offsets().clone(), entries, nulls, false)?)
            }
            _ => self.convert_scalars(column, target)?,
        })
    }

    /// Converts a union of several types, each of which must convert to `target`.
    fn convert_union(
        &self,
        union: &UnionArray,
        target: &DataType,
        reader: Option<&AvroType>,
    ) -> Result<ArrayRef> {
        let mut branches = Vec::new();
        for (type_id, _) in union.fields().iter() {
            let branch = self.convert(union.child(type_id), target, reader);
            branches.push(branch.map_err(|error| error.with_prefix("in a union"))?);
        }
        // `arrow-avro` numbers the branches from 0.
        let indices: Vec<_> =
            (0..union.len()).map(|row| (union.type_id(row) as usize, union.value_offset(row))).collect();
        let branches: Vec<&dyn Array> = branches.iter().map(AsRef::as_ref).collect();
        Ok(interleave(&branches, &indices)?)
    }

    fn convert_scalars(&self, column: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
        let column = reinterpret(column, target)?;
        if let Some(strings) = column.as_string_view_opt()
            && matches!(target, DataType::Timestamp(..) | DataType::Decimal128(..))
        {
            return parse_column(strings, target, &self.zone);
        }
        // An empty column fails only if the types do not convert, which that error then says.
        if column.is_empty() {
            return convert_column(&column, target, &self.zone);
        }
        let converted =
            convert_column(&column, target, &self.zone).ok().filter(|_| has_valid_values(&column));
        converted.ok_or_else(|| Error::failed(format!("the value does not fit {}", sql_name(target))))
    }
}

/// Gives decoded values the engine's type that lies nearest to `target`, without changing them.
///
/// As in Flink, a date or time and the number that stores it stand for each other, a plain `long` counts milliseconds,
/// and no timestamp is moved to another time zone.
fn reinterpret(column: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    let ticks = || Ok::<_, Error>(Int64Array::new(raw_ticks(column)?, column.nulls().cloned()));
    let nearest_type = match (column.data_type(), target) {
        (Timestamp(unit, _), Timestamp(_, zone)) => {
            return timestamp_column(ticks()?, &Timestamp(*unit, zone.clone()));
        }
        (Int64, Timestamp(_, zone)) => {
            return timestamp_column(ticks()?, &Timestamp(TimeUnit::Millisecond, zone.clone()));
        }
        (Utf8 | Dictionary(..), _) => Utf8View,
        (Binary, _) => BinaryView,
        (Int32, Date32) => Date32,
        (Int32, Time32(_) | Time64(_)) => Time32(TimeUnit::Millisecond),
        (Date32 | Time32(_), Int32 | Int64) => Int32,
        (Timestamp(..) | Time64(_), Int64) => Int64,
        _ => return Ok(column.clone()),
    };
    Ok(cast(column, &nearest_type)?)
}

/// Whether decimals keep to their precision and times lie within a day, which Avro's encoding does not ensure.
fn has_valid_values(column: &ArrayRef) -> bool {
    match column.data_type() {
        DataType::Decimal128(precision, _) => {
            column.as_primitive::<Decimal128Type>().validate_decimal_precision(*precision).is_ok()
        }
        DataType::Decimal256(precision, _) => {
            column.as_primitive::<Decimal256Type>().validate_decimal_precision(*precision).is_ok()
        }
        DataType::Time32(unit) | DataType::Time64(unit) => {
            let day = 0..NANOS_PER_DAY / nanos_per_tick(*unit);
            cast(column, &DataType::Int64).is_ok_and(|ticks| {
                ticks.as_primitive::<Int64Type>().iter().flatten().all(|tick| day.contains(&tick))
            })
        }
        _ => true,
    }
}

//! Fits the declared columns of a sink to those of an existing table, and converts rows from the one to the other.

use arrow::array::{Array, ArrayData, ArrayRef, RecordBatch, make_array, new_null_array};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Field, Fields, TimeUnit};

use super::layout::LayoutColumn;
use crate::format::{convert_column, engine_type, exact_digits, find_field};
use crate::function::types::sql_name;
use crate::{Error, Result};

/// Says which declared column fills each column of a table.
pub struct ColumnFit {
    columns: Vec<LayoutColumn>,
    /// For each of `columns`, the index of its declared column. `None` fills it with nulls.
    sources: Vec<Option<usize>>,
}

impl ColumnFit {
    /// Fails unless the table can hold every declared column without loss, and needs no other.
    pub fn new(declared: &Fields, columns: &[LayoutColumn]) -> Result<Self> {
        let fields: Fields = columns.iter().map(|column| column.field.clone()).collect();
        let sources = match_fields(declared, &fields, "")?;
        for (column, source) in columns.iter().zip(&sources) {
            if column.has_default && source.is_none() {
                let name = column.field.name();
                let message = format!("its column {name} has a default value, and is not declared");
                return Err(Error::invalid(message).help("declare the column, and give it a value"));
            }
        }
        Ok(Self { columns: columns.to_vec(), sources })
    }

    /// The table's columns for a batch of declared columns, in the types of [`LayoutColumn::field`].
    pub fn convert(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let mut converted = Vec::new();
        for (column, source) in self.columns.iter().zip(&self.sources) {
            let field = &column.field;
            let values = match source {
                Some(index) => convert_values(batch.column(*index), field),
                None => Ok(new_null_array(field.data_type(), batch.num_rows())),
            };
            converted.push(values.map_err(|error| column_error(error, field))?);
        }
        Ok(converted)
    }

    /// Those of the `converted` columns that data files hold, in the types of [`LayoutColumn::stored_field`].
    pub fn stored_columns(&self, converted: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let mut stored = Vec::new();
        for (column, values) in self.columns.iter().zip(converted) {
            let Some(stored_field) = &column.stored_field else { continue };
            let values = with_stored_type(values, stored_field.data_type());
            stored.push(values.map_err(|error| column_error(error, &column.field))?);
        }
        Ok(stored)
    }
}

fn column_error(error: Error, field: &Field) -> Error {
    error.with_prefix(format!("cannot write the column {}", field.name()))
}

fn convert_values(values: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    if !field.is_nullable() && values.logical_null_count() > 0 {
        return Err(Error::failed("a value is null, and the table requires one"));
    }
    // No type that fits changes between local times and instants, so the zone plays no part.
    let zone = "UTC";
    convert_column(values, field.data_type(), zone).map_err(|error| {
        let nullable_type = engine_type(field.data_type(), &zone.into(), &DataType::Null);
        match convert_column(values, &nullable_type, zone) {
            Ok(_) => Error::failed("a value inside it is null, and the table requires one"),
            Err(_) => error,
        }
    })
}

/// Gives `values` the type `stored`, which has the same shape, but other names and metadata in its nested fields.
fn with_stored_type(values: &ArrayRef, stored: &DataType) -> Result<ArrayRef> {
    if values.data_type() == stored {
        return Ok(values.clone());
    }
    let child_types: Vec<&DataType> = match stored {
        DataType::Struct(fields) => fields.iter().map(|field| field.data_type()).collect(),
        DataType::List(child) | DataType::Map(child, _) => vec![child.data_type()],
        DataType::FixedSizeBinary(size) => return with_fixed_size(values, *size),
        _ => {
            return Ok(cast_with_options(
                values,
                stored,
                &CastOptions { safe: false, ..Default::default() },
            )?);
        }
    };
    let data = values.to_data();
    let mut children: Vec<ArrayData> = Vec::new();
    for (child, child_type) in data.child_data().iter().zip(child_types) {
        children.push(with_stored_type(&make_array(child.clone()), child_type)?.to_data());
    }
    Ok(make_array(data.into_builder().data_type(stored.clone()).child_data(children).build()?))
}

fn with_fixed_size(values: &ArrayRef, size: i32) -> Result<ArrayRef> {
    // This cast makes a null of a value of another size.
    let fixed = cast(&cast(values, &DataType::Binary)?, &DataType::FixedSizeBinary(size))?;
    if fixed.null_count() > values.null_count() {
        return Err(Error::failed(format!("a value does not have the {size} bytes that the table requires")));
    }
    Ok(fixed)
}

/// For each of the table's `fields`, the index of the `declared` field with its name. `prefix` is the path of the
/// enclosing column with a dot, or empty.
fn match_fields(declared: &Fields, fields: &Fields, prefix: &str) -> Result<Vec<Option<usize>>> {
    let sources: Vec<Option<usize>> = fields.iter().map(|field| find_field(declared, field.name())).collect();
    for (declared_index, declared_field) in declared.iter().enumerate() {
        let path = format!("{prefix}{}", declared_field.name());
        let mut targets = (0..fields.len()).filter(|index| sources[*index] == Some(declared_index));
        let Some(target) = targets.next() else {
            let names: Vec<&str> = fields.iter().map(|field| field.name().as_str()).collect();
            let help = format!("add the column to the table first; it has ({})", names.join(", "));
            return Err(Error::invalid(format!("it has no column {path}")).help(help));
        };
        if targets.next().is_some() {
            let message = format!("it has several columns that differ from {path} only in letter case");
            return Err(Error::invalid(message).help("declare each of them"));
        }
        check_type(declared_field.data_type(), fields[target].data_type(), &path)?;
    }
    for (field, source) in fields.iter().zip(&sources) {
        if source.is_none() && !field.is_nullable() {
            let message = format!("its column {prefix}{} is NOT NULL, and is not declared", field.name());
            return Err(Error::invalid(message).help("declare the column, and give it a value"));
        }
    }
    Ok(sources)
}

/// Fails unless the table's type `target` holds every value of the type `declared`.
fn check_type(declared: &DataType, target: &DataType, path: &str) -> Result<()> {
    use DataType::*;
    match (declared, target) {
        (Struct(declared), Struct(fields)) => match_fields(declared, fields, &format!("{path}.")).map(drop),
        (List(declared), List(item)) => check_type(declared.data_type(), item.data_type(), path),
        (Map(declared, _), Map(entries, _))
            if let (Struct(declared), Struct(fields)) = (declared.data_type(), entries.data_type()) =>
        {
            let mut pairs = declared.iter().zip(fields);
            pairs.try_for_each(|(declared, field)| check_type(declared.data_type(), field.data_type(), path))
        }
        _ if is_lossless(declared, target) => Ok(()),
        _ => {
            let target = sql_name(target);
            let message = format!("its column {path} is {target}, which cannot hold {}", sql_name(declared));
            Err(Error::invalid(message).help(format!("declare the column as {target}, and CAST its values")))
        }
    }
}

fn is_lossless(declared: &DataType, target: &DataType) -> bool {
    use DataType::*;
    let is_as_fine = |declared: &TimeUnit, target: &TimeUnit| declared <= target;
    match (declared, target) {
        (Null, _) | (Float32, Float64) => true,
        (Timestamp(declared_unit, declared_zone), Timestamp(unit, zone)) => {
            is_as_fine(declared_unit, unit) && declared_zone.is_some() == zone.is_some()
        }
        (Time32(declared_unit) | Time64(declared_unit), Time64(unit)) => is_as_fine(declared_unit, unit),
        (Decimal128(..), _) if target.is_integer() => false,
        _ => match (exact_digits(declared), exact_digits(target)) {
            (Some(declared), Some(target)) => {
                declared.whole <= target.whole && declared.fraction <= target.fraction
            }
            _ => declared == target,
        },
    }
}

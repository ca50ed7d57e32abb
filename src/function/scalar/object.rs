//! `OBJECT_OF` and `OBJECT_UPDATE`. An object is a `ROW` with named fields here, and its Java class has no meaning.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray};
use arrow::datatypes::{DataType, Field, Fields};

use crate::function::call::KernelCall;
use crate::function::definition::{CallSite, Returns, ScalarDefinition, define};
use crate::function::param::Param::{Any, Str};
use crate::function::types::sql_name;
use crate::{Error, Result};

pub static FUNCTIONS: &[ScalarDefinition] = &[
    define("object_of", &[Str, Str, Any], Returns::Computed(object_of_type), object_of).variadic(),
    define("object_update", &[Any, Str, Any], Returns::Computed(object_update_type), object_update)
        .variadic(),
];

/// The fields that the arguments after the first describe, as names and values in turn.
fn named_fields(site: &CallSite) -> Result<Vec<Field>> {
    let mut fields: Vec<Field> = Vec::new();
    for position in (1..site.types.len()).step_by(2) {
        let Some((name, value_type)) = site.string_literal(position).zip(site.types.get(position + 1)) else {
            return Err(site.invalid("takes the name of each field as a literal, and then its value"));
        };
        if fields.iter().any(|field| field.name() == name) {
            return Err(site.invalid(format!("names the field {name} twice")));
        }
        fields.push(Field::new(name, value_type.clone(), true));
    }
    Ok(fields)
}

fn object_of_type(site: &CallSite) -> Result<DataType> {
    Ok(DataType::Struct(named_fields(site)?.into()))
}

/// A field that is updated takes the type of its new value.
fn object_update_type(site: &CallSite) -> Result<DataType> {
    let DataType::Struct(old_fields) = &site.types[0] else {
        return Err(site.invalid(format!("takes an object as argument 1, not {}", sql_name(&site.types[0]))));
    };
    let mut fields = old_fields.to_vec();
    for updated in named_fields(site)? {
        let Some((position, _)) = old_fields.find(updated.name()) else {
            return Err(site.invalid(format!("finds no field {} in its object", updated.name())));
        };
        fields[position] = Arc::new(updated);
    }
    Ok(DataType::Struct(fields.into()))
}

fn result_fields(call: &KernelCall) -> Result<Fields> {
    match call.return_type {
        DataType::Struct(fields) => Ok(fields.clone()),
        _ => Err(Error::internal("an object that is no ROW")),
    }
}

fn object_of(call: &KernelCall) -> Result<ArrayRef> {
    let values = (2..call.args.len()).step_by(2).map(|position| call.column(position));
    Ok(Arc::new(StructArray::try_new(result_fields(call)?, values.collect::<Result<_>>()?, None)?))
}

fn object_update(call: &KernelCall) -> Result<ArrayRef> {
    let fields = result_fields(call)?;
    let objects = call.column(0)?;
    let mut values = objects.as_struct().columns().to_vec();
    for position in (1..call.args.len()).step_by(2) {
        if let Some((field, _)) = fields.find(call.constant_string(position)?) {
            values[field] = call.column(position + 1)?;
        }
    }
    Ok(Arc::new(StructArray::try_new(fields, values, objects.nulls().cloned())?))
}

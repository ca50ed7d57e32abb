//! Checks the columns that a source declares against those that its table has.

use arrow::array::new_empty_array;
use arrow::datatypes::{DataType, Fields};

use crate::connector::TableSpec;
use crate::error::closest_match;
use crate::format::{convert_column, find_field};
use crate::{Error, Result};

/// Fails unless the table has each column of `spec`, and each field of a `ROW`, in a type that converts to the declared
/// one. `table` has the table's columns in the engine's types.
pub fn check_declared_columns(spec: &TableSpec, table: &Fields) -> Result<()> {
    check_fields_exist(spec.schema.fields(), table, "")?;
    for field in spec.schema.fields() {
        let Some(index) = find_field(table, field.name()) else { continue };
        convert_column(&new_empty_array(table[index].data_type()), field.data_type(), &spec.zone).map_err(
            |error| {
                error
                    .with_prefix(format!("the column {}", field.name()))
                    .help("declare the column with the table's type, or declare no columns")
            },
        )?;
    }
    Ok(())
}

/// `prefix` is the path of the `ROW` that has these fields, with a dot at its end.
fn check_fields_exist(declared: &Fields, table: &Fields, prefix: &str) -> Result<()> {
    for field in declared {
        let path = format!("{prefix}{}", field.name());
        let Some(index) = find_field(table, field.name()) else {
            let names = || table.iter().map(|field| field.name().as_str());
            let help = match closest_match(field.name(), names()) {
                Some(closest) => format!("did you mean {prefix}{closest}?"),
                None => format!("it has {}", names().collect::<Vec<_>>().join(", ")),
            };
            return Err(Error::failed(format!("the table has no column {path}")).help(help));
        };
        check_nested_fields_exist(field.data_type(), table[index].data_type(), &path)?;
    }
    Ok(())
}

fn check_nested_fields_exist(declared: &DataType, table: &DataType, path: &str) -> Result<()> {
    match (declared, table) {
        (DataType::Struct(declared), DataType::Struct(table)) => {
            check_fields_exist(declared, table, &format!("{path}."))
        }
        (DataType::List(declared), DataType::List(table)) => {
            check_nested_fields_exist(declared.data_type(), table.data_type(), path)
        }
        (DataType::Map(declared, _), DataType::Map(table, _)) => {
            if let (DataType::Struct(declared), DataType::Struct(table)) =
                (declared.data_type(), table.data_type())
            {
                for (declared, table) in declared.iter().zip(table) {
                    check_nested_fields_exist(declared.data_type(), table.data_type(), path)?;
                }
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

//! Takes the columns of a Kafka table that declares none from the schemas of its formats.

use std::sync::Arc;

use arrow::datatypes::Schema;

use super::layout::{DeclaredFormat, DeclaredFormats, MessagePart, is_upsert};
use crate::connector::TableSpec;
use crate::format::InferredMessage;
use crate::{Error, Result};

/// Returns `table` with the columns of its key that its value lacks, and then those of its value.
pub fn infer_schema(table: &TableSpec) -> Result<TableSpec> {
    let formats = DeclaredFormats::from_options(&table.options)?;
    let mut inferred = table.clone();
    let Some(value) = infer_part(&mut inferred, formats.value, "value")? else {
        let format = formats.value.format.name();
        let message =
            format!("the table {} has no columns, and its {format} format has no schema", table.name);
        return Err(Error::invalid(message).help("declare the table's columns"));
    };

    let prefix = table.options.get("key.fields-prefix").unwrap_or("");
    let declared_key: Vec<&str> = match table.options.get("key.fields") {
        Some(names) => names.split(';').map(str::trim).collect(),
        None => table.primary_key.iter().map(String::as_str).collect(),
    };
    let value_has_key =
        !declared_key.is_empty() && declared_key.iter().all(|name| value.columns.find(name).is_some());
    let lone_column =
        if let [name] = declared_key[..] { name.strip_prefix(prefix).unwrap_or(name) } else { "key" };
    let mut fields = Vec::new();
    if !value_has_key
        && let Some(format) = formats.key
        && let Some(key) = infer_part(&mut inferred, format, lone_column)?
    {
        for field in &key.columns {
            fields.push(Arc::new(field.as_ref().clone().with_name(format!("{prefix}{}", field.name()))));
        }
        if declared_key.is_empty() && !is_upsert(table) {
            let names: Vec<&str> = fields.iter().map(|field| field.name().as_str()).collect();
            inferred.options.set("key.fields", names.join(";"));
        }
        fields.retain(|field| value.columns.find(field.name()).is_none());
        if !fields.is_empty() {
            inferred.options.set("value.fields-include", "EXCEPT_KEY");
        }
    }
    fields.extend(value.columns.iter().cloned());
    Ok(TableSpec { schema: Arc::new(Schema::new(fields)), ..inferred })
}

/// Asks the format of the key or of the value for its columns, and adds the options that it needs to `table`.
fn infer_part(
    table: &mut TableSpec,
    declared: DeclaredFormat,
    lone_column: &str,
) -> Result<Option<InferredMessage>> {
    let part = MessagePart::new(table, declared, Vec::new(), "")?;
    let inferred = part.message_format()?.infer_columns(part.spec(), lone_column)?;
    for (key, value) in inferred.iter().flat_map(|inferred| inferred.added_options.iter()) {
        table.options.set(format!("{}{key}", declared.option_prefix), value);
    }
    Ok(inferred)
}

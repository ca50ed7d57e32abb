//! Infers the columns of a table that declares none, from its files and the names of its partition folders.

use std::sync::Arc;

use arrow::datatypes::{Field, Fields, Schema};
use indexmap::IndexMap;

use super::detect_format::detect_format;
use super::file::{FileStorage, ListedFile};
use super::listing::TableRoot;
use super::table::{MONITOR_INTERVAL_OPTION, check_stdin_options};
use super::{fetch, stdin};
use crate::connector::TableSpec;
use crate::connector::file_names::PartitionNames;
use crate::connector::filesystem::path_options::{STANDARD_STREAM_PATH, declared_format};
use crate::format::parquet::ParquetFooter;
use crate::format::{BlockFormat, FileAccess, InferredType, merge_fields};
use crate::{Error, Result};

/// If a format without footers has more files than this, about this many are sampled, evenly spread.
const MAX_SAMPLED_FILES: usize = 64;
/// How many Parquet footers are read before their columns are merged.
const FOOTERS_AT_ONCE: usize = 1024;

/// Returns `table` with its columns, its partition columns and its `'format'` filled in.
pub fn infer_schema(table: &TableSpec) -> Result<TableSpec> {
    let path = table.options.required("path")?;
    let declared_format = declared_format(table)?;
    let files = if path == STANDARD_STREAM_PATH {
        check_stdin_options(table, declared_format)?;
        vec![ListedFile::stdin()]
    } else {
        list_files(table, path)?
    };
    let no_data = || {
        Error::failed(format!("cannot take columns from {path}: it holds no data"))
            .help("declare the table's columns")
    };
    let format = detect_format(declared_format, &files)?.ok_or_else(no_data)?;

    let mut table = table.clone();
    table.options.set("format", format.name());
    let stored_fields = match format.file_access() {
        FileAccess::RowGroups => fields_from_footers(&files, &table.zone)?,
        FileAccess::Blocks(block_format) => fields_from_samples(block_format, &files, &mut table)?,
    };
    if stored_fields.is_empty() {
        return Err(no_data());
    }

    let mut fields = stored_fields.to_vec();
    for (name, inferred_type) in partition_column_types(&files, &table) {
        let column_name = match stored_fields.iter().find(|field| field.name().eq_ignore_ascii_case(&name)) {
            Some(stored_field) => stored_field.name().clone(),
            None => {
                fields.push(Arc::new(Field::new(&name, inferred_type.data_type(&table.zone), true)));
                name
            }
        };
        if !table.partitioned_by.contains(&column_name) {
            table.partitioned_by.push(column_name);
        }
    }
    Ok(TableSpec { schema: Arc::new(Schema::new(fields)), ..table })
}

/// Lists the files that the table would read now.
fn list_files(table: &TableSpec, path: &str) -> Result<Vec<ListedFile>> {
    let root = TableRoot::new(path, &table.stores)?;
    let mut files = root.list()?.ok_or_else(|| root.not_found_error())?;
    if table.options.get(MONITOR_INTERVAL_OPTION).is_some() {
        files.retain(|file| !root.has_temporary_name(file));
    }
    Ok(files)
}

/// Merges the columns in the footers of all the Parquet files.
fn fields_from_footers(files: &[ListedFile], zone: &Arc<str>) -> Result<Fields> {
    let read_fields = |file: &ListedFile| {
        let read_range = |range| fetch::read_range(file, range);
        Ok(ParquetFooter::read(file.display_path.clone(), file.size, false, read_range)?.columns(zone))
    };
    let mut merged = Fields::empty();
    for files in files.chunks(FOOTERS_AT_ONCE) {
        let fields_of_files = fetch::map_files(files.iter().collect(), |file| *file, read_fields)?;
        for (file, fields) in files.iter().zip(fields_of_files) {
            merged = merge_fields(&merged, &fields).map_err(|error| error.at(&*file.display_path))?;
        }
    }
    Ok(ParquetFooter::null_types_to_string(&merged, zone))
}

/// Infers the columns from the first records of some files, and sets in `table` the options that those files need.
fn fields_from_samples(
    format: &dyn BlockFormat,
    files: &[ListedFile],
    table: &mut TableSpec,
) -> Result<Fields> {
    let mut inference = format.schema_inference(&table.options, &table.zone)?;
    let stride =
        if inference.reads_only_headers() { 1 } else { files.len().div_ceil(MAX_SAMPLED_FILES).max(1) };
    for (index, file) in files.iter().enumerate() {
        // The last file is often the newest, and so the likeliest to have gained a column.
        if index.is_multiple_of(stride) || index + 1 == files.len() {
            let input = match file.storage {
                FileStorage::Stdin => stdin::open_for_sampling(),
                _ => fetch::open_stream(file, 0)?,
            };
            inference.add_file(input, &file.display_path)?;
        }
    }
    Ok(inference.finish(&table.zone, &mut table.options))
}

/// The columns that the files' partition folders name, in order of appearance, each with a type for all its values.
fn partition_column_types(files: &[ListedFile], table: &TableSpec) -> IndexMap<String, InferredType> {
    let names = PartitionNames::new(table);
    let mut types = IndexMap::<String, InferredType>::new();
    for value in files.iter().flat_map(|file| names.parse_path(file.folder())) {
        let value_type =
            value.text.map_or(InferredType::Unknown, |text| InferredType::from_partition_value(&text));
        let column_type = types.entry(value.column).or_default();
        *column_type = column_type.merge(value_type);
    }
    types
}

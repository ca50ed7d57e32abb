//! Takes a table's columns from its files and folders.

use std::sync::Arc;

use arrow::datatypes::{Field, Fields, Schema};
use indexmap::IndexMap;

use super::listing::{File, Root};
use super::{STDIN, fetch, format_of, partition, stated_format, stdin};
use crate::connector::TableSpec;
use crate::format::FormatKind;
use crate::format::parquet::read::ParquetFooter;
use crate::format::read::{InferredType, SchemaInference, merge_fields};
use crate::{Error, Result};

/// Of more text files than this, about as many are sampled, evenly spread.
const SAMPLED_FILES: usize = 64;

pub fn infer(table: &TableSpec) -> Result<TableSpec> {
    let (path, stated, mut table) = (table.options.required("path")?, stated_format(table)?, table.clone());
    let files = if path == STDIN {
        stdin::check(&table, stated)?;
        vec![File::stdin()]
    } else {
        let root = Root::new(path, &table.stores)?;
        let mut files = root.list()?.ok_or_else(|| root.missing())?;
        if table.options.get("source.monitor-interval").is_some() {
            files.retain(|file| !root.is_in_progress(file));
        }
        files
    };
    let nothing = || {
        Error::failed(format!("cannot take columns from {path}: it holds no data"))
            .help("declare the table's columns")
    };
    let format = format_of(stated, &files)?.ok_or_else(nothing)?;
    table.options.set("format", format.name());
    let stored = if format == FormatKind::Parquet {
        of_parquet(&files, &table.zone)?
    } else {
        let mut inference = SchemaInference::new(format, &table.options, &table.zone)?;
        let step = files.len().div_ceil(SAMPLED_FILES).max(1);
        // The last file is often the newest, and so the likeliest to have gained a column.
        let is_sampled = |index: usize| index.is_multiple_of(step) || index + 1 == files.len();
        for (_, file) in files.iter().enumerate().filter(|(index, _)| is_sampled(*index)) {
            inference
                .add_file(if path == STDIN { stdin::peek() } else { fetch::input(file, 0)? }, &file.shown)?;
        }
        inference.finish(&table.zone, &mut table.options)
    };
    if stored.is_empty() {
        return Err(nothing());
    }

    let mut folders = IndexMap::<String, InferredType>::new();
    for (name, value) in files.iter().flat_map(|file| partition::values(partition::folder_of(file), &table)) {
        let guess = folders.entry(name).or_default();
        *guess = guess
            .merge(value.map_or(InferredType::Unknown, |value| InferredType::from_partition_value(&value)));
    }
    let mut fields = stored.to_vec();
    for (name, guess) in folders {
        let known = stored.iter().find(|field| field.name().eq_ignore_ascii_case(&name));
        if known.is_none() {
            fields.push(Arc::new(Field::new(&name, guess.data_type(&table.zone), true)));
        }
        let name = known.map_or(name, |field| field.name().clone());
        if !table.partitioned_by.contains(&name) {
            table.partitioned_by.push(name);
        }
    }
    Ok(TableSpec { schema: Arc::new(Schema::new(fields)), ..table })
}

fn of_parquet(files: &[File], zone: &Arc<str>) -> Result<Fields> {
    let mut united = Fields::empty();
    for files in files.chunks(1024) {
        let columns = |file: &File| {
            Ok(ParquetFooter::read(file.shown.clone(), file.size, false, |range| fetch::range(file, range))?
                .columns(zone))
        };
        for (file, columns) in
            files.iter().zip(fetch::for_each(files.iter().collect(), |file| *file, columns)?)
        {
            united = merge_fields(&united, &columns).map_err(|error| error.at(&*file.shown))?;
        }
    }
    Ok(ParquetFooter::null_types_to_string(&united, zone))
}

//! The `filesystem` connector: files, folders and globs in any store, and the standard streams.

mod names;
mod sink;
mod source;
mod table_formats;

use super::{Connector, TableSpec};
use crate::Result;
use crate::format::Format;

pub(super) const CONNECTOR: Connector = Connector {
    name: "filesystem",
    options,
    infer: Some(source::infer),
    source: Some(source::new),
    sink: Some(sink::new),
};

/// The format that the table's options or its path's extension name. Failing both, a source goes by
/// the files that it finds.
fn stated_format(table: &TableSpec) -> Result<Option<Format>> {
    match table.options.get("format") {
        Some(name) => Format::named(name).map(Some),
        None => Ok(Format::of_path(table.options.required("path")?)),
    }
}

fn options(table: &TableSpec) -> Result<Vec<String>> {
    let formats = stated_format(table)?.map_or(Format::ALL.to_vec(), |format| vec![format]);
    let own = ["path", "format", "partition.default-name"].iter().chain(source::OPTIONS).chain(sink::OPTIONS);
    Ok(own.map(|key| key.to_string()).chain(formats.into_iter().flat_map(Format::options)).collect())
}

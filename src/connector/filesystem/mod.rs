//! The `filesystem` connector: files, folders and globs in any store, and the standard streams.

mod names;
mod sink;
mod source;
mod table_formats;

use super::TableSpec;
use super::factory::ConnectorFactory;
use crate::Result;
use crate::format::FormatKind;

pub(super) const FACTORY: ConnectorFactory = ConnectorFactory {
    name: "filesystem",
    option_keys: options,
    infer_schema: Some(source::infer),
    create_source: Some(source::new),
    create_sink: Some(sink::new),
};

/// The format that the table's options or its path's extension name. Failing both, a source goes by
/// the files that it finds.
fn stated_format(table: &TableSpec) -> Result<Option<FormatKind>> {
    match table.options.get("format") {
        Some(name) => FormatKind::named(name).map(Some),
        None => Ok(FormatKind::of_path(table.options.required("path")?)),
    }
}

fn options(table: &TableSpec) -> Result<Vec<String>> {
    let formats = stated_format(table)?.map_or(FormatKind::ALL.to_vec(), |format| vec![format]);
    let own = ["path", "format", "partition.default-name"].iter().chain(source::OPTIONS).chain(sink::OPTIONS);
    Ok(own.map(|key| key.to_string()).chain(formats.into_iter().flat_map(FormatKind::options)).collect())
}

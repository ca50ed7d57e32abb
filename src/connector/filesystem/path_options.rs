//! What the `'path'` and `'format'` options of a table of files mean, to sources and sinks alike.

use crate::Result;
use crate::connector::TableSpec;
use crate::format::{self, FormatRef};

/// The `'path'` that stands for the standard input of a source, and the standard output of a sink.
pub const STANDARD_STREAM_PATH: &str = "-";

/// The format that the `'format'` option names, or else the extension of the path. Without either, a source detects
/// the format from the files that it finds, and a sink uses a default.
pub fn declared_format(table: &TableSpec) -> Result<Option<FormatRef>> {
    match table.options.get("format") {
        Some(name) => Ok(Some(format::by_name(name)?)),
        None => Ok(format::by_path(table.options.required("path")?)),
    }
}

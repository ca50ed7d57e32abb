//! The list of formats, and the ways to find one in it.

use super::interface::FormatRef;
use super::not_null::NotNullFields;
use crate::Result;
use crate::options::{self, Options};

/// Every format. A new format is a folder that implements [`Format`](super::interface::Format), and one line here.
const FORMATS: &[FormatRef] = &[
    // Error messages list the formats in this order.
    super::parquet::PARQUET,
    super::csv::CSV,
    super::json::JSON,
    super::raw::RAW,
    super::json::DEBEZIUM_JSON,
    super::json::CANAL_JSON,
    super::json::MAXWELL_JSON,
    #[cfg(feature = "avro")]
    super::avro::AVRO,
    #[cfg(feature = "avro")]
    super::avro::AVRO_CONFLUENT,
    #[cfg(feature = "avro")]
    super::avro::DEBEZIUM_AVRO_CONFLUENT,
];

/// The extensions of compressed files, which follow the extension of the format.
const COMPRESSION_EXTENSIONS: [&str; 4] = [".gz", ".gzip", ".zst", ".zstd"];

/// Iterates over every format.
pub fn all() -> impl Iterator<Item = FormatRef> {
    FORMATS.iter().copied()
}

/// Finds the format that a value of the `'format'` option names.
pub fn by_name(name: &str) -> Result<FormatRef> {
    let found = all().find(|format| format.name() == name);
    found.ok_or_else(|| options::unknown_name("format", name, all().map(|format| format.name())))
}

/// Finds the format that a path's extension stands for, ignoring a further extension such as `.gz`.
pub fn by_path(path: &str) -> Option<FormatRef> {
    let path = path.trim_end_matches('/').to_lowercase();
    let uncompressed = COMPRESSION_EXTENSIONS.iter().find_map(|extension| path.strip_suffix(extension));
    let (_, extension) = uncompressed.unwrap_or(&path).rsplit_once('.')?;
    all().find(|format| format.recognized_extensions().contains(&extension))
}

/// Adds a table's `NOT NULL` declarations to its `options`, if these choose a format that stores them.
pub fn declare_not_null(options: &mut Options, not_null: &NotNullFields) {
    let format_keys = ["format", "key.format", "value.format"];
    let named = format_keys.into_iter().filter_map(|key| by_name(options.get(key)?).ok());
    let stores_not_null =
        named.chain(options.get("path").and_then(by_path)).any(|format| format.stores_not_null());
    if stores_not_null {
        not_null.store_in(options);
    }
}

/// Finds the format of a file from its first four bytes. Text formats have no such bytes.
pub fn by_magic_bytes(head: &[u8]) -> Option<FormatRef> {
    all().find(|format| format.magic_bytes().is_some_and(|magic| head.starts_with(magic)))
}

//! Finds the format of a table that declares none, from the names or the first bytes of its files.

use super::fetch;
use super::file::ListedFile;
use crate::format::{self, FormatRef};
use crate::{Error, Result};

/// How many bytes from the start of a file can identify its format.
const MAGIC_BYTES: u64 = 4;
const HELP: &str = "set 'format', or choose files with a glob such as '*.csv'";

/// Returns the `declared` format, or else the one that the extensions of the files agree on, or else the one that the
/// first file starts with. `None` if no format is declared and there are no files.
pub fn detect_format(declared: Option<FormatRef>, files: &[ListedFile]) -> Result<Option<FormatRef>> {
    if declared.is_some() {
        return Ok(declared);
    }
    let Some(first_file) = files.first() else { return Ok(None) };
    let mut recognized = files.iter().filter_map(|file| Some((format::by_path(&file.display_path)?, file)));
    let Some((format, file)) = recognized.next() else {
        return Ok(Some(format_from_contents(first_file)?));
    };
    if let Some((_, other_file)) = recognized.find(|(other_format, _)| *other_format != format) {
        let message = format!("{} and {} differ in format", file.display_path, other_file.display_path);
        return Err(Error::failed(message).help(HELP));
    }
    Ok(Some(format))
}

fn format_from_contents(file: &ListedFile) -> Result<FormatRef> {
    let head = fetch::read_range(file, 0..file.size.min(MAGIC_BYTES))?;
    format::by_magic_bytes(&head)
        .ok_or_else(|| Error::failed(format!("cannot tell the format of {}", file.display_path)).help(HELP))
}

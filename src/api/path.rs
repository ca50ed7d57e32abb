//! Converts the paths that users pass in to the strings that options and settings hold.

use std::path::Path;

use crate::{Error, Result};

/// `path` as a string. Fails if it is not UTF-8.
pub(super) fn path_to_str(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| Error::invalid(format!("the path {} is not UTF-8", path.display())))
}

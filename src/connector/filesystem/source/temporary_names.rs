//! Recognizes the temporary names under which other programs write a file before they rename it.

/// The endings that writers, browsers and copying tools add to the name of a file until it is complete.
const TEMPORARY_ENDINGS: [&str; 17] = [
    ".tmp",
    ".temp",
    ".part",
    ".partial",
    ".filepart",
    ".inprogress",
    ".in-progress",
    ".in_progress",
    ".incomplete",
    ".pending",
    ".writing",
    ".uploading",
    ".download",
    ".crdownload",
    "._copying_",
    ".swp",
    "~",
];

/// Whether the name of a file, or of a folder on its `path`, says that it will be renamed when it is complete.
/// An ending that the table's `glob` asks for does not count, and neither does the ending of a partition folder.
pub fn is_temporary_path(path: &str, glob: &str) -> bool {
    let path = path.to_ascii_lowercase();
    let glob = glob.to_ascii_lowercase();
    let is_in_glob = |ending: &str| glob.split('/').any(|level| level.ends_with(ending));
    let is_temporary =
        |name: &str| TEMPORARY_ENDINGS.iter().any(|ending| name.ends_with(ending) && !is_in_glob(ending));
    let (folder, file) = path.rsplit_once('/').unwrap_or(("", &path));
    is_temporary(file) || folder.split('/').any(|level| !level.contains('=') && is_temporary(level))
}

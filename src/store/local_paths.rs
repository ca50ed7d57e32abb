//! Paths and folders on the local file system: normalizing a path, and making names survive a loss of power.

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

/// Makes `path` absolute, with no `.` or `..`. After a symbolic link, `..` leads where the operating system's does.
pub fn normalize_path(path: &Path) -> io::Result<PathBuf> {
    let mut normalized = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        if component == Component::ParentDir {
            if normalized.is_symlink() {
                normalized = normalized.canonicalize()?;
            }
            normalized.pop();
        } else {
            normalized.push(component);
        }
    }
    Ok(normalized)
}

/// Makes the name of a file or folder durable, by an `fsync` of the folder that holds it.
pub fn sync_parent_folder(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(folder) if cfg!(unix) => File::open(folder)?.sync_all(),
        _ => Ok(()),
    }
}

/// Creates a folder and any missing folders above it, durably.
pub fn create_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    create_parent_folder(folder)?;
    match fs::create_dir(folder) {
        // Another process may have created the folder meanwhile, which is no error.
        Err(error) if !folder.is_dir() => Err(error),
        _ => sync_parent_folder(folder),
    }
}

/// Creates the folder that is to hold `path`, durably.
pub fn create_parent_folder(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(folder) => create_folder(folder),
        None => Ok(()),
    }
}

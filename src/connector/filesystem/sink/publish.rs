//! The changes that readers can see: giving staged files their names, and removing replaced ones.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};

use super::Target;
use super::ledger::{Ledger, Ready, Replaced};
use crate::connector::InsertMode;
use crate::connector::filesystem::names::is_hidden_path;
use crate::connector::filesystem::table_formats::TableFolder;
use crate::stack::thread_spawn_error;
use crate::store::{StagingFolder, sync_parent_folder};
use crate::{Error, Result};

/// How many files are joined, synced or moved at once. Most of that time is spent waiting.
const LANES: usize = 8;

/// `work` for each item, on threads of its own, with the results in order.
pub fn in_lanes<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    if items.len() <= 1 {
        return items.iter().map(work).collect();
    }
    let failed = AtomicBool::new(false);
    let lane = |items: &[T]| -> Result<Vec<R>> {
        let items = items.iter().take_while(|_| !failed.load(Ordering::Relaxed));
        items.map(|item| work(item).inspect_err(|_| failed.store(true, Ordering::Relaxed))).collect()
    };
    std::thread::scope(|scope| {
        let start = |items| std::thread::Builder::new().spawn_scoped(scope, move || lane(items));
        let lanes: Vec<_> = items.chunks(items.len().div_ceil(LANES)).map(start).collect();
        let mut results = Vec::new();
        for lane in lanes {
            let lane = lane.map_err(thread_spawn_error)?;
            results.extend(lane.join().map_err(|_| Error::internal("a thread that writes files panicked"))??);
        }
        Ok(results)
    })
}

/// The part of a name up to and with its last slash.
fn folder_of(name: &str) -> &str {
    name.rfind('/').map_or("", |slash| &name[..=slash])
}

/// Publishes files. Those of one folder appear in order, for a reader that follows the folder.
fn each_in_order<'a>(
    ready: impl IntoIterator<Item = &'a Ready>,
    publish: impl Fn(&Ready) -> Result<()> + Sync,
) -> Result<()> {
    let mut folders: BTreeMap<&str, Vec<&Ready>> = BTreeMap::new();
    for ready in ready {
        folders.entry(folder_of(&ready.name)).or_default().push(ready);
    }
    let folders: Vec<_> = folders.into_values().collect();
    in_lanes(&folders, |files| files.iter().try_for_each(|ready| publish(ready))).map(drop)
}

impl Target {
    /// The files below the table's folder that readers take for data.
    pub fn data_files(&self) -> Result<Vec<Replaced>> {
        let mut files = self.root.list_recursively()?;
        let tables = TableFolder::among(files.iter().map(|(name, _)| name.as_str()));
        if let Some(table) = tables.first().filter(|_| self.insert == InsertMode::Overwrite) {
            return Err(table.refusal("overwrite", &self.root));
        }
        files.retain(|(name, _)| !name.split('/').any(str::is_empty) && !is_hidden_path(name));
        let files = files.into_iter();
        Ok(files
            .map(|(name, file)| Replaced {
                name,
                size: file.size,
                modified: file.last_modified.timestamp_micros(),
            })
            .collect())
    }

    /// What `INSERT OVERWRITE` removes, given the files that it writes.
    pub fn replaced_by(&self, own: &BTreeSet<String>) -> Result<Vec<Replaced>> {
        let folders: HashSet<&str> = own.iter().map(|name| folder_of(name)).collect();
        let partitions: HashSet<String> =
            folders.iter().filter_map(|folder| self.partitioning.canonical_folder(folder)).collect();
        let is_replaced = |folder: &str| {
            self.partitioning.is_flat()
                || folder.match_indices('/').any(|(end, _)| folders.contains(&folder[..=end]))
                || self.partitioning.canonical_folder(folder).is_some_and(|name| partitions.contains(&name))
        };
        let mut files = self.data_files()?;
        files.retain(|file| !own.contains(&file.name) && is_replaced(folder_of(&file.name)));
        Ok(files)
    }

    /// Publishes files that have been verified.
    pub fn publish(&self, ready: &[Ready], staging: &StagingFolder) -> Result<()> {
        each_in_order(ready, |ready| {
            let size = ready.size.ok_or_else(|| Error::internal("a file to publish was not verified"))?;
            let target = self.root.join(&ready.name)?;
            // A process that has taken the job over may have moved it first.
            if staging.locate_file(&ready.file)?.move_to(&target, size)? || target.size()? == Some(size) {
                return Ok(());
            }
            Err(staging.missing_file_error(&ready.file))
        })
    }

    /// Verifies a file that the last commit left staged, and returns its size unless it needs no publishing.
    fn size_to_publish(&self, ready: &Ready, staging: &StagingFolder) -> Result<Option<u64>> {
        let staged = staging.locate_file(&ready.file)?;
        let size = match ready.size {
            Some(size) => Some(size),
            None => staged.size()?,
        };
        // A target of another size is a copy that the store never finished.
        if self.root.join(&ready.name)?.size()? == size {
            return Ok(None);
        }
        match ready.verify(staging) {
            Ok(size) => Ok(Some(size)),
            // The process that this one has taken over from may still be publishing.
            Err(_) if staged.size()?.is_none() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Finishes a commit that may have stopped anywhere. A file that is no longer staged has been
    /// published, and is not brought back if a consumer has taken it since.
    pub fn publish_again(&self, ledger: &Ledger, staging: &StagingFolder) -> Result<()> {
        let staged = staging.list_names()?;
        let left: Vec<&Ready> = ledger.ready.iter().filter(|ready| staged.contains(&ready.file)).collect();
        let sizes = in_lanes(&left, |ready| self.size_to_publish(ready, staging))?;
        let mut verified = Vec::new();
        for (ready, size) in left.into_iter().zip(sizes) {
            if size.is_some() {
                verified.push(Ready { size, ..ready.clone() });
            }
        }
        self.publish(&verified, staging)?;
        if ledger.replaced.is_empty() {
            return Ok(());
        }
        let present: HashSet<Replaced> = self.data_files()?.into_iter().collect();
        let mut replaced = ledger.replaced.clone();
        replaced.retain(|file| present.contains(file));
        // Old files go only if their replacements are there, even if something else removed those.
        if !replaced.is_empty() {
            let names: HashSet<&String> = present.iter().map(|file| &file.name).collect();
            if let Some(missing) = ledger.ready.iter().find(|ready| !names.contains(&ready.name)) {
                return Err(staging.missing_file_error(&missing.file));
            }
        }
        self.remove(&replaced)
    }

    pub fn remove(&self, replaced: &[Replaced]) -> Result<()> {
        self.root.remove_files(replaced.iter().map(|file| &file.name))?;
        let Some(root) = &self.root.local_path else { return Ok(()) };
        let one_in_each: BTreeMap<_, _> =
            replaced.iter().map(|file| (folder_of(&file.name), &file.name)).collect();
        (one_in_each.into_values().try_for_each(|name| sync_parent_folder(&root.join(name))))
            .map_err(|error| self.root.io_error("remove files from", error))
    }
}

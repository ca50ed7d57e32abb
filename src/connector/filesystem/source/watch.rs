//! Lists a watched folder again and again, and passes on the new files that are finished.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, TryRecvError};
use std::time::{Duration, SystemTime};

use super::arrivals::SeenFiles;
use super::fetch;
use super::listing::{File, Place, Root, nanos};
use super::reader::{Listing, PARTITION, Planner};
use crate::chunk::RowPositions;
use crate::connector::{BadRecord, DecodedRows, SourceSplit};
use crate::format::FormatKind;
use crate::{Error, Result};

/// A local text file is taken once it has not changed for this long.
const QUIET: Duration = Duration::from_secs(1);
/// The same for one that stops in the middle of a line.
const QUIET_MID_LINE: Duration = Duration::from_secs(5);
/// A local Parquet or compressed file that has lacked its end for this long is taken for damaged.
const QUIET_WITHOUT_END: Duration = Duration::from_secs(600);
/// A listing that fails is tried again at this many intervals before the job fails.
const ATTEMPTS: usize = 5;

pub struct Watch {
    listings: Receiver<Result<Option<Listing>>>,
    /// Dropping it ends the thread.
    _running: mpsc::Sender<()>,
    /// It has given the one listing of a `once` run.
    pub has_ended: bool,
}

impl Watch {
    pub fn start(root: Root, planner: Planner, first: Vec<File>, interval: Duration) -> Result<Self> {
        // With no room in the channel, the next listing is not made before this one is taken.
        let ((outbox, listings), (running, stop)) = (mpsc::sync_channel(0), mpsc::channel());
        let mut watcher = Watcher { root, planner, interval, stop };
        let work = move || {
            let outcome = watcher.run(first, |listing| outbox.send(Ok(Some(listing))).is_ok());
            drop(outbox.send(outcome.map(|()| None)));
        };
        let thread = std::thread::Builder::new().name("sakia-watch".into()).spawn(work);
        thread.map_err(|error| Error::failed(format!("cannot start a thread to watch a folder: {error}")))?;
        Ok(Self { listings, _running: running, has_ended: false })
    }

    /// It never waits.
    pub fn next(&mut self) -> Result<Option<Listing>> {
        match self.listings.try_recv() {
            Ok(listing) => listing.inspect(|listing| self.has_ended = listing.is_none()),
            Err(TryRecvError::Disconnected) if !self.has_ended => {
                Err(Error::internal("the watcher of a folder stopped"))
            }
            Err(_) => Ok(None),
        }
    }
}

struct Watcher {
    root: Root,
    planner: Planner,
    interval: Duration,
    stop: Receiver<()>,
}

impl Watcher {
    /// Returns whether to go on.
    fn sleep(&self, time: Duration) -> bool {
        self.stop.recv_timeout(time) == Err(RecvTimeoutError::Timeout)
    }

    fn run(&mut self, mut listed: Vec<File>, give: impl Fn(Listing) -> bool) -> Result<()> {
        let mut seen = SeenFiles::new(std::mem::take(&mut self.planner.history.read));
        loop {
            let is_begun = |file: &File| self.planner.history.begun.contains_key(&*file.name);
            listed.retain(|file| {
                !seen.is_untouched(file) && (is_begun(file) || !self.root.is_in_progress(file))
            });
            // A file that an earlier run began comes before those that have arrived since.
            listed.sort_by_key(|file| !is_begun(file));
            let finished = self.finished(listed);
            if !finished.is_empty() {
                let arrivals = seen.sort(finished);
                let mut listing = self.planner.plan(arrivals.new)?;
                listing.changed = arrivals.changed;
                listing.unchanged = arrivals.unchanged;
                if !give(listing) {
                    return Ok(());
                }
            }
            let mut attempts = 0;
            listed = loop {
                if self.planner.request.once || !self.sleep(self.interval) {
                    return Ok(());
                }
                attempts += 1;
                match self.root.list() {
                    Err(_) if attempts < ATTEMPTS => {}
                    listed => break listed?.unwrap_or_default(),
                }
            };
        }
    }

    /// Those that no writer seems to be at work on. Files that appeared together stay together: it waits
    /// to see whether the youngest change.
    fn finished(&self, mut files: Vec<File>) -> Vec<File> {
        let now = nanos(SystemTime::now());
        let age = |file: &File| Duration::from_nanos(now.abs_diff(file.modified));
        let is_parquet = |file: &File| {
            self.planner.files.format.or(FormatKind::of_path(&file.shown)) == Some(FormatKind::Parquet)
        };
        let local_text =
            files.iter().filter(|file| matches!(file.place, Place::Local(_)) && !is_parquet(file));
        if let Some(youngest) = local_text.map(age).min() {
            self.sleep(QUIET.saturating_sub(youngest));
        }
        files.retain(|file| {
            // A store shows an object only when it is whole.
            let Place::Local(path) = &file.place else { return true };
            let ends_with = |end: &[u8]| {
                fetch::range(file, file.size.saturating_sub(end.len() as u64)..file.size)
                    .is_ok_and(|tail| tail == end)
            };
            let is_compressed = [".gz", ".gzip", ".zst", ".zstd"].iter().any(|end| file.shown.ends_with(end));
            let looks_whole = || match age(file) {
                age if age > QUIET_WITHOUT_END => true,
                _ if is_parquet(file) => file.size > 4 && ends_with(b"PAR1"),
                _ if is_compressed => fetch::input(file, 0).is_ok_and(|input| !input.fails_to_decompress()),
                age => age > QUIET_MID_LINE || self.planner.request.once || ends_with(b"\n"),
            };
            std::fs::metadata(path).is_ok_and(|metadata| file.matches(&metadata)) && looks_whole()
        });
        files
    }
}

/// Reports as a bad record that a file was written to or replaced after it was read.
#[derive(Debug)]
pub struct Changed(pub File);

impl RowPositions for Changed {
    fn describe(&self, _row: usize) -> String {
        self.0.shown.to_string()
    }
}

impl SourceSplit for Changed {
    fn partition(&self) -> Arc<str> {
        PARTITION.clone()
    }

    fn decode(self: Box<Self>) -> Result<DecodedRows> {
        let cause = "the file changed or was replaced after it was read, and is not read again".to_owned();
        let bad = vec![BadRecord { position: self.describe(0), cause, text: String::new(), row: None }];
        Ok(DecodedRows { chunks: Vec::new(), positions: Arc::new(*self), bad_records: bad })
    }
}

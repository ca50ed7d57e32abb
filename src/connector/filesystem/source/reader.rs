//! An open table of files: it turns listings into queues of splits, and says where it stands.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, LazyLock};

use serde_json::Value;

use super::ledger::{History, Ledger, Progress};
use super::listing::{File, Root};
use super::parquet_file::{ParquetFile, Wanted};
use super::partition::{Folder, folder_of};
use super::row_groups::RowGroupQueue;
use super::text::{TextFile, TextQueue};
use super::watch::{Changed, Watch};
use super::{Files, fetch, format_of};
use crate::Result;
use crate::chunk::CHUNK_ROWS;
use crate::connector::{
    InputStatus, PollBudget, PollResult, ResumePoint, ScanRequest, SourceReader, SourceSplit,
};
use crate::format::FormatKind;
use crate::format::read::FileDecoder;
use crate::settings::RuntimeMode;
use crate::state::StateSnapshot;
use crate::store::stdin_is_file;
use crate::time::{Millis, Watermark, timestamp_column};

/// The name of a file table's one source partition.
pub static PARTITION: LazyLock<Arc<str>> = LazyLock::new(|| "files".into());

/// What a queue gives to a poll.
#[derive(Default)]
pub struct Given {
    pub splits: Vec<Box<dyn SourceSplit>>,
    /// It has more to give, but that has not arrived.
    pub waiting: bool,
    /// The sizes of the text files that it has ended.
    pub finished: u64,
}

/// Files to be read, in order. They are all of one format.
#[derive(Default)]
pub struct Listing {
    pub parquet: Vec<ParquetFile>,
    pub text: Vec<TextFile>,
    /// Of all these.
    names: Vec<Arc<str>>,
    /// Files that are not the ones that were read under their names.
    pub changed: Vec<File>,
    /// Files that were read, and have since been touched or renamed.
    pub unchanged: Vec<File>,
}

/// Prepares listed files for one request.
pub struct Planner {
    pub files: Files,
    pub request: ScanRequest,
    pub history: History,
}

impl Planner {
    /// Leaves out the files that filters rule out, and reads the footers of the rest.
    pub fn plan(&mut self, files: Vec<File>) -> Result<Listing> {
        let Some(format) = format_of(self.files.format, &files)? else { return Ok(Listing::default()) };
        let (table, schema) =
            (&self.files.table, Arc::new(self.files.schema.project(&self.request.columns)?));
        let (mut listing, mut parquet) = (Listing::default(), Vec::new());
        for files in files.chunk_by(|a, b| folder_of(a) == folder_of(b)) {
            let folder = Folder::new(folder_of(&files[0]), &self.files, &self.request)?;
            if folder.pruned {
                continue;
            }
            let (stored, columns) = (folder.stored.clone(), folder.columns.clone());
            let text = (format != FormatKind::Parquet)
                .then(|| FileDecoder::new(format, stored, columns, &table.options, &table.zone))
                .transpose()?
                .map(|text| Arc::new(text.reporting_to(&self.files.warnings)));
            let wanted = Arc::new(self.wanted(&folder)?);
            listing.names.extend(files.iter().map(|file| file.name.clone()));
            for file in files.iter().cloned() {
                let constants = folder.constants(&file, &self.files, &self.request, schema.clone())?;
                let progress = self.history.begun.remove(&*file.name).map(|begun| begun.progress);
                let (resume, counts) = match progress {
                    Some(Progress::Text(offset)) => (Some(offset), Vec::new()),
                    Some(Progress::RowGroups(counts)) => (None, counts),
                    None => (None, Vec::new()),
                };
                match &text {
                    Some(format) => listing.text.push(TextFile {
                        file,
                        format: format.clone(),
                        constants: Arc::new(constants),
                        resume,
                    }),
                    None => parquet.push((file, wanted.clone(), constants, counts)),
                }
            }
        }
        let memory = AtomicUsize::new(0);
        let read = |(file, wanted, constants, counts): (_, _, _, Vec<usize>)| {
            ParquetFile::new(file, wanted, constants, &counts, &memory)
        };
        listing.parquet = fetch::for_each(parquet, |(file, ..)| file, read)?;
        Ok(listing)
    }

    fn wanted(&self, folder: &Folder) -> Result<Wanted> {
        let schema = Arc::new(folder.stored.project(&folder.columns)?);
        let place = |column: usize| schema.index_of(self.files.schema.field(column).name()).ok();
        let filler = self.request.null_checked_column.and_then(place).and_then(|place| {
            let data_type = schema.field(place).data_type();
            let is_wide = data_type.primitive_width() == Some(8);
            Some((place, is_wide.then(|| timestamp_column(vec![0; CHUNK_ROWS], data_type).ok())??))
        });
        Ok(Wanted {
            time: self.request.event_time_column.and_then(place),
            filler,
            zone: self.files.table.zone.clone(),
            schema,
        })
    }
}

pub struct FileReader {
    ledger: Ledger,
    row_groups: RowGroupQueue,
    text: TextQueue,
    watch: Option<Watch>,
    once: bool,
    /// The sizes of all text files, and of those that have been given.
    text_bytes: (u64, u64),
}

impl FileReader {
    /// Without a root it reads the standard input.
    pub fn open(
        files: Files,
        root: Option<Root>,
        request: ScanRequest,
        resume: Option<ResumePoint>,
    ) -> Result<Self> {
        let (ledger, history) = Ledger::resume(resume.filter(|_| root.is_some()))?;
        let mut reader = Self {
            ledger,
            row_groups: RowGroupQueue::new(
                request.parallelism,
                request.mode == RuntimeMode::Batch && request.any_order,
            ),
            text: TextQueue::new(request.parallelism, root.is_none() && !stdin_is_file()),
            watch: None,
            once: request.once && (files.interval.is_some() || (root.is_none() && !stdin_is_file())),
            text_bytes: (0, 0),
        };
        let (interval, mut planner) = (files.interval, Planner { files, request, history });
        let Some(root) = root else {
            reader.add(planner.plan(vec![File::stdin()])?)?;
            return Ok(reader);
        };
        let mut listed = match root.list()? {
            Some(listed) => listed,
            None if interval.is_some() && root.may_fill() => Vec::new(),
            None => return Err(root.missing()),
        };
        planner.history.check(&listed)?;
        match interval {
            Some(interval) => reader.watch = Some(Watch::start(root, planner, listed, interval)?),
            None => {
                planner.history.keep_due(&mut listed, &root)?;
                let mut listing = planner.plan(listed)?;
                reader.ledger.due = std::mem::take(&mut listing.names);
                reader.add(listing)?;
            }
        }
        Ok(reader)
    }

    fn add(&mut self, listing: Listing) -> Result<()> {
        self.text_bytes.0 += listing.text.iter().map(|text| text.file.size).sum::<u64>();
        self.row_groups.add(listing.parquet, &mut self.ledger);
        self.text.add(listing.text)
    }

    fn is_drained(&self) -> bool {
        self.row_groups.is_empty() && self.text.is_empty()
    }

    fn done(&self) -> Option<f64> {
        let (all, given) = match (self.row_groups.rows, self.text_bytes) {
            ((0, _), (all, given)) => (all as f64, (given + self.text.given) as f64),
            ((all, given), _) => (all as f64, given as f64),
        };
        (self.watch.is_none() && all > 0.0).then(|| given / all)
    }
}

impl SourceReader for FileReader {
    fn poll(&mut self, budget: PollBudget, _now: Millis) -> Result<PollResult> {
        let mut splits: Vec<Box<dyn SourceSplit>> = Vec::new();
        if self.is_drained()
            && let Some(mut listing) = self.watch.as_mut().map(Watch::next).transpose()?.flatten()
        {
            for file in std::mem::take(&mut listing.changed) {
                self.ledger.finish(&file);
                splits.push(Box::new(Changed(file)));
            }
            for file in &listing.unchanged {
                self.ledger.finish(file);
            }
            self.add(listing)?;
        }
        let given = if self.text.is_empty() {
            self.row_groups.poll(budget, &mut self.ledger)?
        } else {
            self.text.poll(budget, &mut self.ledger)?
        };
        splits.extend(given.splits);
        self.text_bytes.1 += given.finished;
        let supply = match &self.watch {
            _ if given.waiting => InputStatus::CaughtUp,
            _ if !self.is_drained() => InputStatus::Backlog,
            Some(watch) if !watch.has_ended => InputStatus::CaughtUp,
            _ if self.once => InputStatus::Paused,
            _ => InputStatus::Ended,
        };
        let horizon = if self.watch.is_some() { Watermark::START } else { self.row_groups.horizon() };
        Ok(PollResult {
            splits,
            status: supply,
            partitions: vec![PARTITION.clone()],
            statistics_watermark: horizon,
            fraction_read: self.done(),
        })
    }

    fn checkpoint(&mut self, snapshot: &mut StateSnapshot) -> Result<Value> {
        self.ledger.checkpoint(snapshot)
    }

    fn disable_prefetch(&mut self) {
        self.row_groups.fetches_ahead = false;
    }
}

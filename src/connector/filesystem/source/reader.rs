//! The reader of a table of files: it queues listed files, returns their splits, and saves its position.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::arrivals::SeenFiles;
use super::block_queue::BlockQueue;
use super::file::ListedFile;
use super::ledger::FileLedger;
use super::listing::TableRoot;
use super::planner::{FilePlanner, PlannedFiles};
use super::row_group_queue::{RowGroupOrder, RowGroupQueue};
use super::row_group_split::RowGroupRange;
use super::split::SOURCE_PARTITION;
use super::table::FileTable;
use super::watch::FolderWatch;
use crate::Result;
use crate::chunk::RowPositions;
use crate::connector::{
    BadRecord, DecodedRows, InputStatus, PollBudget, PollResult, ResumePoint, ScanRequest, SourceReader,
    SourceSplit,
};
use crate::settings::RuntimeMode;
use crate::state::StateSnapshot;
use crate::store::stdin_is_file;
use crate::time::{Millis, Watermark};

/// The source reader of a `filesystem` table. At any time, at most one of `row_groups` and `blocks` holds files.
pub struct FileReader {
    ledger: FileLedger,
    row_groups: RowGroupQueue,
    blocks: BlockQueue,
    /// Set if the table is a watched folder.
    watch: Option<FolderWatch>,
    /// The status after the last split: `Paused` if an unbounded input is read once, and otherwise `Ended`.
    final_status: InputStatus,
}

impl FileReader {
    pub fn open(table: FileTable, request: ScanRequest, resume: Option<ResumePoint>) -> Result<Self> {
        if table.is_stdin() {
            // The standard input cannot be replayed, so a checkpoint's position means nothing for it.
            let mut reader = Self::new(&table, &request, FileLedger::default());
            let mut planner = FilePlanner { table, request, started_files: BTreeMap::new() };
            reader.enqueue(planner.plan(vec![ListedFile::stdin()])?)?;
            return Ok(reader);
        }

        let root = TableRoot::new(&table.path, &table.spec.stores)?;
        let (ledger, history) = FileLedger::restore(resume)?;
        let mut reader = Self::new(&table, &request, ledger);
        let mut files = match root.list()? {
            Some(files) => files,
            None if table.monitor_interval.is_some() && root.may_get_files() => Vec::new(),
            None => return Err(root.not_found_error()),
        };
        history.check_started_files(&files)?;
        if let Some(interval) = table.monitor_interval {
            let planner = FilePlanner { table, request, started_files: history.started };
            let seen = SeenFiles::new(history.finished);
            reader.watch = Some(FolderWatch::start(root, planner, seen, files, interval)?);
        } else {
            history.retain_unread(&mut files, &root)?;
            let planned = FilePlanner { table, request, started_files: history.started }.plan(files)?;
            reader.ledger.record_planned(planned.names());
            reader.enqueue(planned)?;
        }
        Ok(reader)
    }

    /// Creates a reader with empty queues.
    fn new(table: &FileTable, request: &ScanRequest, ledger: FileLedger) -> Self {
        let is_pipe = table.is_stdin() && !stdin_is_file();
        let is_unbounded = is_pipe || table.monitor_interval.is_some();
        let may_reorder = request.mode == RuntimeMode::Batch && request.allows_reordering;
        let order = if may_reorder { RowGroupOrder::EventTime } else { RowGroupOrder::Listing };
        Self {
            ledger,
            row_groups: RowGroupQueue::new(request.parallelism, order),
            blocks: BlockQueue::new(request.parallelism, is_pipe),
            watch: None,
            final_status: if request.once && is_unbounded { InputStatus::Paused } else { InputStatus::Ended },
        }
    }

    fn enqueue(&mut self, files: PlannedFiles) -> Result<()> {
        self.row_groups.add(files.parquet_files, &mut self.ledger);
        self.blocks.add(files.block_files)
    }

    fn queues_are_empty(&self) -> bool {
        self.row_groups.is_empty() && self.blocks.is_empty()
    }

    /// Takes the next update of a watched folder, if one is ready, and queues its new files. For each file that has
    /// changed, adds a split that reports it to `splits`.
    fn take_folder_update(&mut self, splits: &mut Vec<Box<dyn SourceSplit>>) -> Result<()> {
        let Some(watch) = &mut self.watch else { return Ok(()) };
        let Some(update) = watch.try_next()? else { return Ok(()) };
        for file in update.changed {
            self.ledger.record_finished(&file);
            splits.push(Box::new(ChangedFileSplit { display_path: file.display_path }));
        }
        for file in &update.unchanged {
            self.ledger.record_finished(file);
        }
        self.enqueue(update.new_files)
    }
}

impl SourceReader for FileReader {
    fn poll(&mut self, budget: PollBudget, _now: Millis) -> Result<PollResult> {
        let mut splits = Vec::new();
        if self.queues_are_empty() {
            self.take_folder_update(&mut splits)?;
        }
        let mut is_waiting_for_input = false;
        if self.blocks.is_empty() {
            let ranges = self.row_groups.poll(budget, &mut self.ledger)?;
            splits.extend(ranges.into_iter().map(RowGroupRange::into_split));
        } else {
            let polled = self.blocks.poll(budget, &mut self.ledger)?;
            splits.extend(polled.splits);
            is_waiting_for_input = polled.is_waiting_for_input;
        }

        let status = if is_waiting_for_input {
            InputStatus::CaughtUp
        } else if !self.queues_are_empty() {
            InputStatus::Backlog
        } else if self.watch.as_ref().is_some_and(|watch| !watch.has_ended()) {
            InputStatus::CaughtUp
        } else {
            self.final_status
        };
        let mut result = PollResult {
            splits,
            status,
            partitions: vec![SOURCE_PARTITION.clone()],
            statistics_watermark: Watermark::START,
            fraction_read: None,
        };
        // Nothing is known about the files that a watched folder has yet to get.
        if self.watch.is_none() {
            result.statistics_watermark = self.row_groups.statistics_watermark();
            result.fraction_read = self.row_groups.fraction_read().or(self.blocks.fraction_read());
        }
        Ok(result)
    }

    fn checkpoint(&mut self, snapshot: &mut StateSnapshot) -> Result<Value> {
        self.ledger.checkpoint(snapshot)
    }

    fn disable_prefetch(&mut self) {
        self.row_groups.disable_prefetch();
    }
}

/// A split without rows, which reports as a bad record that a file was written to or replaced after it was read.
#[derive(Debug)]
struct ChangedFileSplit {
    display_path: Arc<str>,
}

impl RowPositions for ChangedFileSplit {
    fn describe(&self, _row: usize) -> String {
        self.display_path.to_string()
    }
}

impl SourceSplit for ChangedFileSplit {
    fn partition(&self) -> Arc<str> {
        SOURCE_PARTITION.clone()
    }

    fn decode(self: Box<Self>) -> Result<DecodedRows> {
        let record = BadRecord {
            position: self.display_path.to_string(),
            cause: "the file changed or was replaced after it was read, and is not read again".to_owned(),
            text: String::new(),
            row: None,
        };
        Ok(DecodedRows { chunks: Vec::new(), positions: Arc::new(*self), bad_records: vec![record] })
    }
}

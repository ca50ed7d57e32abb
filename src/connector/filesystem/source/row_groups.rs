//! Hands out the row groups of Parquet files as splits, with what their statistics say of event time.

use std::collections::VecDeque;
use std::sync::Arc;

use super::ledger::{Ledger, Progress};
use super::listing::Place;
use super::parquet_file::ParquetFile;
use super::reader::Given;
use super::row_range::Group;
use crate::chunk::CHUNK_ROWS;
use crate::connector::PollBudget;
use crate::time::Watermark;
use crate::{Error, Result};

/// A longer row group is cut, so that it is decoded on several cores.
const SPLIT_ROWS: usize = 1 << 18;
/// How far a store's row groups are fetched ahead of the splits given.
const AHEAD_BYTES: u64 = 64 << 20;
const AHEAD_GROUPS: usize = 32;

struct Waiting {
    group: Arc<Group>,
    given: usize,
    /// Just before the smallest time in this group and those after it.
    horizon: Watermark,
    /// The bytes that have been asked of its store.
    asked: Option<u64>,
}

pub struct RowGroupQueue {
    waiting: VecDeque<Waiting>,
    parallelism: usize,
    by_time: bool,
    pub fetches_ahead: bool,
    /// Of the listing, and those given.
    pub rows: (usize, usize),
}

impl RowGroupQueue {
    pub fn new(parallelism: usize, by_time: bool) -> Self {
        Self {
            waiting: VecDeque::new(),
            parallelism: parallelism.max(1),
            by_time,
            fetches_ahead: true,
            rows: (0, 0),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn horizon(&self) -> Watermark {
        self.waiting.front().map_or(Watermark::START, |next| next.horizon)
    }

    /// Takes a listing, once the one before has been given.
    pub fn add(&mut self, files: Vec<ParquetFile>, ledger: &mut Ledger) {
        let (mut groups, mut ceiling) = (Vec::new(), Watermark::END);
        for parquet in files.into_iter().rev().map(Arc::new) {
            let left =
                || parquet.groups.iter().enumerate().filter(|(_, extent)| extent.resumed < extent.rows);
            if left().next().is_none() {
                ledger.finish(&parquet.file);
            }
            for (index, _) in left().rev() {
                groups.push(Group::new(&parquet, index, ceiling));
            }
            let earliest =
                left().filter_map(|(_, extent)| extent.earliest).min().filter(|_| !parquet.is_begun);
            ceiling = ceiling.min(earliest.map_or(Watermark::END, |earliest| earliest.shifted(-1)));
        }
        groups.reverse();
        if self.by_time {
            groups.sort_by_key(|group| group.extent().earliest);
        }
        let mut horizon = Watermark::END;
        for group in groups.into_iter().rev() {
            let extent = group.extent();
            // A group of nulls alone has no time to hold back, but is still to be read.
            let earliest =
                extent.earliest.filter(|earliest| *earliest != Watermark::END || horizon != Watermark::END);
            horizon = horizon.min(earliest.map_or(Watermark::START, |earliest| earliest.shifted(-1)));
            self.rows = (self.rows.0.saturating_add(extent.rows), self.rows.1 + extent.resumed);
            self.waiting.push_front(Waiting { group, given: extent.resumed, horizon, asked: None });
        }
    }

    /// The number of rows in each of the next splits, with its group's place in the queue.
    fn choose(&self, budget: PollBudget) -> Result<Vec<(usize, usize)>> {
        let (mut chosen, mut rows, mut bytes) = (Vec::new(), 0, 0usize);
        let share = (budget.rows / self.parallelism).clamp(CHUNK_ROWS, SPLIT_ROWS);
        for (place, next) in self.waiting.iter().enumerate() {
            let row_bytes = next.group.parquet.projection()?.estimated_row_bytes(next.group.index);
            let longest = share.min((budget.bytes / self.parallelism / row_bytes).max(CHUNK_ROWS / 8));
            let mut left = next.group.extent().rows - next.given;
            while left > 0 {
                let even = if budget.rows < longest {
                    left.min(budget.rows)
                } else {
                    left.div_ceil(left.div_ceil(longest))
                };
                (rows, bytes) = (rows + even, bytes.saturating_add(even.saturating_mul(row_bytes)));
                if !chosen.is_empty()
                    && (rows > budget.rows || bytes > budget.bytes || chosen.len() == 64 * self.parallelism)
                {
                    // A round of splits that is not full would leave cores idle.
                    chosen.truncate(
                        (chosen.len() - chosen.len() % self.parallelism)
                            .max(chosen.len().min(self.parallelism)),
                    );
                    return Ok(chosen);
                }
                chosen.push((place, even));
                left -= even;
            }
        }
        Ok(chosen)
    }

    /// Asks a store for the first `needed` groups and some after them.
    fn fetch_ahead(&mut self, needed: usize) -> Result<()> {
        let mut ahead = 0;
        for (place, next) in self.waiting.iter_mut().enumerate().take(needed + AHEAD_GROUPS) {
            let ParquetFile { file, .. } = &*next.group.parquet;
            if !self.fetches_ahead || matches!(file.place, Place::Local(_)) || ahead > AHEAD_BYTES {
                break;
            }
            if next.asked.is_none() {
                next.asked = Some(next.group.fetch_ahead()?);
            }
            ahead += next.asked.filter(|_| place >= needed).unwrap_or(0);
        }
        Ok(())
    }

    pub fn poll(&mut self, budget: PollBudget, ledger: &mut Ledger) -> Result<Given> {
        let (chosen, mut given) = (self.choose(budget)?, Given::default());
        self.fetch_ahead(chosen.last().map_or(0, |(place, _)| place + 1))?;
        for (_, rows) in chosen {
            let next =
                self.waiting.front_mut().ok_or_else(|| Error::internal("a row group was given twice"))?;
            let (group, range) = (next.group.clone(), next.given..next.given + rows);
            (next.given, self.rows.1) = (range.end, self.rows.1 + rows);
            if range.end == group.extent().rows {
                self.waiting.pop_front();
            }
            let ParquetFile { file, groups, .. } = &*group.parquet;
            match ledger.progress(file, || Progress::RowGroups(vec![0; groups.len()])) {
                Progress::RowGroups(counts) if counts.len() == groups.len() => {
                    counts[group.index] = range.end;
                    if counts.iter().zip(groups).rev().all(|(count, extent)| *count >= extent.rows) {
                        ledger.finish(file);
                    }
                }
                _ => {
                    return Err(Error::failed(format!(
                        "the checkpoint's position does not fit {}",
                        file.shown
                    )));
                }
            }
            given.splits.push(group.split(range));
        }
        Ok(given)
    }
}

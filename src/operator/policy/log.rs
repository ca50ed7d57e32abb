//! Rows in the order in which they came, as runs, each row found by its number.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::datatypes::SchemaRef;

use crate::chunk::{CHUNK_ROWS, concat_rows, interleave_rows, new_batch, take_rows};
use crate::state::{Run, SpillDisk, merge_start};
use crate::{Error, Result};

/// It leaves room for 32-bit indices into the tables that hold a few entries for each row.
const MOST_ROWS: usize = 1 << 30;

pub struct Log {
    schema: SchemaRef,
    runs: Vec<Run>,
    /// The number of each run's first row, and then the number of rows.
    starts: Vec<u32>,
    bytes: usize,
}

impl Log {
    pub fn new(schema: SchemaRef) -> Self {
        Self { schema, runs: Vec::new(), starts: vec![0], bytes: 0 }
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn len(&self) -> usize {
        self.starts[self.runs.len()] as usize
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn append(&mut self, rows: &RecordBatch) -> Result<()> {
        if self.len() + rows.num_rows() > MOST_ROWS {
            let error = Error::failed("one partition of a policy window holds more than a billion rows");
            return Err(error.help("raise the parallelism, or set tuple_count"));
        }
        if rows.num_rows() == 0 {
            return Ok(());
        }
        self.push(Run::new(&new_batch(&self.schema, rows.columns().to_vec(), rows.num_rows())?)?);
        self.merge_small_runs()
    }

    fn push(&mut self, run: Run) {
        self.starts.push((self.len() + run.num_rows()) as u32);
        self.bytes += run.memory_bytes();
        self.runs.push(run);
    }

    fn merge_small_runs(&mut self) -> Result<()> {
        let is_small = |run: &&Run| run.num_rows() < CHUNK_ROWS && run.in_memory().is_some();
        let small = self.runs.len() - self.runs.iter().rev().take_while(is_small).count();
        let rows: Vec<usize> = self.runs[small..].iter().map(Run::num_rows).collect();
        let Some(from) = merge_start(&rows).map(|from| small + from) else { return Ok(()) };
        let merged = self.runs.split_off(from);
        self.starts.truncate(from + 1);
        self.bytes -= merged.iter().map(Run::memory_bytes).sum::<usize>();
        self.push(Run::new(&concat_rows(&merged.iter().map(Run::read_all).collect::<Result<Vec<_>>>()?)?)?);
        Ok(())
    }

    /// These columns of the rows with these numbers.
    pub fn gather(&self, rows: &[u32], columns: &[usize]) -> Result<RecordBatch> {
        let schema = Arc::new(self.schema.project(columns)?);
        if rows.is_empty() {
            return Ok(RecordBatch::new_empty(schema));
        }
        if columns.is_empty() {
            return new_batch(&schema, Vec::new(), rows.len());
        }
        let run_of = |row: u32| self.starts.partition_point(|start| *start <= row) - 1;
        let (least, most) =
            rows.iter().fold((u32::MAX, 0), |(least, most), row| (least.min(*row), most.max(*row)));
        let (first, last) = (run_of(least), run_of(most));
        if let Some(batch) = self.runs[first].in_memory().filter(|_| first == last) {
            let start = self.starts[first];
            return take_rows(&batch.project(columns)?, &rows.iter().map(|row| row - start).collect());
        }

        // Only the runs that hold any of the rows take part, each under the number in `parts`.
        let (mut parts, mut used) = (vec![usize::MAX; last - first + 1], Vec::new());
        let (mut within, mut part) = (0..0, 0);
        let place = |row: &u32| {
            if !within.contains(row) {
                let run = run_of(*row);
                if parts[run - first] == usize::MAX {
                    parts[run - first] = used.len();
                    used.push(&self.runs[run]);
                }
                (within, part) = (self.starts[run]..self.starts[run + 1], parts[run - first]);
            }
            (part, (row - within.start) as usize)
        };
        let mut places: Vec<(usize, usize)> = rows.iter().map(place).collect();
        let mut from_disk: Vec<Option<Vec<u32>>> =
            used.iter().map(|run| run.in_memory().is_none().then(Vec::new)).collect();
        if from_disk.iter().any(Option::is_some) {
            for (part, row) in &mut places {
                if let Some(wanted) = &mut from_disk[*part] {
                    wanted.push(*row as u32);
                    *row = wanted.len() - 1;
                }
            }
        }
        let read = |(run, wanted): (&Run, Option<Vec<u32>>)| {
            Ok(wanted.map_or_else(|| run.read_all(), |wanted| run.take(&wanted.into()))?.project(columns)?)
        };
        interleave_rows(&used.into_iter().zip(from_disk).map(read).collect::<Result<Vec<_>>>()?, &places)
    }

    /// Drops rows that are not `needed`, and so renumbers the rest. A run that is still mostly needed
    /// stays whole, as checkpoints and the disk already hold it, and its rows are marked as needed.
    pub fn retain(&mut self, needed: &mut [bool]) -> Result<()> {
        let old = std::mem::replace(self, Self::new(self.schema.clone()));
        for (run, start) in old.runs.into_iter().zip(old.starts) {
            let needed = &mut needed[start as usize..][..run.num_rows()];
            let kept: Vec<u32> = (0..run.num_rows() as u32).filter(|row| needed[*row as usize]).collect();
            let worth_keeping =
                if run.in_memory().is_some() { run.num_rows() * 3 / 4 } else { run.num_rows() / 8 };
            if kept.len() > worth_keeping {
                needed.fill(true);
                self.push(run);
                self.merge_small_runs()?;
            } else if !kept.is_empty() {
                self.append(&run.take(&UInt32Array::from(kept))?)?;
            }
        }
        Ok(())
    }

    /// Spills the oldest runs until it takes at most `target` bytes.
    pub fn spill(&mut self, target: usize, disk: &SpillDisk) -> Result<()> {
        for run in &mut self.runs {
            if self.bytes <= target {
                break;
            }
            self.bytes -= run.memory_bytes();
            run.spill(disk)?;
            self.bytes += run.memory_bytes();
        }
        Ok(())
    }
}

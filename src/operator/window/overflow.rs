//! Evaluates windows whose rows do not fit in memory: by grace hash partitioning, or for a sort by an external
//! merge sort.

use arrow::array::{RecordBatch, UInt32Array};

use super::buffer::{WindowBuffer, WindowRange};
use super::evaluator::WindowEvaluator;
use crate::chunk::{concat_rows, logical_bytes, take_rows};
use crate::hash::counting_sort::sort_rows_by_group;
use crate::operator::Downstream;
use crate::operator::sort::SortOrder;
use crate::state::{MemoryBudget, Run, spill_buckets_by_key};
use crate::{Error, Result};

const MAX_BUCKETS: usize = 1024;
/// Rows that cannot be split are loaded together up to this size, even if that exceeds the budget.
const ALWAYS_LOADED_BYTES: usize = 128 << 20;
/// A merge reads at least this many rows of each sorted run at a time, however small the budget is.
const MIN_HEAD_ROWS: usize = 512;

/// Evaluates `windows`, whose rows in all `buffers` take about `total_bytes`, within `budget`.
pub(super) fn evaluate_through_disk(
    buffers: &[WindowBuffer],
    windows: WindowRange,
    total_bytes: usize,
    budget: &MemoryBudget,
    evaluator: &mut dyn WindowEvaluator,
    out: &mut dyn Downstream,
) -> Result<()> {
    if let Some(order) = evaluator.sort_order() {
        return external_sort(&buffers[0], windows, order, budget, out);
    }
    // A bucket should take about half the budget.
    let effective_budget = budget.bytes.max(ALWAYS_LOADED_BYTES / MAX_BUCKETS);
    let bucket_count = (2 * total_bytes / effective_budget).clamp(2, MAX_BUCKETS);
    for bucket in partition_to_disk(buffers, windows, bucket_count, budget)? {
        if bucket.runs_by_input.iter().all(Vec::is_empty) {
            continue;
        }
        let mut inputs = Vec::with_capacity(buffers.len());
        for runs in &bucket.runs_by_input {
            inputs.push(load_bucket(runs, budget, evaluator)?);
        }
        evaluator.evaluate(&inputs, out)?;
    }
    Ok(())
}

/// The spilled rows of the keys that hash to one bucket.
#[derive(Clone)]
struct SpillBucket {
    runs_by_input: Vec<Vec<Run>>,
}

/// Writes the rows of `windows` to disk, split into buckets by their keys.
fn partition_to_disk(
    buffers: &[WindowBuffer],
    windows: WindowRange,
    bucket_count: usize,
    budget: &MemoryBudget,
) -> Result<Vec<SpillBucket>> {
    let mut buckets = vec![SpillBucket { runs_by_input: vec![Vec::new(); buffers.len()] }; bucket_count];
    for (input, buffer) in buffers.iter().enumerate() {
        read_within_budget(buffer, windows, budget, |rows| {
            let key = rows.project(&buffer.input.partition_key)?;
            let row_buckets = spill_buckets_by_key(key.columns(), rows.num_rows(), bucket_count)?;
            let sorted = sort_rows_by_group(&row_buckets, bucket_count);
            let order = UInt32Array::from(sorted.items);
            for (bucket, range) in buckets.iter_mut().zip(sorted.offsets.ranges()) {
                if !range.is_empty() {
                    let bucket_rows = take_rows(&rows, &order.slice(range.start, range.len()))?;
                    bucket.runs_by_input[input].push(spill_rows(bucket_rows, budget)?);
                }
            }
            Ok(())
        })?;
    }
    Ok(buckets)
}

fn spill_rows(rows: RecordBatch, budget: &MemoryBudget) -> Result<Run> {
    let mut run = Run::uncompacted(rows);
    run.spill(&budget.disk)?;
    Ok(run)
}

/// Passes the rows of `windows` to `consume`, in batches that take about half the budget.
fn read_within_budget(
    buffer: &WindowBuffer,
    windows: WindowRange,
    budget: &MemoryBudget,
    mut consume: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    let mut batches = Vec::new();
    let mut bytes = 0;
    buffer.read(windows, |rows| {
        bytes += logical_bytes(&rows);
        batches.push(rows);
        if bytes >= budget.bytes / 2 {
            bytes = 0;
            consume(concat_rows(&std::mem::take(&mut batches))?)?;
        }
        Ok(())
    })?;
    if !batches.is_empty() {
        consume(concat_rows(&batches)?)?;
    }
    Ok(())
}

/// Reads one input's runs of one bucket. If a key has too many rows, the evaluator must combine them on the way.
fn load_bucket(
    runs: &[Run],
    budget: &MemoryBudget,
    evaluator: &mut dyn WindowEvaluator,
) -> Result<Vec<RecordBatch>> {
    let max_bytes = ALWAYS_LOADED_BYTES.max(4 * budget.bytes);
    let mut batches = Vec::new();
    let mut bytes = 0;
    for run in runs {
        bytes += run.estimated_bytes(run.num_rows());
        batches.push(run.read_all()?);
        if bytes <= max_bytes {
            continue;
        }
        match evaluator.combine(&batches)? {
            Some(combined) if logical_bytes(&combined) <= max_bytes / 2 => {
                bytes = logical_bytes(&combined);
                batches = vec![combined];
            }
            _ => {
                let error =
                    Error::failed("the rows of one key, or of a step with no key, do not fit in memory");
                return Err(error.help("raise --memory-limit"));
            }
        }
    }
    Ok(batches)
}

/// Sorts the rows of `windows` into runs on disk, and emits their merge.
fn external_sort(
    buffer: &WindowBuffer,
    windows: WindowRange,
    order: &SortOrder,
    budget: &MemoryBudget,
    out: &mut dyn Downstream,
) -> Result<()> {
    let mut cursors = Vec::new();
    read_within_budget(buffer, windows, budget, |rows| {
        let sorted = take_rows(&rows, &order.sort_to_indices(&rows)?.into())?;
        let head = RecordBatch::new_empty(rows.schema());
        cursors.push(MergeCursor { run: spill_rows(sorted, budget)?, emitted_rows: 0, head });
        Ok(())
    })?;
    let head_bytes = budget.bytes / 2 / cursors.len().max(1);
    while !cursors.is_empty() {
        for cursor in &mut cursors {
            cursor.refill(head_bytes)?;
        }
        merge_heads(&mut cursors, order, out)?;
        cursors.retain(|cursor| cursor.emitted_rows < cursor.run.num_rows());
    }
    Ok(())
}

/// How far a merge has come in one sorted run.
struct MergeCursor {
    run: Run,
    emitted_rows: usize,
    /// The next rows of the run, in memory.
    head: RecordBatch,
}

impl MergeCursor {
    /// Reads a new head of about `head_bytes`, unless more than half of that is left.
    fn refill(&mut self, head_bytes: usize) -> Result<()> {
        let head_rows = (head_bytes / self.run.estimated_bytes(1).max(1)).max(MIN_HEAD_ROWS);
        if self.head.num_rows() * 2 <= head_rows {
            let end = self.run.num_rows().min(self.emitted_rows + head_rows);
            self.head = self.run.read(self.emitted_rows..end)?;
        }
        Ok(())
    }

    fn has_rows_after_head(&self) -> bool {
        self.emitted_rows + self.head.num_rows() < self.run.num_rows()
    }

    fn consume(&mut self, rows: usize) {
        self.emitted_rows += rows;
        self.head = self.head.slice(rows, self.head.num_rows() - rows);
    }
}

/// One round of the merge. It sorts the heads of all runs together, and emits rows until it has used up a head
/// whose run has more rows, since the next of those could come before any other row.
fn merge_heads(cursors: &mut [MergeCursor], order: &SortOrder, out: &mut dyn Downstream) -> Result<()> {
    let mut heads = Vec::with_capacity(cursors.len());
    let mut head_ends = Vec::with_capacity(cursors.len());
    let mut total_rows = 0;
    for cursor in cursors.iter() {
        total_rows += cursor.head.num_rows();
        head_ends.push(total_rows);
        heads.push(cursor.head.clone());
    }
    let rows = concat_rows(&heads)?;
    let mut sorted = order.sort_to_indices(&rows)?;

    let mut emitted_by_cursor = vec![0; cursors.len()];
    let mut emitted_rows = 0;
    for row in &sorted {
        let index = head_ends.partition_point(|end| *end <= *row as usize);
        emitted_by_cursor[index] += 1;
        emitted_rows += 1;
        if emitted_by_cursor[index] == heads[index].num_rows() && cursors[index].has_rows_after_head() {
            break;
        }
    }
    sorted.truncate(emitted_rows);
    out.emit(take_rows(&rows, &UInt32Array::from(sorted))?.into())?;
    for (cursor, rows) in cursors.iter_mut().zip(emitted_by_cursor) {
        cursor.consume(rows);
    }
    Ok(())
}

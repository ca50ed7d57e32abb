//! Closes windows whose rows do not fit in memory: by a share of their keys at a time, or for a sort by
//! merging sorted runs.

use arrow::array::{RecordBatch, UInt32Array};

use super::WindowEvaluator;
use super::buffer::Buffer;
use crate::chunk::{concat_rows, logical_bytes, take_rows};
use crate::operator::Downstream;
use crate::operator::sort::SortOrder;
use crate::state::{MemoryBudget, Run, spill_buckets_by_key};
use crate::{Error, Result};

const MOST_SHARES: usize = 1024;
/// Rows that cannot be split are taken together up to this size, even beyond the room.
const ALWAYS_FITS: usize = 128 << 20;
/// A merge reads at least this many rows of each sorted run at a time, however little room it has.
const FEWEST_HEAD_ROWS: usize = 512;

/// Closes the windows with ends in `(after, through)`, which hold about `bytes`.
pub(super) fn close(
    buffers: &[Buffer],
    (after, through): (i64, i64),
    bytes: usize,
    room: &MemoryBudget,
    closing: &mut dyn WindowEvaluator,
    out: &mut dyn Downstream,
) -> Result<()> {
    if let Some(order) = closing.sort_order() {
        let mut runs = Vec::new();
        in_loads(&buffers[0], after, through, room, |rows| {
            runs.push(spilled(take_rows(&rows, &order.sort_to_indices(&rows)?.into())?, room)?);
            Ok(())
        })?;
        return merge(&runs, order, room, out);
    }
    let count = (2 * bytes / room.bytes.max(ALWAYS_FITS / MOST_SHARES)).clamp(2, MOST_SHARES);
    let mut shares = vec![vec![Vec::new(); buffers.len()]; count];
    for (side, buffer) in buffers.iter().enumerate() {
        in_loads(buffer, after, through, room, |rows| {
            let mut members = vec![Vec::new(); count];
            let owners =
                spill_buckets_by_key(rows.project(&buffer.side.key)?.columns(), rows.num_rows(), count)?;
            owners.into_iter().enumerate().for_each(|(row, share)| members[share].push(row as u32));
            for (share, members) in shares.iter_mut().zip(members).filter(|(_, members)| !members.is_empty())
            {
                share[side].push(spilled(take_rows(&rows, &members.into())?, room)?);
            }
            Ok(())
        })?;
    }
    for share in shares.into_iter().filter(|share| share.iter().any(|side| !side.is_empty())) {
        let sides = share.iter().map(|runs| load(runs, room, closing)).collect::<Result<Vec<_>>>()?;
        closing.evaluate(&sides, out)?;
    }
    Ok(())
}

fn spilled(rows: RecordBatch, room: &MemoryBudget) -> Result<Run> {
    let mut run = Run::uncompacted(rows);
    run.spill(&room.disk)?;
    Ok(run)
}

/// Hands on the rows of the windows, as many at a time as half the room holds.
fn in_loads(
    buffer: &Buffer,
    after: i64,
    through: i64,
    room: &MemoryBudget,
    mut each: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    let (mut load, mut bytes) = (Vec::new(), 0);
    buffer.read(after, through, |rows| {
        bytes += logical_bytes(&rows);
        load.push(rows);
        if bytes < room.bytes / 2 {
            return Ok(());
        }
        bytes = 0;
        each(concat_rows(&std::mem::take(&mut load))?)
    })?;
    if load.is_empty() { Ok(()) } else { each(concat_rows(&load)?) }
}

/// Reads one share of one side. One key with too many rows is shrunk on the way, if it can be.
fn load(runs: &[Run], room: &MemoryBudget, closing: &mut dyn WindowEvaluator) -> Result<Vec<RecordBatch>> {
    let most = ALWAYS_FITS.max(4 * room.bytes);
    let (mut batches, mut bytes) = (Vec::new(), 0);
    for run in runs {
        bytes += run.estimated_bytes(run.num_rows());
        batches.push(run.read_all()?);
        if bytes > most {
            let Some(shrunk) = closing.combine(&batches)?.filter(|shrunk| logical_bytes(shrunk) <= most / 2)
            else {
                let error =
                    Error::failed("the rows of one key, or of a step with no key, do not fit in memory");
                return Err(error.help("raise --memory-limit"));
            };
            (bytes, batches) = (logical_bytes(&shrunk), vec![shrunk]);
        }
    }
    Ok(batches)
}

/// Emits the rows of sorted runs in order. Each round sorts the head of every run, and can give all
/// that comes up to the first head's end that has more rows behind it.
fn merge(runs: &[Run], order: &SortOrder, room: &MemoryBudget, out: &mut dyn Downstream) -> Result<()> {
    let mut taken = vec![0; runs.len()];
    let mut heads: Vec<Option<RecordBatch>> = vec![None; runs.len()];
    loop {
        let (mut batches, mut ends) = (Vec::new(), Vec::new());
        for (number, run) in runs.iter().enumerate().filter(|(number, run)| taken[*number] < run.num_rows()) {
            let rows = (room.bytes / 2 / runs.len() / run.estimated_bytes(1).max(1)).max(FEWEST_HEAD_ROWS);
            let head = match heads[number].take().filter(|head| head.num_rows() * 2 > rows) {
                Some(head) => head,
                None => run.read(taken[number]..run.num_rows().min(taken[number] + rows))?,
            };
            ends.push((number, ends.last().map_or(0, |(_, end)| *end) + head.num_rows()));
            batches.push(head);
        }
        if batches.is_empty() {
            return Ok(());
        }
        let rows = concat_rows(&batches)?;
        let (mut sorted, mut given) = (order.sort_to_indices(&rows)?, vec![0; batches.len()]);
        let is_last_safe = |row: &u32| {
            let head = ends.partition_point(|(_, end)| *end <= *row as usize);
            given[head] += 1;
            given[head] == batches[head].num_rows()
                && taken[ends[head].0] + given[head] < runs[ends[head].0].num_rows()
        };
        sorted.truncate(sorted.iter().position(is_last_safe).map_or(sorted.len(), |last| last + 1));
        out.emit(take_rows(&rows, &UInt32Array::from(sorted))?.into())?;
        for (((number, _), head), given) in ends.into_iter().zip(batches).zip(given) {
            taken[number] += given;
            heads[number] = Some(head.slice(given, head.num_rows() - given));
        }
    }
}

//! Reads the signs of a changelog's rows, cancels them against each other, and emits differences.

use arrow::array::{BooleanArray, RecordBatch, UInt32Array};

use crate::Result;
use crate::chunk::{CHUNK_ROWS, Chunk, RowKind, concat_rows};
use crate::hash::key_interner::KeyInterner;
use crate::operator::Downstream;
use crate::state::keyed::equal_rows;

/// A row that is taken back, and the row that comes in its place.
pub type Pair = (Option<u32>, Option<u32>);

/// For each row, whether it is added or taken back.
pub fn signs(chunk: &Chunk) -> impl Iterator<Item = bool> {
    (0..chunk.len()).map(|row| chunk.row_kinds.as_ref().is_none_or(|changes| changes[row].is_addition()))
}

pub fn batches(chunks: &[(usize, Chunk)]) -> impl Iterator<Item = &RecordBatch> {
    chunks.iter().map(|(_, chunk)| &chunk.batch)
}

/// `held`, which count as added, then the rows of the chunks; and the sign of each.
pub fn following(held: &RecordBatch, chunks: Vec<(usize, Chunk)>) -> Result<(RecordBatch, Vec<bool>)> {
    let mut adds = vec![true; held.num_rows()];
    chunks.iter().for_each(|(_, chunk)| adds.extend(signs(chunk)));
    let parts: Vec<_> = [held].into_iter().chain(batches(&chunks)).cloned().collect();
    Ok((concat_rows(&parts)?, adds))
}

/// Each row that is taken back cancels the earliest equal row before it. This tells which rows are left,
/// among them those taken back that found none.
pub fn uncancelled(rows: &RecordBatch, adds: &[bool]) -> Result<Vec<bool>> {
    let mut left = vec![true; adds.len()];
    if adds.iter().all(|adds| *adds) {
        return Ok(left);
    }
    let mut groups = KeyInterner::new(rows.columns().iter().map(|column| column.data_type().clone()))?;
    let mut values = Vec::new();
    groups.intern(rows.columns(), rows.num_rows(), &mut values)?;
    // For each value, how many were added and how many of those were cancelled.
    let mut counts = vec![(0_u32, 0_u32); groups.len()];
    for (row, value) in values.iter().enumerate() {
        let (added, cancelled) = &mut counts[*value];
        if adds[row] {
            *added += 1;
        } else if cancelled < added {
            *cancelled += 1;
            left[row] = false;
        }
    }
    for (row, value) in values.iter().enumerate() {
        if adds[row] && counts[*value].1 > 0 {
            counts[*value].1 -= 1;
            left[row] = false;
        }
    }
    Ok(left)
}

/// Pairs rows off in order. Those that are left over come last, on their own.
pub fn paired(
    mut gone: impl Iterator<Item = u32>,
    mut came: impl Iterator<Item = u32>,
) -> impl Iterator<Item = Pair> {
    std::iter::from_fn(move || Some((gone.next(), came.next())).filter(|pair| *pair != (None, None)))
}

/// Emits the rows that `read` gives for the pairs, but for updates that change nothing.
pub fn emit_pairs(
    pairs: &[Pair],
    read: impl Fn(&UInt32Array) -> Result<RecordBatch>,
    out: &mut dyn Downstream,
) -> Result<()> {
    for pairs in pairs.chunks(CHUNK_ROWS) {
        let (mut rows, mut changes) = (Vec::with_capacity(pairs.len()), Vec::with_capacity(pairs.len()));
        for pair in pairs {
            rows.extend(pair.0.into_iter().chain(pair.1));
            changes.extend_from_slice(match pair {
                (Some(_), Some(_)) => &[RowKind::UpdateBefore, RowKind::UpdateAfter][..],
                (Some(_), None) => &[RowKind::Delete],
                (None, Some(_)) => &[RowKind::Insert],
                (None, None) => &[],
            });
        }
        let mut chunk = Chunk::from(read(&rows.into())?);
        if changes.iter().any(|change| *change != RowKind::Insert) {
            chunk.row_kinds = Some(changes.as_slice().into());
        }
        if changes.contains(&RowKind::UpdateBefore) {
            let rest = changes.len() - 1;
            let (earlier, later) = (chunk.batch.slice(0, rest), chunk.batch.slice(1, rest));
            let mut keep = vec![true; changes.len()];
            for row in equal_rows(earlier.columns(), later.columns(), rest)?.set_indices() {
                if changes[row] == RowKind::UpdateBefore {
                    keep[row..row + 2].fill(false);
                }
            }
            if keep.contains(&false) {
                chunk = chunk.filter(&BooleanArray::from(keep))?;
            }
        }
        out.emit(chunk)?;
    }
    Ok(())
}

/// The indices of the rows, among so many, that meet a condition.
pub fn rows_where(rows: usize, condition: impl Fn(usize) -> bool) -> UInt32Array {
    UInt32Array::from_iter_values((0..rows as u32).filter(|row| condition(*row as usize)).collect::<Vec<_>>())
}

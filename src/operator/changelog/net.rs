//! The net effect of some changes.

use crate::Result;
use crate::chunk::{Chunk, RowKind, take_rows};
use crate::hash::key_interner::KeyInterner;

/// Leaves out each row that is both added and taken back, going by the `identity` columns. Those
/// that are taken back come first.
pub fn consolidate(chunks: Vec<Chunk>, identity: &[usize]) -> Result<Vec<Chunk>> {
    let takes_back =
        |chunk: &&Chunk| chunk.row_kinds.as_ref().is_some_and(|all| !all.iter().all(|own| own.is_addition()));
    let Some(first) = chunks.iter().find(takes_back) else { return Ok(chunks) };
    let mut values =
        KeyInterner::new(identity.iter().map(|column| first.batch.column(*column).data_type().clone()))?;
    let (mut assigned, mut weights) = (vec![Vec::new(); chunks.len()], Vec::new());
    let weight = |chunk: &Chunk, row: usize| {
        if chunk.row_kinds.as_ref().is_none_or(|all| all[row].is_addition()) { 1 } else { -1 }
    };
    for (chunk, assigned) in chunks.iter().zip(&mut assigned) {
        values.intern(chunk.batch.project(identity)?.columns(), chunk.len(), assigned)?;
        weights.resize(values.len(), 0_i64);
        assigned.iter().enumerate().for_each(|(row, value)| weights[*value] += weight(chunk, row));
    }
    let mut net = Vec::new();
    for sign in [-1, 1] {
        for (chunk, assigned) in chunks.iter().zip(&assigned) {
            let mut rows = Vec::new();
            for (row, value) in assigned.iter().enumerate() {
                if weights[*value].signum() == sign {
                    weights[*value] -= sign;
                    rows.push(row as u32);
                }
            }
            let changes = (sign < 0).then(|| vec![RowKind::Delete; rows.len()].into());
            net.push(Chunk { row_kinds: changes, ..take_rows(&chunk.batch, &rows.into())?.into() });
        }
    }
    Ok(net)
}

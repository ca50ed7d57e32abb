//! Top-N and deduplication over a complete set of rows, and the pruning that keeps that set small.

pub mod dedup;
pub mod top_n;

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;

use super::project::cast_exact;
use super::sort::{RowComparator, SortOrder};
use super::window::WindowEvaluator;
use super::{Downstream, Operator};
use crate::Result;
use crate::chunk::{CHUNK_ROWS, Chunk, concat_rows, new_batch, take_rows};
use crate::hash::key_interner::KeyInterner;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RankFunction {
    RowNumber,
    Rank,
    DenseRank,
}

impl RankFunction {
    /// Calls `each` with the rows of one partition that rank within `limit`, in order, and their ranks.
    pub fn for_each_ranked(
        self,
        comparison: &RowComparator,
        mut members: &mut [u32],
        limit: usize,
        mut each: impl FnMut(u32, usize),
    ) {
        if self == Self::RowNumber {
            members = first(comparison, members, limit);
        }
        members.sort_unstable_by(|a, b| comparison.compare(*a, *b));
        let mut rank = 0;
        for (place, row) in members.iter().enumerate() {
            let tied = || place > 0 && comparison.compare_sort_keys(members[place - 1], *row).is_eq();
            rank = match self {
                Self::Rank | Self::DenseRank if tied() => rank,
                Self::DenseRank => rank + 1,
                _ => place + 1,
            };
            if rank > limit {
                break;
            }
            each(*row, rank);
        }
    }
}

/// The first `count` of some rows, in no order.
fn first<'a>(comparison: &RowComparator, members: &'a mut [u32], count: usize) -> &'a mut [u32] {
    if (1..members.len()).contains(&count) {
        members.select_nth_unstable_by(count - 1, |a, b| comparison.compare(*a, *b));
    }
    let count = count.min(members.len());
    &mut members[..count]
}

#[derive(Clone)]
pub struct RankSpec {
    /// The columns of `PARTITION BY`, the window among them.
    pub partition_by: Vec<usize>,
    pub order: SortOrder,
    pub function: RankFunction,
    /// The last rank that is wanted.
    pub limit: usize,
    /// The leading columns of the input, then the rank.
    pub schema: SchemaRef,
}

impl RankSpec {
    /// The rows that are within the limit, in order within each partition, and their ranks.
    fn leaders(&self, rows: &RecordBatch) -> Result<(Vec<u32>, Vec<u64>)> {
        let comparison = self.order.comparator(rows)?;
        let (mut members, ends) = self.partitions(rows)?;
        let (mut leaders, mut ranks) = (Vec::new(), Vec::new());
        let mut start = 0;
        for end in ends {
            let members = &mut members[std::mem::replace(&mut start, end)..end];
            self.function.for_each_ranked(&comparison, members, self.limit, |row, rank| {
                leaders.push(row);
                ranks.push(rank as u64);
            });
        }
        Ok((leaders, ranks))
    }

    /// The row numbers, one partition after another, and where each partition ends.
    fn partitions(&self, rows: &RecordBatch) -> Result<(Vec<u32>, Vec<usize>)> {
        let key = rows.project(&self.partition_by)?;
        let mut groups = KeyInterner::new(key.columns().iter().map(|column| column.data_type().clone()))?;
        let mut assigned = Vec::new();
        groups.intern(key.columns(), rows.num_rows(), &mut assigned)?;
        let mut next = vec![0; groups.len()];
        assigned.iter().for_each(|group| next[*group] += 1);
        next.iter_mut().fold(0, |start, size| start + std::mem::replace(size, start));
        let mut members = vec![0; assigned.len()];
        for (row, group) in assigned.into_iter().enumerate() {
            members[next[group]] = row as u32;
            next[group] += 1;
        }
        Ok((members, next))
    }

    /// The rows that may still be leaders, in arrival order.
    fn prune(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let (comparison, (mut members, ends)) = (self.order.comparator(rows)?, self.partitions(rows)?);
        let (mut kept, mut start) = (vec![false; members.len()], 0);
        for end in ends {
            let members = &mut members[std::mem::replace(&mut start, end)..end];
            let mut keep = |row: u32| kept[row as usize] = true;
            if self.function == RankFunction::RowNumber || members.len() <= self.limit {
                first(&comparison, members, self.limit).iter().copied().for_each(keep);
            } else {
                self.function.for_each_ranked(&comparison, members, self.limit, |row, _| keep(row));
            }
        }
        let kept = BooleanBuffer::collect_bool(kept.len(), |row| kept[row]);
        take_rows(rows, &kept.set_indices_u32().collect::<Vec<_>>().into())
    }
}

/// Before the exchange, it drops the rows that others of their chunk already beat.
impl Operator for RankSpec {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        out.emit(if chunk.len() > self.limit { self.prune(&chunk.batch)? } else { chunk.batch }.into())
    }
}

impl WindowEvaluator for RankSpec {
    fn combine(&mut self, batches: &[RecordBatch]) -> Result<Option<RecordBatch>> {
        (self.limit < usize::MAX).then(|| self.prune(&concat_rows(batches)?)).transpose()
    }

    fn evaluate(&mut self, sides: &[Vec<RecordBatch>], out: &mut dyn Downstream) -> Result<()> {
        if sides[0].is_empty() {
            return Ok(());
        }
        let rows = concat_rows(&sides[0])?;
        let (leaders, ranks) = self.leaders(&rows)?;
        let last = self.schema.fields().len() - 1;
        let shown = rows.project(&(0..last).collect::<Vec<_>>())?;
        for (leaders, ranks) in leaders.chunks(CHUNK_ROWS).zip(ranks.chunks(CHUNK_ROWS)) {
            let mut columns = take_rows(&shown, &UInt32Array::from(leaders.to_vec()))?.columns().to_vec();
            columns.push(cast_exact(
                Arc::new(UInt64Array::from(ranks.to_vec())),
                self.schema.field(last).data_type(),
            )?);
            out.emit(new_batch(&self.schema, columns, leaders.len())?.into())?;
        }
        Ok(())
    }
}

//! The unit of state: rows that never change, so they are checkpointed once and then only named.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;

use super::spill::{SpillDisk, SpilledRun};
use crate::Result;
use crate::chunk::{logical_bytes, new_batch, take_rows};

/// Tells runs apart within one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RunId(u64);

#[derive(Clone, Debug)]
pub struct Run {
    id: RunId,
    rows: usize,
    weight: usize,
    place: Place,
}

#[derive(Clone, Debug)]
enum Place {
    Memory(RecordBatch),
    Disk(Arc<SpilledRun>),
}

impl Run {
    pub fn new(batch: &RecordBatch) -> Result<Self> {
        let (mut columns, mut bytes) = (Vec::new(), 0);
        for column in batch.columns() {
            let (column, weight) = match weight_if_shared(column) {
                Some(weight) => (column.clone(), weight),
                None => {
                    tight_column(column).map(|column| (column.clone(), column.get_array_memory_size()))?
                }
            };
            columns.push(column);
            bytes += weight;
        }
        Ok(Self::of(bytes, new_batch(batch.schema_ref(), columns, batch.num_rows())?))
    }

    /// For rows that are held only briefly: it may keep other rows' text alive.
    pub fn uncompacted(batch: RecordBatch) -> Self {
        Self::of(logical_bytes(&batch), batch)
    }

    fn of(bytes: usize, batch: RecordBatch) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = RunId(NEXT.fetch_add(1, Ordering::Relaxed));
        Self { id, rows: batch.num_rows(), weight: bytes, place: Place::Memory(batch) }
    }

    /// The memory that so many of its rows take when they are read.
    pub fn estimated_bytes(&self, rows: usize) -> usize {
        self.weight.div_ceil(self.rows.max(1)) * rows
    }

    /// It stays the same when the run is spilled.
    pub fn id(&self) -> RunId {
        self.id
    }

    pub fn num_rows(&self) -> usize {
        self.rows
    }

    /// The memory that it takes.
    pub fn memory_bytes(&self) -> usize {
        match &self.place {
            Place::Memory(_) => self.weight,
            Place::Disk(spilled) => spilled.index_bytes(),
        }
    }

    /// Its rows, unless they have been spilled.
    pub fn in_memory(&self) -> Option<&RecordBatch> {
        match &self.place {
            Place::Memory(batch) => Some(batch),
            Place::Disk(_) => None,
        }
    }

    pub fn read_all(&self) -> Result<RecordBatch> {
        self.read(0..self.rows)
    }

    /// From disk, it reads only the blocks that hold these rows.
    pub fn read(&self, rows: Range<usize>) -> Result<RecordBatch> {
        match &self.place {
            Place::Memory(batch) => Ok(batch.slice(rows.start, rows.len())),
            Place::Disk(spilled) => spilled.read(rows),
        }
    }

    /// The rows at these indices, in that order. From disk, it reads each block that holds any once.
    pub fn take(&self, rows: &UInt32Array) -> Result<RecordBatch> {
        match &self.place {
            Place::Memory(batch) => take_rows(batch, rows),
            Place::Disk(spilled) => spilled.take(rows.values()),
        }
    }

    /// Moves its rows to disk. They are freed once no clone holds them.
    pub fn spill(&mut self, disk: &SpillDisk) -> Result<()> {
        if let Place::Memory(batch) = &self.place {
            self.place = Place::Disk(Arc::new(disk.write(batch, self.weight)?));
        }
        Ok(())
    }
}

/// Given the rows of some runs, oldest first, the index from which they should be merged into one.
/// A run is merged once those after it outweigh it, so runs stay few and a row is rewritten seldom.
pub fn merge_start(rows: &[usize]) -> Option<usize> {
    const FEWEST: usize = 4;
    let mut newer: usize = rows.iter().sum();
    let outweighed = |own: &usize| {
        newer -= own;
        newer >= *own
    };
    rows.iter().position(outweighed).filter(|from| rows.len() - from >= FEWEST)
}

/// The same rows, without the text of other rows that string views would keep alive.
pub fn compact_views(batch: &RecordBatch) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(tight_column).collect::<Result<_>>()?;
    new_batch(batch.schema_ref(), columns, batch.num_rows())
}

fn room_of(buffers: &[Buffer]) -> usize {
    buffers.iter().map(|buffer| buffer.capacity().max(buffer.len())).sum()
}

fn wasteful(used: usize, held: &[Buffer]) -> bool {
    room_of(held) > used + used / 4
}

/// The memory of a column of texts that a copy would not make much smaller. Rows that were decoded from one
/// dictionary list its buffer again for each chunk that they came in, and it counts once.
fn weight_if_shared(column: &ArrayRef) -> Option<usize> {
    const MOST_BUFFERS: usize = 256;
    let texts = column.as_string_view_opt().filter(|texts| texts.data_buffers().len() <= MOST_BUFFERS)?;
    let mut held = texts.data_buffers().to_vec();
    held.sort_unstable_by_key(|buffer| (buffer.as_ptr(), buffer.len()));
    held.dedup_by(|a, b| a.ptr_eq(b));
    let listed = texts.data_buffers().iter().map(Buffer::capacity).sum::<usize>();
    (!wasteful(texts.total_buffer_bytes_used(), &held))
        .then(|| texts.get_array_memory_size() - listed + room_of(&held))
}

fn tight_column(column: &ArrayRef) -> Result<ArrayRef> {
    Ok(match column.data_type() {
        DataType::Utf8View => match column.as_string_view() {
            views if wasteful(views.total_buffer_bytes_used(), views.data_buffers()) => Arc::new(views.gc()),
            _ => column.clone(),
        },
        DataType::BinaryView => match column.as_binary_view() {
            views if wasteful(views.total_buffer_bytes_used(), views.data_buffers()) => Arc::new(views.gc()),
            _ => column.clone(),
        },
        nested if nested.is_nested() => {
            let data = column.to_data();
            let children =
                data.child_data().iter().map(|child| Ok(tight_column(&make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => column.clone(),
    })
}

#[cfg(test)]
mod tests {
    use arrow::array::StringViewArray;

    use super::*;
    use crate::chunk::concat_rows;

    #[test]
    fn texts_are_copied_only_if_that_frees_memory() {
        let texts = StringViewArray::from_iter_values((0..100).map(|n| format!("{n:1000}"))).gc();
        let rows = RecordBatch::try_from_iter([("text", Arc::new(texts) as ArrayRef)]).unwrap();
        let kilobytes = |rows: &RecordBatch| Run::new(rows).unwrap().memory_bytes() / 10_000 * 10;
        assert_eq!(kilobytes(&concat_rows(&vec![rows.clone(); 3]).unwrap()), 100);
        assert_eq!(kilobytes(&concat_rows(&vec![rows.slice(0, 10); 3]).unwrap()), 30);
    }
}

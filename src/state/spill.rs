//! Runs on local disk, in blocks that can be read one by one.
//!
//! The files have no names, so the system frees them when their last run is dropped or the process
//! dies. They lie in the system's folder for temporary files.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use arrow::array::RecordBatch;
use arrow::buffer::MutableBuffer;
use arrow::datatypes::SchemaRef;

use super::{compact_views, ipc};
use crate::chunk::{concat_rows, interleave_rows, take_rows};
use crate::{Error, Result};

/// A look-up of one row reads about this much.
const BLOCK_BYTES: usize = 64 << 10;
/// A file takes runs until it has this size, or a share of all that was spilled, so files stay few.
const SMALLEST_FULL_FILE: u64 = 64 << 20;

/// What an operator may hold in passing, within one micro-batch, and where the rest must go.
#[derive(Clone, Debug)]
pub struct MemoryBudget {
    pub bytes: usize,
    pub disk: Arc<SpillDisk>,
}

/// Where one job spills.
#[derive(Debug, Default)]
pub struct SpillDisk {
    /// The file that is being filled, and its length.
    open: Mutex<(Weak<File>, u64)>,
    written: AtomicU64,
}

#[derive(Debug)]
pub(super) struct SpilledRun {
    schema: SchemaRef,
    block_rows: usize,
    /// Each is an Arrow stream of one batch.
    blocks: Vec<(Arc<File>, Range<u64>)>,
}

fn failed(error: std::io::Error) -> Error {
    let error = Error::failed(format!("cannot spill state to {}: {error}", std::env::temp_dir().display()));
    error.help("set TMPDIR to a folder with more room, or raise --memory-limit")
}

impl SpillDisk {
    /// All the bytes that were ever spilled.
    pub fn bytes_written(&self) -> u64 {
        self.written.load(Ordering::Relaxed)
    }

    fn reserve(&self, bytes: u64) -> Result<(Arc<File>, Range<u64>)> {
        let full = SMALLEST_FULL_FILE.max(self.written.fetch_add(bytes, Ordering::Relaxed) / 256);
        let (open, length) = &mut *self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let file = match open.upgrade().filter(|_| *length < full) {
            Some(file) => file,
            None => {
                let file = Arc::new(tempfile::tempfile().map_err(failed)?);
                (*open, *length) = (Arc::downgrade(&file), 0);
                file
            }
        };
        *length += bytes;
        Ok((file, *length - bytes..*length))
    }

    pub(super) fn write(&self, batch: &RecordBatch, bytes: usize) -> Result<SpilledRun> {
        let rows = batch.num_rows();
        let block_rows = (rows * BLOCK_BYTES / bytes.max(1)).clamp(1, rows.max(1));
        let (mut blocks, mut encoded) = (Vec::new(), Vec::new());
        for start in (0..rows).step_by(block_rows) {
            encoded.clear();
            ipc::encode(&batch.slice(start, block_rows.min(rows - start)), &mut encoded)?;
            let (file, place) = self.reserve(encoded.len() as u64)?;
            file.write_all_at(&encoded, place.start).map_err(failed)?;
            blocks.push((file, place));
        }
        Ok(SpilledRun { schema: batch.schema(), block_rows, blocks })
    }
}

impl SpilledRun {
    pub fn index_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.blocks[..])
    }

    fn block(&self, number: usize) -> Result<RecordBatch> {
        let (file, place) = &self.blocks[number];
        let mut bytes = MutableBuffer::from_len_zeroed((place.end - place.start) as usize);
        file.read_exact_at(&mut bytes, place.start).map_err(failed)?;
        ipc::decode(bytes.into())
    }

    pub fn read(&self, rows: Range<usize>) -> Result<RecordBatch> {
        if rows.is_empty() {
            return Ok(RecordBatch::new_empty(self.schema.clone()));
        }
        let part = |number: usize| {
            let (block, first) = (self.block(number)?, number * self.block_rows);
            let start = rows.start.saturating_sub(first);
            Ok(block.slice(start, block.num_rows().min(rows.end - first) - start))
        };
        let blocks = rows.start / self.block_rows..rows.end.div_ceil(self.block_rows);
        concat_rows(&blocks.map(part).collect::<Result<Vec<_>>>()?)
    }

    /// It holds one block at a time, besides the result.
    pub fn take(&self, rows: &[u32]) -> Result<RecordBatch> {
        let mut wanted: HashMap<usize, (usize, Vec<u32>)> = HashMap::new();
        let place = |row: &u32| {
            let parts = wanted.len();
            let (part, rows) = wanted.entry(*row as usize / self.block_rows).or_insert((parts, Vec::new()));
            rows.push(*row % self.block_rows as u32);
            (*part, rows.len() - 1)
        };
        let places: Vec<_> = rows.iter().map(place).collect();
        let mut parts = vec![RecordBatch::new_empty(self.schema.clone()); wanted.len().max(1)];
        for (number, (part, rows)) in wanted {
            parts[part] = compact_views(&take_rows(&self.block(number)?, &rows.into())?)?;
        }
        interleave_rows(&parts, &places)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int64Array, StringViewArray, UInt32Array};

    use super::*;
    use crate::state::Run;

    #[test]
    fn a_spilled_run_reads_as_it_did_in_memory() {
        let text = (0..20_000).map(|row| (row % 7 > 0).then(|| format!("some text that is long, {row}")));
        let columns: [ArrayRef; 2] =
            [Arc::new(Int64Array::from_iter_values(0..20_000)), Arc::new(StringViewArray::from_iter(text))];
        let held =
            Run::new(&RecordBatch::try_from_iter(["n", "s"].into_iter().zip(columns)).unwrap()).unwrap();
        let (mut spilled, disk) = (held.clone(), SpillDisk::default());
        spilled.spill(&disk).unwrap();
        assert!(
            spilled.memory_bytes() < held.memory_bytes() / 100
                && disk.bytes_written() < 2 * held.memory_bytes() as u64
        );
        for rows in [0..20_000, 5..5, 3..4, 1234..19_999] {
            assert_eq!(spilled.read(rows.clone()).unwrap(), held.read(rows).unwrap());
        }
        let picked = UInt32Array::from(vec![19_999, 0, 7000, 1, 7000]);
        assert_eq!(spilled.take(&picked).unwrap(), held.take(&picked).unwrap());
    }
}

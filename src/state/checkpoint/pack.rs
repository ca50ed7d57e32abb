//! Files of runs: Arrow IPC streams laid end to end, so that a checkpoint writes few files.

use std::collections::{HashMap, VecDeque};

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use bytes::Bytes;

use super::folder::{File, Folder, Pack};
use super::manifest::{StoredRun, checksum, damaged};
use crate::Result;
use crate::state::{RunId, RunLabel, ipc};
use crate::store::IoTask;

/// A pack ends with the run that takes it to this size.
pub const PACK_BYTES: usize = 8 << 20;
/// How many packs are written or read at once.
const IN_FLIGHT: usize = 4;

/// Writes the packs of one checkpoint.
pub struct Packer<'a> {
    folder: &'a Folder,
    /// The pack that `bytes` will be.
    pack: Pack,
    bytes: Vec<u8>,
    uploads: VecDeque<IoTask<()>>,
}

impl<'a> Packer<'a> {
    pub fn new(folder: &'a Folder, first: Pack) -> Self {
        Self { folder, pack: first, bytes: Vec::new(), uploads: VecDeque::new() }
    }

    pub fn add(&mut self, label: &RunLabel, batch: &RecordBatch) -> Result<StoredRun> {
        let offset = self.bytes.len();
        ipc::encode(batch, &mut self.bytes)?;
        self.added(label, batch.num_rows() as u64, offset)
    }

    /// Describes the run that lies from `offset` to the end.
    fn added(&mut self, label: &RunLabel, rows: u64, offset: usize) -> Result<StoredRun> {
        let bytes = &self.bytes[offset..];
        let run = StoredRun {
            label: label.clone(),
            pack: self.pack,
            offset: offset as u64,
            bytes: bytes.len() as u64,
            rows,
            checksum: checksum(bytes),
        };
        if self.bytes.len() >= PACK_BYTES {
            self.upload()?;
        }
        Ok(run)
    }

    fn upload(&mut self) -> Result<()> {
        if self.uploads.len() >= IN_FLIGHT {
            self.uploads.pop_front().map_or(Ok(()), IoTask::wait)?;
        }
        self.uploads.push_back(self.folder.put(self.pack, std::mem::take(&mut self.bytes))?);
        self.pack.index += 1;
        Ok(())
    }

    /// Moves the `live` runs of mostly dead packs into its own, and waits until all are durable.
    /// `sizes` holds the size of every earlier pack.
    pub fn finish(mut self, live: &mut HashMap<RunId, StoredRun>, sizes: &HashMap<Pack, u64>) -> Result<()> {
        let (ids, runs): (Vec<_>, Vec<_>) = stragglers(live, sizes).into_iter().unzip();
        let mut moved = Vec::new();
        fetch(self.folder, &runs, &mut |run, bytes| {
            let offset = self.bytes.len();
            self.bytes.extend_from_slice(&bytes);
            moved.push(self.added(&run.label, run.rows, offset)?);
            Ok(())
        })?;
        live.extend(ids.into_iter().zip(moved));
        if !self.bytes.is_empty() {
            self.upload()?;
        }
        self.uploads.into_iter().try_for_each(IoTask::wait)
    }
}

/// The live runs of packs that are more than half dead, once the dead bytes of all packs outweigh
/// the live ones by a pack. Waiting until then lets runs that are about to expire do so in place.
fn stragglers(live: &HashMap<RunId, StoredRun>, sizes: &HashMap<Pack, u64>) -> Vec<(RunId, StoredRun)> {
    let mut used: HashMap<Pack, u64> = HashMap::new();
    for run in live.values() {
        *used.entry(run.pack).or_default() += run.bytes;
    }
    let dead = |pack: &Pack| sizes.get(pack).map_or(0, |size| size.saturating_sub(used[pack]));
    if used.keys().map(dead).sum::<u64>() <= used.values().sum::<u64>() + PACK_BYTES as u64 {
        return Vec::new();
    }
    let sparse = live.iter().filter(|(_, run)| dead(&run.pack) > used[&run.pack]);
    let mut runs: Vec<_> = sparse.map(|(id, run)| (*id, run.clone())).collect();
    runs.sort_unstable_by_key(|(_, run)| (run.pack, run.offset));
    runs
}

/// The size of each pack that holds a `live` run. A new pack is all live, and the rest are `known`.
pub fn sizes(live: &HashMap<RunId, StoredRun>, known: &HashMap<Pack, u64>) -> HashMap<Pack, u64> {
    let mut sizes = HashMap::new();
    for run in live.values() {
        let size = sizes.entry(run.pack).or_insert_with(|| known.get(&run.pack).copied().unwrap_or(0));
        *size = (run.offset + run.bytes).max(*size);
    }
    sizes
}

/// Hands over the checked bytes of each run in order, reading a few packs ahead.
pub fn fetch(
    folder: &Folder,
    runs: &[StoredRun],
    each: &mut dyn FnMut(&StoredRun, Bytes) -> Result<()>,
) -> Result<()> {
    let mut groups = runs.chunk_by(|left, right| left.pack == right.pack);
    let mut reads = VecDeque::new();
    loop {
        for group in groups.by_ref().take(IN_FLIGHT - reads.len()) {
            let ranges = group.iter().map(|run| run.offset..run.offset.saturating_add(run.bytes));
            reads.push_back((group, folder.read(group[0].pack, ranges.collect())?));
        }
        let Some((group, read)) = reads.pop_front() else { return Ok(()) };
        for (run, bytes) in group.iter().zip(read.wait()?) {
            if checksum(&bytes) != run.checksum {
                let cause = format!("the checksum of the run at byte {} does not match", run.offset);
                return Err(damaged(&folder.locate(File::Pack(run.pack))?.to_string(), &cause));
            }
            each(run, bytes)?;
        }
    }
}

pub fn decode(folder: &Folder, run: &StoredRun, bytes: &[u8]) -> Result<RecordBatch> {
    let cause = match StreamReader::try_new(bytes, None).and_then(|mut reader| reader.next().transpose()) {
        Ok(Some(batch)) => return Ok(batch),
        Ok(None) => "a run has no batch".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(damaged(&folder.locate(File::Pack(run.pack))?.to_string(), &cause))
}

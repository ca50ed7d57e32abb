//! Rows on their way to another stage: in memory, on disk, or packed for another site.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt8Array, UInt32Array};
use arrow::datatypes::{Field, Int64Type, Schema, TimeUnit, UInt8Type, UInt32Type};
use serde::{Deserialize, Serialize};

use crate::chunk::{Chunk, Lineage, RemoteSourceBatch, RowKind, RowWatermarks, SourceRef, new_batch};
use crate::plan::StepId;
use crate::runtime::network::message::Body;
use crate::state::{Run, SpillDisk, ipc};
use crate::{Error, Result};

const CHANGES: [RowKind; 4] = [RowKind::Insert, RowKind::UpdateBefore, RowKind::UpdateAfter, RowKind::Delete];
const UNITS: [TimeUnit; 4] =
    [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Address {
    pub step: StepId,
    pub partition: usize,
    pub input: usize,
    /// Parcels of one input are taken in the order of this: a split's number, or the sender's.
    pub order: usize,
}

pub struct Parcel {
    pub to: Address,
    contents: Contents,
}

enum Contents {
    Held(Chunk),
    /// The sender had no room for the chunk's batch.
    Spilled(Chunk, Run),
    Packed(Packed, Arc<Body>),
}

/// Says where a chunk lies in a letter's body. What is known of its rows follows its columns.
#[derive(Serialize, Deserialize)]
pub struct Packed {
    to: Address,
    bytes: Range<usize>,
    changes: bool,
    /// An index into [`UNITS`].
    marks: Option<usize>,
    trail: Option<RemoteSourceBatch>,
}

impl Parcel {
    pub fn new(to: Address, chunk: Chunk) -> Self {
        Self { to, contents: Contents::Held(chunk) }
    }

    pub fn arrived(packed: Packed, body: Arc<Body>) -> Self {
        Self { to: packed.to, contents: Contents::Packed(packed, body) }
    }

    pub fn open(self) -> Result<Chunk> {
        match self.contents {
            Contents::Held(chunk) => Ok(chunk),
            Contents::Spilled(chunk, run) => Ok(Chunk { batch: run.read_all()?, ..chunk }),
            Contents::Packed(packed, body) => packed.unpack(&body),
        }
    }

    pub fn spill(&mut self, disk: &SpillDisk) -> Result<()> {
        if let Contents::Held(chunk) = &self.contents {
            let mut run = Run::uncompacted(chunk.batch.clone());
            run.spill(disk)?;
            let batch = RecordBatch::new_empty(chunk.batch.schema());
            self.contents = Contents::Spilled(Chunk { batch, ..chunk.clone() }, run);
        }
        Ok(())
    }

    /// Adds it to `body`. The origin of its rows stays behind, under the name that `lend` gives it.
    pub fn pack(
        self,
        body: &mut Vec<u8>,
        lend: impl FnOnce(SourceRef) -> RemoteSourceBatch,
    ) -> Result<Packed> {
        let (to, Chunk { batch, row_kinds: changes, watermarks: marks, lineage: trail }) =
            (self.to, self.open()?);
        let mut known: Vec<ArrayRef> = Vec::new();
        let code = |change: &RowKind| CHANGES.iter().position(|other| other == change).unwrap_or(0) as u8;
        known.extend(
            changes.iter().map(|all| Arc::new(UInt8Array::from_iter_values(all.iter().map(code))) as _),
        );
        known.extend(marks.iter().map(|marks| Arc::new(Int64Array::new(marks.ticks.clone(), None)) as _));
        known.extend(trail.iter().map(|trail| Arc::new(UInt32Array::new(trail.rows.clone(), None)) as _));
        let more = known.iter().map(|column| Arc::new(Field::new("", column.data_type().clone(), false)));
        let schema = Schema::new(Vec::from_iter(batch.schema_ref().fields().iter().cloned().chain(more)));
        let start = body.len();
        ipc::encode(
            &new_batch(&Arc::new(schema), [batch.columns(), &known].concat(), batch.num_rows())?,
            body,
        )?;
        Ok(Packed {
            to,
            bytes: start..body.len(),
            changes: changes.is_some(),
            marks: marks.and_then(|marks| UNITS.iter().position(|unit| *unit == marks.unit)),
            trail: trail.map(|trail| lend(trail.source)),
        })
    }
}

impl Packed {
    fn unpack(self, body: &Body) -> Result<Chunk> {
        let mut batch = ipc::decode(body.read(self.bytes)?)?;
        let mut last = || {
            let last = batch.num_columns().checked_sub(1);
            last.map(|last| batch.remove_column(last))
                .ok_or_else(|| Error::internal("a parcel lacks a column"))
        };
        let trail = match self.trail {
            Some(remote) => Some(Lineage {
                source: SourceRef::Remote(remote),
                rows: last()?.as_primitive::<UInt32Type>().values().clone(),
            }),
            None => None,
        };
        let marks = match self.marks {
            Some(unit) => Some(RowWatermarks {
                ticks: last()?.as_primitive::<Int64Type>().values().clone(),
                unit: UNITS[unit],
            }),
            None => None,
        };
        let changes = self.changes.then(last).transpose()?.map(|codes| {
            codes
                .as_primitive::<UInt8Type>()
                .values()
                .iter()
                .map(|code| CHANGES[usize::from(*code)])
                .collect()
        });
        Ok(Chunk { batch, row_kinds: changes, watermarks: marks, lineage: trail })
    }
}

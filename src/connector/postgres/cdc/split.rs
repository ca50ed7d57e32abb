//! Decodes the rows of a snapshot or of some transactions into the columns that the job reads.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, Int64Array, UInt8Array, new_null_array};
use arrow::datatypes::{DataType, SchemaRef};

use super::event::{CdcDecoders, CdcReadSpec, ChangeHeader};
use crate::chunk::{Chunk, RowKind, RowPositions, new_batch};
use crate::connector::postgres::metadata::RowMetadata;
use crate::connector::postgres::value::{ColumnDecoder, FieldValues, RawRows};
use crate::connector::{ChangeKind, DecodedRows, SourceSplit};
use crate::{Error, Result};

/// The name of the one source partition.
pub const PARTITION: &str = "log";

/// The columns that a job reads of a table's source.
pub struct CdcProjection {
    pub spec: Arc<CdcReadSpec>,
    pub metadata: Vec<RowMetadata>,
    /// Indices into the source's schema.
    pub columns: Vec<usize>,
    pub schema: SchemaRef,
}

/// Where the rows of a split come from. A row of the log has no number that a user could look up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CdcRowOrigin {
    Snapshot,
    Log,
}

impl RowPositions for CdcRowOrigin {
    fn describe(&self, _row: usize) -> String {
        match self {
            Self::Snapshot => "a row of the snapshot".to_owned(),
            Self::Log => "a change in the log".to_owned(),
        }
    }
}

pub struct CdcSplit {
    pub projection: Arc<CdcProjection>,
    pub decoders: Arc<CdcDecoders>,
    pub origin: CdcRowOrigin,
    pub snapshot_number: i64,
    pub block: Arc<RawRows>,
    pub rows: Range<usize>,
}

/// The undecoded fields of a split's rows.
struct SplitFields<'a> {
    decoders: &'a [ColumnDecoder],
    /// The values, then for changes the old key.
    fields: Vec<FieldValues<'a>>,
    /// Empty for the rows of a snapshot.
    headers: Vec<ChangeHeader<'a>>,
}

impl CdcSplit {
    fn fields(&self) -> Result<SplitFields<'_>> {
        let spec = &self.projection.spec;
        if self.origin == CdcRowOrigin::Snapshot {
            let fields = self.block.fields(self.rows.clone(), spec.fields.len())?;
            return Ok(SplitFields { decoders: &self.decoders.snapshot, fields, headers: Vec::new() });
        }
        let mut fields = self.block.fields(self.rows.clone(), spec.change_width())?;
        let headers =
            fields.pop().unwrap_or_default().into_iter().map(ChangeHeader::parse).collect::<Result<_>>()?;
        Ok(SplitFields { decoders: &self.decoders.changes, fields, headers })
    }

    /// Decodes the column with this index in the source's schema.
    fn column(&self, column: usize, data_type: &DataType, split: &SplitFields) -> Result<ArrayRef> {
        let CdcProjection { spec, metadata, .. } = self.projection.as_ref();
        let SplitFields { decoders, fields, headers } = split;
        let layout = &spec.layout;
        let row_count = self.rows.len();
        let place = |row| format!("{}, {}", spec.options.table, self.origin.describe(row));

        if let Some(field) = spec.fields.iter().position(|read| *read == column) {
            return decoders[field].decode(&fields[field], place);
        }
        if column < layout.kind_column {
            let mut commit_micros: Vec<i64> = headers.iter().map(|header| header.commit_micros).collect();
            commit_micros.resize(row_count, 0);
            return metadata[column - spec.declared.schema.fields().len()].column(data_type, &commit_micros);
        }
        if column == layout.kind_column {
            let mut codes: Vec<u8> = headers.iter().map(|header| header.kind as u8).collect();
            codes.resize(row_count, ChangeKind::SnapshotRow as u8);
            return Ok(Arc::new(UInt8Array::from(codes)));
        }
        if column == layout.snapshot_column {
            return Ok(Arc::new(Int64Array::from_value(self.snapshot_number, row_count)));
        }
        if self.origin == CdcRowOrigin::Snapshot {
            return Ok(new_null_array(data_type, row_count));
        }
        if column == layout.unchanged_column {
            let bitmaps =
                headers.iter().map(|header| Some(header.unchanged).filter(|bitmap| !bitmap.is_empty()));
            return Ok(Arc::new(bitmaps.collect::<BinaryViewArray>()));
        }
        let key = layout.old_key.iter().position(|old| *old == column);
        let key = key.ok_or_else(|| Error::internal("a column of a change is unknown"))?;
        decoders[key].decode(&fields[spec.fields.len() + key], place)
    }
}

impl SourceSplit for CdcSplit {
    fn partition(&self) -> Arc<str> {
        PARTITION.into()
    }

    fn decode(self: Box<Self>) -> Result<DecodedRows> {
        let CdcProjection { columns: requested, schema, .. } = self.projection.as_ref();
        let fields = self.fields()?;
        let mut columns = Vec::new();
        for (column, field) in requested.iter().zip(schema.fields()) {
            columns.push(self.column(*column, field.data_type(), &fields)?);
        }
        let mut chunk = Chunk::from(new_batch(schema, columns, self.rows.len())?);
        if fields.headers.iter().any(|header| !header.kind.adds_row()) {
            let row_kind = |header: &ChangeHeader| {
                if header.kind.adds_row() { RowKind::Insert } else { RowKind::Delete }
            };
            chunk.row_kinds = Some(fields.headers.iter().map(row_kind).collect());
        }
        Ok(DecodedRows { chunks: vec![chunk], positions: Arc::new(self.origin), bad_records: Vec::new() })
    }
}

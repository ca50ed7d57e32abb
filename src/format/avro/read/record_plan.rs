//! How the records of one writer's schema become rows of a table: which of their fields are copied, and which skipped.

use std::sync::Arc;

use super::row_buffer::AvroRowBuffer;
use super::table::{AvroTable, FieldDecoder};
use crate::chunk::RowKind;
use crate::format::avro::binary::{DatumCursor, DatumResult};
use crate::format::avro::options::not_a_change_event;
use crate::format::avro::schema::mapping::RecordMeaning;
use crate::format::avro::schema::types::{AvroField, AvroType};
use crate::format::debezium::{RowImage, rows_of_operation};
use crate::{Error, Result};

/// Walks the records of one schema, and adds their rows to an [`AvroRowBuffer`].
#[derive(Debug)]
pub enum RecordPlan {
    /// The null branch of a union, which has no row.
    Null,
    /// One plan for each branch.
    Union(Vec<RecordPlan>),
    Row(RowPlan),
    ChangeEvent(Box<ChangeEventPlan>),
}

/// Copies the fields of a record that a job reads.
#[derive(Debug)]
pub struct RowPlan {
    spans: Vec<FieldSpan>,
    decoder: Arc<FieldDecoder>,
}

/// Consecutive fields that are all copied or all skipped.
#[derive(Debug)]
struct FieldSpan {
    fields: Vec<AvroField>,
    is_needed: bool,
}

/// Finds the rows in a Debezium change event.
#[derive(Debug)]
pub struct ChangeEventPlan {
    fields: Arc<[AvroField]>,
    /// The index of the field `op`.
    op_index: usize,
    before: ImagePlan,
    after: ImagePlan,
}

/// The index of the field `before` or `after` of a change event, and the plan for its row.
#[derive(Debug)]
struct ImagePlan {
    index: usize,
    plan: RecordPlan,
}

impl RecordPlan {
    /// Fails if records of the `written` type cannot be read as the table's columns.
    pub fn new(written: &AvroType, table: &AvroTable) -> Result<Self> {
        let meaning = table.options.meaning;
        if written.holds_records() || meaning == RecordMeaning::ChangeEvent {
            return Self::for_records(written, table, meaning);
        }
        let Some(name) = &table.lone_column else {
            let message = format!("an Avro {} can be read only as a single column", written.name());
            return Err(Error::failed(message));
        };
        Ok(Self::Row(RowPlan::new(&[AvroField::new(name, written.clone())], table)?))
    }

    fn for_records(written: &AvroType, table: &AvroTable, meaning: RecordMeaning) -> Result<Self> {
        Ok(match (written, meaning) {
            (AvroType::Null, _) => Self::Null,
            (AvroType::Union(branches), _) => {
                let plans = branches.iter().map(|branch| Self::for_records(branch, table, meaning));
                Self::Union(plans.collect::<Result<_>>()?)
            }
            (AvroType::Record(fields), RecordMeaning::Row) => Self::Row(RowPlan::new(fields, table)?),
            (AvroType::Record(fields), RecordMeaning::ChangeEvent) => {
                Self::ChangeEvent(Box::new(ChangeEventPlan::new(fields, table)?))
            }
            (_, RecordMeaning::ChangeEvent) => return Err(not_a_change_event()),
            (other, RecordMeaning::Row) => {
                return Err(Error::failed(format!("cannot read an Avro {} as a row", other.name())));
            }
        })
    }

    /// Moves `cursor` past one record, and adds its rows to `rows` as those of the record with the index `record`.
    #[inline]
    pub fn read(&self, cursor: &mut DatumCursor, record: u32, rows: &mut AvroRowBuffer) -> Result<()> {
        match self.read_branch(cursor)? {
            Self::Row(plan) => plan.read(cursor, record, RowKind::Insert, rows),
            Self::ChangeEvent(plan) => plan.read(cursor, record, rows),
            Self::Null | Self::Union(_) => Ok(()),
        }
    }

    /// The plan for the next record: this one, or that of the branch which the record chooses.
    #[inline]
    fn read_branch(&self, cursor: &mut DatumCursor) -> Result<&Self> {
        match self {
            Self::Union(branches) => cursor.read_branch(branches).map_err(Error::failed),
            other => Ok(other),
        }
    }
}

impl RowPlan {
    fn new(written: &[AvroField], table: &AvroTable) -> Result<Self> {
        let mut spans: Vec<FieldSpan> = Vec::new();
        for (field, is_needed) in written.iter().zip(table.needed_fields(written)) {
            match spans.last_mut() {
                Some(span) if span.is_needed == is_needed => span.fields.push(field.clone()),
                _ => spans.push(FieldSpan { fields: vec![field.clone()], is_needed }),
            }
        }
        let needed = spans.iter().filter(|span| span.is_needed).flat_map(|span| span.fields.clone());
        let decoder = table.field_decoder(needed.collect())?;
        Ok(Self { spans, decoder })
    }

    #[inline]
    fn read(
        &self,
        cursor: &mut DatumCursor,
        record: u32,
        kind: RowKind,
        rows: &mut AvroRowBuffer,
    ) -> Result<()> {
        rows.push_row(&self.decoder, record, kind, |out| {
            for span in &self.spans {
                let start = cursor.rest;
                for field in &span.fields {
                    skip_field(cursor, field)?;
                }
                if span.is_needed {
                    out.extend_from_slice(cursor.read_since(start));
                }
            }
            Ok(())
        })
    }
}

impl ChangeEventPlan {
    fn new(fields: &Arc<[AvroField]>, table: &AvroTable) -> Result<Self> {
        let index_of =
            |name| fields.iter().position(|field| field.name == name).ok_or_else(not_a_change_event);
        let image_plan = |image: RowImage| -> Result<ImagePlan> {
            let index = index_of(image.field_name())?;
            Ok(ImagePlan {
                index,
                plan: RecordPlan::for_records(&fields[index].avro_type, table, RecordMeaning::Row)?,
            })
        };
        Ok(Self {
            fields: fields.clone(),
            op_index: index_of("op")?,
            before: image_plan(RowImage::Before)?,
            after: image_plan(RowImage::After)?,
        })
    }

    /// The operation follows the rows, so the event is walked once to find all three.
    fn read(&self, cursor: &mut DatumCursor, record: u32, rows: &mut AvroRowBuffer) -> Result<()> {
        let mut at_before = *cursor;
        let mut at_after = *cursor;
        let mut at_op = *cursor;
        for (index, field) in self.fields.iter().enumerate() {
            if index == self.before.index {
                at_before = *cursor;
            } else if index == self.after.index {
                at_after = *cursor;
            } else if index == self.op_index {
                at_op = *cursor;
            }
            skip_field(cursor, field)?;
        }
        let op = read_string(&mut at_op, &self.fields[self.op_index].avro_type).map_err(Error::failed)?;
        for &(image, kind) in rows_of_operation(op).map_err(Error::failed)? {
            let (plan, at_row) = match image {
                RowImage::Before => (&self.before.plan, &mut at_before),
                RowImage::After => (&self.after.plan, &mut at_after),
            };
            let RecordPlan::Row(row_plan) = plan.read_branch(at_row)? else {
                return Err(Error::failed(image.describe_missing()));
            };
            row_plan.read(at_row, record, kind, rows)?;
        }
        Ok(())
    }
}

#[inline]
fn skip_field(cursor: &mut DatumCursor, field: &AvroField) -> Result<()> {
    cursor.skip_value(&field.avro_type).map_err(|cause| field_error(field, cause))
}

#[cold]
fn field_error(field: &AvroField, cause: &str) -> Error {
    Error::failed(format!("field {}: {cause}", field.name))
}

/// Reads a value if it is a string.
fn read_string<'a>(cursor: &mut DatumCursor<'a>, avro_type: &AvroType) -> DatumResult<Option<&'a [u8]>> {
    match cursor.read_type(avro_type)? {
        AvroType::String => cursor.read_bytes().map(Some),
        _ => Ok(None),
    }
}

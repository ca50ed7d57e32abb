//! Collects the encoded rows of some records, decodes them together, and sets aside the records that are bad.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::table::{AvroTable, FieldDecoder};
use crate::chunk::{Chunk, RowKind, concat_rows, interleave_rows};
use crate::format::avro::schema::mapping::RecordMeaning;
use crate::format::decoded::BadRecord;
use crate::format::message::DecodedMessages;
use crate::{Error, Result};

/// The rows of some records of one table, in order. A record is known by its index.
pub struct AvroRowBuffer<'a> {
    table: &'a AvroTable,
    groups: Vec<LayoutGroup>,
    rows: Vec<BufferedRow>,
    /// The bad records, with what is wrong with each. None of their rows is kept.
    failures: BTreeMap<u32, Error>,
}

/// The rows that have the same fields, and can therefore be decoded in one call.
struct LayoutGroup {
    decoder: Arc<FieldDecoder>,
    encoded: Vec<u8>,
    /// Where each row starts in `encoded`, followed by where the last one ends.
    offsets: Vec<usize>,
}

#[derive(Clone, Copy)]
struct BufferedRow {
    record: u32,
    group: u32,
    kind: RowKind,
}

impl<'a> AvroRowBuffer<'a> {
    pub fn new(table: &'a AvroTable, expected_rows: usize) -> Self {
        Self { table, groups: Vec::new(), rows: Vec::with_capacity(expected_rows), failures: BTreeMap::new() }
    }

    /// Adds a row of `record`, whose encoded fields `write_fields` appends. If that fails, nothing is added.
    #[inline]
    pub fn push_row(
        &mut self,
        decoder: &Arc<FieldDecoder>,
        record: u32,
        kind: RowKind,
        write_fields: impl FnOnce(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let known = self.groups.iter().position(|group| Arc::ptr_eq(&group.decoder, decoder));
        let index = known.unwrap_or_else(|| {
            self.groups.push(LayoutGroup { decoder: decoder.clone(), encoded: Vec::new(), offsets: vec![0] });
            self.groups.len() - 1
        });
        let group = &mut self.groups[index];
        let start = group.encoded.len();
        if let Err(error) = write_fields(&mut group.encoded) {
            group.encoded.truncate(start);
            return Err(error);
        }
        group.offsets.push(group.encoded.len());
        self.rows.push(BufferedRow { record, group: index as u32, kind });
        Ok(())
    }

    /// Marks a record as bad, together with any rows that it has added.
    pub fn reject(&mut self, record: u32, error: Error) {
        self.failures.entry(record).or_insert(error);
    }

    /// Decodes the rows. `records` are the bytes of each record, and `describe_position` says where one was read.
    /// Unless the table skips bad records, the first of them is an error.
    pub fn finish(
        mut self,
        records: &[&[u8]],
        describe_position: &dyn Fn(usize) -> String,
    ) -> Result<DecodedMessages> {
        let batch = match self.decode_at_once() {
            Some(batch) => batch,
            None => self.decode_in_parts()?,
        };
        let options = &self.table.options;
        let mut bad_records = Vec::new();
        for (record, error) in self.failures {
            let position = describe_position(record as usize);
            if !options.skips_bad_records {
                let help =
                    format!("set '{}.ignore-parse-errors' = 'true' to skip such records", options.format);
                return Err(Error::failed(error.message()).at(position).help(help));
            }
            let text = BASE64_STANDARD.encode(records[record as usize]);
            bad_records.push(BadRecord { position, cause: error.message().to_owned(), text, row: None });
        }
        let mut chunk = Chunk::from(batch);
        if options.meaning == RecordMeaning::ChangeEvent {
            chunk.row_kinds = Some(self.rows.iter().map(|row| row.kind).collect());
        }
        Ok(DecodedMessages {
            chunk,
            message_indices: self.rows.iter().map(|row| row.record).collect(),
            bad_records,
        })
    }

    /// The usual case: all the rows have one layout, and no record is bad.
    fn decode_at_once(&self) -> Option<RecordBatch> {
        match &self.groups[..] {
            [group] if self.failures.is_empty() => self.decode_range(group, 0..self.rows.len()).ok(),
            _ => None,
        }
    }

    /// Decodes each group, removes the rows of bad records, and puts the others back in order.
    fn decode_in_parts(&mut self) -> Result<RecordBatch> {
        let mut batches = Vec::new();
        let mut outcomes_by_group = Vec::new();
        for group in &self.groups {
            let mut outcomes = Vec::new();
            batches.push(self.decode_by_halves(group, 0..group.offsets.len() - 1, &mut outcomes)?);
            outcomes_by_group.push(outcomes.into_iter());
        }
        if batches.is_empty() {
            return Ok(self.table.empty_batch.clone());
        }
        let mut next_batch_rows = vec![0; batches.len()];
        let mut decoded_rows = Vec::with_capacity(self.rows.len());
        for row in std::mem::take(&mut self.rows) {
            let group = row.group as usize;
            match outcomes_by_group[group].next() {
                Some(Ok(())) => {
                    decoded_rows.push((row, (group, next_batch_rows[group])));
                    next_batch_rows[group] += 1;
                }
                Some(Err(error)) => self.reject(row.record, error),
                None => return Err(Error::internal("a buffered Avro row was not decoded")),
            }
        }
        decoded_rows.retain(|(row, _)| !self.failures.contains_key(&row.record));
        let (rows, locations): (Vec<_>, Vec<_>) = decoded_rows.into_iter().unzip();
        self.rows = rows;
        interleave_rows(&batches, &locations)
    }

    /// Returns those of some `rows` of a group that can be decoded, and adds the outcome of each row. Where decoding
    /// fails, it tries each half, until the rows at fault stand alone.
    fn decode_by_halves(
        &self,
        group: &LayoutGroup,
        rows: Range<usize>,
        outcomes: &mut Vec<Result<()>>,
    ) -> Result<RecordBatch> {
        // The job fails with its first bad record, so the rows after that need not be looked at.
        if !self.table.options.skips_bad_records
            && let Some(Err(error)) = outcomes.last()
        {
            outcomes.resize(rows.end, Err(error.clone()));
            return Ok(self.table.empty_batch.clone());
        }
        match self.decode_range(group, rows.clone()) {
            Ok(batch) => {
                outcomes.resize(rows.end, Ok(()));
                Ok(batch)
            }
            Err(error) if rows.len() <= 1 => {
                outcomes.push(Err(error));
                Ok(self.table.empty_batch.clone())
            }
            Err(_) => {
                let middle = rows.start.midpoint(rows.end);
                let first = self.decode_by_halves(group, rows.start..middle, outcomes)?;
                let second = self.decode_by_halves(group, middle..rows.end, outcomes)?;
                // `arrow-avro` gives every column room for 1,024 rows, so small batches are not kept apart.
                match (first.num_rows(), second.num_rows()) {
                    (0, _) => Ok(second),
                    (_, 0) => Ok(first),
                    _ => concat_rows(&[first, second]),
                }
            }
        }
    }

    fn decode_range(&self, group: &LayoutGroup, rows: Range<usize>) -> Result<RecordBatch> {
        let encoded = &group.encoded[group.offsets[rows.start]..group.offsets[rows.end]];
        self.table.decode_rows(&group.decoder, encoded, rows.len())
    }
}

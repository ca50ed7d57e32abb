//! Undecoded rows in the layout of binary `COPY`: the number of fields, then each field's length and bytes.

use std::ops::Range;

use crate::{Error, Result};

/// What precedes the rows of a binary `COPY`: a signature, no flags and no extension.
pub const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
/// What follows the rows.
pub const COPY_TRAILER: &[u8] = b"\xff\xff";

/// The length that stands for a null.
pub(super) const NULL_LENGTH: [u8; 4] = (-1_i32).to_be_bytes();

/// One field of each of some rows. `None` is a null.
pub type FieldValues<'a> = Vec<Option<&'a [u8]>>;

/// Consecutive rows in one buffer.
#[derive(Debug, Default)]
pub struct RawRows {
    bytes: Vec<u8>,
    /// Where each row ends in `bytes`.
    ends: Vec<usize>,
}

impl RawRows {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn byte_count(&self) -> usize {
        self.bytes.len()
    }

    /// The bytes of the row with this index.
    pub fn row(&self, row: usize) -> &[u8] {
        let start = row.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.bytes[start..self.ends[row]]
    }

    /// Adds a row that is already encoded.
    pub fn push_row(&mut self, row: &[u8]) {
        self.bytes.extend_from_slice(row);
        self.end_row();
    }

    /// Begins a row of this many fields. They are pushed, or written to [`Self::buffer`], before [`Self::end_row`].
    pub fn begin_row(&mut self, field_count: usize) {
        self.bytes.extend_from_slice(&(field_count as u16).to_be_bytes());
    }

    pub fn push_field(&mut self, value: Option<&[u8]>) {
        match value {
            Some(value) => write_field(value, &mut self.bytes),
            None => self.bytes.extend_from_slice(&NULL_LENGTH),
        }
    }

    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    pub fn end_row(&mut self) {
        self.ends.push(self.bytes.len());
    }

    pub fn append(&mut self, other: &Self) {
        let offset = self.bytes.len();
        self.ends.extend(other.ends.iter().map(|end| end + offset));
        self.bytes.extend_from_slice(&other.bytes);
    }

    /// The first `field_count` fields of the `rows`, field by field.
    pub fn fields(&self, rows: Range<usize>, field_count: usize) -> Result<Vec<FieldValues<'_>>> {
        let malformed = || Error::failed("PostgreSQL sent a row that is cut short");
        let mut fields: Vec<FieldValues> = (0..field_count).map(|_| Vec::with_capacity(rows.len())).collect();
        for row in rows {
            let mut rest = self.row(row).get(2..).ok_or_else(malformed)?;
            for values in &mut fields {
                let (length, tail) = rest.split_first_chunk().ok_or_else(malformed)?;
                let length = i32::from_be_bytes(*length);
                let (value, tail) = tail.split_at_checked(length.max(0) as usize).ok_or_else(malformed)?;
                values.push((length >= 0).then_some(value));
                rest = tail;
            }
        }
        Ok(fields)
    }
}

/// Writes a value that is not null, after its length.
pub(super) fn write_field(value: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(value.len() as i32).to_be_bytes());
    out.extend_from_slice(value);
}

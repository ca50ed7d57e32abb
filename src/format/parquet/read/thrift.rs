//! Walks the Thrift structures of a file where the `parquet` crate's parser needs help: it trusts their sizes, and
//! does not check a field's type.

use super::rle_hybrid::varint;

/// The field numbers that lead from the file's metadata to a column chunk's.
const TO_COLUMN: [i64; 3] = [4, 1, 3];
/// From this number on, a column chunk's fields are of no use to a scan.
const FIRST_OPTIONAL: i64 = 14;
const MAX_DEPTH: usize = 32;
/// The crate builds and decodes nested columns by recursion. A list or a map takes two of these levels.
const MAX_SCHEMA_DEPTH: usize = 256;

// Field numbers in the file's metadata, in an element of its schema, and in a page header.
const SCHEMA: i64 = 2;
const ROW_GROUPS: i64 = 4;
const NUM_CHILDREN: i64 = 5;
const UNCOMPRESSED_PAGE_SIZE: u8 = 2;

// The types of Thrift's compact protocol.
const I32: u8 = 5;
const I64: u8 = 6;
const BINARY: u8 = 8;
const LIST: u8 = 9;
const STRUCT: u8 = 12;

/// The types that the first fields of the file's metadata and of a schema element must have, by number.
const FILE_FIELDS: [u8; 4] = [I32, LIST, I64, LIST];
const SCHEMA_ELEMENT_FIELDS: [u8; 10] = [I32, I32, I32, BINARY, I32, I32, I32, I32, I32, STRUCT];

/// The uncompressed size that the page header at the start of `header` claims, if its fields are in order.
pub fn uncompressed_page_size(mut header: &[u8]) -> Option<u64> {
    let mut id = 0;
    loop {
        id += header.split_off_first().map(|byte| byte >> 4).filter(|step| *step > 0)?;
        // The crate cuts the number to 32 bits.
        let value = unzigzag(varint(&mut header)?) as i32;
        if id >= UNCOMPRESSED_PAGE_SIZE {
            return u64::try_from(value).ok().filter(|_| id == UNCOMPRESSED_PAGE_SIZE);
        }
    }
}

/// Whether the crate can parse a footer without a huge allocation or a stack overflow. It reserves memory for as
/// many row groups and children of a column as the footer claims. The row groups themselves are not walked.
pub fn has_plausible_counts(footer: &[u8]) -> bool {
    ThriftCopier { rest: footer, out: Vec::new(), path: Vec::new() }.counts().is_some()
}

fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

/// Rewrites a footer without the optional fields of its column chunks. Some writers used those field numbers for
/// their own ends before the format gave them a meaning.
pub fn without_optional_fields(footer: &[u8]) -> Option<Vec<u8>> {
    let mut copier = ThriftCopier { rest: footer, out: Vec::new(), path: Vec::new() };
    copier.value(STRUCT, 0)?;
    Some(copier.out)
}

struct ThriftCopier<'a> {
    rest: &'a [u8],
    out: Vec<u8>,
    path: Vec<i64>,
}

struct ListHeader {
    kind: u8,
    length: u64,
}

struct FieldHeader {
    id: i64,
    /// Zero at the end of a struct.
    kind: u8,
}

impl ThriftCopier<'_> {
    fn bytes(&mut self, count: usize) -> Option<&[u8]> {
        let bytes = self.rest.split_off(..count)?;
        self.out.extend_from_slice(bytes);
        Some(bytes)
    }

    fn number(&mut self) -> Option<u64> {
        let length = self.rest.iter().take(10).position(|byte| *byte < 0x80)? + 1;
        Some(self.bytes(length)?.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
    }

    /// There is none for a list with more elements than there are bytes left.
    fn list_header(&mut self) -> Option<ListHeader> {
        let header = self.bytes(1)?[0];
        let length = if header >> 4 == 15 { self.number()? } else { u64::from(header >> 4) };
        (length <= self.rest.len() as u64).then_some(ListHeader { kind: header & 15, length })
    }

    /// The field after the one numbered `last`. There is none if it has another type than `kinds` gives it.
    fn field_header(&mut self, last: i64, kinds: &[u8]) -> Option<FieldHeader> {
        let header = self.bytes(1)?[0];
        let kind = header & 15;
        let id = match header >> 4 {
            _ if kind == 0 => return Some(FieldHeader { id: last, kind }),
            0 => (unzigzag(self.number()?) as i16).into(),
            step => last + i64::from(step),
        };
        let expected = usize::try_from(id - 1).ok().and_then(|index| kinds.get(index));
        // Integers of all widths are written alike.
        let is_integer = |kind: u8| (4..=I64).contains(&kind);
        let fits =
            expected.is_none_or(|expected| *expected == kind || (is_integer(*expected) && is_integer(kind)));
        fits.then_some(FieldHeader { id, kind })
    }

    fn skip(&mut self, field: &FieldHeader) -> Option<()> {
        // A boolean field's value is in its header.
        if field.kind > 2 { self.value(field.kind, 0) } else { Some(()) }
    }

    /// Walks the file's metadata up to the length of its list of row groups.
    fn counts(&mut self) -> Option<()> {
        let mut last = 0;
        loop {
            let field = self.field_header(last, &FILE_FIELDS)?;
            match field.id {
                _ if field.kind == 0 => return Some(()),
                SCHEMA => self.schema()?,
                ROW_GROUPS => return self.list_header().map(drop),
                _ => self.skip(&field)?,
            }
            last = field.id;
        }
    }

    /// The schema is a tree in depth-first order, in which each element says how many children it has.
    fn schema(&mut self) -> Option<()> {
        let elements = self.list_header()?.length;
        let mut children_left: Vec<u64> = Vec::new();
        for _ in 0..elements {
            while children_left.pop_if(|left| *left == 0).is_some() {}
            if let Some(left) = children_left.last_mut() {
                *left -= 1;
            }
            children_left.push(self.children_of_element().filter(|children| *children < elements)?);
            if children_left.len() > MAX_SCHEMA_DEPTH {
                return None;
            }
        }
        Some(())
    }

    fn children_of_element(&mut self) -> Option<u64> {
        let mut children = 0;
        let mut last = 0;
        loop {
            let field = self.field_header(last, &SCHEMA_ELEMENT_FIELDS)?;
            match field.id {
                _ if field.kind == 0 => return Some(children),
                NUM_CHILDREN => children = unzigzag(self.number()?).try_into().ok()?,
                _ => self.skip(&field)?,
            }
            last = field.id;
        }
    }

    fn value(&mut self, kind: u8, depth: usize) -> Option<()> {
        match kind {
            _ if depth == MAX_DEPTH => None,
            1..=3 => self.bytes(1).map(drop),
            4..=6 => self.number().map(drop),
            7 => self.bytes(8).map(drop),
            BINARY => self.number().and_then(|length| self.bytes(length.try_into().ok()?).map(drop)),
            LIST => {
                let list = self.list_header()?;
                (0..list.length).try_for_each(|_| self.value(list.kind, depth + 1))
            }
            STRUCT => self.fields(depth),
            _ => None,
        }
    }

    /// A field's number is written as a step from the one before, so only a struct's last fields can be left out.
    fn fields(&mut self, depth: usize) -> Option<()> {
        let (mut id, mut cut) = (0i64, None);
        loop {
            let start = self.out.len();
            let header = self.bytes(1)?[0];
            id = match header >> 4 {
                _ if header == 0 => break,
                0 => unzigzag(self.number()?),
                step => id.checked_add(step.into())?,
            };
            if self.path == TO_COLUMN && id >= FIRST_OPTIONAL {
                cut.get_or_insert(start);
            }
            // A boolean field's value is in its header.
            if header & 15 > 2 {
                self.path.push(id);
                self.value(header & 15, depth + 1)?;
                self.path.pop();
            }
        }
        if let Some(cut) = cut {
            self.out.truncate(cut);
            self.out.push(0);
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_chunk_loses_only_its_last_fields() {
        // Fields 4, 1 and 3 hold a struct with the integer field 1, then field 15 as a list of one integer.
        let (open, close) = ([0x49, 0x1c, 0x19, 0x1c, 0x3c, 0x15, 2], [0, 0, 0, 0x25, 4, 0]);
        let footer = [&open[..], &[0xe9, 0x15, 2], &close].concat();
        assert_eq!(without_optional_fields(&footer).unwrap(), [&open[..], &close].concat());
        assert_eq!(without_optional_fields(&footer[..9]), None);
        assert_eq!(without_optional_fields(&[0x1c; 1000]), None);
    }
}

//! Avro's binary encoding: walks over encoded values and checks them, and writes the few that `arrow-avro` does not.

use serde_json::Value;

use super::schema::types::AvroType;

/// How many items that take no bytes, such as nulls, one record may have. Nothing else bounds their number.
const MAX_EMPTY_ITEMS: u32 = 1 << 16;

const CUT_SHORT: &str = "the record is cut short";

/// The result of reading encoded values. The error is a message for the user.
pub type DatumResult<T = ()> = Result<T, &'static str>;

/// A position in encoded values.
#[derive(Clone, Copy)]
pub struct DatumCursor<'a> {
    /// The bytes from the position on.
    pub rest: &'a [u8],
    empty_items_left: u32,
}

impl<'a> DatumCursor<'a> {
    /// A cursor for the one record that `bytes` starts with.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, empty_items_left: MAX_EMPTY_ITEMS }
    }

    /// The bytes that have been read since the cursor was at `earlier`.
    #[inline]
    pub fn read_since(&self, earlier: &'a [u8]) -> &'a [u8] {
        &earlier[..earlier.len() - self.rest.len()]
    }

    /// Reads a `long`, which is a zigzag varint.
    #[inline]
    pub fn read_long(&mut self) -> DatumResult<i64> {
        let mut zigzag = 0_u64;
        for (index, &byte) in self.rest.iter().enumerate() {
            // The tenth byte holds only the last of the 64 bits.
            if index == 9 && byte > 1 {
                return Err("a number has more than 64 bits");
            }
            zigzag |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                self.rest = &self.rest[index + 1..];
                return Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
            }
        }
        Err(CUT_SHORT)
    }

    /// Reads a `long` that counts bytes or records.
    #[inline]
    pub fn read_length(&mut self) -> DatumResult<usize> {
        usize::try_from(self.read_long()?).map_err(|_| "a length is negative")
    }

    #[inline]
    pub fn read_fixed(&mut self, length: usize) -> DatumResult<&'a [u8]> {
        self.rest.split_off(..length).ok_or(CUT_SHORT)
    }

    /// Reads a `bytes` or a `string`.
    #[inline]
    pub fn read_bytes(&mut self) -> DatumResult<&'a [u8]> {
        let length = self.read_length()?;
        self.read_fixed(length)
    }

    /// Reads the index of a union's branch, and returns that one of `branches`.
    #[inline]
    pub fn read_branch<'b, T>(&mut self, branches: &'b [T]) -> DatumResult<&'b T> {
        let index = usize::try_from(self.read_long()?).ok();
        index.and_then(|index| branches.get(index)).ok_or("a union has no such branch")
    }

    /// The type of the next value: `avro_type`, or the branch that the value chooses if that is a union.
    #[inline]
    pub fn read_type<'b>(&mut self, avro_type: &'b AvroType) -> DatumResult<&'b AvroType> {
        match avro_type {
            AvroType::Union(branches) => self.read_branch(branches),
            other => Ok(other),
        }
    }

    /// Moves past one value, and checks its structure. The contents of strings and decimals are not checked.
    #[inline]
    pub fn skip_value(&mut self, avro_type: &AvroType) -> DatumResult {
        use AvroType::*;
        match self.read_type(avro_type)? {
            Null => Ok(()),
            Long | TimeMicros | Timestamp { .. } => self.read_long().map(drop),
            Int | Date | TimeMillis => match i32::try_from(self.read_long()?) {
                Ok(_) => Ok(()),
                Err(_) => Err("an int has more than 32 bits"),
            },
            String | Bytes | Decimal { fixed_size: None, .. } => self.read_bytes().map(drop),
            Float => self.read_fixed(4).map(drop),
            Double => self.read_fixed(8).map(drop),
            Fixed(size) | Decimal { fixed_size: Some(size), .. } => self.read_fixed(*size).map(drop),
            Boolean => match self.read_fixed(1)? {
                [0 | 1] => Ok(()),
                _ => Err("a boolean is neither 0 nor 1"),
            },
            Enum(symbols) => self.read_branch(symbols).map(drop).map_err(|_| "an enum has no such symbol"),
            nested => self.skip_nested(nested),
        }
    }

    fn skip_nested(&mut self, avro_type: &AvroType) -> DatumResult {
        match avro_type {
            AvroType::Record(fields) => fields.iter().try_for_each(|field| self.skip_value(&field.avro_type)),
            AvroType::Array(items) => self.skip_items(|cursor| cursor.skip_value(items)),
            AvroType::Map(values) => self.skip_items(|cursor| {
                cursor.read_bytes()?;
                cursor.skip_value(values)
            }),
            other => self.skip_value(other),
        }
    }

    /// Moves past the blocks of an array or a map.
    fn skip_items(&mut self, skip_item: impl Fn(&mut Self) -> DatumResult) -> DatumResult {
        loop {
            let count = self.read_long()?;
            if count == 0 {
                return Ok(());
            }
            // A negative count is followed by the size of the block.
            let stated_size = if count < 0 { Some(self.read_length()?) } else { None };
            let block_start = self.rest;
            for _ in 0..count.unsigned_abs() {
                let bytes_left = self.rest.len();
                skip_item(self)?;
                if self.rest.len() == bytes_left {
                    let items_left = self.empty_items_left.checked_sub(1);
                    self.empty_items_left = items_left.ok_or("an array has too many empty items")?;
                }
            }
            if stated_size.is_some_and(|size| size != self.read_since(block_start).len()) {
                return Err("a block of an array or map does not have its stated size");
            }
        }
    }
}

pub fn write_long(value: i64, out: &mut Vec<u8>) {
    let mut zigzag = ((value << 1) ^ (value >> 63)).cast_unsigned();
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

/// Appends a `bytes` or a `string`.
pub fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

/// Encodes the default value of a field. `None` if the value is not of the type.
pub fn encode_default(value: &Value, avro_type: &AvroType) -> Option<Vec<u8>> {
    use AvroType::*;
    // In JSON, each character of a binary value stands for one byte.
    let binary = || value.as_str()?.chars().map(|char| u8::try_from(char).ok()).collect::<Option<Vec<u8>>>();
    let mut out = Vec::new();
    match avro_type {
        Null => value.as_null()?,
        Boolean => out.push(value.as_bool()?.into()),
        Int | Date | TimeMillis => write_long(i32::try_from(value.as_i64()?).ok()?.into(), &mut out),
        Long | TimeMicros | Timestamp { .. } => write_long(value.as_i64()?, &mut out),
        Float => out.extend((value.as_f64()? as f32).to_le_bytes()),
        Double => out.extend(value.as_f64()?.to_le_bytes()),
        String => write_bytes(value.as_str()?.as_bytes(), &mut out),
        Bytes | Decimal { fixed_size: None, .. } => write_bytes(&binary()?, &mut out),
        Fixed(size) | Decimal { fixed_size: Some(size), .. } => {
            out = binary().filter(|bytes| bytes.len() == *size)?;
        }
        Enum(symbols) => write_long(symbols.iter().position(|symbol| value == symbol)? as i64, &mut out),
        // Each item is a block of its own.
        Array(items) => {
            for item in value.as_array()? {
                write_long(1, &mut out);
                out.extend(encode_default(item, items)?);
            }
            write_long(0, &mut out);
        }
        Map(values) => {
            for (key, entry) in value.as_object()? {
                write_long(1, &mut out);
                write_bytes(key.as_bytes(), &mut out);
                out.extend(encode_default(entry, values)?);
            }
            write_long(0, &mut out);
        }
        Record(fields) => {
            for field in fields.iter() {
                let field_value = value.as_object()?.get(&field.name).or(field.default.as_ref())?;
                out.extend(encode_default(field_value, &field.avro_type)?);
            }
        }
        Union(branches) => {
            let encode_as = |(index, branch)| Some((index, encode_default(value, branch)?));
            let (index, encoded) = (0..).zip(branches.iter()).find_map(encode_as)?;
            write_long(index, &mut out);
            out.extend(encoded);
        }
    }
    Some(out)
}

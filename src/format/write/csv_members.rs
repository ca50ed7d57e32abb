//! Writes an array or a row as one field of a CSV record.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;

use super::scalar::canonical;
use super::{Cell, Row};
use crate::format::character;
use crate::format::read::is_null_word;
use crate::options::{self, Options};
use crate::{Error, Result};

/// Members stand side by side, as Flink writes them. They cannot be quoted, so a value that would read back as
/// another is written as JSON instead.
#[derive(Clone, Debug)]
pub struct Members {
    delimiter: u8,
    null: Option<Vec<u8>>,
    /// The table's reader takes an empty string for null.
    empty_is_null: bool,
    /// The table's reader drops the outer spaces of a member.
    trims: bool,
}

/// The items of an array column, or one field of a row column.
struct MemberColumn {
    cell: Cell,
    nulls: Option<NullBuffer>,
    is_string: bool,
}

impl Members {
    pub fn new(options: &Options) -> Result<Self> {
        Ok(Self {
            delimiter: options.get_parsed("csv.array-element-delimiter", character)?.unwrap_or(b';'),
            null: options.get("csv.null-literal").map(Vec::from),
            empty_is_null: options
                .get_parsed("csv.empty-string-as-null", options::parse_boolean)?
                .unwrap_or(false),
            trims: options.get_parsed("csv.trim-spaces", options::parse_boolean)?.unwrap_or(false),
        })
    }

    /// Plans a canonical array or row column. `json` writes its values as JSON, and `scalar` plans a member.
    pub fn plan(
        &self,
        column: &ArrayRef,
        json: Cell,
        scalar: impl Fn(&ArrayRef) -> Result<Cell>,
    ) -> Result<Row<'static>> {
        let member_column = |member: &ArrayRef| -> Result<MemberColumn> {
            let member = canonical(member)?;
            let is_string = *member.data_type() == DataType::Utf8View;
            Ok(MemberColumn { cell: scalar(&member)?, nulls: member.nulls().cloned(), is_string })
        };
        let members = self.clone();
        if let Some(list) = column.as_list_opt::<i32>() {
            let offsets = list.offsets().clone();
            let items = member_column(list.values())?;
            return Ok(Box::new(move |row, out| {
                let indices = offsets[row] as usize..offsets[row + 1] as usize;
                if !indices.is_empty() && !members.write(indices.map(|index| (&items, index)), out)? {
                    json(row, out);
                }
                Ok(())
            }));
        }
        let Some(rows) = column.as_struct_opt() else { return Err(Error::internal("CSV was given a map")) };
        let fields = rows.columns().iter().map(member_column).collect::<Result<Vec<_>>>()?;
        Ok(Box::new(move |row, out| {
            if !members.write(fields.iter().map(|field| (field, row)), out)? {
                json(row, out);
            }
            Ok(())
        }))
    }

    /// Appends the members at these indices of their columns. If they would not read back the same, it appends
    /// nothing and returns false.
    fn write<'a>(
        &self,
        members: impl Iterator<Item = (&'a MemberColumn, usize)>,
        out: &mut Vec<u8>,
    ) -> Result<bool> {
        let field_start = out.len();
        let mut reads_back = true;
        for (position, (column, index)) in members.enumerate() {
            if position > 0 {
                out.push(self.delimiter);
            }
            let start = out.len();
            let is_null = column.nulls.as_ref().is_some_and(|nulls| nulls.is_null(index));
            if is_null {
                out.extend_from_slice(self.null.as_deref().unwrap_or_default());
            } else {
                (column.cell)(index, out);
            }
            let text = &out[start..];
            if text.contains(&self.delimiter) {
                let value = String::from_utf8_lossy(text);
                return Err(Error::failed(format!("cannot write {value:?} within an array or row in CSV"))
                    .help("set 'csv.array-element-delimiter' to a character that no member holds"));
            }
            let reads_as_null = self.null.as_deref() == Some(text)
                || (text.is_empty() && (self.empty_is_null || !column.is_string));
            reads_back &= reads_as_null == is_null && !(self.trims && text.trim_ascii() != text);
        }
        let field = &out[field_start..];
        let is_misread = is_null_word(field) || matches!(field.first(), Some(b'[' | b'{'));
        if is_misread || !reads_back {
            out.truncate(field_start);
            return Ok(false);
        }
        Ok(true)
    }
}

//! Writes an array or a row as one field of a CSV record.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;

use crate::format::csv::options::element_delimiter_option;
use crate::format::line_encoder::RowWriter;
use crate::format::text::read::number::is_null_word;
use crate::format::text::read::table::boolean_option;
use crate::format::text::write::scalar::{ValueWriter, canonical};
use crate::options::Options;
use crate::{Error, Result};

/// Writes the elements of an array or row with a delimiter between them, as Flink does: `1;2;3`. Elements cannot be
/// quoted, so a value that would read back as another value is written as JSON instead.
#[derive(Clone, Debug)]
pub struct DelimitedElements {
    delimiter: u8,
    null_literal: Option<Vec<u8>>,
    /// Whether the table's reader takes an empty string for null.
    reader_takes_empty_for_null: bool,
    /// Whether the table's reader drops the spaces around an element.
    reader_trims_spaces: bool,
}

/// The items of an array column, or one field of a row column.
struct ElementColumn {
    write: ValueWriter,
    nulls: Option<NullBuffer>,
    is_string: bool,
}

impl DelimitedElements {
    pub fn new(options: &Options) -> Result<Self> {
        Ok(Self {
            delimiter: element_delimiter_option(options)?,
            null_literal: options.get("csv.null-literal").map(Vec::from),
            reader_takes_empty_for_null: boolean_option(options, "csv.empty-string-as-null")?
                .unwrap_or(false),
            reader_trims_spaces: boolean_option(options, "csv.trim-spaces")?.unwrap_or(false),
        })
    }

    /// Builds the writer for an array or row column that [`canonical`] has cast. `write_json` writes the same values as
    /// JSON, and `scalar_writer` builds the writer for a column of elements.
    pub fn writer(
        &self,
        column: &ArrayRef,
        write_json: ValueWriter,
        scalar_writer: impl Fn(&ArrayRef) -> Result<ValueWriter>,
    ) -> Result<RowWriter<'static>> {
        let element_column = |elements: &ArrayRef| -> Result<ElementColumn> {
            let elements = canonical(elements)?;
            let is_string = *elements.data_type() == DataType::Utf8View;
            Ok(ElementColumn {
                write: scalar_writer(&elements)?,
                nulls: elements.nulls().cloned(),
                is_string,
            })
        };
        let delimited = self.clone();
        if let Some(list) = column.as_list_opt::<i32>() {
            let offsets = list.offsets().clone();
            let items = element_column(list.values())?;
            return Ok(Box::new(move |row, out| {
                let indices = offsets[row] as usize..offsets[row + 1] as usize;
                if indices.is_empty() {
                    return Ok(());
                }
                if !delimited.try_write(indices.map(|index| (&items, index)), out)? {
                    write_json(row, out);
                }
                Ok(())
            }));
        }
        let Some(structs) = column.as_struct_opt() else {
            return Err(Error::internal("CSV was given a map"));
        };
        let fields = structs.columns().iter().map(element_column).collect::<Result<Vec<_>>>()?;
        Ok(Box::new(move |row, out| {
            if !delimited.try_write(fields.iter().map(|field| (field, row)), out)? {
                write_json(row, out);
            }
            Ok(())
        }))
    }

    /// Appends the elements, each given as its column and its index there. If they would not read back as the same
    /// value, it appends nothing and returns false. Fails if an element holds the delimiter.
    fn try_write<'a>(
        &self,
        elements: impl Iterator<Item = (&'a ElementColumn, usize)>,
        out: &mut Vec<u8>,
    ) -> Result<bool> {
        let field_start = out.len();
        let mut elements_read_back = true;
        for (position, (column, index)) in elements.enumerate() {
            if position > 0 {
                out.push(self.delimiter);
            }
            let start = out.len();
            let is_null = column.nulls.as_ref().is_some_and(|nulls| nulls.is_null(index));
            if is_null {
                out.extend_from_slice(self.null_literal.as_deref().unwrap_or_default());
            } else {
                (column.write)(index, out);
            }
            let text = &out[start..];
            if text.contains(&self.delimiter) {
                let value = String::from_utf8_lossy(text);
                return Err(Error::failed(format!("cannot write {value:?} within an array or row in CSV"))
                    .help("set 'csv.array-element-delimiter' to a character that no member holds"));
            }
            let reads_as_null = self.null_literal.as_deref() == Some(text)
                || (text.is_empty() && (self.reader_takes_empty_for_null || !column.is_string));
            let would_lose_spaces = self.reader_trims_spaces && text.trim_ascii() != text;
            elements_read_back &= reads_as_null == is_null && !would_lose_spaces;
        }
        let field = &out[field_start..];
        let reads_as_null_or_json = is_null_word(field) || matches!(field.first(), Some(b'[' | b'{'));
        if reads_as_null_or_json || !elements_read_back {
            out.truncate(field_start);
            return Ok(false);
        }
        Ok(true)
    }
}

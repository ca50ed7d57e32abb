//! `TO_CHANGELOG` and `FROM_CHANGELOG`, which move the kind of each row into a column of operation codes, and back.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef};

use crate::chunk::{Chunk, RowKind};
use crate::operator::{Downstream, Operator};
use crate::{Error, Result};

/// A text that stands for a kind of row, such as `d` for a delete.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OperationCode {
    pub code: String,
    pub kind: RowKind,
}

/// Turns each change into an insert, with the code of its kind as a new first column. A change whose kind has no code
/// is left out.
#[derive(Clone)]
pub struct ToChangelogOperator {
    pub codes: Vec<OperationCode>,
    pub schema: SchemaRef,
}

impl Operator for ToChangelogOperator {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let code_of =
            |row| Some(self.codes.iter().find(|code| code.kind == chunk.row_kind(row))?.code.as_str());
        let has_code: BooleanArray = (0..chunk.len()).map(|row| Some(code_of(row).is_some())).collect();
        let codes = StringViewArray::from_iter_values((0..chunk.len()).filter_map(code_of));
        let inserts = Chunk { row_kinds: None, ..chunk }.filter(&has_code)?;
        if inserts.is_empty() {
            return Ok(());
        }
        let mut columns = inserts.batch.columns().to_vec();
        columns.insert(0, Arc::new(codes));
        out.emit(inserts.with_columns(&self.schema, columns)?)
    }
}

/// Gives each row the kind that its code stands for, and drops the column of codes. An unknown code fails the job.
#[derive(Clone)]
pub struct FromChangelogOperator {
    /// The index of the column of codes.
    pub column: usize,
    pub codes: Vec<OperationCode>,
    pub schema: SchemaRef,
}

impl FromChangelogOperator {
    fn kind_of(&self, code: Option<&str>) -> Result<RowKind> {
        if let Some(known) = self.codes.iter().find(|known| Some(known.code.as_str()) == code) {
            return Ok(known.kind);
        }
        let found = code.map_or("null".into(), |code| format!("'{code}'"));
        let known: Vec<&str> = self.codes.iter().map(|known| known.code.as_str()).collect();
        Err(Error::failed(format!("FROM_CHANGELOG: the operation {found} is none of {}", known.join(", ")))
            .help("add it to op_mapping, or leave such rows out of the input"))
    }
}

impl Operator for FromChangelogOperator {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let mut columns = chunk.batch.columns().to_vec();
        let codes = cast(&columns.remove(self.column), &DataType::Utf8View)?;
        let row_kinds =
            codes.as_string_view().iter().map(|code| self.kind_of(code)).collect::<Result<_>>()?;
        out.emit(Chunk { row_kinds: Some(row_kinds), ..chunk }.with_columns(&self.schema, columns)?)
    }
}

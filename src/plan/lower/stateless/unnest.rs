//! Lowers `UNNEST`.

use datafusion::common::NullHandling;
use datafusion::logical_expr::Unnest;

use crate::operator::unnest::UnnestOperator;
use crate::plan::OperatorSpec;
use crate::plan::lower::context::Lowering;
use crate::plan::lower::requirement::Requirement;
use crate::plan::lower::schema::batch_schema;
use crate::plan::lower::stream::{ColumnProperties, PlannedStream};
use crate::{Error, Result};

impl Lowering<'_> {
    pub fn lower_unnest(&mut self, node: &Unnest, requirement: Requirement) -> Result<PlannedStream> {
        let unsupported = || Error::unsupported("UNNEST of anything but one array or map").near("UNNEST");
        let column = match &node.list_type_columns[..] {
            [(column, list)] if list.depth == 1 && node.struct_type_columns.is_empty() => *column,
            _ => return Err(unsupported()),
        };
        let is_outer = match node.options.null_handling {
            NullHandling::Drop => false,
            NullHandling::PreserveAndExpandEmpty => true,
            NullHandling::Preserve => return Err(unsupported()),
        };
        let input = self.lower_rows_or_changes(&node.input, requirement)?;
        let schema = batch_schema(&node.schema);
        let mut columns = input.columns.clone();
        columns[column] = ColumnProperties::default();
        let detail = if is_outer { "keeping rows with no element" } else { "" };
        let operator = UnnestOperator { column, is_outer, schema: schema.clone() };
        let spec = OperatorSpec::from_prototype("unnest", detail, operator);
        Ok(PlannedStream { columns, ..self.chain_step(&input, spec, schema) })
    }
}

//! `UNNEST`.

use datafusion::common::NullHandling;
use datafusion::logical_expr as logical;

use super::stream::{ColumnProperties, PlannedStream, batch_schema};
use super::{Lowering, Requirement};
use crate::operator::unnest::UnnestOperator;
use crate::plan::OperatorSpec;
use crate::{Error, Result};

impl Lowering<'_> {
    pub(super) fn unnest(&mut self, node: &logical::Unnest) -> Result<PlannedStream> {
        let refused = || Error::unsupported("UNNEST of anything but one array or map").near("UNNEST");
        let column = match (&node.list_type_columns[..], &node.struct_type_columns[..]) {
            ([(column, list)], []) if list.depth == 1 => *column,
            _ => return Err(refused()),
        };
        let pads = match node.options.null_handling {
            NullHandling::Drop => false,
            NullHandling::PreserveAndExpandEmpty => true,
            NullHandling::Preserve => return Err(refused()),
        };
        let (input, schema) = (self.lower(&node.input, Requirement::ROWS)?, batch_schema(&node.schema));
        let mut columns = input.columns.clone();
        columns[column] = ColumnProperties::default();
        let detail = if pads { "keeping rows with no element" } else { "" };
        let recipe = OperatorSpec::from_prototype(
            "unnest",
            detail,
            UnnestOperator { column, is_outer: pads, schema: schema.clone() },
        );
        Ok(PlannedStream { columns, ..self.chain(&input, recipe, schema) })
    }
}

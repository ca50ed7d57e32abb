//! Lowers `TO_CHANGELOG` and `FROM_CHANGELOG`. As in Flink, their results have no time attribute.

use crate::operator::changelog::{FromChangelogOperator, ToChangelogOperator};
use crate::plan::OperatorSpec;
use crate::plan::logical::changelog::{ChangelogConversion, ChangelogConversionNode};
use crate::plan::lower::context::Lowering;
use crate::plan::lower::schema::batch_schema;
use crate::plan::lower::stream::PlannedStream;
use crate::{Error, Result};

impl Lowering<'_> {
    pub fn lower_changelog_conversion(&mut self, node: &ChangelogConversionNode) -> Result<PlannedStream> {
        let input = self.lower_rows(&node.input)?;
        let schema = batch_schema(&node.schema);
        let codes = node.codes.clone();
        let ChangelogConversion::FromCodes { column } = node.conversion else {
            let operator = ToChangelogOperator { codes, schema: schema.clone() };
            let spec = OperatorSpec::from_prototype("to changelog", node.describe_codes(), operator);
            return Ok(PlannedStream {
                updating: false,
                assignment: None,
                ..self.chain_step(&input, spec, schema)
            });
        };
        if input.updating {
            return Err(Error::invalid("the input of FROM_CHANGELOG is a changelog already")
                .near("FROM_CHANGELOG")
                .help("give it a table that only has inserts"));
        }
        let operator = FromChangelogOperator { column, codes, schema: schema.clone() };
        let spec = OperatorSpec::from_prototype("from changelog", node.describe_codes(), operator);
        let changes =
            PlannedStream { updating: true, assignment: None, ..self.chain_step(&input, spec, schema) };
        Ok(if self.is_streaming() { changes } else { self.materialize_changelog(&changes, "FROM_CHANGELOG") })
    }
}

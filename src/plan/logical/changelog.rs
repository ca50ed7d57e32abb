//! The logical node of `TO_CHANGELOG` and `FROM_CHANGELOG`.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::{DFSchema, DFSchemaRef, Result as DfResult};
use datafusion::logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNodeCore};

use super::extension::{all_column_names, equal_or_unordered, extension_plan};
use crate::Result;
pub use crate::operator::changelog::OperationCode;

/// A node that converts between a changelog and inserts with a column of operation codes.
///
/// It reads all the columns of its input, since those decide which updates there are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ChangelogConversionNode {
    pub input: LogicalPlan,
    pub conversion: ChangelogConversion,
    pub codes: Vec<OperationCode>,
    pub schema: DFSchemaRef,
}

/// Which way a [`ChangelogConversionNode`] converts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ChangelogConversion {
    /// Puts a column of codes, with this name, before those of the input.
    ToCodes { name: String },
    /// Reads and drops the input's column with this index.
    FromCodes { column: usize },
}

impl ChangelogConversionNode {
    pub fn plan(
        input: LogicalPlan,
        conversion: ChangelogConversion,
        codes: Vec<OperationCode>,
    ) -> Result<LogicalPlan> {
        Ok(extension_plan(Self::new(input, conversion, codes)?))
    }

    fn new(input: LogicalPlan, conversion: ChangelogConversion, codes: Vec<OperationCode>) -> DfResult<Self> {
        let mut fields: Vec<_> =
            input.schema().iter().map(|(table, field)| (table.cloned(), field.clone())).collect();
        match &conversion {
            ChangelogConversion::ToCodes { name } => {
                fields.insert(0, (None, Arc::new(Field::new(name, DataType::Utf8View, true))));
            }
            ChangelogConversion::FromCodes { column } => {
                fields.remove(*column);
            }
        }
        let schema = Arc::new(DFSchema::new_with_metadata(fields, Default::default())?);
        Ok(Self { input, conversion, codes, schema })
    }

    /// The codes, as in `c +I, d -D`. This text is part of plan fingerprints.
    pub fn describe_codes(&self) -> String {
        let codes: Vec<String> =
            self.codes.iter().map(|code| format!("{} {}", code.code, code.kind.symbol())).collect();
        codes.join(", ")
    }
}

impl PartialOrd for ChangelogConversionNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        equal_or_unordered(self, other)
    }
}

impl UserDefinedLogicalNodeCore for ChangelogConversionNode {
    fn name(&self) -> &str {
        match self.conversion {
            ChangelogConversion::ToCodes { .. } => "TO_CHANGELOG",
            ChangelogConversion::FromCodes { .. } => "FROM_CHANGELOG",
        }
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        all_column_names(&self.schema)
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.name(), self.describe_codes())
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> DfResult<Self> {
        Self::new(inputs.remove(0), self.conversion.clone(), self.codes.clone())
    }
}

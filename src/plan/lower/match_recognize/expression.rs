//! Compiles the conditions and measures of a `MATCH_RECOGNIZE`: each marker becomes an operand that the operator reads.

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, ExprSchemable, ident, lit};

use crate::operator::aggregate::AggregateCall;
use crate::operator::match_recognize::{MatchExprs, MatchOperand, VariableCondition};
use crate::plan::logical::match_recognize::{LogicalOffset, MatchReference};
use crate::plan::lower::expression::{
    column_index, compile_aggregate_calls, compile_exprs, compile_predicate,
};
use crate::plan::lower::schema::{batch_field, batch_schema, unqualified_schema};
use crate::{Error, Result};

/// The value that `column` has `rows_back` rows earlier in the same key, which is what `PREV` reads.
#[derive(Clone, PartialEq)]
pub struct EarlierValue {
    pub column: Expr,
    pub rows_back: u32,
}

impl EarlierValue {
    /// The distinct ones that `exprs` read.
    pub fn find_all(exprs: &[Expr]) -> Result<Vec<Self>> {
        let mut values = Vec::new();
        for expr in exprs {
            expr.apply(|node| {
                if let Some((MatchReference::Row { rows_back: rows_back @ 1.., .. }, column)) =
                    MatchReference::at_top_of(node)
                {
                    let value = Self { column: column.clone(), rows_back };
                    if !values.contains(&value) {
                        values.push(value);
                    }
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(values)
    }

    /// The name of the column that holds the value with this index.
    pub fn column_name(index: usize) -> String {
        format!("__earlier_{index}")
    }
}

/// Compiles the expressions of one `MATCH_RECOGNIZE`, and collects their aggregate calls.
pub struct MatchCompiler<'a> {
    /// The columns of the step's input, which has one for each of `earlier_values`.
    pub schema: &'a DFSchema,
    pub earlier_values: &'a [EarlierValue],
    pub aggregates: Vec<AggregateCall>,
}

impl MatchCompiler<'_> {
    pub fn compile_condition(&mut self, variable: usize, condition: &Expr) -> Result<VariableCondition> {
        let terms = split_conjunction(condition);
        let mut current_row_terms = Vec::new();
        for term in &terms {
            current_row_terms.extend(self.over_current_row(variable, term)?);
        }
        Ok(VariableCondition {
            reads_other_rows: current_row_terms.len() < terms.len(),
            current_row_terms: compile_predicate(
                &conjunction(current_row_terms).unwrap_or(lit(true)),
                self.schema,
            )?,
            whole: self.compile([condition])?,
        })
    }

    /// A term of the condition of `variable` over the input's columns, if it reads only the row that is tested.
    fn over_current_row(&self, variable: usize, term: &Expr) -> Result<Option<Expr>> {
        let mut reads_other_rows = false;
        let unmarked = term.clone().transform_down(|node| match MatchReference::at_top_of(&node) {
            Some((
                MatchReference::Row { variable: read, offset: LogicalOffset::Last(0), rows_back },
                column,
            )) if read.is_none_or(|read| read == variable) => {
                Ok(Transformed::yes(self.input_column(column, rows_back)))
            }
            marker => {
                reads_other_rows |= marker.is_some();
                Ok(Transformed::no(node))
            }
        })?;
        Ok(if reads_other_rows { None } else { Some(unmarked.data) })
    }

    /// The column of the input that has the value of `column` from `rows_back` rows earlier.
    fn input_column(&self, column: &Expr, rows_back: u32) -> Expr {
        let is_wanted = |value: &EarlierValue| value.column == *column && value.rows_back == rows_back;
        match self.earlier_values.iter().position(is_wanted) {
            Some(index) => ident(EarlierValue::column_name(index)),
            None => column.clone(),
        }
    }

    pub fn compile<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<MatchExprs> {
        let mut markers: Vec<Expr> = Vec::new();
        let mut over_operands = Vec::new();
        for expr in exprs {
            let replaced = expr.clone().transform_down(|node| {
                if MatchReference::at_top_of(&node).is_none() {
                    return Ok(Transformed::no(node));
                }
                let index = markers.iter().position(|marker| *marker == node).unwrap_or(markers.len());
                if index == markers.len() {
                    markers.push(node);
                }
                Ok(Transformed::yes(ident(operand_name(index))))
            })?;
            over_operands.push(replaced.data);
        }

        let mut operands = Vec::new();
        let mut fields = Vec::new();
        for (index, marker) in markers.iter().enumerate() {
            operands.push(self.compile_operand(marker)?);
            fields.push(batch_field(operand_name(index), marker.get_type(self.schema)?));
        }
        let schema = unqualified_schema(fields)?;
        Ok(MatchExprs {
            operands,
            operand_schema: batch_schema(&schema),
            exprs: compile_exprs(&over_operands, &schema)?,
        })
    }

    fn compile_operand(&mut self, marker: &Expr) -> Result<MatchOperand> {
        let malformed = || Error::internal("a pattern variable has lost its column");
        Ok(match MatchReference::at_top_of(marker).ok_or_else(malformed)? {
            (MatchReference::Row { variable, offset, rows_back }, column) => {
                let column =
                    column_index(&self.input_column(column, rows_back), self.schema).ok_or_else(malformed)?;
                MatchOperand::Column { variable, offset, column }
            }
            (MatchReference::Aggregate { variable }, call) => {
                self.aggregates.extend(compile_aggregate_calls([call], self.schema)?);
                MatchOperand::Aggregate { variable, call: self.aggregates.len() - 1 }
            }
            (MatchReference::Time, _) => MatchOperand::Time,
        })
    }
}

fn operand_name(index: usize) -> String {
    format!("__operand_{index}")
}

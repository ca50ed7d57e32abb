//! The logical node of `MATCH_RECOGNIZE`, and the markers by which its expressions refer to the rows of a match.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{DFSchema, DFSchemaRef, Result as DfResult};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, SortExpr, UserDefinedLogicalNodeCore, Volatility,
};

use super::extension::{all_column_names, equal_or_unordered, extension_plan};
pub use crate::operator::match_recognize::{LogicalOffset, PatternVariable, RowPattern, SkipStrategy};
use crate::plan::exprs::{all_columns, column_at};
use crate::{Error, Result};

/// The name of the node's last column, by which its rows can be put in one fixed order.
const MATCH_ORDER: &str = "$match_order";

/// Which rows of a match a column or an aggregate call reads. A `variable` of `None` stands for all of them.
///
/// In the node's expressions, each column and each aggregate call is the argument of such a marker. DataFusion takes
/// the marker for a function, and so types and simplifies these expressions as it does any others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MatchReference {
    /// A column of the row that lies `rows_back` rows of its key before the one at `offset`.
    Row { variable: Option<usize>, offset: LogicalOffset, rows_back: u32 },
    /// An aggregate call, whose own columns have no markers.
    Aggregate { variable: Option<usize> },
    /// `MATCH_ROWTIME()`, around the first sort key.
    Time,
}

impl MatchReference {
    /// The last row of `variable`, which in its own condition is the row that is tested.
    pub const fn last_row(variable: Option<usize>) -> Self {
        Self::Row { variable, offset: LogicalOffset::Last(0), rows_back: 0 }
    }

    /// Puts this marker around `operand`. `pattern` gives the variables their names.
    pub fn wrap(self, operand: Expr, pattern: &RowPattern) -> Expr {
        let name_of = |variable: Option<usize>| variable.map_or("*", |index| &pattern.variables[index].name);
        // Fingerprints hold these names.
        let name = match self {
            Self::Row { variable, offset, rows_back } => {
                let row = match offset {
                    LogicalOffset::Last(0) => name_of(variable).to_owned(),
                    LogicalOffset::Last(offset) => format!("last[{}, {offset}]", name_of(variable)),
                    LogicalOffset::First(offset) => format!("first[{}, {offset}]", name_of(variable)),
                };
                if rows_back == 0 { format!("row[{row}]") } else { format!("prev[{row}, {rows_back}]") }
            }
            Self::Aggregate { variable } => format!("rows[{}]", name_of(variable)),
            Self::Time => "match_rowtime".to_owned(),
        };
        let marker =
            MatchMarker { reference: self, name, signature: Signature::any(1, Volatility::Immutable) };
        ScalarUDF::from(marker).call(vec![operand])
    }

    /// The marker at the top of `expr`, if there is one, and what it is around.
    pub fn at_top_of(expr: &Expr) -> Option<(Self, &Expr)> {
        let Expr::ScalarFunction(call) = expr else { return None };
        let marker = call.func.inner().downcast_ref::<MatchMarker>()?;
        Some((marker.reference, call.args.first()?))
    }
}

/// A [`MatchReference`] as a DataFusion function of one argument. Lowering replaces its calls.
#[derive(Debug, PartialEq, Eq, Hash)]
struct MatchMarker {
    reference: MatchReference,
    name: String,
    signature: Signature,
}

impl ScalarUDFImpl for MatchMarker {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arg_types: &[DataType]) -> DfResult<DataType> {
        Ok(arg_types[0].clone())
    }

    /// The result is null where the row is missing, whatever its column allows.
    fn return_field_from_args(&self, args: ReturnFieldArgs) -> DfResult<FieldRef> {
        Ok(Arc::new(Field::new(&self.name, args.arg_fields[0].data_type().clone(), true)))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        Err(Error::internal("a row of a match was read outside MATCH_RECOGNIZE").into())
    }
}

/// The clauses of a `MATCH_RECOGNIZE`, over the columns of its input.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MatchClauses {
    pub partition_by: Vec<Expr>,
    /// Never empty.
    pub order_by: Vec<SortExpr>,
    pub pattern: RowPattern,
    /// The condition of each variable.
    pub conditions: Vec<Expr>,
    /// The name and the value of each column of the result: the keys, and then the measures.
    pub outputs: Vec<(String, Expr)>,
}

impl MatchClauses {
    fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let sort_keys = self.order_by.iter_mut().map(|key| &mut key.expr);
        let outputs = self.outputs.iter_mut().map(|(_, value)| value);
        self.partition_by.iter_mut().chain(sort_keys).chain(&mut self.conditions).chain(outputs)
    }
}

/// The first key of `order_by`, if it is an ascending timestamp. `WITHIN` and `MATCH_ROWTIME()` go by that time.
pub fn time_key<'a>(order_by: &'a [SortExpr], schema: &DFSchema) -> Option<&'a Expr> {
    let key = order_by.first()?;
    let is_time = key.asc && matches!(key.expr.get_type(schema), Ok(DataType::Timestamp(..)));
    is_time.then_some(&key.expr)
}

/// Emits one row for each match. Its last column is the match's time, or else the first sort key of its last row.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MatchNode {
    pub input: LogicalPlan,
    pub clauses: MatchClauses,
    schema: DFSchemaRef,
}

impl MatchNode {
    /// Builds the plan whose columns are the outputs of `clauses`, unqualified.
    pub fn plan(input: LogicalPlan, mut clauses: MatchClauses) -> Result<LogicalPlan> {
        let has_time = time_key(&clauses.order_by, input.schema()).is_some();
        let reference = if has_time { MatchReference::Time } else { MatchReference::last_row(None) };
        let order = reference.wrap(clauses.order_by[0].expr.clone(), &clauses.pattern);
        clauses.outputs.push((MATCH_ORDER.to_owned(), order));

        let node = extension_plan(Self::new(input, clauses)?);
        let mut columns = all_columns(node.schema());
        columns.pop();
        Ok(LogicalPlanBuilder::from(node).project(columns)?.build()?)
    }

    fn new(input: LogicalPlan, clauses: MatchClauses) -> DfResult<Self> {
        let mut fields = Vec::new();
        for (name, value) in &clauses.outputs {
            fields.push((None, Arc::new(Field::new(name, value.get_type(input.schema())?, true))));
        }
        let schema = Arc::new(DFSchema::new_with_metadata(fields, HashMap::new())?);
        Ok(Self { input, clauses, schema })
    }

    /// The keys that give the matches one fixed order, over the node's own columns. Only matches of one key can tie.
    pub(in crate::plan) fn result_order(&self) -> Vec<SortExpr> {
        let last_column = column_at(&self.schema, self.schema.fields().len() - 1);
        let mut keys = vec![self.clauses.order_by[0].with_expr(last_column)];
        keys.extend(
            (0..self.clauses.partition_by.len()).map(|key| column_at(&self.schema, key).sort(true, false)),
        );
        keys
    }
}

impl PartialOrd for MatchNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        equal_or_unordered(self, other)
    }
}

impl UserDefinedLogicalNodeCore for MatchNode {
    fn name(&self) -> &str {
        "MatchRecognize"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    /// The partition keys, the sort keys, the conditions, and then the outputs.
    fn expressions(&self) -> Vec<Expr> {
        self.clauses.clone().exprs_mut().map(std::mem::take).collect()
    }

    /// Stops every filter, since the node's columns are not those of its input.
    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        all_column_names(&self.schema)
    }

    /// The node needs no column but those that its expressions read.
    fn necessary_children_exprs(&self, _: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![Vec::new()])
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "MATCH_RECOGNIZE {}", self.clauses.pattern)
    }

    fn with_exprs_and_inputs(&self, exprs: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> DfResult<Self> {
        let mut clauses = self.clauses.clone();
        for (old_expr, new_expr) in clauses.exprs_mut().zip(exprs) {
            *old_expr = new_expr.unalias_nested().data;
        }
        Self::new(inputs.remove(0), clauses)
    }
}

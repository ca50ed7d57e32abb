//! Puts the rows of a join in the order of its inputs' rows.
//!
//! Each input whose columns the join emits is gathered and gets a sequence number. The join carries those numbers along,
//! and its output is sorted by them.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::JoinType;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection, ident, lit, when};

use super::sort_keys::ascending;
use crate::Result;
use crate::operator::join::InputSide;
use crate::operator::sequence::SequenceNumbers;
use crate::plan::exprs::all_columns;
use crate::plan::fingerprint::ComputationInput;
use crate::plan::logical::join::output_sides;
use crate::plan::lower::context::Lowering;
use crate::plan::lower::operator_specs::ROW_COUNT_SIGNATURE;
use crate::plan::lower::requirement::Requirement;
use crate::plan::lower::schema::{append_fields, batch_field, batch_schema, unqualified_schema};
use crate::plan::lower::stream::{ColumnProperties, PlannedStream};
use crate::plan::{OperatorSpec, Routing, StateRetention, StepNeeds};

/// The name of a column of sequence numbers in a batch.
pub const SEQUENCE_COLUMN: &str = "__sequence";

impl Lowering<'_> {
    /// Appends to `rows`, which are the lowered `plan`, a column that numbers them in arrival order.
    pub fn append_sequence_numbers(&mut self, rows: &PlannedStream, plan: &LogicalPlan) -> PlannedStream {
        let schema = append_fields(&rows.schema, [batch_field(SEQUENCE_COLUMN, DataType::Int64)]);
        let operator = SequenceNumbers::new(schema.clone());
        let spec = OperatorSpec::from_prototype("sequence numbers", "in arrival order", operator)
            .with_state(ROW_COUNT_SIGNATURE.into(), StateRetention::Bounded)
            .with_needs(StepNeeds::ARRIVAL_ORDER);
        let numbered = self.add_step(&[(rows, Routing::GATHER)], spec, schema);
        self.record_computation(numbered.step, ComputationInput::new(plan));
        let mut columns = rows.columns.clone();
        columns.push(ColumnProperties::default());
        PlannedStream { columns, assignment: rows.assignment, ..numbered }
    }

    /// Sorts a join's `rows` by the sequence numbers that follow its own columns, and drops those. For a window join,
    /// `window_ends` are the left and the right input's expressions for the window's end.
    pub fn sort_join_output(
        &mut self,
        node: &Join,
        rows: &PlannedStream,
        window_ends: Option<&[Expr; 2]>,
    ) -> Result<PlannedStream> {
        let sequence_names: Vec<String> =
            output_sides(node.join_type).iter().copied().map(sequence_name).collect();
        let sequence_fields = sequence_names.iter().map(|name| batch_field(name, DataType::Int64));
        let schema = node.schema.join(&unqualified_schema(sequence_fields)?)?;
        let keys = sequence_names.iter().map(|name| ascending(ident(name))).collect();
        let window_end = window_ends.map(|ends| output_window_end(node.join_type, ends)).transpose()?;

        let first_step = self.next_step_id();
        let sorted = self.add_row_order_step(rows, &schema, window_end, keys)?;
        self.record_computation(first_step, ComputationInput::stored(&LogicalPlan::Join(node.clone())));
        Ok(self.select_leading_columns(&sorted, batch_schema(&node.schema)))
    }

    /// Lowers an inner interval join in batch mode so that its rows are in the order of its inputs' rows.
    pub fn interval_join_in_input_order(
        &mut self,
        node: &Join,
        inputs: &[PlannedStream; 2],
    ) -> Result<PlannedStream> {
        let mut numbered_node = node.clone();
        numbered_node.left = with_sequence_placeholder(&node.left, InputSide::Left)?;
        numbered_node.right = with_sequence_placeholder(&node.right, InputSide::Right)?;
        numbered_node.schema = Arc::new(numbered_node.left.schema().join(numbered_node.right.schema())?);
        let [left, right] = inputs;
        let numbered_inputs = [
            self.append_sequence_numbers(left, &node.left),
            self.append_sequence_numbers(right, &node.right),
        ];
        let joined = self.streaming_join(&numbered_node, &numbered_inputs, Requirement::ROWS)?;

        // The left sequence number moves behind the right input's own columns.
        let mut columns: Vec<usize> = (0..joined.width()).collect();
        let left_sequence_column = columns.remove(left.width());
        columns.insert(columns.len() - 1, left_sequence_column);
        let schema = Arc::new(joined.schema.project(&columns)?);
        let rows = self.select_columns(&PlannedStream::new(joined.step, joined.schema), columns, schema);
        self.sort_join_output(node, &rows, None)
    }
}

/// The name by which logical expressions read the sequence numbers of one input.
fn sequence_name(side: InputSide) -> String {
    format!("{SEQUENCE_COLUMN}_{}", side.input_number())
}

/// `plan`, with a last column that stands for its sequence numbers.
fn with_sequence_placeholder(plan: &Arc<LogicalPlan>, side: InputSide) -> Result<Arc<LogicalPlan>> {
    let mut columns = all_columns(plan.schema());
    columns.push(lit(0_i64).alias(sequence_name(side)));
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(columns, plan.clone())?)))
}

/// The window's end in the output of a window join, taken from an input that the join has not padded.
fn output_window_end(join_type: JoinType, ends: &[Expr; 2]) -> Result<Expr> {
    let [left, right] = ends.clone();
    Ok(match join_type {
        JoinType::Full => when(left.clone().is_not_null(), left).otherwise(right)?,
        JoinType::Right => right,
        _ => ends[output_sides(join_type)[0]].clone(),
    })
}

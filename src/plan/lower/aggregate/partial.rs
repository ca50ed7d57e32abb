//! The first phase of an aggregate that no window bounds: the steps that emit partial states for the exchange.
//!
//! The merged calls form one branch of steps, and each list of `DISTINCT` calls forms another. All the branches emit
//! states of one common aggregation. See [`super::calls`] for the strategies.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::lit;
use datafusion::physical_expr::expressions::Literal;

use super::Grouping;
use super::calls::{CallsByStrategy, call_exprs, count_call};
use super::expiry::GroupExpiry;
use crate::Result;
use crate::operator::aggregate::retracting::RetractingPartial;
use crate::operator::aggregate::{Aggregation, LateRows, PartialAggregate};
use crate::operator::project::PhysicalExprRef;
use crate::plan::OperatorSpec;
use crate::plan::lower::context::Lowering;
use crate::plan::lower::describe::explain_exprs;
use crate::plan::lower::expression::{compile_aggregate_calls, physical_column};
use crate::plan::lower::operator_specs::project_spec;
use crate::plan::lower::stream::PlannedStream;

const PARTIAL_AGGREGATE_KIND: &str = "partial aggregate";

/// The detail of the steps that bring the branches together.
pub const ALL_STATES_DETAIL: &str = "the states of all calls";

/// What the first phase hands to the step that holds the groups.
pub struct PartialPhase<'a> {
    pub input: GroupedRows<'a>,
    pub calls: CallsByStrategy<'a>,
    /// The merged and the distinct calls. If the input is updating, a count of its rows comes first.
    pub aggregation: Arc<Aggregation>,
    /// One stream for each branch. Each emits partial states of `aggregation`.
    pub state_streams: Vec<PlannedStream>,
}

/// The rows that an aggregate groups, and their key.
pub struct GroupedRows<'a> {
    pub rows: PlannedStream,
    /// Names the columns of `rows`, other than those that grouping sets have appended.
    pub schema: &'a DFSchema,
    pub key: Vec<PhysicalExprRef>,
    pub key_types: Vec<DataType>,
    pub expiry: GroupExpiry,
}

/// A step that aggregates the append-only rows of each micro-batch by `key`, and emits partial states.
pub fn partial_aggregate_spec(
    detail: String,
    aggregation: Arc<Aggregation>,
    key: Vec<PhysicalExprRef>,
    late_rows: LateRows,
) -> OperatorSpec {
    OperatorSpec::new(PARTIAL_AGGREGATE_KIND, detail, move |_| {
        PartialAggregate::new(&aggregation, key.clone(), late_rows)
    })
}

impl Lowering<'_> {
    pub(super) fn partial_phase<'a>(
        &mut self,
        grouping: &Grouping<'a>,
        input: PlannedStream,
    ) -> Result<PartialPhase<'a>> {
        let node = grouping.node;
        let (rows, key) = self.prepare_grouping_keys(grouping, input)?;
        let input = GroupedRows {
            rows,
            schema: node.input.schema(),
            key,
            key_types: grouping.state_key_types(),
            expiry: self.group_expiry(grouping),
        };
        let calls = CallsByStrategy::new(&node.aggr_expr, input.schema, input.rows.updating)?;
        let key_width = input.key.len();

        let mut all_calls = Vec::new();
        if input.rows.updating {
            // A group is deleted when this count reaches zero.
            all_calls = compile_aggregate_calls([&count_call(lit(true), None)], input.schema)?;
        }
        all_calls.extend(compile_aggregate_calls(call_exprs(&calls.merged), input.schema)?);
        let merged = Aggregation::new(input.key_types.clone(), all_calls.clone());
        let mut branches =
            vec![self.add_partial_step(&input.rows, input.key.clone(), merged, grouping.detail())];

        for distinct_calls in &calls.distinct {
            let (values, plain_exprs) = self.distinct_values(&input, distinct_calls)?;
            self.record_computation(values.step, grouping.computation_input(call_exprs(distinct_calls)));
            let plain_calls =
                compile_aggregate_calls(&plain_exprs, &DFSchema::try_from(values.schema.clone())?)?;
            all_calls.extend(plain_calls.clone());
            let aggregation = Aggregation::new(input.key_types.clone(), plain_calls);
            let key = (0..key_width).map(physical_column).collect();
            let detail = format!("[{}]", explain_exprs(call_exprs(distinct_calls)));
            branches.push(self.add_partial_step(&values, key, aggregation, detail));
        }

        let aggregation = Arc::new(Aggregation::new(input.key_types.clone(), all_calls));
        let state_streams = self.pad_branches(branches, &aggregation, key_width)?;
        Ok(PartialPhase { input, calls, aggregation, state_streams })
    }

    /// Adds a step that emits the partial states of `aggregation`. They are append-only even if `rows` are not, since a
    /// retraction becomes a negative state.
    pub(super) fn add_partial_step(
        &mut self,
        rows: &PlannedStream,
        key: Vec<PhysicalExprRef>,
        aggregation: Aggregation,
        detail: String,
    ) -> PlannedStream {
        let state_schema = aggregation.state_schema().clone();
        let aggregation = Arc::new(aggregation);
        let spec = if rows.updating {
            OperatorSpec::new(PARTIAL_AGGREGATE_KIND, detail, move |_| {
                RetractingPartial::new(&aggregation, &key)
            })
        } else {
            partial_aggregate_spec(detail, aggregation, key, LateRows::Merge)
        };
        PlannedStream { updating: false, ..self.chain_step(rows, spec, state_schema) }
    }

    /// Widens each branch to the states of `aggregation`, with the state of no rows for the calls of the other branches.
    fn pad_branches(
        &mut self,
        branches: Vec<PlannedStream>,
        aggregation: &Aggregation,
        key_width: usize,
    ) -> Result<Vec<PlannedStream>> {
        if branches.len() == 1 {
            return Ok(branches);
        }
        let mut key_and_empty_states: Vec<PhysicalExprRef> = (0..key_width).map(physical_column).collect();
        for state in aggregation.empty_state()? {
            key_and_empty_states.push(Arc::new(Literal::new(ScalarValue::try_from_array(&state, 0)?)));
        }
        let schema = aggregation.state_schema();
        let mut padded = Vec::new();
        let mut next_state_column = key_width;
        for branch in branches {
            let mut projection = key_and_empty_states.clone();
            for branch_column in key_width..branch.width() {
                projection[next_state_column] = physical_column(branch_column);
                next_state_column += 1;
            }
            padded.push(self.chain_step(
                &branch,
                project_spec(ALL_STATES_DETAIL, projection, schema),
                schema.clone(),
            ));
        }
        Ok(padded)
    }
}

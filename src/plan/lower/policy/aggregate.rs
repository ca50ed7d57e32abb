//! Lowers an aggregate that groups by the firings of a policy window (`TUMBLE_BY` or `SLIDE_BY`). A firing is one
//! emission of a window's rows, and has its own `window_id`.
//!
//! If the other grouping keys are all partition keys of the window, then each firing is exactly one group. The window's
//! own step then computes the calls, and never emits the firing's rows.
//! Otherwise the rows are emitted, and each firing is aggregated by itself.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;

use super::firing::{FIRING_AGGREGATE_KIND, FiringIdKey, FiringInput};
use super::window::PreparedPolicyWindow;
use crate::Result;
use crate::operator::aggregate::LateRows;
use crate::operator::policy::{FiringAggregates, SegmentTreeAggregator, TwoStacksAggregator};
use crate::plan::logical::extension::as_extension;
use crate::plan::logical::policy::{PolicyWindowNode, WINDOW_ID};
use crate::plan::lower::aggregate::{Grouping, partial_aggregate_spec};
use crate::plan::lower::context::Lowering;
use crate::plan::lower::expression::{
    check_compilable, column_index, compile_aggregate_calls, look_through_projections, referenced_columns,
};
use crate::plan::lower::schema::{
    batch_field, batch_field_like, batch_schema, schema_from_fields, select_from_schema,
};
use crate::plan::lower::stream::PlannedStream;
use crate::plan::lower::time_role::TimeRole;

impl Lowering<'_> {
    /// `None` unless the aggregate groups by a policy window's `window_id`, and by no time window, and its input is
    /// append-only.
    pub fn try_firing_aggregate(
        &mut self,
        grouping: &Grouping,
        input: &PlannedStream,
    ) -> Result<Option<PlannedStream>> {
        let positions = &grouping.state_key_positions;
        let key_roles: Vec<TimeRole> =
            positions.iter().map(|position| grouping.key_roles[*position].after_firing()).collect();
        let Some(id_key) = FiringIdKey::find(&key_roles) else { return Ok(None) };
        let has_keys_in_node_order = positions.iter().copied().eq(0..positions.len());
        if input.updating || !has_keys_in_node_order {
            return Ok(None);
        }
        if let Some(stream) = self.try_aggregate_in_window_step(grouping)? {
            return Ok(Some(stream));
        }

        let aggregation = grouping.compile_aggregation()?;
        let (rows, key) = self.prepare_grouping_keys(grouping, input.clone())?;
        let is_contiguous = self.are_firings_contiguous(&rows, id_key.window);
        let partial_spec =
            partial_aggregate_spec(grouping.detail(), aggregation.clone(), key, LateRows::Merge);
        let states = self.chain_step(&rows, partial_spec, aggregation.state_schema().clone());

        let firings = FiringInput { rows: &states, id_column: id_key.position, is_contiguous };
        let result_schema = aggregation.result_schema().clone();
        let merge_states = move || aggregation.hash_aggregate();
        let results = self
            .add_per_firing_step(
                FIRING_AGGREGATE_KIND,
                grouping.detail(),
                firings,
                result_schema,
                merge_states,
            )
            .with_roles(key_roles);
        Ok(Some(self.cast_columns(&results, batch_schema(&grouping.node.schema))))
    }

    /// Has the window's own step compute the calls. `None` unless the grouping keys are only `window_id` and
    /// partition keys of the window.
    fn try_aggregate_in_window_step(&mut self, grouping: &Grouping) -> Result<Option<PlannedStream>> {
        let node = grouping.node;
        let exprs = grouping.state_keys().chain(&node.aggr_expr).cloned().collect();
        let (below, exprs) = look_through_projections(&node.input, exprs)?;
        let (keys, calls) = exprs.split_at(grouping.state_key_positions.len());
        let Some(window_node) = as_extension::<PolicyWindowNode>(below) else { return Ok(None) };
        let window = self.prepare_policy_window(window_node)?;

        // The step emits the window's partition keys, then `window_id`, then the results.
        let id_column = window.spec.user_columns;
        let window_key = &window.spec.key;
        let output_column = |key: &Expr| {
            let column = column_index(key, below.schema())?;
            // The id is tested first, because in `window_key` the same index can stand for a computed partition key.
            if column == id_column {
                Some(window_key.len())
            } else {
                window_key.iter().position(|key_column| *key_column == column)
            }
        };
        let key_columns: Option<Vec<usize>> = keys.iter().map(output_column).collect();
        let argument_columns = referenced_columns(calls, below.schema())?;
        let Some(mut output_columns) = key_columns else { return Ok(None) };
        // A row's state is computed once and serves all its firings, so no argument may differ between them.
        let differs_between_firings = argument_columns.contains(&id_column)
            || calls.iter().any(|call| call.is_volatile() || check_compilable(call).is_err());
        if grouping.sets.is_some() || differs_between_firings {
            return Ok(None);
        }

        let mut fields: Vec<_> =
            window_key.iter().map(|column| batch_field_like(window.input.schema.field(*column))).collect();
        fields.push(batch_field(WINDOW_ID, DataType::Int64));
        let first_result_column = fields.len();
        fields.extend(node.schema.fields()[keys.len()..].iter().map(|field| batch_field_like(field)));
        let argument_schema = select_from_schema(Vec::new(), below.schema(), &argument_columns)?;
        let aggregates = FiringAggregates {
            columns: argument_columns,
            calls: compile_aggregate_calls(calls, &argument_schema)?,
            schema: schema_from_fields(fields),
        };
        let results = self.add_aggregating_window_step(&window, aggregates, &node.aggr_expr);
        output_columns.extend(first_result_column..results.width());
        Ok(Some(self.select_columns(&results, output_columns, batch_schema(&node.schema))))
    }

    /// Adds a window step that computes `aggregates`: by the two-stacks algorithm if the window slides and every call
    /// allows it, and otherwise with a segment tree. `logical_calls` are for `EXPLAIN`.
    fn add_aggregating_window_step(
        &mut self,
        window: &PreparedPolicyWindow,
        aggregates: FiringAggregates,
        logical_calls: &[Expr],
    ) -> PlannedStream {
        let uses_two_stacks =
            window.spec.trigger.is_some() && aggregates.calls.iter().all(TwoStacksAggregator::supports);
        let schema = aggregates.schema.clone();
        let aggregates = Arc::new(aggregates);
        let results = if uses_two_stacks {
            let create_output = move || TwoStacksAggregator::new(aggregates.clone());
            self.add_policy_window_step(window, Some(logical_calls), schema, create_output)
        } else {
            let create_output = move || SegmentTreeAggregator::new(aggregates.clone());
            self.add_policy_window_step(window, Some(logical_calls), schema, create_output)
        };
        let step = results.step;
        let key_roles =
            (0..window.spec.key.len()).map(|position| TimeRole::FiringKey { window: step, position });
        results.with_roles(key_roles.chain([TimeRole::FiringId { window: step }]))
    }
}

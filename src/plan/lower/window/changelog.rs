//! Lowers a window table function over a changelog, for a step above that waits for the windows to close.
//!
//! Each change is assigned to windows as a row of its own, by its own time and watermark. When a window closes, the
//! rows that remain in it are emitted, so the step above has an append-only input.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::logical_expr::UserDefinedLogicalNodeCore;

use super::assign::input_needs;
use super::{TimeWindowInput, session_bound_fields};
use crate::Result;
use crate::operator::changelog::{AppendSign, RemainingRows};
use crate::operator::window::{SessionInput, SessionSpec, WindowAssignment, WindowSpec};
use crate::plan::fingerprint::ComputationInput;
use crate::plan::logical::window::{TimeWindowNode, WINDOW_BOUNDS};
use crate::plan::lower::context::Lowering;
use crate::plan::lower::describe::types_signature;
use crate::plan::lower::operator_specs::window_operator_spec;
use crate::plan::lower::schema::{append_fields, batch_field, batch_schema};
use crate::plan::lower::stream::PlannedStream;
use crate::plan::lower::time_role::TimeRole;
use crate::plan::{OperatorSpec, Routing, StepNeeds};

/// The changes of a changelog, as rows that only append and that end with their sign and their window's three bounds.
struct WindowedChanges {
    rows: PlannedStream,
    /// The columns by which the rows are partitioned already. `None` if they still have to be exchanged.
    partition_key: Option<Vec<usize>>,
}

impl Lowering<'_> {
    /// Emits the rows that remain in each window when it closes, with its bounds. `input` is updating.
    pub(super) fn remaining_rows_of_windows(
        &mut self,
        node: &TimeWindowNode,
        input: TimeWindowInput,
    ) -> Result<PlannedStream> {
        let windows = input.windows.clone();
        let input_width = input.stream.width();
        let is_input_ordered = input.stream.ordered;
        let sorting = self.try_add_window_sort_keys(node)?;
        let (stored_node, input) = match &sorting {
            Some(sorting) => (&sorting.node, self.lower_time_window_input(&sorting.node)?),
            None => (node, input),
        };
        let mut identity = input.stream.identity_columns();
        let WindowedChanges { rows, partition_key } = if node.kind.is_session() {
            self.changes_in_sessions(stored_node, input)?
        } else {
            self.changes_in_fixed_windows(stored_node, input)
        };
        let start_column = rows.width() - WINDOW_BOUNDS.len();
        let end_column = start_column + 1;
        identity.extend([start_column, end_column]);

        // A window's rows keep their order only in one partition. If nothing reads that order, they are spread.
        let keeps_order = partition_key.is_none() && self.order_requirements.are_windows_read_in_order(node);
        let (state_key, routing) = match partition_key {
            Some(key) => (key, Routing::Forward),
            None if keeps_order => (vec![end_column], Routing::Key(vec![end_column])),
            None => (identity.clone(), Routing::Key(identity.clone())),
        };
        let signature =
            format!("changes in {windows} by {state_key:?} keeping {}", types_signature(&rows.schema));
        let window_input = rows.window_input(&windows, end_column, state_key);
        let order = sorting.as_ref().map(|sorting| sorting.order.clone());
        let evaluator = RemainingRows { sign_column: start_column - 1, identity, order };
        let spec = window_operator_spec(
            "remaining rows",
            format!("of {windows}"),
            signature,
            window_input,
            move || Ok(evaluator.clone()),
        );
        let remaining = self.add_step(
            &[(&rows, routing)],
            spec.with_needs(StepNeeds::ARRIVAL_ORDER),
            rows.schema.clone(),
        );
        let parameters = node.expressions();
        self.record_computation(
            remaining.step,
            ComputationInput { parameters, ..ComputationInput::stored(&stored_node.input) },
        );

        let columns = (0..input_width).chain(start_column..rows.width()).collect();
        let output = self.select_columns(&remaining, columns, batch_schema(node.schema()));
        Ok(PlannedStream {
            ordered: is_input_ordered && keeps_order,
            assignment: Some(WindowAssignment::OpenWindows),
            ..output.with_roles(roles_with_bounds(input_width, &windows))
        })
    }

    fn changes_in_fixed_windows(&mut self, node: &TimeWindowNode, input: TimeWindowInput) -> WindowedChanges {
        let signed = self.append_sign(&input.stream, &input.windows);
        let schema = append_fields(&signed.schema, session_bound_fields(&input.windows));
        let input = TimeWindowInput { stream: signed, ..input };
        WindowedChanges {
            rows: self.assign_fixed_windows(node, input, WindowAssignment::OpenWindows, schema),
            partition_key: None,
        }
    }

    /// As in Flink, a session spans all its changes: a retraction neither shortens nor splits it.
    fn changes_in_sessions(
        &mut self,
        node: &TimeWindowNode,
        input: TimeWindowInput,
    ) -> Result<WindowedChanges> {
        let (keyed, key) = self.with_expr_columns(&input.stream, &node.partition_by, node.input.schema())?;
        let signed = self.append_sign(&keyed, &input.windows);
        let spec = SessionSpec {
            schema: append_fields(&signed.schema, session_bound_fields(&input.windows)),
            windows: input.windows,
            partition_key: key.clone(),
            input: SessionInput::Rows(input.time_column),
            emits_late_rows: false,
        };
        Ok(WindowedChanges {
            rows: self.add_session_step(node, &signed, spec, " of changes"),
            partition_key: Some(key),
        })
    }

    fn append_sign(&mut self, changes: &PlannedStream, windows: &WindowSpec) -> PlannedStream {
        let schema = append_fields(&changes.schema, [batch_field("adds", DataType::Boolean)]);
        let spec = OperatorSpec::from_prototype(
            "sign",
            "each change as a row",
            AppendSign { schema: schema.clone() },
        );
        let spec = spec.with_needs(input_needs(changes, windows));
        PlannedStream { updating: false, ..self.chain_step(changes, spec, schema) }
    }
}

/// The roles of `input_width` columns that have waited for their window, and of the bounds after them.
fn roles_with_bounds(input_width: usize, windows: &Arc<WindowSpec>) -> impl Iterator<Item = TimeRole> {
    let bounds = WINDOW_BOUNDS.map(|bound| TimeRole::window_bound(bound, windows));
    std::iter::repeat_n(TimeRole::Plain, input_width).chain(bounds)
}

//! The `row order` step, which gathers the rows of a node in one partition and sorts them as they become complete.

use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr};

use super::sort_keys::ascending;
use crate::Result;
use crate::operator::sort::TieBreak;
use crate::operator::window::{TimeDomain, WindowBound, WindowInput};
use crate::plan::exprs::column_at;
use crate::plan::fingerprint::ComputationInput;
use crate::plan::lower::context::Lowering;
use crate::plan::lower::describe::{explain_exprs, types_signature};
use crate::plan::lower::expression::{column_index, compile_sort_order};
use crate::plan::lower::operator_specs::{TemporalSortOptions, temporal_sort_spec, window_operator_spec};
use crate::plan::lower::stream::PlannedStream;
use crate::plan::{Routing, StateRetention};

const ROW_ORDER_KIND: &str = "row order";

impl Lowering<'_> {
    /// Sorts `rows`, which are the lowered `plan`, by the sort keys of its top node. Rows that are a changelog or have an
    /// order already are left as they are. `rank_limit` is the highest rank that is wanted.
    pub fn sort_node_output(
        &mut self,
        plan: &LogicalPlan,
        rank_limit: Option<usize>,
        rows: PlannedStream,
    ) -> Result<PlannedStream> {
        let keys = self.node_sort_keys(plan, rank_limit)?;
        if keys.is_empty() || rows.updating || rows.ordered {
            return Ok(rows);
        }
        let end_column = rows.roles().position(|role| role.windows_bounded_by(WindowBound::End).is_some());
        let window_end = end_column.map(|column| column_at(plan.schema(), column));
        let first_step = self.next_step_id();
        let sorted = self.add_row_order_step(&rows, plan.schema(), window_end, keys.clone())?;
        self.record_computation(
            first_step,
            ComputationInput { order: keys, ..ComputationInput::stored(plan) },
        );
        Ok(sorted)
    }

    /// Sorts `rows`, whose columns `schema` names, by `window_end` and then by `keys`.
    ///
    /// That happens as their windows close, else at the end of the input in batch mode, else as the watermark passes the
    /// first key. Rows that none of these completes are left as they are.
    pub(super) fn add_row_order_step(
        &mut self,
        rows: &PlannedStream,
        schema: &DFSchema,
        window_end: Option<Expr>,
        mut keys: Vec<SortExpr>,
    ) -> Result<PlannedStream> {
        if let Some(window_end) = window_end {
            keys.insert(0, ascending(window_end));
        }
        let detail = format!("by [{}]", explain_exprs(keys.iter().map(|key| &key.expr)));
        let order = compile_sort_order(&keys, schema, TieBreak::FirstToArrive)?;
        let first_key = &keys[0];
        let first_role = rows.expr_role(&first_key.expr, schema);

        let mut input = rows.clone();
        let spec = if first_key.asc
            && let Some(windows) = first_role.windows_bounded_by(WindowBound::End)
        {
            let (with_end, end_column) = self.with_expr_column(rows, &first_key.expr, schema)?;
            input = with_end;
            let window_input = input.window_input(windows, end_column, Vec::new());
            let signature = types_signature(&input.schema);
            window_operator_spec(ROW_ORDER_KIND, detail, signature, window_input, move || Ok(order.clone()))
        } else if !self.is_streaming() {
            let whole_input = WindowInput::global(Vec::new());
            let signature = types_signature(&input.schema);
            window_operator_spec(ROW_ORDER_KIND, detail, signature, whole_input, move || Ok(order.clone()))
        } else if first_role.domain() == Some(TimeDomain::EventTime)
            && let Some(time_column) = column_index(&first_key.expr, schema)
        {
            let options =
                TemporalSortOptions { key: Vec::new(), time_column: Some(time_column), waits_for_ties: true };
            temporal_sort_spec(ROW_ORDER_KIND, &detail, rows, options, order)?
                .with_state(types_signature(&input.schema), StateRetention::UntilWatermarkPasses)
        } else {
            return Ok(input);
        };
        let mut sorted = self.add_step(&[(&input, Routing::GATHER)], spec, input.schema.clone());
        sorted.columns = input.columns;
        Ok(self.select_columns(&sorted, (0..rows.width()).collect(), rows.schema.clone()))
    }
}

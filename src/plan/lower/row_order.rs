//! Gives one order to the rows of the nodes in [`super::sorted_nodes`].
//!
//! | Node | Its rows are ordered by their window's end, then by |
//! |---|---|
//! | Aggregate | The keys |
//! | Rank, `OVER` or sort | The `ORDER BY`, then the `PARTITION BY` |
//! | Join | The arrival of the left row, then that of the right |
//!
//! Rows that a watermark or the end of the input completes go through a sort right after the node. Other rows cannot,
//! so an updating aggregate that reads them gets their sort keys as columns, and sorts each group that changes. A policy
//! window takes such rows as they come, and so does any step after a join that neither windows nor the input's end bound.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, JoinType};
use datafusion::logical_expr::{self as logical, Expr, ExprSchemable, LogicalPlan, SortExpr, ident, lit};

use super::aggregate::Grouping;
use super::expression::{column_index, listed, stored};
use super::order::order;
use super::rank::{Ranking, last_wanted};
use super::sorted_nodes::{shown_sides, shows_row_order};
use super::stream::{PlannedStream, TimeRole, batch_schema, extended, holding};
use super::updating::identity;
use super::updating_rank::due;
use super::{Lowering, Requirement};
use crate::Result;
use crate::operator::rank::RankFunction;
use crate::operator::sequence::SequenceNumbers;
use crate::operator::sort::TieBreak;
use crate::operator::window::{TimeDomain, WindowBound, WindowInput, WindowOperator};
use crate::plan::fingerprint::ComputationInput;
use crate::plan::{OperatorSpec, Routing, StateRetention, StepNeeds};
use crate::settings::RuntimeMode;

/// An aggregate whose input has extra columns, by which each group's rows are to be sorted.
pub struct AggregateWithSortKeys {
    pub node: logical::Aggregate,
    pub row_order: Vec<SortExpr>,
}

fn ascending(expr: Expr) -> SortExpr {
    expr.sort(true, false)
}

fn column_at(names: &DFSchema, index: usize) -> Expr {
    Expr::from(names.qualified_field(index))
}

/// The different `OVER` clauses of a node, in the order in which they are computed. Each is given as the sort keys by
/// which it leaves the rows: its `ORDER BY`, then its `PARTITION BY`.
fn over_clauses(node: &logical::Window) -> Vec<Vec<SortExpr>> {
    let mut clauses = Vec::new();
    for call in &node.window_expr {
        if let Expr::WindowFunction(call) = call.clone().unalias_nested().data {
            let mut keys = call.params.order_by;
            keys.extend(call.params.partition_by.into_iter().map(ascending));
            if !clauses.contains(&keys) {
                clauses.push(keys);
            }
        }
    }
    clauses
}

/// Whether an expression over `rows` can have other values in another run.
fn varies(expr: &Expr, rows: &PlannedStream, names: &DFSchema) -> bool {
    expr.is_volatile()
        || matches!(rows.meaning(expr, names).role, TimeRole::ProcessingTime | TimeRole::Firing(_))
}

/// The sort keys by which rows with no arrival order break their ties, as in [`TieBreak::ByValue`].
fn by_value(rows: &PlannedStream, names: &DFSchema) -> impl Iterator<Item = SortExpr> {
    identity(rows).into_iter().map(|index| column_at(names, index).sort(true, true))
}

fn aggregate_sort_keys(node: &logical::Aggregate, input: &PlannedStream) -> Result<Vec<SortExpr>> {
    if node.group_expr.iter().any(|key| varies(key, input, node.input.schema())) {
        return Ok(Vec::new());
    }
    Ok((0..node.group_expr_len()?).map(|index| ascending(column_at(&node.schema, index))).collect())
}

/// `top` is the last rank that is wanted.
fn over_sort_keys(node: &logical::Window, input: &PlannedStream, top: Option<usize>) -> Vec<SortExpr> {
    let names = node.input.schema();
    let mut clauses = over_clauses(node);
    let mut keys = clauses.pop().unwrap_or_default();
    if keys.iter().any(|key| varies(&key.expr, input, names)) {
        return Vec::new();
    }
    // A deduplication that keeps the last row is ordered by ascending time too. It is known by its key's type, since a
    // column may be a time attribute in only one of the modes.
    if top == Some(1)
        && let Some(first) = keys.first_mut()
        && matches!(first.expr.get_type(names), Ok(DataType::Timestamp(..)))
    {
        first.asc = true;
    }
    if Ranking::of(node).is_some_and(|ranking| ranking.numbering == RankFunction::RowNumber) {
        keys.push(ascending(column_at(&node.schema, names.fields().len())));
    } else if !input.ordered || !clauses.is_empty() {
        keys.extend(by_value(input, names));
    }
    keys
}

fn order_by_sort_keys(node: &logical::Sort, input: &PlannedStream) -> Vec<SortExpr> {
    let names = node.input.schema();
    if node.expr.iter().any(|key| varies(&key.expr, input, names)) {
        return Vec::new();
    }
    let mut keys = node.expr.clone();
    if !input.ordered {
        keys.extend(by_value(input, names));
    }
    keys
}

/// `plan`, with a last column that stands for its sequence numbers.
fn with_sequence_column(plan: &Arc<LogicalPlan>, side: usize) -> Result<Arc<LogicalPlan>> {
    let mut columns: Vec<Expr> = plan.schema().iter().map(Expr::from).collect();
    columns.push(lit(0_i64).alias(sequence_name(side)));
    Ok(Arc::new(LogicalPlan::Projection(logical::Projection::try_new(columns, plan.clone())?)))
}

/// The name of the column that numbers the rows of a join's input.
fn sequence_name(side: usize) -> String {
    format!("__sequence_{side}")
}

impl Lowering<'_> {
    /// The sort keys of a node, in terms of its own columns. `top` is the last rank that is wanted. There are none if a
    /// key would differ from run to run, and none for a join, which [`Self::in_input_order`] sorts.
    fn sort_keys(&mut self, plan: &LogicalPlan, top: Option<usize>) -> Result<Vec<SortExpr>> {
        let mut keys = match plan {
            LogicalPlan::Aggregate(node) => {
                aggregate_sort_keys(node, &self.lower(&node.input, Requirement::ROWS)?)?
            }
            LogicalPlan::Window(node) => {
                over_sort_keys(node, &self.lower(&node.input, Requirement::ROWS)?, top)
            }
            LogicalPlan::Sort(node) => order_by_sort_keys(node, &self.lower(&node.input, Requirement::ROWS)?),
            _ => Vec::new(),
        };
        keys.retain(|key| !matches!(key.expr.get_type(plan.schema()), Ok(DataType::Null)));
        Ok(keys)
    }

    /// The rows of a node, sorted by its [sort keys](Self::sort_keys) if they only append and have no order yet.
    pub(super) fn in_key_order(
        &mut self,
        plan: &LogicalPlan,
        want: Requirement,
        rows: PlannedStream,
    ) -> Result<PlannedStream> {
        let keys = self.sort_keys(plan, want.top)?;
        if keys.is_empty() || rows.updating || rows.ordered {
            return Ok(rows);
        }
        let is_window_end = |index: &usize| rows.columns[*index].role.always(WindowBound::End).is_some();
        let window_end = (0..rows.columns.len()).find(is_window_end);
        let window_end = window_end.map(|index| column_at(plan.schema(), index));
        let first_step = self.drafts.len();
        let sorted = self.sorted(&rows, plan.schema(), window_end, keys.clone())?;
        self.record(first_step, ComputationInput { order: keys, ..ComputationInput::stored(plan) });
        Ok(sorted)
    }

    /// Sorts `rows` in one partition: as their windows close, else at the end in batch mode, else as the watermark
    /// passes the first key. Rows that have none of these are left as they are.
    fn sorted(
        &mut self,
        rows: &PlannedStream,
        names: &DFSchema,
        window_end: Option<Expr>,
        keys: Vec<SortExpr>,
    ) -> Result<PlannedStream> {
        const KIND: &str = "row order";
        let keys: Vec<SortExpr> = window_end.into_iter().map(ascending).chain(keys).collect();
        let detail = format!("by [{}]", listed(keys.iter().map(|key| &key.expr)));
        let order = order(&keys, names, TieBreak::FirstToArrive)?;
        let first_key = &keys[0];
        let role = rows.meaning(&first_key.expr, names).role;

        let mut input = rows.clone();
        let recipe = if let Some(windows) = role.always(WindowBound::End).filter(|_| first_key.asc) {
            let (with_end, end) = self.with_columns(rows, std::slice::from_ref(&first_key.expr), names)?;
            input = with_end;
            let side = input.side(windows, end[0], Vec::new());
            let (needs, lifetime) = holding(Some(windows));
            let build = move |_| Ok(WindowOperator::new(std::slice::from_ref(&side), order.clone()));
            OperatorSpec::new(KIND, detail, build)
                .with_state(stored(&input.schema), lifetime)
                .with_needs(needs)
        } else if self.mode == RuntimeMode::Batch {
            let build = move |_| Ok(WindowOperator::new(&[WindowInput::global(Vec::new())], order.clone()));
            OperatorSpec::new(KIND, detail, build)
                .with_state(stored(&input.schema), StateRetention::UntilInputEnds)
        } else if role.domain() == Some(TimeDomain::EventTime)
            && let Some(time) = column_index(&first_key.expr, names)
        {
            let recipe = due(KIND, &detail, rows, (&[], Some(time)), true, order)?;
            recipe.with_state(stored(&input.schema), StateRetention::UntilWatermarkPasses)
        } else {
            return Ok(input);
        };
        let step = self.step(&[(&input, Routing::Key(Vec::new()))], recipe, input.schema.clone());
        let sorted = PlannedStream { columns: input.columns, ..step };
        Ok(self.pick(&sorted, (0..rows.columns.len()).collect(), rows.schema.clone()))
    }

    /// An input of a join, with a last column that numbers its rows.
    pub(super) fn with_sequence_numbers(
        &mut self,
        rows: &PlannedStream,
        plan: &LogicalPlan,
    ) -> PlannedStream {
        let schema = extended(&rows.schema, [("__sequence".into(), DataType::Int64)]);
        let recipe = OperatorSpec::from_prototype(
            "sequence numbers",
            "in arrival order",
            SequenceNumbers::new(schema.clone()),
        )
        .with_state("a count of rows".into(), StateRetention::Bounded)
        .with_needs(StepNeeds::ARRIVAL_ORDER);
        let numbered = self.step(&[(rows, Routing::Key(Vec::new()))], recipe, schema);
        self.record(numbered.step, ComputationInput::new(plan));
        let mut columns = rows.columns.clone();
        columns.push(TimeRole::Plain.into());
        PlannedStream { columns, labelling: rows.labelling, ..numbered }
    }

    /// Sorts a join's `rows` by the sequence numbers that follow its own columns, and drops those. `window_ends` are
    /// the two sides' expressions if it is a window join.
    pub(super) fn in_input_order(
        &mut self,
        node: &logical::Join,
        rows: &PlannedStream,
        window_ends: Option<[Expr; 2]>,
    ) -> Result<PlannedStream> {
        let sides = shown_sides(node.join_type);
        let field = |side: &usize| (None, Arc::new(Field::new(sequence_name(*side), DataType::Int64, true)));
        let numbers = DFSchema::new_with_metadata(sides.iter().map(field).collect(), Default::default())?;
        let names = node.schema.join(&numbers)?;
        let keys = sides.iter().map(|side| ascending(ident(sequence_name(*side)))).collect();
        let window_end = window_ends.map(|[left, right]| match node.join_type {
            JoinType::Full => {
                let left_if_present = (Box::new(left.clone().is_not_null()), Box::new(left));
                Expr::Case(logical::Case::new(None, vec![left_if_present], Some(Box::new(right))))
            }
            JoinType::Right | JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => right,
            _ => left,
        });
        let first_step = self.drafts.len();
        let sorted = self.sorted(rows, &names, window_end, keys)?;
        self.record(first_step, ComputationInput::stored(&LogicalPlan::Join(node.clone())));
        Ok(self.pick(&sorted, (0..node.schema.fields().len()).collect(), batch_schema(&node.schema)))
    }

    /// An inner interval join in batch mode, whose rows are in the order of its inputs' rows.
    pub(super) fn interval_join_in_order(
        &mut self,
        node: &logical::Join,
        inputs: &[PlannedStream; 2],
    ) -> Result<PlannedStream> {
        let mut numbered = node.clone();
        numbered.left = with_sequence_column(&node.left, 0)?;
        numbered.right = with_sequence_column(&node.right, 1)?;
        numbered.schema = Arc::new(numbered.left.schema().join(numbered.right.schema())?);
        let left = self.with_sequence_numbers(&inputs[0], &node.left);
        let right = self.with_sequence_numbers(&inputs[1], &node.right);
        let joined = self.streaming_join(&numbered, [left, right], Requirement::ROWS)?;

        // The left number moves behind the right side's own columns.
        let mut columns: Vec<usize> = (0..joined.columns.len()).collect();
        let left_number = columns.remove(inputs[0].columns.len());
        columns.insert(columns.len() - 1, left_number);
        let schema = Arc::new(joined.schema.project(&columns)?);
        let rows = self.pick(&PlannedStream::new(joined.step, joined.schema), columns, schema);
        self.in_input_order(node, &rows, None)
    }

    /// Adds sort keys as columns to the input of an updating aggregate, so that it can sort each group itself. `None` if
    /// no call takes its rows in order, or if the input is sorted already or has no sort keys.
    pub(super) fn with_sort_keys(
        &mut self,
        node: &logical::Aggregate,
        input: &PlannedStream,
    ) -> Result<Option<AggregateWithSortKeys>> {
        if !node.aggr_expr.iter().any(shows_row_order) {
            return Ok(None);
        }
        let mut row_order = Vec::new();
        let widened = self.passing_sort_keys(&node.input, None, input.updating, &mut row_order)?;
        let Some(widened) = widened else { return Ok(None) };
        let mut node = node.clone();
        node.input = Arc::new(widened);
        Ok(Some(AggregateWithSortKeys { node, row_order }))
    }

    /// `plan` with more columns, which hold the sort keys of the nearest sorted node. They are added to `row_order`.
    fn passing_sort_keys(
        &mut self,
        plan: &LogicalPlan,
        top: Option<usize>,
        updating: bool,
        row_order: &mut Vec<SortExpr>,
    ) -> Result<Option<LogicalPlan>> {
        if self.sorted_nodes.contains(plan) {
            if !updating && !self.is_endless_distinct(plan)? {
                return Ok(None);
            }
            let mut columns: Vec<Expr> = plan.schema().iter().map(Expr::from).collect();
            for (number, key) in self.sort_keys(plan, top)?.into_iter().enumerate() {
                let name = format!("__sort_key_{number}");
                row_order.push(key.with_expr(ident(&name)));
                columns.push(key.expr.alias(name));
            }
            let projection = logical::Projection::try_new(columns, Arc::new(plan.clone()))?;
            return Ok((!row_order.is_empty()).then_some(LogicalPlan::Projection(projection)));
        }
        let top_below = match plan {
            LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => top,
            LogicalPlan::Filter(filter) => last_wanted(filter)?,
            LogicalPlan::Unnest(_) | LogicalPlan::Limit(_) => None,
            _ => return Ok(None),
        };
        let Some(input) = self.passing_sort_keys(plan.inputs()[0], top_below, updating, row_order)? else {
            return Ok(None);
        };
        let mut widened = plan.clone().map_children(|_| Ok(Transformed::yes(input.clone())))?.data;
        if let LogicalPlan::Projection(projection) = &mut widened {
            projection.expr.extend(row_order.iter().map(|key| key.expr.clone()));
        }
        Ok(Some(widened.recompute_schema()?))
    }

    /// Whether `plan` is a `DISTINCT` that no window bounds. Its rows append, but no watermark completes them.
    fn is_endless_distinct(&mut self, plan: &LogicalPlan) -> Result<bool> {
        let LogicalPlan::Aggregate(node) = plan else { return Ok(false) };
        let input = self.lower(&node.input, Requirement::ROWS)?;
        Ok(node.aggr_expr.is_empty() && !Grouping::new(node, &input)?.has_windows())
    }
}

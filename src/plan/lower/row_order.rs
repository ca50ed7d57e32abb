//! Gives one order to the rows of the nodes in [`super::sorted_nodes`].
//!
//! | Node | Its rows are ordered by their window's end, then by |
//! |---|---|
//! | Aggregate | The keys |
//! | Rank or `OVER` | The `ORDER BY`, then the `PARTITION BY` |
//! | Join | The arrival of the left row, then that of the right |
//!
//! Rows that are final when they are emitted go through a sort right after the node. Rows that update cannot, so
//! the aggregate that reads them gets their sort keys as columns, and sorts each group that changes.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, JoinType};
use datafusion::logical_expr::{self as logical, Expr, ExprSchemable, LogicalPlan, SortExpr, ident};

use super::aggregate::Grouping;
use super::expression::{column_index, listed, stored};
use super::order::order;
use super::rank::{Ranking, last_wanted};
use super::sorted_nodes::{shown_sides, shows_row_order};
use super::stream::{Role, Stream, batch_schema, extended, holding};
use super::updating_rank::due;
use super::{Lowering, Want};
use crate::Result;
use crate::operator::sequence::SequenceNumbers;
use crate::operator::sort::Ties;
use crate::operator::window::{Bound, Close, Domain, Side};
use crate::plan::fingerprint::StepInput;
use crate::plan::{Lifetime, Needs, Recipe, Routing};
use crate::settings::Mode;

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

/// The `ORDER BY` and `PARTITION BY` of the calls that are computed last, which leave the rows in their order.
fn last_over_clause(node: &logical::Window) -> Vec<SortExpr> {
    let mut clauses = Vec::new();
    for call in &node.window_expr {
        if let Expr::WindowFunction(call) = call.clone().unalias_nested().data {
            let clause = (call.params.order_by, call.params.partition_by);
            if !clauses.contains(&clause) {
                clauses.push(clause);
            }
        }
    }
    let (mut keys, partition_by) = clauses.pop().unwrap_or_default();
    keys.extend(partition_by.into_iter().map(ascending));
    keys
}

/// The name of the column that numbers the rows of a join's input.
fn sequence_name(side: usize) -> String {
    format!("__sequence_{side}")
}

impl Lowering<'_> {
    /// The sort keys of an aggregate, a rank or an `OVER`, in terms of its own columns. `top` is the last rank that
    /// is wanted. There are none if a key would differ from run to run.
    fn sort_keys(&mut self, plan: &LogicalPlan, top: Option<usize>) -> Result<Vec<SortExpr>> {
        let (LogicalPlan::Aggregate(logical::Aggregate { input, .. })
        | LogicalPlan::Window(logical::Window { input, .. })) = plan
        else {
            return Ok(Vec::new());
        };
        let rows = self.lower(input, Want::ROWS)?;
        let role = |expr: &Expr| rows.meaning(expr, input.schema()).role;
        let varies =
            |expr: &Expr| expr.is_volatile() || matches!(role(expr), Role::ProcessingTime | Role::Firing(_));
        let mut keys = Vec::new();
        match plan {
            LogicalPlan::Aggregate(node) if !node.group_expr.iter().any(varies) => {
                let columns = 0..node.group_expr_len()?;
                keys.extend(columns.map(|index| ascending(column_at(plan.schema(), index))));
            }
            LogicalPlan::Window(node) if !last_over_clause(node).iter().any(|key| varies(&key.expr)) => {
                keys = last_over_clause(node);
                // The latest rows of their keys follow each other from early to late.
                if top == Some(1)
                    && let Some(first) = keys.first_mut().filter(|key| role(&key.expr).domain().is_some())
                {
                    first.asc = true;
                }
                if Ranking::of(node).is_some() {
                    keys.push(ascending(column_at(plan.schema(), input.schema().fields().len())));
                }
            }
            _ => {}
        }
        keys.retain(|key| !matches!(key.expr.get_type(plan.schema()), Ok(DataType::Null)));
        Ok(keys)
    }

    /// The rows of an aggregate, a rank or an `OVER`, sorted if they are final.
    pub(super) fn in_key_order(&mut self, plan: &LogicalPlan, want: Want, rows: Stream) -> Result<Stream> {
        let keys = self.sort_keys(plan, want.top)?;
        if keys.is_empty() || rows.updating {
            return Ok(rows);
        }
        let is_window_end = |index: &usize| rows.columns[*index].role.always(Bound::End).is_some();
        let window_end = (0..rows.columns.len()).find(is_window_end);
        let window_end = window_end.map(|index| column_at(plan.schema(), index));
        let first_step = self.drafts.len();
        let sorted = self.sorted(&rows, plan.schema(), window_end, keys.clone())?;
        self.record(first_step, StepInput { order: keys, ..StepInput::stored(plan) });
        Ok(sorted)
    }

    /// Sorts `rows` in one partition: as their windows close, else at the end in batch mode, else as the watermark
    /// passes the first key. Rows that have none of these are left as they are.
    fn sorted(
        &mut self,
        rows: &Stream,
        names: &DFSchema,
        window_end: Option<Expr>,
        keys: Vec<SortExpr>,
    ) -> Result<Stream> {
        const KIND: &str = "row order";
        let keys: Vec<SortExpr> = window_end.into_iter().map(ascending).chain(keys).collect();
        let detail = format!("by [{}]", listed(keys.iter().map(|key| &key.expr)));
        let order = order(&keys, names, Ties::FirstToArrive)?;
        let first_key = &keys[0];
        let role = rows.meaning(&first_key.expr, names).role;

        let mut input = rows.clone();
        let recipe = if let Some(windows) = role.always(Bound::End).filter(|_| first_key.asc) {
            let (with_end, end) = self.with_columns(rows, std::slice::from_ref(&first_key.expr), names)?;
            input = with_end;
            let side = input.side(windows, end[0], Vec::new());
            let (needs, lifetime) = holding(Some(windows));
            let build = move |_| Ok(Close::new(std::slice::from_ref(&side), order.clone()));
            Recipe::new(KIND, detail, build).keeping(stored(&input.schema), lifetime).needing(needs)
        } else if self.mode == Mode::Batch {
            let build = move |_| Ok(Close::new(&[Side::whole(Vec::new())], order.clone()));
            Recipe::new(KIND, detail, build).keeping(stored(&input.schema), Lifetime::UntilInputEnds)
        } else if role.domain() == Some(Domain::EventTime)
            && let Some(time) = column_index(&first_key.expr, names)
        {
            let recipe = due(KIND, &detail, rows, (&[], Some(time)), true, order)?;
            recipe.keeping(stored(&input.schema), Lifetime::UntilWatermarkPasses)
        } else {
            return Ok(input);
        };
        let step = self.step(&[(&input, Routing::Key(Vec::new()))], recipe, input.schema.clone());
        let sorted = Stream { columns: input.columns, ..step };
        Ok(self.pick(&sorted, (0..rows.columns.len()).collect(), rows.schema.clone()))
    }

    /// An input of a join, with a last column that numbers its rows.
    pub(super) fn with_sequence_numbers(&mut self, rows: &Stream, plan: &LogicalPlan) -> Stream {
        let schema = extended(&rows.schema, [("__sequence".into(), DataType::Int64)]);
        let recipe = Recipe::of("sequence numbers", "in arrival order", SequenceNumbers::new(schema.clone()))
            .keeping("a count of rows".into(), Lifetime::Bounded)
            .needing(Needs::ARRIVAL_ORDER);
        let numbered = self.step(&[(rows, Routing::Key(Vec::new()))], recipe, schema);
        self.record(numbered.step, StepInput::new(plan));
        let mut columns = rows.columns.clone();
        columns.push(Role::Plain.into());
        Stream { columns, labelling: rows.labelling, ..numbered }
    }

    /// Sorts a join's `rows` by the sequence numbers that follow its own columns, and drops those. `window_ends` are
    /// the two sides' expressions if it is a window join.
    pub(super) fn in_input_order(
        &mut self,
        node: &logical::Join,
        rows: &Stream,
        window_ends: Option<[Expr; 2]>,
    ) -> Result<Stream> {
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
        self.record(first_step, StepInput::stored(&LogicalPlan::Join(node.clone())));
        Ok(self.pick(&sorted, (0..node.schema.fields().len()).collect(), batch_schema(&node.schema)))
    }

    /// For an updating aggregate that reads in order the rows of a node that [`Self::in_key_order`] cannot sort.
    pub(super) fn with_sort_keys(
        &mut self,
        node: &logical::Aggregate,
        input: &Stream,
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
        let top_below = match plan {
            LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => top,
            LogicalPlan::Filter(filter) => last_wanted(filter)?,
            LogicalPlan::Unnest(_) => None,
            _ if self.sorted_nodes.contains(plan) && (updating || self.is_endless_distinct(plan)?) => {
                let mut columns: Vec<Expr> = plan.schema().iter().map(Expr::from).collect();
                for (number, key) in self.sort_keys(plan, top)?.into_iter().enumerate() {
                    let name = format!("__sort_key_{number}");
                    row_order.push(key.with_expr(ident(&name)));
                    columns.push(key.expr.alias(name));
                }
                let projection = logical::Projection::try_new(columns, Arc::new(plan.clone()))?;
                return Ok((!row_order.is_empty()).then_some(LogicalPlan::Projection(projection)));
            }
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
        let input = self.lower(&node.input, Want::ROWS)?;
        Ok(node.aggr_expr.is_empty() && !Grouping::new(node, &input)?.has_windows())
    }
}

//! Finds the aggregates, ranks, `OVER`s, sorts and joins whose rows a later step takes in order.
//!
//! Such a node emits its rows from several partitions, in an order that depends on the parallelism, on where
//! micro-batches end and on what has spilled. `FIRST_VALUE`, `LISTAGG` or a policy window would show that order in
//! its result, so [`super::row_order`] sorts the rows first.
//!
//! It also finds the joins whose order a later step reads, which batch mode may run as lookups.

use datafusion::common::JoinType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{
    self as logical, Expr, LogicalPlan, WindowFrameUnits, WindowFunctionDefinition,
};

use super::expression::beneath_projections;
use crate::plan::JobOutput;
use crate::plan::logical::policy::PolicyWindowNode;
use crate::plan::logical::temporal::as_join;
use crate::plan::optimize::{ComputedOnce, SUBQUERY_VALUE};
use crate::{Result, function};

/// The nodes of a job whose rows a later step takes in order.
#[derive(Default)]
pub struct OrderRequirements {
    /// The nodes whose rows must be sorted.
    sorted: Vec<LogicalPlan>,
    /// The joins whose order can show in a result. A join under a step that only [breaks ties](breaks_ties) is not among
    /// `sorted`, since that step goes by value if the rows have no arrival order.
    joins_read_in_order: Vec<logical::Join>,
}

impl OrderRequirements {
    pub fn of(outputs: &[JobOutput]) -> Result<Self> {
        let mut nodes = Self::default();
        for output in outputs {
            nodes.add_for_readers_in(&output.query)?;
        }
        Ok(nodes)
    }

    pub fn contains(&self, node: &LogicalPlan) -> bool {
        self.sorted.contains(node)
    }

    /// Whether the order of a join's rows can show in a result.
    pub fn is_read_in_order(&self, join: &logical::Join) -> bool {
        self.joins_read_in_order.contains(join)
    }

    fn add_for_readers_in(&mut self, plan: &LogicalPlan) -> Result<()> {
        plan.apply(|node| {
            if let Some(shared) = shared_plan(node) {
                self.add_for_readers_in(shared)?;
            } else if reads_in_order(node) {
                self.add_nearest(node.inputs()[0]);
            } else if breaks_ties(node)? {
                self.add_nearest_join(node.inputs()[0]);
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(())
    }

    /// Adds the nodes at or below `plan` that decide the order of its rows.
    fn add_nearest(&mut self, plan: &LogicalPlan) {
        self.joins_read_in_order.extend(as_join(plan).cloned());
        match plan {
            LogicalPlan::Aggregate(_) => self.sorted.push(plan.clone()),
            LogicalPlan::Window(_) | LogicalPlan::Sort(_) => {
                self.sorted.push(plan.clone());
                self.add_nearest_join(plan.inputs()[0]);
            }
            LogicalPlan::Join(join) => {
                self.sorted.push(plan.clone());
                for side in shown_sides(join.join_type) {
                    self.add_nearest(plan.inputs()[*side]);
                }
            }
            _ => {
                for input in plan.inputs().into_iter().chain(shared_plan(plan)) {
                    self.add_nearest(input);
                }
            }
        }
    }

    /// Adds the join at or below `plan` whose rows reach the top of `plan` in their order, if there is one. No
    /// arrival order passes an aggregate, an `OVER`, a union or a second join.
    fn add_nearest_join(&mut self, plan: &LogicalPlan) {
        if let Some(join) = as_join(plan) {
            self.joins_read_in_order.push(join.clone());
        } else if !matches!(plan, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) | LogicalPlan::Union(_))
        {
            for input in plan.inputs().into_iter().chain(shared_plan(plan)) {
                self.add_nearest_join(input);
            }
        }
    }
}

/// The inputs whose columns a join emits. The left is 0.
pub fn shown_sides(kind: JoinType) -> &'static [usize] {
    match kind {
        JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => &[0],
        JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => &[1],
        JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full => &[0, 1],
    }
}

/// The plan inside a [`ComputedOnce`], which does not list it as an input.
fn shared_plan(node: &LogicalPlan) -> Option<&LogicalPlan> {
    let LogicalPlan::Extension(extension) = node else { return None };
    Some(&extension.node.as_any().downcast_ref::<ComputedOnce>()?.plan)
}

fn reads_in_order(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::Aggregate(aggregate) => aggregate.aggr_expr.iter().any(shows_row_order),
        LogicalPlan::Extension(extension) => extension.node.as_any().is::<PolicyWindowNode>(),
        _ => false,
    }
}

/// Whether the result of a node depends on the order of rows that its `ORDER BY` leaves equal.
fn breaks_ties(node: &LogicalPlan) -> Result<bool> {
    Ok(match node {
        LogicalPlan::Window(window) => window.window_expr.iter().any(tells_peers_apart),
        LogicalPlan::Limit(limit) => {
            let (input, _) = beneath_projections(&limit.input, Vec::new())?;
            matches!(input, LogicalPlan::Sort(_))
        }
        _ => false,
    })
}

/// Whether a call with `OVER` depends on the order of peers, which are rows with equal sort keys.
fn tells_peers_apart(call: &Expr) -> bool {
    let Expr::WindowFunction(call) = call.clone().unalias_nested().data else { return false };
    match &call.fun {
        WindowFunctionDefinition::WindowUDF(function) => {
            !matches!(function.name(), "rank" | "dense_rank" | "percent_rank" | "cume_dist")
        }
        WindowFunctionDefinition::AggregateUDF(aggregate) => {
            let counts_rows = call.params.window_frame.units == WindowFrameUnits::Rows;
            function::depends_on_order(aggregate) || counts_rows && !call.params.order_by.is_empty()
        }
    }
}

/// Whether the result of an aggregate call can change with the order of its rows. A call with its own `ORDER BY` does not
/// count, although its ties between nested values stay in no fixed order.
pub fn shows_row_order(call: &Expr) -> bool {
    match call {
        // A scalar subquery's value is read only where it has one row.
        Expr::Alias(alias) => alias.name != SUBQUERY_VALUE && shows_row_order(&alias.expr),
        Expr::AggregateFunction(call) => {
            function::depends_on_order(&call.func) && call.params.order_by.is_empty()
        }
        _ => false,
    }
}

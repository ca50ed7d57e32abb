//! Turns subqueries into joins.
//!
//! DataFusion's rules pull a subquery's correlated conditions up into a join. That gives the cheapest plan,
//! but is right only for the shapes that [`pull_up`] lists, and only those are left to them. Any other
//! subquery is computed once for each distinct value of the outer columns that it reads
//! ([`dependent_join`]), and its result is joined to the outer rows ([`outer_rows`]).
//!
//! Subqueries are taken from the outside in. So when a nested one has its turn, everything that it reads
//! of enclosing queries is a column of its own node's input.

mod computed_once;
mod dependent_join;
mod no_rows;
mod outer_rows;
mod pull_up;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinConstraint, JoinType, NullEquality, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, Join, LogicalPlan, Projection, lit};

pub use self::computed_once::ComputedOnce;
use self::outer_rows::OuterRows;
use super::simplify::Simplify;
use super::unknowns;
use crate::Error;
use crate::function::can_fail;
use crate::function::subquery::{
    as_subquery, contains_subquery, has_subquery, outer_columns, rewrite_expressions, rewrite_subquery,
};
use crate::settings::Settings;

/// Replaces each subquery that DataFusion would refuse or get wrong. It takes an analyzed plan.
pub fn decorrelate(plan: LogicalPlan, settings: &Settings) -> Result<LogicalPlan> {
    let mut decorrelator = Decorrelator { settings: settings.clone(), name_count: 0 };
    decorrelator.plan(unknowns::spell_out_nested(plan)?)
}

struct Decorrelator {
    settings: Settings,
    /// How many names of columns and relations it has made up.
    name_count: usize,
}

impl Decorrelator {
    fn new_name(&mut self, stem: &str) -> String {
        self.name_count += 1;
        format!("__{stem}_{}", self.name_count)
    }

    fn plan(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up(|node| {
            if has_subquery(&node)? {
                self.node(node).map(Transformed::yes)
            } else {
                Ok(Transformed::no(node))
            }
        });
        Ok(rewritten?.data)
    }

    fn node(&mut self, node: LogicalPlan) -> Result<LogicalPlan> {
        if pull_up::is_right_for_node(&node, Simplify::of(&self.settings)) {
            return rewrite_expressions(node, |expr| rewrite_subquery(expr, |plan| self.plan(plan)));
        }
        let schema = node.schema().clone();
        let rewritten = match node {
            LogicalPlan::Filter(filter) => self.filter(filter)?,
            LogicalPlan::Join(join) => self.join(join)?,
            LogicalPlan::Projection(_)
            | LogicalPlan::Aggregate(_)
            | LogicalPlan::Window(_)
            | LogicalPlan::Sort(_) => self.node_with_one_input(node)?,
            LogicalPlan::Values(_) => {
                return refuse("a subquery in VALUES", "write SELECT in place of VALUES");
            }
            _ => return refuse("a subquery in this place", "write it as a join"),
        };
        if rewritten.schema().fields().len() == schema.fields().len() {
            return Ok(rewritten);
        }
        project(rewritten, columns_of(&schema))
    }

    /// The terms before the first subquery that needs a dependent join are applied first, since they may
    /// guard it. So are later terms that cannot fail. Both leave fewer outer values to compute it for.
    fn filter(&mut self, filter: Filter) -> Result<LogicalPlan> {
        let mut early = Vec::new();
        let mut late = Vec::new();
        for term in split_conjunction_owned(filter.predicate) {
            let is_early = if late.is_empty() {
                pull_up::is_right_for_term(&term, &filter.input, Simplify::of(&self.settings))
            } else {
                !contains_subquery(&term) && !can_fail(&term, filter.input.schema())
            };
            if is_early {
                early.push(term);
            } else {
                late.push(term);
            }
        }
        let input = self.filtered(Arc::unwrap_or_clone(filter.input), early)?;
        let mut rows = OuterRows::new(input, &self.settings)?;
        let mut remaining = Vec::new();
        for term in late {
            remaining.extend(rows.require(term, self)?);
        }
        self.filtered(rows.into_plan(), remaining)
    }

    /// A filter of these terms, if there are any, with its subqueries decorrelated.
    fn filtered(&mut self, input: LogicalPlan, terms: Vec<Expr>) -> Result<LogicalPlan> {
        let Some(predicate) = conjunction(terms) else { return Ok(input) };
        let predicate = unknowns::spell_out_condition(predicate)?;
        self.node(LogicalPlan::Filter(Filter::try_new(predicate, Arc::new(input))?))
    }

    fn node_with_one_input(&mut self, node: LogicalPlan) -> Result<LogicalPlan> {
        let mut rows = OuterRows::new(node.inputs()[0].clone(), &self.settings)?;
        let node = rewrite_expressions(node, |expr| rows.value_of(expr, self))?;
        let input = rows.into_plan();
        node.map_children(|_| Ok(Transformed::yes(input.clone())))?.data.recompute_schema()
    }

    /// Moves the subqueries of a join's condition to one of its inputs, or above it.
    fn join(&mut self, join: Join) -> Result<LogicalPlan> {
        use JoinType::{Inner, Left, LeftAnti, LeftSemi, Right, RightAnti, RightSemi};
        let can_filter_left = matches!(join.join_type, Inner | Right | RightAnti | LeftSemi | RightSemi);
        let can_filter_right = matches!(join.join_type, Inner | Left | LeftAnti | LeftSemi | RightSemi);
        let mut left_terms = Vec::new();
        let mut right_terms = Vec::new();
        let mut terms_above = Vec::new();
        let mut own_terms = Vec::new();
        for term in join.filter.iter().flat_map(split_conjunction).cloned() {
            if !contains_subquery(&term) {
                own_terms.push(term);
            } else if can_filter_left && reads_only(&term, join.left.schema())? {
                left_terms.push(term);
            } else if can_filter_right && reads_only(&term, join.right.schema())? {
                right_terms.push(term);
            } else if join.join_type == Inner {
                terms_above.push(term);
            } else {
                own_terms.push(term);
            }
        }
        let mut left = self.filtered(Arc::unwrap_or_clone(join.left), left_terms)?;
        let mut right = self.filtered(Arc::unwrap_or_clone(join.right), right_terms)?;
        let mut condition = conjunction(own_terms).unwrap_or(lit(true));
        for side in [&mut left, &mut right] {
            condition = self.compute_on_side(condition, side)?;
        }
        if contains_subquery(&condition) {
            return refuse(
                "in the condition of an outer, semi or anti join, a subquery that reads both sides",
                "move it to WHERE, or write it as a join",
            );
        }
        let join = Join { left: Arc::new(left), right: Arc::new(right), filter: Some(condition), ..join };
        self.filtered(LogicalPlan::Join(join).recompute_schema()?, terms_above)
    }

    /// Joins to `side` the subqueries of `condition` that read nothing else.
    fn compute_on_side(&mut self, condition: Expr, side: &mut LogicalPlan) -> Result<Expr> {
        let rewritten = condition.transform_up(|expr| {
            if as_subquery(&expr).is_none() || !reads_only(&expr, side.schema())? {
                return Ok(Transformed::no(expr));
            }
            let mut rows = OuterRows::new(side.clone(), &self.settings)?;
            let value = rows.value_of(expr, self)?;
            *side = rows.into_plan();
            Ok(Transformed::yes(value))
        });
        Ok(rewritten?.data)
    }
}

/// Whether `schema` has every column that `expr` or its subqueries read.
fn reads_only(expr: &Expr, schema: &DFSchema) -> Result<bool> {
    let mut read: Vec<Column> = expr.column_refs().into_iter().cloned().collect();
    expr.apply(|part| {
        if let Some(subquery) = as_subquery(part) {
            read.extend(outer_columns(&subquery.subquery)?);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(read.iter().all(|column| schema.has_column(column)))
}

fn refuse<T>(construct: &str, remedy: &str) -> Result<T> {
    Err(Error::unsupported(construct).help(remedy).into())
}

fn columns_of(schema: &DFSchema) -> Vec<Expr> {
    schema.iter().map(Expr::from).collect()
}

fn project(input: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(input))?))
}

fn join_on(left: LogicalPlan, right: LogicalPlan, kind: JoinType, terms: Vec<Expr>) -> Result<LogicalPlan> {
    let join = Join::try_new(
        Arc::new(left),
        Arc::new(right),
        Vec::new(),
        Some(conjunction(terms).unwrap_or(lit(true))),
        kind,
        JoinConstraint::On,
        NullEquality::NullEqualsNothing,
        false,
    );
    Ok(LogicalPlan::Join(join?))
}

//! Filter push-down. DataFusion's rule does the moving, and never sees the terms that must stay where they are.
//!
//! A term is one operand of a filter's `AND`.
//!
//! | A term that | Does not move |
//! |---|---|
//! | reads no column | below a streaming node, or an aggregate that emits a row for no input |
//! | draws a random value | below a node that merges or repeats rows |
//! | reads a computed column many times | below the projection that computes it |
//! | can fail | below a node that may remove rows, or ahead of a term that stays |

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, JoinType, NullHandling, Result, ScalarValue};
use datafusion::logical_expr::utils::{
    conjunction, merge_schema, split_conjunction, split_conjunction_owned,
};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, Filter, Join, LogicalPlan, Operator, binary_expr, lit,
};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::Error;
use crate::function::{CURRENT_WATERMARK, any_subexpression, can_fail_under, is_random};

/// The most operations that a term may come to repeat by moving below one projection.
const MAX_REPEATED_OPERATIONS: usize = 24;

/// The rule that moves each filter's terms one node down, as far as the table above allows.
#[derive(Debug)]
pub struct PushFilters {
    /// Lifts the restriction on terms that can fail, as plan version 1 requires.
    pub ignores_guards: bool,
    /// Whether a term stays above a projection whose expressions it would repeat too often.
    pub limits_growth: bool,
}

impl OptimizerRule for PushFilters {
    fn name(&self) -> &str {
        "push_filters"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let FilteredNode { terms, input } = FilteredNode::from_plan(&plan);
        let pushed = match input {
            LogicalPlan::Join(join) if !terms.is_empty() || join.filter.is_some() => {
                self.push_into_join(terms, join, config)?
            }
            _ if terms.is_empty() => return Ok(Transformed::no(plan)),
            // A streaming node stops a term by naming its columns, which does not stop a term that has none.
            LogicalPlan::Extension(_) if !terms.iter().all(Expr::any_column_refs) => {
                return Ok(Transformed::no(plan));
            }
            input => self.push_below(terms, input, config)?,
        };
        Ok(Transformed::yes(pushed))
    }
}

impl PushFilters {
    /// Moves `terms` below `input`, which is not a join.
    fn push_below(
        &self,
        terms: Vec<Expr>,
        input: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<LogicalPlan> {
        let (mut staying, mut moving): (Vec<_>, Vec<_>) = terms.into_iter().partition(|term| {
            must_stay_above(term, &input) || (self.limits_growth && grows_too_much(term, &input))
        });
        let guards = moving.clone();
        let is_fallible = |term: &Expr| self.is_fallible(term, &guards, input.schema());
        // A scan takes only a copy of the terms, and ignores their errors.
        if !matches!(input, LogicalPlan::TableScan(_)) && moving.iter().any(is_fallible) {
            // A term that can fail may move only together with all the others, any of which may guard it.
            if staying.is_empty() && !is_unnest_that_removes_rows(&input) {
                let pushed =
                    FilteredNode { terms: moving.clone(), input: input.clone() }.push_down(config)?;
                if pushed.terms.is_empty() {
                    return Ok(pushed.input);
                }
            }
            staying.extend(moving.extract_if(.., |term| is_fallible(term)));
        }
        let mut pushed = FilteredNode { terms: moving, input }.push_down(config)?;
        pushed.terms.extend(staying);
        pushed.into_plan()
    }

    /// Moves `terms`, and the terms of the join's own condition, into the inputs of `join`.
    ///
    /// DataFusion also derives filters for both inputs from the terms that it sees, so it sees no term that can fail
    /// or is random. Those are put back afterwards.
    fn push_into_join(
        &self,
        mut terms: Vec<Expr>,
        mut join: Join,
        config: &dyn OptimizerConfig,
    ) -> Result<LogicalPlan> {
        let schema = merge_schema(&[&join.left, &join.right]);
        let preserves_left = matches!(join.join_type, JoinType::Left | JoinType::LeftMark);
        let preserves_right = matches!(join.join_type, JoinType::Right | JoinType::RightMark);
        let all_move_left = preserves_left && can_all_move_to(&terms, join.left.schema());
        let all_move_right = preserves_right && can_all_move_to(&terms, join.right.schema());

        let mut on_terms = join.filter.take().map(split_conjunction_owned).unwrap_or_default();
        let mut restricted_on_terms = self.take_restricted_terms(&mut on_terms, &schema);
        join.filter = conjunction(on_terms);
        let restricted_terms = self.take_restricted_terms(&mut terms, &schema);

        let mut pushed = FilteredNode { terms, input: LogicalPlan::Join(join) }.push_down(config)?;
        let LogicalPlan::Join(join) = &mut pushed.input else {
            return Err(Error::internal("pushing a filter has replaced a join").into());
        };
        if all_move_left || all_move_right {
            // The join removes no row of this input, so the terms see no more rows below it.
            let input = if all_move_left { &mut join.left } else { &mut join.right };
            let filtered = FilteredNode { terms: restricted_terms, input: LogicalPlan::clone(input) };
            *input = Arc::new(filtered.into_plan()?);
        } else if join.join_type == JoinType::Inner
            && pushed.terms.is_empty()
            && restricted_terms.iter().all(can_be_in_join_condition)
        {
            restricted_on_terms.extend(restricted_terms);
        } else {
            pushed.terms.extend(restricted_terms);
        }
        join.filter = conjunction(join.filter.take().into_iter().chain(restricted_on_terms));
        pushed.into_plan()
    }

    /// Removes from `terms` those that can fail or are random, and returns them.
    fn take_restricted_terms(&self, terms: &mut Vec<Expr>, schema: &DFSchema) -> Vec<Expr> {
        let guards = terms.clone();
        terms.extract_if(.., |term| is_random(term) || self.is_fallible(term, &guards, schema)).collect()
    }

    /// Whether `term` counts as one that can fail, in the rows that pass `guards`.
    fn is_fallible(&self, term: &Expr, guards: &[Expr], schema: &DFSchema) -> bool {
        !self.ignores_guards && can_fail_under(term, guards, schema)
    }
}

/// A node, and the terms of all the filters directly above it.
struct FilteredNode {
    terms: Vec<Expr>,
    input: LogicalPlan,
}

impl FilteredNode {
    /// Peels the filters off the top of `plan`. The terms of the lowest come first, and duplicates are dropped.
    fn from_plan(mut plan: &LogicalPlan) -> Self {
        let mut predicates = Vec::new();
        while let LogicalPlan::Filter(filter) = plan {
            predicates.push(&filter.predicate);
            plan = &filter.input;
        }
        let mut terms = Vec::new();
        for term in predicates.into_iter().rev().flat_map(split_conjunction) {
            let term = normalize_comparison(term.clone());
            if term.is_volatile() || !terms.contains(&term) {
                terms.push(term);
            }
        }
        Self { terms, input: plan.clone() }
    }

    fn into_plan(self) -> Result<LogicalPlan> {
        match conjunction(self.terms) {
            Some(predicate) => Filter::try_new(predicate, Arc::new(self.input)).map(LogicalPlan::Filter),
            None => Ok(self.input),
        }
    }

    /// Lets DataFusion move the terms one node down. Returns that node and the terms that are still above it.
    fn push_down(self, config: &dyn OptimizerConfig) -> Result<Self> {
        let pushed = PushDownFilter::new().rewrite(self.into_plan()?, config)?;
        Ok(Self::from_plan(&pushed.data))
    }
}

/// DataFusion merges the comparisons of a column with literals. It takes `x = 1 AND 1 = x` for a contradiction and
/// a null for the lowest bound, so here a literal goes to the right and a comparison with null becomes null.
fn normalize_comparison(term: Expr) -> Expr {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq};
    let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Eq | Gt | GtEq | Lt | LtEq), right }) = &term else {
        return term;
    };
    match (left.as_ref(), right.as_ref()) {
        (Expr::Literal(value, _), Expr::Column(_)) | (Expr::Column(_), Expr::Literal(value, _))
            if value.is_null() =>
        {
            lit(ScalarValue::Boolean(None))
        }
        (literal @ Expr::Literal(..), column @ Expr::Column(_)) if let Some(swapped) = op.swap() => {
            binary_expr(column.clone(), swapped, literal.clone())
        }
        _ => term,
    }
}

/// Whether moving `term` below `input` would change the result, even if the term cannot fail.
fn must_stay_above(term: &Expr, input: &LogicalPlan) -> bool {
    match input {
        LogicalPlan::Aggregate(aggregate) => {
            has_grand_total(aggregate) || is_random(term) || reads_volatile_key(term, aggregate)
        }
        LogicalPlan::Window(_) | LogicalPlan::Distinct(_) | LogicalPlan::Unnest(_) => is_random(term),
        _ => false,
    }
}

/// Whether `input` is a projection below which `term` would have too many copies of its expressions. Through a chain of
/// projections such as `a + a AS a`, a term would double at each.
fn grows_too_much(term: &Expr, input: &LogicalPlan) -> bool {
    let LogicalPlan::Projection(projection) = input else { return false };
    let mut repeated_operations = 0;
    for (column, uses) in term.column_refs_counts() {
        if let Some(index) = projection.schema.maybe_index_of_column(column) {
            repeated_operations += (uses - 1) * operation_count(&projection.expr[index]);
        }
    }
    repeated_operations > MAX_REPEATED_OPERATIONS
}

/// The number of operators and calls in `expr`.
fn operation_count(expr: &Expr) -> usize {
    let mut count = 0;
    let _ = expr.apply(|node| {
        if !matches!(node, Expr::Alias(_) | Expr::Column(_) | Expr::Literal(..)) {
            count += 1;
        }
        Ok(TreeNodeRecursion::Continue)
    });
    count
}

/// Whether the aggregate may emit a row although a filter has removed all its input.
fn has_grand_total(aggregate: &Aggregate) -> bool {
    matches!(aggregate.group_expr[..], [] | [Expr::GroupingSet(_)])
}

fn reads_volatile_key(term: &Expr, aggregate: &Aggregate) -> bool {
    let term_columns = term.column_refs();
    let mut keys = aggregate.group_expr.iter().zip(aggregate.schema.columns());
    keys.any(|(key, column)| key.is_volatile() && term_columns.contains(&column))
}

fn is_unnest_that_removes_rows(node: &LogicalPlan) -> bool {
    let LogicalPlan::Unnest(unnest) = node else { return false };
    unnest.options.null_handling != NullHandling::PreserveAndExpandEmpty
}

/// Whether all `terms` read only the join input that has `input_schema`, and none is random.
fn can_all_move_to(terms: &[Expr], input_schema: &DFSchema) -> bool {
    let reads_only_input =
        |term: &Expr| term.column_refs().iter().all(|column| input_schema.has_column(column));
    terms.iter().all(|term| !is_random(term) && reads_only_input(term))
}

fn can_be_in_join_condition(term: &Expr) -> bool {
    !any_subexpression(term, |subexpression| match subexpression {
        Expr::ScalarFunction(call) => call.name() == CURRENT_WATERMARK,
        Expr::Exists(_)
        | Expr::InSubquery(_)
        | Expr::SetComparison(_)
        | Expr::ScalarSubquery(_)
        | Expr::OuterReferenceColumn(..) => true,
        _ => false,
    })
}

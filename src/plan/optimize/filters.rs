//! Moves filters down with DataFusion's rule, and keeps from it the terms that must stay where they are.
//!
//! | A term that | Does not move |
//! |---|---|
//! | reads no column | below a streaming node, or an aggregate that gives a row for no input |
//! | draws a random value | below a node that merges or repeats rows |
//! | can fail | below a node that may remove rows, or ahead of a term that stays |

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, JoinType, NullHandling, Result, ScalarValue};
use datafusion::logical_expr::utils::{
    conjunction, merge_schema, split_conjunction, split_conjunction_owned,
};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, Filter, Join, LogicalPlan, Operator, binary_expr, lit,
};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::function::{CURRENT_WATERMARK, any_subexpression, can_fail_under, is_random};

#[derive(Debug)]
pub struct PushFilters {
    /// Lifts the restriction on terms that can fail.
    pub moves_fallible: bool,
}

impl OptimizerRule for PushFilters {
    fn name(&self) -> &str {
        "push_filters"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let Filtered { terms, input } = Filtered::of(&plan);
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
    fn push_below(
        &self,
        terms: Vec<Expr>,
        input: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<LogicalPlan> {
        let (mut staying, mut moving): (Vec<_>, Vec<_>) =
            terms.into_iter().partition(|term| must_stay(term, &input));
        let guards = moving.clone();
        let is_fallible = |term: &Expr| self.is_held_for_errors(term, &guards, input.schema());
        // A scan takes only a copy of the terms, and ignores their errors.
        if !matches!(input, LogicalPlan::TableScan(_)) && moving.iter().any(is_fallible) {
            let removes_rows = matches!(&input, LogicalPlan::Unnest(unnest)
            if unnest.options.null_handling != NullHandling::PreserveAndExpandEmpty);
            if staying.is_empty() && !removes_rows {
                let pushed = Filtered { terms: moving.clone(), input: input.clone() }.pushed(config)?;
                if pushed.terms.is_empty() {
                    return Ok(pushed.input);
                }
            }
            staying.extend(moving.extract_if(.., |term| is_fallible(term)));
        }
        let mut pushed = Filtered { terms: moving, input }.pushed(config)?;
        pushed.terms.extend(staying);
        pushed.into_plan()
    }

    /// DataFusion also derives filters for both inputs from the terms that it sees, so it sees no term that can fail
    /// or is random.
    fn push_into_join(
        &self,
        terms: Vec<Expr>,
        mut join: Join,
        config: &dyn OptimizerConfig,
    ) -> Result<LogicalPlan> {
        let schema = merge_schema(&[&join.left, &join.right]);
        let keeps_left = matches!(join.join_type, JoinType::Left | JoinType::LeftMark);
        let keeps_right = matches!(join.join_type, JoinType::Right | JoinType::RightMark);
        let all_fit_left = keeps_left && can_all_move_to(&terms, join.left.schema());
        let all_fit_right = keeps_right && can_all_move_to(&terms, join.right.schema());

        let mut on_terms: Vec<Expr> =
            join.filter.take().into_iter().flat_map(split_conjunction_owned).collect();
        let mut held_on_terms = self.take_restricted(&mut on_terms, &schema);
        join.filter = conjunction(on_terms);
        let mut free = terms;
        let held = self.take_restricted(&mut free, &schema);

        let mut pushed = Filtered { terms: free, input: LogicalPlan::Join(join) }.pushed(config)?;
        let LogicalPlan::Join(join) = &mut pushed.input else {
            return Err(crate::Error::internal("pushing a filter has replaced a join").into());
        };
        if all_fit_left || all_fit_right {
            // The join removes no row of this side, so the terms see no more rows below it.
            let side = if all_fit_left { &mut join.left } else { &mut join.right };
            *side = Arc::new(Filtered { terms: held, input: LogicalPlan::clone(side) }.into_plan()?);
        } else if join.join_type == JoinType::Inner
            && pushed.terms.is_empty()
            && held.iter().all(fits_join_condition)
        {
            held_on_terms.extend(held);
        } else {
            pushed.terms.extend(held);
        }
        join.filter = conjunction(join.filter.take().into_iter().chain(held_on_terms));
        pushed.into_plan()
    }

    /// Takes out the terms that can fail or are random.
    fn take_restricted(&self, terms: &mut Vec<Expr>, schema: &DFSchema) -> Vec<Expr> {
        let guards = terms.clone();
        terms
            .extract_if(.., |term| is_random(term) || self.is_held_for_errors(term, &guards, schema))
            .collect()
    }

    fn is_held_for_errors(&self, term: &Expr, guards: &[Expr], schema: &DFSchema) -> bool {
        !self.moves_fallible && can_fail_under(term, guards, schema)
    }
}

/// A node, and the terms of all the filters that stand on it.
struct Filtered {
    terms: Vec<Expr>,
    input: LogicalPlan,
}

impl Filtered {
    fn of(mut plan: &LogicalPlan) -> Self {
        let mut predicates = Vec::new();
        while let LogicalPlan::Filter(filter) = plan {
            predicates.push(&filter.predicate);
            plan = &filter.input;
        }
        let mut terms = Vec::new();
        for term in predicates.into_iter().rev().flat_map(split_conjunction) {
            let term = normalized(term.clone());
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
    fn pushed(self, config: &dyn OptimizerConfig) -> Result<Self> {
        Ok(Self::of(&PushDownFilter::new().rewrite(self.into_plan()?, config)?.data))
    }
}

/// DataFusion merges the comparisons of a column with literals. It takes `x = 1 AND 1 = x` for a contradiction and
/// a null for the lowest bound, so here a literal goes to the right and a comparison with null becomes null.
fn normalized(term: Expr) -> Expr {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq};
    let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Eq | Gt | GtEq | Lt | LtEq), right }) = &term else {
        return term;
    };
    match (&**left, op.swap(), &**right) {
        (Expr::Literal(value, _), _, Expr::Column(_)) | (Expr::Column(_), _, Expr::Literal(value, _))
            if value.is_null() =>
        {
            lit(ScalarValue::Boolean(None))
        }
        (literal @ Expr::Literal(..), Some(swapped), column @ Expr::Column(_)) => {
            binary_expr(column.clone(), swapped, literal.clone())
        }
        _ => term,
    }
}

fn must_stay(term: &Expr, input: &LogicalPlan) -> bool {
    match input {
        LogicalPlan::Aggregate(aggregate) if has_grand_total(aggregate) => true,
        LogicalPlan::Aggregate(aggregate) => {
            let columns = aggregate.schema.columns();
            let read = term.column_refs();
            let mut keys = aggregate.group_expr.iter().zip(&columns);
            is_random(term) || keys.any(|(key, column)| key.is_volatile() && read.contains(column))
        }
        LogicalPlan::Window(_) | LogicalPlan::Distinct(_) | LogicalPlan::Unnest(_) => is_random(term),
        _ => false,
    }
}

/// Whether the aggregate may give a row although a filter has removed all its input.
fn has_grand_total(aggregate: &Aggregate) -> bool {
    matches!(aggregate.group_expr[..], [] | [Expr::GroupingSet(_)])
}

fn can_all_move_to(terms: &[Expr], side: &DFSchema) -> bool {
    terms
        .iter()
        .all(|term| !is_random(term) && term.column_refs().iter().all(|column| side.has_column(column)))
}

fn fits_join_condition(term: &Expr) -> bool {
    !any_subexpression(term, |part| match part {
        Expr::ScalarFunction(call) => call.name() == CURRENT_WATERMARK,
        Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_) | Expr::ScalarSubquery(_) => true,
        Expr::OuterReferenceColumn(..) => true,
        _ => false,
    })
}

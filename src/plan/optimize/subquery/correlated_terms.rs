//! Follows the correlated terms of a subquery up its plan, the way that DataFusion's `PullUpCorrelatedExpr` moves them.
//!
//! A correlated term is a term of a filter that reads a column of the outer query. The functions here change no plan.
//! They return `None` as soon as moving a term would change the subquery's meaning, or would meet one of DataFusion's
//! faults.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DFSchemaRef, JoinType, ScalarValue};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Distinct, Expr, ExprSchemable, Filter, Join, LogicalPlan, Operator, Window, lit,
};

use super::no_rows::value_for_no_rows;
use crate::function::subquery::{
    as_subquery, contains_subquery, has_subquery, outer_columns, outer_columns_of_node,
};
use crate::plan::exprs::{as_aggregate_call, as_over_call};
use crate::plan::optimize::simplify::SimplifyLevel;

/// How DataFusion treats a subquery. It turns `ANY` and `ALL` into `EXISTS`.
#[derive(Clone, Copy, PartialEq)]
pub enum SubqueryForm {
    Scalar,
    In,
    Exists,
}

/// What stays the same on the whole way up one subquery.
#[derive(Clone, Copy)]
pub struct PullUpContext {
    pub form: SubqueryForm,
    /// The simplifier runs before DataFusion's subquery rules, so it decides which correlated terms they see.
    pub simplify: SimplifyLevel,
    /// Whether the subqueries that are nested in a node can be left to DataFusion too.
    pub accepts_node: fn(&LogicalPlan, SimplifyLevel) -> bool,
}

/// `Some(())` if `condition` holds. With `?`, it ends a check that has failed.
pub fn require(condition: bool) -> Option<()> {
    if condition { Some(()) } else { None }
}

/// Whether `accepts` holds for every subquery expression in `expr`.
pub fn all_subqueries(expr: &Expr, accepts: impl Fn(&Expr) -> bool) -> bool {
    let is_rejected =
        |subexpression: &Expr| Ok(as_subquery(subexpression).is_some() && !accepts(subexpression));
    matches!(expr.exists(is_rejected), Ok(false))
}

/// What is known of the correlated terms once they have been pulled above a node.
#[derive(Default)]
pub struct CorrelatedTerms {
    pub terms: Vec<Expr>,
    /// The inner columns that the terms read, by their names above this node.
    pub columns: Vec<Column>,
    /// Those of `columns` that an outer value fixes, since a term makes them equal to it.
    fixed_columns: Vec<Column>,
    /// Whether some term does not fix a column, and so selects rows of several groups.
    has_non_fixing_terms: bool,
    /// Every name that could be mistaken for an outer column.
    pub inner_names: Vec<Column>,
    /// Whether the node emits more columns than it did. DataFusion updates the schemas of only some kinds of parent.
    is_widened: bool,
    /// Whether DataFusion has lost track of some of `columns`, and will not add them where they lack.
    has_forgotten_columns: bool,
    /// Whether the node is grouped by nothing but fixed columns.
    pub has_one_group: bool,
    /// The row that an aggregate with no `GROUP BY` emits for no input, as literals. Once DataFusion groups the aggregate
    /// by the inner columns, that row is lost: this is the "count bug".
    pub empty_input_row: Option<Vec<Expr>>,
}

impl CorrelatedTerms {
    /// Pulls the correlated terms of `plan` above its top node.
    pub fn pull_through(plan: &LogicalPlan, context: PullUpContext) -> Option<Self> {
        if outer_columns(plan).ok()?.is_empty() {
            return Some(Self::default());
        }
        if let LogicalPlan::Filter(filter) = plan {
            let accepts_node = context.accepts_node;
            require(accepts_node(plan, context.simplify))?;
            return Self::pull_through(&filter.input, context)?.pass_filter(filter, context);
        }
        require(outer_columns_of_node(plan).ok()?.is_empty() && !has_subquery(plan).ok()?)?;
        if let LogicalPlan::Join(join) = plan {
            return Self::pull_through_join(join, context);
        }
        let [input] = plan.inputs()[..] else { return None };
        let mut pulled = Self::pull_through(input, context)?;
        match plan {
            LogicalPlan::Projection(projection) => {
                pulled.keep_columns(&projection.expr, plan.schema())?;
                if let Some(row) = &pulled.empty_input_row {
                    let values =
                        projection.expr.iter().map(|expr| evaluate_for_row(expr, row, input.schema()));
                    pulled.empty_input_row = Some(values.collect::<Option<_>>()?);
                }
            }
            LogicalPlan::SubqueryAlias(alias) => {
                require(!pulled.is_widened)?;
                for column in pulled.columns.iter_mut().chain(&mut pulled.fixed_columns) {
                    *column = column.with_relation(alias.alias.clone());
                }
                pulled.inner_names.extend(pulled.columns.iter().cloned());
            }
            LogicalPlan::Distinct(Distinct::All(_)) => {
                require(context.form != SubqueryForm::Scalar || pulled.empty_input_row.is_none())?
            }
            LogicalPlan::Aggregate(aggregate) => pulled.pass_aggregate(aggregate, context.form)?,
            LogicalPlan::Window(window) => pulled.pass_window(window)?,
            LogicalPlan::Unnest(unnest) => {
                require(!pulled.is_widened && pulled.empty_input_row.is_none())?;
                require(!unnest.exec_columns.iter().any(|column| pulled.columns.contains(column)))?;
                pulled.has_one_group = false;
            }
            _ => return None,
        }
        Some(pulled)
    }

    /// Pulls the terms above a filter, and adds the filter's own correlated terms.
    fn pass_filter(mut self, filter: &Filter, context: PullUpContext) -> Option<Self> {
        let PullUpContext { form, simplify, .. } = context;
        let schema = filter.input.schema();
        // A nested EXISTS or IN becomes a join beneath this filter, which lower terms cannot pass.
        let only_scalars =
            all_subqueries(&filter.predicate, |nested| matches!(nested, Expr::ScalarSubquery(_)));
        require(self.terms.is_empty() || only_scalars)?;
        let terms = split_conjunction_owned(simplify.apply_to(filter.predicate.clone(), schema).ok()?);
        let (correlated, local): (Vec<Expr>, Vec<Expr>) = terms.into_iter().partition(Expr::contains_outer);

        if let Some(row) = &self.empty_input_row {
            let rejects = |term: &Expr| match evaluate_for_row(term, row, schema) {
                Some(Expr::Literal(value, _)) => value != ScalarValue::Boolean(Some(true)),
                _ => false,
            };
            // For a scalar subquery DataFusion puts the row back, unless a local term rejects it.
            if local.iter().any(rejects) || (form != SubqueryForm::Scalar && correlated.iter().any(rejects)) {
                self.empty_input_row = None;
            } else {
                require(form != SubqueryForm::Scalar || local.is_empty())?;
            }
        }
        // DataFusion records the columns in a map, keyed by the node that remains of a filter. If only the filter's
        // input remains, that overwrites the columns that were recorded for the input.
        let has_recorded_columns =
            matches!(*filter.input, LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_));
        self.has_forgotten_columns |= has_recorded_columns && local.is_empty() && !self.columns.is_empty();
        for term in correlated {
            require(!term.is_volatile() && !contains_subquery(&term))?;
            for column in term.column_refs() {
                self.add_column(column)?;
            }
            match fixed_column(&term, schema) {
                Some(column) => self.fixed_columns.push(column.clone()),
                None => self.has_non_fixing_terms = true,
            }
            self.inner_names.extend(schema.columns());
            self.terms.push(term);
        }
        if let LogicalPlan::Aggregate(aggregate) = filter.input.as_ref() {
            self.has_one_group = self.are_all_fixed(&aggregate.group_expr);
        }
        Some(self)
    }

    /// Adds an inner column. Its name must be unique, since the join's condition will know it by its name alone.
    fn add_column(&mut self, column: &Column) -> Option<()> {
        if !self.columns.contains(column) {
            require(self.columns.iter().all(|other| other.name != column.name))?;
            self.columns.push(column.clone());
        }
        Some(())
    }

    /// Follows the columns through a projection or a `GROUP BY`, to which any that it lacks are added.
    fn keep_columns(&mut self, exprs: &[Expr], output: &DFSchema) -> Option<()> {
        self.is_widened = false;
        for column in &self.columns {
            let same_name_count = output.fields().iter().filter(|field| *field.name() == column.name).count();
            let is_kept = exprs.iter().any(|expr| expr.try_as_col() == Some(column));
            let expected_count = if is_kept { 1 } else { 0 };
            require(same_name_count == expected_count)?;
            require(is_kept || !self.has_forgotten_columns)?;
            // A cast has the name of the column that it casts, so that column cannot be added beside it.
            let name = column.flat_name();
            require(is_kept || exprs.iter().all(|expr| expr.schema_name().to_string() != name))?;
            self.is_widened |= !is_kept;
        }
        Some(())
    }

    /// Whether one outer value fixes all these grouping keys, so that they leave one group.
    fn are_all_fixed(&self, keys: &[Expr]) -> bool {
        keys.iter().all(|key| {
            !matches!(key, Expr::GroupingSet(_))
                && !key.is_volatile()
                && key.column_refs().into_iter().all(|column| self.fixed_columns.contains(column))
        })
    }

    /// Pulls the terms above an aggregate, which DataFusion then groups by their inner columns too.
    fn pass_aggregate(&mut self, aggregate: &Aggregate, form: SubqueryForm) -> Option<()> {
        require(self.empty_input_row.is_none())?;
        require(!aggregate.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_))))?;
        // Keys with no calls only remove duplicates, which EXISTS and IN do not see.
        require(!self.has_non_fixing_terms || aggregate.aggr_expr.is_empty())?;
        self.keep_columns(&aggregate.group_expr, &aggregate.schema)?;
        self.has_one_group = !self.has_non_fixing_terms && self.are_all_fixed(&aggregate.group_expr);
        if !aggregate.group_expr.is_empty() {
            return Some(());
        }
        let mut row = Vec::new();
        for call in &aggregate.aggr_expr {
            let value = value_for_no_rows(call, aggregate.input.schema()).ok()?;
            let call = as_aggregate_call(call)?;
            require(
                form != SubqueryForm::Scalar || call.func.default_value(&value.data_type()).ok()? == value,
            )?;
            row.push(lit(value));
        }
        self.empty_input_row = Some(row);
        Some(())
    }

    /// A term can pass a window function if it keeps or removes whole partitions.
    fn pass_window(&self, window: &Window) -> Option<()> {
        require(!self.is_widened && !self.has_non_fixing_terms && self.empty_input_row.is_none())?;
        for call in &window.window_expr {
            let call = as_over_call(call)?;
            let is_key = |column: &Column| call.params.partition_by.contains(&Expr::Column(column.clone()));
            require(self.columns.iter().all(is_key))?;
        }
        Some(())
    }

    /// A term can pass a join from a side whose rows the join neither pads nor only tests.
    fn pull_through_join(join: &Join, context: PullUpContext) -> Option<Self> {
        use JoinType::{Inner, Left, LeftAnti, LeftSemi, Right, RightAnti, RightSemi};
        let mut left = Self::pull_through(&join.left, context)?;
        let right = Self::pull_through(&join.right, context)?;
        require(left.terms.is_empty() || matches!(join.join_type, Inner | Left | LeftSemi | LeftAnti))?;
        require(right.terms.is_empty() || matches!(join.join_type, Inner | Right | RightSemi | RightAnti))?;
        require([&left, &right].iter().all(|side| !side.is_widened && side.empty_input_row.is_none()))?;

        // DataFusion visits the right side while it holds the left side's terms, as if they came from there.
        // It also mixes up what is left of two filters on one table.
        let mut misreads_right = false;
        let visit = join.right.apply_with_subqueries(|node| {
            misreads_right |= match node {
                LogicalPlan::Limit(_) => !left.terms.is_empty() && context.form == SubqueryForm::Exists,
                LogicalPlan::Filter(_) => !left.terms.is_empty() && share_a_table(&join.left, node),
                LogicalPlan::Aggregate(_) | LogicalPlan::Subquery(_) => left.has_non_fixing_terms,
                _ => false,
            };
            Ok(TreeNodeRecursion::Continue)
        });
        require(visit.is_ok() && !misreads_right)?;

        for column in &right.columns {
            left.add_column(column)?;
        }
        left.terms.extend(right.terms);
        left.fixed_columns.extend(right.fixed_columns);
        left.inner_names.extend(right.inner_names);
        left.has_non_fixing_terms |= right.has_non_fixing_terms;
        left.has_forgotten_columns |= right.has_forgotten_columns;
        left.has_one_group = false;
        Some(left)
    }
}

/// Whether some scan occurs in both plans. An error counts as yes.
fn share_a_table(left: &LogicalPlan, right: &LogicalPlan) -> bool {
    let is_shared = |node: &LogicalPlan| match node {
        LogicalPlan::TableScan(_) => right.exists(|other| Ok(other == node)),
        _ => Ok(false),
    };
    left.exists(is_shared).unwrap_or(true)
}

/// The inner column that `term` makes equal to an expression of outer columns, if only one of its values can be.
fn fixed_column<'a>(term: &'a Expr, schema: &DFSchema) -> Option<&'a Column> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = term else { return None };
    let inner = if left.any_column_refs() { left } else { right };
    let outer = if left.any_column_refs() { right } else { left };
    require(!outer.any_column_refs() && !inner.contains_outer())?;
    let Expr::Cast(cast) = inner.as_ref() else { return inner.try_as_col() };
    // Different integers round to the same float of their own width.
    let from = cast.expr.get_type(schema).ok()?;
    let to = cast.field.data_type();
    require(!to.is_floating() || from.primitive_width()? < to.primitive_width()?)?;
    cast.expr.try_as_col()
}

/// Replaces the columns of `schema` in `expr` with the literals of `row`, and simplifies the result.
fn evaluate_for_row(expr: &Expr, row: &[Expr], schema: &DFSchemaRef) -> Option<Expr> {
    let with_values = expr.clone().unalias_nested().data.transform_up(|subexpression| match &subexpression {
        Expr::Column(column) => Ok(Transformed::yes(row[schema.index_of_column(column)?].clone())),
        _ => Ok(Transformed::no(subexpression)),
    });
    SimplifyLevel::Full.apply_to(with_values.ok()?.data, schema).ok()
}

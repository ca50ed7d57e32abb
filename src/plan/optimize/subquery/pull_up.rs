//! The subqueries that DataFusion's own rules decorrelate rightly.
//!
//! Those rules take the correlated terms out of a subquery's filters, add the inner columns of those terms
//! to every projection and `GROUP BY` above, and make the terms the condition of a join. This module
//! follows the terms on that way, and accepts a subquery only if no node that they pass changes its meaning.
//! Whatever it does not know, or cannot evaluate, it does not accept.
//!
//! The steps of an accepted subquery are in checkpoints, so a shape that is right must stay accepted.

use std::collections::HashSet;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DFSchemaRef, JoinType, ScalarValue};
use datafusion::logical_expr::expr::{InSubquery, SetQuantifier};
use datafusion::logical_expr::expr_rewriter::strip_outer_reference;
use datafusion::logical_expr::utils::{split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Distinct, Expr, ExprSchemable, FetchType, Filter, Join, LogicalPlan, Operator,
    SkipType, Window, check_subquery_expr, lit,
};

use super::no_rows::value_for_no_rows;
use crate::function::subquery::{
    as_subquery, contains_subquery, has_subquery, outer_columns, outer_columns_of_node,
};
use crate::plan::optimize::scalars::has_at_most_one_row;
use crate::plan::optimize::simplify::Simplify;

/// Where a subquery stands.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// It is a whole term of a filter, where null has the same effect as false.
    WholeTerm,
    InsideExpression,
}

/// How DataFusion treats a subquery. It turns `ANY` and `ALL` into `EXISTS`.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Scalar,
    In,
    Exists,
}

/// Whether all the subqueries of a node can be left to DataFusion. `simplify` runs before DataFusion's
/// subquery rules, so it decides which correlated terms they see.
pub fn is_right_for_node(node: &LogicalPlan, simplify: Simplify) -> bool {
    match node {
        LogicalPlan::Filter(filter) => split_conjunction(&filter.predicate)
            .into_iter()
            .all(|term| is_right_for_term(term, &filter.input, simplify)),
        LogicalPlan::Projection(projection) => projection.expr.iter().all(|expr| {
            all_subqueries(expr, |subquery| {
                matches!(subquery, Expr::ScalarSubquery(_))
                    && check(subquery, Place::InsideExpression, &projection.input, simplify).is_some()
            })
        }),
        _ => false,
    }
}

/// Whether the subqueries in one term of a filter on `input` can be left to DataFusion.
pub fn is_right_for_term(term: &Expr, input: &LogicalPlan, simplify: Simplify) -> bool {
    if let Expr::Not(inner) = term
        && let Expr::InSubquery(test) = inner.as_ref()
    {
        let negated = Expr::InSubquery(InSubquery { negated: !test.negated, ..test.clone() });
        return is_right_for_term(&negated, input, simplify);
    }
    if as_subquery(term).is_some() {
        return check(term, Place::WholeTerm, input, simplify).is_some();
    }
    all_subqueries(term, |subquery| check(subquery, Place::InsideExpression, input, simplify).is_some())
}

fn all_subqueries(expr: &Expr, accepts: impl Fn(&Expr) -> bool) -> bool {
    matches!(expr.exists(|part| Ok(as_subquery(part).is_some() && !accepts(part))), Ok(false))
}

/// With `?`, ends a check that has failed.
fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

fn check(expr: &Expr, place: Place, outer_rows: &LogicalPlan, simplify: Simplify) -> Option<()> {
    let mut plan = as_subquery(expr)?.subquery.as_ref();
    let outer_schema = outer_rows.schema();
    let mut outer = outer_columns(plan).ok()?;
    require(outer.iter().all(|column| outer_schema.has_column(column)))?;
    let form = match expr {
        Expr::ScalarSubquery(_) => Form::Scalar,
        Expr::InSubquery(_) => Form::In,
        _ => Form::Exists,
    };
    if !matches!(expr, Expr::Exists(_)) {
        plan.head_output_expr().ok()??;
    } else if let LogicalPlan::Limit(limit) = plan {
        // DataFusion drops this limit, which does not matter to EXISTS unless it skips rows.
        let skips_nothing = matches!(limit.get_skip_type().ok()?, SkipType::Literal(0));
        if skips_nothing && matches!(limit.get_fetch_type().ok()?, FetchType::Literal(_)) {
            plan = &limit.input;
        }
    }
    let mut pulled = PulledUp::through(plan, form, simplify)?;
    match expr {
        Expr::ScalarSubquery(_) if outer.is_empty() => {}
        Expr::ScalarSubquery(_) => check_scalar(expr, plan, &pulled, simplify)?,
        Expr::InSubquery(test) => {
            check_in(test, plan, &pulled, outer_schema)?;
            if place == Place::InsideExpression {
                check_mark_join(test, plan, &pulled)?;
            }
        }
        Expr::SetComparison(test) => {
            // The comparison becomes one more correlated filter, on top of the subquery.
            require(!contains_subquery(&test.expr) && !test.expr.is_volatile())?;
            if let Some(lost_row) = &pulled.lost_row {
                require(place == Place::WholeTerm && test.quantifier == SetQuantifier::Any)?;
                require(lost_row[0].as_literal()?.is_null())?;
            }
            outer.extend(test.expr.column_refs().into_iter().cloned());
            pulled.inner_names.extend(plan.schema().columns());
        }
        _ => require(pulled.lost_row.is_none())?,
    }
    // In the join's condition, an outer column with the name of an inner one would be taken for it.
    let is_captured = |column: &Column| {
        let same_table = |inner: &Column| column.relation.is_none() || inner.relation == column.relation;
        pulled.inner_names.iter().any(|inner| inner.name == column.name && same_table(inner))
    };
    require(!outer.iter().any(is_captured))
}

/// A left join must find at most one row, and null must be the right value where it finds none.
fn check_scalar(expr: &Expr, plan: &LogicalPlan, pulled: &PulledUp, simplify: Simplify) -> Option<()> {
    let place = LogicalPlan::Filter(Filter::new(lit(true), LogicalPlan::default().into()));
    check_subquery_expr(&place, plan, expr).ok()?;
    require(pulled.has_one_group || has_at_most_one_row(plan))?;
    let Some(lost_row) = &pulled.lost_row else { return Some(()) };
    if lost_row[0].as_literal()?.is_null() {
        return Some(());
    }
    // DataFusion puts the lost value back, if it is computed straight from the aggregate's results.
    let LogicalPlan::Projection(projection) = plan else { return None };
    require(matches!(*projection.input, LogicalPlan::Aggregate(_)))?;
    require(simplify.apply_to(projection.expr[0].clone(), projection.input.schema()).ok()?.any_column_refs())
}

fn check_in(test: &InSubquery, plan: &LogicalPlan, pulled: &PulledUp, outer_schema: &DFSchema) -> Option<()> {
    require(!contains_subquery(&test.expr))?;
    if let Some(lost_row) = &pulled.lost_row {
        // Where IN only has to be true, a null in the list is as good as no row.
        require(!test.negated && lost_row[0].as_literal()?.is_null())?;
    }
    if !test.negated {
        return Some(());
    }
    let has_nullable_column = |expr: &Expr| {
        expr.column_refs()
            .into_iter()
            .any(|column| Expr::Column(column.clone()).nullable(outer_schema).unwrap_or(true))
    };
    let list_is_nullable = plan.schema().field(0).is_nullable();
    // DataFusion looks for nulls only if some column is nullable, and misses a null that the operand computes.
    let operand_is_nullable = test.expr.nullable(outer_schema).ok()?;
    require(!operand_is_nullable || list_is_nullable || has_nullable_column(&test.expr))?;
    // It also drops a term that repeats the comparison, although that term keeps nulls out of the list.
    let value = plan.head_output_expr().ok()??;
    let compared: HashSet<&Column> = value.column_refs().into_iter().chain(test.expr.column_refs()).collect();
    let repeats_comparison = |term: &Expr| {
        matches!(term, Expr::BinaryExpr(BinaryExpr { op: Operator::Eq, .. }))
            && strip_outer_reference(term.clone()).column_refs() == compared
    };
    require(!(operand_is_nullable || list_is_nullable) || !pulled.terms.iter().any(repeats_comparison))
}

/// For an `IN` inside an expression, DataFusion looks up the comparison's own columns in the subquery's result.
/// One with no qualifier is then selected twice.
fn check_mark_join(test: &InSubquery, plan: &LogicalPlan, pulled: &PulledUp) -> Option<()> {
    let value = plan.head_output_expr().ok()??;
    let mut result = plan.schema().columns();
    result.extend(pulled.columns.iter().cloned());
    let is_found =
        |column: &Column| column.relation.is_none() && result.iter().any(|other| other.name == column.name);
    require(!value.column_refs().into_iter().chain(test.expr.column_refs()).any(is_found))
}

/// What is known of the correlated terms once they have been pulled above a node.
#[derive(Default)]
struct PulledUp {
    terms: Vec<Expr>,
    /// The inner columns that the terms read, by their names above this node.
    columns: Vec<Column>,
    /// Those of `columns` that an outer value fixes, since a term makes them equal to it.
    fixed: Vec<Column>,
    /// Whether some term does not fix a column, and so selects rows of several groups.
    has_other_terms: bool,
    /// Every name that could be mistaken for an outer column.
    inner_names: Vec<Column>,
    /// Whether the node gives more columns than it did. DataFusion tells only some kinds of parents of that.
    is_widened: bool,
    /// Whether DataFusion has lost track of some of `columns`, and will not add them where they lack.
    has_forgotten_columns: bool,
    /// Whether the node is grouped by nothing but fixed columns.
    has_one_group: bool,
    /// The row that an aggregate with no `GROUP BY` gives for no input, and no longer does once grouped.
    lost_row: Option<Vec<Expr>>,
}

impl PulledUp {
    fn through(plan: &LogicalPlan, form: Form, simplify: Simplify) -> Option<Self> {
        if outer_columns(plan).ok()?.is_empty() {
            return Some(Self::default());
        }
        if let LogicalPlan::Filter(filter) = plan {
            require(is_right_for_node(plan, simplify))?;
            return Self::through(&filter.input, form, simplify)?.filter(filter, form, simplify);
        }
        require(outer_columns_of_node(plan).ok()?.is_empty() && !has_subquery(plan).ok()?)?;
        if let LogicalPlan::Join(join) = plan {
            return Self::join(join, form, simplify);
        }
        let [input] = plan.inputs()[..] else { return None };
        let mut pulled = Self::through(input, form, simplify)?;
        match plan {
            LogicalPlan::Projection(projection) => {
                pulled.keep_columns(&projection.expr, plan.schema())?;
                if let Some(row) = &pulled.lost_row {
                    let values = projection.expr.iter().map(|expr| evaluated(expr, row, input.schema()));
                    pulled.lost_row = Some(values.collect::<Option<_>>()?);
                }
            }
            LogicalPlan::SubqueryAlias(alias) => {
                require(!pulled.is_widened)?;
                for column in pulled.columns.iter_mut().chain(&mut pulled.fixed) {
                    *column = column.with_relation(alias.alias.clone());
                }
                pulled.inner_names.extend(pulled.columns.iter().cloned());
            }
            LogicalPlan::Distinct(Distinct::All(_)) => {
                require(form != Form::Scalar || pulled.lost_row.is_none())?
            }
            LogicalPlan::Aggregate(aggregate) => pulled.aggregate(aggregate, form)?,
            LogicalPlan::Window(window) => pulled.window(window)?,
            LogicalPlan::Unnest(unnest) => {
                require(!pulled.is_widened && pulled.lost_row.is_none())?;
                require(!unnest.exec_columns.iter().any(|column| pulled.columns.contains(column)))?;
                pulled.has_one_group = false;
            }
            _ => return None,
        }
        Some(pulled)
    }

    fn filter(mut self, filter: &Filter, form: Form, simplify: Simplify) -> Option<Self> {
        let schema = filter.input.schema();
        // A nested EXISTS or IN becomes a join beneath this filter, which lower terms cannot pass.
        let only_scalars =
            all_subqueries(&filter.predicate, |nested| matches!(nested, Expr::ScalarSubquery(_)));
        require(self.terms.is_empty() || only_scalars)?;
        let terms = split_conjunction_owned(simplify.apply_to(filter.predicate.clone(), schema).ok()?);
        let (correlated, local): (Vec<Expr>, Vec<Expr>) = terms.into_iter().partition(Expr::contains_outer);

        if let Some(row) = &self.lost_row {
            let rejects = |term: &Expr| match evaluated(term, row, schema) {
                Some(Expr::Literal(value, _)) => value != ScalarValue::Boolean(Some(true)),
                _ => false,
            };
            // For a scalar subquery DataFusion puts the row back, unless a local term rejects it.
            if local.iter().any(rejects) || (form != Form::Scalar && correlated.iter().any(rejects)) {
                self.lost_row = None;
            } else {
                require(form != Form::Scalar || local.is_empty())?;
            }
        }
        // DataFusion notes the columns by the node that is left of a filter, over what it had noted there.
        let is_noted = matches!(*filter.input, LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_));
        self.has_forgotten_columns |= is_noted && local.is_empty() && !self.columns.is_empty();
        for term in correlated {
            require(!term.is_volatile() && !contains_subquery(&term))?;
            for column in term.column_refs() {
                self.add_column(column)?;
            }
            match fixed_column(&term, schema) {
                Some(column) => self.fixed.push(column.clone()),
                None => self.has_other_terms = true,
            }
            self.inner_names.extend(schema.columns());
            self.terms.push(term);
        }
        if let LogicalPlan::Aggregate(aggregate) = filter.input.as_ref() {
            self.has_one_group = self.fixes(&aggregate.group_expr);
        }
        Some(self)
    }

    /// The join's condition will know a column by its name alone.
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
            let namesakes = output.fields().iter().filter(|field| *field.name() == column.name).count();
            let is_kept = exprs.iter().any(|expr| expr.try_as_col() == Some(column));
            require(namesakes == usize::from(is_kept))?;
            require(is_kept || !self.has_forgotten_columns)?;
            // A cast has the name of the column that it casts, so that column cannot be added beside it.
            let name = column.flat_name();
            require(is_kept || exprs.iter().all(|expr| expr.schema_name().to_string() != name))?;
            self.is_widened |= !is_kept;
        }
        Some(())
    }

    fn fixes(&self, keys: &[Expr]) -> bool {
        keys.iter().all(|key| {
            !matches!(key, Expr::GroupingSet(_))
                && !key.is_volatile()
                && key.column_refs().into_iter().all(|column| self.fixed.contains(column))
        })
    }

    fn aggregate(&mut self, aggregate: &Aggregate, form: Form) -> Option<()> {
        require(self.lost_row.is_none())?;
        require(!aggregate.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_))))?;
        // Keys with no calls only remove duplicates, which EXISTS and IN do not see.
        require(!self.has_other_terms || aggregate.aggr_expr.is_empty())?;
        self.keep_columns(&aggregate.group_expr, &aggregate.schema)?;
        self.has_one_group = !self.has_other_terms && self.fixes(&aggregate.group_expr);
        if !aggregate.group_expr.is_empty() {
            return Some(());
        }
        let mut row = Vec::new();
        for call in &aggregate.aggr_expr {
            let value = value_for_no_rows(call, aggregate.input.schema()).ok()?;
            let Expr::AggregateFunction(call) = call.clone().unalias_nested().data else { return None };
            require(form != Form::Scalar || call.func.default_value(&value.data_type()).ok()? == value)?;
            row.push(lit(value));
        }
        self.lost_row = Some(row);
        Some(())
    }

    /// A term can pass a window function if it keeps or removes whole partitions.
    fn window(&self, window: &Window) -> Option<()> {
        require(!self.is_widened && !self.has_other_terms && self.lost_row.is_none())?;
        for call in &window.window_expr {
            let Expr::WindowFunction(call) = call.clone().unalias_nested().data else { return None };
            let is_key = |column: &Column| call.params.partition_by.contains(&Expr::Column(column.clone()));
            require(self.columns.iter().all(is_key))?;
        }
        Some(())
    }

    /// A term can pass a join from a side whose rows the join neither pads nor only tests.
    fn join(join: &Join, form: Form, simplify: Simplify) -> Option<Self> {
        use JoinType::{Inner, Left, LeftAnti, LeftSemi, Right, RightAnti, RightSemi};
        let mut left = Self::through(&join.left, form, simplify)?;
        let right = Self::through(&join.right, form, simplify)?;
        require(left.terms.is_empty() || matches!(join.join_type, Inner | Left | LeftSemi | LeftAnti))?;
        require(right.terms.is_empty() || matches!(join.join_type, Inner | Right | RightSemi | RightAnti))?;
        require([&left, &right].iter().all(|side| !side.is_widened && side.lost_row.is_none()))?;

        // DataFusion visits the right side with the left side's terms in hand, as if they came from there.
        // It also mixes up what is left of two filters on one table.
        let mut misreads_right = false;
        let visit = join.right.apply_with_subqueries(|node| {
            misreads_right |= match node {
                LogicalPlan::Limit(_) => !left.terms.is_empty() && form == Form::Exists,
                LogicalPlan::Filter(_) => !left.terms.is_empty() && share_a_table(&join.left, node),
                LogicalPlan::Aggregate(_) | LogicalPlan::Subquery(_) => left.has_other_terms,
                _ => false,
            };
            Ok(TreeNodeRecursion::Continue)
        });
        require(visit.is_ok() && !misreads_right)?;

        for column in &right.columns {
            left.add_column(column)?;
        }
        left.terms.extend(right.terms);
        left.fixed.extend(right.fixed);
        left.inner_names.extend(right.inner_names);
        left.has_other_terms |= right.has_other_terms;
        left.has_forgotten_columns |= right.has_forgotten_columns;
        left.has_one_group = false;
        Some(left)
    }
}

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

/// `expr` for one row of `schema`.
fn evaluated(expr: &Expr, row: &[Expr], schema: &DFSchemaRef) -> Option<Expr> {
    let with_values = expr.clone().unalias_nested().data.transform_up(|part| match &part {
        Expr::Column(column) => Ok(Transformed::yes(row[schema.index_of_column(column)?].clone())),
        _ => Ok(Transformed::no(part)),
    });
    Simplify::Fully.apply_to(with_values.ok()?.data, schema).ok()
}

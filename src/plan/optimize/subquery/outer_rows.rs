//! Joins the results of subqueries to the rows of the query around them.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, JoinType, Result, ScalarValue};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, ident, lit, when,
};

use super::computed_once::repeatable;
use super::dependent_join::{Dependent, DependentJoin, same_keys};
use super::{Decorrelator, columns_of, join_on, project};
use crate::function::subquery::{as_subquery, outer_columns};
use crate::plan::optimize::scalars;
use crate::settings::Settings;
use crate::{Error, function};

/// The input of a node that has subqueries.
pub struct OuterRows {
    /// The rows as they came, from which the distinct outer values are taken.
    source: LogicalPlan,
    /// The rows with the results of the subqueries so far.
    joined: LogicalPlan,
}

/// `EXISTS`, `IN`, `ANY` or `ALL`, in one form: whether some row of a subquery passes a comparison.
struct Test {
    subquery: LogicalPlan,
    /// `None` for `EXISTS`, where every row passes.
    comparison: Option<Comparison>,
    negated: bool,
}

struct Comparison {
    operand: Expr,
    op: Operator,
}

/// The rows of a subquery for all outer values. A row matches an outer row if it meets all of `terms`.
struct Candidates {
    plan: LogicalPlan,
    /// The name of the plan, which qualifies its columns.
    alias: String,
    terms: Vec<Expr>,
}

impl Test {
    fn of(expr: &Expr) -> Option<Self> {
        if let Expr::Not(inner) = expr {
            return Self::of(inner).map(|test| Self { negated: !test.negated, ..test });
        }
        let subquery = as_subquery(expr)?.subquery.as_ref().clone();
        let compare = |operand: &Expr, op| Some(Comparison { operand: operand.clone(), op });
        match expr {
            Expr::Exists(Exists { negated, .. }) => {
                Some(Self { subquery, comparison: None, negated: *negated })
            }
            Expr::InSubquery(InSubquery { expr, negated, .. }) => {
                Some(Self { subquery, comparison: compare(expr, Operator::Eq), negated: *negated })
            }
            Expr::SetComparison(SetComparison { expr, op, quantifier: SetQuantifier::Any, .. }) => {
                Some(Self { subquery, comparison: compare(expr, *op), negated: false })
            }
            Expr::SetComparison(SetComparison { expr, op, quantifier: SetQuantifier::All, .. }) => {
                Some(Self { subquery, comparison: compare(expr, op.negate()?), negated: true })
            }
            _ => None,
        }
    }
}

impl OuterRows {
    pub fn new(input: LogicalPlan, settings: &Settings) -> Result<Self> {
        let source = repeatable(input, settings)?;
        Ok(Self { joined: source.clone(), source })
    }

    /// The input's columns, and after them those that the values of subqueries read.
    pub fn into_plan(self) -> LogicalPlan {
        self.joined
    }

    /// Keeps the rows for which `term` is true, if semi and anti joins can do so. Otherwise it returns what
    /// is left for a filter to test.
    pub fn require(&mut self, term: Expr, decorrelator: &mut Decorrelator) -> Result<Option<Expr>> {
        let Some(mut test) = Test::of(&term) else { return self.with_values(term, decorrelator).map(Some) };
        if let Some(comparison) = &mut test.comparison {
            comparison.operand = self.with_values(comparison.operand.clone(), decorrelator)?;
        }
        let rows = self.compute(test.subquery, decorrelator)?;
        if !test.negated {
            self.join(passing(rows, test.comparison.as_ref(), decorrelator)?, JoinType::LeftSemi)?;
            return Ok(None);
        }
        let Some(comparison) = test.comparison else {
            self.join(passing(rows, None, decorrelator)?, JoinType::LeftAnti)?;
            return Ok(None);
        };
        let rows = rows.repeatable(&decorrelator.settings)?;
        self.join(passing(rows.clone(), Some(&comparison), decorrelator)?, JoinType::LeftAnti)?;
        self.join(unknown(rows, &comparison, decorrelator)?, JoinType::LeftAnti)?;
        Ok(None)
    }

    fn with_values(&mut self, expr: Expr, decorrelator: &mut Decorrelator) -> Result<Expr> {
        Ok(expr.transform_up(|part| self.value_of(part, decorrelator).map(Transformed::yes))?.data)
    }

    /// If `expr` is a subquery, joins its result to the rows, and returns an expression that reads it.
    pub fn value_of(&mut self, expr: Expr, decorrelator: &mut Decorrelator) -> Result<Expr> {
        let Some(subquery) = as_subquery(&expr) else { return Ok(expr) };
        if matches!(expr, Expr::ScalarSubquery(_)) {
            return self.scalar(subquery.subquery.as_ref().clone(), decorrelator);
        }
        let test = Test::of(&expr)
            .ok_or_else(|| Error::invalid("ANY and ALL take one of the operators =, <>, <, <=, > and >="))?;
        let holds = match &test.comparison {
            None => self.exists(test.subquery, decorrelator)?,
            Some(comparison) => {
                let rows = self.compute(test.subquery, decorrelator)?.repeatable(&decorrelator.settings)?;
                let some_row_passes = self.mark(passing(rows.clone(), Some(comparison), decorrelator)?)?;
                let some_row_is_unknown = self.mark(unknown(rows, comparison, decorrelator)?)?;
                when(some_row_passes, lit(true))
                    .when(some_row_is_unknown, lit(ScalarValue::Boolean(None)))
                    .otherwise(lit(false))?
            }
        };
        Ok(if test.negated { !holds } else { holds })
    }

    fn exists(&mut self, subquery: LogicalPlan, decorrelator: &mut Decorrelator) -> Result<Expr> {
        if outer_columns(&subquery)?.is_empty() {
            // A count is one row to join with, where a mark join with no key would try every pair.
            let count = function::built_in_aggregate("count")?.call(vec![lit(true)]);
            let counted = LogicalPlanBuilder::from(subquery).aggregate(Vec::<Expr>::new(), [count])?;
            return Ok(self.scalar(counted.build()?, decorrelator)?.gt(lit(0_i64)));
        }
        let rows = self.compute(subquery, decorrelator)?;
        self.mark(passing(rows, None, decorrelator)?)
    }

    /// Several rows are an error only for an outer row that reads the value, so a `CASE` can guard it.
    fn scalar(&mut self, subquery: LogicalPlan, decorrelator: &mut Decorrelator) -> Result<Expr> {
        let is_single = scalars::has_at_most_one_row(&subquery);
        let rows = self.compute(subquery, decorrelator)?;
        let value = rows.value();
        if is_single {
            let candidates = rows.candidates(vec![value.alias("__value")], decorrelator)?;
            let value = candidates.column("__value");
            self.join(candidates, JoinType::Left)?;
            return Ok(value);
        }
        let value_type = rows.dependent.plan.schema().field(0).data_type().clone();
        let calls = [
            scalars::first_value(value, &value_type)?,
            function::built_in_aggregate("count")?.call(vec![lit(true)]).alias("__rows"),
        ];
        let keys = rows.dependent.key_exprs();
        let counted = rows.map_plan(|plan| LogicalPlanBuilder::from(plan).aggregate(keys, calls)?.build())?;
        let candidates =
            counted.candidates(vec![ident(scalars::SUBQUERY_VALUE), ident("__rows")], decorrelator)?;
        let value = scalars::only_value(
            candidates.column(scalars::SUBQUERY_VALUE),
            value_type,
            candidates.column("__rows"),
        );
        self.join(candidates, JoinType::Left)?;
        Ok(value)
    }

    fn compute(&self, subquery: LogicalPlan, decorrelator: &mut Decorrelator) -> Result<SubqueryRows> {
        let outer = outer_columns(&subquery)?;
        if let Some(missing) = outer.iter().find(|column| !self.source.schema().has_column(column)) {
            let error = Error::invalid(format!("a subquery cannot read the column '{}' here", missing.name));
            let help = "after GROUP BY it can read the keys, and in ORDER BY the selected columns";
            return Err(error.near(&missing.name).help(help).into());
        }
        let dependent = if outer.is_empty() {
            Dependent { plan: subquery, keys: Vec::new() }
        } else {
            DependentJoin::new(&self.source, &outer, decorrelator)?.push_into(subquery)?
        };
        SubqueryRows { dependent, outer }.map_plan(|plan| decorrelator.plan(plan))
    }

    fn join(&mut self, candidates: Candidates, kind: JoinType) -> Result<()> {
        self.joined = join_on(std::mem::take(&mut self.joined), candidates.plan, kind, candidates.terms)?;
        Ok(())
    }

    /// Adds a column that says whether a row has a match, and returns it.
    fn mark(&mut self, candidates: Candidates) -> Result<Expr> {
        let mark = candidates.column("mark");
        self.join(candidates, JoinType::LeftMark)?;
        Ok(mark)
    }
}

/// The rows of a subquery for all outer values, in a plan that has no outer references.
#[derive(Clone)]
struct SubqueryRows {
    dependent: Dependent,
    /// The outer columns that the keys stand for.
    outer: Vec<Column>,
}

impl SubqueryRows {
    /// The subquery's own first column.
    fn value(&self) -> Expr {
        Expr::from(self.dependent.plan.schema().qualified_field(0))
    }

    /// `change` must keep the keys.
    fn map_plan(mut self, change: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>) -> Result<Self> {
        self.dependent.plan = change(self.dependent.plan)?;
        Ok(self)
    }

    fn repeatable(self, settings: &Settings) -> Result<Self> {
        self.map_plan(|plan| repeatable(plan, settings))
    }

    /// `columns` and the keys under a new name, matched to the outer rows that have those keys.
    fn candidates(self, mut columns: Vec<Expr>, decorrelator: &mut Decorrelator) -> Result<Candidates> {
        let alias = decorrelator.new_name("subquery");
        columns.extend(self.dependent.key_exprs());
        let plan =
            LogicalPlanBuilder::from(project(self.dependent.plan, columns)?).alias(&*alias)?.build()?;
        let keys: Vec<Column> =
            self.dependent.keys.iter().map(|key| Column::new(Some(&*alias), &key.name)).collect();
        Ok(Candidates { plan, alias, terms: same_keys(&self.outer, &keys) })
    }
}

impl Candidates {
    fn column(&self, name: &str) -> Expr {
        Expr::Column(Column::new(Some(&*self.alias), name))
    }
}

/// The rows for which the comparison is true.
fn passing(
    rows: SubqueryRows,
    comparison: Option<&Comparison>,
    decorrelator: &mut Decorrelator,
) -> Result<Candidates> {
    let Some(comparison) = comparison else { return rows.candidates(Vec::new(), decorrelator) };
    let value = rows.value().alias("__value");
    let mut candidates = rows.candidates(vec![value], decorrelator)?;
    let term = binary_expr(comparison.operand.clone(), comparison.op, candidates.column("__value"));
    candidates.terms.push(term);
    Ok(candidates)
}

/// The rows for which the comparison is null. All that counts of a value is whether it is null, so each
/// outer value has at most two of them.
fn unknown(
    rows: SubqueryRows,
    comparison: &Comparison,
    decorrelator: &mut Decorrelator,
) -> Result<Candidates> {
    let mut columns = rows.dependent.key_exprs();
    columns.push(rows.value().is_null().alias("__is_null"));
    let kinds = rows.map_plan(|plan| {
        let plan = project(plan, columns)?;
        let keys = columns_of(plan.schema());
        LogicalPlanBuilder::from(plan).aggregate(keys, Vec::<Expr>::new())?.build()
    })?;
    let mut candidates = kinds.candidates(vec![ident("__is_null")], decorrelator)?;
    let term = candidates.column("__is_null").or(comparison.operand.clone().is_null());
    candidates.terms.push(term);
    Ok(candidates)
}

//! Computes a correlated subquery for all outer values at once, as in Neumann and Kemper's "Unnesting
//! Arbitrary Queries".
//!
//! The **domain** is the set of distinct values of the outer columns that the subquery reads. Its join
//! with the subquery moves down, node by node, to the parts that read no outer column, and is an ordinary
//! join there. Each node on the way passes the domain's columns on as **keys**, and keeps the rows of
//! different keys apart. Null is a value like any other, so keys are compared with `IS NOT DISTINCT FROM`.

use std::sync::Arc;

use datafusion::common::{Column, DFSchema, JoinType, NullEquality, Result, ScalarValue};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::utils::{
    conjunction, enumerate_grouping_sets, grouping_set_to_exprlist, split_conjunction_owned,
};
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprFunctionExt, FetchType, Filter, GroupingSet, Join, Limit, LogicalPlan,
    Operator, SkipType, SortExpr, SubqueryAlias, Union, Unnest, Window, binary_expr, ident, lit, when,
};

use super::computed_once::computed_once;
use super::no_rows::value_for_no_rows;
use super::{Decorrelator, columns_of, join_on, project, refuse};
use crate::Error;
use crate::function::subquery::{
    contains_subquery, outer_columns, outer_reference_to, replace_outer_references, rewrite_expressions,
};

/// The rows that a part of a subquery gives for every value of the domain.
#[derive(Clone)]
pub struct Dependent {
    /// It has the columns of that part under their own names, and the keys. A subquery's value comes first.
    pub plan: LogicalPlan,
    /// One for each column of the domain.
    pub keys: Vec<Column>,
}

impl Dependent {
    pub fn key_exprs(&self) -> Vec<Expr> {
        self.keys.iter().cloned().map(Expr::Column).collect()
    }

    /// Just these columns, and then the keys.
    fn project(self, mut columns: Vec<Expr>) -> Result<Self> {
        columns.extend(self.key_exprs());
        Ok(Self { plan: project(self.plan, columns)?, keys: self.keys })
    }
}

/// The terms that make two lists of keys equal.
pub fn same_keys(left: &[Column], right: &[Column]) -> Vec<Expr> {
    let same = |(left, right): (&Column, &Column)| {
        binary_expr(Expr::Column(left.clone()), Operator::IsNotDistinctFrom, Expr::Column(right.clone()))
    };
    left.iter().zip(right).map(same).collect()
}

pub struct DependentJoin<'a> {
    outer: &'a [Column],
    domain: LogicalPlan,
    decorrelator: &'a mut Decorrelator,
}

impl<'a> DependentJoin<'a> {
    /// `outer` are the columns of `outer_rows` that the subquery reads.
    pub fn new(
        outer_rows: &LogicalPlan,
        outer: &'a [Column],
        decorrelator: &'a mut Decorrelator,
    ) -> Result<Self> {
        let keys = outer.iter().cloned().map(Expr::Column).collect();
        let distinct = Aggregate::try_new(Arc::new(outer_rows.clone()), keys, Vec::new())?;
        let domain = computed_once(LogicalPlan::Aggregate(distinct), &decorrelator.settings)?;
        Ok(Self { outer, domain, decorrelator })
    }

    pub fn push_into(&mut self, plan: LogicalPlan) -> Result<Dependent> {
        if !is_correlated(&plan)? {
            return self.join_domain(plan, None);
        }
        let schema = plan.schema().clone();
        match plan {
            LogicalPlan::Filter(filter) => self.filter(filter),
            LogicalPlan::Projection(projection) => {
                let input = self.push_into(projection.input.as_ref().clone())?;
                input.clone().project(self.bind(LogicalPlan::Projection(projection), &input)?.expressions())
            }
            LogicalPlan::SubqueryAlias(alias) => {
                let input = self.push_into(Arc::unwrap_or_clone(alias.input))?;
                let keys = input.keys.iter().map(|key| key.with_relation(alias.alias.clone())).collect();
                let plan = SubqueryAlias::try_new(Arc::new(input.plan), alias.alias)?;
                Ok(Dependent { plan: LogicalPlan::SubqueryAlias(plan), keys })
            }
            LogicalPlan::Distinct(Distinct::All(input)) => {
                let input = self.push_into(Arc::unwrap_or_clone(input))?;
                Ok(Dependent { plan: LogicalPlan::Distinct(Distinct::All(Arc::new(input.plan))), ..input })
            }
            LogicalPlan::Unnest(unnest) => {
                let input = self.push_into(unnest.input.as_ref().clone())?;
                let plan = LogicalPlan::Unnest(Unnest { input: Arc::new(input.plan), ..unnest });
                Ok(Dependent { plan: plan.recompute_schema()?, keys: input.keys })
            }
            // An order counts only beneath a limit.
            LogicalPlan::Sort(sort) => self.push_into(Arc::unwrap_or_clone(sort.input)),
            LogicalPlan::Limit(limit) => self.limit(limit)?.project(columns_of(&schema)),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Window(window) => self.window(window),
            LogicalPlan::Join(join) => self.join(join)?.project(columns_of(&schema)),
            LogicalPlan::Union(union) => {
                let mut inputs = Vec::new();
                for input in union.inputs {
                    let columns = columns_of(input.schema());
                    inputs.push(self.push_into(Arc::unwrap_or_clone(input))?.project(columns)?);
                }
                self.union(inputs, &schema)
            }
            LogicalPlan::Values(_) => {
                refuse("a column of an outer query in VALUES", "write SELECT in place of VALUES")
            }
            _ => refuse(
                "a column of an outer query in the input of a window table function or a temporal join",
                "move the condition that reads it to the subquery's own WHERE",
            ),
        }
    }

    /// The domain under new names, since a plan may read it several times.
    fn domain(&mut self) -> Result<Dependent> {
        let keys: Vec<Column> =
            self.outer.iter().map(|_| Column::new_unqualified(self.decorrelator.new_name("outer"))).collect();
        let columns = columns_of(self.domain.schema()).into_iter().zip(&keys);
        let renamed = columns.map(|(column, key)| column.alias(&key.name)).collect();
        Ok(Dependent { plan: project(self.domain.clone(), renamed)?, keys })
    }

    /// Makes a node read the keys of `input` in place of the outer columns. Only its expressions change.
    fn bind(&self, node: LogicalPlan, input: &Dependent) -> Result<LogicalPlan> {
        let schemas = [input.plan.schema().clone()];
        let node = replace_outer_references(node, &|column| {
            let position = self.outer.iter().position(|outer| outer == column)?;
            outer_reference_to(&input.keys[position], &schemas)
        })?;
        // To a nested subquery the keys are outer columns, and to the node itself they are its input's.
        rewrite_expressions(node, |expr| match expr {
            Expr::OuterReferenceColumn(_, key) => Ok(Expr::Column(key)),
            other => Ok(other),
        })
    }

    /// Joins a plan that reads no outer column with the domain, and applies the filter that stood on it.
    fn join_domain(&mut self, plan: LogicalPlan, filter: Option<Filter>) -> Result<Dependent> {
        let domain = self.domain()?;
        let mut terms = Vec::new();
        if let Some(filter) = filter {
            let predicates = self.bind(LogicalPlan::Filter(filter), &domain)?.expressions();
            terms.extend(predicates.into_iter().flat_map(split_conjunction_owned));
        }
        let (with_subqueries, plain): (Vec<Expr>, Vec<Expr>) = terms.into_iter().partition(contains_subquery);
        let joined = join_on(plan, domain.plan, JoinType::Inner, plain)?;
        Ok(Dependent { plan: filtered(joined, with_subqueries)?, keys: domain.keys })
    }

    fn filter(&mut self, filter: Filter) -> Result<Dependent> {
        let input = filter.input.as_ref().clone();
        if !is_correlated(&input)? {
            return self.join_domain(input, Some(filter));
        }
        let input = self.push_into(input)?;
        let predicates = self.bind(LogicalPlan::Filter(filter), &input)?.expressions();
        Ok(Dependent { plan: filtered(input.plan, predicates)?, keys: input.keys })
    }

    fn aggregate(&mut self, aggregate: Aggregate) -> Result<Dependent> {
        if aggregate.aggr_expr.iter().any(|call| call.contains_outer() && !call.any_column_refs()) {
            return refuse(
                "in a subquery, an aggregate of nothing but the outer query's columns",
                "compute it in the outer query",
            );
        }
        let schema = aggregate.schema.clone();
        let input = self.push_into(aggregate.input.as_ref().clone())?;
        let group_count = aggregate.group_expr.len();
        let mut groups = self.bind(LogicalPlan::Aggregate(aggregate), &input)?.expressions();
        let calls = groups.split_off(group_count);
        if let [sets @ Expr::GroupingSet(_)] = &groups[..] {
            return self.grouping_sets(&input, sets.clone(), &calls, &schema);
        }
        self.group_by(input, groups, calls)?.project(columns_of(&schema))
    }

    /// With no `GROUP BY` an aggregate has a row even for no input, so every value of the domain gets one.
    fn group_by(&mut self, input: Dependent, mut groups: Vec<Expr>, calls: Vec<Expr>) -> Result<Dependent> {
        let always_has_a_row = groups.is_empty();
        groups.extend(input.key_exprs());
        let aggregate = Aggregate::try_new(Arc::new(input.plan), groups, calls)?;
        if !always_has_a_row {
            return Ok(Dependent { plan: LogicalPlan::Aggregate(aggregate), keys: input.keys });
        }
        let found = self.decorrelator.new_name("found");
        let results = aggregate.schema.columns().split_off(input.keys.len());
        let mut columns = Vec::new();
        for (call, result) in aggregate.aggr_expr.iter().zip(results) {
            let for_no_rows = value_for_no_rows(call, aggregate.input.schema())?;
            if for_no_rows.is_null() {
                columns.push(Expr::Column(result));
            } else {
                let value = when(ident(&found), Expr::Column(result.clone())).otherwise(lit(for_no_rows))?;
                columns.push(value.alias_qualified(result.relation, result.name));
            }
        }
        let mut marked = columns_of(&aggregate.schema);
        marked.push(lit(true).alias(found));
        let marked = project(LogicalPlan::Aggregate(aggregate), marked)?;
        let domain = self.domain()?;
        let plan = join_on(domain.plan, marked, JoinType::Left, same_keys(&domain.keys, &input.keys))?;
        Dependent { plan, keys: domain.keys }.project(columns)
    }

    /// A union of one aggregate for each set. `schema` has the keys of all sets, the set's id and the calls.
    fn grouping_sets(
        &mut self,
        input: &Dependent,
        sets: Expr,
        calls: &[Expr],
        schema: &DFSchema,
    ) -> Result<Dependent> {
        let all_keys = grouping_set_to_exprlist(std::slice::from_ref(&sets))?;
        // Beside a second list of sets, ROLLUP and CUBE are spelt out.
        let no_keys = Expr::GroupingSet(GroupingSet::GroupingSets(vec![Vec::new()]));
        let Some(Expr::GroupingSet(GroupingSet::GroupingSets(sets))) =
            enumerate_grouping_sets(vec![sets.clone(), no_keys])?.pop()
        else {
            return Err(Error::internal("grouping sets were not spelt out").into());
        };
        let rows = self.decorrelator.plan(input.plan.clone())?;
        let input =
            Dependent { plan: computed_once(rows, &self.decorrelator.settings)?, keys: input.keys.clone() };
        let mut branches = Vec::new();
        let mut earlier_sets = Vec::new();
        for set in &sets {
            let mut columns = columns_of(schema);
            let mut groups = Vec::new();
            // DataFusion's id has a bit for each key that the set lacks, under a count of equal sets before it.
            let mut lacking = 0_u64;
            for (position, key) in all_keys.iter().enumerate() {
                lacking <<= 1;
                if set.contains(key) {
                    groups.push((*key).clone());
                } else {
                    lacking |= 1;
                    columns[position] = constant(ScalarValue::Null, schema, position)?;
                }
            }
            let repeats = earlier_sets.iter().filter(|earlier| **earlier == lacking).count() as u64;
            earlier_sets.push(lacking);
            let id = repeats.checked_shl(all_keys.len() as u32).unwrap_or(0) | lacking;
            columns[all_keys.len()] = constant(ScalarValue::UInt64(Some(id)), schema, all_keys.len())?;
            branches.push(self.group_by(input.clone(), groups, calls.to_vec())?.project(columns)?);
        }
        self.union(branches, schema)
    }

    /// The union of `inputs`, each of which has the columns of `schema` by position, and then its keys.
    fn union(&mut self, mut inputs: Vec<Dependent>, schema: &DFSchema) -> Result<Dependent> {
        if inputs.len() == 1 {
            return Ok(inputs.remove(0));
        }
        // The columns of a union have no qualifiers, so they pass it under names of their own.
        let width = schema.fields().len();
        let names: Vec<String> =
            (0..width + self.outer.len()).map(|_| self.decorrelator.new_name("column")).collect();
        let mut renamed = Vec::new();
        for input in inputs {
            let columns = columns_of(input.plan.schema()).into_iter().zip(&names);
            let columns = columns.map(|(column, name)| column.alias(name)).collect();
            renamed.push(Arc::new(project(input.plan, columns)?));
        }
        let plan = LogicalPlan::Union(Union::try_new_with_loose_types(renamed)?);
        let keys = names[width..].iter().map(Column::new_unqualified).collect();
        let columns = names.iter().zip(schema.iter());
        let columns =
            columns.map(|(name, (table, field))| ident(name).alias_qualified(table.cloned(), field.name()));
        Dependent { plan, keys }.project(columns.collect())
    }

    fn window(&mut self, window: Window) -> Result<Dependent> {
        let input = self.push_into(window.input.as_ref().clone())?;
        let bound = self.bind(LogicalPlan::Window(window), &input)?;
        let partitioned = rewrite_expressions(bound, |mut expr| {
            if let Expr::WindowFunction(call) = &mut expr {
                call.params.partition_by.extend(input.key_exprs());
            }
            Ok(expr)
        })?;
        let plan = Window::try_new(partitioned.expressions(), Arc::new(input.plan))?;
        Ok(Dependent { plan: LogicalPlan::Window(plan), keys: input.keys })
    }

    /// Numbers the rows of each key, and keeps those in range.
    fn limit(&mut self, limit: Limit) -> Result<Dependent> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return refuse("a LIMIT or OFFSET that is not a constant", "write a number");
        };
        let mut order: Vec<SortExpr> = Vec::new();
        let input = match limit.input.as_ref() {
            // The projection drops the columns that were selected only to sort by.
            LogicalPlan::Projection(projection) if matches!(*projection.input, LogicalPlan::Sort(_)) => {
                let limited = LogicalPlan::Limit(Limit { input: projection.input.clone(), ..limit.clone() });
                return self.push_into(project(limited, projection.expr.clone())?);
            }
            sorted @ LogicalPlan::Sort(sort) => {
                let input = self.push_into(sort.input.as_ref().clone())?;
                let keys = self.bind(sorted.clone(), &input)?.expressions();
                order.extend(sort.expr.iter().zip(keys).map(|(sort, key)| sort.with_expr(key.unalias())));
                input
            }
            unsorted => self.push_into(unsorted.clone())?,
        };
        let position = self.decorrelator.new_name("position");
        let number = row_number().partition_by(input.key_exprs()).order_by(order).build()?;
        let numbered = Window::try_new(vec![number.alias(&position)], Arc::new(input.plan))?;
        let mut in_range = Vec::new();
        if skip > 0 {
            in_range.push(ident(&position).gt(lit(skip as u64)));
        }
        if let Some(fetch) = fetch {
            in_range.push(ident(&position).lt_eq(lit(skip.saturating_add(fetch) as u64)));
        }
        Ok(Dependent { plan: filtered(LogicalPlan::Window(numbered), in_range)?, keys: input.keys })
    }

    /// A side needs the keys if it reads outer columns, or if its rows can come out with no partner.
    fn join(&mut self, join: Join) -> Result<Dependent> {
        use JoinType::{Full, Inner, Left, LeftAnti, LeftMark, LeftSemi};
        let kind = join.join_type;
        let keys_from_left = match kind {
            Inner => is_correlated(&join.left)? || !is_correlated(&join.right)?,
            _ => matches!(kind, Left | LeftSemi | LeftAnti | LeftMark | Full),
        };
        let main = if keys_from_left { &join.left } else { &join.right };
        let main = self.push_into(main.as_ref().clone())?;
        let other = if keys_from_left { &join.right } else { &join.left };
        let other = other.as_ref().clone();

        let equal = match join.null_equality {
            NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
            NullEquality::NullEqualsNothing => Operator::Eq,
        };
        let pairs = join.on.iter().cloned().map(|(left, right)| binary_expr(left, equal, right));
        let filter = conjunction(pairs.chain(join.filter.clone()));
        let mut terms =
            self.bind(LogicalPlan::Join(Join { on: Vec::new(), filter, ..join }), &main)?.expressions();

        let other = if kind == Full || is_correlated(&other)? {
            self.push_into(other)?
        } else {
            Dependent { plan: other, keys: Vec::new() }
        };
        terms.extend(same_keys(&main.keys, &other.keys));
        let plan = if keys_from_left {
            join_on(main.plan, other.plan, kind, terms)?
        } else {
            join_on(other.plan, main.plan, kind, terms)?
        };
        if kind != Full {
            return Ok(Dependent { plan, keys: main.keys });
        }
        let mut columns = columns_of(plan.schema());
        let mut keys = Vec::new();
        for (left, right) in main.keys.into_iter().zip(other.keys) {
            let name = self.decorrelator.new_name("outer");
            let left = Expr::Column(left);
            columns.push(when(left.clone().is_not_null(), left).otherwise(Expr::Column(right))?.alias(&name));
            keys.push(Column::new_unqualified(name));
        }
        Ok(Dependent { plan: project(plan, columns)?, keys })
    }
}

fn is_correlated(plan: &LogicalPlan) -> Result<bool> {
    Ok(!outer_columns(plan)?.is_empty())
}

fn filtered(input: LogicalPlan, terms: Vec<Expr>) -> Result<LogicalPlan> {
    match conjunction(terms) {
        Some(predicate) => Ok(LogicalPlan::Filter(Filter::try_new(predicate, Arc::new(input))?)),
        None => Ok(input),
    }
}

/// A constant with the name and the type of a column of `schema`.
fn constant(value: ScalarValue, schema: &DFSchema, position: usize) -> Result<Expr> {
    let (table, field) = schema.qualified_field(position);
    Ok(lit(value.cast_to(field.data_type())?).alias_qualified(table.cloned(), field.name()))
}

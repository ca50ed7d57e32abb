//! Plans a `FROM` clause: its tables, subqueries and joins.

use std::sync::Arc;

use datafusion::logical_expr::{JoinType, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArguments, Ident, Join, JoinConstraint, JoinOperator, Query, Spanned,
    TableAlias, TableFactor, TableVersion, TableWithJoins,
};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::scope::Shared;
use super::{QueryColumnScope, SqlPlanner, exact, qualified, refuse, renamed};
use crate::Error;
use crate::sql::definition::position;
use crate::sql::expr::call;
use crate::sql::fault::{SqlError, SqlResult};
use crate::sql::syntax::TableName;
use crate::sql::{limits, table_function, temporal, unnest};

/// Rows, and how their columns are named. Each column has a qualifier.
pub struct FromRelation {
    pub plan: LogicalPlan,
    pub scope: QueryColumnScope,
}

/// The right side of a join.
struct Side {
    relation: FromRelation,
    /// The time after `FOR SYSTEM_TIME AS OF`.
    as_of: Option<Expr>,
}

impl From<LogicalPlan> for FromRelation {
    fn from(plan: LogicalPlan) -> Self {
        Self { scope: QueryColumnScope::of(plan.schema()), plan }
    }
}

impl SqlPlanner<'_> {
    pub(super) fn from(&mut self, tables: Vec<TableWithJoins>) -> SqlResult<Option<FromRelation>> {
        if tables.len() > limits::COMBINATIONS {
            return Err(limits::exceeded("the number of tables in FROM", limits::COMBINATIONS).into());
        }
        let mut all = None;
        for table in tables {
            all = Some(match all {
                // `a, UNNEST(a.x)` reads the tables before it, so the joins that follow do too.
                Some(left) if matches!(table.relation, TableFactor::UNNEST { .. }) => {
                    let joined = self.join(left, table.relation, JoinType::Inner, JoinConstraint::None)?;
                    self.joins(joined, table.joins)?
                }
                Some(left) => {
                    let relation = self.joined(table)?;
                    self.combine(left, Side { relation, as_of: None }, JoinType::Inner, JoinConstraint::None)?
                }
                None => self.joined(table)?,
            });
        }
        Ok(all)
    }

    fn joined(&mut self, table: TableWithJoins) -> SqlResult<FromRelation> {
        let first = if matches!(table.relation, TableFactor::UNNEST { .. }) {
            let one_row = LogicalPlanBuilder::empty(true).build()?.into();
            self.join(one_row, table.relation, JoinType::Inner, JoinConstraint::None)?
        } else {
            match self.table(table.relation)? {
                Side { relation, as_of: None } => relation,
                Side { as_of: Some(_), .. } => return Err(temporal::outside_join()),
            }
        };
        self.joins(first, table.joins)
    }

    fn joins(&mut self, first: FromRelation, joins: Vec<Join>) -> SqlResult<FromRelation> {
        joins.into_iter().try_fold(first, |left, join| {
            use JoinOperator as J;
            let (kind, constraint) = match join.join_operator {
                _ if join.global => return Err(SqlError::unsupported("GLOBAL")),
                J::Join(on) | J::Inner(on) | J::CrossJoin(on) => (JoinType::Inner, on),
                J::Left(on) | J::LeftOuter(on) => (JoinType::Left, on),
                J::Right(on) | J::RightOuter(on) => (JoinType::Right, on),
                J::FullOuter(on) => (JoinType::Full, on),
                J::Semi(on) | J::LeftSemi(on) => (JoinType::LeftSemi, on),
                J::Anti(on) | J::LeftAnti(on) => (JoinType::LeftAnti, on),
                J::RightSemi(on) => (JoinType::RightSemi, on),
                J::RightAnti(on) => (JoinType::RightAnti, on),
                J::CrossApply | J::OuterApply => return Err(SqlError::unsupported("APPLY")),
                J::AsOf { .. } => return Err(SqlError::unsupported("ASOF")),
                J::StraightJoin(_) => return Err(SqlError::unsupported("STRAIGHT_JOIN")),
                J::ArrayJoin | J::LeftArrayJoin | J::InnerArrayJoin => {
                    return Err(SqlError::unsupported("ARRAY JOIN"));
                }
            };
            self.join(left, join.relation, kind, constraint)
        })
    }

    fn join(
        &mut self,
        left: FromRelation,
        right: TableFactor,
        kind: JoinType,
        on: JoinConstraint,
    ) -> SqlResult<FromRelation> {
        refuse::in_table(&right)?;
        if let TableFactor::UNNEST { alias, array_exprs, .. } = right {
            let plan = unnest::join(self, &left, array_exprs, alias, kind, on)?;
            return Ok(FromRelation {
                scope: QueryColumnScope { schema: plan.schema().clone(), ..left.scope },
                plan,
            });
        }
        let right = self.table(right)?;
        self.combine(left, right, kind, on)
    }

    fn combine(
        &mut self,
        left: FromRelation,
        right: Side,
        kind: JoinType,
        on: JoinConstraint,
    ) -> SqlResult<FromRelation> {
        let Side { relation: right, as_of } = right;
        let mut both = QueryColumnScope::of(&Arc::new(left.plan.schema().join(right.plan.schema())?));
        let (condition, shared) = match on {
            JoinConstraint::On(condition) => (Some(condition), Vec::new()),
            JoinConstraint::None if kind == JoinType::Inner => (None, Vec::new()),
            JoinConstraint::None => {
                return Err(Error::invalid("this join needs ON or USING").near("JOIN").into());
            }
            JoinConstraint::Using(names) => {
                let names = names.iter().map(|name| match &name.0[..] {
                    [part] => part.as_ident().cloned(),
                    _ => None,
                });
                let names = (names.collect::<Option<Vec<_>>>())
                    .ok_or_else(|| Error::invalid("USING takes plain names of columns").near("USING"))?;
                using(&left.scope, &right.scope, &names, kind)?
            }
            JoinConstraint::Natural => {
                let theirs = right.scope.star();
                let names = left.scope.star().into_iter().map(|(name, _)| name);
                let common = names.filter(|name| theirs.iter().any(|(other, _)| other == name));
                using(&left.scope, &right.scope, &common.map(|name| exact(&name)).collect::<Vec<_>>(), kind)?
            }
        };
        both.shared = [&left.scope.shared[..], &right.scope.shared].concat();
        let condition = condition.map(|condition| self.expr(condition, &both)).transpose()?;
        let plan = match (as_of, condition) {
            (Some(time), condition) => temporal::join(self, &left, right.plan, time, kind, condition)?,
            (None, None) if kind == JoinType::Inner => {
                LogicalPlanBuilder::from(left.plan).cross_join(right.plan)?.build()?
            }
            (None, condition) => {
                let condition = condition.unwrap_or(lit(true));
                LogicalPlanBuilder::from(left.plan).join_on(right.plan, kind, [condition])?.build()?
            }
        };
        let shared = match kind {
            JoinType::LeftSemi | JoinType::LeftAnti => left.scope.shared,
            JoinType::RightSemi | JoinType::RightAnti => right.scope.shared,
            _ => {
                both.shared.retain(|earlier| shared.iter().all(|new| new.name != earlier.name));
                [shared, both.shared].concat()
            }
        };
        Ok(FromRelation { scope: QueryColumnScope { shared, ..QueryColumnScope::of(plan.schema()) }, plan })
    }

    fn table(&mut self, table: TableFactor) -> SqlResult<Side> {
        refuse::in_table(&table)?;
        let mut as_of = None;
        let (plan, alias) = match table {
            TableFactor::Table { name, alias, args: None, version, .. } => {
                if let Some(TableVersion::ForSystemTimeAsOf(time)) = version {
                    as_of = Some(time);
                }
                (self.mentioned(&TableName::of(&name)?)?, alias)
            }
            TableFactor::Table { version: Some(_), .. } => return Err(temporal::outside_join()),
            TableFactor::Table { name, alias, args: Some(args), .. } => {
                (table_function::plan(self, &name, args.args)?, alias)
            }
            TableFactor::TableFunction { expr: Expr::Function(call), alias } => match call.args {
                FunctionArguments::List(list)
                    if list.clauses.is_empty() && list.duplicate_treatment.is_none() =>
                {
                    (table_function::plan(self, &call.name, list.args)?, alias)
                }
                _ => {
                    return Err(SqlError::at(
                        call.name.span(),
                        Error::unsupported("a clause among a table function's arguments"),
                    ));
                }
            },
            TableFactor::TableFunction { expr, .. } => {
                return Err(SqlError::at(
                    expr.span(),
                    Error::invalid("TABLE(…) takes a call of a table function"),
                ));
            }
            TableFactor::Derived { subquery, alias: None, .. } => (self.nameless(subquery)?, None),
            TableFactor::Derived { subquery, alias, .. } => (self.query(subquery)?, alias),
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return Ok(Side { relation: self.joined(*table_with_joins)?, as_of });
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                (self.joined(*table_with_joins)?.plan, alias)
            }
            other => return Err(refuse::table(&other)),
        };
        let plan = match alias {
            Some(TableAlias { at: Some(_), .. }) => return Err(SqlError::unsupported("AT")),
            Some(TableAlias { name, columns, .. }) => {
                let columns: Vec<Ident> = columns.into_iter().map(|column| column.name).collect();
                qualified(renamed(plan, &columns)?, &name.value)?
            }
            None => plan,
        };
        Ok(Side { relation: plan.into(), as_of })
    }

    /// A subquery that has no alias.
    pub fn nameless(&mut self, query: Box<Query>) -> SqlResult<LogicalPlan> {
        let plan = self.query(query)?;
        qualified(plan, &self.unique("$subquery"))
    }
}

/// The condition of `USING (names)`, and the columns that the two sides then share.
fn using(
    left: &QueryColumnScope,
    right: &QueryColumnScope,
    names: &[Ident],
    kind: JoinType,
) -> SqlResult<(Option<Expr>, Vec<Shared>)> {
    let find = |side: &QueryColumnScope, name: &Ident| -> SqlResult<Shared> {
        let mut star = side.star();
        let found = position(name, &star.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>())?;
        let (own, value) = star.swap_remove(found);
        if star.iter().any(|(other, _)| *other == own) {
            return Err(SqlError::on(name, Error::invalid(format!("the column '{own}' is ambiguous"))));
        }
        let hides = side.schema.columns_with_unqualified_name(&own);
        Ok(Shared { name: own, value, hides })
    };
    let binary = |left, op, right| Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) };
    let (mut condition, mut shared) = (None, Vec::new());
    for name in names {
        let (left, right) = (find(left, name)?, find(right, name)?);
        let equal = binary(left.value.clone(), BinaryOperator::Eq, right.value.clone());
        condition = Some(match condition {
            Some(earlier) => binary(earlier, BinaryOperator::And, equal),
            None => equal,
        });
        let value = match kind {
            JoinType::Right => right.value,
            JoinType::Full => call("coalesce", Span::empty(), vec![left.value, right.value]),
            _ => left.value,
        };
        shared.push(Shared { name: left.name, value, hides: [left.hides, right.hides].concat() });
    }
    Ok((condition, shared))
}

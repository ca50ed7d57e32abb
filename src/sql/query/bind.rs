//! The walk over a query that swaps each `FROM` for its plan and resolves the names around it.

use std::mem::take;
use std::ops::ControlFlow;

use datafusion::common::TableReference;
use datafusion::sql::planner::PlannerContext;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, Expr, GroupByExpr, Ident, LimitClause, Query, Select, SelectItem, SetExpr, TableFactor,
    TableWithJoins, Value, VisitMut, VisitorMut,
};

use super::{QueryColumnScope, SqlPlanner, exact, qualified, refuse, renamed, scope};
use crate::Error;
use crate::sql::expr::call;
use crate::sql::fault::{SqlError, SqlResult};
use crate::sql::{group_window, syntax};

pub fn bind(
    planner: &mut SqlPlanner,
    syntax: &mut impl VisitMut,
    context: &mut PlannerContext,
) -> SqlResult<()> {
    let mut binder = Binder { planner, context, queries: Vec::new(), froms: 0 };
    syntax.visit(&mut binder).break_value().map_or(Ok(()), Err)
}

struct Binder<'a, 'p> {
    planner: &'a mut SqlPlanner<'p>,
    context: &'a mut PlannerContext,
    /// The queries that the walk is inside.
    queries: Vec<Open>,
    froms: usize,
}

struct Open {
    /// How many scopes and `WITH` queries were visible before it.
    scopes: usize,
    with: usize,
    /// Its body is one `SELECT`, whose scope its `ORDER BY` shares.
    is_select: bool,
}

impl Binder<'_, '_> {
    fn enter_query(&mut self, query: &mut Query) -> SqlResult<()> {
        refuse::in_query(query)?;
        let visible = &self.planner.visible;
        let (scopes, with) = (visible.scopes.len(), visible.with.len());
        self.queries.push(Open { scopes, with, is_select: matches!(*query.body, SetExpr::Select(_)) });
        for named in query.with.take().into_iter().flat_map(|with| with.cte_tables) {
            let name = named.alias.name;
            if self.planner.visible.with[with..].iter().any(|(earlier, _)| *earlier == name.value) {
                return Err(SqlError::on(
                    &name,
                    Error::invalid(format!("WITH defines '{}' twice", name.value)),
                ));
            }
            let columns: Vec<Ident> = named.alias.columns.into_iter().map(|column| column.name).collect();
            let plan = qualified(renamed(self.planner.query(named.query)?, &columns)?, &name.value)?;
            self.planner.visible.with.push((name.value, plan));
        }
        if let Some(fetch) = query.fetch.take() {
            let one = || Expr::value(Value::Number("1".into(), false));
            let offset = match query.limit_clause.take() {
                None => None,
                Some(LimitClause::LimitOffset { limit: None, offset, .. }) => offset,
                Some(_) => {
                    return Err(Error::invalid("a query has LIMIT or FETCH, not both").near("FETCH").into());
                }
            };
            let limit = Some(fetch.quantity.unwrap_or_else(one));
            query.limit_clause = Some(LimitClause::LimitOffset { limit, offset, limit_by: Vec::new() });
        }
        Ok(())
    }

    fn enter_select(&mut self, select: &mut Select) -> SqlResult<()> {
        refuse::in_select(select)?;
        let Some(from) = self.planner.from(take(&mut select.from))? else {
            return self.open_scope(select, QueryColumnScope::default());
        };
        let mut scope = from.scope;
        let (plan, window) = group_window::apply(self.planner, select, from.plan, &scope)?;
        let mut plan = crate::plan::without_false_dependencies(plan)?;
        if mixes_keys_and_grouping_sets(&select.group_by) {
            plan = crate::plan::without_dependencies(plan)?;
        }
        scope.window = window;
        self.froms += 1;
        let name = format!("FROM {}", self.froms);
        select.from.push(TableWithJoins { relation: plain_table(&name), joins: Vec::new() });
        self.context.insert_cte(TableReference::bare(name).to_string(), plan);
        self.open_scope(select, scope)
    }

    fn open_scope(&mut self, select: &mut Select, scope: QueryColumnScope) -> SqlResult<()> {
        self.planner.visible.scopes.push(scope);
        select.projection = scope::named_items(&self.planner.visible.scopes, take(&mut select.projection))?;
        Ok(())
    }

    fn enter_expr(&mut self, expr: &mut Expr) -> SqlResult<()> {
        refuse::in_expr(expr)?;
        let scopes = &self.planner.visible.scopes;
        match expr {
            Expr::Identifier(name) => {
                scope::resolve(scopes, std::slice::from_mut(name));
                if let Some(value) = scope::shared(scopes, &name.value) {
                    *expr = value.clone();
                }
            }
            Expr::CompoundIdentifier(parts) => {
                if let Some(hint) = parts.iter().find(|part| syntax::hint_in(part).is_some()) {
                    return Err(SqlError::at(hint.span, syntax::misplaced_hint()));
                }
                scope::resolve(scopes, parts);
            }
            Expr::CompoundFieldAccess { root, access_chain } => resolve_path(scopes, root, access_chain),
            Expr::Function(call) if group_window::is_bound(call) => {
                let scope = scopes.last().cloned().unwrap_or_default();
                *expr = group_window::bound(self.planner, call, scope.window.as_ref(), &scope)?;
            }
            _ => {}
        }
        Ok(())
    }
}

/// The walk goes on to show each name of `a.b[1].c` alone, so they are quoted to stay as they are.
fn resolve_path(scopes: &[QueryColumnScope], root: &mut Expr, chain: &mut [AccessExpr]) {
    fn field(access: &mut AccessExpr) -> Option<&mut Ident> {
        match access {
            AccessExpr::Dot(Expr::Identifier(name)) => Some(name),
            _ => None,
        }
    }
    if let Expr::Identifier(first) = root {
        let second = chain.first_mut().and_then(field);
        let mut parts: Vec<Ident> = [&*first].into_iter().chain(second.as_deref()).cloned().collect();
        scope::resolve(scopes, &mut parts);
        for (name, part) in [first].into_iter().chain(second).zip(parts) {
            *name = Ident { quote_style: Some('`'), ..part };
        }
    }
    chain.iter_mut().filter_map(field).for_each(|name| name.quote_style = Some('`'));
}

/// DataFusion takes `.field` only after a name, so in `a[1].b` and `f(a).b` it becomes a call.
fn with_field_calls(root: Expr, chain: Vec<AccessExpr>) -> Expr {
    chain.into_iter().fold(root, |value, access| match (value, access) {
        (Expr::Identifier(first), AccessExpr::Dot(Expr::Identifier(field))) => {
            Expr::CompoundIdentifier(vec![first, field])
        }
        (Expr::CompoundIdentifier(mut parts), AccessExpr::Dot(Expr::Identifier(field))) => {
            parts.push(field);
            Expr::CompoundIdentifier(parts)
        }
        (value, AccessExpr::Dot(Expr::Identifier(field))) => {
            call("get_field", field.span, vec![value, Expr::value(Value::SingleQuotedString(field.value))])
        }
        (value, access) => Expr::CompoundFieldAccess { root: Box::new(value), access_chain: vec![access] },
    })
}

fn mixes_keys_and_grouping_sets(group_by: &GroupByExpr) -> bool {
    let GroupByExpr::Expressions(items, _) = group_by else { return false };
    let is_sets = |item: &Expr| matches!(item, Expr::GroupingSets(_) | Expr::Rollup(_) | Expr::Cube(_));
    items.iter().any(is_sets) && !items.iter().all(is_sets)
}

fn plain_table(name: &str) -> TableFactor {
    TableFactor::Table {
        name: exact(name).into(),
        alias: None,
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    }
}

fn flow(result: SqlResult<()>) -> ControlFlow<SqlError> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Binder<'_, '_> {
    type Break = SqlError;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<SqlError> {
        flow(self.enter_query(query))
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<SqlError> {
        if let Some(open) = self.queries.pop() {
            self.planner.visible.scopes.truncate(open.scopes);
            self.planner.visible.with.truncate(open.with);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<SqlError> {
        flow(self.enter_select(select))
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<SqlError> {
        let scopes = &mut self.planner.visible.scopes;
        if let Some(mut scope) =
            scopes.pop().filter(|_| self.queries.last().is_some_and(|open| open.is_select))
        {
            let alias = |item: &SelectItem| match item {
                SelectItem::ExprWithAlias { alias, .. } => Some(alias.value.clone()),
                _ => None,
            };
            scope.outputs = select.projection.iter().filter_map(alias).collect();
            scopes.push(scope);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<SqlError> {
        flow(self.enter_expr(expr))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<SqlError> {
        if let Expr::CompoundFieldAccess { root, access_chain } = expr {
            *expr = with_field_calls(std::mem::replace(root, Expr::value(Value::Null)), take(access_chain));
        }
        ControlFlow::Continue(())
    }
}

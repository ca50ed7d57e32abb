//! Makes logical plans of queries.
//!
//! `FROM` clauses are planned here, from the leaves up, so the columns that each `SELECT` can see are
//! known when its names are resolved. DataFusion then plans the rest, and finds each `FROM` ready.

mod bind;
mod from;
mod order;
mod refuse;
mod scan;
mod scope;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::common::{DFSchemaRef, ScalarValue, TableReference};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast::{self, Ident, Query, SetExpr, Spanned, Statement, VisitMut};

pub use from::FromRelation;
pub use scope::QueryColumnScope;

use super::catalog::{Catalog, SchemaInference};
use super::fault::{SqlError, SqlResult};
use super::registry::SqlFunctions;
use super::{expr, limits};
use crate::options::Options;
use crate::settings::Settings;
use crate::{Error, plan};

/// Plans the queries of one job, whose mentions of a table are scans of one [`plan::Table`].
pub struct SqlPlanner<'a> {
    pub catalog: &'a Catalog,
    pub files: &'a SchemaInference,
    pub settings: &'a Settings,
    registry: &'a SqlFunctions,
    visible: Visible,
    /// The tables, views and paths that were mentioned without a hint.
    planned: HashMap<String, LogicalPlan>,
    /// The names given to scans, sinks and nameless relations.
    names: HashSet<String>,
    depth: usize,
}

/// What a planner has scanned, for a job whose queries are planned by one planner after another.
#[derive(Clone, Default)]
pub struct Scans {
    pub planned: HashMap<String, LogicalPlan>,
    pub names: HashSet<String>,
}

/// What the names in a piece of a query can mean, outermost first. A view sees none of its user's.
#[derive(Default)]
struct Visible {
    scopes: Vec<QueryColumnScope>,
    with: Vec<(String, LogicalPlan)>,
    hints: Arc<[Options]>,
}

impl<'a> SqlPlanner<'a> {
    pub fn new(
        catalog: &'a Catalog,
        files: &'a SchemaInference,
        settings: &'a Settings,
        registry: &'a SqlFunctions,
        hints: Arc<[Options]>,
    ) -> Self {
        let visible = Visible { hints, ..Visible::default() };
        Self {
            catalog,
            files,
            settings,
            registry,
            visible,
            planned: HashMap::new(),
            names: HashSet::new(),
            depth: 0,
        }
    }

    pub fn swap_scans(&mut self, scans: &mut Scans) {
        std::mem::swap(&mut self.planned, &mut scans.planned);
        std::mem::swap(&mut self.names, &mut scans.names);
    }

    /// Its columns have Flink's names, no two alike.
    pub fn query(&mut self, mut query: Box<Query>) -> SqlResult<LogicalPlan> {
        if self.depth == limits::NESTING {
            return Err(limits::exceeded("the depth of nested views and subqueries", limits::NESTING).into());
        }
        let is_values = starts_with_values(&query.body);
        self.depth += 1;
        let context = self.bound(&mut query);
        self.depth -= 1;
        let names = order::rename_shadows(&mut query);
        let plan =
            self.datafusion().sql_statement_to_plan_with_context(Statement::Query(query), &mut context?)?;
        limits::check_plan(&plan)?;
        if !is_values {
            return renamed(plan, &names);
        }
        let names: Vec<_> =
            (0..plan.schema().fields().len()).map(|n| Ident::new(format!("EXPR${n}"))).collect();
        renamed(plan, &names)
    }

    /// An expression over the columns of `scope`.
    pub fn expr(&mut self, mut expr: ast::Expr, scope: &QueryColumnScope) -> SqlResult<Expr> {
        let mut context = self.outer_context();
        self.visible.scopes.push(scope.clone());
        let bound = self.bind(&mut expr, &mut context);
        self.visible.scopes.pop();
        bound?;
        Ok(self.datafusion().sql_to_expr(expr, &scope.schema, &mut context)?)
    }

    /// The value of an expression that reads no row. `what` names it in the error.
    pub fn constant(&mut self, expr: ast::Expr, what: &str) -> SqlResult<ScalarValue> {
        let span = expr.span();
        let expr = self.expr(expr, &QueryColumnScope::default())?;
        let alone = LogicalPlanBuilder::empty(true).project([expr])?.build()?;
        let typed = plan::analyze(alone, self.settings)?.expressions().swap_remove(0).unalias();
        match ExprSimplifier::new(SimplifyContext::default()).simplify(typed)? {
            Expr::Literal(value, _) => Ok(value),
            _ => Err(SqlError::at(span, Error::invalid(format!("{what} must be a constant")))),
        }
    }

    /// The columns that a query gives once its types are coerced.
    pub fn result_of(&self, query: &LogicalPlan) -> SqlResult<Vec<arrow::datatypes::FieldRef>> {
        let analyzed = plan::analyze(query.clone(), self.settings)?;
        Ok(crate::function::storable_fields(analyzed.schema().fields(), &self.settings.zone))
    }

    /// `name`, or if this job has used it `name#2` and so on.
    pub fn unique(&mut self, name: &str) -> String {
        let mut unique = name.to_owned();
        for number in 2.. {
            if self.names.insert(unique.clone()) {
                break;
            }
            unique = format!("{name}#{number}");
        }
        unique
    }

    fn bound(&mut self, query: &mut Query) -> SqlResult<PlannerContext> {
        let mut context = self.outer_context();
        self.bind(query, &mut context)?;
        Ok(context)
    }

    /// Readies `syntax` for DataFusion, and puts the plans of its `FROM` clauses into `context`.
    fn bind(&mut self, syntax: &mut impl VisitMut, context: &mut PlannerContext) -> SqlResult<()> {
        bind::bind(self, syntax, context)?;
        Ok(expr::rewrite(syntax, &self.settings.zone, self.registry)?)
    }

    fn outer_context(&self) -> PlannerContext {
        let mut context = PlannerContext::new();
        let schemas = self.visible.scopes.iter().map(|scope| DFSchemaRef::clone(&scope.schema));
        schemas.for_each(|schema| context.append_outer_query_schema(schema));
        context
    }

    fn datafusion(&self) -> SqlToRel<'a, SqlFunctions> {
        SqlToRel::new_with_options(self.registry, expr::parser_options())
    }
}

fn starts_with_values(body: &SetExpr) -> bool {
    match body {
        SetExpr::Values(_) => true,
        SetExpr::Query(query) => starts_with_values(&query.body),
        SetExpr::SetOperation { left, .. } => starts_with_values(left),
        _ => false,
    }
}

/// The plan with its columns called `names`, unless there are none.
pub fn renamed(plan: LogicalPlan, names: &[Ident]) -> SqlResult<LogicalPlan> {
    let Some(first) = names.first() else { return Ok(plan) };
    let columns = plan.schema().columns();
    check_count(first, names.len(), columns.len())?;
    let named = columns.into_iter().zip(names).map(|(column, name)| Expr::Column(column).alias(&name.value));
    Ok(LogicalPlanBuilder::from(plan).project(named)?.build()?)
}

pub fn check_count(first: &Ident, names: usize, columns: usize) -> SqlResult<()> {
    if names == columns {
        return Ok(());
    }
    Err(SqlError::on(first, Error::invalid(format!("the list has {names} names for {columns} columns"))))
}

/// The plan with `name` before each of its columns.
pub fn qualified(plan: LogicalPlan, name: &str) -> SqlResult<LogicalPlan> {
    let name = TableReference::bare(name);
    if plan.schema().iter().all(|(qualifier, _)| qualifier == Some(&name)) {
        return Ok(plan);
    }
    Ok(LogicalPlanBuilder::from(plan).alias(name)?.build()?)
}

/// A name that means exactly itself.
pub fn exact(name: &str) -> Ident {
    Ident::with_quote('`', name)
}

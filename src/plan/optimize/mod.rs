//! Runs those of DataFusion's rules that are sound for streams, each only on the shapes that it gets right.

mod bags;
mod computed_columns;
mod dependencies;
mod filters;
mod grouping_sets;
mod join_terms;
mod joins;
mod projections;
mod scalars;
mod shared;
mod simplify;
mod sort_columns;
mod subexpressions;
mod subquery;
mod unknowns;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::eliminate_duplicated_expr::EliminateDuplicatedExpr;
use datafusion::optimizer::eliminate_outer_join::EliminateOuterJoin;
use datafusion::optimizer::replace_distinct_aggregate::ReplaceDistinctWithAggregate;
use datafusion::optimizer::{self as rules, Optimizer, OptimizerContext, OptimizerRule};

use self::dependencies::WithTrueDependencies;
#[cfg(feature = "sql")]
pub use self::dependencies::{without_dependencies, without_false_dependencies};
pub use self::scalars::SUBQUERY_VALUE;
use self::simplify::{Simplify, SimplifyNodes};
pub use self::subquery::ComputedOnce;
use crate::settings::Settings;
use crate::{Result, function};

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

fn options() -> ConfigOptions {
    let mut options = ConfigOptions::default();
    options.optimizer.enable_physical_uncorrelated_scalar_subquery = false;
    options
}

/// Coerces the types of a query. Its schema is then what the query gives.
pub fn analyze(query: LogicalPlan, settings: &Settings) -> Result<LogicalPlan> {
    // DataFusion's `Analyzer` would go on to refuse the subqueries that its own rules cannot decorrelate.
    let mut query = grouping_sets::compute_keys_first(sort_columns::order_as_written(query)?)?;
    for rule in function::analyzer_rules(&settings.zone) {
        query = rule.analyze(query, &options())?;
    }
    Ok(query)
}

/// Left out are the rules that nest aggregates or put an empty relation in place of a table, since those
/// lose track of windows. Joins keep their order, unless tables are listed with commas.
pub fn optimize(query: LogicalPlan, settings: &Settings) -> Result<LogicalPlan> {
    let enabled = settings.optimizer_enabled;
    let keeps_guards = settings.plan_version.keeps_guards();
    let is_cross = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::Join(join) if join.on.is_empty() && join.filter.is_none()))
    };
    let has_cross_join = query.exists(is_cross)?;
    let keeps_join_terms = settings.plan_version.keeps_terms_of_false_joins();
    let rules = [
        required(rules::rewrite_set_comparison::RewriteSetComparison::new()),
        only_if(enabled, projections::FlattenUnions),
        required(SimplifyNodes { simplify: Simplify::of(settings), keeps_join_terms }),
        required(WithTrueDependencies(ReplaceDistinctWithAggregate::new())),
        required(rules::decorrelate_predicate_subquery::DecorrelatePredicateSubquery::new()),
        required(unknowns::SplitNotIn),
        required(rules::scalar_subquery_to_join::ScalarSubqueryToJoin::new()),
        only_if(enabled, joins::ExtractJoinKeys),
        only_if(enabled, WithTrueDependencies(EliminateDuplicatedExpr::new())),
        only_if(enabled && has_cross_join, joins::ReorderJoins { version: settings.plan_version }),
        only_if(enabled, EliminateOuterJoin::new()),
        only_if(enabled, filters::PushFilters { moves_fallible: !keeps_guards }),
        only_if(enabled, subexpressions::ShareSubexpressions { ignores_guards: !keeps_guards }),
        only_if(enabled, WithTrueDependencies(projections::PruneColumns)),
    ];
    let query = scalars::check_rows(subquery::decorrelate(bags::count_copies(query)?, settings)?)?;
    let query = if keeps_guards { computed_columns::compute_above_scans(query, settings)? } else { query };
    let query = apply(query, rules.into_iter().flatten().collect())?;
    if enabled { shared::share_tested(query) } else { Ok(query) }
}

/// A rule without which some queries cannot run.
fn required(rule: impl OptimizerRule + Send + Sync + 'static) -> Option<Rule> {
    Some(Arc::new(rule))
}

fn only_if(runs: bool, rule: impl OptimizerRule + Send + Sync + 'static) -> Option<Rule> {
    required(rule).filter(|_| runs)
}

fn apply(query: LogicalPlan, rules: Vec<Rule>) -> Result<LogicalPlan> {
    let context = OptimizerContext::new_with_config_options(Arc::new(options()));
    Ok(Optimizer::with_rules(rules).optimize(query, &context, |_, _| {})?)
}

/// Analyzes and simplifies an expression that stands in no plan, such as a computed column.
pub fn prepare(expr: &Expr, over: SchemaRef, settings: &Settings) -> Result<Expr> {
    if matches!(expr, Expr::Column(_)) {
        return Ok(expr.clone());
    }
    let input = EmptyRelation { produce_one_row: true, schema: Arc::new(DFSchema::try_from(over)?) };
    let plan =
        LogicalPlanBuilder::from(LogicalPlan::EmptyRelation(input)).project([expr.clone()])?.build()?;
    let simplify: Rule = Arc::new(SimplifyNodes { simplify: Simplify::Fully, keeps_join_terms: false });
    Ok(apply(analyze(plan, settings)?, vec![simplify])?.expressions().swap_remove(0).unalias())
}

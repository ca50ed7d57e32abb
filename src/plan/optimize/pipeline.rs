//! The optimizer's passes and rules, in the order in which they run.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::decorrelate_predicate_subquery::DecorrelatePredicateSubquery;
use datafusion::optimizer::eliminate_duplicated_expr::EliminateDuplicatedExpr;
use datafusion::optimizer::eliminate_outer_join::EliminateOuterJoin;
use datafusion::optimizer::replace_distinct_aggregate::ReplaceDistinctWithAggregate;
use datafusion::optimizer::rewrite_set_comparison::RewriteSetComparison;
use datafusion::optimizer::scalar_subquery_to_join::ScalarSubqueryToJoin;

use super::analyzer::{OptimizerRuleRef, apply_rules};
use super::computed_columns::compute_fallible_columns_above_scans;
use super::dependencies::WithTrueDependencies;
use super::filter_subexpression::share_filter_subexpressions;
use super::filters::PushFilters;
use super::in_subquery::SplitNotIn;
use super::joins::{ExtractJoinKeys, ReorderJoins};
use super::projections::{FlattenUnions, PruneColumns};
use super::scalar_subquery::check_scalar_subquery_rows;
use super::set_operations::rewrite_multiset_operations;
use super::simplify::{SimplifyLevel, SimplifyNodes};
use super::subexpressions::ShareSubexpressions;
use super::subquery::decorrelate;
use crate::Result;
use crate::settings::Settings;

/// Optimizes an analyzed query. With the optimizer switched off, it still does what lowering depends on.
pub fn optimize(query: LogicalPlan, settings: &Settings) -> Result<LogicalPlan> {
    let has_cross_join = query.exists(|node| Ok(is_cross_join(node)))?;
    let mut rules = required_rules(settings);
    if settings.optimizer_enabled {
        rules.extend(optional_rules(settings, has_cross_join));
    }

    let mut query = rewrite_multiset_operations(query)?;
    query = decorrelate(query, settings, optimize)?;
    query = check_scalar_subquery_rows(query)?;
    if settings.plan_version.keeps_guards() {
        query = compute_fallible_columns_above_scans(query, settings)?;
    }
    query = apply_rules(query, rules)?;
    if settings.optimizer_enabled {
        query = share_filter_subexpressions(query)?;
    }
    Ok(query)
}

/// The rules without which some queries cannot run. [`FlattenUnions`] is optional, but must run between two of them.
fn required_rules(settings: &Settings) -> Vec<OptimizerRuleRef> {
    let mut rules: Vec<OptimizerRuleRef> = vec![Arc::new(RewriteSetComparison::new())];
    if settings.optimizer_enabled {
        rules.push(Arc::new(FlattenUnions));
    }
    rules.push(Arc::new(SimplifyNodes {
        level: SimplifyLevel::from_settings(settings),
        keeps_join_terms: settings.plan_version.keeps_terms_of_false_joins(),
    }));
    rules.push(Arc::new(WithTrueDependencies(ReplaceDistinctWithAggregate::new())));
    rules.push(Arc::new(DecorrelatePredicateSubquery::new()));
    rules.push(Arc::new(SplitNotIn));
    rules.push(Arc::new(ScalarSubqueryToJoin::new()));
    rules
}

/// The rules that only make a query cheaper.
///
/// DataFusion's rules that nest aggregates or replace a table with an empty relation are left out, because they lose
/// track of windows. Joins keep their order, unless the query has a cross join, as a list of tables with commas does.
fn optional_rules(settings: &Settings, has_cross_join: bool) -> Vec<OptimizerRuleRef> {
    let ignores_guards = !settings.plan_version.keeps_guards();
    let mut rules: Vec<OptimizerRuleRef> =
        vec![Arc::new(ExtractJoinKeys), Arc::new(WithTrueDependencies(EliminateDuplicatedExpr::new()))];
    if has_cross_join {
        rules.push(Arc::new(ReorderJoins { version: settings.plan_version }));
    }
    rules.push(Arc::new(EliminateOuterJoin::new()));
    let limits_growth = settings.plan_version.limits_growth_of_filters();
    rules.push(Arc::new(PushFilters { ignores_guards, limits_growth }));
    rules.push(Arc::new(ShareSubexpressions { ignores_guards }));
    rules.push(Arc::new(WithTrueDependencies(PruneColumns)));
    rules
}

fn is_cross_join(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::Join(join) if join.on.is_empty() && join.filter.is_none())
}

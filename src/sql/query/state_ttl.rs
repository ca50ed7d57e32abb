//! Applies `SELECT /*+ STATE_TTL('table' = 'duration', …) */`, by labelling those tables of the `FROM` clause.

use std::collections::BTreeMap;
use std::time::Duration;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{GroupByExpr, Select};

use super::planner::SqlPlanner;
use crate::Error;
use crate::options::{parse_duration, parse_option};
use crate::plan::logical::label::{LabelNode, StateTtlHint, StateTtlTarget, StepLabel};
use crate::plan::logical::lateral::LateralJoinNode;
use crate::sql::error::SqlResult;
use crate::sql::syntax::DEFAULT_CATALOG;

/// Takes the `STATE_TTL` hints out of `select`, and applies them to `from`, the plan of its `FROM` clause.
///
/// A hint is for the joins of that clause. If there is none, it is for the `GROUP BY` or `DISTINCT` of `select`.
pub fn apply_state_ttl_hints(
    planner: &SqlPlanner,
    select: &mut Select,
    from: LogicalPlan,
) -> SqlResult<LogicalPlan> {
    let ttls = take_ttls(planner, select)?;
    if ttls.is_empty() {
        return Ok(from);
    }
    let mut tables = Vec::new();
    let mut target = if groups_rows(select) { Some(StateTtlTarget::Aggregate) } else { None };
    // The walk meets a join before its tables.
    let labelled = from.transform_down(|node| {
        if matches!(&node, LogicalPlan::Extension(extension) if extension.node.as_any().is::<LateralJoinNode>()) {
            let error = Error::unsupported("the hint STATE_TTL for a FROM with a LATERAL subquery");
            return Err(error.near("STATE_TTL").help("set 'table.exec.state.ttl'").into());
        }
        if matches!(node, LogicalPlan::Join(_)) {
            target = Some(StateTtlTarget::Join);
            return Ok(Transformed::no(node));
        }
        let Some(table) = only_qualifier(&node) else { return Ok(Transformed::no(node)) };
        let node = match (ttls.get(&table), target) {
            (Some(&ttl), Some(target)) => {
                LabelNode::plan(node, StepLabel::StateTtl(StateTtlHint { ttl, target }))
            }
            _ => node,
        };
        tables.push(table);
        Ok(Transformed::new(node, true, TreeNodeRecursion::Jump))
    })?;
    if let Some(unknown) = ttls.keys().find(|name| !tables.contains(name)) {
        tables.retain(|table| !table.starts_with('$'));
        let error =
            Error::invalid(format!("the hint STATE_TTL names '{unknown}', which is no table of this FROM"));
        let help = if tables.is_empty() {
            "give the table an alias, and name that".to_owned()
        } else {
            format!("its tables are called {}", tables.join(", "))
        };
        return Err(error.help(help).near("STATE_TTL").into());
    }
    Ok(labelled.data)
}

/// The time to live of each table that the hints of `select` name.
fn take_ttls(planner: &SqlPlanner, select: &mut Select) -> SqlResult<BTreeMap<String, Duration>> {
    let mut ttls = BTreeMap::new();
    for hint in std::mem::take(&mut select.optimizer_hints) {
        let arguments = hint.text.parse().ok().and_then(|index: usize| planner.visible.hints.get(index));
        for (table, value) in arguments.into_iter().flat_map(|arguments| arguments.iter()) {
            ttls.insert(
                without_database(planner, table).to_owned(),
                parse_option(table, value, parse_duration)?,
            );
        }
    }
    Ok(ttls)
}

/// The table in a hint's `table`, `database.table` or `catalog.database.table`.
fn without_database<'a>(planner: &SqlPlanner, name: &'a str) -> &'a str {
    let parts: Vec<&str> = name.split('.').collect();
    match parts[..] {
        [database, table] | [DEFAULT_CATALOG, database, table]
            if planner.catalog.database_names().any(|known| known == database) =>
        {
            table
        }
        _ => name,
    }
}

fn groups_rows(select: &Select) -> bool {
    select.distinct.is_some()
        || !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
}

/// The name that qualifies all the columns of `plan`, if one does. The plan is then one table of a `FROM` clause.
fn only_qualifier(plan: &LogicalPlan) -> Option<String> {
    let mut qualifiers = plan.schema().iter().map(|(qualifier, _)| qualifier);
    let first = qualifiers.next()??;
    qualifiers.all(|other| other == Some(first)).then(|| first.table().to_owned())
}

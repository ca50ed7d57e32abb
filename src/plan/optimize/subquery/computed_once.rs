//! Lets several parts of a plan read the very same rows.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore, Volatility};

use crate::function::subquery::as_subquery;
use crate::plan::TimeWindowNode;
use crate::plan::optimize::optimize;
use crate::settings::Settings;

/// A plan that is already optimized, and that the optimizer takes for a leaf.
///
/// The optimizer would fit each copy of a plan to its own place, and each would then run by itself. The
/// copies of this node stay equal, so they share their steps.
#[derive(Clone, Debug)]
pub struct ComputedOnce {
    pub plan: Arc<LogicalPlan>,
    schema: DFSchemaRef,
}

pub fn computed_once(plan: LogicalPlan, settings: &Settings) -> Result<LogicalPlan> {
    let fields = plan.schema().iter().map(|(table, field)| (table.cloned(), field.clone())).collect();
    let schema = Arc::new(DFSchema::new_with_metadata(fields, plan.schema().metadata().clone())?);
    let node = ComputedOnce { plan: Arc::new(optimize(plan, settings)?), schema };
    Ok(LogicalPlan::Extension(Extension { node: Arc::new(node) }))
}

/// A plan whose copies all give the same rows. Two runs of `RAND()`, of a `LIMIT` with no order or of a
/// sum of floats may differ. A plan with nothing of the kind stays as it is, so that its columns can be pruned.
pub fn repeatable(plan: LogicalPlan, settings: &Settings) -> Result<LogicalPlan> {
    if plan.exists(may_vary)? { computed_once(plan, settings) } else { Ok(plan) }
}

fn may_vary(node: &LogicalPlan) -> Result<bool> {
    match node {
        LogicalPlan::Extension(extension) => {
            let node = extension.node.as_any();
            Ok(!node.is::<ComputedOnce>() && !node.is::<TimeWindowNode>())
        }
        LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) | LogicalPlan::Limit(_) => Ok(true),
        _ => {
            let varies = |part: &Expr| match part {
                Expr::ScalarFunction(call) => Ok(call.func.signature().volatility != Volatility::Immutable),
                _ => Ok(as_subquery(part).is_some()),
            };
            for expr in node.expressions() {
                if expr.exists(varies)? {
                    return Ok(true);
                }
            }
            Ok(false)
        }
    }
}

impl PartialEq for ComputedOnce {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.plan, &other.plan)
    }
}

impl Eq for ComputedOnce {}

impl PartialOrd for ComputedOnce {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl Hash for ComputedOnce {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.schema.hash(state);
    }
}

impl UserDefinedLogicalNodeCore for ComputedOnce {
    fn name(&self) -> &str {
        "ComputedOnce"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ComputedOnce: {}", self.plan.display())
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, _: Vec<LogicalPlan>) -> Result<Self> {
        Ok(self.clone())
    }
}

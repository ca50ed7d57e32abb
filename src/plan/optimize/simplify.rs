//! Simplifies expressions with DataFusion's simplifier, and hides from it the shapes that it gets wrong.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, DFSchemaRef, Result, ScalarValue};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, lit};
use datafusion::optimizer::simplify_expressions::{DEFAULT_MAX_SIMPLIFIER_CYCLES, ExprSimplifier};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::join_terms;
use crate::function::{ExprMarker, any_subexpression, is_random, with_canonical_operands};
use crate::settings::Settings;

/// DataFusion's functions whose own simplification loses a null or misreads a pattern.
const MISSIMPLIFIED: &[&str] = &["pow", "array_has", "list_has", "list_contains", "regexp_like"];

#[derive(Clone, Copy, Debug)]
pub enum Simplify {
    Fully,
    /// Only folds constants, and expands the functions that have no kernel, such as `COALESCE`.
    AsRequired,
}

impl Simplify {
    pub fn of(settings: &Settings) -> Self {
        if settings.optimizer_enabled { Self::Fully } else { Self::AsRequired }
    }

    /// Simplifies one expression over `schema`, by the rules that [`SimplifyNodes`] applies to a plan.
    pub fn apply_to(self, expr: Expr, schema: &DFSchemaRef) -> Result<Expr> {
        let context = SimplifyContext::builder().with_schema(schema.clone()).build();
        self.apply_with(expr, &ExprSimplifier::new(context.clone()).with_max_cycles(1), &context)
    }

    /// Simplifies `expr`. `simplifier` must be set to one cycle.
    fn apply_with(self, expr: Expr, simplifier: &ExprSimplifier, context: &SimplifyContext) -> Result<Expr> {
        match self {
            Self::Fully => simplify_fully(expr, simplifier),
            Self::AsRequired => simplify_as_required(expr, simplifier, context),
        }
    }
}

/// Simplifies the expressions of every node.
#[derive(Debug)]
pub struct SimplifyNodes {
    pub simplify: Simplify,
    /// Whether a join's condition that is always false [keeps its terms](join_terms).
    pub keeps_join_terms: bool,
}

impl OptimizerRule for SimplifyNodes {
    fn name(&self) -> &str {
        "simplify"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let schema = match &plan {
            LogicalPlan::TableScan(scan) => {
                DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?
            }
            other => merge_schema(&other.inputs()),
        };
        let context = SimplifyContext::builder()
            .with_schema(Arc::new(schema))
            .with_config_options(config.options())
            .with_query_execution_start_time(config.query_execution_start_time())
            .build();
        // One cycle can make a shape that the next gets wrong, so the shapes are hidden anew for each.
        let simplifier = ExprSimplifier::new(context.clone())
            .with_canonicalize(!matches!(plan, LogicalPlan::Join(_)))
            .with_max_cycles(1);
        let names = NamePreserver::new(&plan);
        let keeps_terms = self.keeps_join_terms && join_terms::has_join_condition(&plan);
        let apply = |expr: Expr| self.simplify.apply_with(expr, &simplifier, &context);
        let simplify = |expr: Expr| {
            let mut simplified = apply(expr.clone())?;
            if keeps_terms && simplified == lit(false) {
                simplified = join_terms::false_with_terms(&expr, context.schema(), apply)?;
            }
            let simplified = names.save(&expr).restore(simplified);
            let has_changed = simplified != expr;
            Ok(Transformed::new_transformed(simplified, has_changed))
        };
        plan.map_expressions(|expr| match expr {
            Expr::GroupingSet(_) => expr.map_children(&simplify),
            other => simplify(other),
        })
    }
}

fn simplify_fully(mut expr: Expr, simplifier: &ExprSimplifier) -> Result<Expr> {
    for _ in 0..DEFAULT_MAX_SIMPLIFIER_CYCLES {
        let prepare = |part| Ok(Transformed::yes(hide_unsound_shape(ready_to_fold(part)?)));
        let hidden = expr.clone().transform_up(prepare)?.data;
        let simplified = ExprMarker::Opaque.remove_all(simplifier.simplify(hidden)?)?.data;
        if simplified == expr {
            break;
        }
        expr = simplified;
    }
    Ok(expr)
}

fn simplify_as_required(expr: Expr, simplifier: &ExprSimplifier, context: &SimplifyContext) -> Result<Expr> {
    let simplified = expr.transform_up(|part| match part {
        Expr::Alias(_) | Expr::Literal(..) => Ok(Transformed::no(part)),
        _ if is_constant(&part) => simplifier.simplify(ready_to_fold(part)?).map(Transformed::yes),
        Expr::ScalarFunction(call) if !MISSIMPLIFIED.contains(&call.name()) => {
            Ok(match call.func.simplify(call.args, context)? {
                ExprSimplifyResult::Simplified(expanded) => Transformed::yes(expanded),
                ExprSimplifyResult::Original(args) => Transformed::no(call.func.call(args)),
            })
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(simplified?.data)
}

/// The simplifier computes a constant itself, so a constant comparison needs its canonical floats now.
fn ready_to_fold(expr: Expr) -> Result<Expr> {
    if is_constant(&expr) { with_canonical_operands(expr, &DFSchema::empty()) } else { Ok(expr) }
}

/// Marks what the simplifier must not match in the top node of `expr`.
fn hide_unsound_shape(expr: Expr) -> Expr {
    use Operator::*;
    match expr {
        Expr::BinaryExpr(mut binary) => match binary.op {
            And | Or if may_merge_lists(&binary) => {
                *binary.right = hide(*binary.right);
                Expr::BinaryExpr(binary)
            }
            // The bitwise laws lose nulls, and take a minus sign for a complement.
            BitwiseAnd | BitwiseOr | BitwiseXor => {
                *binary.left = hide(*binary.left);
                hide(Expr::BinaryExpr(binary))
            }
            RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch if !is_constant(&binary.left) => {
                *binary.right = ExprMarker::Opaque.wrap(*binary.right);
                Expr::BinaryExpr(binary)
            }
            _ => Expr::BinaryExpr(binary),
        },
        Expr::InList(ref list) if !list.list.iter().all(is_known_value) => hide(expr),
        // As `AND` and `OR`, a `CASE` would draw its random values again for each branch.
        Expr::Case(mut case)
            if case.expr.is_none() && case.when_then_expr.iter().any(|(when, _)| is_random(when)) =>
        {
            case.expr = Some(Box::new(lit(true)));
            Expr::Case(case)
        }
        Expr::ScalarFunction(mut call)
            if MISSIMPLIFIED.contains(&call.name()) && !call.args.iter().all(is_constant) =>
        {
            call.args = call.args.into_iter().map(|arg| ExprMarker::Opaque.wrap(arg)).collect();
            Expr::ScalarFunction(call)
        }
        other => other,
    }
}

/// A constant stays visible, because it is computed and not rewritten.
fn hide(expr: Expr) -> Expr {
    if is_constant(&expr) { expr } else { ExprMarker::Opaque.wrap(expr) }
}

/// Whether both sides may become `IN` lists that the simplifier would intersect or subtract. It does so by the
/// members' spelling, and gives true or false where the tested value is null.
fn may_merge_lists(junction: &BinaryExpr) -> bool {
    let may_become_list = |side: &Expr| {
        any_subexpression(side, |part| match (junction.op, part) {
            (Operator::And, Expr::InList(_)) => true,
            (Operator::And, Expr::BinaryExpr(inner)) => inner.op == Operator::Or,
            (Operator::Or, Expr::InList(list)) => list.negated,
            (Operator::Or, Expr::Not(_)) => true,
            // `x = FALSE` and `x <> TRUE` become `NOT x`.
            (Operator::Or, Expr::Literal(ScalarValue::Boolean(_), _)) => true,
            _ => false,
        })
    };
    if !may_become_list(&junction.right) || !may_become_list(&junction.left) {
        return false;
    }
    let columns = junction.right.column_refs();
    columns.is_empty() || !columns.is_disjoint(&junction.left.column_refs())
}

fn is_known_value(member: &Expr) -> bool {
    member.as_literal().is_some_and(|value| !value.is_null())
}

fn is_constant(expr: &Expr) -> bool {
    let varies = |part: &Expr| {
        part.is_volatile_node()
            || matches!(
                part,
                Expr::Column(_)
                    | Expr::OuterReferenceColumn(..)
                    | Expr::AggregateFunction(_)
                    | Expr::WindowFunction(_)
                    | Expr::ScalarSubquery(_)
                    | Expr::InSubquery(_)
                    | Expr::SetComparison(_)
                    | Expr::Exists(_)
            )
    };
    !any_subexpression(expr, varies)
}

//! Simplifies expressions with DataFusion's simplifier, and hides from it the patterns that it gets wrong.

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
const WRONGLY_SIMPLIFIED_FUNCTIONS: &[&str] =
    &["pow", "array_has", "list_has", "list_contains", "regexp_like"];

/// How much the simplifier does.
#[derive(Clone, Copy, Debug)]
pub enum SimplifyLevel {
    /// Applies all of DataFusion's sound simplifications.
    Full,
    /// Only folds constants, and expands the functions that have no kernel, such as `COALESCE`.
    RequiredOnly,
}

impl SimplifyLevel {
    /// The level that the job's optimizer setting asks for.
    pub fn from_settings(settings: &Settings) -> Self {
        if settings.optimizer_enabled { Self::Full } else { Self::RequiredOnly }
    }

    /// Simplifies one expression over `schema`, by the rules that [`SimplifyNodes`] applies to a plan.
    pub fn apply_to(self, expr: Expr, schema: &DFSchemaRef) -> Result<Expr> {
        let context = SimplifyContext::builder().with_schema(schema.clone()).build();
        self.apply_with(expr, &ExprSimplifier::new(context.clone()).with_max_cycles(1), &context)
    }

    /// Simplifies `expr`. `simplifier` must be set to one cycle.
    fn apply_with(self, expr: Expr, simplifier: &ExprSimplifier, context: &SimplifyContext) -> Result<Expr> {
        match self {
            Self::Full => simplify_fully(expr, simplifier),
            Self::RequiredOnly => simplify_required_only(expr, simplifier, context),
        }
    }
}

/// The rule that simplifies the expressions of every node.
#[derive(Debug)]
pub struct SimplifyNodes {
    pub level: SimplifyLevel,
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
        // One cycle can produce a pattern that the next gets wrong, so the patterns are hidden anew for each.
        let simplifier = ExprSimplifier::new(context.clone())
            .with_canonicalize(!matches!(plan, LogicalPlan::Join(_)))
            .with_max_cycles(1);
        let names = NamePreserver::new(&plan);
        let keeps_terms = self.keeps_join_terms && join_terms::has_join_condition(&plan);
        let apply = |expr: Expr| self.level.apply_with(expr, &simplifier, &context);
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

/// Runs single cycles of the simplifier until `expr` stops changing, with the unsound patterns hidden in each.
fn simplify_fully(mut expr: Expr, simplifier: &ExprSimplifier) -> Result<Expr> {
    for _ in 0..DEFAULT_MAX_SIMPLIFIER_CYCLES {
        let prepare =
            |subexpression| Ok(Transformed::yes(hide_unsound_pattern(prepare_for_folding(subexpression)?)));
        let hidden = expr.clone().transform_up(prepare)?.data;
        let simplified = ExprMarker::Opaque.remove_all(simplifier.simplify(hidden)?)?.data;
        if simplified == expr {
            break;
        }
        expr = simplified;
    }
    Ok(expr)
}

fn simplify_required_only(
    expr: Expr,
    simplifier: &ExprSimplifier,
    context: &SimplifyContext,
) -> Result<Expr> {
    let simplified = expr.transform_up(|subexpression| match subexpression {
        Expr::Alias(_) | Expr::Literal(..) => Ok(Transformed::no(subexpression)),
        _ if is_constant(&subexpression) => {
            simplifier.simplify(prepare_for_folding(subexpression)?).map(Transformed::yes)
        }
        Expr::ScalarFunction(call) if !WRONGLY_SIMPLIFIED_FUNCTIONS.contains(&call.name()) => {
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
fn prepare_for_folding(expr: Expr) -> Result<Expr> {
    if is_constant(&expr) { with_canonical_operands(expr, &DFSchema::empty()) } else { Ok(expr) }
}

/// Wraps in an opaque marker what the simplifier must not match in the top node of `expr`.
fn hide_unsound_pattern(expr: Expr) -> Expr {
    use Operator::{
        And, BitwiseAnd, BitwiseOr, BitwiseXor, Or, RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch,
    };
    match expr {
        Expr::BinaryExpr(mut binary) => match binary.op {
            And | Or if may_merge_lists(&binary) => {
                *binary.right = hide_unless_constant(*binary.right);
                Expr::BinaryExpr(binary)
            }
            // The bitwise laws lose nulls, and take a minus sign for a complement.
            BitwiseAnd | BitwiseOr | BitwiseXor => {
                *binary.left = hide_unless_constant(*binary.left);
                hide_unless_constant(Expr::BinaryExpr(binary))
            }
            RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch if !is_constant(&binary.left) => {
                *binary.right = ExprMarker::Opaque.wrap(*binary.right);
                Expr::BinaryExpr(binary)
            }
            _ => Expr::BinaryExpr(binary),
        },
        Expr::InList(ref list) if !list.list.iter().all(is_non_null_literal) => hide_unless_constant(expr),
        // Rewritten as `AND` and `OR`, a `CASE` would draw its random values again for each branch. The simplifier
        // leaves a `CASE` with an operand alone.
        Expr::Case(mut case)
            if case.expr.is_none() && case.when_then_expr.iter().any(|(when, _)| is_random(when)) =>
        {
            case.expr = Some(Box::new(lit(true)));
            Expr::Case(case)
        }
        Expr::ScalarFunction(mut call)
            if WRONGLY_SIMPLIFIED_FUNCTIONS.contains(&call.name()) && !call.args.iter().all(is_constant) =>
        {
            call.args = call.args.into_iter().map(|arg| ExprMarker::Opaque.wrap(arg)).collect();
            Expr::ScalarFunction(call)
        }
        other => other,
    }
}

/// Wraps `expr` in an opaque marker. A constant stays visible, because it is computed and not rewritten.
fn hide_unless_constant(expr: Expr) -> Expr {
    if is_constant(&expr) { expr } else { ExprMarker::Opaque.wrap(expr) }
}

/// Whether both operands of an `AND` or an `OR` may become `IN` lists that the simplifier would intersect or subtract.
/// It compares members by their spelling, and returns true or false where the tested value is null.
fn may_merge_lists(junction: &BinaryExpr) -> bool {
    let may_become_list = |side: &Expr| {
        any_subexpression(side, |subexpression| match (junction.op, subexpression) {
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

fn is_non_null_literal(member: &Expr) -> bool {
    member.as_literal().is_some_and(|value| !value.is_null())
}

/// Whether `expr` has the same value for every row and in every run.
fn is_constant(expr: &Expr) -> bool {
    let is_variable = |subexpression: &Expr| {
        subexpression.is_volatile_node()
            || matches!(
                subexpression,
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
    !any_subexpression(expr, is_variable)
}

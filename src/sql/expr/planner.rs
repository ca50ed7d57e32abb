//! Gives literals and operators Flink's types while DataFusion plans them.

use std::sync::Arc;

use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr, RawWindowExpr,
};
use datafusion::logical_expr::{Expr, GetFieldAccess, Operator, WindowFunctionDefinition, binary_expr, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::rewrite::{LITERAL, PARENTHESIZED, TYPED};
use crate::function::ExprMarker;
use crate::function::aggregate_functions;
use crate::function::typing::ExprTyper;

/// Flink's planner, then DataFusion's own.
pub fn planners(zone: &Arc<str>) -> Vec<Arc<dyn ExprPlanner>> {
    let mut planners = SessionStateDefaults::default_expr_planners();
    planners.insert(0, Arc::new(Flink { zone: zone.clone() }));
    planners
}

#[derive(Debug)]
struct Flink {
    zone: Arc<str>,
}

impl ExprPlanner for Flink {
    fn plan_binary_op(&self, raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let draft =
            |expr| Ok(PlannerResult::Planned(ExprTyper::new(schema, &self.zone).type_provisionally(expr)?));
        let op = match &raw.op {
            BinaryOperator::Custom(marker) if marker == LITERAL => return draft(literal(raw.left)),
            BinaryOperator::Custom(marker) if marker == TYPED => return draft(raw.left),
            BinaryOperator::Custom(marker) if marker == PARENTHESIZED => {
                return Ok(PlannerResult::Planned(ExprMarker::Parentheses.wrap(raw.left)));
            }
            BinaryOperator::Eq => Operator::Eq,
            BinaryOperator::NotEq => Operator::NotEq,
            BinaryOperator::Lt => Operator::Lt,
            BinaryOperator::LtEq => Operator::LtEq,
            BinaryOperator::Gt => Operator::Gt,
            BinaryOperator::GtEq => Operator::GtEq,
            BinaryOperator::Plus => Operator::Plus,
            BinaryOperator::Minus => Operator::Minus,
            BinaryOperator::Multiply => Operator::Multiply,
            BinaryOperator::Divide => Operator::Divide,
            BinaryOperator::Modulo => Operator::Modulo,
            BinaryOperator::StringConcat => Operator::StringConcat,
            _ => return Ok(PlannerResult::Original(raw)),
        };
        draft(binary_expr(raw.left, op, raw.right))
    }

    fn plan_field_access(
        &self,
        raw: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        let key = match &raw.field_access {
            GetFieldAccess::NamedStructField { name } => &lit(name.clone()),
            GetFieldAccess::ListIndex { key } => &**key,
            GetFieldAccess::ListRange { .. } => return Ok(PlannerResult::Original(raw)),
        };
        let element = ExprTyper::new(schema, &self.zone).subscript(&raw.expr, key)?;
        Ok(element.map_or(PlannerResult::Original(raw), PlannerResult::Planned))
    }

    /// Over a window, too, `FIRST_VALUE` and `LAST_VALUE` are the aggregates that skip nulls.
    fn plan_window(&self, mut raw: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        if matches!(raw.func_def.name(), "first_value" | "last_value")
            && let Some(aggregate) =
                aggregate_functions().into_iter().find(|ours| ours.name() == raw.func_def.name())
        {
            raw.func_def = WindowFunctionDefinition::AggregateUDF(aggregate);
        }
        Ok(PlannerResult::Original(raw))
    }
}

fn literal(expr: Expr) -> Expr {
    let Expr::Literal(value, _) = expr else { return expr };
    lit(match value {
        ScalarValue::Int64(Some(n)) => i32::try_from(n).map_or(n.into(), Into::into),
        ScalarValue::UInt64(Some(n)) => ScalarValue::Decimal128(Some(n.into()), n.ilog10() as u8 + 1, 0),
        // The zero before the point counts as a digit.
        ScalarValue::Decimal128(n, precision, scale) => {
            ScalarValue::Decimal128(n, precision.max(scale.unsigned_abs() + 1).min(38), scale)
        }
        ScalarValue::Utf8(text) => ScalarValue::Utf8View(text),
        ScalarValue::Binary(bytes) => ScalarValue::BinaryView(bytes),
        other => other,
    })
}

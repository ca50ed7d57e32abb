//! Types binary operators. On decimals, times and strings, an operator becomes a call of a built-in function.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr, lit};

use super::comparison::is_comparison;
use super::typer::ExprTyper;
use crate::function::scalar::decimal::decimal_function_for;
use crate::function::scalar::interval::{INTERVAL_BETWEEN, SCALE_INTERVAL, SHIFT};
use crate::function::scalar::remainder::REMAINDER_BY_CONSTANT;
use crate::function::scalar::string::CONCAT;
use crate::function::types::{common_type, is_datetime, is_exact_number, is_string, sql_name};
use crate::{Error, Result};

impl ExprTyper<'_> {
    /// The final form of `left op right`, with both operands converted.
    pub(super) fn type_binary(&self, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
        if is_comparison(op) {
            return self.type_comparison(left, op, right);
        }
        match self.resolve_operator(left, op, right)? {
            Expr::BinaryExpr(BinaryExpr { left, right, .. }) if op.is_numerical_operators() => {
                self.type_arithmetic(*left, op, *right)
            }
            resolved => Ok(resolved),
        }
    }

    /// The interval `(end - start) unit`, if `difference` is `end - start` of two times and `shifted` is a time too.
    pub fn interval_to_shift(&self, shifted: &Expr, difference: &Expr, unit: &str) -> Result<Option<Expr>> {
        let Expr::BinaryExpr(BinaryExpr { left: end, op: Operator::Minus, right: start }) = difference else {
            return Ok(None);
        };
        for operand in [shifted, end.as_ref(), start.as_ref()] {
            if !is_datetime(&self.type_of(operand)?) {
                return Ok(None);
            }
        }
        let unit = lit(ScalarValue::Utf8View(Some(unit.to_owned())));
        Ok(Some(INTERVAL_BETWEEN.call(vec![*end.clone(), *start.clone(), unit], self.zone)))
    }

    /// Converts the operands of an arithmetic operator that is not a function call to their common type.
    fn type_arithmetic(&self, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
        let common = match common_type(&self.type_of(&left)?, &self.type_of(&right)?) {
            Some(common) if common.is_numeric() || common.is_temporal() => common,
            _ => return Ok(binary_expr(left, op, right)),
        };
        let left = self.convert(left, &common)?;
        let right = self.convert(right, &common)?;
        if op == Operator::Modulo
            && matches!(common, DataType::Int32 | DataType::Int64)
            && matches!(right, Expr::Literal(..))
        {
            return Ok(REMAINDER_BY_CONSTANT.call(vec![left, right], self.zone));
        }
        // The conversion may have turned a null operand into a decimal.
        self.resolve_operator(left, op, right)
    }

    /// `left op right` as a function call, if the types of its operands call for one. No operand is converted.
    pub(super) fn resolve_operator(&self, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
        use Operator::{Divide, Minus, Multiply, Plus, StringConcat};
        if !op.is_numerical_operators() && op != StringConcat {
            return Ok(binary_expr(left, op, right));
        }
        let left_type = &self.type_of(&left)?;
        let right_type = &self.type_of(&right)?;
        let is_decimal_arithmetic = (left_type.is_decimal() || right_type.is_decimal())
            && is_exact_number(left_type)
            && is_exact_number(right_type);
        let shift = |time, interval| SHIFT.call(vec![time, interval], self.zone);
        let scale = |interval, factor| SCALE_INTERVAL.call(vec![interval, factor], self.zone);
        Ok(match op {
            StringConcat if is_string(left_type) || is_string(right_type) => {
                CONCAT.call(vec![left, right], self.zone)
            }
            Plus if is_point_in_time(left_type) && is_interval(right_type) => shift(left, right),
            Plus if is_interval(left_type) && is_point_in_time(right_type) => shift(right, left),
            Minus if is_point_in_time(left_type) && is_interval(right_type) => match right {
                Expr::Literal(interval, _) => shift(left, lit(interval.arithmetic_negate()?)),
                interval => shift(left, -interval),
            },
            Multiply if is_interval(left_type) && right_type.is_numeric() => scale(left, right),
            Multiply if left_type.is_numeric() && is_interval(right_type) => scale(right, left),
            Divide if is_interval(left_type) && right_type.is_numeric() => scale(left, lit(1.0) / right),
            _ if is_decimal_arithmetic && let Some(function) = decimal_function_for(op) => {
                function.call(vec![left, right], self.zone)
            }
            _ => binary_expr(left, op, right),
        })
    }

    /// Refuses, in SQL's words, an operator that does not accept its operands. A comparison that only Flink has gets
    /// its operands converted at once, so that DataFusion accepts it.
    pub(super) fn check_operand_types(&self, expr: Expr) -> Result<Expr> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = &expr else { return Ok(expr) };
        let left_type = self.type_of(left)?;
        let right_type = self.type_of(right)?;
        if BinaryTypeCoercer::new(&left_type, op, &right_type).get_result_type().is_ok() {
            return Ok(expr);
        }
        if is_comparison(*op) && common_type(&left_type, &right_type).is_some() {
            return self.type_comparison(*left.clone(), *op, *right.clone());
        }
        Err(Error::invalid(format!(
            "cannot apply {op} to {} and {}",
            sql_name(&left_type),
            sql_name(&right_type)
        )))
    }
}

fn is_interval(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Interval(_) | DataType::Duration(_))
}

fn is_point_in_time(data_type: &DataType) -> bool {
    data_type.is_temporal() && !is_interval(data_type)
}

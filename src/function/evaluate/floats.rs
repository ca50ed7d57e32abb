//! Makes the floats that an expression compares [`canonicalize_floats`], so that Arrow compares them as SQL does.
//!
//! These calls stay out of logical plans, where they would turn a join's key into one more stored column.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, ScalarUDF};
use datafusion::physical_expr::ScalarFunctionExpr;

use super::Formula;
use crate::float::{canonicalize_floats, has_floats};
use crate::function::builtin::{Definition, Param, Returns, define};
use crate::function::calls_built_in;
use crate::function::typing::is_comparison;

static CANONICAL: Definition =
    define("canonical", &[Param::Any], Returns::Like(0), |call| Ok(canonicalize_floats(&call.args[0])));

/// The function reads no time, so any zone serves.
fn canonical_function() -> ScalarUDF {
    CANONICAL.udf(&Arc::from("UTC"))
}

/// Changes only the top node of `expr`, and only if that compares values which hold floats.
pub fn with_canonical_operands(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let operands: Vec<&mut Expr> = match &mut expr {
        Expr::BinaryExpr(binary) if is_comparison(binary.op) => vec![&mut binary.left, &mut binary.right],
        Expr::InList(test) => test.list.iter_mut().chain([&mut *test.expr]).collect(),
        Expr::Case(case) => match &mut case.expr {
            Some(value) => {
                case.when_then_expr.iter_mut().map(|(when, _)| &mut **when).chain([&mut **value]).collect()
            }
            None => Vec::new(),
        },
        Expr::ScalarFunction(call)
            if calls_built_in(call, "array_max") || calls_built_in(call, "array_min") =>
        {
            call.args.iter_mut().collect()
        }
        _ => Vec::new(),
    };
    for operand in operands {
        *operand = canonical_value(std::mem::take(operand), schema)?;
    }
    Ok(expr)
}

/// `value` with canonical floats. A literal stays a literal.
pub(super) fn canonical_value(value: Expr, schema: &DFSchema) -> Result<Expr> {
    let is_done = Definition::called_by(&value).is_some_and(|(definition, _)| *definition == CANONICAL);
    if is_done || !value.get_type(schema).is_ok_and(|data_type| has_floats(&data_type)) {
        return Ok(value);
    }
    Ok(match value {
        Expr::Literal(constant, metadata) => Expr::Literal(
            ScalarValue::try_from_array(&canonicalize_floats(&constant.to_array()?), 0)?,
            metadata,
        ),
        computed => canonical_function().call(vec![computed]),
    })
}

/// A key of one of DataFusion's joins, with canonical floats.
pub fn canonical_join_key(key: Formula, schema: &Schema) -> Result<Formula> {
    if !has_floats(&key.data_type(schema)?) {
        return Ok(key);
    }
    let function = Arc::new(canonical_function());
    Ok(Arc::new(ScalarFunctionExpr::try_new(function, vec![key], schema, Arc::default())?))
}

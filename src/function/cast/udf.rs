//! A cast by Flink's rules as a node of a logical expression. DataFusion's own cast node always uses Arrow's rules.

use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::caster::{Caster, OnFailure};
use crate::function::types::sql_name;

/// An expression that casts `value` to the type `to` with `caster`.
pub fn cast_call(caster: Caster, value: Expr, to: &DataType) -> Expr {
    let prefix = if caster.on_failure == OnFailure::Null { "try_" } else { "" };
    let function = CastFunction {
        name: format!("{prefix}cast[{}]", sql_name(to)),
        to: to.clone(),
        caster,
        signature: Signature::any(1, Volatility::Immutable),
    };
    ScalarUDF::from(function).call(vec![value])
}

/// The operand of `expr`, if it is a cast by Arrow's rules or by Flink's.
pub fn cast_operand(expr: &Expr) -> Option<&Expr> {
    match expr {
        Expr::Cast(cast) => Some(&cast.expr),
        Expr::ScalarFunction(call) if call.func.inner().downcast_ref::<CastFunction>().is_some() => {
            call.args.first()
        }
        _ => None,
    }
}

/// A function of one argument that casts it to a fixed type.
#[derive(Debug, PartialEq, Eq, Hash)]
struct CastFunction {
    /// Such as `cast[DATE]` or `try_cast[INT]`. The name is part of plan fingerprints.
    name: String,
    to: DataType,
    caster: Caster,
    signature: Signature,
}

impl ScalarUDFImpl for CastFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.to.clone())
    }

    fn invoke_with_args(&self, input: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(match &input.args[0] {
            ColumnarValue::Array(column) => self.caster.cast(column, &self.to)?.into(),
            ColumnarValue::Scalar(value) => self.caster.cast_literal(value, &self.to)?.into(),
        })
    }
}

//! Identity functions that change how DataFusion names or rewrites their operand. Planning removes them again.

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

/// An identity function that is wrapped around an expression for the length of some planning passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ExprMarker {
    /// Puts parentheses around the operand's name. DataFusion tells aggregates and keys apart by their
    /// names, and gives `(a + 1) * 2` the name of `a + 1 * 2`.
    Parentheses,
    /// Keeps the simplifier from matching the operand together with what surrounds it, and keeps
    /// common-subexpression elimination from computing any part of it early. The name stays the same.
    Opaque,
}

impl ExprMarker {
    /// Puts this marker around `operand`.
    pub fn wrap(self, operand: Expr) -> Expr {
        let volatility = match self {
            Self::Parentheses => Volatility::Immutable,
            // Optimizer rules neither fold, merge nor extract a volatile call.
            Self::Opaque => Volatility::Volatile,
        };
        let function = MarkerFunction { marker: self, signature: Signature::any(1, volatility) };
        ScalarUDF::from(function).call(vec![operand])
    }

    /// Removes this marker from the top of `expr`, if it is there.
    pub fn remove(self, expr: Expr) -> Transformed<Expr> {
        let is_this_marker = |function: &ScalarUDF| {
            function.inner().downcast_ref::<MarkerFunction>().is_some_and(|found| found.marker == self)
        };
        match expr {
            Expr::ScalarFunction(mut call) if is_this_marker(&call.func) => {
                let operand = call.args.swap_remove(0);
                // An alias in parentheses only served to name them.
                Transformed::yes(if self == Self::Parentheses { operand.unalias() } else { operand })
            }
            other => Transformed::no(other),
        }
    }

    /// Removes this marker from `expr` and from every expression within it.
    pub fn remove_all(self, expr: Expr) -> Result<Transformed<Expr>> {
        expr.transform_up(|node| Ok(self.remove(node)))
    }
}

/// An [`ExprMarker`] as a DataFusion function of one argument.
#[derive(Debug, PartialEq, Eq, Hash)]
struct MarkerFunction {
    marker: ExprMarker,
    signature: Signature,
}

impl ScalarUDFImpl for MarkerFunction {
    fn name(&self) -> &str {
        match self.marker {
            ExprMarker::Parentheses => "",
            ExprMarker::Opaque => "opaque",
        }
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        let operand = args[0].schema_name();
        Ok(match self.marker {
            ExprMarker::Parentheses => format!("({operand})"),
            ExprMarker::Opaque => operand.to_string(),
        })
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        Ok(arg_types[0].clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(args.arg_fields[0].clone())
    }

    fn short_circuits(&self) -> bool {
        self.marker == ExprMarker::Opaque
    }

    fn invoke_with_args(&self, mut input: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(input.args.swap_remove(0))
    }
}

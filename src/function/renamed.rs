//! Keeps a DataFusion function available under one of its names, when a Flink function has taken another.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

/// A function that behaves as `function` does, but has only the name `name` and no aliases.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct RenamedFunction {
    pub name: String,
    pub function: Arc<ScalarUDF>,
}

impl ScalarUDFImpl for RenamedFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn coerce_types(&self, arg_types: &[DataType]) -> Result<Vec<DataType>> {
        self.function.coerce_types(arg_types)
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        self.function.return_type(arg_types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        self.function.return_field_from_args(args)
    }

    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        self.function.simplify(args, context)
    }

    fn invoke_with_args(&self, input: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.function.invoke_with_args(input)
    }
}

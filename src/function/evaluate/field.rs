//! Access to the field of a `ROW`, which must be null where the row is.
//!
//! Arrow leaves the children of a null struct undefined, and DataFusion's `get_field` returns them as they are.

use arrow::array::{Array, AsArray};
use arrow::compute::{is_null, nullif};
use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

/// Splits a call of `get_field` into one call for each step of its path. A step into a row becomes a
/// [`StructFieldAccess`], and a step into a map stays DataFusion's.
pub(super) fn with_parent_nulls(call: ScalarFunction, schema: &DFSchema) -> Result<Expr> {
    let mut args = call.args.into_iter();
    let mut value = args.next().unwrap_or_default();
    for key in args {
        let value_type = value.get_type(schema)?;
        if let Some(name) = key.as_literal().and_then(ScalarValue::try_as_str).flatten()
            && let DataType::Struct(fields) = &value_type
            && let Some((position, field)) = fields.find(name)
        {
            let signature = Signature::any(1, Volatility::Immutable);
            let access = StructFieldAccess { position, field_type: field.data_type().clone(), signature };
            value = ScalarUDF::from(access).call(vec![value]);
        } else {
            value = call.func.call(vec![value, key]);
        }
    }
    Ok(value)
}

/// A function that returns the field of a struct at `position`, with the struct's nulls added to its own.
#[derive(Debug, PartialEq, Eq, Hash)]
struct StructFieldAccess {
    position: usize,
    field_type: DataType,
    signature: Signature,
}

impl ScalarUDFImpl for StructFieldAccess {
    fn name(&self) -> &str {
        "get_field"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.field_type.clone())
    }

    fn invoke_with_args(&self, input: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let structs = input.args[0].to_array(input.number_rows)?;
        let field = structs.as_struct().column(self.position);
        if structs.null_count() == 0 || self.field_type.is_null() {
            return Ok(ColumnarValue::Array(field.clone()));
        }
        Ok(ColumnarValue::Array(nullif(field, &is_null(&structs)?)?))
    }
}

//! The field of a row, which is null where the row is.
//!
//! Arrow leaves the members of a null struct undefined, and DataFusion's `get_field` returns them as they are.

use arrow::array::{Array, AsArray};
use arrow::compute::{is_null, nullif};
use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

/// Splits a call of `get_field` into one call for each step of its path. A step into a map stays DataFusion's.
pub fn with_parent_nulls(call: ScalarFunction, schema: &DFSchema) -> Result<Expr> {
    let mut args = call.args.into_iter();
    let mut value = args.next().unwrap_or_default();
    for key in args {
        let name = key.as_literal().and_then(ScalarValue::try_as_str).flatten();
        value = match (name, &value.get_type(schema)?) {
            (Some(name), DataType::Struct(fields)) if let Some((position, field)) = fields.find(name) => {
                let signature = Signature::any(1, Volatility::Immutable);
                let data_type = field.data_type().clone();
                ScalarUDF::from(StructField { position, data_type, signature }).call(vec![value])
            }
            _ => call.func.call(vec![value, key]),
        };
    }
    Ok(value)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct StructField {
    position: usize,
    data_type: DataType,
    signature: Signature,
}

impl ScalarUDFImpl for StructField {
    fn name(&self) -> &str {
        "get_field"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.data_type.clone())
    }

    fn invoke_with_args(&self, input: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let rows = input.args[0].to_array(input.number_rows)?;
        let member = rows.as_struct().column(self.position);
        if rows.null_count() == 0 || self.data_type.is_null() {
            return Ok(ColumnarValue::Array(member.clone()));
        }
        Ok(ColumnarValue::Array(nullif(member, &is_null(&rows)?)?))
    }
}

//! The logical form of `(a, b) IN (subquery)`, and of `ANY` and `ALL` with a row on their left.
//!
//! DataFusion's subqueries have one column, and Arrow compares rows as whole values, in which null equals null. So the
//! fields on both sides are wrapped in a call that is never evaluated. Its type is always `BOOLEAN`, so type coercion
//! leaves the fields alone, and decorrelation compares them one by one.

use std::sync::Arc;

use datafusion::logical_expr::expr::SetComparison;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};

/// The name of the function that wraps the fields.
const FIELDS_FUNCTION: &str = "$fields";

/// The comparison `(fields) op ANY (subquery)`.
pub struct RowComparison {
    pub fields: Vec<Expr>,
    pub op: Operator,
    /// Has one column for each field.
    pub subquery: Arc<LogicalPlan>,
}

impl RowComparison {
    /// The comparison that `expr` stands for, if it was made by `into_expr`.
    pub fn from_expr(expr: &Expr) -> Option<Self> {
        let Expr::SetComparison(SetComparison { expr: operand, subquery, op, .. }) = expr else {
            return None;
        };
        let Expr::ScalarFunction(call) = operand.as_ref() else { return None };
        let LogicalPlan::Projection(wrapped) = subquery.subquery.as_ref() else { return None };
        if call.name() != FIELDS_FUNCTION {
            return None;
        }
        Some(Self { fields: call.args.clone(), op: *op, subquery: wrapped.input.clone() })
    }
}

#[cfg(feature = "sql")]
mod construction {
    use std::sync::{Arc, LazyLock};

    use arrow::datatypes::DataType;
    use datafusion::common::{Result, Spans};
    use datafusion::logical_expr::expr::{SetComparison, SetQuantifier};
    use datafusion::logical_expr::{
        ColumnarValue, Expr, LogicalPlan, Projection, ScalarUDF, Signature, SimpleScalarUDF, Subquery,
        Volatility,
    };

    use super::{FIELDS_FUNCTION, RowComparison};
    use crate::Error;
    use crate::plan::exprs::all_columns;

    /// There is one instance, since two calls are equal only if they have the same kernel.
    static FIELDS: LazyLock<ScalarUDF> = LazyLock::new(|| {
        let signature = Signature::variadic_any(Volatility::Immutable);
        SimpleScalarUDF::new_with_signature(FIELDS_FUNCTION, signature, DataType::Boolean, Arc::new(fail))
            .into()
    });

    fn fail(_: &[ColumnarValue]) -> Result<ColumnarValue> {
        Err(Error::internal("a row was compared with a subquery that is not a join").into())
    }

    impl RowComparison {
        /// The expression that stands for the comparison until decorrelation.
        pub fn into_expr(self) -> Result<Expr> {
            let member = FIELDS.call(all_columns(self.subquery.schema())).alias(FIELDS_FUNCTION);
            let plan = LogicalPlan::Projection(Projection::try_new(vec![member], self.subquery)?);
            let outer_ref_columns = plan.all_out_ref_exprs();
            let subquery = Subquery { subquery: Arc::new(plan), outer_ref_columns, spans: Spans::new() };
            let operand = Box::new(FIELDS.call(self.fields));
            Ok(Expr::SetComparison(SetComparison::new(operand, subquery, self.op, SetQuantifier::Any)))
        }
    }
}

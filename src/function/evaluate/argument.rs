//! The arguments of aggregates and of calls with `OVER`, whose physical form DataFusion builds itself.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    Case, ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::floats::canonical_value;
use super::{ExprUsage, Formula, compile};
use crate::function::{any_subexpression, built_in_name, can_fail};

/// `value` for the rows that meet `condition`. For the others it is either null or cannot fail.
pub fn guard_with_condition(value: Expr, condition: Option<&Expr>, schema: &DFSchema) -> Expr {
    let calls_function = any_subexpression(&value, |part| matches!(part, Expr::ScalarFunction(_)));
    match condition {
        Some(condition) if !condition.is_volatile() && (calls_function || can_fail(&value, schema)) => {
            let branch = (Box::new(condition.clone()), Box::new(value));
            Expr::Case(Case::new(None, vec![branch], None))
        }
        _ => value,
    }
}

/// The same call, with its arguments computed as [`compile`] has them, and only for rows that pass its `FILTER`.
pub fn with_compiled_arguments(call: &Expr, schema: &DFSchema) -> crate::Result<Expr> {
    let mut call = call.clone().unalias_nested().data;
    if let Expr::AggregateFunction(call) = &mut call {
        make_compared_floats_canonical(call, schema)?;
    }
    let (filter, values): (_, Vec<&mut Expr>) = match &mut call {
        Expr::AggregateFunction(call) => {
            let sort_keys = call.params.order_by.iter_mut().map(|sort| &mut sort.expr);
            (&mut call.params.filter, call.params.args.iter_mut().chain(sort_keys).collect())
        }
        Expr::WindowFunction(call) => {
            let sort_keys = call.params.order_by.iter_mut().map(|sort| &mut sort.expr);
            let keys = call.params.partition_by.iter_mut().chain(sort_keys);
            (&mut call.params.filter, call.params.args.iter_mut().chain(keys).collect())
        }
        other => return Err(crate::Error::internal(format!("{other} is no aggregate and has no OVER"))),
    };
    for value in values {
        let argument = guard_with_condition(std::mem::take(value), filter.as_deref(), schema);
        *value = as_function(argument, schema, ExprUsage::Value)?;
    }
    if let Some(condition) = filter {
        **condition = as_function(std::mem::take(&mut **condition), schema, ExprUsage::Condition)?;
    }
    Ok(call)
}

/// Changes the sort keys of an aggregate, and its arguments if it compares them with each other.
fn make_compared_floats_canonical(call: &mut AggregateFunction, schema: &DFSchema) -> Result<()> {
    let compares_arguments = call.params.distinct
        || matches!(built_in_name(&call.func), Some("collect" | "median" | "percentile_cont"));
    let mut compared: Vec<&mut Expr> = call.params.order_by.iter_mut().map(|sort| &mut sort.expr).collect();
    if compares_arguments {
        compared.extend(&mut call.params.args);
    }
    for value in compared {
        *value = canonical_value(std::mem::take(value), schema)?;
    }
    Ok(())
}

/// A function of the columns that `expr` reads, which runs its compiled form.
fn as_function(expr: Expr, schema: &DFSchema, usage: ExprUsage) -> crate::Result<Expr> {
    if matches!(expr, Expr::Column(_) | Expr::Literal(..)) {
        return Ok(expr);
    }
    let positions = expr.column_refs().into_iter().map(|column| schema.index_of_column(column));
    let mut positions = positions.collect::<Result<Vec<_>>>()?;
    positions.sort_unstable();
    positions.dedup();
    let fields = positions.into_iter().map(|position| {
        let (table, field) = schema.qualified_field(position);
        (table.cloned(), Arc::new(field.as_ref().clone().with_nullable(true)))
    });
    let inputs = DFSchema::new_with_metadata(fields.collect(), Default::default())?;
    let formula = compile(&expr, &inputs, usage)?;
    let signature = match inputs.fields().len() {
        0 => Signature::nullary(Volatility::Volatile),
        count => Signature::any(count, Volatility::Volatile),
    };
    let function = Compiled {
        name: expr.schema_name().to_string(),
        returns: formula.data_type(inputs.as_arrow())?,
        inputs: inputs.inner().clone(),
        formula,
        signature,
    };
    Ok(ScalarUDF::from(function).call(inputs.iter().map(Expr::from).collect()))
}

#[derive(Debug)]
struct Compiled {
    name: String,
    inputs: SchemaRef,
    formula: Formula,
    returns: DataType,
    signature: Signature,
}

impl ScalarUDFImpl for Compiled {
    fn name(&self) -> &str {
        &self.name
    }

    fn schema_name(&self, _: &[Expr]) -> Result<String> {
        Ok(self.name.clone())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, input: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns = input.args.into_iter().map(|column| column.into_array(input.number_rows));
        let columns = columns.collect::<Result<_>>()?;
        let options =
            RecordBatchOptions::new().with_row_count(Some(input.number_rows)).with_match_field_names(false);
        self.formula.evaluate(&RecordBatch::try_new_with_options(self.inputs.clone(), columns, &options)?)
    }
}

impl PartialEq for Compiled {
    fn eq(&self, other: &Self) -> bool {
        self.formula.eq(&other.formula)
    }
}

impl Eq for Compiled {}

impl std::hash::Hash for Compiled {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.formula.hash(state);
    }
}

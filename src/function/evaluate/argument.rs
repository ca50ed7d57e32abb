//! Compiles the arguments of aggregates and of calls with `OVER`.
//!
//! DataFusion builds the physical form of such a call itself, arguments included. To have them computed by
//! [`compile`] all the same, each argument is compiled first and hidden inside a scalar function.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    Case, ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::PhysicalExprRef;

use super::compile::compile;
use super::floats::with_canonical_floats;
use super::usage::ExprUsage;
use crate::function::aggregate::aggregate_properties;
use crate::function::effects::{any_subexpression, can_fail};
use crate::{Error, Result};

/// An expression that equals `value` in the rows that meet `condition`. In the other rows it is null, unless `value`
/// cannot fail anyway or `condition` is volatile and so must not be computed twice.
pub fn guard_with_condition(value: Expr, condition: Option<&Expr>, schema: &DFSchema) -> Expr {
    let Some(condition) = condition else { return value };
    let calls_function = any_subexpression(&value, |node| matches!(node, Expr::ScalarFunction(_)));
    let needs_guard = calls_function || can_fail(&value, schema);
    if !needs_guard || condition.is_volatile() {
        return value;
    }
    Expr::Case(Case::new(None, vec![(Box::new(condition.clone()), Box::new(value))], None))
}

/// The same aggregate or `OVER` call, with its arguments computed by [`compile`], and only for the rows that pass
/// its `FILTER`.
pub fn with_compiled_arguments(call: &Expr, schema: &DFSchema) -> Result<Expr> {
    let mut call = call.clone().unalias_nested().data;
    match &mut call {
        Expr::AggregateFunction(aggregate) => {
            canonicalize_compared_floats(aggregate, schema)?;
            let params = &mut aggregate.params;
            let sort_keys = params.order_by.iter_mut().map(|sort| &mut sort.expr);
            compile_in_place(params.args.iter_mut().chain(sort_keys), params.filter.as_deref_mut(), schema)?;
        }
        Expr::WindowFunction(window) => {
            let params = &mut window.params;
            let sort_keys = params.order_by.iter_mut().map(|sort| &mut sort.expr);
            let values = params.args.iter_mut().chain(&mut params.partition_by).chain(sort_keys);
            compile_in_place(values, params.filter.as_deref_mut(), schema)?;
        }
        other => return Err(Error::internal(format!("{other} is no aggregate and has no OVER"))),
    }
    Ok(call)
}

/// Replaces each of `values`, guarded by `filter`, and then `filter` itself with a compiled form.
fn compile_in_place<'a>(
    values: impl Iterator<Item = &'a mut Expr>,
    filter: Option<&mut Expr>,
    schema: &DFSchema,
) -> Result<()> {
    for value in values {
        let guarded = guard_with_condition(std::mem::take(value), filter.as_deref(), schema);
        *value = compile_to_function(guarded, schema, ExprUsage::Value)?;
    }
    if let Some(condition) = filter {
        *condition = compile_to_function(std::mem::take(condition), schema, ExprUsage::Condition)?;
    }
    Ok(())
}

/// Makes the floats canonical in an aggregate's sort keys, and in its arguments if it compares their values.
fn canonicalize_compared_floats(call: &mut AggregateFunction, schema: &DFSchema) -> Result<()> {
    let compares_arguments = call.params.distinct || aggregate_properties(&call.func).compares_arguments;
    let mut compared: Vec<&mut Expr> = call.params.order_by.iter_mut().map(|sort| &mut sort.expr).collect();
    if compares_arguments {
        compared.extend(&mut call.params.args);
    }
    for value in compared {
        *value = with_canonical_floats(std::mem::take(value), schema)?;
    }
    Ok(())
}

/// A call of a [`CompiledArgument`] that computes `expr`. A column or a literal is returned as it is.
fn compile_to_function(expr: Expr, schema: &DFSchema, usage: ExprUsage) -> Result<Expr> {
    if matches!(expr, Expr::Column(_) | Expr::Literal(..)) {
        return Ok(expr);
    }
    let inputs = referenced_columns(&expr, schema)?;
    let physical = compile(&expr, &inputs, usage)?;
    let signature = match inputs.fields().len() {
        0 => Signature::nullary(Volatility::Volatile),
        count => Signature::any(count, Volatility::Volatile),
    };
    let function = CompiledArgument {
        name: expr.schema_name().to_string(),
        return_type: physical.data_type(inputs.as_arrow())?,
        inputs: inputs.inner().clone(),
        physical,
        signature,
    };
    Ok(ScalarUDF::from(function).call(inputs.iter().map(Expr::from).collect()))
}

/// The columns of `schema` that `expr` reads, in the schema's order and all nullable.
fn referenced_columns(expr: &Expr, schema: &DFSchema) -> DataFusionResult<DFSchema> {
    let positions = expr.column_refs().into_iter().map(|column| schema.index_of_column(column));
    let mut positions = positions.collect::<DataFusionResult<Vec<_>>>()?;
    positions.sort_unstable();
    positions.dedup();
    let fields = positions.into_iter().map(|position| {
        let (table, field) = schema.qualified_field(position);
        (table.cloned(), Arc::new(field.as_ref().clone().with_nullable(true)))
    });
    DFSchema::new_with_metadata(fields.collect(), Default::default())
}

/// A scalar function that evaluates a physical expression. Its arguments are the columns that the expression reads.
#[derive(Debug)]
struct CompiledArgument {
    /// The name of the logical expression, so that the enclosing call keeps its name.
    name: String,
    inputs: SchemaRef,
    physical: PhysicalExprRef,
    return_type: DataType,
    signature: Signature,
}

impl ScalarUDFImpl for CompiledArgument {
    fn name(&self) -> &str {
        &self.name
    }

    fn schema_name(&self, _: &[Expr]) -> DataFusionResult<String> {
        Ok(self.name.clone())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        Ok(self.return_type.clone())
    }

    fn invoke_with_args(&self, input: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let columns = input.args.into_iter().map(|column| column.into_array(input.number_rows));
        let columns = columns.collect::<DataFusionResult<_>>()?;
        let options =
            RecordBatchOptions::new().with_row_count(Some(input.number_rows)).with_match_field_names(false);
        let batch = RecordBatch::try_new_with_options(self.inputs.clone(), columns, &options)?;
        self.physical.evaluate(&batch)
    }
}

impl PartialEq for CompiledArgument {
    fn eq(&self, other: &Self) -> bool {
        self.physical.eq(&other.physical)
    }
}

impl Eq for CompiledArgument {}

impl Hash for CompiledArgument {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.physical.hash(state);
    }
}

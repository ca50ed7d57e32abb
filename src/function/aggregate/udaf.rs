//! Flink's aggregates as DataFusion functions: their typing, their state columns and the choice of accumulator.

use std::sync::Arc;

use arrow::array::new_empty_array;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::{DataFusionError, Result};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::stddev::{stddev_pop_udaf, stddev_udaf};
use datafusion::functions_aggregate::variance::{var_pop_udaf, var_samp_udaf};
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::format_state_name;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, Signature, Volatility,
};
use datafusion::physical_expr::expressions::Literal;
use datafusion::scalar::ScalarValue;

use super::count::CountAccumulator;
use super::distinct::{DistinctAccumulator, DistinctResult};
use super::first_last::FirstLastAccumulator;
use super::listagg::ListAggAccumulator;
use super::output::AggregateOutput;
use super::percentile::{
    PercentileAccumulator, coerce_percentile_types, percentile_element_type, percentile_type,
};
use super::single_group::SingleGroupAdapter;
use super::sum::{SumResult, sum_accumulator, sum_type};
use super::variance::{Dispersion, MOMENT_TYPE, VarianceAccumulator};
use crate::Error;
use crate::function::types::{exact_digits, is_string, map_data_type, sql_name, to_signed};

/// What a [`FlinkAggregate`] computes. Several names may share a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum AggregateKind {
    Count,
    Sum,
    Avg,
    Dispersion(Dispersion),
    FirstValue,
    LastValue,
    ListAgg,
    Collect,
    Percentile,
}

/// An aggregate function with Flink's types and results.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct FlinkAggregate {
    name: &'static str,
    kind: AggregateKind,
    signature: Signature,
}

/// Refuses the clauses that a call of a [`FlinkAggregate`] would otherwise ignore.
pub fn check_aggregate_clauses(call: &AggregateFunction) -> crate::Result<()> {
    use AggregateKind::{FirstValue, LastValue, ListAgg};
    let Some(aggregate) = call.func.inner().downcast_ref::<FlinkAggregate>() else { return Ok(()) };
    let params = &call.params;
    let clause = match aggregate.kind {
        FirstValue | LastValue | ListAgg if !params.order_by.is_empty() => "ORDER BY",
        _ if params.null_treatment == Some(NullTreatment::RespectNulls) => "RESPECT NULLS",
        ListAgg if params.args.get(1).is_some_and(|separator| separator.any_column_refs()) => {
            "a separator that is not constant"
        }
        _ => return Ok(()),
    };
    let name = aggregate.name.to_uppercase();
    Err(Error::unsupported(format!("{name} with {clause}")).near(name))
}

impl FlinkAggregate {
    pub fn new(name: &'static str, kind: AggregateKind) -> Self {
        Self { name, kind, signature: Signature::user_defined(Volatility::Immutable) }
    }

    /// DataFusion's function, where its result is Flink's and it has an accumulator for many groups.
    fn delegate(&self, inputs: &[FieldRef], is_distinct: bool) -> Option<Arc<AggregateUDF>> {
        let [input] = inputs else { return None };
        match self.kind {
            AggregateKind::Count if !is_distinct || input.data_type().is_integer() => Some(count_udaf()),
            AggregateKind::Dispersion(dispersion) if !is_distinct && input.data_type().is_floating() => {
                Some(match dispersion {
                    Dispersion::VarPop => var_pop_udaf(),
                    Dispersion::VarSamp => var_samp_udaf(),
                    Dispersion::StddevPop => stddev_pop_udaf(),
                    Dispersion::StddevSamp => stddev_udaf(),
                })
            }
            _ => None,
        }
    }

    /// The error for a wrong call. `reason` continues a sentence that starts with the function's name.
    fn invalid(&self, reason: &str) -> DataFusionError {
        Error::invalid(format!("{} {reason}", self.name.to_uppercase())).near(self.name).into()
    }

    fn listagg_separator<'a>(&self, args: &'a AccumulatorArgs) -> Result<&'a str> {
        let Some(separator) = args.exprs.get(1) else { return Ok(",") };
        let constant =
            separator.downcast_ref::<Literal>().and_then(|literal| literal.value().try_as_str()?);
        constant.ok_or_else(|| self.invalid("takes a constant separator"))
    }
}

/// The type of the first argument, or the null type if there is none.
fn first_input_type(inputs: &[FieldRef]) -> &DataType {
    inputs.first().map_or(&DataType::Null, |input| input.data_type())
}

impl AggregateUDFImpl for FlinkAggregate {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Accepts any types. Wrong ones are refused by `return_type`, whose errors reach the user unwrapped.
    fn coerce_types(&self, arg_types: &[DataType]) -> Result<Vec<DataType>> {
        if self.kind == AggregateKind::Percentile {
            return Ok(coerce_percentile_types(arg_types));
        }
        let coerce = |arg_type: &DataType| match self.kind {
            AggregateKind::Count => arg_type.clone(),
            AggregateKind::ListAgg if !arg_type.is_nested() => DataType::Utf8View,
            _ if is_string(arg_type) => DataType::Utf8View,
            _ if arg_type.is_null() => DataType::Int32,
            AggregateKind::Dispersion(_) if arg_type.is_floating() => DataType::Float64,
            _ => to_signed(arg_type),
        };
        Ok(arg_types.iter().map(coerce).collect())
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        use AggregateKind::{Collect, Count, FirstValue, LastValue, ListAgg, Sum};
        use DataType::{Decimal128, Utf8View};
        match (self.kind, arg_types) {
            (AggregateKind::Percentile, _) => Ok(percentile_type(arg_types)?),
            (Count, [] | [_]) => Ok(DataType::Int64),
            (Count, _) => Err(self.invalid("takes one argument; write ROW(a, b) to count pairs")),
            (ListAgg, [Utf8View] | [Utf8View, Utf8View]) => Ok(Utf8View),
            (ListAgg, _) => Err(self.invalid("takes a text and an optional separator")),
            (FirstValue | LastValue, [value]) => Ok(value.clone()),
            (Collect, [value]) => Ok(map_data_type(value.clone(), DataType::Int32)),
            (Sum, [Decimal128(_, scale)]) => Ok(Decimal128(38, *scale)),
            (_, [Decimal128(_, scale)]) => Ok(Decimal128(38, *scale.max(&6))),
            (_, [number @ (DataType::Float32 | DataType::Float64)]) => Ok(number.clone()),
            (_, [number]) if exact_digits(number).is_some() => Ok(number.clone()),
            (_, [other]) => Err(self.invalid(&format!("takes a number, not {}", sql_name(other)))),
            _ => Err(self.invalid(&format!("takes 1 argument, not {}", arg_types.len()))),
        }
    }

    fn is_nullable(&self) -> bool {
        self.kind != AggregateKind::Count
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        if self.kind == AggregateKind::Count { Ok(0_i64.into()) } else { data_type.try_into() }
    }

    fn supports_null_handling_clause(&self) -> bool {
        matches!(self.kind, AggregateKind::FirstValue | AggregateKind::LastValue)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        if let Some(delegate) = self.delegate(args.input_fields, args.is_distinct) {
            return delegate.state_fields(args);
        }
        let input_type = first_input_type(args.input_fields);
        let field =
            |name, data_type| Arc::new(Field::new(format_state_name(args.name, name), data_type, true));
        Ok(match self.kind {
            AggregateKind::Percentile => {
                vec![field(
                    "values",
                    DataType::new_list(percentile_element_type(args.input_fields.len()), true),
                )]
            }
            _ if args.is_distinct || self.kind == AggregateKind::Collect => {
                vec![field("values", DataType::new_list(input_type.clone(), true))]
            }
            AggregateKind::Sum | AggregateKind::Avg => {
                vec![field("sum", sum_type(input_type)), field("count", DataType::Int64)]
            }
            AggregateKind::Dispersion(_) => {
                vec![
                    field("sum", MOMENT_TYPE),
                    field("squares", MOMENT_TYPE),
                    field("count", DataType::Int64),
                ]
            }
            _ => vec![field("value", args.return_type().clone())],
        })
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if let Some(delegate) = self.delegate(args.expr_fields, args.is_distinct) {
            return delegate.accumulator(args);
        }
        let empty_input = new_empty_array(first_input_type(args.expr_fields));
        Ok(Box::new(SingleGroupAdapter::new(self.create_groups_accumulator(args)?, empty_input)))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        if self.kind == AggregateKind::Count && !args.is_distinct && args.expr_fields.len() == 1 {
            return Ok(Box::new(CountAccumulator::default()));
        }
        if let Some(delegate) = self.delegate(args.expr_fields, args.is_distinct) {
            return delegate.create_groups_accumulator(args);
        }
        let input_type =
            args.expr_fields.first().ok_or_else(|| self.invalid("takes an argument"))?.data_type();
        let output = AggregateOutput { name: args.name.into(), data_type: args.return_type().clone() };
        Ok(match self.kind {
            AggregateKind::Collect => {
                Box::new(DistinctAccumulator::new(input_type, args.is_distinct, DistinctResult::Multiset)?)
            }
            AggregateKind::Percentile => Box::new(PercentileAccumulator::new(&args)?),
            AggregateKind::Count if args.is_distinct => {
                Box::new(DistinctAccumulator::new(input_type, true, DistinctResult::Count)?)
            }
            _ if args.is_distinct => {
                let inner = self.create_groups_accumulator(AccumulatorArgs { is_distinct: false, ..args })?;
                Box::new(DistinctAccumulator::new(input_type, true, DistinctResult::Aggregate(inner))?)
            }
            AggregateKind::Count => return Err(self.invalid("takes one argument")),
            AggregateKind::Sum => sum_accumulator(input_type, SumResult::Sum, output),
            AggregateKind::Avg => sum_accumulator(input_type, SumResult::Average, output),
            AggregateKind::Dispersion(dispersion) => {
                Box::new(VarianceAccumulator::new(input_type, dispersion, output))
            }
            AggregateKind::FirstValue => Box::new(FirstLastAccumulator::first(input_type)),
            AggregateKind::LastValue => Box::new(FirstLastAccumulator::last(input_type)),
            AggregateKind::ListAgg => Box::new(ListAggAccumulator::new(self.listagg_separator(&args)?)),
        })
    }
}

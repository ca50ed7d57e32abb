//! The aggregates whose type or result in Flink is not DataFusion's.
//!
//! Their state goes into checkpoints. It is these columns:
//!
//! | Function | State |
//! |---|---|
//! | `COUNT` | the count, `Int64` |
//! | `SUM`, `AVG` | the sum, then the `Int64` count of its values. See [`total`] for the sum's type. |
//! | `VAR_…`, `STDDEV_…` of exact numbers | the sum and the sum of squares, unscaled `Decimal256`, then the count |
//! | the same of floats | DataFusion's count, mean and squared deviations |
//! | `FIRST_VALUE`, `LAST_VALUE`, `LISTAGG` | the result so far |
//! | `COLLECT`, and any with `DISTINCT` | a list of the values, in the order in which they came |
//!
//! In the first three rows no column is ever null, and merging a state's negation takes its rows out again.

mod count;
mod distinct_array;
mod float_extreme;
mod gathered;
mod ordered;
mod single;
mod spread;
mod total;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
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

use super::types::{exact_digits, is_text, map_data_type, signed, sql_name};
use crate::Error;
pub(super) use distinct_array::{distinct_array_agg, in_arrival_order};
pub use float_extreme::float_min_max_accumulator;
use gathered::Gathered;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Count,
    Sum,
    Avg,
    Spread { sample: bool, root: bool },
    First,
    Last,
    ListAgg,
    Collect,
}

pub(super) fn all() -> Vec<Arc<AggregateUDF>> {
    let spread = |sample, root| Kind::Spread { sample, root };
    let kinds = [
        ("count", Kind::Count),
        ("sum", Kind::Sum),
        ("avg", Kind::Avg),
        ("mean", Kind::Avg),
        ("var_pop", spread(false, false)),
        ("var_samp", spread(true, false)),
        ("variance", spread(true, false)),
        ("var", spread(true, false)),
        ("stddev_pop", spread(false, true)),
        ("stddev_samp", spread(true, true)),
        ("stddev", spread(true, true)),
        ("first_value", Kind::First),
        ("last_value", Kind::Last),
        ("listagg", Kind::ListAgg),
        ("collect", Kind::Collect),
    ];
    let signature = || Signature::user_defined(Volatility::Immutable);
    kinds.map(|(name, kind)| Arc::new(Aggregate { name, kind, signature: signature() }.into())).into()
}

/// Refuses the clauses that these aggregates would otherwise ignore.
pub(super) fn check(call: &AggregateFunction) -> crate::Result<()> {
    let Some(ours) = call.func.inner().downcast_ref::<Aggregate>() else { return Ok(()) };
    let (name, params) = (ours.name.to_uppercase(), &call.params);
    let construct = match ours.kind {
        Kind::First | Kind::Last | Kind::ListAgg if !params.order_by.is_empty() => "ORDER BY",
        _ if params.null_treatment == Some(NullTreatment::RespectNulls) => "RESPECT NULLS",
        Kind::ListAgg if params.args.get(1).is_some_and(|separator| separator.any_column_refs()) => {
            "a separator that is not constant"
        }
        _ => return Ok(()),
    };
    Err(Error::unsupported(format!("{name} with {construct}")).near(name))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Aggregate {
    name: &'static str,
    kind: Kind,
    signature: Signature,
}

impl Aggregate {
    /// DataFusion's function, where its result is Flink's and it has an accumulator for many groups.
    fn delegate(&self, inputs: &[FieldRef], distinct: bool) -> Option<Arc<AggregateUDF>> {
        match (self.kind, inputs) {
            (Kind::Count, [input]) if !distinct || input.data_type().is_integer() => Some(count_udaf()),
            (Kind::Spread { sample, root }, [input]) if !distinct && input.data_type().is_floating() => {
                Some([[var_pop_udaf, stddev_pop_udaf], [var_samp_udaf, stddev_udaf]][usize::from(sample)]
                    [usize::from(root)]())
            }
            _ => None,
        }
    }

    fn refuse(&self, why: &str) -> datafusion::error::DataFusionError {
        Error::invalid(format!("{} {why}", self.name.to_uppercase())).near(self.name).into()
    }
}

impl AggregateUDFImpl for Aggregate {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Wrong arguments are refused by `return_type`, whose errors reach the user unwrapped.
    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        let each = given.iter().map(|given| match self.kind {
            Kind::Count => given.clone(),
            Kind::ListAgg if !given.is_nested() => DataType::Utf8View,
            _ if is_text(given) => DataType::Utf8View,
            _ if given.is_null() => DataType::Int32,
            Kind::Spread { .. } if given.is_floating() => DataType::Float64,
            _ => signed(given),
        });
        Ok(each.collect())
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        Ok(match (self.kind, given) {
            (Kind::Count, [] | [_]) => DataType::Int64,
            (Kind::Count, _) => return Err(self.refuse("takes one argument; write ROW(a, b) to count pairs")),
            (Kind::ListAgg, [DataType::Utf8View] | [DataType::Utf8View, DataType::Utf8View]) => {
                DataType::Utf8View
            }
            (Kind::ListAgg, _) => return Err(self.refuse("takes a text and an optional separator")),
            (Kind::First | Kind::Last, [value]) => value.clone(),
            (Kind::Collect, [value]) => map_data_type(value.clone(), DataType::Int32),
            (Kind::Sum, [DataType::Decimal128(_, scale)]) => DataType::Decimal128(38, *scale),
            (_, [DataType::Decimal128(_, scale)]) => DataType::Decimal128(38, *scale.max(&6)),
            (_, [number @ (DataType::Float32 | DataType::Float64)]) => number.clone(),
            (_, [number]) if exact_digits(number).is_some() => number.clone(),
            (_, [other]) => return Err(self.refuse(&format!("takes a number, not {}", sql_name(other)))),
            _ => return Err(self.refuse(&format!("takes 1 argument, not {}", given.len()))),
        })
    }

    fn is_nullable(&self) -> bool {
        self.kind != Kind::Count
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        if self.kind == Kind::Count { Ok(0_i64.into()) } else { data_type.try_into() }
    }

    fn supports_null_handling_clause(&self) -> bool {
        matches!(self.kind, Kind::First | Kind::Last)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        if let Some(delegate) = self.delegate(args.input_fields, args.is_distinct) {
            return delegate.state_fields(args);
        }
        let input = args.input_fields.first().map_or(&DataType::Null, |input| input.data_type());
        let count = ("count", DataType::Int64);
        let parts = match self.kind {
            _ if args.is_distinct || self.kind == Kind::Collect => {
                vec![("values", DataType::new_list(input.clone(), true))]
            }
            Kind::Sum | Kind::Avg => vec![("sum", total::sum_type(input)), count],
            Kind::Spread { .. } => vec![("sum", spread::WIDE), ("squares", spread::WIDE), count],
            _ => vec![("value", args.return_type().clone())],
        };
        let field =
            |(part, data_type)| Arc::new(Field::new(format_state_name(args.name, part), data_type, true));
        Ok(parts.into_iter().map(field).collect())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match self.delegate(args.expr_fields, args.is_distinct) {
            Some(delegate) => delegate.accumulator(args),
            None => {
                let input = args.expr_fields.first().map_or(&DataType::Null, |input| input.data_type());
                let nothing = arrow::array::new_empty_array(input);
                Ok(Box::new(single::OneGroup::new(self.create_groups_accumulator(args)?, nothing)))
            }
        }
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        if self.kind == Kind::Count && !args.is_distinct && args.expr_fields.len() == 1 {
            return Ok(Box::new(count::Count::default()));
        }
        if let Some(delegate) = self.delegate(args.expr_fields, args.is_distinct) {
            return delegate.create_groups_accumulator(args);
        }
        let input = args.expr_fields.first().ok_or_else(|| self.refuse("takes an argument"))?.data_type();
        let result = Outcome { name: args.name.into(), data_type: args.return_type().clone() };
        Ok(match self.kind {
            Kind::Collect => Box::new(Gathered::new(input, args.is_distinct, gathered::Finish::Multiset)?),
            Kind::Count if args.is_distinct => Box::new(Gathered::new(input, true, gathered::Finish::Count)?),
            _ if args.is_distinct => {
                let plain = self.create_groups_accumulator(AccumulatorArgs { is_distinct: false, ..args })?;
                Box::new(Gathered::new(input, true, gathered::Finish::With(plain))?)
            }
            Kind::Count => return Err(self.refuse("takes one argument")),
            Kind::Sum | Kind::Avg => total::new(input, self.kind == Kind::Avg, result),
            Kind::Spread { sample, root } => Box::new(spread::Spread::new(input, sample, root, result)),
            Kind::First | Kind::Last => Box::new(ordered::Pick::new(input, self.kind == Kind::Last)),
            Kind::ListAgg => {
                let given =
                    args.exprs.get(1).map(|given| given.downcast_ref::<Literal>()?.value().try_as_str()?);
                let separator =
                    given.unwrap_or(Some(",")).ok_or_else(|| self.refuse("takes a constant separator"))?;
                Box::new(ordered::ListAgg::new(separator))
            }
        })
    }
}

/// What an aggregate is called, and the type of its result.
struct Outcome {
    name: String,
    data_type: DataType,
}

impl Outcome {
    fn overflow(&self) -> Error {
        let wider = if matches!(self.data_type, DataType::Int8 | DataType::Int16 | DataType::Int32) {
            "BIGINT"
        } else if self.data_type.is_integer() {
            "DECIMAL(38, 0)"
        } else {
            "DOUBLE"
        };
        Error::failed(format!(
            "overflow in {}: the result does not fit {}",
            self.name,
            sql_name(&self.data_type)
        ))
        .help(format!("cast the argument to {wider}"))
    }

    /// The result column for whole or unscaled numbers.
    fn exact(&self, values: arrow::array::Decimal128Array) -> Result<ArrayRef> {
        use arrow::datatypes::{Int8Type, Int16Type, Int32Type, Int64Type};
        Ok(match self.data_type {
            DataType::Int8 => {
                Arc::new(values.try_unary::<_, Int8Type, _>(|n| n.try_into().map_err(|_| self.overflow()))?)
            }
            DataType::Int16 => {
                Arc::new(values.try_unary::<_, Int16Type, _>(|n| n.try_into().map_err(|_| self.overflow()))?)
            }
            DataType::Int32 => {
                Arc::new(values.try_unary::<_, Int32Type, _>(|n| n.try_into().map_err(|_| self.overflow()))?)
            }
            DataType::Int64 => {
                Arc::new(values.try_unary::<_, Int64Type, _>(|n| n.try_into().map_err(|_| self.overflow()))?)
            }
            _ => {
                values.validate_decimal_precision(38).map_err(|_| self.overflow())?;
                Arc::new(values.with_data_type(self.data_type.clone()))
            }
        })
    }
}

/// The rows that have a value and pass the filter. None stands for all.
fn counted(values: &dyn Array, filter: Option<&BooleanArray>) -> Option<NullBuffer> {
    let passed = filter.map(|filter| {
        NullBuffer::new(
            filter.nulls().map_or_else(|| filter.values().clone(), |known| known.inner() & filter.values()),
        )
    });
    NullBuffer::union(values.logical_nulls().as_ref(), passed.as_ref()).filter(|rows| rows.null_count() > 0)
}

/// Calls `each` with the position of each of those rows.
#[inline]
fn for_counted(values: &dyn Array, filter: Option<&BooleanArray>, each: impl FnMut(usize)) {
    match counted(values, filter) {
        Some(rows) => rows.valid_indices().for_each(each),
        None => (0..values.len()).for_each(each),
    }
}

#[cfg(test)]
mod tests;

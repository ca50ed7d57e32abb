//! How a built-in scalar function is declared, and the adapter through which DataFusion plans and runs it.
//!
//! A function is a name, its parameters, a rule for its result type, and a *kernel* that computes a whole batch:
//!
//! ```text
//! define("substring", &[Str, Integer, Integer], STRING, substring).optional(1)
//! ```

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::call::{Kernel, KernelCall};
use super::cast::Caster;
use super::memo::call_memoized;
use super::param::Param;
use super::types::{sql_name, unify};
use crate::{Error, Result};

/// What is known of a function call at planning.
pub(super) struct CallSite<'a> {
    /// The function's name in messages.
    pub name: &'a str,
    /// The types in which the kernel will get the arguments.
    pub types: &'a [DataType],
    /// The session's time zone.
    pub zone: &'a Arc<str>,
    /// The value of each argument that is a literal.
    literals: &'a [Option<&'a ScalarValue>],
}

impl CallSite<'_> {
    fn literal(&self, position: usize) -> Option<&ScalarValue> {
        *self.literals.get(position)?
    }

    /// The argument at `position`, if it is a string literal.
    pub fn string_literal(&self, position: usize) -> Option<&str> {
        self.literal(position)?.try_as_str()?
    }

    /// The argument at `position`, if it is a literal that casts to a `BIGINT`.
    pub fn integer_literal(&self, position: usize) -> Option<i64> {
        self.literal(position)?.cast_to(&DataType::Int64).ok()?.try_into().ok()
    }

    /// The error for a wrong call. `reason` continues a sentence that starts with the function's name.
    pub fn invalid(&self, reason: impl fmt::Display) -> Error {
        invalid_call(self.name, reason)
    }
}

fn invalid_call(name: &str, reason: impl fmt::Display) -> Error {
    Error::invalid(format!("{} {reason}", name.to_uppercase())).near(name)
}

/// The rule for the type of a function's result.
pub(super) enum Returns {
    Fixed(&'static DataType),
    /// The type of the argument at this position.
    SameAs(usize),
    /// Computed from the call. This is also the place to check literal arguments.
    Computed(fn(&CallSite) -> Result<DataType>),
}

pub(super) const STRING: Returns = Returns::Fixed(&DataType::Utf8View);
pub(super) const BOOLEAN: Returns = Returns::Fixed(&DataType::Boolean);
pub(super) const INT: Returns = Returns::Fixed(&DataType::Int32);
pub(super) const BIGINT: Returns = Returns::Fixed(&DataType::Int64);
pub(super) const DOUBLE: Returns = Returns::Fixed(&DataType::Float64);

/// A built-in scalar function. Two definitions are equal if their names are.
pub(super) struct ScalarDefinition {
    /// The name is part of plan fingerprints, so it must not change.
    pub name: &'static str,
    /// For a function that queries do not call by its name, the construct that they write for it.
    construct: Option<&'static str>,
    params: &'static [Param],
    returns: Returns,
    kernel: Kernel,
    /// How many of the last parameters may be left out.
    optional_count: usize,
    is_variadic: bool,
    volatility: Volatility,
    is_memoized: bool,
}

/// Declares an immutable function whose parameters are all required.
pub(super) const fn define(
    name: &'static str,
    params: &'static [Param],
    returns: Returns,
    kernel: Kernel,
) -> ScalarDefinition {
    ScalarDefinition {
        name,
        construct: None,
        params,
        returns,
        kernel,
        optional_count: 0,
        is_variadic: false,
        volatility: Volatility::Immutable,
        is_memoized: false,
    }
}

/// The kernel of a function whose calls planning replaces with other expressions. It runs, and fails, only for a
/// call in a place that planning does not support.
pub(super) fn replaced_at_planning(call: &KernelCall) -> Result<ArrayRef> {
    Err(Error::unsupported(format!("{} in this place", call.name.to_uppercase())).near(call.name))
}

impl ScalarDefinition {
    /// Lets a call leave out the last `count` arguments.
    pub const fn optional(mut self, count: usize) -> Self {
        self.optional_count = count;
        self
    }

    /// Lets a call repeat the last argument.
    pub const fn variadic(mut self) -> Self {
        self.is_variadic = true;
        self
    }

    /// Keeps the function from being computed at planning.
    pub const fn volatile(mut self) -> Self {
        self.volatility = Volatility::Volatile;
        self
    }

    /// Caches the result for each distinct first argument, which must be a string. This pays for a function that
    /// costs more than a hash look-up.
    pub const fn memoized(mut self) -> Self {
        self.is_memoized = true;
        self
    }

    /// Marks a function that implements `construct`, which messages then name instead.
    pub const fn internal(mut self, construct: &'static str) -> Self {
        self.construct = Some(construct);
        self
    }

    pub fn is_internal(&self) -> bool {
        self.construct.is_some()
    }

    /// The function's name in messages.
    fn shown_name(&self) -> &'static str {
        self.construct.unwrap_or(self.name)
    }

    /// The function as DataFusion takes it, for a session in `zone`.
    pub fn udf(&'static self, zone: &Arc<str>) -> ScalarUDF {
        let signature = Signature::user_defined(self.volatility);
        BuiltInScalar { definition: self, zone: zone.clone(), signature }.into()
    }

    /// An expression that calls the function, for a session in `zone`.
    pub fn call(&'static self, args: Vec<Expr>, zone: &Arc<str>) -> Expr {
        self.udf(zone).call(args)
    }

    /// The definition behind `function`, if it has one.
    pub fn from_udf(function: &ScalarUDF) -> Option<&'static Self> {
        Some(function.inner().downcast_ref::<BuiltInScalar>()?.definition)
    }

    /// The definition that `expr` calls, and the call's arguments.
    pub fn called_by(expr: &Expr) -> Option<(&'static Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Some((Self::from_udf(&call.func)?, &call.args))
    }

    /// Whether `expr` is a call of this function.
    pub fn is_called_by(&self, expr: &Expr) -> bool {
        Self::called_by(expr).is_some_and(|(definition, _)| definition == self)
    }

    fn check_argument_count(&self, count: usize) -> Result<()> {
        let max = self.params.len();
        let min = max - self.optional_count;
        if count >= min && (count <= max || self.is_variadic) {
            return Ok(());
        }
        let expected = if self.is_variadic {
            format!("at least {min}")
        } else if min == max {
            min.to_string()
        } else {
            format!("{min} to {max}")
        };
        let plural = if expected.ends_with('1') { "" } else { "s" };
        Err(invalid_call(self.shown_name(), format!("takes {expected} argument{plural}, not {count}")))
    }

    /// The parameter that takes the argument at `position`. The last one takes all further arguments.
    fn param_at(&self, position: usize) -> Param {
        self.params[position.min(self.params.len() - 1)]
    }

    /// Checks the arguments of a call, and returns the types in which the kernel gets them.
    fn kernel_types(&self, args: &[FieldRef]) -> Result<Vec<DataType>> {
        self.check_argument_count(args.len())?;
        let common_positions = (0..args.len()).filter(|&position| self.param_at(position) == Param::Common);
        let common_type = unify(
            &self.shown_name().to_uppercase(),
            common_positions.map(|position| args[position].data_type()),
        )?;
        let mut kernel_types = Vec::with_capacity(args.len());
        for (position, arg) in args.iter().enumerate() {
            let param = self.param_at(position);
            let arg_type = if param == Param::Common { &common_type } else { arg.data_type() };
            let Some(kernel_type) = param.kernel_type(arg_type) else {
                let expected = param.description();
                let found = sql_name(arg.data_type());
                let reason = format!("takes {expected} as argument {}, not {found}", position + 1);
                return Err(invalid_call(self.shown_name(), reason));
            };
            kernel_types.push(kernel_type);
        }
        Ok(kernel_types)
    }
}

impl PartialEq for ScalarDefinition {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for ScalarDefinition {}

impl Hash for ScalarDefinition {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl fmt::Debug for ScalarDefinition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// A [`ScalarDefinition`] as a DataFusion function, bound to a session's time zone.
#[derive(Debug, PartialEq, Eq, Hash)]
struct BuiltInScalar {
    definition: &'static ScalarDefinition,
    zone: Arc<str>,
    signature: Signature,
}

impl BuiltInScalar {
    /// Converts the arguments to the kernel's types and runs the kernel.
    fn invoke(&self, input: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let is_constant = input.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_)));
        let kernel_types = self.definition.kernel_types(&input.arg_fields)?;
        let caster = Caster::strict(&self.zone);
        let mut args = Vec::with_capacity(input.args.len());
        for (arg, kernel_type) in input.args.into_iter().zip(kernel_types) {
            args.push(caster.cast(&arg.into_array(1)?, &kernel_type)?);
        }
        let call = KernelCall {
            name: self.definition.shown_name(),
            args,
            rows: if is_constant { 1 } else { input.number_rows },
            batch_rows: input.number_rows,
            return_type: input.return_field.data_type(),
            zone: &self.zone,
        };
        let kernel = self.definition.kernel;
        let result = if self.definition.is_memoized { call_memoized(kernel, &call)? } else { kernel(&call)? };
        let stands_for_all_rows = result.len() == 1 && (is_constant || input.number_rows != 1);
        if stands_for_all_rows {
            return Ok(ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?));
        }
        Ok(ColumnarValue::Array(result))
    }
}

impl ScalarUDFImpl for BuiltInScalar {
    fn name(&self) -> &str {
        self.definition.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Changes nothing. Arguments are converted when the function runs, by Flink's rules rather than DataFusion's.
    fn coerce_types(&self, arg_types: &[DataType]) -> DataFusionResult<Vec<DataType>> {
        Ok(arg_types.to_vec())
    }

    fn return_type(&self, arg_types: &[DataType]) -> DataFusionResult<DataType> {
        let fields: Vec<_> =
            arg_types.iter().map(|arg_type| Arc::new(Field::new("", arg_type.clone(), true))).collect();
        let field =
            self.return_field_from_args(ReturnFieldArgs { arg_fields: &fields, scalar_arguments: &[] })?;
        Ok(field.data_type().clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> DataFusionResult<FieldRef> {
        let types = self.definition.kernel_types(args.arg_fields)?;
        let data_type = match self.definition.returns {
            Returns::Fixed(data_type) => data_type.clone(),
            Returns::SameAs(position) => types[position].clone(),
            Returns::Computed(rule) => {
                let literals = args.scalar_arguments;
                rule(&CallSite {
                    name: self.definition.shown_name(),
                    types: &types,
                    zone: &self.zone,
                    literals,
                })?
            }
        };
        Ok(Arc::new(Field::new(self.name(), data_type, true)))
    }

    fn invoke_with_args(&self, input: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        Ok(self.invoke(input)?)
    }
}

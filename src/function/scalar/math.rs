//! The mathematical functions, apart from rounding.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int32Type};

use crate::Result;
use crate::function::call::KernelCall;
use crate::function::definition::{
    CallSite, DOUBLE, Returns, ScalarDefinition, define, replaced_at_planning,
};
use crate::function::param::Param::{Double, Number};
use crate::function::types::common_type;

pub static FUNCTIONS: &[ScalarDefinition] = &[
    define("mod", &[Number, Number], Returns::Computed(mod_type), replaced_at_planning),
    define("sign", &[Number], Returns::Computed(sign_type), sign),
    define("power", &[Double, Double], DOUBLE, |call| binary(call, f64::powf)),
    define("atan2", &[Double, Double], DOUBLE, |call| binary(call, f64::atan2)),
    define("log", &[Double, Double], DOUBLE, log).optional(1),
    define("ln", &[Double], DOUBLE, log),
    define("log2", &[Double], DOUBLE, |call| unary(call, f64::log2)),
    define("log10", &[Double], DOUBLE, |call| unary(call, f64::log10)),
    define("exp", &[Double], DOUBLE, |call| unary(call, f64::exp)),
    define("sqrt", &[Double], DOUBLE, |call| unary(call, f64::sqrt)),
    define("sin", &[Double], DOUBLE, |call| unary(call, f64::sin)),
    define("cos", &[Double], DOUBLE, |call| unary(call, f64::cos)),
    define("tan", &[Double], DOUBLE, |call| unary(call, f64::tan)),
    define("cot", &[Double], DOUBLE, |call| unary(call, |x| x.tan().recip())),
    define("asin", &[Double], DOUBLE, |call| unary(call, f64::asin)),
    define("acos", &[Double], DOUBLE, |call| unary(call, f64::acos)),
    define("atan", &[Double], DOUBLE, |call| unary(call, f64::atan)),
    define("sinh", &[Double], DOUBLE, |call| unary(call, f64::sinh)),
    define("cosh", &[Double], DOUBLE, |call| unary(call, f64::cosh)),
    define("tanh", &[Double], DOUBLE, |call| unary(call, f64::tanh)),
    define("degrees", &[Double], DOUBLE, |call| unary(call, f64::to_degrees)),
    define("radians", &[Double], DOUBLE, |call| unary(call, f64::to_radians)),
    define("e", &[], DOUBLE, |call| call.build_primitives::<Float64Type>(|_| Some(std::f64::consts::E))),
];

/// Applies a function of one `DOUBLE` to each row.
fn unary(call: &KernelCall, function: impl Fn(f64) -> f64) -> Result<ArrayRef> {
    Ok(Arc::new(call.args[0].as_primitive::<Float64Type>().unary::<_, Float64Type>(function)))
}

/// Applies a function of two `DOUBLE`s to each row.
fn binary(call: &KernelCall, function: impl Fn(f64, f64) -> f64) -> Result<ArrayRef> {
    let firsts = call.double_arg(0);
    let seconds = call.double_arg(1);
    call.build_primitives::<Float64Type>(|row| Some(function(firsts.get(row)?, seconds.get(row)?)))
}

/// `LOG(x)` is the natural logarithm, and `LOG(base, x)` has the base first.
fn log(call: &KernelCall) -> Result<ArrayRef> {
    if call.args.len() == 1 { unary(call, f64::ln) } else { binary(call, |base, x| x.ln() / base.ln()) }
}

/// A remainder of integers has the divisor's type.
fn mod_type(site: &CallSite) -> Result<DataType> {
    let dividend = &site.types[0];
    let divisor = &site.types[1];
    if dividend.is_integer() && divisor.is_integer() {
        return Ok(divisor.clone());
    }
    common_type(dividend, divisor).ok_or_else(|| site.invalid("takes two numbers"))
}

/// The argument's type. A decimal with no digit before the point gets one, so that it can hold 1.
fn sign_type(site: &CallSite) -> Result<DataType> {
    Ok(match site.types[0] {
        DataType::Decimal128(precision, scale) if precision == scale as u8 => {
            DataType::Decimal128(u8::min(precision + 1, 38), scale.min(37))
        }
        ref other => other.clone(),
    })
}

fn sign(call: &KernelCall) -> Result<ArrayRef> {
    let doubles = cast(&call.args[0], &DataType::Float64)?;
    let doubles = doubles.as_primitive::<Float64Type>();
    if call.return_type.is_floating() {
        // A zero keeps its sign, and NaN stays NaN.
        let signs = doubles.unary::<_, Float64Type>(|x| if x == 0.0 { x } else { x.signum() });
        return Ok(cast(&signs, call.return_type)?);
    }
    let signs = doubles.unary::<_, Int32Type>(|x| i32::from(x > 0.0) - i32::from(x < 0.0));
    Ok(cast(&signs, call.return_type)?)
}

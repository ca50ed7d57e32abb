//! Rounding, and the functions of doubles.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int32Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int32Type};

use super::interval::unit_at;
use super::time::round_time;
use crate::Result;
use crate::function::builtin::Param::{Any, Double, Integer, Number, Text};
use crate::function::builtin::{DOUBLE, Definition, INT, Returns, Site, define, replaced};
use crate::function::call::{Arg, Call};
use crate::function::cast::Conversion;
use crate::function::types::{common_type, exact_digits, signed, sql_name};

pub static ALL: &[Definition] = &[
    define("mod", &[Number, Number], Returns::By(mod_type), replaced),
    define("floor", &[Any, Text], Returns::By(whole_type), |call| whole(call, Toward::Floor)).optional(1),
    define("ceil", &[Any, Text], Returns::By(whole_type), |call| whole(call, Toward::Ceiling)).optional(1),
    define("ceiling", &[Any, Text], Returns::By(whole_type), |call| whole(call, Toward::Ceiling)).optional(1),
    define("round", &[Number, Integer], Returns::By(rounded_type), |call| round(call, Toward::Nearest))
        .optional(1),
    define("truncate", &[Number, Integer], Returns::By(rounded_type), |call| round(call, Toward::Zero))
        .optional(1),
    define("sign", &[Number], Returns::By(sign_type), sign),
    define("power", &[Double, Double], DOUBLE, |call| of_two(call, f64::powf)),
    define("atan2", &[Double, Double], DOUBLE, |call| of_two(call, f64::atan2)),
    define("log", &[Double, Double], DOUBLE, log).optional(1),
    define("ln", &[Double], DOUBLE, log),
    define("log2", &[Double], DOUBLE, |call| of_one(call, f64::log2)),
    define("log10", &[Double], DOUBLE, |call| of_one(call, f64::log10)),
    define("exp", &[Double], DOUBLE, |call| of_one(call, f64::exp)),
    define("sqrt", &[Double], DOUBLE, |call| of_one(call, f64::sqrt)),
    define("sin", &[Double], DOUBLE, |call| of_one(call, f64::sin)),
    define("cos", &[Double], DOUBLE, |call| of_one(call, f64::cos)),
    define("tan", &[Double], DOUBLE, |call| of_one(call, f64::tan)),
    define("cot", &[Double], DOUBLE, |call| of_one(call, |x| x.tan().recip())),
    define("asin", &[Double], DOUBLE, |call| of_one(call, f64::asin)),
    define("acos", &[Double], DOUBLE, |call| of_one(call, f64::acos)),
    define("atan", &[Double], DOUBLE, |call| of_one(call, f64::atan)),
    define("sinh", &[Double], DOUBLE, |call| of_one(call, f64::sinh)),
    define("cosh", &[Double], DOUBLE, |call| of_one(call, f64::cosh)),
    define("tanh", &[Double], DOUBLE, |call| of_one(call, f64::tanh)),
    define("degrees", &[Double], DOUBLE, |call| of_one(call, f64::to_degrees)),
    define("radians", &[Double], DOUBLE, |call| of_one(call, f64::to_radians)),
    define("e", &[], DOUBLE, |call| call.numbers::<Float64Type>(|_| Some(std::f64::consts::E))),
    define("rand", &[], DOUBLE, |call| {
        Ok(Arc::new(Float64Array::from_iter_values((0..call.batch_rows).map(|_| rand::random()))))
    })
    .volatile(),
    define("rand_integer", &[Integer], INT, rand_integer).volatile(),
];

fn of_one(call: &Call, function: impl Fn(f64) -> f64) -> Result<ArrayRef> {
    Ok(Arc::new(call.args[0].as_primitive::<Float64Type>().unary::<_, Float64Type>(function)))
}

fn of_two(call: &Call, function: impl Fn(f64, f64) -> f64) -> Result<ArrayRef> {
    let (first, second) = (call.double(0), call.double(1));
    call.numbers::<Float64Type>(|row| Some(function(first.get(row)?, second.get(row)?)))
}

fn log(call: &Call) -> Result<ArrayRef> {
    if call.args.len() == 1 { of_one(call, f64::ln) } else { of_two(call, |base, x| x.ln() / base.ln()) }
}

fn rand_integer(call: &Call) -> Result<ArrayRef> {
    let bounds = call.integer(0);
    let draw = |bound: i64| match i32::try_from(bound) {
        Ok(bound @ 1..) => Ok(rand::random_range(0..bound)),
        _ => Err(call.fail(format!("the bound must be a positive INT, not {bound}"))),
    };
    Ok(Arc::new(
        (0..call.batch_rows)
            .map(|row| bounds.get(row).map(draw).transpose())
            .collect::<Result<Int32Array>>()?,
    ))
}

/// A remainder of integers has the divisor's type.
fn mod_type(site: &Site) -> Result<DataType> {
    match site.types {
        [a, b] if a.is_integer() && b.is_integer() => Ok(b.clone()),
        _ => common_type(&site.types[0], &site.types[1]).ok_or_else(|| site.refuse("takes two numbers")),
    }
}

fn sign_type(site: &Site) -> Result<DataType> {
    Ok(match site.types[0] {
        DataType::Decimal128(precision, scale) if precision == scale as u8 => {
            DataType::Decimal128((precision + 1).min(38), scale.min(37))
        }
        ref same => same.clone(),
    })
}

fn sign(call: &Call) -> Result<ArrayRef> {
    let doubles = cast(&call.args[0], &DataType::Float64)?;
    let doubles = doubles.as_primitive::<Float64Type>();
    if call.returns.is_floating() {
        return Ok(cast(
            &doubles.unary::<_, Float64Type>(|x| if x == 0.0 { x } else { x.signum() }),
            call.returns,
        )?);
    }
    Ok(cast(&doubles.unary::<_, Int32Type>(|x| i32::from(x > 0.0) - i32::from(x < 0.0)), call.returns)?)
}

#[derive(Clone, Copy, PartialEq)]
enum Toward {
    Floor,
    Ceiling,
    Zero,
    /// Halves go away from zero.
    Nearest,
}

fn whole_type(site: &Site) -> Result<DataType> {
    match site.types {
        [DataType::Decimal128(precision, _)] => Ok(DataType::Decimal128(*precision, 0)),
        [DataType::Null] => Ok(DataType::Int32),
        [number] if number.is_numeric() => Ok(signed(number)),
        [
            time @ (DataType::Timestamp(..) | DataType::Date32 | DataType::Time32(_) | DataType::Time64(_)),
            _,
        ] => unit_at(site, 1).and(Ok(time.clone())),
        _ => {
            Err(site.refuse(format!("takes a number, or a time TO a unit, not {}", sql_name(&site.types[0]))))
        }
    }
}

fn whole(call: &Call, toward: Toward) -> Result<ArrayRef> {
    if call.args.len() == 2 { round_time(call, toward == Toward::Ceiling) } else { round(call, toward) }
}

fn rounded_type(site: &Site) -> Result<DataType> {
    let DataType::Decimal128(precision, scale) = site.types[0] else { return Ok(site.types[0].clone()) };
    let places = if site.types.len() == 1 { Some(0) } else { site.integer(1) };
    let places = places.ok_or_else(|| site.refuse("of a decimal takes its places as a literal"))?;
    if places >= scale.into() {
        return Ok(site.types[0].clone());
    }
    let places = places.max(0) as u8;
    Ok(DataType::Decimal128((1 + precision - scale as u8 + places).min(38), places as i8))
}

fn round(call: &Call, toward: Toward) -> Result<ArrayRef> {
    let (numbers, places) = (&call.args[0], call.integer_or(1, 0));
    let places = |row| Some(places(row)?.clamp(-400, 400) as i32);
    let Some((_, scale)) = exact_digits(numbers.data_type()) else {
        let doubles = cast(numbers, &DataType::Float64)?;
        let doubles = Arg::new(doubles.as_primitive::<Float64Type>());
        let rounded =
            call.primitives::<Float64Type>(|row| round_double(doubles.get(row)?, places(row)?, toward));
        return Ok(cast(&rounded, call.returns)?);
    };
    let unscaled = cast(numbers, &DataType::Decimal128(38, scale as i8))?;
    let unscaled = Arg::new(unscaled.as_primitive::<Decimal128Type>());
    let kept = exact_digits(call.returns).map_or(0, |(_, scale)| scale);
    let rounded: Decimal128Array = call.primitives(|row| {
        let places = places(row)?.min(scale);
        let steps = drop_digits(unscaled.get(row)?, (scale - places) as u32, toward);
        if steps == 0 {
            Some(0)
        } else {
            steps.checked_mul(10_i128.checked_pow(u32::try_from(kept - places).ok()?)?)
        }
    });
    let rounded = rounded.null_if_overflow_precision(38).with_data_type(DataType::Decimal128(38, kept as i8));
    Conversion::strict(call.zone).apply(&(Arc::new(rounded) as ArrayRef), call.returns)
}

fn drop_digits(number: i128, digits: u32, toward: Toward) -> i128 {
    let Some(step) = 10_i128.checked_pow(digits) else { return 0 };
    let (steps, rest) = (number / step, number % step);
    steps
        + match toward {
            Toward::Floor => rest.signum().min(0),
            Toward::Ceiling => rest.signum().max(0),
            Toward::Nearest if rest.abs() >= step - rest.abs() => rest.signum(),
            Toward::Nearest | Toward::Zero => 0,
        }
}

/// What gets rounded is the shortest decimal that reads as this double.
fn round_double(x: f64, places: i32, toward: Toward) -> Option<f64> {
    let whole = |x: f64| match toward {
        Toward::Floor => x.floor(),
        Toward::Ceiling => x.ceil(),
        Toward::Zero => x.trunc() + 0.0,
        Toward::Nearest => x.round() + 0.0,
    };
    if places == 0 || !x.is_finite() {
        return Some(whole(x));
    }
    // Binary arithmetic agrees except close to where the result changes.
    let factor = 10_f64.powi(places);
    let scaled = x * factor;
    if (1..=15).contains(&places) && scaled.abs() < 1e12 && whole(scaled - 1e-3) == whole(scaled + 1e-3) {
        return Some(whole(scaled) / factor);
    }
    let mut buffer = ryu::Buffer::new();
    let spelt = buffer.format_finite(x);
    let (number, exponent) = spelt.split_once('e').unwrap_or((spelt, "0"));
    let scale = number.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32)
        - exponent.parse::<i32>().ok()?;
    if scale <= places {
        return Some(x);
    }
    let digits =
        number.bytes().filter(u8::is_ascii_digit).fold(0, |all, digit| all * 10 + i128::from(digit - b'0'));
    let steps = drop_digits(if x < 0.0 { -digits } else { digits }, (scale - places) as u32, toward);
    format!("{steps}e{}", -places).parse().ok()
}

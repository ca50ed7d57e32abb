//! `PRINTF`, with the everyday conversions of Java's `Formatter`.

use std::iter::repeat_n;
use std::ops::RangeFrom;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;

use crate::Result;
use crate::function::call::{ArgReader, KernelCall};
use crate::function::cast::Caster;
use crate::function::definition::{CallSite, Returns, ScalarDefinition, define};
use crate::function::param::Param::{Any, Str};
use crate::function::types::sql_name;

/// The most that a width, a precision or an argument's position may be.
const MAX_NUMBER: usize = 10_000;

/// The decimals that `%f` prints if it has no precision.
const DEFAULT_DECIMALS: usize = 6;

pub static FUNCTIONS: &[ScalarDefinition] =
    &[define("printf", &[Str, Any], Returns::Computed(check_format), printf).optional(1).variadic()];

/// One piece of a format string.
enum FormatPiece<'a> {
    Literal(&'a str),
    Specifier(FormatSpecifier<'a>),
}

/// `%[argument$][flags][width][.precision]conversion`
struct FormatSpecifier<'a> {
    /// The position of the value among the call's arguments, in which the format is 0.
    argument: usize,
    flags: &'a str,
    width: usize,
    precision: Option<usize>,
    conversion: char,
}

/// Splits `format` into pieces, and checks them against `arg_types`, whose first is that of the format itself. An
/// error continues a sentence about the function.
fn parse_format<'a>(mut format: &'a str, arg_types: &[DataType]) -> Result<Vec<FormatPiece<'a>>, String> {
    let mut pieces = Vec::new();
    let mut implicit_positions = 1..;
    while let Some((literal, rest)) = format.split_once('%') {
        pieces.push(FormatPiece::Literal(literal));
        let conversion = rest.char_indices().find(|(_, letter)| letter.is_alphabetic() || *letter == '%');
        let (options_length, conversion) = conversion.ok_or("has a % with no conversion after it")?;
        let options = &rest[..options_length];
        format = &rest[options_length + conversion.len_utf8()..];
        pieces.push(match (options, conversion) {
            ("", '%') => FormatPiece::Literal("%"),
            ("", 'n') => FormatPiece::Literal("\n"),
            _ => {
                let spelling = format!("%{options}{conversion}");
                let specifier = FormatSpecifier::parse(options, conversion, &mut implicit_positions)
                    .ok_or_else(|| format!("does not support {spelling}"))?;
                let arg_type = arg_types
                    .get(specifier.argument)
                    .ok_or_else(|| format!("has no argument for {spelling}"))?;
                if !specifier.accepts(arg_type) {
                    return Err(format!("cannot print {} with {spelling}", sql_name(arg_type)));
                }
                FormatPiece::Specifier(specifier)
            }
        });
    }
    pieces.push(FormatPiece::Literal(format));
    Ok(pieces)
}

fn parse_number(digits: &str) -> Option<usize> {
    digits.parse().ok().filter(|number| *number <= MAX_NUMBER)
}

/// A formatted value before padding. Zeros go between the sign and the body.
struct UnpaddedValue {
    sign: &'static str,
    body: String,
}

impl UnpaddedValue {
    fn unsigned(body: String) -> Self {
        Self { sign: "", body }
    }
}

impl<'a> FormatSpecifier<'a> {
    /// `options` is what stands between the `%` and the conversion. A specifier that names no argument takes the next
    /// of `implicit_positions`.
    fn parse(options: &'a str, conversion: char, implicit_positions: &mut RangeFrom<usize>) -> Option<Self> {
        let (argument, options) = match options.split_once('$') {
            Some((argument, options)) => (parse_number(argument).filter(|argument| *argument > 0)?, options),
            None => (implicit_positions.next()?, options),
        };
        let (options, precision) = match options.split_once('.') {
            Some((options, precision)) => (options, Some(parse_number(precision)?)),
            None => (options, None),
        };
        if precision.is_some() && !matches!(conversion, 's' | 'S' | 'f') {
            return None;
        }
        let allowed_flags = match conversion {
            's' | 'S' => "-",
            'd' | 'f' => "-0+ ,",
            'x' | 'X' | 'o' => "-0",
            _ => return None,
        };
        let width = options.trim_start_matches(|flag| allowed_flags.contains(flag));
        let flags = &options[..options.len() - width.len()];
        if width.starts_with('0') || !width.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let width = if width.is_empty() { 0 } else { parse_number(width)? };
        Some(Self { argument, flags, width, precision, conversion })
    }

    fn accepts(&self, arg_type: &DataType) -> bool {
        match self.conversion {
            _ if arg_type.is_null() => true,
            's' | 'S' => true,
            'f' => arg_type.is_numeric(),
            _ => arg_type.is_signed_integer(),
        }
    }

    /// Appends one value. `value` is the argument cast to a string, and `arg_type` its own type.
    fn write(&self, value: Option<&str>, arg_type: &DataType, out: &mut String) {
        let text = value.unwrap_or("null");
        let finite_number = text.parse::<f64>().ok().filter(|number| number.is_finite());
        let UnpaddedValue { sign, mut body } = self.convert(text, finite_number, arg_type);
        if self.conversion.is_uppercase() {
            body = body.to_uppercase();
        }
        let padding = self.width.saturating_sub(sign.len() + body.chars().count());
        if self.flags.contains('-') {
            out.extend([sign, &body]);
            out.extend(repeat_n(' ', padding));
        } else if self.flags.contains('0') && finite_number.is_some() {
            out.push_str(sign);
            out.extend(repeat_n('0', padding));
            out.push_str(&body);
        } else {
            out.extend(repeat_n(' ', padding));
            out.extend([sign, &body]);
        }
    }

    /// Applies the conversion to a value that is spelt `text`. `finite_number` is that value, if it is one.
    fn convert(&self, text: &str, finite_number: Option<f64>, arg_type: &DataType) -> UnpaddedValue {
        let decimals = self.precision.unwrap_or(DEFAULT_DECIMALS);
        match (self.conversion, finite_number) {
            ('s' | 'S', _) => {
                let text = if *arg_type == DataType::Boolean { text.to_lowercase() } else { text.to_owned() };
                UnpaddedValue::unsigned(text.chars().take(self.precision.unwrap_or(usize::MAX)).collect())
            }
            (_, None) => UnpaddedValue::unsigned(text.to_owned()),
            ('d', _) => self.convert_decimal(text, 0),
            ('f', Some(number)) if text.contains('E') => self.convert_decimal(&number.to_string(), decimals),
            ('f', _) => self.convert_decimal(text, decimals),
            ('o', _) => UnpaddedValue::unsigned(format!("{:o}", twos_complement(text, arg_type))),
            _ => UnpaddedValue::unsigned(format!("{:x}", twos_complement(text, arg_type))),
        }
    }

    /// Formats a decimal number that has no exponent, rounded half up to `decimals` places.
    fn convert_decimal(&self, number: &str, decimals: usize) -> UnpaddedValue {
        let sign = if number.starts_with('-') {
            "-"
        } else if self.flags.contains('+') {
            "+"
        } else if self.flags.contains(' ') {
            " "
        } else {
            ""
        };
        let digits = rounded_digits(number.strip_prefix('-').unwrap_or(number), decimals);
        let point = digits.len() - decimals;
        let groups_thousands = self.flags.contains(',');
        let mut body = String::new();
        for (position, digit) in digits.into_iter().enumerate() {
            if position == point {
                body.push('.');
            } else if groups_thousands
                && (1..point).contains(&position)
                && usize::is_multiple_of(point - position, 3)
            {
                body.push(',');
            }
            body.push(digit.into());
        }
        UnpaddedValue { sign, body }
    }
}

/// The bits of an integer, as many as its type has.
fn twos_complement(integer: &str, integer_type: &DataType) -> u64 {
    let unused_bits = 64 - 8 * integer_type.primitive_width().unwrap_or(8);
    let bits = integer.parse::<i64>().unwrap_or_default() as u64;
    bits & (u64::MAX >> unused_bits)
}

/// The ASCII digits of an unsigned decimal number, rounded half up to `decimals` places, without the point.
fn rounded_digits(number: &str, decimals: usize) -> Vec<u8> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let kept_fraction = fraction.bytes().chain(repeat_n(b'0', decimals)).take(decimals);
    let mut digits: Vec<u8> = whole.bytes().chain(kept_fraction).collect();
    let rounds_up = fraction.as_bytes().get(decimals).is_some_and(|first_dropped| *first_dropped >= b'5');
    if !rounds_up {
        return digits;
    }
    for digit in digits.iter_mut().rev() {
        if *digit != b'9' {
            *digit += 1;
            return digits;
        }
        *digit = b'0';
    }
    digits.insert(0, b'1');
    digits
}

/// Checks the format at planning, if it is a literal.
fn check_format(site: &CallSite) -> Result<DataType> {
    parse_format(site.string_literal(0).unwrap_or_default(), site.types)
        .map_err(|reason| site.invalid(reason))?;
    Ok(DataType::Utf8View)
}

fn printf(call: &KernelCall) -> Result<ArrayRef> {
    let arg_types: Vec<DataType> = call.args.iter().map(|arg| arg.data_type().clone()).collect();
    let caster = Caster::strict(call.zone);
    let strings = call.args.iter().map(|arg| caster.cast_to_string(arg)).collect::<Result<Vec<_>>>()?;
    let strings: Vec<_> = strings.iter().map(|column| ArgReader::new(column.as_string_view())).collect();
    let formats = call.string_arg(0);
    // A format is parsed again only when it differs from the last row's.
    let mut last_format = "";
    let mut pieces = Vec::new();
    let mut write_row = |row, format, out: &mut String| {
        if format != last_format {
            pieces = parse_format(format, &arg_types).map_err(|reason| call.error(format!("it {reason}")))?;
            last_format = format;
        }
        for piece in &pieces {
            match piece {
                FormatPiece::Literal(literal) => out.push_str(literal),
                FormatPiece::Specifier(specifier) => {
                    specifier.write(
                        strings[specifier.argument].get(row),
                        &arg_types[specifier.argument],
                        out,
                    );
                }
            }
            call.check_result_size(out.len())?;
        }
        Ok(())
    };
    call.try_build_strings(|row, out| Some(write_row(row, formats.get(row)?, out)))
}

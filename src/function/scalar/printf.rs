//! `PRINTF`, with the everyday conversions of Java's `Formatter`.

use std::iter::repeat_n;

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

/// Which arguments the specifiers so far have taken. Both are 0 before the first.
#[derive(Default)]
struct ArgumentPositions {
    /// That of the last specifier that named none.
    last_implicit: usize,
    /// That of the last specifier, which the flag `<` takes again.
    last: usize,
}

/// Splits `format` into pieces, and checks them against `arg_types`, whose first is that of the format itself. An
/// error continues a sentence about the function.
fn parse_format<'a>(mut format: &'a str, arg_types: &[DataType]) -> Result<Vec<FormatPiece<'a>>, String> {
    let mut pieces = Vec::new();
    let mut positions = ArgumentPositions::default();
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
                let specifier = FormatSpecifier::parse(options, conversion, &mut positions)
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
    /// `options` is what stands between the `%` and the conversion. A specifier that names no argument takes the next.
    fn parse(options: &'a str, conversion: char, positions: &mut ArgumentPositions) -> Option<Self> {
        let (argument, options) = match options.split_once('$') {
            Some((argument, options)) => (parse_number(argument)?, options),
            None if let Some(options) = options.strip_prefix('<') => (positions.last, options),
            None => {
                positions.last_implicit += 1;
                (positions.last_implicit, options)
            }
        };
        positions.last = Some(argument).filter(|argument| *argument > 0)?;
        let (options, precision) = match options.split_once('.') {
            Some((options, precision)) => (options, Some(parse_number(precision)?)),
            None => (options, None),
        };
        if precision.is_some() && matches!(conversion, 'd' | 'x' | 'X' | 'o' | 'c') {
            return None;
        }
        let allowed_flags = match conversion {
            's' | 'S' | 'b' | 'B' | 'c' => "-",
            'd' | 'f' | 'g' | 'G' => "-0+ ,(",
            'e' | 'E' => "-0+ (",
            'x' | 'X' | 'o' => "-0#",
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
            's' | 'S' | 'b' | 'B' => true,
            'f' | 'e' | 'E' | 'g' | 'G' => arg_type.is_numeric(),
            _ => arg_type.is_signed_integer(),
        }
    }

    /// Appends one value. `value` is the argument cast to a string, and `arg_type` its own type.
    fn write(&self, value: Option<&str>, arg_type: &DataType, out: &mut String) {
        let text = match (self.conversion, value) {
            ('b' | 'B', None) => "false",
            ('b' | 'B', Some(_)) if *arg_type != DataType::Boolean => "true",
            _ => value.unwrap_or("null"),
        };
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
            _ if text == "null" && matches!(self.conversion, 'e' | 'E' | 'g' | 'G') => {
                UnpaddedValue::unsigned(text.chars().take(decimals).collect())
            }
            ('s' | 'S' | 'b' | 'B', _) => {
                let text = if *arg_type == DataType::Boolean { text.to_lowercase() } else { text.to_owned() };
                UnpaddedValue::unsigned(text.chars().take(self.precision.unwrap_or(usize::MAX)).collect())
            }
            (_, None) => UnpaddedValue::unsigned(text.to_owned()),
            ('d', _) => self.convert_decimal(text, 0),
            ('f', Some(number)) if text.contains('E') => self.convert_decimal(&number.to_string(), decimals),
            ('f', _) => self.convert_decimal(text, decimals),
            ('e' | 'E', _) => self.convert_scientific(text, decimals),
            ('g' | 'G', Some(number)) => self.convert_general(text, number, decimals.max(1)),
            ('c', _) => {
                let character = text.parse().ok().and_then(char::from_u32);
                UnpaddedValue::unsigned(character.unwrap_or(char::REPLACEMENT_CHARACTER).into())
            }
            (conversion, _) => {
                let bits = twos_complement(text, arg_type);
                let (prefix, body) = match conversion {
                    'o' => ("0", format!("{bits:o}")),
                    'x' => ("0x", format!("{bits:x}")),
                    _ => ("0X", format!("{bits:x}")),
                };
                UnpaddedValue { sign: if self.flags.contains('#') { prefix } else { "" }, body }
            }
        }
    }

    /// `%e`: one digit before the point and `decimals` after it, and an exponent of at least two digits.
    fn convert_scientific(&self, number: &str, decimals: usize) -> UnpaddedValue {
        let ScientificNumber { mantissa, exponent } = ScientificNumber::rounded(number, decimals);
        let mut value = self.convert_decimal(&mantissa, decimals);
        let digits_end = value.body.trim_end_matches(')').len();
        value.body.insert_str(digits_end, &format!("e{exponent:+03}"));
        value
    }

    /// `%g`: `digits` significant digits, with an exponent only if the number is very small or too large for them.
    fn convert_general(&self, text: &str, number: f64, digits: usize) -> UnpaddedValue {
        let exponent = ScientificNumber::rounded(text, digits - 1).exponent;
        if !(-4..digits as i32).contains(&exponent) {
            return self.convert_scientific(text, digits - 1);
        }
        let plain = if text.contains('E') { number.to_string() } else { text.to_owned() };
        self.convert_decimal(&plain, (digits as i32 - 1 - exponent) as usize)
    }

    /// Formats a decimal number that has no exponent, rounded half up to `decimals` places.
    fn convert_decimal(&self, number: &str, decimals: usize) -> UnpaddedValue {
        let sign = if number.starts_with('-') {
            if self.flags.contains('(') { "(" } else { "-" }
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
        if sign == "(" {
            body.push(')');
        }
        UnpaddedValue { sign, body }
    }
}

/// A number as a mantissa, with its sign and one digit before the point, times a power of ten.
struct ScientificNumber {
    mantissa: String,
    exponent: i32,
}

impl ScientificNumber {
    /// Rounds `number`, which is spelt as a cast to a string spells it, half up to a mantissa of `decimals` places.
    fn rounded(number: &str, decimals: usize) -> Self {
        let sign = if number.starts_with('-') { "-" } else { "" };
        let (plain, own_exponent) = number.split_once('E').unwrap_or((number, "0"));
        let (whole, fraction) = plain[sign.len()..].split_once('.').unwrap_or((&plain[sign.len()..], ""));
        let all_digits = format!("{whole}{fraction}");
        let significant = all_digits.trim_start_matches('0');
        let Some((first, rest)) = significant.split_at_checked(1) else {
            return Self { mantissa: format!("{sign}0"), exponent: 0 };
        };
        let exponent = own_exponent.parse().unwrap_or(0) + rest.len() as i32 - fraction.len() as i32;
        let mantissa = format!("{first}.{rest}");
        let carries = rounded_digits(&mantissa, decimals).len() > decimals + 1;
        if carries {
            return Self { mantissa: format!("{sign}1"), exponent: exponent + 1 };
        }
        Self { mantissa: format!("{sign}{mantissa}"), exponent }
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

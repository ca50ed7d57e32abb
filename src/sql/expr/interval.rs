//! Rewrites SQL's interval literals into the one-field form that DataFusion reads.
//!
//! `INTERVAL '1 02:30' DAY TO MINUTE` becomes `INTERVAL '95400' SECOND`, and `INTERVAL '1' QUARTER` becomes
//! `INTERVAL '3' MONTH`.

use datafusion::sql::sqlparser::ast::{DateTimeField, Expr, Interval, Value};

use crate::{Error, Result};

const MONTHS_PER_QUARTER: i64 = 3;

/// One field of an interval literal, such as the hours of `'1 02:30' DAY TO MINUTE`.
struct IntervalField {
    name: &'static str,
    /// The length of one unit, in months or in seconds.
    size: i64,
    /// The character that comes before the field, unless the field is the literal's first.
    separator: char,
}

const YEAR_MONTH_FIELDS: &[IntervalField] = &[
    IntervalField { name: "YEAR", size: 12, separator: ' ' },
    IntervalField { name: "MONTH", size: 1, separator: '-' },
];

const DAY_TIME_FIELDS: &[IntervalField] = &[
    IntervalField { name: "DAY", size: 86_400, separator: ' ' },
    IntervalField { name: "HOUR", size: 3_600, separator: ' ' },
    IntervalField { name: "MINUTE", size: 60, separator: ':' },
    IntervalField { name: "SECOND", size: 1, separator: ':' },
];

/// An interval as one number, in SQL's notation, of one unit.
struct OneFieldInterval {
    amount: String,
    unit: DateTimeField,
}

/// Gives `interval` one field that DataFusion knows, and drops its precisions.
pub(super) fn normalize_interval(interval: &mut Interval) -> Result<()> {
    let invalid = Error::invalid(format!("{interval} is not a valid interval")).near("INTERVAL");
    interval.leading_precision = None;
    interval.fractional_seconds_precision = None;
    let last_field = interval.last_field.take();
    if matches!(&*interval.value, Expr::Value(value) if !matches!(value.value, Value::Number(_, false) | Value::SingleQuotedString(_)))
    {
        return Err(invalid);
    }
    let Some(first_field) = interval.leading_field.as_ref().map(singular_name) else { return Ok(()) };
    if last_field.is_none() && first_field != "QUARTER" {
        return Ok(());
    }
    let Expr::Value(value) = interval.value.as_mut() else { return Err(invalid) };
    let literal = value.clone().into_string().unwrap_or_else(|| value.to_string());
    let normalized = match last_field {
        Some(last_field) => sum_fields(literal.trim(), &first_field, &singular_name(&last_field)),
        None => quarters_to_months(&literal),
    };
    let OneFieldInterval { amount, unit } = normalized.ok_or(invalid)?;
    value.value = Value::SingleQuotedString(amount);
    interval.leading_field = Some(unit);
    Ok(())
}

fn singular_name(field: &DateTimeField) -> String {
    field.to_string().trim_end_matches('S').to_owned()
}

fn quarters_to_months(literal: &str) -> Option<OneFieldInterval> {
    let months = i64::from(literal.parse::<i32>().ok()?) * MONTHS_PER_QUARTER;
    Some(OneFieldInterval { amount: months.to_string(), unit: DateTimeField::Month })
}

/// Adds up the fields of `'literal' first_field TO last_field`. `None` if the literal is malformed, or if a
/// field other than the first is out of range, such as 60 minutes.
fn sum_fields(literal: &str, first_field: &str, last_field: &str) -> Option<OneFieldInterval> {
    let is_year_month = first_field == "YEAR";
    let all_fields = if is_year_month { YEAR_MONTH_FIELDS } else { DAY_TIME_FIELDS };
    let index_of = |name| all_fields.iter().position(|field| field.name == name);
    let fields = all_fields.get(index_of(first_field)?..=index_of(last_field)?)?;

    let sign = if literal.starts_with('-') { "-" } else { "" };
    let unsigned = literal.strip_prefix(['-', '+']).unwrap_or(literal);
    let (mut rest, fraction) = unsigned.split_at(unsigned.find('.').unwrap_or(unsigned.len()));
    if !fraction.is_empty() && last_field != "SECOND" {
        return None;
    }
    let mut total = 0;
    for (index, field) in fields.iter().enumerate().rev() {
        let mut digits = rest;
        if index > 0 {
            (rest, digits) = rest.rsplit_once(field.separator)?;
        }
        let amount = i64::from(digits.parse::<u32>().ok()?) * field.size;
        if index > 0 && amount >= fields[index - 1].size {
            return None;
        }
        total += amount;
    }
    let unit = if is_year_month { DateTimeField::Month } else { DateTimeField::Second };
    Some(OneFieldInterval { amount: format!("{sign}{total}{fraction}"), unit })
}

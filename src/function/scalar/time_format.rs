//! The functions that format a time as a string, or parse one, by a Java date pattern.
//!
//! As in Flink, `DATE_FORMAT` of a timestamp, `TO_TIMESTAMP` and `TO_TIMESTAMP_LTZ` follow Java's
//! `DateTimeFormatter`, and the others its `SimpleDateFormat`.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringViewBuilder, TimestampMicrosecondArray};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_not_null, nullif};
use arrow::datatypes::{DataType, Date32Type, TimeUnit};

use super::last_compiled::LastCompiled;
use crate::Result;
use crate::function::calendar::{TickColumn, datetime_to_ticks, display_zone, parse_zone, ticks_to_datetime};
use crate::function::call::{ArgReader, KernelCall};
use crate::function::cast::Caster;
use crate::function::definition::{BIGINT, CallSite, Returns, STRING, ScalarDefinition, define};
use crate::function::param::Param::{Integer, Str, Time};
use crate::function::pattern::DatePattern;
use crate::function::pattern::PatternDialect::{self, DateTimeFormatter, SimpleDateFormat};
use crate::function::types::unit_for_precision;
use crate::time::parse::{OffsetDateTime, parse_sql_date, parse_sql_timestamp};
use crate::time::{CachedZone, Millis, nanos_per_tick, ticks_per_second};

/// The pattern of a call that gives none.
const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

pub static FUNCTIONS: &[ScalarDefinition] = &[
    define(
        "date_format",
        &[Time, Str],
        Returns::Computed(|site| check_pattern(site, DateTimeFormatter, DataType::Utf8View)),
        date_format,
    ),
    define(
        "from_unixtime",
        &[Integer, Str],
        Returns::Computed(|site| check_pattern(site, SimpleDateFormat, DataType::Utf8View)),
        from_unixtime,
    )
    .optional(1),
    define(
        "unix_timestamp",
        &[Str, Str],
        Returns::Computed(|site| check_pattern(site, SimpleDateFormat, DataType::Int64)),
        unix_timestamp,
    )
    .optional(2)
    .volatile(),
    define(
        "to_date",
        &[Str, Str],
        Returns::Computed(|site| check_pattern(site, SimpleDateFormat, DataType::Date32)),
        to_date,
    )
    .optional(1),
    define(
        "to_timestamp",
        &[Str, Str],
        Returns::Computed(|site| Ok(DataType::Timestamp(parsed_timestamp_unit(site)?, None))),
        to_timestamp,
    )
    .optional(1),
    define("convert_tz", &[Str, Str, Str], STRING, convert_tz),
];

/// `UNIX_TIMESTAMP` of a string, which reads no clock and so is not volatile.
pub static UNIX_TIMESTAMP_OF_STRING: ScalarDefinition =
    define("epoch_seconds", &[Str, Str], BIGINT, unix_timestamp).optional(1).internal("UNIX_TIMESTAMP");

/// `DATE_FORMAT` of a string.
pub static DATE_FORMAT_OF_STRING: ScalarDefinition =
    define("date_format_text", &[Str, Str], STRING, date_format_of_string).internal("DATE_FORMAT");

/// Returns `return_type`, unless the second argument is a literal that is no valid pattern.
fn check_pattern(site: &CallSite, dialect: PatternDialect, return_type: DataType) -> Result<DataType> {
    if let Some(pattern) = site.string_literal(1) {
        DatePattern::in_dialect(pattern, dialect).map_err(|error| error.near(site.name))?;
    }
    Ok(return_type)
}

/// Checks the pattern of `TO_TIMESTAMP` or `TO_TIMESTAMP_LTZ`, and returns the unit that holds the fraction with
/// which the pattern ends.
pub fn parsed_timestamp_unit(site: &CallSite) -> Result<TimeUnit> {
    check_pattern(site, DateTimeFormatter, DataType::Null)?;
    let pattern = site.string_literal(1).unwrap_or_default();
    let fraction_digits = pattern.bytes().rev().take_while(|&letter| letter == b'S').count();
    Ok(unit_for_precision(fraction_digits.min(9) as u8))
}

/// The unit of a call that returns a timestamp, and seconds for any other call.
pub fn result_unit(call: &KernelCall) -> TimeUnit {
    if let DataType::Timestamp(unit, _) = call.return_type { *unit } else { TimeUnit::Second }
}

fn date_format(call: &KernelCall) -> Result<ArrayRef> {
    let zone = display_zone(call.args[0].data_type(), call.zone)?;
    format_times(call, TickColumn::from_stored(&call.args[0])?, zone, DateTimeFormatter)
}

fn from_unixtime(call: &KernelCall) -> Result<ArrayRef> {
    let seconds = TickColumn { values: call.args[0].as_primitive().clone(), unit: TimeUnit::Second };
    format_times(call, seconds, parse_zone(call.zone)?, SimpleDateFormat)
}

/// A string that does not start with the default pattern is cast to a timestamp, which may fail.
fn date_format_of_string(call: &KernelCall) -> Result<ArrayRef> {
    let default_pattern = DatePattern::in_dialect(DEFAULT_PATTERN, SimpleDateFormat)?;
    let strings = &call.args[0];
    let parse = |text: Option<&str>| datetime_to_ticks(default_pattern.parse(text?)?, TimeUnit::Microsecond);
    let by_pattern: TimestampMicrosecondArray = strings.as_string_view().iter().map(parse).collect();
    let is_parsed = is_not_null(&by_pattern)?;
    let by_cast = Caster::strict(call.zone).cast(&nullif(strings, &is_parsed)?, by_pattern.data_type())?;
    let times = zip(&is_parsed, &by_pattern, &by_cast)?;
    format_times(call, TickColumn::from_stored(&times)?, CachedZone::UTC, SimpleDateFormat)
}

/// Formats each of `times` in `zone`, by the pattern in the call's second argument. A run of rows that the pattern
/// cannot tell apart is formatted once.
fn format_times(
    call: &KernelCall,
    times: TickColumn,
    mut zone: CachedZone,
    dialect: PatternDialect,
) -> Result<ArrayRef> {
    let TickColumn { values, unit } = times;
    let instants = ArgReader::new(&values);
    let pattern_sources = call.string_arg_or(1, DEFAULT_PATTERN);
    let has_one_pattern = call.is_constant_or_absent(1);
    let mut patterns = LastCompiled::new(|source| DatePattern::in_dialect(source, dialect));
    let mut formatted = String::new();
    let mut results = StringViewBuilder::with_capacity(call.rows);
    let mut row = 0;
    while row < call.rows {
        let Some((instant, pattern_source)) = instants.get(row).zip(pattern_sources(row)) else {
            results.append_null();
            row += 1;
            continue;
        };
        let pattern = patterns.get(pattern_source)?;
        let offset = zone.offset_at(instant.div_euclid(ticks_per_second(unit)));
        let local = instant.saturating_add(offset * ticks_per_second(unit));
        let time = ticks_to_datetime(local, unit)
            .ok_or_else(|| call.error("a time is outside the calendar's range"))?;
        formatted.clear();
        pattern.format(time, offset as i32, &mut formatted);

        let mut run_length = 1;
        if has_one_pattern {
            // All instants of this period are formatted the same.
            let period_nanos = pattern.resolution_nanos().min(zone.constant_offset_nanos());
            let period_ticks = i64::max(period_nanos / nanos_per_tick(unit), 1);
            let period_start = instant.saturating_sub(local.rem_euclid(period_ticks));
            run_length += count_leading_within(
                &values,
                row + 1,
                period_start..period_start.saturating_add(period_ticks),
            );
        }
        results.try_append_value_n(&formatted, run_length)?;
        row += run_length;
    }
    Ok(Arc::new(results.finish()))
}

/// How many consecutive rows from `first_row` on have a value within `range`.
fn count_leading_within(column: &Int64Array, first_row: usize, range: Range<i64>) -> usize {
    let values = column.values().get(first_row..).unwrap_or_default();
    let is_within = |&(row, value): &(usize, &i64)| range.contains(value) && column.is_valid(row);
    (first_row..).zip(values).take_while(is_within).count()
}

/// Parses each string of the first argument by the pattern in the second. `offset_of` gets the row and what was
/// parsed, and returns the seconds to subtract from that. A string that does not match yields null.
fn parse_times(
    call: &KernelCall,
    dialect: PatternDialect,
    mut offset_of: impl FnMut(usize, OffsetDateTime) -> Option<i64>,
) -> Result<TickColumn> {
    let unit = result_unit(call);
    let strings = call.string_arg(0);
    let pattern_sources = call.string_arg_or(1, DEFAULT_PATTERN);
    let mut patterns = LastCompiled::new(|source| DatePattern::in_dialect(source, dialect));
    let mut last_error = None;
    let values = call.map_rows(|row| {
        let text = strings.get(row).filter(|text| !text.is_empty())?;
        let pattern = match patterns.get(pattern_sources(row)?) {
            Ok(pattern) => pattern,
            Err(error) => {
                last_error = Some(error);
                return None;
            }
        };
        let parsed = match pattern.parse_offset_datetime(text) {
            Some(parsed) => parsed,
            // Flink's `TO_TIMESTAMP` accepts SQL's own spelling whatever the pattern, and trims the string only if
            // the call gives a pattern.
            None if dialect == DateTimeFormatter => {
                let text = if call.args.len() > 1 { text.trim_ascii() } else { text };
                OffsetDateTime { local: parse_sql_timestamp(text)?, offset: None }
            }
            None => return None,
        };
        datetime_to_ticks(parsed.local, unit)?.checked_sub(offset_of(row, parsed)? * ticks_per_second(unit))
    });
    last_error.map_or(Ok(TickColumn { values, unit }), Err)
}

/// `TO_TIMESTAMP(string, pattern)`. An offset in the string is ignored.
fn to_timestamp(call: &KernelCall) -> Result<ArrayRef> {
    parse_times(call, DateTimeFormatter, |_, _| Some(0))?.into_stored(call.return_type)
}

/// `TO_TIMESTAMP_LTZ(string, pattern, zone)`. A string with no offset is a local time of that zone, by default UTC.
pub fn parse_instants(call: &KernelCall) -> Result<ArrayRef> {
    let zone_names = call.string_arg_or(2, "UTC");
    let mut zones = LastCompiled::new(parse_zone);
    let instants = parse_times(call, DateTimeFormatter, |row, parsed| {
        let zone = zones.get(zone_names(row)?).ok()?;
        match parsed.offset {
            Some(offset) => Some(offset.into()),
            None => Some(zone.offset_of_local(parsed.local.and_utc().timestamp())),
        }
    })?;
    instants.into_stored(call.return_type)
}

/// `TO_DATE(string, pattern)`. A string with an offset yields its date in UTC.
fn to_date(call: &KernelCall) -> Result<ArrayRef> {
    if call.args.len() == 1 {
        let strings = call.string_arg(0);
        return call.build_primitives::<Date32Type>(|row| {
            parse_sql_date(strings.get(row)?).map(Date32Type::from_naive_date)
        });
    }
    let seconds = parse_times(call, SimpleDateFormat, |_, parsed| Some(parsed.offset.unwrap_or(0).into()))?;
    seconds.into_stored(call.return_type)
}

/// Seconds from the epoch: to now with no arguments, and otherwise to a string's time in the session's zone.
fn unix_timestamp(call: &KernelCall) -> Result<ArrayRef> {
    if call.args.is_empty() {
        let Millis(now) = Millis::micro_batch_clock();
        return Ok(Arc::new(Int64Array::from(vec![now.div_euclid(1_000)])));
    }
    let mut zone = parse_zone(call.zone)?;
    let seconds = parse_times(call, SimpleDateFormat, |_, parsed| match parsed.offset {
        Some(offset) => Some(offset.into()),
        None => Some(zone.later_offset_of_local(parsed.local.and_utc().timestamp())),
    })?;
    Ok(Arc::new(seconds.values))
}

/// `CONVERT_TZ(string, from_zone, to_zone)`, with both strings in the default pattern.
fn convert_tz(call: &KernelCall) -> Result<ArrayRef> {
    let pattern = DatePattern::in_dialect(DEFAULT_PATTERN, SimpleDateFormat)?;
    let strings = call.string_arg(0);
    let from_names = call.string_arg(1);
    let to_names = call.string_arg(2);
    let mut from_zones = LastCompiled::new(parse_zone);
    let mut to_zones = LastCompiled::new(parse_zone);
    call.try_build_strings(|row, out| {
        let local = pattern.parse(strings.get(row)?)?.and_utc().timestamp();
        let from_zone = from_zones.get(from_names.get(row)?);
        let to_zone = to_zones.get(to_names.get(row)?);
        let converted = match (from_zone, to_zone) {
            (Ok(from_zone), Ok(to_zone)) => {
                let instant = local - from_zone.later_offset_of_local(local);
                instant + to_zone.offset_at(instant)
            }
            (Err(error), _) | (_, Err(error)) => return Some(Err(call.error(error))),
        };
        pattern.format(ticks_to_datetime(converted, TimeUnit::Second)?, 0, out);
        Some(Ok(()))
    })
}

//! The functions that write a time as text, or read one, by a pattern.
//!
//! As in Flink, `DATE_FORMAT` of a timestamp, `TO_TIMESTAMP` and `TO_TIMESTAMP_LTZ` follow Java's
//! `DateTimeFormatter`, and the others its `SimpleDateFormat`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringViewBuilder, TimestampMicrosecondArray};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_not_null, nullif};
use arrow::datatypes::{DataType, Date32Type, TimeUnit};
use chrono::NaiveDateTime;

use super::compiled::Compiled;
use super::time::unit_of_result;
use crate::Result;
use crate::function::builtin::Param::{Integer, Text, Time};
use crate::function::builtin::{BIGINT, Definition, Returns, STRING, Site, define};
use crate::function::calendar::{Ticks, Zone, date_time, per_second, ticks_at};
use crate::function::call::{Arg, Call};
use crate::function::cast::{Conversion, parse};
use crate::function::pattern::Dialect::{DateTimeFormatter, SimpleDateFormat};
use crate::function::pattern::{DatePattern, Dialect};
use crate::function::types::unit_for_precision;
use crate::time::{Millis, nanos_per_tick};

const STANDARD: &str = "yyyy-MM-dd HH:mm:ss";

pub static ALL: &[Definition] = &[
    define(
        "date_format",
        &[Time, Text],
        Returns::By(|site| patterned(site, DateTimeFormatter, DataType::Utf8View)),
        date_format,
    ),
    define(
        "from_unixtime",
        &[Integer, Text],
        Returns::By(|site| patterned(site, SimpleDateFormat, DataType::Utf8View)),
        from_unixtime,
    )
    .optional(1),
    define(
        "unix_timestamp",
        &[Text, Text],
        Returns::By(|site| patterned(site, SimpleDateFormat, DataType::Int64)),
        unix_timestamp,
    )
    .optional(2)
    .volatile(),
    define(
        "to_date",
        &[Text, Text],
        Returns::By(|site| patterned(site, SimpleDateFormat, DataType::Date32)),
        to_date,
    )
    .optional(1),
    define(
        "to_timestamp",
        &[Text, Text],
        Returns::By(|site| Ok(DataType::Timestamp(timestamp_unit(site)?, None))),
        to_timestamp,
    )
    .optional(1),
    define("convert_tz", &[Text, Text, Text], STRING, convert_tz),
];

/// `UNIX_TIMESTAMP` of a text, which reads no clock.
pub static EPOCH_SECONDS: Definition =
    define("epoch_seconds", &[Text, Text], BIGINT, unix_timestamp).optional(1);

/// `DATE_FORMAT` of a text.
pub static REFORMAT: Definition = define("date_format_text", &[Text, Text], STRING, reformat);

/// Checks a constant pattern.
fn patterned(site: &Site, dialect: Dialect, returns: DataType) -> Result<DataType> {
    if let Some(pattern) = site.text(1) {
        DatePattern::in_dialect(pattern, dialect).map_err(|error| error.near(site.name))?;
    }
    Ok(returns)
}

/// Checks the pattern of `TO_TIMESTAMP` or `TO_TIMESTAMP_LTZ`, and gives the unit that holds its fraction.
pub fn timestamp_unit(site: &Site) -> Result<TimeUnit> {
    patterned(site, DateTimeFormatter, DataType::Null)?;
    let pattern = site.text(1).unwrap_or_default();
    let digits = pattern.bytes().rev().take_while(|&letter| letter == b'S').count();
    Ok(unit_for_precision(digits.min(9) as u8))
}

fn date_format(call: &Call) -> Result<ArrayRef> {
    let zone = Zone::of(call.args[0].data_type(), call.zone)?;
    format(call, Ticks::of(&call.args[0])?, zone, DateTimeFormatter)
}

fn from_unixtime(call: &Call) -> Result<ArrayRef> {
    let ticks = Ticks { values: call.args[0].as_primitive().clone(), unit: TimeUnit::Second };
    format(call, ticks, Zone::new(call.zone)?, SimpleDateFormat)
}

/// A text that does not start with the standard pattern is cast to a timestamp, which may fail.
fn reformat(call: &Call) -> Result<ArrayRef> {
    let standard = DatePattern::in_dialect(STANDARD, SimpleDateFormat)?;
    let texts = &call.args[0];
    let by_pattern: TimestampMicrosecondArray = texts
        .as_string_view()
        .iter()
        .map(|text| ticks_at(standard.parse(text?)?, TimeUnit::Microsecond))
        .collect();
    let fits = is_not_null(&by_pattern)?;
    let by_cast = Conversion::strict(call.zone).apply(&nullif(texts, &fits)?, by_pattern.data_type())?;
    let times = zip(&fits, &by_pattern, &by_cast)?;
    format(call, Ticks::of(&times)?, Zone::UTC, SimpleDateFormat)
}

/// Formats once for each run of rows that the pattern cannot tell apart.
fn format(call: &Call, Ticks { values, unit }: Ticks, mut zone: Zone, dialect: Dialect) -> Result<ArrayRef> {
    let (times, patterns) = (Arg::new(&values), call.text_or(1, STANDARD));
    let one_pattern = call.args.get(1).is_none_or(|patterns| patterns.len() == 1);
    let (mut compiled, mut text) =
        (Compiled::new(|pattern| DatePattern::in_dialect(pattern, dialect)), String::new());
    let (mut texts, mut row) = (StringViewBuilder::with_capacity(call.rows), 0);
    while row < call.rows {
        let (Some(ticks), Some(pattern)) = (times.get(row), patterns(row)) else {
            texts.append_null();
            row += 1;
            continue;
        };
        let pattern = compiled.get(pattern)?;
        let offset = zone.offset_at(ticks.div_euclid(per_second(unit)));
        let local = ticks.saturating_add(offset * per_second(unit));
        let time =
            date_time(local, unit).ok_or_else(|| call.fail("a time is outside the calendar's range"))?;
        text.clear();
        pattern.format(time, offset as i32, &mut text);

        let period = (pattern.resolution().min(zone.steady_for()) / nanos_per_tick(unit)).max(1);
        let start = ticks.saturating_sub(local.rem_euclid(period));
        let same = start..start.saturating_add(period);
        let rest = values.values().get(row + 1..).filter(|_| one_pattern).unwrap_or_default();
        let valid = |next| values.nulls().is_none_or(|nulls| nulls.is_valid(next));
        let run = 1
            + (row + 1..).zip(rest).take_while(|&(next, ticks)| same.contains(ticks) && valid(next)).count();
        texts.try_append_value_n(&text, run)?;
        row += run;
    }
    Ok(Arc::new(texts.finish()))
}

/// Reads each text by its row's pattern. `offset_of` gets the row, the time as written and any offset
/// written with it, and gives the seconds to take off.
fn read(
    call: &Call,
    dialect: Dialect,
    mut offset_of: impl FnMut(usize, NaiveDateTime, Option<i32>) -> Option<i64>,
) -> Result<Ticks> {
    let unit = unit_of_result(call);
    let texts = call.text(0);
    let patterns = call.text_or(1, STANDARD);
    let mut compiled = Compiled::new(|pattern| DatePattern::in_dialect(pattern, dialect));
    let mut outcome = Ok(());
    let values = call.primitives(|row| {
        let text = texts.get(row).filter(|text| !text.is_empty())?;
        let pattern = compiled.get(patterns(row)?).map_err(|error| outcome = Err(error)).ok()?;
        let (time, offset) = match pattern.parse_with_offset(text) {
            Some(found) => found,
            // Flink's `TO_TIMESTAMP` reads SQL's own spelling whatever the pattern, and trims it only if one is given.
            None if dialect == DateTimeFormatter => {
                (parse::sql_timestamp(if call.args.len() > 1 { text.trim_ascii() } else { text })?, None)
            }
            None => return None,
        };
        ticks_at(time, unit)?.checked_sub(offset_of(row, time, offset)? * per_second(unit))
    });
    outcome.and(Ok(Ticks { values, unit }))
}

fn to_timestamp(call: &Call) -> Result<ArrayRef> {
    read(call, DateTimeFormatter, |_, _, _| Some(0))?.into_stored(call.returns)
}

/// `TO_TIMESTAMP_LTZ` of a text.
pub fn to_instant(call: &Call) -> Result<ArrayRef> {
    let names = call.text_or(2, "UTC");
    let mut zones = Compiled::new(Zone::new);
    let ticks = read(call, DateTimeFormatter, |row, time, offset| {
        let zone = zones.get(names(row)?).ok()?;
        Some(offset.map_or_else(|| zone.offset_of_local(time.and_utc().timestamp()), i64::from))
    })?;
    ticks.into_stored(call.returns)
}

/// A text with an offset gives its date in UTC.
fn to_date(call: &Call) -> Result<ArrayRef> {
    if call.args.len() == 1 {
        let texts = call.text(0);
        return call
            .numbers::<Date32Type>(|row| parse::sql_date(texts.get(row)?).map(Date32Type::from_naive_date));
    }
    read(call, SimpleDateFormat, |_, _, offset| Some(offset.unwrap_or(0).into()))?.into_stored(call.returns)
}

fn unix_timestamp(call: &Call) -> Result<ArrayRef> {
    if call.args.is_empty() {
        return Ok(Arc::new(Int64Array::from(vec![Millis::micro_batch_clock().0.div_euclid(1_000)])));
    }
    let mut zone = Zone::new(call.zone)?;
    let seconds = read(call, SimpleDateFormat, |_, time, offset| {
        Some(offset.map_or_else(|| zone.later_offset_of_local(time.and_utc().timestamp()), i64::from))
    })?;
    Ok(Arc::new(seconds.values))
}

fn convert_tz(call: &Call) -> Result<ArrayRef> {
    let standard = DatePattern::in_dialect(STANDARD, SimpleDateFormat)?;
    let texts = call.text(0);
    let from_names = call.text(1);
    let to_names = call.text(2);
    let mut from_zones = Compiled::new(Zone::new);
    let mut to_zones = Compiled::new(Zone::new);
    call.try_written(|row, out| {
        let local = standard.parse(texts.get(row)?)?.and_utc().timestamp();
        let (from, to) = match (from_zones.get(from_names.get(row)?), to_zones.get(to_names.get(row)?)) {
            (Ok(from), Ok(to)) => (from, to),
            (Err(error), _) | (_, Err(error)) => return Some(Err(call.fail(error))),
        };
        let instant = local - from.later_offset_of_local(local);
        standard.format(date_time(instant + to.offset_at(instant), TimeUnit::Second)?, 0, out);
        Some(Ok(()))
    })
}

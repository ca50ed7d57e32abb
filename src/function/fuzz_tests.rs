//! Feeds random and damaged input to the parsers of dates, times, patterns and zones, and compares them with chrono.
//!
//! `SAKIA_TEST_SEED` picks other input, and `SAKIA_TEST_ROUNDS` says how many rounds to run.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, SubsecRound, Timelike};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::calendar::parse_zone;
use super::cast::Caster;
use super::pattern::{DatePattern, PatternDialect};
use crate::test_harness::test_env;
use crate::time::SECONDS_PER_DAY;
use crate::time::parse::{OffsetDateTime, parse_cast_timestamp, parse_sql_date, parse_sql_timestamp};

const DIALECTS: [PatternDialect; 3] =
    [PatternDialect::DateTimeFormatter, PatternDialect::SimpleDateFormat, PatternDialect::TextFile];

/// One way to write a time, as a Java pattern and as chrono's.
struct PatternPair {
    java: &'static str,
    chrono: &'static str,
}

/// Each of these shows a time to the millisecond.
const PATTERN_PAIRS: [PatternPair; 6] = [
    PatternPair { java: "yyyy-MM-dd HH:mm:ss.SSS", chrono: "%Y-%m-%d %H:%M:%S.%3f" },
    PatternPair { java: "yyyyMMddHHmmssSSS", chrono: "%Y%m%d%H%M%S%3f" },
    PatternPair { java: "d/M/yyyy H:m:s.SSS", chrono: "%-d/%-m/%Y %-H:%-M:%-S.%3f" },
    PatternPair { java: "EEE, dd MMM yyyy hh:mm:ss.SSS a", chrono: "%a, %d %b %Y %I:%M:%S.%3f %p" },
    PatternPair { java: "EEEE d MMMM yyyy 'at' HH.mm.ss,SSS", chrono: "%A %-d %B %Y at %H.%M.%S,%3f" },
    PatternPair { java: "yyyy-DDD'T'HH:mm:ss.SSS", chrono: "%Y-%jT%H:%M:%S.%3f" },
];

fn for_each_round(mut check: impl FnMut(&mut StdRng)) {
    let mut rng = StdRng::seed_from_u64(test_env::seed(1));
    for _ in 0..test_env::rounds(3_000) {
        check(&mut rng);
    }
}

/// A time from the year 1 to 9999.
fn random_time(rng: &mut StdRng) -> NaiveDateTime {
    let second = rng.random_range(-62_135_596_800..253_402_300_800);
    DateTime::from_timestamp(second, rng.random_range(0..1_000_000_000)).unwrap().naive_utc()
}

/// `text` with up to three characters inserted, replaced or removed.
fn damaged(text: &str, rng: &mut StdRng) -> String {
    let alphabet: Vec<char> = "00112233456789999-+:./ TZ'[]é٣😀".chars().collect();
    let mut characters: Vec<char> = text.chars().collect();
    for _ in 0..rng.random_range(1..=3) {
        let start = rng.random_range(0..=characters.len());
        let end = characters.len().min(start + rng.random_range(0..=1));
        let new_character = *alphabet.choose(rng).unwrap();
        characters.drain(start..end);
        if rng.random_bool(0.7) {
            characters.insert(start, new_character);
        }
    }
    characters.into_iter().collect()
}

/// Checks that two parsers agree on `text` if both accept it. They may differ in what they accept: chrono has no
/// `24:00:00`, and takes a second of 60 for a leap second.
fn assert_agrees(parsed: Option<NaiveDateTime>, by_chrono: Option<NaiveDateTime>, text: &str) {
    if let Some(parsed) = parsed
        && let Some(by_chrono) = by_chrono.filter(|time| time.nanosecond() < 1_000_000_000)
    {
        assert_eq!(parsed, by_chrono, "{text:?}");
    }
}

#[test]
fn patterns_format_and_parse_as_chrono_does() {
    for_each_round(|rng| {
        let time = random_time(rng).trunc_subsecs(3);
        let pair = PATTERN_PAIRS.choose(rng).unwrap();
        let expected = time.format(pair.chrono).to_string();
        for dialect in DIALECTS {
            let pattern = DatePattern::in_dialect(pair.java, dialect).unwrap();
            let mut formatted = String::new();
            pattern.format(time, 0, &mut formatted);
            assert_eq!(formatted, expected, "{dialect:?}");
            assert_eq!(pattern.parse(&formatted), Some(time), "{dialect:?} {formatted:?}");
        }

        let text = damaged(&expected, rng);
        let parsed =
            DatePattern::in_dialect(pair.java, PatternDialect::DateTimeFormatter).unwrap().parse(&text);
        let by_chrono = NaiveDateTime::parse_from_str(&text, pair.chrono).ok();
        assert_agrees(parsed, by_chrono, &text);
        let is_midnight = parsed.is_some_and(|time| time.num_seconds_from_midnight() == 0);
        assert!(parsed.is_none() || by_chrono.is_some() || is_midnight, "chrono refuses {text:?}");
    });
}

#[test]
fn no_pattern_and_no_string_causes_a_panic() {
    let alphabet: Vec<char> = "GyuYQqMLwWdDFEecaHkhKmsSAnXxZz--::  '[]é".chars().collect();
    let mut accepted_strings = 0;
    for_each_round(|rng| {
        let mut source = String::new();
        for _ in 0..rng.random_range(0..6) {
            let width = *[1, 1, 2, 2, 3, 4, 5, 9, 10].choose(rng).unwrap();
            source.extend(std::iter::repeat_n(alphabet.choose(rng).unwrap(), width));
        }
        let Ok(pattern) = DatePattern::in_dialect(&source, *DIALECTS.choose(rng).unwrap()) else { return };
        let times = [random_time(rng), random_time(rng), NaiveDateTime::MIN, NaiveDateTime::MAX];
        let mut formatted = String::new();
        pattern.format(*times.choose(rng).unwrap(), rng.random_range(-64_800..=64_800), &mut formatted);
        let with_huge_numbers = formatted.replace(|digit: char| digit.is_ascii_digit(), "99999");
        for text in [damaged(&formatted, rng), with_huge_numbers, formatted] {
            if pattern.parse(&text).is_some() {
                accepted_strings += 1;
            }
        }
    });
    assert!(accepted_strings > 0);
}

#[test]
fn casts_parse_what_chrono_formats() {
    let caster = Caster::strict(&"Europe/Berlin".into());
    let instant_type = DataType::Timestamp(TimeUnit::Microsecond, Some(caster.zone.clone()));
    for_each_round(|rng| {
        let time = random_time(rng);
        let format = ["%Y-%m-%d %H:%M:%S%.9f", "%Y-%-m-%-d %-H:%-M:%-S%.f"].choose(rng).unwrap();
        let text = time.format(format).to_string();
        assert_eq!(
            parse_cast_timestamp(&text),
            Some(OffsetDateTime { local: time, offset: None }),
            "{text:?}"
        );
        assert_eq!(parse_sql_timestamp(&text), Some(time), "{text:?}");
        assert_eq!(parse_sql_date(&text), Some(time.date()), "{text:?}");

        let offset = FixedOffset::east_opt(rng.random_range(-1_080..=1_080) * 60).unwrap();
        let zoned = time.and_local_timezone(offset).unwrap();
        let column: ArrayRef = Arc::new(StringViewArray::from(vec![zoned.to_rfc3339()]));
        let instants = caster.cast(&column, &instant_type).unwrap();
        let micros = instants.as_primitive::<TimestampMicrosecondType>().value(0);
        assert_eq!(micros, zoned.timestamp_micros(), "{zoned}");
    });
}

#[test]
fn casts_of_damaged_strings_agree_with_chrono_or_yield_null() {
    let caster = Caster::lenient(&"America/New_York".into());
    let types = [
        DataType::Date32,
        DataType::Time32(TimeUnit::Millisecond),
        DataType::Time64(TimeUnit::Nanosecond),
        DataType::Timestamp(TimeUnit::Millisecond, None),
        DataType::Timestamp(TimeUnit::Nanosecond, Some(caster.zone.clone())),
    ];
    for_each_round(|rng| {
        let formats = ["%F", "%T%.3f", "%F %T", "%F %T%.6f", "%FT%T%.9f+05:30"];
        let text = random_time(rng).format(formats.choose(rng).unwrap()).to_string();
        let text = damaged(&text, rng);
        let by_chrono = NaiveDateTime::parse_from_str(&text, "%F %T%.f").ok();
        assert_agrees(parse_cast_timestamp(&text).map(|parsed| parsed.local), by_chrono, &text);
        assert_agrees(parse_sql_timestamp(&text), by_chrono, &text);
        if !text.contains(' ') {
            let by_chrono = NaiveDate::parse_from_str(&text, "%F").ok();
            assert_agrees(parse_sql_date(&text).map(Into::into), by_chrono.map(Into::into), &text);
        }

        let to = types.choose(rng).unwrap();
        let column: ArrayRef = Arc::new(StringViewArray::from(vec![text]));
        assert_eq!(caster.cast(&column, to).unwrap().data_type(), to);
    });
}

#[test]
fn a_damaged_zone_is_refused_or_lies_within_a_day_of_utc() {
    for_each_round(|rng| {
        let names = ["GMT+8", "UTC-05:30", "+0100", "PST", "Asia/Tokyo"];
        let name = damaged(names.choose(rng).unwrap(), rng);
        if let Ok(mut zone) = parse_zone(&name) {
            let local = random_time(rng).and_utc().timestamp();
            assert!(zone.later_offset_of_local(local).abs() < SECONDS_PER_DAY, "{name:?}");
        }
    });
}

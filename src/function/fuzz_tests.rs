//! Feeds random and damaged input to the parsers of dates, times, patterns and zones.
//!
//! `SAKIA_TEST_SEED` picks other input, and `SAKIA_TEST_ROUNDS` says how many rounds to run.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, SubsecRound, Timelike};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::calendar::Zone;
use super::cast::{Conversion, OnFailure, parse};
use super::pattern::{DatePattern, Dialect};
use crate::test_harness::test_env;

const DIALECTS: [Dialect; 3] = [Dialect::DateTimeFormatter, Dialect::SimpleDateFormat, Dialect::TextFile];

/// One spelling of a time, as a Java pattern and as chrono's.
struct Spelling {
    java: &'static str,
    chrono: &'static str,
}

/// Each shows a time to the millisecond.
const SPELLINGS: [Spelling; 6] = [
    Spelling { java: "yyyy-MM-dd HH:mm:ss.SSS", chrono: "%Y-%m-%d %H:%M:%S.%3f" },
    Spelling { java: "yyyyMMddHHmmssSSS", chrono: "%Y%m%d%H%M%S%3f" },
    Spelling { java: "d/M/yyyy H:m:s.SSS", chrono: "%-d/%-m/%Y %-H:%-M:%-S.%3f" },
    Spelling { java: "EEE, dd MMM yyyy hh:mm:ss.SSS a", chrono: "%a, %d %b %Y %I:%M:%S.%3f %p" },
    Spelling { java: "EEEE d MMMM yyyy 'at' HH.mm.ss,SSS", chrono: "%A %-d %B %Y at %H.%M.%S,%3f" },
    Spelling { java: "yyyy-DDD'T'HH:mm:ss.SSS", chrono: "%Y-%jT%H:%M:%S.%3f" },
];

fn for_each_round(mut check: impl FnMut(&mut StdRng)) {
    let mut random = StdRng::seed_from_u64(test_env::seed(1));
    for _ in 0..test_env::rounds(3_000) {
        check(&mut random);
    }
}

/// From the year 1 to 9999.
fn random_time(random: &mut StdRng) -> NaiveDateTime {
    let second = random.random_range(-62_135_596_800..253_402_300_800);
    DateTime::from_timestamp(second, random.random_range(0..1_000_000_000)).unwrap().naive_utc()
}

/// Inserts, replaces or removes up to three characters.
fn damaged(text: &str, random: &mut StdRng) -> String {
    let alphabet: Vec<char> = "00112233456789999-+:./ TZ'[]é٣😀".chars().collect();
    let mut characters: Vec<char> = text.chars().collect();
    for _ in 0..random.random_range(1..=3) {
        let start = random.random_range(0..=characters.len());
        let end = characters.len().min(start + random.random_range(0..=1));
        let inserted = alphabet.choose(random).copied().filter(|_| random.random_bool(0.7));
        characters.splice(start..end, inserted);
    }
    characters.into_iter().collect()
}

/// chrono has no `24:00:00`, and reads a second of 60 as a leap second.
fn assert_agrees(ours: Option<NaiveDateTime>, chronos: Option<NaiveDateTime>, text: &str) {
    if let Some(ours) = ours
        && let Some(chronos) = chronos.filter(|time| time.nanosecond() < 1_000_000_000)
    {
        assert_eq!(ours, chronos, "{text:?}");
    }
}

#[test]
fn patterns_write_and_read_as_chrono_does() {
    for_each_round(|random| {
        let time = random_time(random).trunc_subsecs(3);
        let spelling = SPELLINGS.choose(random).unwrap();
        let expected = time.format(spelling.chrono).to_string();
        for dialect in DIALECTS {
            let pattern = DatePattern::in_dialect(spelling.java, dialect).unwrap();
            let mut written = String::new();
            pattern.format(time, 0, &mut written);
            assert_eq!(written, expected, "{dialect:?}");
            assert_eq!(pattern.parse(&written), Some(time), "{dialect:?} {written:?}");
        }

        let text = damaged(&expected, random);
        let ours = DatePattern::in_dialect(spelling.java, Dialect::DateTimeFormatter).unwrap().parse(&text);
        let chronos = NaiveDateTime::parse_from_str(&text, spelling.chrono).ok();
        assert_agrees(ours, chronos, &text);
        let is_midnight = ours.is_some_and(|time| time.num_seconds_from_midnight() == 0);
        assert!(ours.is_none() || chronos.is_some() || is_midnight, "only we read {text:?}");
    });
}

#[test]
fn no_pattern_and_no_text_causes_a_panic() {
    let alphabet: Vec<char> = "yuYMLdDHkhKmsSaEQwXxZ--::  '[]é".chars().collect();
    let mut texts_read = 0;
    for_each_round(|random| {
        let mut source = String::new();
        for _ in 0..random.random_range(0..6) {
            let count = *[1, 1, 2, 2, 3, 4, 5, 9, 10].choose(random).unwrap();
            source.extend(std::iter::repeat_n(alphabet.choose(random).unwrap(), count));
        }
        let Ok(pattern) = DatePattern::in_dialect(&source, *DIALECTS.choose(random).unwrap()) else { return };
        let times = [random_time(random), random_time(random), NaiveDateTime::MIN, NaiveDateTime::MAX];
        let mut text = String::new();
        pattern.format(*times.choose(random).unwrap(), random.random_range(-64_800..=64_800), &mut text);
        let nines = text.replace(|digit: char| digit.is_ascii_digit(), "99999");
        for text in [damaged(&text, random), nines, text] {
            texts_read += usize::from(pattern.parse(&text).is_some());
        }
    });
    assert!(texts_read > 0);
}

#[test]
fn casts_read_what_chrono_writes() {
    let conversion = Conversion::strict(&"Europe/Berlin".into());
    let instant = DataType::Timestamp(TimeUnit::Microsecond, Some(conversion.zone.clone()));
    for_each_round(|random| {
        let time = random_time(random);
        let format = ["%Y-%m-%d %H:%M:%S%.9f", "%Y-%-m-%-d %-H:%-M:%-S%.f"].choose(random).unwrap();
        let text = time.format(format).to_string();
        assert_eq!(parse::timestamp(&text), Some((time, None)), "{text:?}");
        assert_eq!(parse::sql_timestamp(&text), Some(time), "{text:?}");
        assert_eq!(parse::sql_date(&text), Some(time.date()), "{text:?}");

        let offset = FixedOffset::east_opt(random.random_range(-1_080..=1_080) * 60).unwrap();
        let zoned = time.and_local_timezone(offset).unwrap();
        let column: ArrayRef = Arc::new(StringViewArray::from(vec![zoned.to_rfc3339()]));
        let cast = conversion.apply(&column, &instant).unwrap();
        assert_eq!(
            cast.as_primitive::<TimestampMicrosecondType>().value(0),
            zoned.timestamp_micros(),
            "{zoned}"
        );
    });
}

#[test]
fn casts_of_damaged_text_agree_with_chrono_or_give_null() {
    let conversion =
        Conversion { on_failure: OnFailure::Null, ..Conversion::strict(&"America/New_York".into()) };
    let types = [
        DataType::Date32,
        DataType::Time32(TimeUnit::Millisecond),
        DataType::Time64(TimeUnit::Nanosecond),
        DataType::Timestamp(TimeUnit::Millisecond, None),
        DataType::Timestamp(TimeUnit::Nanosecond, Some(conversion.zone.clone())),
    ];
    for_each_round(|random| {
        let formats = ["%F", "%T%.3f", "%F %T", "%F %T%.6f", "%FT%T%.9f+05:30"];
        let text = random_time(random).format(formats.choose(random).unwrap()).to_string();
        let text = damaged(&text, random);
        let chronos = NaiveDateTime::parse_from_str(&text, "%F %T%.f").ok();
        assert_agrees(parse::timestamp(&text).map(|(time, _)| time), chronos, &text);
        assert_agrees(parse::sql_timestamp(&text), chronos, &text);
        if !text.contains(' ') {
            let chronos = NaiveDate::parse_from_str(&text, "%F").ok();
            assert_agrees(parse::sql_date(&text).map(Into::into), chronos.map(Into::into), &text);
        }

        let to = types.choose(random).unwrap();
        let column: ArrayRef = Arc::new(StringViewArray::from(vec![text]));
        assert_eq!(conversion.apply(&column, to).unwrap().data_type(), to);
    });
}

#[test]
fn a_damaged_zone_is_refused_or_lies_within_a_day_of_utc() {
    for_each_round(|random| {
        let names = ["GMT+8", "UTC-05:30", "+0100", "PST", "Asia/Tokyo"];
        let name = damaged(names.choose(random).unwrap(), random);
        if let Ok(mut zone) = Zone::new(&name) {
            let second = random_time(random).and_utc().timestamp();
            assert!(zone.later_offset_of_local(second).abs() < 86_400, "{name:?}");
        }
    });
}

//! Holds the parsers of numbers to the standard library, and those of dates and times to `chrono`.

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use rand::prelude::*;

use super::column::Spelling;
use super::datetime::{self, Order, Zone};
use super::guess::InferredType;
use super::number::{self, Separator};
use crate::format::seeded::{mutate, pick, rounds, text_of};

const DIGITS: [&str; 8] = ["0", "1", "4", "5", "9", "99999999", "00000000", "922337203685477580"];

fn number_text(rng: &mut StdRng) -> Vec<u8> {
    let mut text = pick(rng, &["", "", "-", "+"]).to_owned() + &text_of(rng, &DIGITS, 4);
    if rng.random() {
        text = format!("{text}.{}", text_of(rng, &DIGITS, 4));
    }
    if rng.random_ratio(1, 4) {
        text = format!("{text}{}{}", pick(rng, &["e", "E", "e-", "E+"]), text_of(rng, &DIGITS[..6], 3));
    }
    if rng.random_ratio(1, 30) {
        text = pick(rng, &["NaN", "inf", "-Infinity"]).to_owned();
    }
    let mut text = text.into_bytes();
    if rng.random_ratio(1, 3) {
        mutate(rng, &mut text, b"0189.,eE+- '");
    }
    text
}

/// A number without an exponent, times ten to the `scale` and rounded half up, by moving its point in the text.
fn unscaled(text: &str, scale: usize) -> Option<i128> {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let fraction = format!("{fraction}{}", "0".repeat(scale + 1));
    let truncated: i128 = format!("0{whole}{}", &fraction[..scale]).parse().ok()?;
    let rounded = truncated.checked_add(i128::from(fraction.as_bytes()[scale] >= b'5'))?;
    Some(if text.starts_with('-') { -rounded } else { rounded })
}

#[test]
fn numbers_are_those_of_the_standard_library() {
    let spelling = Spelling::standard(Zone::named("UTC").unwrap());
    rounds(10_000, |rng| {
        let bytes = number_text(rng);
        let scale: u8 = pick(rng, &[0, 2, 18]);
        let integer = number::integer(&bytes, Separator::Point);
        let double = number::float::<f64>(&bytes, Separator::Point);
        let decimal = number::decimal(&bytes, 38, scale as i8, Separator::Point);
        let guess = InferredType::of(&bytes, &Spelling { separator: Separator::Either, ..spelling.clone() });
        let text = String::from_utf8_lossy(&bytes);

        if let Ok(expected) = text.parse::<i64>() {
            assert_eq!(integer, Some(expected), "{text}");
            assert_eq!(
                guess,
                if number::is_code(&bytes) { InferredType::Text } else { InferredType::Integer },
                "{text}"
            );
        }
        let after_delimiter = [&b"87654321,"[..], &bytes[..]].concat();
        if let Some(short) = number::digits_at(&after_delimiter, 9..after_delimiter.len()) {
            assert_eq!(text.parse::<i64>(), Ok(short), "{text}");
        }
        let Ok(expected) = text.parse::<f64>() else {
            assert!(integer.is_none() && double.is_none() && decimal.is_none(), "{text}");
            return;
        };
        if expected.is_nan() {
            assert!(double.is_some_and(f64::is_nan), "{text}");
            return;
        }
        assert_eq!(double.map(f64::to_bits), Some(expected.to_bits()), "{text}");
        assert_eq!(number::float::<f32>(&bytes, Separator::Point), text.parse::<f32>().ok(), "{text}");
        assert_eq!(
            number::float::<f64>(text.replace('.', ",").as_bytes(), Separator::Comma),
            double,
            "{text}"
        );
        assert!(integer.is_none_or(|integer| integer as f64 == expected), "{text}");
        if !text.contains(char::is_alphabetic) {
            let exact = unscaled(&text, scale.into()).filter(|value| value.unsigned_abs() < 10_u128.pow(38));
            assert_eq!(decimal, exact, "{text}");
        } else if let Some(decimal) = decimal {
            let scaled = expected * 10_f64.powi(scale.into());
            assert!((decimal as f64 - scaled).abs() <= 0.5 + scaled.abs() * 1e-14, "{text}");
        }
    });
}

/// What `chrono` reads under a pattern, in UTC.
fn chrono_time(text: &str, pattern: &str) -> Option<NaiveDateTime> {
    if pattern.ends_with('z') {
        return DateTime::parse_from_str(text, pattern).ok().map(|time| time.naive_utc());
    }
    if pattern.contains("%M") {
        return NaiveDateTime::parse_from_str(text, pattern).ok();
    }
    NaiveDate::parse_from_str(text, pattern).ok()?.and_hms_opt(0, 0, 0)
}

#[test]
fn dates_and_times_are_those_of_chrono() {
    let patterns = [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y-%m-%d %H:%M",
        "%Y-%m-%d %H:%M:%S%.f",
        "%Y-%m-%dT%H:%M:%S%.f%:z",
        "%Y-%m-%d %H:%M:%S%z",
        "%d.%m.%Y %H:%M:%S",
        "%d/%m/%Y",
        "%m/%d/%Y %I:%M %p",
        "%d %b %Y",
        "%B %d, %Y",
    ];
    rounds(5000, |rng| {
        let pattern = pick(rng, &patterns);
        let is_far = pattern.starts_with("%Y-") && rng.random_ratio(1, 5);
        let seconds: i64 = match is_far {
            true => rng.random_range(-8_000_000_000_000..8_000_000_000_000),
            false => rng.random_range(-60_000_000_000..250_000_000_000),
        };
        let nanos = rng.random_range(0..1_000_000_000_u32);
        let nanos = pick(rng, &[0, nanos, nanos / 1_000_000 * 1_000_000]);
        let offset = FixedOffset::east_opt(rng.random_range(-56..=56_i32) * 900).unwrap();
        let time = DateTime::from_timestamp(seconds, nanos).unwrap().with_timezone(&offset);
        let mut bytes = time.format(pattern).to_string().into_bytes();
        let is_mutated = rng.random_ratio(2, 3);
        if is_mutated {
            mutate(rng, &mut bytes, b"0123456789012-/.: TZ+apm");
        }
        let order = if pattern.starts_with("%m") { Order::MonthFirst } else { Order::DayFirst };
        let stamp = datetime::stamp(&bytes, Some(order));
        let text = String::from_utf8_lossy(&bytes);
        let (Ok(stamp), Some(expected)) = (stamp, chrono_time(&text, pattern)) else {
            assert!(is_mutated, "{text}");
            return;
        };
        assert_eq!(stamp.seconds - stamp.offset.unwrap_or(0), expected.and_utc().timestamp(), "{text}");
        assert_eq!(stamp.nanos, expected.nanosecond(), "{text}");
    });
}

#[test]
fn times_of_day_are_those_of_chrono() {
    rounds(3000, |rng| {
        let pattern = pick(rng, &["%H:%M", "%H:%M:%S%.f", "%I:%M:%S %p"]);
        let seconds = rng.random_range(0..86_400);
        let time = NaiveTime::from_num_seconds_from_midnight_opt(seconds, rng.random_range(0..1_000_000_000));
        let mut bytes = time.unwrap().format(pattern).to_string().into_bytes();
        let is_mutated: bool = rng.random();
        if is_mutated {
            mutate(rng, &mut bytes, b"0123456789:., apm");
        }
        let text = String::from_utf8_lossy(&bytes);
        let (Some(nanos), Ok(expected)) = (datetime::time(&bytes), NaiveTime::parse_from_str(&text, pattern))
        else {
            assert!(is_mutated, "{text}");
            return;
        };
        assert_eq!((expected - NaiveTime::MIN).num_nanoseconds(), Some(nanos), "{text}");
    });
}

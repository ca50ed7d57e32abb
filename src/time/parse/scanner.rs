//! The scanner that every parser of dates and times is built on, and the fields that they all spell alike.

use std::ops::RangeInclusive;

use crate::time::units::SECONDS_PER_HOUR;

/// The English names of the months. The first three letters of each are its short name.
pub const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

/// The decimals of a second that nanoseconds hold.
pub(super) const MAX_FRACTION_DIGITS: usize = 9;

/// The most hours that an offset from UTC may have, as in Java.
const MAX_OFFSET_HOURS: u32 = 18;

/// Consumes ASCII tokens from the front of a string. A method that fails may have consumed some input.
pub(super) struct DateTimeScanner<'a> {
    rest: &'a [u8],
}

impl<'a> DateTimeScanner<'a> {
    #[inline]
    pub fn new(text: &'a [u8]) -> Self {
        Self { rest: text }
    }

    /// The input that has not been consumed.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline]
    pub fn is_at_end(&self) -> bool {
        self.rest.is_empty()
    }

    #[inline]
    fn take(&mut self, length: usize) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    /// Consumes the longest run of bytes that meet `predicate`, which may be empty.
    #[inline]
    pub fn take_while(&mut self, predicate: impl Fn(&u8) -> bool) -> &'a [u8] {
        self.take(self.rest.iter().take_while(|byte| predicate(byte)).count())
    }

    /// Consumes the next byte if it is one of `choices`.
    #[inline]
    pub fn take_one_of(&mut self, choices: &[u8]) -> Option<u8> {
        let (first, rest) = self.rest.split_first()?;
        if !choices.contains(first) {
            return None;
        }
        self.rest = rest;
        Some(*first)
    }

    /// Consumes `word`, in any case, and returns whether it was there.
    pub fn take_word(&mut self, word: &[u8]) -> bool {
        let is_next = self.rest.get(..word.len()).is_some_and(|next| next.eq_ignore_ascii_case(word));
        if is_next {
            self.take(word.len());
        }
        is_next
    }

    /// Consumes a sign, and returns it as 1 or -1.
    #[inline]
    pub fn take_sign(&mut self) -> Option<i32> {
        Some(if self.take_one_of(b"+-")? == b'-' { -1 } else { 1 })
    }

    /// Consumes the digits that come next, but no more than `max_digits`.
    #[inline]
    pub fn take_digits(&mut self, max_digits: usize) -> &'a [u8] {
        self.take(self.rest.iter().take(max_digits).take_while(|byte| byte.is_ascii_digit()).count())
    }

    /// Consumes a number with `width` digits, which must be at most 9. Any further digits stay in the input.
    #[inline]
    pub fn take_number(&mut self, width: RangeInclusive<usize>) -> Option<u32> {
        let digits = self.take_digits(*width.end());
        if digits.len() < *width.start() {
            return None;
        }
        Some(digits_value(digits))
    }

    /// Consumes a word that is the full or short name of a month, in any case. January is 1.
    pub fn take_month_name(&mut self) -> Option<u32> {
        let word = self.take_while(u8::is_ascii_alphabetic);
        let is_spelt = |name: &str| word.eq_ignore_ascii_case(name.as_bytes());
        let index = MONTH_NAMES.iter().position(|name| is_spelt(&name[..3]) || is_spelt(name))?;
        Some(index as u32 + 1)
    }
}

/// The value of at most 9 ASCII digits.
#[inline]
pub(super) fn digits_value(digits: &[u8]) -> u32 {
    digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0'))
}

/// The nanoseconds that the decimals of a second stand for. Those past the ninth are cut off.
#[inline]
pub(super) fn fraction_nanos(digits: &[u8]) -> u32 {
    let length = digits.len().min(MAX_FRACTION_DIGITS);
    digits_value(&digits[..length]) * 10_u32.pow((MAX_FRACTION_DIGITS - length) as u32)
}

/// The seconds from midnight to a time of day. The caller checks the hour, since only some allow 24.
#[inline]
pub(super) fn seconds_of_day(hour: u32, minute: u32, second: u32) -> Option<i64> {
    if minute >= 60 || second >= 60 {
        return None;
    }
    Some(i64::from(hour) * SECONDS_PER_HOUR + i64::from(minute * 60 + second))
}

/// The seconds east of UTC of an offset with these parts, if they are in range.
pub(super) fn offset_seconds(sign: i32, hours: u32, minutes: u32) -> Option<i32> {
    if hours > MAX_OFFSET_HOURS {
        return None;
    }
    Some(sign * seconds_of_day(hours, minutes, 0)? as i32)
}

//! Reads values in PostgreSQL's binary form. Each function returns `None` for a value that is malformed, infinite, not
//! a number or out of range.

use super::kind::{EPOCH_DAYS, EPOCH_MICROS};

/// The signs of a `numeric`. Any other marks a NaN or an infinity.
pub(super) const POSITIVE_SIGN: i16 = 0;
pub(super) const NEGATIVE_SIGN: i16 = 0x4000;
/// A `numeric` is stored in groups of this many decimal digits.
pub(super) const GROUP_DIGITS: i32 = 4;

const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// A number times a power of ten, rounded half away from zero to an integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ScaledNumber {
    pub value: i128,
    pub was_rounded: bool,
}

pub(super) fn integer(bytes: &[u8]) -> Option<i64> {
    match bytes.len() {
        2 => Some(i16::from_be_bytes(bytes.try_into().ok()?).into()),
        4 => Some(i32::from_be_bytes(bytes.try_into().ok()?).into()),
        _ => Some(i64::from_be_bytes(bytes.try_into().ok()?)),
    }
}

pub(super) fn float(bytes: &[u8]) -> Option<f64> {
    match bytes.try_into() {
        Ok(single) => Some(f32::from_be_bytes(single).into()),
        Err(_) => Some(f64::from_be_bytes(bytes.try_into().ok()?)),
    }
}

/// A `numeric` with `scale` digits after the point. It is stored as its number of groups, the power of 10,000 of the
/// first, its sign, its own scale, and the groups.
pub(super) fn decimal(bytes: &[u8], scale: i8) -> Option<ScaledNumber> {
    let (words, _) = bytes.as_chunks::<2>();
    let [_, weight, sign, _, groups @ ..] = words else { return None };
    let mut number = ScaledNumber { value: 0, was_rounded: false };
    let mut exponent = i32::from(i16::from_be_bytes(*weight)) * GROUP_DIGITS + i32::from(scale);
    for group in groups {
        let group = i32::from(i16::from_be_bytes(*group));
        if exponent >= 0 {
            let power = POWERS_OF_TEN.get(exponent as usize)?;
            number.value = number.value.checked_add(power.checked_mul(group.into())?)?;
        } else {
            let divisor = 10_i32.pow((-exponent).min(GROUP_DIGITS + 1) as u32);
            number.value = number.value.checked_add(((group + divisor / 2) / divisor).into())?;
            number.was_rounded |= group % divisor != 0;
        }
        exponent -= GROUP_DIGITS;
    }
    match i16::from_be_bytes(*sign) {
        POSITIVE_SIGN => Some(number),
        NEGATIVE_SIGN => Some(ScaledNumber { value: -number.value, ..number }),
        _ => None,
    }
}

/// The days from 1970.
pub(super) fn date(bytes: &[u8]) -> Option<i32> {
    let days = i32::from_be_bytes(bytes.try_into().ok()?);
    if days == i32::MIN { None } else { days.checked_add(EPOCH_DAYS) }
}

/// The microseconds from 1970.
pub(super) fn timestamp(bytes: &[u8]) -> Option<i64> {
    integer(bytes).filter(|micros| *micros != i64::MIN)?.checked_add(EPOCH_MICROS)
}

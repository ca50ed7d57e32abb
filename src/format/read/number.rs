//! Reads numbers, booleans and the words for null from text.

/// What stands between a number's whole part and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Separator {
    Point,
    Comma,
    /// A semicolon file whose sample did not tell.
    Either,
}

impl Separator {
    fn is(self, byte: u8) -> bool {
        (byte == b'.' && self != Self::Comma) || (byte == b',' && self != Self::Point)
    }
}

/// Whether trimmed text means null in a column that is not `STRING`.
pub fn is_null(text: &[u8]) -> bool {
    text.is_empty() || [&b"NA"[..], b"N/A", b"NULL"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

pub fn boolean(text: &[u8]) -> Option<bool> {
    let among = |words: [&[u8]; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    if among([b"true", b"t", b"yes", b"y", b"1"]) {
        return Some(true);
    }
    among([b"false", b"f", b"no", b"n", b"0"]).then_some(false)
}

/// Whether a number is written as a code that would not survive as one: with a leading zero, or as a telephone
/// number such as `+4722334455`.
#[inline]
pub fn is_code(text: &[u8]) -> bool {
    match text {
        [b'0', b'0'..=b'9', ..] | [b'-' | b'+', b'0', b'0'..=b'9', ..] => true,
        [b'+', digits @ ..] => digits.len() >= 10 && digits.iter().all(u8::is_ascii_digit),
        _ => false,
    }
}

/// Whether a number is digits on both sides of an `E`, as in `7E5`. Programs that write a capital `E` add a point
/// or a sign, so this is more often a product code.
#[inline]
pub fn is_exponent_code(text: &[u8]) -> bool {
    text.contains(&b'E') && text.iter().all(|byte| byte.is_ascii_digit() || *byte == b'E')
}

/// Whether it is a number without a fraction.
pub fn is_whole(text: &[u8], separator: Separator) -> bool {
    scaled(text, 0, separator).is_some_and(|(_, exact)| exact)
}

/// Whether it is negative, and the text after its sign.
#[inline]
pub fn signed(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

/// The value of 1 to 18 digits.
#[inline]
pub fn digits(text: &[u8]) -> Option<i64> {
    if text.is_empty() || text.len() > 18 {
        return None;
    }
    text.iter().try_fold(0, |value, byte| byte.is_ascii_digit().then(|| value * 10 + i64::from(byte - b'0')))
}

/// The value of 1 to 8 digits that are not at the very start of a text. No branch depends on how many they are.
#[inline]
pub fn digits_at(text: &[u8], place: std::ops::Range<usize>) -> Option<i64> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let others = 8_usize.checked_sub(place.len()).filter(|others| *others < 8)?;
    let word = u64::from_le_bytes(*text.get(..place.end)?.last_chunk()?);
    let word = (word ^ (ONES * 0x30)) & u64::MAX << (8 * others);
    if (word | word.wrapping_add(ONES * 0x76)) & (ONES * 0x80) != 0 {
        return None;
    }
    // Neighbours are joined into pairs, fours and then all eight.
    let pairs = (word * 10 + (word >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some(((fours & 0xffff) * 10_000 + (fours >> 32)) as i64)
}

/// A whole number, which may be spelt `3.0` or `1e3`.
#[inline]
pub fn integer(text: &[u8], separator: Separator) -> Option<i64> {
    let (negative, rest) = signed(text);
    match digits(rest) {
        Some(value) => Some(if negative { -value } else { value }),
        None => scaled(text, 0, separator).filter(|(_, exact)| *exact)?.0.try_into().ok(),
    }
}

#[inline]
pub fn float<T: lexical_core::FromLexical>(text: &[u8], separator: Separator) -> Option<T> {
    if separator == Separator::Point {
        return lexical_core::parse(text).ok();
    }
    match text.iter().position(|byte| matches!(byte, b'.' | b',')) {
        Some(at) if !separator.is(text[at]) => None,
        Some(at) if text[at] == b',' => {
            let (mut short, mut long) = ([0; 40], Vec::new());
            let copy = short.get_mut(..text.len()).unwrap_or_else(|| {
                long.resize(text.len(), 0);
                &mut long
            });
            copy.copy_from_slice(text);
            copy[at] = b'.';
            lexical_core::parse(copy).ok()
        }
        _ => lexical_core::parse(text).ok(),
    }
}

/// The plain spelling of a number with a typeset minus, or with thousands separators. The latter must have a
/// fraction too, since `1,250` alone reads two ways.
pub fn plain(text: &[u8], separator: Separator) -> Option<Vec<u8>> {
    let text = str::from_utf8(text).ok()?;
    let (sign, text) = text.strip_prefix(['-', '−']).map_or(("", text), |rest| ("-", rest));
    let point = text.bytes().rposition(|byte| separator.is(byte));
    let (whole, fraction) = text.split_at(point.unwrap_or(text.len()));
    let is_mark = |mark: &char| ",. '\u{a0}\u{202f}".contains(*mark) && !fraction.starts_with(*mark);
    let Some(mark) = whole.chars().find(is_mark) else { return Some([sign, text].concat().into()) };
    let mut groups = whole.split(mark);
    let is_grouped =
        groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'))
            && groups.all(|group| group.len() == 3);
    (is_grouped && fraction.len() > 1).then(|| [sign, &whole.replace(mark, ""), fraction].concat().into())
}

/// The unscaled value, rounded half up as in Flink.
pub fn decimal(text: &[u8], precision: u8, scale: i8, separator: Separator) -> Option<i128> {
    let (value, _) = scaled(text, scale, separator)?;
    (value.unsigned_abs() < 10u128.checked_pow(precision.into())?).then_some(value)
}

/// The number times ten to the `scale`, and whether that took no rounding.
fn scaled(text: &[u8], scale: i8, separator: Separator) -> Option<(i128, bool)> {
    let (negative, text) = signed(text);
    let (mantissa, exponent) = match text.iter().position(|byte| matches!(byte, b'e' | b'E')) {
        Some(at) => {
            let (below, exponent) = signed(&text[at + 1..]);
            (&text[..at], digits(exponent)? * if below { -1 } else { 1 })
        }
        None => (text, 0),
    };
    let (whole, fraction) = match mantissa.iter().position(|byte| separator.is(*byte)) {
        Some(at) => (&mantissa[..at], &mantissa[at + 1..]),
        None => (mantissa, &[][..]),
    };
    let count = (whole.len() + fraction.len()) as i64;
    let kept = whole.len() as i64 + exponent + i64::from(scale);
    let (mut value, mut exact, mut round_up) = (0i128, true, false);
    for (place, byte) in (0..).zip(whole.iter().chain(fraction)) {
        let digit = byte.is_ascii_digit().then(|| byte - b'0')?;
        if place < kept {
            value = value.checked_mul(10)?.checked_add(digit.into())?;
        } else {
            exact &= digit == 0;
            round_up |= place == kept && digit >= 5;
        }
    }
    if kept > count && value != 0 {
        value = value.checked_mul(10i128.checked_pow((kept - count).try_into().ok()?)?)?;
    }
    value = value.checked_add(round_up.into())?;
    (count > 0).then_some((if negative { -value } else { value }, exact))
}

#[cfg(test)]
mod tests {
    use super::Separator::*;
    use super::*;

    #[test]
    fn digits_in_one_word_are_those_read_one_by_one() {
        for (length, at) in (0..10).flat_map(|length| (0..18).map(move |at| (length, at))) {
            for byte in 0..=u8::MAX {
                let mut text = *b"987654320990817263";
                text[at] = byte;
                assert_eq!(
                    digits_at(&text, 8..8 + length),
                    digits(&text[8..8 + length]).filter(|_| length <= 8)
                );
            }
        }
        assert_eq!(digits_at(b"12,345678", 0..2), None);
    }

    #[test]
    fn integers_are_whole_and_in_range() {
        for (text, value) in [("+7", 7), ("3.00", 3), ("1e3", 1000), ("-9223372036854775808", i64::MIN)] {
            assert_eq!(integer(text.as_bytes(), Point), Some(value), "{text}");
        }
        for text in ["", "-", ".", "3.5", "1,000", "9223372036854775808", "1e999999999999", "0x10"] {
            assert_eq!(integer(text.as_bytes(), Point), None, "{text}");
        }
    }

    #[test]
    fn decimals_round_half_up_within_their_precision() {
        assert_eq!(decimal(b"-1.005", 4, 2, Point), Some(-101));
        assert_eq!(decimal(b"12,5e-1", 4, 2, Comma), Some(125));
        assert_eq!(decimal(b"99.995", 4, 2, Point), None);
    }

    #[test]
    fn thousands_separators_need_a_fraction() {
        let read = |text: &str, separator| float::<f64>(&plain(text.as_bytes(), separator)?, separator);
        for (text, separator) in
            [("−1,250.75", Point), ("-1.250,75", Comma), ("-1 250,75", Either), ("−1250.75", Point)]
        {
            assert_eq!(read(text, separator), Some(-1250.75), "{text}");
        }
        for (text, separator) in [
            ("1,250", Point),
            ("1.250", Comma),
            ("12,50.1", Point),
            ("1.250.750", Either),
            ("0,250.1", Point),
        ] {
            assert_eq!(read(text, separator), None, "{text}");
        }
    }

    #[test]
    fn a_point_is_refused_among_decimal_commas() {
        assert_eq!(float(b"-0,25", Comma), Some(-0.25));
        assert_eq!(float::<f64>(b"1.234", Comma), None);
        assert_eq!(float::<f64>(b"1.234,5", Either), None);
    }
}

//! Time zones: parsing their names, and converting between instants and local times.
//!
//! Times here are seconds from the epoch, and offsets are seconds east of UTC.

use std::borrow::Cow;

use arrow::array::timezone::Tz;
use chrono::{DateTime, Offset, TimeZone as _};

use super::units::SECONDS_PER_DAY;
use crate::{Error, Result};

/// A region of the time zone database, or a fixed offset from UTC.
#[derive(Clone, Copy, Debug)]
pub struct TimeZone {
    /// `None` for UTC, which needs no look-up.
    rules: Option<Tz>,
}

impl TimeZone {
    pub const UTC: Self = Self { rules: None };

    /// Parses the name of a zone. `syntax` says which spellings are accepted.
    pub fn parse(name: &str, syntax: ZoneSyntax) -> Result<Self> {
        let arrow_name = syntax.arrow_name(name);
        if matches!(&*arrow_name, "UTC" | "+00:00") {
            return Ok(Self::UTC);
        }
        match arrow_name.parse() {
            Ok(rules) => Ok(Self { rules: Some(rules) }),
            Err(error) if syntax == ZoneSyntax::Arrow => Err(error.into()),
            Err(_) => Err(Error::invalid(format!("unknown time zone '{name}'"))
                .help("write a region such as 'Europe/Berlin', or an offset such as 'GMT+08:00'")),
        }
    }

    pub fn is_utc(self) -> bool {
        self.rules.is_none()
    }

    /// The zone's offset at `instant`. Except in UTC, an instant outside the calendar's range has none.
    #[inline]
    pub fn offset_at(self, instant: i64) -> Option<i64> {
        let Some(rules) = self.rules else { return Some(0) };
        let utc = DateTime::from_timestamp(instant, 0)?.naive_utc();
        Some(rules.offset_from_utc_datetime(&utc).fix().local_minus_utc().into())
    }

    /// What the zone's wall clock shows at `instant`.
    #[inline]
    pub fn to_local(self, instant: i64) -> Option<i64> {
        instant.checked_add(self.offset_at(instant)?)
    }

    /// The instant at which the zone's wall clock shows `local`. See [`offset_of_local_time`] for the local times
    /// that a clock change skips or repeats.
    #[inline]
    pub fn to_utc(self, local: i64) -> Option<i64> {
        Some(local - offset_of_local_time(local, |instant| self.offset_at(instant))?)
    }
}

/// The offset in force when the wall clock shows `local`, given a zone's offset at any instant.
///
/// As in Java, a local time that a clock change skips or repeats takes the offset from before the change.
#[inline]
pub(super) fn offset_of_local_time(local: i64, mut offset_at: impl FnMut(i64) -> Option<i64>) -> Option<i64> {
    let before = offset_at(local.saturating_sub(SECONDS_PER_DAY))?;
    let after = offset_at(local.saturating_sub(before))?;
    let is_past_change = after != before && offset_at(local.saturating_sub(after))? == after;
    Some(if is_past_change { after } else { before })
}

/// The spellings of a zone's name that a caller of [`TimeZone::parse`] accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ZoneSyntax {
    /// As in an Arrow timestamp type: a region such as `Europe/Berlin`, or an offset such as `+08:00`.
    Arrow,
    /// As in the setting `table.local-time-zone`: Arrow's spellings, and an offset after `GMT` or `UTC`, which is
    /// how Flink writes one.
    Setting,
    /// As in the arguments of SQL functions, which follow Java: also `Z`, short offsets such as `GMT+8`, and
    /// three-letter IDs such as `PST`.
    Java,
}

impl ZoneSyntax {
    /// Respells `name` as Arrow reads it. This does not check that the zone exists.
    pub fn arrow_name(self, name: &str) -> Cow<'_, str> {
        match self {
            Self::Arrow => name.into(),
            Self::Setting => signed_offset(name).unwrap_or(name).into(),
            Self::Java => {
                if let Some((_, region)) = JAVA_ZONE_IDS.iter().find(|(id, _)| *id == name) {
                    return Cow::Borrowed(region);
                }
                match signed_offset(name).and_then(padded_offset) {
                    Some(offset) => offset.into(),
                    None => name.into(),
                }
            }
        }
    }
}

/// If `name` is a fixed offset such as `GMT+8` or `-05:30`, the part from the sign on.
fn signed_offset(name: &str) -> Option<&str> {
    let offset = name.strip_prefix("GMT").or(name.strip_prefix("UTC")).unwrap_or(name);
    if offset.starts_with(['+', '-']) { Some(offset) } else { None }
}

/// Respells an offset such as `+8`, `-5:30` or `+0530` as `+HH:MM`.
fn padded_offset(offset: &str) -> Option<String> {
    let (sign, digits) = offset.split_at(1);
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() > 2 => digits.split_at_checked(digits.len() - 2)?,
        None => (digits, "00"),
    };
    if hours.is_empty() {
        return None;
    }
    Some(format!("{sign}{hours:0>2}:{minutes}"))
}

/// Java's names for UTC, and its three-letter IDs that the time zone database lacks, each with Arrow's name.
const JAVA_ZONE_IDS: [(&str, &str); 28] = [
    ("GMT", "UTC"),
    ("Z", "UTC"),
    ("Etc/UTC", "UTC"),
    ("ACT", "Australia/Darwin"),
    ("AET", "Australia/Sydney"),
    ("AGT", "America/Argentina/Buenos_Aires"),
    ("ART", "Africa/Cairo"),
    ("AST", "America/Anchorage"),
    ("BET", "America/Sao_Paulo"),
    ("BST", "Asia/Dhaka"),
    ("CAT", "Africa/Harare"),
    ("CNT", "America/St_Johns"),
    ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"),
    ("EAT", "Africa/Addis_Ababa"),
    ("ECT", "Europe/Paris"),
    ("IET", "America/Indiana/Indianapolis"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("MIT", "Pacific/Apia"),
    ("NET", "Asia/Yerevan"),
    ("NST", "Pacific/Auckland"),
    ("PLT", "Asia/Karachi"),
    ("PNT", "America/Phoenix"),
    ("PRT", "America/Puerto_Rico"),
    ("PST", "America/Los_Angeles"),
    ("SST", "Pacific/Guadalcanal"),
    ("VST", "Asia/Ho_Chi_Minh"),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_syntax_accepts_its_own_spellings() {
        use ZoneSyntax::{Arrow, Java, Setting};
        for (name, hours, accepted_by) in [
            ("Asia/Tokyo", 9, &[Arrow, Setting, Java][..]),
            ("+08:00", 8, &[Arrow, Setting, Java]),
            ("GMT+08:00", 8, &[Setting, Java]),
            ("UTC-5", -5, &[Java]),
            ("JST", 9, &[Java]),
            ("Z", 0, &[Java]),
            ("Mars/Olympus", 0, &[]),
        ] {
            for syntax in [Arrow, Setting, Java] {
                let offset = TimeZone::parse(name, syntax).ok().and_then(|zone| zone.offset_at(0));
                let expected = if accepted_by.contains(&syntax) { Some(hours * 3_600) } else { None };
                assert_eq!(offset, expected, "{name} in {syntax:?}");
            }
        }
    }
}

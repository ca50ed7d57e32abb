//! The units of time that SQL names, as in `TIMESTAMPADD(HOUR, …)` and `FLOOR(… TO MONTH)`.

use crate::Result;
use crate::function::call::KernelCall;
use crate::function::definition::CallSite;
use crate::time::{NANOS_PER_DAY, NANOS_PER_SECOND, SECONDS_PER_HOUR};

pub const MONTHS_PER_CENTURY: i64 = 1_200;

/// The length of a unit of time. Months have no fixed length, so they do not convert to nanoseconds.
#[derive(Clone, Copy, PartialEq)]
pub enum Period {
    Months(i64),
    Nanos(i64),
}

impl Period {
    pub const WEEK: Self = Self::Nanos(7 * NANOS_PER_DAY);

    /// Accepts any case, plurals, and JDBC's prefix `SQL_TSI_`.
    fn from_name(name: &str) -> Option<Self> {
        Some(match name.to_uppercase().trim_start_matches("SQL_TSI_").trim_end_matches('S') {
            "MILLENNIUM" => Self::Months(10 * MONTHS_PER_CENTURY),
            "CENTURY" => Self::Months(MONTHS_PER_CENTURY),
            "DECADE" => Self::Months(120),
            "YEAR" => Self::Months(12),
            "QUARTER" => Self::Months(3),
            "MONTH" => Self::Months(1),
            "WEEK" => Self::WEEK,
            "DAY" => Self::Nanos(NANOS_PER_DAY),
            "HOUR" => Self::Nanos(SECONDS_PER_HOUR * NANOS_PER_SECOND),
            "MINUTE" => Self::Nanos(60 * NANOS_PER_SECOND),
            "SECOND" => Self::Nanos(NANOS_PER_SECOND),
            "MILLISECOND" => Self::Nanos(1_000_000),
            "MICROSECOND" => Self::Nanos(1_000),
            "NANOSECOND" => Self::Nanos(1),
            _ => return None,
        })
    }

    /// At planning: the unit that the argument at `position` names, which must be a literal.
    pub fn from_literal(site: &CallSite, position: usize) -> Result<Self> {
        let name = site.string_literal(position).unwrap_or("an expression");
        Self::from_name(name)
            .ok_or_else(|| site.invalid(format!("takes a unit from MILLENNIUM to NANOSECOND, not {name}")))
    }

    /// In a kernel: the unit that the argument at `position` names.
    pub fn from_arg(call: &KernelCall, position: usize) -> Result<Self> {
        Self::from_name(call.constant_string(position)?).ok_or_else(|| call.error("unknown unit of time"))
    }

    pub fn is_shorter_than_a_day(self) -> bool {
        matches!(self, Self::Nanos(nanos) if nanos < NANOS_PER_DAY)
    }
}

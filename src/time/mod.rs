//! Time as the whole engine sees it: watermarks, the processing-time clock, units, time zones and parsing.
//!
//! A *tick* is one step of an Arrow `TimeUnit`, so the raw value of a timestamp is a count of ticks from the epoch.
//! An *instant* is counted in UTC. A *local time* is what the wall clock of a zone shows, counted as if it were UTC.

mod clock;
pub mod parse;
mod units;
mod watermark;
mod zone;
mod zone_cache;
mod zoned_clock;

pub use clock::{Millis, ProcessingClock};
pub use units::{
    NANOS_PER_DAY, NANOS_PER_SECOND, SECONDS_PER_DAY, SECONDS_PER_HOUR, nanos_per_tick, raw_ticks,
    ticks_per_second, timestamp_column,
};
pub use watermark::Watermark;
pub use zone::{TimeZone, ZoneSyntax};
pub use zone_cache::CachedZone;
pub use zoned_clock::ZonedClock;

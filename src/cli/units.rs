//! Formats quantities briefly, for people to read.

/// A number to about three digits, such as `950`, `12.3k` or `4.56M`.
pub fn format_compact(value: f64) -> String {
    const PREFIXES: [(f64, &str); 3] = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    // Each threshold is the least value that rounds up to the next power of ten.
    for (scale, prefix) in PREFIXES {
        if value >= scale * 0.9995 {
            let scaled = value / scale;
            let decimals = match scaled {
                99.95.. => 0,
                9.995.. => 1,
                _ => 2,
            };
            return format!("{scaled:.decimals$}{prefix}");
        }
    }
    if value >= 9.95 || value.fract() == 0.0 { format!("{value:.0}") } else { format!("{value:.1}") }
}

/// A duration in the largest unit of which it has at least two, such as `1.5 s` or `3 min`.
pub fn format_seconds(seconds: f64) -> String {
    const MINUTE: f64 = 60.0;
    const HOUR: f64 = 60.0 * MINUTE;
    const DAY: f64 = 24.0 * HOUR;
    let magnitude = seconds.abs();
    if magnitude < 10.0 && seconds.fract() != 0.0 {
        format!("{seconds:.1} s")
    } else if magnitude < 2.0 * MINUTE {
        format!("{seconds:.0} s")
    } else if magnitude < 2.0 * HOUR {
        format!("{:.0} min", seconds / MINUTE)
    } else if magnitude < 2.0 * DAY {
        format!("{:.0} h", seconds / HOUR)
    } else {
        format!("{:.0} days", seconds / DAY)
    }
}

pub fn millis_to_seconds(millis: i64) -> f64 {
    millis as f64 / 1e3
}

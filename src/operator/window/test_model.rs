//! A model of time windows for tests, which takes one row at a time.

use std::collections::BTreeMap;

use rand::prelude::*;

/// A row of the columns `k`, `v` and `ts`.
#[derive(Clone, Copy)]
pub struct WindowEvent {
    pub key: Option<i64>,
    pub value: i64,
    /// In milliseconds.
    pub time: i64,
}

/// Events around 1970 that are mostly in order, with some stragglers and some silences.
pub fn random_events(rng: &mut StdRng) -> Vec<WindowEvent> {
    let mut now = -25;
    let mut events = Vec::new();
    for _ in 0..70 {
        now += if rng.random_bool(0.05) { 30 } else { rng.random_range(0..3) };
        let lag = if rng.random_bool(0.25) { rng.random_range(0..20) } else { 0 };
        let key = if rng.random_bool(0.9) { Some(rng.random_range(0..3)) } else { None };
        events.push(WindowEvent { key, value: rng.random_range(0..9), time: now - lag });
    }
    events
}

/// The bounds of one window.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ModelWindow {
    pub start: i64,
    pub end: i64,
}

impl ModelWindow {
    fn is_open(self, watermark: i64) -> bool {
        self.end - 1 > watermark
    }
}

/// What the model makes of some events.
#[derive(Default)]
pub struct WindowedEvents {
    /// The events of each window. Those of one key are in arrival order.
    pub by_window: BTreeMap<ModelWindow, Vec<WindowEvent>>,
    pub late_rows: u64,
}

/// A kind of window, with lengths in milliseconds.
#[derive(Clone, Copy, Debug)]
pub enum ModelKind {
    /// Tumbling if the slide equals the size.
    Hop {
        size: i64,
        slide: i64,
        offset: i64,
    },
    Cumulate {
        size: i64,
        step: i64,
    },
    Session {
        gap: i64,
    },
}

/// A session of one key, and the indices of its events.
struct SessionOfEvents {
    key: Option<i64>,
    window: ModelWindow,
    event_indices: Vec<usize>,
}

impl ModelKind {
    pub const fn tumble(size: i64) -> Self {
        Self::Hop { size, slide: size, offset: 0 }
    }

    /// The call of the table function over `table`, whose key is `k` and whose time is `ts`.
    pub fn sql(self, table: &str) -> String {
        let interval = |millis: i64| format!("INTERVAL '{:.3}' SECOND", millis as f64 / 1000.0);
        match self {
            Self::Hop { size, slide, offset } if size == slide => {
                format!("TUMBLE(TABLE {table}, DESCRIPTOR(ts), {}, {})", interval(size), interval(offset))
            }
            Self::Hop { size, slide, offset } => {
                let lengths = [slide, size, offset].map(interval).join(", ");
                format!("HOP(TABLE {table}, DESCRIPTOR(ts), {lengths})")
            }
            Self::Cumulate { size, step } => {
                format!("CUMULATE(TABLE {table}, DESCRIPTOR(ts), {}, {})", interval(step), interval(size))
            }
            Self::Session { gap } => {
                format!("SESSION(TABLE {table} PARTITION BY k, DESCRIPTOR(ts), {})", interval(gap))
            }
        }
    }

    /// Assigns `events` to windows under a watermark with this delay. With no delay, no event is late.
    pub fn assign(self, events: &[WindowEvent], delay: Option<i64>) -> WindowedEvents {
        let watermarks = own_watermarks(events, delay);
        match self {
            Self::Hop { size, slide, offset } => assign_to_fixed_windows(events, &watermarks, |time| {
                let starts = (time - size + 1..=time).filter(|start| (start - offset) % slide == 0);
                starts.map(|start| ModelWindow { start, end: start + size }).collect()
            }),
            Self::Cumulate { size, step } => assign_to_fixed_windows(events, &watermarks, |time| {
                let start = time.div_euclid(size) * size;
                let ends = (time + 1..=start + size).filter(|end| end % step == 0);
                ends.map(|end| ModelWindow { start, end }).collect()
            }),
            Self::Session { gap } => assign_to_sessions(events, &watermarks, gap),
        }
    }
}

/// Each event's watermark, which follows from the events before it.
fn own_watermarks(events: &[WindowEvent], delay: Option<i64>) -> Vec<i64> {
    let mut watermark = i64::MIN;
    let mut watermarks = Vec::new();
    for event in events {
        watermarks.push(watermark);
        if let Some(delay) = delay {
            watermark = watermark.max(event.time - delay);
        }
    }
    watermarks
}

fn assign_to_fixed_windows(
    events: &[WindowEvent],
    watermarks: &[i64],
    windows_of: impl Fn(i64) -> Vec<ModelWindow>,
) -> WindowedEvents {
    let mut result = WindowedEvents::default();
    for (event, watermark) in events.iter().zip(watermarks) {
        let windows = windows_of(event.time);
        let open_windows: Vec<_> = windows.iter().filter(|window| window.is_open(*watermark)).collect();
        if !windows.is_empty() && open_windows.is_empty() {
            result.late_rows += 1;
        }
        for window in open_windows {
            result.by_window.entry(*window).or_default().push(*event);
        }
    }
    result
}

fn assign_to_sessions(events: &[WindowEvent], watermarks: &[i64], gap: i64) -> WindowedEvents {
    let mut result = WindowedEvents::default();
    let mut sessions: Vec<SessionOfEvents> = Vec::new();
    for (index, (event, watermark)) in events.iter().zip(watermarks).enumerate() {
        let event_window = ModelWindow { start: event.time, end: event.time + gap };
        let touches_event = |session: &mut SessionOfEvents| {
            session.key == event.key
                && session.window.start <= event_window.end
                && event_window.start <= session.window.end
                && session.window.is_open(*watermark)
        };
        let mut merged = SessionOfEvents { key: event.key, window: event_window, event_indices: vec![index] };
        for session in sessions.extract_if(.., touches_event) {
            merged.window.start = merged.window.start.min(session.window.start);
            merged.window.end = merged.window.end.max(session.window.end);
            merged.event_indices.extend(session.event_indices);
        }
        if merged.window.is_open(*watermark) {
            sessions.push(merged);
        } else {
            result.late_rows += 1;
        }
    }
    for mut session in sessions {
        session.event_indices.sort_unstable();
        let session_events = session.event_indices.iter().map(|index| events[*index]);
        result.by_window.entry(session.window).or_default().extend(session_events);
    }
    result
}

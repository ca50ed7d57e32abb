//! How the rows that wait for windows tell which ones they are in: by a tag in the column of the end.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{BoundColumns, WindowKind, WindowSpec};

/// What a tag means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TagLayout {
    /// It is the end of the row's one window.
    WindowEnd,
    /// It is a [`slice_tag`] or a [`window_tag`] among these overlapping windows.
    Sliced(WindowKind),
}

/// The tag of a row that is in every window that covers the slice with this end.
pub(super) fn slice_tag(end: i64) -> i64 {
    end * 2
}

/// The tag of a row that is in one window only, because it came too late for some of its others.
pub(super) fn window_tag(end: i64) -> i64 {
    end * 2 + 1
}

impl TagLayout {
    /// The layout that [`Labelling::Slices`](super::Labelling::Slices) gives.
    pub fn for_slices(kind: WindowKind) -> Self {
        match kind {
            WindowKind::Hop { .. } | WindowKind::Cumulate { .. } => Self::Sliced(kind),
            WindowKind::Tumble { .. } | WindowKind::Session { .. } => Self::WindowEnd,
        }
    }

    /// The smallest tag that a window which ends after `closed` can hold.
    pub(super) fn first_open_tag(self, closed: i64) -> i64 {
        match self {
            Self::Sliced(kind) if closed.unsigned_abs() < 1 << 61 => {
                window_tag(kind.start_of(kind.end_after(closed))) + 1
            }
            _ => closed.saturating_add(1),
        }
    }

    /// The largest tag that a window which ends by `end` can hold.
    pub(super) fn last_tag(self, end: i64) -> i64 {
        match self {
            Self::WindowEnd => end,
            Self::Sliced(_) => end.saturating_mul(2).saturating_add(1),
        }
    }

    /// The ends of a tag's first window after `closed`, and of its last.
    pub(super) fn open_ends(self, tag: i64, closed: i64) -> RangeInclusive<i64> {
        match self {
            Self::WindowEnd => tag.max(closed.saturating_add(1))..=tag,
            Self::Sliced(kind) => {
                let end = tag >> 1;
                let last = if tag == window_tag(end) { end } else { kind.last_end(end - 1) };
                kind.end_after(closed.clamp(end - 1, 1 << 61))..=last
            }
        }
    }
}

/// How the rows of an input tell their windows.
#[derive(Clone)]
pub struct WindowInput {
    /// The windows, and the column of tags. With none, all rows are one window that closes at the end.
    pub windows: Option<(Arc<WindowSpec>, usize)>,
    pub layout: TagLayout,
    /// The columns that get their window's bounds when it closes.
    pub bound_columns: BoundColumns,
    /// The columns by which rows were sent to this partition.
    pub key: Vec<usize>,
}

impl WindowInput {
    /// All rows are one window.
    pub fn global(key: Vec<usize>) -> Self {
        Self { windows: None, layout: TagLayout::WindowEnd, bound_columns: Vec::new(), key }
    }
}

//! Tags: how a row that waits for its windows to close records which windows it is in.
//!
//! A tag is a number in the row's `window_end` column. Where windows overlap, a row is stored once with the tag of
//! its *slice*, the interval around its time that no window's bound cuts. Checkpoints hold tags, so their encoding
//! must not change.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::kind::WindowKind;
use super::spec::{WindowBound, WindowSpec};

/// No window ends this far from 1970. A larger `closed` stands for the start or the end of time, on which the
/// arithmetic of windows would overflow.
const MAX_WINDOW_END: i64 = 1 << 61;

/// The tag of a row that is in every window that covers the slice with this end.
pub(super) fn slice_tag(slice_end: i64) -> i64 {
    slice_end * 2
}

/// The tag of a row that is in only one of its overlapping windows. A row that is late for some of its windows is
/// stored once with such a tag for each of the others.
pub(super) fn window_tag(window_end: i64) -> i64 {
    window_end * 2 + 1
}

/// What the tags of an input mean.
///
/// In the methods, `closed` is a time such that all windows that end by it have closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TagLayout {
    /// A tag is the end of the row's one window.
    WindowEnd,
    /// A tag is a `slice_tag` or a `window_tag` among these overlapping windows.
    Sliced(WindowKind),
}

impl TagLayout {
    /// The layout of the rows that an assigner emits in the mode `WindowAssignment::Slices`.
    pub fn for_slices(kind: WindowKind) -> Self {
        match kind {
            WindowKind::Hop { .. } | WindowKind::Cumulate { .. } => Self::Sliced(kind),
            WindowKind::Tumble { .. } | WindowKind::Session { .. } => Self::WindowEnd,
        }
    }

    /// The smallest tag that an open window can hold.
    pub(super) fn first_open_tag(self, closed: i64) -> i64 {
        match self {
            Self::Sliced(kind) if closed.unsigned_abs() < MAX_WINDOW_END as u64 => {
                let first_open_start = kind.window_start(kind.first_end_after(closed));
                window_tag(first_open_start) + 1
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

    /// The ends of the first open window and of the last window of a row with this tag. Empty if all have closed.
    pub(super) fn open_window_ends(self, tag: i64, closed: i64) -> RangeInclusive<i64> {
        match self {
            Self::WindowEnd => tag.max(closed.saturating_add(1))..=tag,
            Self::Sliced(kind) => {
                let tagged_end = tag >> 1;
                let first = kind.first_end_after(closed.clamp(tagged_end - 1, MAX_WINDOW_END));
                let last = if tag == window_tag(tagged_end) {
                    tagged_end
                } else {
                    kind.last_end_containing(tagged_end - 1)
                };
                first..=last
            }
        }
    }
}

/// The columns of a batch that hold a window's bounds: each column's index, and which bound it holds.
pub type BoundColumns = Vec<(usize, WindowBound)>;

/// Describes one input of a window operator: where its rows' tags are, and what they mean.
#[derive(Clone)]
pub struct WindowInput {
    /// `None` is the global window, which closes at the end of the input.
    windows: Option<TaggedWindows>,
    pub tag_layout: TagLayout,
    /// The columns that hold tags while a row waits, and get the real bounds when its window closes.
    pub bound_columns: BoundColumns,
    /// The columns by which rows were sent to this partition.
    pub partition_key: Vec<usize>,
}

/// The windows that the rows of an input are in, and the column that holds each row's tag.
#[derive(Clone)]
struct TaggedWindows {
    spec: Arc<WindowSpec>,
    tag_column: usize,
}

impl WindowInput {
    /// An input whose rows are all in one window, which closes at the end of the input.
    pub fn global(key: Vec<usize>) -> Self {
        Self {
            windows: None,
            tag_layout: TagLayout::WindowEnd,
            bound_columns: Vec::new(),
            partition_key: key,
        }
    }

    /// An input whose rows are in the windows of `spec`, and have tags of this `layout` in `tag_column`.
    pub fn windowed(
        spec: Arc<WindowSpec>,
        tag_column: usize,
        layout: TagLayout,
        bound_columns: BoundColumns,
        key: Vec<usize>,
    ) -> Self {
        Self {
            windows: Some(TaggedWindows { spec, tag_column }),
            tag_layout: layout,
            bound_columns,
            partition_key: key,
        }
    }

    /// The windows of the rows, or `None` for the global window.
    pub fn spec(&self) -> Option<&WindowSpec> {
        self.windows.as_ref().map(|windows| windows.spec.as_ref())
    }

    /// The column that holds each row's tag, or `None` for the global window.
    pub(super) fn tag_column(&self) -> Option<usize> {
        self.windows.as_ref().map(|windows| windows.tag_column)
    }
}

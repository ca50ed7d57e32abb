//! What a column means to time: a time attribute, the bound of a window, or the id of a policy window's firing.
//!
//! Lowering follows these roles through a plan. They decide, for one, whether a `GROUP BY` is a window aggregate.

use std::sync::Arc;

use crate::operator::window::{TimeDomain, WindowBound, WindowSpec};
use crate::plan::StepId;

/// The part that a column plays in event time, processing time or windowing.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum TimeRole {
    /// An ordinary column.
    #[default]
    Plain,
    /// The time attribute that the stream's watermark follows.
    EventTime,
    /// A reading of the clock, from `PROCTIME()`.
    ProcessingTime,
    /// The `window_start`, `window_end` or `window_time` of a window table function.
    Bound { bound: WindowBound, windows: Arc<WindowSpec>, presence: BoundPresence },
    /// The `window_id` of the policy window in the step `window`. A firing's rows all come in one micro-batch.
    FiringId { window: StepId },
    /// The partition key with this `position` among the keys of the policy window in the step `window`.
    FiringKey { window: StepId, position: usize },
}

impl TimeRole {
    /// A bound of `windows` that no row has a null in.
    pub fn window_bound(bound: WindowBound, windows: &Arc<WindowSpec>) -> Self {
        Self::Bound { bound, windows: windows.clone(), presence: BoundPresence::ALWAYS }
    }

    /// The time by which windows over this column would close, if the column is a time attribute.
    pub fn domain(&self) -> Option<TimeDomain> {
        match self {
            Self::EventTime => Some(TimeDomain::EventTime),
            Self::ProcessingTime => Some(TimeDomain::ProcessingTime),
            _ => self.windows_bounded_by(WindowBound::Time).map(|windows| windows.domain),
        }
    }

    /// The role once it no longer matters which window the column belongs to: a time attribute, or else plain.
    pub fn as_time_attribute(&self) -> Self {
        match self.domain() {
            Some(TimeDomain::EventTime) => Self::EventTime,
            Some(TimeDomain::ProcessingTime) => Self::ProcessingTime,
            Some(TimeDomain::EndOfInput) | None => Self::Plain,
        }
    }

    /// The windows of which this column holds the bound `wanted`, if it does so in every row.
    pub fn windows_bounded_by(&self, wanted: WindowBound) -> Option<&Arc<WindowSpec>> {
        match self {
            Self::Bound { bound, windows, presence } if *bound == wanted && presence.is_always() => {
                Some(windows)
            }
            _ => None,
        }
    }

    pub fn is_window_bound(&self) -> bool {
        matches!(self, Self::Bound { .. })
    }

    /// The role in rows that were held until their window closed. The watermark has passed every other time.
    pub fn after_window_closes(&self) -> Self {
        if self.is_window_bound() { self.clone() } else { Self::Plain }
    }

    /// The role in the result of an aggregate or a rank over the firings of a policy window.
    pub fn after_firing(&self) -> Self {
        if matches!(self, Self::FiringId { .. } | Self::FiringKey { .. }) {
            self.clone()
        } else {
            Self::Plain
        }
    }

    /// The role of `COALESCE(self, fallback)`. Over the same bound from two sides of a full join, that is a bound again.
    pub fn coalesce(self, fallback: Self) -> Self {
        match (self, fallback) {
            (
                Self::Bound { bound, windows, presence },
                Self::Bound { bound: other_bound, windows: other_windows, presence: other_presence },
            ) if bound == other_bound && windows == other_windows => {
                Self::Bound { bound, windows, presence: presence.union(other_presence) }
            }
            _ => Self::Plain,
        }
    }

    /// The role of a union's column that has this role in one input and `other` in another.
    pub fn common_with(self, other: Self) -> Self {
        if self == other { self } else { self.common_time_attribute(&other) }
    }

    fn common_time_attribute(&self, other: &Self) -> Self {
        let role = self.as_time_attribute();
        if role == other.as_time_attribute() { role } else { Self::Plain }
    }
}

/// Which rows have a value in the column of a window's bound. An outer join pads such a column with nulls.
///
/// The rows of a stream fall into classes by the input of a full join that they came from, and this is a bit set of the
/// classes that are sure to have a value. `COALESCE` over both inputs' columns covers all the classes again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BoundPresence {
    /// One bit for each class of rows that has a value.
    pub classes: u128,
    /// The number of classes that the stream's rows fall into.
    pub class_count: u32,
}

impl BoundPresence {
    pub const ALWAYS: Self = Self { classes: 1, class_count: 1 };
    pub const SOMETIMES: Self = Self { classes: 0, class_count: 1 };

    pub fn is_always(self) -> bool {
        self.classes.count_ones() == self.class_count
    }

    /// The rows that have a value in either of two columns. `other` adds nothing if it classifies rows differently.
    fn union(self, other: Self) -> Self {
        if self.class_count == other.class_count {
            Self { classes: self.classes | other.classes, ..self }
        } else {
            self
        }
    }
}

/// A window among the keys of a `GROUP BY` or a `PARTITION BY`: both its start and its end are keys.
pub struct WindowKey {
    pub windows: Arc<WindowSpec>,
    /// The position of the window's end among the keys.
    pub end_position: usize,
}

impl WindowKey {
    /// The first window whose start and end are among keys that have these roles.
    pub fn find(key_roles: &[TimeRole]) -> Option<Self> {
        for (end_position, role) in key_roles.iter().enumerate() {
            if let Some(windows) = role.windows_bounded_by(WindowBound::End)
                && key_roles.iter().any(|role| role.windows_bounded_by(WindowBound::Start) == Some(windows))
            {
                return Some(Self { windows: windows.clone(), end_position });
            }
        }
        None
    }
}

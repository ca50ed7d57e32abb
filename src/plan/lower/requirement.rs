//! What a node asks of its input when it lowers that input.

use crate::operator::window::WindowAssignment;

/// A request that lowering passes down a plan, through projections and filters, to the node that can act on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Requirement {
    /// How a window table function below is to assign rows to windows.
    pub assignment: WindowAssignment,
    /// The highest rank that a filter above lets through, which makes a rank below a Top-N.
    pub rank_limit: Option<usize>,
}

impl Requirement {
    /// Asks for just the rows that the logical node defines.
    pub const ROWS: Self = Self { assignment: WindowAssignment::AllWindows, rank_limit: None };

    /// For a step that waits for windows to close: asks for each row once for each of its windows that is still open.
    pub const OPEN_WINDOWS: Self = Self { assignment: WindowAssignment::OpenWindows, rank_limit: None };

    /// For a step that waits for windows to close: asks for each row only once, tagged with its slice.
    pub const SLICES: Self = Self { assignment: WindowAssignment::Slices, rank_limit: None };

    /// [`Self::SLICES`] if the step can work on slices, and otherwise [`Self::OPEN_WINDOWS`].
    pub fn slices_if(can_use_slices: bool) -> Self {
        if can_use_slices { Self::SLICES } else { Self::OPEN_WINDOWS }
    }

    /// What a union or a lookup join passes on. Its rows must carry their own windows, and no rank limit applies.
    pub fn without_slices(self) -> Self {
        if self.assignment == WindowAssignment::AllWindows { Self::ROWS } else { Self::OPEN_WINDOWS }
    }

    /// The same requirement, but for each row in all its windows.
    pub fn with_all_windows(self) -> Self {
        Self { assignment: WindowAssignment::AllWindows, ..self }
    }
}

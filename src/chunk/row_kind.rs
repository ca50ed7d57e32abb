//! The kinds of row in a changelog.

/// The change that a row of a changelog makes to its table, as Flink's `RowKind`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RowKind {
    Insert,
    /// The old version of an updated row.
    UpdateBefore,
    /// The new version of an updated row.
    UpdateAfter,
    Delete,
}

/// Whether a change adds its row to the table or retracts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeSign {
    Addition,
    Retraction,
}

impl RowKind {
    /// True for an insert and for the new version of an update. The other two kinds are retractions.
    pub fn is_addition(self) -> bool {
        matches!(self, Self::Insert | Self::UpdateAfter)
    }

    pub fn sign(self) -> ChangeSign {
        if self.is_addition() { ChangeSign::Addition } else { ChangeSign::Retraction }
    }

    /// The two characters with which Flink prints this kind.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Insert => "+I",
            Self::UpdateBefore => "-U",
            Self::UpdateAfter => "+U",
            Self::Delete => "-D",
        }
    }
}

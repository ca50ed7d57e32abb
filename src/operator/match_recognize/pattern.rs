//! A row pattern, and which rows of a match belong to each of its variables.

use std::fmt;
use std::ops::Range;

/// The `PATTERN`, `WITHIN` and `AFTER MATCH SKIP` of a `MATCH_RECOGNIZE`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RowPattern {
    /// In the order in which they take rows. No variable occurs twice, and at least one must take a row.
    pub variables: Vec<PatternVariable>,
    /// The last row of a match is less than this many milliseconds after the first.
    pub within_millis: Option<i64>,
    pub skip: SkipStrategy,
}

/// A variable of a pattern, with its quantifier.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PatternVariable {
    pub name: String,
    pub min_rows: u32,
    /// `None` if there is no limit.
    pub max_rows: Option<u32>,
    /// Whether a row that meets this variable's condition is withheld from the next variable, even if this one has
    /// all its rows. That is what greedy means in Flink, where `?` and `{n}` are not greedy.
    pub is_greedy: bool,
}

/// Where the search goes on after a match. A variable is given by its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SkipStrategy {
    PastLastRow,
    ToNextRow,
    ToFirst(usize),
    ToLast(usize),
}

/// One of the rows of a variable, counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LogicalOffset {
    First(u32),
    Last(u32),
}

impl LogicalOffset {
    /// The one of `rows` that is at this offset, or an empty range if there are too few.
    pub(super) fn select(self, rows: Range<u32>) -> Range<u32> {
        match self {
            Self::First(offset) if offset < rows.end - rows.start => {
                rows.start + offset..rows.start + offset + 1
            }
            Self::Last(offset) if offset < rows.end - rows.start => rows.end - offset - 1..rows.end - offset,
            _ => 0..0,
        }
    }
}

/// The first row of a variable that a partial match has not come to yet.
pub(super) const NOT_REACHED: u32 = u32::MAX;

/// The rows of a match or of a partial match. They are consecutive, and so are those of each variable.
#[derive(Clone, Copy)]
pub(super) struct MatchedRows<'a> {
    /// The first row of each variable. One that was passed over has the same as the next.
    pub first_rows: &'a [u32],
    /// The row after the last.
    pub end: u32,
}

impl MatchedRows<'_> {
    /// The rows of `variable`, or with `None` those of all variables.
    #[inline]
    pub fn rows_of(self, variable: Option<usize>) -> Range<u32> {
        let first_row =
            |variable: usize| self.first_rows.get(variable).map_or(self.end, |row| self.end.min(*row));
        match variable {
            Some(variable) => first_row(variable)..first_row(variable + 1),
            None => first_row(0)..self.end,
        }
    }

    /// The variable of the last row. `None` if there is no row yet.
    #[inline]
    pub fn current_variable(self) -> Option<usize> {
        self.first_rows.iter().rposition(|row| *row != NOT_REACHED)
    }
}

/// Writes the clauses much as SQL does. Checkpoints hold this wording.
impl fmt::Display for RowPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let variables: Vec<String> = self.variables.iter().map(PatternVariable::to_string).collect();
        write!(f, "({})", variables.join(" "))?;
        if let Some(millis) = self.within_millis {
            write!(f, " within {millis} ms")?;
        }
        match self.skip {
            SkipStrategy::PastLastRow => f.write_str(" skip past last row"),
            SkipStrategy::ToNextRow => f.write_str(" skip to next row"),
            SkipStrategy::ToFirst(variable) => write!(f, " skip to first {}", self.variables[variable].name),
            SkipStrategy::ToLast(variable) => write!(f, " skip to last {}", self.variables[variable].name),
        }
    }
}

impl fmt::Display for PatternVariable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        let reluctance = if self.is_greedy { "" } else { "?" };
        match (self.min_rows, self.max_rows) {
            (1, Some(1)) => f.write_str(name),
            (0, Some(1)) => write!(f, "{name}?"),
            (0, None) => write!(f, "{name}*{reluctance}"),
            (1, None) => write!(f, "{name}+{reluctance}"),
            (min, None) => write!(f, "{name}{{{min},}}{reluctance}"),
            (min, Some(max)) if min == max => write!(f, "{name}{{{min}}}"),
            (min, Some(max)) => write!(f, "{name}{{{min},{max}}}{reluctance}"),
        }
    }
}

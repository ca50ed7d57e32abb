//! What the result of an expression is used for, which decides how much of the expression must be computed.

/// Whether an expression's result is kept as a value or only selects rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ExprUsage {
    Value,
    /// The result selects rows, so null and false have the same effect.
    Condition,
}

//! What the planner and the operators may assume about an aggregate function.

/// The properties that decide how an aggregate is planned and run. Each built-in aggregate declares its own in
/// `catalog.rs`.
///
/// They decide the layout of state, so changing those of an existing aggregate breaks its checkpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AggregateProperties {
    /// Nothing is known of a user's aggregate, so it must get its rows in arrival order.
    pub is_user_defined: bool,
    pub retraction: Retraction,
    /// The result depends on the order of the rows. Such an aggregate must see all its rows in arrival order, and
    /// is not computed from the slices of a window.
    pub is_order_sensitive: bool,
    /// Set for `MIN` and `MAX`, whose state is one of their input values and which ignore duplicates.
    pub extreme: Option<Extreme>,
    /// The state may grow with the number of rows even if its type is not nested.
    pub state_may_grow: bool,
    /// The aggregate compares its argument's values with each other, so their floats must be made canonical.
    pub compares_arguments: bool,
}

/// How a row is taken out of an aggregate's state again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retraction {
    /// By computing the aggregate again from the rows that remain. This works for every aggregate.
    Recomputation,
    /// By merging the negated state of the row.
    Subtraction,
    /// By subtraction if the argument is an integer or a decimal, and by recomputation if it is a float.
    SubtractionOfExactNumbers,
}

/// Which of its input values a `MIN` or `MAX` keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extreme {
    Min,
    Max,
}

impl AggregateProperties {
    /// A built-in aggregate with no special property.
    pub(super) const PLAIN: Self = Self {
        is_user_defined: false,
        retraction: Retraction::Recomputation,
        is_order_sensitive: false,
        extreme: None,
        state_may_grow: false,
        compares_arguments: false,
    };

    /// The safe assumptions about a user's aggregate.
    pub(super) const USER_DEFINED: Self = Self { is_user_defined: true, state_may_grow: true, ..Self::PLAIN };
}

//! Questions about DataFusion's logical `Join` that do not depend on how it is run.

use datafusion::common::{DFSchemaRef, JoinType, NullEquality};
use datafusion::logical_expr::{Join, LogicalPlan, Operator};

use crate::operator::join::InputSide;

/// The left and the right input of a join.
pub fn join_inputs(join: &Join) -> [&LogicalPlan; 2] {
    [&join.left, &join.right]
}

/// The schemas of the left and the right input of a join.
pub fn join_schemas(join: &Join) -> [&DFSchemaRef; 2] {
    [join.left.schema(), join.right.schema()]
}

/// The inputs whose columns a join of this type emits, in the order of its output.
pub fn output_sides(join_type: JoinType) -> &'static [InputSide] {
    match join_type {
        JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => &[InputSide::Left],
        JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => &[InputSide::Right],
        JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full => &InputSide::BOTH,
    }
}

/// Whether a join of this type emits, after the columns of one input, a column that says if the row has a match.
pub fn is_mark_join(join_type: JoinType) -> bool {
    matches!(join_type, JoinType::LeftMark | JoinType::RightMark)
}

/// The comparison that the two expressions of each key in `join.on` must pass.
pub fn key_operator(join: &Join) -> Operator {
    match join.null_equality {
        NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
        NullEquality::NullEqualsNothing => Operator::Eq,
    }
}

//! Derives the properties of a join's output columns from those of its inputs.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::logical_expr::Join;

use crate::operator::join::InputSide;
use crate::operator::window::{TimeDomain, WindowSpec};
use crate::plan::logical::join::output_sides;
use crate::plan::lower::stream::{ColumnProperties, PlannedStream};
use crate::plan::lower::time_role::{BoundPresence, TimeRole};

/// The properties of a join's columns, given those that the left and the right input's columns have in its output. The
/// mark of a mark join has none.
pub fn joined_properties(join: &Join, by_side: [Vec<ColumnProperties>; 2]) -> Vec<ColumnProperties> {
    let mut columns = Vec::new();
    for &side in output_sides(join.join_type) {
        columns.extend_from_slice(&by_side[side]);
    }
    columns.resize(join.schema.fields().len(), ColumnProperties::default());
    columns
}

/// The roles of the columns of a window join. The bounds of each side's `windows` stay bounds, present in the rows that
/// the join did not pad. All other columns are plain.
pub fn window_join_roles(
    join_type: JoinType,
    inputs: &[PlannedStream; 2],
    windows: &[Arc<WindowSpec>; 2],
) -> Vec<TimeRole> {
    // Rows wait for the later side, so a watermark follows the result only if it follows both.
    let waits_for_end_of_input = windows.iter().any(|windows| windows.domain == TimeDomain::EndOfInput);
    let class_counts = inputs.each_ref().map(row_class_count);
    let mut roles = Vec::new();
    for &side in output_sides(join_type) {
        for role in inputs[side].roles() {
            roles.push(match role {
                TimeRole::Bound { bound, windows: column_windows, presence }
                    if *column_windows == windows[side] =>
                {
                    let presence = presence_after_join(join_type, side, *presence, class_counts);
                    let windows = if waits_for_end_of_input {
                        Arc::new(column_windows.closing_at_end_of_input())
                    } else {
                        column_windows.clone()
                    };
                    TimeRole::Bound { bound: *bound, windows, presence }
                }
                _ => TimeRole::Plain,
            });
        }
    }
    roles
}

/// The number of classes that earlier full joins have divided the rows of `stream` into. See [`BoundPresence`].
fn row_class_count(stream: &PlannedStream) -> u32 {
    let class_count = |role: &TimeRole| match role {
        TimeRole::Bound { presence, .. } => presence.class_count,
        _ => 1,
    };
    stream.roles().map(class_count).max().unwrap_or(1)
}

/// Which rows of a join's output have a value in a bound that had `presence` in the input on `side`.
fn presence_after_join(
    join_type: JoinType,
    side: InputSide,
    presence: BoundPresence,
    class_counts: [u32; 2],
) -> BoundPresence {
    match (join_type, side) {
        (JoinType::Left, InputSide::Right) | (JoinType::Right, InputSide::Left) => BoundPresence::SOMETIMES,
        (JoinType::Full, _) => presence_after_full_join(side, presence, class_counts),
        _ if presence.is_always() => BoundPresence::ALWAYS,
        (JoinType::Inner, _) => BoundPresence::SOMETIMES,
        _ => presence,
    }
}

/// The classes of a full join's rows are those of its left input, followed by those of its right.
fn presence_after_full_join(
    side: InputSide,
    presence: BoundPresence,
    class_counts: [u32; 2],
) -> BoundPresence {
    let own_classes = if presence.is_always() {
        u128::MAX.checked_shr(u128::BITS.saturating_sub(class_counts[side])).unwrap_or(0)
    } else if presence.class_count == class_counts[side] {
        presence.classes
    } else {
        0
    };
    let [left_count, right_count] = class_counts;
    let first_class = if side == InputSide::Left { 0 } else { left_count };
    BoundPresence {
        classes: own_classes.checked_shl(first_class).unwrap_or(0),
        class_count: left_count + right_count,
    }
}

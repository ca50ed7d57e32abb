//! Finds the terms of a join's condition that bound one side's time by the other side's, which make an interval join.
//!
//! With `other.time + shift <= limit`, where `limit` is over this side's columns, a row of this side can match no more
//! once the other side's time has passed `limit - shift`. The join then drops the row.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Join, Operator};

use super::condition::EquiJoinCondition;
use crate::function;
use crate::operator::join::InputSide;
use crate::operator::window::{TimeDomain, WindowBound};
use crate::plan::logical::join::join_schemas;
use crate::plan::lower::expression::{column_index, widened_timestamp};
use crate::plan::lower::stream::PlannedStream;
use crate::plan::lower::time_role::TimeRole;
use crate::state::checkpoint::PlanVersion;

const NANOS_PER_MILLI: i64 = 1_000_000;

/// The bound `other_time_column + shift_nanos <= limit`, which every matching pair of rows meets.
pub struct TimeBound {
    /// A timestamp over the columns of the side whose rows the bound frees.
    pub limit: Expr,
    /// A column of the other side whose values only advance.
    pub other_time_column: usize,
    pub shift_nanos: i128,
    /// Whether `other_time_column` advances with the clock, and not with the watermark.
    pub is_processing_time: bool,
}

/// A term `lower <= upper` or `lower < upper`.
struct Inequality<'a> {
    lower: &'a Expr,
    upper: &'a Expr,
}

/// The best bound by which the join can drop the rows of `side`, if the condition has any.
pub fn find_time_bound(
    node: &Join,
    condition: &EquiJoinCondition,
    inputs: &[PlannedStream; 2],
    side: InputSide,
    version: PlanVersion,
) -> Option<TimeBound> {
    let own_schema = join_schemas(node)[side];
    let other_schema = join_schemas(node)[side.other()];
    let other_input = &inputs[side.other()];
    let as_time_bound = |Inequality { lower, upper }| {
        let (other_time, lower_shift) = split_shift(lower, other_schema);
        let (limit, upper_shift) = split_shift(upper, own_schema);
        let other_time_column = column_index(other_time, other_schema)?;
        let domain = advancing_domain(&other_input.columns[other_time_column].role)?;
        if !matches!(limit.get_type(own_schema), Ok(DataType::Timestamp(..))) || limit.is_volatile() {
            return None;
        }
        Some(TimeBound {
            limit: limit.clone(),
            other_time_column,
            shift_nanos: lower_shift - upper_shift,
            is_processing_time: domain == TimeDomain::ProcessingTime,
        })
    };
    // A limit that advances itself is preferred, then one that keeps a time attribute, and then the tightest.
    let preference = |bound: &TimeBound| {
        let own_role = inputs[side].expr_role(&bound.limit, own_schema);
        let other_role = &other_input.columns[bound.other_time_column].role;
        // Only a bound between the two time attributes leaves the result a time attribute.
        let keeps_time_attribute = version.prefers_bounds_between_time_attributes()
            && own_role.domain() == Some(TimeDomain::EventTime)
            && other_role.domain() == Some(TimeDomain::EventTime);
        (advancing_domain(&own_role).is_some(), keeps_time_attribute, bound.shift_nanos)
    };
    inequalities(condition, side).into_iter().filter_map(as_time_bound).max_by_key(preference)
}

/// The comparisons in `condition`. An equality key counts as one, with the expression of `side` as the upper.
fn inequalities(condition: &EquiJoinCondition, side: InputSide) -> Vec<Inequality<'_>> {
    let mut inequalities = Vec::new();
    for term in &condition.other_terms {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = term else { continue };
        match op {
            Operator::Lt | Operator::LtEq => inequalities.push(Inequality { lower: left, upper: right }),
            Operator::Gt | Operator::GtEq => inequalities.push(Inequality { lower: right, upper: left }),
            _ => {}
        }
    }
    for key in condition.keys.iter().filter(|key| !key.is_null_safe) {
        inequalities.push(Inequality { lower: &key.exprs[side.other()], upper: &key.exprs[side] });
    }
    inequalities
}

/// Splits `expr` into a time and the constant nanoseconds that `expr` adds to that time.
fn split_shift<'a>(mut expr: &'a Expr, schema: &DFSchema) -> (&'a Expr, i128) {
    let mut total_nanos = 0;
    loop {
        if let Some(operand) = widened_timestamp(expr, schema) {
            expr = operand;
        } else if let Some((time, nanos)) = function::split_constant_shift(expr)
            // A finer shift might be rounded.
            && nanos % NANOS_PER_MILLI == 0
        {
            expr = time;
            total_nanos += i128::from(nanos);
        } else {
            return (expr, total_nanos);
        }
    }
}

/// The kind of time that no later row's value is behind, in a column with this role. `None` if there is no such time.
fn advancing_domain(role: &TimeRole) -> Option<TimeDomain> {
    if let Some(windows) = role.windows_bounded_by(WindowBound::End) {
        // In a time zone, a window's end is a local time, which the watermark does not bound.
        let follows_watermark = windows.domain == TimeDomain::EventTime && windows.zone_name.is_none();
        return if follows_watermark { Some(TimeDomain::EventTime) } else { None };
    }
    role.domain().filter(|domain| *domain != TimeDomain::EndOfInput)
}

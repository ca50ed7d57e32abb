//! Joins within windows, or in batch mode of whole inputs.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::JoinType;
use datafusion::logical_expr as logical;
use datafusion::physical_expr::expressions::Column;

use super::computation::join_computation;
use super::condition::{Condition, Pair};
use super::expression::{column_index, listed, outline, stored};
use super::sorted_nodes::shown_sides;
use super::stream::{PlannedStream, Presence, TimeRole, batch_schema, extended, holding};
use super::{Lowering, Requirement};
use crate::Result;
use crate::function::canonical_join_key;
use crate::operator::join::window::WindowJoin;
use crate::operator::project::PhysicalExprRef;
use crate::operator::window::{TimeDomain, WindowBound, WindowInput, WindowOperator, WindowSpec};
use crate::plan::{OperatorSpec, Routing};
use crate::settings::RuntimeMode;

/// The bound of two windows that a pair compares, if those windows close together.
fn compared(
    pair: &Pair,
    node: &logical::Join,
    inputs: &[PlannedStream; 2],
) -> Option<(WindowBound, [Arc<WindowSpec>; 2])> {
    let left = inputs[0].meaning(&pair.sides[0], node.left.schema()).role;
    let right = inputs[1].meaning(&pair.sides[1], node.right.schema()).role;
    let (TimeRole::Bound(bound, left, a), TimeRole::Bound(same, right, b)) = (left, right) else {
        return None;
    };
    let kind_of_time = |w: &WindowSpec| {
        (w.zone_name.clone(), w.bound_type(WindowBound::End), w.domain == TimeDomain::ProcessingTime)
    };
    let nulls_match = pair.null_safe && !a.is_always() && !b.is_always();
    (bound == same && kind_of_time(&left) == kind_of_time(&right) && !nulls_match)
        .then_some((bound, [left, right]))
}

impl Lowering<'_> {
    /// With `in_order`, a join of windows or of whole inputs emits its rows in the order of its inputs' rows.
    pub(super) fn join(
        &mut self,
        node: &logical::Join,
        want: Requirement,
        in_order: bool,
    ) -> Result<PlannedStream> {
        let plans = [&node.left, &node.right];
        let plain = [self.lower(plans[0], Requirement::ROWS)?, self.lower(plans[1], Requirement::ROWS)?];
        let mut condition = Condition::of(node)?;
        let bounds: Vec<_> = condition.pairs.iter().map(|pair| compared(pair, node, &plain)).collect();
        let find =
            |wanted| bounds.iter().position(|pair| pair.as_ref().is_some_and(|(bound, _)| *bound == wanted));
        let window = find(WindowBound::Start)
            .and(find(WindowBound::End))
            .and_then(|end| Some((end, bounds[end].clone()?.1)));
        if window.is_none() && self.mode == RuntimeMode::Streaming {
            return self.streaming_join(node, plain, want);
        }
        if window.is_none()
            && let Some(side) = self.ordered_lookup_side(node, &plain)?
        {
            return self.lookup(node, side, want);
        }
        if window.is_none() && self.frees_by_statistics(node, &condition, &plain) {
            if in_order {
                return self.interval_join_in_order(node, &plain);
            }
            let joined = self.streaming_join(node, plain, Requirement::ROWS)?;
            return Ok(PlannedStream::new(joined.step, joined.schema));
        }

        // Rows are spread by their other keys, or with none by their windows.
        let mut spread: Vec<usize> =
            (0..bounds.len()).filter(|pair| window.is_none() || bounds[*pair].is_none()).collect();
        let by_window = spread.is_empty();
        spread.extend(window.as_ref().filter(|_| by_window).map(|(end, _)| *end));
        let numbered_sides = if in_order { shown_sides(node.join_type) } else { &[] };
        let (mut inputs, mut sides, mut keys) = (Vec::new(), Vec::new(), Vec::new());
        for side in 0..2 {
            let names = plans[side].schema();
            let exprs = condition.guarded_side(side, names);
            let is_early =
                |pair: usize| spread.contains(&pair) || column_index(&exprs[pair], names).is_none();
            let slices =
                !(0..exprs.len()).any(|pair| is_early(pair) && plain[side].reads_bounds(&exprs[pair], names));
            let input = if window.is_some() {
                self.lower(plans[side], Requirement::to_close(slices))?
            } else {
                plain[side].clone()
            };
            let (mut input, columns) = self.with_columns(&input, &exprs, names)?;
            if numbered_sides.contains(&side) {
                input = self.with_sequence_numbers(&input, plans[side]);
            }
            let key = spread.iter().map(|pair| columns[*pair]).collect();
            sides.push(match &window {
                Some((end, windows)) => input.side(&windows[side], columns[*end], key),
                None => WindowInput::global(key),
            });
            inputs.push(input);
            keys.push(columns);
        }

        // Between equal fixed windows, the end says all.
        let implied = |pair: &usize| match (&window, &bounds[*pair]) {
            (Some((end, [left, right])), Some(_)) => {
                pair != end && left == right && !left.kind.is_session() && plain.iter().all(is_whole)
            }
            _ => false,
        };
        let key = |side: usize, pair: usize| -> Result<PhysicalExprRef> {
            let schema = &inputs[side].schema;
            let column = Column::new(schema.field(keys[side][pair]).name(), keys[side][pair]);
            Ok(canonical_join_key(Arc::new(column), schema)?)
        };
        let detail = listed(
            &condition
                .pairs
                .iter()
                .map(|p| p.sides[0].clone().eq(p.sides[1].clone()))
                .chain(condition.rest.clone())
                .collect::<Vec<_>>(),
        );
        let numbers = numbered_sides.iter().map(|_| ("__sequence".to_owned(), DataType::Int64));
        let join = WindowJoin {
            input_schemas: [inputs[0].schema.clone(), inputs[1].schema.clone()],
            join_type: node.join_type,
            on: (0..bounds.len())
                .filter(|pair| !implied(pair))
                .map(|pair| Ok((key(0, pair)?, key(1, pair)?)))
                .collect::<Result<_>>()?,
            null_equality: condition.settle_nulls(),
            filter: condition.filter(node)?,
            projection: [result_columns(node, &inputs), last_columns(numbered_sides, &inputs)].concat(),
            schema: extended(&batch_schema(&node.schema), numbers),
            context: self.context.clone(),
        };
        join.plan(&[Vec::new(), Vec::new()])?;

        let held = |side: usize| {
            let over =
                window.as_ref().map_or("the whole input".into(), |(_, windows)| windows[side].to_string());
            let how = if sides[side].bound_columns.is_empty() { "" } else { "slices of " };
            let by = outline(spread.iter().map(|pair| &condition.pairs[*pair].sides[side]));
            format!(
                "[{}] {} by [{by}] over {how}{over}",
                outline(&plans[side].schema().iter().map(logical::Expr::from).collect::<Vec<_>>()),
                stored(&inputs[side].schema)
            )
        };
        let shape = format!("{} with {}", held(0), held(1));
        let latest = window.as_ref().map(|(_, windows)| {
            if windows[0].domain == TimeDomain::EndOfInput { &*windows[0] } else { &*windows[1] }
        });
        let (needs, lifetime) = holding(latest);
        let edges = [0, 1].map(|side| (&inputs[side], Routing::Key(sides[side].key.clone())));
        let (kind, schema) = (if window.is_some() { "window join" } else { "join" }, join.schema.clone());
        let recipe = OperatorSpec::new(kind, format!("{} on {detail}", node.join_type), move |_| {
            Ok(WindowOperator::new(&sides, join.clone()))
        });
        let joined = self.step(&edges, recipe.with_state(shape, lifetime).with_needs(needs), schema);
        let window_ends = window.as_ref().map(|(end, _)| condition.pairs[*end].sides.clone());
        // Between windows, the start adds nothing to the end, and the place of neither among the keys matters.
        let stored_by = spread.iter().copied().chain(window.as_ref().map(|(end, _)| *end));
        condition.pairs = stored_by.map(|pair| condition.pairs[pair].clone()).collect();
        self.record(joined.step, join_computation(node, &condition));
        let joined = match window {
            Some((_, windows)) => joined.with_roles(result_roles(node.join_type, &plain, &windows)),
            None => joined,
        };
        if in_order { self.in_input_order(node, &joined, window_ends) } else { Ok(joined) }
    }
}

/// Whether no outer join has padded any of its windows.
fn is_whole(stream: &PlannedStream) -> bool {
    stream
        .columns
        .iter()
        .all(|meaning| !matches!(meaning.role, TimeRole::Bound(.., presence) if !presence.is_always()))
}

/// The node's columns among those of a join of `inputs`, which may have keys added after their own.
fn result_columns(node: &logical::Join, inputs: &[PlannedStream]) -> Vec<usize> {
    let (left, right) = (0..node.left.schema().fields().len(), 0..node.right.schema().fields().len());
    let after = |side: usize| inputs[side].columns.len();
    match node.join_type {
        JoinType::LeftSemi | JoinType::LeftAnti => left.collect(),
        JoinType::RightSemi | JoinType::RightAnti => right.collect(),
        JoinType::LeftMark => left.chain([after(0)]).collect(),
        JoinType::RightMark => right.chain([after(1)]).collect(),
        _ => left.chain(right.map(|column| after(0) + column)).collect(),
    }
}

/// The last column of each of these inputs, among the columns of a join of just those.
fn last_columns(sides: &[usize], inputs: &[PlannedStream]) -> Vec<usize> {
    let mut width = 0;
    let mut columns = Vec::new();
    for side in sides {
        width += inputs[*side].columns.len();
        columns.push(width - 1);
    }
    columns
}

/// Each side's bounds stay bounds, present in the rows that the join did not pad.
fn result_roles(
    kind: JoinType,
    inputs: &[PlannedStream; 2],
    windows: &[Arc<WindowSpec>; 2],
) -> Vec<TimeRole> {
    let kinds = |side: usize| {
        let kinds =
            |role: &TimeRole| if let TimeRole::Bound(.., presence) = role { presence.kinds } else { 1 };
        inputs[side].columns.iter().map(|meaning| kinds(&meaning.role)).max().unwrap_or(1)
    };
    let presence = |side: usize, own: Presence| match (kind, side) {
        (JoinType::Left, 1) | (JoinType::Right, 0) => Presence::SOMETIMES,
        (JoinType::Full, _) => {
            let among = match own {
                _ if own.is_always() => {
                    u128::MAX.checked_shr(u128::BITS.saturating_sub(kinds(side))).unwrap_or(0)
                }
                _ if own.kinds == kinds(side) => own.among,
                _ => 0,
            };
            Presence {
                among: among.checked_shl(side as u32 * kinds(0)).unwrap_or(0),
                kinds: kinds(0) + kinds(1),
            }
        }
        _ if own.is_always() => Presence::ALWAYS,
        _ if kind == JoinType::Inner => Presence::SOMETIMES,
        _ => own,
    };
    // Rows wait for the later side, so a watermark follows the result only if it follows both.
    let waits = windows.iter().any(|windows| windows.domain == TimeDomain::EndOfInput);
    let roles = |side: usize| {
        inputs[side].columns.iter().map(move |meaning| match &meaning.role {
            TimeRole::Bound(bound, own, was) if **own == *windows[side] => {
                let own = if waits { Arc::new(own.closing_at_end_of_input()) } else { own.clone() };
                TimeRole::Bound(*bound, own, presence(side, *was))
            }
            _ => TimeRole::Plain,
        })
    };
    match kind {
        JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => roles(0).collect(),
        JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => roles(1).collect(),
        _ => roles(0).chain(roles(1)).collect(),
    }
}

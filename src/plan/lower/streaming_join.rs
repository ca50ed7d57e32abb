//! Joins of streams that no window bounds, and of a stream with a bounded table.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, JoinType};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{self as logical, BinaryExpr, Expr, ExprSchemable, Operator, lit};

use super::assemble::Drafted;
use super::computation::join_computation;
use super::condition::Condition;
use super::expression::{column_index, outline, stored};
use super::stream::{ColumnProperties, PlannedStream, TimeRole};
use super::updating::{identity, lifetime};
use super::{Lowering, Requirement};
use crate::operator::join::{LookupJoin, MatchDeadline, SymmetricJoin, SymmetricJoinInput};
use crate::operator::window::{TimeDomain, WindowBound};
use crate::plan::{OperatorSpec, Routing, StateRetention, StepId, StepNeeds};
use crate::state::checkpoint::PlanVersion;
use crate::{Result, function};

/// A time, and the nanoseconds that `expr` adds to it.
fn unshifted<'a>(expr: &'a Expr, names: &DFSchema) -> (&'a Expr, i128) {
    let inner = match function::cast_operand(expr) {
        Some(operand) => match (operand.get_type(names), expr.get_type(names)) {
            (Ok(DataType::Timestamp(from, zone)), Ok(DataType::Timestamp(to, same)))
                if from < to && zone == same =>
            {
                Some((operand, 0))
            }
            _ => None,
        },
        // A finer shift might be rounded.
        None => function::split_constant_shift(expr).filter(|(_, nanos)| nanos % 1_000_000 == 0),
    };
    inner.map_or((expr, 0), |(inner, nanos)| {
        let (time, more) = unshifted(inner, names);
        (time, more + i128::from(nanos))
    })
}

/// The time that no later row's value is behind, in a column with this role.
fn clock_of(role: &TimeRole) -> Option<TimeDomain> {
    let domain = match role.always(WindowBound::End) {
        // In a zone, a window's end is a local time.
        Some(windows) => Some(windows.domain)
            .filter(|domain| *domain == TimeDomain::EventTime && windows.zone_name.is_none()),
        None => role.domain(),
    };
    domain.filter(|domain| *domain != TimeDomain::EndOfInput)
}

/// The best term of the condition that bounds the other side's time by an expression over `side`. It
/// returns that expression, for the deadline's column.
fn deadline(
    condition: &Condition,
    node: &logical::Join,
    inputs: &[PlannedStream; 2],
    side: usize,
    version: PlanVersion,
) -> Option<(Expr, MatchDeadline)> {
    let names = [node.left.schema(), node.right.schema()];
    let mut orders: Vec<(&Expr, &Expr)> = Vec::new();
    for term in &condition.rest {
        match term {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Lt | Operator::LtEq, right }) => {
                orders.push((left, right))
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Gt | Operator::GtEq, right }) => {
                orders.push((right, left))
            }
            _ => {}
        }
    }
    let equal = condition.pairs.iter().filter(|pair| !pair.null_safe);
    orders.extend(equal.map(|pair| (&pair.sides[1 - side], &pair.sides[side])));
    let bound = |(low, high): (&Expr, &Expr)| {
        let ((clock, ahead), (limit, behind)) =
            (unshifted(low, names[1 - side]), unshifted(high, names[side]));
        let clock = column_index(clock, names[1 - side])?;
        let by_wall_clock = clock_of(&inputs[1 - side].columns[clock].role)? == TimeDomain::ProcessingTime;
        let is_time =
            matches!(limit.get_type(names[side]), Ok(DataType::Timestamp(..))) && !limit.is_volatile();
        is_time.then(|| {
            (
                limit.clone(),
                MatchDeadline {
                    column: 0,
                    other_time_column: clock,
                    shift_nanos: ahead - behind,
                    is_processing_time: by_wall_clock,
                },
            )
        })
    };
    let merit = |(limit, deadline): &(Expr, MatchDeadline)| {
        let own_role = inputs[side].meaning(limit, names[side]).role;
        let other_role = &inputs[1 - side].columns[deadline.other_time_column].role;
        // Only a bound between the two time attributes leaves the result a time attribute.
        let keeps_time = version.prefers_bounds_between_time_attributes()
            && [&own_role, other_role].iter().all(|role| role.domain() == Some(TimeDomain::EventTime));
        (clock_of(&own_role).is_some(), keeps_time, deadline.shift_nanos)
    };
    orders.into_iter().filter_map(bound).max_by_key(merit)
}

/// The meanings of a join's columns, given those of each side's.
fn joined_columns(
    kind: JoinType,
    [left, right]: [Vec<ColumnProperties>; 2],
    width: usize,
) -> Vec<ColumnProperties> {
    let mut columns = match kind {
        JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => left,
        JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => right,
        _ => [left, right].concat(),
    };
    columns.resize(width, ColumnProperties::default());
    columns
}

/// What a join keeps of one side, for a checkpoint to compare.
pub fn held(condition: &Condition, node: &logical::Join, side: usize, input: &PlannedStream) -> String {
    let columns: Vec<Expr> = [&node.left, &node.right][side].schema().iter().map(Expr::from).collect();
    format!("[{}] {} by [{}]", outline(&columns), stored(&input.schema), outline(&condition.side(side)))
}

impl Lowering<'_> {
    pub(super) fn streaming_join(
        &mut self,
        node: &logical::Join,
        plain: [PlannedStream; 2],
        want: Requirement,
    ) -> Result<PlannedStream> {
        if let Some(side) = self.lookup_side(node, &plain)? {
            return self.lookup(node, side, want);
        }
        let condition = Condition::of(node)?;
        let names = [node.left.schema(), node.right.schema()];

        let appends = plain.iter().all(|input| !input.updating);
        let (mut streams, mut keys, mut deadlines) = (Vec::new(), [Vec::new(), Vec::new()], [None; 2]);
        let mut computation = join_computation(node, &condition);
        // An inner join stores the same rows whatever else they must meet. The others also store which have matched.
        if node.join_type != JoinType::Inner {
            computation.conditions.extend(conjunction(condition.rest.clone()));
        }
        for side in 0..2 {
            let (limit, deadline) = deadline(&condition, node, &plain, side, self.settings.plan_version)
                .filter(|_| appends)
                .unzip();
            if let (Some(limit), Some(deadline)) = (&limit, &deadline) {
                // The bound decides which rows have been dropped. Its shift is in nanoseconds.
                let clock = Expr::from(names[1 - side].qualified_field(deadline.other_time_column));
                computation
                    .conditions
                    .push((clock + lit(deadline.shift_nanos.to_string())).lt_eq(limit.clone()));
            }
            let exprs: Vec<Expr> =
                condition.guarded_side(side, names[side]).into_iter().chain(limit).collect();
            let (stream, mut columns) = self.with_columns(&plain[side], &exprs, names[side])?;
            deadlines[side] =
                deadline.and_then(|deadline| Some(MatchDeadline { column: columns.pop()?, ..deadline }));
            keys[side] = columns;
            streams.push(stream);
        }
        let pairing = Arc::new(condition.pairing(node, keys.clone())?);
        // A time stays an attribute if it bounds both how long its rows are kept and which are late.
        let kept_time = |side: usize| {
            let (column, other) = (deadlines[side]?.column, deadlines[1 - side]?);
            let is_event_time = streams[side].columns[column].role.domain() == Some(TimeDomain::EventTime);
            let is_shown = if pairing.emits_pairs() {
                !pairing.emits_alone(1 - side, false)
            } else {
                pairing.tracks_matches(side)
            };
            let by_watermarks = deadlines.iter().flatten().all(|deadline| !deadline.is_processing_time);
            (is_event_time && is_shown && by_watermarks && other.other_time_column == column)
                .then_some(column)
        };
        let ttl = self.settings.state_ttl;
        let inputs = [0, 1].map(|side| SymmetricJoinInput {
            schema: streams[side].schema.clone(),
            is_updating: streams[side].updating,
            identity: identity(&streams[side]),
            deadline: deadlines[side],
            keeps_time_attribute: kept_time(side).is_some(),
            ttl,
        });
        let meanings = [0, 1].map(|side| {
            let role = |column: usize| match streams[side].columns[column].role {
                _ if kept_time(side) == Some(column) => TimeRole::EventTime,
                // Its retractions need not repeat it, which later steps must know.
                TimeRole::ProcessingTime if streams[side].updating => TimeRole::ProcessingTime,
                _ => TimeRole::Plain,
            };
            (0..pairing.output_widths[side]).map(|column| role(column).into()).collect()
        });

        let needs = |deadline: &MatchDeadline| {
            if deadline.is_processing_time { StepNeeds::CLOCK } else { StepNeeds::WATERMARK }
        };
        let needs = deadlines.iter().flatten().map(needs).fold(StepNeeds::default(), |all, own| all | own);
        let (kind, lifetime) = match deadlines {
            [Some(_), Some(_)] if needs == StepNeeds::CLOCK => {
                ("interval join", StateRetention::UntilWindowsClose)
            }
            [Some(_), Some(_)] => ("interval join", StateRetention::UntilWatermarkPasses),
            _ => ("regular join", lifetime(ttl)),
        };
        let side = |side: usize| {
            let until = if deadlines[side].is_some() { " until a deadline" } else { "" };
            let how = if streams[side].updating { "changes of " } else { "" };
            format!("{how}{}{until}", held(&condition, node, side, &streams[side]))
        };
        let shape = format!("{} of {} with {}", node.join_type, side(0), side(1)).to_lowercase();
        let (updating, schema) =
            (SymmetricJoinInput::output_is_updating(&inputs, &pairing), pairing.schema.clone());
        let columns = joined_columns(node.join_type, meanings, schema.fields().len());
        let build = move |_| Ok(SymmetricJoin::new(pairing.clone(), &inputs));
        let recipe = OperatorSpec::new(kind, condition.detail(node), build)
            .with_state(shape, lifetime)
            .with_needs(needs);
        let edges = [0, 1].map(|side| (&streams[side], Routing::Key(keys[side].clone())));
        let joined = self.step(&edges, recipe, schema);
        self.record(joined.step, computation);
        Ok(PlannedStream { columns, updating, ..joined })
    }

    /// In batch mode, whether this is an inner interval join, and the watermarks can be made to follow the
    /// statistics of both its times. It then keeps rows no longer than it would in a stream.
    pub(super) fn frees_by_statistics(
        &mut self,
        node: &logical::Join,
        condition: &Condition,
        inputs: &[PlannedStream; 2],
    ) -> bool {
        let version = self.settings.plan_version;
        let clock = |side: usize| {
            let (_, deadline) =
                deadline(condition, node, inputs, side, version).filter(|(_, it)| !it.is_processing_time)?;
            Some(&inputs[1 - side].columns[deadline.other_time_column])
        };
        let (JoinType::Inner, Some(left), Some(right)) = (node.join_type, clock(0), clock(1)) else {
            return false;
        };
        // A window's end has the watermark of its rows' time, which already follows statistics.
        !condition.pairs.is_empty()
            && [left, right].iter().all(|clock| clock.role.is_bound() || self.follow_statistics(clock))
    }

    /// The tables that a step's rows come from.
    fn tables_under(&self, step: StepId) -> Vec<usize> {
        let mut reached = vec![false; step + 1];
        reached[step] = true;
        let mut tables = Vec::new();
        for (id, draft) in self.drafts[..=step].iter().enumerate().rev() {
            if reached[id] {
                draft.inputs.iter().for_each(|edge| reached[edge.from] = true);
                tables.extend(if let Drafted::Read(table) = draft.work { Some(table) } else { None });
            }
        }
        tables
    }

    pub(super) fn is_bounded(&self, stream: &PlannedStream) -> bool {
        self.tables_under(stream.step).iter().all(|table| self.tables[*table].table.source.is_bounded())
    }

    /// Whether `table` can be read whole before `stream`, and is plainly not a stream itself.
    fn enriches(&self, table: &PlannedStream, stream: &PlannedStream) -> bool {
        let is_timed = |of: &PlannedStream| {
            self.tables_under(of.step).iter().any(|table| self.tables[*table].table.event_time.is_some())
        };
        self.is_bounded(table) && (!self.is_bounded(stream) || is_timed(stream) && !is_timed(table))
    }

    /// Which input is the stream (0 is the left), if streaming mode runs this join as a lookup.
    fn lookup_side(&self, node: &logical::Join, inputs: &[PlannedStream; 2]) -> Result<Option<usize>> {
        let condition = Condition::of(node)?;
        let pairing = condition.pairing(node, [0, 1].map(|_| vec![0; condition.pairs.len()]))?;
        Ok((0..2).find(|side| {
            !pairing.tracks_matches(1 - side) && self.enriches(&inputs[1 - side], &inputs[*side])
        }))
    }

    /// Which input is the stream, if batch mode must run this join as a lookup to give the result of streaming mode.
    /// It must when streaming mode runs a lookup that keeps the stream's arrival order, and a later step reads that order.
    pub(super) fn ordered_lookup_side(
        &self,
        node: &logical::Join,
        inputs: &[PlannedStream; 2],
    ) -> Result<Option<usize>> {
        if !self.sorted_nodes.is_read_in_order(node) {
            return Ok(None);
        }
        let side = self.lookup_side(node, inputs)?;
        Ok(side.filter(|side| inputs[*side].ordered && !self.may_wait(&inputs[*side])))
    }

    /// Whether `stream` reads a table that some lookup loads first. Its rows can then arrive before another lookup's
    /// table is whole, and must be stored. This is true of every stream that has passed a lookup.
    fn may_wait(&self, stream: &PlannedStream) -> bool {
        self.tables_under(stream.step).into_iter().any(|table| self.tables[table].first)
    }

    /// Joins the stream on `side` with the bounded table on the other.
    pub(super) fn lookup(
        &mut self,
        node: &logical::Join,
        side: usize,
        want: Requirement,
    ) -> Result<PlannedStream> {
        let (condition, plans) = (Condition::of(node)?, [&node.left, &node.right]);
        let (mut inputs, mut keys, mut meanings) =
            (Vec::new(), [Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
        for at in 0..2 {
            let input =
                self.lower(plans[at], if at == side { want.with_real_bounds() } else { Requirement::ROWS })?;
            meanings[at] = if at == side {
                input.columns.clone()
            } else {
                vec![ColumnProperties::default(); input.columns.len()]
            };
            let names = plans[at].schema();
            let (input, columns) = self.with_columns(&input, &condition.guarded_side(at, names), names)?;
            keys[at] = columns;
            inputs.push(input);
        }
        let (stream, table) = (&inputs[side], &inputs[1 - side]);
        self.tables_under(table.step).into_iter().for_each(|table| self.tables[table].first = true);
        let may_wait = self.may_wait(stream);
        let sorts_matches = !table.ordered && self.sorted_nodes.is_read_in_order(node);

        let pairing = Arc::new(condition.pairing(node, keys)?);
        let (schema, rows, alike) = (pairing.schema.clone(), table.schema.clone(), identity(table));
        let shape = format!("{} for {}", held(&condition, node, 1 - side, table), stored(&stream.schema));
        let build = move |partition| {
            let lookup = LookupJoin::new(pairing.clone(), side, rows.clone(), alike.clone(), partition);
            Ok(if sorts_matches { lookup.with_sorted_matches() } else { lookup })
        };
        let recipe = OperatorSpec::new("lookup join", condition.detail(node), build)
            .with_state(shape, StateRetention::Bounded);
        let edges =
            [0, 1].map(|at| (&inputs[at], if at == side { Routing::Forward } else { Routing::Broadcast }));
        let joined = self.step(&edges, recipe, schema.clone());
        let mut computation = join_computation(node, &condition);
        computation.inputs[side].stores_rows = may_wait;
        self.record(joined.step, computation);
        Ok(PlannedStream {
            columns: joined_columns(node.join_type, meanings, schema.fields().len()),
            updating: stream.updating,
            ordered: stream.ordered && !may_wait,
            labelling: stream.labelling,
            ..joined
        })
    }
}

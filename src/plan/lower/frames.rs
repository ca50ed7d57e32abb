//! `OVER` with functions other than a lone rank.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, WindowFunction};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    self as logical, Expr, ExprSchemable, LogicalPlan, WindowFrameBound, WindowFrameUnits,
    WindowFunctionDefinition, lit,
};
use datafusion::physical_planner::create_window_expr;

use super::aggregate::calls;
use super::expression::{formula, listed, outline, refuse_unplanned, stored};
use super::order::order;
use super::stream::{PlannedStream, TimeRole, batch_schema, holding, window_among};
use super::{Lowering, Requirement};
use crate::operator::over::{
    BatchOver, FrameBound, FrameSpec, LagLead, OverFunction, OverOrdering, OverSpec, StreamingOver,
};
use crate::operator::sort::TieBreak;
use crate::operator::window::{TimeDomain, WindowInput, WindowOperator};
use crate::plan::{OperatorSpec, Routing, StateRetention, StepNeeds};
use crate::settings::RuntimeMode;
use crate::time::nanos_per_tick;
use crate::{Error, Result, function};

fn call_of(expr: &Expr) -> Result<WindowFunction> {
    refuse_unplanned(expr)?;
    match expr.clone().unalias_nested().data {
        Expr::WindowFunction(call) => Ok(*call),
        other => Err(Error::internal(format!("{other} stands among the calls with OVER"))),
    }
}

/// `None` if only DataFusion can find it. `by` is the type of the only key of the order.
fn edge(
    bound: &WindowFrameBound,
    units: WindowFrameUnits,
    by: Option<&DataType>,
) -> Option<(FrameBound, FrameBound)> {
    let (distance, sign) = match bound {
        _ if bound.is_unbounded() => return Some((FrameBound::Unbounded, FrameBound::Unbounded)),
        WindowFrameBound::CurrentRow if units == WindowFrameUnits::Rows => (&ScalarValue::UInt64(Some(0)), 1),
        WindowFrameBound::CurrentRow => return Some((FrameBound::Ticks(0), FrameBound::Ticks(0))),
        WindowFrameBound::Preceding(distance) => (distance, -1),
        WindowFrameBound::Following(distance) => (distance, 1),
    };
    match (units, distance, by) {
        (WindowFrameUnits::Rows, ScalarValue::UInt64(Some(rows)), _) => {
            let edge = FrameBound::Rows(sign * i64::try_from(*rows).unwrap_or(i64::MAX));
            Some((edge, edge))
        }
        (_, ScalarValue::IntervalMonthDayNano(Some(time)), Some(DataType::Timestamp(unit, _)))
            if time.months == 0 =>
        {
            let nanos = i128::from(time.days) * 86_400_000_000_000 + i128::from(time.nanoseconds);
            let (nanos, tick) = (nanos * i128::from(sign), i128::from(nanos_per_tick(*unit)));
            let edge = |ticks: i128| ticks.try_into().ok().map(FrameBound::Ticks);
            // As a start it is rounded up, and as an end down.
            edge(-(-nanos).div_euclid(tick)).zip(edge(nanos.div_euclid(tick)))
        }
        _ => None,
    }
}

/// The offset of a call of `LAG` or `LEAD`. `None` stands for a null offset, which makes the result null.
fn neighbour_offset(name: &str, offset: Option<&Expr>) -> Result<Option<i64>> {
    let Some(offset) = offset else { return Ok(Some(1)) };
    if let Some(constant) = offset.as_literal()
        && let Ok(ScalarValue::Int64(rows)) = constant.cast_to(&DataType::Int64)
        && ScalarValue::Int64(rows).cast_to(&DataType::Float64)? == constant.cast_to(&DataType::Float64)?
    {
        return Ok(rows);
    }
    let error =
        Error::invalid(format!("the offset of {} must be a constant whole number", name.to_uppercase()));
    Err(error.near(name).help("write a number of rows, as in LAG(x, 2)"))
}

/// Rows in the order of the clock have no peers, since which share a reading of it is chance.
fn function_of(call: &WindowFunction, names: &DFSchema, domain: Option<TimeDomain>) -> Result<OverFunction> {
    let (params, frame) = (&call.params, &call.params.window_frame);
    let aggregate = |function, args| {
        let (filter, nulls) = (params.filter.clone(), params.null_treatment);
        let call = AggregateFunction::new_udf(function, args, params.distinct, filter, Vec::new(), nulls);
        Ok::<_, Error>(calls([&Expr::AggregateFunction(call)], names)?.remove(0))
    };
    match (&call.fun, call.fun.name(), params.args.first()) {
        (WindowFunctionDefinition::AggregateUDF(function), ..) => {
            let by = match &params.order_by[..] {
                [sort] => Some(sort.expr.get_type(names)?),
                _ => None,
            };
            let [from, to] =
                [&frame.start_bound, &frame.end_bound].map(|b| edge(b, frame.units, by.as_ref()));
            let alone = |edge| match (edge, domain) {
                (FrameBound::Ticks(0), Some(TimeDomain::ProcessingTime)) => FrameBound::Rows(0),
                _ => edge,
            };
            let extent = match from.zip(to) {
                Some(((from, _), (_, to))) => FrameSpec::Between(alone(from), alone(to)),
                None => FrameSpec::Other(Arc::new(frame.clone())),
            };
            return Ok(OverFunction::Aggregate(aggregate(function.clone(), params.args.clone())?, extent));
        }
        (_, name @ ("lag" | "lead"), Some(value)) => match neighbour_offset(name, params.args.get(1))? {
            None => {
                let null = lit(ScalarValue::try_new_null(&value.get_type(names)?)?);
                let value = formula(&null, names)?;
                return Ok(OverFunction::LagLead(LagLead { value, offset: 0, default: None }));
            }
            Some(_) if params.null_treatment == Some(NullTreatment::IgnoreNulls) => {}
            Some(offset) => {
                return Ok(OverFunction::LagLead(LagLead {
                    value: formula(value, names)?,
                    offset: if name == "lag" { offset.saturating_neg() } else { offset },
                    default: params.args.get(2).map(|default| formula(default, names)).transpose()?,
                }));
            }
        },
        (_, "row_number", _) => {
            let so_far = FrameSpec::Between(FrameBound::Unbounded, FrameBound::Rows(0));
            return Ok(OverFunction::Aggregate(
                aggregate(function::built_in_aggregate("count")?, vec![lit(true)])?,
                so_far,
            ));
        }
        _ => {}
    }
    let call = function::with_compiled_arguments(&Expr::from(call.clone()), names)?;
    let context = PhysicalPlanningContext::default();
    Ok(OverFunction::Other(create_window_expr(&call, names, &ExecutionProps::new(), &context)?))
}

/// Why a function cannot be computed as rows come, if it cannot.
fn obstacle(function: &OverFunction, sort_keys: usize) -> Option<&'static str> {
    let looks_ahead = |edge: &FrameBound| {
        matches!(edge, FrameBound::Unbounded | FrameBound::Rows(1..) | FrameBound::Ticks(1..))
    };
    match function {
        OverFunction::Aggregate(_, FrameSpec::Between(_, to)) if looks_ahead(to) => {
            Some("over rows that follow")
        }
        OverFunction::Aggregate(
            _,
            FrameSpec::Between(FrameBound::Ticks(_), _) | FrameSpec::Between(_, FrameBound::Ticks(_)),
        ) if sort_keys > 1 => Some("over a RANGE that is ordered by more than time"),
        OverFunction::Aggregate(_, FrameSpec::Other(_)) => Some("over GROUPS or a RANGE of months"),
        OverFunction::LagLead(LagLead { offset: 1.., .. }) => Some("of a row that follows"),
        OverFunction::Other(_) => Some("in this form"),
        _ => None,
    }
}

/// For a checkpoint to compare.
fn describe(call: &WindowFunction, function: &OverFunction) -> String {
    let reach = match function {
        OverFunction::Aggregate(_, FrameSpec::Between(from, to)) => format!(" from {from} to {to}"),
        OverFunction::LagLead(neighbour) => format!(" at {}", neighbour.offset),
        _ => String::new(),
    };
    let distinct = if call.params.distinct { "distinct " } else { "" };
    format!("{}({distinct}{}){reach}", call.fun.name(), outline(&call.params.args))
}

impl Lowering<'_> {
    pub(super) fn over_frames(
        &mut self,
        node: &logical::Window,
        plain: PlannedStream,
    ) -> Result<PlannedStream> {
        let calls = node.window_expr.iter().map(call_of).collect::<Result<Vec<_>>>()?;
        let (partition_by, order_by) = (&calls[0].params.partition_by, &calls[0].params.order_by);
        let alike = |call: &WindowFunction| {
            call.params.partition_by == *partition_by && call.params.order_by == *order_by
        };
        if !calls.iter().all(alike) {
            return self.over_in_turn(node, &calls.iter().map(alike).collect::<Vec<_>>());
        }

        let names = node.input.schema();
        let roles: Vec<TimeRole> = partition_by.iter().map(|key| plain.meaning(key, names).role).collect();
        let window = window_among(&roles);
        let time = order_by.first().filter(|sort| sort.asc).map(|sort| &sort.expr);
        let domain = time.and_then(|time| plain.meaning(time, names).role.domain());
        let by_clock = domain == Some(TimeDomain::ProcessingTime);
        let input =
            if window.is_some() { self.lower(&node.input, Requirement::to_close(false))? } else { plain };
        let ordered = input.ordered
            || window.is_some() && self.keeps_order_within_sessions(&node.input, partition_by.clone())?;
        let ties = if ordered || by_clock { TieBreak::FirstToArrive } else { TieBreak::ByValue };
        let (keyed, partition) = self.with_columns(&input, partition_by, names)?;
        let functions =
            calls.iter().map(|call| function_of(call, names, domain)).collect::<Result<Vec<_>>>()?;
        let width = names.fields().len();
        let added = node.schema.fields()[width..].iter().map(|f| (f.name().clone(), f.data_type().clone()));
        let over = Arc::new(OverSpec {
            partition_key: partition.clone(),
            order: order(order_by, names, ties)?,
            functions,
            schema: super::stream::extended(&keyed.schema, added),
        });

        let described = calls.iter().zip(&over.functions).map(|(call, function)| describe(call, function));
        let described = described.collect::<Vec<_>>().join(", ");
        let sort_keys = || order_by.iter().map(|sort| &sort.expr);
        let detail =
            format!("[{described}] by [{}] for each [{}]", listed(sort_keys()), listed(partition_by));
        let shape = format!(
            "[{described}] by [{}] for each [{}] keeping {}",
            outline(sort_keys()),
            outline(partition_by),
            stored(&keyed.schema)
        );
        let (schema, in_order) =
            (over.schema.clone(), StepNeeds::ARRIVAL_ORDER.only_if(ties != TieBreak::ByValue));
        let own_roles = input.columns.iter().map(|meaning| &meaning.role);
        let computed = if window.is_some() || self.mode == RuntimeMode::Batch {
            let (side, shape) = match &window {
                None => (WindowInput::global(partition), shape),
                Some((windows, end)) => {
                    let others = (0..roles.len()).filter(|key| !roles[*key].is_bound() || key == end);
                    let key = others.map(|key| partition[key]).collect();
                    (keyed.side(windows, partition[*end], key), format!("{shape} over {windows}"))
                }
            };
            let (needs, lifetime) = holding(window.as_ref().map(|(windows, _)| windows.as_ref()));
            let (kind, routing) = (if window.is_some() { "window over" } else { "over" }, side.key.clone());
            let close =
                move |_| Ok(WindowOperator::new(std::slice::from_ref(&side), BatchOver(over.clone())));
            let recipe = OperatorSpec::new(kind, detail, close)
                .with_state(shape, lifetime)
                .with_needs(needs | in_order);
            let roles =
                own_roles.map(|role| if window.is_some() { role.once_closed() } else { TimeRole::Plain });
            self.step(&[(&keyed, Routing::Key(routing))], recipe, schema).with_roles(roles)
        } else {
            let clock = self.clock_of(&calls, &over, &input, domain, names)?;
            let (ttl, rows) = (self.settings.state_ttl, keyed.schema.clone());
            let lifetime = match (over.lookback_ticks(), ttl) {
                (Some(_), _) if by_clock => StateRetention::UntilWindowsClose,
                (Some(_), _) => StateRetention::UntilWatermarkPasses,
                _ if partition.is_empty() => StateRetention::Bounded,
                (None, ttl) => super::updating::lifetime(ttl),
            };
            let running = move |_| StreamingOver::new(over.clone(), &rows, clock, ttl);
            let recipe = OperatorSpec::new("running over", detail, running).with_state(shape, lifetime);
            let recipe = recipe.with_needs(in_order | StepNeeds::WATERMARK.only_if(!by_clock));
            // Rows wait for their own time, so no other time keeps up with its clock.
            let role = |(column, role): (usize, &TimeRole)| match clock {
                OverOrdering::EventTime(time) if column != time => TimeRole::Plain,
                _ => role.as_time(),
            };
            self.step(&[(&keyed, Routing::Key(partition))], recipe, schema)
                .with_roles(own_roles.enumerate().map(role))
        };
        let columns = (0..width).chain(keyed.columns.len()..computed.columns.len());
        Ok(self.pick(&computed, columns.collect(), batch_schema(&node.schema)))
    }

    /// The time that orders a stream's rows, if all the calls can be computed in that order.
    fn clock_of(
        &self,
        calls: &[WindowFunction],
        over: &OverSpec,
        input: &PlannedStream,
        domain: Option<TimeDomain>,
        names: &DFSchema,
    ) -> Result<OverOrdering> {
        let refuse = |what: &str| Error::unsupported(format!("in streaming mode, {what}")).near("OVER");
        let help = "partition by window_start and window_end, or run in batch mode";
        if input.updating {
            return Err(refuse("OVER on an updating result").help("run in batch mode"));
        }
        let order_by = &calls[0].params.order_by;
        let time = order_by.first().and_then(|sort| super::expression::column_index(&sort.expr, names));
        let clock = match (domain, time) {
            (Some(TimeDomain::EventTime), Some(time)) => OverOrdering::EventTime(time),
            (Some(TimeDomain::ProcessingTime), _) => OverOrdering::ProcessingTime,
            _ => {
                let error = refuse("OVER that is not in ascending order of a time attribute");
                return Err(error.help(format!("order by the table's event time, {help}")));
            }
        };
        for (call, function) in calls.iter().zip(&over.functions) {
            if let Some(how) = obstacle(function, order_by.len()) {
                return Err(refuse(&format!("{} {how}", call.fun.name().to_uppercase())).help(help));
            }
        }
        Ok(clock)
    }

    /// Computes the calls that are `first`, and the others on the result.
    fn over_in_turn(&mut self, node: &logical::Window, first: &[bool]) -> Result<PlannedStream> {
        let mut plan = LogicalPlan::clone(&node.input);
        let mut places = vec![0; first.len()];
        for turn in [true, false] {
            let calls: Vec<usize> = (0..first.len()).filter(|call| first[*call] == turn).collect();
            calls.iter().zip(plan.schema().fields().len()..).for_each(|(call, place)| places[*call] = place);
            let exprs = calls.iter().map(|call| node.window_expr[*call].clone()).collect();
            plan = LogicalPlan::Window(logical::Window::try_new(exprs, Arc::new(plan))?);
        }
        let all = self.lower(&plan, Requirement::ROWS)?;
        let columns = (0..node.input.schema().fields().len()).chain(places);
        Ok(self.pick(&all, columns.collect(), batch_schema(&node.schema)))
    }
}

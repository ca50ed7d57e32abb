//! Plans the steps that gather a keyed stream's elements, for each kind of window.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::{Expr, LogicalPlan, ident};

use super::flow::{Clock, Ending, Flow, Options, Rows, Width, to_their_keys};
use super::keyed::KeyedStep;
use super::{Element, Key, Windowed};
use crate::api::window::{self, PolicyWindow, Rule, Shape, TimeWindow};
use crate::operator::typed::OperatorContext;
use crate::operator::typed::clock::OnlyLate;
use crate::operator::typed::combine::{Combine, Slicing};
use crate::operator::typed::firings::{Firings, Labels};
use crate::operator::typed::fold::{Finish, Fold};
use crate::operator::typed::nested_options;
use crate::operator::typed::panes::Panes;
use crate::operator::typed::rows::{KEY, Layout, MARKER, MILLIS, NAMES, Outbox, Punctuation, TIME, VALUE};
use crate::operator::window::{TimeDomain, WindowSpec};
use crate::plan::logical::custom::CustomOperatorSpec;
use crate::plan::logical::policy::{PartitionLimit, WindowPolicies, WindowPolicy};
use crate::plan::{self, StateRetention, StepNeeds, TimeWindowNode, WindowKind};
use crate::settings::RuntimeMode;
use crate::time::Millis;
use crate::{Error, Result, options};

/// What is computed for each key and window.
pub(super) struct Gathering<K, V, A, C, O> {
    pub kind: &'static str,
    pub fold: Fold<V, A>,
    pub finish: Finish<K, A, C, O>,
    pub keeps_totals: bool,
}

impl<K: Key, V: Element, A: Element, O: Element> Gathering<K, V, A, bool, O> {
    pub fn new(
        kind: &'static str,
        fold: Fold<V, A>,
        finish: impl Fn(Windowed<K, A>) -> Result<O> + Send + Sync + 'static,
    ) -> Self {
        Self { kind, fold, finish: Arc::new(move |part, _| finish(part)), keeps_totals: false }
    }

    pub fn of_firings(self, rows: Rows, labels: Labels, options: Options) -> Result<Flow<O>> {
        let clock =
            if labels == Labels::Session && rows.clock == Clock::Event { Clock::Event } else { Clock::None };
        let (layout, punctuation) = (Layout::plain(clock.is_timed()), Punctuation::default());
        let own = punctuation.clone();
        let firings = CustomOperatorSpec {
            name: options.name,
            closes_windows: labels == Labels::Session,
            ..CustomOperatorSpec::new(self.kind, layout.schema.clone(), move |_| {
                let outbox = Outbox::new(layout.clone(), own.is_wanted());
                Ok(Firings::new(labels, self.fold.clone(), self.finish.clone(), outbox))
            })
        };
        // A firing must reach one partition whole, so these rows are never spread.
        let rows = rows.at(options.parallelism);
        let rows = Rows { width: Width::Partitions(rows.parallelism), ..rows };
        Ok(Flow::plain(Rows { punctuation: vec![punctuation], ..rows.step(firings, clock)? }))
    }
}

/// Windows whose bounds do not depend on their elements.
pub(super) struct Fixed {
    pub kind: WindowKind,
    pub clock: Clock,
    pub lateness: i64,
}

impl Fixed {
    pub fn of_source<T>(flow: &Flow<T>) -> Result<Self> {
        if flow.rows.clock != Clock::SourceWindows {
            let error =
                Error::invalid("this step emits at the end of each source window, and its stream has none");
            return Err(
                error.help("call source_windows on the source; SourceWindow::All is one for everything")
            );
        }
        Ok(Self { kind: WindowKind::Tumble { size: 1, offset: 0 }, clock: Clock::SourceWindows, lateness: 0 })
    }

    pub fn gather<K: Key, V: Element, A: Element, C: Element, O: Element>(
        self,
        flow: Flow<(K, V)>,
        gathering: Gathering<K, V, A, C, O>,
        options: Options,
    ) -> Result<Flow<O>> {
        // Slices are merged in the order in which they come, which is not that of their elements.
        let keeps_order = gathering.fold.commutes || matches!(self.kind, WindowKind::Tumble { .. });
        let Some(fold) = gathering.fold.of_parts().filter(|_| keeps_order && self.lateness == 0) else {
            let rows = to_their_keys(keyed_rows(flow, self.clock, false)?);
            return self.panes(rows, gathering, |_| 1, options);
        };
        let slicing =
            if self.clock == Clock::Processing { Slicing::ByClock } else { Slicing::ByTime(self.kind) };
        let Gathering { kind, finish, keeps_totals, .. } = gathering;
        let parts = combined(flow, gathering.fold, slicing, self.clock)?;
        self.panes(parts, Gathering { kind, fold, finish, keeps_totals }, |part| part.0, options)
    }

    fn panes<K: Key, V: Element, A: Element, C: Element, O: Element>(
        self,
        rows: Rows,
        Gathering { kind, fold, finish, keeps_totals }: Gathering<K, V, A, C, O>,
        weight: fn(&V) -> u64,
        options: Options,
    ) -> Result<Flow<O>> {
        let Self { kind: shape, clock, lateness } = self;
        let (detail, needs, output) = match clock {
            Clock::SourceWindows => ("over source windows".into(), StepNeeds::default(), clock),
            Clock::Processing => (format!("over {shape} of processing time"), StepNeeds::CLOCK, Clock::None),
            _ if lateness > 0 => {
                (format!("over {shape} kept {lateness} ms longer"), StepNeeds::WATERMARK, clock)
            }
            _ => (format!("over {shape}"), StepNeeds::WATERMARK, clock),
        };
        let lifetime = if keeps_totals { StateRetention::Forever } else { StateRetention::UntilWindowsClose };
        KeyedStep { kind, detail, lifetime, needs, clock: output }.plan(
            rows,
            options,
            move |site: &OperatorContext| {
                let domain = match (clock, site.mode) {
                    (Clock::Processing, _) => TimeDomain::ProcessingTime,
                    (Clock::Event, RuntimeMode::Batch) => TimeDomain::EndOfInput,
                    _ => TimeDomain::EventTime,
                };
                let windows = WindowSpec::new(shape, domain, &MILLIS)?;
                Ok(Panes {
                    windows,
                    lateness,
                    fold: fold.clone(),
                    weight,
                    finish: finish.clone(),
                    closed: i64::MIN,
                })
            },
        )
    }
}

/// What each key gathered before the exchange, on its way to that key's partition.
pub(super) fn combined<K: Key, V: Element, A: Element>(
    flow: Flow<(K, V)>,
    fold: Fold<V, A>,
    slicing: Slicing,
    clock: Clock,
) -> Result<Rows> {
    let (layout, feed) = (Layout::keyed(clock.is_timed()), flow.feed);
    let combine = CustomOperatorSpec::new("combine", layout.schema.clone(), move |_| {
        Ok(Combine::new(feed.clone(), fold.clone(), slicing, Outbox::new(layout.clone(), false)))
    });
    flow.rows
        .step(CustomOperatorSpec { detail: flow.closures.join(", "), ..combine }, clock)
        .map(to_their_keys)
}

fn keyed_rows<K: Key, V: Element>(flow: Flow<(K, V)>, clock: Clock, keeps_markers: bool) -> Result<Rows> {
    let mut ending = Ending { layout: Layout::keyed(clock.is_timed()), clock, time: None, keeps_markers };
    if clock == Clock::Processing {
        ending.time = Some(Arc::new(|_| Ok(Millis::micro_batch_clock().0)));
    }
    flow.end(ending, None)
}

pub(super) fn check_event_time<T>(flow: &Flow<T>) -> Result<()> {
    if flow.rows.clock == Clock::Event {
        return Ok(());
    }
    let error = Error::invalid("this window goes by event time, and its stream has none");
    Err(error.help("call event_time on the stream, or processing_time on the window"))
}

pub(super) fn clock_of<T>(flow: &Flow<T>, window: &TimeWindow) -> Result<Clock> {
    match window.clock {
        window::Clock::Processing => Ok(Clock::Processing),
        window::Clock::Event(None) => check_event_time(flow).map(|()| Clock::Event),
        window::Clock::Event(Some(_)) => {
            Err(Error::invalid("a stream has no columns for Window::on to name")
                .help("call event_time on the stream"))
        }
    }
}

/// The operator that keeps the late rows of a window over this column.
pub(super) fn only_late(window: &Shape, time: usize, of: &DataType) -> Result<OnlyLate> {
    match window {
        Shape::Time(window) if window.kind.is_session() => {
            Err(Error::unsupported("the stream of a session's late rows"))
        }
        Shape::Time(window) if window.clock != window::Clock::Processing => Ok(OnlyLate {
            windows: WindowSpec::new(window.kind, TimeDomain::EventTime, of)?,
            time,
            lateness: i64::try_from(window.allowed_lateness.as_millis()).unwrap_or(i64::MAX),
        }),
        _ => Err(Error::invalid("only a window of event time has late rows")),
    }
}

pub(super) fn session_rows<K: Key, V: Element>(flow: Flow<(K, V)>, window: &TimeWindow) -> Result<Rows> {
    if !window.allowed_lateness.is_zero() {
        return Err(Error::invalid(
            "a session window takes no allowed_lateness: a closed session never reopens",
        ));
    }
    let clock = clock_of(&flow, window)?;
    let rows = keyed_rows(flow, clock, false)?;
    let (time, key) = (Column::from_name(NAMES[TIME]), vec![ident(NAMES[KEY])]);
    Ok(Rows { plan: TimeWindowNode::plan(rows.plan, window.kind, time, key)?, ..rows })
}

pub(super) fn policy_rows<K: Key, V: Element>(flow: Flow<(K, V)>, window: &PolicyWindow) -> Result<Rows> {
    let by_markers = matches!(window.size, Rule::Punctuation(None));
    if by_markers && flow.rows.punctuation.is_empty() {
        let error = Error::invalid("this window is flushed by markers, and none can reach it");
        return Err(
            error.help("sources of your own, operators and windows emit them, and groupings drop them")
        );
    }
    flow.rows.punctuation.iter().filter(|_| by_markers).for_each(Punctuation::want);
    let rows = keyed_rows(flow, Clock::None, by_markers)?;
    let policies = window.policies(Some(ident(NAMES[MARKER])), |expr| over_value(expr, &rows.plan))?;
    let key = (!window.across_keys).then(|| ident(NAMES[KEY])).into_iter().collect();
    Ok(Rows { plan: plan::logical::policy::PolicyWindowNode::plan(rows.plan, key, policies)?, ..rows })
}

/// An expression over the fields of a value, as one over its column.
fn over_value(expr: &Expr, plan: &LogicalPlan) -> Result<Expr> {
    let mut value = ident(NAMES[VALUE]);
    let mut value_type = plan.schema().field(VALUE).data_type();
    if let Some(columns) = nested_options::columns_within(value_type) {
        value = get_field(value, nested_options::COLUMNS);
        value_type = columns;
    }
    let fields: Vec<&str> = match value_type {
        DataType::Struct(fields) => fields.iter().map(|field| field.name().as_str()).collect(),
        _ => Vec::new(),
    };
    let replace = |expr: Expr| match &expr {
        Expr::Column(column) => match column.name.as_str() {
            name if fields.contains(&name) => Ok(Transformed::yes(get_field(value.clone(), name))),
            "value" => Ok(Transformed::yes(value.clone())),
            name => Err(options::unknown_name("field", name, fields.iter().copied().chain(["value"])).into()),
        },
        _ => Ok(Transformed::no(expr)),
    };
    Ok(expr.clone().transform_up(replace)?.data)
}

impl PolicyWindow {
    /// Its policies for the planner. `bind` fits an expression to the rows, and `marker` tells a marker.
    pub(crate) fn policies(
        &self,
        marker: Option<Expr>,
        bind: impl Fn(&Expr) -> Result<Expr>,
    ) -> Result<WindowPolicies> {
        let policy = |rule: &Rule| -> Result<WindowPolicy> {
            Ok(match rule {
                Rule::Count(rows) => WindowPolicy::Count(*rows),
                Rule::Time(length) => WindowPolicy::Time(*length),
                Rule::Delta { value, amount } => {
                    let amount = amount
                        .as_literal()
                        .ok_or_else(|| Error::invalid("a delta's amount is a constant"))?;
                    WindowPolicy::Delta(bind(value)?, amount.clone())
                }
                Rule::Punctuation(Some(condition)) => WindowPolicy::Punctuation(bind(condition)?),
                Rule::Punctuation(None) => WindowPolicy::Punctuation(marker.clone().ok_or_else(|| {
                    Error::unsupported("WindowPolicy::marker on a table")
                        .help("use WindowPolicy::punctuation")
                })?),
            })
        };
        Ok(WindowPolicies {
            size: policy(&self.size)?,
            trigger: self.every.as_ref().map(policy).transpose()?,
            partial: self.partial,
            limit: self.eviction.map(|eviction| match eviction {
                window::Eviction::PartitionAge(age) => PartitionLimit::PartitionAge(age),
                window::Eviction::PartitionCount(keys) => PartitionLimit::PartitionCount(keys),
                window::Eviction::TupleCount(rows) => PartitionLimit::TupleCount(rows),
            }),
            emit_evicted: self.emit_evicted,
        })
    }
}

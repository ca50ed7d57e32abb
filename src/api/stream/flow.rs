//! A stream as the planner sees it: some rows, and the closures that have yet to run on them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::logical_expr::LogicalPlan;

use crate::api::Job;
use crate::operator::typed::codec::{Codec, Element, Key};
use crate::operator::typed::convert::{Convert, Pass, Spread, Timer};
use crate::operator::typed::rows;
use crate::operator::typed::rows::{Feed, KEY, Layout, Outbox, Punctuation, TIME, Take};
use crate::plan::logical::custom::{
    CustomInput, CustomOperatorSpec, LegacyMinParallelism, TimeAttributeKind,
};
use crate::plan::{Routing, StepNeeds};
use crate::{Error, Result};

/// What the user said of one step.
#[derive(Clone, Default)]
pub struct Options {
    pub name: Option<String>,
    pub parallelism: Option<usize>,
}

/// What the time of a stream's rows is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    None,
    Event,
    SourceWindows,
    /// Only between a closure and a window that goes by it.
    Processing,
}

impl Clock {
    pub fn is_timed(self) -> bool {
        self != Self::None
    }

    /// That of a step with these inputs.
    pub fn of_all(clocks: &[Self]) -> Result<Self> {
        match clocks {
            [first, others @ ..] if others.iter().all(|other| other == first) => Ok(*first),
            _ if clocks.contains(&Self::SourceWindows) => {
                let error = Error::invalid("some of these inputs are in source windows, and some are not");
                Err(error.help("call source_windows on each of them"))
            }
            _ => Ok(Self::None),
        }
    }
}

/// Where the last step's rows are made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Width {
    /// In the stage of a source, whose splits go to any number of partitions in order.
    Source,
    /// In so many partitions, or else in as many as the job has.
    Partitions(Option<usize>),
}

/// How an earlier grouping restricts the partitions that the rows may go to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// Not at all.
    Free,
    /// The rows are yet to be routed, among a number of partitions that the grouping or `parallelism` has set.
    Pinned,
    /// The rows have been routed by key or by number, and only steps without state have followed. Those that are in
    /// one partition must stay together.
    Grouped,
    /// The rows have been broadcast, and only steps without state have followed. Every partition has them all.
    Replicated,
}

#[derive(Clone)]
pub struct Rows {
    pub job: Job,
    pub plan: LogicalPlan,
    pub width: Width,
    /// How the next step gets them, and its parallelism unless that is the job's.
    pub routing: Routing,
    pub parallelism: Option<usize>,
    pub placement: Placement,
    /// Set once the closures after a grouping have taken the parallelism of a later step.
    pub inherited: Option<LegacyMinParallelism>,
    pub clock: Clock,
    /// Of each step whose markers they may hold.
    pub punctuation: Vec<Punctuation>,
}

impl Rows {
    pub fn of_source(job: &Job, plan: LogicalPlan, options: &Options) -> Self {
        Self {
            job: job.clone(),
            plan,
            width: Width::Source,
            routing: Routing::Forward,
            parallelism: options.parallelism,
            placement: Placement::Free,
            inherited: None,
            clock: Clock::None,
            punctuation: Vec::new(),
        }
    }

    pub fn schema(&self) -> SchemaRef {
        self.plan.schema().inner().clone()
    }

    /// These rows as the input of a step with this parallelism, each of whose partitions gets a share.
    fn input(self, parallelism: Option<usize>) -> Result<CustomInput> {
        let may_widen = match (self.width, parallelism) {
            (Width::Source, _) | (_, Some(1)) | (Width::Partitions(None), None) => false,
            (Width::Partitions(senders), receivers) => {
                senders.zip(receivers).is_none_or(|(few, many)| few < many)
            }
        };
        if !may_widen || self.routing != Routing::Forward || self.placement == Placement::Grouped {
            return Ok(CustomInput { plan: self.plan, routing: self.routing });
        }
        let own = self.schema();
        let target = Arc::new(Field::new(format!("__target_{}", own.fields().len()), DataType::UInt32, true));
        let schema = Arc::new(Schema::new(own.fields().iter().cloned().chain([target]).collect::<Vec<_>>()));
        let spread = CustomOperatorSpec {
            detail: "in order".into(),
            ..CustomOperatorSpec::new("spread", schema.clone(), move |site| {
                Ok(Spread::new(schema.clone(), site, parallelism.unwrap_or(site.settings.parallelism)))
            })
        };
        Ok(CustomInput {
            plan: spread.into_plan(vec![CustomInput::forward(self.plan)])?,
            routing: Routing::Direct(own.fields().len()),
        })
    }

    /// Adds a step that reads these rows, and gives rows with this clock.
    pub fn step(self, definition: CustomOperatorSpec, clock: Clock) -> Result<Self> {
        self.step_with(Vec::new(), definition, clock)
    }

    /// The step has the parallelism of its definition, or else the one that these rows hand down.
    pub fn step_with(
        self,
        others: Vec<Self>,
        mut definition: CustomOperatorSpec,
        clock: Clock,
    ) -> Result<Self> {
        let partitions = definition.parallelism.or(self.parallelism);
        let is_chained = others.is_empty() && self.routing == Routing::Forward && definition.state.is_none();
        let width = match (self.width, partitions) {
            (Width::Source, None) if is_chained => Width::Source,
            _ => Width::Partitions(partitions),
        };
        definition.parallelism = partitions;
        definition.needs = definition.needs | StepNeeds::ARRIVAL_ORDER;
        definition.time_attributes = match clock {
            Clock::Event => vec![(TIME, TimeAttributeKind::Event)],
            Clock::Processing => vec![(TIME, TimeAttributeKind::Processing)],
            Clock::None | Clock::SourceWindows => Vec::new(),
        };
        let (job, parallelism) = (self.job.clone(), self.parallelism);
        let all: Vec<Self> = [self].into_iter().chain(others).collect();
        let punctuation = all.iter().flat_map(|rows| rows.punctuation.clone()).collect();
        let placement = if definition.state.is_some() {
            Placement::Free
        } else if all.iter().any(Self::is_grouped) {
            Placement::Grouped
        } else if all.iter().all(|rows| rows.is_replicated_among(partitions)) {
            Placement::Replicated
        } else {
            Placement::Free
        };
        let plan = definition
            .into_plan(all.into_iter().map(|rows| rows.input(partitions)).collect::<Result<_>>()?)?;
        Ok(Self {
            job,
            plan,
            width,
            routing: Routing::Forward,
            parallelism,
            placement,
            inherited: None,
            clock,
            punctuation,
        })
    }

    /// Whether each partition of a step with this parallelism gets all the rows.
    pub fn is_replicated_among(&self, parallelism: Option<usize>) -> bool {
        match self.routing {
            Routing::Broadcast => true,
            Routing::Forward => {
                self.placement == Placement::Replicated && self.width == Width::Partitions(parallelism)
            }
            _ => false,
        }
    }

    fn is_grouped(&self) -> bool {
        match &self.routing {
            Routing::Key(columns) => !columns.is_empty(),
            Routing::Direct(_) => true,
            Routing::Forward => self.placement == Placement::Grouped,
            Routing::RoundRobin | Routing::Broadcast => false,
        }
    }

    /// Whether a grouping is yet to route them, among as many partitions as the next step turns out to have.
    fn awaits_parallelism(&self) -> bool {
        self.routing != Routing::Forward && self.placement != Placement::Pinned
    }

    /// For the next step and those after it.
    pub fn at(mut self, parallelism: Option<usize>) -> Self {
        if parallelism.is_some() && self.routing != Routing::Forward {
            self.placement = Placement::Pinned;
        }
        Self { parallelism: parallelism.or(self.parallelism), ..self }
    }
}

/// How a stream's pending closures become a step.
pub struct Ending<T> {
    pub layout: Layout<T>,
    pub clock: Clock,
    pub time: Option<Timer<T>>,
    pub keeps_markers: bool,
}

#[derive(Clone)]
pub struct Flow<T> {
    pub rows: Rows,
    pub feed: Feed<T>,
    /// The kinds of the feed's closures. With none, each row that is no marker is one element.
    pub closures: Vec<&'static str>,
    /// Whether the elements are the value column of the rows, in their own codec.
    pub is_plain: bool,
}

impl<T: Element> Flow<T> {
    pub fn plain(rows: Rows) -> Self {
        Self { rows, feed: rows::values(Codec::new()), closures: Vec::new(), is_plain: true }
    }

    pub fn fused<U>(
        mut self,
        what: &'static str,
        closure: impl Fn(usize, T, Take<U>) -> Result<()> + Send + Sync + 'static,
    ) -> Flow<U> {
        self.closures.push(what);
        let before = self.feed;
        let feed: Feed<U> =
            Arc::new(move |batch, take| before(batch, &mut |row, element| closure(row, element, take)));
        Flow { rows: self.rows, feed, closures: self.closures, is_plain: false }
    }

    /// With its closures run, so that they run once however many steps read it.
    pub fn shared(self) -> Result<Self> {
        if self.closures.is_empty() { Ok(self) } else { self.encode(None) }
    }

    /// Ready for closures that run at this parallelism.
    pub fn at(self, parallelism: Option<usize>) -> Result<Self> {
        let flow =
            if parallelism.is_none() || parallelism == self.rows.parallelism || self.closures.is_empty() {
                self
            } else if self.rows.awaits_parallelism() {
                self.routed_among(parallelism)
            } else {
                self.shared()?
            };
        Ok(Self { rows: flow.rows.at(parallelism), ..flow })
    }

    /// Has a grouping that is yet to route these rows choose among the partitions of a later step, which has this
    /// parallelism. The closures between the two then run in those partitions.
    pub fn routed_among(mut self, parallelism: Option<usize>) -> Self {
        if self.rows.awaits_parallelism() {
            self.rows.inherited.get_or_insert(LegacyMinParallelism(self.rows.parallelism));
            self.rows.parallelism = parallelism;
        }
        self
    }

    pub fn ending(&self, layout: fn(bool) -> Layout<T>) -> Ending<T> {
        let clock = self.rows.clock;
        Ending { layout: layout(clock.is_timed()), clock, time: None, keeps_markers: true }
    }

    pub fn encode(self, name: Option<String>) -> Result<Self> {
        let ending = self.ending(Layout::plain);
        self.end(ending, name).map(Self::plain)
    }

    /// Makes a step of its closures.
    pub fn end(self, ending: Ending<T>, name: Option<String>) -> Result<Rows> {
        let (Ending { layout, clock, time, keeps_markers }, feed) = (ending, self.feed);
        let convert = CustomOperatorSpec::new("closures", layout.schema.clone(), move |_| {
            Ok(Convert {
                feed: feed.clone(),
                time: time.clone(),
                outbox: Outbox::new(layout.clone(), keeps_markers),
            })
        });
        let inherited = self.rows.inherited;
        let convert = CustomOperatorSpec {
            name,
            detail: self.closures.join(", "),
            legacy_min_parallelism: inherited,
            ..convert
        };
        let mut rows = self.rows.step(convert, clock)?;
        rows.punctuation.retain(|_| keeps_markers);
        Ok(rows)
    }

    pub fn union(self, others: Vec<Self>, input_roles: Vec<String>, options: Options) -> Result<Self> {
        let clocks: Vec<Clock> = [&self].into_iter().chain(&others).map(|flow| flow.rows.clock).collect();
        let clock = Clock::of_all(&clocks)?;
        let layout = Layout::<T>::plain(clock.is_timed());
        let rows = |flow: Self| match flow.is_plain && flow.rows.clock == clock {
            true => Ok(flow.rows),
            false => {
                flow.end(Ending { layout: layout.clone(), clock, time: None, keeps_markers: true }, None)
            }
        };
        let parallelism = options.parallelism.or(self.rows.parallelism);
        let first = rows(self.routed_among(parallelism))?;
        let others =
            others.into_iter().map(|other| rows(other.routed_among(parallelism))).collect::<Result<_>>()?;
        let union = CustomOperatorSpec {
            name: options.name,
            detail: format!("{} inputs", clocks.len()),
            input_roles,
            ..pass("union", layout.schema)
        };
        first.at(options.parallelism).step_with(others, union, clock).map(Self::plain)
    }
}

impl<K: Key, V: Element> Flow<(K, V)> {
    /// Rows in the keyed layout, on their way to the partitions of their keys.
    pub fn by_key(self) -> Result<Rows> {
        let ending = Ending { keeps_markers: false, ..self.ending(Layout::keyed) };
        self.end(ending, None).map(to_their_keys)
    }
}

pub fn to_their_keys(rows: Rows) -> Rows {
    Rows { routing: Routing::Key(vec![KEY]), ..rows }
}

pub fn pass(kind: &'static str, schema: SchemaRef) -> CustomOperatorSpec {
    CustomOperatorSpec::new(kind, schema.clone(), move |_| Ok(Pass(schema.clone())))
}

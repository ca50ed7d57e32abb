//! Operators of the user's own: what they implement, and how they are wired into a job.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt32Type;

use super::context::{Scope, Surroundings};
use super::flow::{Clock, Flow, Options, Rows};
use super::grouping::numbered;
use super::host::{self, Delivery, Host};
use super::{Context, Element, Fallible, Key, KeyedStream, Split, Stream, Timer};
use crate::api::Job;
use crate::operator::typed::codec::Codec;
use crate::operator::typed::kept::Kept;
use crate::operator::typed::rows::{KEY, Outbox, Punctuation, Take, VALUE, elements};
use crate::plan::logical::custom::CustomOperatorSpec;
use crate::plan::{StateRetention, StepNeeds};
use crate::settings::RuntimeMode;
use crate::{Error, Result};

/// One partition of a step of your own. Each of its inputs has a handler, which is usually a method.
///
/// Its own fields are not checkpointed. What must outlast a crash goes in [`Context::state`].
///
/// ```
/// use sakia::{Context, Fallible, Job, Operator};
///
/// struct Changes;
///
/// impl Operator for Changes {
///     type Key = char;
///     type State = i32;
///     type Output = i32;
/// }
///
/// impl Changes {
///     fn on_reading(&mut self, reading: i32, context: &mut Context<Self>) -> Fallible {
///         let before = std::mem::replace(context.state(), reading);
///         context.emit(reading - before);
///         Ok(())
///     }
/// }
///
/// let job = Job::new().parallelism(1);
/// let readings = job.iter([('a', 5), ('b', 1), ('a', 7)]).key_by_with(|pair| pair.0, |pair| pair.1);
/// let changes = readings.transform(|| Changes, Changes::on_reading).collect();
/// job.run()?;
/// assert_eq!(changes.take(), [5, 1, 2]);
/// # Ok::<(), sakia::Error>(())
/// ```
pub trait Operator: Sized + Send + 'static {
    /// The key of its keyed inputs, or `()` if it has none.
    type Key: Key;
    /// What it keeps for each key, and for each partition.
    type State: Element + Default;
    /// What it emits.
    type Output: Element;

    /// Called once in each run, after its state is restored and before anything else.
    fn setup(&mut self, _context: &mut Context<Self>) -> Fallible {
        Ok(())
    }

    /// Called for each timer that [`Context::set_timer`] set.
    fn on_timer(&mut self, _timer: Timer, _context: &mut Context<Self>) -> Fallible {
        Ok(())
    }

    /// Called once all its inputs have ended. It may still emit.
    fn finish(&mut self, _context: &mut Context<Self>) -> Fallible {
        Ok(())
    }

    /// Called when a run that set it up ends, in any way.
    fn cleanup(&mut self) {}

    /// Adds another partition's state to its own, when a job resumes with fewer partitions. The state of
    /// keys needs no merging.
    fn merge(&mut self, _own: &mut Self::State, _other: Self::State) -> Fallible {
        Err("the states of two partitions must become one, and the operator does not implement merge".into())
    }
}

/// Plans the closures before an input, given the parallelism of the operator.
type PlanInput<O> = Box<dyn FnOnce(Option<usize>) -> Result<(Rows, Delivery<O>)> + Send + Sync>;

struct Input<O: Operator> {
    /// The parallelism that its stream hands down.
    parallelism: Option<usize>,
    plan: PlanInput<O>,
}

/// An [`Operator`] that is being given its inputs and outputs.
#[must_use = "an operator does nothing until its output reaches a sink"]
pub struct OperatorBuilder<O: Operator> {
    job: Job,
    make: Arc<dyn Fn() -> O + Send + Sync>,
    options: Options,
    inputs: Vec<(String, Result<Input<O>>)>,
}

impl Job {
    /// Starts a step of your own with any number of inputs and outputs. `make` is called for each partition.
    pub fn apply_operator<O: Operator>(
        &self,
        make: impl Fn() -> O + Send + Sync + 'static,
    ) -> OperatorBuilder<O> {
        OperatorBuilder {
            job: self.clone(),
            make: Arc::new(make),
            options: Options::default(),
            inputs: Vec::new(),
        }
    }
}

impl<T: Element> Stream<T> {
    /// Runs an [`Operator`] with this stream as its one input. Its state is that of each partition.
    pub fn transform<O: Operator>(
        self,
        make: impl Fn() -> O + Send + Sync + 'static,
        handle: impl Fn(&mut O, T, &mut Context<O>) -> Fallible + Send + Sync + 'static,
    ) -> Stream<O::Output> {
        let name = self.label.clone().unwrap_or_else(|| DEFAULT.into());
        self.job.apply_operator(make).input(&name, self, handle).output()
    }
}

impl<K: Key, V: Element> KeyedStream<K, V> {
    /// Runs an [`Operator`] with these values as its one input. Its state and timers are those of each key.
    pub fn transform<O: Operator<Key = K>>(
        self,
        make: impl Fn() -> O + Send + Sync + 'static,
        handle: impl Fn(&mut O, V, &mut Context<O>) -> Fallible + Send + Sync + 'static,
    ) -> Stream<O::Output> {
        let name = self.pairs.label.clone().unwrap_or_else(|| DEFAULT.into());
        self.pairs.job.apply_operator(make).keyed_input(&name, self, handle).output()
    }
}

/// The name of a stream that was given none.
const DEFAULT: &str = "default";

impl<O: Operator> OperatorBuilder<O> {
    /// Adds an input, whose elements go to `handle` in whichever partition its grouping picks.
    pub fn input<T: Element>(
        mut self,
        name: &str,
        stream: Stream<T>,
        handle: impl Fn(&mut O, T, &mut Context<O>) -> Fallible + Send + Sync + 'static,
    ) -> Self {
        let stream_name = name.to_owned();
        let input = stream.flow_in(&self.job).map(|flow| Input {
            parallelism: flow.rows.parallelism,
            plan: Box::new(move |parallelism| {
                let flow = flow.routed_among(parallelism).shared()?;
                Ok((flow.rows, host::plain(stream_name, flow.feed, handle)))
            }),
        });
        self.inputs.push((name.into(), input));
        self
    }

    /// Adds an input, whose values go to `handle` with the state of their key.
    pub fn keyed_input<V: Element>(
        mut self,
        name: &str,
        stream: KeyedStream<O::Key, V>,
        handle: impl Fn(&mut O, V, &mut Context<O>) -> Fallible + Send + Sync + 'static,
    ) -> Self {
        let rows = stream.pairs.flow_in(&self.job).and_then(Flow::by_key);
        let delivery = host::keyed(name.into(), handle);
        let input = rows.map(|rows| Input {
            parallelism: rows.parallelism,
            plan: Box::new(move |_| Ok((rows, delivery))),
        });
        self.inputs.push((name.into(), input));
        self
    }

    /// As [`Stream::name`].
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.options.name = Some(name.into());
        self
    }

    /// As [`Stream::parallelism`]. The default is that of the first input.
    pub fn parallelism(mut self, partitions: usize) -> Self {
        self.options.parallelism = Some(partitions);
        self
    }

    /// Its one output.
    pub fn output(mut self) -> Stream<O::Output> {
        let (job, own) = (self.job.clone(), self.options.clone());
        let label = own.name.clone();
        let stream = Stream::open(&job, move |options| {
            self.options = options;
            self.plan(vec![DEFAULT.into()])
        });
        Stream { label, ..stream.with_options(|options| *options = own) }
    }

    /// Its outputs, by the names that [`Context::emit_to`] takes.
    pub fn outputs(self, names: impl IntoIterator<Item: Into<String>>) -> Split<O::Output> {
        let (job, names): (_, Vec<String>) = (self.job.clone(), names.into_iter().map(Into::into).collect());
        let all = self.plan(names.clone()).inspect_err(|mistake| job.refuse(mistake.clone()));
        (0..).zip(names).fold(Split::new(&job, all), |split, (output, name)| {
            split.with_branch(name, |all| {
                let codec = Codec::<O::Output>::new();
                let feed = move |batch: &RecordBatch, take: Take<O::Output>| {
                    let outputs = batch.column(KEY).as_primitive::<UInt32Type>();
                    codec.each(
                        batch.column(VALUE),
                        elements(batch).filter(|row| outputs.value(*row) == output),
                        take,
                    )
                };
                Flow { rows: all.rows, feed: Arc::new(feed), closures: vec!["with_stream"], is_plain: false }
            })
        })
    }

    fn plan(self, outputs: Vec<String>) -> Result<Flow<O::Output>> {
        let Self { job, make, options, inputs } = self;
        let (names, inputs): (Vec<_>, Vec<_>) = inputs.into_iter().unzip();
        let inputs = inputs.into_iter().collect::<Result<Vec<_>>>()?;
        let parallelism = options.parallelism.or(inputs.first().and_then(|first| first.parallelism));
        let planned = inputs.into_iter().map(|input| (input.plan)(parallelism));
        let (mut rows, deliveries): (Vec<Rows>, Vec<_>) = planned.collect::<Result<_>>()?;
        if rows.is_empty() || outputs.is_empty() {
            return Err(Error::invalid("an operator needs an input and an output"));
        }
        let clock = Clock::of_all(&rows.iter().map(|rows| rows.clock).collect::<Vec<_>>())?;
        let is_replicated = rows.iter().all(|rows| rows.is_replicated_among(parallelism));
        let (layout, punctuation) = (numbered::<O::Output>(clock.is_timed()), Punctuation::default());
        let upstream: Vec<_> =
            rows.iter().flat_map(|rows| rows.punctuation.clone()).chain([punctuation.clone()]).collect();
        let (deliveries, settings, counters) =
            (Arc::<[_]>::from(deliveries), job.given_settings(), job.counters());
        let name = options.name.clone().unwrap_or_else(|| job.unique("operator"));
        let host = CustomOperatorSpec {
            name: options.name,
            detail: format!("from [{}] to [{}]", names.join(", "), outputs.join(", ")),
            state: Some((Kept::<O::Key, Scope<O::State>>::shape(), StateRetention::Forever)),
            needs: StepNeeds::CLOCK
                | StepNeeds::ALL_ROW_WATERMARKS.only_if(clock == Clock::Event)
                | StepNeeds::LAST_WATERMARK.only_if(clock.is_timed()),
            ..CustomOperatorSpec::new("operator", layout.schema.clone(), move |site| {
                let around = Surroundings {
                    site: site.clone(),
                    name: name.clone(),
                    outputs: outputs.clone(),
                    settings: settings.clone(),
                    counters: counters.clone(),
                    is_timed: clock.is_timed(),
                    has_watermarks: clock == Clock::SourceWindows
                        || (clock == Clock::Event && site.mode == RuntimeMode::Streaming),
                };
                let outbox = Outbox::new(layout.clone(), punctuation.is_wanted());
                Ok(Host::new(make(), deliveries.clone(), around, is_replicated, outbox))
            })
        };
        let rows = rows.remove(0).at(options.parallelism).step_with(rows, host, clock)?;
        Ok(Flow::plain(Rows { punctuation: upstream, ..rows }))
    }
}

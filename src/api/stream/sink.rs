//! Where the elements of a stream go.

use std::fmt::{self, Debug, Write as _};
use std::io::{self, Write as _};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use arrow::datatypes::SchemaRef;
use serde_json::Value;

use super::flow::{Rows, pass};
use super::{AnyError, Element, Fallible, Stream, failure, locked};
use crate::chunk::Chunk;
use crate::connector::{self, Barrier, SinkAttempt, WriterDistribution};
use crate::operator::typed::codec::{unreadable, unwritable};
use crate::operator::typed::exact;
use crate::operator::typed::rows::Feed;
use crate::plan::{JobOutput, Routing};
use crate::time::Millis;
use crate::{Error, Result};

/// A sink of your own, with a two-phase commit.
///
/// Each partition has one that it [`put`](Self::put)s to and [`prepare`](Self::prepare)s at each
/// checkpoint. One more, which is never set up, gets the calls of [`commit`](Self::commit) and
/// [`discard`](Self::discard). Output that shows only once it is committed shows exactly once.
pub trait Sink<T>: Send + 'static {
    /// What describes prepared output. It goes into the checkpoint, as JSON.
    type Staged: Element;

    /// Called before the first `put`, with the partition's number.
    fn setup(&mut self, _partition: usize) -> Fallible {
        Ok(())
    }

    /// Takes an element.
    fn put(&mut self, element: T) -> Fallible;

    /// Makes what was put since the last call durable but still unseen. It is called at each checkpoint, and
    /// at the end.
    fn prepare(&mut self) -> Fallible<Self::Staged>;

    /// Shows prepared output, once a checkpoint holds it. A job that resumes commits that checkpoint's
    /// output again, so doing it twice must do no harm.
    fn commit(&mut self, _staged: Self::Staged) -> Fallible {
        Ok(())
    }

    /// Removes whatever was put or prepared and is not committed. It is called when a job starts, and may be
    /// when it fails.
    fn discard(&mut self) -> Fallible {
        Ok(())
    }

    /// Called when a run that set it up ends, in any way.
    fn cleanup(&mut self) {}
}

/// The elements that have reached [`Stream::collect`].
#[derive(Clone, Debug)]
pub struct Collected<T>(Arc<Mutex<Vec<T>>>);

impl<T> Collected<T> {
    /// Those since the last call, in arrival order.
    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut locked(&self.0))
    }
}

impl<T: Element> Stream<T> {
    /// Prints each element on a line of the standard output.
    pub fn log(self)
    where
        T: Debug,
    {
        self.in_order("log", |elements| {
            let mut text = String::new();
            elements.iter().try_for_each(|element| writeln!(text, "{element:?}")).map_err(failure)?;
            io::stdout().lock().write_all(text.as_bytes()).map_err(|error| match error.kind() {
                io::ErrorKind::BrokenPipe => Error::closed_pipe(),
                _ => Error::failed(format!("cannot print: {error}")),
            })
        });
    }

    /// Calls `consume` with each element, one at a time and in arrival order. After a crash it gets those
    /// since the last checkpoint again.
    pub fn consume(self, mut consume: impl FnMut(T) + Send + 'static) {
        self.in_order("consume", move |elements| {
            elements.into_iter().for_each(&mut consume);
            Ok(())
        });
    }

    /// As [`consume`](Self::consume). An error fails the job.
    pub fn try_consume<E: Into<AnyError>>(
        self,
        mut consume: impl FnMut(T) -> Result<(), E> + Send + 'static,
    ) {
        self.in_order("consume", move |elements| {
            elements.into_iter().try_for_each(&mut consume).map_err(failure)
        });
    }

    /// Keeps the elements in memory as they arrive, committed or not.
    pub fn collect(self) -> Collected<T> {
        let all = Collected(Arc::default());
        let own = all.clone();
        self.in_order("collect", move |elements| {
            locked(&own.0).extend(elements);
            Ok(())
        });
        all
    }

    /// Writes to a [`SinkConnector`] of your own, which `make` gives for each partition. `name` identifies its staged
    /// output in checkpoints.
    pub fn sink<S: Sink<T>>(self, name: &str, make: impl Fn() -> S + Send + Sync + 'static) {
        self.write(name, WriterDistribution::Any, Arc::new(make), |sink, elements| {
            elements.into_iter().try_for_each(|element| sink.put(element)).map_err(failure)
        });
    }

    fn in_order(self, name: &str, take: impl FnMut(Vec<T>) -> Result<()> + Send + 'static) {
        let shared = Immediate(Arc::new(Mutex::new(take)));
        self.write(
            name,
            WriterDistribution::Single,
            Arc::new(move || Immediate(shared.0.clone())),
            |sink, elements| locked(&sink.0)(elements),
        );
    }

    fn write<S: Sink<T>>(self, name: &str, spread: WriterDistribution, make: Make<S>, put_all: PutAll<S, T>) {
        let job = self.job.clone();
        let output = self.flow().and_then(|flow| {
            let flow = flow.shared()?;
            let Rows { routing, parallelism, clock, .. } = &flow.rows;
            // A sink takes the partitions of the step before it.
            let needs_a_step =
                *routing != Routing::Forward || spread == WriterDistribution::Any && parallelism.is_some();
            let (exchange, clock) = (pass("exchange", flow.rows.schema()), *clock);
            let rows = if needs_a_step { flow.rows.step(exchange, clock)? } else { flow.rows };
            let sink =
                Adapter { name: name.into(), schema: rows.schema(), spread, feed: flow.feed, make, put_all };
            Ok(JobOutput::new(name, rows.plan, Arc::new(sink)))
        });
        job.defer(output).into_iter().for_each(|output| job.add_output(output));
    }
}

/// A closure as a sink with nothing to commit.
struct Immediate<F>(Arc<Mutex<F>>);

impl<T, F: FnMut(Vec<T>) -> Result<()> + Send + 'static> Sink<T> for Immediate<F> {
    type Staged = ();

    fn put(&mut self, element: T) -> Fallible {
        Ok(locked(&self.0)(vec![element])?)
    }

    fn prepare(&mut self) -> Fallible {
        Ok(())
    }
}

type Make<S> = Arc<dyn Fn() -> S + Send + Sync>;
type PutAll<S, T> = fn(&mut S, Vec<T>) -> Result<()>;

struct Adapter<S, T> {
    name: String,
    schema: SchemaRef,
    spread: WriterDistribution,
    feed: Feed<T>,
    make: Make<S>,
    put_all: PutAll<S, T>,
}

impl<S, T> Debug for Adapter<S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl<S: Sink<T>, T: Element> connector::SinkConnector for Adapter<S, T> {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        format!("of {}", std::any::type_name::<T>())
    }

    fn identity(&self) -> String {
        self.name.clone()
    }

    fn accepts_changelog(&self) -> bool {
        false
    }

    /// Those that take every element in order print it, or hand it to the program.
    fn is_driver_only(&self) -> bool {
        self.spread == WriterDistribution::Single
    }

    fn distribution(&self) -> WriterDistribution {
        self.spread.clone()
    }

    fn open(
        &self,
        attempt: &SinkAttempt,
        restored: Option<Value>,
    ) -> Result<Box<dyn connector::SinkCommitter>> {
        let prepared = restored.as_ref().and_then(Value::as_array).cloned().unwrap_or_default();
        let mut committer = Committer {
            sink: (self.make)(),
            prepared,
            resumable: attempt.resumable,
            commit: |sink: &mut S, staged| {
                sink.commit(exact::from_json(staged).map_err(unreadable::<S::Staged>)?).map_err(failure)
            },
            discard: |sink| sink.discard().map_err(failure),
        };
        connector::SinkCommitter::commit(&mut committer)?;
        (committer.discard)(&mut committer.sink)?;
        Ok(Box::new(committer))
    }

    fn writer(&self, _: &SinkAttempt, partition: usize) -> Result<Box<dyn connector::SinkWriter>> {
        let (sink, feed, put_all) = ((self.make)(), self.feed.clone(), self.put_all);
        Ok(Box::new(Writer { sink, partition: Some(partition), feed, put_all }))
    }
}

struct Writer<S: Sink<T>, T> {
    sink: S,
    /// Taken when the sink is set up, which is on the compute pool, where a panic is caught.
    partition: Option<usize>,
    feed: Feed<T>,
    put_all: PutAll<S, T>,
}

impl<S: Sink<T>, T> Writer<S, T> {
    fn sink(&mut self) -> Result<&mut S> {
        self.partition.take().map_or(Ok(()), |partition| self.sink.setup(partition)).map_err(failure)?;
        Ok(&mut self.sink)
    }
}

impl<S: Sink<T>, T: Element> connector::SinkWriter for Writer<S, T> {
    fn write(&mut self, chunk: &Chunk, _: Millis) -> Result<()> {
        let mut elements = Vec::with_capacity(chunk.len());
        (self.feed)(&chunk.batch, &mut |_, element| {
            elements.push(element);
            Ok(())
        })?;
        (self.put_all)(self.sink()?, elements)
    }

    fn stage(&mut self, _: Barrier) -> Result<Value> {
        exact::to_json(&self.sink()?.prepare().map_err(failure)?).map_err(unwritable::<S::Staged>)
    }
}

impl<S: Sink<T>, T> Drop for Writer<S, T> {
    fn drop(&mut self) {
        if self.partition.is_none() {
            // The job's outcome is settled by now, and the panic hook has reported any panic.
            catch_unwind(AssertUnwindSafe(|| self.sink.cleanup())).ok();
        }
    }
}

struct Committer<S> {
    sink: S,
    /// What the last `prepare` gave, until all of it is committed.
    prepared: Vec<Value>,
    resumable: bool,
    commit: fn(&mut S, Value) -> Result<()>,
    discard: fn(&mut S) -> Result<()>,
}

impl<S: Send> connector::SinkCommitter for Committer<S> {
    fn prepare(&mut self, staged: Vec<Value>, _: Barrier) -> Result<Value> {
        self.prepared = staged;
        Ok(self.prepared.clone().into())
    }

    fn commit(&mut self) -> Result<()> {
        self.prepared.iter().try_for_each(|staged| (self.commit)(&mut self.sink, staged.clone()))?;
        self.prepared.clear();
        Ok(())
    }

    /// Prepared output may be in a manifest, and must then wait for the next run.
    fn abort(&mut self) {
        if self.prepared.is_empty() || !self.resumable {
            // The job is failing with an error of its own, and the next run discards again.
            catch_unwind(AssertUnwindSafe(|| (self.discard)(&mut self.sink))).ok();
        }
    }
}

//! The ways to end a stream: printing it, passing it to a closure, collecting it, or writing it to a [`Sink`].

use std::fmt::{Debug, Write as _};
use std::io::{self, Write as _};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use parking_lot::Mutex;

use super::handle::Stream;
use super::sink_adapter::{PutAllFn, Sink, SinkAdapter, SinkFactory};
use crate::api::fallible::{AnyError, Fallible, user_error};
use crate::connector::WriterDistribution;
use crate::operator::typed::element::Element;
use crate::plan::{JobOutput, Routing};
use crate::{Error, Result};

/// The elements that have reached [`Stream::collect`].
#[derive(Clone, Debug)]
pub struct Collected<T>(Arc<Mutex<Vec<T>>>);

// `parking_lot`'s mutex is not unwind safe, but users may rely on `Collected` being so.
impl<T> UnwindSafe for Collected<T> {}
impl<T> RefUnwindSafe for Collected<T> {}

impl<T> Collected<T> {
    /// Removes and returns the elements that have arrived since the last call, in arrival order.
    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock())
    }
}

impl<T: Element> Stream<T> {
    /// Prints each element to the standard output, one on each line.
    pub fn log(self)
    where
        T: Debug,
    {
        self.consume_batches("log", |elements| print_elements(&elements));
    }

    /// Calls `consume` with each element, one at a time and in arrival order. After a crash, it is called again
    /// with the elements since the last checkpoint.
    pub fn consume(self, mut consume: impl FnMut(T) + Send + 'static) {
        self.try_consume(move |element| {
            consume(element);
            Ok::<_, AnyError>(())
        });
    }

    /// Like [`consume`](Self::consume), for a function that can fail. An error fails the job.
    pub fn try_consume<E: Into<AnyError>>(
        self,
        mut consume: impl FnMut(T) -> Result<(), E> + Send + 'static,
    ) {
        self.consume_batches("consume", move |elements| {
            for element in elements {
                consume(element).map_err(user_error)?;
            }
            Ok(())
        });
    }

    /// Collects the elements in memory as they arrive, without waiting for a checkpoint.
    pub fn collect(self) -> Collected<T> {
        let collected = Arc::new(Mutex::new(Vec::new()));
        let destination = collected.clone();
        self.consume_batches("collect", move |elements| {
            destination.lock().extend(elements);
            Ok(())
        });
        Collected(collected)
    }

    /// Writes the stream to your own [`Sink`]. `make` creates the sink of each partition. `name` identifies the
    /// sink's staged output in checkpoints.
    pub fn sink<S: Sink<T>>(self, name: &str, make: impl Fn() -> S + Send + Sync + 'static) {
        self.add_sink(name, WriterDistribution::Any, Arc::new(make), |sink, elements| {
            for element in elements {
                sink.put(element).map_err(user_error)?;
            }
            Ok(())
        });
    }

    /// Adds a sink with one partition, which calls `consume` with each batch of elements in arrival order.
    fn consume_batches(self, name: &str, consume: impl FnMut(Vec<T>) -> Result<()> + Send + 'static) {
        let consume = Arc::new(Mutex::new(consume));
        let make_sink = Arc::new(move || ClosureSink { consume: consume.clone() });
        self.add_sink(name, WriterDistribution::Single, make_sink, |sink, elements| sink.put_all(elements));
    }

    fn add_sink<S: Sink<T>>(
        self,
        name: &str,
        distribution: WriterDistribution,
        make_sink: SinkFactory<S>,
        put_all: PutAllFn<S, T>,
    ) {
        let job = self.job.clone();
        let output = self.into_logical().and_then(|input| {
            let input = input.run_pending_closures()?;
            let mut rows = input.rows;
            // A sink has the partitions of the step before it, so a routing or a parallelism needs a step to apply to.
            let sets_parallelism = distribution == WriterDistribution::Any && rows.parallelism.is_some();
            if rows.routing != Routing::Forward || sets_parallelism {
                rows = rows.add_exchange()?;
            }
            let adapter = SinkAdapter {
                name: name.into(),
                schema: rows.schema(),
                distribution,
                pipeline: input.pipeline,
                make_sink,
                put_all,
            };
            Ok(JobOutput::new(name, rows.plan, Arc::new(adapter)))
        });
        if let Some(output) = job.ok_or_record(output) {
            job.add_output(output);
        }
    }
}

fn print_elements<T: Debug>(elements: &[T]) -> Result<()> {
    let mut lines = String::new();
    for element in elements {
        writeln!(lines, "{element:?}").map_err(user_error)?;
    }
    io::stdout().lock().write_all(lines.as_bytes()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Error::closed_pipe(),
        _ => Error::failed(format!("cannot print: {error}")),
    })
}

/// A sink that passes elements to a closure at once, and so has nothing to commit.
struct ClosureSink<F> {
    consume: Arc<Mutex<F>>,
}

impl<F> ClosureSink<F> {
    fn put_all<T>(&self, elements: Vec<T>) -> Result<()>
    where
        F: FnMut(Vec<T>) -> Result<()>,
    {
        let mut consume = self.consume.lock();
        consume(elements)
    }
}

impl<T, F: FnMut(Vec<T>) -> Result<()> + Send + 'static> Sink<T> for ClosureSink<F> {
    type Staged = ();

    fn put(&mut self, element: T) -> Fallible {
        Ok(self.put_all(vec![element])?)
    }

    fn prepare(&mut self) -> Fallible {
        Ok(())
    }
}

//! The public [`Sink`] trait, and the adapter that runs such a sink as a sink connector of the engine.

use std::fmt;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use serde_json::Value;

use crate::Result;
use crate::api::fallible::{Fallible, user_error};
use crate::chunk::Chunk;
use crate::connector::{Barrier, SinkAttempt, SinkCommitter, SinkConnector, SinkWriter, WriterDistribution};
use crate::operator::typed::element::{Element, deserialize_error, serialize_error};
use crate::operator::typed::exact;
use crate::operator::typed::pipeline::ElementPipeline;
use crate::operator::typed::type_name::stable_type_name;
use crate::time::Millis;

/// A sink that you implement, with a two-phase commit.
///
/// Each partition has its own instance, which gets the calls of [`put`](Self::put), and of
/// [`prepare`](Self::prepare) at each checkpoint. One more instance, which is never set up, gets the calls of
/// [`commit`](Self::commit) and [`discard`](Self::discard). If output becomes visible only when it is committed,
/// then each element is written exactly once.
pub trait Sink<T>: Send + 'static {
    /// Describes prepared output, such as the name of a file. It is stored in the checkpoint, as JSON.
    type Staged: Element;

    /// Called before the first `put`, with the index of the partition.
    fn setup(&mut self, _partition: usize) -> Fallible {
        Ok(())
    }

    /// Writes one element.
    fn put(&mut self, element: T) -> Fallible;

    /// Makes the elements that were put since the last call durable, but not yet visible. It is called at each
    /// checkpoint, and at the end of the job.
    fn prepare(&mut self) -> Fallible<Self::Staged>;

    /// Makes prepared output visible, once a checkpoint has recorded it. It must be idempotent: a job that resumes
    /// commits the output of its checkpoint again.
    fn commit(&mut self, _staged: Self::Staged) -> Fallible {
        Ok(())
    }

    /// Removes all output that was put or prepared and is not committed. It is called when a job starts, and may
    /// be called when a job fails.
    fn discard(&mut self) -> Fallible {
        Ok(())
    }

    /// Called at the end of a run that called [`setup`](Self::setup), whether the run finished, was stopped or
    /// failed.
    fn cleanup(&mut self) {}
}

/// Creates an instance of a user's sink.
pub(super) type SinkFactory<S> = Arc<dyn Fn() -> S + Send + Sync>;

/// Writes the elements of one chunk to a sink.
pub(super) type PutAllFn<S, T> = fn(&mut S, Vec<T>) -> Result<()>;

/// The sink connector for a user's sink `S` of elements `T`.
pub(super) struct SinkAdapter<S, T> {
    pub name: String,
    pub schema: SchemaRef,
    pub distribution: WriterDistribution,
    /// Decodes the elements from the rows.
    pub pipeline: ElementPipeline<T>,
    pub make_sink: SinkFactory<S>,
    pub put_all: PutAllFn<S, T>,
}

impl<S, T> fmt::Debug for SinkAdapter<S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl<S: Sink<T>, T: Element> SinkConnector for SinkAdapter<S, T> {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        format!("of {}", stable_type_name::<T>())
    }

    fn identity(&self) -> String {
        self.name.clone()
    }

    fn accepts_changelog(&self) -> bool {
        false
    }

    /// The sinks with a single writer print their elements or pass them to the program, so they run in its process.
    fn is_driver_only(&self) -> bool {
        self.distribution == WriterDistribution::Single
    }

    fn runs_user_code(&self) -> bool {
        true
    }

    fn distribution(&self) -> WriterDistribution {
        self.distribution.clone()
    }

    /// Commits the restored checkpoint's output again, and then discards all later output.
    fn open(&self, attempt: &SinkAttempt, restored: Option<Value>) -> Result<Box<dyn SinkCommitter>> {
        let prepared = restored.as_ref().and_then(Value::as_array).cloned().unwrap_or_default();
        let mut committer = CommitterAdapter::<S, T> {
            sink: (self.make_sink)(),
            prepared,
            is_resumable: attempt.is_resumable,
            element_type: PhantomData,
        };
        committer.commit()?;
        committer.sink.discard().map_err(user_error)?;
        Ok(Box::new(committer))
    }

    fn writer(&self, _: &SinkAttempt, partition: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(WriterAdapter {
            sink: (self.make_sink)(),
            partition,
            is_set_up: false,
            pipeline: self.pipeline.clone(),
            put_all: self.put_all,
        }))
    }
}

/// Runs one partition's instance of a user's sink.
struct WriterAdapter<S: Sink<T>, T> {
    sink: S,
    partition: usize,
    /// Whether `setup` has been called.
    is_set_up: bool,
    pipeline: ElementPipeline<T>,
    put_all: PutAllFn<S, T>,
}

impl<S: Sink<T>, T> WriterAdapter<S, T> {
    /// Calls `setup` on first use. That happens on the compute pool, where a panic is caught.
    fn set_up_once(&mut self) -> Result<()> {
        if !self.is_set_up {
            self.is_set_up = true;
            self.sink.setup(self.partition).map_err(user_error)?;
        }
        Ok(())
    }
}

impl<S: Sink<T>, T: Element> SinkWriter for WriterAdapter<S, T> {
    fn write(&mut self, chunk: &Chunk, _: Millis) -> Result<()> {
        let mut elements = Vec::with_capacity(chunk.len());
        (self.pipeline)(&chunk.batch, &mut |_, element| {
            elements.push(element);
            Ok(())
        })?;
        self.set_up_once()?;
        (self.put_all)(&mut self.sink, elements)
    }

    fn stage(&mut self, _: Barrier) -> Result<Value> {
        self.set_up_once()?;
        let staged = self.sink.prepare().map_err(user_error)?;
        exact::to_json(&staged).map_err(serialize_error::<S::Staged>)
    }
}

impl<S: Sink<T>, T> Drop for WriterAdapter<S, T> {
    fn drop(&mut self) {
        if self.is_set_up {
            // The job's outcome is already decided, and the panic hook has printed any panic.
            catch_unwind(AssertUnwindSafe(|| self.sink.cleanup())).ok();
        }
    }
}

/// Runs the instance of a user's sink that commits and discards.
struct CommitterAdapter<S, T> {
    sink: S,
    /// What the writers staged for the last checkpoint, until all of it is committed.
    prepared: Vec<Value>,
    /// Whether a later run can resume from this job's checkpoints.
    is_resumable: bool,
    element_type: PhantomData<fn(T)>,
}

impl<S: Sink<T>, T> SinkCommitter for CommitterAdapter<S, T> {
    fn prepare(&mut self, staged: Vec<Value>, _: Barrier) -> Result<Value> {
        self.prepared = staged;
        Ok(self.prepared.clone().into())
    }

    fn commit(&mut self) -> Result<()> {
        for staged in &self.prepared {
            let staged = exact::from_json(staged.clone()).map_err(deserialize_error::<S::Staged>)?;
            self.sink.commit(staged).map_err(user_error)?;
        }
        self.prepared.clear();
        Ok(())
    }

    /// Discards uncommitted output, unless a manifest may list it: the next run must then be able to commit it.
    fn abort(&mut self) {
        if self.prepared.is_empty() || !self.is_resumable {
            // The job is already failing with another error, and the next run discards again.
            catch_unwind(AssertUnwindSafe(|| self.sink.discard())).ok();
        }
    }
}

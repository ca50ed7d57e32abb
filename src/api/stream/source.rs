//! Where the elements of a stream come from.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, TryRecvError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;
use serde_json::Value;

use super::flow::{Flow, Rows};
use super::{Element, Fallible, Stream, failure, locked};
use crate::api::{Job, Table};
use crate::chunk::RowPositions;
use crate::connector::{self, DecodedRows, InputStatus, PollBudget, PollResult, ResumePoint, ScanRequest};
use crate::operator::typed::codec::{unreadable, unwritable};
use crate::operator::typed::exact;
use crate::operator::typed::rows::{Layout, Outbox, Punctuation, Stamp};
use crate::state::StateSnapshot;
use crate::time::{Millis, Watermark};
use crate::{Error, Result, plan};

/// A source of your own, which can go back to where a checkpoint found it.
///
/// ```
/// use sakia::{Fallible, Job, Next, Source};
///
/// struct Countdown(u32);
///
/// impl Source for Countdown {
///     type Element = u32;
///     type Position = u32;
///
///     fn open(&mut self, position: Option<u32>) -> Fallible {
///         self.0 = position.unwrap_or(3);
///         Ok(())
///     }
///
///     fn next(&mut self) -> Fallible<Next<u32>> {
///         let Some(next) = self.0.checked_sub(1) else { return Ok(Next::End) };
///         self.0 = next;
///         Ok(Next::Element(next))
///     }
///
///     fn position(&self) -> u32 {
///         self.0
///     }
/// }
///
/// let job = Job::new();
/// let numbers = job.source(Countdown(0)).collect();
/// job.run()?;
/// assert_eq!(numbers.take(), [2, 1, 0]);
/// # Ok::<(), sakia::Error>(())
/// ```
pub trait Source: Send + 'static {
    /// What it gives.
    type Element: Element;
    /// How far it has come. It goes into each checkpoint, as JSON.
    type Position: Element;

    /// Called first in each run, with the position of the checkpoint that it resumes from, if any.
    fn open(&mut self, position: Option<Self::Position>) -> Fallible;

    /// Must not wait: the whole job waits with it.
    fn next(&mut self) -> Fallible<Next<Self::Element>>;

    /// The position after all that [`next`](Self::next) has given.
    fn position(&self) -> Self::Position;

    /// A checkpoint with this position is committed, so nothing before it will be asked for again.
    fn committed(&mut self, _position: Self::Position) {}

    /// Whether it is sure to end. A job whose sources all are runs in batch mode unless told otherwise.
    fn is_bounded(&self) -> bool {
        false
    }
}

/// What a [`SourceConnector`] has to give.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Next<T> {
    /// An element.
    Element(T),
    /// A marker, which flushes windows of [`Policy::marker`](crate::Policy::marker).
    Marker,
    /// Nothing for now.
    Pending,
    /// Nothing ever again.
    End,
}

impl Job {
    /// The elements of a source of your own.
    pub fn source<S: Source>(&self, source: S) -> Stream<S::Element> {
        self.adapted("custom", source, true)
    }

    /// The elements of an iterator, which must not wait long for one. It cannot be read again after a crash.
    pub fn iter<I>(&self, elements: I) -> Stream<I::Item>
    where
        I: IntoIterator<Item: Element, IntoIter: Send + 'static>,
    {
        let mut elements = elements.into_iter();
        let is_bounded = elements.size_hint() != (usize::MAX, None);
        self.adapted(
            "iterator",
            Fleeting(move || elements.next().map_or(Next::End, Next::Element), is_bounded),
            false,
        )
    }

    /// What `supply` gives, for ever. It gives `None` when it has nothing for now.
    pub fn supplier<T: Element>(&self, mut supply: impl FnMut() -> Option<T> + Send + 'static) -> Stream<T> {
        self.adapted(
            "supplier",
            Fleeting(move || supply().map_or(Next::Pending, Next::Element), false),
            false,
        )
    }

    /// What is sent to a channel, until all its senders are gone.
    pub fn channel<T: Element>(&self, receiver: Receiver<T>) -> Stream<T> {
        let next = move || match receiver.try_recv() {
            Ok(element) => Next::Element(element),
            Err(TryRecvError::Empty) => Next::Pending,
            Err(TryRecvError::Disconnected) => Next::End,
        };
        self.adapted("channel", Fleeting(next, false), false)
    }

    fn adapted<S: Source>(&self, kind: &'static str, source: S, replays: bool) -> Stream<S::Element> {
        let job = self.clone();
        Stream::open(self, move |options| {
            let (layout, punctuation) = (Layout::plain(false), Punctuation::default());
            let emitted = replays.then(|| punctuation.clone());
            let (is_bounded, source) = (source.is_bounded(), Arc::new(Mutex::new(source)));
            let adapter = Arc::new(Adapter {
                kind,
                source,
                opened: AtomicBool::new(false),
                is_bounded,
                replays,
                layout,
                punctuation,
            });
            let table = Table::scan(
                &job,
                plan::SourceTable::unnamed(options.name.as_deref().unwrap_or(kind), adapter),
            )?;
            let rows = Rows::of_source(&job, table.plan().clone(), &options);
            Ok(Flow::plain(Rows { punctuation: emitted.into_iter().collect(), ..rows }))
        })
    }
}

/// A source with no position, and whether it is bounded.
struct Fleeting<F>(F, bool);

impl<T: Element, F: FnMut() -> Next<T> + Send + 'static> Source for Fleeting<F> {
    type Element = T;
    type Position = ();

    fn open(&mut self, _: Option<()>) -> Fallible {
        Ok(())
    }

    fn next(&mut self) -> Fallible<Next<T>> {
        Ok(self.0())
    }

    fn position(&self) {}

    fn is_bounded(&self) -> bool {
        self.1
    }
}

struct Adapter<S: Source> {
    kind: &'static str,
    source: Arc<Mutex<S>>,
    opened: AtomicBool,
    is_bounded: bool,
    replays: bool,
    layout: Layout<S::Element>,
    punctuation: Punctuation,
}

impl<S: Source> fmt::Debug for Adapter<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind)
    }
}

impl<S: Source> connector::SourceConnector for Adapter<S> {
    fn schema(&self) -> SchemaRef {
        self.layout.schema.clone()
    }

    fn describe(&self) -> String {
        // The type of a source of the user's own tells it from the others when a job resumes.
        let kind = if self.replays { std::any::type_name::<S>() } else { self.kind };
        format!("{kind} of {}", std::any::type_name::<S::Element>())
    }

    fn identity(&self) -> String {
        self.kind.into()
    }

    fn is_bounded(&self) -> bool {
        self.is_bounded
    }

    fn is_replayable(&self) -> bool {
        self.replays
    }

    fn open(
        &self,
        request: ScanRequest,
        resume: Option<ResumePoint>,
    ) -> Result<Box<dyn connector::SourceReader>> {
        if self.opened.swap(true, Ordering::Relaxed) && !self.replays && resume.is_none() {
            return Err(Error::invalid(
                "an earlier run of this job has read the source, which cannot start again",
            ));
        }
        let source = self.source.clone();
        let position = resume.map(|resume| exact::from_json(resume.position)).transpose();
        locked(&source).open(position.map_err(unreadable::<S::Position>)?).map_err(failure)?;
        let (layout, punctuates) = (self.layout.clone(), self.punctuation.is_wanted());
        Ok(Box::new(Reader { source, layout, punctuates, request, given: 0 }))
    }
}

/// A slow source is asked for more only this long, so that what it has given moves on.
const LONGEST_POLL: Duration = Duration::from_millis(50);

struct Reader<S: Source> {
    source: Arc<Mutex<S>>,
    layout: Layout<S::Element>,
    punctuates: bool,
    request: ScanRequest,
    given: usize,
}

impl<S: Source> connector::SourceReader for Reader<S> {
    fn poll(&mut self, budget: PollBudget, _: Millis) -> Result<PollResult> {
        let (started, mut left, mut supply) = (Instant::now(), budget.rows, InputStatus::Backlog);
        let (mut source, mut splits) = (locked(&self.source), Vec::<Box<dyn connector::SourceSplit>>::new());
        while left > 0 && supply == InputStatus::Backlog {
            let mut outbox = Outbox::new(self.layout.clone(), self.punctuates);
            while left > 0 && supply == InputStatus::Backlog && !outbox.is_full() {
                match source.next().map_err(failure)? {
                    Next::Element(element) => outbox.push(Stamp::at(0), element),
                    Next::Marker => outbox.punctuate(Stamp::at(0)),
                    Next::Pending if self.request.once => supply = InputStatus::Paused,
                    Next::Pending => supply = InputStatus::CaughtUp,
                    Next::End => supply = InputStatus::Ended,
                }
                left = if started.elapsed() < LONGEST_POLL { left - 1 } else { 0 };
            }
            let before = After(self.given);
            self.given += outbox.len();
            if self.given > before.0 {
                splits.push(Box::new(Piece { outbox, columns: self.request.columns.clone(), before }));
            }
        }
        Ok(PollResult {
            splits,
            status: supply,
            partitions: vec![Arc::default()],
            statistics_watermark: Watermark::START,
            fraction_read: None,
        })
    }

    fn checkpoint(&mut self, _: &mut StateSnapshot) -> Result<Value> {
        exact::to_json(&locked(&self.source).position()).map_err(unwritable::<S::Position>)
    }

    fn notify_committed(&mut self, position: &Value) {
        if let Ok(position) = exact::from_json(position.clone()) {
            locked(&self.source).committed(position);
        }
    }
}

struct Piece<T> {
    outbox: Outbox<T>,
    columns: Vec<usize>,
    before: After,
}

/// The number of this run's elements before a split.
#[derive(Debug)]
struct After(usize);

impl RowPositions for After {
    fn describe(&self, row: usize) -> String {
        format!("element {}", self.0 + row + 1)
    }
}

impl<T: Element> connector::SourceSplit for Piece<T> {
    fn partition(&self) -> Arc<str> {
        Arc::default()
    }

    fn decode(mut self: Box<Self>) -> Result<DecodedRows> {
        let rows = self.outbox.take()?.batch.project(&self.columns)?;
        Ok(DecodedRows {
            chunks: vec![rows.into()],
            positions: Arc::new(self.before),
            bad_records: Vec::new(),
        })
    }
}

//! The public [`Source`] trait, and the adapter that runs such a source as a source connector of the engine.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use serde_json::Value;

use crate::api::fallible::{Fallible, user_error};
use crate::chunk::RowPositions;
use crate::connector::{
    DecodedRows, InputStatus, PollBudget, PollResult, ResumePoint, ScanRequest, SourceConnector,
    SourceReader, SourceSplit,
};
use crate::operator::typed::element::{Element, deserialize_error, serialize_error};
use crate::operator::typed::exact;
use crate::operator::typed::output::{ElementBuffer, MarkerSwitch};
use crate::operator::typed::rows::{ElementLayout, ElementTime};
use crate::operator::typed::type_name::stable_type_name;
use crate::state::StateSnapshot;
use crate::time::{Millis, Watermark};
use crate::{Error, Result};

/// A source that you implement. After a crash, it resumes from the position that the last checkpoint recorded.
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
    /// The type of the elements that the source emits.
    type Element: Element;
    /// Records how far the source has read. It is stored in each checkpoint, as JSON.
    type Position: Element;

    /// Called at the start of each run. `position` is that of the checkpoint that the run resumes from, if any.
    fn open(&mut self, position: Option<Self::Position>) -> Fallible;

    /// Returns the next element. It must not block, because the whole job would wait: return
    /// [`Next::Pending`] instead.
    fn next(&mut self) -> Fallible<Next<Self::Element>>;

    /// The position after everything that [`next`](Self::next) has returned.
    fn position(&self) -> Self::Position;

    /// Called when a checkpoint with this position has been committed. Nothing before it will be read again.
    fn committed(&mut self, _position: Self::Position) {}

    /// Whether the source is certain to end. By default, a job runs in batch mode if all its sources are bounded.
    fn is_bounded(&self) -> bool {
        false
    }
}

/// The result of [`Source::next`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Next<T> {
    /// An element.
    Element(T),
    /// A marker, which flushes the windows of [`Policy::marker`](crate::Policy::marker).
    Marker,
    /// No element is available yet.
    Pending,
    /// The source has ended.
    End,
}

/// A poll stops asking for elements after this long, so that a slow source does not hold back those it has emitted.
const MAX_POLL_TIME: Duration = Duration::from_millis(50);

/// The source connector for a user's source `S`.
pub(super) struct SourceAdapter<S: Source> {
    /// Identifies the source in checkpoints: `custom`, `iterator`, `supplier` or `channel`.
    kind: &'static str,
    /// Every run of the job reads this one instance.
    source: Arc<Mutex<S>>,
    was_opened: AtomicBool,
    is_bounded: bool,
    is_replayable: bool,
    layout: ElementLayout<S::Element>,
    marker_switch: MarkerSwitch,
}

impl<S: Source> SourceAdapter<S> {
    pub fn new(kind: &'static str, source: S, is_replayable: bool, marker_switch: MarkerSwitch) -> Self {
        Self {
            kind,
            is_bounded: source.is_bounded(),
            source: Arc::new(Mutex::new(source)),
            was_opened: AtomicBool::new(false),
            is_replayable,
            layout: ElementLayout::plain(false),
            marker_switch,
        }
    }
}

impl<S: Source> fmt::Debug for SourceAdapter<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind)
    }
}

impl<S: Source> SourceConnector for SourceAdapter<S> {
    fn schema(&self) -> SchemaRef {
        self.layout.schema.clone()
    }

    /// This text is part of the source's fingerprint. The type of a user's own source tells it from the others when a
    /// job resumes.
    fn describe(&self) -> String {
        let source = if self.is_replayable { stable_type_name::<S>() } else { self.kind.to_owned() };
        format!("{source} of {}", stable_type_name::<S::Element>())
    }

    fn identity(&self) -> String {
        self.kind.into()
    }

    fn is_bounded(&self) -> bool {
        self.is_bounded
    }

    fn is_replayable(&self) -> bool {
        self.is_replayable
    }

    fn runs_user_code(&self) -> bool {
        true
    }

    fn open(&self, request: ScanRequest, resume: Option<ResumePoint>) -> Result<Box<dyn SourceReader>> {
        let was_opened = self.was_opened.swap(true, Ordering::Relaxed);
        if was_opened && !self.is_replayable && resume.is_none() {
            return Err(Error::invalid(
                "an earlier run of this job has read the source, which cannot start again",
            ));
        }
        let position = match resume {
            Some(resume) => {
                Some(exact::from_json(resume.position).map_err(deserialize_error::<S::Position>)?)
            }
            None => None,
        };
        self.source.lock().open(position).map_err(user_error)?;
        Ok(Box::new(ReaderAdapter {
            source: self.source.clone(),
            layout: self.layout.clone(),
            keeps_markers: self.marker_switch.is_on(),
            request,
            rows_read: 0,
        }))
    }
}

/// Reads a user's source during one run.
struct ReaderAdapter<S: Source> {
    source: Arc<Mutex<S>>,
    layout: ElementLayout<S::Element>,
    keeps_markers: bool,
    request: ScanRequest,
    /// The number of elements and kept markers so far in this run.
    rows_read: usize,
}

impl<S: Source> SourceReader for ReaderAdapter<S> {
    /// Calls `next` until the budget or the time runs out, or the source has nothing more. Each chunk is one split.
    fn poll(&mut self, budget: PollBudget, _: Millis) -> Result<PollResult> {
        let started = Instant::now();
        let mut remaining = budget.rows;
        let mut status = InputStatus::Backlog;
        let mut source = self.source.lock();
        let mut splits: Vec<Box<dyn SourceSplit>> = Vec::new();
        while remaining > 0 && status == InputStatus::Backlog {
            let mut elements = ElementBuffer::new(self.layout.clone(), self.keeps_markers);
            while remaining > 0 && status == InputStatus::Backlog && !elements.is_full() {
                match source.next().map_err(user_error)? {
                    Next::Element(element) => elements.push(ElementTime::UNTIMED, element),
                    Next::Marker => elements.push_marker(ElementTime::UNTIMED),
                    Next::Pending if self.request.once => status = InputStatus::Paused,
                    Next::Pending => status = InputStatus::CaughtUp,
                    Next::End => status = InputStatus::Ended,
                }
                remaining = if started.elapsed() < MAX_POLL_TIME { remaining - 1 } else { 0 };
            }
            if elements.len() > 0 {
                let positions = ElementPositions { rows_before: self.rows_read };
                self.rows_read += elements.len();
                splits.push(Box::new(ElementSplit {
                    elements,
                    projection: self.request.columns.clone(),
                    positions,
                }));
            }
        }
        Ok(PollResult {
            splits,
            status,
            partitions: vec![Arc::default()],
            statistics_watermark: Watermark::START,
            fraction_read: None,
        })
    }

    fn checkpoint(&mut self, _: &mut StateSnapshot) -> Result<Value> {
        exact::to_json(&self.source.lock().position()).map_err(serialize_error::<S::Position>)
    }

    fn notify_committed(&mut self, position: &Value) {
        if let Ok(position) = exact::from_json(position.clone()) {
            self.source.lock().committed(position);
        }
    }
}

/// Elements that have been read from a source. They are encoded as rows on the thread that takes the split.
struct ElementSplit<T> {
    elements: ElementBuffer<T>,
    /// The columns that the job reads.
    projection: Vec<usize>,
    positions: ElementPositions,
}

impl<T: Element> SourceSplit for ElementSplit<T> {
    fn partition(&self) -> Arc<str> {
        Arc::default()
    }

    fn decode(mut self: Box<Self>) -> Result<DecodedRows> {
        let rows = self.elements.take_chunk()?.batch.project(&self.projection)?;
        Ok(DecodedRows {
            chunks: vec![rows.into()],
            positions: Arc::new(self.positions),
            bad_records: Vec::new(),
        })
    }
}

/// Names the rows of a split in error messages, by their numbers within the run.
#[derive(Debug)]
struct ElementPositions {
    rows_before: usize,
}

impl RowPositions for ElementPositions {
    fn describe(&self, row: usize) -> String {
        format!("element {}", self.rows_before + row + 1)
    }
}

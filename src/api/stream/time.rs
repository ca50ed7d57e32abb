//! Gives a stream a notion of time: source windows, or event time.

use std::sync::Arc;
use std::time::Duration;

use super::handle::Stream;
use super::logical::{LogicalStream, RowEncoding};
use super::planned_rows::{PlannedRows, StepOptions, StreamTime};
use crate::api::duration::whole_millis;
use crate::operator::typed::element::Element;
use crate::operator::typed::event_time::{BoundedOutOfOrderness, checked_time};
use crate::operator::typed::rows::{ElementLayout, with_time_type};
use crate::operator::typed::source_windows::{SourceWindowAssigner, SourceWindowSize};
use crate::plan::logical::custom::CustomOperatorSpec;
use crate::plan::{Routing, StateRetention, StepNeeds};
use crate::settings::RuntimeMode;
use crate::{Error, Result};

/// How [`Stream::source_windows`] cuts a stream into windows. Every later step sees the same windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SourceWindow {
    /// Each window has this many elements. The last window is emitted even if it has fewer.
    Count(u64),
    /// Each window lasts this long in processing time, counted from the start of the job.
    Time(Duration),
    /// One window holds the whole stream.
    All,
}

impl SourceWindow {
    fn validated_size(self) -> Result<SourceWindowSize> {
        match self {
            Self::Count(0) => Err(Error::invalid("a source window holds at least 1 element")),
            Self::Count(elements) => Ok(SourceWindowSize::Count(i64::try_from(elements).unwrap_or(i64::MAX))),
            Self::Time(length) => match whole_millis("a source window", length)? {
                0 => Err(Error::invalid("a source window lasts at least 1 ms")),
                millis => Ok(SourceWindowSize::Millis(millis)),
            },
            Self::All => Ok(SourceWindowSize::Unlimited),
        }
    }
}

impl<T: Element> Stream<T> {
    /// Cuts the stream into numbered windows, which replace any event time. Elements are counted at this point
    /// of the stream, so call it directly on a source to count that source's own records.
    ///
    /// ```
    /// use sakia::{Job, SourceWindow};
    ///
    /// let job = Job::new().per_window();
    /// let sums = job.iter(1..=5).source_windows(SourceWindow::Count(2)).key_by(|_| ()).reduce(|a, b| a + b).collect();
    /// job.run()?;
    /// assert_eq!(sums.take(), [((), 3), ((), 7), ((), 5)]);
    /// # Ok::<(), sakia::Error>(())
    /// ```
    pub fn source_windows(self, window: SourceWindow) -> Self {
        self.add_step(move |input, options| {
            let size = window.validated_size()?;
            let input = input.run_pending_closures()?;
            let mut rows = input.rows;
            // A pending grouping must take effect first, since it may copy rows.
            if rows.routing != Routing::Forward {
                rows = rows.add_exchange()?;
            }
            let schema = with_time_type(&rows.schema());
            let mut spec = CustomOperatorSpec::new("source windows", schema.clone(), move |_| {
                Ok(SourceWindowAssigner::new(size, schema.clone()))
            });
            spec.detail = size.to_string();
            spec = spec.with_state(size.to_string(), StateRetention::Bounded);
            if matches!(size, SourceWindowSize::Millis(_)) {
                spec.needs = StepNeeds::CLOCK;
            }
            let rows = add_single_partition_step(rows, spec, options, StreamTime::SourceWindows)?;
            Ok(LogicalStream { rows, ..input })
        })
    }

    /// Assigns each element an event time, in milliseconds from the epoch. The watermark of an element is the
    /// latest time among the elements before it, minus `delay`. In batch mode no element is late.
    pub fn event_time(self, time: impl Fn(&T) -> i64 + Send + Sync + 'static, delay: Duration) -> Self {
        self.add_step(move |input, options| {
            let delay = whole_millis("a watermark's delay", delay)?;
            let encoding = RowEncoding::new(StreamTime::Event, ElementLayout::plain)
                .with_timestamps(Arc::new(move |element| checked_time(time(element))));
            let rows = input.encode(encoding)?;
            let mut spec = CustomOperatorSpec::new("event time", rows.schema(), move |context| {
                let delay = if context.mode == RuntimeMode::Streaming { Some(delay) } else { None };
                Ok(BoundedOutOfOrderness::new(delay))
            });
            spec.detail = format!("{delay} ms behind");
            spec = spec.with_state("a watermark".into(), StateRetention::Bounded);
            add_single_partition_step(rows, spec, options, StreamTime::Event).map(LogicalStream::plain)
        })
    }
}

/// Adds a step with one partition, which sees every row in arrival order. The parallelism in `options` applies to the
/// steps after it.
fn add_single_partition_step(
    mut input: PlannedRows,
    mut spec: CustomOperatorSpec,
    options: StepOptions,
    output_time: StreamTime,
) -> Result<PlannedRows> {
    spec.name = options.name;
    spec.parallelism = Some(1);
    input.routing = Routing::GATHER;
    Ok(input.add_step(spec, output_time)?.with_parallelism(options.parallelism))
}

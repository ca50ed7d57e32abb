//! Gives a stream its time: source windows, or event time.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{Schema, SchemaRef};

use super::flow::{Clock, Ending, Flow, Options, Rows};
use super::{Element, Stream};
use crate::operator::typed::clock::{Cut, Cuts, Watermarks, checked_time};
use crate::operator::typed::rows::{Layout, MILLIS, TIME, field};
use crate::plan::logical::custom::CustomOperatorSpec;
use crate::plan::{Routing, StateRetention, StepNeeds};
use crate::settings::RuntimeMode;
use crate::{Error, Result};

/// How a source is cut. Every step after it sees the same cuts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SourceWindow {
    /// After every so many elements. The short last window counts.
    Count(u64),
    /// After every so much processing time, from the job's start.
    Time(Duration),
    /// One window for everything.
    All,
}

impl<T: Element> Stream<T> {
    /// Cuts the stream into numbered windows, which take the place of any event time. Elements are
    /// counted here, so call it right on a source to count that source's own records.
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
        self.then(move |flow, options| {
            let cut = match window {
                SourceWindow::Count(0) => {
                    return Err(Error::invalid("a source window holds at least 1 element"));
                }
                SourceWindow::Count(size) => Cut::Count(i64::try_from(size).unwrap_or(i64::MAX)),
                SourceWindow::Time(length) => match whole_millis("a source window", length)? {
                    0 => return Err(Error::invalid("a source window lasts at least 1 ms")),
                    length => Cut::Millis(length),
                },
                SourceWindow::All => Cut::Never,
            };
            let flow = flow.shared()?;
            let (rows, described) = (exchanged(flow.rows)?, format!("{cut:?}").to_lowercase());
            let schema = with_millis(&rows.schema());
            let cuts = CustomOperatorSpec {
                detail: described.clone(),
                state: Some((described, StateRetention::Bounded)),
                needs: StepNeeds::CLOCK.only_if(matches!(cut, Cut::Millis(_))),
                ..CustomOperatorSpec::new("source windows", schema.clone(), move |_| {
                    Ok(Cuts { cut, schema: schema.clone(), base: None })
                })
            };
            Ok(Flow { rows: in_order(rows, cuts, options, Clock::SourceWindows)?, ..flow })
        })
    }

    /// Gives each element an event time, in milliseconds from the epoch. An element's watermark is the
    /// latest time before it, less `delay`. In batch mode nothing is late.
    pub fn event_time(self, time: impl Fn(&T) -> i64 + Send + Sync + 'static, delay: Duration) -> Self {
        self.then(move |flow, options| {
            let delay = whole_millis("a watermark's delay", delay)?;
            let (layout, clock) = (Layout::plain(true), Clock::Event);
            let ending = Ending {
                layout,
                clock,
                time: Some(Arc::new(move |one| checked_time(time(one)))),
                keeps_markers: true,
            };
            let rows = flow.end(ending, None)?;
            let watermarks = CustomOperatorSpec {
                detail: format!("{delay} ms behind"),
                state: Some(("a watermark".into(), StateRetention::Bounded)),
                ..CustomOperatorSpec::new("event time", rows.schema(), move |site| {
                    Ok(Watermarks {
                        delay: (site.mode == RuntimeMode::Streaming).then_some(delay),
                        mark: i64::MIN,
                    })
                })
            };
            in_order(rows, watermarks, options, clock).map(Flow::plain)
        })
    }
}

/// Adds a step of one partition, which sees every row in arrival order.
fn in_order(rows: Rows, definition: CustomOperatorSpec, options: Options, clock: Clock) -> Result<Rows> {
    let definition = CustomOperatorSpec { name: options.name, parallelism: Some(1), ..definition };
    Ok(Rows { routing: Routing::Key(Vec::new()), ..rows }.step(definition, clock)?.at(options.parallelism))
}

/// The rows after any grouping that they are waiting for, since one may copy them.
fn exchanged(rows: Rows) -> Result<Rows> {
    let (clock, exchange) = (rows.clock, super::flow::pass("exchange", rows.schema()));
    if rows.routing == Routing::Forward { Ok(rows) } else { rows.step(exchange, clock) }
}

pub(super) fn with_millis(schema: &Schema) -> SchemaRef {
    let mut fields = schema.fields().to_vec();
    fields[TIME] = Arc::new(field(TIME, MILLIS));
    Arc::new(Schema::new(fields))
}

fn whole_millis(what: &str, length: Duration) -> Result<i64> {
    match length.subsec_nanos() % 1_000_000 {
        0 => Ok(i64::try_from(length.as_millis()).unwrap_or(i64::MAX)),
        _ => Err(Error::invalid(format!("{what} is in whole milliseconds, and {length:?} is not"))),
    }
}

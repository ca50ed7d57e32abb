//! The ways to start a stream: from a user's [`Source`], an iterator, a closure or a channel.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError};

use super::handle::Stream;
use super::logical::LogicalStream;
use super::planned_rows::PlannedRows;
use super::source_adapter::{Next, Source, SourceAdapter};
use crate::api::fallible::Fallible;
use crate::api::{Job, Table};
use crate::operator::typed::element::Element;
use crate::operator::typed::output::MarkerSwitch;
use crate::plan::SourceTable;

impl Job {
    /// A stream of the elements of your own [`Source`].
    pub fn source<S: Source>(&self, source: S) -> Stream<S::Element> {
        self.add_source("custom", source, true)
    }

    /// A stream of the elements of an iterator. The iterator must not block for long, and cannot be replayed
    /// after a crash.
    pub fn iter<I>(&self, elements: I) -> Stream<I::Item>
    where
        I: IntoIterator<Item: Element, IntoIter: Send + 'static>,
    {
        let mut elements = elements.into_iter();
        // The standard library's infinite iterators report this size.
        let is_bounded = elements.size_hint() != (usize::MAX, None);
        let next = move || elements.next().map_or(Next::End, Next::Element);
        self.add_source("iterator", ClosureSource { next, is_bounded }, false)
    }

    /// An unbounded stream of the elements that `supply` returns. `supply` returns `None` when no element is
    /// available yet.
    pub fn supplier<T: Element>(&self, mut supply: impl FnMut() -> Option<T> + Send + 'static) -> Stream<T> {
        let next = move || supply().map_or(Next::Pending, Next::Element);
        self.add_source("supplier", ClosureSource { next, is_bounded: false }, false)
    }

    /// A stream of the elements that are sent to a channel. It ends when all the senders have been dropped.
    pub fn channel<T: Element>(&self, receiver: Receiver<T>) -> Stream<T> {
        let next = move || match receiver.try_recv() {
            Ok(element) => Next::Element(element),
            Err(TryRecvError::Empty) => Next::Pending,
            Err(TryRecvError::Disconnected) => Next::End,
        };
        self.add_source("channel", ClosureSource { next, is_bounded: false }, false)
    }

    /// `kind` is the source's default name. Only the user's own sources are replayable, and only those emit markers.
    fn add_source<S: Source>(
        &self,
        kind: &'static str,
        source: S,
        is_replayable: bool,
    ) -> Stream<S::Element> {
        let job = self.clone();
        Stream::pending(self, move |options| {
            let marker_switch = MarkerSwitch::default();
            let adapter = Arc::new(SourceAdapter::new(kind, source, is_replayable, marker_switch.clone()));
            let name = options.name.as_deref().unwrap_or(kind);
            let table = Table::scan(&job, SourceTable::unnamed(name, adapter))?;
            let mut rows = PlannedRows::from_source(&job, table.plan().clone(), &options);
            if is_replayable {
                rows.marker_switches.push(marker_switch);
            }
            Ok(LogicalStream::plain(rows))
        })
    }
}

/// A source that gets its elements from a closure. It has no position, so it cannot be replayed.
struct ClosureSource<F> {
    next: F,
    is_bounded: bool,
}

impl<T: Element, F: FnMut() -> Next<T> + Send + 'static> Source for ClosureSource<F> {
    type Element = T;
    type Position = ();

    fn open(&mut self, _: Option<()>) -> Fallible {
        Ok(())
    }

    fn next(&mut self) -> Fallible<Next<T>> {
        Ok((self.next)())
    }

    fn position(&self) {}

    fn is_bounded(&self) -> bool {
        self.is_bounded
    }
}

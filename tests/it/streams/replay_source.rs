//! A replayable source whose elements the test releases a few at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use sakia::{Element, Fallible, Job, Next, Source, Stream};

/// Emits a fixed list of elements, as far as they have been released. Clones share the number of released elements.
#[derive(Clone)]
pub struct ReplaySource<T> {
    elements: Arc<[T]>,
    /// After this many elements the source is pending, unless that is all of them.
    released: Arc<AtomicUsize>,
    position: usize,
}

impl<T: Element> ReplaySource<T> {
    /// A source of `elements`, of which the first `released` are available.
    pub fn new(elements: &[T], released: usize) -> Self {
        Self { elements: elements.into(), released: Arc::new(AtomicUsize::new(released)), position: 0 }
    }

    /// Makes the first `count` elements available.
    pub fn release(&self, count: usize) {
        self.released.store(count, Ordering::SeqCst);
    }
}

impl<T: Element> Source for ReplaySource<T> {
    type Element = T;
    type Position = usize;

    fn open(&mut self, position: Option<usize>) -> Fallible {
        self.position = position.unwrap_or(0);
        Ok(())
    }

    fn next(&mut self) -> Fallible<Next<T>> {
        if self.position == self.released.load(Ordering::SeqCst) {
            return Ok(if self.position == self.elements.len() { Next::End } else { Next::Pending });
        }
        let element = self.elements[self.position].clone();
        self.position += 1;
        Ok(Next::Element(element))
    }

    fn position(&self) -> usize {
        self.position
    }
}

/// Runs a job on the first `first_run_count` elements, and resumes it on the rest at another parallelism. Returns the
/// output of both runs.
pub fn run_with_resume<T: Element, U: Element>(
    elements: &[T],
    first_run_count: usize,
    build: impl Fn(Stream<T>) -> Stream<U>,
) -> Vec<U> {
    let folder = tempfile::tempdir().unwrap();
    let mut output = Vec::new();
    for (parallelism, released) in [(2, first_run_count), (3, elements.len())] {
        let job = Job::new().streaming().parallelism(parallelism).checkpoint(folder.path()).once();
        let collected = build(job.source(ReplaySource::new(elements, released))).collect();
        job.run().unwrap();
        output.extend(collected.take());
    }
    output
}

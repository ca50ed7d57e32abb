//! A source that can be stopped at any element, and resumed from there.

use sakia::{Element, Fallible, Job, Next, Source, Stream};

pub struct Tape<T> {
    elements: Vec<T>,
    /// It has nothing for now once it has given this many, unless that is all of them.
    released: usize,
    next: usize,
}

impl<T: Element> Tape<T> {
    pub fn until(elements: &[T], released: usize) -> Self {
        Self { elements: elements.to_vec(), released, next: 0 }
    }
}

impl<T: Element> Source for Tape<T> {
    type Element = T;
    type Position = usize;

    fn open(&mut self, position: Option<usize>) -> Fallible {
        self.next = position.unwrap_or(0);
        Ok(())
    }

    fn next(&mut self) -> Fallible<Next<T>> {
        if self.next == self.released {
            return Ok(if self.next == self.elements.len() { Next::End } else { Next::Pending });
        }
        self.next += 1;
        Ok(Next::Element(self.elements[self.next - 1].clone()))
    }

    fn position(&self) -> usize {
        self.next
    }
}

/// Runs a job on the `first` elements, and resumes it on the rest at another parallelism.
pub fn run_in_two_parts<T: Element, U: Element>(
    elements: &[T],
    first: usize,
    build: impl Fn(Stream<T>) -> Stream<U>,
) -> Vec<U> {
    let folder = tempfile::tempdir().unwrap();
    let mut given = Vec::new();
    for (parallelism, released) in [(2, first), (3, elements.len())] {
        let job = Job::new().streaming().parallelism(parallelism).checkpoint(folder.path()).once();
        let collected = build(job.source(Tape::until(elements, released))).collect();
        job.run().unwrap();
        given.extend(collected.take());
    }
    given
}

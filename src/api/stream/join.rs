//! Joins of two keyed streams within windows.

use super::{Element, Key, KeyedStream, Stream, Windowed};
use crate::api::Window;
use crate::operator::typed::fold::Fold;

/// The left and the right values of one key.
type Sides<L, R> = (Vec<L>, Vec<R>);

impl<K: Key, V: Element> KeyedStream<K, V> {
    /// One result for each pair of values with equal keys in one window. A count window counts both sides
    /// together, and sliding windows repeat a pair in each window that holds it.
    ///
    /// ```
    /// use sakia::{Job, Window};
    ///
    /// let job = Job::new();
    /// let keyed = |pairs: Vec<(u8, i32)>| job.iter(pairs).key_by_with(|pair| pair.0, |pair| pair.1);
    /// let sums = keyed(vec![(1, 4), (1, 5)])
    ///     .join(keyed(vec![(1, 10), (2, 27)]), Window::tumbling_count(100), |left, right| left + right)
    ///     .map(|sum| (sum.key, sum.value))
    ///     .collect();
    /// job.run()?;
    /// assert_eq!(sums.take(), [(1, 14), (1, 15)]);
    /// # Ok::<(), sakia::Error>(())
    /// ```
    pub fn join<W: Element, O: Element>(
        self,
        right: KeyedStream<K, W>,
        window: Window,
        join: impl Fn(&V, &W) -> O + Send + Sync + 'static,
    ) -> Stream<Windowed<K, O>> {
        self.joined(right, window, move |left, right| Some(join(left?, right?)))
    }

    /// As [`join`](Self::join), and one result for each left value with no right one.
    pub fn left_join<W: Element, O: Element>(
        self,
        right: KeyedStream<K, W>,
        window: Window,
        join: impl Fn(&V, Option<&W>) -> O + Send + Sync + 'static,
    ) -> Stream<Windowed<K, O>> {
        self.joined(right, window, move |left, right| Some(join(left?, right)))
    }

    /// As [`join`](Self::join), and one result for each right value with no left one.
    pub fn right_join<W: Element, O: Element>(
        self,
        right: KeyedStream<K, W>,
        window: Window,
        join: impl Fn(Option<&V>, &W) -> O + Send + Sync + 'static,
    ) -> Stream<Windowed<K, O>> {
        self.joined(right, window, move |left, right| Some(join(left, right?)))
    }

    /// As [`join`](Self::join), and one result for each value of either side that has no partner.
    pub fn full_join<W: Element, O: Element>(
        self,
        right: KeyedStream<K, W>,
        window: Window,
        join: impl Fn(Option<&V>, Option<&W>) -> O + Send + Sync + 'static,
    ) -> Stream<Windowed<K, O>> {
        self.joined(right, window, move |left, right| Some(join(left, right)))
    }

    fn joined<W: Element, O: Element>(
        self,
        right: KeyedStream<K, W>,
        window: Window,
        join: impl Fn(Option<&V>, Option<&W>) -> Option<O> + Send + Sync + 'static,
    ) -> Stream<Windowed<K, O>> {
        let left = self.pairs.map(|(key, value)| (key, (vec![value], Vec::new())));
        let right = right.pairs.map(|(key, value)| (key, (Vec::new(), vec![value])));
        let both = left.union_all(vec![right], vec!["left".into(), "right".into()]);
        let append = |own: &mut Sides<V, W>, more: Sides<V, W>| {
            own.0.extend(more.0);
            own.1.extend(more.1);
        };
        let sides =
            KeyedStream::of(both).window(window).gather("window join", Fold::new(|one| one, append), Ok);
        sides.expanded("join", move |row, sides, take| {
            let ((left, right), window) = sides.open();
            for left in or_none(&left) {
                for result in or_none(&right).filter_map(|right| join(left, right)) {
                    take(row, window.clone().with(result))?;
                }
            }
            Ok(())
        })
    }
}

/// Each value, or one `None` if there is none.
fn or_none<V>(values: &[V]) -> impl Iterator<Item = Option<&V>> {
    values.iter().map(Some).chain(values.is_empty().then_some(None))
}

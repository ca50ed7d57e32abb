//! Window joins of two keyed streams.

use super::handle::Stream;
use super::keyed::KeyedStream;
use crate::api::Window;
use crate::operator::typed::element::{Element, Key};
use crate::operator::typed::fold::{Fold, Windowed};

/// The left values and the right values of one key. Checkpoints store it as this tuple.
type JoinSides<L, R> = (Vec<L>, Vec<R>);

impl<K: Key, V: Element> KeyedStream<K, V> {
    /// An inner join: emits one result for each pair of a left and a right value that have equal keys and are in
    /// the same window.
    ///
    /// A count window counts the values of both sides together. With sliding windows, a pair is emitted once for
    /// each window that contains it.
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
        self.window_join(right, window, move |left, right| Some(join(left?, right?)))
    }

    /// Like [`join`](Self::join), and also emits one result for each left value without a match.
    pub fn left_join<W: Element, O: Element>(
        self,
        right: KeyedStream<K, W>,
        window: Window,
        join: impl Fn(&V, Option<&W>) -> O + Send + Sync + 'static,
    ) -> Stream<Windowed<K, O>> {
        self.window_join(right, window, move |left, right| Some(join(left?, right)))
    }

    /// Like [`join`](Self::join), and also emits one result for each right value without a match.
    pub fn right_join<W: Element, O: Element>(
        self,
        right: KeyedStream<K, W>,
        window: Window,
        join: impl Fn(Option<&V>, &W) -> O + Send + Sync + 'static,
    ) -> Stream<Windowed<K, O>> {
        self.window_join(right, window, move |left, right| Some(join(left, right?)))
    }

    /// Like [`join`](Self::join), and also emits one result for each value of either side without a match.
    pub fn full_join<W: Element, O: Element>(
        self,
        right: KeyedStream<K, W>,
        window: Window,
        join: impl Fn(Option<&V>, Option<&W>) -> O + Send + Sync + 'static,
    ) -> Stream<Windowed<K, O>> {
        self.window_join(right, window, move |left, right| Some(join(left, right)))
    }

    /// Collects both sides of each key and window, then calls `join` on each pair of a full outer join. `join` returns
    /// `None` for a pair that its kind of join leaves out.
    fn window_join<W: Element, O: Element>(
        self,
        right: KeyedStream<K, W>,
        window: Window,
        join: impl Fn(Option<&V>, Option<&W>) -> Option<O> + Send + Sync + 'static,
    ) -> Stream<Windowed<K, O>> {
        let left = self.pairs.map(|(key, value)| (key, (vec![value], Vec::new())));
        let right = right.pairs.map(|(key, value)| (key, (Vec::new(), vec![value])));
        let both = left.union_all(vec![right], vec!["left".into(), "right".into()]);
        let collect_sides = Fold::new(|sides| sides, append_sides::<V, W>);
        let windows = KeyedStream::new(both).window(window).fold_windows("window join", collect_sides, Ok);
        windows.extend_last_step("join", move |row, windowed, collect| {
            let ((left_values, right_values), window) = windowed.split_value();
            for left in values_or_none(&left_values) {
                for right in values_or_none(&right_values) {
                    if let Some(result) = join(left, right) {
                        collect(row, window.clone().with_value(result))?;
                    }
                }
            }
            Ok(())
        })
    }
}

fn append_sides<L, R>(sides: &mut JoinSides<L, R>, more: JoinSides<L, R>) {
    let (left, right) = sides;
    let (more_left, more_right) = more;
    left.extend(more_left);
    right.extend(more_right);
}

/// Each value of one side, or a single `None` if the side is empty.
fn values_or_none<V>(values: &[V]) -> impl Iterator<Item = Option<&V>> {
    (0..values.len().max(1)).map(|index| values.get(index))
}

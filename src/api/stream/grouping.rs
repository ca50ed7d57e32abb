//! Which partition of the next step gets an element. Markers pass only `global`.

use std::sync::Arc;

use arrow::array::UInt32Array;
use arrow::datatypes::DataType;

use super::flow::{Ending, Flow, Rows, pass};
use super::{Element, Key, Stream};
use crate::Result;
use crate::operator::typed::codec::Codec;
use crate::operator::typed::rows::{KEY, Layout, VALUE, field};
use crate::plan::Routing;
use crate::plan::logical::custom::CustomOperatorSpec;

impl<T: Element> Stream<T> {
    /// Deals the elements evenly among the partitions of the next step. It does not keep their order.
    pub fn shuffle(self) -> Self {
        self.routed(Routing::RoundRobin)
    }

    /// Sends all the elements with one key to one partition of the next step, in order.
    pub fn partition_by<K: Key>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        self.grouped(move |flow| {
            flow.fused("partition_by", move |row, one, take| take(row, (key(&one), one))).by_key()
        })
    }

    /// Sends each element to every partition of the next step.
    pub fn broadcast(self) -> Self {
        self.routed(Routing::Broadcast)
    }

    /// Sends every element to partition 0, in order. The steps after it have one partition until the
    /// parallelism is set again.
    pub fn global(self) -> Self {
        self.routed(Routing::Key(Vec::new())).parallelism(1)
    }

    /// Sends each element to the partition that `target` picks, modulo the parallelism of the next step.
    pub fn direct(self, target: impl Fn(&T) -> u32 + Send + Sync + 'static) -> Self {
        self.grouped(move |flow| {
            addressed(flow.fused("direct", move |row, one, take| take(row, (target(&one), one))))
        })
    }

    /// Deals the elements evenly among so many partitions.
    pub fn repartition(self, partitions: usize) -> Self {
        self.shuffle().parallelism(partitions)
    }

    /// Sends each element to every partition that `targets` gives, each modulo `partitions`. With none,
    /// the element is dropped.
    ///
    /// ```
    /// let job = sakia::Job::new();
    /// let copies = job.iter(0..3_usize).repartition_with(4, |number| 0..*number).collect();
    /// job.run()?;
    ///
    /// let mut copies = copies.take();
    /// copies.sort();
    /// assert_eq!(copies, [1, 2, 2]);
    /// # Ok::<(), sakia::Error>(())
    /// ```
    pub fn repartition_with<I: IntoIterator<Item = usize>>(
        self,
        partitions: usize,
        targets: impl Fn(&T) -> I + Send + Sync + 'static,
    ) -> Self {
        let grouped = self.grouped(move |flow| {
            addressed(flow.fused("repartition_with", move |row, one, take| {
                let mut targets = targets(&one).into_iter().map(|target| (target % partitions.max(1)) as u32);
                targets.try_for_each(|target| take(row, (target, one.clone())))
            }))
        });
        grouped.parallelism(partitions)
    }

    fn routed(self, routing: Routing) -> Self {
        self.grouped(move |flow| {
            let keeps_markers = routing == Routing::Key(Vec::new());
            let is_ready = flow.is_plain
                && flow.rows.routing == Routing::Forward
                && (keeps_markers || flow.rows.punctuation.is_empty());
            let ending = Ending { keeps_markers, ..flow.ending(Layout::plain) };
            Ok(Rows { routing, ..if is_ready { flow.rows } else { flow.end(ending, None)? } })
        })
    }

    /// `route` gives rows whose value column holds the elements.
    fn grouped(self, route: impl FnOnce(Flow<T>) -> Result<Rows> + Send + 'static) -> Self {
        self.then(|flow, options| {
            let rows = route(flow)?.at(options.parallelism);
            let (clock, name) = (rows.clock, options.name);
            let named =
                CustomOperatorSpec { name, ..pass("exchange", Layout::<T>::plain(clock.is_timed()).schema) };
            Ok(Flow::plain(if named.name.is_some() { rows.step(named, clock)? } else { rows }))
        })
    }
}

/// Values with a number beside each.
pub(super) fn numbered<T: Element>(timed: bool) -> Layout<(u32, T)> {
    let codec = Codec::<T>::new();
    Layout::new(
        timed,
        [field(VALUE, codec.data_type()), field(KEY, DataType::UInt32)],
        move |pairs: &[(u32, T)]| {
            let numbers = UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.0));
            Ok(vec![codec.encode(pairs.iter().map(|pair| &pair.1))?, Arc::new(numbers)])
        },
    )
}

fn addressed<T: Element>(flow: Flow<(u32, T)>) -> Result<Rows> {
    let ending = Ending { keeps_markers: false, ..flow.ending(numbered) };
    Ok(Rows { routing: Routing::Direct(KEY), ..flow.end(ending, None)? })
}

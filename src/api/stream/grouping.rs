//! Groupings, which choose the partition of the next step that gets each element. Only `global` passes markers on.

use super::handle::Stream;
use super::logical::{LogicalStream, RowEncoding};
use super::planned_rows::{PlannedRows, pass_through};
use crate::Result;
use crate::operator::typed::element::{Element, Key};
use crate::operator::typed::rows::{Addressed, ElementLayout, KEY_COLUMN};
use crate::plan::Routing;

impl<T: Element> Stream<T> {
    /// Distributes the elements evenly among the partitions of the next step. Their order is not preserved.
    pub fn shuffle(self) -> Self {
        self.route(Routing::RoundRobin)
    }

    /// Sends all the elements with the same key to the same partition of the next step, in order.
    pub fn partition_by<K: Key>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        self.add_grouping(move |input| {
            let keyed = input
                .fuse("partition_by", move |row, element, collect| collect(row, (key(&element), element)));
            keyed.partition_by_key()
        })
    }

    /// Sends each element to every partition of the next step.
    pub fn broadcast(self) -> Self {
        self.route(Routing::Broadcast)
    }

    /// Sends every element to partition 0, in order. The following steps have one partition until the
    /// parallelism is set again.
    pub fn global(self) -> Self {
        self.route(Routing::GATHER).parallelism(1)
    }

    /// Sends each element to the partition that `target` returns, modulo the parallelism of the next step.
    pub fn direct(self, target: impl Fn(&T) -> u32 + Send + Sync + 'static) -> Self {
        self.add_grouping(move |input| {
            route_to_targets(input.fuse("direct", move |row, element, collect| {
                collect(row, Addressed { target: target(&element), element })
            }))
        })
    }

    /// Distributes the elements evenly among this many partitions.
    pub fn repartition(self, partitions: usize) -> Self {
        self.shuffle().parallelism(partitions)
    }

    /// Sends a copy of each element to every partition that `targets` returns, modulo `partitions`. If
    /// `targets` returns none, the element is dropped.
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
        let grouped = self.add_grouping(move |input| {
            route_to_targets(input.fuse("repartition_with", move |row, element, collect| {
                for target in targets(&element) {
                    let target = (target % partitions.max(1)) as u32;
                    collect(row, Addressed { target, element: element.clone() })?;
                }
                Ok(())
            }))
        });
        grouped.parallelism(partitions)
    }

    /// Adds a grouping that does not look at the elements.
    fn route(self, routing: Routing) -> Self {
        self.add_grouping(move |input| {
            let keeps_markers = routing == Routing::GATHER;
            let must_drop_markers = !keeps_markers && !input.rows.marker_switches.is_empty();
            let rows = if input.is_plain && input.rows.routing == Routing::Forward && !must_drop_markers {
                input.rows
            } else {
                let encoding = RowEncoding::new(input.rows.time, ElementLayout::plain);
                input.encode(encoding.with_markers(keeps_markers))?
            };
            Ok(PlannedRows { routing, ..rows })
        })
    }

    /// Adds a grouping. `route` returns routed rows whose value column holds the elements. The grouping is a step of
    /// its own only if it is given a name.
    fn add_grouping(
        self,
        route: impl FnOnce(LogicalStream<T>) -> Result<PlannedRows> + Send + 'static,
    ) -> Self {
        self.add_step(|input, options| {
            let mut rows = route(input)?.with_parallelism(options.parallelism);
            if options.name.is_some() {
                let time = rows.time;
                let mut spec = pass_through("exchange", ElementLayout::<T>::plain(time.is_timed()).schema);
                spec.name = options.name;
                rows = rows.add_step(spec, time)?;
            }
            Ok(LogicalStream::plain(rows))
        })
    }
}

/// Encodes the elements, and routes each to the partition that it is addressed to.
fn route_to_targets<T: Element>(input: LogicalStream<Addressed<T>>) -> Result<PlannedRows> {
    let encoding = RowEncoding::new(input.rows.time, ElementLayout::addressed).without_markers();
    Ok(PlannedRows { routing: Routing::Direct(KEY_COLUMN), ..input.encode(encoding)? })
}

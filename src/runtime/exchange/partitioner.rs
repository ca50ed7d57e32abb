//! Sends each row of a chunk to the partition that is to get it.

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::UInt32Type;

use crate::Result;
use crate::chunk::Chunk;
use crate::plan::Routing;
use crate::state::partition_by_key;

/// Up to this many, a pass for each is faster than a counting sort, which would wait on its own few counters.
const FEW_PARTITIONS: usize = 4;

/// One sender's end of an edge between stages.
pub struct Exchange {
    routing: Routing,
    partitions: usize,
    /// Where an even spread goes on.
    next: usize,
}

impl Exchange {
    pub fn new(routing: Routing, sender: usize, partitions: usize) -> Self {
        Self { routing, partitions, next: sender }
    }

    /// Hands each partition its rows, in their order. They are the `place.0`th of `place.1` parts of the
    /// sending stage's rows.
    pub fn route(
        &mut self,
        chunk: Chunk,
        place: (usize, usize),
        mut send: impl FnMut(usize, Chunk),
    ) -> Result<()> {
        let partitions = self.partitions;
        let owners = match &self.routing {
            Routing::Key(key) if partitions > 1 => {
                partition_by_key(chunk.batch.project(key)?.columns(), chunk.len(), partitions)?
            }
            Routing::RoundRobin => {
                let first = self.next;
                self.next = (first + chunk.len()) % partitions;
                (first..first + chunk.len()).map(|turn| (turn % partitions) as u32).collect()
            }
            Routing::Direct(column) => {
                let picked = chunk.batch.column(*column).as_primitive::<UInt32Type>().values();
                picked.iter().map(|partition| partition % partitions as u32).collect()
            }
            Routing::Broadcast => {
                (0..partitions).for_each(|partition| send(partition, chunk.clone()));
                return Ok(());
            }
            // Parts go to partitions in ranges, so that arrival order outlasts the next exchange.
            Routing::Forward | Routing::Key(_) => {
                send(place.0 * partitions / place.1, chunk);
                return Ok(());
            }
        };
        scatter(chunk, &owners, partitions, send)
    }
}

fn scatter(
    chunk: Chunk,
    owners: &[u32],
    partitions: usize,
    mut send: impl FnMut(usize, Chunk),
) -> Result<()> {
    if let Some(only) = owners.first().filter(|first| owners.iter().all(|owner| owner == *first)) {
        send(*only as usize, chunk);
        return Ok(());
    }
    // One gather serves all partitions, and each gets a slice of it.
    let (order, ends) = by_owner(owners, partitions);
    let (sorted, mut start) = (chunk.take(&UInt32Array::from(order))?, 0);
    for (partition, end) in ends.into_iter().enumerate() {
        if end > start {
            send(partition, sorted.slice(start, end - start));
        }
        start = end;
    }
    Ok(())
}

/// The rows of one partition after another, and where those of each end.
fn by_owner(owners: &[u32], partitions: usize) -> (Vec<u32>, Vec<usize>) {
    let (mut order, mut next) = (vec![0; owners.len() + 1], vec![0; partitions]);
    if partitions <= FEW_PARTITIONS {
        let mut end = 0;
        for (partition, next) in (0..).zip(&mut next) {
            for (row, owner) in (0..).zip(owners) {
                order[end] = row;
                end += usize::from(*owner == partition);
            }
            *next = end;
        }
    } else {
        owners.iter().for_each(|owner| next[*owner as usize] += 1);
        next.iter_mut().fold(0, |start, rows| start + std::mem::replace(rows, start));
        for (row, owner) in (0..).zip(owners) {
            let place = &mut next[*owner as usize];
            order[*place] = row;
            *place += 1;
        }
    }
    order.pop();
    (order, next)
}

/// Routes `rows` by one column and returns how many chunks that gives. It is no part of the API.
#[doc(hidden)]
pub fn exchange_for_benchmarks(rows: &RecordBatch, key: usize, partitions: usize) -> Result<usize> {
    let mut chunks = 0;
    Exchange::new(Routing::Key(vec![key]), 0, partitions)
        .route(rows.clone().into(), (0, 1), |_, _| chunks += 1)?;
    Ok(chunks)
}

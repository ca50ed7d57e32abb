//! The driver's orders, and the loop in which a worker follows them.
//!
//! A worker reads, computes, stages output and uploads state, but only the driver commits. So nothing
//! that a worker does after the driver has given it up can be seen.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::Builder;

use serde::{Deserialize, Serialize};

use super::message::{DRIVER, Link, Topic};
use crate::connector::{Barrier, SinkAttempt};
use crate::plan::{Plan, StepId};
use crate::runtime::checkpoint::recovery::Earlier;
use crate::runtime::counters::Counters;
use crate::runtime::executor::{Share, Site, Tally};
use crate::settings::Settings;
use crate::stack::thread_spawn_error;
use crate::state::StateSnapshot;
use crate::state::checkpoint::{Checkpoint, CheckpointId, RunUploader, StoredRuns};
use crate::time::Millis;
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Always the first. It is answered.
    Open(Option<Checkpoint<StoredRuns>>),
    /// It is answered.
    Attach(BTreeMap<StepId, SinkAttempt>),
    /// It is answered with a tally if the stages ran.
    MicroBatch(Millis),
    /// It is answered with a share, while later orders are followed.
    Cut(Barrier, Option<CheckpointId>),
    Committed,
}

/// The driver's hold on its workers, if it has any. Dropping it sends them home.
pub struct Crew(pub Link);

impl Crew {
    pub fn order(&self, order: &Order) -> Result<()> {
        self.0.tell_others(Topic::Order, order)
    }

    /// Has the workers carry out an order while the driver does `own`, and waits for all.
    pub fn together<T>(&self, order: &Order, own: impl FnOnce() -> Result<T>) -> Result<T> {
        self.order(order)?;
        let done = own()?;
        self.0.gather::<()>(Topic::Reply).map(|_| done)
    }

    pub fn tallies(&self) -> Result<Vec<Tally>> {
        self.0.gather(Topic::Reply)
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Works for the driver at the other end of `link`, until an error or the closing of the link ends that.
pub fn follow(plan: Plan, settings: &Settings, number: usize, link: &Link, counters: &Counters) -> Error {
    let Err(error) = std::thread::scope(|scope| -> Result<std::convert::Infallible> {
        let Order::Open(checkpoint) = link.receive(DRIVER, Topic::Order)? else {
            return Err(Error::internal("a worker's first order is not to open"));
        };
        let earlier = Earlier::as_told(checkpoint, settings, number)?;
        let mut site = Site::open(&Arc::new(plan), settings, link, &earlier)?;
        link.send(DRIVER, Topic::Reply, &())?;
        let uploads = earlier.uploads(link.site()).map(|uploads| Arc::new(Mutex::new(uploads)));
        let mut told = BTreeMap::new();
        loop {
            match link.receive(DRIVER, Topic::Order)? {
                Order::Open(_) => return Err(Error::internal("a worker was opened twice")),
                Order::Attach(attempts) => {
                    site.attach(&attempts).and_then(|()| link.send(DRIVER, Topic::Reply, &()))?
                }
                Order::MicroBatch(now) if site.micro_batch(now)? => link.send(
                    DRIVER,
                    Topic::Reply,
                    &Tally { counted: counters.since(&mut told), ..site.tally() },
                )?,
                Order::MicroBatch(_) => {}
                Order::Cut(barrier, turn) => {
                    let (uploads, share) = (uploads.clone(), site.cut(barrier)?);
                    let thread = Builder::new().name("sakia-commit".into());
                    thread
                        .spawn_scoped(scope, move || upload(link, uploads.as_deref(), share, turn))
                        .map_err(thread_spawn_error)?;
                }
                Order::Committed => site.committed(),
            }
        }
    });
    error
}

/// Stores a worker's state, if the job has checkpoints, and tells the driver. No cut is ordered before it has.
fn upload(
    link: &Link,
    uploads: Option<&Mutex<RunUploader>>,
    Share { parts, staged }: Share<StateSnapshot>,
    turn: Option<CheckpointId>,
) {
    let store = |(uploads, turn): (&Mutex<RunUploader>, CheckpointId)| {
        uploads.lock().unwrap_or_else(PoisonError::into_inner).store(parts, turn)
    };
    let sent = crate::runtime::guard("the checkpoint", || uploads.zip(turn).map_or(Ok(Vec::new()), store))
        .and_then(|parts| link.send(DRIVER, Topic::Share, &Share { parts, staged }));
    sent.unwrap_or_else(|error| link.fail(&error));
}

//! A worker's end of a job: a thread that follows the driver, between the streams of the worker's two tasks.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::{RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter};
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use serde_json::Value;
use tokio::sync::{mpsc, watch};

use super::job_spec::Brief;
use super::letters::{self, SCHEMA};
use super::nodes::Sitting;
use crate::plan::Plan;
use crate::runtime::network::message::{DRIVER, Inbox, Link, Post, SiteId, Topic};
use crate::runtime::{self, Counters};
use crate::settings::Settings;
use crate::stack::{large_stack_thread, thread_spawn_error};
use crate::{Error, Result};

/// Makes a job's plan from its driver's recipe. It may add to the settings' stores.
pub type Planner = dyn Fn(Value, &mut Settings) -> Result<(Plan, Counters)> + Send + Sync;

type Batch = Result<RecordBatch, DataFusionError>;

/// So many letters wait for a stream before their sender does.
const QUEUED: usize = 8;
/// After this long, the other task of a pair will not come.
const ABANDONED: Duration = Duration::from_secs(600);

/// Takes the tasks that drivers place on this worker.
pub struct Desk {
    planner: Arc<Planner>,
    /// By sitting and task, the outboxes of which only one end has been taken.
    outboxes: Mutex<HashMap<(String, usize), Outbox>>,
}

struct Outbox {
    made: Instant,
    sender: Option<mpsc::Sender<Batch>>,
    receiver: Option<mpsc::Receiver<Batch>>,
}

impl Desk {
    pub fn new(planner: Arc<Planner>) -> Self {
        Self { planner, outboxes: Mutex::default() }
    }

    /// The two tasks of a worker start in either order.
    fn end_of_outbox<T>(
        &self,
        sitting: &Sitting,
        task: usize,
        take: fn(&mut Outbox) -> Option<T>,
    ) -> Result<T> {
        let mut outboxes = self.outboxes.lock().unwrap_or_else(PoisonError::into_inner);
        let end = take(outboxes.entry((sitting.id.clone(), task)).or_insert_with(|| {
            let (sender, receiver) = mpsc::channel(QUEUED);
            Outbox { made: Instant::now(), sender: Some(sender), receiver: Some(receiver) }
        }));
        outboxes.retain(|_, left| {
            (left.sender.is_some() || left.receiver.is_some()) && left.made.elapsed() < ABANDONED
        });
        end.ok_or_else(|| Error::internal("a task was started twice"))
    }

    /// The letters that this worker writes to the others.
    pub fn outbox(&self, sitting: &Sitting, task: usize) -> Result<SendableRecordBatchStream> {
        let mut receiver = self.end_of_outbox(sitting, task, |outbox| outbox.receiver.take())?;
        let letters = stream::poll_fn(move |context| receiver.poll_recv(context));
        Ok(Box::pin(RecordBatchStreamAdapter::new(SCHEMA.clone(), letters)))
    }

    /// Starts this worker's share of the job, and returns its letters to the driver. The job ends here
    /// when the orders do, or when that stream is dropped.
    pub fn member(
        &self,
        sitting: &Sitting,
        task: usize,
        mut orders: BoxStream<'static, Result<Vec<u8>, DataFusionError>>,
        peers: SendableRecordBatchStream,
    ) -> Result<SendableRecordBatchStream> {
        let mut replies = RecordBatchReceiverStreamBuilder::new(SCHEMA.clone(), QUEUED);
        let (inbox, (open, closed)) = (Inbox::new(task + 1, sitting.workers.clone()), watch::channel(()));
        let post = FromWorker {
            driver: replies.tx(),
            peers: self.end_of_outbox(sitting, task, |outbox| outbox.sender.take())?,
            routes: letters::routes(sitting.workers.len())?,
            closed,
        };
        let (link, planner) = (Link::new(inbox.clone(), Arc::new(post)), self.planner.clone());
        let name = sitting.id.clone();
        log(&format!("run {name}: joined as worker {} of {}", task + 1, sitting.workers.len()));
        let attendance = Attendance { inbox, _open: open };
        replies.spawn(async move {
            let attendance = attendance;
            let from_driver = async {
                while let Some(Ok(letter)) = orders.next().await {
                    attendance.inbox.deliver(&letter.into());
                }
            };
            let from_peers = async {
                letters::deliver(peers, &attendance.inbox).await;
                std::future::pending().await
            };
            tokio::select! { () = from_driver => Ok(()), () = from_peers => Ok(()) }
        });
        let work = move || {
            let ending = runtime::guard("the job's start", || take_part(&link, planner.as_ref()));
            let ending = ending.unwrap_or_else(|error| error);
            link.fail(&ending);
            log(&format!("run {name}: left, as {}", ending.message()));
        };
        large_stack_thread().spawn(work).map_err(thread_spawn_error)?;
        Ok(replies.build())
    }
}

/// A log that nobody reads any more stops no job.
fn log(line: &str) {
    writeln!(std::io::stderr(), "{}", line.replace(char::is_control, " ")).ok();
}

/// Returns what ended the job, or fails if it could not be planned.
fn take_part(link: &Link, planner: &Planner) -> Result<Error> {
    let mut brief: Brief = link.receive(DRIVER, Topic::Order)?;
    let (plan, counters) = planner(brief.recipe.take(), &mut brief.settings)?;
    brief.check(&plan)?;
    Ok(runtime::follow(plan, &brief.settings, brief.number, link, &counters))
}

/// Dropping it ends every wait of the job's threads on this worker.
struct Attendance {
    inbox: Arc<Inbox>,
    _open: watch::Sender<()>,
}

impl Drop for Attendance {
    fn drop(&mut self) {
        self.inbox.close(Error::connection_lost("the driver has left"));
    }
}

struct FromWorker {
    driver: mpsc::Sender<Batch>,
    peers: mpsc::Sender<Batch>,
    routes: Vec<u32>,
    closed: watch::Receiver<()>,
}

impl Post for FromWorker {
    fn send(&self, to: SiteId, letter: Vec<u8>) -> Result<()> {
        let (stream, route) =
            if to == DRIVER { (&self.driver, 0) } else { (&self.peers, self.routes[to - 1]) };
        let (batch, mut closed) = (letters::batch(route, letter)?, self.closed.clone());
        let is_sent = futures::executor::block_on(async {
            tokio::select! {
                biased;
                sent = stream.send(Ok(batch)) => sent.is_ok(),
                _ = closed.changed() => false,
            }
        });
        if is_sent {
            Ok(())
        } else {
            Err(Error::connection_lost("a stream between the job's processes has ended"))
        }
    }
}

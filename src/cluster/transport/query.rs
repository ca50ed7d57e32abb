//! The driver's end of the transport: it starts the query, feeds it the driver's messages, and delivers the workers'.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    DistributedExec, DistributedExt, NetworkBoundary, NetworkCoalesceExec, NetworkShuffleExec,
    RouteTasksEvent, RouteTasksEventResponse, Stage, WorkUnitFeed,
};
use futures::channel::mpsc::{UnboundedSender, unbounded};
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use url::Url;
use uuid::Uuid;

use super::batches::{deliver_stream, partitioning_by_routing_key};
use super::client::{WorkerConnector, network_runtime};
use super::exec::{CommandFeed, MessageExec, MessageExecCodec, TaskRole};
use crate::cluster::auth::Credentials;
use crate::cluster::job_spec::{JobAttempt, JobSpec};
use crate::runtime::network::endpoint::{Network, Transport};
use crate::runtime::network::inbox::Inbox;
use crate::runtime::network::message::{Channel, DRIVER, ProcessId};
use crate::settings::available_cores;
use crate::{Error, Result};

/// How long the workers get to end a job, before the driver cleans up after them anyway.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);
/// The driver has one network thread for this many workers.
const WORKERS_PER_THREAD: usize = 4;

/// Starts an attempt's tasks on each worker, sends each the job's `spec`, and returns the driver's network. A worker
/// that is silent for `timeout` counts as lost.
pub fn connect_to_workers(
    worker_urls: &[String],
    credentials: &Credentials,
    timeout: Duration,
    spec: &JobSpec,
) -> Result<Network> {
    let (senders, receivers): (Vec<_>, Vec<_>) = worker_urls.iter().map(|_| unbounded()).unzip();
    let plan = query_plan(worker_urls, CommandFeed::new(receivers))?;
    let context = task_context(worker_urls, WorkerConnector { credentials: credentials.clone(), timeout })?;
    let inbox = Inbox::new(DRIVER, worker_urls.to_vec());
    let threads = worker_urls.len().div_ceil(WORKERS_PER_THREAD).min(available_cores());
    let query = RunningQuery::start(plan, context, inbox.clone(), threads)?;

    let network = Network::new(inbox, Arc::new(DriverTransport { senders, query: Mutex::new(Some(query)) }));
    network.broadcast(Channel::Command, spec)?;
    Ok(network)
}

/// The plan that [the module](super) draws.
fn query_plan(worker_urls: &[String], commands: CommandFeed) -> Result<Arc<dyn ExecutionPlan>> {
    let query_id = Uuid::new_v4();
    let task_count = worker_urls.len();
    let attempt = JobAttempt { id: query_id.to_string(), worker_urls: worker_urls.to_vec() };

    let outboxes = MessageExec::new_plan(attempt.clone(), TaskRole::Outbox);
    let repartition = RepartitionExec::try_new(outboxes, partitioning_by_routing_key(1))?;
    let shuffle = NetworkShuffleExec::try_new(Arc::new(repartition), task_count)?;
    let from_peers = number_input_stage(&shuffle, query_id, 1)?;

    let executors = MessageExec::new_plan(
        attempt,
        TaskRole::Executor { from_peers, commands: WorkUnitFeed::new(commands) },
    );
    let coalesce = NetworkCoalesceExec::try_new(executors, task_count, 1)?;
    let to_driver = number_input_stage(&coalesce, query_id, 2)?;

    let root = DistributedExec::new(Arc::new(CoalescePartitionsExec::new(to_driver)));
    Ok(Arc::new(root.with_metrics_collection(false)))
}

/// Gives the stage below `boundary` its number in the query. The library's planner would do that, but it would also
/// move the stages of a single worker onto the driver.
fn number_input_stage(
    boundary: &dyn NetworkBoundary,
    query_id: Uuid,
    number: usize,
) -> Result<Arc<dyn ExecutionPlan>> {
    let mut stage = boundary.input_stage().clone();
    if let Stage::Local(local) = &mut stage {
        local.query_id = query_id;
        local.num = number;
    }
    Ok(boundary.with_input_stage(stage)?)
}

/// A context that places the nth task of each stage on the nth worker.
fn task_context(worker_urls: &[String], connector: WorkerConnector) -> Result<TaskContext> {
    let urls: Vec<Url> = worker_urls.iter().filter_map(|url| url.parse().ok()).collect();
    let config = SessionConfig::new()
        .with_distributed_channel_resolver(connector)
        .with_distributed_user_codec(MessageExecCodec)
        .with_distributed_work_unit_feed(MessageExec::commands)
        .with_distributed_route_tasks_handler(move |_: RouteTasksEvent| {
            Some(Ok(RouteTasksEventResponse::new(urls.clone())))
        })
        .with_distributed_metrics_collection(false)?
        .with_distributed_compression(None)?;
    Ok(TaskContext::default().with_session_config(config))
}

/// The query of one attempt. It has a Tokio runtime of its own, so that nothing of the query outlives it.
struct RunningQuery {
    runtime: Runtime,
    /// Nothing is sent on this channel. It is disconnected when the query has ended.
    ended: mpsc::Receiver<()>,
}

impl RunningQuery {
    /// Executes `plan` in the background, and delivers its output to `inbox`, which is closed when the query ends.
    fn start(
        plan: Arc<dyn ExecutionPlan>,
        context: TaskContext,
        inbox: Arc<Inbox>,
        threads: usize,
    ) -> Result<Self> {
        let runtime = network_runtime(threads)?;
        let (alive, ended) = mpsc::channel();
        runtime.spawn(async move {
            let _alive = alive;
            match plan.execute(0, Arc::new(context)) {
                Ok(stream) => deliver_stream(stream, &inbox).await,
                Err(error) => inbox.close(error.into()),
            }
            inbox.close(Error::connection_lost("the workers have left the job"));
        });
        Ok(Self { runtime, ended })
    }

    fn shut_down(self) {
        self.ended.recv_timeout(SHUTDOWN_TIMEOUT).ok();
        self.runtime.shutdown_background();
    }
}

/// Sends the driver's messages as the work units of the workers' executor tasks.
struct DriverTransport {
    /// One for each worker. The driver sends no more than a micro-batch before it waits, so they need no bound.
    senders: Vec<UnboundedSender<Vec<u8>>>,
    /// `None` once the transport is closed.
    query: Mutex<Option<RunningQuery>>,
}

impl Transport for DriverTransport {
    fn send(&self, to: ProcessId, message: Vec<u8>) -> Result<()> {
        let result = self.senders[to - 1].unbounded_send(message);
        result.map_err(|_| Error::connection_lost("a worker takes no more commands"))
    }

    fn close(&self) {
        for sender in &self.senders {
            sender.close_channel();
        }
        if let Some(query) = self.query.lock().take() {
            query.shut_down();
        }
    }
}

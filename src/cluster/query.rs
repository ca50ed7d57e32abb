//! The driver's end: it starts the query, feeds it the letters for the workers, and delivers theirs.

use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex, PoisonError};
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
use tokio::runtime::{Builder, Runtime};
use url::Url;
use uuid::Uuid;

use super::auth::{Access, Dialer};
use super::job_spec::Brief;
use super::letters;
use super::nodes::{Codec, Node, Orders, Sitting};
use crate::runtime::network::message::{DRIVER, Inbox, Link, Post, SiteId, Topic};
use crate::settings::available_cores;
use crate::stack::thread_spawn_error;
use crate::{Error, Result};

/// How long workers get to end a job, before the driver cleans up after them anyway.
const FAREWELL: Duration = Duration::from_secs(2);

/// Starts a task on each worker, and sends it the brief.
pub fn start(workers: &[String], access: &Access, timeout: Duration, brief: &Brief) -> Result<Link> {
    let (senders, receivers): (Vec<_>, Vec<_>) = workers.iter().map(|_| unbounded()).unzip();
    let plan = plan(workers, Orders(Arc::new(Mutex::new(receivers.into_iter().map(Some).collect()))))?;
    let context = Arc::new(context(workers, Dialer(access.clone(), timeout))?);
    // Its own threads, so that nothing of the query outlives it.
    let threads = workers.len().div_ceil(4).min(available_cores());
    let runtime =
        Builder::new_multi_thread().worker_threads(threads).thread_name("sakia-net").enable_all().build();
    let (runtime, inbox, (alive, ended)) =
        (runtime.map_err(thread_spawn_error)?, Inbox::new(DRIVER, workers.to_vec()), channel());
    let own = inbox.clone();
    runtime.spawn(async move {
        let _alive = alive;
        match plan.execute(0, context) {
            Ok(stream) => letters::deliver(stream, &own).await,
            Err(error) => own.close(error.into()),
        }
        own.close(Error::connection_lost("the workers have left the job"));
    });
    let link = Link::new(inbox, Arc::new(ToWorkers { senders, running: Mutex::new(Some((runtime, ended))) }));
    link.tell_others(Topic::Order, brief)?;
    Ok(link)
}

fn plan(workers: &[String], orders: Orders) -> Result<Arc<dyn ExecutionPlan>> {
    let (query, tasks) = (Uuid::new_v4(), workers.len());
    // The library's planner would number the stages, but would also pull a single worker's onto the driver.
    let numbered = |boundary: &dyn NetworkBoundary, number: usize| {
        let mut stage = boundary.input_stage().clone();
        if let Stage::Local(local) = &mut stage {
            (local.query_id, local.num) = (query, number);
        }
        boundary.with_input_stage(stage).map(|boundary| boundary as Arc<dyn ExecutionPlan>)
    };
    let sitting = Sitting { id: query.to_string(), workers: workers.to_vec() };
    let outboxes = RepartitionExec::try_new(Node::plan(sitting.clone(), None), letters::by_route(1))?;
    let shuffle = numbered(&NetworkShuffleExec::try_new(Arc::new(outboxes), tasks)?, 1)?;
    let members = Node::plan(sitting, Some((shuffle, WorkUnitFeed::new(orders))));
    let replies = numbered(&NetworkCoalesceExec::try_new(members, tasks, 1)?, 2)?;
    Ok(Arc::new(
        DistributedExec::new(Arc::new(CoalescePartitionsExec::new(replies))).with_metrics_collection(false),
    ))
}

fn context(workers: &[String], dialer: Dialer) -> Result<TaskContext> {
    let urls: Vec<Url> = workers.iter().filter_map(|url| url.parse().ok()).collect();
    let config = SessionConfig::new()
        .with_distributed_channel_resolver(dialer)
        .with_distributed_user_codec(Codec)
        .with_distributed_work_unit_feed(Node::orders)
        .with_distributed_route_tasks_handler(move |_: RouteTasksEvent| {
            Some(Ok(RouteTasksEventResponse::new(urls.clone())))
        })
        .with_distributed_metrics_collection(false)?
        .with_distributed_compression(None)?;
    Ok(TaskContext::default().with_session_config(config))
}

struct ToWorkers {
    /// The driver sends no more than a micro-batch before it waits, so these need no bound.
    senders: Vec<UnboundedSender<Vec<u8>>>,
    /// The receiver is closed when the query has ended.
    running: Mutex<Option<(Runtime, Receiver<()>)>>,
}

impl Post for ToWorkers {
    fn send(&self, to: SiteId, letter: Vec<u8>) -> Result<()> {
        self.senders[to - 1]
            .unbounded_send(letter)
            .map_err(|_| Error::connection_lost("a worker takes no more orders"))
    }

    fn close(&self) {
        self.senders.iter().for_each(UnboundedSender::close_channel);
        if let Some((runtime, ended)) = self.running.lock().unwrap_or_else(PoisonError::into_inner).take() {
            ended.recv_timeout(FAREWELL).ok();
            runtime.shutdown_background();
        }
    }
}

//! The nodes of the query that are sakia's own, and the codec with which they are sent to the workers.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_distributed::{DistributedTaskContext, WorkUnitFeed, WorkUnitFeedProto, WorkUnitFeedProvider};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::StreamExt;
use futures::channel::mpsc::UnboundedReceiver;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::batches::MESSAGE_SCHEMA;
use crate::cluster::job_spec::JobAttempt;
use crate::cluster::worker::{CommandStream, TaskRegistry};

/// The receiving end of the driver's messages to one worker.
pub type CommandReceiver = UnboundedReceiver<Vec<u8>>;

/// On the driver, supplies its messages to each worker's executor task as that task's work units.
#[derive(Clone, Debug)]
pub struct CommandFeed {
    /// By task. Each is taken when its task starts.
    receivers: Arc<Mutex<Vec<Option<CommandReceiver>>>>,
}

impl CommandFeed {
    pub fn new(receivers: Vec<CommandReceiver>) -> Self {
        Self { receivers: Arc::new(Mutex::new(receivers.into_iter().map(Some).collect())) }
    }
}

impl WorkUnitFeedProvider for CommandFeed {
    type WorkUnit = Vec<u8>;

    fn feed(&self, task: usize, _: Arc<TaskContext>) -> Result<CommandStream> {
        match self.receivers.lock().get_mut(task).and_then(Option::take) {
            Some(receiver) => Ok(receiver.map(Ok).boxed()),
            None => exec_err!("the commands of task {task} are taken"),
        }
    }
}

/// A node whose output is a worker's messages. It runs as one task on each worker.
#[derive(Clone, Debug)]
pub struct MessageExec {
    attempt: JobAttempt,
    role: TaskRole,
    properties: Arc<PlanProperties>,
}

/// Which of a worker's two tasks a [`MessageExec`] is.
#[derive(Clone, Debug)]
pub enum TaskRole {
    /// Emits the worker's messages to the other workers.
    Outbox,
    /// Runs the worker's part of the job, and emits its messages to the driver.
    Executor { from_peers: Arc<dyn ExecutionPlan>, commands: WorkUnitFeed<CommandFeed> },
}

impl MessageExec {
    pub fn new_plan(attempt: JobAttempt, role: TaskRole) -> Arc<dyn ExecutionPlan> {
        // The node must be unbounded, as a repartition holds back the small batches of an input that is bounded.
        let properties = PlanProperties::new(
            EquivalenceProperties::new(MESSAGE_SCHEMA.clone()),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Unbounded { requires_infinite_memory: false },
        );
        Arc::new(Self { attempt, role, properties: Arc::new(properties) })
    }

    /// The feed of the driver's messages, if this is the executor node.
    pub fn commands(&self) -> Option<&WorkUnitFeed<CommandFeed>> {
        match &self.role {
            TaskRole::Outbox => None,
            TaskRole::Executor { commands, .. } => Some(commands),
        }
    }
}

impl DisplayAs for MessageExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for MessageExec {
    fn name(&self) -> &str {
        match self.role {
            TaskRole::Outbox => "SakiaOutbox",
            TaskRole::Executor { .. } => "SakiaExecutor",
        }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        match &self.role {
            TaskRole::Outbox => Vec::new(),
            TaskRole::Executor { from_peers, .. } => vec![from_peers],
        }
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut role = self.role.clone();
        if let TaskRole::Executor { from_peers, .. } = &mut role
            && let Some(child) = children.pop()
        {
            *from_peers = child;
        }
        Ok(Self::new_plan(self.attempt.clone(), role))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Some(registry) = context.session_config().get_extension::<TaskRegistry>() else {
            return exec_err!("{} runs only on a worker", self.name());
        };
        let task_index = DistributedTaskContext::from_ctx(&context).task_index;
        match &self.role {
            TaskRole::Outbox => Ok(registry.start_outbox(&self.attempt, task_index)?),
            TaskRole::Executor { from_peers, commands } => {
                let commands = commands.feed(0, context.clone())?;
                let from_peers = from_peers.execute(0, context)?;
                Ok(registry.start_executor(&self.attempt, task_index, commands, from_peers)?)
            }
        }
    }
}

/// Encodes a [`MessageExec`] as JSON.
#[derive(Debug)]
pub struct MessageExecCodec;

/// A [`MessageExec`] without its input, which the library encodes.
#[derive(Serialize, Deserialize)]
struct EncodedMessageExec {
    attempt: JobAttempt,
    /// Set for the executor node.
    command_feed_id: Option<Vec<u8>>,
}

impl PhysicalExtensionCodec for MessageExecCodec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let EncodedMessageExec { attempt, command_feed_id } =
            serde_json::from_slice(bytes).map_err(|error| exec_datafusion_err!("{error}"))?;
        let role = match (inputs.first(), command_feed_id) {
            (Some(input), Some(id)) => TaskRole::Executor {
                from_peers: input.clone(),
                commands: WorkUnitFeed::from_proto(WorkUnitFeedProto { id })?,
            },
            _ => TaskRole::Outbox,
        };
        Ok(MessageExec::new_plan(attempt, role))
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(node) = node.downcast_ref::<MessageExec>() else {
            return exec_err!("{} is not sakia's", node.name());
        };
        let command_feed_id = node.commands().map(|commands| commands.to_proto().id);
        let encoded = EncodedMessageExec { attempt: node.attempt.clone(), command_feed_id };
        serde_json::to_writer(bytes, &encoded).map_err(|error| exec_datafusion_err!("{error}"))
    }
}

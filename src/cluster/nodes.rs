//! The two nodes of the query that are sakia's own, and how they travel to the workers.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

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
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

use super::letters::SCHEMA;
use super::worker::Desk;

/// The driver's letters to each worker.
#[derive(Clone, Debug)]
pub struct Orders(pub Arc<Mutex<Vec<Option<Letters>>>>);

type Letters = UnboundedReceiver<Vec<u8>>;

impl WorkUnitFeedProvider for Orders {
    type WorkUnit = Vec<u8>;

    fn feed(&self, task: usize, _: Arc<TaskContext>) -> Result<BoxStream<'static, Result<Vec<u8>>>> {
        let letters =
            self.0.lock().unwrap_or_else(PoisonError::into_inner).get_mut(task).and_then(Option::take);
        Ok(letters
            .ok_or_else(|| exec_datafusion_err!("the orders of task {task} are taken"))?
            .map(Ok)
            .boxed())
    }
}

/// One go at a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sitting {
    pub id: String,
    pub workers: Vec<String>,
}

/// A member if it has an input and orders, and otherwise an outbox.
#[derive(Clone, Debug)]
pub struct Node {
    sitting: Sitting,
    member: Option<(Arc<dyn ExecutionPlan>, WorkUnitFeed<Orders>)>,
    properties: Arc<PlanProperties>,
}

impl Node {
    pub fn plan(
        sitting: Sitting,
        member: Option<(Arc<dyn ExecutionPlan>, WorkUnitFeed<Orders>)>,
    ) -> Arc<dyn ExecutionPlan> {
        // A repartition holds back the small batches of an input that is bounded.
        let properties = PlanProperties::new(
            EquivalenceProperties::new(SCHEMA.clone()),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Unbounded { requires_infinite_memory: false },
        );
        Arc::new(Self { sitting, member, properties: Arc::new(properties) })
    }

    pub fn orders(&self) -> Option<&WorkUnitFeed<Orders>> {
        self.member.as_ref().map(|(_, orders)| orders)
    }
}

impl DisplayAs for Node {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Node {
    fn name(&self) -> &str {
        if self.member.is_some() { "SakiaMember" } else { "SakiaOutbox" }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.member.iter().map(|(input, _)| input).collect()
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
        Ok(Self::plan(self.sitting.clone(), children.pop().zip(self.orders().cloned())))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Some(desk) = context.session_config().get_extension::<Desk>() else {
            return exec_err!("{} runs only on a worker", self.name());
        };
        let task = DistributedTaskContext::from_ctx(&context).task_index;
        Ok(match &self.member {
            Some((peers, orders)) => desk.member(
                &self.sitting,
                task,
                orders.feed(0, context.clone())?,
                peers.execute(0, context)?,
            )?,
            None => desk.outbox(&self.sitting, task)?,
        })
    }
}

#[derive(Debug)]
pub struct Codec;

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (sitting, orders): (Sitting, Option<Vec<u8>>) =
            serde_json::from_slice(bytes).map_err(|error| exec_datafusion_err!("{error}"))?;
        let orders = orders.map(|id| WorkUnitFeed::from_proto(WorkUnitFeedProto { id })).transpose()?;
        Ok(Node::plan(sitting, inputs.first().cloned().zip(orders)))
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(node) = node.downcast_ref::<Node>() else {
            return exec_err!("{} is not sakia's", node.name());
        };
        serde_json::to_writer(bytes, &(&node.sitting, node.orders().map(|orders| orders.to_proto().id)))
            .map_err(|error| exec_datafusion_err!("{error}"))
    }
}

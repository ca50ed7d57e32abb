//! One partition of a stage: it pushes each chunk through the stage's steps while it is in cache.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::exchange::block::{Address, Parcel};
use super::exchange::partitioner::Exchange;
use super::rejects::Rejected;
use crate::chunk::{Chunk, logical_bytes};
use crate::connector::{Barrier, SinkWriter};
use crate::operator::project::UnionOperator;
use crate::operator::{Downstream, Operator, Progress, RejectReason};
use crate::plan::{Plan, Stage, StepId, StepKind};
use crate::state::{MemoryBudget, StateSnapshot};
use crate::time::{Millis, Watermark};
use crate::{Error, Result};

/// What a step has done since it was last asked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub rows_in: u64,
    pub rows_out: u64,
    pub busy: Duration,
}

pub struct Task {
    /// In the order of the stage's steps.
    pub nodes: Vec<Node>,
    pub mail: Mail,
}

pub struct Node {
    pub step: StepId,
    pub name: Arc<str>,
    pub operator: Box<dyn Operator>,
    /// Set on a sink, whose operator is never used.
    pub writer: Option<Box<dyn SinkWriter>>,
    links: Links,
    /// The watermarks that it took and gave at the end of the last micro-batch.
    pub taken: Watermark,
    pub given: Watermark,
    pub totals: Totals,
}

struct Links {
    /// Indices into the task's nodes.
    parent: Option<usize>,
    children: Vec<usize>,
    exits: Vec<Exit>,
}

struct Exit {
    step: StepId,
    input: usize,
    exchange: Exchange,
}

/// What leaves a task.
pub struct Mail {
    parcels: Vec<Parcel>,
    /// What the parcels weigh. A stage that reads a source sends no more than its micro-batch, and keeps no count.
    sent_bytes: Option<usize>,
    room: MemoryBudget,
    pub rejected: Rejected,
    /// The rows that it works on are the `place.0`th of `place.1` parts of the stage's, in arrival order.
    pub place: (usize, usize),
    now: Millis,
    /// The step that is running, for a panic to be blamed on.
    running: Arc<str>,
}

impl Task {
    pub fn new(
        plan: &Plan,
        stage: &Stage,
        partition: usize,
        keeps_rejects: bool,
        room: MemoryBudget,
    ) -> Result<Self> {
        let within = |id: StepId| stage.steps.iter().position(|own| *own == id);
        let node = |&id: &StepId| {
            let step = &plan.steps[id];
            let parent = step.inputs.first().and_then(|edge| within(edge.from));
            let mut links = Links { parent, children: Vec::new(), exits: Vec::new() };
            for (reader, below) in plan.steps.iter().enumerate() {
                for (input, edge) in below.inputs.iter().enumerate().filter(|(_, edge)| edge.from == id) {
                    let exchange = Exchange::new(edge.routing.clone(), partition, below.parallelism);
                    match within(reader) {
                        Some(child) => links.children.push(child),
                        None => links.exits.push(Exit { step: reader, input, exchange }),
                    }
                }
            }
            let operator = match &step.kind {
                StepKind::Operator(recipe) => guard(&step.name, || (recipe.build)(partition))?,
                StepKind::Source(_) | StepKind::Sink(_) => Box::new(UnionOperator),
            };
            let (taken, given, name) = (Watermark::START, Watermark::START, step.name.as_str().into());
            Ok(Node {
                step: id,
                name,
                operator,
                writer: None,
                links,
                taken,
                given,
                totals: Totals::default(),
            })
        };
        let nodes: Vec<Node> = stage.steps.iter().map(node).collect::<Result<_>>()?;
        let (rejected, running) = (Rejected::new(keeps_rejects), nodes[0].name.clone());
        let sent_bytes = (!plan.steps[stage.steps[0]].inputs.is_empty()).then_some(0);
        let place = (partition, plan.steps[stage.steps[0]].parallelism);
        Ok(Self {
            nodes,
            mail: Mail {
                parcels: Vec::new(),
                sent_bytes,
                room,
                rejected,
                place,
                now: Millis::default(),
                running,
            },
        })
    }

    /// Runs `work` as part of the micro-batch at `now`. A panic becomes an error of the step it was in.
    pub fn within<T>(&mut self, now: Millis, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        now.set_micro_batch_clock();
        (self.mail.now, self.mail.running) = (now, self.nodes[0].name.clone());
        catch_unwind(AssertUnwindSafe(|| work(self)))
            .unwrap_or_else(|panic| Err(panicked(panic.as_ref(), &self.mail.running)))
    }

    pub fn take_parcels(&mut self) -> Vec<Parcel> {
        self.mail.sent_bytes = self.mail.sent_bytes.and(Some(0));
        std::mem::take(&mut self.mail.parcels)
    }

    pub fn push(&mut self, input: usize, chunk: Chunk) -> Result<()> {
        push(&mut self.nodes, 0, &mut self.mail, input, chunk)
    }

    pub fn flush(&mut self) -> Result<()> {
        (0..self.nodes.len()).try_for_each(|at| {
            call(&mut self.nodes[at..], at, &mut self.mail, |operator, _, out| operator.flush(out))
        })
    }

    /// Ends the micro-batch in each step, given the progress of the first.
    pub fn advance(&mut self, head: Progress) -> Result<()> {
        for at in 0..self.nodes.len() {
            let above = self.nodes[at].links.parent.map(|parent| [self.nodes[parent].given]);
            let progress =
                above.as_ref().map_or(head, |above| Progress { watermark: above[0], inputs: above, ..head });
            let progress = Progress { watermark: progress.watermark.max(self.nodes[at].taken), ..progress };
            let given = call(&mut self.nodes[at..], at, &mut self.mail, |operator, writer, out| {
                writer.map_or(Ok(()), SinkWriter::flush)?;
                operator.flush(out)?;
                operator.advance(progress, out)
            })?;
            let node = &mut self.nodes[at];
            (node.taken, node.given) = (progress.watermark, given.max(node.given));
        }
        Ok(())
    }

    /// Each step's state, and each sink's staged output.
    pub fn cut(&mut self, barrier: Barrier, with_state: bool) -> Result<Vec<(StateSnapshot, Option<Value>)>> {
        let steps = 0..self.nodes.len();
        let one = |at: usize| {
            call(&mut self.nodes[at..], at, &mut self.mail, |operator, writer, _| {
                let mut snapshot = StateSnapshot::default();
                if with_state {
                    operator.checkpoint(&mut snapshot)?;
                }
                Ok((snapshot, writer.map(|writer| writer.stage(barrier)).transpose()?))
            })
        };
        steps.map(one).collect()
    }
}

/// Runs `work`, and blames the step for its error or panic.
pub fn guard<T>(step: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let result =
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(panicked(panic.as_ref(), step)));
    result.map_err(|error| error.at(step))
}

fn panicked(panic: &(dyn std::any::Any + Send), step: &str) -> Error {
    let message =
        panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Error::failed(format!("a step panicked: {}", message.unwrap_or("no message"))).at(step)
}

/// `nodes` starts with the one to push to, which is the task's `at`th.
fn push(nodes: &mut [Node], at: usize, mail: &mut Mail, input: usize, chunk: Chunk) -> Result<()> {
    nodes[0].totals.rows_in += chunk.len() as u64;
    call(nodes, at, mail, |operator, writer, out| match writer {
        Some(writer) => writer.write(&chunk, out.now()),
        None => operator.process(input, chunk, out),
    })
}

fn call<T>(
    nodes: &mut [Node],
    at: usize,
    mail: &mut Mail,
    work: impl FnOnce(
        &mut dyn Operator,
        Option<&mut (dyn SinkWriter + 'static)>,
        &mut dyn Downstream,
    ) -> Result<T>,
) -> Result<T> {
    let Some((node, below)) = nodes.split_first_mut() else {
        return Err(Error::internal("a stage has no steps"));
    };
    let caller = std::mem::replace(&mut mail.running, node.name.clone());
    let mut out =
        Below { links: &mut node.links, nodes: below, first: at + 1, mail, rows: 0, busy: Duration::ZERO };
    let started = Instant::now();
    let result = work(node.operator.as_mut(), node.writer.as_deref_mut(), &mut out);
    node.totals.rows_out += out.rows;
    node.totals.busy += started.elapsed().saturating_sub(out.busy);
    mail.running = caller;
    result.map_err(|error| error.at(node.name.as_ref()))
}

/// What comes after one node.
struct Below<'a> {
    links: &'a mut Links,
    /// The task's nodes from the `first`th on.
    nodes: &'a mut [Node],
    first: usize,
    mail: &'a mut Mail,
    rows: u64,
    /// The time that its children took.
    busy: Duration,
}

impl Downstream for Below<'_> {
    fn emit(&mut self, chunk: Chunk) -> Result<()> {
        if chunk.is_empty() {
            return Ok(());
        }
        self.rows += chunk.len() as u64;
        let (place @ (order, _), posted) = (self.mail.place, self.mail.parcels.len());
        for Exit { step, input, exchange } in &mut self.links.exits {
            let send = |partition, chunk| {
                self.mail
                    .parcels
                    .push(Parcel::new(Address { step: *step, partition, input: *input, order }, chunk))
            };
            exchange.route(chunk.clone(), place, send)?;
        }
        if let Some(sent) = self.mail.sent_bytes.as_mut().filter(|_| !self.links.exits.is_empty()) {
            *sent += logical_bytes(&chunk.batch);
            if *sent > self.mail.room.bytes {
                self.mail.parcels[posted..]
                    .iter_mut()
                    .try_for_each(|parcel| parcel.spill(&self.mail.room.disk))?;
            }
        }
        let started = Instant::now();
        for (child, chunk) in
            self.links.children.iter().zip(std::iter::repeat_n(chunk, self.links.children.len()))
        {
            push(&mut self.nodes[child - self.first..], *child, self.mail, 0, chunk)?;
        }
        self.busy += started.elapsed();
        Ok(())
    }

    fn reject(&mut self, reason: RejectReason, rows: &Chunk) -> Result<()> {
        self.mail.rejected.add_rows(reason, rows, &self.mail.running)
    }

    fn now(&self) -> Millis {
        self.mail.now
    }

    fn memory_budget(&self) -> Option<MemoryBudget> {
        Some(self.mail.room.clone())
    }
}

//! Runs the tasks of each stage side by side, and carries rows and watermarks from stage to stage.

use std::sync::Arc;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::checkpoint::recovery::Earlier;
use super::exchange::block::Parcel;
use super::exchange::shuffle::Shuffle;
use super::executor::Share;
use super::job_handle::StepStatus;
use super::memory::Memory;
use super::network::message::Link;
use super::network::placement::Placement;
use super::rejects::Rejected;
use super::source::split_queue::Feed;
use super::task::{Node, Task, guard};
use crate::connector::{Barrier, SinkWriter};
use crate::operator::Progress;
use crate::plan::{Plan, StepId, StepKind};
use crate::settings::{Settings, available_cores};
use crate::state::StateSnapshot;
use crate::state::checkpoint::OperatorSnapshot;
use crate::time::{Millis, Watermark};
use crate::{Error, Result};

/// How far a step's output has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Front {
    pub watermark: Watermark,
    /// It has been silent too long to hold others back.
    pub idle: bool,
}

impl Front {
    /// That of a step with these inputs. When all that have not ended are idle, none holds the others back.
    fn after(inputs: &[Self]) -> Self {
        let open = || inputs.iter().filter(|input| input.watermark < Watermark::END);
        match open().filter(|input| !input.idle).map(|input| input.watermark).min() {
            Some(watermark) => Self { watermark, idle: false },
            None => open().map(|input| input.watermark).max().map_or(
                Self { watermark: Watermark::END, idle: false },
                |watermark| Self { watermark, idle: true },
            ),
        }
    }
}

/// Expressions and plans recurse deeply, above all in debug builds.
const STACK_BYTES: usize = 16 << 20;

pub struct Stages {
    plan: Arc<Plan>,
    pool: ThreadPool,
    placement: Arc<Placement>,
    shuffle: Shuffle,
    /// For each stage, its partitions on this site.
    tasks: Vec<Vec<Task>>,
    /// For each step, on all sites: its output, and the furthest input short of the end that a partition took.
    fronts: Vec<Front>,
    taken: Vec<Watermark>,
    rejected: Rejected,
    pub memory: Memory,
}

impl Stages {
    pub fn new(
        plan: &Arc<Plan>,
        settings: &Settings,
        placement: Arc<Placement>,
        link: &Link,
    ) -> Result<Self> {
        let widest = (0..plan.steps.len()).map(|step| placement.own(step).len()).fold(1, usize::max);
        let (memory, keeps_rejects) = (Memory::new(settings, widest), settings.rejects.is_some());
        link.keep_within(memory.inbox());
        let threads = widest.min(4 * available_cores());
        let pool = ThreadPoolBuilder::new()
            .num_threads(threads)
            .stack_size(STACK_BYTES)
            .thread_name(|n| format!("sakia-{n}"));
        let pool = pool.build().map_err(|error| Error::failed(format!("cannot start threads: {error}")))?;
        let tasks = plan.stages.iter().map(|stage| {
            (placement.own(stage.steps[0]))
                .map(|partition| Task::new(plan, stage, partition, keeps_rejects, memory.room()))
                .collect()
        });
        Ok(Self {
            plan: plan.clone(),
            pool,
            tasks: tasks.collect::<Result<_>>()?,
            shuffle: Shuffle::new(link.clone(), placement.clone()),
            placement,
            fronts: vec![Front { watermark: Watermark::START, idle: false }; plan.steps.len()],
            taken: vec![Watermark::START; plan.steps.len()],
            rejected: Rejected::new(keeps_rejects),
            memory,
        })
    }

    /// The partitions of a step, in order.
    fn nodes(&self, step: StepId) -> impl Iterator<Item = &Node> {
        self.tasks.iter().flatten().flat_map(|task| &task.nodes).filter(move |node| node.step == step)
    }

    fn nodes_mut(&mut self, step: StepId) -> impl Iterator<Item = &mut Node> {
        self.tasks.iter_mut().flatten().flat_map(|task| &mut task.nodes).filter(move |node| node.step == step)
    }

    pub fn attach(
        &mut self,
        sink: StepId,
        writer: impl Fn(usize) -> Result<Box<dyn SinkWriter>>,
    ) -> Result<()> {
        (self.placement.own(sink).zip(self.nodes_mut(sink)))
            .try_for_each(|(partition, node)| writer(partition).map(|writer| node.writer = Some(writer)))
    }

    pub fn restore(&mut self, earlier: &Earlier) -> Result<()> {
        for (id, step) in
            self.plan.clone().steps.iter().enumerate().filter(|(_, step)| step.state().is_some())
        {
            let Some(part) = earlier.part(&step.name).filter(|_| !earlier.has_finished()) else { continue };
            self.taken[id] =
                Some(part.watermark).filter(|taken| *taken < Watermark::END).unwrap_or(Watermark::START);
            let own = self.placement.own(id);
            if own.is_empty() {
                continue;
            }
            guard(&step.name, || {
                earlier.load(part, &mut |run| {
                    let shares = self
                        .nodes_mut(id)
                        .zip(run.split_by_partition(step.parallelism)?.into_iter().skip(own.start));
                    shares
                        .filter(|(_, rows)| rows.num_rows() > 0)
                        .try_for_each(|(node, rows)| node.operator.restore(run.label.table, rows))?;
                    self.keep_to_the_limit()
                })?;
                self.nodes_mut(id).try_for_each(|node| {
                    node.taken = part.watermark;
                    node.operator.resume(Progress {
                        watermark: part.watermark,
                        inputs: &[],
                        now: earlier.clock(),
                    })
                })
            })?;
        }
        Ok(())
    }

    /// Decodes the splits of all sources, and pushes them through their stages. Each thread takes the
    /// next split as it comes free.
    pub fn read(&mut self, feeds: &[Feed], now: Millis) -> Result<()> {
        let mut workers: Vec<Vec<(&Feed, &mut Task)>> = Vec::new();
        for tasks in self.tasks.iter_mut().filter(|tasks| !tasks.is_empty()) {
            let Some(feed) = feeds.iter().find(|feed| feed.step == tasks[0].nodes[0].step) else { continue };
            workers.resize_with(workers.len().max(tasks.len().min(feed.len())), Vec::new);
            workers.iter_mut().zip(tasks).for_each(|(worker, task)| worker.push((feed, task)));
        }
        let busy = feeds.iter().map(Feed::len).sum::<usize>() > 1;
        let work = |worker: Vec<(&Feed, &mut Task)>| {
            worker.into_iter().for_each(|(feed, task)| feed.drain(task, now))
        };
        match busy {
            true => self.pool.install(|| workers.into_par_iter().with_max_len(1).for_each(work)),
            false => workers.into_iter().for_each(work),
        }
        feeds.iter().try_for_each(Feed::outcome)
    }

    /// Returns whether any of them has moved.
    pub fn move_sources(&mut self, fronts: impl Iterator<Item = (StepId, Front)>) -> bool {
        fronts.fold(false, |moved, (step, front)| {
            moved | (std::mem::replace(&mut self.fronts[step], front) != front)
        })
    }

    /// Runs the rest of a micro-batch: each stage takes its parcels and ends it, one stage after another.
    pub fn run(&mut self, now: Millis) -> Result<()> {
        let mut waiting: Vec<Parcel> = Vec::new();
        for (stage, tasks) in self.plan.stages.iter().zip(&mut self.tasks) {
            let head = stage.steps[0];
            let (first, partitions) = (self.placement.own(head).start, self.plan.steps[head].parallelism);
            let mut inboxes: Vec<Vec<Parcel>> = tasks.iter().map(|_| Vec::new()).collect();
            waiting
                .extract_if(.., |parcel| parcel.to.step == head)
                .for_each(|parcel| inboxes[parcel.to.partition - first].push(parcel));
            let inputs: Vec<Front> =
                self.plan.steps[head].inputs.iter().map(|edge| self.fronts[edge.from]).collect();
            let front = if inputs.is_empty() { self.fronts[head] } else { Front::after(&inputs) };
            let watermarks: Vec<Watermark> = inputs.iter().map(|input| input.watermark).collect();
            let work = |(nth, (task, mut inbox)): (usize, (&mut Task, Vec<Parcel>))| {
                inbox.sort_by_key(|parcel| (parcel.to.input, parcel.to.order));
                task.mail.place = (first + nth, partitions);
                task.within(now, |task| {
                    inbox.into_iter().try_for_each(|parcel| task.push(parcel.to.input, parcel.open()?))?;
                    task.advance(Progress { watermark: front.watermark, inputs: &watermarks, now })
                })
            };
            let results: Vec<Result<()>> = match tasks.len() > 1 && !inputs.is_empty() {
                true => self.pool.install(|| {
                    tasks.par_iter_mut().zip(inboxes).enumerate().with_max_len(1).map(work).collect()
                }),
                false => tasks.iter_mut().zip(inboxes).enumerate().map(work).collect(),
            };
            results.into_iter().collect::<Result<()>>()?;
            let reached =
                self.shuffle.end_stage(stage, tasks, &self.pool, &mut waiting, &mut self.rejected)?;
            for (step, reached) in stage.steps.iter().zip(reached) {
                (self.fronts[*step], self.taken[*step]) =
                    (Front { watermark: reached.given, ..front }, reached.taken);
            }
        }
        self.shuffle.end_micro_batch();
        self.keep_to_the_limit()
    }

    fn keep_to_the_limit(&mut self) -> Result<()> {
        self.memory
            .enforce(self.tasks.iter_mut().flatten().flat_map(|task| &mut task.nodes).collect(), &self.pool)
    }

    /// Whether every sink has all its rows.
    pub fn have_ended(&self) -> bool {
        let mut sinks = self
            .plan
            .steps
            .iter()
            .zip(&self.fronts)
            .filter(|(step, _)| matches!(step.kind, StepKind::Sink(_)));
        sinks.all(|(_, front)| front.watermark == Watermark::END)
    }

    /// The furthest that any step below a source has come. It is ahead of the source only if that was idle.
    pub fn furthest_below(&self, source: StepId) -> Watermark {
        let mut below = vec![source];
        for (id, step) in self.plan.steps.iter().enumerate() {
            below.extend(step.inputs.iter().any(|edge| below.contains(&edge.from)).then_some(id));
        }
        below.into_iter().map(|step| self.taken[step]).max().unwrap_or(Watermark::START)
    }

    pub fn cut(&mut self, barrier: Barrier, with_state: bool) -> Result<Share<StateSnapshot>> {
        let mut tasks: Vec<&mut Task> = self.tasks.iter_mut().flatten().collect();
        let cut = |task: &mut &mut Task| task.within(barrier.now, |task| task.cut(barrier, with_state));
        let cuts: Vec<_> = self.pool.install(|| tasks.par_iter_mut().with_max_len(1).map(cut).collect());
        let mut by_step: Vec<(StateSnapshot, Vec<Value>)> =
            self.plan.steps.iter().map(|_| Default::default()).collect();
        for (task, cut) in tasks.iter().zip(cuts) {
            for (node, (snapshot, staged)) in task.nodes.iter().zip(cut?) {
                by_step[node.step].0.entries.extend(snapshot.entries);
                by_step[node.step].1.extend(staged);
            }
        }
        let (mut parts, mut staged) = (Vec::new(), Vec::new());
        for (id, (step, (runs, values))) in self.plan.steps.iter().zip(by_step).enumerate() {
            if let Some(((shape, _), watermark)) =
                step.state().zip(self.nodes(id).map(|node| node.taken).min())
            {
                parts.push(OperatorSnapshot {
                    name: step.name.clone(),
                    shape: shape.clone(),
                    watermark,
                    value: Value::Null,
                    runs,
                });
            }
            staged.extend(matches!(step.kind, StepKind::Sink(_)).then_some(values));
        }
        Ok(Share { parts, staged })
    }

    pub fn take_rejects(&mut self) -> Rejected {
        let mut all = Rejected::new(false);
        all.take_from(&mut self.rejected);
        self.tasks.iter_mut().flatten().for_each(|task| all.take_from(&mut task.mail.rejected));
        all
    }

    /// What each step has done since the last call, and where it stands.
    pub fn take_totals(&mut self) -> Vec<StepStatus> {
        let mut steps: Vec<_> = self.fronts.iter().map(|front| StepStatus::at(front.watermark)).collect();
        for node in self.tasks.iter_mut().flatten().flat_map(|task| &mut task.nodes) {
            let (step, totals) = (&mut steps[node.step], std::mem::take(&mut node.totals));
            step.rows_in += totals.rows_in;
            step.rows_out += totals.rows_out;
            step.busy_time += totals.busy;
            step.state_bytes += node.operator.state_bytes() as u64;
        }
        steps
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::TimeUnit;

    use super::*;

    #[test]
    fn idle_inputs_hold_nothing_back() {
        let front = |second, idle| Front { watermark: Watermark::from_ticks(second, TimeUnit::Second), idle };
        assert_eq!(Front::after(&[front(1, false), front(5, false)]), front(1, false));
        assert_eq!(Front::after(&[front(1, true), front(5, false)]), front(5, false));
        assert_eq!(Front::after(&[front(1, true), front(5, true), front(i64::MAX, false)]), front(5, true));
    }
}

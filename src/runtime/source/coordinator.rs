//! Each source between micro-batches: whether to poll it, and where its watermark stands.
//!
//! One site, its home, holds a source's reader. It tells the others how the source stands after each poll.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::assigner::Dealer;
use super::batch_size::Pace;
use super::split_queue::Feed;
use super::watermark::Carry;
use crate::connector::{InputStatus, PollResult, ResumePoint, SourceReader};
use crate::plan::{Plan, StepId, StepKind, StepNeeds};
use crate::runtime::checkpoint::recovery::{Earlier, source_shape};
use crate::runtime::job_handle::SourceStatus;
use crate::runtime::network::message::{Link, SiteId, Topic};
use crate::runtime::network::placement::Placement;
use crate::runtime::stages::{Front, Stages};
use crate::runtime::task::guard;
use crate::settings::{RuntimeMode, Settings};
use crate::state::StateSnapshot;
use crate::state::checkpoint::OperatorSnapshot;
use crate::time::{Millis, Watermark};
use crate::{Error, Result};

/// A source waits at most this long for one that may never catch up with it.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Intake {
    plan: Arc<Plan>,
    step: StepId,
    link: Link,
    home: SiteId,
    /// Only at its home, and not after a checkpoint in which the input had ended.
    reader: Option<Box<dyn SourceReader>>,
    /// On each site that runs partitions of the source.
    dealer: Option<Dealer>,
    bounded: bool,
    first: bool,
    standing: Standing,
    pace: Pace,
    /// When it was last polled, and whether that was in this micro-batch.
    polled: Option<Millis>,
    is_polled: bool,
    /// Each source partition, and when it last gave a row or was not listened to.
    lanes: BTreeMap<Arc<str>, (Carry, Option<Millis>)>,
    /// What this micro-batch's poll said: the partitions that remain, and the horizon.
    news: Option<(Vec<Arc<str>>, Watermark)>,
    /// The reader has ended with its last splits, and this is the poll that says so in the next micro-batch.
    deferred_end: Option<PollResult>,
    /// As of the last checkpoint that was begun.
    position: Value,
}

/// What every site knows of a source.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Standing {
    supply: InputStatus,
    front: Front,
    done: Option<f64>,
    /// Whether its last poll gave any split.
    gave: bool,
}

/// A source's value in a checkpoint.
#[derive(Serialize, Deserialize)]
struct Saved {
    position: Value,
    partitions: BTreeMap<String, Carry>,
}

pub fn open(plan: &Arc<Plan>, earlier: &Earlier, placement: &Placement, link: &Link) -> Result<Vec<Intake>> {
    let mut sources = Vec::new();
    for (id, step) in plan.steps.iter().enumerate().filter(|_| !earlier.has_finished()) {
        let StepKind::Source(reading) = &step.kind else { continue };
        let (source, home) = (&reading.table.source, placement.home(id, sources.len()));
        let (mut resume, mut lanes, mut watermark) = (None, BTreeMap::new(), Watermark::START);
        if let Some(part) = earlier.part(&step.name) {
            let unreadable = |error| {
                Error::failed(format!("the checkpoint's position cannot be read: {error}")).at(&step.name)
            };
            let saved: Saved = serde_json::from_value(part.value.clone()).map_err(unreadable)?;
            let mut runs = Vec::new();
            if home == link.site() {
                earlier.load(part, &mut |run| {
                    runs.push(run.batch);
                    Ok(())
                })?;
            }
            resume = Some(ResumePoint { position: saved.position, runs });
            lanes = saved.partitions.into_iter().map(|(name, carry)| (name.into(), (carry, None))).collect();
            watermark = part.watermark;
        }
        let ended = watermark == Watermark::END;
        let (position, is_shared) = (
            resume.as_ref().map_or(Value::Null, |resume| resume.position.clone()),
            placement.others(id).count() > 0,
        );
        let open = || guard(&step.name, || source.open(reading.request.clone(), resume));
        let mut reader = (!ended && home == link.site()).then(open).transpose()?;
        reader.iter_mut().filter(|_| is_shared).for_each(|reader| reader.disable_prefetch());
        let dealer = || {
            let redeemer =
                if home == link.site() { None } else { source.split_deserializer(&reading.request)? };
            Ok::<_, Error>(Dealer::new(id, step.parallelism, placement, link, redeemer))
        };
        let supply = if ended { InputStatus::Ended } else { InputStatus::Backlog };
        sources.push(Intake {
            plan: plan.clone(),
            step: id,
            link: link.clone(),
            home,
            reader,
            dealer: (!placement.own(id).is_empty()).then(dealer).transpose()?,
            bounded: source.is_bounded(),
            first: reading.read_first,
            standing: Standing { supply, front: Front { watermark, idle: false }, done: None, gave: false },
            pace: Pace::new(plan.mode),
            polled: None,
            is_polled: false,
            lanes,
            news: None,
            deferred_end: None,
            position,
        });
    }
    Ok(sources)
}

/// Polls the sources whose turn it is. One that is ahead waits for another's backlog, since its rows
/// would only sit in state.
pub fn poll(sources: &mut [Intake], settings: &Settings, stages: &Stages, now: Millis) -> Result<Vec<Feed>> {
    let waits_for = |own: &Intake, other: &Intake| {
        let patient =
            (own.bounded && other.bounded) || own.polled.is_some_and(|polled| now < polled.after(PATIENCE));
        let (ours, theirs) = (own.standing, other.standing);
        match (own.first, other.first) {
            (false, true) => theirs.supply != InputStatus::Ended,
            (true, false) => false,
            _ if theirs.supply != InputStatus::Backlog => false,
            // With no time to go by, the input that will end sooner goes first: a join then need not keep the other.
            _ if ours.front.watermark == Watermark::START => {
                theirs.front.watermark == Watermark::START
                    && ours.done.zip(theirs.done).is_some_and(|(a, b)| a < b)
            }
            _ => theirs.front.watermark < ours.front.watermark && patient,
        }
    };
    let waiting: Vec<bool> =
        sources.iter().map(|own| sources.iter().any(|other| waits_for(own, other))).collect();
    let mut feeds = Vec::new();
    for (source, waits) in sources.iter_mut().zip(waiting) {
        source.is_polled =
            !waits && matches!(source.standing.supply, InputStatus::Backlog | InputStatus::CaughtUp);
        if waits {
            source.pace.follows(None);
            source.lanes.values_mut().for_each(|(_, heard)| *heard = None);
        } else if source.is_polled {
            source.polled = Some(now);
            feeds.extend(source.poll(settings, stages, now)?);
        }
    }
    // Every site has dealt before any waits for a hand.
    for source in sources.iter_mut().filter(|source| source.is_polled && source.reader.is_none()) {
        if let Some(dealer) = &mut source.dealer {
            let hand = guard(&source.plan.steps[source.step].name, || dealer.take(source.home))?;
            feeds.push(Feed::new(&source.plan, &source.link, source.step, hand, settings.rejects.is_some())?);
        }
    }
    Ok(feeds)
}

/// Takes in what the micro-batch's splits showed, and returns whether there were any.
pub fn settle(sources: &mut [Intake], feeds: Vec<Feed>, settings: &Settings, now: Millis) -> Result<bool> {
    for feed in feeds {
        if let Some(source) =
            sources.iter_mut().find(|source| source.step == feed.step && source.reader.is_some())
        {
            let heard =
                feed.carries()?.into_iter().map(|(partition, carry)| (partition.into(), (carry, Some(now))));
            source.lanes.extend(heard);
            source.standing.gave = feed.total > 0;
            source.settle(settings, now);
            source.link.tell_others(Topic::Standing(source.step), &source.standing)?;
        }
    }
    for source in sources.iter_mut().filter(|source| source.is_polled && source.reader.is_none()) {
        source.standing = source.link.receive(source.home, Topic::Standing(source.step))?;
    }
    Ok(sources.iter().any(|source| source.is_polled && source.standing.gave))
}

/// If a poll has both splits and the end of the input, moves the end to a poll of its own, which it returns.
fn defer_end(poll: &mut PollResult) -> Option<PollResult> {
    if poll.status != InputStatus::Ended || poll.splits.is_empty() {
        return None;
    }
    let end = PollResult { splits: Vec::new(), partitions: poll.partitions.clone(), ..*poll };
    poll.status = InputStatus::Backlog;
    poll.partitions.extend(poll.splits.iter().map(|split| split.partition()));
    Some(end)
}

impl Intake {
    fn poll(&mut self, settings: &Settings, stages: &Stages, now: Millis) -> Result<Option<Feed>> {
        let step = &self.plan.steps[self.step];
        let (Some(reader), Some(dealer)) = (&mut self.reader, &mut self.dealer) else { return Ok(None) };
        let mut budget = self.pace.budget(settings, step.parallelism, now);
        budget.bytes = budget.bytes.min(stages.memory.micro_batch_bytes());
        let mut poll = match self.deferred_end.take() {
            Some(end) => end,
            None => guard(&step.name, || reader.poll(budget, now))?,
        };
        if matches!(&step.kind, StepKind::Source(reading) if reading.needs.contains(StepNeeds::LAST_WATERMARK))
        {
            self.deferred_end = defer_end(&mut poll);
        }
        let is_paced = self.plan.mode == RuntimeMode::Streaming && poll.status == InputStatus::Backlog;
        self.pace.follows(is_paced.then_some(now));
        (self.standing.supply, self.standing.done, self.news) =
            (poll.status, poll.fraction_read, Some((poll.partitions, poll.statistics_watermark)));
        // A partition that is new or was idle starts from where the job has come without it.
        let floor = settings.idle_timeout.map_or(self.standing.front.watermark, |_| {
            stages.furthest_below(self.step).max(self.standing.front.watermark)
        });
        let carry = |partition: &str| {
            let mut carry = self.lanes.get(partition).map(|(carry, _)| *carry).unwrap_or_default();
            carry.watermark = carry.watermark.max(floor);
            carry
        };
        let hand = dealer.deal(poll.splits, carry)?;
        Feed::new(&self.plan, &self.link, self.step, hand, settings.rejects.is_some()).map(Some)
    }

    fn settle(&mut self, settings: &Settings, now: Millis) {
        let Some((partitions, horizon)) = self.news.take() else { return };
        let (mut active, mut silent) = (Vec::new(), Vec::new());
        for partition in partitions {
            let (carry, heard) = self.lanes.entry(partition.clone()).or_default();
            let has_timed_out =
                settings.idle_timeout.is_some_and(|timeout| now >= heard.get_or_insert(now).after(timeout));
            let is_idle =
                has_timed_out && self.reader.as_ref().is_none_or(|reader| reader.is_caught_up(&partition));
            if is_idle { &mut silent } else { &mut active }.push(carry.watermark);
        }
        let watermark = match self.plan.mode {
            _ if self.standing.supply == InputStatus::Ended => Some(Watermark::END),
            // Nothing is left unread at the end of a listing, but the input has not ended until it says so.
            RuntimeMode::Batch => Some(horizon).filter(|horizon| *horizon < Watermark::END),
            RuntimeMode::Streaming => active.iter().min().or(silent.iter().max()).copied(),
        };
        let idle = self.plan.mode == RuntimeMode::Streaming
            && self.standing.supply != InputStatus::Ended
            && active.is_empty()
            && settings.idle_timeout.is_some();
        self.standing.front = Front {
            watermark: watermark.unwrap_or(Watermark::START).max(self.standing.front.watermark),
            idle,
        };
    }

    pub fn front(&self) -> (StepId, Front) {
        (self.step, self.standing.front)
    }

    /// Its part, at its home.
    pub fn checkpoint(&mut self) -> Result<Option<OperatorSnapshot<StateSnapshot>>> {
        if self.home != self.link.site() {
            return Ok(None);
        }
        let step = &self.plan.steps[self.step];
        let mut runs = StateSnapshot::default();
        if let Some(reader) = &mut self.reader {
            self.position = guard(&step.name, || reader.checkpoint(&mut runs))?;
        }
        let partitions = self.lanes.iter().map(|(name, (carry, _))| (name.to_string(), *carry)).collect();
        let saved = serde_json::to_value(Saved { position: self.position.clone(), partitions });
        let value = saved.map_err(|error| Error::internal(error.to_string()))?;
        Ok(Some(OperatorSnapshot {
            name: step.name.clone(),
            shape: source_shape(step),
            watermark: self.standing.front.watermark,
            value,
            runs,
        }))
    }

    pub fn committed(&mut self) {
        self.reader.iter_mut().for_each(|reader| reader.notify_committed(&self.position));
    }

    pub fn status(&self) -> SourceStatus {
        let Standing { supply, front, done, .. } = self.standing;
        SourceStatus { step: self.step, input_status: supply, idle: front.idle, fraction_read: done }
    }
}

//! Ends a stage on all sites: each gets its rows, and learns how far the stage has come everywhere.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::block::{Packed, Parcel};
use crate::chunk::{RemoteSourceBatch, SourceBatch, SourceRef};
use crate::plan::Stage;
use crate::runtime::network::message::{Link, SiteId, Topic};
use crate::runtime::network::placement::Placement;
use crate::runtime::rejects::{Rejected, Untraced};
use crate::runtime::task::Task;
use crate::time::Watermark;
use crate::{Error, Result};

/// A letter leaves once its body has this size.
const LETTER_BYTES: usize = 512 << 10;

/// How far the partitions of a step have come.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Reached {
    /// The least that any has given.
    pub given: Watermark,
    /// The most that any has taken, short of the end.
    pub taken: Watermark,
}

impl Reached {
    const BY_NONE: Self = Self { given: Watermark::END, taken: Watermark::START };

    fn and(self, other: Self) -> Self {
        let taken = Some(other.taken).filter(|taken| *taken < Watermark::END).unwrap_or(Watermark::START);
        Self { given: self.given.min(other.given), taken: self.taken.max(taken) }
    }
}

#[derive(Serialize, Deserialize)]
enum Letter {
    Parcels(Vec<Packed>),
    /// The sender's last of a stage, with the rows that it rejected and the addressee read.
    End(Vec<Reached>, Vec<Untraced>),
}

pub struct Shuffle {
    link: Link,
    placement: Arc<Placement>,
    /// The origins of the rows that have left this site in this micro-batch.
    lent: Mutex<Vec<Arc<SourceBatch>>>,
}

impl Shuffle {
    pub fn new(link: Link, placement: Arc<Placement>) -> Self {
        Self { link, placement, lent: Mutex::default() }
    }

    fn lent(&self) -> MutexGuard<'_, Vec<Arc<SourceBatch>>> {
        self.lent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds the parcels for this site to `waiting`, and returns how far each of the stage's steps has come.
    pub fn end_stage(
        &self,
        stage: &Stage,
        tasks: &mut [Task],
        pool: &rayon::ThreadPool,
        waiting: &mut Vec<Parcel>,
        rejected: &mut Rejected,
    ) -> Result<Vec<Reached>> {
        let here = |at: usize| {
            let nodes = tasks.iter().map(|task| &task.nodes[at]);
            nodes
                .fold(Reached::BY_NONE, |all, node| all.and(Reached { given: node.given, taken: node.taken }))
        };
        let mut reached: Vec<Reached> = (0..stage.steps.len()).map(here).collect();
        let mut leaving = Vec::new();
        for task in tasks.iter_mut() {
            let (staying, others): (Vec<_>, Vec<_>) =
                task.take_parcels().into_iter().partition(|parcel| self.site_of(parcel) == self.link.site());
            waiting.extend(staying);
            leaving.extend((!others.is_empty()).then_some(others));
            rejected.take_from(&mut task.mail.rejected);
        }
        match leaving.len() {
            0 | 1 => leaving.into_iter().try_for_each(|parcels| self.send(parcels))?,
            _ => pool.install(|| leaving.into_par_iter().try_for_each(|parcels| self.send(parcels)))?,
        }
        for site in self.link.others().filter(|_| !tasks.is_empty()) {
            self.link.send(
                site,
                Topic::Stage,
                &Letter::End(reached.clone(), rejected.take_untraced(site)),
            )?;
        }
        let mut untraced = rejected.take_untraced(self.link.site());
        for site in self.placement.others(stage.steps[0]) {
            let (there, rows) = self.receive(site, waiting)?;
            reached.iter_mut().zip(there).for_each(|(all, there)| *all = all.and(there));
            untraced.extend(rows);
        }
        for rows in untraced {
            let origin = self.lent().get(rows.origin.number).cloned();
            rejected.trace(rows, &*origin.ok_or_else(|| Error::internal("a rejected row has no origin"))?)?;
        }
        Ok(reached)
    }

    pub fn end_micro_batch(&self) {
        self.lent().clear();
    }

    fn site_of(&self, parcel: &Parcel) -> SiteId {
        self.placement.site(parcel.to.step, parcel.to.partition)
    }

    /// Sends those of one task, in their order.
    fn send(&self, parcels: Vec<Parcel>) -> Result<()> {
        let mut letters: Vec<(Vec<Packed>, Vec<u8>)> = Vec::new();
        letters.resize_with(1 + self.link.urls().len(), Default::default);
        let post = |site: SiteId, (packed, body): (Vec<Packed>, Vec<u8>)| match packed.is_empty() {
            true => Ok(()),
            false => self.link.send_with(site, Topic::Stage, &Letter::Parcels(packed), body),
        };
        for parcel in parcels {
            let site = self.site_of(&parcel);
            let (packed, body) = &mut letters[site];
            packed.push(parcel.pack(body, |lead| self.lend(lead))?);
            if body.len() >= LETTER_BYTES {
                post(site, std::mem::take(&mut letters[site]))?;
            }
        }
        letters.into_iter().enumerate().try_for_each(|(site, letter)| post(site, letter))
    }

    fn lend(&self, lead: SourceRef) -> RemoteSourceBatch {
        match lead {
            SourceRef::Remote(remote) => remote,
            SourceRef::Local(origin) => {
                let mut lent = self.lent();
                lent.push(origin);
                RemoteSourceBatch { process: self.link.site(), number: lent.len() - 1 }
            }
        }
    }

    fn receive(&self, site: SiteId, waiting: &mut Vec<Parcel>) -> Result<(Vec<Reached>, Vec<Untraced>)> {
        loop {
            match self.link.receive_with(site, Topic::Stage)? {
                (Letter::End(reached, untraced), _) => return Ok((reached, untraced)),
                (Letter::Parcels(packed), body) => {
                    let body = Arc::new(body);
                    waiting.extend(packed.into_iter().map(|packed| Parcel::arrived(packed, body.clone())));
                }
            }
        }
    }
}

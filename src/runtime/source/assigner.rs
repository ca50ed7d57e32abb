//! Shares the splits of a poll among the sites that read their source.
//!
//! The site that polled keeps the splits that have no ticket. The others go round the partitions, and
//! travel as tickets: with these a site fetches its own bytes, where the source allows.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::watermark::Carry;
use crate::connector::{SourceSplit, SplitDescriptor, SplitDeserializer};
use crate::plan::StepId;
use crate::runtime::network::message::{Link, SiteId, Topic};
use crate::runtime::network::placement::Placement;
use crate::state::ipc;
use crate::{Error, Result};

/// A split's place among those of its source partition, which pass the watermark from one to the next.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Seat {
    /// Among all splits of the poll.
    pub number: usize,
    /// The number of splits of its partition before it.
    pub turn: usize,
    /// The site and number of the one before, if another site has it.
    pub after: Option<(SiteId, usize)>,
    /// The site that wants its watermark, if that is another.
    pub before: Option<SiteId>,
}

/// One site's splits of a poll, in order.
#[derive(Serialize, Deserialize)]
pub struct Hand<S> {
    /// How many all sites have together.
    pub total: usize,
    pub splits: Vec<(Seat, S)>,
    /// Where each partition stood before the poll.
    pub carries: BTreeMap<String, Carry>,
    /// For the site that polled: the site and number of each partition's last split, if another has it.
    pub last: BTreeMap<String, (SiteId, usize)>,
}

pub struct Dealer {
    step: StepId,
    link: Link,
    /// The site of each partition, and those among them that are not this one.
    sites: Vec<SiteId>,
    others: Vec<SiteId>,
    /// The partition whose site gets the next ticket.
    next: usize,
    redeemer: Option<Box<dyn SplitDeserializer>>,
}

impl Dealer {
    pub fn new(
        step: StepId,
        partitions: usize,
        placement: &Placement,
        link: &Link,
        redeemer: Option<Box<dyn SplitDeserializer>>,
    ) -> Self {
        // One partition of each site, then a second of each, so that a small poll is spread too.
        let mut sites: Vec<(usize, SiteId)> = Vec::new();
        for site in (0..partitions).map(|partition| placement.site(step, partition)) {
            let round = sites.last().filter(|(_, last)| *last == site).map_or(0, |(round, _)| round + 1);
            sites.push((round, site));
        }
        sites.sort_unstable();
        let (sites, others) =
            (sites.into_iter().map(|(_, site)| site).collect(), placement.others(step).collect());
        Self { step, link: link.clone(), sites, others, next: 0, redeemer }
    }

    /// Sends the other sites their hands, and returns this one's.
    pub fn deal(
        &mut self,
        splits: Vec<Box<dyn SourceSplit>>,
        carry: impl Fn(&str) -> Carry,
    ) -> Result<Hand<Box<dyn SourceSplit>>> {
        let (own, total) = (self.link.site(), splits.len());
        let (mut seats, mut tickets) = (Vec::<(SiteId, Seat)>::new(), Vec::new());
        let mut latest = BTreeMap::<Arc<str>, usize>::new();
        for (number, split) in splits.iter().enumerate() {
            let ticket = if self.others.is_empty() { None } else { split.descriptor() };
            let site = if ticket.is_some() { self.sites[self.next] } else { own };
            self.next = (self.next + usize::from(ticket.is_some())) % self.sites.len();
            let mut seat = Seat { number, turn: 0, after: None, before: Some(own).filter(|_| site != own) };
            if let Some((theirs, earlier)) = latest.insert(split.partition(), number).map(|at| &mut seats[at])
            {
                earlier.before = Some(site).filter(|_| site != *theirs);
                (seat.turn, seat.after) =
                    (earlier.turn + 1, earlier.before.and(Some((*theirs, earlier.number))));
            }
            seats.push((site, seat));
            tickets.push(ticket);
        }
        let carries: BTreeMap<_, _> = latest.keys().map(|name| (name.to_string(), carry(name))).collect();
        for other in &self.others {
            let theirs = seats.iter().zip(&tickets).filter(|((site, _), _)| site == other);
            let theirs = theirs.filter_map(|((_, seat), ticket)| Some((*seat, ticket.as_ref()?)));
            let splits = theirs
                .clone()
                .map(|(seat, ticket)| (seat, (&ticket.description, ticket.payload.is_some())))
                .collect();
            let hand = Hand { total, splits, carries: carries.clone(), last: BTreeMap::new() };
            self.link.send(*other, Topic::Deal(self.step), &hand)?;
            for cargo in theirs.filter_map(|(_, ticket)| ticket.payload.as_ref()) {
                let mut body = Vec::new();
                ipc::encode(cargo, &mut body)?;
                self.link.send_with(*other, Topic::Deal(self.step), &body.len(), body)?;
            }
        }
        let last = latest.iter().map(|(name, number)| (name.to_string(), (seats[*number].0, *number)));
        let last = last.filter(|(_, (site, _))| *site != own).collect();
        let kept = seats.into_iter().zip(splits).filter(|((site, _), _)| *site == own);
        Ok(Hand { total, splits: kept.map(|((_, seat), split)| (seat, split)).collect(), carries, last })
    }

    /// Takes the hand that `home` has dealt to this site.
    pub fn take(&mut self, home: SiteId) -> Result<Hand<Box<dyn SourceSplit>>> {
        let Hand::<(Value, bool)> { total, splits, carries, last } =
            self.link.receive(home, Topic::Deal(self.step))?;
        let cargo = || {
            let (length, body) = self.link.receive_with(home, Topic::Deal(self.step))?;
            ipc::decode(body.read(0..length)?)
        };
        let mut redeem = |(seat, (note, has_cargo)): (Seat, (Value, bool))| match &mut self.redeemer {
            Some(redeemer) => Ok((
                seat,
                redeemer.deserialize(SplitDescriptor {
                    description: note,
                    payload: has_cargo.then(cargo).transpose()?,
                })?,
            )),
            None => Err(Error::internal("a source gives tickets and takes none")),
        };
        Ok(Hand { total, splits: splits.into_iter().map(&mut redeem).collect::<Result<_>>()?, carries, last })
    }
}

//! Which site runs which partition. Every site works it out for itself, and all agree.

use std::ops::Range;

use super::message::{DRIVER, Link, SiteId};
use crate::plan::{Plan, StepId};

pub struct Placement {
    own: SiteId,
    /// For each step, the site of each partition. A site's partitions are neighbours.
    sites: Vec<Vec<SiteId>>,
}

impl Placement {
    pub fn new(plan: &Plan, link: &Link) -> Self {
        let (workers, mut sites) = (link.urls().len(), vec![Vec::new(); plan.steps.len()]);
        for stage in &plan.stages {
            let partitions = plan.steps[stage.steps[0]].parallelism;
            let site = |partition: usize| match stage.on_driver || workers == 0 {
                true => DRIVER,
                false => 1 + partition * workers / partitions,
            };
            stage.steps.iter().for_each(|step| sites[*step] = (0..partitions).map(site).collect());
        }
        Self { own: link.site(), sites }
    }

    pub fn site(&self, step: StepId, partition: usize) -> SiteId {
        self.sites[step][partition]
    }

    /// The partitions of the step that run here.
    pub fn own(&self, step: StepId) -> Range<usize> {
        let sites = &self.sites[step];
        sites.partition_point(|site| *site < self.own)..sites.partition_point(|site| *site <= self.own)
    }

    /// The other sites that run any of the step's partitions.
    pub fn others(&self, step: StepId) -> impl Iterator<Item = SiteId> {
        self.sites[step].chunk_by(|a, b| a == b).map(|run| run[0]).filter(|site| *site != self.own)
    }

    /// The site that holds the reader of the `nth` source. The first worker has the steps of one
    /// partition, so readers are counted from the last.
    pub fn home(&self, source: StepId, nth: usize) -> SiteId {
        let mut sites = self.sites[source].clone();
        sites.dedup();
        sites[sites.len() - 1 - nth % sites.len()]
    }
}

//! Operators that the Rust API supplies.

use std::sync::Arc;

use datafusion::logical_expr::UserDefinedLogicalNodeCore;

use super::stream::{Role, Stream, batch_schema};
use super::{Lowering, Want};
use crate::operator::custom::Site;
use crate::plan::custom::{Custom, InheritedParallelism, Time};
use crate::plan::{Recipe, Routing};
use crate::{Error, Result};

impl Lowering<'_> {
    pub(super) fn custom(&mut self, node: &Custom) -> Result<Stream> {
        let definition = node.definition.clone();
        let mut inputs = Vec::new();
        for input in &node.inputs {
            let want = if definition.closes_windows { Want::to_close(false) } else { Want::ROWS };
            let stream = self.lower(&input.plan, want)?;
            if stream.updating {
                let error = Error::unsupported(format!("{} over an updating result", node.name()));
                return Err(error.help("group by a window, or run in batch mode"));
            }
            inputs.push(stream);
        }
        let edges: Vec<_> =
            inputs.iter().zip(node.inputs.iter().map(|input| input.routing.clone())).collect();
        let mut parallelism = definition.parallelism.unwrap_or(match &edges[..] {
            [(input, Routing::Forward)] => self.drafts[input.step].parallelism,
            _ if edges.iter().any(|(_, routing)| *routing == Routing::Key(Vec::new())) => 1,
            _ => self.settings.parallelism,
        });
        if let Some(InheritedParallelism(inherited)) = definition.inherited
            && !self.settings.plan_version.groups_among_next_partitions()
        {
            parallelism = parallelism.max(inherited.unwrap_or(self.settings.parallelism));
        }
        let domains = |input: &Stream| input.columns.iter().map(|column| column.role.domain()).collect();
        let site = Site {
            partition: 0,
            parallelism,
            mode: self.mode,
            settings: Arc::new(self.settings.clone()),
            domains: inputs.iter().map(domains).collect(),
        };
        let building = definition.clone();
        let recipe = Recipe {
            kind: definition.kind,
            name: definition.name.clone(),
            detail: definition.detail.clone(),
            state: definition.state.clone(),
            needs: definition.needs,
            build: Box::new(move |partition| (building.build)(&Site { partition, ..site.clone() })),
        };
        let mut stream = self.step(&edges, recipe, batch_schema(node.schema()));
        self.drafts[stream.step].parallelism = parallelism;
        stream.ordered = matches!(&edges[..], [(input, Routing::Forward | Routing::Direct(_))] if input.ordered)
            || parallelism == 1;
        for (column, time) in &definition.times {
            stream.columns[*column].role = match time {
                Time::Event => Role::EventTime,
                Time::Processing => Role::ProcessingTime,
                Time::Like(column) => inputs[0].columns[*column].role.as_time(),
            };
        }
        Ok(stream)
    }
}

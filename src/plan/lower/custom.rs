//! Operators that the Rust API supplies.

use std::sync::Arc;

use datafusion::logical_expr::UserDefinedLogicalNodeCore;

use super::stream::{PlannedStream, TimeRole, batch_schema};
use super::{Lowering, Requirement};
use crate::operator::typed::OperatorContext;
use crate::plan::logical::custom::{CustomNode, LegacyMinParallelism, TimeAttributeKind};
use crate::plan::{OperatorSpec, Routing};
use crate::{Error, Result};

impl Lowering<'_> {
    pub(super) fn custom(&mut self, node: &CustomNode) -> Result<PlannedStream> {
        let definition = node.spec.clone();
        let mut inputs = Vec::new();
        for input in &node.inputs {
            let want =
                if definition.closes_windows { Requirement::to_close(false) } else { Requirement::ROWS };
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
        if let Some(LegacyMinParallelism(inherited)) = definition.legacy_min_parallelism
            && !self.settings.plan_version.groups_among_next_partitions()
        {
            parallelism = parallelism.max(inherited.unwrap_or(self.settings.parallelism));
        }
        let domains =
            |input: &PlannedStream| input.columns.iter().map(|column| column.role.domain()).collect();
        let site = OperatorContext {
            partition: 0,
            parallelism,
            mode: self.mode,
            settings: Arc::new(self.settings.clone()),
            domains: inputs.iter().map(domains).collect(),
        };
        let building = definition.clone();
        let recipe = OperatorSpec {
            kind: definition.kind,
            name: definition.name.clone(),
            detail: definition.detail.clone(),
            state: definition
                .state
                .clone()
                .map(|(signature, retention)| crate::plan::StateSpec { signature, retention }),
            needs: definition.needs,
            runs_user_code: true,
            build: Box::new(move |partition| {
                (building.build)(&OperatorContext { partition, ..site.clone() })
            }),
        };
        let mut stream = self.step(&edges, recipe, batch_schema(node.schema()));
        self.drafts[stream.step].parallelism = parallelism;
        stream.ordered = matches!(&edges[..], [(input, Routing::Forward | Routing::Direct(_))] if input.ordered)
            || parallelism == 1;
        for (column, time) in &definition.time_attributes {
            stream.columns[*column].role = match time {
                TimeAttributeKind::Event => TimeRole::EventTime,
                TimeAttributeKind::Processing => TimeRole::ProcessingTime,
                TimeAttributeKind::SameAsInput(column) => inputs[0].columns[*column].role.as_time(),
            };
        }
        Ok(stream)
    }
}

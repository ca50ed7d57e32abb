//! Lowers the operators that the Rust API supplies.

use std::sync::Arc;

use datafusion::logical_expr::UserDefinedLogicalNodeCore;

use super::context::Lowering;
use super::requirement::Requirement;
use super::schema::batch_schema;
use super::stream::PlannedStream;
use super::time_role::TimeRole;
use crate::operator::typed::OperatorContext;
use crate::plan::logical::custom::{CustomNode, CustomOperatorSpec, LegacyMinParallelism, TimeAttributeKind};
use crate::plan::{OperatorSpec, Routing};
use crate::{Error, Result};

impl Lowering<'_> {
    pub fn lower_custom(&mut self, node: &CustomNode) -> Result<PlannedStream> {
        let inputs = self.lower_custom_inputs(node)?;
        let routings = node.inputs.iter().map(|input| input.routing.clone());
        let edges: Vec<_> = inputs.iter().zip(routings).collect();
        let parallelism = self.custom_parallelism(&node.spec, &edges);

        let time_domains =
            |input: &PlannedStream| input.columns.iter().map(|column| column.role.domain()).collect();
        let context = OperatorContext {
            partition: 0,
            parallelism,
            mode: self.mode,
            settings: Arc::new(self.settings.clone()),
            domains: inputs.iter().map(time_domains).collect(),
        };
        let spec = operator_spec(node.spec.clone(), context);
        let mut stream = self.add_step(&edges, spec, batch_schema(node.schema()));
        self.drafts[stream.step].parallelism = parallelism;

        let keeps_input_order =
            matches!(&edges[..], [(input, Routing::Forward | Routing::Direct(_))] if input.ordered);
        stream.ordered = keeps_input_order || parallelism == 1;
        for (column, kind) in &node.spec.time_attributes {
            stream.columns[*column].role = match kind {
                TimeAttributeKind::Event => TimeRole::EventTime,
                TimeAttributeKind::Processing => TimeRole::ProcessingTime,
                TimeAttributeKind::SameAsInput(input_column) => {
                    inputs[0].columns[*input_column].role.as_time_attribute()
                }
            };
        }
        Ok(stream)
    }

    fn lower_custom_inputs(&mut self, node: &CustomNode) -> Result<Vec<PlannedStream>> {
        let requirement =
            if node.spec.closes_windows { Requirement::OPEN_WINDOWS } else { Requirement::ROWS };
        let mut inputs = Vec::new();
        for input in &node.inputs {
            let stream = self.lower(&input.plan, requirement)?;
            if stream.updating {
                let error = Error::unsupported(format!("{} over an updating result", node.name()));
                return Err(error.help("group by a window, or run in batch mode"));
            }
            inputs.push(stream);
        }
        Ok(inputs)
    }

    fn custom_parallelism(&self, spec: &CustomOperatorSpec, edges: &[(&PlannedStream, Routing)]) -> usize {
        let default_parallelism = match edges {
            [(input, Routing::Forward)] => self.drafts[input.step].parallelism,
            _ if edges.iter().any(|(_, routing)| *routing == Routing::GATHER) => 1,
            _ => self.settings.parallelism,
        };
        let parallelism = spec.parallelism.unwrap_or(default_parallelism);
        if let Some(LegacyMinParallelism(minimum)) = spec.legacy_min_parallelism
            && !self.settings.plan_version.groups_among_next_partitions()
        {
            return parallelism.max(minimum.unwrap_or(self.settings.parallelism));
        }
        parallelism
    }
}

/// The spec of a step that builds `custom` with `context`, in which it sets each partition's number.
fn operator_spec(custom: Arc<CustomOperatorSpec>, context: OperatorContext) -> OperatorSpec {
    OperatorSpec {
        kind: custom.kind,
        name: custom.name.clone(),
        detail: custom.detail.clone(),
        state: custom.state.clone(),
        needs: custom.needs,
        runs_user_code: true,
        build: Box::new(move |partition| (custom.build)(&OperatorContext { partition, ..context.clone() })),
    }
}

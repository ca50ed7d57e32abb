//! `TUMBLE`, `HOP`, `CUMULATE` and `SESSION`.

use std::sync::Arc;

use datafusion::logical_expr::UserDefinedLogicalNodeCore;

use super::stream::{ColumnProperties, PlannedStream, Presence, TimeRole, batch_schema};
use super::{Lowering, Requirement};
use crate::operator::window::{TimeDomain, WindowAssigner, WindowAssignment, WindowBound, WindowSpec};
use crate::plan::{OperatorSpec, TimeWindowNode};
use crate::settings::RuntimeMode;
use crate::{Error, Result};

impl Lowering<'_> {
    /// A window function's input, the column of its time, and its windows.
    pub(super) fn windowed(
        &mut self,
        node: &TimeWindowNode,
    ) -> Result<(PlannedStream, usize, Arc<WindowSpec>)> {
        let input = self.lower(&node.input, Requirement::ROWS)?;
        if input.updating {
            return Err(Error::unsupported(format!("{} over an updating result", node.kind.name()))
                .near(node.kind.name()));
        }
        let time = node.input.schema().index_of_column(&node.time)?;
        let meaning = &input.columns[time];
        let domain = match (meaning.role.domain(), self.mode) {
            (Some(domain), RuntimeMode::Streaming) | (Some(domain @ TimeDomain::ProcessingTime), _) => domain,
            (Some(domain), RuntimeMode::Batch) if meaning.role.is_bound() => domain,
            (_, RuntimeMode::Batch) if self.follow_statistics(meaning) => TimeDomain::EventTime,
            (_, RuntimeMode::Batch) => TimeDomain::EndOfInput,
            (None, RuntimeMode::Streaming) => {
                let name = &node.time.name;
                let error = Error::invalid(format!(
                    "no watermark follows {name}, so windows over it would never close"
                ));
                return Err(error
                    .near(name)
                    .help(format!("declare WATERMARK FOR {name}, or run in batch mode")));
            }
        };
        let windows = WindowSpec::new(node.kind, domain, input.schema.field(time).data_type())?;
        Ok((input, time, Arc::new(windows)))
    }

    pub(super) fn window_function(
        &mut self,
        node: &TimeWindowNode,
        labelling: WindowAssignment,
    ) -> Result<PlannedStream> {
        let (input, time, windows) = self.windowed(node)?;
        let bounds = [WindowBound::Start, WindowBound::End, WindowBound::Time]
            .map(|bound| TimeRole::Bound(bound, windows.clone(), Presence::ALWAYS));
        if node.kind.is_session() {
            let labelling = if labelling == WindowAssignment::AllWindows {
                labelling
            } else {
                WindowAssignment::OpenWindows
            };
            let stream = self.session_rows(node, &input, time, windows, labelling)?;
            let roles = vec![TimeRole::Plain; input.columns.len()].into_iter().chain(bounds);
            return Ok(PlannedStream { labelling: Some(labelling), ..stream.with_roles(roles) });
        }
        let (schema, detail) = (batch_schema(node.schema()), format!("{windows} on {}", node.time.name));
        let label =
            WindowAssigner { windows, time_column: time, assignment: labelling, schema: schema.clone() };
        let own = input
            .columns
            .iter()
            .map(|meaning| ColumnProperties { role: meaning.role.as_time(), ..meaning.clone() });
        let columns = own.chain(bounds.map(ColumnProperties::from)).collect();
        Ok(PlannedStream {
            columns,
            labelling: Some(labelling),
            ..self.chain(&input, OperatorSpec::from_prototype("window", detail, label), schema)
        })
    }
}

//! Lowers a window table function: finds the kind of time that closes its windows, and assigns rows to them.

use std::sync::Arc;

use datafusion::logical_expr::UserDefinedLogicalNodeCore;

use crate::operator::window::{TimeDomain, WindowAssigner, WindowAssignment, WindowSpec};
use crate::plan::OperatorSpec;
use crate::plan::logical::window::{TimeWindowNode, WINDOW_BOUNDS};
use crate::plan::lower::context::Lowering;
use crate::plan::lower::schema::batch_schema;
use crate::plan::lower::stream::{ColumnProperties, PlannedStream};
use crate::plan::lower::time_role::TimeRole;
use crate::{Error, Result};

/// The lowered input of a window table function, and its windows.
pub struct TimeWindowInput {
    pub stream: PlannedStream,
    /// The column of `stream` that assigns a row to its windows.
    pub time_column: usize,
    pub windows: Arc<WindowSpec>,
}

impl Lowering<'_> {
    pub fn lower_time_window(
        &mut self,
        node: &TimeWindowNode,
        assignment: WindowAssignment,
    ) -> Result<PlannedStream> {
        let input = self.lower_time_window_input(node)?;
        if node.kind.is_session() {
            return self.assign_sessions(node, input, assignment);
        }
        let TimeWindowInput { stream, time_column, windows } = input;
        let mut columns = stream.columns.clone();
        for column in &mut columns {
            // The bounds of an earlier window table function must not be taken for those of this one.
            column.role = column.role.as_time_attribute();
        }
        columns.extend(WINDOW_BOUNDS.map(|bound| TimeRole::window_bound(bound, &windows).into()));

        let schema = batch_schema(node.schema());
        let detail = format!("{windows} on {}", node.time.name);
        let assigner = WindowAssigner { windows, time_column, assignment, schema: schema.clone() };
        let assigned =
            self.chain_step(&stream, OperatorSpec::from_prototype("window", detail, assigner), schema);
        Ok(PlannedStream { columns, assignment: Some(assignment), ..assigned })
    }

    pub fn lower_time_window_input(&mut self, node: &TimeWindowNode) -> Result<TimeWindowInput> {
        let stream = self.lower_rows(&node.input)?;
        if stream.updating {
            let function_name = node.kind.name();
            return Err(
                Error::unsupported(format!("{function_name} over an updating result")).near(function_name)
            );
        }
        let time_column = node.input.schema().index_of_column(&node.time)?;
        let domain = self.window_domain(&stream.columns[time_column], &node.time.name)?;
        let windows = WindowSpec::new(node.kind, domain, stream.schema.field(time_column).data_type())?;
        Ok(TimeWindowInput { stream, time_column, windows: Arc::new(windows) })
    }

    /// The kind of time that closes windows over the column `name`, which has the properties `time`.
    fn window_domain(&mut self, time: &ColumnProperties, name: &str) -> Result<TimeDomain> {
        if self.is_streaming() {
            return time.role.domain().ok_or_else(|| {
                let message = format!("no watermark follows {name}, so windows over it would never close");
                Error::invalid(message)
                    .near(name)
                    .help(format!("declare WATERMARK FOR {name}, or run in batch mode"))
            });
        }
        // In batch mode the watermark does not come from the `WATERMARK` clause, but from statistics where possible.
        Ok(match time.role.domain() {
            Some(TimeDomain::ProcessingTime) => TimeDomain::ProcessingTime,
            Some(domain) if time.role.is_window_bound() => domain,
            _ if self.try_watermark_from_statistics(time) => TimeDomain::EventTime,
            _ => TimeDomain::EndOfInput,
        })
    }
}

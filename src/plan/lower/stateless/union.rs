//! Lowers `UNION ALL`.

use datafusion::logical_expr::Union;

use crate::Result;
use crate::operator::project::UnionOperator;
use crate::plan::lower::context::Lowering;
use crate::plan::lower::requirement::Requirement;
use crate::plan::lower::schema::batch_schema;
use crate::plan::lower::stream::{ColumnProperties, PlannedStream};
use crate::plan::{OperatorSpec, Routing};

impl Lowering<'_> {
    /// The result is unordered, since how the inputs interleave depends on where micro-batches end.
    pub fn lower_union(&mut self, node: &Union, requirement: Requirement) -> Result<PlannedStream> {
        let schema = batch_schema(&node.schema);
        let mut inputs = Vec::new();
        for plan in &node.inputs {
            let input = self.lower(plan, requirement.without_slices())?;
            inputs.push(self.cast_columns(&input, schema.clone()));
        }
        let mut columns = Vec::new();
        for column in 0..schema.fields().len() {
            let in_each_input = inputs.iter().map(|input| input.columns[column].clone());
            columns.push(in_each_input.reduce(common_properties).unwrap_or_default());
        }
        let edges: Vec<_> = inputs.iter().map(|input| (input, Routing::Forward)).collect();
        let spec = OperatorSpec::from_prototype("union", format!("{} inputs", inputs.len()), UnionOperator);
        Ok(PlannedStream {
            columns,
            updating: inputs.iter().any(|input| input.updating),
            assignment: inputs.iter().find_map(|input| input.assignment),
            ..self.add_step(&edges, spec, schema)
        })
    }
}

/// What holds for a column of a union, given what holds for it in two inputs.
fn common_properties(left: ColumnProperties, right: ColumnProperties) -> ColumnProperties {
    let both_come_from_sources = !left.origins.is_empty() && !right.origins.is_empty();
    let origins = if both_come_from_sources { [left.origins, right.origins].concat() } else { Vec::new() };
    ColumnProperties { role: left.role.common_with(right.role), origins }
}

//! What is known at planning time about the rows that a step emits.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Case, Expr};

use super::draft::TableId;
use super::expression::widened_timestamp;
use super::time_role::TimeRole;
use crate::function;
use crate::operator::window::{
    BoundColumns, TagLayout, TimeDomain, WindowAssignment, WindowInput, WindowSpec,
};
use crate::plan::StepId;

/// The output of a step, with the properties that lowering has derived for it.
#[derive(Clone)]
pub struct PlannedStream {
    /// The step that emits the rows.
    pub step: StepId,
    /// The schema of the batches. Once a node is lowered, it matches that node's schema column for column.
    pub schema: SchemaRef,
    /// The properties of each column.
    pub columns: Vec<ColumnProperties>,
    /// Whether the rows are a changelog, and not only inserts.
    pub updating: bool,
    /// Whether the rows have an arrival order that is the same at every parallelism. See [`super::row_order`].
    pub ordered: bool,
    /// How rows were assigned to windows. It is set between a window table function and the step that closes its windows.
    pub assignment: Option<WindowAssignment>,
}

/// What lowering knows about one column of a stream.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ColumnProperties {
    pub role: TimeRole,
    /// The source columns that the values come from, unchanged and undelayed. There are several above a union, and none
    /// if some value is computed or held back. Batch mode derives a watermark from these columns' statistics.
    pub origins: Vec<SourceColumn>,
}

/// A column of a table's source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SourceColumn {
    pub table: TableId,
    /// An index into the source's schema.
    pub column: usize,
}

impl From<TimeRole> for ColumnProperties {
    fn from(role: TimeRole) -> Self {
        Self { role, origins: Vec::new() }
    }
}

impl PlannedStream {
    /// An append-only, unordered stream whose columns have no time roles.
    pub fn new(step: StepId, schema: SchemaRef) -> Self {
        let columns = vec![ColumnProperties::default(); schema.fields().len()];
        Self { step, schema, columns, updating: false, ordered: false, assignment: None }
    }

    /// The number of columns.
    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// The role of each column.
    pub fn roles(&self) -> impl Iterator<Item = &TimeRole> {
        self.columns.iter().map(|column| &column.role)
    }

    /// Gives `roles` to the first columns, and makes the rest plain. All other column properties are dropped.
    pub fn with_roles(self, roles: impl IntoIterator<Item = TimeRole>) -> Self {
        let mut columns: Vec<ColumnProperties> = roles.into_iter().map(ColumnProperties::from).collect();
        columns.resize(self.width(), ColumnProperties::default());
        Self { columns, ..self }
    }

    /// The roles of the columns once each row has waited until the watermark passed the time in `waited_for`. No other
    /// time keeps up with that column. With `None`, rows have not waited.
    pub fn roles_after_waiting(&self, waited_for: Option<usize>) -> impl Iterator<Item = TimeRole> {
        self.roles().enumerate().map(move |(column, role)| match waited_for {
            Some(time_column) if time_column != column => TimeRole::Plain,
            _ => role.as_time_attribute(),
        })
    }

    /// The columns in which a retraction repeats the row that it retracts: all but readings of the clock.
    pub fn identity_columns(&self) -> Vec<usize> {
        (0..self.width()).filter(|column| self.columns[*column].role != TimeRole::ProcessingTime).collect()
    }

    /// The properties of the result of `expr`. `schema` is the logical schema that names this stream's columns.
    pub fn expr_properties(&self, expr: &Expr, schema: &DFSchema) -> ColumnProperties {
        match expr {
            Expr::Alias(alias) => self.expr_properties(&alias.expr, schema),
            Expr::Column(column) => match schema.maybe_index_of_column(column) {
                Some(index) => self.columns[index].clone(),
                None => ColumnProperties::default(),
            },
            Expr::ScalarFunction(call) if function::calls_built_in(call, function::PROCTIME) => {
                TimeRole::ProcessingTime.into()
            }
            Expr::ScalarFunction(call) if function::calls_built_in(call, "coalesce") => {
                self.coalesced_role(&call.args, schema).into()
            }
            Expr::Case(case) if let Some(values) = as_coalesce(case) => {
                self.coalesced_role(values, schema).into()
            }
            _ if let Some(operand) = widened_timestamp(expr, schema) => {
                let properties = self.expr_properties(operand, schema);
                ColumnProperties { role: properties.role.as_time_attribute(), ..properties }
            }
            _ => ColumnProperties::default(),
        }
    }

    /// The role of the result of `expr`.
    pub fn expr_role(&self, expr: &Expr, schema: &DFSchema) -> TimeRole {
        self.expr_properties(expr, schema).role
    }

    /// The role of each of `exprs`.
    pub fn expr_roles(&self, exprs: &[Expr], schema: &DFSchema) -> Vec<TimeRole> {
        exprs.iter().map(|expr| self.expr_role(expr, schema)).collect()
    }

    /// The kind of time that `expr` is, if it is a time attribute.
    pub fn time_domain(&self, expr: &Expr, schema: &DFSchema) -> Option<TimeDomain> {
        self.expr_role(expr, schema).domain()
    }

    fn coalesced_role<'a>(&self, values: impl IntoIterator<Item = &'a Expr>, schema: &DFSchema) -> TimeRole {
        let roles = values.into_iter().map(|value| self.expr_role(value, schema));
        roles.reduce(TimeRole::coalesce).unwrap_or_default()
    }

    /// Whether `expr` reads the column of a window's bound. Under slices, such a column does not hold the real bound.
    pub fn reads_window_bounds(&self, expr: &Expr, schema: &DFSchema) -> bool {
        let mut indices =
            expr.column_refs().into_iter().filter_map(|column| schema.maybe_index_of_column(column));
        indices.any(|index| self.columns[index].role.is_window_bound())
    }

    /// Describes this stream to a window operator that closes `windows`. Their ends are in `end_column`, and the
    /// operator's state is partitioned by the columns `key`.
    pub fn window_input(&self, windows: &Arc<WindowSpec>, end_column: usize, key: Vec<usize>) -> WindowInput {
        let mut layout = TagLayout::WindowEnd;
        let mut bound_columns = BoundColumns::new();
        if self.assignment == Some(WindowAssignment::Slices) {
            layout = TagLayout::for_slices(windows.kind);
            for (column, role) in self.roles().enumerate() {
                if let TimeRole::Bound { bound, .. } = role {
                    bound_columns.push((column, *bound));
                }
            }
        }
        WindowInput::windowed(windows.clone(), end_column, layout, bound_columns, key)
    }
}

/// The arguments of the `COALESCE` that the simplifier has expanded into `case`, if `case` has that form.
fn as_coalesce(case: &Case) -> Option<Vec<&Expr>> {
    if case.expr.is_some() {
        return None;
    }
    let mut values = Vec::new();
    for (when, then) in &case.when_then_expr {
        if **when != Expr::IsNotNull(then.clone()) {
            return None;
        }
        values.push(then.as_ref());
    }
    values.extend(case.else_expr.as_deref());
    Some(values)
}

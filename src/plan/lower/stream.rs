//! What is known at planning about the rows that a step gives.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable};

use crate::function;
use crate::operator::window::{
    BoundColumns, TagLayout, TimeDomain, WindowAssignment, WindowBound, WindowInput, WindowSpec,
};
use crate::plan::{StateRetention, StepId, StepNeeds};

#[derive(Clone)]
pub struct PlannedStream {
    pub step: StepId,
    /// Column for column that of the logical node.
    pub schema: SchemaRef,
    pub columns: Vec<ColumnProperties>,
    pub updating: bool,
    /// Whether the rows have an arrival order that holds at every parallelism.
    pub ordered: bool,
    /// Set between a window function and the step that closes its windows.
    pub labelling: Option<WindowAssignment>,
}

/// What a column is to time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ColumnProperties {
    pub role: TimeRole,
    /// The tables, and the columns of their sources, that its values come from unchanged and undelayed.
    pub read_from: Vec<(usize, usize)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum TimeRole {
    #[default]
    Plain,
    /// The stream's watermark follows it.
    EventTime,
    ProcessingTime,
    Bound(WindowBound, Arc<WindowSpec>, Presence),
    /// The `window_id` of the policy window at this step. A firing's rows all come in one micro-batch.
    Firing(StepId),
    /// One of that window's partition columns, by its place among them.
    FiringKey(StepId, usize),
}

/// Which rows have a value in a window's column. Each side of a full join brings its own kinds of row,
/// a bit for each, and `COALESCE` over the sides covers them all again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Presence {
    pub among: u128,
    pub kinds: u32,
}

impl Presence {
    pub const ALWAYS: Self = Self { among: 1, kinds: 1 };
    pub const SOMETIMES: Self = Self { among: 0, kinds: 1 };

    pub fn is_always(self) -> bool {
        self.among.count_ones() == self.kinds
    }
}

impl From<TimeRole> for ColumnProperties {
    fn from(role: TimeRole) -> Self {
        Self { role, read_from: Vec::new() }
    }
}

impl TimeRole {
    /// The time by which windows over this column would close, if it is a time attribute.
    pub fn domain(&self) -> Option<TimeDomain> {
        match self {
            Self::EventTime => Some(TimeDomain::EventTime),
            Self::ProcessingTime => Some(TimeDomain::ProcessingTime),
            Self::Bound(WindowBound::Time, windows, presence) if presence.is_always() => Some(windows.domain),
            _ => None,
        }
    }

    /// Its role once the window that it may belong to no longer matters.
    pub fn as_time(&self) -> Self {
        match self.domain() {
            Some(TimeDomain::EventTime) => Self::EventTime,
            Some(TimeDomain::ProcessingTime) => Self::ProcessingTime,
            _ => Self::Plain,
        }
    }

    /// The windows whose `bound` it is in every row.
    pub fn always(&self, bound: WindowBound) -> Option<&Arc<WindowSpec>> {
        match self {
            Self::Bound(own, windows, presence) if *own == bound && presence.is_always() => Some(windows),
            _ => None,
        }
    }

    pub fn is_bound(&self) -> bool {
        matches!(self, Self::Bound(..))
    }

    /// Its role in rows that were held until their window closed.
    pub fn once_closed(&self) -> Self {
        if self.is_bound() { self.clone() } else { Self::Plain }
    }
}

impl PlannedStream {
    pub fn new(step: StepId, schema: SchemaRef) -> Self {
        let columns = vec![ColumnProperties::default(); schema.fields().len()];
        Self { step, schema, columns, updating: false, ordered: false, labelling: None }
    }

    pub fn with_roles(self, roles: impl IntoIterator<Item = TimeRole>) -> Self {
        let mut columns: Vec<ColumnProperties> = roles.into_iter().map(ColumnProperties::from).collect();
        columns.resize(self.columns.len(), ColumnProperties::default());
        Self { columns, ..self }
    }

    /// The meaning of an expression over this stream, whose logical schema is `names`.
    pub fn meaning(&self, expr: &Expr, names: &DFSchema) -> ColumnProperties {
        match expr {
            Expr::Alias(alias) => self.meaning(&alias.expr, names),
            Expr::Column(column) => {
                names.maybe_index_of_column(column).map(|at| self.columns[at].clone()).unwrap_or_default()
            }
            Expr::ScalarFunction(call) if function::calls_built_in(call, function::PROCTIME) => {
                TimeRole::ProcessingTime.into()
            }
            Expr::ScalarFunction(call) if function::calls_built_in(call, "coalesce") => {
                self.first_present(call.args.iter(), names)
            }
            Expr::Case(case) if case.expr.is_none() => {
                let tests_itself =
                    |(when, then): &(Box<Expr>, Box<Expr>)| **when == Expr::IsNotNull(then.clone());
                let values = case
                    .when_then_expr
                    .iter()
                    .map(|(_, then)| then)
                    .chain(&case.else_expr)
                    .map(AsRef::as_ref);
                if case.when_then_expr.iter().all(tests_itself) {
                    self.first_present(values, names)
                } else {
                    ColumnProperties::default()
                }
            }
            // A cast to a finer unit changes no time. One within a unit may cut digits.
            _ if let Some(operand) = function::cast_operand(expr) => {
                match (operand.get_type(names), expr.get_type(names)) {
                    (Ok(DataType::Timestamp(from, zone)), Ok(DataType::Timestamp(to, same)))
                        if from < to && zone == same =>
                    {
                        let inner = self.meaning(operand, names);
                        ColumnProperties { role: inner.role.as_time(), ..inner }
                    }
                    _ => ColumnProperties::default(),
                }
            }
            _ => ColumnProperties::default(),
        }
    }

    fn first_present<'a>(
        &self,
        values: impl Iterator<Item = &'a Expr>,
        names: &DFSchema,
    ) -> ColumnProperties {
        let either = |a: TimeRole, b: TimeRole| match (a, b) {
            (TimeRole::Bound(bound, windows, a), TimeRole::Bound(same, too, b))
                if bound == same && windows == too =>
            {
                let among = if a.kinds == b.kinds { a.among | b.among } else { a.among };
                TimeRole::Bound(bound, windows, Presence { among, ..a })
            }
            _ => TimeRole::Plain,
        };
        values.map(|value| self.meaning(value, names).role).reduce(either).unwrap_or_default().into()
    }

    /// Whether computing `expr` needs the value of a window's column.
    pub fn reads_bounds(&self, expr: &Expr, names: &DFSchema) -> bool {
        let is_bound =
            |column| names.maybe_index_of_column(column).is_some_and(|at| self.columns[at].role.is_bound());
        expr.column_refs().into_iter().any(is_bound)
    }

    /// This stream as an input of a step that closes `windows`, whose ends are in the column `end`.
    pub fn side(&self, windows: &Arc<WindowSpec>, end: usize, key: Vec<usize>) -> WindowInput {
        let (mut layout, mut placeholders) = (TagLayout::WindowEnd, BoundColumns::new());
        if self.labelling == Some(WindowAssignment::Slices) {
            layout = TagLayout::for_slices(windows.kind);
            for (column, meaning) in self.columns.iter().enumerate() {
                if let TimeRole::Bound(bound, ..) = meaning.role {
                    placeholders.push((column, bound));
                }
            }
        }
        WindowInput { windows: Some((windows.clone(), end)), layout, bound_columns: placeholders, key }
    }
}

/// Among some roles, the windows whose start and end are both there, and the place of the end.
pub fn window_among(roles: &[TimeRole]) -> Option<(Arc<WindowSpec>, usize)> {
    roles.iter().enumerate().find_map(|(end, role)| {
        let windows = role.always(WindowBound::End)?;
        roles
            .iter()
            .any(|role| role.always(WindowBound::Start) == Some(windows))
            .then(|| (windows.clone(), end))
    })
}

/// What a step needs that holds rows until these windows close, and how long it holds them.
pub fn holding(windows: Option<&WindowSpec>) -> (StepNeeds, StateRetention) {
    match windows.map(|windows| windows.domain) {
        Some(TimeDomain::EventTime) => (StepNeeds::WATERMARK, StateRetention::UntilWindowsClose),
        Some(TimeDomain::ProcessingTime) => (StepNeeds::CLOCK, StateRetention::UntilWindowsClose),
        Some(TimeDomain::EndOfInput) | None => (StepNeeds::default(), StateRetention::UntilInputEnds),
    }
}

/// The schema of the batches that stand for a logical node's rows.
pub fn batch_schema(names: &DFSchema) -> SchemaRef {
    schema_of(names.fields().iter().map(|field| (field.name().clone(), field.data_type().clone())))
}

pub fn schema_of(columns: impl IntoIterator<Item = (String, DataType)>) -> SchemaRef {
    Arc::new(Schema::new(
        columns.into_iter().map(|(name, of)| Field::new(name, of, true)).collect::<Vec<_>>(),
    ))
}

/// `schema`, then more columns.
pub fn extended(schema: &Schema, more: impl IntoIterator<Item = (String, DataType)>) -> SchemaRef {
    schema_of(
        schema.fields().iter().map(|field| (field.name().clone(), field.data_type().clone())).chain(more),
    )
}

//! The logical node of `TUMBLE`, `HOP`, `CUMULATE` and `SESSION`.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Column, DFSchema, DFSchemaRef, Result as DfResult};
use datafusion::logical_expr::{Expr, ExprSchemable, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

use crate::operator::window::{TimeDomain, WindowBound, WindowKind, WindowSpec};
use crate::{Error, Result};

/// Gives each row once for each of its windows, followed by `window_start`, `window_end` and
/// `window_time`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TimeWindowNode {
    pub input: LogicalPlan,
    pub kind: WindowKind,
    pub time: Column,
    /// Sessions are kept apart by these. Other kinds have none.
    pub partition_by: Vec<Expr>,
    schema: DFSchemaRef,
}

const COLUMNS: [&str; 3] = ["window_start", "window_end", "window_time"];

impl TimeWindowNode {
    /// The three columns that it adds are unqualified. `input` must have none of their names.
    pub fn plan(
        input: LogicalPlan,
        kind: WindowKind,
        time: Column,
        partition_by: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        kind.validate()?;
        let node = Self::new(input, kind, time, partition_by)?;
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(node) }))
    }

    fn new(input: LogicalPlan, kind: WindowKind, time: Column, partition_by: Vec<Expr>) -> Result<Self> {
        let time_type = Expr::Column(time.clone()).get_type(input.schema())?;
        if !matches!(time_type, DataType::Timestamp(..)) {
            return Err(Error::invalid(format!("the window's time {} is not a timestamp", time.name))
                .near(&time.name));
        }
        let windows = WindowSpec::new(kind, TimeDomain::EventTime, &time_type)?;
        let added = COLUMNS.iter().zip([WindowBound::Start, WindowBound::End, WindowBound::Time]);
        let added = added.map(|(name, bound)| Field::new(*name, windows.bound_type(bound), true));
        let schema = input.schema().join(&DFSchema::try_from(Schema::new(added.collect::<Vec<_>>()))?)?;
        Ok(Self { input, kind, time, partition_by, schema: Arc::new(schema) })
    }
}

impl PartialOrd for TimeWindowNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for TimeWindowNode {
    fn name(&self) -> &str {
        "WindowFunction"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        [Expr::Column(self.time.clone())].into_iter().chain(self.partition_by.iter().cloned()).collect()
    }

    /// A filter may go below a fixed window, but it would change where sessions end.
    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        match self.kind {
            WindowKind::Session { .. } => {
                self.schema.fields().iter().map(|field| field.name().clone()).collect()
            }
            _ => COLUMNS.map(String::from).into(),
        }
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        let own = self.input.schema().fields().len();
        Some(vec![output_columns.iter().copied().filter(|column| *column < own).collect()])
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} on {}", self.kind, self.time)
    }

    fn with_exprs_and_inputs(&self, mut exprs: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> DfResult<Self> {
        let Expr::Column(time) = exprs.remove(0).unalias() else {
            return Err(Error::internal("a window's time became an expression").into());
        };
        Ok(Self::new(inputs.remove(0), self.kind, time, exprs)?)
    }
}

//! The logical node of the window table functions `TUMBLE`, `HOP`, `CUMULATE` and `SESSION`.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Column, DFSchema, DFSchemaRef, Result as DfResult};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, UserDefinedLogicalNodeCore};

use super::extension::{all_column_names, columns_from_input, equal_or_unordered, extension_plan};
use crate::operator::window::{TimeDomain, WindowBound, WindowKind, WindowSpec, written_column_name};
use crate::{Error, Result};

/// The names of the columns that a window table function appends to its input.
pub const BOUND_COLUMN_NAMES: [&str; 3] = ["window_start", "window_end", "window_time"];

/// The bound that each of [`BOUND_COLUMN_NAMES`] holds.
pub const WINDOW_BOUNDS: [WindowBound; 3] = [WindowBound::Start, WindowBound::End, WindowBound::Time];

/// Emits each row once for each of its windows, followed by `window_start`, `window_end` and `window_time`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TimeWindowNode {
    pub input: LogicalPlan,
    pub kind: WindowKind,
    /// The timestamp column that assigns a row to its windows.
    pub time: Column,
    /// The keys that each have sessions of their own. Empty for the other kinds of window.
    pub partition_by: Vec<Expr>,
    schema: DFSchemaRef,
}

impl TimeWindowNode {
    /// Checks the window's sizes and builds its plan. The three added columns are unqualified, and `input` must have
    /// no column with one of their names.
    pub fn plan(
        input: LogicalPlan,
        kind: WindowKind,
        time: Column,
        partition_by: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        kind.validate()?;
        Ok(extension_plan(Self::new(input, kind, time, partition_by)?))
    }

    fn new(input: LogicalPlan, kind: WindowKind, time: Column, partition_by: Vec<Expr>) -> Result<Self> {
        let time_type = Expr::Column(time.clone()).get_type(input.schema())?;
        if !matches!(time_type, DataType::Timestamp(..)) {
            let name = written_column_name(&time.name);
            return Err(Error::invalid(format!("the window's time {name} is not a timestamp")).near(name));
        }
        let windows = WindowSpec::new(kind, TimeDomain::EventTime, &time_type)?;
        let bound_fields: Vec<Field> = BOUND_COLUMN_NAMES
            .into_iter()
            .zip(WINDOW_BOUNDS)
            .map(|(name, bound)| Field::new(name, windows.bound_type(bound), true))
            .collect();
        let schema = input.schema().join(&DFSchema::try_from(Schema::new(bound_fields))?)?;
        Ok(Self { input, kind, time, partition_by, schema: Arc::new(schema) })
    }
}

impl PartialOrd for TimeWindowNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        equal_or_unordered(self, other)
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

    /// The time column, then the partition keys.
    fn expressions(&self) -> Vec<Expr> {
        let mut exprs = vec![Expr::Column(self.time.clone())];
        exprs.extend(self.partition_by.iter().cloned());
        exprs
    }

    /// A filter on the input's columns may move below a fixed window, but it would change where sessions end.
    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        if self.kind.is_session() {
            all_column_names(&self.schema)
        } else {
            BOUND_COLUMN_NAMES.map(String::from).into()
        }
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![columns_from_input(&self.input, output_columns)])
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

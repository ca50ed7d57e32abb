//! [`Table`], with the steps that need neither keys nor windows.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::TableReference;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::{find_aggregate_exprs, find_window_exprs};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, SortExpr};

use super::expr::{bind_expr, col, output_name};
use super::job::Job;
use super::time_column::event_time_column;
use super::user_data::{check_distinct_names, table_schema};
use crate::connector::SinkConnector;
use crate::function::types::sql_name;
use crate::plan::logical::custom::{CustomInput, CustomOperatorSpec};
use crate::plan::logical::label::{LabelNode, StepLabel};
use crate::plan::{self, JobOutput, Routing, SourceTable};
use crate::state::KEY_GROUPS;
use crate::{Error, ErrorKind, Result};

/// Rows with named, typed columns. A table may be unbounded. Clone it to use it twice: its source is still read
/// only once.
///
/// Each method checks its columns and types immediately. Whatever depends on the job's mode is checked when the
/// job starts, before any row is read.
///
/// ```
/// use sakia::prelude::*;
///
/// let job = Job::new();
/// let very_late = job
///     .read(Parquet::at("testdata/flights"))?
///     .filter(col("dep_delay").gt(lit(1000)))?
///     .select([col("carrier"), (col("dep_delay") / lit(60)).alias("hours")])?
///     .collect()?;
/// job.run()?;
/// assert_eq!(very_late.to_json()?, [r#"{"carrier":"HA","hours":21}"#, r#"{"carrier":"MQ","hours":18}"#]);
/// # Ok::<(), sakia::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "a table does nothing until it is written or collected"]
pub struct Table {
    job: Job,
    /// The logical plan, not yet analyzed. Its column names are distinct even without their qualifiers.
    plan: LogicalPlan,
    /// The column that event-time windows use, unless they name another.
    time_column: Option<String>,
    /// The inputs of the last step, which may consist of several plan nodes. [`Self::parallelism`] labels these.
    step_inputs: Vec<LogicalPlan>,
}

impl Table {
    /// The names and types of the columns.
    pub fn schema(&self) -> Result<SchemaRef> {
        let settings = self.job.settings();
        let analyzed = plan::analyze(self.plan.clone(), &settings)?;
        table_schema(analyzed.schema().as_arrow(), &settings.zone)
    }

    /// Keeps the rows for which `condition` is true.
    pub fn filter(self, condition: Expr) -> Result<Self> {
        let condition = self.bind_condition(condition)?;
        self.add_step(|plan| plan.filter(condition))
    }

    /// Computes these columns, and drops the others. An expression without an alias is named by its printed form.
    pub fn select(self, columns: impl IntoIterator<Item = Expr>) -> Result<Self> {
        let columns: Vec<Expr> = columns.into_iter().collect();
        let names: Vec<String> = columns.iter().map(output_name).collect();
        check_distinct_names(names.iter().map(String::as_str))?;
        let mut projection = Vec::new();
        for (column, name) in columns.into_iter().zip(names) {
            projection.push(match self.bind_scalar(column.unalias())? {
                Expr::Column(column) if column.name == name => Expr::Column(column),
                other => other.alias(name),
            });
        }
        self.add_step(|plan| plan.project(projection))
    }

    /// Adds a column, or replaces the column with that name.
    pub fn with_column(self, name: &str, value: Expr) -> Result<Self> {
        let mut columns: Vec<Expr> = self.column_names().map(col).collect();
        let value = value.unalias().alias(name);
        match self.column_names().position(|existing| existing == name) {
            Some(index) => columns[index] = value,
            None => columns.push(value),
        }
        self.select(columns)
    }

    /// Removes these columns.
    pub fn drop_columns(self, names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let dropped: Vec<String> = names.into_iter().map(Into::into).collect();
        for name in &dropped {
            // Fails if there is no such column.
            self.bind(col(name))?;
        }
        self.drop_columns_where(|name| dropped.iter().any(|dropped| dropped == name))
    }

    /// The rows of both tables, like `UNION ALL` in SQL. The tables must have the same column names, in any order.
    pub fn union(self, other: Self) -> Result<Self> {
        self.job.check_same(&other.job)?;
        let names: Vec<&str> = self.column_names().collect();
        let other_names: Vec<&str> = other.column_names().collect();
        if names.len() != other_names.len() || !names.iter().all(|name| other_names.contains(name)) {
            return Err(Error::invalid(format!(
                "a union needs the same columns, and has ({}) and ({})",
                names.join(", "),
                other_names.join(", ")
            )));
        }
        let inputs = vec![self.plan.clone(), other.plan.clone()];
        let reordered = other.select_by_name(names)?;
        Ok(self.add_step(|plan| plan.union(reordered.plan))?.with_step_inputs(inputs))
    }

    /// Sorts the rows, like `ORDER BY`. Use it at the end of a batch job, or before [`Self::limit`].
    pub fn order_by(self, order: impl IntoIterator<Item = SortExpr>) -> Result<Self> {
        let order = self.bind_order(order)?;
        self.add_step(|plan| plan.sort(order))
    }

    /// Keeps only the first `rows` rows.
    pub fn limit(self, rows: usize) -> Result<Self> {
        self.add_step(|plan| plan.limit(0, Some(rows.min(i64::MAX as usize))))
    }

    /// Names the last step. The name appears in plans, metrics and errors. It also identifies the step's state, so
    /// that a checkpoint can still be restored after other steps are added or removed.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { plan: LabelNode::plan(self.plan, StepLabel::Name(name.into().into())), ..self }
    }

    /// Sets the number of partitions of the last step, and of the following steps until it is set again. A source
    /// is always read with the job's parallelism.
    pub fn parallelism(self, partitions: usize) -> Self {
        if !(1..=KEY_GROUPS).contains(&partitions) {
            let message = format!("the parallelism must be from 1 to {KEY_GROUPS}, and is {partitions}");
            self.job.record_error(Error::invalid(message));
            return self;
        }
        // A label sets the parallelism of the nodes above it, so it goes on the inputs of the last step.
        let add_label = |plan| LabelNode::plan(plan, StepLabel::Parallelism(partitions));
        if self.step_inputs.is_empty() {
            return Self { plan: add_label(self.plan), ..self };
        }
        let labelled = self.plan.clone().transform_down(|node| {
            if self.step_inputs.contains(&node) {
                Ok(Transformed::new(add_label(node), true, TreeNodeRecursion::Jump))
            } else {
                Ok(Transformed::no(node))
            }
        });
        let Some(labelled) = self.job.ok_or_record(labelled.map_err(Error::from)) else { return self };
        let step_inputs = self.step_inputs.into_iter().map(add_label).collect();
        Self { plan: labelled.data, step_inputs, ..self }
    }
}

impl Table {
    pub(super) fn new(job: Job, plan: LogicalPlan) -> Self {
        let time_column = event_time_column(&plan).map(|index| plan.schema().field(index).name().clone());
        Self { job, plan, time_column, step_inputs: Vec::new() }
    }

    /// The table that reads `source`.
    pub(super) fn scan(job: &Job, source: SourceTable) -> Result<Self> {
        // DataFusion tells scans apart by their names alone, so each gets a unique name under an alias.
        let name = source.name.clone();
        let unique_name = job.unique_name(&name);
        let mut scan =
            LogicalPlanBuilder::scan(TableReference::bare(unique_name.as_str()), Arc::new(source), None)?;
        if unique_name != name {
            scan = scan.alias(TableReference::bare(name))?;
        }
        Ok(Self::new(job.clone(), scan.build()?))
    }

    pub(super) fn job(&self) -> &Job {
        &self.job
    }

    pub(super) fn plan(&self) -> &LogicalPlan {
        &self.plan
    }

    /// The name of the column that event-time windows use.
    pub(super) fn time_column(&self) -> Option<&str> {
        self.time_column.as_deref()
    }

    pub(super) fn with_time_column(self, time_column: Option<String>) -> Self {
        Self { time_column, ..self }
    }

    /// Makes all the plan nodes between these inputs and the table count as its last step.
    pub(super) fn with_step_inputs(self, step_inputs: Vec<LogicalPlan>) -> Self {
        Self { step_inputs, ..self }
    }

    /// Writes the table to `sink`, whose columns are matched by position.
    pub(super) fn add_sink(self, name: &str, sink: Arc<dyn SinkConnector>) {
        self.job.add_output(JobOutput::new(name, self.plan, sink));
    }

    pub(super) fn column_names(&self) -> impl Iterator<Item = &str> {
        self.plan.schema().fields().iter().map(|field| field.name().as_str())
    }

    pub(super) fn has_column(&self, name: &str) -> bool {
        self.column_names().any(|existing| existing == name)
    }

    /// Selects these columns. Adds no step if the table has exactly these, in this order.
    pub(super) fn select_by_name(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let names: Vec<String> = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
        if self.column_names().eq(&names) { Ok(self) } else { self.select(names.into_iter().map(col)) }
    }

    pub(super) fn drop_columns_where(self, is_dropped: impl Fn(&str) -> bool) -> Result<Self> {
        self.clone().select_by_name(self.column_names().filter(|name| !is_dropped(name)))
    }

    /// Resolves and types a user's expression over the columns of this table.
    pub(super) fn bind(&self, expr: Expr) -> Result<Expr> {
        let zone = self.job.settings().zone;
        bind_expr(expr, self.plan.schema(), &zone).map_err(|error| error.with_kind(ErrorKind::Invalid))
    }

    /// Like [`Self::bind`], for an expression that must be computed from a single row.
    pub(super) fn bind_scalar(&self, expr: Expr) -> Result<Expr> {
        if !find_aggregate_exprs([&expr]).is_empty() || !find_window_exprs([&expr]).is_empty() {
            let error = Error::invalid(format!("{} is computed over many rows", expr.schema_name()));
            return Err(error.help("an aggregate goes in aggregate(), and OVER in SQL"));
        }
        self.bind(expr)
    }

    /// Like [`Self::bind_scalar`], for an expression that must be boolean.
    pub(super) fn bind_condition(&self, condition: Expr) -> Result<Expr> {
        let name = output_name(&condition);
        let condition = self.bind_scalar(condition)?;
        match condition.get_type(self.plan.schema())? {
            DataType::Boolean | DataType::Null => Ok(condition),
            other => {
                Err(Error::invalid(format!("the condition {name} is {}, not BOOLEAN", sql_name(&other))))
            }
        }
    }

    /// Like [`Self::bind_scalar`], for sort keys.
    pub(super) fn bind_order(&self, order: impl IntoIterator<Item = SortExpr>) -> Result<Vec<SortExpr>> {
        order.into_iter().map(|sort| Ok(sort.with_expr(self.bind_scalar(sort.expr.clone())?))).collect()
    }

    /// Extends the plan with `step`, and validates the result.
    pub(super) fn add_step<E: Into<Error>>(
        self,
        step: impl FnOnce(LogicalPlanBuilder) -> Result<LogicalPlanBuilder, E>,
    ) -> Result<Self> {
        let builder =
            step(self.plan.clone().into()).map_err(|error| error.into().with_kind(ErrorKind::Invalid))?;
        let mut table = Self::new(self.job, builder.build()?);
        if table.time_column.is_none() {
            table.time_column = self.time_column.filter(|name| table.has_column(name));
        }
        table.with_step_inputs(vec![self.plan]).validated()
    }

    /// Adds a custom operator whose only input is this table. The result has event time only if `spec` declares it.
    pub(super) fn add_custom_step(self, spec: CustomOperatorSpec, routing: Routing) -> Result<Self> {
        let table = self.add_step(|input| {
            let input = CustomInput { plan: input.build()?, routing };
            spec.into_plan(vec![input]).map(LogicalPlanBuilder::from)
        })?;
        Ok(Self::new(table.job, table.plan).with_step_inputs(table.step_inputs))
    }

    /// Analyzes the plan, so that a type error is reported by the call that caused it.
    pub(super) fn validated(self) -> Result<Self> {
        self.schema().map_err(|error| error.with_kind(ErrorKind::Invalid))?;
        Ok(self)
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns: Vec<&str> = self.column_names().collect();
        f.debug_struct("Table").field("columns", &columns).finish_non_exhaustive()
    }
}

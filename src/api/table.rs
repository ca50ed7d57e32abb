//! A table of a job, and the steps that take its rows one by one.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::TableReference;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::{find_aggregate_exprs, find_window_exprs};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, SortExpr};

use super::Job;
use super::event_time::time_of;
use super::expr::{bound, col, name_of};
use super::foreign::{check_distinct, table_schema};
use crate::connector::SinkConnector;
use crate::function::types::sql_name;
use crate::plan::logical::label::{LabelNode, StepLabel};
use crate::plan::{self, JobOutput};
use crate::state::KEY_GROUPS;
use crate::{Error, ErrorKind, Result};

/// Rows with named, typed columns, which may never end. Clone it to use it twice: its source is still
/// read once.
///
/// Each method checks its columns and types at once. What depends on the job's mode is checked when the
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
    /// Not yet analyzed. No two columns have one name, whatever their qualifiers.
    plan: LogicalPlan,
    /// The column that windows go by unless they name another.
    time: Option<String>,
    /// The plans that its last step was made from.
    inputs: Vec<LogicalPlan>,
}

impl Table {
    /// The names and types of its columns.
    pub fn schema(&self) -> Result<SchemaRef> {
        let settings = self.job.settings();
        table_schema(plan::analyze(self.plan.clone(), &settings)?.schema().as_arrow(), &settings.zone)
    }

    /// Keeps the rows for which `condition` is true.
    pub fn filter(self, condition: Expr) -> Result<Self> {
        let condition = self.condition(condition)?;
        self.then(|plan| plan.filter(condition))
    }

    /// Gives these columns. An expression without an alias is called what it prints as.
    pub fn select(self, columns: impl IntoIterator<Item = Expr>) -> Result<Self> {
        let columns: Vec<Expr> = columns.into_iter().collect();
        let names: Vec<String> = columns.iter().map(name_of).collect();
        check_distinct(names.iter().map(String::as_str))?;
        let named = columns.into_iter().zip(names).map(|(column, name)| {
            Ok(match self.of_a_row(column.unalias())? {
                Expr::Column(same) if same.name == name => Expr::Column(same),
                other => other.alias(name),
            })
        });
        let columns = named.collect::<Result<Vec<_>>>()?;
        self.then(|plan| plan.project(columns))
    }

    /// Adds a column, or replaces the one of that name.
    pub fn with_column(self, name: &str, value: Expr) -> Result<Self> {
        let mut columns: Vec<Expr> = self.names().map(col).collect();
        let value = value.unalias().alias(name);
        match self.names().position(|own| own == name) {
            Some(place) => columns[place] = value,
            None => columns.push(value),
        }
        self.select(columns)
    }

    /// Leaves out these columns.
    pub fn drop_columns(self, names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let dropped: Vec<String> = names.into_iter().map(Into::into).collect();
        dropped.iter().try_for_each(|name| self.bind(col(name)).map(drop))?;
        self.without(|name| dropped.iter().any(|dropped| dropped == name))
    }

    /// The rows of both tables, which have the same column names in any order. It is SQL's `UNION ALL`.
    pub fn union(self, other: Self) -> Result<Self> {
        self.job.check_same(&other.job)?;
        if self.names().count() != other.names().count() || !self.names().all(|name| other.has(name)) {
            let [own, others] = [&self, &other].map(|table| table.names().collect::<Vec<_>>().join(", "));
            return Err(Error::invalid(format!(
                "a union needs the same columns, and has ({own}) and ({others})"
            )));
        }
        let (inputs, second) = (vec![self.plan.clone(), other.plan.clone()], other.pick(self.names())?.plan);
        Ok(self.then(|plan| plan.union(second))?.made_from(inputs))
    }

    /// Sorts the rows, as `ORDER BY` does. It is for the end of a batch job, or for before [`Self::limit`].
    pub fn order_by(self, order: impl IntoIterator<Item = SortExpr>) -> Result<Self> {
        let order = self.order(order)?;
        self.then(|plan| plan.sort(order))
    }

    /// Keeps only the first rows.
    pub fn limit(self, rows: usize) -> Result<Self> {
        self.then(|plan| plan.limit(0, Some(rows.min(i64::MAX as usize))))
    }

    /// Names the last step. The name shows in plans, metrics and errors, and identifies the step's state,
    /// so that a checkpoint still fits when other steps come or go.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { plan: LabelNode::plan(self.plan, StepLabel::Name(name.into().into())), ..self }
    }

    /// Runs the last step with so many partitions, and those after it until one sets another number.
    /// A source is read with the job's own parallelism.
    pub fn parallelism(self, partitions: usize) -> Self {
        if !(1..=KEY_GROUPS).contains(&partitions) {
            let message = format!("the parallelism must be from 1 to {KEY_GROUPS}, and is {partitions}");
            self.job.refuse(Error::invalid(message));
            return self;
        }
        let labelled = |plan| LabelNode::plan(plan, StepLabel::Parallelism(partitions));
        if self.inputs.is_empty() {
            return Self { plan: labelled(self.plan), ..self };
        }
        let plan = self.plan.clone().transform_down(|node| {
            Ok(match self.inputs.contains(&node) {
                true => Transformed::new(labelled(node), true, TreeNodeRecursion::Jump),
                false => Transformed::no(node),
            })
        });
        match self.job.defer(plan.map_err(Error::from)) {
            Some(plan) => {
                Self { plan: plan.data, inputs: self.inputs.into_iter().map(labelled).collect(), ..self }
            }
            None => self,
        }
    }
}

impl Table {
    pub(crate) fn new(job: Job, plan: LogicalPlan) -> Self {
        let time = time_of(&plan).map(|column| plan.schema().field(column).name().clone());
        Self { job, plan, time, inputs: Vec::new() }
    }

    pub(crate) fn scan(job: &Job, table: plan::SourceTable) -> Result<Self> {
        // Scans are told apart by their names alone.
        let (name, unique) = (table.name.clone(), job.unique(&table.name));
        let scan = LogicalPlanBuilder::scan(TableReference::bare(unique.as_str()), Arc::new(table), None)?;
        let scan = if unique == name { scan } else { scan.alias(TableReference::bare(name))? };
        Ok(Self::new(job.clone(), scan.build()?))
    }

    pub(crate) fn job(&self) -> &Job {
        &self.job
    }

    pub(crate) fn plan(&self) -> &LogicalPlan {
        &self.plan
    }

    /// The name of the column that event-time windows go by.
    pub(crate) fn time(&self) -> Option<&str> {
        self.time.as_deref()
    }

    pub(crate) fn with_time(self, time: Option<String>) -> Self {
        Self { time, ..self }
    }

    /// Its columns go to the sink's by position.
    pub(crate) fn write_to(self, name: &str, sink: Arc<dyn SinkConnector>) {
        self.job.add_output(JobOutput::new(name, self.plan, sink));
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.plan.schema().fields().iter().map(|field| field.name().as_str())
    }

    pub(super) fn has(&self, column: &str) -> bool {
        self.names().any(|name| name == column)
    }

    /// These columns, with no step if they are the ones that it has.
    pub(super) fn pick(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let names: Vec<String> = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
        if self.names().eq(&names) { Ok(self) } else { self.select(names.into_iter().map(col)) }
    }

    pub(super) fn without(self, is_dropped: impl Fn(&str) -> bool) -> Result<Self> {
        self.clone().pick(self.names().filter(|name| !is_dropped(name)))
    }

    pub(super) fn bind(&self, expr: Expr) -> Result<Expr> {
        bound(expr, self.plan.schema(), &self.job.settings().zone)
            .map_err(|e| e.with_kind(ErrorKind::Invalid))
    }

    pub(super) fn of_a_row(&self, expr: Expr) -> Result<Expr> {
        if !(find_aggregate_exprs([&expr]).is_empty() && find_window_exprs([&expr]).is_empty()) {
            let error = Error::invalid(format!("{} is computed over many rows", expr.schema_name()));
            return Err(error.help("an aggregate goes in aggregate(), and OVER in SQL"));
        }
        self.bind(expr)
    }

    pub(super) fn condition(&self, condition: Expr) -> Result<Expr> {
        let (shown, condition) = (name_of(&condition), self.of_a_row(condition)?);
        match condition.get_type(self.plan.schema())? {
            DataType::Boolean | DataType::Null => Ok(condition),
            other => {
                Err(Error::invalid(format!("the condition {shown} is {}, not BOOLEAN", sql_name(&other))))
            }
        }
    }

    pub(super) fn order(&self, order: impl IntoIterator<Item = SortExpr>) -> Result<Vec<SortExpr>> {
        order.into_iter().map(|sort| Ok(sort.with_expr(self.of_a_row(sort.expr.clone())?))).collect()
    }

    /// Adds a step, and checks it.
    pub(super) fn then<E: Into<Error>>(
        self,
        step: impl FnOnce(LogicalPlanBuilder) -> Result<LogicalPlanBuilder, E>,
    ) -> Result<Self> {
        let plan =
            step(self.plan.clone().into()).map_err(|error| error.into().with_kind(ErrorKind::Invalid))?;
        let next = Self::new(self.job, plan.build()?);
        let time = next.time.clone().or(self.time.filter(|time| next.has(time)));
        Self { time, inputs: vec![self.plan], ..next }.checked()
    }

    pub(super) fn checked(self) -> Result<Self> {
        self.schema().map(|_| self).map_err(|error| error.with_kind(ErrorKind::Invalid))
    }

    /// Has all that lies between it and these plans count as its last step.
    pub(super) fn made_from(self, inputs: Vec<LogicalPlan>) -> Self {
        Self { inputs, ..self }
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("columns", &self.names().collect::<Vec<_>>()).finish_non_exhaustive()
    }
}

//! Plans `INSERT` statements: matches the columns of each query to those of its sink.

use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, lit};
use datafusion::sql::sqlparser::ast::Ident;

use super::definition::TableDefinition;
use super::error::{SqlError, SqlResult};
use super::identifier::{find_column, quoted};
use super::query::{NameScope, ResolvedTable, SqlPlanner, rename_columns};
use super::syntax::InsertStatement;
use crate::Error;
use crate::connector::{self, InsertMode};
use crate::plan::JobOutput;

/// One sink of a job, and the rows of all the job's inserts into it.
struct InsertTarget {
    table: ResolvedTable,
    mode: InsertMode,
    output: JobOutput,
}

/// Plans the inserts of one job, as one output for each sink. Several inserts into one table with the same
/// options are the union of their rows.
pub fn plan_inserts(planner: &mut SqlPlanner, inserts: &[InsertStatement]) -> SqlResult<Vec<JobOutput>> {
    let mut targets: Vec<InsertTarget> = Vec::new();
    for insert in inserts {
        let table = planner.resolve_table(&insert.table)?;
        let query = planner.plan_query(insert.query.clone())?;
        if let Some(target) = targets.iter_mut().find(|target| target.writes(&table)) {
            target.add_insert(planner, insert, query)?;
            continue;
        }
        // A hint can make a second sink of one table, and each sink needs a name of its own.
        let output_name = match targets.iter().filter(|target| target.table.name == table.name).count() {
            0 => table.name.clone(),
            earlier => format!("{}#{}", table.name, earlier + 1),
        };
        targets.push(InsertTarget::new(planner, insert, table, output_name, query)?);
    }
    Ok(targets.into_iter().map(|target| target.output).collect())
}

impl InsertTarget {
    /// The sink of `insert`, whose planned query is `query`.
    fn new(
        planner: &mut SqlPlanner,
        insert: &InsertStatement,
        mut table: ResolvedTable,
        output_name: String,
        query: LogicalPlan,
    ) -> SqlResult<Self> {
        if !table.definition.has_physical_columns()
            && !planner.take_existing_columns(&table.name, &mut table.definition)?
        {
            derive_sink_columns(planner, insert, &mut table.definition, &query)?;
        }
        let spec = table.definition.to_spec(&output_name, planner.settings)?;
        let sink = connector::create_sink(&spec, insert.mode)?;
        let not_null = table.definition.not_null_column_names(&spec);
        let output = JobOutput { name: output_name, query: query.clone(), sink, not_null };
        let mut target = Self { table, mode: insert.mode, output };
        target.output.query = target.project_to_sink(planner, insert, query)?;
        Ok(target)
    }

    fn writes(&self, table: &ResolvedTable) -> bool {
        self.table.name == table.name && self.table.definition.options == table.definition.options
    }

    /// Adds the rows of one more insert, whose planned query is `query`.
    fn add_insert(
        &mut self,
        planner: &mut SqlPlanner,
        insert: &InsertStatement,
        query: LogicalPlan,
    ) -> SqlResult<()> {
        if self.mode != insert.mode {
            let message = format!("one statement set both adds to {} and overwrites it", self.table.name);
            return Err(SqlError::at_name(&insert.table.name, Error::invalid(message)));
        }
        let added = self.project_to_sink(planner, insert, query)?;
        let earlier = self.cast_to_sink_types(self.output.query.clone())?;
        let added = self.cast_to_sink_types(added)?;
        self.output.query = LogicalPlanBuilder::from(earlier).union(added)?.build()?;
        Ok(())
    }

    /// `query` with one column for each of the sink's, in the sink's order. A column that the insert gives no
    /// value is null.
    fn project_to_sink(
        &self,
        planner: &mut SqlPlanner,
        insert: &InsertStatement,
        query: LogicalPlan,
    ) -> SqlResult<LogicalPlan> {
        let mut assignments = ColumnAssignments::new(&self.table.definition);
        self.assign_static_partition(planner, insert, &mut assignments)?;
        let target_columns =
            if insert.columns.is_empty() { assignments.unassigned_columns() } else { insert.columns.clone() };
        let query_columns = query.schema().columns();
        if query_columns.len() != target_columns.len() {
            let error = column_count_mismatch(&self.output.name, &query_columns, &target_columns);
            return Err(SqlError::at_name(&insert.table.name, error));
        }
        for (name, column) in target_columns.iter().zip(&query_columns) {
            assignments.assign(name, Expr::Column(column.clone()))?;
        }

        let sink_schema = self.output.sink.schema();
        let mut values = Vec::new();
        for field in sink_schema.fields() {
            let null = lit(ScalarValue::try_from(field.data_type())?);
            values.push(assignments.take_value(field.name()).unwrap_or(null));
        }
        let is_identity = values.iter().map(Expr::try_as_col).eq(query_columns.iter().map(Some));
        if is_identity {
            return Ok(query);
        }
        let projection =
            values.into_iter().zip(sink_schema.fields()).map(|(value, field)| value.alias(field.name()));
        Ok(LogicalPlanBuilder::from(query).project(projection)?.build()?)
    }

    /// Assigns the constants of `PARTITION (column = value, …)`.
    fn assign_static_partition(
        &self,
        planner: &mut SqlPlanner,
        insert: &InsertStatement,
        assignments: &mut ColumnAssignments,
    ) -> SqlResult<()> {
        for (name, value) in &insert.static_partition {
            let column =
                assignments.assign(name, planner.plan_expr(value.clone(), &NameScope::default())?)?;
            if !self.table.definition.partitioned_by.iter().any(|key| key.value.eq_ignore_ascii_case(column))
            {
                let message = format!("{} is not PARTITIONED BY '{column}'", self.output.name);
                return Err(SqlError::at_name(name, Error::invalid(message)));
            }
        }
        Ok(())
    }

    /// Casts a query that has the sink's columns to the sink's types, so that a union need not find common ones.
    fn cast_to_sink_types(&self, query: LogicalPlan) -> SqlResult<LogicalPlan> {
        let sink_schema = self.output.sink.schema();
        let mut projection = Vec::new();
        for (column, field) in query.schema().columns().into_iter().zip(sink_schema.fields()) {
            projection.push(cast(Expr::Column(column), field.data_type().clone()).alias(field.name()));
        }
        Ok(LogicalPlanBuilder::from(query).project(projection)?.build()?)
    }
}

/// The values that one `INSERT` gives to the writable columns of its table.
struct ColumnAssignments<'a> {
    table: &'a TableDefinition,
    writable_columns: Vec<&'a str>,
    /// The value of each of `writable_columns`, once it is assigned.
    values: Vec<Option<Expr>>,
}

impl<'a> ColumnAssignments<'a> {
    fn new(table: &'a TableDefinition) -> Self {
        let writable_columns: Vec<&str> = table.writable_column_names().collect();
        Self { table, values: vec![None; writable_columns.len()], writable_columns }
    }

    /// Gives `value` to the column that `name` refers to, and returns that column's declared name.
    fn assign(&mut self, name: &Ident, value: Expr) -> SqlResult<&'a str> {
        let invalid = |problem| {
            SqlError::at_name(name, Error::invalid(format!("the column '{}' {problem}", name.value)))
        };
        let index = match find_column(name, &self.writable_columns) {
            Ok(index) => index,
            Err(_) if self.table.column_names().any(|column| column == name.value) => {
                return Err(invalid("cannot be written"));
            }
            Err(unknown) => return Err(unknown),
        };
        if self.values[index].replace(value).is_some() {
            return Err(invalid("is given twice"));
        }
        Ok(self.writable_columns[index])
    }

    fn unassigned_columns(&self) -> Vec<Ident> {
        let columns = self.writable_columns.iter().zip(&self.values);
        columns.filter(|(_, value)| value.is_none()).map(|(name, _)| quoted(name)).collect()
    }

    fn take_value(&mut self, column: &str) -> Option<Expr> {
        let index = self.writable_columns.iter().position(|name| *name == column)?;
        self.values[index].take()
    }
}

/// Gives a sink that declares no physical columns those of the insert's query and of its static partition.
fn derive_sink_columns(
    planner: &mut SqlPlanner,
    insert: &InsertStatement,
    sink: &mut TableDefinition,
    query: &LogicalPlan,
) -> SqlResult<()> {
    let renamed = rename_columns(query.clone(), &insert.columns)?;
    let mut projection: Vec<Expr> = renamed.schema().columns().into_iter().map(Expr::Column).collect();
    for (name, value) in &insert.static_partition {
        projection.push(planner.plan_expr(value.clone(), &NameScope::default())?.alias(&name.value));
    }
    sink.derived_columns =
        planner.result_fields(&LogicalPlanBuilder::from(renamed).project(projection)?.build()?)?;
    // The query's last columns fill the sink's metadata columns, and so are not physical.
    let metadata_count = sink.writable_column_names().count() - sink.derived_columns.len();
    let query_width = query.schema().fields().len();
    sink.derived_columns.drain(query_width.saturating_sub(metadata_count)..query_width);
    Ok(())
}

fn column_count_mismatch(sink_name: &str, query_columns: &[Column], target_columns: &[Ident]) -> Error {
    let query_names: Vec<&str> = query_columns.iter().map(|column| column.name.as_str()).collect();
    let target_names: Vec<&str> = target_columns.iter().map(|name| name.value.as_str()).collect();
    let message = format!(
        "the query gives {} columns, and {sink_name} takes {}",
        query_names.len(),
        target_names.len()
    );
    let help = format!(
        "the query's are ({}), and the table's are ({})",
        query_names.join(", "),
        target_names.join(", ")
    );
    Error::invalid(message).help(help)
}

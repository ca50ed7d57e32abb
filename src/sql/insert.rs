//! Matches the columns of an `INSERT`'s query to those of its sink.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, lit};
use datafusion::sql::sqlparser::ast::Ident;

use super::definition::{TableDefinition, position};
use super::fault::{SqlError, SqlResult};
use super::query::{QueryColumnScope, SqlPlanner, exact, renamed};
use super::syntax::InsertInto;
use crate::Error;
use crate::connector::{self, InsertMode};
use crate::plan::JobOutput;

/// The inserts of one job into one sink.
struct Target {
    /// What the script calls it.
    table: String,
    definition: TableDefinition,
    mode: InsertMode,
    output: JobOutput,
}

/// One output for each sink. Several inserts into one are the union of their rows.
pub fn outputs(planner: &mut SqlPlanner, inserts: &[InsertInto]) -> SqlResult<Vec<JobOutput>> {
    let mut targets: Vec<Target> = Vec::new();
    for insert in inserts {
        let (table, definition) = planner.definition(&insert.table)?;
        let query = planner.query(insert.query.clone())?;
        let is_same =
            |target: &&mut Target| target.table == table && target.definition.options == definition.options;
        if let Some(target) = targets.iter_mut().find(is_same) {
            if target.mode != insert.mode {
                let error =
                    Error::invalid(format!("one statement set both adds to {table} and overwrites it"));
                return Err(SqlError::on(&insert.table.name, error));
            }
            let more = arranged(planner, insert, &target.definition, &target.output, query)?;
            let (first, second) =
                (typed(&target.output, target.output.query.clone())?, typed(&target.output, more)?);
            target.output.query = LogicalPlanBuilder::from(first).union(second)?.build()?;
            continue;
        }
        let name = match targets.iter().filter(|target| target.table == table).count() {
            0 => table.clone(),
            earlier => format!("{table}#{}", earlier + 1),
        };
        let definition = with_columns(planner, insert, definition, &query)?;
        let spec = definition.spec(&name, planner.settings)?;
        let (sink, not_null) = (connector::sink(&spec, insert.mode)?, definition.not_null(&spec));
        let mut output = JobOutput { name, query: query.clone(), sink, not_null };
        output.query = arranged(planner, insert, &definition, &output, query)?;
        targets.push(Target { table, definition, mode: insert.mode, output });
    }
    Ok(targets.into_iter().map(|target| target.output).collect())
}

/// Gives a sink that declares no columns those of the insert.
fn with_columns(
    planner: &mut SqlPlanner,
    insert: &InsertInto,
    mut sink: TableDefinition,
    query: &LogicalPlan,
) -> SqlResult<TableDefinition> {
    if !sink.has_columns() {
        let named = renamed(query.clone(), &insert.columns)?;
        let mut columns: Vec<Expr> = named.schema().columns().into_iter().map(Expr::Column).collect();
        for (name, value) in &insert.fixed {
            columns.push(planner.expr(value.clone(), &QueryColumnScope::default())?.alias(&name.value));
        }
        sink.taken = planner.result_of(&LogicalPlanBuilder::from(named).project(columns)?.build()?)?;
        // The query's last columns fill any metadata columns.
        let metadata = sink.written().count() - sink.taken.len();
        let own = query.schema().fields().len();
        sink.taken.drain(own.saturating_sub(metadata)..own);
    }
    Ok(sink)
}

/// The query with one column for each of the sink's, in its order.
fn arranged(
    planner: &mut SqlPlanner,
    insert: &InsertInto,
    table: &TableDefinition,
    output: &JobOutput,
    query: LogicalPlan,
) -> SqlResult<LogicalPlan> {
    let written: Vec<&str> = table.written().collect();
    let mut values: Vec<Option<Expr>> = vec![None; written.len()];
    let mut give = |name: &Ident, value: Expr| {
        let column =
            position(name, &written).map_err(|unknown| match table.names().any(|own| own == name.value) {
                true => SqlError::on(
                    name,
                    Error::invalid(format!("the column '{}' cannot be written", name.value)),
                ),
                false => unknown,
            })?;
        match values[column].replace(value) {
            Some(_) => {
                Err(SqlError::on(name, Error::invalid(format!("the column '{}' is given twice", name.value))))
            }
            None => Ok(written[column]),
        }
    };
    let mut fixed = Vec::new();
    for (name, value) in &insert.fixed {
        let column = give(name, planner.expr(value.clone(), &QueryColumnScope::default())?)?;
        if !table.partitioned_by.iter().any(|key| key.value.eq_ignore_ascii_case(column)) {
            let message = format!("{} is not PARTITIONED BY '{column}'", output.name);
            return Err(SqlError::on(name, Error::invalid(message)));
        }
        fixed.push(column);
    }
    let filled: Vec<Ident> = match &insert.columns[..] {
        [] => written.iter().filter(|name| !fixed.contains(name)).map(|name| exact(name)).collect(),
        listed => listed.to_vec(),
    };
    let given = query.schema().columns();
    if given.len() != filled.len() {
        let message =
            format!("the query gives {} columns, and {} takes {}", given.len(), output.name, filled.len());
        let (ours, theirs) =
            (given.iter().map(|column| &*column.name), filled.iter().map(|name| &*name.value));
        let help = format!(
            "the query's are ({}), and the table's are ({})",
            ours.collect::<Vec<_>>().join(", "),
            theirs.collect::<Vec<_>>().join(", ")
        );
        return Err(SqlError::on(&insert.table.name, Error::invalid(message).help(help)));
    }
    for (name, column) in filled.iter().zip(&given) {
        give(name, Expr::Column(column.clone()))?;
    }

    let mut columns = Vec::new();
    for field in output.sink.schema().fields() {
        let value =
            written.iter().position(|name| name == field.name()).and_then(|column| values[column].take());
        columns.push((field.name().clone(), value.unwrap_or(lit(ScalarValue::try_from(field.data_type())?))));
    }
    if columns.iter().map(|(_, value)| value.try_as_col()).eq(given.iter().map(Some)) {
        return Ok(query);
    }
    Ok(LogicalPlanBuilder::from(query)
        .project(columns.into_iter().map(|(name, value)| value.alias(name)))?
        .build()?)
}

/// An arranged query with the sink's own types, so that a union need not find common ones.
fn typed(output: &JobOutput, query: LogicalPlan) -> SqlResult<LogicalPlan> {
    let (given, sink) = (query.schema().columns(), output.sink.schema());
    let columns = (given.into_iter().zip(sink.fields()))
        .map(|(column, field)| cast(Expr::Column(column), field.data_type().clone()).alias(field.name()));
    Ok(LogicalPlanBuilder::from(query).project(columns)?.build()?)
}

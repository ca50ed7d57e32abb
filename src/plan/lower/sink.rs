//! Fits a query to its sink.

use arrow::datatypes::{DataType, Schema};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};

use super::assemble::Drafted;
use super::{Lowering, Requirement};
use crate::connector::WriterDistribution;
use crate::function::types::sql_name;
use crate::operator::not_null::NotNullEnforcer;
use crate::plan::fingerprint::ComputationInput;
use crate::plan::optimize::{analyze, optimize};
use crate::plan::{JobOutput, OperatorSpec, Routing, StepEdge};
use crate::{Error, Result};

impl Lowering<'_> {
    /// The same output, with its query fitted to the sink's columns and optimized.
    pub(super) fn optimized(&self, output: JobOutput) -> Result<JobOutput> {
        let query =
            self.assigned(analyze(output.query, self.settings)?, &output.name, &output.sink.schema())?;
        Ok(JobOutput { query: optimize(query, self.settings)?, ..output })
    }

    /// Lowers an output that is [optimized](Self::optimized).
    pub(super) fn sink(&mut self, JobOutput { name, query, sink, not_null }: JobOutput) -> Result<()> {
        let schema = sink.schema();
        let stream = self.lower(&query, Requirement::ROWS)?;
        if stream.updating && !sink.accepts_changelog() {
            let error = Error::invalid(format!("{name} can only append, and this query updates its results"))
                .near(&name);
            return Err(error
                .help("group by a window, run in batch mode, or write to upsert-kafka or as debezium-json"));
        }
        let mut stream = self.pick(&stream, (0..stream.columns.len()).collect(), schema);
        let columns = 0..stream.columns.len();
        let columns: Vec<usize> =
            columns.filter(|at| not_null.contains(stream.schema.field(*at).name())).collect();
        if !columns.is_empty() {
            let names: Vec<&str> =
                columns.iter().map(|at| stream.schema.field(*at).name().as_str()).collect();
            let check = NotNullEnforcer { table: name.clone(), schema: stream.schema.clone(), columns };
            stream = self.chain(
                &stream,
                OperatorSpec::from_prototype("not null", names.join(", "), check),
                stream.schema.clone(),
            );
        }
        let routing = match sink.distribution() {
            WriterDistribution::Any => Routing::Forward,
            WriterDistribution::Single => Routing::GATHER,
            WriterDistribution::Key(columns) if stream.updating => {
                stream = self.consolidated(&stream, &columns);
                Routing::Forward
            }
            WriterDistribution::Key(columns) => Routing::Key(columns),
        };
        let step = self.draft(vec![StepEdge { from: stream.step, routing }], Drafted::Write(name, sink));
        self.drafts[step].computation = Some(ComputationInput::stored(&query).into());
        (self.drafts[stream.step].updating, self.drafts[step].updating) = (stream.updating, stream.updating);
        Ok(())
    }

    /// Checks that each column can go into the sink's. Those that only need a range check get it later;
    /// a time that enters or leaves the session's zone is cast here.
    fn assigned(&self, query: LogicalPlan, name: &str, sink: &Schema) -> Result<LogicalPlan> {
        let given = query.schema().clone();
        if given.fields().len() != sink.fields().len() {
            let (has, gives) = (sink.fields().len(), given.fields().len());
            return Err(
                Error::invalid(format!("{name} has {has} columns, and the query gives {gives}")).near(name)
            );
        }
        let (mut columns, mut changed) = (Vec::new(), false);
        for (index, (from, to)) in given.iter().zip(sink.fields()).enumerate() {
            let (given, wanted) = (from.1.data_type(), to.data_type());
            if !is_assignable(given, wanted) {
                let error = Error::invalid(format!(
                    "the column {} of {name} is {}, and the query gives it {}",
                    to.name(),
                    sql_name(wanted),
                    sql_name(given)
                ));
                return Err(error
                    .near(name)
                    .help("columns go by position; add a CAST if the order is right"));
            }
            let rezoned = matches!((given, wanted), (DataType::Timestamp(_, a), DataType::Timestamp(_, b)) if a.is_some() != b.is_some());
            changed |= rezoned;
            columns.push(if rezoned {
                cast(Expr::from(from), wanted.clone()).alias(format!("__cast_{index}"))
            } else {
                Expr::from(from)
            });
        }
        if changed {
            analyze(LogicalPlanBuilder::from(query).project(columns)?.build()?, self.settings)
        } else {
            Ok(query)
        }
    }
}

/// Whether a value keeps its meaning in the other type, provided that it fits.
fn is_assignable(from: &DataType, to: &DataType) -> bool {
    use DataType as T;
    match (from, to) {
        (T::Null, _) | (T::Timestamp(..) | T::Date32, T::Timestamp(..)) => true,
        (T::Time32(_) | T::Time64(_), T::Time32(_) | T::Time64(_)) => true,
        (T::Dictionary(_, values), _) => is_assignable(values, to),
        (T::List(from) | T::LargeList(from) | T::FixedSizeList(from, _), T::List(to))
        | (T::Map(from, _), T::Map(to, _)) => is_assignable(from.data_type(), to.data_type()),
        (T::Struct(from), T::Struct(to)) => {
            from.len() == to.len()
                && from.iter().zip(to).all(|(from, to)| is_assignable(from.data_type(), to.data_type()))
        }
        _ if to.is_integer() => from.is_integer() || matches!(from, T::Decimal128(_, 0)),
        _ if to.is_numeric() => from.is_numeric(),
        _ => from == to || (from.is_string() && to.is_string()) || (from.is_binary() && to.is_binary()),
    }
}

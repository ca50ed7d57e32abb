//! Temporal and lookup joins.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchemaRef};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, TableScan, Window, lit,
};

use super::computation::join_computation;
use super::condition::Condition;
use super::expression::{beneath_projections, column_index};
use super::rank::{Ranking, last_wanted};
use super::scan::table_of;
use super::stream::{PlannedStream, TimeRole, schema_of};
use super::streaming_join::held;
use super::{Lowering, Requirement};
use crate::operator::join::{TemporalJoin, VersionedInput};
use crate::operator::rank::RankFunction;
use crate::operator::window::TimeDomain;
use crate::plan::fingerprint::ComputationInput;
use crate::plan::logical::temporal::TemporalJoinNode;
use crate::plan::{OperatorSpec, Routing, StateRetention, StepNeeds};
use crate::settings::RuntimeMode;
use crate::{Error, Result, function};

/// Every version that a table has had, and what tells them apart.
struct History {
    plan: LogicalPlan,
    rows: PlannedStream,
    names: DFSchemaRef,
    key: Vec<Expr>,
    time: Expr,
}

fn refuse(message: impl Into<String>) -> Error {
    Error::invalid(message).near("SYSTEM_TIME")
}

fn not_versioned() -> Error {
    refuse("FOR SYSTEM_TIME AS OF an event time needs a table with versions").help(
        "give the table a PRIMARY KEY and a WATERMARK, or join a view that keeps each key's last row by event time",
    )
}

fn uncast(expr: &Expr) -> &Expr {
    function::cast_operand(expr).map_or(expr, uncast)
}

impl Lowering<'_> {
    pub(super) fn as_of(&mut self, node: &TemporalJoinNode, want: Requirement) -> Result<PlannedStream> {
        let (join, names) = (&node.join, node.join.left.schema());
        let stream = self.lower(&join.left, Requirement::ROWS)?;
        let is_timestamp = matches!(node.time.get_type(names)?, DataType::Timestamp(..));
        match stream.meaning(&node.time, names).role.domain() {
            Some(TimeDomain::ProcessingTime) => {
                let table = self.lower(&join.right, Requirement::ROWS)?;
                if !self.is_bounded(&table) {
                    let error = refuse("a table that is looked up at processing time must be bounded");
                    return Err(error.help("join it as of an event time, or with a regular join"));
                }
                self.lookup(join, 0, want)
            }
            _ if stream.updating => {
                Err(Error::unsupported("a temporal join of an updating result").near("SYSTEM_TIME"))
            }
            Some(TimeDomain::EventTime) => self.temporal(node, stream),
            _ if self.mode == RuntimeMode::Batch && is_timestamp => self.temporal(node, stream),
            _ => Err(refuse(format!(
                "FOR SYSTEM_TIME AS OF takes a time attribute, and {} is none",
                node.time
            ))
            .help("use the column of the left table's WATERMARK, or one that is PROCTIME()")),
        }
    }

    fn temporal(&mut self, node: &TemporalJoinNode, stream: PlannedStream) -> Result<PlannedStream> {
        let (join, mode) = (&node.join, self.mode);
        let (mut condition, width) = (Condition::of(join)?, join.right.schema().fields().len());
        let wanted = join.right.schema().iter().map(Expr::from).chain(condition.side(1)).collect();
        let (history, mut exprs) = self.history(&join.right, wanted)?;
        let visible = conjunction(exprs.split_off(width + condition.pairs.len())).unwrap_or(lit(true));

        // Versions follow one another within the table's key alone. Any other equality tests the one in force.
        for (pair, value) in std::mem::take(&mut condition.pairs).into_iter().zip(exprs.split_off(width)) {
            if history.key.iter().any(|key| *key == value || key == uncast(&value)) {
                condition.pairs.push(pair);
                exprs.push(value);
            } else {
                condition.rest.push(pair.term());
            }
        }
        let is_joined =
            |key: &&Expr| exprs[width..].iter().any(|value| *key == value || *key == uncast(value));
        if let Some(key) = history.key.iter().find(|key| !is_joined(key)) {
            let name = key.try_as_col().map_or_else(|| key.to_string(), |column| column.name.clone());
            return Err(refuse(format!(
                "a temporal join must equate the table's whole key, and it leaves out {name}"
            )));
        }
        match (node.time.get_type(join.left.schema())?, history.time.get_type(&history.names)?) {
            (DataType::Timestamp(_, own), DataType::Timestamp(_, other))
                if own.is_some() == other.is_some() => {}
            _ => {
                return Err(refuse(
                    "the times of a temporal join must both be TIMESTAMP, or both TIMESTAMP_LTZ",
                ));
            }
        }
        if mode == RuntimeMode::Streaming
            && history.rows.meaning(&history.time, &history.names).role.domain()
                != Some(TimeDomain::EventTime)
        {
            return Err(not_versioned());
        }

        let mut computation = join_computation(join, &condition);
        computation.inputs[0].parameters.push(node.time.clone());
        computation.inputs.push(ComputationInput {
            order: vec![history.time.clone().sort(true, true)],
            ..ComputationInput::new(&history.plan)
        });

        let time = exprs.len();
        exprs.extend([history.time, visible]);
        let column =
            |(index, expr): (usize, &Expr)| Ok((format!("c{index}"), expr.get_type(&history.names)?));
        let schema = schema_of(exprs.iter().enumerate().map(column).collect::<Result<Vec<_>>>()?);
        let table = self.project(&history.rows, &exprs, &history.names, schema.clone())?;
        let versions = VersionedInput { schema, time_column: time, visible_column: time + 1 };

        let own: Vec<Expr> =
            condition.guarded_side(0, join.left.schema()).into_iter().chain([node.time.clone()]).collect();
        let (keyed, columns) = self.with_columns(&stream, &own, join.left.schema())?;
        let (key, own_time) = (columns[..own.len() - 1].to_vec(), columns[own.len() - 1]);
        let pairing = Arc::new(condition.pairing(join, [key, (width..time).collect()])?);
        let edges = [0, 1].map(|side| ([&keyed, &table][side], Routing::Key(pairing.keys[side].clone())));
        let shape =
            format!("{} as of {}", held(&condition, join, 1, &table), held(&condition, join, 0, &keyed));
        let (schema, rows) = (pairing.schema.clone(), keyed.schema.clone());
        let build = move |_| TemporalJoin::new(pairing.clone(), (&rows, own_time), versions.clone(), mode);
        let streaming = mode == RuntimeMode::Streaming;
        let recipe = OperatorSpec::new("temporal join", condition.detail(join), build)
            .with_state(
                shape,
                if streaming { StateRetention::Forever } else { StateRetention::UntilInputEnds },
            )
            .with_needs(StepNeeds::ARRIVAL_ORDER | StepNeeds::WATERMARK.only_if(streaming));
        let kept_time = column_index(&node.time, join.left.schema()).filter(|_| streaming);
        let role = |column| if kept_time == Some(column) { TimeRole::EventTime } else { TimeRole::Plain };
        let joined = self.step(&edges, recipe, schema);
        self.record(joined.step, computation);
        Ok(joined.with_roles((0..stream.columns.len()).map(role)))
    }

    /// The history beneath a versioned table, and in terms of it `exprs` and then the table's filters.
    fn history(&mut self, mut plan: &LogicalPlan, mut exprs: Vec<Expr>) -> Result<(History, Vec<Expr>)> {
        let mut keeps_one = false;
        loop {
            (plan, exprs) = beneath_projections(plan, exprs)?;
            match plan {
                LogicalPlan::Filter(filter) => {
                    keeps_one |= last_wanted(filter)? == Some(1);
                    exprs.push(filter.predicate.clone());
                    plan = &filter.input;
                }
                LogicalPlan::TableScan(scan) => return Ok((self.table_history(scan)?, exprs)),
                LogicalPlan::Window(window) if keeps_one => return self.view_history(window, exprs),
                _ => return Err(not_versioned()),
            }
        }
    }

    fn table_history(&mut self, scan: &TableScan) -> Result<History> {
        let table = table_of(scan)?;
        let time = table
            .event_time
            .as_ref()
            .filter(|_| !table.primary_key.is_empty())
            .ok_or_else(not_versioned)?
            .column;
        let mut columns = scan.projection.clone().unwrap_or_else(|| (0..table.columns.len()).collect());
        columns.extend(Some(time).filter(|time| !columns.contains(time)));
        // It is scanned without filters, by which the source might skip versions.
        let whole =
            LogicalPlanBuilder::scan(scan.table_name.clone(), scan.source.clone(), Some(columns))?.build()?;
        let LogicalPlan::TableScan(whole) = whole else { return Err(not_versioned()) };
        let column = |name: &String| Expr::Column(Column::new(Some(scan.table_name.clone()), name));
        Ok(History {
            plan: LogicalPlan::TableScan(whole.clone()),
            rows: self.scan_changes(&whole)?,
            names: whole.projected_schema.clone(),
            key: table.primary_key.iter().map(column).collect(),
            time: column(scan.source.schema().field(time).name()),
        })
    }

    /// Of a view that keeps the last row of each key, each of whose rows was once number 1.
    fn view_history(&mut self, window: &Window, exprs: Vec<Expr>) -> Result<(History, Vec<Expr>)> {
        let ranking = Ranking::of(window).filter(|ranking| ranking.numbering == RankFunction::RowNumber);
        let Ranking { partition_by: key, order_by, .. } = ranking.ok_or_else(not_versioned)?;
        let (rows, names) = (self.lower(&window.input, Requirement::ROWS)?, window.input.schema().clone());
        let time = match &order_by[..] {
            [sort] if !sort.asc && !rows.updating => sort.expr.clone(),
            _ => return Err(not_versioned()),
        };
        let number = names.fields().len();
        let one = lit(1).cast_to(window.schema.field(number).data_type(), &names)?;
        let first = |expr: Expr| match column_index(&expr, &window.schema) {
            Some(column) if column == number => Ok(Transformed::yes(one.clone())),
            _ => Ok(Transformed::no(expr)),
        };
        let exprs =
            exprs.into_iter().map(|expr| Ok(expr.transform_up(first)?.data)).collect::<Result<_>>()?;
        Ok((History { plan: LogicalPlan::clone(&window.input), rows, names, key, time }, exprs))
    }
}

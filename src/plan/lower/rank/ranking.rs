//! Recognizes a call of `ROW_NUMBER`, `RANK` or `DENSE_RANK`, and the filter that makes it a Top-N.

use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, Filter, LogicalPlan, Operator, SortExpr, Window, WindowFunctionDefinition,
};

use crate::Result;
use crate::operator::rank::{RankFunction, RankSpec};
use crate::operator::sort::TieBreak;
use crate::operator::window::TimeDomain;
use crate::plan::exprs::as_over_call;
use crate::plan::lower::describe::{explain_expr, expr_signature};
use crate::plan::lower::expression::{
    column_index, compile_sort_order, look_through_projections, node_below_projections,
};
use crate::plan::lower::schema::{append_fields, batch_field};
use crate::plan::lower::stream::PlannedStream;

/// A ranking function with its `OVER` clause.
///
/// Where a method takes a `limit`, that is the highest rank that is wanted, or `None` for all.
pub struct Ranking {
    pub function: RankFunction,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortExpr>,
}

impl Ranking {
    /// The ranking that `node` computes, if that is its only call.
    pub fn from_window(node: &Window) -> Option<Self> {
        let [expr] = &node.window_expr[..] else { return None };
        let call = as_over_call(expr)?;
        let WindowFunctionDefinition::WindowUDF(udf) = &call.fun else { return None };
        let function = match udf.name() {
            "row_number" => RankFunction::RowNumber,
            "rank" => RankFunction::Rank,
            "dense_rank" => RankFunction::DenseRank,
            _ => return None,
        };
        Some(Self { function, partition_by: call.params.partition_by, order_by: call.params.order_by })
    }

    /// `ROW_NUMBER() OVER (ORDER BY …)`, as which a sort or a limit is planned.
    pub fn row_number_by(order_by: Vec<SortExpr>) -> Self {
        Self { function: RankFunction::RowNumber, partition_by: Vec::new(), order_by }
    }

    /// How rows with equal sort keys are ordered.
    ///
    /// As in Flink, the last row by time is the last to arrive, and any other tie goes to the first to arrive. Rows that
    /// have no arrival order are ordered by value.
    pub fn tie_break(
        &self,
        input: &PlannedStream,
        input_schema: &DFSchema,
        limit: Option<usize>,
    ) -> TieBreak {
        let domain_of = |key: &SortExpr| input.time_domain(&key.expr, input_schema);
        if let Some(clock) =
            self.order_by.iter().find(|key| domain_of(key) == Some(TimeDomain::ProcessingTime))
        {
            return if clock.asc { TieBreak::FirstToArrive } else { TieBreak::LastToArrive };
        }
        if !input.ordered {
            return TieBreak::ByValue;
        }
        let keeps_last_by_time =
            limit == Some(1) && matches!(&self.order_by[..], [key] if !key.asc && domain_of(key).is_some());
        if keeps_last_by_time { TieBreak::LastToArrive } else { TieBreak::FirstToArrive }
    }

    /// The kind of time that the order starts with, if that is an ascending time attribute of an append-only stream.
    /// Such rows can be put in order as time passes.
    pub fn ascending_time_domain(
        &self,
        input: &PlannedStream,
        input_schema: &DFSchema,
    ) -> Option<TimeDomain> {
        let first_key = self.order_by.first()?;
        if !first_key.asc || input.updating {
            return None;
        }
        input.time_domain(&first_key.expr, input_schema).filter(|domain| *domain != TimeDomain::EndOfInput)
    }

    /// Compiles the ranking for an input whose partition keys are in `partition_columns`.
    pub fn compile(
        &self,
        input_schema: &DFSchema,
        partition_columns: Vec<usize>,
        tie_break: TieBreak,
        limit: Option<usize>,
        output_schema: SchemaRef,
    ) -> Result<RankSpec> {
        Ok(RankSpec {
            partition_by: partition_columns,
            order: compile_sort_order(&self.order_by, input_schema, tie_break)?,
            function: self.function,
            limit: limit.unwrap_or(usize::MAX),
            schema: output_schema,
        })
    }

    /// Describes the ranking for `EXPLAIN`.
    pub fn detail(&self, limit: Option<usize>) -> String {
        self.describe(limit, explain_expr)
    }

    /// Describes the ranking for the signature of a step's state.
    pub fn signature(&self, limit: Option<usize>) -> String {
        self.describe(limit, expr_signature)
    }

    fn describe(&self, limit: Option<usize>, format_expr: fn(&Expr) -> String) -> String {
        let format_sort_key = |key: &SortExpr| {
            let direction = if key.asc { "" } else { " DESC" };
            format!("{}{direction}", format_expr(&key.expr))
        };
        let order_by = self.order_by.iter().map(format_sort_key).collect::<Vec<_>>().join(", ");
        let partition_by = self.partition_by.iter().map(format_expr).collect::<Vec<_>>().join(", ");
        let ranks = limit.map_or("all".into(), |limit| format!("first {limit}"));
        let ties = if self.function == RankFunction::RowNumber { "" } else { " with ties" };
        format!("{ranks}{ties} by [{order_by}] for each [{partition_by}]")
    }
}

/// `schema`, followed by a column for the rank.
pub fn append_rank_field(schema: &Schema) -> SchemaRef {
    append_fields(schema, [batch_field("rank", DataType::UInt64)])
}

/// The highest rank that `filter` lets through, if only projections stand between it and a rank, and it bounds that rank.
pub fn rank_limit_of_filter(filter: &Filter) -> Result<Option<usize>> {
    let LogicalPlan::Window(window) = node_below_projections(&filter.input)? else { return Ok(None) };
    let (_, predicates) = look_through_projections(&filter.input, vec![filter.predicate.clone()])?;
    let terms = split_conjunction(&predicates[0]);
    Ok(terms.into_iter().filter_map(|term| rank_limit_of_term(term, window)).min())
}

/// The highest rank that meets `term`, if `term` compares the first column that `window` adds with a number.
fn rank_limit_of_term(term: &Expr, window: &Window) -> Option<usize> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = term else { return None };
    let rank_column = window.input.schema().fields().len();
    let is_rank = |expr: &Expr| column_index(without_casts(expr), &window.schema) == Some(rank_column);
    if is_rank(left) {
        highest_rank_meeting(*op, right)
    } else if is_rank(right) {
        highest_rank_meeting(op.swap()?, left)
    } else {
        None
    }
}

/// The highest rank for which `rank op bound` can hold.
fn highest_rank_meeting(op: Operator, bound: &Expr) -> Option<usize> {
    let bound: f64 = bound.as_literal()?.cast_to(&DataType::Float64).ok()?.try_into().ok()?;
    if bound.is_nan() {
        return None;
    }
    match op {
        Operator::Eq | Operator::LtEq => Some(bound.floor() as usize),
        Operator::Lt => Some((bound.ceil() - 1.0) as usize),
        _ => None,
    }
}

fn without_casts(expr: &Expr) -> &Expr {
    if let Expr::Cast(cast) = expr { without_casts(&cast.expr) } else { expr }
}

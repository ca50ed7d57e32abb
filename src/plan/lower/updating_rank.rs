//! Top-N, deduplication and order in streams that no window bounds.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{self as logical, BinaryExpr, Expr, LogicalPlan, Operator, SortExpr};
use datafusion::physical_expr::expressions::lit;

use super::computation::over_input;
use super::expression::{beneath_projections, column, column_index, listed, outline, stored};
use super::order::order;
use super::rank::{Ranking, last_wanted};
use super::stream::{ColumnProperties, PlannedStream, TimeRole, batch_schema, extended};
use super::updating::{identity, keyed, lifetime};
use super::{Lowering, Requirement};
use crate::operator::event_time::temporal_sort::{DueTime, TemporalSort};
use crate::operator::project::{FilterOperator, ProjectOperator};
use crate::operator::rank::dedup::DedupKeepFirst;
use crate::operator::rank::top_n::TopN;
use crate::operator::rank::{RankFunction, RankSpec};
use crate::operator::sort::TieBreak;
use crate::operator::window::{TimeDomain, WindowEvaluator};
use crate::plan::fingerprint::ComputationInput;
use crate::plan::{OperatorSpec, Routing, StateRetention, StepNeeds};
use crate::{Error, Result};

/// Which ranks a Top-N gives, and in what form.
struct Shown {
    offset: usize,
    top: Option<usize>,
    numbered: bool,
    /// The input's columns, then the rank.
    schema: SchemaRef,
}

/// The time attribute that an order starts with, if it ascends.
fn ascending_time(by: &[SortExpr], input: &PlannedStream, names: &DFSchema) -> Option<TimeDomain> {
    let first = by.first().filter(|sort| sort.asc && !input.updating)?;
    input.meaning(&first.expr, names).role.domain().filter(|domain| *domain != TimeDomain::EndOfInput)
}

impl Lowering<'_> {
    pub(super) fn updating_rank(
        &mut self,
        node: &logical::Window,
        ranking: &Ranking,
        top: Option<usize>,
        input: PlannedStream,
    ) -> Result<PlannedStream> {
        let (names, schema) = (node.input.schema(), batch_schema(&node.schema));
        let time = ascending_time(&ranking.order_by, &input, names);
        match (time.filter(|_| ranking.numbering == RankFunction::RowNumber), top) {
            (Some(domain), Some(1)) if ranking.order_by.len() == 1 => {
                self.keep_first(ranking, domain, &input, names, schema)
            }
            (Some(_), None) => self.over_frames(node, input),
            _ => self.top(ranking, &input, names, Shown { offset: 0, top, numbered: true, schema }),
        }
    }

    /// A projection of a Top-N that leaves the rank out. It need not hear of rows that only move.
    pub(super) fn unnumbered_top(&mut self, node: &logical::Projection) -> Result<Option<PlannedStream>> {
        let (LogicalPlan::Filter(filter), mut exprs) = beneath_projections(&node.input, node.expr.clone())?
        else {
            return Ok(None);
        };
        exprs.push(filter.predicate.clone());
        let (LogicalPlan::Window(window), mut exprs) = beneath_projections(&filter.input, exprs)? else {
            return Ok(None);
        };
        let (Some(ranking), top @ Some(2..), Some(predicate)) =
            (Ranking::of(window), last_wanted(filter)?, exprs.pop())
        else {
            return Ok(None);
        };
        let rank = Some(window.input.schema().fields().len());
        let reads_rank = |expr: &Expr| {
            expr.column_refs().iter().any(|read| window.schema.maybe_index_of_column(read) == rank)
        };
        let is_rank = |expr: &Expr| {
            column_index(if let Expr::Cast(cast) = expr { &cast.expr } else { expr }, &window.schema) == rank
        };
        let is_upper_bound = |term: &Expr| {
            matches!(term, Expr::BinaryExpr(BinaryExpr { left, op: Operator::Lt | Operator::LtEq, right })
                if is_rank(left) && right.as_literal().is_some_and(|bound| !bound.is_null()))
        };
        let only_bounds_rank =
            split_conjunction(&predicate).into_iter().all(|term| !reads_rank(term) || is_upper_bound(term));
        // Ranks within windows, and all those of batch mode, only append.
        if exprs.iter().any(reads_rank) || !only_bounds_rank || !self.over(window, top)?.updating {
            return Ok(None);
        }
        let (input, schema) = (self.lower(&window.input, Requirement::ROWS)?, batch_schema(&window.schema));
        let shown = Shown { offset: 0, top, numbered: false, schema: schema.clone() };
        let leaders = self.top(&ranking, &input, window.input.schema(), shown)?;
        self.record(leaders.step, over_input(window));
        let recipe = OperatorSpec::from_prototype(
            "filter",
            listed([&predicate]),
            FilterOperator(super::expression::predicate(&predicate, &window.schema)?),
        );
        let kept = self.chain(&leaders, recipe, schema);
        self.project(&kept, &exprs, &window.schema, batch_schema(&node.schema)).map(Some)
    }

    fn top(
        &mut self,
        ranking: &Ranking,
        input: &PlannedStream,
        names: &DFSchema,
        shown: Shown,
    ) -> Result<PlannedStream> {
        let Shown { offset, top, numbered, schema } = shown;
        let by_clock = |sort: &SortExpr| {
            input.meaning(&sort.expr, names).role.domain() == Some(TimeDomain::ProcessingTime)
        };
        if input.updating && ranking.order_by.iter().any(by_clock) {
            return Err(Error::unsupported("an order by processing time on an updating result").near("ORDER"));
        }
        // Only rows that append are deduplicated, where a tie goes to the last to arrive.
        let ties = ranking.ties(input, names, top.filter(|_| !input.updating));
        let (mut rows, partition) = self.with_columns(input, &ranking.partition_by, names)?;
        let rank = RankSpec {
            partition_by: partition.clone(),
            order: order(&ranking.order_by, names, ties)?,
            function: ranking.numbering,
            limit: top.unwrap_or(usize::MAX),
            schema: schema.clone(),
        };
        let skipping = if offset > 0 { format!(", after the first {offset}") } else { String::new() };
        let detail = ranking.describe(top, |exprs| listed(exprs)) + &skipping;
        let shape = format!(
            "{}{skipping}{} over {} keeping {}",
            ranking.describe(top, |exprs| outline(exprs)),
            if numbered { "" } else { ", unnumbered," },
            if input.updating { "a changelog" } else { "rows that append" },
            stored(&rows.schema)
        );
        let prunes = !input.updating && top.is_some();
        if prunes {
            rows = self.chain(
                &rows,
                OperatorSpec::from_prototype("prune", &detail, rank.clone()),
                rows.schema.clone(),
            );
        }
        let is_bounded = prunes && partition.is_empty() && ranking.numbering == RankFunction::RowNumber;
        let (ttl, identity) =
            (self.settings.state_ttl.filter(|_| !is_bounded), input.updating.then(|| identity(&rows)));
        let recipe = keyed(
            "updating rank",
            detail,
            TopN { rank, offset, emits_rank: numbered, input_schema: rows.schema.clone(), identity, ttl },
        )
        .with_state(shape, if is_bounded { StateRetention::Bounded } else { lifetime(ttl) })
        .with_needs(StepNeeds::ARRIVAL_ORDER.only_if(input.updating || ties != TieBreak::ByValue));
        Ok(PlannedStream { updating: true, ..self.step(&[(&rows, Routing::Key(partition))], recipe, schema) })
    }

    /// The first row of a key is final as soon as it is known to be the first.
    fn keep_first(
        &mut self,
        ranking: &Ranking,
        domain: TimeDomain,
        input: &PlannedStream,
        names: &DFSchema,
        schema: SchemaRef,
    ) -> Result<PlannedStream> {
        let exprs: Vec<Expr> =
            ranking.partition_by.iter().chain([&ranking.order_by[0].expr]).cloned().collect();
        let (mut rows, columns) = self.with_columns(input, &exprs, names)?;
        let (key, time) = (columns[..exprs.len() - 1].to_vec(), columns[exprs.len() - 1]);
        let (mut routing, ties) = (Routing::Key(key.clone()), ranking.ties(input, names, Some(1)));
        let (detail, shape) =
            (ranking.describe(Some(1), |e| listed(e)), ranking.describe(Some(1), |e| outline(e)));
        if domain == TimeDomain::EventTime {
            let ranked = extended(&rows.schema, [("rank".into(), DataType::UInt64)]);
            let (order, numbering) = (order(&ranking.order_by, names, ties)?, RankFunction::RowNumber);
            let rank = RankSpec {
                partition_by: key.clone(),
                order,
                function: numbering,
                limit: 1,
                schema: ranked.clone(),
            };
            let recipe =
                due("earliest", &detail, &rows, (&key, Some(time)), ties != TieBreak::FirstToArrive, rank)?;
            let recipe = recipe.with_state(
                format!("{shape} keeping {}", stored(&rows.schema)),
                StateRetention::UntilWatermarkPasses,
            );
            (rows, routing) = (self.step(&[(&rows, routing)], recipe, ranked), Routing::Forward);
        }
        let (kept, ttl) = (Arc::new(rows.schema.project(&key)?), self.settings.state_ttl);
        let shape = format!("{shape} keeping {}", stored(&kept));
        let recipe = keyed("keep first", detail, DedupKeepFirst { key, key_schema: kept, ttl })
            .with_state(shape, lifetime(ttl))
            .with_needs(StepNeeds::ARRIVAL_ORDER.only_if(ties != TieBreak::ByValue));
        let firsts = self.step(&[(&rows, routing)], recipe, rows.schema.clone());
        let list = (0..input.columns.len()).map(column).chain([lit(1_u64)]).collect();
        let recipe = OperatorSpec::from_prototype(
            "project",
            "the rank 1",
            ProjectOperator { projections: vec![list], schema: schema.clone() },
        );
        Ok(self
            .chain(&firsts, recipe, schema)
            .with_roles(once_due(input, Some(time).filter(|_| domain == TimeDomain::EventTime))))
    }

    pub(super) fn streaming_sort(
        &mut self,
        node: &logical::Sort,
        input: PlannedStream,
    ) -> Result<PlannedStream> {
        let names = node.input.schema();
        let Some(domain) = ascending_time(&node.expr, &input, names) else {
            let error = Error::unsupported(match input.updating {
                true => "in streaming mode, ORDER BY on an updating result",
                false => "in streaming mode, ORDER BY that does not start with an ascending time attribute",
            });
            return Err(error.near("ORDER").help("add a LIMIT, or run in batch mode"));
        };
        let (rows, columns) = self.with_columns(&input, std::slice::from_ref(&node.expr[0].expr), names)?;
        let ranking = unpartitioned(node.expr.clone());
        let (time, ties) =
            ((domain == TimeDomain::EventTime).then_some(columns[0]), ranking.ties(&input, names, None));
        let awaits_ties = node.expr.len() > 1 || ties != TieBreak::FirstToArrive;
        let detail = ranking.describe(None, |exprs| listed(exprs));
        let mut recipe =
            due("time sort", &detail, &rows, (&[], time), awaits_ties, order(&node.expr, names, ties)?)?;
        if time.is_some() {
            let shape = format!(
                "{} keeping {}",
                ranking.describe(None, |exprs| outline(exprs)),
                stored(&rows.schema)
            );
            recipe = recipe.with_state(shape, StateRetention::UntilWatermarkPasses);
        }
        let sorted = self.step(&[(&rows, Routing::Key(Vec::new()))], recipe, rows.schema.clone());
        let sorted = self.pick(&sorted, (0..input.columns.len()).collect(), input.schema.clone());
        Ok(PlannedStream { ordered: true, ..sorted.with_roles(once_due(&input, Some(columns[0]))) })
    }

    /// `None` if the limit stands on rows that only append, and takes them as they come.
    pub(super) fn updating_limit(
        &mut self,
        node: &logical::Limit,
        offset: usize,
        top: Option<usize>,
    ) -> Result<Option<PlannedStream>> {
        let columns = node.input.schema().iter().map(Expr::from).collect::<Vec<_>>();
        let (plan, by, exprs) = match beneath_projections(&node.input, columns.clone())? {
            (LogicalPlan::Sort(sort), exprs) => (&sort.input, sort.expr.clone(), exprs),
            _ => (&node.input, Vec::new(), columns),
        };
        let (input, names) = (self.lower(plan, Requirement::ROWS)?, plan.schema());
        if !input.updating && (by.is_empty() || top.is_none() && ascending_time(&by, &input, names).is_some())
        {
            return Ok(None);
        }
        let schema = extended(&input.schema, [("rank".into(), DataType::UInt64)]);
        let leaders = self.top(
            &unpartitioned(by.clone()),
            &input,
            names,
            Shown { offset, top, numbered: false, schema },
        )?;
        self.record(leaders.step, ComputationInput { order: by, ..ComputationInput::stored(plan) });
        self.project(&leaders, &exprs, names, batch_schema(node.input.schema())).map(Some)
    }
}

fn unpartitioned(order_by: Vec<SortExpr>) -> Ranking {
    Ranking { numbering: RankFunction::RowNumber, partition_by: Vec::new(), order_by }
}

/// A step that gets `rows` by `key`, and hands them to `closing` once the event time in `time` is due.
pub(super) fn due(
    kind: &'static str,
    detail: &str,
    rows: &PlannedStream,
    (key, time): (&[usize], Option<usize>),
    awaits_ties: bool,
    closing: impl WindowEvaluator + Clone + Sync + 'static,
) -> Result<OperatorSpec> {
    let timer = |column: usize| match rows.schema.field(column).data_type() {
        DataType::Timestamp(unit, _) => Ok(DueTime { column, unit: *unit, waits_for_ties: awaits_ties }),
        other => Err(Error::internal(format!("an event time is {other}"))),
    };
    let (timer, schema, key) = (time.map(timer).transpose()?, rows.schema.clone(), key.to_vec());
    let recipe = OperatorSpec::new(kind, detail, move |_| {
        Ok(TemporalSort::new(schema.clone(), key.clone(), timer, closing.clone()))
    });
    Ok(recipe.with_needs(
        StepNeeds::WATERMARK.only_if(timer.is_some()) | StepNeeds::ARRIVAL_ORDER.only_if(rows.ordered),
    ))
}

/// The roles of rows that waited for the time in this column, with which no other time keeps up.
fn once_due(input: &PlannedStream, time: Option<usize>) -> impl Iterator<Item = TimeRole> {
    let role = move |(at, meaning): (usize, &ColumnProperties)| match time {
        Some(time) if time != at => TimeRole::Plain,
        _ => meaning.role.as_time(),
    };
    input.columns.iter().enumerate().map(role)
}

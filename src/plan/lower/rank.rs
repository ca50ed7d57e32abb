//! Top-N and deduplication within windows, or in batch mode over the whole input.

use datafusion::common::DFSchema;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    self as logical, BinaryExpr, Expr, LogicalPlan, Operator, SortExpr, WindowFunctionDefinition,
};

use super::expression::{beneath_projections, column_index, listed, outline, stored};
use super::order::order;
use super::stream::{PlannedStream, TimeRole, batch_schema, holding, window_among};
use super::{Lowering, Requirement};
use crate::Result;
use crate::operator::rank::{RankFunction, RankSpec};
use crate::operator::sort::TieBreak;
use crate::operator::window::{TagLayout, TimeDomain, WindowBound, WindowInput, WindowOperator};
use crate::plan::{OperatorSpec, Routing, StepNeeds};
use crate::settings::RuntimeMode;

/// A lone `ROW_NUMBER`, `RANK` or `DENSE_RANK`.
pub struct Ranking {
    pub numbering: RankFunction,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortExpr>,
}

impl Ranking {
    pub fn of(node: &logical::Window) -> Option<Self> {
        let [call] = &node.window_expr[..] else { return None };
        let Expr::WindowFunction(call) = call.clone().unalias_nested().data else { return None };
        let WindowFunctionDefinition::WindowUDF(function) = &call.fun else { return None };
        let numbering = match function.name() {
            "row_number" => RankFunction::RowNumber,
            "rank" => RankFunction::Rank,
            "dense_rank" => RankFunction::DenseRank,
            _ => return None,
        };
        Some(Self { numbering, partition_by: call.params.partition_by, order_by: call.params.order_by })
    }

    /// As in Flink, the last row by time is the last to arrive, and any other tie goes to the first.
    pub fn ties(&self, input: &PlannedStream, names: &DFSchema, top: Option<usize>) -> TieBreak {
        let domain = |sort: &SortExpr| input.meaning(&sort.expr, names).role.domain();
        let by_clock = self.order_by.iter().find(|sort| domain(sort) == Some(TimeDomain::ProcessingTime));
        match (&self.order_by[..], by_clock) {
            (_, Some(sort)) if sort.asc => TieBreak::FirstToArrive,
            (_, Some(_)) => TieBreak::LastToArrive,
            _ if !input.ordered => TieBreak::ByValue,
            ([sort], _) if !sort.asc && top == Some(1) && domain(sort).is_some() => TieBreak::LastToArrive,
            _ => TieBreak::FirstToArrive,
        }
    }

    pub fn describe(&self, top: Option<usize>, words: fn(Vec<&Expr>) -> String) -> String {
        let sort =
            |sort: &SortExpr| format!("{}{}", words(vec![&sort.expr]), if sort.asc { "" } else { " DESC" });
        let order = self.order_by.iter().map(sort).collect::<Vec<_>>().join(", ");
        let top = top.map_or("all".into(), |top| format!("first {top}"));
        let ties = if self.numbering == RankFunction::RowNumber { "" } else { " with ties" };
        format!("{top}{ties} by [{order}] for each [{}]", words(self.partition_by.iter().collect()))
    }
}

/// The last rank that a filter lets through, if it stands on a rank and bounds it.
pub fn last_wanted(filter: &logical::Filter) -> Result<Option<usize>> {
    let (LogicalPlan::Window(node), predicate) =
        beneath_projections(&filter.input, vec![filter.predicate.clone()])?
    else {
        return Ok(None);
    };
    fn uncast(expr: &Expr) -> &Expr {
        if let Expr::Cast(cast) = expr { uncast(&cast.expr) } else { expr }
    }
    let is_rank =
        |expr: &Expr| column_index(uncast(expr), &node.schema) == Some(node.input.schema().fields().len());
    let number = |expr: &Expr| {
        Some(expr.as_literal()?.cast_to(&arrow::datatypes::DataType::Float64).ok()?.try_into().ok()?)
            .filter(|n: &f64| !n.is_nan())
    };
    let bound = |term: &Expr| {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = term else { return None };
        let (op, number) = if is_rank(left) {
            (*op, number(right)?)
        } else {
            (op.swap()?, number(left).filter(|_| is_rank(right))?)
        };
        match op {
            Operator::Eq | Operator::LtEq => Some(number.floor() as usize),
            Operator::Lt => Some((number.ceil() - 1.0) as usize),
            _ => None,
        }
    };
    Ok(split_conjunction(&predicate[0]).into_iter().filter_map(bound).min())
}

impl Lowering<'_> {
    pub(super) fn over(&mut self, node: &logical::Window, top: Option<usize>) -> Result<PlannedStream> {
        let (plain, names) = (self.lower(&node.input, Requirement::ROWS)?, node.input.schema());
        let Some(ranking) = Ranking::of(node) else { return self.over_frames(node, plain) };
        if let Some(stream) = self.policy_rank(node, &ranking, top, &plain)? {
            return Ok(stream);
        }
        let roles: Vec<TimeRole> =
            ranking.partition_by.iter().map(|key| plain.meaning(key, names).role).collect();
        let window = window_among(&roles);
        let input = match &window {
            None if self.mode == RuntimeMode::Streaming => {
                return self.updating_rank(node, &ranking, top, plain);
            }
            None => plain,
            // Slices would lose the arrival order within a window, which settles ties.
            Some((windows, _)) => {
                let computed = ranking.partition_by.iter().filter(|key| column_index(key, names).is_none());
                let reads = computed
                    .chain(ranking.order_by.iter().map(|sort| &sort.expr))
                    .any(|e| plain.reads_bounds(e, names));
                self.lower(
                    &node.input,
                    Requirement::to_close(
                        !reads && TagLayout::for_slices(windows.kind) == TagLayout::WindowEnd,
                    ),
                )?
            }
        };
        let ordered = input.ordered
            || window.is_some()
                && self.keeps_order_within_sessions(&node.input, ranking.partition_by.clone())?;
        let ties = ranking.ties(&PlannedStream { ordered, ..input.clone() }, names, top);
        let (keyed, partition) = self.with_columns(&input, &ranking.partition_by, names)?;
        let side = match &window {
            None => WindowInput::global(partition.clone()),
            Some((windows, end)) => {
                let is_other = |key: &usize| {
                    [WindowBound::Start, WindowBound::End, WindowBound::Time]
                        .iter()
                        .all(|b| roles[*key].always(*b).is_none())
                };
                let others: Vec<usize> =
                    (0..roles.len()).filter(is_other).map(|key| partition[key]).collect();
                keyed.side(
                    windows,
                    partition[*end],
                    if others.is_empty() { vec![partition[*end]] } else { others },
                )
            }
        };
        let rank = RankSpec {
            partition_by: partition,
            order: order(&ranking.order_by, names, ties)?,
            function: ranking.numbering,
            limit: top.unwrap_or(usize::MAX),
            schema: batch_schema(&node.schema),
        };
        let over = window.as_ref().map_or("the whole input".into(), |(windows, _)| windows.to_string());
        let shape = format!(
            "{} over {over} keeping {}",
            ranking.describe(top, |e| outline(e)),
            stored(&keyed.schema)
        );
        let ranked = self.rank(&keyed, rank, side, ranking.describe(top, |e| listed(e)), shape);
        Ok(if window.is_some() {
            ranked.with_roles(input.columns.iter().map(|m| m.role.once_closed()))
        } else {
            ranked
        })
    }

    /// Prunes before the exchange, and ranks after it.
    pub(super) fn rank(
        &mut self,
        input: &PlannedStream,
        rank: RankSpec,
        side: WindowInput,
        detail: String,
        shape: String,
    ) -> PlannedStream {
        let pruned = match rank.limit {
            usize::MAX => input.clone(),
            _ => self.chain(
                input,
                OperatorSpec::from_prototype("prune", &detail, rank.clone()),
                input.schema.clone(),
            ),
        };
        let (needs, lifetime) = holding(side.windows.as_ref().map(|(windows, _)| windows.as_ref()));
        let needs = needs | StepNeeds::ARRIVAL_ORDER.only_if(rank.order.tie_break != TieBreak::ByValue);
        let kind = if side.windows.is_some() { "window rank" } else { "rank" };
        let (routing, schema) = (Routing::Key(side.key.clone()), rank.schema.clone());
        let recipe = OperatorSpec::new(kind, detail, move |_| {
            Ok(WindowOperator::new(std::slice::from_ref(&side), rank.clone()))
        });
        self.step(&[(&pruned, routing)], recipe.with_state(shape, lifetime).with_needs(needs), schema)
    }
}

//! `ORDER BY` in batch mode, and `LIMIT`.

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{self as logical, FetchType, LogicalPlan, SkipType, SortExpr};

use super::computation::sort_input;
use super::expression::{formula, stored};
use super::rank::Ranking;
use super::stream::{PlannedStream, extended};
use super::{Lowering, Requirement};
use crate::operator::limit::LimitOperator;
use crate::operator::rank::{RankFunction, RankSpec};
use crate::operator::sort::{SortOrder, TieBreak};
use crate::operator::window::{WindowInput, WindowOperator};
use crate::plan::{OperatorSpec, Routing, StateRetention, StepNeeds};
use crate::settings::RuntimeMode;
use crate::{Error, Result};

pub fn order(by: &[SortExpr], names: &DFSchema, ties: TieBreak) -> Result<SortOrder> {
    let key =
        |sort: &SortExpr| Ok((formula(&sort.expr, names)?, SortOptions::new(!sort.asc, sort.nulls_first)));
    Ok(SortOrder { keys: by.iter().map(key).collect::<Result<_>>()?, tie_break: ties })
}

impl Lowering<'_> {
    /// In batch mode only the first `top` rows are kept, if that is all that is wanted.
    pub(super) fn sort(&mut self, node: &logical::Sort, top: Option<usize>) -> Result<PlannedStream> {
        let input = self.lower(&node.input, Requirement::ROWS)?;
        if self.mode == RuntimeMode::Streaming {
            return self.streaming_sort(node, input);
        }
        let order = order(
            &node.expr,
            node.input.schema(),
            if input.ordered { TieBreak::FirstToArrive } else { TieBreak::ByValue },
        )?;
        let ranking = Ranking {
            numbering: RankFunction::RowNumber,
            partition_by: Vec::new(),
            order_by: node.expr.clone(),
        };
        let detail = ranking.describe(top, |exprs| super::expression::listed(exprs));
        let shape = format!(
            "{} keeping {}",
            ranking.describe(top, |exprs| super::expression::outline(exprs)),
            stored(&input.schema)
        );
        let first_step = self.drafts.len();
        let sorted = match top {
            Some(limit) => {
                let schema = extended(&input.schema, [("rank".into(), DataType::UInt64)]);
                let rank =
                    RankSpec { partition_by: Vec::new(), order, function: ranking.numbering, limit, schema };
                let ranked = self.rank(&input, rank, WindowInput::global(Vec::new()), detail, shape);
                self.pick(&ranked, (0..input.columns.len()).collect(), input.schema.clone())
            }
            None => {
                let recipe = OperatorSpec::new("sort", detail, move |_| {
                    Ok(WindowOperator::new(&[WindowInput::global(Vec::new())], order.clone()))
                });
                let recipe = recipe
                    .with_state(shape, StateRetention::UntilInputEnds)
                    .with_needs(StepNeeds::ARRIVAL_ORDER.only_if(input.ordered));
                self.step(&[(&input, Routing::Key(Vec::new()))], recipe, input.schema.clone())
            }
        };
        self.record(first_step, sort_input(node));
        Ok(PlannedStream { ordered: true, ..sorted })
    }

    pub(super) fn limit(&mut self, node: &logical::Limit) -> Result<PlannedStream> {
        let (SkipType::Literal(start), FetchType::Literal(fetch)) =
            (node.get_skip_type()?, node.get_fetch_type()?)
        else {
            return Err(Error::unsupported("a LIMIT or OFFSET that is not a constant").near("LIMIT"));
        };
        let end = fetch.map(|fetch| start.saturating_add(fetch));
        let input = match (node.input.as_ref(), self.mode) {
            (LogicalPlan::Sort(sort), RuntimeMode::Batch) => self.sort(sort, end)?,
            // The projection drops the columns that were selected only to sort by.
            (LogicalPlan::Projection(shown), RuntimeMode::Batch)
                if let LogicalPlan::Sort(sort) = shown.input.as_ref() =>
            {
                let sorted = self.sort(sort, end)?;
                self.project(
                    &sorted,
                    &shown.expr,
                    shown.input.schema(),
                    super::stream::batch_schema(&shown.schema),
                )?
            }
            (_, RuntimeMode::Streaming) if let Some(stream) = self.updating_limit(node, start, end)? => {
                return Ok(stream);
            }
            _ => self.lower(&node.input, Requirement::ROWS)?,
        };
        let detail = end.map_or(format!("rows after {start}"), |end| format!("rows {} to {end}", start + 1));
        let recipe = OperatorSpec::from_prototype(
            "limit",
            detail,
            LimitOperator { start, end: end.unwrap_or(usize::MAX), seen: 0 },
        );
        let recipe = recipe
            .with_state("a count of rows".into(), StateRetention::Bounded)
            .with_needs(StepNeeds::ARRIVAL_ORDER.only_if(input.ordered));
        Ok(PlannedStream {
            ordered: input.ordered,
            ..self.step(&[(&input, Routing::Key(Vec::new()))], recipe, input.schema.clone())
        })
    }
}

//! `ORDER BY` in batch mode, and `LIMIT`.

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{self as logical, FetchType, LogicalPlan, SkipType, SortExpr};

use super::computation::sort_input;
use super::expression::{formula, stored};
use super::rank::Ranking;
use super::stream::{Stream, extended};
use super::{Lowering, Want};
use crate::operator::limit::Limit;
use crate::operator::rank::{Numbering, Rank};
use crate::operator::sort::{Order, Ties};
use crate::operator::window::{Close, Side};
use crate::plan::{Lifetime, Needs, Recipe, Routing};
use crate::settings::Mode;
use crate::{Error, Result};

pub fn order(by: &[SortExpr], names: &DFSchema, ties: Ties) -> Result<Order> {
    let key =
        |sort: &SortExpr| Ok((formula(&sort.expr, names)?, SortOptions::new(!sort.asc, sort.nulls_first)));
    Ok(Order { by: by.iter().map(key).collect::<Result<_>>()?, ties })
}

impl Lowering<'_> {
    /// In batch mode only the first `top` rows are kept, if that is all that is wanted.
    pub(super) fn sort(&mut self, node: &logical::Sort, top: Option<usize>) -> Result<Stream> {
        let input = self.lower(&node.input, Want::ROWS)?;
        if self.mode == Mode::Streaming {
            return self.streaming_sort(node, input);
        }
        let order = order(
            &node.expr,
            node.input.schema(),
            if input.ordered { Ties::FirstToArrive } else { Ties::ByValue },
        )?;
        let ranking = Ranking {
            numbering: Numbering::RowNumber,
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
                let rank = Rank { partition: Vec::new(), order, numbering: ranking.numbering, limit, schema };
                let ranked = self.rank(&input, rank, Side::whole(Vec::new()), detail, shape);
                self.pick(&ranked, (0..input.columns.len()).collect(), input.schema.clone())
            }
            None => {
                let recipe = Recipe::new("sort", detail, move |_| {
                    Ok(Close::new(&[Side::whole(Vec::new())], order.clone()))
                });
                let recipe = recipe
                    .keeping(shape, Lifetime::UntilInputEnds)
                    .needing(Needs::ARRIVAL_ORDER.only_if(input.ordered));
                self.step(&[(&input, Routing::Key(Vec::new()))], recipe, input.schema.clone())
            }
        };
        self.record(first_step, sort_input(node));
        Ok(Stream { ordered: true, ..sorted })
    }

    pub(super) fn limit(&mut self, node: &logical::Limit) -> Result<Stream> {
        let (SkipType::Literal(start), FetchType::Literal(fetch)) =
            (node.get_skip_type()?, node.get_fetch_type()?)
        else {
            return Err(Error::unsupported("a LIMIT or OFFSET that is not a constant").near("LIMIT"));
        };
        let end = fetch.map(|fetch| start.saturating_add(fetch));
        let input = match (node.input.as_ref(), self.mode) {
            (LogicalPlan::Sort(sort), Mode::Batch) => self.sort(sort, end)?,
            // The projection drops the columns that were selected only to sort by.
            (LogicalPlan::Projection(shown), Mode::Batch)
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
            (_, Mode::Streaming) if let Some(stream) = self.updating_limit(node, start, end)? => {
                return Ok(stream);
            }
            _ => self.lower(&node.input, Want::ROWS)?,
        };
        let detail = end.map_or(format!("rows after {start}"), |end| format!("rows {} to {end}", start + 1));
        let recipe = Recipe::of("limit", detail, Limit { start, end: end.unwrap_or(usize::MAX), seen: 0 });
        let recipe = recipe
            .keeping("a count of rows".into(), Lifetime::Bounded)
            .needing(Needs::ARRIVAL_ORDER.only_if(input.ordered));
        Ok(Stream {
            ordered: input.ordered,
            ..self.step(&[(&input, Routing::Key(Vec::new()))], recipe, input.schema.clone())
        })
    }
}

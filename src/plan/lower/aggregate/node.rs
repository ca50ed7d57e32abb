//! Normalizes an `Aggregate` node, and chooses the kind of aggregate that runs it.

use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, GroupingSet};

use super::Grouping;
use crate::function::aggregate_properties;
use crate::plan::exprs::as_aggregate_call;
use crate::plan::lower::context::Lowering;
use crate::plan::lower::stream::PlannedStream;
use crate::{Error, Result};

/// A `CUBE` of n keys has 2^n grouping sets.
const MAX_CUBE_KEYS: usize = 12;

impl Lowering<'_> {
    pub fn lower_aggregate(&mut self, node: &Aggregate) -> Result<PlannedStream> {
        let mut node = node.clone();
        expand_rollup_and_cube(&mut node)?;
        if self.settings.plan_version.fixes_row_order() {
            break_ties_of_ordered_calls(&mut node)?;
        }
        let input = self.lower_rows(&node.input)?;
        let grouping = Grouping::new(&node, &input)?;
        if let Some(stream) = self.try_firing_aggregate(&grouping, &input)? {
            return Ok(stream);
        }
        match &grouping.windows {
            Some(windows) if self.is_streaming() && self.settings.fires_early => {
                self.early_firing_aggregate(&grouping, windows)
            }
            Some(windows) => self.window_aggregate(&grouping, windows, &input),
            None if self.is_streaming() => self.streaming_aggregate(&grouping, input),
            None => self.batch_aggregate(&grouping, input),
        }
    }
}

/// Turns a lone `ROLLUP` or `CUBE` into its list of grouping sets. DataFusion does so only beside other keys.
fn expand_rollup_and_cube(node: &mut Aggregate) -> Result<()> {
    let sets = match &node.group_expr[..] {
        [Expr::GroupingSet(GroupingSet::Rollup(keys))] => {
            (0..=keys.len()).rev().map(|length| keys[..length].to_vec()).collect()
        }
        [Expr::GroupingSet(GroupingSet::Cube(keys))] => cube_sets(keys)?,
        _ => return Ok(()),
    };
    node.group_expr = vec![Expr::GroupingSet(GroupingSet::GroupingSets(sets))];
    Ok(())
}

/// Every subset of `keys`, beginning with all of them.
fn cube_sets(keys: &[Expr]) -> Result<Vec<Vec<Expr>>> {
    if keys.len() > MAX_CUBE_KEYS {
        return Err(
            Error::invalid(format!("CUBE has more than the limit of {MAX_CUBE_KEYS} keys")).near("CUBE")
        );
    }
    let mut sets = Vec::new();
    for omitted_mask in 0..1_usize << keys.len() {
        let kept = (0..keys.len()).filter(|position| omitted_mask & (1 << position) == 0);
        sets.push(kept.map(|position| keys[position].clone()).collect());
    }
    Ok(sets)
}

/// Adds its argument to the `ORDER BY` of each call such as `ARRAY_AGG(x ORDER BY y)`. DataFusion's merge of partial
/// states leaves ties in no fixed order. It cannot compare all nested values, so those calls stay as they are.
fn break_ties_of_ordered_calls(node: &mut Aggregate) -> Result<()> {
    for expr in &mut node.aggr_expr {
        let Some(mut call) = as_aggregate_call(expr) else { continue };
        let Some(value) = call.params.args.first().cloned() else { continue };
        let order_by = &mut call.params.order_by;
        let leaves_ties = !order_by.is_empty() && order_by.iter().all(|key| key.expr != value);
        let value_type = value.get_type(node.input.schema())?;
        let can_sort_by_value = !value_type.is_nested() && !value_type.is_null();
        if leaves_ties && can_sort_by_value && aggregate_properties(&call.func).is_order_sensitive {
            order_by.push(value.sort(true, false));
            let name = expr.schema_name().to_string();
            *expr = Expr::AggregateFunction(call).alias(name);
        }
    }
    Ok(())
}

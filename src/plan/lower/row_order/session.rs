//! The one case in which rows have an arrival order within each partition of a rank or an `OVER`, although their stream
//! as a whole is not ordered: the partitions are sessions.

use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::Result;
use crate::plan::logical::extension::as_extension;
use crate::plan::logical::window::TimeWindowNode;
use crate::plan::lower::context::Lowering;
use crate::plan::lower::expression::look_through_projections;

impl Lowering<'_> {
    /// Whether the rows of `plan` that are equal in `keys` come in arrival order because they are rows of one session.
    /// `keys` must include a window's bounds. Sessions that close together come in no fixed order.
    pub fn is_ordered_within_sessions(&mut self, plan: &LogicalPlan, keys: Vec<Expr>) -> Result<bool> {
        let (below, keys) = look_through_projections(plan, keys)?;
        if let LogicalPlan::Filter(filter) = below {
            return self.is_ordered_within_sessions(&filter.input, keys);
        }
        let Some(window) = as_extension::<TimeWindowNode>(below) else { return Ok(false) };
        let has_session_keys = window.partition_by.iter().all(|key| keys.contains(key));
        Ok(window.kind.is_session() && has_session_keys && self.lower_rows(&window.input)?.ordered)
    }
}

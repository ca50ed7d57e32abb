//! Flink's types and expressions, in the terms of DataFusion's SQL planner.

mod chain;
mod clauses;
mod interval;
mod parentheses;
mod planner;
pub mod rewrite;
mod row_comparison;
mod syntax;
mod types;

use datafusion::sql::planner::{NullOrdering, ParserOptions};

pub use chain::is_associative;
pub use planner::planners;
pub use rewrite::rewrite;
pub use syntax::{call, is_next, is_word, parse_infix, parse_prefix, take};
pub use types::{arrow_type, parse_type, type_planner};

/// Names keep their case, a literal with a point is a decimal, and null is the lowest value.
pub fn parser_options() -> ParserOptions {
    ParserOptions::new()
        .with_enable_ident_normalization(false)
        .with_parse_float_as_decimal(true)
        .with_default_null_ordering(NullOrdering::NullsMin)
        .with_collect_spans(true)
}

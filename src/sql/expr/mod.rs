//! Flink's types and expressions, on top of DataFusion's SQL planner.
//!
//! `parse` and `parse_type` read the syntax that `sqlparser` lacks. `rewrite` then prepares a syntax tree for
//! DataFusion, and `planner` applies Flink's typing rules while DataFusion plans that tree.

mod chain;
mod clauses;
mod interval;
mod marker;
mod parentheses;
mod parse;
mod parse_type;
mod planner;
mod rewrite;
mod row_comparison;
mod special_forms;
mod types;

pub use parse::{parse_is_json, parse_prefix};
pub use parse_type::parse_type;
pub use planner::{expr_planners, parser_options};
pub use rewrite::rewrite_for_planning;
pub use types::{arrow_type, type_planner};

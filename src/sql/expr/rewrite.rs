//! Prepares a syntax tree so that DataFusion's planner gives it Flink's meaning.
//!
//! On the way down, the walk expands special syntax into plain calls. On the way up, it wraps whatever needs
//! Flink's typing in a marker operator (see [`super::marker`]), and unwraps the literals again in the
//! clauses where DataFusion accepts only a bare literal.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::sql::planner::ContextProvider;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryLength, CharacterLength, DataType, ExactNumberInfo, Expr, Function, FunctionArg,
    GroupByExpr, LimitClause, NamedWindowDefinition, NamedWindowExpr, OrderByKind, Query, Select,
    TableFactor, UnaryOperator, Value, VisitMut, VisitorMut, WindowFrameBound, WindowSpec, WindowType,
};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::aggregates::expand_aggregate;
use super::chain::flatten_long_chain;
use super::clauses::{check_call_clauses, expand_named_windows, inherit_window_clauses};
use super::interval::normalize_interval;
use super::marker::{LITERAL, PARENTHESIZED, TYPED, is_marked_literal, mark, unmark_literal};
use super::parentheses::regrouped_operands;
use super::row_comparison::expand_row_comparison;
use super::special_forms::{argument_value_mut, call_arguments_mut, desugar};
use super::types::{arrow_type, time_precision};
use super::unsupported::check_syntax;
use crate::sql::ast::{
    cast, function_call, number_literal, stop_on_error, string_literal_at, take_expr, walk_result,
};
use crate::{Error, Result};

/// Rewrites `tree` just before DataFusion plans it. The result is not fit to be shown to a user.
pub fn rewrite_for_planning<T: VisitMut>(
    tree: &mut T,
    zone: &Arc<str>,
    functions: &dyn ContextProvider,
) -> Result<()> {
    walk_result(tree.visit(&mut ExprRewriter { zone, functions, named_windows: Vec::new() }))
}

/// The visitor that [`rewrite_for_planning`] walks a tree with.
struct ExprRewriter<'a> {
    /// The session time zone.
    zone: &'a Arc<str>,
    functions: &'a dyn ContextProvider,
    /// The `WINDOW` clause of each `SELECT` that the walk is inside, outermost first.
    named_windows: Vec<Vec<NamedWindowDefinition>>,
}

impl VisitorMut for ExprRewriter<'_> {
    type Break = Error;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        stop_on_error(self.expand_syntax(expr))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        for operand in regrouped_operands(expr) {
            *operand = mark(take_expr(operand), PARENTHESIZED);
        }
        stop_on_error(self.mark_for_typing(expr))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        stop_on_error(expand_named_windows(&mut select.named_window))?;
        self.named_windows.push(select.named_window.clone());
        ControlFlow::Continue(())
    }

    /// Unmarks the positions in `GROUP BY` and the frame offsets in `WINDOW`.
    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        self.named_windows.pop();
        if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
            for key in keys {
                if let Expr::BinaryOp { left, .. } = key
                    && let Expr::Value(value) = &**left
                    && matches!(value.value, Value::Number(..))
                {
                    unmark_literal(key);
                }
            }
        }
        for NamedWindowDefinition(_, window) in &mut select.named_window {
            if let NamedWindowExpr::WindowSpec(spec) = window {
                unmark_frame_offsets(spec);
            }
        }
        ControlFlow::Continue(())
    }

    /// Unmarks the positions in `ORDER BY`, and the counts in `LIMIT`, `OFFSET` and `FETCH`.
    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        if let Some(order_by) = &mut query.order_by
            && let OrderByKind::Expressions(keys) = &mut order_by.kind
        {
            for key in keys {
                unmark_literal(&mut key.expr);
            }
        }
        if let Some(clause) = &mut query.limit_clause {
            unmark_limit_clause(clause);
        }
        if let Some(fetch) = &mut query.fetch
            && let Some(quantity) = &mut fetch.quantity
        {
            unmark_literal(quantity);
        }
        ControlFlow::Continue(())
    }

    /// Unmarks the literal arguments of table functions.
    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        match table {
            TableFactor::TableFunction { expr, .. } => unmark_nested_literals(expr),
            TableFactor::Function { args, .. } => unmark_arguments(args),
            TableFactor::Table { args: Some(args), .. } => unmark_arguments(&mut args.args),
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

impl ExprRewriter<'_> {
    /// Expands the top of `expr` into what DataFusion can plan, or refuses it.
    fn expand_syntax(&self, expr: &mut Expr) -> Result<()> {
        if let Expr::Function(call) = expr {
            match expand_aggregate(call, self.functions)? {
                Some(expanded) => *expr = expanded,
                None => self.resolve_call_clauses(call)?,
            }
        }
        *expr = match expand_row_comparison(expr) {
            Some(expanded) => expanded,
            None => desugar(flatten_long_chain(take_expr(expr))),
        };
        check_syntax(expr)
    }

    /// Rejects the clauses that a function does not take, and expands a window that builds on a named one.
    fn resolve_call_clauses(&self, call: &mut Function) -> Result<()> {
        check_call_clauses(call, self.functions)?;
        if let Some(WindowType::WindowSpec(window)) = &mut call.over {
            inherit_window_clauses(window, self.named_windows.last().map_or(&[], Vec::as_slice))?;
        }
        Ok(())
    }

    /// Marks `expr` if it needs Flink's typing. Its children are already marked, and are unmarked here where
    /// DataFusion needs their own syntax.
    fn mark_for_typing(&self, expr: &mut Expr) -> Result<()> {
        match expr {
            Expr::Value(value) => match &value.value {
                // A number with an exponent is a `DOUBLE`.
                Value::Number(digits, _) if digits.contains(['e', 'E']) => {
                    let digits = string_literal_at(digits.clone(), value.span);
                    *expr = mark(cast(digits, DataType::Double(ExactNumberInfo::None)), TYPED);
                }
                Value::Number(..) | Value::SingleQuotedString(_) | Value::HexStringLiteral(_) => {
                    *expr = mark(take_expr(expr), LITERAL);
                }
                _ => {}
            },
            // The sign belongs to the literal.
            Expr::UnaryOp { op: UnaryOperator::Minus, expr: operand } if is_marked_literal(operand) => {
                unmark_literal(operand);
                *expr = mark(take_expr(expr), LITERAL);
            }
            Expr::CompoundFieldAccess { root, access_chain } => quote_field_names(root, access_chain),
            Expr::Interval(interval) => {
                unmark_literal(&mut interval.value);
                normalize_interval(interval)?;
            }
            Expr::Cast { data_type, .. } => {
                // This rejects a type that is invalid or unsupported.
                arrow_type(data_type, self.zone)?;
                let size_limit = size_limit_of(data_type);
                *expr = mark(take_expr(expr), TYPED);
                if let Some(SizeLimit { function, size }) = size_limit {
                    *expr =
                        function_call(function, Span::empty(), vec![take_expr(expr), number_literal(size)]);
                }
            }
            Expr::Function(Function { over: Some(WindowType::WindowSpec(spec)), .. }) => {
                unmark_frame_offsets(spec)
            }
            Expr::Case { .. } => *expr = mark(take_expr(expr), TYPED),
            _ => {}
        }
        Ok(())
    }
}

/// Makes strings of the field names in a path such as `a.b[1].c`. Past the column's own dotted name,
/// DataFusion reads the name of a field only from a string.
fn quote_field_names(root: &Expr, access_chain: &mut [AccessExpr]) {
    let mut in_column_name = matches!(root, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
    for access in access_chain {
        match access {
            AccessExpr::Dot(_) if in_column_name => {}
            AccessExpr::Dot(field) => {
                unmark_literal(field);
                if let Expr::Identifier(name) = field {
                    *field = string_literal_at(name.value.clone(), name.span);
                }
            }
            AccessExpr::Subscript(_) => in_column_name = false,
        }
    }
}

/// A length or precision of a SQL type that its Arrow type does not record, such as the 3 of `CHAR(3)`.
struct SizeLimit {
    /// The function that holds a value to the size.
    function: &'static str,
    size: u64,
}

fn size_limit_of(data_type: &DataType) -> Option<SizeLimit> {
    /// The precisions that are exactly one of Arrow's time units.
    const UNIT_PRECISIONS: [u64; 3] = [3, 6, 9];
    let limit = |function, size| Some(SizeLimit { function, size });
    match data_type {
        DataType::Char(None) => limit("as_char", 1),
        DataType::Char(Some(CharacterLength::IntegerLength { length, .. })) => limit("as_char", *length),
        DataType::Varchar(Some(CharacterLength::IntegerLength { length, .. })) => {
            limit("as_varchar", *length)
        }
        DataType::Binary(length) => limit("as_binary", length.unwrap_or(1)),
        DataType::Varbinary(Some(BinaryLength::IntegerLength { length })) => limit("as_varbinary", *length),
        DataType::Time(..) => limit("with_precision", time_precision(data_type)?),
        _ => match time_precision(data_type) {
            Some(precision) if !UNIT_PRECISIONS.contains(&precision) => limit("with_precision", precision),
            _ => None,
        },
    }
}

fn unmark_limit_clause(clause: &mut LimitClause) {
    match clause {
        LimitClause::LimitOffset { limit, offset, .. } => {
            if let Some(limit) = limit {
                unmark_literal(limit);
            }
            if let Some(offset) = offset {
                unmark_literal(&mut offset.value);
            }
        }
        LimitClause::OffsetCommaLimit { offset, limit } => {
            unmark_literal(offset);
            unmark_literal(limit);
        }
    }
}

fn unmark_frame_offsets(spec: &mut WindowSpec) {
    let Some(frame) = &mut spec.window_frame else { return };
    unmark_frame_bound(&mut frame.start_bound);
    if let Some(end_bound) = &mut frame.end_bound {
        unmark_frame_bound(end_bound);
    }
}

fn unmark_frame_bound(bound: &mut WindowFrameBound) {
    if let WindowFrameBound::Preceding(Some(offset)) | WindowFrameBound::Following(Some(offset)) = bound {
        unmark_literal(offset);
    }
}

fn unmark_arguments(arguments: &mut [FunctionArg]) {
    for value in arguments.iter_mut().filter_map(argument_value_mut) {
        unmark_nested_literals(value);
    }
}

/// Unmarks `expr` if it is a literal, or the literals among its arguments at any depth if it is a call.
fn unmark_nested_literals(expr: &mut Expr) {
    match expr {
        Expr::Function(call) => {
            for argument in call_arguments_mut(call) {
                unmark_nested_literals(argument);
            }
        }
        other => unmark_literal(other),
    }
}

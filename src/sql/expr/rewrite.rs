//! Prepares a syntax tree so that DataFusion's planner gives it Flink's meaning.
//!
//! That planner shows an expression to its extensions, with the schema, only as an operand of a binary
//! operator. So whatever needs Flink's typing is made the left operand of a marker operator, which
//! [`super::planner`] removes again.

use std::mem::replace;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::sql::planner::ContextProvider;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryLength, BinaryOperator, CeilFloorKind, CharacterLength, DataType, DateTimeField,
    ExactNumberInfo, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, GroupByExpr,
    LimitClause, NamedWindowDefinition, NamedWindowExpr, OrderByKind, Query, Select, Spanned, TableFactor,
    UnaryOperator, Value, VisitMut, VisitorMut, WindowFrameBound, WindowSpec, WindowType,
};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::syntax::{call, cast, is_one_of, null, text};
use super::types::precision_of;
use super::{arrow_type, chain, clauses, interval, parentheses, row_comparison};
use crate::{Error, Result};

/// Marks a literal.
pub(super) const LITERAL: &str = "AS LITERAL";
/// Marks an operand whose parentheses change the meaning.
pub(super) const PARENTHESIZED: &str = "AS PARENTHESIZED";
/// Marks any other expression.
pub(super) const TYPED: &str = "AS TYPED";

/// Call it just before planning. The result is not fit to be shown to a user.
pub fn rewrite<T: VisitMut>(tree: &mut T, zone: &Arc<str>, functions: &dyn ContextProvider) -> Result<()> {
    tree.visit(&mut Rewriter { zone, functions, windows: Vec::new() }).break_value().map_or(Ok(()), Err)
}

struct Rewriter<'a> {
    zone: &'a Arc<str>,
    functions: &'a dyn ContextProvider,
    /// The `WINDOW` clause of each `SELECT` that the walk is inside.
    windows: Vec<Vec<NamedWindowDefinition>>,
}

impl VisitorMut for Rewriter<'_> {
    type Break = Error;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if let Expr::Function(function) = expr
            && let Err(error) = self.settle_clauses(function)
        {
            return ControlFlow::Break(error);
        }
        *expr =
            row_comparison::by_fields(expr).unwrap_or_else(|| as_call(chain::shallow(replace(expr, null()))));
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        if let Err(error) = clauses::resolve_definitions(&mut select.named_window) {
            return ControlFlow::Break(error);
        }
        self.windows.push(select.named_window.clone());
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        for operand in parentheses::regrouped_operands(expr) {
            *operand = mark(replace(operand, null()), PARENTHESIZED);
        }
        match self.marked(replace(expr, null())) {
            Ok(marked) => *expr = marked,
            Err(error) => return ControlFlow::Break(error),
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        if let Some(OrderByKind::Expressions(keys)) = query.order_by.as_mut().map(|order| &mut order.kind) {
            keys.iter_mut().for_each(|key| unmark(&mut key.expr));
        }
        match &mut query.limit_clause {
            Some(LimitClause::LimitOffset { limit, offset, .. }) => {
                limit.iter_mut().chain(offset.iter_mut().map(|offset| &mut offset.value)).for_each(unmark);
            }
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => {
                [offset, limit].into_iter().for_each(unmark)
            }
            None => {}
        }
        query.fetch.iter_mut().flat_map(|fetch| &mut fetch.quantity).for_each(unmark);
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        self.windows.pop();
        if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
            let is_ordinal = |key: &Expr| {
                matches!(key, Expr::BinaryOp { left, .. }
                    if matches!(&**left, Expr::Value(value) if matches!(value.value, Value::Number(..))))
            };
            keys.iter_mut().filter(|key| is_ordinal(key)).for_each(unmark);
        }
        for window in &mut select.named_window {
            if let NamedWindowExpr::WindowSpec(spec) = &mut window.1 {
                unmark_frame(spec);
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        match table {
            TableFactor::TableFunction { expr, .. } => unmark_argument(expr),
            TableFactor::Function { args, .. } => {
                args.iter_mut().filter_map(value_of).for_each(unmark_argument)
            }
            TableFactor::Table { args: Some(args), .. } => {
                args.args.iter_mut().filter_map(value_of).for_each(unmark_argument);
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

impl Rewriter<'_> {
    /// Refuses the clauses that a function does not take, and spells out a window that builds on a named one.
    fn settle_clauses(&self, function: &mut Function) -> Result<()> {
        clauses::check(function, self.functions)?;
        match &mut function.over {
            Some(WindowType::WindowSpec(window)) => {
                clauses::inherit(window, self.windows.last().map_or(&[], Vec::as_slice))
            }
            _ => Ok(()),
        }
    }

    fn marked(&self, mut expr: Expr) -> Result<Expr> {
        match &mut expr {
            Expr::Value(value) => Ok(match &value.value {
                Value::Number(digits, _) if digits.contains(['e', 'E']) => {
                    let digits = Value::SingleQuotedString(digits.clone()).with_span(value.span);
                    mark(cast(Expr::Value(digits), DataType::Double(ExactNumberInfo::None)), TYPED)
                }
                Value::Number(..) | Value::SingleQuotedString(_) | Value::HexStringLiteral(_) => {
                    mark(expr, LITERAL)
                }
                _ => expr,
            }),
            Expr::UnaryOp { op: UnaryOperator::Minus, expr: operand } if is_marked(operand, LITERAL) => {
                unmark(operand);
                Ok(mark(expr, LITERAL))
            }
            Expr::CompoundFieldAccess { root, access_chain } => {
                // Past the column's own name, DataFusion reads the name of a field only from a string.
                let named = matches!(**root, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
                for access in
                    access_chain.iter_mut().skip_while(|access| named && matches!(access, AccessExpr::Dot(_)))
                {
                    if let AccessExpr::Dot(field) = access {
                        unmark(field);
                        if let Expr::Identifier(name) = field {
                            *field = Expr::Value(
                                Value::SingleQuotedString(name.value.clone()).with_span(name.span),
                            );
                        }
                    }
                }
                Ok(expr)
            }
            Expr::Interval(literal) => {
                unmark(&mut literal.value);
                interval::simplify(literal)?;
                Ok(expr)
            }
            Expr::Cast { data_type, .. } => {
                arrow_type(data_type, self.zone)?;
                let limit = limit_of(data_type);
                let cast = mark(expr, TYPED);
                Ok(match limit {
                    Some((name, size)) => call(
                        name,
                        Span::empty(),
                        vec![cast, Expr::value(Value::Number(size.to_string(), false))],
                    ),
                    None => cast,
                })
            }
            Expr::Function(Function { over: Some(window), .. }) => {
                if let WindowType::WindowSpec(spec) = window {
                    unmark_frame(spec);
                }
                Ok(expr)
            }
            Expr::Case { .. } => Ok(mark(expr, TYPED)),
            _ => Ok(expr),
        }
    }
}

/// The function that holds a cast's result to the length or precision that Arrow's type does not record.
fn limit_of(data_type: &DataType) -> Option<(&'static str, u64)> {
    match data_type {
        DataType::Char(None) => Some(("as_char", 1)),
        DataType::Char(Some(CharacterLength::IntegerLength { length, .. })) => Some(("as_char", *length)),
        DataType::Varchar(Some(CharacterLength::IntegerLength { length, .. })) => {
            Some(("as_varchar", *length))
        }
        DataType::Binary(None) => Some(("as_binary", 1)),
        DataType::Binary(Some(length)) => Some(("as_binary", *length)),
        DataType::Varbinary(Some(BinaryLength::IntegerLength { length })) => Some(("as_varbinary", *length)),
        DataType::Time(..) => precision_of(data_type).map(|digits| ("with_precision", digits)),
        _ => precision_of(data_type)
            .filter(|digits| ![3, 6, 9].contains(digits))
            .map(|digits| ("with_precision", digits)),
    }
}

/// Turns the special forms of functions into ordinary calls and casts.
fn as_call(expr: Expr) -> Expr {
    let rounded = |name, value: Box<Expr>, field| {
        let span = value.span();
        match field {
            CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) => call(name, span, vec![*value]),
            CeilFloorKind::DateTimeField(unit) => call(name, span, vec![*value, text(unit.to_string())]),
            CeilFloorKind::Scale(scale) => call(name, span, vec![*value, Expr::value(scale)]),
        }
    };
    match expr {
        Expr::Floor { expr, field } => rounded("floor", expr, field),
        Expr::Ceil { expr, field } => rounded("ceil", expr, field),
        Expr::Extract { field, expr, .. } => {
            call("extract", expr.span(), vec![text(field.to_string()), *expr])
        }
        Expr::Position { expr, r#in } => call("locate", expr.span(), vec![*expr, *r#in]),
        Expr::Substring { expr, substring_from, substring_for, .. } => {
            let from = substring_from.map_or(Expr::value(Value::Number("1".into(), false)), |from| *from);
            call(
                "substring",
                expr.span(),
                [*expr, from].into_iter().chain(substring_for.map(|n| *n)).collect(),
            )
        }
        Expr::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
            let span = expr.span();
            let args = [expr, overlay_what, overlay_from].into_iter().chain(overlay_for);
            call("overlay", span, args.map(|arg| *arg).collect())
        }
        Expr::TypedString(mut literal) => {
            let written = literal.value.clone().into_string().unwrap_or_default();
            if let DataType::Timestamp(precision @ None, _) | DataType::Time(precision @ None, _) =
                &mut literal.data_type
            {
                let fraction = written.split_once('.').map_or("", |(_, fraction)| fraction);
                *precision = Some(fraction.bytes().take_while(u8::is_ascii_digit).count().min(9) as u64);
            }
            cast(Expr::Value(literal.value), literal.data_type)
        }
        Expr::BinaryOp { left, op, right } => {
            Expr::BinaryOp { left: Box::new(as_row(*left)), op, right: Box::new(as_row(*right)) }
        }
        Expr::IsDistinctFrom(left, right) => {
            Expr::IsDistinctFrom(Box::new(as_row(*left)), Box::new(as_row(*right)))
        }
        Expr::IsNotDistinctFrom(left, right) => {
            Expr::IsNotDistinctFrom(Box::new(as_row(*left)), Box::new(as_row(*right)))
        }
        Expr::InList { expr, list, negated } => Expr::InList {
            expr: Box::new(as_row(*expr)),
            list: list.into_iter().map(as_row).collect(),
            negated,
        },
        Expr::Function(mut function) => {
            if is_one_of(&function, &["TIMESTAMPADD", "TIMESTAMPDIFF"])
                && let Some(first) = arguments(&mut function).next()
                && let Expr::Identifier(unit) = first
            {
                *first =
                    Expr::Value(Value::SingleQuotedString(unit.value.to_uppercase()).with_span(unit.span));
            }
            clauses::respecting_nulls(function)
        }
        other => other,
    }
}

/// Only for an operand. Elsewhere a list in parentheses may be one of keys.
fn as_row(expr: Expr) -> Expr {
    if let Expr::Tuple(members) = expr { call("row", Span::empty(), members) } else { expr }
}

fn mark(expr: Expr, marker: &str) -> Expr {
    Expr::BinaryOp {
        left: Box::new(expr),
        op: BinaryOperator::Custom(marker.into()),
        right: Box::new(null()),
    }
}

fn is_marked(expr: &Expr, marker: &str) -> bool {
    matches!(expr, Expr::BinaryOp { op: BinaryOperator::Custom(op), .. } if op == marker)
}

/// Restores a literal in a place where planners read its syntax.
fn unmark(expr: &mut Expr) {
    if is_marked(expr, LITERAL)
        && let Expr::BinaryOp { left, .. } = replace(expr, null())
    {
        *expr = *left;
    }
}

fn unmark_frame(spec: &mut WindowSpec) {
    let Some(frame) = &mut spec.window_frame else { return };
    for bound in [&mut frame.start_bound].into_iter().chain(&mut frame.end_bound) {
        if let WindowFrameBound::Preceding(Some(offset)) | WindowFrameBound::Following(Some(offset)) = bound {
            unmark(offset);
        }
    }
}

fn unmark_argument(argument: &mut Expr) {
    match argument {
        Expr::Function(function) => arguments(function).for_each(unmark_argument),
        other => unmark(other),
    }
}

fn arguments(function: &mut Function) -> impl Iterator<Item = &mut Expr> {
    let args = match &mut function.args {
        FunctionArguments::List(list) => list.args.as_mut_slice(),
        _ => &mut [],
    };
    args.iter_mut().filter_map(value_of)
}

fn value_of(argument: &mut FunctionArg) -> Option<&mut Expr> {
    let (FunctionArg::Named { arg, .. } | FunctionArg::ExprNamed { arg, .. } | FunctionArg::Unnamed(arg)) =
        argument;
    match arg {
        FunctionArgExpr::Expr(expr) => Some(expr),
        _ => None,
    }
}

//! The entry points of typing, which pick the rule for the top node of an expression.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Between, BinaryExpr, Cast, Expr, Operator, TryCast};

use super::typer::ExprTyper;
use crate::Result;
use crate::function::aggregate::{check_aggregate_clauses, with_ordered_distinct_array_agg};
use crate::function::cast::{OnFailure, arrow_cast_suffices};
use crate::function::scalar::collection::SUBSCRIPT;
use crate::function::scalar::like::{rewrite_like, rewrite_similar_to};

impl ExprTyper<'_> {
    /// Types the top node of `expr` in a plan that is being built, where the columns of a union do not have their
    /// final types yet. The result has the right type, but no operand is converted.
    pub fn type_provisionally(&self, expr: Expr) -> Result<Expr> {
        match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                self.check_operand_types(self.resolve_operator(*left, op, *right)?)
            }
            Expr::Cast(Cast { expr, field }) => {
                self.type_explicit_cast(*expr, field.data_type(), OnFailure::Error)
            }
            Expr::TryCast(TryCast { expr, field }) => {
                self.type_explicit_cast(*expr, field.data_type(), OnFailure::Null)
            }
            Expr::Case(case) => self.type_case_provisionally(case),
            other => Ok(other),
        }
    }

    /// The expression for `collection[key]`, if `collection` is an array or a map rather than a row.
    pub fn subscript(&self, collection: &Expr, key: &Expr) -> Result<Option<Expr>> {
        if !matches!(self.type_of(collection)?, DataType::List(_) | DataType::Map(..)) {
            return Ok(None);
        }
        Ok(Some(SUBSCRIPT.call(vec![collection.clone(), key.clone()], self.zone)))
    }

    /// Brings the top node of `expr` to its final form, with its operands converted. Doing so again changes nothing.
    pub(in crate::function) fn type_finally(&self, expr: Expr) -> Result<Expr> {
        match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => self.type_binary(*left, op, *right),
            Expr::Between(Between { expr, negated, low, high }) => {
                let lower_bound = self.type_comparison(*expr.clone(), Operator::GtEq, *low)?;
                let upper_bound = self.type_comparison(*expr, Operator::LtEq, *high)?;
                let is_within = lower_bound.and(upper_bound);
                Ok(if negated { !is_within } else { is_within })
            }
            Expr::InList(in_list) => self.type_in_list(in_list),
            Expr::Case(case) => self.type_case(case),
            Expr::Like(like) => rewrite_like(like),
            Expr::SimilarTo(similar) => rewrite_similar_to(similar, self.zone),
            Expr::Cast(Cast { expr, field }) => self.convert(*expr, field.data_type()),
            Expr::TryCast(cast)
                if !arrow_cast_suffices(&self.type_of(&cast.expr)?, cast.field.data_type()) =>
            {
                self.type_explicit_cast(*cast.expr, cast.field.data_type(), OnFailure::Null)
            }
            Expr::ScalarFunction(_) => self.type_call(expr),
            Expr::AggregateFunction(ref call) => {
                check_aggregate_clauses(call)?;
                Ok(with_ordered_distinct_array_agg(expr))
            }
            Expr::WindowFunction(_) => Ok(with_ordered_distinct_array_agg(expr)),
            other => Ok(other),
        }
    }
}

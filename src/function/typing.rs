//! Gives one expression, whose operands already have it, Flink's type and meaning.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{
    Between, BinaryExpr, Case, Cast, Expr, ExprSchemable, Operator, TryCast, binary_expr, lit,
};

use super::aggregate::with_ordered_distinct_array_agg as in_arrival_order;
use super::builtin::Definition;
use super::cast::{Conversion, OnFailure, is_arrows, is_defined};
use super::scalar::arithmetic::{DECIMAL, REMAINDER};
use super::scalar::comparison::{NORMALIZED, needs_normalizing};
use super::scalar::conditional::WIDENED;
use super::scalar::interval::{SCALE, SHIFT};
use super::scalar::time::WITH_PRECISION;
use super::scalar::time_text::{EPOCH_SECONDS, REFORMAT};
use super::scalar::{collection, like, text};
use super::types::{common_type, exact_digits, is_text, sql_name, unify};
use crate::{Error, ErrorKind, Result};

pub struct ExprTyper<'a> {
    schema: &'a DFSchema,
    zone: &'a Arc<str>,
}

impl<'a> ExprTyper<'a> {
    pub fn new(schema: &'a DFSchema, zone: &'a Arc<str>) -> Self {
        Self { schema, zone }
    }

    /// For a plan that is being built, in which the columns of a union do not have their final types.
    /// It gives the right result type, but converts no operand.
    pub fn type_provisionally(&self, expr: Expr) -> Result<Expr> {
        match expr {
            Expr::BinaryExpr(binary) => self.operator(binary).and_then(|expr| self.applicable(expr)),
            Expr::Cast(Cast { expr, field }) => self.written_cast(*expr, field.data_type(), false),
            Expr::TryCast(TryCast { expr, field }) => self.written_cast(*expr, field.data_type(), true),
            Expr::Case(mut case) => {
                // DataFusion takes the type of the first branch for that of the whole.
                let common = self.case_type(&case)?;
                if let Some((_, first)) = case.when_then_expr.first_mut()
                    && self.type_of(first)? != common
                {
                    let example = lit(ScalarValue::try_new_null(&common)?);
                    **first = WIDENED.call(vec![std::mem::take(first), example], self.zone);
                }
                Ok(Expr::Case(case))
            }
            other => Ok(other),
        }
    }

    /// `collection[key]`, unless it is the field of a row.
    pub fn subscript(&self, collection: &Expr, key: &Expr) -> Result<Option<Expr>> {
        let is_collection = matches!(self.type_of(collection)?, DataType::List(_) | DataType::Map(..));
        Ok(is_collection.then(|| collection::ITEM.call(vec![collection.clone(), key.clone()], self.zone)))
    }

    /// The final form. Settling it again changes nothing.
    pub(super) fn settle(&self, expr: Expr) -> Result<Expr> {
        match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => self.binary(*left, op, *right),
            Expr::Between(Between { expr, negated, low, high }) => {
                let within = self.binary(*expr.clone(), Operator::GtEq, *low)?.and(self.binary(
                    *expr,
                    Operator::LtEq,
                    *high,
                )?);
                Ok(if negated { !within } else { within })
            }
            Expr::InList(InList { expr, list, negated }) => {
                let list =
                    if self.type_of(&expr)? == DataType::Float32 { self.as_floats(list)? } else { list };
                let (value, list) = self.comparable(*expr, list)?;
                Ok(value.in_list(list, negated))
            }
            Expr::Case(case) => self.case(case),
            Expr::Like(like) => like::like(like),
            Expr::SimilarTo(similar) => like::similar_to(similar, self.zone),
            Expr::Cast(Cast { expr, field }) => self.convert(*expr, field.data_type()),
            Expr::TryCast(cast) if !is_arrows(&self.type_of(&cast.expr)?, cast.field.data_type()) => {
                self.written_cast(*cast.expr, cast.field.data_type(), true)
            }
            Expr::ScalarFunction(_) => self.function(expr),
            Expr::AggregateFunction(ref call) => {
                super::aggregate::check_aggregate_clauses(call).and(Ok(in_arrival_order(expr)))
            }
            Expr::WindowFunction(_) => Ok(in_arrival_order(expr)),
            other => Ok(other),
        }
    }

    pub(super) fn type_of(&self, expr: &Expr) -> Result<DataType> {
        Ok(expr.get_type(self.schema)?)
    }

    pub(super) fn convert(&self, expr: Expr, to: &DataType) -> Result<Expr> {
        self.convert_or(OnFailure::Error, expr, to)
    }

    /// Converts an operand of a comparison to a form in which Arrow compares it as SQL does.
    pub(super) fn convert_operand(&self, expr: Expr, to: &DataType) -> Result<Expr> {
        let holds_few_years = matches!(to, DataType::Timestamp(TimeUnit::Nanosecond, _));
        let on_failure = if holds_few_years { OnFailure::Saturate } else { OnFailure::Error };
        let operand = self.convert_or(on_failure, expr, to)?;
        let is_normalized =
            Definition::called_by(&operand).is_some_and(|(definition, _)| *definition == NORMALIZED);
        if needs_normalizing(to) && !is_normalized {
            return Ok(NORMALIZED.call(vec![operand], self.zone));
        }
        Ok(operand)
    }

    fn convert_or(&self, on_failure: OnFailure, expr: Expr, to: &DataType) -> Result<Expr> {
        let from = self.type_of(&expr)?;
        match expr {
            _ if from == *to => Ok(expr),
            Expr::Literal(value, _) if is_defined(&from, to) => {
                self.folded(&value, to, Conversion { on_failure, ..Conversion::strict(self.zone) })
            }
            // A round trip through another layout of text is no cast at all.
            Expr::Cast(inner) if is_text(&from) && is_text(to) && is_text(&self.type_of(&inner.expr)?) => {
                self.convert(*inner.expr, to)
            }
            _ if is_arrows(&from, to) => Ok(Expr::Cast(Cast::new(Box::new(expr), to.clone()))),
            _ => Ok(self.conversion_of(&expr, on_failure).call(expr, to)),
        }
    }

    fn folded(&self, value: &ScalarValue, to: &DataType, conversion: Conversion) -> Result<Expr> {
        conversion.apply_to_literal(value, to).map(lit).map_err(|error| error.with_kind(ErrorKind::Invalid))
    }

    fn conversion_of(&self, value: &Expr, on_failure: OnFailure) -> Conversion {
        let precision = match Definition::called_by(value) {
            Some((definition, [_, Expr::Literal(ScalarValue::Int64(Some(digits @ 0..=9)), _)])) => {
                (definition.name == WITH_PRECISION).then_some(*digits as u8)
            }
            // A date plus hours is a TIMESTAMP(6) in Flink.
            Some((definition, [_, _, time])) if definition.name == "timestampadd" => {
                self.type_of(time).is_ok_and(|given| given == DataType::Date32).then_some(6)
            }
            _ => None,
        };
        Conversion { zone: self.zone.clone(), on_failure, precision }
    }

    fn written_cast(&self, value: Expr, to: &DataType, lenient: bool) -> Result<Expr> {
        let from = self.type_of(&value)?;
        if !is_defined(&from, to) {
            let error = Error::invalid(format!("cannot cast {} to {}", sql_name(&from), sql_name(to)));
            let error = error.near(if lenient { "TRY_CAST" } else { "CAST" });
            let between_number_and_time =
                (from.is_numeric() && to.is_temporal()) || (from.is_temporal() && to.is_numeric());
            return Err(match between_number_and_time {
                true => {
                    error.help("TO_TIMESTAMP_LTZ and UNIX_TIMESTAMP convert between times and epoch numbers")
                }
                false => error,
            });
        }
        let conversion = self.conversion_of(&value, if lenient { OnFailure::Null } else { OnFailure::Error });
        match value {
            // A BIGINT literal would be taken for a position in GROUP BY and ORDER BY.
            Expr::Literal(ref value, _) if *to != DataType::Int64 => self.folded(value, to, conversion),
            // DataFusion's own cast is no part of a name, so `AVG(CAST(i AS DOUBLE))` would be `AVG(i)`.
            _ => Ok(conversion.call(value, to)),
        }
    }

    /// Refuses, in SQL's words, an operator that does not take its operands.
    fn applicable(&self, expr: Expr) -> Result<Expr> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = &expr else { return Ok(expr) };
        let (a, b) = (self.type_of(left)?, self.type_of(right)?);
        match BinaryTypeCoercer::new(&a, op, &b).get_result_type() {
            Ok(_) => Ok(expr),
            Err(_) if is_comparison(*op) && common_type(&a, &b).is_some() => {
                self.binary(*left.clone(), *op, *right.clone())
            }
            Err(_) => {
                Err(Error::invalid(format!("cannot apply {op} to {} and {}", sql_name(&a), sql_name(&b))))
            }
        }
    }

    /// The operators that are functions, by the types of their operands.
    fn operator(&self, BinaryExpr { left, op, right }: BinaryExpr) -> Result<Expr> {
        use Operator::{Divide, Minus, Multiply, Plus, StringConcat};
        if !op.is_numerical_operators() && op != StringConcat {
            return Ok(binary_expr(*left, op, *right));
        }
        let (a, b) = (self.type_of(&left)?, self.type_of(&right)?);
        let is_span =
            |data_type: &DataType| matches!(data_type, DataType::Interval(_) | DataType::Duration(_));
        let is_time = |data_type: &DataType| data_type.is_temporal() && !is_span(data_type);
        let is_decimal =
            (a.is_decimal() || b.is_decimal()) && exact_digits(&a).and(exact_digits(&b)).is_some();
        let (left, right) = (*left, *right);
        Ok(match op {
            StringConcat if is_text(&a) || is_text(&b) => text::CONCAT.call(vec![left, right], self.zone),
            Plus if is_time(&a) && is_span(&b) => self.shift(left, right),
            Plus if is_span(&a) && is_time(&b) => self.shift(right, left),
            Minus if is_time(&a) && is_span(&b) => match right {
                Expr::Literal(span, _) => self.shift(left, lit(span.arithmetic_negate()?)),
                span => self.shift(left, -span),
            },
            Multiply if is_span(&a) && b.is_numeric() => SCALE.call(vec![left, right], self.zone),
            Multiply if a.is_numeric() && is_span(&b) => SCALE.call(vec![right, left], self.zone),
            Divide if is_span(&a) && b.is_numeric() => SCALE.call(vec![left, lit(1.0) / right], self.zone),
            _ => match DECIMAL.iter().find(|(operator, _)| is_decimal && *operator == op) {
                Some((_, definition)) => definition.call(vec![left, right], self.zone),
                None => binary_expr(left, op, right),
            },
        })
    }

    fn shift(&self, time: Expr, span: Expr) -> Expr {
        SHIFT.call(vec![time, span], self.zone)
    }

    fn binary(&self, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
        if is_comparison(op) {
            let mirrored = matches!(left, Expr::Literal(..));
            let (value, other) = if mirrored { (right, left) } else { (left, right) };
            let (value, mut others) = self.comparable(value, vec![other])?;
            let other = others.remove(0);
            return Ok(if mirrored { binary_expr(other, op, value) } else { binary_expr(value, op, other) });
        }
        let (left, right) = match self.operator(BinaryExpr::new(Box::new(left), op, Box::new(right)))? {
            Expr::BinaryExpr(BinaryExpr { left, right, .. }) if op.is_numerical_operators() => {
                (*left, *right)
            }
            function => return Ok(function),
        };
        let (a, b) = (self.type_of(&left)?, self.type_of(&right)?);
        let Some(common) = common_type(&a, &b).filter(|common| common.is_numeric() || common.is_temporal())
        else {
            return Ok(binary_expr(left, op, right));
        };
        let (left, right) = (self.convert(left, &common)?, self.convert(right, &common)?);
        if op == Operator::Modulo
            && matches!((&common, &right), (DataType::Int32 | DataType::Int64, Expr::Literal(..)))
        {
            return Ok(REMAINDER.call(vec![left, right], self.zone));
        }
        // A null operand may only now have become a decimal.
        self.operator(BinaryExpr::new(Box::new(left), op, Box::new(right)))
    }

    /// Brings a value and what it is compared with to one type: the value's own, wherever that loses nothing.
    fn comparable(&self, value: Expr, others: Vec<Expr>) -> Result<(Expr, Vec<Expr>)> {
        let own = self.type_of(&value)?;
        let others: Vec<_> = others.into_iter().map(|other| self.narrowed(other, &own)).collect();
        let scale_of = |data_type: &DataType| exact_digits(data_type).map(|(_, scale)| scale);
        let (mut scale, mut common) = (scale_of(&own), own);
        for other in &others {
            let other = self.type_of(other)?;
            common = match common_type(&common, &other) {
                Some(common) => common,
                None if is_text(&other) && is_defined(&other, &common) => read_as(common),
                None if is_text(&common) && is_defined(&common, &other) => read_as(other.clone()),
                None => return Ok((value, others)),
            };
            scale = scale.max(scale_of(&other));
        }
        // What 38 digits cannot hold is left to DataFusion's wider decimals.
        if common.is_decimal() && scale > scale_of(&common) {
            return Ok((value, others));
        }
        let others =
            others.into_iter().map(|other| self.convert_operand(other, &common)).collect::<Result<_>>()?;
        Ok((self.convert_operand(value, &common)?, others))
    }

    /// Rounds the number literals of a `FLOAT`'s `IN` list to `FLOAT`. With `=`, Flink widens both sides instead.
    fn as_floats(&self, list: Vec<Expr>) -> Result<Vec<Expr>> {
        let as_float = |item: Expr| match item.as_literal() {
            Some(value) if value.data_type().is_numeric() => self.convert(item, &DataType::Float32),
            _ => Ok(item),
        };
        list.into_iter().map(as_float).collect()
    }

    fn narrowed(&self, expr: Expr, to: &DataType) -> Expr {
        let Expr::Literal(value, _) = &expr else { return expr };
        let from = value.data_type();
        let alike = exact_digits(&from).and(exact_digits(to)).is_some()
            || matches!((&from, to), (DataType::Timestamp(_, a), DataType::Timestamp(_, b)) if a == b);
        let narrow = value
            .cast_to(to)
            .ok()
            .filter(|narrow| alike && narrow.cast_to(&from).is_ok_and(|back| back == *value));
        narrow.map_or(expr, lit)
    }

    fn case_type(&self, case: &Case) -> Result<DataType> {
        let branches = case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr);
        unify("CASE", &branches.map(|branch| self.type_of(branch)).collect::<Result<Vec<_>>>()?)
    }

    fn case(&self, case: Case) -> Result<Expr> {
        let common = self.case_type(&case)?;
        let branch = |branch: Expr| self.convert(branch, &common).map(Box::new);
        let (mut whens, thens): (Vec<_>, Vec<_>) =
            case.when_then_expr.into_iter().map(|(when, then)| (*when, *then)).unzip();
        let mut operand = None;
        if let Some(value) = case.expr {
            let (value, others) = self.comparable(*value, whens)?;
            (operand, whens) = (Some(Box::new(value)), others);
        }
        let pairs = whens.into_iter().zip(thens).map(|(when, then)| Ok((Box::new(when), branch(then)?)));
        let otherwise = case.else_expr.map(|otherwise| branch(*otherwise)).transpose()?;
        Ok(Expr::Case(Case::new(operand, pairs.collect::<Result<_>>()?, otherwise)))
    }

    fn function(&self, call: Expr) -> Result<Expr> {
        let returns = self.type_of(&call)?;
        if let Some(value) = super::cast_operand(&call)
            && is_arrows(&self.type_of(value)?, &returns)
        {
            return self.convert(value.clone(), &returns);
        }
        let Some((definition, args)) = Definition::called_by(&call) else {
            return if is_text(&returns) { self.convert(call, &DataType::Utf8View) } else { Ok(call) };
        };
        let choice = |when: Expr, then: Expr, otherwise: &Expr| {
            self.case(Case::new(
                None,
                vec![(Box::new(when), Box::new(then))],
                Some(Box::new(otherwise.clone())),
            ))
        };
        match (definition.name, args) {
            (_, [value, _]) if *definition == WIDENED => Ok(value.clone()),
            ("if", [when, then, otherwise]) => choice(when.clone(), then.clone(), otherwise),
            ("nullif", [a, b]) => {
                choice(self.binary(a.clone(), Operator::Eq, b.clone())?, lit(ScalarValue::Null), a)
            }
            ("coalesce" | "ifnull", _) => Ok(coalesce(
                args.iter().map(|arg| self.convert(arg.clone(), &returns)).collect::<Result<_>>()?,
            )),
            ("mod", [a, b]) => self.convert(self.binary(a.clone(), Operator::Modulo, b.clone())?, &returns),
            ("unix_timestamp", [_, ..]) => Ok(EPOCH_SECONDS.call(args.to_vec(), self.zone)),
            ("date_format", [time, _]) if is_text(&self.type_of(time)?) => {
                Ok(REFORMAT.call(args.to_vec(), self.zone))
            }
            ("split_index", [whole, code, index]) if self.type_of(code)?.is_integer() => {
                let separator = text::CHARACTER.call(vec![code.clone()], self.zone);
                Ok(definition.call(vec![whole.clone(), separator, index.clone()], self.zone))
            }
            ("is_digit", [number]) if self.type_of(number)?.is_integer() => Ok(number.clone().is_not_null()),
            _ => match (DECIMAL.iter().find(|(_, decimal)| decimal == definition), args) {
                (Some((op, _)), [a, b]) => self.binary(a.clone(), *op, b.clone()),
                _ => Ok(call),
            },
        }
    }
}

pub(super) fn is_comparison(op: Operator) -> bool {
    use Operator::*;
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

/// The type in which text is compared with another type. Text may have a fraction that an integer lacks.
fn read_as(other: DataType) -> DataType {
    match exact_digits(&other) {
        Some((precision, scale)) => DataType::Decimal128(38, scale.max(18.min(38 - precision + scale)) as i8),
        None => other,
    }
}

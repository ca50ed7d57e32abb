//! Translates the filters of a scan into simple predicates, by which a table format skips partitions and files.

use arrow::datatypes::{DataType, Fields, Schema, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use crate::format::find_field;
use crate::time::nanos_per_tick;

/// Some writers round the bounds of a decimal column to a double, which holds this many digits exactly.
const MAX_PRUNED_DECIMAL_DIGITS: u8 = 15;

/// A condition that every row meets which passes a filter of the scan. Columns have their names in the table.
#[derive(Clone, Debug, PartialEq)]
pub enum FilePredicate {
    And(Box<Self>, Box<Self>),
    Or(Box<Self>, Box<Self>),
    /// `value` is not null, and has exactly the column's type in the table: a boolean, an integer, a decimal, a
    /// `Utf8View`, a `Date32` or a timestamp.
    Compare {
        column: String,
        comparison: Comparison,
        value: ScalarValue,
    },
    IsNull(String),
    IsNotNull(String),
}

/// How a column compares to a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    fn from_operator(operator: Operator) -> Option<Self> {
        Some(match operator {
            Operator::Eq => Self::Equal,
            Operator::NotEq => Self::NotEqual,
            Operator::Lt => Self::Less,
            Operator::LtEq => Self::LessOrEqual,
            Operator::Gt => Self::Greater,
            Operator::GtEq => Self::GreaterOrEqual,
            _ => return None,
        })
    }
}

impl FilePredicate {
    fn and(self, other: Self) -> Self {
        Self::And(Box::new(self), Box::new(other))
    }

    fn or(self, other: Self) -> Self {
        Self::Or(Box::new(self), Box::new(other))
    }
}

/// The predicates that follow from `filters`, all of which hold. `declared` is the source's schema, and `table` has
/// the table's own columns in the engine's types. What cannot be translated exactly is left out.
pub fn pruning_predicates(filters: &[Expr], declared: &Schema, table: &Fields) -> Vec<FilePredicate> {
    let translator = FilterTranslator { declared, table };
    filters.iter().filter_map(|filter| translator.translate(filter)).collect()
}

struct FilterTranslator<'a> {
    declared: &'a Schema,
    table: &'a Fields,
}

/// A column that a filter reads.
struct FilteredColumn<'a> {
    /// The column's name in the table.
    name: &'a str,
    declared_type: &'a DataType,
    table_type: &'a DataType,
}

/// An `IN` list with more members than this prunes nothing, since each member deepens the predicate.
const MAX_LIST_MEMBERS: usize = 64;

impl FilterTranslator<'_> {
    fn translate(&self, filter: &Expr) -> Option<FilePredicate> {
        let is_true = |column: &Expr, value: bool| {
            self.compare(column, Comparison::Equal, &Expr::Literal(ScalarValue::Boolean(Some(value)), None))
        };
        match filter {
            Expr::BinaryExpr(binary) => self.translate_binary(binary),
            Expr::IsNull(column) => Some(FilePredicate::IsNull(self.column(column)?.name.to_owned())),
            Expr::IsNotNull(column) => Some(FilePredicate::IsNotNull(self.column(column)?.name.to_owned())),
            Expr::Column(_) => is_true(filter, true),
            Expr::Not(column) => is_true(column, false),
            Expr::Between(between) if !between.negated => {
                let low = self.compare(&between.expr, Comparison::GreaterOrEqual, &between.low)?;
                let high = self.compare(&between.expr, Comparison::LessOrEqual, &between.high)?;
                Some(low.and(high))
            }
            Expr::InList(list) if !list.negated && list.list.len() <= MAX_LIST_MEMBERS => {
                let equals = |member| self.compare(&list.expr, Comparison::Equal, member);
                let members: Vec<_> = list.list.iter().map(equals).collect::<Option<_>>()?;
                members.into_iter().reduce(FilePredicate::or)
            }
            _ => None,
        }
    }

    fn translate_binary(&self, BinaryExpr { left, op, right }: &BinaryExpr) -> Option<FilePredicate> {
        match op {
            Operator::And => {
                [left, right].into_iter().filter_map(|side| self.translate(side)).reduce(FilePredicate::and)
            }
            Operator::Or => Some(self.translate(left)?.or(self.translate(right)?)),
            _ if matches!(**left, Expr::Literal(..)) => {
                self.compare(right, Comparison::from_operator(op.swap()?)?, left)
            }
            _ => self.compare(left, Comparison::from_operator(*op)?, right),
        }
    }

    /// The column that `expr` is, if the table has it and it is of no nested type.
    fn column(&self, expr: &Expr) -> Option<FilteredColumn<'_>> {
        let name = &expr.try_as_col()?.name;
        let field = &self.table[find_field(self.table, name)?];
        if field.data_type().is_nested() {
            return None;
        }
        let declared_type = self.declared.field_with_name(name).ok()?.data_type();
        Some(FilteredColumn { name: field.name(), declared_type, table_type: field.data_type() })
    }

    fn compare(&self, column: &Expr, comparison: Comparison, literal: &Expr) -> Option<FilePredicate> {
        use DataType::*;
        let column = self.column(column)?;
        let Expr::Literal(value, _) = literal else { return None };
        if value.is_null() {
            return None;
        }
        // Floating-point columns are left out, since their statistics do not cover NaN.
        let is_exact = match (column.declared_type, column.table_type) {
            (Timestamp(..), Timestamp(..)) => return compare_timestamp(&column, comparison, value),
            (Boolean, Boolean) | (Date32, Date32) => value.data_type() == *column.table_type,
            (Utf8View, Utf8View) => value.try_as_str().is_some(),
            (Decimal128(..), Decimal128(precision, _)) => {
                *precision <= MAX_PRUNED_DECIMAL_DIGITS && value.data_type() == *column.table_type
            }
            (declared, table) => {
                declared.is_integer() && table.is_integer() && value.data_type().is_integer()
            }
        };
        if !is_exact {
            return None;
        }
        let value = value.cast_to(column.table_type).ok()?;
        Some(FilePredicate::Compare { column: column.name.to_owned(), comparison, value })
    }
}

/// Compares a timestamp column. If it is declared with fewer digits than the table has, its values are rounded down
/// when they are read, so that one declared value stands for a range of stored ones.
fn compare_timestamp(
    column: &FilteredColumn,
    comparison: Comparison,
    value: &ScalarValue,
) -> Option<FilePredicate> {
    let DataType::Timestamp(declared_unit, declared_zone) = column.declared_type else { return None };
    let DataType::Timestamp(TimeUnit::Microsecond, table_zone) = column.table_type else { return None };
    if declared_zone.is_some() != table_zone.is_some() || value.data_type() != *column.declared_type {
        return None;
    }
    let micros_per_tick = nanos_per_tick(*declared_unit) / nanos_per_tick(TimeUnit::Microsecond);
    let first = match value {
        ScalarValue::TimestampSecond(ticks, _)
        | ScalarValue::TimestampMillisecond(ticks, _)
        | ScalarValue::TimestampMicrosecond(ticks, _) => (*ticks)?.checked_mul(micros_per_tick)?,
        _ => return None,
    };
    let last = first.checked_add(micros_per_tick - 1)?;
    let bound = |comparison, micros| FilePredicate::Compare {
        column: column.name.to_owned(),
        comparison,
        value: ScalarValue::TimestampMicrosecond(Some(micros), table_zone.clone()),
    };
    Some(match comparison {
        Comparison::Equal => {
            bound(Comparison::GreaterOrEqual, first).and(bound(Comparison::LessOrEqual, last))
        }
        Comparison::NotEqual => return None,
        Comparison::Less | Comparison::GreaterOrEqual => bound(comparison, first),
        Comparison::LessOrEqual | Comparison::Greater => bound(comparison, last),
    })
}

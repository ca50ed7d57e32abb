//! Joins by column name: `USING (…)` and `NATURAL JOIN`.

use datafusion::logical_expr::JoinType;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Ident, ObjectName, ObjectNamePart};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::scope::{NameScope, NamedItem, UsingColumn};
use crate::Error;
use crate::sql::ast::{binary, function_call};
use crate::sql::error::{SqlError, SqlResult};
use crate::sql::identifier::{find_column, quoted};

/// What the `ON`, `USING` or `NATURAL` of a join amounts to. The default is that of a cross join.
#[derive(Default)]
pub struct ExpandedConstraint {
    pub predicate: Option<Expr>,
    /// The columns that the two sides share by name. Empty for `ON`.
    pub using_columns: Vec<UsingColumn>,
}

/// The condition of `USING (names)`.
pub fn using_condition(
    left: &NameScope,
    right: &NameScope,
    names: &[ObjectName],
    join_type: JoinType,
) -> SqlResult<ExpandedConstraint> {
    let mut columns = Vec::new();
    for name in names {
        let [ObjectNamePart::Identifier(column)] = &name.0[..] else {
            return Err(Error::invalid("USING takes plain names of columns").near("USING").into());
        };
        columns.push(column.clone());
    }
    equate_columns(left, right, &columns, join_type)
}

/// The condition of a natural join, which uses every name that both sides have.
pub fn natural_condition(
    left: &NameScope,
    right: &NameScope,
    join_type: JoinType,
) -> SqlResult<ExpandedConstraint> {
    let right_items = right.expand_wildcard();
    let mut common_names = Vec::new();
    for left_item in left.expand_wildcard() {
        if right_items.iter().any(|right_item| right_item.name == left_item.name) {
            common_names.push(quoted(&left_item.name));
        }
    }
    equate_columns(left, right, &common_names, join_type)
}

fn equate_columns(
    left_scope: &NameScope,
    right_scope: &NameScope,
    names: &[Ident],
    join_type: JoinType,
) -> SqlResult<ExpandedConstraint> {
    let mut condition = ExpandedConstraint::default();
    for name in names {
        let left = find_join_column(left_scope, name)?;
        let right = find_join_column(right_scope, name)?;
        let equality = binary(left.value.clone(), BinaryOperator::Eq, right.value.clone());
        condition.predicate = Some(match condition.predicate {
            Some(earlier) => binary(earlier, BinaryOperator::And, equality),
            None => equality,
        });
        // The shared column comes from a side that the join never pads with nulls, if there is one.
        let value = match join_type {
            JoinType::Right => right.value,
            JoinType::Full => function_call("coalesce", Span::empty(), vec![left.value, right.value]),
            _ => left.value,
        };
        let mut replaced_columns = left_scope.schema.columns_with_unqualified_name(&left.name);
        replaced_columns.extend(right_scope.schema.columns_with_unqualified_name(&right.name));
        condition.using_columns.push(UsingColumn { name: left.name, value, replaced_columns });
    }
    Ok(condition)
}

/// The one column called `name` on one side of a join.
fn find_join_column(side: &NameScope, name: &Ident) -> SqlResult<NamedItem> {
    let mut items = side.expand_wildcard();
    let item_names: Vec<&str> = items.iter().map(|item| item.name.as_str()).collect();
    let found = items.swap_remove(find_column(name, &item_names)?);
    if items.iter().any(|other| other.name == found.name) {
        return Err(SqlError::at_name(
            name,
            Error::invalid(format!("the column '{}' is ambiguous", found.name)),
        ));
    }
    Ok(found)
}

//! Expands the wildcards of a `SELECT` list, and names its items as Flink does.

use std::collections::HashSet;

use arrow::datatypes::DataType;
use datafusion::common::{Column, TableReference};
use datafusion::sql::sqlparser::ast::{Expr, Ident, SelectItem, SelectItemQualifiedWildcardKind};

use super::scope::{NameScope, NamedItem, correct_letter_case};
use crate::Error;
use crate::sql::ast::name_parts;
use crate::sql::error::{SqlError, SqlResult};
use crate::sql::expr::take_unit_as_alias;
use crate::sql::identifier::quoted;

/// Gives every item of a `SELECT` list an alias, after expanding its wildcards over the last of `scopes`.
/// A column keeps its name, and any other expression is called `EXPR$` and its position.
pub fn expand_select_list(scopes: &[NameScope], items: Vec<SelectItem>) -> SqlResult<Vec<SelectItem>> {
    let Some(scope) = scopes.last() else { return Ok(items) };
    let mut expanded = Vec::new();
    for item in items {
        match item {
            SelectItem::ExprWithAlias { expr, alias } => {
                expanded.push(NamedItem { name: alias.value, value: expr })
            }
            SelectItem::UnnamedExpr(mut value) => {
                let name = column_name(scopes, &mut value)
                    .or_else(|| take_unit_as_alias(&mut value))
                    .unwrap_or_else(|| format!("EXPR${}", expanded.len()));
                expanded.push(NamedItem { name, value });
            }
            SelectItem::Wildcard(wildcard) if scope.schema.fields().is_empty() => {
                return Err(SqlError::at(
                    wildcard.wildcard_token.0.span,
                    Error::invalid("SELECT * needs a FROM"),
                ));
            }
            SelectItem::Wildcard(_) => expanded.extend(scope.expand_wildcard()),
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                expanded.extend(expand_qualified_wildcard(scopes, scope, &name_parts(&name))?);
            }
            other => return Err(Error::unsupported(format!("the item {other} of a SELECT list")).into()),
        }
    }
    Ok(with_unique_aliases(expanded))
}

/// The name of the column that `expr` refers to, with its letter case corrected there too. `None` if `expr`
/// is no plain column.
fn column_name(scopes: &[NameScope], expr: &mut Expr) -> Option<String> {
    let parts = match expr {
        Expr::Identifier(name) => std::slice::from_mut(name),
        Expr::CompoundIdentifier(parts) => parts,
        Expr::Nested(inner) => return column_name(scopes, inner),
        _ => return None,
    };
    correct_letter_case(scopes, parts);
    parts.last().map(|name| name.value.clone())
}

/// What `qualifier.*` stands for: the columns of a table of one of `scopes`, or the fields of a `ROW` column of `scope`,
/// which is the last of them.
fn expand_qualified_wildcard(
    scopes: &[NameScope],
    scope: &NameScope,
    qualifier: &[Ident],
) -> SqlResult<Vec<NamedItem>> {
    let names: Vec<&str> = match qualifier {
        [table] if scope.has_table(&table.value) => scope.column_names_of(&table.value).collect(),
        [table]
            if !scope.schema.has_column_with_unqualified_name(&table.value)
                && let Some(outer) = scopes.iter().rfind(|outer| outer.has_table(&table.value)) =>
        {
            outer.column_names_of(&table.value).collect()
        }
        _ => row_field_names(scope, qualifier)?,
    };
    let to_item = |name: &str| {
        let mut path = qualifier.to_vec();
        path.push(quoted(name));
        NamedItem { name: name.to_owned(), value: Expr::CompoundIdentifier(path) }
    };
    Ok(names.into_iter().map(to_item).collect())
}

/// The field names of the `ROW` column with the dotted name `parts`.
fn row_field_names<'a>(scope: &'a NameScope, parts: &[Ident]) -> SqlResult<Vec<&'a str>> {
    let column = match parts {
        [table, column] => Column::new(Some(TableReference::bare(&*table.value)), &column.value),
        _ => Column::new_unqualified(parts.iter().map(|part| &*part.value).collect::<Vec<_>>().join(".")),
    };
    if let Ok((_, field)) = scope.schema.qualified_field_from_column(&column)
        && let DataType::Struct(fields) = field.data_type()
    {
        return Ok(fields.iter().map(|field| field.name().as_str()).collect());
    }
    let tables = scope.schema.iter().filter_map(|(table, _)| Some(table?.table()));
    Err(SqlError::unknown("table", &parts[0], tables))
}

/// Aliases each item with its name. A name that is already used gets a number: `k`, `k0`, `k1`.
fn with_unique_aliases(items: Vec<NamedItem>) -> Vec<SelectItem> {
    let mut used = HashSet::new();
    let mut aliased = Vec::new();
    for NamedItem { name, value } in items {
        let mut alias = name.clone();
        let mut number = 0;
        while !used.insert(alias.clone()) {
            alias = format!("{name}{number}");
            number += 1;
        }
        aliased.push(SelectItem::ExprWithAlias { expr: value, alias: quoted(&alias) });
    }
    aliased
}

//! The columns that a clause can name, and the columns and names that a `SELECT` list stands for.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, DFSchemaRef, TableReference};
use datafusion::sql::sqlparser::ast::{Expr, Ident, SelectItem, SelectItemQualifiedWildcardKind};

use super::exact;
use crate::Error;
use crate::sql::definition::respelt;
use crate::sql::fault::{SqlError, SqlResult};
use crate::sql::group_window::GroupWindow;

#[derive(Clone)]
pub struct QueryColumnScope {
    pub schema: DFSchemaRef,
    pub(super) shared: Vec<Shared>,
    /// The names of the `SELECT` list, once `ORDER BY` can see them.
    pub(super) outputs: Vec<String>,
    pub(super) window: Option<GroupWindow>,
}

/// A column of `USING` or a natural join, which stands for one of each side.
#[derive(Clone)]
pub struct Shared {
    pub name: String,
    pub value: Expr,
    pub hides: Vec<Column>,
}

impl Default for QueryColumnScope {
    fn default() -> Self {
        Self::of(&Arc::new(DFSchema::empty()))
    }
}

impl QueryColumnScope {
    pub fn of(schema: &DFSchemaRef) -> Self {
        Self { schema: schema.clone(), shared: Vec::new(), outputs: Vec::new(), window: None }
    }

    fn columns(&self) -> impl Iterator<Item = &str> {
        self.schema.fields().iter().map(|field| field.name().as_str())
    }

    fn columns_of(&self, table: &str) -> impl Iterator<Item = &str> {
        let in_table = self.schema.iter().filter(move |(own, _)| own.is_some_and(|own| own.table() == table));
        in_table.map(|(_, field)| field.name().as_str())
    }

    fn knows(&self, name: &str) -> bool {
        self.columns().any(|column| column == name) || self.outputs.iter().any(|output| output == name)
    }

    /// What `*` stands for.
    pub(super) fn star(&self) -> Vec<(String, Expr)> {
        let is_shown = |column: &Column| !self.shared.iter().any(|shared| shared.hides.contains(column));
        let own = self.schema.columns().into_iter().filter(is_shown);
        (self.shared.iter().map(|shared| (shared.name.clone(), shared.value.clone())))
            .chain(own.map(|column| (column.name.clone(), reference(&column))))
            .collect()
    }

    /// What `name.*` stands for: the columns of a table, or the fields of a row.
    fn star_of(&self, name: &[Ident]) -> SqlResult<Vec<(String, Expr)>> {
        let fields: Vec<&str> = match name {
            [table] if self.columns_of(&table.value).next().is_some() => {
                self.columns_of(&table.value).collect()
            }
            _ => {
                let column = match name {
                    [table, column] => Column::new(Some(TableReference::bare(&*table.value)), &column.value),
                    _ => Column::new_unqualified(
                        name.iter().map(|part| &*part.value).collect::<Vec<_>>().join("."),
                    ),
                };
                match self.schema.qualified_field_from_column(&column).map(|(_, field)| field.data_type()) {
                    Ok(DataType::Struct(fields)) => {
                        fields.iter().map(|field| field.name().as_str()).collect()
                    }
                    _ => {
                        let tables = self.schema.iter().filter_map(|(table, _)| Some(table?.table()));
                        return Err(SqlError::unknown("table", &name[0], tables));
                    }
                }
            }
        };
        let path = |field| Expr::CompoundIdentifier(name.iter().cloned().chain([exact(field)]).collect());
        Ok(fields.into_iter().map(|field| (field.to_owned(), path(field))).collect())
    }
}

pub fn reference(column: &Column) -> Expr {
    match &column.relation {
        Some(table) => Expr::CompoundIdentifier(vec![exact(table.table()), exact(&column.name)]),
        None => Expr::Identifier(exact(&column.name)),
    }
}

/// Mends the letter case of the column in `parts`, if it matches no column as it is and one but for case.
pub fn resolve(scopes: &[QueryColumnScope], parts: &mut [Ident]) {
    let inside_out = || scopes.iter().rev();
    if let [table, column, ..] = parts
        && let Some(scope) = inside_out().find(|scope| scope.columns_of(&table.value).next().is_some())
    {
        if let Some(spelling) = respelt(column, scope.columns_of(&table.value)) {
            column.value = spelling.to_owned();
        }
    } else if let [column, ..] = parts
        && !inside_out().any(|scope| scope.knows(&column.value))
    {
        let spelling = inside_out().find_map(|scope| {
            respelt(column, scope.outputs.iter().map(String::as_str))
                .or_else(|| respelt(column, scope.columns()))
        });
        if let Some(spelling) = spelling {
            column.value = spelling.to_owned();
        }
    }
}

/// What an unqualified name stands for, if it is a column that two sides of a join share.
pub fn shared<'a>(scopes: &'a [QueryColumnScope], name: &str) -> Option<&'a Expr> {
    let scope = scopes.iter().rfind(|scope| scope.knows(name))?;
    let shared = scope.shared.iter().find(|shared| shared.name == name);
    shared.filter(|_| !scope.outputs.iter().any(|output| output == name)).map(|shared| &shared.value)
}

/// Writes out the stars of a `SELECT` list over the last of `scopes`, and names each item as Flink does:
/// an expression is `EXPR$` and its position, and a name that is taken gets a number.
pub fn named_items(scopes: &[QueryColumnScope], items: Vec<SelectItem>) -> SqlResult<Vec<SelectItem>> {
    let Some(scope) = scopes.last() else { return Ok(items) };
    let mut all = Vec::new();
    for item in items {
        match item {
            SelectItem::ExprWithAlias { expr, alias } => all.push((alias.value, expr)),
            SelectItem::UnnamedExpr(mut expr) => {
                let name = own_name(scopes, &mut expr).unwrap_or_else(|| format!("EXPR${}", all.len()));
                all.push((name, expr));
            }
            SelectItem::Wildcard(star) if scope.schema.fields().is_empty() => {
                return Err(SqlError::at(
                    star.wildcard_token.0.span,
                    Error::invalid("SELECT * needs a FROM"),
                ));
            }
            SelectItem::Wildcard(_) => all.extend(scope.star()),
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                let parts: Vec<Ident> = name.0.iter().filter_map(|part| part.as_ident().cloned()).collect();
                all.extend(scope.star_of(&parts)?);
            }
            other => return Err(Error::unsupported(format!("the item {other} of a SELECT list")).into()),
        }
    }
    let mut taken = HashSet::new();
    let unique = |(name, expr): (String, Expr)| {
        let (mut alias, mut number) = (name.clone(), 0);
        while !taken.insert(alias.clone()) {
            alias = format!("{name}{number}");
            number += 1;
        }
        SelectItem::ExprWithAlias { expr, alias: exact(&alias) }
    };
    Ok(all.into_iter().map(unique).collect())
}

fn own_name(scopes: &[QueryColumnScope], expr: &mut Expr) -> Option<String> {
    let parts = match expr {
        Expr::Identifier(name) => std::slice::from_mut(name),
        Expr::CompoundIdentifier(parts) => parts,
        Expr::Nested(inner) => return own_name(scopes, inner),
        _ => return None,
    };
    resolve(scopes, parts);
    parts.last().map(|name| name.value.clone())
}

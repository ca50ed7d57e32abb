//! The columns that a clause can name, and the resolution of identifiers against them.

use std::sync::Arc;

use datafusion::common::{Column, DFSchema, DFSchemaRef};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Expr, Ident};

use crate::plan::WindowKind;
use crate::sql::identifier::{match_ignoring_case, quoted};

/// The plan of a `FROM` clause or of a part of one, and the names that it offers. Each of its columns has
/// a qualifier.
pub struct FromRelation {
    pub plan: LogicalPlan,
    pub scope: NameScope,
}

impl From<LogicalPlan> for FromRelation {
    fn from(plan: LogicalPlan) -> Self {
        Self { scope: NameScope::new(plan.schema()), plan }
    }
}

/// The names that the clauses of one `SELECT` can use. The default has none.
#[derive(Clone)]
pub struct NameScope {
    /// The columns of the `FROM` clause.
    pub schema: DFSchemaRef,
    pub(super) using_columns: Vec<UsingColumn>,
    /// The names in the `SELECT` list. Empty until the walk reaches `ORDER BY`, which alone can use them.
    pub(super) select_aliases: Vec<String>,
    pub(super) group_window: Option<GroupWindow>,
}

/// A column of `USING` or of a natural join. It stands for one column of each side of the join.
#[derive(Clone)]
pub struct UsingColumn {
    pub name: String,
    /// What the unqualified name means: the column of one side, or the `COALESCE` of both.
    pub value: Expr,
    /// The columns of the two sides, which `*` leaves out in favour of this one.
    pub replaced_columns: Vec<Column>,
}

/// The window in `GROUP BY TUMBLE(…)`, `HOP(…)` or `SESSION(…)`.
#[derive(Clone, PartialEq)]
pub struct GroupWindow {
    pub kind: WindowKind,
    pub time_column: Column,
}

/// An expression of a `SELECT` list, and the name of its column.
pub struct NamedItem {
    pub name: String,
    pub value: Expr,
}

impl Default for NameScope {
    fn default() -> Self {
        Self::new(&Arc::new(DFSchema::empty()))
    }
}

impl NameScope {
    /// A scope with the columns of `schema` and nothing else.
    pub fn new(schema: &DFSchemaRef) -> Self {
        Self {
            schema: schema.clone(),
            using_columns: Vec::new(),
            select_aliases: Vec::new(),
            group_window: None,
        }
    }

    /// What `*` stands for: the `USING` columns, then every column that they do not replace.
    pub(super) fn expand_wildcard(&self) -> Vec<NamedItem> {
        let mut items = Vec::new();
        for column in &self.using_columns {
            items.push(NamedItem { name: column.name.clone(), value: column.value.clone() });
        }
        for column in self.schema.columns() {
            if !self.using_columns.iter().any(|using| using.replaced_columns.contains(&column)) {
                items.push(NamedItem { value: column_reference(&column), name: column.name });
            }
        }
        items
    }

    /// The names of the columns whose qualifier is `table`.
    pub(super) fn column_names_of(&self, table: &str) -> impl Iterator<Item = &str> {
        self.schema
            .iter()
            .filter(move |(qualifier, _)| qualifier.is_some_and(|qualifier| qualifier.table() == table))
            .map(|(_, field)| field.name().as_str())
    }

    pub(super) fn has_table(&self, table: &str) -> bool {
        self.column_names_of(table).next().is_some()
    }

    fn column_names(&self) -> impl Iterator<Item = &str> {
        self.schema.fields().iter().map(|field| field.name().as_str())
    }

    fn has_select_alias(&self, name: &str) -> bool {
        self.select_aliases.iter().any(|alias| alias == name)
    }

    /// Whether a column or an alias is called exactly `name`.
    pub(super) fn has_name(&self, name: &str) -> bool {
        self.column_names().any(|column| column == name) || self.has_select_alias(name)
    }

    /// The alias, or else the column, whose name is `name` apart from letter case.
    pub(super) fn find_ignoring_case(&self, name: &Ident) -> Option<&str> {
        match_ignoring_case(name, self.select_aliases.iter().map(String::as_str))
            .or_else(|| match_ignoring_case(name, self.column_names()))
    }
}

/// The syntax that refers to exactly this column.
fn column_reference(column: &Column) -> Expr {
    match &column.relation {
        Some(table) => Expr::CompoundIdentifier(vec![quoted(table.table()), quoted(&column.name)]),
        None => Expr::Identifier(quoted(&column.name)),
    }
}

/// Corrects the letter case of the column in the dotted name `parts`, if it matches no column exactly and
/// one apart from case. `scopes` are ordered from the outermost query to the innermost.
pub fn correct_letter_case(scopes: &[NameScope], parts: &mut [Ident]) {
    if let [table, column, ..] = parts
        && let Some(scope) = scopes.iter().rfind(|scope| scope.has_table(&table.value))
    {
        if let Some(spelling) = match_ignoring_case(column, scope.column_names_of(&table.value)) {
            column.value = spelling.to_owned();
        }
    } else if let [column, ..] = parts
        && !scopes.iter().any(|scope| scope.has_name(&column.value))
        && let Some(spelling) = scopes.iter().rev().find_map(|scope| scope.find_ignoring_case(column))
    {
        column.value = spelling.to_owned();
    }
}

/// What the unqualified `name` stands for, if it refers to a [`UsingColumn`].
pub fn using_column_value<'a>(scopes: &'a [NameScope], name: &str) -> Option<&'a Expr> {
    let scope = scopes.iter().rfind(|scope| scope.has_name(name))?;
    if scope.has_select_alias(name) {
        return None;
    }
    scope.using_columns.iter().find(|column| column.name == name).map(|column| &column.value)
}

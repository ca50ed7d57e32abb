//! Lets `ORDER BY` use a table's column while the `SELECT` list gives that column's name to something else,
//! as in `SELECT -k AS k FROM t ORDER BY t.k`.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, OrderBy, Query, SelectItem, SetExpr, visit_expressions, visit_expressions_mut,
};

use crate::sql::ast::is_subquery;
use crate::sql::identifier::quoted;

/// A reference of the form `table.column`.
struct QualifiedColumn {
    table: String,
    column: String,
}

/// Gives a temporary name to each item of the `SELECT` list that shadows a column in `ORDER BY`, because
/// DataFusion sorts beside the list's columns and cannot hold `k` beside `t.k`.
///
/// The names in `query` must already be bound. Returns the true names of all items if any was changed, and
/// otherwise nothing.
pub fn rename_shadowing_items(query: &mut Query) -> Vec<Ident> {
    let SetExpr::Select(select) = &mut *query.body else { return Vec::new() };
    let Some(order_by) = &mut query.order_by else { return Vec::new() };
    let Some(sort_columns) = qualified_columns(order_by) else { return Vec::new() };
    let mut true_names = Vec::new();
    let mut has_renamed = false;
    for item in &mut select.projection {
        let SelectItem::ExprWithAlias { expr, alias } = item else { continue };
        true_names.push(alias.clone());
        if sort_columns.iter().any(|sorted| sorted.column == alias.value && !refers_to(expr, sorted)) {
            let temporary = quoted(&format!("{} (selected)", alias.value));
            replace_identifier(order_by, &alias.value, &temporary);
            *alias = temporary;
            has_renamed = true;
        }
    }
    if has_renamed { true_names } else { Vec::new() }
}

/// The qualified columns in `order_by`, or `None` if it has a subquery.
fn qualified_columns(order_by: &OrderBy) -> Option<Vec<QualifiedColumn>> {
    let mut columns = Vec::new();
    let walk = visit_expressions(order_by, |expr| {
        if is_subquery(expr) {
            return ControlFlow::Break(());
        }
        if let Expr::CompoundIdentifier(parts) = expr
            && let [table, column, ..] = &parts[..]
        {
            columns.push(QualifiedColumn { table: table.value.clone(), column: column.value.clone() });
        }
        ControlFlow::Continue(())
    });
    if walk.is_break() { None } else { Some(columns) }
}

/// Whether `expr` is just the column `target`.
fn refers_to(expr: &Expr, target: &QualifiedColumn) -> bool {
    match expr {
        Expr::Identifier(name) => name.value == target.column,
        Expr::CompoundIdentifier(parts) => {
            matches!(&parts[..], [table, column] if table.value == target.table && column.value == target.column)
        }
        _ => false,
    }
}

fn replace_identifier(order_by: &mut OrderBy, old_name: &str, new_name: &Ident) {
    let _ = visit_expressions_mut(order_by, |expr| {
        if matches!(expr, Expr::Identifier(name) if name.value == old_name) {
            *expr = Expr::Identifier(new_name.clone());
        }
        ControlFlow::<()>::Continue(())
    });
}

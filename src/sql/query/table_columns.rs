//! Plans the computed columns and the watermark of a table, as expressions over what its source reads.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::sql::sqlparser::ast::{self, Ident};

use super::planner::{SqlPlanner, VisibleNames};
use super::scope::NameScope;
use crate::connector::TableSpec;
use crate::function::types::sql_name;
use crate::options::{Options, parse_boolean, parse_duration};
use crate::plan::WatermarkClause;
use crate::sql::ast::is_subquery;
use crate::sql::definition::{ColumnKind, TableDefinition, WATERMARK_OPTION_PREFIX};
use crate::sql::error::{SqlError, SqlResult};
use crate::sql::identifier::find_column;
use crate::sql::limits::{self, MAX_EXPRESSION_DEPTH};
use crate::{Error, Result};

const MAX_JUMP_OPTION: &str = "watermark.max-jump";
const IGNORE_NULLS_OPTION: &str = "watermark.ignore-nulls";

/// The planned columns of a table.
pub struct TableColumns {
    /// Each column's name and its expression over the source's columns, in the order of the definition.
    pub expressions: Vec<(String, Expr)>,
    /// The name and type of each column: first those that the source reads, then the computed ones.
    pub fields: Vec<Field>,
    pub watermark: Option<WatermarkClause>,
}

/// An expression of a table's definition, over the columns that the source reads.
struct SourceExpr {
    expr: Expr,
    data_type: DataType,
}

impl SqlPlanner<'_> {
    /// Plans the columns and the watermark of a table. This touches no file, so it also serves to check a
    /// table when it is declared.
    pub fn plan_table_columns(
        &mut self,
        definition: &TableDefinition,
        spec: &TableSpec,
    ) -> SqlResult<TableColumns> {
        let metadata_fields = spec.metadata.iter().map(|column| &column.field);
        let fields =
            spec.schema.fields().iter().chain(metadata_fields).map(|field| field.as_ref().clone()).collect();
        let mut columns = TableColumns { expressions: Vec::new(), fields, watermark: None };
        let source_column = |name: &str| (name.to_owned(), Expr::Column(Column::new_unqualified(name)));
        for field in &definition.derived_columns {
            columns.expressions.push(source_column(field.name()));
        }
        for column in &definition.declared_columns {
            let name = &column.name.value;
            if let ColumnKind::Computed(syntax) = &column.kind {
                let SourceExpr { expr, data_type } = self.plan_source_expr(syntax, &column.name, &columns)?;
                columns.fields.push(Field::new(name, data_type, true));
                columns.expressions.push((name.clone(), expr));
            } else {
                columns.expressions.push(source_column(name));
            }
        }
        columns.watermark = self.plan_watermark(definition, &columns)?;
        Ok(columns)
    }

    /// Plans the table's `WATERMARK` clause, if it has one, together with its `watermark.*` options.
    fn plan_watermark(
        &mut self,
        definition: &TableDefinition,
        columns: &TableColumns,
    ) -> SqlResult<Option<WatermarkClause>> {
        let options: Options =
            definition.options.iter().filter(|(key, _)| key.starts_with(WATERMARK_OPTION_PREFIX)).collect();
        options.reject_unknown_keys(&[MAX_JUMP_OPTION, IGNORE_NULLS_OPTION])?;
        let Some(clause) = &definition.watermark else {
            if let Some((key, _)) = options.iter().next() {
                return Err(Error::invalid(format!("'{key}' is for a table with a WATERMARK"))
                    .near(key)
                    .into());
            }
            return Ok(None);
        };
        let column_names: Vec<&str> = definition.column_names().collect();
        let time_column = find_column(&clause.column, &column_names)?;
        let watermark = self.plan_source_expr(&clause.expr, &clause.column, columns)?;
        let time_field = columns.fields.iter().find(|field| field.name() == column_names[time_column]);
        check_is_timestamp(
            time_field.map_or(&DataType::Null, Field::data_type),
            "event time",
            &clause.column,
        )?;
        check_is_timestamp(&watermark.data_type, "watermark of", &clause.column)?;
        Ok(Some(WatermarkClause {
            column: time_column,
            watermark: watermark.expr,
            max_jump: options.get_parsed(MAX_JUMP_OPTION, parse_duration)?,
            skips_nulls: options.get_parsed(IGNORE_NULLS_OPTION, parse_boolean)?.unwrap_or(false),
        }))
    }

    /// Plans an expression over `columns`, and inlines the computed columns that it uses. Errors point at
    /// `owner`, the column that the expression belongs to.
    fn plan_source_expr(
        &mut self,
        syntax: &ast::Expr,
        owner: &Ident,
        columns: &TableColumns,
    ) -> SqlResult<SourceExpr> {
        let schema = Arc::new(DFSchema::try_from(Schema::new(columns.fields.clone()))?);
        if has_subquery(syntax) {
            return Err(SqlError::at_name(owner, Error::unsupported("a subquery in a table's definition")));
        }
        let scope = NameScope::new(&schema);
        let expr = self.with_visible_names(VisibleNames::default(), |planner| {
            planner.plan_expr(syntax.clone(), &scope)
        })?;
        if expr.exists(|node| Ok(matches!(node, Expr::AggregateFunction(_) | Expr::WindowFunction(_))))? {
            return Err(SqlError::at_name(
                owner,
                Error::invalid("a table's definition cannot hold an aggregate"),
            ));
        }
        let data_type = expr.get_type(&schema)?;
        let expr = inline_computed_columns(expr, &columns.expressions)
            .map_err(|error| SqlError::at_name(owner, error))?;
        Ok(SourceExpr { expr, data_type })
    }
}

/// Fails unless `data_type` is a timestamp. The message calls the value "the `role` `column`".
fn check_is_timestamp(data_type: &DataType, role: &str, column: &Ident) -> SqlResult<()> {
    if matches!(data_type, DataType::Timestamp(..)) {
        return Ok(());
    }
    let message = format!("the {role} {} is {}, not a timestamp", column.value, sql_name(data_type));
    let help = "compute one, as in: event_time AS TO_TIMESTAMP_LTZ(epoch_millis, 3)";
    Err(SqlError::at_name(column, Error::invalid(message).help(help)))
}

/// Replaces each computed column in `expr` by its expression. The result's size is limited, because columns
/// that each use the one before twice would make it grow exponentially.
fn inline_computed_columns(expr: Expr, columns: &[(String, Expr)]) -> Result<Expr> {
    let mut inlined_nodes = 0;
    let inlined = expr.transform_up(|expr| {
        let Expr::Column(column) = &expr else { return Ok(Transformed::no(expr)) };
        let Some((_, value)) = columns.iter().find(|(name, _)| *name == column.name) else {
            return Ok(Transformed::no(expr));
        };
        if *value == expr {
            return Ok(Transformed::no(expr));
        }
        value.apply(|_| {
            inlined_nodes += 1;
            Ok(TreeNodeRecursion::Continue)
        })?;
        if inlined_nodes > MAX_EXPRESSION_DEPTH {
            let quantity = "the size of a computed column, with those that it uses written out,";
            return Err(limits::exceeded(quantity, MAX_EXPRESSION_DEPTH).into());
        }
        Ok(Transformed::yes(value.clone()))
    })?;
    Ok(inlined.data)
}

fn has_subquery(expr: &ast::Expr) -> bool {
    let stop_at_subquery =
        |node: &ast::Expr| if is_subquery(node) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    ast::visit_expressions(expr, stop_at_subquery).is_break()
}

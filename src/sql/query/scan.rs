//! Plans the mention of a table, a view, a `WITH` query or a path.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, TableReference};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, Ident};

use super::{QueryColumnScope, SqlPlanner, Visible, qualified, renamed};
use crate::connector::{self, TableSpec};
use crate::function::types::sql_name;
use crate::options::{self, Options};
use crate::plan::{SourceTable, WatermarkClause};
use crate::sql::catalog::CatalogEntry;
use crate::sql::catalog::Inferred;
use crate::sql::definition::{ColumnKind, TableDefinition, WATERMARK_OPTIONS, position};
use crate::sql::fault::{SqlError, SqlResult};
use crate::sql::limits;
use crate::sql::syntax::TableName;
use crate::{Error, Result};

/// A table's columns as expressions over those of its source.
pub struct Columns {
    pub named: Vec<(String, Expr)>,
    pub event_time: Option<WatermarkClause>,
    /// Their names and types, those of the source first.
    pub fields: Vec<Field>,
}

impl SqlPlanner<'_> {
    /// Its columns are qualified by its name, or for a path by the name of its file.
    pub fn mentioned(&mut self, mention: &TableName) -> SqlResult<LogicalPlan> {
        let name = &mention.name;
        let key = name.to_string().replace(['`', '"'], "");
        let with = self.visible.with.iter().rfind(|(with, _)| *with == name.value && !mention.is_path());
        match (with.map(|(_, plan)| plan).or(self.planned.get(&key)), mention.hint) {
            (Some(plan), None) => return Ok(plan.clone()),
            (_, Some(_)) if with.is_some() => return Err(no_options(name)),
            _ => {}
        }
        let catalog = self.catalog;
        let plan = match (!mention.is_path()).then(|| catalog.get(name)).transpose() {
            Err(_) if !self.visible.with.is_empty() => {
                let with = self.visible.with.iter().map(|(name, _)| name.as_str());
                return Err(SqlError::unknown(
                    "table",
                    name,
                    catalog.entries().map(|(name, _)| name).chain(with),
                ));
            }
            Err(unknown) => return Err(unknown),
            Ok(None) => {
                let file = name.value.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
                let stem = file.split(['.', '?']).next().filter(|stem| !stem.is_empty()).unwrap_or("file");
                qualified(self.scan(mention)?, stem)?
            }
            Ok(Some(CatalogEntry::Table(_))) => qualified(self.scan(mention)?, &name.value)?,
            Ok(Some(_)) if mention.hint.is_some() => return Err(no_options(name)),
            Ok(Some(CatalogEntry::Plan(plan))) => qualified(plan.as_ref().clone(), &name.value)?,
            Ok(Some(CatalogEntry::View { query, columns, hints })) => {
                let own = Visible { hints: hints.clone(), ..Visible::default() };
                let outer = std::mem::replace(&mut self.visible, own);
                let plan = self.query(query.clone());
                self.visible = outer;
                qualified(renamed(plan?, columns)?, &name.value)?
            }
        };
        if mention.hint.is_none() {
            self.planned.insert(key, plan.clone());
        }
        Ok(plan)
    }

    /// The table of a mention with the options of its hint, and what messages and checkpoints call it.
    pub fn definition(&self, mention: &TableName) -> SqlResult<(String, TableDefinition)> {
        let name = &mention.name.value;
        let (name, definition) = match mention.is_path() {
            true if name == "-" => ("stdin".to_owned(), TableDefinition::of_path(name)),
            true => (self.settings.stores.locate(name)?.to_string(), TableDefinition::of_path(name)),
            false => (name.clone(), self.catalog.table(&mention.name)?.clone()),
        };
        Ok(match mention.hint.and_then(|hint| self.visible.hints.get(hint)) {
            Some(options) => (name, definition.with_options(options)),
            None => (name, definition),
        })
    }

    fn scan(&mut self, mention: &TableName) -> SqlResult<LogicalPlan> {
        let (name, mut definition) = self.definition(mention)?;
        let name = self.unique(&name);
        let spec = self.completed(&name, &mut definition)?;
        let Columns { named, event_time, .. } = self.columns(&definition, &spec)?;
        let mut table = SourceTable::new(name.clone(), connector::source(&spec)?, named, event_time)?;
        table.primary_key = spec.primary_key;
        Ok(LogicalPlanBuilder::scan(TableReference::bare(name), Arc::new(table), None)?.build()?)
    }

    /// Gives a table that is read, and declares no columns, those of its files.
    pub fn completed(&self, name: &str, definition: &mut TableDefinition) -> SqlResult<TableSpec> {
        let declared = definition.spec(name, self.settings)?;
        if definition.has_columns() || declared.options.get("path").is_none() {
            return Ok(declared);
        }
        let inferred = self.files.infer(&declared)?;
        definition.taken = inferred.schema.fields().to_vec();
        let Inferred { partitioned_by, options, .. } = inferred;
        Ok(TableSpec { partitioned_by, options, ..definition.spec(name, self.settings)? })
    }

    /// It touches no file, so it also checks a table as it is declared.
    pub fn columns(&mut self, definition: &TableDefinition, spec: &TableSpec) -> SqlResult<Columns> {
        let read = spec.schema.fields().iter().chain(spec.metadata.iter().map(|metadata| &metadata.field));
        let mut fields: Vec<Field> = read.map(|field| field.as_ref().clone()).collect();
        let plain = |name: &str| (name.to_owned(), Expr::Column(Column::new_unqualified(name)));
        let mut named: Vec<_> = definition.taken.iter().map(|field| plain(field.name())).collect();
        for column in &definition.columns {
            named.push(match &column.kind {
                ColumnKind::Computed(expr) => {
                    let (expr, data_type) = self.over_source(expr, &column.name, &fields, &named)?;
                    fields.push(Field::new(&column.name.value, data_type, true));
                    (column.name.value.clone(), expr)
                }
                _ => plain(&column.name.value),
            });
        }
        let own: Options =
            definition.options.iter().filter(|(key, _)| key.starts_with(WATERMARK_OPTIONS)).collect();
        own.allow_only(&["watermark.max-jump", "watermark.ignore-nulls"])?;
        let Some(clause) = &definition.watermark else {
            return match own.iter().next() {
                Some((key, _)) => {
                    Err(Error::invalid(format!("'{key}' is for a table with a WATERMARK")).near(key).into())
                }
                None => Ok(Columns { named, fields, event_time: None }),
            };
        };
        let column = position(&clause.column, &definition.names().collect::<Vec<_>>())?;
        let (watermark, watermark_type) = self.over_source(&clause.expr, &clause.column, &fields, &named)?;
        let time_type = fields.iter().find(|field| *field.name() == named[column].0).map(Field::data_type);
        for (what, data_type) in
            [("event time", time_type.unwrap_or(&DataType::Null)), ("watermark of", &watermark_type)]
        {
            if !matches!(data_type, DataType::Timestamp(..)) {
                let message =
                    format!("the {what} {} is {}, not a timestamp", clause.column.value, sql_name(data_type));
                let help = "compute one, as in: event_time AS TO_TIMESTAMP_LTZ(epoch_millis, 3)";
                return Err(SqlError::on(&clause.column, Error::invalid(message).help(help)));
            }
        }
        let max_jump = own.get_parsed("watermark.max-jump", options::parse_duration)?;
        let ignore_nulls = own.get_parsed("watermark.ignore-nulls", options::parse_boolean)?.unwrap_or(false);
        Ok(Columns {
            named,
            fields,
            event_time: Some(WatermarkClause { column, watermark, max_jump, ignore_nulls }),
        })
    }

    /// Plans an expression of the column `owner` over `fields`, and writes out the computed ones among them.
    fn over_source(
        &mut self,
        expr: &ast::Expr,
        owner: &Ident,
        fields: &[Field],
        named: &[(String, Expr)],
    ) -> SqlResult<(Expr, DataType)> {
        let schema = Arc::new(DFSchema::try_from(Schema::new(fields.to_vec()))?);
        if has_subquery(expr) {
            return Err(SqlError::on(owner, Error::unsupported("a subquery in a table's definition")));
        }
        let outer = std::mem::take(&mut self.visible);
        let planned = self.expr(expr.clone(), &QueryColumnScope::of(&schema));
        self.visible = outer;
        let planned = planned?;
        if planned.exists(|expr| Ok(matches!(expr, Expr::AggregateFunction(_) | Expr::WindowFunction(_))))? {
            return Err(SqlError::on(owner, Error::invalid("a table's definition cannot hold an aggregate")));
        }
        let data_type = planned.get_type(&schema)?;
        Ok((written_out(planned, named).map_err(|error| SqlError::on(owner, error))?, data_type))
    }
}

fn written_out(expr: Expr, named: &[(String, Expr)]) -> Result<Expr> {
    let mut added = 0;
    let whole = expr.transform_up(|expr| {
        let Expr::Column(column) = &expr else { return Ok(Transformed::no(expr)) };
        match named.iter().find(|(name, _)| *name == column.name) {
            Some((_, Expr::Column(same))) if same == column => Ok(Transformed::no(expr)),
            Some((_, value)) => {
                value.exists(|_| {
                    added += 1;
                    Ok(false)
                })?;
                if added > limits::CHAIN {
                    let what = "the size of a computed column, with those that it uses written out,";
                    return Err(limits::exceeded(what, limits::CHAIN).into());
                }
                Ok(Transformed::yes(value.clone()))
            }
            None => Ok(Transformed::no(expr)),
        }
    })?;
    Ok(whole.data)
}

fn has_subquery(expr: &ast::Expr) -> bool {
    use std::ops::ControlFlow::{Break, Continue};
    let found = ast::visit_expressions(expr, |expr| match expr {
        ast::Expr::Subquery(_) | ast::Expr::InSubquery { .. } | ast::Expr::Exists { .. } => Break(()),
        _ => Continue(()),
    });
    found.is_break()
}

fn no_options(name: &Ident) -> SqlError {
    SqlError::on(
        name,
        Error::invalid(format!("'{}' is not a table, so it takes no OPTIONS hint", name.value)),
    )
}

//! The changes that `ALTER TABLE` makes to a table's definition. They touch no data.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Ident, visit_expressions};

use super::definition::{ColumnDefinition, ColumnKind, TableDefinition};
use super::error::{SqlError, SqlResult};
use super::identifier::{find_column, quoted};
use crate::Error;
use crate::options::Options;

/// One `ALTER TABLE` statement, other than `RENAME TO`.
#[derive(Clone)]
pub enum TableChange {
    Add(SchemaElements),
    Modify(SchemaElements),
    DropColumns(Vec<Ident>),
    /// `DROP PRIMARY KEY`, or with a name `DROP CONSTRAINT name`.
    DropPrimaryKey(Option<Ident>),
    DropWatermark,
    RenameColumn {
        old_name: Ident,
        new_name: Ident,
    },
    SetOptions(Options),
    ResetOptions(Vec<String>),
}

/// The columns, the watermark and the primary key after `ADD` or `MODIFY`.
#[derive(Clone, Default)]
pub struct SchemaElements {
    pub declared: TableDefinition,
    /// For each declared column, where it goes. With `None`, a new column goes last and a modified one stays.
    pub positions: Vec<Option<ColumnPosition>>,
}

/// `FIRST` or `AFTER column`.
#[derive(Clone)]
pub enum ColumnPosition {
    First,
    After(Ident),
}

impl TableDefinition {
    /// This table after `change`. The result still has to be checked as a new table is.
    pub fn altered(mut self, change: &TableChange) -> SqlResult<Self> {
        match change {
            TableChange::Add(elements) => self.add_elements(elements)?,
            TableChange::Modify(elements) => self.modify_elements(elements)?,
            TableChange::DropColumns(names) => self.drop_columns(names)?,
            TableChange::DropPrimaryKey(name) => self.drop_primary_key(name.as_ref())?,
            TableChange::DropWatermark => {
                self.watermark.take().ok_or_else(|| missing_element("WATERMARK"))?;
            }
            TableChange::RenameColumn { old_name, new_name } => self.rename_column(old_name, new_name)?,
            TableChange::SetOptions(options) => self.override_options(options),
            TableChange::ResetOptions(keys) => self.reset_options(keys)?,
        }
        Ok(self)
    }

    fn add_elements(&mut self, elements: &SchemaElements) -> SqlResult<()> {
        let declared = &elements.declared;
        if declared.watermark.is_some() && self.watermark.is_some() {
            return Err(existing_element("WATERMARK"));
        }
        if !declared.primary_key.is_empty() && !self.primary_key.is_empty() {
            return Err(existing_element("PRIMARY KEY"));
        }
        let has_data = self.options.get("connector").is_some() || self.options.get("path").is_some();
        let infers_columns = has_data && !self.has_physical_columns();
        self.declare_derived_columns();
        for (column, position) in declared.declared_columns.iter().zip(&elements.positions) {
            if infers_columns && column.kind.is_physical() {
                let error = Error::unsupported(
                    "a stored column added to a table that takes its columns from its data",
                );
                return Err(SqlError::at_name(
                    &column.name,
                    error.help("declare all of them in CREATE TABLE"),
                ));
            }
            self.insert_column(column, position.as_ref(), self.declared_columns.len())?;
        }
        self.adopt_watermark_and_key(declared);
        Ok(())
    }

    fn modify_elements(&mut self, elements: &SchemaElements) -> SqlResult<()> {
        let declared = &elements.declared;
        if declared.watermark.is_some() && self.watermark.is_none() {
            return Err(missing_element("WATERMARK"));
        }
        if !declared.primary_key.is_empty() && self.primary_key.is_empty() {
            return Err(missing_element("PRIMARY KEY"));
        }
        self.declare_derived_columns();
        for (column, position) in declared.declared_columns.iter().zip(&elements.positions) {
            let index = self.column_index(&column.name)?;
            let name = self.declared_columns.remove(index).name;
            self.insert_column(&ColumnDefinition { name, ..column.clone() }, position.as_ref(), index)?;
        }
        self.adopt_watermark_and_key(declared);
        Ok(())
    }

    /// Takes the watermark and the primary key of `declared`, where it has them.
    fn adopt_watermark_and_key(&mut self, declared: &Self) {
        if declared.watermark.is_some() {
            self.watermark = declared.watermark.clone();
        }
        if !declared.primary_key.is_empty() {
            self.primary_key = declared.primary_key.clone();
            self.primary_key_name = declared.primary_key_name.clone();
        }
    }

    fn drop_columns(&mut self, names: &[Ident]) -> SqlResult<()> {
        self.declare_derived_columns();
        let had_physical_columns = self.has_physical_columns();
        for name in names {
            let index = self.column_index(name)?;
            self.declared_columns.remove(index);
        }
        for name in names {
            if self.primary_key.iter().any(|key| self.refers_to(key, name)) {
                return Err(column_in_use(name, "the PRIMARY KEY"));
            }
            self.check_unused(name)?;
        }
        if had_physical_columns && !self.has_physical_columns() {
            return Err(Error::invalid("a table must keep a stored column").near("DROP").into());
        }
        Ok(())
    }

    fn rename_column(&mut self, old_name: &Ident, new_name: &Ident) -> SqlResult<()> {
        self.declare_derived_columns();
        let index = self.column_index(old_name)?;
        let mut column = self.declared_columns.remove(index);
        self.check_unused(old_name)?;
        if let Some(position) = self.primary_key.iter().position(|key| self.refers_to(key, old_name)) {
            self.primary_key[position] = new_name.clone();
        }
        column.name = new_name.clone();
        self.declared_columns.insert(index, column);
        Ok(())
    }

    fn drop_primary_key(&mut self, constraint: Option<&Ident>) -> SqlResult<()> {
        if self.primary_key.is_empty() {
            return Err(missing_element("PRIMARY KEY"));
        }
        let columns: Vec<&str> = self.primary_key.iter().map(|column| column.value.as_str()).collect();
        // Flink names an unnamed key after its columns.
        let key_name = self.primary_key_name.take().unwrap_or_else(|| format!("PK_{}", columns.join("_")));
        if let Some(constraint) = constraint
            && constraint.value != key_name
        {
            let error = Error::invalid(format!("unknown constraint '{}'", constraint.value));
            return Err(SqlError::at_name(
                constraint,
                error.help(format!("the primary key is called {key_name}")),
            ));
        }
        self.primary_key.clear();
        Ok(())
    }

    fn reset_options(&mut self, keys: &[String]) -> SqlResult<()> {
        if keys.iter().any(|key| key == "connector") {
            return Err(Error::invalid("a table's 'connector' cannot be reset").near("connector").into());
        }
        self.options = self.options.iter().filter(|(key, _)| keys.iter().all(|reset| reset != key)).collect();
        Ok(())
    }

    /// Moves the derived columns among the declared ones, so that a column can be put before or between them.
    fn declare_derived_columns(&mut self) {
        let derived = std::mem::take(&mut self.derived_columns).into_iter().map(|field| ColumnDefinition {
            name: quoted(field.name()),
            kind: ColumnKind::Derived(field),
            not_null: false,
            nested_not_null: Vec::new(),
        });
        self.declared_columns.splice(..0, derived);
    }

    fn insert_column(
        &mut self,
        column: &ColumnDefinition,
        position: Option<&ColumnPosition>,
        default_index: usize,
    ) -> SqlResult<()> {
        let index = match position {
            None => default_index,
            Some(ColumnPosition::First) => 0,
            Some(ColumnPosition::After(previous)) => self.column_index(previous)? + 1,
        };
        self.declared_columns.insert(index, column.clone());
        Ok(())
    }

    /// The index of the column `name`, in a table that has no derived columns.
    fn column_index(&self, name: &Ident) -> SqlResult<usize> {
        find_column(name, &self.column_names().collect::<Vec<_>>()).map_err(|mut unknown| {
            if !self.has_physical_columns() {
                let help =
                    "this table takes its columns from its data: to alter them, declare them in CREATE TABLE";
                unknown.error = unknown.error.help(help);
            }
            unknown
        })
    }

    /// Whether `reference` meant the column `removed`, which the table no longer has.
    fn refers_to(&self, reference: &Ident, removed: &Ident) -> bool {
        reference.value.to_lowercase() == removed.value.to_lowercase()
            && self.column_names().all(|name| name != reference.value)
    }

    /// Fails if a computed column, the watermark or the partitioning uses the column `removed`.
    fn check_unused(&self, removed: &Ident) -> SqlResult<()> {
        for column in &self.declared_columns {
            if matches!(&column.kind, ColumnKind::Computed(expr) if self.reads(expr, removed)) {
                return Err(column_in_use(removed, &format!("the computed column '{}'", column.name.value)));
            }
        }
        if let Some(watermark) = &self.watermark
            && (self.refers_to(&watermark.column, removed) || self.reads(&watermark.expr, removed))
        {
            return Err(column_in_use(removed, "the WATERMARK"));
        }
        if self.partitioned_by.iter().any(|key| self.refers_to(key, removed)) {
            return Err(column_in_use(removed, "PARTITIONED BY"));
        }
        Ok(())
    }

    fn reads(&self, expr: &Expr, removed: &Ident) -> bool {
        let walk = visit_expressions(expr, |node| {
            let column = match node {
                Expr::Identifier(name) => Some(name),
                Expr::CompoundIdentifier(parts) => parts.first(),
                _ => None,
            };
            if column.is_some_and(|column| self.refers_to(column, removed)) {
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        });
        walk.is_break()
    }
}

fn missing_element(element: &str) -> SqlError {
    Error::invalid(format!("the table has no {element}")).near(element).into()
}

fn existing_element(element: &str) -> SqlError {
    Error::invalid(format!("the table already has a {element}"))
        .help("write MODIFY to replace it")
        .near(element)
        .into()
}

fn column_in_use(column: &Ident, user: &str) -> SqlError {
    SqlError::at_name(column, Error::invalid(format!("the column '{}' is used by {user}", column.value)))
}

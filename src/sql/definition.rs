//! A table as `CREATE TABLE` declared it, and the merging of two such tables by `LIKE`.
//!
//! Column types stay in their SQL form here, because their Arrow types depend on the time zone of the job
//! that uses the table.

use std::collections::HashSet;
use std::mem::discriminant;
use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Schema};
use datafusion::sql::sqlparser::ast::{DataType, Expr, Ident};

use super::error::{SqlError, SqlResult};
use super::expr::arrow_type;
use super::identifier::find_column;
use super::scan_options::is_scan_option;
use crate::Error;
use crate::connector::{MetadataColumn, TableSpec};
use crate::format::{NotNullFields, declare_not_null};
use crate::options::Options;
use crate::settings::Settings;

/// The options that start with this prefix are read by the engine, and are not passed to the connector.
pub const WATERMARK_OPTION_PREFIX: &str = "watermark.";

/// The clauses of a `CREATE TABLE` statement.
#[derive(Clone, Default)]
pub struct TableDefinition {
    /// Physical columns that were derived from a query or from files. They come before the declared ones.
    pub derived_columns: Vec<FieldRef>,
    pub declared_columns: Vec<ColumnDefinition>,
    pub watermark: Option<WatermarkDefinition>,
    pub primary_key: Vec<Ident>,
    /// The name after `CONSTRAINT`, if the primary key has one.
    pub primary_key_name: Option<String>,
    pub partitioned_by: Vec<Ident>,
    /// The `WITH` clause.
    pub options: Options,
}

/// One column in a `CREATE TABLE` statement.
#[derive(Clone)]
pub struct ColumnDefinition {
    pub name: Ident,
    pub kind: ColumnKind,
    pub not_null: bool,
    /// The path from the column to each `NOT NULL` type in it.
    pub nested_not_null: Vec<Vec<String>>,
}

/// Where a declared column's values come from.
#[derive(Clone)]
pub enum ColumnKind {
    /// `name TYPE`: a field of the stored records.
    Physical(DataType),
    /// A physical column that was derived from a query, in a table whose columns have since been altered.
    Derived(FieldRef),
    /// `name TYPE METADATA FROM 'key'`: a property that the connector knows, such as a Kafka offset.
    /// `VIRTUAL` makes it read-only.
    Metadata { data_type: DataType, key: String, read_only: bool },
    /// `name AS expression`
    Computed(Box<Expr>),
}

impl ColumnKind {
    /// Whether the column is a field of the stored records.
    pub fn is_physical(&self) -> bool {
        matches!(self, Self::Physical(_) | Self::Derived(_))
    }
}

/// `WATERMARK FOR column AS expr`
#[derive(Clone)]
pub struct WatermarkDefinition {
    pub column: Ident,
    pub expr: Expr,
}

/// What `CREATE TABLE … LIKE base (…)` does with each feature of the base table.
#[derive(Clone, Copy)]
pub struct LikeOptions {
    /// For the primary key.
    pub constraints: MergeStrategy,
    /// For computed columns.
    pub generated: MergeStrategy,
    pub metadata: MergeStrategy,
    pub options: MergeStrategy,
    pub partitions: MergeStrategy,
    pub watermarks: MergeStrategy,
}

/// Whether a table inherits one feature of the base table after `LIKE`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MergeStrategy {
    /// Inherits the feature. Declaring it again is an error.
    Including,
    /// Does not inherit the feature.
    Excluding,
    /// Inherits the feature, unless the new table declares its own.
    Overwriting,
}

impl TableDefinition {
    /// The table that a quoted path stands for, as in `SELECT * FROM 'orders.csv'`.
    pub fn for_path(path: &str) -> Self {
        Self { options: Options::from_iter([("path", path)]), ..Self::default() }
    }

    /// A table without physical columns derives them from its files, or from the query that writes it.
    pub fn has_physical_columns(&self) -> bool {
        !self.derived_columns.is_empty()
            || self.declared_columns.iter().any(|column| column.kind.is_physical())
    }

    /// The names of all columns, in order.
    pub fn column_names(&self) -> impl Iterator<Item = &str> {
        let declared = self.declared_columns.iter().map(|column| column.name.value.as_str());
        self.derived_column_names().chain(declared)
    }

    /// The names of the columns that an `INSERT` fills, in order.
    pub fn writable_column_names(&self) -> impl Iterator<Item = &str> {
        let writable = self.declared_columns.iter().filter(|column| {
            column.kind.is_physical() || matches!(column.kind, ColumnKind::Metadata { read_only: false, .. })
        });
        self.derived_column_names().chain(writable.map(|column| column.name.value.as_str()))
    }

    fn derived_column_names(&self) -> impl Iterator<Item = &str> {
        self.derived_columns.iter().map(|field| field.name().as_str())
    }

    /// The names of the columns that accept no null. As in Flink, they include the primary key.
    pub fn not_null_column_names(&self, spec: &TableSpec) -> Vec<String> {
        let declared = self.declared_columns.iter().filter(|column| column.not_null);
        declared.map(|column| column.name.value.clone()).chain(spec.primary_key.iter().cloned()).collect()
    }

    /// Sets each of `options`, in place of any value that the table has for it.
    pub fn override_options(&mut self, options: &Options) {
        for (key, value) in options.iter() {
            self.options.set(key, value);
        }
    }

    /// The table as its connector sees it, with Arrow types and without computed columns.
    pub fn to_spec(&self, name: &str, settings: &Settings) -> SqlResult<TableSpec> {
        let mut seen_names: HashSet<&str> = self.derived_column_names().collect();
        let mut physical = self.derived_columns.clone();
        let mut metadata = Vec::new();
        for column in &self.declared_columns {
            if !seen_names.insert(&column.name.value) {
                let message = format!("there are two columns called '{}'", column.name.value);
                return Err(SqlError::at_name(&column.name, Error::invalid(message)));
            }
            match &column.kind {
                ColumnKind::Physical(data_type) => {
                    physical.push(arrow_field(&column.name, data_type, settings)?)
                }
                ColumnKind::Derived(field) => {
                    physical.push(Arc::new(Field::clone(field).with_name(&column.name.value)))
                }
                ColumnKind::Metadata { data_type, key, read_only } => {
                    let field = arrow_field(&column.name, data_type, settings)?;
                    metadata.push(MetadataColumn { key: key.clone(), field, is_virtual: *read_only });
                }
                ColumnKind::Computed(_) => {}
            }
        }
        let mut spec = TableSpec {
            name: name.to_owned(),
            metadata,
            partitioned_by: resolve_columns(&self.partitioned_by, &physical)?,
            primary_key: resolve_columns(&self.primary_key, &physical)?,
            schema: Arc::new(Schema::new(physical)),
            options: self
                .options
                .iter()
                .filter(|(key, _)| !key.starts_with(WATERMARK_OPTION_PREFIX) && !is_scan_option(key))
                .collect(),
            zone: settings.zone.clone(),
            stores: settings.stores.clone(),
        };
        let not_null = self.not_null_fields(&spec);
        declare_not_null(&mut spec.options, &not_null);
        Ok(spec)
    }

    /// The columns that accept no null, and the types in any column that are declared `NOT NULL`.
    fn not_null_fields(&self, spec: &TableSpec) -> NotNullFields {
        let mut fields =
            NotNullFields(self.not_null_column_names(spec).into_iter().map(|name| vec![name]).collect());
        for column in &self.declared_columns {
            for nested in &column.nested_not_null {
                fields.0.insert([std::slice::from_ref(&column.name.value), nested].concat());
            }
        }
        fields
    }

    /// This table with what it inherits by `LIKE base`.
    pub fn inherit_from(mut self, base: &Self, like: LikeOptions) -> SqlResult<Self> {
        self.inherit_columns(base, like);
        for (key, value) in base.options.iter() {
            if like.options.inherits(self.options.get(key).is_some(), &format!("'{key}'"), "OPTIONS")? {
                self.options.set(key, value);
            }
        }
        if base.watermark.is_some()
            && like.watermarks.inherits(self.watermark.is_some(), "WATERMARK", "WATERMARKS")?
        {
            self.watermark = base.watermark.clone();
        }
        if !base.primary_key.is_empty()
            && like.constraints.inherits(!self.primary_key.is_empty(), "PRIMARY KEY", "CONSTRAINTS")?
        {
            self.primary_key = base.primary_key.clone();
            self.primary_key_name = base.primary_key_name.clone();
        }
        if !base.partitioned_by.is_empty()
            && like.partitions.inherits(!self.partitioned_by.is_empty(), "PARTITIONED BY", "PARTITIONS")?
        {
            self.partitioned_by = base.partitioned_by.clone();
        }
        Ok(self)
    }

    /// Puts the columns of `base` before this table's own. A column that overwrites one of them takes its place.
    fn inherit_columns(&mut self, base: &Self, like: LikeOptions) {
        let mut columns = Vec::new();
        for inherited in &base.declared_columns {
            let strategy = match inherited.kind {
                ColumnKind::Physical(_) | ColumnKind::Derived(_) => MergeStrategy::Including,
                ColumnKind::Metadata { .. } => like.metadata,
                ColumnKind::Computed(_) => like.generated,
            };
            let redeclared_at = self.declared_columns.iter().position(|own| {
                own.name.value == inherited.name.value
                    && discriminant(&own.kind) == discriminant(&inherited.kind)
            });
            match (strategy, redeclared_at) {
                (MergeStrategy::Excluding, _) => {}
                (MergeStrategy::Overwriting, Some(index)) => {
                    columns.push(self.declared_columns.remove(index))
                }
                _ => columns.push(inherited.clone()),
            }
        }
        columns.append(&mut self.declared_columns);
        self.declared_columns = columns;
        self.derived_columns = base.derived_columns.clone();
    }
}

impl MergeStrategy {
    /// Whether a new table inherits a `feature` that its base table has. `like_option` is the word that
    /// stands for the feature in the parentheses after `LIKE`.
    fn inherits(self, is_redeclared: bool, feature: &str, like_option: &str) -> SqlResult<bool> {
        if self == Self::Including && is_redeclared {
            let error = Error::invalid(format!("both this table and the one after LIKE declare {feature}"))
                .help(format!("add (EXCLUDING {like_option}) after LIKE's table"));
            return Err(error.near(feature).into());
        }
        Ok(self != Self::Excluding && !is_redeclared)
    }
}

fn arrow_field(name: &Ident, data_type: &DataType, settings: &Settings) -> SqlResult<FieldRef> {
    match arrow_type(data_type, &settings.zone) {
        Ok(data_type) => Ok(Arc::new(Field::new(&name.value, data_type, true))),
        Err(error) => Err(SqlError::at_name(name, error.with_prefix(format!("the column '{}'", name.value)))),
    }
}

/// The names of the `physical` columns that `names` refer to. While a table's columns are still to be
/// derived, the names are taken as they are written.
fn resolve_columns(names: &[Ident], physical: &[FieldRef]) -> SqlResult<Vec<String>> {
    if physical.is_empty() {
        return Ok(names.iter().map(|name| name.value.clone()).collect());
    }
    let known: Vec<&str> = physical.iter().map(|field| field.name().as_str()).collect();
    names.iter().map(|name| Ok(known[find_column(name, &known)?].to_owned())).collect()
}

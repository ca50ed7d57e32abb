//! A table as `CREATE TABLE` declared it. Its types wait for the time zone of the job that uses it.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Schema};
use datafusion::sql::sqlparser::ast::{DataType, Expr, Ident};

use super::expr::arrow_type;
use super::fault::{SqlError, SqlResult};
use crate::Error;
use crate::connector::{MetadataColumn, TableSpec};
use crate::options::Options;
use crate::settings::Settings;

/// The options that start with this are the engine's and not the connector's.
pub const WATERMARK_OPTIONS: &str = "watermark.";

#[derive(Clone, Default)]
pub struct TableDefinition {
    /// Physical columns that were taken from a query or from files. They come before the declared ones.
    pub taken: Vec<FieldRef>,
    pub columns: Vec<ColumnDefinition>,
    pub watermark: Option<WatermarkClause>,
    pub primary_key: Vec<Ident>,
    pub partitioned_by: Vec<Ident>,
    pub options: Options,
}

#[derive(Clone)]
pub struct ColumnDefinition {
    pub name: Ident,
    pub kind: ColumnKind,
    pub not_null: bool,
}

#[derive(Clone)]
pub enum ColumnKind {
    Physical(DataType),
    Metadata { data_type: DataType, key: String, read_only: bool },
    Computed(Box<Expr>),
}

#[derive(Clone)]
pub struct WatermarkClause {
    pub column: Ident,
    pub expr: Expr,
}

/// What `LIKE` does with each part of the other table.
#[derive(Clone, Copy)]
pub struct LikeOptions {
    pub constraints: MergeStrategy,
    pub generated: MergeStrategy,
    pub metadata: MergeStrategy,
    pub options: MergeStrategy,
    pub partitions: MergeStrategy,
    pub watermarks: MergeStrategy,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MergeStrategy {
    /// Takes it, and refuses a table that declares it again.
    Including,
    Excluding,
    /// Takes it, unless the table declares its own.
    Overwriting,
}

impl TableDefinition {
    pub fn of_path(path: &str) -> Self {
        Self { options: Options::from_iter([("path", path)]), ..Self::default() }
    }

    /// Without physical columns it takes them from its files, or from the query that writes it.
    pub fn has_columns(&self) -> bool {
        !self.taken.is_empty()
            || self.columns.iter().any(|column| matches!(column.kind, ColumnKind::Physical(_)))
    }

    /// The names of all its columns, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let taken = self.taken.iter().map(|field| field.name().as_str());
        taken.chain(self.columns.iter().map(|column| column.name.value.as_str()))
    }

    /// Its columns that an `INSERT` fills, in order.
    pub fn written(&self) -> impl Iterator<Item = &str> {
        let taken = self.taken.iter().map(|field| field.name().as_str());
        let is_written = |column: &&ColumnDefinition| {
            matches!(column.kind, ColumnKind::Physical(_) | ColumnKind::Metadata { read_only: false, .. })
        };
        taken.chain(self.columns.iter().filter(is_written).map(|column| column.name.value.as_str()))
    }

    /// The columns in which it takes no null. As in Flink, those of the primary key are among them.
    pub fn not_null(&self, spec: &TableSpec) -> Vec<String> {
        let declared = self.columns.iter().filter(|column| column.not_null);
        declared.map(|column| column.name.value.clone()).chain(spec.primary_key.iter().cloned()).collect()
    }

    pub fn with_options(mut self, options: &Options) -> Self {
        options.iter().for_each(|(key, value)| self.options.set(key, value));
        self
    }

    /// The table as its connector sees it.
    pub fn spec(&self, name: &str, settings: &Settings) -> SqlResult<TableSpec> {
        let mut seen: HashSet<&str> = self.taken.iter().map(|f| f.name().as_str()).collect();
        let (mut physical, mut metadata) = (self.taken.clone(), Vec::new());
        for ColumnDefinition { name, kind, .. } in &self.columns {
            if !seen.insert(&name.value) {
                return Err(SqlError::on(
                    name,
                    Error::invalid(format!("there are two columns called '{}'", name.value)),
                ));
            }
            let field = |data_type| match arrow_type(data_type, &settings.zone) {
                Ok(data_type) => Ok(Arc::new(Field::new(&name.value, data_type, true))),
                Err(error) => Err(SqlError::on(name, error.context(format!("the column '{}'", name.value)))),
            };
            match kind {
                ColumnKind::Physical(data_type) => physical.push(field(data_type)?),
                ColumnKind::Metadata { data_type, key, read_only } => {
                    metadata.push(MetadataColumn {
                        key: key.clone(),
                        field: field(data_type)?,
                        read_only: *read_only,
                    });
                }
                ColumnKind::Computed(_) => {}
            }
        }
        let known: Vec<&str> = physical.iter().map(|field| field.name().as_str()).collect();
        let among_physical = |names: &[Ident]| -> SqlResult<Vec<String>> {
            let find = |name: &Ident| match known.is_empty() {
                true => Ok(name.value.clone()),
                false => Ok(known[position(name, &known)?].to_owned()),
            };
            names.iter().map(find).collect()
        };
        Ok(TableSpec {
            name: name.to_owned(),
            metadata,
            partitioned_by: among_physical(&self.partitioned_by)?,
            primary_key: among_physical(&self.primary_key)?,
            schema: Arc::new(Schema::new(physical)),
            options: self.options.iter().filter(|(key, _)| !key.starts_with(WATERMARK_OPTIONS)).collect(),
            zone: settings.zone.clone(),
            stores: settings.stores.clone(),
        })
    }

    /// This table with what `LIKE base` adds to it.
    pub fn like(mut self, base: &Self, like: LikeOptions) -> SqlResult<Self> {
        let merge_of = |kind: &ColumnKind| match kind {
            ColumnKind::Physical(_) => MergeStrategy::Including,
            ColumnKind::Metadata { .. } => like.metadata,
            ColumnKind::Computed(_) => like.generated,
        };
        let mut columns = Vec::new();
        for column in base.columns.iter().filter(|column| merge_of(&column.kind) != MergeStrategy::Excluding)
        {
            let overwrites = |own: &ColumnDefinition| {
                merge_of(&column.kind) == MergeStrategy::Overwriting
                    && own.name.value == column.name.value
                    && std::mem::discriminant(&own.kind) == std::mem::discriminant(&column.kind)
            };
            let own = self.columns.iter().position(overwrites);
            columns.push(own.map_or_else(|| column.clone(), |own| self.columns.remove(own)));
        }
        columns.append(&mut self.columns);
        for (key, value) in base.options.iter() {
            if inherits(like.options, self.options.get(key).is_some(), true, &format!("'{key}'"), "OPTIONS")?
            {
                self.options.set(key, value);
            }
        }
        let (own, other) = (self.watermark.is_some(), base.watermark.is_some());
        if inherits(like.watermarks, own, other, "WATERMARK", "WATERMARKS")? {
            self.watermark = base.watermark.clone();
        }
        let (own, other) = (!self.primary_key.is_empty(), !base.primary_key.is_empty());
        if inherits(like.constraints, own, other, "PRIMARY KEY", "CONSTRAINTS")? {
            self.primary_key = base.primary_key.clone();
        }
        let (own, other) = (!self.partitioned_by.is_empty(), !base.partitioned_by.is_empty());
        if inherits(like.partitions, own, other, "PARTITIONED BY", "PARTITIONS")? {
            self.partitioned_by = base.partitioned_by.clone();
        }
        Ok(Self { taken: base.taken.clone(), columns, ..self })
    }
}

/// Whether a table takes `what` from its base, given which of the two declare it.
fn inherits(merge: MergeStrategy, own: bool, base: bool, what: &str, part: &str) -> SqlResult<bool> {
    if merge == MergeStrategy::Including && own && base {
        let error = Error::invalid(format!("both this table and the one after LIKE declare {what}"));
        return Err(error.help(format!("add (EXCLUDING {part}) after LIKE's table")).near(what).into());
    }
    Ok(merge != MergeStrategy::Excluding && base && !own)
}

/// The one spelling among `known` that an unquoted name has but for letter case.
pub fn respelt<'a>(name: &Ident, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let lower = name.value.to_lowercase();
    let mut alike =
        known.into_iter().filter(|known| name.quote_style.is_none() && known.to_lowercase() == lower);
    let first = alike.next()?;
    alike.all(|other| other == first).then_some(first)
}

/// Which of the columns `known` a name means.
pub fn position(name: &Ident, known: &[&str]) -> SqlResult<usize> {
    let index = |wanted: &str| known.iter().position(|known| *known == wanted);
    (index(&name.value).or_else(|| index(respelt(name, known.iter().copied())?)))
        .ok_or_else(|| SqlError::unknown("column", name, known.iter().copied()))
}

//! Builds the results of `DESCRIBE` and `SHOW`, as queries over constant rows.

use arrow::datatypes::{Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, lit};

use super::definition::{ColumnKind, TableDefinition};
use super::error::SqlResult;
use super::identifier::quoted;
use super::query::{ResolvedTable, SqlPlanner, rename_columns};
use super::syntax::TableName;
use crate::function::storable_fields;
use crate::function::types::sql_name;

/// What `DESCRIBE` knows of a table, view or path.
pub struct TableDescription {
    /// Every column, in order.
    pub fields: Vec<FieldRef>,
    /// What a table declares. Empty for a view.
    definition: TableDefinition,
}

impl TableDescription {
    /// Looks up `table`, and infers its columns if it declares none. The table need not be readable.
    pub fn new(planner: &mut SqlPlanner, table: &TableName) -> SqlResult<Self> {
        if !table.is_path() && planner.catalog.get(table)?.is_view() {
            let view = planner.plan_table_name(table)?;
            return Ok(Self {
                fields: planner.result_fields(&view)?,
                definition: TableDefinition::default(),
            });
        }
        let ResolvedTable { name, mut definition } = planner.resolve_table(table)?;
        let spec = planner.spec_for_reading(&name, &mut definition)?;
        let unordered = planner.plan_table_columns(&definition, &spec)?.fields;
        let ordered =
            definition.column_names().filter_map(|name| unordered.iter().find(|field| field.name() == name));
        let fields = storable_fields(&ordered.cloned().collect(), &planner.settings.zone);
        Ok(Self { fields, definition })
    }

    /// The result of `DESCRIBE`: a row for each column.
    pub fn to_plan(&self) -> SqlResult<LogicalPlan> {
        let rows = self.fields.iter().map(|field| self.describe_column(field)).collect();
        string_table(["name", "type", "key", "extras", "watermark"], rows)
    }

    fn describe_column(&self, field: &Field) -> [Option<String>; 5] {
        let name = field.name();
        let watermark = self.definition.watermark.as_ref().filter(|clause| clause.column.value == *name);
        [
            Some(name.clone()),
            Some(sql_name(field.data_type())),
            self.describe_key(name),
            self.describe_extras(name),
            watermark.map(|clause| clause.expr.to_string()),
        ]
    }

    /// The primary key, if `column` is a part of it.
    fn describe_key(&self, column: &str) -> Option<String> {
        let key: Vec<&str> = self.definition.primary_key.iter().map(|name| name.value.as_str()).collect();
        if key.contains(&column) { Some(format!("PRI({})", key.join(", "))) } else { None }
    }

    /// How `column` is declared, if it is a computed or a metadata column.
    fn describe_extras(&self, column: &str) -> Option<String> {
        let declared =
            self.definition.declared_columns.iter().find(|declared| declared.name.value == column)?;
        match &declared.kind {
            ColumnKind::Physical(_) | ColumnKind::Derived(_) => None,
            ColumnKind::Computed(expr) => Some(format!("AS {expr}")),
            ColumnKind::Metadata { key, read_only: false, .. } => Some(format!("METADATA FROM '{key}'")),
            ColumnKind::Metadata { key, read_only: true, .. } => {
                Some(format!("METADATA FROM '{key}' VIRTUAL"))
            }
        }
    }
}

/// A query whose result is `rows` of nullable strings, in columns called `names`.
pub fn string_table<const N: usize>(
    names: [&str; N],
    rows: Vec<[Option<String>; N]>,
) -> SqlResult<LogicalPlan> {
    let to_literals = |row: [Option<String>; N]| row.map(|value| lit(ScalarValue::Utf8View(value))).to_vec();
    let values = if rows.is_empty() {
        // `VALUES` takes its types from its rows, so it gets one that is then filtered out.
        LogicalPlanBuilder::values(vec![to_literals([const { None }; N])])?.filter(lit(false))?
    } else {
        LogicalPlanBuilder::values(rows.into_iter().map(to_literals).collect())?
    };
    rename_columns(values.build()?, &names.map(quoted))
}

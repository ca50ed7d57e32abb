//! The rows of `DESCRIBE` and `SHOW`.

use arrow::datatypes::FieldRef;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};

use super::definition::{ColumnKind, TableDefinition};
use super::fault::SqlResult;
use super::query::{SqlPlanner, exact, renamed};
use super::syntax::TableName;
use crate::function::types::sql_name;

/// A query that gives `rows` of text under `names`.
pub fn listing<const N: usize>(names: [&str; N], rows: Vec<[Option<String>; N]>) -> SqlResult<LogicalPlan> {
    let row = |row: [Option<String>; N]| row.map(|text| lit(ScalarValue::Utf8View(text))).to_vec();
    // `VALUES` takes its types from its rows, so it needs one.
    let values = match rows.is_empty() {
        true => LogicalPlanBuilder::values(vec![row([const { None }; N])])?.filter(lit(false))?,
        false => LogicalPlanBuilder::values(rows.into_iter().map(row).collect::<Vec<Vec<Expr>>>())?,
    };
    renamed(values.build()?, &names.map(exact))
}

/// A row for each column of a table, view or path.
pub fn describe(planner: &mut SqlPlanner, mention: &TableName) -> SqlResult<LogicalPlan> {
    let (fields, table) = columns(planner, mention)?;
    let row = |field: &FieldRef| {
        let name = field.name();
        let key = table.primary_key.iter().map(|key| key.value.as_str()).collect::<Vec<_>>();
        let declared = table.columns.iter().find(|column| column.name.value == *name);
        let extras = declared.and_then(|column| match &column.kind {
            ColumnKind::Physical(_) => None,
            ColumnKind::Computed(expr) => Some(format!("AS {expr}")),
            ColumnKind::Metadata { key, read_only, .. } => {
                Some(format!("METADATA FROM '{key}'{}", if *read_only { " VIRTUAL" } else { "" }))
            }
        });
        let watermark = table.watermark.as_ref().filter(|clause| clause.column.value == *name);
        [
            Some(name.clone()),
            Some(sql_name(field.data_type())),
            key.contains(&name.as_str()).then(|| format!("PRI({})", key.join(", "))),
            extras,
            watermark.map(|clause| clause.expr.to_string()),
        ]
    };
    listing(["name", "type", "key", "extras", "watermark"], fields.iter().map(row).collect())
}

/// The columns of a table, view or path, and for a table what it declares. It need not be readable.
pub fn columns(planner: &mut SqlPlanner, mention: &TableName) -> SqlResult<(Vec<FieldRef>, TableDefinition)> {
    if !mention.is_path() && planner.catalog.get(&mention.name)?.is_view() {
        let view = planner.mentioned(mention)?;
        return Ok((planner.result_of(&view)?, TableDefinition::default()));
    }
    let (name, mut table) = planner.definition(mention)?;
    let spec = planner.completed(&name, &mut table)?;
    let fields = planner.columns(&table, &spec)?.fields;
    let in_order = table.names().filter_map(|name| fields.iter().find(|field| field.name() == name));
    let fields = crate::function::storable_fields(&in_order.cloned().collect(), &planner.settings.zone);
    Ok((fields, table))
}

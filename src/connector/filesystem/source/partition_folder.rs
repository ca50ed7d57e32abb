//! Reads the partition values in a path of `column=value` folders, and prunes the folders that a job's filters rule
//! out.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::SchemaRef;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, Volatility};

use super::constant_columns::{ConstantColumns, metadata_value};
use super::file::ListedFile;
use super::listing::WILDCARDS;
use super::table::FileTable;
use crate::Result;
use crate::chunk::new_batch;
use crate::connector::ScanRequest;
use crate::connector::file_names::{PartitionNames, PartitionValue};
use crate::format::{self, convert_column, parse_column};
use crate::function::{self, ExprUsage};
use crate::store::PathKind;

/// One folder of a table: which columns its path supplies, and which its files must store.
pub struct PartitionFolder {
    /// The physical columns that the folder's files store.
    pub stored_schema: SchemaRef,
    /// The indices in `stored_schema` of the columns that the job reads.
    pub projection: Vec<usize>,
    /// For each physical column, the value that the folder's path supplies, as an array of one row.
    path_values: Vec<Option<ArrayRef>>,
    /// Whether no row in the folder can pass the job's filters.
    pub is_pruned: bool,
}

impl PartitionFolder {
    /// `folder` is the path relative to the table's root.
    pub fn new(folder: &str, table: &FileTable, request: &ScanRequest) -> Result<Self> {
        let path_values = parse_path_values(folder, table)?;
        let (stored_columns, path_columns): (Vec<usize>, Vec<usize>) =
            (0..path_values.len()).partition(|&column| path_values[column].is_none());

        let path_schema = Arc::new(table.spec.schema.project(&path_columns)?);
        // A filter on other columns cannot be compiled for `path_schema`, and so prunes nothing.
        let rules_out_folder = |filter: &Expr| {
            let values = path_values.iter().flatten().cloned().collect();
            is_always_false(filter, &path_schema, values).unwrap_or(false)
        };
        let is_pruned = !path_columns.is_empty() && request.filters.iter().any(rules_out_folder);

        let projection =
            request.columns.iter().filter_map(|column| stored_columns.binary_search(column).ok()).collect();
        let stored_schema = Arc::new(table.spec.schema.project(&stored_columns)?);
        Ok(Self { stored_schema, projection, path_values, is_pruned })
    }

    /// The partition values and the metadata that the job reads for a file in this folder. `projected_schema` is the
    /// schema of the request's columns.
    pub fn constant_columns(
        &self,
        file: &ListedFile,
        table: &FileTable,
        request: &ScanRequest,
        projected_schema: SchemaRef,
    ) -> Result<ConstantColumns> {
        let zone = &table.spec.zone;
        let physical_count = self.path_values.len();
        let mut values = Vec::with_capacity(request.columns.len());
        for &column in &request.columns {
            if column < physical_count {
                values.push(self.path_values[column].clone());
            } else {
                let metadata = &table.spec.metadata[column - physical_count];
                let value = metadata_value(&metadata.key, file, zone)?;
                values.push(Some(convert_column(&value, metadata.field.data_type(), zone)?));
            }
        }
        Ok(ConstantColumns { values, schema: projected_schema })
    }
}

/// For each physical column, parses the value that the innermost folder with the column's name holds, if there is one.
fn parse_path_values(folder: &str, table: &FileTable) -> Result<Vec<Option<ArrayRef>>> {
    let names = PartitionNames::new(&table.spec);
    let mut folder_values = values_in_table_path(table, &names);
    folder_values.extend(names.parse_path(folder));

    let fields = table.spec.schema.fields();
    let mut values = Vec::new();
    for field in fields {
        let Some(found) = folder_values.iter().rfind(|value| value.belongs_to(field.name(), fields)) else {
            values.push(None);
            continue;
        };
        table.warnings.add_partition_column(field.name());
        let value =
            parse_column([found.text.as_deref()], field.data_type(), &table.spec.zone).map_err(|error| {
                error.at(format!("the folder {folder} of {}, column {}", table.path, field.name()))
            })?;
        values.push(Some(value));
    }
    Ok(values)
}

/// The partition values in the table's own `'path'`, before any wildcard. They count only for the columns that are
/// declared as partition columns.
fn values_in_table_path(table: &FileTable, names: &PartitionNames) -> Vec<PartitionValue> {
    let path = match PathKind::parse(&table.path) {
        Ok(PathKind::Local(path)) => path,
        _ => table.path.as_str().into(),
    };
    let mut levels: Vec<&str> = path.split('/').take_while(|level| !level.contains(WILDCARDS)).collect();
    let ends_in_file_name = format::by_path(&levels.join("/")).is_some();
    if ends_in_file_name {
        levels.pop();
    }
    let fields = table.spec.schema.fields();
    let mut values = names.parse_path(&levels.join("/"));
    values.retain(|value| table.spec.partitioned_by.iter().any(|column| value.belongs_to(column, fields)));
    values
}

/// Whether `filter` is sure to reject every row with these `values`, which are one row of `schema`.
fn is_always_false(filter: &Expr, schema: &SchemaRef, values: Vec<ArrayRef>) -> Result<bool> {
    let may_vary = |expr: &Expr| match expr {
        Expr::ScalarFunction(call) => Ok(call.func.signature().volatility != Volatility::Immutable),
        _ => Ok(false),
    };
    if filter.exists(may_vary)? {
        return Ok(false);
    }
    let predicate = function::compile(filter, &DFSchema::try_from(schema.clone())?, ExprUsage::Condition)?;
    let passes = predicate.evaluate(&new_batch(schema, values, 1)?)?.into_array(1)?;
    Ok(passes.as_boolean_opt().is_some_and(|passes| passes.true_count() == 0))
}

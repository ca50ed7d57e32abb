//! The columns that a file does not hold: those of its `name=value` folders, and its metadata.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, StringViewArray, TimestampNanosecondArray, UInt32Array,
};
use arrow::compute::take;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, Volatility};

use super::Files;
use super::listing::{File, Place};
use crate::chunk::{Chunk, new_batch};
use crate::connector::filesystem::names::PartitionNames;
use crate::connector::{ScanRequest, TableSpec};
use crate::format::read::{convert_column, parse_column};
use crate::store::PathKind;
use crate::{Result, options};

const METADATA: [&str; 4] = ["file.path", "file.name", "file.size", "file.modification-time"];

pub fn folder_of(file: &File) -> &str {
    file.name.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// The names and values in a path of folders.
pub fn values(folder: &str, table: &TableSpec) -> Vec<(String, Option<String>)> {
    PartitionNames::new(table).values(folder).into_iter().map(|value| (value.column, value.text)).collect()
}

/// One value.
pub fn metadata(key: &str, file: &File, zone: &Arc<str>) -> Result<ArrayRef> {
    let text = |text: &str| Arc::new(StringViewArray::from_iter_values([text]));
    Ok(match (key, &file.place) {
        ("file.path", Place::Local(path)) => text(&path.to_string_lossy()),
        ("file.path", _) => text(&file.shown),
        ("file.name", _) => text(file.shown.rsplit('/').next().unwrap_or_default()),
        ("file.size", _) => Arc::new(Int64Array::from(vec![file.size as i64])),
        ("file.modification-time", _) => {
            Arc::new(TimestampNanosecondArray::from(vec![file.modified]).with_timezone(zone.clone()))
        }
        _ => return Err(options::unknown_name("metadata key", key, METADATA)),
    })
}

/// What the files of one folder hold of a request.
pub struct Folder {
    /// The physical columns that its files hold, and the indices of the wanted ones among them.
    pub stored: SchemaRef,
    pub columns: Vec<usize>,
    /// For each physical column, the one value that the folder's name gives it.
    values: Vec<Option<ArrayRef>>,
    /// No row in it can pass the request's filters.
    pub pruned: bool,
}

impl Folder {
    pub fn new(name: &str, files: &Files, request: &ScanRequest) -> Result<Self> {
        let table = &files.table;
        // Folders above the root count only for columns that are declared to be partitions.
        let path = match PathKind::parse(&files.path) {
            Ok(PathKind::Local(path)) => path,
            _ => files.path.as_str().into(),
        };
        let above = path.split('/').take_while(|level| !level.contains(['*', '?', '['])).collect::<Vec<_>>();
        let above = &above
            [..above.len() - usize::from(crate::format::FormatKind::of_path(&above.join("/")).is_some())];
        let names = PartitionNames::new(table);
        let fields = table.schema.fields();
        let mut named = names.values(&above.join("/"));
        named.retain(|value| table.partitioned_by.iter().any(|column| value.is_of(column, fields)));
        named.extend(names.values(name));
        let mut values = Vec::new();
        for field in fields {
            let found = named.iter().rfind(|value| value.is_of(field.name(), fields));
            if found.is_some() {
                files.warnings.add_partition_column(field.name());
            }
            let value =
                found.map(|value| parse_column([value.text.as_deref()], field.data_type(), &table.zone));
            let place = || format!("the folder {name} of {}, column {}", files.path, field.name());
            values.push(value.transpose().map_err(|error| error.at(place()))?);
        }
        let (stored, given): (Vec<usize>, Vec<usize>) =
            (0..values.len()).partition(|column| values[*column].is_none());
        let known = Arc::new(table.schema.project(&given)?);
        let fails =
            |filter| fails(filter, &known, values.iter().flatten().cloned().collect()).unwrap_or(false);
        Ok(Self {
            columns: request.columns.iter().filter_map(|column| stored.binary_search(column).ok()).collect(),
            stored: Arc::new(table.schema.project(&stored)?),
            pruned: !given.is_empty() && request.filters.iter().any(fails),
            values,
        })
    }

    pub fn constants(
        &self,
        file: &File,
        files: &Files,
        request: &ScanRequest,
        schema: SchemaRef,
    ) -> Result<Constants> {
        let table = &files.table;
        let value = |column: &usize| match column
            .checked_sub(self.values.len())
            .map(|index| &table.metadata[index])
        {
            Some(wanted) => convert_column(
                &metadata(&wanted.key, file, &table.zone)?,
                wanted.field.data_type(),
                &table.zone,
            )
            .map(Some),
            None => Ok(self.values[*column].clone()),
        };
        Ok(Constants { values: request.columns.iter().map(value).collect::<Result<_>>()?, schema })
    }
}

/// Whether a filter is sure to fail on these values. One on other columns cannot be planned, and so is not.
fn fails(filter: &Expr, schema: &Arc<Schema>, values: Vec<ArrayRef>) -> Result<bool> {
    let varies = |expr: &Expr| {
        Ok(
            matches!(expr, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable),
        )
    };
    if filter.exists(varies)? {
        return Ok(false);
    }
    let columns = DFSchema::try_from(schema.clone())?;
    let filter = crate::function::compile(filter, &columns, crate::function::ExprUsage::Condition)?;
    let passes = filter.evaluate(&new_batch(schema, values, 1)?)?.into_array(1)?;
    Ok(passes.as_boolean_opt().is_some_and(|passes| passes.true_count() == 0))
}

/// For each wanted column, the value that it has throughout a file, unless it is read from the file.
pub struct Constants {
    values: Vec<Option<ArrayRef>>,
    schema: SchemaRef,
}

impl Constants {
    /// Puts them among the columns that were read.
    pub fn complete(&self, chunks: Vec<Chunk>) -> Result<Vec<Chunk>> {
        let longest = chunks.iter().map(Chunk::len).max().unwrap_or(0);
        let repeat = |value: &ArrayRef| take(value, &UInt32Array::from(vec![0; longest]), None);
        let repeated = self
            .values
            .iter()
            .map(|value| value.as_ref().map(repeat).transpose())
            .collect::<Result<Vec<_>, _>>()?;
        let complete = |chunk: Chunk| {
            let mut read = chunk.batch.columns().iter().cloned();
            let column = |value: &Option<ArrayRef>| {
                value.as_ref().map(|value| value.slice(0, chunk.len())).or_else(|| read.next())
            };
            let columns = repeated.iter().filter_map(column).collect();
            chunk.with_columns(&self.schema, columns)
        };
        chunks.into_iter().map(complete).collect()
    }
}

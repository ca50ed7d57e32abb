//! Lowers `VALUES` and a `SELECT` with no `FROM`: their rows are computed at planning time and read from memory.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{EmptyRelation, Values};

use crate::Result;
use crate::chunk::new_batch;
use crate::connector::MemorySource;
use crate::operator::project::{cast_exact, evaluate};
use crate::plan::SourceTable;
use crate::plan::lower::context::Lowering;
use crate::plan::lower::expression::compile_expr;
use crate::plan::lower::schema::batch_schema;
use crate::plan::lower::stream::PlannedStream;

impl Lowering<'_> {
    pub fn lower_values(&mut self, node: &Values) -> Result<PlannedStream> {
        let schema = batch_schema(&node.schema);
        let mut columns = Vec::new();
        for (index, field) in schema.fields().iter().enumerate() {
            columns.push(evaluate_column(node, index, field.data_type())?);
        }
        Ok(self.add_memory_source(new_batch(&schema, columns, node.values.len())?))
    }

    pub fn lower_empty_relation(&mut self, node: &EmptyRelation) -> Result<PlannedStream> {
        let schema = batch_schema(&node.schema);
        let batch = if node.produce_one_row {
            let nulls = schema.fields().iter().map(|field| new_null_array(field.data_type(), 1)).collect();
            new_batch(&schema, nulls, 1)?
        } else {
            RecordBatch::new_empty(schema)
        };
        Ok(self.add_memory_source(batch))
    }

    fn add_memory_source(&mut self, batch: RecordBatch) -> PlannedStream {
        let schema = batch.schema();
        let source = Arc::new(MemorySource { schema: schema.clone(), batches: vec![batch], row_kinds: None });
        let id = self.register_table(Arc::new(SourceTable::unnamed("values", source)));
        let scanned = &mut self.tables[id];
        scanned.read_all_columns();
        PlannedStream { ordered: true, ..PlannedStream::new(scanned.step, schema) }
    }
}

/// Evaluates the expression at `index` in every row of `node`.
fn evaluate_column(node: &Values, index: usize, data_type: &DataType) -> Result<ArrayRef> {
    let one_row = new_batch(&Arc::new(Schema::empty()), Vec::new(), 1)?;
    let mut values = Vec::new();
    for row in &node.values {
        let expr = compile_expr(&row[index], &DFSchema::empty())?;
        values.push(cast_exact(evaluate(&expr, &one_row)?, data_type)?);
    }
    let arrays: Vec<&dyn Array> = values.iter().map(AsRef::as_ref).collect();
    Ok(concat(&arrays)?)
}

//! Joins two complete sets of rows, such as those of the windows that close together.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::{JoinType, NullEquality};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{HashJoinExec, JoinOn, NestedLoopJoinExec, PartitionMode};

use crate::Result;
use crate::chunk::new_batch;
use crate::operator::Downstream;
use crate::operator::window::WindowEvaluator;

#[derive(Clone)]
pub struct WindowJoin {
    pub input_schemas: [SchemaRef; 2],
    pub join_type: JoinType,
    pub on: JoinOn,
    pub null_equality: NullEquality,
    pub filter: Option<JoinFilter>,
    /// The columns of DataFusion's result that make up `schema`.
    pub projection: Vec<usize>,
    pub schema: SchemaRef,
    pub context: Arc<TaskContext>,
}

impl WindowJoin {
    /// DataFusion builds its table from the left, so the smaller side is put there.
    pub fn plan(&self, sides: &[Vec<RecordBatch>]) -> Result<Arc<dyn ExecutionPlan>> {
        let (left, right) = (
            memory_source(&self.input_schemas[0], &sides[0])?,
            memory_source(&self.input_schemas[1], &sides[1])?,
        );
        let rows = |side: usize| sides[side].iter().map(RecordBatch::num_rows).sum::<usize>();
        let (filter, columns) = (self.filter.clone(), Some(self.projection.clone()));
        if self.on.is_empty() {
            return Ok(Arc::new(NestedLoopJoinExec::try_new(left, right, filter, &self.join_type, columns)?));
        }
        let (on, mode) = (self.on.clone(), PartitionMode::CollectLeft);
        let join = HashJoinExec::try_new(
            left,
            right,
            on,
            filter,
            &self.join_type,
            columns,
            mode,
            self.null_equality,
            false,
        )?;
        let swappable = !matches!(self.join_type, JoinType::LeftMark | JoinType::RightMark);
        Ok(if swappable && rows(0) > rows(1) { join.swap_inputs(mode)? } else { Arc::new(join) })
    }
}

impl WindowEvaluator for WindowJoin {
    fn accepts_partial_input(&self, input: usize) -> bool {
        use JoinType::*;
        matches!(
            (self.join_type, input),
            (Inner, _)
                | (Left | LeftSemi | LeftAnti | LeftMark, 0)
                | (Right | RightSemi | RightAnti | RightMark, 1)
        )
    }

    fn evaluate(&mut self, sides: &[Vec<RecordBatch>], out: &mut dyn Downstream) -> Result<()> {
        if self.join_type == JoinType::Inner && sides.iter().any(Vec::is_empty) {
            return Ok(());
        }
        for batch in futures::executor::block_on_stream(self.plan(sides)?.execute(0, self.context.clone())?) {
            let batch = batch?;
            out.emit(new_batch(&self.schema, batch.columns().to_vec(), batch.num_rows())?.into())?;
        }
        Ok(())
    }
}

/// Batches as the input of a DataFusion plan.
pub fn memory_source(schema: &SchemaRef, batches: &[RecordBatch]) -> Result<Arc<dyn ExecutionPlan>> {
    let named = batches.iter().map(|batch| new_batch(schema, batch.columns().to_vec(), batch.num_rows()));
    Ok(MemorySourceConfig::try_new_exec(&[named.collect::<Result<_>>()?], schema.clone(), None)?)
}

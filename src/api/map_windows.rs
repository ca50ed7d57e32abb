//! [`WindowedTable::map_windows`], which passes all the rows of each key and window to the user's function.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, SortField};

use super::batch_function::{BatchFunction, describe_columns};
use super::fallible::AnyError;
use super::keyed::TableWithKeys;
use super::table::Table;
use super::window_definition::{TimeWindow, WindowDefinition, WindowTime};
use super::windowed::{WINDOW_END, WINDOW_TIME, WindowedTable};
use crate::chunk::{Chunk, concat_rows, take_rows};
use crate::hash::KeyInterner;
use crate::hash::counting_sort::sort_rows_by_group;
use crate::operator::window::{TagLayout, WindowEvaluator, WindowInput, WindowOperator, WindowSpec};
use crate::operator::{Downstream, Operator, Progress};
use crate::plan::logical::custom::CustomOperatorSpec;
use crate::plan::{Routing, StateRetention, StepNeeds};
use crate::time::Watermark;
use crate::{Error, Result};

/// The kind of the step, in plans and checkpoints.
const STEP_KIND: &str = "map windows";

impl WindowedTable {
    /// Calls `function` once for each key and window, with all its rows in arrival order. The rows have the table's
    /// columns, followed by the window's. `function` may return any number of rows, with the columns of `schema`.
    ///
    /// Every row is stored until its window closes, so prefer [`Self::aggregate`] where that is enough.
    pub fn map_windows<F>(self, schema: impl Into<SchemaRef>, function: F) -> Result<Table>
    where
        F: Fn(RecordBatch) -> Result<RecordBatch, AnyError> + Send + Sync + 'static,
    {
        let window = self.window.definition()?;
        let key_count = self.input.0.as_ref().map_or(0, |input| input.keys.len());
        // The operator for time windows reads the time domain from `window_time`, so that column is always added. It is
        // the last one, and is hidden from the function unless the user asked for it.
        let hides_window_time = matches!(window, WindowDefinition::Time(_)) && !self.has_window_time;
        let windowed = if hides_window_time { self.with_window_time() } else { self };
        let results = windowed.per_window(|TableWithKeys { table, keys }| {
            let function = BatchFunction::new(&table, &schema.into(), function)?;
            let (key_names, window_names) = keys.split_at(key_count);
            let mut group_columns = Vec::new();
            for name in window_names.iter().chain(key_names) {
                group_columns.push(function.input_schema.index_of(name)?);
            }
            let width = function.input_schema.fields().len();
            let visible_columns = if hides_window_time { width - 1 } else { width };
            let evaluator = MapWindowsEvaluator { function, group_columns, visible_columns };
            match &window {
                WindowDefinition::Time(window) => map_time_windows(table, key_names, window, evaluator),
                WindowDefinition::Policy(_) => map_policy_windows(table, evaluator),
            }
        })?;
        Ok(results.with_time_column(None))
    }
}

/// Adds a step that buffers the rows of each time window, and evaluates them when the window closes.
fn map_time_windows(
    input: Table,
    key_names: &[String],
    window: &TimeWindow,
    evaluator: MapWindowsEvaluator,
) -> Result<Table> {
    let input_schema = evaluator.function.input_schema.clone();
    let output_schema = evaluator.function.output_schema.clone();
    let end_column = input_schema.index_of(WINDOW_END)?;
    let time_column = input_schema.index_of(WINDOW_TIME)?;
    let mut partition_key =
        key_names.iter().map(|name| input_schema.index_of(name)).collect::<Result<Vec<_>, _>>()?;
    if partition_key.is_empty() {
        partition_key.push(end_column);
    }
    let routing = Routing::Key(partition_key.clone());
    let kind = window.kind;
    let fingerprint =
        format!("{} by [{}] over {kind}", describe_columns(&input_schema), key_names.join(", "));

    let mut spec = CustomOperatorSpec::new(STEP_KIND, output_schema.clone(), move |context| {
        let domain =
            context.domains[0][time_column].ok_or_else(|| Error::internal("window_time is no time"))?;
        let windows = Arc::new(WindowSpec::new(kind, domain, input_schema.field(time_column).data_type())?);
        let input = WindowInput::windowed(
            windows,
            end_column,
            TagLayout::WindowEnd,
            Vec::new(),
            partition_key.clone(),
        );
        Ok(WindowOperator::new(&[input], evaluator.clone()))
    });
    let time_needs =
        if window.time == WindowTime::Processing { StepNeeds::CLOCK } else { StepNeeds::WATERMARK };
    spec.detail = describe_columns(&output_schema);
    spec = spec.with_state(fingerprint, StateRetention::UntilWindowsClose);
    spec.needs = time_needs | StepNeeds::ARRIVAL_ORDER;
    spec.closes_windows = true;
    input.add_custom_step(spec, routing)
}

/// Adds a step that evaluates the firings of a policy window. Each is routed to one partition by its `window_id`.
fn map_policy_windows(input: Table, evaluator: MapWindowsEvaluator) -> Result<Table> {
    let output_schema = evaluator.function.output_schema.clone();
    let window_id_column = evaluator.group_columns[0];
    let mut spec = CustomOperatorSpec::new(STEP_KIND, output_schema.clone(), move |_| {
        Ok(PerMicroBatchOperator::new(1, evaluator.clone()))
    });
    spec.detail = describe_columns(&output_schema);
    input.add_custom_step(spec, Routing::Key(vec![window_id_column]))
}

/// Groups the rows of some complete windows by window and key, and calls the user's function on each group.
#[derive(Clone)]
struct MapWindowsEvaluator {
    function: BatchFunction,
    /// The columns of the window, followed by those of the key.
    group_columns: Vec<usize>,
    /// The number of leading columns that the function gets.
    visible_columns: usize,
}

impl WindowEvaluator for MapWindowsEvaluator {
    fn evaluate(&mut self, inputs: &[Vec<RecordBatch>], out: &mut dyn Downstream) -> Result<()> {
        let batches = &inputs[0];
        if batches.is_empty() {
            return Ok(());
        }
        let rows = concat_rows(batches)?;
        let key: Vec<ArrayRef> =
            self.group_columns.iter().map(|column| rows.column(*column).clone()).collect();
        for group in sorted_groups(&key, rows.num_rows())? {
            let group_rows = take_rows(&rows, &UInt32Array::from(group))?;
            out.emit(self.function.call(&group_rows, self.visible_columns)?.into())?;
        }
        Ok(())
    }
}

/// The indices of the rows of each distinct key, with the keys in ascending order and the rows in arrival order.
fn sorted_groups(key: &[ArrayRef], row_count: usize) -> Result<Vec<Vec<u32>>> {
    let mut interner = KeyInterner::new(key.iter().map(|column| column.data_type().clone()))?;
    let mut row_groups = Vec::new();
    interner.intern(key, row_count, &mut row_groups)?;
    let rows = sort_rows_by_group(&row_groups, interner.len());

    let distinct_keys = interner.take_keys()?;
    let sort_fields = distinct_keys.iter().map(|column| SortField::new(column.data_type().clone())).collect();
    let sort_keys = RowConverter::new(sort_fields)?.convert_columns(&distinct_keys)?;
    let mut groups: Vec<usize> = (0..sort_keys.num_rows()).collect();
    groups.sort_unstable_by_key(|group| sort_keys.row(*group));
    Ok(groups.into_iter().map(|group| rows.items[rows.offsets.range(group)].to_vec()).collect())
}

/// Evaluates all the rows of each micro-batch together, at its end. It follows a policy window, which emits only whole
/// firings, and so it needs no state.
pub(super) struct PerMicroBatchOperator<E> {
    /// The batches of each input in this micro-batch.
    inputs: Vec<Vec<RecordBatch>>,
    evaluator: E,
}

impl<E> PerMicroBatchOperator<E> {
    pub fn new(input_count: usize, evaluator: E) -> Self {
        Self { inputs: vec![Vec::new(); input_count], evaluator }
    }
}

impl<E: WindowEvaluator> Operator for PerMicroBatchOperator<E> {
    fn process(&mut self, input: usize, chunk: Chunk, _: &mut dyn Downstream) -> Result<()> {
        self.inputs[input].push(chunk.batch);
        Ok(())
    }

    fn advance(&mut self, progress: Progress<'_>, out: &mut dyn Downstream) -> Result<Watermark> {
        if self.inputs.iter().any(|batches| !batches.is_empty()) {
            self.evaluator.evaluate(&self.inputs, out)?;
            for batches in &mut self.inputs {
                batches.clear();
            }
        }
        Ok(progress.watermark)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float64Array, StringViewArray};

    use super::*;

    #[test]
    fn groups_are_sorted_by_key_and_keep_their_rows_in_order() {
        let strings = StringViewArray::from(vec![Some("b"), Some("a"), None, Some("b"), Some("a")]);
        assert_eq!(sorted_groups(&[Arc::new(strings)], 5).unwrap(), [vec![2], vec![1, 4], vec![0, 3]]);
    }

    #[test]
    fn both_zeros_are_one_group_and_so_are_all_nans() {
        let floats = Float64Array::from(vec![f64::NAN, 0.0, -f64::NAN, -0.0, -1.0]);
        assert_eq!(sorted_groups(&[Arc::new(floats)], 5).unwrap(), [vec![4], vec![1, 3], vec![0, 2]]);
    }
}

//! Sums, counts and extremes of sliding policy windows by the two-stacks algorithm, in amortized constant time for
//! each row and firing.
//!
//! A window is split into a *front* of old rows, with the aggregate of each of its suffixes, and a *back* of new
//! rows, with one running aggregate. A firing combines one of each. When eviction has used up the front, the whole
//! window becomes the front (a *flip*), so each row is read at most twice. Nothing is ever subtracted, so a float
//! sum keeps no rounding error from rows that have left.
//!
//! The stack operations are planned once for each firing, and then run on each column of each aggregate's state.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, PrimitiveArray};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Float64Type, Int64Type};
use datafusion::logical_expr::EmitTo;

use super::membership::Firing;
use super::output::{FiringAggregates, FiringBatch, FiringOutput};
use crate::Result;
use crate::chunk::CHUNK_ROWS;
use crate::float::canonicalize_floats;
use crate::function::{Extreme, Retraction, aggregate_properties};
use crate::operator::Downstream;
use crate::operator::aggregate::AggregateCall;
use crate::operator::project::cast_exact;

/// Stands for the suffix of an empty front. It is out of bounds for any list of suffixes.
const NO_SUFFIX: u32 = u32::MAX;
const ROWS_PER_FLUSH: usize = 4 * CHUNK_ROWS;

/// Emits one row of aggregates for each firing. Check each call with [`Self::supports`] first.
pub struct TwoStacksAggregator {
    aggregates: Arc<FiringAggregates>,
    /// For each call, one entry for each column of its partial state.
    columns: Vec<Vec<Box<dyn StateColumn>>>,
    /// By key id.
    splits: Vec<WindowSplit>,
    plan: StackPlan,
    /// The numbers of the rows that the plan's steps read, one step after another.
    rows: Vec<u32>,
}

/// How a key's window was split between the two stacks when it last fired.
#[derive(Clone, Copy, Default)]
struct WindowSplit {
    front_len: u32,
    back_len: u32,
    /// The suffixes of all keys share one list. This key has the `suffix_capacity` entries before `suffix_end`, and
    /// its front uses the last of them.
    suffix_end: u32,
    suffix_capacity: u32,
}

/// The stack operations for the firings since the last flush.
#[derive(Default)]
struct StackPlan {
    /// One for each firing.
    steps: Vec<StackStep>,
    key_count: usize,
    /// The length of the list of suffixes.
    suffix_count: usize,
}

/// What one firing does to the stacks of its key.
#[derive(Clone, Copy)]
struct StackStep {
    key: u32,
    /// How many rows the step reads.
    row_count: u32,
    /// The index of the suffix that starts with the window's first row, or [`NO_SUFFIX`].
    suffix: u32,
    operation: StackOperation,
}

/// What a [`StackStep`] does with the rows that it reads.
#[derive(Clone, Copy)]
enum StackOperation {
    /// They become the back.
    StartBack,
    /// They are added to the back.
    ExtendBack,
    /// They are the whole window, and become the front.
    Flip,
}

impl TwoStacksAggregator {
    /// Whether this aggregator can compute `call`.
    pub fn supports(call: &AggregateCall) -> bool {
        state_columns(call).is_some()
    }

    pub fn new(aggregates: Arc<FiringAggregates>) -> Self {
        let columns = aggregates.calls.iter().filter_map(state_columns).collect();
        Self { aggregates, columns, splits: Vec::new(), plan: StackPlan::default(), rows: Vec::new() }
    }
}

impl FiringOutput for TwoStacksAggregator {
    #[inline]
    fn add(&mut self, firing: Firing<'_>) -> bool {
        if firing.key >= self.splits.len() {
            self.splits.resize(firing.key + 1, WindowSplit::default());
        }
        let split = &mut self.splits[firing.key];
        let mut row_count = firing.len;
        let operation;
        if firing.overlap == 0 {
            operation = StackOperation::StartBack;
            split.front_len = 0;
            split.back_len = firing.len;
        } else if firing.overlap >= split.back_len {
            // Only rows of the front have been evicted, so only the new rows are read.
            operation =
                if split.back_len == 0 { StackOperation::StartBack } else { StackOperation::ExtendBack };
            row_count = firing.len - firing.overlap;
            split.front_len = firing.overlap - split.back_len;
            split.back_len += row_count;
        } else {
            operation = StackOperation::Flip;
            if firing.len > split.suffix_capacity {
                split.suffix_capacity = firing.len.max(2 * split.suffix_capacity);
                self.plan.suffix_count += split.suffix_capacity as usize;
                split.suffix_end = self.plan.suffix_count as u32;
            }
            split.front_len = firing.len;
            split.back_len = 0;
        }
        let suffix = if split.front_len == 0 { NO_SUFFIX } else { split.suffix_end - split.front_len };
        self.plan.steps.push(StackStep { key: firing.key as u32, row_count, suffix, operation });
        firing.append_last_rows(row_count, &mut self.rows);
        self.plan.steps.len() >= CHUNK_ROWS || self.rows.len() >= ROWS_PER_FLUSH
    }

    fn flush(&mut self, firings: &FiringBatch<'_>, out: &mut dyn Downstream) -> Result<()> {
        self.plan.key_count = self.splits.len();
        let rows = firings.log.gather(&self.rows, &self.aggregates.columns)?;
        let groups: Vec<usize> = (0..firings.window_ids.len()).collect();
        let mut results = Vec::new();
        for (call, columns) in self.aggregates.calls.iter().zip(&mut self.columns) {
            let (arguments, filter) = call.evaluate_inputs(&rows)?;
            let mut accumulator = call.accumulator()?;
            let row_states = accumulator.convert_to_state(&arguments, filter.as_ref())?;
            let mut firing_states = Vec::with_capacity(columns.len());
            for (column, row_states) in columns.iter_mut().zip(row_states) {
                firing_states.push(column.run(row_states, &self.plan)?);
            }
            if aggregate_properties(call.function.fun()).extreme.is_some() {
                // The state of `MIN` and `MAX` is one column, which is also their result.
                results.extend(firing_states);
            } else {
                accumulator.merge_batch(&firing_states, &groups, groups.len())?;
                results.push(accumulator.evaluate(EmitTo::All)?);
            }
        }
        self.plan.steps.clear();
        self.rows.clear();
        self.aggregates.emit(firings, results, out)
    }

    fn reset(&mut self) {
        *self = Self::new(self.aggregates.clone());
    }

    fn memory_bytes(&self) -> usize {
        let column_bytes: usize = self.columns.iter().flatten().map(|column| column.memory_bytes()).sum();
        column_bytes + self.splits.capacity() * size_of::<WindowSplit>()
    }
}

/// The stacks for each column of a call's partial state, or `None` if the call is not supported.
fn state_columns(call: &AggregateCall) -> Option<Vec<Box<dyn StateColumn>>> {
    if call.function.is_distinct() || !call.function.order_bys().is_empty() {
        return None;
    }
    let properties = aggregate_properties(call.function.fun());
    if let Some(extreme) = properties.extreme {
        return call.state_types.iter().map(|state_type| extreme_column(state_type, extreme)).collect();
    }
    // A variance is made of sums only for exact numbers, whose state begins with a 256-bit decimal.
    let is_made_of_sums = properties.retraction == Retraction::Subtraction
        || (properties.retraction == Retraction::SubtractionOfExactNumbers
            && matches!(call.state_types.first(), Some(DataType::Decimal256(..))));
    if !is_made_of_sums {
        return None;
    }
    call.state_types.iter().map(sum_column).collect()
}

fn sum_column(state_type: &DataType) -> Option<Box<dyn StateColumn>> {
    match state_type {
        DataType::Int64 => Some(SumColumn::<Int64Type>::boxed()),
        DataType::Float64 => Some(SumColumn::<Float64Type>::boxed()),
        DataType::Decimal128(..) => Some(SumColumn::<Decimal128Type>::boxed()),
        DataType::Decimal256(..) => Some(SumColumn::<Decimal256Type>::boxed()),
        _ => None,
    }
}

fn extreme_column(state_type: &DataType, extreme: Extreme) -> Option<Box<dyn StateColumn>> {
    let fits_i64 =
        state_type.is_signed_integer() || matches!(state_type, DataType::Date32 | DataType::Timestamp(..));
    match state_type {
        DataType::Decimal128(..) => Some(ExtremeColumn::<Decimal128Type>::boxed(extreme, state_type.clone())),
        DataType::Float32 | DataType::Float64 => {
            Some(ExtremeColumn::<Float64Type>::boxed(extreme, DataType::Float64))
        }
        _ if fits_i64 => Some(ExtremeColumn::<Int64Type>::boxed(extreme, DataType::Int64)),
        _ => None,
    }
}

/// The stacks of all keys for one column of an aggregate's partial state.
trait StateColumn: Send {
    /// Takes the column's value for each row that `plan` reads, and returns its value for each firing.
    fn run(&mut self, row_states: ArrayRef, plan: &StackPlan) -> Result<ArrayRef>;

    fn memory_bytes(&self) -> usize;
}

/// The two stacks of every key, for values of a monoid whose identity is `T::default()`.
#[derive(Default)]
struct MonoidStacks<T> {
    /// By key id, the aggregate of the back.
    backs: Vec<T>,
    /// The aggregates of the suffixes of the fronts, laid out as each [`WindowSplit`] says.
    suffixes: Vec<T>,
}

impl<T: Copy + Default> MonoidStacks<T> {
    /// Runs `plan` on the `values` of the rows that it reads, and returns the aggregate of each firing.
    #[inline]
    fn run(&mut self, values: &[T], plan: &StackPlan, combine: impl Fn(T, T) -> T) -> Vec<T> {
        self.backs.resize(plan.key_count, T::default());
        self.suffixes.resize(plan.suffix_count, T::default());
        let mut remaining = values;
        let run_step = |step: &StackStep| {
            let (step_values, rest) = remaining.split_at(step.row_count as usize);
            remaining = rest;
            self.run_step(step, step_values, &combine)
        };
        plan.steps.iter().map(run_step).collect()
    }

    #[inline]
    fn run_step(&mut self, step: &StackStep, values: &[T], combine: &impl Fn(T, T) -> T) -> T {
        let back = &mut self.backs[step.key as usize];
        let initial = match step.operation {
            StackOperation::StartBack => T::default(),
            StackOperation::ExtendBack => *back,
            StackOperation::Flip => {
                let suffixes = &mut self.suffixes[step.suffix as usize..][..values.len()];
                let mut total = T::default();
                for (suffix, value) in suffixes.iter_mut().zip(values).rev() {
                    total = combine(*value, total);
                    *suffix = total;
                }
                return total;
            }
        };
        *back = values.iter().copied().fold(initial, combine);
        match self.suffixes.get(step.suffix as usize) {
            Some(front) => combine(*front, *back),
            None => *back,
        }
    }

    fn memory_bytes(&self) -> usize {
        (self.backs.capacity() + self.suffixes.capacity()) * size_of::<T>()
    }
}

/// A state column that is never null, and that merges by addition.
struct SumColumn<T: ArrowPrimitiveType> {
    stacks: MonoidStacks<T::Native>,
}

impl<T: ArrowPrimitiveType> SumColumn<T> {
    fn boxed() -> Box<dyn StateColumn> {
        Box::new(Self { stacks: MonoidStacks::default() })
    }
}

impl<T: ArrowPrimitiveType> StateColumn for SumColumn<T> {
    fn run(&mut self, row_states: ArrayRef, plan: &StackPlan) -> Result<ArrayRef> {
        let sums = self.stacks.run(row_states.as_primitive::<T>().values(), plan, |a, b| a.add_wrapping(b));
        Ok(Arc::new(
            PrimitiveArray::<T>::new(sums.into(), None).with_data_type(row_states.data_type().clone()),
        ))
    }

    fn memory_bytes(&self) -> usize {
        self.stacks.memory_bytes()
    }
}

/// The state of `MIN` or `MAX`. NaN is larger than any number.
struct ExtremeColumn<T: ArrowPrimitiveType> {
    is_max: bool,
    /// The type that values are cast to, which `T` holds.
    data_type: DataType,
    stacks: MonoidStacks<Option<T::Native>>,
}

impl<T: ArrowPrimitiveType> ExtremeColumn<T> {
    fn boxed(extreme: Extreme, data_type: DataType) -> Box<dyn StateColumn> {
        Box::new(Self { is_max: matches!(extreme, Extreme::Max), data_type, stacks: MonoidStacks::default() })
    }
}

impl<T: ArrowPrimitiveType> StateColumn for ExtremeColumn<T> {
    fn run(&mut self, row_states: ArrayRef, plan: &StackPlan) -> Result<ArrayRef> {
        let row_states = canonicalize_floats(&cast_exact(row_states, &self.data_type)?);
        let row_states = row_states.as_primitive::<T>();
        let values: Vec<_> = if row_states.null_count() == 0 {
            row_states.values().iter().copied().map(Some).collect()
        } else {
            row_states.iter().collect()
        };
        let is_max = self.is_max;
        let extremes = self.stacks.run(&values, plan, |a, b| match (a, b) {
            (Some(a), Some(b)) => Some(if a.is_lt(b) == is_max { b } else { a }),
            _ => a.or(b),
        });
        let has_nulls = extremes.iter().any(Option::is_none);
        let nulls = if has_nulls { Some(extremes.iter().map(Option::is_some).collect()) } else { None };
        let values = extremes.iter().map(|extreme| extreme.unwrap_or_default()).collect();
        Ok(Arc::new(PrimitiveArray::<T>::new(values, nulls).with_data_type(self.data_type.clone())))
    }

    fn memory_bytes(&self) -> usize {
        self.stacks.memory_bytes()
    }
}

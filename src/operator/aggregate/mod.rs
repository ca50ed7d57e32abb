//! Aggregation in two halves: rows become partial states before the exchange, and merge after it.

pub mod distinct;
pub mod group;
pub mod recompute;
pub mod retracting;
pub mod retracting_distinct;
pub mod segment_tree;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use super::project::{PhysicalExprRef, cast_exact, evaluate, evaluate_all};
use super::window::WindowEvaluator;
use super::{Downstream, Operator};
use crate::Result;
use crate::chunk::{CHUNK_ROWS, Chunk, new_batch};
use crate::function::float_min_max_accumulator;
use crate::hash::key_interner::KeyInterner;

/// One call of an aggregate function.
#[derive(Clone)]
pub struct AggregateCall {
    pub function: Arc<AggregateFunctionExpr>,
    arguments: Vec<PhysicalExprRef>,
    filter: Option<PhysicalExprRef>,
    pub state_types: Vec<DataType>,
}

impl AggregateCall {
    pub fn new(function: Arc<AggregateFunctionExpr>, filter: Option<PhysicalExprRef>) -> Result<Self> {
        let order = function.order_bys().iter().map(|sort| sort.expr.clone());
        let arguments = function.expressions().into_iter().chain(order).collect();
        let state = function.state_fields()?.iter().map(|field| field.data_type().clone()).collect();
        let call = Self { function, arguments, filter, state_types: state };
        // A function that cannot take these arguments is found out at planning.
        call.function.create_accumulator()?;
        Ok(call)
    }

    pub fn accumulator(&self) -> Result<Box<dyn GroupsAccumulator>> {
        if let Some(accumulator) = float_min_max_accumulator(&self.function) {
            return Ok(accumulator);
        }
        if self.function.groups_accumulator_supported() {
            return Ok(self.function.create_groups_accumulator()?);
        }
        let function = self.function.clone();
        Ok(Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())))
    }

    pub fn evaluate_inputs(&self, rows: &RecordBatch) -> Result<(Vec<ArrayRef>, Option<BooleanArray>)> {
        let filter = |filter| {
            Ok::<_, crate::Error>(
                cast_exact(evaluate(filter, rows)?, &DataType::Boolean)?.as_boolean().clone(),
            )
        };
        Ok((evaluate_all(&self.arguments, rows)?, self.filter.as_ref().map(filter).transpose()?))
    }
}

/// Keys and the calls that are computed for each. A row of partial states is the key, then each
/// call's state.
pub struct Aggregation {
    keys: usize,
    calls: Vec<AggregateCall>,
    states: SchemaRef,
    results: SchemaRef,
}

impl Aggregation {
    pub fn new(key: Vec<DataType>, calls: Vec<AggregateCall>) -> Self {
        let after_key = |types: Vec<DataType>| {
            let field = |(index, data_type)| Field::new(format!("c{index}"), data_type, true);
            Arc::new(Schema::new(key.iter().cloned().chain(types).enumerate().map(field).collect::<Vec<_>>()))
        };
        let states = after_key(calls.iter().flat_map(|call| call.state_types.clone()).collect());
        let results = after_key(calls.iter().map(|call| call.function.field().data_type().clone()).collect());
        Self { keys: key.len(), calls, states, results }
    }

    pub fn state_schema(&self) -> &SchemaRef {
        &self.states
    }

    /// The key, then each call's result.
    pub fn result_schema(&self) -> &SchemaRef {
        &self.results
    }

    pub fn totals(self: &Arc<Self>) -> Result<HashAggregate> {
        let groups = KeyInterner::new(
            self.states.fields()[..self.keys].iter().map(|field| field.data_type().clone()),
        )?;
        Ok(HashAggregate {
            of: self.clone(),
            groups,
            accumulators: self.accumulators()?,
            assigned: Vec::new(),
        })
    }

    /// The states of no rows, as one row with no key.
    pub fn empty_state(&self) -> Result<Vec<ArrayRef>> {
        let mut columns = Vec::new();
        for call in &self.calls {
            for (state, data_type) in
                call.function.create_accumulator()?.state()?.iter().zip(&call.state_types)
            {
                columns.push(cast_exact(state.to_array()?, data_type)?);
            }
        }
        Ok(columns)
    }

    /// Merges rows of states, with no key, into one for each of `groups` groups. No group may be empty.
    pub fn merge_states(
        &self,
        states: &[ArrayRef],
        assigned: &[usize],
        groups: usize,
    ) -> Result<Vec<ArrayRef>> {
        let mut columns = Vec::new();
        for mut accumulator in self.holding(states, assigned, groups)? {
            columns.extend(accumulator.state(EmitTo::All)?);
        }
        self.keyless(&self.states, columns)
    }

    /// The results of rows of states, with no key.
    pub fn evaluate_states(&self, states: &[ArrayRef], rows: usize) -> Result<Vec<ArrayRef>> {
        let mut accumulators = self.holding(states, &(0..rows).collect::<Vec<_>>(), rows)?;
        let results = accumulators.iter_mut().map(|accumulator| accumulator.evaluate(EmitTo::All));
        self.keyless(&self.results, results.collect::<Result<_, _>>()?)
    }

    fn holding(
        &self,
        mut states: &[ArrayRef],
        assigned: &[usize],
        groups: usize,
    ) -> Result<Vec<Box<dyn GroupsAccumulator>>> {
        let mut accumulators = self.accumulators()?;
        for (call, accumulator) in self.calls.iter().zip(&mut accumulators) {
            let own;
            (own, states) = states.split_at(call.state_types.len());
            accumulator.merge_batch(own, assigned, groups)?;
        }
        Ok(accumulators)
    }

    fn keyless(&self, schema: &Schema, columns: Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
        let fields = &schema.fields()[self.keys..];
        columns.into_iter().zip(fields).map(|(column, field)| cast_exact(column, field.data_type())).collect()
    }

    fn accumulators(&self) -> Result<Vec<Box<dyn GroupsAccumulator>>> {
        self.calls.iter().map(AggregateCall::accumulator).collect()
    }
}

/// The running states of some groups.
pub struct HashAggregate {
    of: Arc<Aggregation>,
    groups: KeyInterner,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    assigned: Vec<usize>,
}

impl HashAggregate {
    pub fn len(&self) -> usize {
        self.groups.len()
    }

    pub fn add_rows(&mut self, key: &[ArrayRef], rows: &RecordBatch) -> Result<()> {
        self.groups.intern(key, rows.num_rows(), &mut self.assigned)?;
        for (call, accumulator) in self.of.calls.iter().zip(&mut self.accumulators) {
            let (arguments, filter) = call.evaluate_inputs(rows)?;
            accumulator.update_batch(&arguments, &self.assigned, filter.as_ref(), self.groups.len())?;
        }
        Ok(())
    }

    pub fn add_states(&mut self, states: &RecordBatch) -> Result<()> {
        let (key, mut rest) = states.columns().split_at(self.of.keys);
        self.groups.intern(key, states.num_rows(), &mut self.assigned)?;
        for (call, accumulator) in self.of.calls.iter().zip(&mut self.accumulators) {
            let own;
            (own, rest) = rest.split_at(call.state_types.len());
            accumulator.merge_batch(own, &self.assigned, self.groups.len())?;
        }
        Ok(())
    }

    /// One row of partial states for each group. It leaves no groups.
    pub fn drain_states(&mut self) -> Result<RecordBatch> {
        self.drain(&self.of.states.clone(), |accumulator| accumulator.state(EmitTo::All))
    }

    /// One row of results for each group. It leaves no groups.
    pub fn drain_results(&mut self) -> Result<RecordBatch> {
        self.drain(&self.of.results.clone(), |accumulator| Ok(vec![accumulator.evaluate(EmitTo::All)?]))
    }

    fn drain(
        &mut self,
        schema: &SchemaRef,
        read: impl Fn(&mut dyn GroupsAccumulator) -> datafusion::common::Result<Vec<ArrayRef>>,
    ) -> Result<RecordBatch> {
        let rows = self.len();
        let mut columns = self.groups.take_keys()?;
        for mut accumulator in std::mem::replace(&mut self.accumulators, self.of.accumulators()?) {
            columns.extend(read(accumulator.as_mut())?);
        }
        cast_to_schema(schema, columns, rows)
    }

    /// A row of partial states for each row, with no grouping.
    pub fn convert_to_states(&self, mut key: Vec<ArrayRef>, rows: &RecordBatch) -> Result<RecordBatch> {
        for (call, accumulator) in self.of.calls.iter().zip(&self.accumulators) {
            let (arguments, filter) = call.evaluate_inputs(rows)?;
            key.extend(accumulator.convert_to_state(&arguments, filter.as_ref())?);
        }
        cast_to_schema(&self.of.states, key, rows.num_rows())
    }
}

pub fn cast_to_schema(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let columns =
        columns.into_iter().zip(schema.fields()).map(|(column, field)| cast_exact(column, field.data_type()));
    new_batch(schema, columns.collect::<Result<_>>()?, rows)
}

/// What the first half does with rows that are behind their watermarks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LateRows {
    /// Lateness has been settled upstream.
    Merge,
    /// Each stays a row of its own, with its mark, for the next step to judge.
    KeepApart,
}

/// Tells a step before an exchange whether to group rows. It stops for a while when that does not shrink them.
#[derive(Default)]
pub struct SkipAggregationProbe {
    /// Those in the groups that the step holds.
    rows: usize,
    ungrouped_rows_left: usize,
}

/// More groups than this no longer fit in cache.
const MOST_PARTIAL_GROUPS: usize = 1 << 16;
const UNGROUPED_ROWS: usize = 1 << 20;

impl SkipAggregationProbe {
    /// Whether the next rows are to be grouped.
    pub fn should_group(&mut self, rows: usize) -> bool {
        let takes = self.ungrouped_rows_left == 0;
        self.ungrouped_rows_left = self.ungrouped_rows_left.saturating_sub(rows);
        self.rows += if takes { rows } else { 0 };
        takes
    }

    pub fn is_full(groups: usize) -> bool {
        groups >= MOST_PARTIAL_GROUPS
    }

    /// Hears that the step lets its groups go, and returns whether they have any rows.
    pub fn record_flush(&mut self, groups: usize) -> bool {
        let rows = std::mem::take(&mut self.rows);
        if rows >= 4 * CHUNK_ROWS && groups > rows / 5 * 4 {
            self.ungrouped_rows_left = UNGROUPED_ROWS;
        }
        rows > 0
    }
}

/// The half before the exchange.
pub struct PartialAggregate {
    key: Vec<PhysicalExprRef>,
    stragglers: LateRows,
    totals: HashAggregate,
    shrinking: SkipAggregationProbe,
}

impl PartialAggregate {
    pub fn new(
        aggregation: &Arc<Aggregation>,
        key: Vec<PhysicalExprRef>,
        stragglers: LateRows,
    ) -> Result<Self> {
        Ok(Self {
            key,
            stragglers,
            totals: aggregation.totals()?,
            shrinking: SkipAggregationProbe::default(),
        })
    }
}

impl Operator for PartialAggregate {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let key = evaluate_all(&self.key, &chunk.batch)?;
        if self.stragglers == LateRows::KeepApart && chunk.watermarks.is_some() {
            self.flush(out)?;
            return out.emit(Chunk { batch: self.totals.convert_to_states(key, &chunk.batch)?, ..chunk });
        }
        if !self.shrinking.should_group(chunk.len()) {
            return out.emit(self.totals.convert_to_states(key, &chunk.batch)?.into());
        }
        self.totals.add_rows(&key, &chunk.batch)?;
        if SkipAggregationProbe::is_full(self.totals.len()) { self.flush(out) } else { Ok(()) }
    }

    fn flush(&mut self, out: &mut dyn Downstream) -> Result<()> {
        if !self.shrinking.record_flush(self.totals.len()) {
            return Ok(());
        }
        out.emit(self.totals.drain_states()?.into())
    }
}

/// The half after the exchange: it merges the states of the windows that close.
impl WindowEvaluator for HashAggregate {
    fn combine(&mut self, batches: &[RecordBatch]) -> Result<Option<RecordBatch>> {
        batches.iter().try_for_each(|states| self.add_states(states))?;
        self.drain_states().map(Some)
    }

    fn evaluate(&mut self, sides: &[Vec<RecordBatch>], out: &mut dyn Downstream) -> Result<()> {
        sides[0].iter().try_for_each(|states| self.add_states(states))?;
        if self.len() == 0 && self.of.keys == 0 {
            // An aggregate of nothing still has its one row.
            let nothing =
                |call: &AggregateCall| Ok(call.function.create_accumulator()?.evaluate()?.to_array()?);
            let columns = self.of.calls.iter().map(nothing).collect::<Result<_>>()?;
            return out.emit(cast_to_schema(&self.of.results, columns, 1)?.into());
        }
        if self.len() == 0 { Ok(()) } else { out.emit(self.drain_results()?.into()) }
    }
}

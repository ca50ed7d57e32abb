//! Aggregation in two halves: rows become partial states before the exchange, and merge after it.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use super::groups::Groups;
use super::project::{Formula, conform, evaluate, evaluate_all};
use super::window::Closing;
use super::{Downstream, Operator};
use crate::Result;
use crate::chunk::{CHUNK_ROWS, Chunk, batch_of};
use crate::function::float_extreme;

/// One call of an aggregate function.
#[derive(Clone)]
pub struct Call {
    pub function: Arc<AggregateFunctionExpr>,
    arguments: Vec<Formula>,
    filter: Option<Formula>,
    pub state: Vec<DataType>,
}

impl Call {
    pub fn new(function: Arc<AggregateFunctionExpr>, filter: Option<Formula>) -> Result<Self> {
        let order = function.order_bys().iter().map(|sort| sort.expr.clone());
        let arguments = function.expressions().into_iter().chain(order).collect();
        let state = function.state_fields()?.iter().map(|field| field.data_type().clone()).collect();
        let call = Self { function, arguments, filter, state };
        // A function that cannot take these arguments is found out at planning.
        call.function.create_accumulator()?;
        Ok(call)
    }

    pub fn accumulator(&self) -> Result<Box<dyn GroupsAccumulator>> {
        if let Some(accumulator) = float_extreme(&self.function) {
            return Ok(accumulator);
        }
        if self.function.groups_accumulator_supported() {
            return Ok(self.function.create_groups_accumulator()?);
        }
        let function = self.function.clone();
        Ok(Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())))
    }

    pub fn inputs(&self, rows: &RecordBatch) -> Result<(Vec<ArrayRef>, Option<BooleanArray>)> {
        let filter = |filter| {
            Ok::<_, crate::Error>(conform(evaluate(filter, rows)?, &DataType::Boolean)?.as_boolean().clone())
        };
        Ok((evaluate_all(&self.arguments, rows)?, self.filter.as_ref().map(filter).transpose()?))
    }
}

/// Keys and the calls that are computed for each. A row of partial states is the key, then each
/// call's state.
pub struct Aggregation {
    keys: usize,
    calls: Vec<Call>,
    states: SchemaRef,
    results: SchemaRef,
}

impl Aggregation {
    pub fn new(key: Vec<DataType>, calls: Vec<Call>) -> Self {
        let after_key = |types: Vec<DataType>| {
            let field = |(index, data_type)| Field::new(format!("c{index}"), data_type, true);
            Arc::new(Schema::new(key.iter().cloned().chain(types).enumerate().map(field).collect::<Vec<_>>()))
        };
        let states = after_key(calls.iter().flat_map(|call| call.state.clone()).collect());
        let results = after_key(calls.iter().map(|call| call.function.field().data_type().clone()).collect());
        Self { keys: key.len(), calls, states, results }
    }

    pub fn states(&self) -> &SchemaRef {
        &self.states
    }

    /// The key, then each call's result.
    pub fn results(&self) -> &SchemaRef {
        &self.results
    }

    pub fn totals(self: &Arc<Self>) -> Result<Totals> {
        let groups =
            Groups::new(self.states.fields()[..self.keys].iter().map(|field| field.data_type().clone()))?;
        Ok(Totals { of: self.clone(), groups, accumulators: self.accumulators()?, assigned: Vec::new() })
    }

    /// The states of no rows, as one row with no key.
    pub fn nothing(&self) -> Result<Vec<ArrayRef>> {
        let mut columns = Vec::new();
        for call in &self.calls {
            for (state, data_type) in call.function.create_accumulator()?.state()?.iter().zip(&call.state) {
                columns.push(conform(state.to_array()?, data_type)?);
            }
        }
        Ok(columns)
    }

    /// Merges rows of states, with no key, into one for each of `groups` groups. No group may be empty.
    pub fn merge(&self, states: &[ArrayRef], assigned: &[usize], groups: usize) -> Result<Vec<ArrayRef>> {
        let mut columns = Vec::new();
        for mut accumulator in self.holding(states, assigned, groups)? {
            columns.extend(accumulator.state(EmitTo::All)?);
        }
        self.keyless(&self.states, columns)
    }

    /// The results of rows of states, with no key.
    pub fn finish(&self, states: &[ArrayRef], rows: usize) -> Result<Vec<ArrayRef>> {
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
            (own, states) = states.split_at(call.state.len());
            accumulator.merge_batch(own, assigned, groups)?;
        }
        Ok(accumulators)
    }

    fn keyless(&self, schema: &Schema, columns: Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
        let fields = &schema.fields()[self.keys..];
        columns.into_iter().zip(fields).map(|(column, field)| conform(column, field.data_type())).collect()
    }

    fn accumulators(&self) -> Result<Vec<Box<dyn GroupsAccumulator>>> {
        self.calls.iter().map(Call::accumulator).collect()
    }
}

/// The running states of some groups.
pub struct Totals {
    of: Arc<Aggregation>,
    groups: Groups,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    assigned: Vec<usize>,
}

impl Totals {
    pub fn len(&self) -> usize {
        self.groups.len()
    }

    pub fn add_rows(&mut self, key: &[ArrayRef], rows: &RecordBatch) -> Result<()> {
        self.groups.assign(key, rows.num_rows(), &mut self.assigned)?;
        for (call, accumulator) in self.of.calls.iter().zip(&mut self.accumulators) {
            let (arguments, filter) = call.inputs(rows)?;
            accumulator.update_batch(&arguments, &self.assigned, filter.as_ref(), self.groups.len())?;
        }
        Ok(())
    }

    pub fn add_states(&mut self, states: &RecordBatch) -> Result<()> {
        let (key, mut rest) = states.columns().split_at(self.of.keys);
        self.groups.assign(key, states.num_rows(), &mut self.assigned)?;
        for (call, accumulator) in self.of.calls.iter().zip(&mut self.accumulators) {
            let own;
            (own, rest) = rest.split_at(call.state.len());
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
        let mut columns = self.groups.drain()?;
        for mut accumulator in std::mem::replace(&mut self.accumulators, self.of.accumulators()?) {
            columns.extend(read(accumulator.as_mut())?);
        }
        typed(schema, columns, rows)
    }

    /// A row of partial states for each row, with no grouping.
    pub fn states_of(&self, mut key: Vec<ArrayRef>, rows: &RecordBatch) -> Result<RecordBatch> {
        for (call, accumulator) in self.of.calls.iter().zip(&self.accumulators) {
            let (arguments, filter) = call.inputs(rows)?;
            key.extend(accumulator.convert_to_state(&arguments, filter.as_ref())?);
        }
        typed(&self.of.states, key, rows.num_rows())
    }
}

pub fn typed(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let columns =
        columns.into_iter().zip(schema.fields()).map(|(column, field)| conform(column, field.data_type()));
    batch_of(schema, columns.collect::<Result<_>>()?, rows)
}

/// What the first half does with rows that are behind their watermarks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stragglers {
    /// Lateness has been settled upstream.
    Merge,
    /// Each stays a row of its own, with its mark, for the next step to judge.
    KeepApart,
}

/// Tells a step before an exchange whether to group rows. It stops for a while when that does not shrink them.
#[derive(Default)]
pub struct Shrinking {
    /// Those in the groups that the step holds.
    rows: usize,
    ungrouped_rows_left: usize,
}

/// More groups than this no longer fit in cache.
const MOST_PARTIAL_GROUPS: usize = 1 << 16;
const UNGROUPED_ROWS: usize = 1 << 20;

impl Shrinking {
    /// Whether the next rows are to be grouped.
    pub fn takes(&mut self, rows: usize) -> bool {
        let takes = self.ungrouped_rows_left == 0;
        self.ungrouped_rows_left = self.ungrouped_rows_left.saturating_sub(rows);
        self.rows += if takes { rows } else { 0 };
        takes
    }

    pub fn is_full(groups: usize) -> bool {
        groups >= MOST_PARTIAL_GROUPS
    }

    /// Hears that the step lets its groups go, and returns whether they have any rows.
    pub fn ends_with(&mut self, groups: usize) -> bool {
        let rows = std::mem::take(&mut self.rows);
        if rows >= 4 * CHUNK_ROWS && groups > rows / 5 * 4 {
            self.ungrouped_rows_left = UNGROUPED_ROWS;
        }
        rows > 0
    }
}

/// The half before the exchange.
pub struct Partial {
    key: Vec<Formula>,
    stragglers: Stragglers,
    totals: Totals,
    shrinking: Shrinking,
}

impl Partial {
    pub fn new(aggregation: &Arc<Aggregation>, key: Vec<Formula>, stragglers: Stragglers) -> Result<Self> {
        Ok(Self { key, stragglers, totals: aggregation.totals()?, shrinking: Shrinking::default() })
    }
}

impl Operator for Partial {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let key = evaluate_all(&self.key, &chunk.batch)?;
        if self.stragglers == Stragglers::KeepApart && chunk.marks.is_some() {
            self.flush(out)?;
            return out.emit(Chunk { batch: self.totals.states_of(key, &chunk.batch)?, ..chunk });
        }
        if !self.shrinking.takes(chunk.len()) {
            return out.emit(self.totals.states_of(key, &chunk.batch)?.into());
        }
        self.totals.add_rows(&key, &chunk.batch)?;
        if Shrinking::is_full(self.totals.len()) { self.flush(out) } else { Ok(()) }
    }

    fn flush(&mut self, out: &mut dyn Downstream) -> Result<()> {
        if !self.shrinking.ends_with(self.totals.len()) {
            return Ok(());
        }
        out.emit(self.totals.drain_states()?.into())
    }
}

/// The half after the exchange: it merges the states of the windows that close.
impl Closing for Totals {
    fn shrink(&mut self, batches: &[RecordBatch]) -> Result<Option<RecordBatch>> {
        batches.iter().try_for_each(|states| self.add_states(states))?;
        self.drain_states().map(Some)
    }

    fn close(&mut self, sides: &[Vec<RecordBatch>], out: &mut dyn Downstream) -> Result<()> {
        sides[0].iter().try_for_each(|states| self.add_states(states))?;
        if self.len() == 0 && self.of.keys == 0 {
            // An aggregate of nothing still has its one row.
            let nothing = |call: &Call| Ok(call.function.create_accumulator()?.evaluate()?.to_array()?);
            let columns = self.of.calls.iter().map(nothing).collect::<Result<_>>()?;
            return out.emit(typed(&self.of.results, columns, 1)?.into());
        }
        if self.len() == 0 { Ok(()) } else { out.emit(self.drain_results()?.into()) }
    }
}

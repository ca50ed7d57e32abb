//! Steps that hand record batches to the user's function: each batch as it comes, or each whole window.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, SchemaRef};
use arrow::row::{RowConverter, SortField};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};

use super::event_time::time_of;
use super::foreign::{adopted, table_schema};
use super::keyed::Keyed;
use super::window::{Clock, Shape};
use super::windowed::{WINDOW_END, WINDOW_TIME};
use super::{Table, WindowedTable};
use crate::chunk::{Chunk, RowWatermarks, concat_rows, new_batch, take_rows};
use crate::operator::project::cast_exact;
use crate::operator::typed::OperatorContext;
use crate::operator::window::{TagLayout, WindowEvaluator, WindowInput, WindowOperator, WindowSpec};
use crate::operator::{Downstream, Operator, Progress};
use crate::plan::logical::custom::{CustomInput, CustomOperatorSpec, TimeAttributeKind};
use crate::plan::{Routing, StateRetention, StepNeeds};
use crate::time::{Watermark, raw_ticks};
use crate::{Error, Result};

type AnyError = Box<dyn std::error::Error + Send + Sync>;

impl Table {
    /// Runs `function` on each batch of rows. It may give any number of rows, with the columns of `schema`.
    ///
    /// Where batches end is not defined, and several run at once. If `schema` has the event time's name and
    /// type, that column stays the event time, and `function` should not change its values. An error or a
    /// panic fails the job.
    ///
    /// ```
    /// use sakia::arrow::compute::{filter_record_batch, is_null};
    /// use sakia::prelude::*;
    ///
    /// let job = Job::new();
    /// let flights = job.read(Parquet::at("testdata/flights"))?.select([col("carrier"), col("dep_delay")])?;
    /// let schema = flights.schema()?;
    /// let cancelled = flights
    ///     .map_batches(schema, |batch| Ok(filter_record_batch(&batch, &is_null(batch.column(1))?)?))?
    ///     .collect()?;
    /// job.run()?;
    /// assert_eq!(cancelled.len(), 521);
    /// # Ok::<(), sakia::Error>(())
    /// ```
    pub fn map_batches<F>(self, schema: impl Into<SchemaRef>, function: F) -> Result<Self>
    where
        F: Fn(RecordBatch) -> Result<RecordBatch, AnyError> + Send + Sync + 'static,
    {
        let function = Function::new(&self, &schema.into(), function)?;
        let (input, output) = (&function.input, function.output.clone());
        let kept =
            |time| Some((time, output.fields().iter().position(|field| *field == input.fields()[time])?));
        let (time, kept) = time_of(self.plan()).and_then(kept).unzip();
        let step = CustomOperatorSpec::new("map batches", output.clone(), move |_| {
            Ok(MapBatches { function: function.clone(), time })
        });
        let step = CustomOperatorSpec {
            detail: described(&output),
            time_attributes: Vec::from_iter(kept.map(|kept| (kept, TimeAttributeKind::Event))),
            ..step
        };
        self.run(step, Routing::Forward)
    }

    fn run(self, step: CustomOperatorSpec, routing: Routing) -> Result<Self> {
        let planned = |plan: LogicalPlan| {
            step.into_plan(vec![CustomInput { plan, routing }]).map(LogicalPlanBuilder::from)
        };
        let table = self.then(|plan| planned(plan.build()?))?;
        let time = time_of(table.plan()).map(|column| table.plan().schema().field(column).name().clone());
        Ok(table.with_time(time))
    }
}

impl WindowedTable {
    /// Runs `function` once for each key and window, on all its rows in the order in which they came. They
    /// have the table's columns, then the window's. It gives any number of rows with the columns of `schema`.
    ///
    /// Every row is kept until its window closes, so prefer [`Self::aggregate`] where that can do the work.
    pub fn map_windows<F>(self, schema: impl Into<SchemaRef>, function: F) -> Result<Table>
    where
        F: Fn(RecordBatch) -> Result<RecordBatch, AnyError> + Send + Sync + 'static,
    {
        let (shape, hides_time) = (self.window.shape()?, !self.shows_time);
        let is_over_time = matches!(shape, Shape::Time(_));
        // The operator learns from `window_time` which time closes the windows.
        let windowed = Self { shows_time: self.shows_time || is_over_time, ..self };
        let own_keys = windowed.input.0.as_ref().map_or(0, |input| input.keys.len());
        let mapped = windowed.closed_by(|Keyed { table, keys }| {
            let function = Function::new(&table, &schema.into(), function)?;
            let (input, output) = (function.input.clone(), function.output.clone());
            let mut group = keys.iter().map(|key| input.index_of(key)).collect::<Result<Vec<_>, _>>()?;
            let mut key = group[..own_keys].to_vec();
            group.rotate_left(own_keys);
            let shown = input.fields().len() - usize::from(is_over_time && hides_time);
            let (detail, each) = (described(&output), EachWindow { function, group: group.clone(), shown });
            let Shape::Time(window) = shape else {
                let step = CustomOperatorSpec::new("map windows", output, move |_| {
                    Ok(EachMicroBatch::new(1, each.clone()))
                });
                return table.run(CustomOperatorSpec { detail, ..step }, Routing::Key(vec![group[0]]));
            };
            let (end, time) = (input.index_of(WINDOW_END)?, input.index_of(WINDOW_TIME)?);
            key.extend(key.is_empty().then_some(end));
            let (kind, routing) = (window.kind, Routing::Key(key.clone()));
            let state = format!("{} by [{}] over {kind}", described(&input), keys[..own_keys].join(", "));
            let step = CustomOperatorSpec::new("map windows", output, move |site: &OperatorContext| {
                let domain =
                    site.domains[0][time].ok_or_else(|| Error::internal("window_time is no time"))?;
                let windows = Arc::new(WindowSpec::new(kind, domain, input.field(time).data_type())?);
                let (windows, layout) = (Some((windows, end)), TagLayout::WindowEnd);
                Ok(WindowOperator::new(
                    &[WindowInput { windows, layout, ..WindowInput::global(key.clone()) }],
                    each.clone(),
                ))
            });
            let closer =
                if window.clock == Clock::Processing { StepNeeds::CLOCK } else { StepNeeds::WATERMARK };
            let (state, needs) =
                (Some((state, StateRetention::UntilWindowsClose)), closer | StepNeeds::ARRIVAL_ORDER);
            table.run(CustomOperatorSpec { detail, state, needs, closes_windows: true, ..step }, routing)
        });
        Ok(mapped?.with_time(None))
    }
}

fn described(schema: &SchemaRef) -> String {
    let column = |name: &str, of: &DataType| format!("{name} {}", crate::function::types::sql_name(of));
    let columns: Vec<_> =
        schema.fields().iter().map(|field| column(field.name(), field.data_type())).collect();
    format!("({})", columns.join(", "))
}

/// The user's function, between the schemas that it was promised and has promised.
#[derive(Clone)]
struct Function {
    call: Arc<dyn Fn(RecordBatch) -> Result<RecordBatch, AnyError> + Send + Sync>,
    input: SchemaRef,
    output: SchemaRef,
}

impl Function {
    fn new(
        input: &Table,
        output: &SchemaRef,
        call: impl Fn(RecordBatch) -> Result<RecordBatch, AnyError> + Send + Sync + 'static,
    ) -> Result<Self> {
        let output = table_schema(output, &input.job().settings().zone)?;
        Ok(Self { call: Arc::new(call), input: input.schema()?, output })
    }

    /// Calls it with the first `shown` columns.
    fn on(&self, rows: &RecordBatch, shown: usize) -> Result<RecordBatch> {
        let columns = rows.columns().iter().zip(self.input.fields());
        let columns = columns
            .map(|(column, field)| cast_exact(column.clone(), field.data_type()))
            .collect::<Result<_>>()?;
        let given = new_batch(&self.input, columns, rows.num_rows())?.project(&Vec::from_iter(0..shown))?;
        adopted(&(self.call)(given).map_err(|error| Error::failed(error.to_string()))?, &self.output)
    }
}

struct MapBatches {
    function: Function,
    /// The input's event time, if the output keeps it.
    time: Option<usize>,
}

impl Operator for MapBatches {
    /// Rows that are behind their watermarks get calls of their own, so that their results are as late.
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let width = chunk.batch.num_columns();
        let (Some(time), Some(marks)) = (self.time.map(|time| chunk.batch.column(time)), &chunk.watermarks)
        else {
            return out.emit(self.function.on(&chunk.batch, width)?.into());
        };
        let DataType::Timestamp(unit, _) = *time.data_type() else {
            return Err(Error::internal("a time is no timestamp"));
        };
        let times = raw_ticks(time)?;
        let behind =
            |row: usize| (Watermark::from_ticks(times[row], unit) <= marks.at(row)).then(|| marks.ticks[row]);
        let mut start = 0;
        while start < chunk.len() {
            let mark = behind(start);
            let rows = (start..chunk.len()).take_while(|row| behind(*row) == mark).count();
            let given = Chunk::from(self.function.on(&chunk.batch.slice(start, rows), width)?);
            let marks =
                mark.map(|mark| RowWatermarks { ticks: vec![mark; given.len()].into(), unit: marks.unit });
            out.emit(Chunk { watermarks: marks, ..given })?;
            start += rows;
        }
        Ok(())
    }
}

#[derive(Clone)]
struct EachWindow {
    function: Function,
    /// The columns of the window, then those of the key.
    group: Vec<usize>,
    shown: usize,
}

impl WindowEvaluator for EachWindow {
    fn evaluate(&mut self, sides: &[Vec<RecordBatch>], out: &mut dyn Downstream) -> Result<()> {
        if sides[0].is_empty() {
            return Ok(());
        }
        let rows = concat_rows(&sides[0])?;
        let key = |column: &usize| without_negative_zero(rows.column(*column));
        let keys = self.group.iter().map(key).collect::<Result<Vec<_>>>()?;
        let converter =
            RowConverter::new(keys.iter().map(|key| SortField::new(key.data_type().clone())).collect())?;
        let (keys, mut groups) = (converter.convert_columns(&keys)?, BTreeMap::<_, Vec<u32>>::new());
        keys.iter().zip(0..).for_each(|(key, row)| groups.entry(key).or_default().push(row));
        groups.into_values().try_for_each(|group| {
            out.emit(self.function.on(&take_rows(&rows, &UInt32Array::from(group))?, self.shown)?.into())
        })
    }
}

/// The two zeros are one key, and adding zero leaves only the positive one.
fn without_negative_zero(column: &ArrayRef) -> Result<ArrayRef> {
    if !column.data_type().is_floating() {
        return Ok(column.clone());
    }
    let zero = datafusion::common::ScalarValue::new_zero(column.data_type())?.to_scalar()?;
    Ok(arrow::compute::kernels::numeric::add(column, &zero)?)
}

/// Closes all that a micro-batch brings, which for a policy window is whole firings.
pub(super) struct EachMicroBatch<C> {
    sides: Vec<Vec<RecordBatch>>,
    closing: C,
}

impl<C> EachMicroBatch<C> {
    pub fn new(inputs: usize, closing: C) -> Self {
        Self { sides: vec![Vec::new(); inputs], closing }
    }
}

impl<C: WindowEvaluator> Operator for EachMicroBatch<C> {
    fn process(&mut self, input: usize, chunk: Chunk, _: &mut dyn Downstream) -> Result<()> {
        self.sides[input].push(chunk.batch);
        Ok(())
    }

    fn advance(&mut self, progress: Progress<'_>, out: &mut dyn Downstream) -> Result<Watermark> {
        if self.sides.iter().any(|side| !side.is_empty()) {
            self.closing.evaluate(&self.sides, out)?;
            self.sides.iter_mut().for_each(Vec::clear);
        }
        Ok(progress.watermark)
    }
}

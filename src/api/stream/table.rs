//! From tables to streams and back.

use std::path::Path;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, ident, lit};
use serde_arrow::Deserializer;

use super::flow::{Clock, Ending, Flow, Options, Rows};
use super::gathering::only_late;
use super::time::with_millis;
use super::{Element, Stream};
use crate::api::connector::text_of;
use crate::api::window::{self, Shape};
use crate::api::{Job, Table, Window};
use crate::connector::{self, TableSpec};
use crate::operator::typed::OperatorContext;
use crate::operator::typed::clock::Retime;
use crate::operator::typed::codec::{Codec, holds, is_union, rewritten, trace, unreadable, unwritable};
use crate::operator::typed::rows;
use crate::operator::typed::rows::{Feed, Layout, MARKER, NAMES, TIME, VALUE};
use crate::operator::window::TimeDomain;
use crate::options::{self, Options as TableOptions};
use crate::plan::logical::custom::{CustomInput, CustomOperatorSpec, TimeAttributeKind};
use crate::plan::{self, StepNeeds};
use crate::settings::RuntimeMode;
use crate::{Error, Result};

/// The column that holds a stream's event time in a table.
const ROWTIME: &str = "rowtime";

impl Job {
    /// The lines of a text file, or of every file in a folder, at a path or URL. Empty lines are skipped.
    pub fn lines(&self, path: impl AsRef<Path>) -> Stream<String> {
        let (job, mut given) = (self.clone(), TableOptions::default());
        given.set("path", self.defer(text_of(path.as_ref())).unwrap_or_default());
        given.set("format", "raw");
        Stream::open(self, move |options| {
            let (name, settings) = (options.name.clone().unwrap_or_else(|| "lines".into()), job.settings());
            let source = connector::source(&TableSpec {
                name: name.clone(),
                schema: Arc::new(Schema::new(vec![Field::new("line", DataType::Utf8View, true)])),
                metadata: Vec::new(),
                partitioned_by: Vec::new(),
                primary_key: Vec::new(),
                options: given,
                zone: settings.zone,
                stores: settings.stores,
            })?;
            flow_of(&Table::scan(&job, plan::SourceTable::unnamed(&name, source))?, &options)
        })
    }
}

impl Table {
    /// Its rows as Rust values, with its event time if it has one. A struct takes its fields by name, a tuple
    /// takes the columns in order, and any other type takes the only column.
    pub fn into_stream<T: Element>(self) -> Stream<T> {
        Stream::open(&self.job().clone(), move |options| {
            let flow = flow_of(&self, &options)?;
            if options.name.is_some() { flow.encode(options.name) } else { Ok(flow) }
        })
    }

    /// The rows that come too late for all their windows of this kind, which is a tumbling, hopping or
    /// cumulating one of event time. In batch mode there are none.
    pub fn late_rows(self, window: Window) -> Result<Self> {
        let (window, schema) = (window.shape()?, self.schema()?);
        let name = match &window {
            Shape::Time(window::TimeWindow { clock: window::Clock::Event(Some(name)), .. }) => {
                Some(name.as_str())
            }
            _ => self.time(),
        };
        let time = schema
            .index_of(name.ok_or_else(|| Error::invalid("a table without event time has no late rows"))?)?;
        let late = only_late(&window, time, schema.field(time).data_type())?;
        let late = CustomOperatorSpec {
            needs: StepNeeds::WATERMARK,
            time_attributes: vec![(time, TimeAttributeKind::SameAsInput(time))],
            ..CustomOperatorSpec::new("late", schema, move |site| {
                check_time(site, time).map(|()| late.clone())
            })
        };
        let plan = late.into_plan(vec![CustomInput::forward(self.plan().clone())])?;
        Ok(Self::new(self.job().clone(), plan).with_time(name.map(String::from)))
    }
}

impl<T: Element> Stream<T> {
    /// Its elements as rows: a column for each field of a struct or tuple, or else one named `value`. Event
    /// time follows as the column `rowtime`.
    ///
    /// ```
    /// #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    /// struct Point { x: i64, y: i64 }
    ///
    /// let job = sakia::Job::new();
    /// let table = job.iter([Point { x: 1, y: 2 }]).into_table()?;
    /// assert_eq!(table.schema()?.field(1).name(), "y");
    ///
    /// let pairs = table.into_stream::<(i64, i64)>().collect();
    /// job.run()?;
    /// assert_eq!(pairs.take(), [(1, 2)]);
    /// # Ok::<(), sakia::Error>(())
    /// ```
    pub fn into_table(self) -> Result<Table> {
        let whole = trace::<T>().filter(|whole| !holds(whole, &is_union)).ok_or_else(|| {
            Error::invalid(format!(
                "the type {} does not tell the columns of a table",
                std::any::type_name::<T>()
            ))
            .help("give them to into_table_as; an enum with data has no column type")
        })?;
        let whole = rewritten(&whole, &as_in_tables);
        match whole.data_type() {
            DataType::Struct(fields) => self.into_table_as(Arc::new(Schema::new(fields.clone()))),
            _ => {
                let codec = Codec::<T>::of(whole.clone());
                self.tabulated(vec![whole.with_name("value")], move |values| Ok(vec![codec.encode(values)?]))
            }
        }
    }

    /// As [`into_table`](Self::into_table), for structs or tuples and with these columns. Numbers and texts can
    /// so become timestamps, dates and decimals.
    pub fn into_table_as(self, schema: impl Into<SchemaRef>) -> Result<Table> {
        let schema = schema.into();
        let fields: Vec<Field> =
            schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true)).collect();
        let shared: Vec<FieldRef> = fields.iter().cloned().map(Arc::new).collect();
        serde_arrow::ArrayBuilder::from_arrow(&shared).map_err(|error| Error::invalid(error.to_string()))?;
        self.tabulated(fields, move |values| serde_arrow::to_arrow(&shared, values).map_err(unwritable::<T>))
    }

    fn tabulated(
        self,
        fields: Vec<Field>,
        encode: impl Fn(&[T]) -> Result<Vec<ArrayRef>> + Send + Sync + 'static,
    ) -> Result<Table> {
        let (job, flow) = (self.job.clone(), self.flow()?);
        let clock = if flow.rows.clock == Clock::Event { Clock::Event } else { Clock::None };
        let mut columns: Vec<Expr> = fields.iter().map(|field| ident(field.name())).collect();
        columns.extend(clock.is_timed().then(|| ident(NAMES[TIME]).alias(ROWTIME)));
        let layout = Layout::new(clock.is_timed(), fields, encode);
        let rows = flow.end(Ending { layout, clock, time: None, keeps_markers: false }, None)?;
        let plan = LogicalPlanBuilder::from(rows.plan).project(columns)?.build()?;
        Ok(Table::new(job, plan).with_time(clock.is_timed().then(|| ROWTIME.into())))
    }
}

/// Every value of a table may be null but a map's keys, and its lists and maps have fixed names inside.
fn as_in_tables(field: Field) -> Field {
    let named = |field: &FieldRef, name: &str| field.as_ref().clone().with_name(name);
    let of = match field.data_type() {
        DataType::List(item) => DataType::List(Arc::new(named(item, "item"))),
        DataType::Map(entries, sorted) => match entries.data_type() {
            DataType::Struct(parts) if parts.len() == 2 => {
                let parts = vec![named(&parts[0], "key").with_nullable(false), named(&parts[1], "value")];
                DataType::Map(Arc::new(Field::new_struct("entries", parts, false)), *sorted)
            }
            _ => field.data_type().clone(),
        },
        other => other.clone(),
    };
    Field::new(field.name(), of, true)
}

fn check_time(site: &OperatorContext, column: usize) -> Result<()> {
    match site.mode == RuntimeMode::Batch || site.domains[0][column] == Some(TimeDomain::EventTime) {
        true => Ok(()),
        false => Err(Error::invalid("no watermark follows the table's time")),
    }
}

fn flow_of<T: Element>(table: &Table, options: &Options) -> Result<Flow<T>> {
    let schema = table.schema()?;
    let (picked, feed) = reading::<T>(&schema)?;
    let column = |index: usize| Expr::from(table.plan().schema().qualified_field(index));
    let time = table.time().map(|name| schema.index_of(name)).transpose()?;
    let own =
        [time.map_or(lit(ScalarValue::Null), column).alias(NAMES[TIME]), lit(false).alias(NAMES[MARKER])];
    let payload = picked.iter().map(|index| column(*index).alias(format!("__column_{index}")));
    let plan =
        LogicalPlanBuilder::from(table.plan().clone()).project(own.into_iter().chain(payload))?.build()?;
    let mut rows = Rows::of_source(table.job(), plan::analyze(plan, &table.job().settings())?, options);
    if let Some(DataType::Timestamp(unit, _)) = time.map(|time| schema.field(time).data_type().clone()) {
        let schema = with_millis(&rows.schema());
        let retime = CustomOperatorSpec {
            time_attributes: vec![(TIME, TimeAttributeKind::Event)],
            ..CustomOperatorSpec::new("milliseconds", schema.clone(), move |site| {
                check_time(site, TIME).map(|()| Retime {
                    unit,
                    schema: schema.clone(),
                    follows: site.mode == RuntimeMode::Streaming,
                })
            })
        };
        rows = Rows {
            plan: retime.into_plan(vec![CustomInput::forward(rows.plan)])?,
            clock: Clock::Event,
            ..rows
        };
    }
    Ok(Flow { rows, feed, closures: Vec::new(), is_plain: false })
}

/// The columns that a `T` is read from, and how it is read once they are the payload.
fn reading<T: Element>(schema: &Schema) -> Result<(Vec<usize>, Feed<T>)> {
    let (name, width) = (std::any::type_name::<T>(), schema.fields().len());
    let takes = |columns: usize| match columns == width {
        true => Ok((0..width).collect()),
        false => {
            Err(Error::invalid(format!("a {name} is read from {columns} columns, and the table has {width}")))
        }
    };
    let find = |field: &FieldRef| {
        let known = schema.fields().iter().map(|column| column.name().as_str());
        schema
            .index_of(field.name())
            .map_err(|_| options::unknown_name("column", field.name(), known).context(name))
    };
    let picked: Vec<usize> = match trace::<T>().as_ref().map(Field::data_type) {
        None => takes(width)?,
        Some(DataType::Struct(fields)) if fields.first().is_some_and(|first| first.name() == "0") => {
            takes(fields.len())?
        }
        Some(DataType::Struct(fields)) => fields.iter().map(find).collect::<Result<_>>()?,
        Some(_) => return Ok((takes(1)?, rows::values(Codec::of(schema.field(0).clone())))),
    };
    let fields: Vec<FieldRef> = picked.iter().map(|index| schema.fields()[*index].clone()).collect();
    let feed: Feed<T> = Arc::new(move |batch, take| {
        let rows = Deserializer::from_arrow(&fields, &batch.columns()[VALUE..][..fields.len()])
            .map_err(unreadable::<T>)?;
        rows.iter()
            .enumerate()
            .try_for_each(|(row, values)| take(row, T::deserialize(values).map_err(unreadable::<T>)?))
    });
    Ok((picked, feed))
}

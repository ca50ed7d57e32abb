//! Converts tables to streams, and streams to tables.

use std::any::type_name;
use std::path::Path;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, ident, lit};
use serde_arrow::Deserializer;

use super::handle::Stream;
use super::logical::{LogicalStream, RowEncoding};
use super::planned_rows::{PlannedRows, StepOptions, StreamTime};
use super::window_plan::late_row_filter;
use crate::api::path::path_to_str;
use crate::api::window_definition::{TimeWindow, WindowDefinition, WindowTime};
use crate::api::{Job, Table, Window};
use crate::connector::{self, TableSpec};
use crate::operator::typed::OperatorContext;
use crate::operator::typed::codec::ElementCodec;
use crate::operator::typed::element::{Element, deserialize_error, serialize_error};
use crate::operator::typed::event_time::EventTimeToMillis;
use crate::operator::typed::fields::{any_field, is_union, trace_field, transform_fields};
use crate::operator::typed::pipeline::{ElementPipeline, decode_values};
use crate::operator::typed::rows::{
    COLUMN_NAMES, ElementLayout, MARKER_COLUMN, TIME_COLUMN, VALUE_COLUMN, with_time_type,
};
use crate::operator::window::TimeDomain;
use crate::options::{self, Options};
use crate::plan::logical::custom::{CustomInput, CustomOperatorSpec, TimeAttributeKind};
use crate::plan::{self, SourceTable, StepNeeds};
use crate::settings::RuntimeMode;
use crate::{Error, Result};

/// The column that holds a stream's event time after the stream has become a table.
const ROWTIME: &str = "rowtime";

impl Job {
    /// A stream of the lines of a text file, or of every file in a folder. `path` may be a URL. Empty lines are
    /// skipped.
    pub fn lines(&self, path: impl AsRef<Path>) -> Stream<String> {
        let job = self.clone();
        let mut table_options = Options::default();
        table_options.set("path", self.ok_or_record(path_to_str(path.as_ref())).unwrap_or_default());
        table_options.set("format", "raw");
        Stream::pending(self, move |options| {
            let name = options.name.clone().unwrap_or_else(|| "lines".into());
            let settings = job.settings();
            let source = connector::create_source(&TableSpec {
                name: name.clone(),
                schema: Arc::new(Schema::new(vec![Field::new("line", DataType::Utf8View, true)])),
                metadata: Vec::new(),
                partitioned_by: Vec::new(),
                primary_key: Vec::new(),
                options: table_options,
                zone: settings.zone,
                stores: settings.stores,
            })?;
            table_to_stream(&Table::scan(&job, SourceTable::unnamed(&name, source))?, &options)
        })
    }
}

impl Table {
    /// Converts the rows to Rust values, and keeps the table's event time if it has one. A struct takes its fields
    /// from the columns by name, a tuple takes the columns in order, and any other type takes the only column.
    pub fn into_stream<T: Element>(self) -> Stream<T> {
        let job = self.job().clone();
        Stream::pending(&job, move |options| {
            table_to_stream(&self, &options)?.end_step_if_named(options.name)
        })
    }

    /// The rows that arrive too late for all their windows. `window` must be a tumbling, hopping or cumulating
    /// window of event time. In batch mode no row is late.
    pub fn late_rows(self, window: Window) -> Result<Self> {
        let window = window.definition()?;
        let schema = self.schema()?;
        let time_name = match &window {
            WindowDefinition::Time(TimeWindow { time: WindowTime::Column(name), .. }) => name.as_str(),
            _ => self
                .time_column()
                .ok_or_else(|| Error::invalid("a table without event time has no late rows"))?,
        };
        let time_column = schema.index_of(time_name)?;
        let filter = late_row_filter(&window, time_column, schema.field(time_column).data_type())?;
        let mut spec = CustomOperatorSpec::new("late", schema, move |context| {
            require_watermark_on(context, time_column)?;
            Ok(filter.clone())
        });
        spec.needs = StepNeeds::WATERMARK;
        spec.time_attributes = vec![(time_column, TimeAttributeKind::SameAsInput(time_column))];
        let plan = spec.into_plan(vec![CustomInput::forward(self.plan().clone())])?;
        Ok(Self::new(self.job().clone(), plan).with_time_column(Some(time_name.to_owned())))
    }
}

impl<T: Element> Stream<T> {
    /// Converts the elements to rows. Each field of a struct or a tuple becomes a column, and any other type
    /// becomes one column named `value`. If the stream has event time, it is appended as the column `rowtime`.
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
        let Some(element) = trace_field::<T>().filter(|element| !any_field(element, &is_union)) else {
            let message = format!("the type {} does not tell the columns of a table", type_name::<T>());
            let help = "give them to into_table_as; an enum with data has no column type";
            return Err(Error::invalid(message).help(help));
        };
        let element = transform_fields(&element, &to_table_field);
        if let DataType::Struct(fields) = element.data_type() {
            return self.into_table_as(Arc::new(Schema::new(fields.clone())));
        }
        let codec = ElementCodec::<T>::for_field(element.clone());
        self.encode_as_table(vec![element.with_name("value")], move |values| Ok(vec![codec.encode(values)?]))
    }

    /// Like [`into_table`](Self::into_table) for structs and tuples, but with the columns of `schema`. Use it to
    /// turn numbers and strings into timestamps, dates and decimals.
    pub fn into_table_as(self, schema: impl Into<SchemaRef>) -> Result<Table> {
        let schema = schema.into();
        let fields: Vec<Field> =
            schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true)).collect();
        let field_refs: Vec<FieldRef> = fields.iter().cloned().map(Arc::new).collect();
        // An unsupported type is reported here, and not when the first element arrives.
        serde_arrow::ArrayBuilder::from_arrow(&field_refs)
            .map_err(|error| Error::invalid(error.to_string()))?;
        self.encode_as_table(fields, move |values| {
            serde_arrow::to_arrow(&field_refs, values).map_err(serialize_error::<T>)
        })
    }

    /// The table with the columns `fields`, which `encoder` fills from the elements.
    fn encode_as_table(
        self,
        fields: Vec<Field>,
        encoder: impl Fn(&[T]) -> Result<Vec<ArrayRef>> + Send + Sync + 'static,
    ) -> Result<Table> {
        let job = self.job.clone();
        let input = self.into_logical()?;
        let mut columns: Vec<Expr> = fields.iter().map(|field| ident(field.name())).collect();
        let mut time = StreamTime::None;
        let mut time_column = None;
        if input.rows.time == StreamTime::Event {
            time = StreamTime::Event;
            time_column = Some(ROWTIME.to_owned());
            columns.push(ident(COLUMN_NAMES[TIME_COLUMN]).alias(ROWTIME));
        }
        let encoding = RowEncoding::new(time, |is_timed| ElementLayout::new(is_timed, fields, encoder));
        let rows = input.encode(encoding.without_markers())?;
        let plan = LogicalPlanBuilder::from(rows.plan).project(columns)?.build()?;
        Ok(Table::new(job, plan).with_time_column(time_column))
    }
}

/// Adapts a field to the conventions of tables: everything but a map's key is nullable, and the fields inside lists and
/// maps have fixed names.
fn to_table_field(field: Field) -> Field {
    let renamed = |field: &FieldRef, name: &str| field.as_ref().clone().with_name(name);
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(Arc::new(renamed(item, "item"))),
        DataType::Map(entries, sorted) => match entries.data_type() {
            DataType::Struct(key_and_value) if key_and_value.len() == 2 => {
                let key = renamed(&key_and_value[0], "key").with_nullable(false);
                let value = renamed(&key_and_value[1], "value");
                DataType::Map(Arc::new(Field::new_struct("entries", vec![key, value], false)), *sorted)
            }
            _ => field.data_type().clone(),
        },
        other => other.clone(),
    };
    Field::new(field.name(), data_type, true)
}

/// Fails in streaming mode unless this column of the operator's first input is its event time.
fn require_watermark_on(context: &OperatorContext, column: usize) -> Result<()> {
    if context.mode == RuntimeMode::Batch || context.domains[0][column] == Some(TimeDomain::EventTime) {
        Ok(())
    } else {
        Err(Error::invalid("no watermark follows the table's time"))
    }
}

/// Projects a table into the layout of a stream's rows, with the columns that `T` is read from as the payload.
fn table_to_stream<T: Element>(table: &Table, options: &StepOptions) -> Result<LogicalStream<T>> {
    let schema = table.schema()?;
    let decoder = TableDecoder::<T>::new(&schema)?;
    let column = |index: usize| Expr::from(table.plan().schema().qualified_field(index));
    let time_column = table.time_column().map(|name| schema.index_of(name)).transpose()?;

    let time = time_column.map_or(lit(ScalarValue::Null), column);
    let mut projection =
        vec![time.alias(COLUMN_NAMES[TIME_COLUMN]), lit(false).alias(COLUMN_NAMES[MARKER_COLUMN])];
    projection.extend(decoder.columns.iter().map(|index| column(*index).alias(format!("__column_{index}"))));
    let plan = LogicalPlanBuilder::from(table.plan().clone()).project(projection)?.build()?;
    let plan = plan::analyze(plan, &table.job().settings())?;

    let mut rows = PlannedRows::from_source(table.job(), plan, options);
    if let Some(time_column) = time_column
        && let DataType::Timestamp(unit, _) = schema.field(time_column).data_type()
    {
        rows = with_event_time_in_millis(rows, *unit)?;
    }
    Ok(LogicalStream { rows, pipeline: decoder.pipeline, pending_closures: Vec::new(), is_plain: false })
}

/// Adds the step that converts the time column from `input_unit` to the milliseconds that streams use.
fn with_event_time_in_millis(rows: PlannedRows, input_unit: TimeUnit) -> Result<PlannedRows> {
    let schema = with_time_type(&rows.schema());
    let mut spec = CustomOperatorSpec::new("milliseconds", schema.clone(), move |context| {
        require_watermark_on(context, TIME_COLUMN)?;
        let forwards_watermark = context.mode == RuntimeMode::Streaming;
        Ok(EventTimeToMillis { input_unit, output_schema: schema.clone(), forwards_watermark })
    });
    spec.time_attributes = vec![(TIME_COLUMN, TimeAttributeKind::Event)];
    let plan = spec.into_plan(vec![CustomInput::forward(rows.plan)])?;
    Ok(PlannedRows { plan, time: StreamTime::Event, ..rows })
}

/// How values of `T` are read from a table.
struct TableDecoder<T> {
    /// The indices of the table's columns that a `T` is read from.
    columns: Vec<usize>,
    /// Decodes rows that have those columns as their payload.
    pipeline: ElementPipeline<T>,
}

impl<T: Element> TableDecoder<T> {
    fn new(schema: &Schema) -> Result<Self> {
        let columns = match trace_field::<T>().as_ref().map(Field::data_type) {
            None => (0..schema.fields().len()).collect(),
            // `serde_arrow` names the fields of a tuple by their positions.
            Some(DataType::Struct(fields)) if fields.first().is_some_and(|first| first.name() == "0") => {
                Self::all_columns(schema, fields.len())?
            }
            Some(DataType::Struct(fields)) => {
                fields.iter().map(|field| Self::find_column(schema, field.name())).collect::<Result<_>>()?
            }
            Some(_) => {
                let columns = Self::all_columns(schema, 1)?;
                let pipeline = decode_values(ElementCodec::for_field(schema.field(0).clone()));
                return Ok(Self { columns, pipeline });
            }
        };
        let fields: Vec<FieldRef> = columns.iter().map(|index| schema.fields()[*index].clone()).collect();
        let pipeline: ElementPipeline<T> = Arc::new(move |batch, collect| {
            let payload = &batch.columns()[VALUE_COLUMN..VALUE_COLUMN + fields.len()];
            let records = Deserializer::from_arrow(&fields, payload).map_err(deserialize_error::<T>)?;
            for (row, record) in records.iter().enumerate() {
                collect(row, T::deserialize(record).map_err(deserialize_error::<T>)?)?;
            }
            Ok(())
        });
        Ok(Self { columns, pipeline })
    }

    /// The indices of all the table's columns. Fails unless there are `expected` of them.
    fn all_columns(schema: &Schema, expected: usize) -> Result<Vec<usize>> {
        let width = schema.fields().len();
        if width != expected {
            let name = type_name::<T>();
            let message = format!("a {name} is read from {expected} columns, and the table has {width}");
            return Err(Error::invalid(message));
        }
        Ok((0..width).collect())
    }

    fn find_column(schema: &Schema, name: &str) -> Result<usize> {
        schema.index_of(name).map_err(|_| {
            let known_names = schema.fields().iter().map(|column| column.name().as_str());
            options::unknown_name("column", name, known_names).with_prefix(type_name::<T>())
        })
    }
}

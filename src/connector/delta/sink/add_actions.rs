//! Describes new data files to the kernel: their paths, partition values and statistics.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Decimal128Type, DecimalType, Field, Fields, Schema, SchemaRef};
use arrow::json::ReaderBuilder;
use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::transaction::Transaction;
use delta_kernel::{EngineData, KernelResult};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

use crate::connector::delta::partition_values::DeltaPartitionColumn;
use crate::connector::lakehouse::write::NewDataFile;
use crate::format::{ColumnBound, FileStatistics};
use crate::time::Millis;

/// Names this writer in the table's history.
pub const ENGINE_INFO: &str = concat!("sakia/", env!("CARGO_PKG_VERSION"));

/// The log holds a file's path as a relative URL.
const ESCAPED_IN_PATHS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'=').remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The times in the log have years of four digits. These are the first days of the years 1 and 10000.
const DAYS_WITH_FOUR_DIGITS: std::ops::Range<i64> = -719_162..2_932_897;
const MICROS_PER_DAY: i64 = 86_400_000_000;

/// The partition values of a new file, as the log holds them.
pub type PartitionTexts = Vec<Option<String>>;

/// The rows for [`Transaction::add_files`]. `partitions` has the partition values of each of `files`.
pub fn add_actions(
    transaction: &Transaction,
    columns: &[DeltaPartitionColumn],
    files: &[NewDataFile],
    partitions: &[PartitionTexts],
) -> KernelResult<Box<dyn EngineData>> {
    let statistics_schema: Schema = transaction.stats_schema()?.as_ref().try_into_arrow()?;
    let base_schema: Schema = transaction.add_files_schema().as_ref().try_into_arrow()?;
    let mut fields = base_schema.fields().to_vec();
    fields[base_schema.index_of("stats")?] =
        Field::new_struct("stats", statistics_schema.fields().clone(), true).into();

    let now = Millis::wall_clock().0;
    let mut rows = Vec::with_capacity(files.len());
    for (file, partition) in files.iter().zip(partitions) {
        let names = columns.iter().map(|column| column.physical_name.clone());
        let partition_values: Map<String, Value> =
            names.zip(partition.iter().map(|text| json!(text))).collect();
        rows.push(json!({
            "path": utf8_percent_encode(&file.path, ESCAPED_IN_PATHS).to_string(),
            "partitionValues": partition_values,
            "size": file.size,
            "modificationTime": now,
            "stats": statistics(&file.statistics, statistics_schema.fields()),
        }));
    }
    to_engine_data(&rows, Arc::new(Schema::new(fields)))
}

/// The statistics of a file. `wanted` is the kernel's schema for them, which has the columns that the table indexes.
fn statistics(file: &FileStatistics, wanted: &Fields) -> Value {
    let mut statistics = json!({"numRecords": file.row_count, "tightBounds": true});
    for column in &file.columns {
        let mut record = |kind: &str, value: &dyn Fn(&DataType) -> Option<Value>| {
            if let Some(value) = leaf_type(wanted, kind, &column.path).and_then(value) {
                let slot = column.path.iter().fold(&mut statistics[kind], |parent, name| &mut parent[name]);
                *slot = value;
            }
        };
        record("nullCount", &|_| column.null_count.map(Value::from));
        record("minValues", &|data_type| bound_value(column.min.as_ref()?, data_type));
        record("maxValues", &|data_type| bound_value(column.max.as_ref()?, data_type));
    }
    statistics
}

/// The type of the statistic `kind` for the leaf at `path`. `None` if there is no such statistic, as inside a list.
fn leaf_type<'a>(wanted: &'a Fields, kind: &str, path: &[String]) -> Option<&'a DataType> {
    let mut data_type = wanted.find(kind)?.1.data_type();
    for name in path {
        let DataType::Struct(members) = data_type else { return None };
        data_type = members.find(name)?.1.data_type();
    }
    Some(data_type)
}

/// A bound in the form in which Arrow's JSON reader takes it for a value of `data_type`.
fn bound_value(bound: &ColumnBound, data_type: &DataType) -> Option<Value> {
    let decimal = |unscaled: i128| match data_type {
        DataType::Decimal128(precision, scale) => {
            Some(Decimal128Type::format_decimal(unscaled, *precision, *scale).into())
        }
        _ => None,
    };
    let if_day_fits = |day: i64, ticks: i64| DAYS_WITH_FOUR_DIGITS.contains(&day).then(|| ticks.into());
    match (bound, data_type) {
        (ColumnBound::Boolean(value), DataType::Boolean) => Some((*value).into()),
        (ColumnBound::Float(value), _) => Some((*value).into()),
        (ColumnBound::Integer(value), DataType::Decimal128(..)) => decimal((*value).into()),
        (ColumnBound::Integer(day), DataType::Date32) => if_day_fits(*day, *day),
        (ColumnBound::Integer(micros), DataType::Timestamp(..)) => {
            if_day_fits(micros.div_euclid(MICROS_PER_DAY), *micros)
        }
        (ColumnBound::Integer(value), _) => Some((*value).into()),
        (ColumnBound::Decimal(bytes), _) => {
            let sign = if bytes.first()?.cast_signed() < 0 { -1 } else { 0 };
            decimal(bytes.iter().fold(sign, |high: i128, byte| high << 8 | i128::from(*byte)))
        }
        (ColumnBound::Bytes(bytes), DataType::Utf8) => Some(str::from_utf8(bytes).ok()?.into()),
        _ => None,
    }
}

/// Converts JSON objects to rows of `schema`.
pub fn to_engine_data(rows: &[Value], schema: SchemaRef) -> KernelResult<Box<dyn EngineData>> {
    let mut decoder = ReaderBuilder::new(schema.clone()).build_decoder()?;
    decoder.serialize(rows)?;
    let batch = decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(schema));
    Ok(Box::new(ArrowEngineData::new(batch)))
}

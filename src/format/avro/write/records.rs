//! Encodes each row of a chunk as one Avro record, with `arrow-avro`.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray, StructArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{Field, Schema, SchemaRef};
use arrow_avro::errors::AvroError;
use arrow_avro::schema::SCHEMA_METADATA_KEY;
use arrow_avro::writer::format::AvroBinaryFormat;
use arrow_avro::writer::{EncodedRows, WriterBuilder};

use super::conform::conform;
use crate::chunk::Chunk;
use crate::format::avro::schema::mapping::RecordMeaning;
use crate::format::avro::schema::types::{AvroField, AvroType};
use crate::{Error, ErrorKind, Result};

/// `arrow-avro` writes only records. A record of one field is encoded as just that field, so any type can be this one.
const WRAPPER_FIELD: &str = "datum";

/// Encodes the rows of one table with one schema.
#[derive(Debug)]
pub struct AvroRecordEncoder {
    columns: SchemaRef,
    meaning: RecordMeaning,
    avro_type: AvroType,
    /// The JSON of the record that has one field of `avro_type`.
    wrapper_schema: String,
}

impl AvroRecordEncoder {
    /// Fails if the `columns` cannot be written as `avro_type`.
    pub fn new(columns: SchemaRef, avro_type: AvroType, meaning: RecordMeaning) -> Result<Self> {
        let wrapper = AvroType::Record([AvroField::new(WRAPPER_FIELD, avro_type.clone())].into());
        let no_rows = RecordBatch::new_empty(columns.clone());
        let encoder = Self { columns, meaning, avro_type, wrapper_schema: wrapper.to_json().to_string() };
        encoder.encode(&no_rows.into()).map_err(|error| error.with_kind(ErrorKind::Invalid))?;
        Ok(encoder)
    }

    pub fn encode(&self, chunk: &Chunk) -> Result<EncodedRows> {
        let records = conform(&self.records(chunk)?, &self.avro_type, None)?;
        let field = Field::new(WRAPPER_FIELD, records.data_type().clone(), true);
        let metadata = HashMap::from([(SCHEMA_METADATA_KEY.to_owned(), self.wrapper_schema.clone())]);
        let schema = Schema::new_with_metadata(vec![field], metadata);
        let batch = RecordBatch::try_new(Arc::new(schema.clone()), vec![records])?;

        let mut encoder =
            WriterBuilder::new(schema).build_encoder::<AvroBinaryFormat>().map_err(encoding_error)?;
        encoder.encode(&batch).map_err(encoding_error)?;
        Ok(encoder.flush())
    }

    /// The value of each row's record, in the engine's types.
    fn records(&self, chunk: &Chunk) -> Result<ArrayRef> {
        let rows_where = |is_present: Option<NullBuffer>| -> Result<ArrayRef> {
            let columns = chunk.batch.columns().to_vec();
            let names = self.columns.fields().iter().map(|field| field.name());
            let fields =
                names.zip(&columns).map(|(name, column)| Field::new(name, column.data_type().clone(), true));
            Ok(Arc::new(StructArray::try_new_with_length(
                fields.collect(),
                columns,
                is_present,
                chunk.len(),
            )?))
        };
        if self.meaning == RecordMeaning::Row {
            return match chunk.batch.columns() {
                [lone_column] if !self.avro_type.holds_records() => Ok(lone_column.clone()),
                _ => rows_where(None),
            };
        }
        // As in Flink, an update becomes a delete and a create.
        let ops = chunk.addition_flags().map(|is_addition| if is_addition { "c" } else { "d" });
        let event = vec![
            ("before", rows_where(Some(chunk.addition_flags().map(|is_addition| !is_addition).collect()))?),
            ("after", rows_where(Some(chunk.addition_flags().collect()))?),
            ("op", Arc::new(StringViewArray::from_iter_values(ops))),
        ];
        Ok(Arc::new(StructArray::try_from(event)?))
    }
}

fn encoding_error(error: AvroError) -> Error {
    Error::failed(format!("cannot write Avro: {error}"))
}

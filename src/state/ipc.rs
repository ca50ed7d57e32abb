//! One batch as an Arrow IPC stream that holds its own rows and no others'.

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::buffer::Buffer;
use arrow::compute::take;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;

use super::compact_views;
use crate::chunk::new_batch;
use crate::{Error, Result};

/// Appends the stream to `bytes`.
pub fn encode(batch: &RecordBatch, bytes: &mut Vec<u8>) -> Result<()> {
    let mut writer = StreamWriter::try_new(bytes, batch.schema_ref())?;
    writer.write(&own_rows(batch)?)?;
    Ok(writer.finish()?)
}

/// The batch shares `bytes`.
pub fn decode(mut bytes: Buffer) -> Result<RecordBatch> {
    StreamDecoder::new().decode(&mut bytes)?.ok_or_else(|| Error::internal("a stream holds no batch"))
}

/// The writer cuts a slice out of its buffers, except for the text of string views. And a slice of a
/// list still holds the text of all its parent's items.
fn own_rows(batch: &RecordBatch) -> Result<RecordBatch> {
    let copy = |column: &ArrayRef| match column.data_type().is_nested() {
        true => take(column, &UInt64Array::from_iter_values(0..batch.num_rows() as u64), None),
        false => Ok(column.clone()),
    };
    let columns = batch.columns().iter().map(copy).collect::<Result<_, _>>()?;
    compact_views(&new_batch(batch.schema_ref(), columns, batch.num_rows())?)
}

/// A schema as text, for `#[serde(with)]`.
pub mod schema {
    use arrow::array::RecordBatch;
    use arrow::datatypes::SchemaRef;
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    pub fn serialize<S: Serializer>(schema: &SchemaRef, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        super::encode(&RecordBatch::new_empty(schema.clone()), &mut bytes).map_err(ser::Error::custom)?;
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SchemaRef, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)?;
        Ok(super::decode(bytes.into()).map_err(de::Error::custom)?.schema())
    }
}

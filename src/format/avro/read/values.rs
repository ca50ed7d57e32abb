//! Decodes a sequence of encoded values into an Arrow array, with `arrow-avro`.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow_avro::reader::{Decoder, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};
use parking_lot::Mutex;

use crate::format::avro::binary::write_long;
use crate::format::avro::schema::types::{AvroField, AvroType};
use crate::format::panics::catch_panic;
use crate::{Error, Result};

/// Confluent's frame for the schema with the id 0.
const FRAME: [u8; 5] = [0; 5];

/// Decodes values of one type. `arrow-avro` reads only framed records, so all the values of a call are passed to it as
/// one array in one record.
#[derive(Debug)]
pub struct ValueDecoder {
    record_schema: AvroSchema,
    /// The library's decoders that no thread is using. Building one parses the schema, which costs more than decoding
    /// a small split. `None` if they cannot be used twice.
    idle_decoders: Option<Mutex<Vec<Decoder>>>,
}

impl ValueDecoder {
    pub fn new(value_type: &AvroType) -> Self {
        let values = AvroField::new("values", AvroType::Array(value_type.clone().into()));
        Self {
            record_schema: AvroSchema::new(AvroType::Record([values].into()).to_json().to_string()),
            // `arrow-avro` does not reset the offsets of an Arrow union when it flushes.
            idle_decoders: if has_arrow_union(value_type) { None } else { Some(Mutex::default()) },
        }
    }

    /// Decodes the `count` values in `encoded`, whose structure must have been checked.
    pub fn decode(&self, encoded: &[u8], count: usize) -> Result<ArrayRef> {
        let mut record = Vec::with_capacity(encoded.len() + 2 * FRAME.len() + size_of::<i64>());
        record.extend(FRAME);
        if count > 0 {
            write_long(count as i64, &mut record);
            record.extend_from_slice(encoded);
        }
        write_long(0, &mut record);

        let decoded = catch_panic(|| self.decode_record(&record));
        let batch = decoded.ok_or_else(|| Error::failed("the record's values are too large"))??;
        Ok(batch.column(0).as_list::<i32>().values().clone())
    }

    fn decode_record(&self, record: &[u8]) -> Result<RecordBatch> {
        let idle_decoder = self.idle_decoders.as_ref().and_then(|idle| idle.lock().pop());
        let mut decoder = idle_decoder.map_or_else(|| self.library_decoder(), Ok)?;
        // Where the structure is right, these are the only faults that values can have.
        decoder.decode(record).map_err(|_| Error::failed("a decimal has more digits than its type"))?;
        let batch = decoder.flush().map_err(|_| Error::failed("a string is not UTF-8"))?;
        let batch = batch.ok_or_else(|| Error::internal("checked Avro values were not decoded"))?;
        // A decoder that has failed still holds some values, and is dropped.
        if let Some(idle) = &self.idle_decoders {
            idle.lock().push(decoder);
        }
        Ok(batch)
    }

    fn library_decoder(&self) -> Result<Decoder> {
        let mut store = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
        store.set(Fingerprint::Id(0), self.record_schema.clone())?;
        let decoder = ReaderBuilder::new().with_writer_schema_store(store).build_decoder();
        decoder.map_err(|error| Error::failed(format!("cannot use the Avro schema: {error}")))
    }
}

/// Whether the type has, at any depth, a union other than of null and one type.
fn has_arrow_union(avro_type: &AvroType) -> bool {
    match avro_type.without_null() {
        AvroType::Union(_) => true,
        AvroType::Array(items) | AvroType::Map(items) => has_arrow_union(items),
        AvroType::Record(fields) => fields.iter().any(|field| has_arrow_union(&field.avro_type)),
        _ => false,
    }
}

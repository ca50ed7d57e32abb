//! The `avro` format: container files, and messages that are bare records.

use std::sync::Arc;

use arrow::datatypes::{Fields, SchemaRef};

use super::codec::{BlockCodec, MAGIC_BYTES};
use super::options::{AvroOptions, COMMON_OPTIONS};
use super::read::files::{AvroFileDecoder, AvroSchemaInference};
use super::read::messages::BareMessageDecoder;
use super::read::table::AvroTable;
use super::schema::mapping::RecordMeaning;
use super::write::files::AvroFileEncoding;
use super::write::messages::AvroMessageEncoder;
use super::write::records::AvroRecordEncoder;
use crate::format::block::{BlockFormat, FileDecoder, FileDecoderSpec, SchemaInference};
use crate::format::compression::FileCompression;
use crate::format::file_encoding::FileEncoding;
use crate::format::interface::{FileAccess, Format, FormatRef};
use crate::format::message::{InferredMessage, MessageDecoder, MessageEncoder, MessageFormat, MessageSpec};
use crate::options::{Options, parse_boolean};
use crate::{Error, Result};

/// Apache Avro, without a schema registry.
pub const AVRO: FormatRef = &PlainAvroFormat;

/// The implementation behind [`AVRO`].
struct PlainAvroFormat;

impl PlainAvroFormat {
    fn parse_options(&self, options: &Options) -> Result<AvroOptions> {
        // This option only chooses between two of Flink's decoders.
        options.get_parsed("avro.open.fastread", parse_boolean)?;
        options.get_parsed("avro.encoding", |encoding| match encoding.to_lowercase().as_str() {
            "binary" => Ok(()),
            _ => Err(Error::unsupported(format!("the encoding '{encoding}'")).help("use 'binary'")),
        })?;
        AvroOptions::new(self.name(), RecordMeaning::Row, options)
    }
}

impl Format for PlainAvroFormat {
    fn name(&self) -> &'static str {
        "avro"
    }

    fn display_name(&self) -> &'static str {
        "Avro"
    }

    fn option_names(&self) -> Vec<&'static str> {
        [&COMMON_OPTIONS[..], &["codec", "encoding", "open.fastread"]].concat()
    }

    fn recognized_extensions(&self) -> &'static [&'static str] {
        &["avro"]
    }

    fn magic_bytes(&self) -> Option<&'static [u8]> {
        Some(MAGIC_BYTES)
    }

    fn stores_not_null(&self) -> bool {
        true
    }

    fn file_access(&self) -> FileAccess<'_> {
        FileAccess::Blocks(self)
    }

    fn file_encoding(
        &self,
        schema: SchemaRef,
        options: &Options,
        compression: FileCompression,
    ) -> Result<Arc<dyn FileEncoding>> {
        if compression != FileCompression::None {
            return Err(Error::invalid("an Avro file cannot be compressed as a whole")
                .help("set 'avro.codec'")
                .near("compression"));
        }
        let codec = options.get_parsed("avro.codec", BlockCodec::parse)?.unwrap_or(BlockCodec::Snappy);
        let written = self.parse_options(options)?.published_schema(schema.fields())?;
        let records = AvroRecordEncoder::new(schema, written.avro_type, RecordMeaning::Row)?;
        Ok(Arc::new(AvroFileEncoding::new(records, &written.json, codec)))
    }

    fn message_format(&self) -> Option<&dyn MessageFormat> {
        Some(self)
    }
}

impl BlockFormat for PlainAvroFormat {
    fn file_decoder(&self, spec: FileDecoderSpec<'_>) -> Result<Arc<dyn FileDecoder>> {
        let table =
            AvroTable::new(&spec.schema, &spec.projection, self.parse_options(spec.options)?, spec.zone)?;
        Ok(Arc::new(AvroFileDecoder { table: Arc::new(table) }))
    }

    fn schema_inference(&self, options: &Options, zone: &str) -> Result<Box<dyn SchemaInference>> {
        let options = self.parse_options(options)?;
        Ok(Box::new(AvroSchemaInference { options, zone: zone.into(), columns: Fields::empty() }))
    }
}

impl MessageFormat for PlainAvroFormat {
    fn decoder(&self, spec: MessageSpec<'_>, projection: &[usize]) -> Result<Box<dyn MessageDecoder>> {
        let options = self.parse_options(spec.options)?;
        let written = options.schema_for(spec.schema.fields())?;
        let table = AvroTable::new(&spec.schema, projection, options, spec.zone)?;
        Ok(Box::new(BareMessageDecoder::new(table, &written.avro_type)?))
    }

    fn encoder(&self, spec: MessageSpec<'_>) -> Result<Box<dyn MessageEncoder>> {
        let written = self.parse_options(spec.options)?.schema_for(spec.schema.fields())?;
        let records = AvroRecordEncoder::new(spec.schema, written.avro_type, RecordMeaning::Row)?;
        Ok(Box::new(AvroMessageEncoder { records, registration: None }))
    }

    fn infer_columns(&self, spec: MessageSpec<'_>, lone_column: &str) -> Result<Option<InferredMessage>> {
        let options = self.parse_options(spec.options)?;
        let Some(schema) = &options.schema else { return Ok(None) };
        let columns = options.columns_for(&schema.avro_type, &spec.zone.into(), lone_column)?;
        Ok(Some(InferredMessage { columns, added_options: Options::default() }))
    }

    fn can_project(&self) -> bool {
        true
    }

    fn null_message_is_row(&self) -> bool {
        false
    }

    fn rows_per_message(&self) -> usize {
        1
    }
}

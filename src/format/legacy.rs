//! The API that callers used before the [`Format`](super::Format) trait. It goes when they have moved.

use super::interface::FormatRef;
use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FormatKind {
    Parquet,
    Csv,
    Json,
    Raw,
    DebeziumJson,
}

impl FormatKind {
    pub const ALL: [Self; 5] = [Self::Parquet, Self::Csv, Self::Json, Self::Raw, Self::DebeziumJson];

    pub fn format(self) -> FormatRef {
        [super::PARQUET, super::CSV, super::JSON, super::RAW, super::DEBEZIUM_JSON][self as usize]
    }

    fn from_format(format: FormatRef) -> Self {
        Self::ALL.into_iter().find(|kind| kind.format() == format).unwrap_or(Self::Raw)
    }

    pub fn name(self) -> &'static str {
        self.format().name()
    }

    pub fn named(name: &str) -> Result<Self> {
        super::by_name(name).map(Self::from_format)
    }

    pub fn of_path(path: &str) -> Option<Self> {
        super::by_path(path).map(Self::from_format)
    }

    pub fn options(self) -> impl Iterator<Item = String> {
        self.format().option_keys().into_iter()
    }
}

impl super::LineEncoder {
    pub fn new(
        kind: FormatKind,
        schema: arrow::datatypes::SchemaRef,
        options: &crate::options::Options,
    ) -> Result<Self> {
        kind.format().line_encoder(schema, options)
    }
}

pub mod read {
    use std::sync::Arc;

    use arrow::datatypes::{Fields, SchemaRef};

    use super::*;
    use crate::format::{self, BlockFormat, FileAccess, FileDecoderSpec};
    pub use crate::format::{
        BadRecord, BlockSpan, DecodedRows, FormatWarnings, INFERRED_OPTION, InferredType, InputStream,
        RecordBlock, RecordOffset, convert_column, merge_fields, parse_column,
    };
    use crate::options::Options;
    use crate::{Error, Result};

    fn blocks(kind: FormatKind) -> Result<&'static dyn BlockFormat> {
        match kind.format().file_access() {
            FileAccess::Blocks(blocks) => Ok(blocks),
            FileAccess::RowGroups => Err(Error::unsupported("reading Parquet from anything but files")),
        }
    }

    pub struct FileDecoder {
        pub format: FormatKind,
        decoder: Arc<dyn format::FileDecoder>,
        arguments: (SchemaRef, Vec<usize>, Options, String),
    }

    impl FileDecoder {
        pub fn new(
            format: FormatKind,
            schema: SchemaRef,
            projection: Vec<usize>,
            options: &Options,
            zone: &str,
        ) -> Result<Self> {
            let arguments = (schema.clone(), projection.clone(), options.clone(), zone.to_owned());
            let spec =
                FileDecoderSpec { schema, projection, options, zone, warnings: FormatWarnings::default() };
            Ok(Self { format, decoder: blocks(format)?.file_decoder(spec)?, arguments })
        }

        pub fn reporting_to(self, warnings: &FormatWarnings) -> Self {
            let (schema, projection, options, zone) = self.arguments.clone();
            let spec = FileDecoderSpec {
                schema,
                projection,
                options: &options,
                zone: &zone,
                warnings: warnings.clone(),
            };
            Self {
                decoder: blocks(self.format)
                    .and_then(|blocks| blocks.file_decoder(spec))
                    .unwrap_or(self.decoder),
                ..self
            }
        }
    }

    pub struct BlockReader(Box<dyn format::BlockReader>);

    impl BlockReader {
        pub fn open(decoder: &Arc<FileDecoder>, input: InputStream, file: Arc<str>) -> Result<Self> {
            decoder.decoder.open(input, file).map(Self)
        }

        pub fn seek(
            &mut self,
            offset: RecordOffset,
            reopen: impl Fn(u64) -> Result<InputStream>,
        ) -> Result<()> {
            self.0.seek(offset, &reopen)
        }

        pub fn next_block(&mut self) -> Result<RecordBlock> {
            self.0.next_block()
        }

        pub fn decoder(&self) -> BlockDecoder {
            self.0.decoder()
        }
    }

    pub type BlockDecoder = Arc<dyn format::BlockDecoder>;

    pub struct SchemaInference(Box<dyn format::SchemaInference>);

    impl SchemaInference {
        pub fn new(kind: FormatKind, options: &Options, zone: &str) -> Result<Self> {
            blocks(kind)?.schema_inference(options, zone).map(Self)
        }

        pub fn add_file(&mut self, input: InputStream, file: &str) -> Result<()> {
            self.0.add_file(input, file)
        }

        pub fn finish(self, zone: &Arc<str>, options: &mut Options) -> Fields {
            self.0.finish(zone, options)
        }
    }

    #[derive(Debug)]
    pub struct MessageDecoder(Box<dyn format::MessageDecoder>);

    impl MessageDecoder {
        pub fn new(kind: FormatKind, schema: SchemaRef, options: &Options, zone: &str) -> Result<Self> {
            let messages =
                kind.format().message_format().ok_or_else(|| Error::internal("no message format"))?;
            messages.decoder(schema, options, zone).map(Self)
        }
    }

    impl std::ops::Deref for MessageDecoder {
        type Target = dyn format::MessageDecoder;

        fn deref(&self) -> &Self::Target {
            &*self.0
        }
    }
}

pub mod write {
    use std::sync::Arc;

    use arrow::datatypes::SchemaRef;

    use super::*;
    use crate::chunk::Chunk;
    use crate::format;
    use crate::format::file_encoding::ByteSink;
    pub use crate::format::{
        EncodedMessages, FileCompression, LineEncoder, RandomAccessFile, display_strings, json_objects,
        unquoted_writer,
    };
    use crate::options::Options;
    use crate::{Error, Result};

    #[derive(Clone, Debug)]
    pub struct FileEncoding(Arc<dyn format::FileEncoding>);

    impl FileEncoding {
        pub fn new(
            kind: FormatKind,
            schema: SchemaRef,
            options: &Options,
            compression: FileCompression,
        ) -> Result<Self> {
            kind.format().file_encoding(schema, options, compression).map(Self)
        }

        pub fn header(&self) -> &[u8] {
            self.0.header()
        }

        pub fn begin_file(&self, out: ByteSink) -> Result<FileEncoder> {
            self.0.begin_file(out).map(FileEncoder)
        }

        pub fn concatenate(
            &self,
            inputs: impl ExactSizeIterator<Item = Result<impl RandomAccessFile + 'static>>,
            out: ByteSink,
        ) -> Result<()> {
            let mut inputs = inputs.map(|input| Ok(Box::new(input?) as Box<dyn RandomAccessFile>));
            self.0.concatenate(&mut inputs, out).map(drop)
        }
    }

    pub struct FileEncoder(Box<dyn format::FileEncoder>);

    impl FileEncoder {
        pub fn write(&mut self, chunk: &Chunk, out: ByteSink) -> Result<()> {
            self.0.write(chunk, out)
        }

        pub fn buffered_bytes(&self) -> u64 {
            self.0.buffered_bytes()
        }

        pub fn finish(self, out: ByteSink) -> Result<()> {
            self.0.finish(out).map(drop)
        }
    }

    #[derive(Clone, Debug)]
    pub struct MessageEncoder(Arc<dyn format::MessageEncoder>);

    impl MessageEncoder {
        pub fn new(kind: FormatKind, schema: SchemaRef, options: &Options) -> Result<Self> {
            let messages =
                kind.format().message_format().ok_or_else(|| Error::internal("no message format"))?;
            Ok(Self(messages.encoder(schema, options)?.into()))
        }

        pub fn encode(&self, chunk: &Chunk) -> Result<EncodedMessages> {
            self.0.encode(chunk)
        }
    }
}

//! Infers the columns of a table of text files, by passing a sample of each file to its format.

use std::sync::Arc;

use arrow::datatypes::Fields;

use super::syntax::{SampleInference, TextReader};
use crate::Result;
use crate::format::block::{INFERRED_OPTION, SchemaInference};
use crate::format::input_stream::InputStream;
use crate::options::Options;

/// Schema inference for any text format.
pub struct TextSchemaInference {
    /// Has the table's options, and no columns.
    reader: TextReader,
    /// The format's own inference, which holds what the samples have shown so far.
    columns: Box<dyn SampleInference>,
}

impl TextSchemaInference {
    pub fn new(reader: TextReader) -> Self {
        let columns = reader.syntax.start_inference();
        Self { reader, columns }
    }
}

impl SchemaInference for TextSchemaInference {
    fn add_file(&mut self, input: InputStream, file: &str) -> Result<()> {
        let sample = self.reader.read_sample(input, file.into())?;
        self.columns.add_sample(&self.reader.table, &sample).map_err(|error| error.at(file))
    }

    fn finish(self: Box<Self>, zone: &Arc<str>, options: &mut Options) -> Fields {
        options.set(INFERRED_OPTION, "true");
        self.columns.finish(zone, options)
    }
}

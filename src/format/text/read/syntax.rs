//! The traits that a text format implements in order to be read.

use std::sync::Arc;

use arrow::datatypes::Fields;
use encoding_rs::Encoding;

use super::charset::CharsetOption;
use super::lines::RecordPrefix;
use super::parse_options::ParseOptions;
use super::rows::RowCollector;
use super::sample::FileSample;
use super::table::TextTable;
use crate::Result;
use crate::format::input_stream::InputStream;
use crate::options::Options;

/// Detection and inference see at least this many records of a file, including titles and the header.
const SAMPLE_RECORDS: usize = 10_100;

/// A text format's syntax, under the options of one table.
pub trait TextSyntax: Send + Sync {
    /// What the options say about the character encoding.
    fn charset(&self) -> CharsetOption;

    /// About how many whole records `text`, which is the start of a file, holds.
    fn count_records(&self, text: &[u8]) -> usize;

    /// Whether enough of a live stream has arrived to detect its layout.
    fn can_detect_layout(&self, _table: &TextTable, sample: &FileSample) -> bool {
        !sample.text.trim_ascii().is_empty()
    }

    /// Detects how one file is written. `parse_options` has an entry for each projected column, which this adjusts
    /// to what the sample shows.
    fn detect_layout(
        &self,
        table: &TextTable,
        sample: &FileSample,
        parse_options: &mut [ParseOptions],
    ) -> Result<DetectedLayout>;

    /// Starts to infer columns from samples of files.
    fn start_inference(&self) -> Box<dyn SampleInference>;

    /// Fails if the table has an option that makes no sense for messages.
    fn check_message_options(&self) -> Result<()> {
        Ok(())
    }

    /// How the values in messages are parsed. Nothing is detected in a message, so only the options count.
    fn message_parse_options(&self, table: &TextTable) -> ParseOptions {
        table.parse_options.clone()
    }

    /// Decodes messages into `rows`.
    fn decode_messages(
        &self,
        table: &TextTable,
        messages: TextMessages,
        rows: &mut RowCollector,
    ) -> Result<()>;
}

/// How the records of one file are written, and where the first one starts.
pub struct DetectedLayout {
    pub layout: Box<dyn RecordLayout>,
    /// The offset in the file's sample of the first record, which follows any titles and header.
    pub first_record: usize,
}

/// How the records of one file are written. The `text` that its methods take starts between two records.
pub trait RecordLayout: Send + Sync {
    /// Finds up to `max_records` whole records at the start of `text`. `is_final` says that nothing follows the text.
    fn whole_records(&self, text: &[u8], is_final: bool, max_records: usize) -> RecordPrefix;

    /// Decodes `text`, which holds only whole records, into `rows`. Before each record, it sets
    /// [`RowCollector::position`] to the record's line within `text`.
    fn decode(&self, text: &[u8], rows: &mut RowCollector) -> Result<()>;

    /// Whether the file is one JSON array, which must end with its closing bracket.
    fn is_array(&self) -> bool {
        false
    }

    /// Whether every record ends at the end of a line, so that a line number can mark a position between records.
    fn ends_records_with_lines(&self) -> bool {
        true
    }
}

/// Infers a table's columns from the samples of its files.
pub trait SampleInference {
    /// `table` has the options, and no columns.
    fn add_sample(&mut self, table: &TextTable, sample: &FileSample) -> Result<()>;

    /// Returns the columns, and sets in `options` what is needed for all the files to read as these columns.
    fn finish(self: Box<Self>, zone: &Arc<str>, options: &mut Options) -> Fields;
}

/// Messages to decode, still in their character encoding.
pub struct TextMessages<'a> {
    pub messages: &'a [&'a [u8]],
    /// The encoding to convert from. `None` for UTF-8 and for binary values.
    pub encoding: Option<&'static Encoding>,
}

impl TextMessages<'_> {
    /// Converts each message to UTF-8 and passes it to `decode`, with the position of `rows` set to its index.
    #[inline]
    pub fn decode_each(
        self,
        rows: &mut RowCollector,
        mut decode: impl FnMut(&[u8], &mut RowCollector) -> Result<()>,
    ) -> Result<()> {
        for (index, message) in self.messages.iter().enumerate() {
            rows.position = index;
            match self.encoding {
                Some(encoding) => {
                    let (text, ..) = encoding.decode(message);
                    decode(text.as_bytes(), rows)?;
                }
                None => decode(message, rows)?,
            }
        }
        Ok(())
    }
}

/// A table together with its format's syntax: all that is needed to read its files or messages.
pub struct TextReader {
    pub table: TextTable,
    pub syntax: Box<dyn TextSyntax>,
}

impl TextReader {
    /// Opens a file, and reads enough of it to detect its layout or infer its columns.
    pub fn read_sample(&self, input: InputStream, file: Arc<str>) -> Result<FileSample> {
        let is_enough = |sample: &FileSample| {
            if sample.is_live() {
                self.syntax.can_detect_layout(&self.table, sample)
            } else {
                self.syntax.count_records(&sample.text) >= SAMPLE_RECORDS
            }
        };
        FileSample::read(input, file, self.syntax.charset(), self.table.properties.encoding_option, is_enough)
    }
}

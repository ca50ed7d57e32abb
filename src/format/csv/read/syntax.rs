//! Connects CSV's detection, decoding and inference to the code that all text formats share.

use super::detect::{CsvDetection, CsvDetector};
use super::detection_warnings::warn_of_guesses;
use super::infer::CsvInference;
use super::layout::{CsvDecoder, CsvLayout};
use super::options::CsvReadOptions;
use super::value_conventions::SampledRows;
use crate::format::text::read::charset::CharsetOption;
use crate::format::text::read::parse_options::ParseOptions;
use crate::format::text::read::rows::RowCollector;
use crate::format::text::read::sample::FileSample;
use crate::format::text::read::syntax::{DetectedLayout, SampleInference, TextMessages, TextSyntax};
use crate::format::text::read::table::TextTable;
use crate::options::Options;
use crate::{Error, Result};

/// The syntax of CSV under a table's options.
pub fn new_syntax(_table: &TextTable, options: &Options) -> Result<Box<dyn TextSyntax>> {
    Ok(Box::new(CsvSyntax { options: CsvReadOptions::new(options)? }))
}

/// Reads the CSV files and messages of one table.
struct CsvSyntax {
    options: CsvReadOptions,
}

impl TextSyntax for CsvSyntax {
    fn charset(&self) -> CharsetOption {
        self.options.charset
    }

    fn count_records(&self, text: &[u8]) -> usize {
        self.options.dialect.whole_records(text, false, usize::MAX).records
    }

    fn can_detect_layout(&self, table: &TextTable, sample: &FileSample) -> bool {
        CsvDetector { table, options: &self.options, sample }.has_enough_records()
    }

    fn detect_layout(
        &self,
        table: &TextTable,
        sample: &FileSample,
        parse_options: &mut [ParseOptions],
    ) -> Result<DetectedLayout> {
        sample.check_line_length()?;
        let detector = CsvDetector { table, options: &self.options, sample };
        let detection = detector.detect()?;
        warn_of_guesses(&detector, &detection);

        let CsvDetection { mut layout, first_row, header, .. } = detection;
        if sample.is_sink_output {
            layout.expect_sink_output();
        }
        let column_fields = match header {
            Some(header) => header.column_fields,
            None => (0..table.schema.fields().len()).map(Some).collect(),
        };
        let rows = SampledRows { options: &self.options, dialect: layout.dialect, sample, start: first_row };
        rows.detect_for_table(table, &column_fields, parse_options);
        Ok(DetectedLayout { layout: Box::new(layout), first_record: first_row })
    }

    fn start_inference(&self) -> Box<dyn SampleInference> {
        Box::new(CsvInference::new(self.options.clone()))
    }

    fn check_message_options(&self) -> Result<()> {
        if self.options.has_header == Some(true) {
            return Err(Error::unsupported("'csv.header' for messages").near("csv.header"));
        }
        Ok(())
    }

    fn message_parse_options(&self, table: &TextTable) -> ParseOptions {
        self.options.parse_options(&table.parse_options)
    }

    fn decode_messages(
        &self,
        table: &TextTable,
        messages: TextMessages,
        rows: &mut RowCollector,
    ) -> Result<()> {
        let layout = CsvLayout::by_position(table, &self.options, self.options.dialect);
        let mut decoder = CsvDecoder::new(&layout);
        messages.decode_each(rows, |message, rows| decoder.decode_message(message, rows))
    }
}

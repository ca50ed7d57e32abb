//! Decodes the blocks of one text file, in the layout that its sample showed.

use std::sync::Arc;

use encoding_rs::UTF_8;

use super::charset::CharsetOption;
use super::lines::count_lines;
use super::parse_options::ParseOptions;
use super::rows::RowCollector;
use super::sample::FileSample;
use super::syntax::{DetectedLayout, RecordLayout, TextReader};
use crate::Result;
use crate::chunk::{CHUNK_ROWS, RowPositions};
use crate::format::block::{BlockDecoder, BlockPrefix, BlockSpan};
use crate::format::decoded::DecodedRows;
use crate::format::warnings::FormatWarningKind;

/// Everything that is needed to decode any block of one text file.
pub struct TextBlockDecoder {
    pub reader: Arc<TextReader>,
    pub layout: Box<dyn RecordLayout>,
    /// The offset in the file's text of its first record.
    pub first_record: usize,
    /// For each projected column, how this file writes its values.
    parse_options: Vec<ParseOptions>,
    file: Arc<str>,
}

impl TextBlockDecoder {
    /// Detects from a file's sample how the file is written, and warns of what had to be guessed.
    pub fn detect(reader: Arc<TextReader>, sample: &FileSample) -> Result<Self> {
        warn_of_encoding(&reader, sample);
        let table = &reader.table;
        let is_transcoded = sample.conversion.encoding != UTF_8;
        let file_options = ParseOptions { is_transcoded, ..table.parse_options.clone() };
        let mut parse_options = vec![file_options; table.projection.len()];
        let DetectedLayout { layout, first_record } =
            reader.syntax.detect_layout(table, sample, &mut parse_options)?;
        Ok(Self { reader, layout, first_record, parse_options, file: sample.file.clone() })
    }

    /// The most rows that this many records decode to.
    pub fn max_rows(&self, records: usize) -> usize {
        records * self.reader.table.properties.rows_per_record()
    }
}

impl BlockDecoder for TextBlockDecoder {
    fn decode(&self, span: &BlockSpan, contents: &[u8]) -> Result<DecodedRows> {
        let mut positions =
            LinePositions { file: self.file.clone(), lines_before: span.lines_before, row_lines: Vec::new() };
        let describe_line = |line| positions.describe_line(line);
        let mut rows =
            RowCollector::new(&self.reader.table, &self.parse_options, CHUNK_ROWS, &describe_line)?;
        self.layout.decode(contents, &mut rows)?;

        let mut collected = rows.finish()?;
        collected.chunks.retain(|chunk| !chunk.is_empty());
        positions.row_lines = collected.row_positions;
        Ok(DecodedRows {
            chunks: collected.chunks,
            positions: Arc::new(positions),
            bad_records: collected.bad_records,
        })
    }

    fn prefix(&self, contents: &[u8], max_rows: usize) -> BlockPrefix {
        let max_records = max_rows / self.reader.table.properties.rows_per_record();
        let prefix = self.layout.whole_records(contents, true, max_records.max(1));
        BlockPrefix {
            bytes: prefix.bytes,
            lines: count_lines(&contents[..prefix.bytes]),
            max_rows: self.max_rows(prefix.records),
        }
    }
}

/// Warns if a file's encoding contradicts its byte order mark, or was detected and is not UTF-8.
fn warn_of_encoding(reader: &TextReader, sample: &FileSample) {
    let file = &sample.file;
    let conversion = &sample.conversion;
    let encoding = conversion.encoding.name();
    let option = reader.table.properties.encoding_option;
    let warn = |message: &str, help: &str| {
        reader.table.warnings.add(FormatWarningKind::Encoding, file, message, help);
    };
    if let Some(marked) = conversion.bom_encoding
        && marked != conversion.encoding
    {
        let message =
            format!("{file} is read as {encoding}, although its byte order mark says {}", marked.name());
        warn(&message, &format!("remove '{option}' to follow the mark"));
    } else if matches!(reader.syntax.charset(), CharsetOption::Detect) && conversion.encoding != UTF_8 {
        let help = if conversion.bom_encoding.is_some() {
            format!("set '{option}' = '{encoding}' to confirm it")
        } else {
            format!("set '{option}' to its encoding, or to 'UTF-8' if only a few of its bytes are damaged")
        };
        warn(&format!("{file} is not UTF-8, and is read as {encoding}"), &help);
    }
}

/// The file and line that each row of a block was read from.
#[derive(Debug)]
struct LinePositions {
    file: Arc<str>,
    /// The number of the file's lines before the block.
    lines_before: u64,
    /// For each row, its line within the block, counted from 0.
    row_lines: Vec<u32>,
}

impl LinePositions {
    fn describe_line(&self, line_in_block: usize) -> String {
        format!("{}:{}", self.file, self.lines_before + line_in_block as u64 + 1)
    }
}

impl RowPositions for LinePositions {
    fn describe(&self, row: usize) -> String {
        match self.row_lines.get(row) {
            Some(line) => self.describe_line(*line as usize),
            None => self.file.to_string(),
        }
    }
}

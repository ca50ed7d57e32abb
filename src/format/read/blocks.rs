//! Cuts a text file into blocks of whole records, which threads can then decode apart.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use encoding_rs::UTF_8;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::DecodedRows;
use super::text::{Cut, FileDecoder, Layout, count_lines, cut_lines, lines};
use super::unpack::{Charset, Form, InputStream};
use super::{MAX_RECORD_BYTES, foreign};
use crate::chunk::RowPositions;
use crate::{Error, Result};

const BLOCK_BYTES: usize = 1 << 20;

/// Detection and inference see at least this many records of a file, titles and header included.
const SAMPLE_RECORDS: usize = 10_100;

/// A place between two records, in the file's text after decompression and transcoding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordOffset {
    pub bytes: u64,
    pub lines: u64,
}

impl RecordOffset {
    fn after(self, text: &[u8]) -> Self {
        Self { bytes: self.bytes + text.len() as u64, lines: self.lines + count_lines(text) as u64 }
    }
}

pub struct RecordBlock {
    text: Bytes,
    start: RecordOffset,
    pub end: RecordOffset,
    /// It ends its file.
    pub is_last: bool,
    /// How much of the file had been read when it was cut, before any decompression.
    pub input_bytes_read: u64,
    records: usize,
    opening: BlockDecoder,
}

/// What the start of a file says about how to decode any block of it.
#[derive(Clone)]
pub struct BlockDecoder {
    layout: Arc<Layout>,
    file: Arc<str>,
    /// The length of any byte order mark, if the text after it is the file's own bytes.
    verbatim_after: Option<usize>,
}

/// Where a block lies in its file.
#[derive(Serialize, Deserialize)]
pub struct BlockSpan {
    /// Absent if the file is compressed or transcoded.
    #[serde(rename = "bytes")]
    pub file_range: Option<Range<u64>>,
    lines_before: u64,
}

impl BlockDecoder {
    pub fn decode(self, span: &BlockSpan, text: &[u8]) -> Result<DecodedRows> {
        self.decode_after(span.lines_before, text)
    }

    fn decode_after(self, before: u64, text: &[u8]) -> Result<DecodedRows> {
        let mut lines = Lines { file: self.file, before, of_rows: Vec::new() };
        let mut rows = self.layout.decode(text, &|line| lines.name(line))?;
        rows.chunks.retain(|chunk| !chunk.is_empty());
        lines.of_rows = rows.origins;
        Ok(DecodedRows { chunks: rows.chunks, positions: Arc::new(lines), bad_records: rows.bad })
    }
}

impl RecordBlock {
    /// It decodes to no more rows than this.
    pub fn max_rows(&self) -> usize {
        self.records * self.opening.layout.format.rows_in_record()
    }

    pub fn byte_count(&self) -> usize {
        self.text.len()
    }

    /// Takes off the records that give at most `rows` rows, and at least one record.
    pub fn split_to(&mut self, rows: usize) -> Self {
        let layout = &self.opening.layout;
        let cut = layout.cut(&self.text, true, (rows / layout.format.rows_in_record()).max(1));
        let (text, start) = (self.text.split_to(cut.bytes), self.start);
        self.start = start.after(&text);
        self.records = self.records.saturating_sub(cut.records);
        Self {
            text,
            start,
            end: self.start,
            is_last: false,
            input_bytes_read: self.input_bytes_read,
            records: cut.records,
            opening: self.opening.clone(),
        }
    }

    pub fn span(&self) -> BlockSpan {
        let start = self.opening.verbatim_after.map(|mark| mark as u64 + self.start.bytes);
        BlockSpan {
            file_range: start.map(|start| start..start + self.text.len() as u64),
            lines_before: self.start.lines,
        }
    }

    pub fn contents(&self) -> Bytes {
        self.text.clone()
    }

    pub fn decode(self) -> Result<DecodedRows> {
        self.opening.decode_after(self.start.lines, &self.text)
    }
}

#[derive(Debug)]
struct Lines {
    file: Arc<str>,
    before: u64,
    of_rows: Vec<u32>,
}

impl Lines {
    fn name(&self, line: usize) -> String {
        format!("{}:{}", self.file, self.before + line as u64 + 1)
    }
}

impl RowPositions for Lines {
    fn describe(&self, row: usize) -> String {
        self.of_rows.get(row).map_or_else(|| self.file.to_string(), |line| self.name(*line as usize))
    }
}

/// The opening of a file, and the input that goes on from it.
pub(super) struct Sample {
    input: InputStream,
    input_read: Arc<AtomicU64>,
    pub file: Arc<str>,
    /// A sink of sakia wrote the file, so it is known how nulls, spaces and any header are written.
    pub is_sink_output: bool,
    pub text: Vec<u8>,
    pub ended: bool,
    pub form: Form,
}

impl Sample {
    pub fn take(format: &FileDecoder, input: InputStream, file: Arc<str>) -> Result<Self> {
        let input_read = Arc::new(AtomicU64::new(0));
        let input = Counted::input(input, &input_read);
        let is_sink_output = is_named_by_sink(&file);
        let charset = match format.charset() {
            Charset::Detect if is_sink_output => Charset::Given(UTF_8),
            charset => charset,
        };
        if let Some(kind) = foreign::by_name(&file)
            && !is_sink_output
            && !matches!(charset, Charset::Binary)
        {
            return Err(unreadable(
                &file,
                io::Error::new(io::ErrorKind::Unsupported, format!("it is {kind}")),
            ));
        }
        let (input, form) = input.unpack(charset).map_err(|error| unreadable(&file, error))?;
        let mut sample =
            Self { input, input_read, file, is_sink_output, text: Vec::new(), ended: false, form };
        while !sample.ended && sample.text.len() <= MAX_RECORD_BYTES {
            let has_line = count_lines(sample.read(BLOCK_BYTES / 4)?) > 0;
            let is_enough = match sample.input.is_live {
                true => has_line && format.can_lay_out(&sample),
                false => sample.ended || format.count_records(&sample.text) >= SAMPLE_RECORDS,
            };
            if is_enough {
                break;
            }
        }
        if matches!(charset, Charset::Detect)
            && lines(&sample.text).next().is_some_and(|line| line.contains(&0))
        {
            let option = format.format.encoding_option();
            return Err(Error::failed(format!(
                "cannot read {} as text: it starts with NUL bytes",
                sample.file
            ))
            .help(format!("if it is text, set '{option}' to its encoding, such as 'UTF-16LE'")));
        }
        Ok(sample)
    }

    /// Returns what it added to the text. Doubling the text keeps repeated searches of it linear.
    fn read(&mut self, least: usize) -> Result<&[u8]> {
        let before = self.text.len();
        let wanted = before.max(least).min((MAX_RECORD_BYTES + 1).saturating_sub(before).max(1));
        self.ended =
            self.input.fill(&mut self.text, wanted).map_err(|error| unreadable(&self.file, error))?;
        Ok(&self.text[before..])
    }

    /// Fails if not even one line fits in it.
    pub fn check_length(&self) -> Result<()> {
        let endless = self.text.len() > MAX_RECORD_BYTES && count_lines(&self.text) == 0;
        if endless { Err(too_long(&self.file, 0)) } else { Ok(()) }
    }
}

/// Whether a file has the name that the file sink gives: `part-`, a UUID of version 7, and any extensions.
fn is_named_by_sink(file: &str) -> bool {
    let name = file.rsplit(['/', '\\']).next().unwrap_or(file);
    let id = name.split('.').next().and_then(|stem| stem.strip_prefix("part-"));
    id.and_then(|id| Uuid::try_parse(id).ok()).is_some_and(|id| id.get_version_num() == 7)
}

/// Whether text is UTF-8. Unless it `is_whole`, it may end within a character.
fn is_utf8(text: &[u8], is_whole: bool) -> bool {
    match simdutf8::compat::from_utf8(text) {
        Ok(_) => true,
        Err(error) => !is_whole && error.error_len().is_none(),
    }
}

struct Counted(Box<dyn Read + Send>, Arc<AtomicU64>);

impl Counted {
    fn input(input: InputStream, count: &Arc<AtomicU64>) -> InputStream {
        InputStream { reader: Box::new(Self(input.reader, count.clone())), ..input }
    }
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

fn unreadable(file: &str, error: io::Error) -> Error {
    let cause = if error.kind() == io::ErrorKind::UnexpectedEof {
        "it is cut short".into()
    } else {
        error.to_string()
    };
    let failure = Error::failed(format!("cannot read {file} as text: {cause}"));
    if error.kind() == io::ErrorKind::Unsupported {
        return failure
            .help("unpack or convert it first; text is read as it is, or compressed with gzip or zstd");
    }
    failure
}

fn too_long(file: &str, lines_before: u64) -> Error {
    Error::failed(format!("a record is longer than the limit of {} MB", MAX_RECORD_BYTES >> 20))
        .at(format!("{file}:{}", lines_before + 1))
        .help("look for a quote or bracket that is never closed")
}

/// The blocks of one file. The last may be empty.
pub struct BlockReader {
    rest: Sample,
    /// The bytes of its text that come before `at`.
    used: usize,
    at: RecordOffset,
    layout: Arc<Layout>,
    /// The last byte before `at` that is not white space.
    closing: Option<u8>,
}

impl BlockReader {
    /// Detects how the file is written, and goes to its first record.
    pub fn open(format: &Arc<FileDecoder>, input: InputStream, file: Arc<str>) -> Result<Self> {
        let rest = Sample::take(format, input, file)?;
        let (layout, used) = format.lay_out(&rest).map_err(|error| error.at(&*rest.file))?;
        let at = RecordOffset::default().after(&rest.text[..used]);
        Ok(Self { rest, used, at, layout: Arc::new(layout), closing: None })
    }

    /// Goes on from where an earlier run stopped, before any block is taken. `reopen` gives the file from a byte on.
    pub fn seek(
        &mut self,
        offset: RecordOffset,
        reopen: impl FnOnce(u64) -> Result<InputStream>,
    ) -> Result<()> {
        let rest = &mut self.rest;
        // An earlier run may have taken text that is not UTF-8 for another encoding, and so counted other bytes.
        let bytes_are_sure = rest.form.encoding == UTF_8 && is_utf8(&rest.text, rest.ended);
        if !bytes_are_sure && self.layout.ends_records_with_lines() {
            return self.skip_to(|at, text| {
                let lines = usize::try_from(offset.lines - at.lines).unwrap_or(usize::MAX);
                match lines {
                    0 => Some(0),
                    _ => Some(cut_lines(text, false, lines))
                        .filter(|cut| cut.records == lines)
                        .map(|cut| cut.bytes),
                }
            });
        }
        // An array's closing bracket may lie just before the offset, so that is not jumped to.
        if let Some(mark) = rest.form.verbatim_after.filter(|_| bytes_are_sure && !self.layout.is_array()) {
            let start = mark as u64 + offset.bytes;
            rest.input_read.store(start, Ordering::Relaxed);
            rest.input = Counted::input(reopen(start)?, &rest.input_read);
            rest.text = Vec::new();
            rest.ended = false;
            self.used = 0;
            self.at = offset;
            return Ok(());
        }
        self.skip_to(|at, text| {
            usize::try_from(offset.bytes - at.bytes).ok().filter(|end| *end <= text.len())
        })?;
        let follows_record = matches!(self.closing, None | Some(b'}' | b'[' | b']' | b','));
        if !bytes_are_sure && (self.at != offset || !follows_record) {
            let file = &self.rest.file;
            return Err(Error::failed(format!("the checkpoint read {file} in another encoding")).help(
                format!(
                    "set '{}' to that encoding, such as 'windows-1252' or 'UTF-8'",
                    self.layout.format.format.encoding_option()
                ),
            ));
        }
        Ok(())
    }

    /// Reads from the start of the text until `find` gives the place to stop in a piece, which starts at its offset.
    fn skip_to(&mut self, find: impl Fn(RecordOffset, &[u8]) -> Option<usize>) -> Result<()> {
        let rest = &mut self.rest;
        self.at = RecordOffset::default();
        loop {
            let found = find(self.at, &rest.text);
            self.used = found.unwrap_or(rest.text.len());
            let skipped = &rest.text[..self.used];
            self.at = self.at.after(skipped);
            self.closing = skipped.trim_ascii_end().last().copied().or(self.closing);
            if found.is_some() {
                return Ok(());
            }
            if rest.ended {
                return Err(Error::failed(format!("{} ends before the checkpoint's position", rest.file)));
            }
            rest.text.clear();
            rest.read(BLOCK_BYTES)?;
        }
    }

    pub fn next_block(&mut self) -> Result<RecordBlock> {
        let (text, records) = match self.copy_some() {
            Some(found) => found,
            None => self.take_all()?,
        };
        let (rest, start) = (&self.rest, self.at);
        let last = rest.ended && self.used == rest.text.len();
        self.at = start.after(&text);
        self.closing = text.trim_ascii_end().last().copied().or(self.closing);
        if last && self.layout.is_array() && self.closing != Some(b']') {
            let place = format!("{}:{}", rest.file, self.at.lines + 1);
            return Err(Error::failed("the file ends before its array is closed").at(place));
        }
        let input_read = rest.input_read.load(Ordering::Relaxed);
        Ok(RecordBlock {
            text: text.into(),
            start,
            end: self.at,
            is_last: last,
            input_bytes_read: input_read,
            records,
            opening: self.decoder(),
        })
    }

    pub fn decoder(&self) -> BlockDecoder {
        let Sample { file, form, .. } = &self.rest;
        BlockDecoder { layout: self.layout.clone(), file: file.clone(), verbatim_after: form.verbatim_after }
    }

    /// A block from the front of a text that is too long for one, as a sample may be.
    fn copy_some(&mut self) -> Option<(Vec<u8>, usize)> {
        let held = &self.rest.text[self.used..];
        let lengths =
            (0..).map(|doublings| BLOCK_BYTES << doublings).take_while(|length| 2 * length < held.len());
        let cut = lengths
            .map(|length| self.layout.cut(&held[..length], false, usize::MAX))
            .find(|cut| cut.bytes > 0)?;
        self.used += cut.bytes;
        Some((held[..cut.bytes].to_vec(), cut.records))
    }

    /// Reads on until there are whole records, and takes them without a copy.
    fn take_all(&mut self) -> Result<(Vec<u8>, usize)> {
        let rest = &mut self.rest;
        rest.text.drain(..std::mem::take(&mut self.used));
        let mut worth_trying = rest.ended || rest.input.is_live || rest.text.len() >= BLOCK_BYTES / 2;
        loop {
            let cut = match worth_trying {
                true => self.layout.cut(&rest.text, rest.ended, usize::MAX),
                false => Cut::default(),
            };
            if cut.bytes > 0 || rest.ended {
                let tail = rest.text.split_off(cut.bytes);
                let mut text = std::mem::replace(&mut rest.text, tail);
                if text.len() < text.capacity() / 2 {
                    text.shrink_to_fit();
                }
                return Ok((text, cut.records));
            }
            if rest.text.len() > MAX_RECORD_BYTES {
                return Err(too_long(&rest.file, self.at.lines));
            }
            let has_line = memchr::memchr(b'\n', rest.read(BLOCK_BYTES)?).is_some();
            worth_trying =
                has_line || !rest.input.is_live || rest.ended || rest.text.len() > MAX_RECORD_BYTES;
        }
    }
}

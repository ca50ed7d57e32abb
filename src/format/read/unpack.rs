//! Undoes the compression and the encoding of a text file, so that its readers see UTF-8 alone.

use std::io::{self, Cursor, ErrorKind, Read};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::foreign;

const GZIP: &[u8] = &[0x1f, 0x8b];
const ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
/// Parallel compressors open with a frame that decoders pass over.
const ZSTD_SKIPPABLE: &[u8] = &[0x50, 0x2a, 0x4d, 0x18];
const ENCODING_SAMPLE: usize = 1 << 20;
/// The detector sees this many bytes from the first one that is not ASCII. It is slow, and one
/// damaged byte among those that it sees rules out UTF-8.
const DETECTOR_BYTES: usize = 1 << 10;
/// The detector also sees this many bytes before those, as it scores a letter by its neighbours.
const DETECTOR_CONTEXT: usize = 16;
const PIECE: usize = 64 << 10;

/// Bytes to be read in order.
pub struct InputStream {
    pub reader: Box<dyn Read + Send>,
    /// More may never come, so what has arrived is not kept waiting for it.
    pub is_live: bool,
}

/// What is known of a file's encoding before it is opened.
#[derive(Clone, Copy, Default)]
pub enum Charset {
    #[default]
    Detect,
    Given(&'static Encoding),
    /// It is not text.
    Binary,
}

impl Charset {
    /// The encoding that an option names, unless it is UTF-8.
    pub fn other_than_utf8(self) -> Option<&'static Encoding> {
        match self {
            Self::Given(encoding) if encoding != UTF_8 => Some(encoding),
            _ => None,
        }
    }
}

/// What unpacking found.
pub(super) struct Form {
    /// The encoding that the text was converted from, which is UTF-8 if it was not converted.
    pub encoding: &'static Encoding,
    /// The encoding that the file's byte order mark stands for.
    pub marked: Option<&'static Encoding>,
    /// The text is the file's own bytes, after a byte order mark of this length.
    pub verbatim_after: Option<usize>,
}

impl InputStream {
    /// Whether it is compressed and does not decompress to its end.
    pub fn fails_to_decompress(self) -> bool {
        let finish = |(mut input, form): (Self, Form)| match form.verbatim_after {
            Some(_) => Ok(0),
            None => io::copy(&mut input.reader, &mut io::sink()),
        };
        self.unpack(Charset::Binary).and_then(finish).is_err()
    }

    /// Appends `wanted` bytes, or if live those that arrive first. Returns whether the input has ended.
    pub(super) fn fill(&mut self, buffer: &mut Vec<u8>, wanted: usize) -> io::Result<bool> {
        if !self.is_live {
            buffer.reserve(wanted);
            return Ok(self.reader.by_ref().take(wanted as u64).read_to_end(buffer)? < wanted);
        }
        let mut piece = [0; PIECE];
        let count = read_some(&mut self.reader, &mut piece)?;
        buffer.extend_from_slice(&piece[..count]);
        Ok(count == 0)
    }

    /// At least `least` bytes, unless the input or its first line is shorter.
    fn head(&mut self, least: usize, wanted: usize) -> io::Result<Vec<u8>> {
        let mut head = Vec::new();
        while !self.fill(&mut head, wanted)? && head.len() < least && !head.contains(&b'\n') {}
        Ok(head)
    }

    fn after(self, head: Vec<u8>) -> Self {
        Self { reader: Box::new(Cursor::new(head).chain(self.reader)), ..self }
    }

    pub(super) fn unpack(mut self, charset: Charset) -> io::Result<(Self, Form)> {
        let magic = self.head(ZSTD.len(), ZSTD.len())?;
        let gzip = magic.starts_with(GZIP);
        let zstd = magic.starts_with(ZSTD) || magic.starts_with(ZSTD_SKIPPABLE);
        self = self.after(magic);
        if gzip {
            self.reader = Box::new(flate2::read::MultiGzDecoder::new(self.reader));
        } else if zstd {
            self.reader = Box::new(zstd::Decoder::new(self.reader)?);
        }
        let mut verbatim_after = (!gzip && !zstd).then_some(0);
        if let Charset::Binary = charset {
            return Ok((self, Form { encoding: UTF_8, marked: None, verbatim_after }));
        }
        let mut head = self.head(4, ENCODING_SAMPLE)?;
        if let Some(kind) = foreign::by_content(&head) {
            return Err(io::Error::new(ErrorKind::Unsupported, format!("it is {kind}")));
        }
        let mark = Encoding::for_bom(&head);
        let marked = mark.map(|(encoding, _)| encoding);
        let is_utf16 = |encoding: &Encoding| encoding == UTF_16LE || encoding == UTF_16BE;
        let encoding = match (charset, marked) {
            // The name UTF-16 leaves the byte order to the mark.
            (Charset::Given(given), Some(marked)) if is_utf16(given) && is_utf16(marked) => marked,
            (Charset::Given(given), _) => given,
            (_, Some(marked)) => marked,
            (_, None) => guess_encoding(&head, !self.is_live && head.len() < ENCODING_SAMPLE),
        };
        if let Some((_, length)) = mark.filter(|_| marked == Some(encoding)) {
            head.drain(..length);
            verbatim_after = verbatim_after.and(Some(length));
        }
        let carriage_returns = !self.is_live && !head.contains(&b'\n') && head.contains(&b'\r');
        self = self.after(head);
        if encoding != UTF_8 {
            let mut decoder = DecodeReaderBytesBuilder::new();
            self.reader = Box::new(decoder.encoding(Some(encoding)).build(self.reader));
        }
        if carriage_returns {
            self.reader = Box::new(CarriageReturns(self.reader));
        }
        let verbatim_after = verbatim_after.filter(|_| encoding == UTF_8 && !carriage_returns);
        Ok((self, Form { encoding, marked, verbatim_after }))
    }
}

fn read_some(reader: &mut dyn Read, buffer: &mut [u8]) -> io::Result<usize> {
    loop {
        match reader.read(buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

/// The encoding that `chardetng` chooses for a file that starts with `head`.
fn guess_encoding(head: &[u8], is_whole: bool) -> &'static Encoding {
    let first_other = Encoding::ascii_valid_up_to(head);
    let start = first_other.saturating_sub(DETECTOR_CONTEXT);
    let end = head.len().min(first_other + DETECTOR_BYTES);
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&head[start..end], is_whole && end == head.len());
    // A Western European domain makes the detector prefer windows-1252 where a few letters leave a doubt.
    detector.guess(Some(b"fr".as_slice()), Utf8Detection::Allow)
}

/// For files whose lines end with a carriage return alone.
struct CarriageReturns(Box<dyn Read + Send>);

impl Read for CarriageReturns {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        buffer[..count].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        Ok(count)
    }
}

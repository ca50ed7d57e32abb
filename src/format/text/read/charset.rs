//! Decompresses a text file and converts it to UTF-8, so that the formats see nothing else.
//!
//! A file has one encoding: the option's, else that of its byte order mark, else the one that `chardetng` chooses.

use std::io::{self, Read};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::binary_files;
use crate::format::input_stream::{Decompressed, InputStream};
use crate::options::Options;
use crate::{Error, Result};

/// How much of a file is read before its encoding is chosen.
const HEAD_BYTES: usize = 1 << 20;
/// The longest byte order mark. Of a live stream, only this much is waited for.
const MAX_BOM_BYTES: usize = 4;
/// The detector sees this many bytes from the first one that is not ASCII. It is slow, and one damaged byte among
/// those that it sees rules out UTF-8.
const DETECTOR_BYTES: usize = 1 << 10;
/// The detector also sees this many bytes before those, as it scores a letter by its neighbours.
const DETECTOR_CONTEXT_BYTES: usize = 16;

/// What a table's options say about the character encoding of its files or messages.
#[derive(Clone, Copy, Default)]
pub enum CharsetOption {
    /// No option names an encoding. It is detected for each file, and messages are UTF-8.
    #[default]
    Detect,
    Declared(&'static Encoding),
    /// The values are bytes, which must not be converted.
    Binary,
}

impl CharsetOption {
    /// Reads the option `key`, such as `csv.encoding`.
    pub fn from_option(options: &Options, key: &str) -> Result<Self> {
        Ok(options.get_parsed(key, parse_encoding)?.map_or(Self::Detect, Self::Declared))
    }

    /// The declared encoding, unless it is UTF-8.
    pub fn other_than_utf8(self) -> Option<&'static Encoding> {
        match self {
            Self::Declared(encoding) if encoding != UTF_8 => Some(encoding),
            _ => None,
        }
    }
}

fn parse_encoding(name: &str) -> Result<&'static Encoding> {
    // Without a byte order mark, Java takes UTF-16 for big-endian, where `encoding_rs` would take it for little-endian.
    if name.eq_ignore_ascii_case("utf-16") {
        return Ok(UTF_16BE);
    }
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or_else(|| Error::invalid(format!("'{name}' is not an encoding, such as UTF-8 or windows-1250")))
}

/// Whether the option `key` is unset or names UTF-8, which is the only encoding that is written.
pub fn is_unset_or_utf8(options: &Options, key: &str) -> bool {
    options.get(key).is_none_or(|name| Encoding::for_label(name.as_bytes()) == Some(UTF_8))
}

/// How the text that [`open_as_utf8`] returns relates to the bytes of its file.
pub struct TextConversion {
    /// The encoding that the text is converted from. UTF-8 means that it is not converted.
    pub encoding: &'static Encoding,
    /// The encoding that the file's byte order mark stands for, if it has one.
    pub bom_encoding: Option<&'static Encoding>,
    /// If the text is the file's own bytes, the byte at which it starts: after any byte order mark.
    pub contents_start: Option<usize>,
}

/// Returns a file's text in UTF-8, with no byte order mark, and with line feeds if it had only carriage returns.
pub fn open_as_utf8(input: InputStream, charset: CharsetOption) -> io::Result<(InputStream, TextConversion)> {
    let Decompressed { mut stream, was_compressed } = input.decompress()?;
    if let CharsetOption::Binary = charset {
        let contents_start = if was_compressed { None } else { Some(0) };
        return Ok((stream, TextConversion { encoding: UTF_8, bom_encoding: None, contents_start }));
    }
    let mut head = stream.read_head(MAX_BOM_BYTES, HEAD_BYTES)?;
    binary_files::check_contents(&head)?;

    let bom = Encoding::for_bom(&head);
    let bom_encoding = bom.map(|(encoding, _)| encoding);
    let encoding = match (charset, bom_encoding) {
        // The name UTF-16 leaves the byte order to the mark.
        (CharsetOption::Declared(declared), Some(marked)) if is_utf16(declared) && is_utf16(marked) => marked,
        (CharsetOption::Declared(declared), _) => declared,
        (_, Some(marked)) => marked,
        (_, None) => detect_encoding(&head, !stream.is_live && head.len() < HEAD_BYTES),
    };
    let bom_length = match bom {
        Some((marked, length)) if marked == encoding => length,
        _ => 0,
    };
    head.drain(..bom_length);

    let has_only_carriage_returns = !stream.is_live && !head.contains(&b'\n') && head.contains(&b'\r');
    let mut stream = stream.prepend(head);
    if encoding != UTF_8 {
        stream.reader =
            Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(stream.reader));
    }
    if has_only_carriage_returns {
        stream.reader = Box::new(CarriageReturnsToLineFeeds(stream.reader));
    }
    let is_verbatim = !was_compressed && encoding == UTF_8 && !has_only_carriage_returns;
    let contents_start = if is_verbatim { Some(bom_length) } else { None };
    Ok((stream, TextConversion { encoding, bom_encoding, contents_start }))
}

fn is_utf16(encoding: &Encoding) -> bool {
    encoding == UTF_16LE || encoding == UTF_16BE
}

/// The encoding that `chardetng` chooses for a file that starts with `head`.
fn detect_encoding(head: &[u8], is_whole_file: bool) -> &'static Encoding {
    let first_non_ascii = Encoding::ascii_valid_up_to(head);
    let start = first_non_ascii.saturating_sub(DETECTOR_CONTEXT_BYTES);
    let end = head.len().min(first_non_ascii + DETECTOR_BYTES);
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&head[start..end], is_whole_file && end == head.len());
    // A Western European domain makes the detector prefer windows-1252 where a few letters leave a doubt.
    detector.guess(Some(b"fr".as_slice()), Utf8Detection::Allow)
}

/// Replaces each carriage return by a line feed, for a file whose lines end with a carriage return alone.
struct CarriageReturnsToLineFeeds(Box<dyn Read + Send>);

impl Read for CarriageReturnsToLineFeeds {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes_read = self.0.read(buffer)?;
        for byte in &mut buffer[..bytes_read] {
            if *byte == b'\r' {
                *byte = b'\n';
            }
        }
        Ok(bytes_read)
    }
}

//! Recognizes the compressions, archives and binary formats that cannot be read as text, so that an error can name them.

use std::io;
use std::ops::Range;

/// A kind of file that is not text. Some kinds have no magic bytes, and some have no extension of their own.
struct BinaryFileKind {
    /// Completes the sentence "it is …".
    description: &'static str,
    magic_bytes: &'static [&'static [u8]],
    extensions: &'static [&'static str],
}

const fn kind(
    description: &'static str,
    magic_bytes: &'static [&'static [u8]],
    extensions: &'static [&'static str],
) -> BinaryFileKind {
    BinaryFileKind { description, magic_bytes, extensions }
}

const KINDS: &[BinaryFileKind] = &[
    kind("a Parquet file", &[b"PAR1\x15"], &[]),
    kind("an Avro file", &[b"Obj\x01"], &[]),
    kind("an Arrow file", &[b"ARROW1\0"], &[]),
    kind("an ORC file", &[], &["orc"]),
    kind("a zip archive or an Excel workbook", &[b"PK\x03\x04"], &[]),
    kind("an Excel workbook", &[b"\xd0\xcf\x11\xe0"], &[]),
    kind("a 7z archive", &[b"7z\xbc\xaf\x27\x1c"], &[]),
    kind("a RAR archive", &[b"Rar!\x1a\x07"], &[]),
    // These are gzip and zstd, of which one layer has already been removed.
    kind("compressed twice", &[b"\x1f\x8b", b"\x28\xb5\x2f\xfd"], &[]),
    kind("compressed with xz", &[b"\xfd7zXZ"], &[]),
    kind("compressed with lzma", &[b"\x5d\0\0"], &["lzma"]),
    kind("compressed with lzip", &[b"LZIP\x01"], &[]),
    kind("compressed with lzo", &[b"\x89LZO"], &["lzo", "lzo_deflate"]),
    kind("compressed with lz4", &[b"\x04\x22\x4d\x18", b"\x02\x21\x4c\x18"], &["lz4"]),
    kind("compressed with snappy", &[b"\xff\x06\0\0sNaPpY"], &["snappy", "sz"]),
    kind("compressed with brotli", &[], &["br", "brotli"]),
    kind("compressed with deflate", &[b"\x78\x9c"], &["deflate", "zlib", "zz"]),
    kind("compressed with Unix compress", &[b"\x1f\x9d"], &[]),
    kind("compressed with bzip2", &[], &["bz2"]),
    kind("UTF-32", &[b"\xff\xfe\0\0", b"\0\0\xfe\xff"], &[]),
];

/// Where a tar header has its NUL-padded file name, and its magic bytes.
const TAR_NAME: Range<usize> = 0..100;
const TAR_MAGIC: Range<usize> = 257..263;

/// Fails if a file that starts with `head` is known not to be text.
pub fn check_contents(head: &[u8]) -> io::Result<()> {
    if matches!(head, [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', ..]) {
        return Err(not_text("compressed with bzip2"));
    }
    if matches!(head.get(TAR_MAGIC), Some(b"ustar\0" | b"ustar ")) && head[TAR_NAME].contains(&0) {
        return Err(not_text("a tar archive"));
    }
    match KINDS.iter().find(|kind| kind.magic_bytes.iter().any(|magic| head.starts_with(magic))) {
        Some(kind) => Err(not_text(kind.description)),
        None => Ok(()),
    }
}

/// Fails if the extension of a file says that it is not text.
pub fn check_extension(file: &str) -> io::Result<()> {
    let Some((_, extension)) = file.rsplit_once('.') else { return Ok(()) };
    let extension = extension.to_lowercase();
    match KINDS.iter().find(|kind| kind.extensions.contains(&extension.as_str())) {
        Some(kind) => Err(not_text(kind.description)),
        None => Ok(()),
    }
}

fn not_text(description: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, format!("it is {description}"))
}

//! Names the compressions, archives and binary formats that cannot be read as text.

/// How a kind of file is known. Some have no magic bytes, and some no extension of their own.
struct Kind {
    description: &'static str,
    magic: &'static [&'static [u8]],
    extensions: &'static [&'static str],
}

const KINDS: &[Kind] = &[
    Kind { description: "a Parquet file", magic: &[b"PAR1\x15"], extensions: &[] },
    Kind { description: "an Avro file", magic: &[b"Obj\x01"], extensions: &[] },
    Kind { description: "an Arrow file", magic: &[b"ARROW1\0"], extensions: &[] },
    Kind { description: "an ORC file", magic: &[], extensions: &["orc"] },
    Kind { description: "a zip archive or an Excel workbook", magic: &[b"PK\x03\x04"], extensions: &[] },
    Kind { description: "an Excel workbook", magic: &[b"\xd0\xcf\x11\xe0"], extensions: &[] },
    Kind { description: "a 7z archive", magic: &[b"7z\xbc\xaf\x27\x1c"], extensions: &[] },
    Kind { description: "a RAR archive", magic: &[b"Rar!\x1a\x07"], extensions: &[] },
    Kind { description: "compressed twice", magic: &[b"\x1f\x8b", b"\x28\xb5\x2f\xfd"], extensions: &[] },
    Kind { description: "compressed with xz", magic: &[b"\xfd7zXZ"], extensions: &[] },
    Kind { description: "compressed with lzma", magic: &[b"\x5d\0\0"], extensions: &["lzma"] },
    Kind { description: "compressed with lzip", magic: &[b"LZIP\x01"], extensions: &[] },
    Kind { description: "compressed with lzo", magic: &[b"\x89LZO"], extensions: &["lzo", "lzo_deflate"] },
    Kind {
        description: "compressed with lz4",
        magic: &[b"\x04\x22\x4d\x18", b"\x02\x21\x4c\x18"],
        extensions: &["lz4"],
    },
    Kind {
        description: "compressed with snappy",
        magic: &[b"\xff\x06\0\0sNaPpY"],
        extensions: &["snappy", "sz"],
    },
    Kind { description: "compressed with brotli", magic: &[], extensions: &["br", "brotli"] },
    Kind {
        description: "compressed with deflate",
        magic: &[b"\x78\x9c"],
        extensions: &["deflate", "zlib", "zz"],
    },
    Kind { description: "compressed with Unix compress", magic: &[b"\x1f\x9d"], extensions: &[] },
    Kind { description: "compressed with bzip2", magic: &[], extensions: &["bz2"] },
    Kind { description: "UTF-32", magic: &[b"\xff\xfe\0\0", b"\0\0\xfe\xff"], extensions: &[] },
];

/// What a file that starts with `head` is, if it is known not to be text.
pub fn by_content(head: &[u8]) -> Option<&'static str> {
    if matches!(head, [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', ..]) {
        return Some("compressed with bzip2");
    }
    if matches!(head.get(257..263), Some(b"ustar\0" | b"ustar ")) && head[..100].contains(&0) {
        return Some("a tar archive");
    }
    let kind = KINDS.iter().find(|kind| kind.magic.iter().any(|magic| head.starts_with(magic)))?;
    Some(kind.description)
}

/// What a file is, if its extension says that it is not text.
pub fn by_name(file: &str) -> Option<&'static str> {
    let extension = file.rsplit_once('.')?.1.to_lowercase();
    let kind = KINDS.iter().find(|kind| kind.extensions.contains(&extension.as_str()))?;
    Some(kind.description)
}

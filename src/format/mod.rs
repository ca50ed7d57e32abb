//! What bytes mean: the formats that rows are read from and written in.

pub mod parquet;
pub mod read;
#[cfg(test)]
mod round_trip;
#[cfg(test)]
mod seeded;
mod unwind;
pub mod write;

pub use unwind::catch_panic;

use crate::{Error, Result, options};

/// The delimiters that a CSV file may have without an option. The first is the default.
const DETECTED_DELIMITERS: [u8; 4] = *b",\t;|";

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

    /// Its value of `'format'`, and the prefix of its options.
    pub fn name(self) -> &'static str {
        match self {
            Self::Parquet => "parquet",
            Self::Csv => "csv",
            Self::Json => "json",
            Self::Raw => "raw",
            Self::DebeziumJson => "debezium-json",
        }
    }

    pub fn named(name: &str) -> Result<Self> {
        (Self::ALL.into_iter().find(|format| format.name() == name))
            .ok_or_else(|| options::unknown_name("format", name, Self::ALL.map(Self::name)))
    }

    /// The format that a path's extension stands for, under that of any compression.
    pub fn of_path(path: &str) -> Option<Self> {
        let path = path.trim_end_matches('/').to_lowercase();
        let plain = [".gz", ".gzip", ".zst", ".zstd"].iter().find_map(|end| path.strip_suffix(end));
        match plain.unwrap_or(&path).rsplit_once('.')?.1 {
            "parquet" | "parq" | "pq" => Some(Self::Parquet),
            "csv" | "tsv" => Some(Self::Csv),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            _ => None,
        }
    }

    /// The option that names the encoding of its text.
    fn encoding_option(self) -> String {
        let key = if self == Self::Raw { "charset" } else { "encoding" };
        format!("{}.{key}", self.name())
    }

    /// The keys that reading or writing it takes, such as `csv.header`.
    pub fn options(self) -> impl Iterator<Item = String> {
        read::options(self)
            .iter()
            .chain(write::options(self))
            .map(move |key| format!("{}.{key}", self.name()))
    }
}

/// A column's name as a CSV header is matched to it: in lower case, without outer spaces, and with underscores
/// for the inner ones.
fn loose_name(name: &str) -> impl Iterator<Item = char> {
    name.trim().chars().flat_map(char::to_lowercase).map(|letter| if letter == ' ' { '_' } else { letter })
}

/// An option that is one ASCII character, which may be spelt `\t` or `\u0001`.
fn character(text: &str) -> Result<u8> {
    let byte = match text.as_bytes() {
        [byte] => Some(*byte),
        b"\\t" => Some(b'\t'),
        _ => text.strip_prefix("\\u").and_then(|code| u8::from_str_radix(code, 16).ok()),
    };
    byte.filter(|byte| byte.is_ascii() && !matches!(byte, b'\n' | b'\r'))
        .ok_or_else(|| Error::invalid(format!("'{text}' is not one ASCII character")))
}

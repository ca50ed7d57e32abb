//! The [`Format`] trait: everything that a connector may ask of a format.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::block::BlockFormat;
use super::compression::FileCompression;
use super::file_encoding::FileEncoding;
use super::line_encoder::LineEncoder;
use super::message::MessageFormat;
use crate::options::Options;
use crate::{Error, Result};

/// A reference to one of the registered formats. Two references are equal if the formats have the same name.
pub type FormatRef = &'static dyn Format;

/// A way to store rows as bytes, which a table chooses with its `'format'` option.
///
/// A format has no state. Its methods take a table's columns and options, and return decoders and encoders for
/// that table. The keys in those options start with the format's name, as in `csv.header`.
pub trait Format: Send + Sync {
    /// The value of `'format'` that selects this format, which is also the prefix of its options.
    fn name(&self) -> &'static str;

    /// The name as it is written in a sentence, such as `Parquet`.
    fn display_name(&self) -> &'static str {
        self.name()
    }

    /// The options that reading or writing takes, without the format's prefix.
    fn option_names(&self) -> Vec<&'static str>;

    /// The options that reading or writing takes, with the format's prefix.
    fn option_keys(&self) -> Vec<String> {
        self.option_names().into_iter().map(|option| format!("{}.{option}", self.name())).collect()
    }

    /// The file extensions that select this format where a table names none. They are in lower case, without dots.
    fn recognized_extensions(&self) -> &'static [&'static str];

    /// The extension of the files that a sink writes, without its dot.
    fn file_extension(&self) -> &'static str {
        self.name()
    }

    /// The bytes, at most four, that every file of this format starts with.
    fn magic_bytes(&self) -> Option<&'static [u8]> {
        None
    }

    /// The bytes that every complete file ends with. A file that lacks them may still be being written.
    fn trailing_bytes(&self) -> Option<&'static [u8]> {
        None
    }

    /// Whether records carry updates and deletes as well as inserts.
    fn is_changelog(&self) -> bool {
        false
    }

    /// Whether a `NOT NULL` value is stored differently from a nullable one. Such a format is told of them in the
    /// option [`NOT_NULL_OPTION`](super::not_null::NOT_NULL_OPTION).
    fn stores_not_null(&self) -> bool {
        false
    }

    /// How files of this format are read.
    fn file_access(&self) -> FileAccess<'_>;

    /// Prepares to write files with the columns of `schema`. `compression` applies to each file as a whole.
    fn file_encoding(
        &self,
        schema: SchemaRef,
        options: &Options,
        compression: FileCompression,
    ) -> Result<Arc<dyn FileEncoding>>;

    /// Prepares to write one line for each row, as to the standard output. Fails if the format is not text.
    fn line_encoder(&self, _schema: SchemaRef, _options: &Options) -> Result<LineEncoder> {
        Err(Error::unsupported(format!("{} outside files", self.name())).near(self.name()))
    }

    /// How messages, such as Kafka's, are read and written. `None` if the format exists only as files.
    fn message_format(&self) -> Option<&dyn MessageFormat> {
        None
    }
}

/// How the files of a format are divided into parts that threads decode in parallel.
#[derive(Clone, Copy)]
pub enum FileAccess<'a> {
    /// A file is Parquet: its footer lists row groups, which are fetched in any order.
    RowGroups,
    /// A file is read from its start to its end, and cut into blocks of whole records.
    Blocks(&'a dyn BlockFormat),
}

impl PartialEq for dyn Format {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for dyn Format {}

impl fmt::Debug for dyn Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

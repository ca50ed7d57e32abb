//! The settings that the writers and the committer of one table's data files share.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::partitioning::Partitioning;
use super::rolling::RollingPolicy;
use crate::Result;
use crate::connector::TableSpec;
use crate::format::{FileCompression, FileEncoding, FormatRef};

/// How a table's rows are divided into files, and how each file is encoded.
#[derive(Debug)]
pub struct FileWriterSpec {
    pub partitioning: Partitioning,
    pub(super) encoding: Arc<dyn FileEncoding>,
    pub(super) rolling: RollingPolicy,
    /// A hash of the stored columns, the format's options and the file header. Checkpoints store it. Pieces from two
    /// attempts of a job can be concatenated only if both attempts have the same fingerprint.
    pub encoding_fingerprint: String,
}

impl FileWriterSpec {
    /// The partition columns and the format's options come from `table`.
    pub fn new(
        table: &TableSpec,
        format: FormatRef,
        compression: FileCompression,
        rolling: RollingPolicy,
    ) -> Result<Self> {
        let partitioning = Partitioning::new(table)?;
        let stored_schema = Arc::new(table.schema.project(partitioning.stored_columns())?);
        let encoding = format.file_encoding(stored_schema.clone(), &table.options, compression)?;

        let fields = stored_schema.fields().iter();
        let columns: Vec<_> = fields.map(|field| (field.name(), field.data_type().to_string())).collect();
        let format_options: Vec<_> =
            table.options.iter().filter(|(key, _)| key.starts_with(format.name())).collect();
        let description = serde_json::json!([columns, format_options, encoding.header()]).to_string();
        let encoding_fingerprint = format!("{:016x}", xxh3_64(description.as_bytes()));
        Ok(Self { partitioning, encoding, rolling, encoding_fingerprint })
    }
}

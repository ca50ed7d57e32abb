//! Sorts rows into `name=value` folders.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::compute::{BatchCoalescer, interleave_record_batch};
use arrow::datatypes::SchemaRef;
use foldhash::HashMap;

use crate::chunk::{CHUNK_ROWS, Chunk, RowKind};
use crate::connector::TableSpec;
use crate::connector::filesystem::names::PartitionNames;
use crate::format::read::parse_column;
use crate::format::write::unquoted_writer;
use crate::{Error, Result};

/// What common file systems allow, in bytes.
const LONGEST_NAME: usize = 255;
/// Bytes that UTF-8 never holds. They stand for a null, and end a value, in the key of a folder.
const NULL: u8 = 0xfe;
const END: u8 = 0xff;

/// Which columns name folders, and which are stored in files.
#[derive(Debug)]
pub struct Partitioning {
    keys: Vec<(String, usize)>,
    stored: Vec<usize>,
    names: PartitionNames,
    schema: SchemaRef,
    zone: Arc<str>,
}

impl Partitioning {
    pub fn new(table: &TableSpec) -> Result<Self> {
        let key = |name: &String| match table.schema.column_with_name(name) {
            Some((_, field)) if field.data_type().is_nested() || field.data_type().is_binary() => {
                Err(Error::invalid(format!("cannot partition by {name}: it is nested or holds bytes"))
                    .near(name))
            }
            Some((index, _)) => Ok((name.clone(), index)),
            None => {
                Err(Error::invalid(format!("{} has no column {name} to partition by", table.name)).near(name))
            }
        };
        let keys = table.partitioned_by.iter().map(key).collect::<Result<Vec<_>>>()?;
        let is_stored = |column: &usize| keys.iter().all(|(_, key)| key != column);
        let stored: Vec<usize> = (0..table.schema.fields().len()).filter(is_stored).collect();
        if stored.is_empty() {
            return Err(Error::invalid(format!(
                "{} needs a column that it is not partitioned by",
                table.name
            )));
        }
        let names = PartitionNames::new(table);
        Ok(Self { keys, stored, names, schema: table.schema.clone(), zone: table.zone.clone() })
    }

    pub fn is_flat(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn stored(&self) -> &[usize] {
        &self.stored
    }

    /// The folder of rows whose keys are all null.
    pub fn null_folder(&self) -> Result<String> {
        self.folder(&[NULL, END].repeat(self.keys.len()))
    }

    /// The folder that this sink writes for the partition that readers take `folder` for: `m=6/` for `M=06/`.
    /// There is none if `folder` does not give each partition column a value of its type.
    pub fn canonical_folder(&self, folder: &str) -> Option<String> {
        let values = self.names.values(folder);
        let mut key = Vec::new();
        for (name, index) in &self.keys {
            let value = values.iter().rfind(|value| value.is_of(name, self.schema.fields()))?;
            let data_type = self.schema.field(*index).data_type();
            let column = parse_column([value.text.as_deref()], data_type, &self.zone).ok()?;
            if column.is_null(0) {
                key.push(NULL);
            } else {
                unquoted_writer(&column).ok()?(0, &mut key);
            }
            key.push(END);
        }
        self.folder(&key).ok()
    }

    /// Such as `a=1/b=x/`.
    fn folder(&self, key: &[u8]) -> Result<String> {
        let mut folder = String::new();
        for ((column, _), value) in self.keys.iter().zip(key.split(|&byte| byte == END)) {
            let text = str::from_utf8(value).ok();
            let name = self.names.folder(column, text).ok_or_else(|| {
                Error::failed(format!(
                    "the value '{}' of the partition column {column} would have the folder of a null",
                    text.unwrap_or_default()
                ))
                .help("choose another 'partition.default-name'")
            })?;
            if name.len() > LONGEST_NAME {
                return Err(Error::failed(format!(
                    "a value of the partition column {column} is too long: the folder {}… would have a name of \
                     {} bytes, and {LONGEST_NAME} is the most",
                    &name[..name.floor_char_boundary(40)],
                    name.len()
                )));
            }
            folder.extend([&name, "/"]);
        }
        Ok(folder)
    }
}

impl fmt::Display for Partitioning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<&str> = self.keys.iter().map(|(name, _)| name.as_str()).collect();
        if names.is_empty() { Ok(()) } else { write!(f, ", partitioned by {}", names.join(", ")) }
    }
}

/// Rows that wait for their folders' pieces. Holding rows in place of an encoder and a file for each
/// folder makes the cost independent of the number of folders.
#[derive(Default)]
pub struct Sorter {
    /// Copies rows into batches of exactly `CHUNK_ROWS`, which lets go of the buffers they came in.
    coalescer: Option<BatchCoalescer>,
    batches: Vec<RecordBatch>,
    changes: Vec<RowKind>,
    /// For the key of each folder, the numbers of its rows.
    rows: HashMap<Vec<u8>, Vec<u32>>,
    bytes: usize,
}

impl Sorter {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn add(&mut self, chunk: &Chunk, partitioning: &Partitioning) -> Result<()> {
        let mut columns = Vec::new();
        for (_, index) in &partitioning.keys {
            let column = chunk.batch.column(*index);
            columns.push((column.logical_nulls(), unquoted_writer(column)?));
        }
        let mut key = Vec::new();
        for row in 0..chunk.len() {
            key.clear();
            for (nulls, text) in &columns {
                match nulls {
                    Some(nulls) if nulls.is_null(row) => key.push(NULL),
                    _ => text(row, &mut key),
                }
                key.push(END);
            }
            let number = (self.changes.len() + row) as u32;
            if let Some(rows) = self.rows.get_mut(&key) {
                rows.push(number);
            } else {
                self.bytes += key.len() + size_of::<(Vec<u8>, Vec<u32>)>();
                self.rows.insert(key.clone(), vec![number]);
            }
        }
        match &chunk.row_kinds {
            Some(changes) => self.changes.extend_from_slice(changes),
            None => self.changes.resize(self.changes.len() + chunk.len(), RowKind::Insert),
        }
        self.bytes += chunk.len() * size_of::<(u32, RowKind)>();
        let stored = chunk.batch.project(&partitioning.stored)?;
        let coalescer =
            self.coalescer.get_or_insert_with(|| BatchCoalescer::new(stored.schema(), CHUNK_ROWS));
        coalescer.push_batch(stored)?;
        while let Some(batch) = coalescer.next_completed_batch() {
            self.bytes += batch.get_array_memory_size();
            self.batches.push(batch);
        }
        Ok(())
    }

    /// Hands out the rows folder by folder, each folder's in arrival order and without the key columns.
    pub fn drain(
        mut self,
        partitioning: &Partitioning,
        mut each: impl FnMut(&str, &Chunk) -> Result<()>,
    ) -> Result<()> {
        if let Some(coalescer) = &mut self.coalescer {
            coalescer.finish_buffered_batch()?;
            self.batches.extend(coalescer.next_completed_batch());
        }
        let batches: Vec<&RecordBatch> = self.batches.iter().collect();
        let updates = self.changes.iter().any(|&change| change != RowKind::Insert);
        for (key, rows) in &self.rows {
            let folder = partitioning.folder(key)?;
            for rows in rows.chunks(CHUNK_ROWS) {
                let rows = rows.iter().map(|&row| row as usize);
                let places: Vec<_> = rows.clone().map(|row| (row / CHUNK_ROWS, row % CHUNK_ROWS)).collect();
                let changes = updates.then(|| rows.map(|row| self.changes[row]).collect::<Arc<[_]>>());
                each(
                    &folder,
                    &Chunk { row_kinds: changes, ..interleave_record_batch(&batches, &places)?.into() },
                )?;
            }
        }
        Ok(())
    }
}

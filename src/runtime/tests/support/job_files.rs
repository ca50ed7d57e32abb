//! A store in memory that holds a test job's input, output, rejects and checkpoints, and what a reader sees of it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::TryStreamExt;
use futures::executor::block_on;
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use rand::prelude::*;
use serde_json::{Value, json};

use crate::format::json_objects;
use crate::test_harness::integer_batch;

const ROWS_PER_FILE: i64 = 24;
const FILES_PER_TABLE: i64 = 2;
const ROWS_PER_TABLE: i64 = FILES_PER_TABLE * ROWS_PER_FILE;
/// The file that `INSERT OVERWRITE` finds in its folder, and must replace.
const OLD_OUTPUT: &str = "out/old.parquet";

/// All files of one test job.
#[derive(Default)]
pub struct JobFiles(Arc<InMemory>);

impl JobFiles {
    /// The files of the tables in [`TABLES`](super::jobs::TABLES). Within a table the values of `v` are distinct, and so
    /// are the times.
    pub fn with_random_input(rng: &mut StdRng) -> Self {
        let files = Self::default();
        for table in ["bids", "asks", "sales"] {
            files.add_random_table(table, rng);
        }
        let changelog: String = (0..ROWS_PER_TABLE).map(|n| format!("{}\n", stock_change(n))).collect();
        files.put("stock/0", changelog.into());
        files
    }

    /// `bids` is JSON, with late and unreadable rows. Any other table is Parquet, with neither.
    fn add_random_table(&self, table: &str, rng: &mut StdRng) {
        let is_bids = table == "bids";
        let mut values: Vec<i64> = (0..ROWS_PER_TABLE).collect();
        values.shuffle(rng);
        for file in 0..FILES_PER_TABLE {
            let row = |n: i64| {
                let is_late = is_bids && n % 11 == 10;
                [rng.random_range(0..3), values[n as usize], event_time_millis(n, is_late)].map(Some)
            };
            let rows: Vec<_> = (file * ROWS_PER_FILE..(file + 1) * ROWS_PER_FILE).map(row).collect();
            let batch = integer_batch(["k", "v", "ts"], &rows);
            let bytes = if is_bids { json_with_bad_line(&batch, rng) } else { parquet_file(&batch) };
            self.put(&format!("{table}/{file}"), bytes);
        }
    }

    pub fn store(&self) -> &Arc<InMemory> {
        &self.0
    }

    /// Adds the files below `folder` of the local disk.
    pub fn load(self, folder: &Path) -> Self {
        let disk = LocalFileSystem::new_with_prefix(folder).unwrap();
        copy_files(&disk, self.0.as_ref(), |_| true);
        self
    }

    /// Writes the files whose names `is_wanted` accepts below `folder` of the local disk.
    pub fn save(&self, folder: &Path, is_wanted: impl Fn(&str) -> bool) {
        std::fs::create_dir_all(folder).unwrap();
        copy_files(self.0.as_ref(), &LocalFileSystem::new_with_prefix(folder).unwrap(), is_wanted);
    }

    /// An independent copy of all files.
    pub fn fork(&self) -> Self {
        Self(Arc::new(self.0.fork()))
    }

    pub fn add_old_output(&self) {
        self.put(OLD_OUTPUT, b"old".into());
    }

    fn put(&self, name: &str, bytes: Vec<u8>) {
        block_on(self.0.put(&name.into(), bytes.into())).unwrap();
    }

    /// The names of the files below `folder`, in order.
    pub fn names(&self, folder: &str) -> Vec<String> {
        let files: Vec<_> = block_on(self.0.list(Some(&folder.into())).try_collect()).unwrap();
        files.into_iter().map(|file| file.location.into()).collect()
    }

    /// The output and the rejects as they are now.
    pub fn published(&self) -> PublishedFiles {
        let mut published = PublishedFiles::default();
        for name in [self.names("out"), self.names("rejects")].concat() {
            if name == OLD_OUTPUT {
                published.has_old_output = true;
            } else if !name.contains("/_") {
                let bytes = read_file(self.0.as_ref(), &name.as_str().into());
                published.files.insert(name, bytes);
            }
        }
        published
    }
}

/// The time of a table's nth row. Rows are about a second apart, and each pair of neighbours is out of order. A late row
/// is about 12 seconds behind, at a time that no other row has.
fn event_time_millis(n: i64, is_late: bool) -> i64 {
    let on_time = 60_000 + 1000 * (n ^ 1) + n % 2 * 500;
    if is_late { on_time - 11_999 } else { on_time }
}

/// The nth change of the table `stock`. Every third deletes the oldest row that is left.
fn stock_change(n: i64) -> Value {
    match n % 3 {
        2 => json!({"op": "d", "before": {"k": n / 3 / 2 % 3, "v": n / 3 + n / 6}}),
        _ => json!({"op": "c", "after": {"k": n / 3 % 3, "v": n}}),
    }
}

fn json_with_bad_line(batch: &RecordBatch, rng: &mut StdRng) -> Vec<u8> {
    let mut lines = json_objects(batch).unwrap();
    lines.insert(rng.random_range(1..lines.len()), "{unreadable".into());
    lines.join("\n").into()
}

fn parquet_file(batch: &RecordBatch) -> Vec<u8> {
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

fn read_file(store: &dyn ObjectStore, path: &object_store::path::Path) -> Bytes {
    let file = block_on(store.get(path)).unwrap();
    block_on(file.bytes()).unwrap()
}

fn copy_files(from: &dyn ObjectStore, to: &dyn ObjectStore, is_wanted: impl Fn(&str) -> bool) {
    let files: Vec<_> = block_on(from.list(None).try_collect()).unwrap();
    for file in files.iter().filter(|file| is_wanted(file.location.as_ref())) {
        block_on(to.put(&file.location, read_file(from, &file.location).into())).unwrap();
    }
}

/// The files of the output and the rejects, as a reader who skips hidden names finds them.
#[derive(Default)]
pub struct PublishedFiles {
    files: BTreeMap<String, Bytes>,
    /// The file that `INSERT OVERWRITE` is to replace is still there. It is not among `files`.
    pub has_old_output: bool,
}

/// How often each row occurs. A row is spelt as its folder, and then its JSON.
pub type RowCounts = BTreeMap<String, usize>;

impl PublishedFiles {
    /// Whether every file of `earlier` is still there, unchanged.
    pub fn contains_all_of(&self, earlier: &Self) -> bool {
        earlier.files.iter().all(|(name, bytes)| self.files.get(name) == Some(bytes))
    }

    /// The rows of the files below `root`, with a changelog applied. This panics at a partial file, and at the retraction
    /// of a row that is not there.
    pub fn rows(&self, root: &str) -> RowCounts {
        let mut rows = RowCounts::new();
        for (name, bytes) in self.files.iter().filter(|(name, _)| name.starts_with(root)) {
            let (folder, _) = name.rsplit_once('/').unwrap();
            for line in json_lines(name, bytes) {
                let record: Value = serde_json::from_str(&line).unwrap();
                if record["op"] == "d" {
                    let row = format!("{folder} {}", record["before"]);
                    match rows.get_mut(&row) {
                        Some(count) if *count > 0 => *count -= 1,
                        _ => panic!("{name} retracts {row}, which is not there"),
                    }
                } else {
                    let row = format!("{folder} {}", record.get("after").unwrap_or(&record));
                    *rows.entry(row).or_default() += 1;
                }
            }
        }
        rows.retain(|_, count| *count > 0);
        rows
    }
}

/// The records of a JSON or Parquet file, each as JSON.
fn json_lines(name: &str, bytes: &Bytes) -> Vec<String> {
    if name.ends_with(".parquet") {
        let batches = ParquetRecordBatchReader::try_new(bytes.clone(), 1024).unwrap();
        return batches.flat_map(|batch| json_objects(&batch.unwrap()).unwrap()).collect();
    }
    assert!(bytes.is_empty() || bytes.ends_with(b"\n"), "{name} is partial");
    str::from_utf8(bytes).unwrap().lines().map(String::from).collect()
}

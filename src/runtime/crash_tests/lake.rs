//! A store that holds a job's input, output, rejects and checkpoints, and what a reader sees of it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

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

use crate::format::write::json_objects;
use crate::test_harness::integer_batch;

const FILES: i64 = 2;
const ROWS_IN_FILE: i64 = 24;
/// What `INSERT OVERWRITE` finds in its folder.
const OLD: &str = "out/old.parquet";

pub struct Lake(pub Arc<InMemory>);

impl Lake {
    /// With the files of the tables. Each table's values of `v` are distinct, and so are its times.
    pub fn new(rng: &mut StdRng) -> Self {
        let lake = Self(Arc::default());
        for table in ["bids", "asks", "sales"] {
            let mut values: Vec<i64> = (0..FILES * ROWS_IN_FILE).collect();
            values.shuffle(rng);
            for file in 0..FILES {
                let row = |n: i64| {
                    let delay = if table == "bids" && n % 11 == 10 { 12_000 } else { 0 };
                    let time = 60_000 + 1000 * (n ^ 1) - delay + n % 2 * 500 + i64::from(delay > 0);
                    [rng.random_range(0..3), values[n as usize], time].map(Some)
                };
                let rows: Vec<_> = (file * ROWS_IN_FILE..(file + 1) * ROWS_IN_FILE).map(row).collect();
                let (batch, mut bytes) = (integer_batch(["k", "v", "ts"], &rows), Vec::new());
                if table == "bids" {
                    let mut lines = json_objects(&batch).unwrap();
                    lines.insert(rng.random_range(1..lines.len()), "{unreadable".into());
                    bytes = lines.join("\n").into();
                } else {
                    let mut writer = ArrowWriter::try_new(&mut bytes, batch.schema(), None).unwrap();
                    writer.write(&batch).and_then(|()| writer.close()).unwrap();
                }
                lake.put(&format!("{table}/{file}"), bytes);
            }
        }
        // Every third change takes back the oldest row that is left.
        let change = |n: i64| match n % 3 {
            2 => json!({"op": "d", "before": {"k": n / 3 / 2 % 3, "v": n / 3 + n / 6}}),
            _ => json!({"op": "c", "after": {"k": n / 3 % 3, "v": n}}),
        };
        lake.put(
            "stock/0",
            (0..FILES * ROWS_IN_FILE).map(|n| change(n).to_string() + "\n").collect::<String>().into(),
        );
        lake
    }

    /// Adds the files below `folder` of the local disk.
    pub fn load(self, folder: &Path) -> Self {
        let disk = LocalFileSystem::new_with_prefix(folder).unwrap();
        copy(&disk, self.0.as_ref(), |_| true);
        self
    }

    /// Writes some of its files below `folder` of the local disk.
    pub fn save(&self, folder: &Path, is_wanted: impl Fn(&str) -> bool) {
        std::fs::create_dir_all(folder).unwrap();
        copy(self.0.as_ref(), &LocalFileSystem::new_with_prefix(folder).unwrap(), is_wanted);
    }

    /// A copy that shares nothing with it.
    pub fn fork(&self) -> Self {
        Self(Arc::new(self.0.fork()))
    }

    pub fn with_old_output(self) -> Self {
        self.put(OLD, b"old".into());
        self
    }

    fn put(&self, name: &str, bytes: Vec<u8>) {
        block_on(self.0.put(&name.into(), bytes.into())).unwrap();
    }

    /// Those below `folder`, in order.
    pub fn names(&self, folder: &str) -> Vec<String> {
        let files: Vec<_> = block_on(self.0.list(Some(&folder.into())).try_collect()).unwrap();
        files.into_iter().map(|file| file.location.into()).collect()
    }

    pub fn view(&self) -> View {
        let mut names = [self.names("out"), self.names("rejects")].concat();
        let has_old = names.iter().any(|name| name == OLD);
        names.retain(|name| !name.contains("/_") && name != OLD);
        let read = |name: String| {
            let bytes = block_on(block_on(self.0.get(&name.as_str().into())).unwrap().bytes()).unwrap();
            (name, bytes)
        };
        View { files: names.into_iter().map(read).collect(), has_old }
    }
}

fn copy(from: &dyn ObjectStore, to: &dyn ObjectStore, is_wanted: impl Fn(&str) -> bool) {
    let files: Vec<_> = block_on(from.list(None).try_collect()).unwrap();
    for file in files.iter().filter(|file| is_wanted(file.location.as_ref())) {
        let bytes = block_on(block_on(from.get(&file.location)).unwrap().bytes()).unwrap();
        block_on(to.put(&file.location, bytes.into())).unwrap();
    }
}

/// The output and the rejects, as a reader finds them who skips hidden names.
#[derive(Default)]
pub struct View {
    files: BTreeMap<String, Bytes>,
    pub has_old: bool,
}

/// How often each row is there. A row starts with its folder.
pub type Rows = BTreeMap<String, usize>;

impl View {
    /// Whether every file of `earlier` is still there, unchanged.
    pub fn extends(&self, earlier: &Self) -> bool {
        earlier.files.iter().all(|(name, bytes)| self.files.get(name) == Some(bytes))
    }

    /// Fails at a partial file, and at a changelog that takes back a row which is not there.
    pub fn rows(&self, folder: &str) -> Rows {
        let mut rows = Rows::new();
        for (name, bytes) in self.files.iter().filter(|(name, _)| name.starts_with(folder)) {
            let folder = name.rsplit_once('/').unwrap().0;
            for line in lines(name, bytes) {
                let row: Value = serde_json::from_str(&line).unwrap();
                if row["op"] == "d" {
                    let taken_back = format!("{folder} {}", row["before"]);
                    let held = rows.get_mut(&taken_back).filter(|held| **held > 0);
                    *held.unwrap_or_else(|| panic!("{name} takes back {taken_back}, which is not there")) -=
                        1;
                } else {
                    *rows.entry(format!("{folder} {}", row.get("after").unwrap_or(&row))).or_default() += 1;
                }
            }
        }
        rows.retain(|_, count| *count > 0);
        rows
    }
}

fn lines(name: &str, bytes: &Bytes) -> Vec<String> {
    if name.ends_with(".parquet") {
        let batches = ParquetRecordBatchReader::try_new(bytes.clone(), 1024).unwrap();
        return batches.flat_map(|batch| json_objects(&batch.unwrap()).unwrap()).collect();
    }
    assert!(bytes.is_empty() || bytes.ends_with(b"\n"), "{name} is partial");
    str::from_utf8(bytes).unwrap().lines().map(String::from).collect()
}

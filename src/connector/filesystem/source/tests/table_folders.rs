//! The folders of table formats, on the local disk and in an object store.

use super::*;
use crate::connector::{InsertMode, SinkAttempt};

/// A file that gives a table away, the words that its refusal holds, and a folder of its data.
const TABLES: [(&str, &str, &str); 7] = [
    ("_delta_log/00000000000000000000.json", "Delta Lake", "ab"),
    ("_spark_metadata/0", "_spark_metadata", "k=1"),
    (".hoodie/hoodie.properties", "Hudi", "2024/05"),
    ("metadata/v1.metadata.json", "Iceberg", "data/k=1"),
    ("metadata/00001-8f3a.gz.metadata.json", "Iceberg", "data"),
    ("snapshot/snapshot-1", "Paimon", "k=1/bucket-0"),
    ("schema/schema-0", "Paimon", "bucket-0"),
];

/// The same files in a local folder and in a bucket.
struct Lake {
    table: Table,
    roots: [String; 2],
}

impl Lake {
    fn new(names: &[&str]) -> Self {
        let mut table = Table::new(&[("format", "csv")]);
        let store = Arc::new(InMemory::new());
        for name in names {
            table.write(name, "1,\n");
            let path = object_store::path::Path::parse(name).unwrap();
            futures::executor::block_on(store.put(&path, "1,\n".into())).unwrap();
        }
        table.spec.stores.register("memory://bucket", store);
        let roots = [table.folder.path().display().to_string(), "memory://bucket".to_owned()];
        Self { table, roots }
    }

    fn specs(&self, path: &str) -> [TableSpec; 2] {
        self.roots.each_ref().map(|root| {
            let mut spec = self.table.spec.clone();
            spec.options.set("path", format!("{root}/{path}"));
            spec
        })
    }

    fn read(&self, path: &str) -> [Result<usize>; 2] {
        let read =
            |spec: TableSpec| Ok(drain(&mut *new(&spec)?.open(self.table.request.clone(), None)?)?.len());
        self.specs(path).map(read)
    }

    fn write(&self, path: &str, insert: InsertMode) -> [Result<()>; 2] {
        let attempt =
            SinkAttempt { id: "job".into(), number: 0, resumable: false, updating: false, bounded: true };
        let barrier = crate::connector::Barrier { now: Millis(0), last: true, finished: true };
        self.specs(path).map(|spec| {
            let mut committer = crate::connector::sink(&spec, insert)?.open(&attempt, None)?;
            committer.prepare(Vec::new(), barrier).map(drop)
        })
    }
}

#[test]
fn a_table_with_a_log_is_refused_by_any_path_that_reaches_its_files() {
    for (log, words, data) in TABLES {
        let file = format!("lake/t/{data}/a.csv");
        let lake = Lake::new(&[&format!("lake/t/{log}"), &file, "lake/plain/a.csv"]);
        let subfolder = format!("lake/t/{data}");
        let glob_in_subfolder = format!("{subfolder}/*.csv");
        for path in ["lake/t", "lake", "", "lake/t/**/*.csv", "*/?/**/a.csv", &subfolder, &glob_in_subfolder]
        {
            for outcome in lake.read(path) {
                assert!(
                    outcome.as_ref().is_err_and(|error| error.message().contains(words)),
                    "{path}: {outcome:?}"
                );
            }
        }
        for path in [&file, "lake/plain", "lake/p*/*.csv"] {
            assert_eq!(lake.read(path).map(Result::unwrap), [1, 1], "{path}");
        }
    }
}

#[test]
fn a_table_with_a_log_is_neither_added_to_nor_overwritten() {
    for (log, words, data) in TABLES {
        let lake = Lake::new(&[&format!("lake/t/{log}"), &format!("lake/t/{data}/a.csv")]);
        let subfolder = format!("lake/t/{data}");
        for (path, insert) in
            [("lake/t", InsertMode::Into), (&subfolder, InsertMode::Into), ("lake", InsertMode::Overwrite)]
        {
            for outcome in lake.write(path, insert) {
                assert!(
                    outcome.as_ref().is_err_and(|error| error.message().contains(words)),
                    "{path}: {outcome:?}"
                );
            }
        }
    }
}

#[test]
fn folders_that_only_resemble_a_table_are_read() {
    let names =
        ["d/metadata/a.metadata.json", "d/snapshot/snapshot-1.csv", "d/schema/a", "d/_old/_delta_log/0.json"];
    assert_eq!(Lake::new(&names).read("d").map(Result::unwrap), [3, 3]);
    let lake = Lake::new(&["_spark_metadata/0", "lookup/a.csv", "t/_delta_log/0.json"]);
    assert_eq!(lake.read("lookup").map(Result::unwrap), [1, 1]);
    assert_eq!(lake.read("t/_delta_log/*.json").map(Result::unwrap), [1, 1]);
}

#[test]
fn only_a_partition_folder_may_start_with_an_underscore() {
    let lake =
        Lake::new(&["d/_day=mon/a.csv", "d/_day=mon/_b=1.csv", "d/_temporary/k=1/a.csv", "d/.k=1/a.csv"]);
    assert_eq!(lake.read("d").map(Result::unwrap), [1, 1]);
}

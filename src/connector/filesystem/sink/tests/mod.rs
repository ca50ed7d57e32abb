//! The commit protocol, stopped at each of its steps, on the local store and on one without renames.

mod damage;

use std::collections::BTreeMap;
use std::io::Read;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringViewArray};
use arrow::datatypes::Int64Type;
use bytes::Bytes;
use object_store::memory::InMemory;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::ledger::Ledger;
use super::*;
use crate::chunk::Chunk;
use crate::connector::Barrier;
use crate::store::{FileUpload, StoreRegistry};
use crate::time::Millis;

struct Lake {
    table: TableSpec,
    root: Location,
    _folder: tempfile::TempDir,
}

/// One table on the disk, and one in memory.
fn lakes(options: &[(&str, &str)], partitioned: bool) -> [Lake; 2] {
    [true, false].map(|local| {
        let (folder, mut stores) = (tempfile::tempdir().unwrap(), StoreRegistry::default());
        stores.register("memory://b", Arc::new(InMemory::new()));
        let path = format!("{}/out", if local { folder.path().to_str().unwrap() } else { "memory://b" });
        let table = TableSpec {
            name: "t".into(),
            schema: rows(0..0).batch.schema(),
            metadata: Vec::new(),
            partitioned_by: if partitioned { vec!["k".into()] } else { Vec::new() },
            primary_key: Vec::new(),
            options: options.iter().copied().chain([("path", path.as_str())]).collect(),
            zone: "UTC".into(),
            stores: stores.clone(),
        };
        Lake { table, root: stores.locate(&path).unwrap(), _folder: folder }
    })
}

fn keyed(values: Vec<i64>, keys: Vec<Option<String>>) -> Chunk {
    let (values, keys): (ArrayRef, ArrayRef) =
        (Arc::new(Int64Array::from(values)), Arc::new(StringViewArray::from_iter(keys)));
    RecordBatch::try_from_iter_with_nullable([("v", values, true), ("k", keys, true)]).unwrap().into()
}

fn rows(values: std::ops::Range<i64>) -> Chunk {
    keyed(values.clone().collect(), values.map(|value| Some((value % 2).to_string())).collect())
}

struct Run {
    committer: Box<dyn SinkCommitter>,
    writers: Vec<Box<dyn SinkWriter>>,
}

impl Run {
    fn write(&mut self, values: std::ops::Range<i64>, now: i64) {
        let middle = values.start.midpoint(values.end);
        self.writers[0].write(&rows(values.start..middle), Millis(now)).unwrap();
        self.writers[1].write(&rows(middle..values.end), Millis(now)).unwrap();
    }

    fn prepare(&mut self, now: i64, last: bool) -> Value {
        let barrier = Barrier { now: Millis(now), last, finished: last };
        let staged = self.writers.iter_mut().map(|writer| writer.stage(barrier).unwrap()).collect();
        self.committer.prepare(staged, barrier).unwrap()
    }

    fn checkpoint(&mut self, now: i64, last: bool) -> Value {
        let manifest = self.prepare(now, last);
        self.committer.commit().unwrap();
        manifest
    }
}

impl Lake {
    fn try_run(&self, id: &str, number: u64, insert: InsertMode, restored: Option<Value>) -> Result<Run> {
        let resumable = number > 0;
        let attempt = SinkAttempt { id: id.into(), number, resumable, updating: false, bounded: true };
        let sink = new(&self.table, insert)?;
        let committer = sink.open(&attempt, restored)?;
        Ok(Run { committer, writers: (0..2).map(|index| sink.writer(&attempt, index).unwrap()).collect() })
    }

    /// Attempt 0 has no checkpoints.
    fn run(&self, number: u64, restored: Option<Value>) -> Run {
        self.try_run("job", number, InsertMode::Into, restored).unwrap()
    }

    fn files(&self, staged: bool) -> BTreeMap<String, Bytes> {
        let files = self.root.list_recursively().unwrap().into_iter();
        let read = |name: &str, size| self.root.join(name).unwrap().read_range(0..size).unwrap();
        let files = files.filter(|(name, _)| name.ends_with(".staged") == staged);
        files.map(|(name, file)| (name.clone(), read(&name, file.size))).collect()
    }

    fn put(&self, name: &str, bytes: &[u8]) {
        let mut upload = FileUpload::new(self.root.join(name).unwrap()).unwrap();
        upload.write(bytes).unwrap();
        upload.finish().unwrap();
    }

    /// The published values in the order of their files.
    fn values(&self) -> Vec<i64> {
        let mut values = Vec::new();
        for (name, bytes) in self.files(false) {
            if name.ends_with(".parquet") {
                for batch in ParquetRecordBatchReaderBuilder::try_new(bytes).unwrap().build().unwrap() {
                    values.extend(batch.unwrap().column(0).as_primitive::<Int64Type>().values());
                }
                continue;
            }
            let mut text = String::new();
            match name.rsplit('.').next() {
                Some("gz") => flate2::read::MultiGzDecoder::new(&bytes[..]).read_to_string(&mut text),
                Some("zst") => zstd::Decoder::new(&bytes[..]).unwrap().read_to_string(&mut text),
                _ => (&bytes[..]).read_to_string(&mut text),
            }
            .unwrap();
            assert!(text.starts_with('v'), "{text}");
            values.extend(
                text.lines().skip(1).map(|line| line.split(',').next().unwrap().parse::<i64>().unwrap()),
            );
        }
        values
    }

    fn sorted(&self) -> Vec<i64> {
        let mut values = self.values();
        values.sort_unstable();
        values
    }
}

fn range(end: i64) -> Vec<i64> {
    (0..end).collect()
}

/// Writes three checkpoints of ten rows, and dies at step `stop` of the second or the last.
fn crash_and_resume(lake: &Lake, round: i64, stop: usize, aborts: bool) {
    let mut run = lake.run(1, None);
    let (mut manifest, mut done) = (None, 0);
    for now in 0..=round {
        let reaches = |step| now < round || stop >= step;
        run.write(now * 10..now * 10 + 10, now);
        if reaches(1) {
            let prepared = run.prepare(now, now == 2);
            if reaches(2) {
                (manifest, done) = (Some(prepared), now + 1);
            }
        }
        if reaches(4) {
            run.committer.commit().unwrap();
        } else if reaches(3) {
            // Halfway through a move that is a copy and a removal.
            let ledger: Ledger = ledger::from_json(manifest.clone().unwrap()).unwrap();
            let staged = lake.files(true);
            lake.put(
                &ledger.ready[0].name,
                &staged[&format!("_sakia-staged-job/{}.staged", ledger.ready[0].file)],
            );
        }
    }
    if aborts {
        run.writers.clear();
        run.committer.abort();
    }
    drop(run);
    let (seen, mut once) = (lake.files(false), lake.sorted());
    once.dedup();
    assert!(once == lake.sorted() && once.iter().all(|&value| value < done * 10));

    let mut run = lake.run(2, manifest);
    for now in done..3 {
        run.write(now * 10..now * 10 + 10, now);
        run.checkpoint(now, now == 2);
    }
    assert_eq!(lake.sorted(), range(30), "round {round}, step {stop}, {}", lake.root);
    let files = lake.files(false);
    assert!(seen.iter().all(|(name, bytes)| files[name] == bytes));
    assert!(lake.files(true).is_empty());
}

fn stop_at_every_step(options: &[(&str, &str)], partitioned: bool) {
    for (round, stop) in (1..3).flat_map(|round| (0..5).map(move |stop| (round, stop))) {
        for lake in lakes(&[options, &[(ROLLOVER, "1ms")]].concat(), partitioned) {
            crash_and_resume(&lake, round, stop, (round as usize + stop).is_multiple_of(2));
        }
    }
}

#[test]
fn parquet_is_written_once_whichever_step_a_job_dies_at() {
    stop_at_every_step(&[], false);
}

#[test]
fn partitioned_text_is_written_once_whichever_step_a_job_dies_at() {
    stop_at_every_step(&[("format", "csv"), ("csv.header", "true"), ("compression", "gzip")], true);
}

#[test]
fn files_follow_the_rolling_policy_and_not_the_checkpoints() {
    for options in [&[][..], &[("format", "csv"), ("csv.header", "true"), ("compression", "zstd")]] {
        let [_, lake] = lakes(options, false);
        let mut run = lake.run(1, None);
        for now in 0..140 {
            run.write(now * 2..now * 2 + 2, now);
            assert!(run.checkpoint(now, false).to_string().len() < 2000);
        }
        let staged = lake.files(true);
        run.checkpoint(59_999, false);
        assert!(lake.files(true) == staged && staged.len() < 32 && lake.files(false).is_empty());
        run.checkpoint(60_000, false);
        run.checkpoint(200_000, true);
        assert_eq!((lake.values(), lake.files(false).len(), lake.files(true).len()), (range(280), 1, 0));
    }
}

#[test]
fn a_join_keeps_large_row_groups_and_gathers_tiny_ones() {
    let [lake, _] = lakes(&[], false);
    let mut run = lake.run(1, None);
    for values in [0..4, 4..8, 8..80_008, 80_008..80_012] {
        run.write(values, 0);
        run.checkpoint(0, false);
    }
    run.checkpoint(0, true);
    let file = ParquetRecordBatchReaderBuilder::try_new(lake.files(false).pop_first().unwrap().1).unwrap();
    let groups = file.metadata().row_groups();
    assert_eq!(groups.iter().map(|group| group.num_rows()).collect::<Vec<_>>(), [8, 40_000, 40_000, 4]);
    assert!(groups.iter().all(|group| group.column(0).statistics().is_some()));
    assert_eq!(lake.values(), range(80_012));
}

#[test]
fn files_roll_by_size_in_order() {
    let [_, lake] = lakes(&[("format", "csv"), ("csv.header", "true"), (FILE_SIZE, "1kb")], false);
    let mut run = lake.run(0, None);
    run.write(0..2000, 0);
    assert!(lake.files(false).is_empty());
    run.checkpoint(0, true);
    assert_eq!(lake.values(), range(2000));
    assert!(lake.files(false).len() < 16 && lake.files(false).values().all(|file| file.len() < 2048));
}

#[test]
fn a_file_that_a_consumer_took_does_not_come_back() {
    for lake in lakes(&[], false) {
        let mut run = lake.run(1, None);
        run.write(0..4, 0);
        let manifest = run.checkpoint(0, true);
        lake.root.remove_files(lake.files(false).keys()).unwrap();
        lake.run(2, Some(manifest)).checkpoint(1, true);
        assert!(lake.files(false).is_empty());
    }
}

#[test]
fn neither_a_fenced_attempt_nor_another_job_harms_a_running_one() {
    for lake in lakes(&[], false) {
        let mut old = lake.run(1, None);
        old.write(0..4, 0);
        let manifest = old.checkpoint(0, false);
        let mut new = lake.run(2, Some(manifest));
        new.write(4..8, 0);
        new.checkpoint(0, false);
        old.write(4..8, 0);
        old.prepare(0, true);
        old.committer.abort();
        lake.try_run("other", 3, InsertMode::Into, None).unwrap().committer.abort();
        new.checkpoint(0, true);
        assert_eq!(lake.values(), range(8));
    }
}

#[test]
fn lost_pieces_are_an_error() {
    let [lake, _] = lakes(&[], false);
    let mut run = lake.run(1, None);
    run.write(0..4, 0);
    let manifest = run.checkpoint(0, false);
    lake.root.remove_files(lake.files(true).keys().take(1)).unwrap();
    let error = lake.try_run("job", 2, InsertMode::Into, Some(manifest)).err().unwrap();
    assert!(error.message().contains("are gone"), "{error}");
}

#[test]
fn pieces_of_other_columns_are_published_apart() {
    let [_, mut lake] = lakes(&[], false);
    let mut run = lake.run(1, None);
    run.write(0..4, 0);
    let manifest = run.checkpoint(0, false);
    let renamed =
        ["w", "k"].iter().zip(lake.table.schema.fields()).map(|(name, f)| (**f).clone().with_name(*name));
    lake.table.schema = Arc::new(arrow::datatypes::Schema::new(renamed.collect::<Vec<_>>()));
    let mut run = lake.run(2, Some(manifest));
    run.write(4..8, 0);
    run.checkpoint(0, true);
    assert_eq!((lake.values(), lake.files(false).len()), (range(8), 3));
}

#[test]
fn a_failed_job_leaves_nothing() {
    for lake in lakes(&[], true) {
        let mut run = lake.run(0, None);
        run.write(0..4, 0);
        run.prepare(0, true);
        run.committer.abort();
        assert!(lake.root.list_recursively().unwrap().is_empty());
        assert!(lake.root.local_path.is_none_or(|path| !path.exists()));
    }
}

#[test]
fn overwriting_replaces_only_the_partitions_written_and_only_at_the_end() {
    for lake in lakes(&[(ROLLOVER, "0")], true) {
        let mut run = lake.run(0, None);
        run.write(0..4, 0);
        run.checkpoint(0, true);
        lake.put("k=0/_notes.csv", b"v\n");
        let mut run = lake.try_run("next", 1, InsertMode::Overwrite, None).unwrap();
        run.write(8..9, 0);
        run.checkpoint(0, false);
        let manifest = run.prepare(0, true);
        assert_eq!(lake.sorted(), range(4));
        for number in [2, 3] {
            lake.try_run("next", number, InsertMode::Overwrite, Some(manifest.clone()))
                .unwrap()
                .checkpoint(0, true);
            assert_eq!(lake.sorted(), [1, 3, 8]);
        }
        assert!(lake.files(false).contains_key("k=0/_notes.csv"));
    }
}

#[test]
fn no_rows_leave_one_file_with_the_columns() {
    for lake in lakes(&[], false) {
        (0..2).for_each(|_| drop(lake.run(0, None).checkpoint(0, true)));
        let mut files = lake.files(false);
        let file = ParquetRecordBatchReaderBuilder::try_new(files.pop_first().unwrap().1).unwrap();
        assert_eq!((file.schema().fields().len(), files.len()), (2, 0));
    }
}

#[test]
fn partition_values_make_one_plain_folder_each() {
    let [lake, _] = lakes(&[], true);
    let mut run = lake.run(0, None);
    let keys = [Some("../up"), Some(""), None, Some("__HIVE_DEFAULT_PARTITION__"), Some("é\n.parquet")];
    run.writers[0].write(&keyed(range(5), keys.map(|key| key.map(String::from)).into()), Millis(0)).unwrap();
    run.checkpoint(0, true);
    let files = lake.files(false);
    assert_eq!(
        files.keys().map(|name| name.split_once("/part-").unwrap().0).collect::<Vec<_>>(),
        [
            "k=%5F_HIVE_DEFAULT_PARTITION__",
            "k=..%2Fup",
            "k=",
            "k=__HIVE_DEFAULT_PARTITION__",
            "k=é%0A%2Eparquet"
        ]
    );
    run.writers[0].write(&keyed(vec![0], vec![Some("/".repeat(90))]), Millis(0)).unwrap();
    let error = run.writers[0].stage(Barrier { now: Millis(0), last: true, finished: true }).unwrap_err();
    assert!(error.message().contains("too long"), "{error}");
}

#[test]
fn thousands_of_partitions_share_one_staged_file() {
    let [_, lake] = lakes(&[("format", "csv"), ("csv.header", "true")], true);
    let mut run = lake.run(1, None);
    let keys = (0..10_000).map(|value| Some((value % 2000).to_string())).collect();
    run.writers[0].write(&keyed(range(10_000), keys), Millis(0)).unwrap();
    run.checkpoint(0, false);
    assert_eq!(lake.files(true).len(), 1);
    run.checkpoint(0, true);
    assert_eq!((lake.files(false).len(), lake.sorted()), (2000, range(10_000)));
}

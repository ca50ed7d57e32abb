//! Test support: the job that the tests kill, its input, and the rows that it must publish exactly once.
//!
//! The job copies each event to `copies`, sums the events of each second in `sums`, and rejects the late ones.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, TimestampMillisecondArray};
use arrow::datatypes::Int64Type;
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::command::TestFolder;

const JOB: &str = "
    SET 'execution.checkpointing.interval' = '5ms';
    SET 'sakia.micro-batch.max-rows' = '100';
    CREATE TABLE events (id BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
    WITH ('path' = '${ROOT}/in', 'format' = 'parquet', 'source.monitor-interval' = '1s');
    CREATE TABLE copies (id BIGINT, k BIGINT) PARTITIONED BY (k)
    WITH ('path' = '${ROOT}/copies', 'format' = 'parquet', 'sink.rolling-policy.rollover-interval' = '100ms');
    CREATE TABLE sums (k BIGINT, least BIGINT, total BIGINT)
    WITH ('path' = '${ROOT}/sums', 'format' = 'json', 'sink.rolling-policy.rollover-interval' = '0s');
    EXECUTE STATEMENT SET BEGIN
      INSERT INTO copies SELECT id, MOD(id, 2) FROM events;
      INSERT INTO sums SELECT MOD(id, 7), MIN(id), SUM(id) FROM events
      GROUP BY MOD(id, 7), TUMBLE(ts, INTERVAL '1' SECOND);
    END;";

pub const ROWS_PER_FILE: i64 = 730;
/// The event time between two consecutive ids.
const MILLIS_PER_ROW: i64 = 2;
/// The rows of one window, late ones included.
const ROWS_PER_WINDOW: i64 = 1000 / MILLIS_PER_ROW;
/// The last of each this many events is late. An id that is a multiple of it is never late.
pub const LATE_EVERY: i64 = 97;

/// The bytes of output files, by their names.
pub type OutputFiles = BTreeMap<String, Bytes>;

fn is_late(id: i64) -> bool {
    id % LATE_EVERY == LATE_EVERY - 1
}

/// The store that has all of the job's files, as the job and as the test reach it.
pub struct JobStorage {
    /// The job's working directory.
    pub folder: TestFolder,
    /// The path or URL by which the job reaches `store`.
    root: String,
    /// The environment variables that a process needs to reach `store`.
    pub environment: Vec<(&'static str, String)>,
    /// More arguments for the job.
    pub extra_args: Vec<String>,
    store: Arc<dyn ObjectStore>,
    runtime: Runtime,
}

impl JobStorage {
    pub fn local() -> Self {
        let folder = TestFolder::new();
        Self {
            store: Arc::new(LocalFileSystem::new_with_prefix(folder.path("")).unwrap()),
            folder,
            root: ".".into(),
            environment: Vec::new(),
            extra_args: Vec::new(),
            runtime: Runtime::new().unwrap(),
        }
    }

    /// `.ci/s3-server` starts the server, with this bucket and these keys.
    pub fn on_s3() -> Self {
        let endpoint = std::env::var("SAKIA_TEST_S3_ENDPOINT").expect("source .ci/s3-server first");
        assert_eq!(url::Url::parse(&endpoint).unwrap().host_str(), Some("127.0.0.1"));
        let environment = vec![
            ("AWS_ENDPOINT_URL", endpoint),
            ("AWS_ALLOW_HTTP", "true".into()),
            ("AWS_REGION", "us-east-1".into()),
            ("AWS_ACCESS_KEY_ID", "sakia-test".into()),
            ("AWS_SECRET_ACCESS_KEY", "sakia-test-secret".into()),
        ];
        let mut client = AmazonS3Builder::new().with_bucket_name("sakia-test");
        for (key, value) in &environment {
            client = client.with_config(key.to_lowercase().parse().unwrap(), value);
        }
        let prefix = format!("kills-{:x}", rand::random::<u64>());
        Self {
            folder: TestFolder::new(),
            root: format!("s3://sakia-test/{prefix}"),
            environment,
            extra_args: Vec::new(),
            store: Arc::new(PrefixStore::new(client.build().unwrap(), prefix)),
            runtime: Runtime::new().unwrap(),
        }
    }

    /// The command that runs the job, with checkpoints and rejects.
    pub fn command(&self, parallelism: i64) -> Command {
        let root = &self.root;
        let mut command = self.folder.command(&["run", "-e", JOB]);
        command.env_clear().envs(self.environment.clone()).args(&self.extra_args);
        command.args(["--var", &format!("ROOT={root}"), "--parallelism", &parallelism.to_string()]);
        command.args(["--checkpoint", &format!("{root}/state"), "--rejects", &format!("{root}/rejects")]);
        command
    }

    /// Adds the input file with this number, which has the events with these ids.
    pub fn add_input_file(&self, number: i64, ids: &[i64]) {
        let times = ids.iter().map(|id| if is_late(*id) { -5000 } else { MILLIS_PER_ROW * id });
        let columns: [(_, ArrayRef); 2] = [
            ("id", Arc::new(Int64Array::from(ids.to_vec()))),
            ("ts", Arc::new(TimestampMillisecondArray::from_iter_values(times))),
        ];
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        // Statistics of the late rows would hold the watermark back.
        let properties = WriterProperties::builder().set_statistics_enabled(EnabledStatistics::None).build();
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
        writer.write(&batch).unwrap();
        let bytes = writer.into_inner().unwrap();
        self.runtime.block_on(self.store.put(&format!("in/{number:03}").into(), bytes.into())).unwrap();
    }

    /// The names of the files below `folder`.
    pub fn names(&self, folder: &str) -> Vec<String> {
        let listing = self.store.list(Some(&folder.into())).map_ok(|file| file.location.into());
        self.runtime.block_on(listing.try_collect()).unwrap()
    }

    pub fn latest_manifest_number(&self) -> u64 {
        let number = |name: &String| name.rsplit_once("manifest-")?.1.parse().ok();
        self.names("state").iter().filter_map(number).max().unwrap_or(0)
    }

    /// The output files that a reader's glob finds now.
    pub fn published_files(&self) -> OutputFiles {
        let mut files = OutputFiles::new();
        self.add_newly_published(&mut files);
        files
    }

    /// Adds the output files that are not in `seen` yet. Those that are must all still be there.
    pub fn add_newly_published(&self, seen: &mut OutputFiles) {
        let mut names = ["copies", "sums", "rejects"].map(|folder| self.names(folder)).concat();
        names.retain(|name| name.ends_with(".parquet") || name.ends_with(".json"));
        assert!(seen.keys().all(|name| names.contains(name)), "a published file was removed");
        for name in names {
            let path = name.as_str().into();
            let get = async { self.store.get(&path).await?.bytes().await };
            seen.entry(name).or_insert_with(|| self.runtime.block_on(get).unwrap());
        }
    }
}

/// A line for each row of `files`, sorted.
pub fn output_rows(files: &OutputFiles) -> Vec<String> {
    let mut rows = Vec::new();
    for (name, bytes) in files {
        if name.ends_with(".parquet") {
            let (folder, _) = name.rsplit_once('/').unwrap();
            for batch in ParquetRecordBatchReader::try_new(bytes.clone(), 1024).unwrap().map(Result::unwrap) {
                let ids = batch.column(0).as_primitive::<Int64Type>().values();
                rows.extend(ids.iter().map(|id| format!("{folder} {id}")));
            }
        } else {
            for row in serde_json::Deserializer::from_slice(bytes).into_iter::<Value>().map(Result::unwrap) {
                rows.push(match row["reason"].as_str() {
                    Some(reason) => format!("{reason} {}", row["row"]["id"]),
                    None => format!("sum {} {} {}", row["k"], row["least"], row["total"]),
                });
            }
        }
    }
    rows.sort_unstable();
    rows
}

/// The [`output_rows`] that the job must publish for these events. The last must be far ahead: it closes the windows of
/// all others, and leaves its own open.
pub fn expected_rows(ids: &[i64]) -> Vec<String> {
    let mut rows: Vec<_> = ids.iter().map(|id| format!("copies/k={} {id}", id % 2)).collect();
    let mut ids_by_window_and_key: BTreeMap<_, Vec<i64>> = BTreeMap::new();
    for &id in &ids[..ids.len() - 1] {
        if is_late(id) {
            rows.push(format!("late {id}"));
        } else {
            ids_by_window_and_key.entry((id / ROWS_PER_WINDOW, id % 7)).or_default().push(id);
        }
    }
    for ((_, key), ids) in ids_by_window_and_key {
        rows.push(format!("sum {key} {} {}", ids[0], ids.iter().sum::<i64>()));
    }
    rows.sort_unstable();
    rows
}

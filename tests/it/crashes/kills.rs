//! SIGKILL at random moments, on local files and on S3.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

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
use rand::prelude::*;
use serde_json::Value;
use tokio::runtime::Runtime;

use super::Running;
use crate::command::{Folder, Ran};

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

const KILLS: i64 = 16;
pub const ROWS_IN_FILE: i64 = 730;
/// The rows of one window, late ones included.
const WINDOW: i64 = 500;

fn is_late(id: i64) -> bool {
    id % 97 == 96
}

/// Where all of the job's files are, as the job and as the test reach it.
pub struct Place {
    pub folder: Folder,
    root: String,
    pub environment: Vec<(&'static str, String)>,
    /// For the job.
    pub options: Vec<String>,
    store: Arc<dyn ObjectStore>,
    runtime: Runtime,
}

impl Place {
    pub fn local() -> Self {
        let folder = Folder::new();
        let store = Arc::new(LocalFileSystem::new_with_prefix(folder.path("")).unwrap());
        let (root, runtime) = (".".into(), Runtime::new().unwrap());
        Self { folder, root, environment: Vec::new(), options: Vec::new(), store, runtime }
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
        let client = environment.iter().fold(AmazonS3Builder::new(), |client, (key, value)| {
            client.with_config(key.to_lowercase().parse().unwrap(), value)
        });
        let prefix = format!("kills-{:x}", rand::random::<u64>());
        Self {
            options: Vec::new(),
            folder: Folder::new(),
            root: format!("s3://sakia-test/{prefix}"),
            environment,
            store: Arc::new(PrefixStore::new(client.with_bucket_name("sakia-test").build().unwrap(), prefix)),
            runtime: Runtime::new().unwrap(),
        }
    }

    pub fn command(&self, parallelism: i64) -> Command {
        let (root, mut command) = (&self.root, self.folder.command(&["run", "-e", JOB]));
        command.env_clear().envs(self.environment.clone()).args(&self.options);
        command.args(["--var", &format!("ROOT={root}"), "--parallelism", &parallelism.to_string()]);
        command.args(["--checkpoint", &format!("{root}/state"), "--rejects", &format!("{root}/rejects")]);
        command
    }

    /// A row takes two milliseconds of event time.
    pub fn add(&self, file: i64, ids: &[i64]) {
        let times = ids.iter().map(|id| if is_late(*id) { -5000 } else { 2 * id });
        let columns: [(_, ArrayRef); 2] = [
            ("id", Arc::new(Int64Array::from(ids.to_vec()))),
            ("ts", Arc::new(TimestampMillisecondArray::from_iter_values(times))),
        ];
        let (batch, mut bytes) = (RecordBatch::try_from_iter(columns).unwrap(), Vec::new());
        // Statistics of the late rows would hold the watermark back.
        let plain = parquet::file::properties::WriterProperties::builder()
            .set_statistics_enabled(parquet::file::properties::EnabledStatistics::None);
        let mut writer = ArrowWriter::try_new(&mut bytes, batch.schema(), Some(plain.build())).unwrap();
        writer.write(&batch).and_then(|()| writer.close()).unwrap();
        self.runtime.block_on(self.store.put(&format!("in/{file:03}").into(), bytes.into())).unwrap();
    }

    fn names(&self, folder: &str) -> Vec<String> {
        let listing = self.store.list(Some(&folder.into())).map_ok(|file| file.location.into());
        self.runtime.block_on(listing.try_collect()).unwrap()
    }

    fn latest_manifest(&self) -> u64 {
        let number = |name: &String| name.rsplit_once("manifest-")?.1.parse().ok();
        self.names("state").iter().filter_map(number).max().unwrap_or(0)
    }

    /// Adds the files that a reader's glob finds now. Those of before must all be there.
    pub fn read(&self, seen: &mut BTreeMap<String, Bytes>) {
        let mut names = ["copies", "sums", "rejects"].map(|folder| self.names(folder)).concat();
        names.retain(|name| name.ends_with(".parquet") || name.ends_with(".json"));
        assert!(seen.keys().all(|name| names.contains(name)), "a file was taken back");
        for name in names {
            let path = name.as_str().into();
            let get = async { self.store.get(&path).await?.bytes().await };
            seen.entry(name).or_insert_with(|| self.runtime.block_on(get).unwrap());
        }
    }
}

/// A line for each row, sorted.
pub fn rows(files: &BTreeMap<String, Bytes>) -> Vec<String> {
    let mut rows = Vec::new();
    for (name, bytes) in files {
        if name.ends_with(".parquet") {
            for batch in ParquetRecordBatchReader::try_new(bytes.clone(), 1024).unwrap().map(Result::unwrap) {
                let ids = batch.column(0).as_primitive::<Int64Type>().values();
                rows.extend(ids.iter().map(|id| format!("{} {id}", name.rsplit_once('/').unwrap().0)));
            }
            continue;
        }
        for row in serde_json::Deserializer::from_slice(bytes).into_iter::<Value>().map(Result::unwrap) {
            rows.push(match row["reason"].as_str() {
                Some(reason) => format!("{reason} {}", row["row"]["id"]),
                None => format!("sum {} {} {}", row["k"], row["least"], row["total"]),
            });
        }
    }
    rows.sort_unstable();
    rows
}

/// The same for what the job must write. The last row leaves its window open.
pub fn answer(ids: &[i64]) -> Vec<String> {
    let mut rows: Vec<_> = ids.iter().map(|id| format!("copies/k={} {id}", id % 2)).collect();
    let mut windows = BTreeMap::new();
    for &id in &ids[..ids.len() - 1] {
        match is_late(id) {
            true => rows.push(format!("late {id}")),
            false => windows.entry((id / WINDOW, id % 7)).or_insert((id, 0)).1 += id,
        }
    }
    rows.extend(windows.iter().map(|((_, k), (least, total))| format!("sum {k} {least} {total}")));
    rows.sort_unstable();
    rows
}

pub fn kill_again_and_again(place: &Place) {
    let (mut rng, mut seen) = (rand::rng(), BTreeMap::new());
    let ids: Vec<i64> = (0..KILLS * ROWS_IN_FILE).chain([97 * KILLS * ROWS_IN_FILE]).collect();
    let (answer, mut files) = (answer(&ids), (0..).zip(ids.chunks(ROWS_IN_FILE as usize)));
    for (round, file) in files.by_ref().take(KILLS as usize) {
        place.add(round, file);
        // Its first manifest is its claim. Counting them puts the kills among the commits on any machine.
        let awaited = place.latest_manifest() + rng.random_range(0..6);
        let mut job = Running::start(place.command(1 + round % 4));
        job.until(|| place.latest_manifest() >= awaited);
        std::thread::sleep(Duration::from_micros(rng.random_range(0..40_000)));
        job.0.kill().unwrap();
        let ran = job.wait();
        assert_eq!(ran.status, None, "{}", ran.stderr);

        place.read(&mut seen);
        let rows = rows(&seen);
        assert_eq!(rows.windows(2).find(|pair| pair[0] == pair[1]), None, "a repeat");
        assert_eq!(rows.iter().find(|row| answer.binary_search(row).is_err()), None, "a wrong row");
    }
    assert!(!seen.is_empty(), "no killed run published anything");
    files.for_each(|(number, file)| place.add(number, file));
    Ran::from(place.command(3).arg("--once").output().unwrap()).fails(0, &[]);

    let earlier = std::mem::take(&mut seen);
    place.read(&mut seen);
    assert!(earlier.iter().all(|(name, bytes)| seen.get(name) == Some(bytes)), "a file was changed");
    let rows = rows(&seen);
    assert_eq!(answer.iter().find(|row| rows.binary_search(row).is_err()), None, "a lost row");
    assert_eq!(rows.len(), answer.len());
    assert_eq!(place.names("").iter().find(|name| name.contains("_sakia")), None);
}

#[test]
fn kills_lose_and_repeat_nothing_in_local_files() {
    kill_again_and_again(&Place::local());
}

#[test]
#[ignore = "needs the S3 server that .ci/s3-server starts"]
fn kills_lose_and_repeat_nothing_on_s3() {
    kill_again_and_again(&Place::on_s3());
}

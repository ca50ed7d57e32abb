//! Drives readers of real folders: budgets, checkpoints, statistics and watching.

mod table_folders;
mod watched;

use std::io::Write;
use std::time::{Instant, SystemTime};

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, Int64Type, TimeUnit};
use datafusion::prelude::{col, lit};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use rand::prelude::*;
use tempfile::TempDir;

use super::*;
use crate::connector::{InputStatus, PollBudget, PollResult};
use crate::settings::RuntimeMode;
use crate::state::StateSnapshot;
use crate::time::{Millis, Watermark, raw_ticks};

/// Rows whose `id` is also their time in milliseconds, stored in microseconds.
fn parquet(ids: impl Iterator<Item = i64> + Clone, group: usize, statistics: EnabledStatistics) -> Vec<u8> {
    let times: ArrayRef =
        Arc::new(TimestampMicrosecondArray::from_iter_values(ids.clone().map(|id| id * 1000 + 7)));
    let batch = RecordBatch::try_from_iter_with_nullable([
        ("ts", times, true),
        ("id", Arc::new(Int64Array::from_iter_values(ids)), false),
    ])
    .unwrap();
    let properties = WriterProperties::builder()
        .set_max_row_group_row_count(Some(group))
        .set_statistics_enabled(statistics);
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

struct Table {
    folder: TempDir,
    spec: TableSpec,
    request: ScanRequest,
}

impl Table {
    fn new(options: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        let time = DataType::Timestamp(TimeUnit::Millisecond, None);
        let fields = vec![Field::new("id", DataType::Int64, true), Field::new("ts", time, true)];
        let spec = TableSpec {
            name: "t".into(),
            schema: Arc::new(Schema::new(fields)),
            metadata: Vec::new(),
            partitioned_by: Vec::new(),
            primary_key: Vec::new(),
            options: [("path", folder.path().to_str().unwrap())].iter().chain(options).copied().collect(),
            zone: "UTC".into(),
            stores: Default::default(),
        };
        let request = ScanRequest {
            columns: vec![0, 1],
            event_time_column: Some(1),
            null_checked_column: None,
            filters: Vec::new(),
            mode: RuntimeMode::Streaming,
            any_order: false,
            once: false,
            parallelism: 2,
        };
        Self { folder, spec, request }
    }

    /// The file looks long finished.
    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let (path, staged) = (self.folder.path().join(name), self.folder.path().join(".staged"));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut file = std::fs::File::create(&staged).unwrap();
        file.write_all(bytes.as_ref()).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
        std::fs::rename(staged, path).unwrap();
    }

    fn touch(&self, name: &str) {
        let file = std::fs::File::options().append(true).open(self.folder.path().join(name)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(30)).unwrap();
    }

    fn open(&self, resume: Option<ResumePoint>) -> Result<Box<dyn SourceReader>> {
        new(&self.spec)?.open(self.request.clone(), resume)
    }
}

fn poll(reader: &mut dyn SourceReader, rows: usize) -> PollResult {
    reader.poll(PollBudget { rows, bytes: 1 << 25 }, Millis(0)).unwrap()
}

fn ids(poll: PollResult) -> Result<Vec<i64>> {
    let mut ids = Vec::new();
    for split in poll.splits {
        for chunk in split.decode()?.chunks {
            ids.extend(chunk.batch.column(0).as_primitive::<Int64Type>().values());
        }
    }
    Ok(ids)
}

/// Until it pauses or ends.
fn drain(reader: &mut dyn SourceReader) -> Result<Vec<i64>> {
    let (mut all, start) = (Vec::new(), Instant::now());
    loop {
        assert!(start.elapsed() < Duration::from_secs(60));
        let poll = reader.poll(PollBudget { rows: 1 << 20, bytes: 1 << 25 }, Millis(0))?;
        let supply = poll.status;
        all.extend(ids(poll)?);
        match supply {
            InputStatus::Paused | InputStatus::Ended => return Ok(all),
            _ => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

fn checkpoint(reader: &mut dyn SourceReader) -> ResumePoint {
    let mut snapshot = StateSnapshot::default();
    let position = reader.checkpoint(&mut snapshot).unwrap();
    ResumePoint { position, runs: snapshot.entries.iter().map(|(_, run)| run.read_all().unwrap()).collect() }
}

#[test]
fn any_budgets_and_restarts_give_each_row_once_in_order() {
    let mut rng = StdRng::seed_from_u64(3);
    for (round, format) in ["parquet", "csv", "json", "parquet"].into_iter().cycle().take(24).enumerate() {
        let (mut table, mut total) = (Table::new(&[("format", format)]), 0);
        let store = Arc::new(InMemory::new());
        for file in 0..4 {
            let rows = total..total + rng.random_range(0..25);
            total = rows.end;
            let bytes = match format {
                "parquet" => parquet(rows, rng.random_range(1..20), EnabledStatistics::Chunk),
                "csv" => {
                    let text: String = rows.map(|id| format!("\"a\nb\",{id},\n")).collect();
                    zstd::encode_all(format!("note,id,ts\n{text}").as_bytes(), 1).unwrap()
                }
                _ => format!("[{}]", rows.map(|id| format!("{{\"id\":{id}}}")).collect::<Vec<_>>().join(","))
                    .into(),
            };
            table.write(&file.to_string(), &bytes);
            futures::executor::block_on(store.put(&format!("in/{file}").into(), bytes.into())).unwrap();
        }
        if round >= 12 {
            table.spec.stores.register("memory://bucket", store);
            table.spec.options.set("path", "memory://bucket/in");
        }
        let (mut reader, mut read) = (table.open(None).unwrap(), Vec::new());
        loop {
            let budget = rng.random_range(1..12);
            let poll = poll(&mut *reader, budget);
            let (supply, ids) = (poll.status, ids(poll).unwrap());
            assert!(ids.len() <= budget);
            read.extend(ids);
            if supply == InputStatus::Ended {
                break;
            }
            if rng.random_ratio(1, 3) {
                table.request.parallelism = rng.random_range(1..5);
                reader = table.open(Some(checkpoint(&mut *reader))).unwrap();
            }
        }
        assert_eq!(read, Vec::from_iter(0..total), "{format}");
        assert_eq!(drain(&mut *table.open(Some(checkpoint(&mut *reader))).unwrap()).unwrap(), [0; 0]);
    }
}

#[test]
fn large_files_are_cut_for_all_cores_and_resume_in_the_middle() {
    let text: String = (0..12_000).map(|id| format!("{id},,\"{}\n{id},,x\"\n", "y".repeat(400))).collect();
    let files = [
        ("a.csv", format!("\u{feff}id,ts,note\n{text}").into_bytes()),
        ("a.parquet", parquet(0..40_000, 40_000, EnabledStatistics::Chunk)),
    ];
    for ((name, bytes), rows) in files.into_iter().zip([12_000, 40_000]) {
        let table = Table::new(&[]);
        table.write(name, bytes);
        let mut reader = table.open(None).unwrap();
        let first = poll(&mut *reader, rows * 3 / 4);
        assert!(first.splits.len() > 1, "{name}");
        let mut read = ids(first).unwrap();
        read.extend(drain(&mut *table.open(Some(checkpoint(&mut *reader))).unwrap()).unwrap());
        assert_eq!(read, Vec::from_iter(0..rows as i64));
    }
}

#[test]
fn a_begun_file_that_has_changed_is_refused() {
    let table = Table::new(&[]);
    table.write("a.csv", "1,\n2,\n");
    let mut reader = table.open(None).unwrap();
    poll(&mut *reader, 1);
    table.write("a.csv", "10,\n20,\n");
    let error = table.open(Some(checkpoint(&mut *reader))).err().unwrap();
    assert!(error.message().ends_with("a.csv, which has changed since"), "{error}");
}

#[test]
fn a_bounded_table_stays_the_files_that_it_started_with() {
    let table = Table::new(&[]);
    for (name, text) in [("b.csv", "1,\n"), ("d.csv", "2,\n3,\n"), ("f.csv", "4,\n")] {
        table.write(name, text);
    }
    let mut reader = table.open(None).unwrap();
    for (newcomer, id) in [("a.csv", 1), ("e.csv", 2)] {
        table.write(newcomer, "9,\n");
        assert_eq!(ids(poll(&mut *reader, 1)).unwrap(), [id]);
        reader = table.open(Some(checkpoint(&mut *reader))).unwrap();
    }
    let (with_read_file_gone, with_unread_file_gone) = (checkpoint(&mut *reader), checkpoint(&mut *reader));
    std::fs::remove_file(table.folder.path().join("b.csv")).unwrap();
    assert_eq!(drain(&mut *table.open(Some(with_read_file_gone)).unwrap()).unwrap(), [3, 4]);
    std::fs::remove_file(table.folder.path().join("f.csv")).unwrap();
    let error = table.open(Some(with_unread_file_gone)).err().unwrap();
    assert!(error.message().ends_with("f.csv, which is gone"), "{error}");
}

#[test]
fn statistics_give_ceilings_and_horizons() {
    let just_before = |millis| Watermark::from_ticks(millis, TimeUnit::Millisecond).shifted(-1);
    let mut table = Table::new(&[]);
    table.write("a.parquet", parquet(10..14, 2, EnabledStatistics::Chunk));
    table.write("b.parquet", parquet(-4..0, 2, EnabledStatistics::Chunk));
    table.write("c.parquet", parquet(-9..-7, 2, EnabledStatistics::None));
    let ceilings: Vec<_> = poll(&mut *table.open(None).unwrap(), 100)
        .splits
        .iter()
        .map(|split| split.watermark_ceiling())
        .collect();
    assert_eq!(ceilings, [just_before(-4), just_before(-4), Watermark::END, Watermark::END, Watermark::END]);

    table.request.mode = RuntimeMode::Batch;
    assert_eq!(poll(&mut *table.open(None).unwrap(), 2).statistics_watermark, Watermark::START);
    table.request.any_order = true;
    let mut reader = table.open(None).unwrap();
    for (first, next) in [(-9, -4), (-4, -2), (-2, 10), (10, 12)] {
        let poll = poll(&mut *reader, 2);
        assert_eq!(
            (poll.statistics_watermark, ids(poll).unwrap()),
            (just_before(next), vec![first, first + 1])
        );
    }
}

#[test]
fn a_checked_column_is_decoded_only_without_statistics() {
    let mut table = Table::new(&[]);
    table.write("a.parquet", parquet(5..6, 2, EnabledStatistics::Chunk));
    table.write("b.parquet", parquet(6..7, 2, EnabledStatistics::None));
    table.request.null_checked_column = Some(1);
    let splits = poll(&mut *table.open(None).unwrap(), 100).splits.into_iter();
    let times = splits.map(|split| raw_ticks(split.decode().unwrap().chunks[0].batch.column(1)).unwrap()[0]);
    assert_eq!(times.collect::<Vec<_>>(), [0, 6]);
}

#[test]
fn a_folder_that_filters_rule_out_is_not_opened() {
    let mut table = Table::new(&[]);
    table.write("id=1/a.parquet", "not Parquet");
    table.write("id=2/a.parquet", parquet(0..2, 2, EnabledStatistics::Chunk));
    assert!(table.open(None).err().unwrap().message().contains("id=1/a.parquet"));
    table.request.filters = vec![col("ts").is_not_null(), col("id").gt(lit(1i64))];
    assert_eq!(drain(&mut *table.open(None).unwrap()).unwrap(), [2, 2]);
}

#[test]
fn damaged_parquet_reads_or_is_named() {
    let (table, sound, mut rng) =
        (Table::new(&[]), parquet(0..50, 30, EnabledStatistics::Chunk), StdRng::seed_from_u64(4));
    let mut refused = 0;
    for _ in 0..300 {
        let mut bytes = sound.clone();
        (0..3).for_each(|_| *bytes.choose_mut(&mut rng).unwrap() = rng.random());
        table.write("a.parquet", bytes);
        if let Err(error) = table.open(None).and_then(|mut reader| drain(&mut *reader)) {
            assert!(error.to_string().contains("a.parquet"), "{error}");
            refused += 1;
        }
    }
    assert!(refused > 30);
}

#[test]
fn a_watched_folder_gives_each_finished_file_once() {
    let mut table = Table::new(&[("format", "parquet"), ("source.monitor-interval", "1ms")]);
    table.request.once = true;
    let file = |id| parquet(id..id + 1, 2, EnabledStatistics::Chunk);
    table.write("m", file(1));
    table.write("unfinished", &file(3)[..50]);
    let mut reader = table.open(None).unwrap();
    assert_eq!(drain(&mut *reader).unwrap(), [1]);

    // An older name and a touched file.
    table.write("a", file(2));
    table.touch("m");
    table.request.once = false;
    let mut reader = table.open(Some(checkpoint(&mut *reader))).unwrap();
    let mut next = || {
        let polls = (0..60_000).map(|_| {
            std::thread::sleep(Duration::from_millis(1));
            poll(&mut *reader, 100)
        });
        polls.into_iter().find(|poll| !poll.splits.is_empty()).unwrap()
    };
    assert_eq!(ids(next()).unwrap(), [2]);
    table.write("unfinished", file(3));
    assert_eq!(ids(next()).unwrap(), [3]);
    table.write("m", parquet(0..9, 2, EnabledStatistics::Chunk));
    let changed = next().splits.remove(0).decode().unwrap();
    assert!(changed.chunks.is_empty() && changed.bad_records[0].position.ends_with("/m"));
}

#[test]
fn the_record_of_read_files_is_written_in_few_runs_and_mostly_once() {
    let (mut ledger, mut stored, mut written) =
        (ledger::Ledger::default(), std::collections::HashSet::new(), 0);
    for round in 0..200 {
        (0..50).for_each(|file| {
            ledger.finish(&File { name: format!("{round}/{file}").into(), ..File::stdin() })
        });
        let mut snapshot = StateSnapshot::default();
        ledger.checkpoint(&mut snapshot).unwrap();
        assert!(snapshot.entries.len() <= 8);
        for (_, run) in snapshot.entries {
            written += if stored.insert(run.id()) { run.num_rows() } else { 0 };
        }
    }
    assert!((10_000..100_000).contains(&written), "{written}");
}
